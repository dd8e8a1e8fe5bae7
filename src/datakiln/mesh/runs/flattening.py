"""Applies `dimensions: 2`: a flat mesh loses its z, and one that is a single cell thick becomes its lower face."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.mesh.cell_types import LINEAR_CELLS, POLYGON
from datakiln.mesh.solvers.mesh_cells import MeshCells

# Nodes lie in one plane if their z differs by no more than this share of the mesh's width, or of a layer's thickness.
FLAT_SHARE = 1e-6
LAYER_SHARE = 1e-3


def is_flat(points: NDArray[Any]) -> bool:
    """Say whether (nodes, 2 or 3) positions lie in a plane of constant z."""
    if points.shape[1] < 3:
        return True
    z = points[:, 2]
    spread = z.max() - z.min()
    size = max(np.ptp(points[:, :2], axis=0).max(), np.abs(z).max())
    return not spread > FLAT_SHARE * size  # Positions that are NaN pass, and are refused as a run that diverged.


def lower_nodes(points: NDArray[Any], cells: MeshCells) -> NDArray[np.bool_] | None:
    """Return a (nodes,) mask of the lower face, or None unless the mesh is one layer between two planes of z."""
    if cells.dimension < 3 or points.shape[1] < 3:
        return None
    z = points[:, 2]
    tolerance = LAYER_SHARE * np.ptp(z)
    lower, upper = z <= z.min() + tolerance, z >= z.max() - tolerance
    corners = cells.corners[cells.dimensions == 3]
    below, above = ((side[corners] & (corners >= 0)).sum(axis=1) for side in (lower, upper))
    return np.asarray(lower) if (lower ^ upper).all() and (below == above).all() and below.min() >= 3 else None


def lower_faces(points: NDArray[Any], cells: MeshCells, lower: NDArray[np.bool_]) -> MeshCells:
    """Return the lower face of each volume, counterclockwise, with its corners numbered among the `lower` nodes."""
    corners = cells.corners[cells.dimensions == 3]
    kept = lower[corners] & (corners >= 0)
    counts = kept.sum(axis=1)
    # A volume may list its corners from any side, and a polyhedron in any order, so they are sorted by their angle.
    places = points[corners, :2].astype(np.float64)
    offsets = places - (places * kept[..., None]).sum(axis=1, keepdims=True) / counts[:, None, None]
    angles = np.where(kept, np.arctan2(offsets[..., 1], offsets[..., 0]), np.inf)
    order = np.argsort(angles, axis=1, kind="stable")[:, : counts.max()]
    renumbered = np.where(kept, (np.cumsum(lower) - 1)[corners], -1)
    by_count = [LINEAR_CELLS["triangle"].number, LINEAR_CELLS["quadrilateral"].number]
    types = np.select([counts == 3, counts == 4], by_count, POLYGON).astype(np.uint8)
    return MeshCells(np.take_along_axis(renumbered, order, axis=1).astype(np.int32), types, np.full_like(types, 2))


def not_flat(points: NDArray[Any]) -> DataError:
    """Return the error for a mesh that `dimensions: 2` does not fit."""
    return DataError(
        f"the mesh is not flat, nor one cell thick along z: z runs from {points[:, 2].min():g} to "
        f"{points[:, 2].max():g}.\nSet `dimensions: 3`."
    )
