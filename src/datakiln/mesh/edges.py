"""The graph of a mesh."""

from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CORNER_PAIRS = {
    "line": [(0, 1)],
    "triangle": [(0, 1), (1, 2), (2, 0)],
    "quadrilateral": [(0, 1), (1, 2), (2, 3), (3, 0)],
    "tetrahedron": list(combinations(range(4), 2)),
}


def cell_type(cells: NDArray[Any], positions: NDArray[Any]) -> str | None:
    """From one frame of each. None for cells whose edges cannot be told from their number of corners."""
    if cells.ndim != 2 or positions.ndim != 2:
        return None
    four = "tetrahedron" if positions.shape[1] == 3 else "quadrilateral"
    return {2: "line", 3: "triangle", 4: four}.get(cells.shape[1])


def two_way_edges(cells: NDArray[Any], kind: str, nodes: int) -> NDArray[np.int64]:
    """(2, edges): senders and receivers, each edge once in each direction. One with an end off the mesh is left out."""
    first, second = (
        cells[:, list(corners)].astype(np.int64).ravel() for corners in zip(*_CORNER_PAIRS[kind], strict=True)
    )
    low, high = np.minimum(first, second), np.maximum(first, second)
    codes = np.sort((low * nodes + high)[(low >= 0) & (low < high) & (high < nodes)])
    low, high = np.divmod(codes[np.diff(codes, prepend=-1) > 0], max(nodes, 1))
    return np.stack([np.concatenate([low, high]), np.concatenate([high, low])])


def edge_features(edges: NDArray[Any], positions: NDArray[Any]) -> NDArray[Any]:
    """(edges, dimensions + 1): the sender's position less the receiver's, and the length of that."""
    positions = positions if positions.dtype.kind == "f" else positions.astype(np.float64)
    relative = positions.take(edges[0], axis=0) - positions.take(edges[1], axis=0)
    return np.column_stack([relative, np.sqrt(np.einsum("ij,ij->i", relative, relative))])
