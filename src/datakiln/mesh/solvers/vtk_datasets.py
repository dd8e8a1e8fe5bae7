"""Turns VTK's datasets into `Block`s, which hold a part of a mesh and its fields as NumPy arrays."""

from collections.abc import Hashable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from vtkmodules.util.numpy_support import numpy_to_vtk, numpy_to_vtkIdTypeArray, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkCompositeDataSet, vtkGenericCell, vtkUnstructuredGrid
from vtkmodules.vtkFiltersCore import vtkAppendFilter, vtkExtractEdges

from datakiln.mesh.cell_types import LINEAR_CELLS
from datakiln.mesh.solvers.parts import (
    TYPES_WITH_KNOWN_EDGES,
    Block,
    BlockCells,
    CellCache,
    SourceField,
    check_cell_count,
    no_cells,
    padded_corners,
)

# A regular grid's cells, pixels (8) and voxels (11), list their corners row by row and not round each face.
_FROM_REGULAR = {
    8: (LINEAR_CELLS["quadrilateral"].number, [0, 1, 3, 2]),
    11: (LINEAR_CELLS["hexahedron"].number, [0, 1, 3, 2, 4, 5, 7, 6]),
}
_BOOKKEEPING = ("vtkGhostType", "vtkGhostLevels", "vtkOriginalPointIds", "vtkOriginalCellIds")


def blocks_of(data: Any, name: str, cache: CellCache, key: tuple[Hashable, ...]) -> Iterator[Block]:
    """Yield the blocks of a VTK dataset, which may be a tree of several. `key` tells it from the frame's others."""
    if data is None:
        return
    if data.IsA("vtkMultiBlockDataSet") or data.IsA("vtkPartitionedDataSetCollection"):
        is_multiblock = data.IsA("vtkMultiBlockDataSet")
        for index in range(data.GetNumberOfBlocks() if is_multiblock else data.GetNumberOfPartitionedDataSets()):
            child = data.GetBlock(index) if is_multiblock else data.GetPartitionedDataSet(index)
            own_name = data.HasMetaData(index) and data.GetMetaData(index).Get(vtkCompositeDataSet.NAME())
            yield from blocks_of(child, _text(own_name or name).strip(), cache, (*key, index))
    elif data.IsA("vtkPartitionedDataSet"):
        for index in range(data.GetNumberOfPartitions()):
            yield from blocks_of(data.GetPartition(index), name, cache, (*key, index))
    elif data.IsA("vtkDataSet"):
        check_cell_count(data.GetNumberOfCells())
        yield _block(_unstructured(data), name, cache, key)


def stated_time(data: Any) -> float | None:
    """Return the time that a single VTK file gives itself, if it does."""
    arrays = (data.GetFieldData().GetArray(name) for name in ("TimeValue", "TIME"))
    return next((array.GetTuple(0)[0] for array in arrays if array and array.GetNumberOfTuples()), None)


def edges_by_vtk(corners: NDArray[np.int32], types: NDArray[np.uint8], nodes: int) -> NDArray[Any]:
    """Return the (edges, 2) that VTK finds in cells of any type but polyhedra, which need their faces."""
    offsets = np.concatenate([[0], np.cumsum((corners >= 0).sum(axis=1))])
    cells, points, grid = vtkCellArray(), vtkPoints(), vtkUnstructuredGrid()
    cells.SetData(
        *(numpy_to_vtkIdTypeArray(each.astype(np.int64), deep=True) for each in (offsets, corners[corners >= 0]))
    )
    points.SetData(numpy_to_vtk(np.zeros((nodes, 3)), deep=True))
    grid.SetPoints(points)
    grid.SetCells(numpy_to_vtk(types, deep=True), cells)
    return _extract_edges(grid)


def _unstructured(data: Any) -> Any:
    """Return a dataset as an unstructured grid, without the cells that it borrows from other processes."""
    if not data.IsA("vtkUnstructuredGrid"):
        append = vtkAppendFilter()
        append.SetOutputPointsPrecision(vtkAppendFilter.DOUBLE_PRECISION)
        append.AddInputData(data)
        append.Update()
        data = append.GetOutput()
    if data.HasAnyGhostCells():
        owned = vtkUnstructuredGrid()
        owned.DeepCopy(data)
        owned.RemoveGhostCells()
        return owned
    return data


def _block(grid: Any, name: str, cache: CellCache, key: Hashable) -> Block:
    """Make the block of an unstructured grid. Its cells come from the `cache`, under `key`, if they are unchanged."""
    if not grid.GetNumberOfPoints():
        return Block(name, np.empty((0, 3)), cache.get(key, [np.zeros(0)], no_cells))
    points = vtk_to_numpy(grid.GetPoints().GetData())
    if grid.GetNumberOfCells():
        stored = (grid.GetCells().GetConnectivityArray(), grid.GetCells().GetOffsetsArray(), grid.GetCellTypes())
        arrays = [vtk_to_numpy(each) for each in stored]
        cells = cache.get(key, [np.array(len(points)), *arrays], partial(_cells, grid, *arrays))
    else:
        cells = cache.get(key, [np.zeros(0)], no_cells)
    # Where a name has values in both places, those at the nodes are taken.
    fields = {each: SourceField("cells", read) for each, read in _arrays(grid.GetCellData())}
    fields |= {each: SourceField("nodes", read) for each, read in _arrays(grid.GetPointData())}
    return Block(name, points, cells, fields)


def _arrays(attributes: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name of each numeric array, and a function that returns its values."""
    for index in range(attributes.GetNumberOfArrays()):
        array = attributes.GetArray(index)
        if array and array.GetName() and array.GetName() not in _BOOKKEEPING:
            yield _text(array.GetName()), partial(_values, array)


def _values(array: Any) -> NDArray[Any]:
    if array.IsA("vtkBitArray"):  # NumPy cannot view packed bits.
        return np.array([array.GetTuple(row) for row in range(array.GetNumberOfTuples())], np.uint8)
    return np.asarray(vtk_to_numpy(array))


def _text(name: str | bytes) -> str:
    """Return a name as text. VTK gives bytes for one that is not UTF-8."""
    return name.decode(errors="replace") if isinstance(name, bytes) else name


def _cells(grid: Any, indices: NDArray[Any], offsets: NDArray[Any], types: NDArray[Any]) -> BlockCells:
    """Make a grid's cells from VTK's arrays: all node indices end to end, (cells + 1,) offsets and (cells,) types."""
    corners = padded_corners(indices, np.diff(offsets), grid.GetNumberOfPoints())
    types = types.astype(np.uint8)
    for regular, (number, order) in _FROM_REGULAR.items():
        if (chosen := types == regular).any():
            corners[chosen, : len(order)], types[chosen] = corners[chosen][:, order], number
    numbers, which = np.unique(types, return_inverse=True)
    dimensions = np.array([_dimension(number) for number in numbers.tolist()], np.uint8)[which]
    known = TYPES_WITH_KNOWN_EDGES.issuperset(numbers.tolist())
    return BlockCells(corners, types, dimensions, None if known else _extract_edges(grid))


def _dimension(cell_type: int) -> int:
    cell = vtkGenericCell()
    cell.SetCellType(cell_type)
    return int(cell.GetCellDimension())


def _extract_edges(grid: Any) -> NDArray[Any]:
    """Return the (edges, 2) node indices that VTK finds in an unstructured grid."""
    extract = vtkExtractEdges()
    extract.UseAllPointsOn()  # The nodes then keep their numbers.
    extract.SetInputData(grid)
    extract.Update()
    return np.array(vtk_to_numpy(extract.GetOutput().GetLines().GetConnectivityArray())).reshape(-1, 2)
