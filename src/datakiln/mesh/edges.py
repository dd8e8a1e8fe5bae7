"""The graph of a mesh: which type its cells have, which nodes they join, and the features of those edges."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.mesh.cell_types import LINEAR_CELLS

# A cell has no volume if it is no higher than this share of its width, plus the rounding of its coordinates.
FLAT_HEIGHT = 1e-5
# So many cells are measured before the rest, which settles nearly every mesh of tetrahedra at once.
FIRST_CELLS = 16


def infer_cell_type(cells: NDArray[Any], positions: NDArray[Any]) -> str | None:
    """Name the type of (cells, corners) indices into (nodes, dimensions) positions, or return None if it is unclear.

    Four corners in 3-D are a tetrahedron, unless no cell has a volume. Eight corners in 3-D are a hexahedron.
    """
    name = version_1_cell_type(cells, positions)
    if name == "tetrahedron" and _all_flat(cells[:FIRST_CELLS], positions) and _all_flat(cells, positions):
        return "quadrilateral"
    if cells.shape[1:] == (8,) and positions.shape[1:] == (3,):
        return "hexahedron"
    return name


def version_1_cell_type(cells: NDArray[Any], positions: NDArray[Any]) -> str | None:
    """Name the type that a reader of format version 1 takes the cells for. None means that it refuses them."""
    if cells.ndim != 2 or positions.ndim != 2:
        return None
    four = "tetrahedron" if positions.shape[1] == 3 else "quadrilateral"
    return {2: "line", 3: "triangle", 4: four}.get(cells.shape[1])


def check_corners(cells: NDArray[Any], cell_type: str) -> None:
    """Refuse (..., corners) cells that cannot be of the type that the setting `cell_type` names."""
    if cells.shape[-1] != (corners := LINEAR_CELLS[cell_type].corners):
        raise DataError(
            f"its cells have {cells.shape[-1]} corners, and a {cell_type} has {corners}.\n"
            "Correct `cell_type`, or remove it."
        )


def unique_pairs(pairs: NDArray[Any], nodes: int) -> NDArray[np.int64]:
    """Return (pairs, 2) node indices in order, each pair once and with its lower index first.

    A pair that joins a node to itself, or has an end that is not among the `nodes`, is left out.
    """
    first, second = pairs.astype(np.int64).T
    low, high = np.minimum(first, second), np.maximum(first, second)
    codes = np.sort((low * nodes + high)[(low >= 0) & (low < high) & (high < nodes)])
    distinct = codes[np.diff(codes, prepend=-1) > 0]
    return np.stack(np.divmod(distinct, max(nodes, 1))).T


def corner_pairs(cells: NDArray[Any], cell_type: str) -> NDArray[Any]:
    """Return the (pairs, 2) ends of every edge of every cell. An edge that cells share is repeated."""
    return cells[:, np.ravel(LINEAR_CELLS[cell_type].edges)].reshape(-1, 2)


def both_ways(pairs: NDArray[Any]) -> NDArray[np.int64]:
    """Turn (pairs, 2) indices into (2, 2 x pairs) senders and receivers: first as given, then reversed."""
    first, second = pairs.T
    return np.concatenate([first, second, second, first], dtype=np.int64).reshape(2, -1)


def two_way_edges(cells: NDArray[Any], cell_type: str, nodes: int) -> NDArray[np.int64]:
    """Return (2, edges) senders and receivers, with each edge of the cells once in each direction."""
    return both_ways(unique_pairs(corner_pairs(cells, cell_type), nodes))


def edge_features(edges: NDArray[Any], positions: NDArray[Any]) -> NDArray[Any]:
    """Return (edges, dimensions + 1) features: the sender's position less the receiver's, and the length of that."""
    positions = positions if positions.dtype.kind == "f" else positions.astype(np.float64)
    relative = positions.take(edges[0], axis=0) - positions.take(edges[1], axis=0)
    squared_lengths = np.einsum("ij,ij->i", relative, relative)
    return np.column_stack([relative, np.sqrt(squared_lengths)])


def _all_flat(cells: NDArray[Any], positions: NDArray[Any]) -> bool:
    """Say whether there are four-corner cells on the mesh, and none of them has a volume."""
    on_the_mesh = ((cells >= 0) & (cells < len(positions))).all(axis=1)
    corners = positions[cells[on_the_mesh].astype(np.int64)].astype(np.float64)
    if not len(corners) or not np.isfinite(corners).all():
        return False
    sides = corners[:, 1:] - corners[:, :1]
    width = np.linalg.norm(sides, axis=2).max(axis=1)
    rounding = 4 * np.finfo(np.result_type(positions.dtype, np.float32)).eps * np.abs(corners).max(axis=(1, 2))
    return bool((np.abs(np.linalg.det(sides)) <= width**2 * (FLAT_HEIGHT * width + rounding)).all())
