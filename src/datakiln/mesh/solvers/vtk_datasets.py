"""Turns VTK's datasets into `MeshPart`s, which hold NumPy arrays, and cells back into a dataset for VTK's filters."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import VTK_TYPE_INT32, VTK_TYPE_INT64, vtkPoints
from vtkmodules.vtkCommonDataModel import (
    vtkCellArray,
    vtkCompositeDataSet,
    vtkDataSetAttributes,
    vtkGenericCell,
    vtkUnstructuredGrid,
)
from vtkmodules.vtkFiltersCore import vtkAppendFilter, vtkExtractEdges

from datakiln.mesh.cell_types import LINEAR_CELLS, POLYHEDRON, TRIANGLE_STRIP
from datakiln.mesh.format import Location
from datakiln.mesh.solvers.mesh_cells import (
    TYPES_WITH_KNOWN_EDGES,
    CellCache,
    MeshCells,
    PolyhedronFaces,
    check_cell_count,
    no_cells,
    padded_corners,
    types_among,
)
from datakiln.mesh.solvers.parts import MeshPart, SourceField, fields_by_name
from datakiln.mesh.solvers.vtk_messages import text_of

# A regular grid's cells, pixels (8) and voxels (11), list their corners row by row and not round each face.
_FROM_REGULAR = {
    8: (LINEAR_CELLS["quadrilateral"].number, [0, 1, 3, 2]),
    11: (LINEAR_CELLS["hexahedron"].number, [0, 1, 3, 2, 4, 5, 7, 6]),
}
_TIME_NAMES = ("TimeValue", "TIME")
# The arrays that VTK and its readers add for their own use.
_BOOKKEEPING = ("vtkGhostType", "vtkGhostLevels", "vtkOriginalPointIds", "vtkOriginalCellIds")
_BOOKKEEPING_IN_FIELD_DATA = (*_TIME_NAMES, "Time", "CYCLE", "ispatch", "ElementBlockIds")
_NOT_OWN = vtkDataSetAttributes.DUPLICATECELL | vtkDataSetAttributes.HIDDENCELL | vtkDataSetAttributes.REFINEDCELL


class PartMaker:
    """Makes the parts of one run's frames. Cells that do not change between frames are made once."""

    def __init__(self, location: Location) -> None:
        self._location, self._cache = location, CellCache()

    def parts_of(self, data: Any, path: tuple[str, ...], key: tuple[Hashable, ...]) -> Iterator[MeshPart]:
        """Yield the parts of a VTK dataset, which may be a tree of several. `key` tells it from the frame's others."""
        if data is None:
            return
        if data.IsA("vtkDataSet"):
            check_cell_count(data.GetNumberOfCells())
            yield self._part(data, path, key)
            return
        shared = _field_data(data)
        for index, (name, child) in enumerate(_children(data)):
            # CGNS calls the cells of every zone `Internal`.
            own_path = path if name in ("", "Internal") else (*path, name)
            for part in self.parts_of(child, own_path, (*key, index)):
                yield replace(part, field_data={**shared, **part.field_data})

    def _part(self, data: Any, path: tuple[str, ...], key: Hashable) -> MeshPart:
        grid = _own_cells(data)
        points = vtk_to_numpy(grid.GetPoints().GetData()) if grid.GetNumberOfPoints() else np.empty((0, 3))
        cell_arrays = _arrays(grid.GetCellData())
        if len(points) and grid.GetNumberOfCells():
            indices, offsets = _contents(grid.GetCells())
            types = vtk_to_numpy(grid.GetCellTypes())
            if TRIANGLE_STRIP in types:
                indices, offsets, types, origins = _strips_as_triangles(indices, offsets, types, len(points))
                cell_arrays = {name: read()[origins].copy for name, read in cell_arrays.items()}
            arrays = [indices, offsets, types]
            cells = self._cache.get(key, [np.array(len(points)), *arrays], partial(_cells, grid, *arrays))
        else:
            cells = self._cache.get(key, [], no_cells)
        fields = [(name, SourceField("cells", read)) for name, read in cell_arrays.items()]
        fields += [(name, SourceField("nodes", read)) for name, read in _arrays(grid.GetPointData()).items()]
        ids = grid.GetPointData().GetGlobalIds()
        is_whole_grid = hasattr(data, "GetExtent") and len(cells) == data.GetNumberOfCells()
        return MeshPart(
            path,
            points,
            cells,
            fields_by_name(fields, self._location),
            _field_data(data),
            node_ids=vtk_to_numpy(ids) if ids else None,
            grid_shape=tuple((np.diff(data.GetExtent())[::2] + 1).tolist()[::-1]) if is_whole_grid else None,
        )


def stated_time(data: Any) -> float | None:
    """Return the time that a single VTK file gives itself, if it does."""
    arrays = (data.GetFieldData().GetArray(name) for name in _TIME_NAMES)
    return next((array.GetTuple(0)[0] for array in arrays if array and array.GetNumberOfTuples()), None)


def vtk_grid(points: NDArray[Any], cells: MeshCells) -> Any:
    """Return an unstructured grid of (nodes, 3) positions and their cells. It shares their memory where it can."""
    grid, types = vtkUnstructuredGrid(), numpy_to_vtk(cells.types)
    grid.SetPoints(vtk_points(points))
    if cells.faces is None:
        grid.SetCells(types, cell_array(cells.corners))
        return grid
    faces_of_cells = vtkCellArray()
    first_faces = np.searchsorted(cells.faces.cells, np.arange(len(cells) + 1))
    arrays = (first_faces, np.arange(len(cells.faces.cells)))
    faces_of_cells.SetData(*(numpy_to_vtk(array, array_type=VTK_TYPE_INT64) for array in arrays))
    grid.SetPolyhedralCells(types, cell_array(cells.corners), faces_of_cells, cell_array(cells.faces.corners))
    return grid


def vtk_points(points: NDArray[Any]) -> Any:
    """Return (nodes, 3) positions as VTK holds them."""
    held = vtkPoints()
    held.SetData(numpy_to_vtk(points))
    return held


def cell_array(corners: NDArray[np.int32]) -> Any:
    """Return (cells, corners) indices, padded with -1, as VTK holds them."""
    if corners.min(initial=0) >= 0:
        offsets, indices = np.arange(len(corners) + 1) * corners.shape[1], corners.ravel()
    else:
        offsets, indices = np.append(0, np.cumsum((corners >= 0).sum(axis=1))), corners[corners >= 0]
    cells, array_type = vtkCellArray(), VTK_TYPE_INT32 if len(indices) < 2**31 else VTK_TYPE_INT64
    cells.SetData(*(numpy_to_vtk(array, array_type=array_type) for array in (offsets, indices)))
    return cells


def extract_edges(grid: Any) -> NDArray[Any]:
    """Return the (edges, 2) node indices that VTK finds in an unstructured grid."""
    extract = vtkExtractEdges()
    extract.UseAllPointsOn()  # The nodes then keep their numbers.
    extract.SetInputData(grid)
    extract.Update()
    return np.array(vtk_to_numpy(extract.GetOutput().GetLines().GetConnectivityArray())).reshape(-1, 2)


def _children(tree: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name and the dataset of each branch of a composite dataset."""
    if tree.IsA("vtkPartitionedDataSet"):
        yield from (("", tree.GetPartition(index)) for index in range(tree.GetNumberOfPartitions()))
    elif (is_multiblock := tree.IsA("vtkMultiBlockDataSet")) or tree.IsA("vtkPartitionedDataSetCollection"):
        for index in range(tree.GetNumberOfBlocks() if is_multiblock else tree.GetNumberOfPartitionedDataSets()):
            name = tree.HasMetaData(index) and tree.GetMetaData(index).Get(vtkCompositeDataSet.NAME())
            child = tree.GetBlock(index) if is_multiblock else tree.GetPartitionedDataSet(index)
            yield text_of(name or "").strip(), child


def _own_cells(data: Any) -> Any:
    """Return a dataset as an unstructured grid, without its hidden cells and those borrowed from other processes."""
    grid = data
    if not data.IsA("vtkUnstructuredGrid"):
        # A structured grid gives a hidden cell the type of an empty one.
        append = vtkAppendFilter()
        append.SetOutputPointsPrecision(vtkAppendFilter.DOUBLE_PRECISION)
        append.AddInputData(data)
        append.Update()
        grid = append.GetOutput()
    if not grid.GetNumberOfCells():
        return grid
    dropped = vtk_to_numpy(grid.GetCellTypes()) == 0
    if ghosts := grid.GetCellGhostArray():
        dropped |= vtk_to_numpy(ghosts) & _NOT_OWN > 0
    if ghosts := grid.GetPointGhostArray():
        indices, offsets = _contents(grid.GetCells())
        hidden = np.flatnonzero(vtk_to_numpy(ghosts)[indices] & vtkDataSetAttributes.HIDDENPOINT)
        dropped[np.searchsorted(offsets, hidden, side="right") - 1] = True
    if not dropped.any():
        return grid
    marks = numpy_to_vtk(dropped.astype(np.uint8) * np.uint8(vtkDataSetAttributes.DUPLICATECELL))
    marks.SetName(vtkDataSetAttributes.GhostArrayName())
    owned = vtkUnstructuredGrid()
    owned.DeepCopy(grid)
    owned.GetCellData().AddArray(marks)
    owned.RemoveGhostCells()
    return owned


def _contents(cells: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the indices of VTK's array of cells end to end, and the (cells + 1,) offsets into them."""
    return vtk_to_numpy(cells.GetConnectivityArray()), vtk_to_numpy(cells.GetOffsetsArray())


def _arrays(attributes: Any) -> dict[str, Any]:
    """Return a function that gives the values of each numeric array, by the array's name."""
    arrays = (attributes.GetArray(index) for index in range(attributes.GetNumberOfArrays()))
    named = {text_of(array.GetName()): array for array in arrays if array and array.GetName()}
    return {name: partial(_values, array) for name, array in named.items() if name not in _BOOKKEEPING}


def _field_data(data: Any) -> Mapping[str, NDArray[Any]]:
    """Return the numbers in a dataset's field data. Arrays of single bytes hold text."""
    vectors = {name: read().ravel() for name, read in _arrays(data.GetFieldData()).items()}
    return {
        name: vector
        for name, vector in vectors.items()
        if name not in _BOOKKEEPING_IN_FIELD_DATA and vector.size and (vector.itemsize > 1 or vector.size == 1)
    }


def _values(array: Any) -> NDArray[Any]:
    if array.IsA("vtkBitArray"):  # NumPy cannot view packed bits.
        return np.array([array.GetTuple(row) for row in range(array.GetNumberOfTuples())], np.uint8)
    return np.asarray(vtk_to_numpy(array))


def _strips_as_triangles(
    indices: NDArray[Any], offsets: NDArray[Any], types: NDArray[Any], nodes: int
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Cut strips into their triangles. Return the new indices, offsets and types, and the cell that each was in."""
    padded_corners(indices, counts := np.diff(offsets), nodes)  # Refuses arrays that do not fit each other.
    pieces = np.where(types == TRIANGLE_STRIP, np.maximum(counts - 2, 0), 1)
    origins = np.repeat(np.arange(len(types)), pieces)
    along_strip, from_strip = _places_within(pieces), types[origins] == TRIANGLE_STRIP
    counts = np.where(from_strip, 3, counts[origins])
    corners = _places_within(counts)
    # Every second triangle of a strip runs the other way round.
    corners = np.where(np.repeat(along_strip % 2, counts), 2 - corners, corners)
    indices = indices[np.repeat(offsets[origins] + along_strip, counts) + corners]
    types = np.where(from_strip, LINEAR_CELLS["triangle"].number, types[origins])
    return indices, np.append(0, np.cumsum(counts)), types, origins


def _places_within(counts: NDArray[Any]) -> NDArray[np.intp]:
    """Count from 0 up to each of `counts` in turn, so that [2, 3] gives [0, 1, 0, 1, 2]."""
    return np.asarray(np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts))


def _cells(grid: Any, indices: NDArray[Any], offsets: NDArray[Any], types: NDArray[Any]) -> MeshCells:
    """Make a grid's cells from all node indices end to end, (cells + 1,) offsets and (cells,) types."""
    corners = padded_corners(indices, np.diff(offsets), grid.GetNumberOfPoints())
    types = types.astype(np.uint8)
    for regular, (number, order) in _FROM_REGULAR.items():
        if (chosen := types == regular).any():
            corners[chosen, : len(order)], types[chosen] = corners[chosen][:, order], number
    numbers, dimensions = types_among(types), np.zeros(256, np.uint8)
    dimensions[numbers] = [_dimension(number) for number in numbers]
    edges = None if TYPES_WITH_KNOWN_EDGES.issuperset(numbers) else extract_edges(grid)
    return MeshCells(corners, types, dimensions[types], edges, _faces(grid) if POLYHEDRON in numbers else None)


def _faces(grid: Any) -> PolyhedronFaces:
    indices, offsets = _contents(grid.GetPolyhedronFaces())
    face_numbers, first_faces = _contents(grid.GetPolyhedronFaceLocations())
    corners = padded_corners(indices, np.diff(offsets), grid.GetNumberOfPoints())
    return PolyhedronFaces(corners[face_numbers], np.repeat(np.arange(len(first_faces) - 1), np.diff(first_faces)))


def _dimension(cell_type: int) -> int:
    cell = vtkGenericCell()
    cell.SetCellType(cell_type)
    return int(cell.GetCellDimension())
