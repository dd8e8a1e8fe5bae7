"""What every reader of a solver's files gives: for each frame, the blocks of the mesh with the values on them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.mesh.cell_types import NAME_OF_NUMBER, POLYGON, VERTEX
from datakiln.mesh.edges import corner_pairs

TYPES_WITH_KNOWN_EDGES = frozenset({VERTEX, POLYGON, *NAME_OF_NUMBER})
# Finding the edges takes about 700 bytes for each hexahedron, and a small image file can stand for very many.
MAX_CELLS = 20_000_000


@dataclass(frozen=True, eq=False)
class BlockCells:
    """The cells of a block. A reader gives the same object again for as long as they do not change."""

    corners: NDArray[np.int32]
    """(cells, most corners) indices of nodes, padded with -1."""
    types: NDArray[np.uint8]
    """(cells,) VTK's numbers."""
    dimensions: NDArray[np.uint8]
    """(cells,) 0 for a point, 1 for a line, 2 for a face and 3 for a volume."""
    extracted_edges: NDArray[Any] | None = None
    """(edges, 2) from VTK, if some type is not among `TYPES_WITH_KNOWN_EDGES`."""

    @property
    def dimension(self) -> int:
        """The highest dimension of any of the cells, or 0 if there are none."""
        return int(self.dimensions.max(initial=0))

    def edge_pairs(self) -> NDArray[Any]:
        """Return the (pairs, 2) ends of the cells' edges. Some are repeated, and some hold the -1 of padding."""
        if self.extracted_edges is not None:
            return self.extracted_edges
        pairs = [np.empty((0, 2), np.int32)]
        for number in np.unique(self.types).tolist():
            corners = self.corners[self.types == number]
            if number == POLYGON:
                following = np.roll(corners, -1, axis=1)
                following = np.where(following < 0, corners[:, :1], following)
                pairs.append(np.column_stack([corners.ravel(), following.ravel()]))
            elif number != VERTEX:
                pairs.append(corner_pairs(corners, NAME_OF_NUMBER[number]))
        return np.concatenate(pairs)


class SourceField(NamedTuple):
    """One of a block's fields, which is read only if it is wanted."""

    place: Literal["nodes", "cells", "run"]
    """What it has one row for. A field of the whole run, such as the Reynolds number, is one vector."""
    read: Callable[[], NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Block:
    """A part of one frame's mesh, with nodes of its own: a region, one process's piece, or a boundary."""

    name: str
    points: NDArray[Any]
    """(nodes, 2 or 3) positions."""
    cells: BlockCells
    fields: dict[str, SourceField] = field(default_factory=dict)


@dataclass(frozen=True)
class SourceFrame:
    """One frame as its file holds it."""

    file: Path
    blocks: list[Block]
    time: float | None = None
    number: float | None = None
    """The number in the file's name, in a folder of numbered files."""


class CellCache:
    """Remembers each block's last cells, since most files repeat an unchanged mesh in every frame."""

    def __init__(self) -> None:
        self._last: dict[Hashable, tuple[list[NDArray[Any]], BlockCells]] = {}

    def get(self, block: Hashable, arrays: Sequence[NDArray[Any]], build: Callable[[], BlockCells]) -> BlockCells:
        """Return the block's last cells if they were built from equal `arrays`, and otherwise build them."""
        if block not in self._last or not all(map(np.array_equal, self._last[block][0], arrays)):
            self._last[block] = [array.copy() for array in arrays], build()
        return self._last[block][1]


def check_cell_count(cells: int) -> None:
    """Refuse a block with more cells than `MAX_CELLS`."""
    if cells > MAX_CELLS:
        raise DataError(f"it has {cells:,} cells, and a mesh may have {MAX_CELLS:,}.\nCrop or coarsen it.")


def padded_corners(indices: NDArray[Any], counts: NDArray[Any], nodes: int) -> NDArray[np.int32]:
    """Turn all cells' node indices, end to end, into rows padded with -1. `counts` is each cell's number of them."""
    check_cell_count(len(counts))
    if counts.sum() != indices.size or counts.min(initial=0) < 0:
        raise DataError("its cells do not have as many corners as it says.\nWrite the file anew.")
    if indices.size and not 0 <= indices.min() <= indices.max() < nodes:
        raise DataError(
            f"its cells name nodes {indices.min():,} to {indices.max():,}, and it has nodes 0 to {nodes - 1:,}.\n"
            "Write the file anew, and count nodes from 0."
        )
    corners = np.full((len(counts), counts.max(initial=1)), -1, np.int32)
    corners[np.arange(corners.shape[1]) < counts[:, None]] = indices.ravel()
    return corners


def widened(corners: NDArray[Any], width: int) -> NDArray[Any]:
    """Pad (cells, corners) indices with -1 to `width` columns."""
    return np.pad(corners, [(0, 0), (0, width - corners.shape[1])], constant_values=-1)


def no_cells() -> BlockCells:
    """Return the cells of a cloud of points."""
    return BlockCells(np.empty((0, 1), np.int32), np.empty(0, np.uint8), np.empty(0, np.uint8))
