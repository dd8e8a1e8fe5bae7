"""The fields that are made from a run's mesh: positions, cells, edges, node types and those of `derived`."""

from collections.abc import Iterator
from glob import has_magic
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError, did_you_mean
from datakiln.mesh.edges import CELLS_AT_ONCE
from datakiln.mesh.format import CELL_TYPES, CELLS, CORNER_POSITION, EDGES, MESH_POSITION, NODE_TYPE
from datakiln.mesh.run_options import DecodeOptions
from datakiln.mesh.runs.adjacency import cells_that_share_a_facet
from datakiln.mesh.runs.averaging import summed_at_nodes
from datakiln.mesh.runs.flattening import is_flat, not_flat
from datakiln.mesh.runs.joining import JoinedMesh
from datakiln.mesh.runs.seams import joined_points
from datakiln.mesh.runs.selection import FrameParts
from datakiln.mesh.solvers.mesh_cells import joined_cells
from datakiln.mesh.solvers.parts import MeshPart

Arrays = dict[str, NDArray[Any]]

# Positions stay float64 where float32 would change an edge by this share of its length.
MOST_ROUNDING = 1e-3


def lasting_fields(mesh: JoinedMesh, parts: FrameParts, options: DecodeOptions) -> Arrays:
    """Return the fields that change only when the cells do. A cloud of points has no cells."""
    arrays: Arrays = {}
    cells, nodes = mesh.cells, len(mesh.points)
    if cells.dimension:
        edges = cells_that_share_a_facet(cells, nodes) if options.location == "cells" else cells.edges(nodes)
        arrays = {CELLS: cells.corners, CELL_TYPES: cells.types, EDGES: edges}
    elif options.location == "cells" or {"size", "normal"} & set(options.derived):
        raise DataError("it is a cloud of points, without cells.\nRemove `location`, and `size` and `normal`.")
    if options.node_types:
        arrays[NODE_TYPE] = np.zeros((len(cells) if options.location == "cells" else nodes, 1), np.int32)
        for pattern, number in options.node_types:
            for rows in _rows_named(pattern, mesh, parts):
                arrays[NODE_TYPE][rows] = number
    return arrays


def moving_fields(
    mesh: JoinedMesh, geometry: list[MeshPart], edges: NDArray[Any] | None, options: DecodeOptions
) -> Arrays:
    """Return the fields that change when the nodes move. `geometry` is the surface that `distance` is measured to."""
    points, cells, on_cells = mesh.points, mesh.cells, options.location == "cells"
    if options.dimensions == 2 and not is_flat(points):
        raise not_flat(points)
    if not on_cells and not options.derived:
        return {MESH_POSITION: stored_positions(points[:, : options.dimensions], edges)}
    from datakiln.mesh.runs import measures  # Plain arrays on nodes do without VTK.

    positions = measures.cell_centres(points, cells)[:, : points.shape[1]] if on_cells else points
    arrays = {MESH_POSITION: stored_positions(positions[:, : options.dimensions], edges)}
    if on_cells:
        exact = points.dtype.name == "float32" or arrays[MESH_POSITION].dtype == np.float32
        arrays[CORNER_POSITION] = points[:, : options.dimensions].astype(
            np.float32 if exact else np.float64, copy=False
        )
    if "size" in options.derived:
        sizes = measures.cell_sizes(points, cells)
        if not on_cells:
            shares = sizes * (cells.dimensions == cells.dimension) / (cells.corners >= 0).sum(axis=1)
            sizes = summed_at_nodes(shares, cells.corners, len(points))
        arrays["size"] = sizes[:, None].astype(np.float32)
    if "normal" in options.derived:
        if (width := min(options.dimensions, points.shape[1])) <= cells.dimension:
            raise DataError(
                "`normal` is for a surface, and the mesh fills its space.\n"
                "Choose a boundary with `regions`, or remove `normal` from `derived`."
            )
        normals = measures.cell_normals(points, cells)
        if not on_cells:
            sums = [summed_at_nodes(component, cells.corners, len(points)) for component in normals.T]
            normals = measures.unit(np.column_stack(sums))
        arrays["normal"] = normals[:, :width].astype(np.float32)
    if "distance" in options.derived:
        starts = np.cumsum([0, *(len(part.points) for part in geometry)])
        numbers = [np.arange(start, start + len(part.points)) for start, part in zip(starts, geometry, strict=False)]
        surface = joined_cells([part.cells for part in geometry], numbers)
        arrays["distance"] = measures.distances(positions, joined_points(geometry), surface)[:, None].astype(np.float32)
    return arrays


def geometry_among(parts: FrameParts, patterns: tuple[str, ...]) -> list[MeshPart]:
    """Return the boundaries that the setting `geometry` names."""
    chosen: list[MeshPart] = []
    for pattern in patterns:
        if not (named := [part for part in parts.named(pattern) if len(part.cells)]):
            choices = did_you_mean(pattern, parts.names) if parts.names else "It names no boundaries, so give a file."
            raise DataError(f"`geometry` names `{pattern}`, which the mesh lacks.\n{choices}")
        chosen += [part for part in named if part not in chosen]
    return chosen


def stored_positions(positions: NDArray[Any], edges: NDArray[Any] | None) -> NDArray[Any]:
    """Return (nodes, dimensions) positions as float32, or as float64 if rounding would change one of the (edges, 2)."""
    rounded = positions.astype(np.float32, order="C", copy=False)
    if positions.dtype.name == "float32" or not (worst := _largest_difference(positions, rounded)):
        return rounded
    if edges is None:  # Points that fill their bounds evenly lie this far apart.
        spacing = np.ptp(positions, axis=0).max() / len(positions) ** (1 / positions.shape[1])
        return positions.astype(np.float64, order="C") if worst > MOST_ROUNDING * spacing > 0 else rounded
    # Only an edge that is shorter than this can change by so much, which spares most edges a closer look.
    short = 4 * worst / MOST_ROUNDING
    for start in range(0, len(edges), CELLS_AT_ONCE):
        batch = edges[start : start + CELLS_AT_ONCE]
        offsets = rounded.take(batch[:, 0], axis=0) - rounded.take(batch[:, 1], axis=0)
        suspects = np.einsum("ij,ij->i", offsets, offsets) < short**2
        exact = positions[batch[suspects, 0]].astype(np.float64) - positions[batch[suspects, 1]]
        if (np.linalg.norm(offsets[suspects] - exact, axis=1) > MOST_ROUNDING * np.linalg.norm(exact, axis=1)).any():
            return positions.astype(np.float64, order="C")
    return rounded


def _largest_difference(first: NDArray[Any], second: NDArray[Any]) -> float:
    starts = range(0, len(first), CELLS_AT_ONCE)
    return max(float(np.abs(first[at : at + CELLS_AT_ONCE] - second[at : at + CELLS_AT_ONCE]).max()) for at in starts)


def _rows_named(pattern: str, mesh: JoinedMesh, parts: FrameParts) -> Iterator[NDArray[np.bool_]]:
    """Yield which rows lie on each of the parts that an entry of `node_types` stands for."""
    chosen = parts.named(pattern)
    if not chosen and not (parts.names and has_magic(pattern)):
        remedy = "It names no boundaries. If a field holds the types, map `node_type` in `fields`."
        if len(parts.names) > 1:
            nearest = did_you_mean(pattern, parts.names)
            remedy = f"{nearest} If only some runs have this boundary, write it as the pattern `{pattern}*`."
        raise DataError(f"`node_types` names `{pattern}`, which the mesh lacks.\n{remedy}")
    for part in chosen:
        if (rows := mesh.rows_on(part)) is None:
            raise DataError(f"the nodes of `{part.name}` are not nodes of the mesh.\nLeave it out of `node_types`.")
        yield rows
