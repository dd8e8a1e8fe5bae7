"""`MeshCells`, the cells of a mesh of any mix of types, with their edges and facets."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.mesh.cell_types import CURVES, NAME_OF_NUMBER, POLYGON, POLYHEDRON, POLYLINE, SHAPE_OF_NUMBER, VERTICES
from datakiln.mesh.edges import CELLS_AT_ONCE, corner_pairs, unique_pairs

TYPES_WITH_KNOWN_EDGES = frozenset({*VERTICES, POLYLINE, POLYGON, POLYHEDRON, *CURVES, *NAME_OF_NUMBER})
# The largest public meshes, DrivAerML's, have about 160 million. A small image file can stand for far more.
MAX_CELLS = 200_000_000


@dataclass(frozen=True, eq=False)
class PolyhedronFaces:
    """The faces of those cells that are polyhedra, which their corners alone do not tell."""

    corners: NDArray[np.int32]
    """(faces, most corners) rings of nodes, padded with -1."""
    cells: NDArray[np.intp]
    """(faces,) the cell of each, in rising order."""


@dataclass(frozen=True, eq=False)
class MeshCells:
    """The cells of a part or of a whole mesh. A reader gives the same object for as long as they do not change."""

    corners: NDArray[np.int32]
    """(cells, most corners) indices of nodes, padded with -1."""
    types: NDArray[np.uint8]
    """(cells,) VTK's numbers."""
    dimensions: NDArray[np.uint8]
    """(cells,) 0 for a point, 1 for a line, 2 for a face and 3 for a volume."""
    extracted_edges: NDArray[Any] | None = None
    """(edges, 2) from VTK, if some type is not among `TYPES_WITH_KNOWN_EDGES`."""
    faces: PolyhedronFaces | None = None

    def __len__(self) -> int:
        return len(self.types)

    @cached_property
    def dimension(self) -> int:
        """The highest dimension of any of the cells, or 0 if there are none."""
        return int(self.dimensions.max(initial=0))

    def batches(self) -> Iterator[NDArray[np.intp]]:
        """Yield the numbers of all cells, as many at a time as keep the work on them in the processor's cache."""
        for start in range(0, len(self), CELLS_AT_ONCE):
            yield np.arange(start, min(start + CELLS_AT_ONCE, len(self)))

    def edges(self, nodes: int) -> NDArray[np.int32]:
        """Return the (edges, 2) ends of the cells' edges in order, each once. The mesh has so many `nodes`."""
        return unique_pairs(self._edge_pairs(), nodes)

    def facets(self, chosen: NDArray[np.intp]) -> Iterator[tuple[NDArray[np.intp], NDArray[np.int32]]]:
        """Yield the facets of the `chosen` cells, in groups: the (facets,) cell of each, and (corners, facets) nodes.

        A facet is what a cell can share with a neighbour. One with fewer corners than its group repeats a node.
        """
        for number, cells, corners in self._by_type(chosen):
            if number == POLYHEDRON:
                yield self._polyhedron_faces(cells)
            elif number == POLYGON:
                ring = closed_rings(corners).T
                yield from ((cells, ring[[corner - 1, corner]]) for corner in range(len(ring)))
            elif number == POLYLINE:
                yield cells, corners[None, :, 0]
                yield cells, corners[None, np.arange(len(cells)), (corners >= 0).sum(axis=1) - 1]
            elif number in SHAPE_OF_NUMBER:
                by_corner = np.ascontiguousarray(corners.T)
                yield from ((cells, by_corner[list(facet)]) for facet in SHAPE_OF_NUMBER[number].facets)
            elif number not in VERTICES:
                raise DataError(f"the faces of cells of VTK type {number} are unknown.\nSet `location: nodes`.")

    def outlines(self) -> NDArray[np.int32]:
        """Return the (cells, corners) without the nodes that a cell of a higher order has between its corners."""
        corners = self.corners.copy()
        for number in SHAPE_OF_NUMBER.keys() & types_among(self.types):
            corners[self.types == number, SHAPE_OF_NUMBER[number].corners :] = -1
        return corners[:, : (corners >= 0).sum(axis=1).max(initial=1)]

    def _by_type(self, chosen: NDArray[np.intp]) -> Iterator[tuple[int, NDArray[np.intp], NDArray[np.int32]]]:
        """Yield each type among the `chosen` cells, with the numbers and the (cells, corners) of its cells."""
        types = self.types[chosen]
        for number in types_among(types):
            cells = chosen[types == number]
            yield number, cells, self.corners.take(cells, axis=0)

    def _polyhedron_faces(self, cells: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.int32]]:
        if self.faces is None:
            raise DataError("it has polyhedra without faces.\nWrite the file anew.")
        start, end = np.searchsorted(self.faces.cells, [cells[0], cells[-1] + 1])
        rows = start + np.flatnonzero(np.isin(self.faces.cells[start:end], cells))
        return self.faces.cells[rows], closed_rings(self.faces.corners[rows]).T

    def _edge_pairs(self) -> Iterator[NDArray[Any]]:
        """Yield (pairs, 2) ends of edges. Some are repeated, and some join a node to itself or to the -1 of padding."""
        if self.extracted_edges is not None:
            yield self.extracted_edges
        for batch in self.batches():
            for number, cells, corners in self._by_type(batch):
                if number in NAME_OF_NUMBER:
                    yield corner_pairs(corners, NAME_OF_NUMBER[number])
                elif number in (POLYGON, POLYHEDRON):
                    rings = closed_rings(corners) if number == POLYGON else self._polyhedron_faces(cells)[1].T
                    yield _along(np.column_stack([rings, rings[:, 0]]))
                elif number == POLYLINE:
                    yield _along(corners)
                elif number in CURVES:  # Both ends are listed before the nodes between them.
                    path = np.column_stack([corners[:, 0], corners[:, 2:], corners[:, 1]])
                    yield _along(np.where(path < 0, corners[:, 1:2], path))


class CellCache:
    """Remembers each part's last cells, since most files repeat an unchanged mesh in every frame."""

    def __init__(self) -> None:
        self._last: dict[Hashable, tuple[list[bytes], MeshCells]] = {}

    def get(self, part: Hashable, arrays: Sequence[NDArray[Any]], build: Callable[[], MeshCells]) -> MeshCells:
        """Return the part's last cells if they were built from equal `arrays`, and otherwise build them."""
        digests = list(map(digest_of, arrays))
        if part not in self._last or self._last[part][0] != digests:
            self._last[part] = digests, build()
        return self._last[part][1]


def digest_of(array: NDArray[Any]) -> bytes:
    """Return a hash of an array's type, shape and values, by which to compare it without keeping a copy."""
    digest = xxhash.xxh3_128(f"{array.dtype.str}{array.shape}".encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.digest()


def types_among(types: NDArray[np.uint8]) -> list[int]:
    """Return the distinct numbers among (cells,) types, in order."""
    if len(types) and types.min() == types.max():
        return [int(types[0])]
    return list(np.flatnonzero(np.bincount(types)).tolist())


def check_cell_count(cells: int) -> None:
    """Refuse a part with more cells than `MAX_CELLS`."""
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
    width = int(counts.max(initial=1))
    if indices.size == width * len(counts):
        return indices.reshape(-1, width).astype(np.int32)
    corners = np.full((len(counts), width), -1, np.int32)
    corners[np.arange(width) < counts[:, None]] = indices.ravel()
    return corners


def widened(corners: NDArray[Any], width: int) -> NDArray[Any]:
    """Pad (cells, corners) indices with -1 to `width` columns."""
    missing = width - corners.shape[1]
    return np.pad(corners, [(0, 0), (0, missing)], constant_values=-1) if missing else corners


def closed_rings(corners: NDArray[np.int32]) -> NDArray[np.int32]:
    """Replace the padding of (polygons, corners) by each polygon's first corner."""
    return np.where(corners < 0, corners[:, :1], corners)


def no_cells() -> MeshCells:
    """Return the cells of a cloud of points."""
    return MeshCells(np.empty((0, 1), np.int32), np.empty(0, np.uint8), np.empty(0, np.uint8))


def joined_cells(parts: Sequence[MeshCells], new_numbers: Sequence[NDArray[Any]]) -> MeshCells:
    """Join the cells of several parts. `new_numbers` gives, for each part, the number that each of its nodes gets."""
    corners, edges, faces, face_cells, cells_before = [], [], [], [], 0
    for cells, numbers in zip(parts, new_numbers, strict=True):
        renumbered = np.append(numbers, -1).astype(np.int32)  # -1 stays -1.
        corners.append(renumbered[cells.corners])
        if cells.extracted_edges is not None:
            edges.append(renumbered[cells.extracted_edges])
        if cells.faces:
            faces.append(renumbered[cells.faces.corners])
            face_cells.append(cells.faces.cells + cells_before)
        cells_before += len(cells)
    return MeshCells(
        _stacked(corners),
        np.concatenate([cells.types for cells in parts]),
        np.concatenate([cells.dimensions for cells in parts]),
        np.concatenate(edges) if edges else None,
        PolyhedronFaces(_stacked(faces), np.concatenate(face_cells)) if faces else None,
    )


def _stacked(tables: Sequence[NDArray[np.int32]]) -> NDArray[np.int32]:
    width = max(table.shape[1] for table in tables)
    return np.concatenate([widened(table, width) for table in tables])


def _along(paths: NDArray[Any]) -> NDArray[Any]:
    """Return the (pairs, 2) that join each node of (paths, nodes) to the next."""
    return np.column_stack([paths[:, :-1].ravel(), paths[:, 1:].ravel()])
