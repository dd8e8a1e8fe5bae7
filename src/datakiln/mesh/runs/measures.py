"""The centres, sizes and normals of cells, and the distance to a surface."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkDoubleArray
from vtkmodules.vtkCommonDataModel import vtkPolyData
from vtkmodules.vtkFiltersCore import vtkCellCenters, vtkImplicitPolyDataDistance
from vtkmodules.vtkFiltersVerdict import vtkCellSizeFilter

from datakiln.core.errors import DataError
from datakiln.mesh.cell_types import POLYGON, SHAPE_OF_NUMBER
from datakiln.mesh.runs.adjacency import equal_pairs
from datakiln.mesh.runs.flattening import is_flat
from datakiln.mesh.runs.seams import nodes_at_one_place, scrambled
from datakiln.mesh.solvers.mesh_cells import MeshCells, closed_rings, types_among
from datakiln.mesh.solvers.vtk_datasets import cell_array, vtk_grid, vtk_points
from datakiln.mesh.solvers.vtk_messages import failing_on_complaints


class _Orientation(NamedTuple):
    """Which way the cells of a surface face. Each array has a row for each cell."""

    areas: NDArray[np.float64]
    """(cells, 3) normals whose length is the cell's size."""
    is_turned: NDArray[np.bool_]
    """Whether that is against the order of the cell's corners."""
    is_closed: NDArray[np.bool_]
    """Whether the cell's piece of the surface has no rim."""


def cell_centres(points: NDArray[Any], cells: MeshCells) -> NDArray[np.float64]:
    """Return the (cells, 3) centres that VTK gives the cells."""
    centres = _filtered(vtkCellCenters(), points, cells)
    return np.asarray(vtk_to_numpy(centres.GetPoints().GetData()))


def cell_sizes(points: NDArray[Any], cells: MeshCells) -> NDArray[np.float64]:
    """Return the (cells,) length, area or volume of each cell."""
    sizes, measured = np.zeros(len(cells)), vtkCellSizeFilter()
    measured.SetComputeVertexCount(False)
    arrays = _filtered(measured, points, cells).GetCellData()
    for name in ("Length", "Area", "Volume"):  # A cell has 0 for those that are not of its dimension.
        sizes += np.abs(vtk_to_numpy(arrays.GetArray(name)))
    return sizes


def cell_normals(points: NDArray[Any], cells: MeshCells) -> NDArray[np.float64]:
    """Return the (cells, 3) unit normals of a surface, or of a curve in a plane of z. Lower cells get 0."""
    normals = np.zeros((len(cells), 3))
    points = in_three_dimensions(points).astype(np.float64)
    normals[cells.dimensions == cells.dimension] = unit(_orientation(points, _outlines(points, cells)).areas)
    return normals


def distances(queries: NDArray[Any], points: NDArray[Any], cells: MeshCells) -> NDArray[np.float64]:
    """Return the (queries,) distance to a surface, or to a curve in a plane of z.

    It is negative inside a closed one.
    """
    queries, points = in_three_dimensions(queries), in_three_dimensions(points).astype(np.float64)
    outlines = _outlines(points, cells)
    _, is_turned, is_closed = _orientation(points, outlines)
    outlines = closed_rings(outlines)
    outlines = np.where(is_turned[:, None], outlines[:, ::-1], outlines)
    numbers = _numbers_by_place(points)
    if cells.dimension == 1:  # The curve becomes a wall, and the queries lie halfway up it.
        queries, height = queries * [1, 1, 0], np.ptp(points, axis=0).max()
        points = np.concatenate([points * [1, 1, 0] + [0, 0, z] for z in (-height, height)])
        outlines = np.column_stack([outlines, outlines[:, ::-1] + len(numbers)])
        numbers = np.concatenate([numbers, numbers + len(numbers)])
    rings = numbers[outlines]
    found = np.full(len(queries), np.inf)
    if not is_closed.all():
        found = np.abs(_signed_distances(queries, points, rings[~is_closed]))
    if is_closed.any():
        signed = _signed_distances(queries, points, rings[is_closed])
        found = np.copysign(np.minimum(found, np.abs(signed)), signed)
    return found


def unit(vectors: NDArray[Any]) -> NDArray[np.float64]:
    """Scale (rows, components) vectors to a length of 1. One of no length stays 0."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1))


def in_three_dimensions(points: NDArray[Any]) -> NDArray[Any]:
    """Return (nodes, 1 to 3) positions as (nodes, 3) floats in this machine's byte order."""
    points = points.astype(np.float32 if points.dtype.name == "float32" else np.float64, copy=False)
    return np.pad(points, [(0, 0), (0, 3 - points.shape[1])]) if points.shape[1] < 3 else points


def _filtered(algorithm: Any, points: NDArray[Any], cells: MeshCells) -> Any:
    with failing_on_complaints("its cells"):
        algorithm.SetInputData(vtk_grid(in_three_dimensions(points), cells))
        algorithm.Update()
    return algorithm.GetOutput()


def _outlines(points: NDArray[Any], cells: MeshCells) -> NDArray[np.int32]:
    """Return the (cells, corners) of a surface's polygons or a curve's lines, without the nodes between corners."""
    chosen = cells.dimensions == cells.dimension
    is_surface = cells.dimension == 2 or (cells.dimension == 1 and is_flat(points))
    if not is_surface or not SHAPE_OF_NUMBER.keys() >= set(types_among(cells.types[chosen])) - {POLYGON}:
        raise DataError(
            "`normal` needs the mesh, and `distance` its `geometry`, to be a surface, or lines of two ends in a plane "
            "of z.\nChoose a boundary with `regions` or `geometry`, or remove it from `derived`."
        )
    return np.asarray(cells.outlines()[chosen])


def _numbers_by_place(points: NDArray[Any]) -> NDArray[np.intp]:
    """Return for each node the first at its place. A surface that is written in patches is closed all the same."""
    numbers = np.arange(len(points))
    nodes, leaders = nodes_at_one_place(points)
    numbers[nodes] = leaders
    return numbers


def _orientation(points: NDArray[np.float64], outlines: NDArray[np.int32]) -> _Orientation:
    """Make each connected piece face one way: outward if it is closed, and otherwise as most of it does."""
    from scipy.sparse import coo_array  # It is slow to import, and centres and sizes do without it.
    from scipy.sparse.csgraph import connected_components

    rings, count = _numbers_by_place(points)[closed_rings(outlines)], len(outlines)
    origins = points[rings[:, 0]]
    if rings.shape[1] == 2:
        areas = np.cross(points[rings[:, 1]] - origins, [0, 0, 1])
        owners, facets, is_forward = np.repeat(np.arange(count), 2), rings.ravel(), np.tile([True, False], count)
    else:
        areas = np.zeros((count, 3))
        for corner in range(2, rings.shape[1]):
            areas += np.cross(points[rings[:, corner - 1]] - origins, points[rings[:, corner]] - origins) / 2
        following = np.roll(rings, -1, axis=1)
        owners, starts, ends = (
            np.nonzero(rings != following)[0],
            rings[rings != following],
            following[rings != following],
        )
        facets, is_forward = np.minimum(starts, ends) * len(points) + np.maximum(starts, ends), starts < ends
    pairs = equal_pairs(scrambled(facets.astype(np.uint64)))
    partners = np.bincount(pairs.ravel(), minlength=len(facets))
    first, second = pairs[partners[pairs[:, 0]] == 1].T  # Where three cells meet, they tell nothing of each other.

    # Each cell is two vertices of a graph: as it is, and turned over. Neighbours agree if they run along their shared
    # facet in opposite directions. The two sides of a piece are then two components of the graph.
    agreeing = owners[second] + count * (is_forward[first] == is_forward[second])
    links = np.append(owners[first], owners[first] + count), np.append(agreeing, (agreeing + count) % (2 * count))
    graph = coo_array((np.ones(len(links[0]), bool), links), shape=(2 * count, 2 * count))
    sides = connected_components(graph, directed=False)[1].reshape(2, count)
    pieces, signs = sides.min(axis=0), np.where(sides[0] <= sides[1], 1, -1)

    is_closed = ~np.isin(pieces, pieces[owners[partners == 0]])
    enclosed = np.einsum("ij,ij->i", areas, origins - origins.mean(axis=0))
    votes = signs * np.where(is_closed, enclosed, np.linalg.norm(areas, axis=1))
    signs *= np.where(np.bincount(pieces, votes)[pieces] < 0, -1, 1)
    return _Orientation(areas * signs[:, None], signs < 0, is_closed)


def _signed_distances(queries: NDArray[Any], points: NDArray[Any], rings: NDArray[Any]) -> NDArray[np.float64]:
    """Return VTK's distance to (polygons, corners) rings, which is negative behind them. A ring may repeat a node."""
    rings = np.where(rings == np.roll(rings, 1, axis=1), -1, rings).astype(np.int32)
    surface, function, found = vtkPolyData(), vtkImplicitPolyDataDistance(), vtkDoubleArray()
    surface.SetPoints(vtk_points(points))
    surface.SetPolys(cell_array(rings[(rings >= 0).sum(axis=1) >= 3]))
    with failing_on_complaints("its `geometry`"):
        function.SetInput(surface)
        function.FunctionValue(numpy_to_vtk(queries.astype(np.float64)), found)
    return np.array(vtk_to_numpy(found))
