"""The graph of a mesh: which type its cells have, which nodes they join, and the features of those edges."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from datakiln.core.errors import DataError
from datakiln.mesh.cell_types import LINEAR_CELLS

# A cell has no volume if it is no higher than this share of its width, plus the rounding of its coordinates.
FLAT_HEIGHT = 1e-5
# So many cells are measured before the rest, which settles nearly every mesh of tetrahedra at once.
FIRST_CELLS = 16
# Work on so many cells stays in the processor's cache, and takes little memory beside the mesh.
CELLS_AT_ONCE = 1 << 16


def infer_cell_type(cells: NDArray[Any], positions: NDArray[Any]) -> str | None:
    """Name the type of (cells, corners) indices into (nodes, dimensions) positions, or return None if it is unclear.

    Four corners in 3-D are a tetrahedron, unless no cell has a volume. Eight corners in 3-D are a hexahedron.
    This is what a reader takes the cells of a file for that does not state their type.
    """
    if cells.ndim != 2 or positions.ndim != 2:
        return None
    corners, in_space = cells.shape[1], positions.shape[1] == 3
    if corners == 4:
        is_flat = not in_space or (_all_flat(cells[:FIRST_CELLS], positions) and _all_flat(cells, positions))
        return "quadrilateral" if is_flat else "tetrahedron"
    return "hexahedron" if corners == 8 and in_space else {2: "line", 3: "triangle"}.get(corners)


def settle_cell_type(cells: NDArray[Any], positions: NDArray[Any]) -> str | None:
    """Do as `infer_cell_type`, but also tell a curved surface of quadrilaterals, by how its cells are joined."""
    name = infer_cell_type(cells, positions)
    if name != "tetrahedron" or len(cells) < 2:
        return name
    # Tetrahedra share triangles. Quadrilaterals share none, nor a diagonal, but they share the edges of their rings.
    nodes = len(positions)
    diagonals = unique_pairs([cells[:, [0, 2, 1, 3]].reshape(-1, 2)], nodes)
    rings = unique_pairs([corner_pairs(cells, "quadrilateral")], nodes)
    is_surface = len(rings) < 4 * len(cells) and len(unique_pairs([rings, diagonals], nodes)) == len(rings) + 2 * len(
        cells
    )
    return "quadrilateral" if is_surface else name


def check_corners(cells: NDArray[Any], cell_type: str) -> None:
    """Refuse (..., corners) cells that cannot be of the type that the setting `cell_type` names."""
    if cells.shape[-1] != (corners := LINEAR_CELLS[cell_type].corners):
        raise DataError(
            f"its cells have {cells.shape[-1]} corners, and a {cell_type} has {corners}.\n"
            "Correct `cell_type`, or remove it."
        )


def unique_pairs(batches: Iterable[NDArray[Any]], nodes: int) -> NDArray[np.int32]:
    """Return the (pairs, 2) node indices of all batches in order, each pair once and with its lower index first.

    A pair that joins a node to itself, or has an end that is not among the `nodes`, is left out.
    """
    # A pair is coded as one number: its lower end in the upper half, and its higher end in the lower half.
    coded = [np.empty(0, np.int64)]
    for pairs in batches:
        low, high = np.minimum(pairs[:, 0], pairs[:, 1]), np.maximum(pairs[:, 0], pairs[:, 1])
        codes = (low.astype(np.int64) << 32) | high.astype(np.int64)
        coded.append(_distinct(codes[(low >= 0) & (low < high) & (high < nodes)]))
    codes = coded[1] if len(coded) == 2 else np.concatenate(coded)
    several_batches = len(coded) > 2
    coded.clear()
    codes = _distinct(codes) if several_batches else codes
    pairs = np.empty((len(codes), 2), np.int32)
    pairs[:, 1] = codes
    codes >>= 32
    pairs[:, 0] = codes
    return pairs


def mesh_pairs(cells: NDArray[Any], cell_type: str, nodes: int) -> NDArray[np.int32]:
    """Return the (edges, 2) ends of the edges of (cells, corners) indices in order, each once."""
    starts = range(0, len(cells), CELLS_AT_ONCE)
    return unique_pairs((corner_pairs(cells[start : start + CELLS_AT_ONCE], cell_type) for start in starts), nodes)


def corner_pairs(cells: NDArray[Any], cell_type: str) -> NDArray[Any]:
    """Return the (pairs, 2) ends of every edge of every cell. An edge that cells share is repeated."""
    return cells[:, np.ravel(LINEAR_CELLS[cell_type].edges)].reshape(-1, 2)


def both_ways(pairs: NDArray[Any]) -> NDArray[np.int64]:
    """Turn (pairs, 2) indices into (2, 2 x pairs) senders and receivers: first as given, then reversed."""
    first, second = pairs.T
    return np.concatenate([first, second, second, first], dtype=np.int64).reshape(2, -1)


def two_way_edges(cells: NDArray[Any], cell_type: str, nodes: int) -> NDArray[np.int64]:
    """Return the (2, edges) senders and receivers of a mesh: each pair once in order, and then each reversed."""
    return both_ways(mesh_pairs(cells, cell_type, nodes))


def edge_features(edges: NDArray[Any], positions: NDArray[Any], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Return (edges, dimensions + 1) features: the sender's position less the receiver's, and the length of that.

    They are worked out in the precision of the positions, so those may lie far from the origin.
    """
    positions = positions if positions.dtype.kind == "f" else positions.astype(np.float64)
    relative = positions.take(edges[0], axis=0) - positions.take(edges[1], axis=0)
    features = np.empty((len(relative), relative.shape[1] + 1), dtype)
    features[:, :-1], features[:, -1] = relative, np.sqrt(np.einsum("ij,ij->i", relative, relative))
    return features


def _distinct(codes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Sort the codes in place, and return each once."""
    codes.sort()
    is_first = np.ones(len(codes), bool)
    np.not_equal(codes[1:], codes[:-1], out=is_first[1:])
    return codes if is_first.all() else codes[is_first]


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
