"""Joins the blocks of a frame into one mesh, and carries the blocks' values over to that mesh's nodes."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from glob import has_magic
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError, did_you_mean
from datakiln.mesh.runs.flattening import is_flat, lower_faces, lower_nodes, not_flat
from datakiln.mesh.solvers.parts import Block, BlockCells, SourceField, widened

# A boundary's node is the mesh's nearest, which may be this share of the mesh's size away.
BOUNDARY_TOLERANCE = 1e-5


def body_of(blocks: Sequence[Block]) -> list[Block]:
    """Return a frame's body: the blocks of the highest dimension, which make up the mesh. Others are boundaries.

    Blocks with the same nodes and cells, as a solver writes that keeps each field apart, become one.
    """
    if not (filled := [block for block in blocks if len(block.points)]):
        raise DataError("it holds no mesh.\nWrite or copy it again, or leave the run out.")
    dimension = max(block.cells.dimension for block in filled)
    body: list[Block] = []
    for block in (each for each in filled if each.cells.dimension == dimension):
        twin = next((index for index, other in enumerate(body) if _same_mesh(block, other)), None)
        if twin is None:
            body.append(block)
            continue
        earlier = body[twin].fields
        repeated = {name: _agreed(name, earlier[name], each) for name, each in block.fields.items() if name in earlier}
        body[twin] = replace(body[twin], fields=earlier | block.fields | repeated)
    return body


class JoinedMesh:
    """The blocks that `body_of` returns, as one mesh in which the nodes that they share are merged.

    It serves for later frames too, until their cells change.
    """

    def __init__(self, body: Sequence[Block], dimensions: int) -> None:
        self._block_cells, self._dimensions = [block.cells for block in body], dimensions
        self._block_nodes = [len(block.points) for block in body]
        self._rows: NDArray[np.intp] | slice = slice(None)
        """For each merged node, its row among the nodes of all blocks."""
        self._kept: NDArray[np.bool_] | slice = slice(None)
        """Which merged nodes the result has: those of the lower face, if the mesh is one cell thick."""
        points, cells = _joined_points(body), body[0].cells
        if len(body) > 1:
            self._rows, merged_index = _merge_equal(points)
            cells = _joined_cells(body, merged_index)
        self._points, self._full_cells = np.array(points[self._rows]), cells
        self.cells = cells
        if dimensions == 2 and (lower := lower_nodes(self._points, cells)) is not None:
            self._kept, self.cells = lower, lower_faces(self._points, cells, lower)

    @property
    def was_one_cell_thick(self) -> bool:
        """Whether `dimensions: 2` made a single layer of volumes into its lower face."""
        return not isinstance(self._kept, slice)

    def fits(self, body: Sequence[Block]) -> bool:
        """Say whether another frame has the same cells, though its nodes may have moved."""
        same_nodes = [len(block.points) for block in body] == self._block_nodes
        return same_nodes and all(block.cells is cells for block, cells in zip(body, self._block_cells, strict=True))

    def positions(self, body: Sequence[Block]) -> NDArray[Any]:
        """Return a frame's (nodes, dimensions) positions."""
        points = self.from_nodes(_joined_points(body))
        if self._dimensions == 2 and not is_flat(points):
            raise not_flat(points)
        return points[:, : self._dimensions]

    def from_nodes(self, values: NDArray[Any]) -> NDArray[Any]:
        """Turn values at the nodes of all blocks, end to end, into values at the mesh's nodes."""
        return values[self._rows][self._kept]

    def from_cells(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """Give each node the mean of (cells, ...) values over the cells that it is a corner of; 0 if there are none."""
        cells, nodes, counts = self._incidence
        columns = values.reshape(len(values), -1).T
        sums = np.column_stack([np.bincount(nodes, column[cells], len(counts)) for column in columns])
        return np.asarray(sums / np.maximum(counts, 1)[:, None]).reshape(-1, *values.shape[1:])[self._kept]

    def boundary_nodes(self, block: Block) -> NDArray[np.intp]:
        """Return the mesh's nodes that a named block touches.

        The front and the back of a mesh that is one cell thick, which OpenFOAM calls `empty`, touch none.
        """
        corners = block.cells.corners if len(block.cells.corners) else np.arange(len(block.points))[:, None]
        used = np.unique(corners[corners >= 0]).astype(np.intp)
        if not len(used):
            return used
        distances, nearest = self._tree.query(block.points[used])
        if distances.max() > BOUNDARY_TOLERANCE * np.ptp(self._points, axis=0).max():
            raise DataError(f"the nodes of `{block.name}` are not nodes of the mesh.\nLeave it out of `node_types`.")
        if isinstance(self._kept, slice):
            return np.asarray(nearest)
        nodes = nearest[np.searchsorted(used, corners)]
        lower, upper = self._kept[nodes] & (corners >= 0), ~self._kept[nodes] & (corners >= 0)
        on_a_side = upper.any(axis=1, keepdims=True) | (block.cells.dimension < 2)
        return np.asarray((np.cumsum(self._kept) - 1)[nodes[lower & on_a_side]])

    def node_types(self, blocks: Sequence[Block], rules: Sequence[tuple[str, int]]) -> NDArray[np.int32]:
        """Return the (nodes, 1) types that `rules` give the nodes of the named blocks. Later rules win."""
        types = np.zeros((len(self._points[self._kept]), 1), np.int32)
        names = [block.name for block in blocks if block.name]
        for pattern, number in rules:
            chosen = blocks_named(pattern, blocks)
            if not chosen and not (names and has_magic(pattern)):
                named = did_you_mean(pattern, names) if len(set(names)) > 1 else ""
                remedy = (
                    f"{named} If only some runs have this boundary, write it as the pattern `{pattern}*`."
                    if named
                    else "It names no boundaries. If a field holds the types, map `node_type` in `fields`."
                )
                raise DataError(f"`node_types` names `{pattern}`, which the mesh lacks.\n{remedy}")
            for block in chosen:
                types[self.boundary_nodes(block)] = number
        return types

    @cached_property
    def _incidence(self) -> tuple[NDArray[np.intp], NDArray[np.int32], NDArray[np.intp]]:
        """The cell and the node of each corner, and each node's number of corners."""
        corners = self._full_cells.corners
        nodes = corners[corners >= 0]
        return np.nonzero(corners >= 0)[0], nodes, np.bincount(nodes, minlength=len(self._points))

    @cached_property
    def _tree(self) -> Any:
        """A k-d tree of the merged nodes, in which a boundary's nodes are looked up."""
        from scipy.spatial import KDTree  # It takes 0.4 s to import, and only `node_types` needs it.

        if not np.isfinite(self._points).all():
            raise DataError("some of its positions are NaN or infinite.\nLeave the run out, or simulate it again.")
        return KDTree(self._points)


def blocks_named(pattern: str, blocks: Sequence[Block]) -> list[Block]:
    """Return the blocks that an entry of `node_types` stands for. A wildcard passes over one that is the whole mesh."""
    dimension = max(block.cells.dimension for block in blocks)
    regions = {block.name for block in blocks if block.cells.dimension == dimension}
    matching = [block for block in blocks if fnmatchcase(block.name, pattern) and regions != {block.name}]
    return [block for block in blocks if block.name and (block.name == pattern or block in matching)]


def _same_mesh(first: Block, second: Block) -> bool:
    return np.array_equal(first.points, second.points) and np.array_equal(first.cells.corners, second.cells.corners)


def _agreed(name: str, first: SourceField, second: SourceField) -> SourceField:
    """Return one field for two of the same name on the same mesh. Reading it is refused if they differ."""
    return SourceField(second.place, partial(_read_if_equal, name, first, second))


def _read_if_equal(name: str, first: SourceField, second: SourceField) -> NDArray[Any]:
    if not np.array_equal(values := second.read(), first.read(), equal_nan=True):
        raise DataError(
            f"it has two different `{name}` for one time, as a restarted run leaves.\n"
            "Remove the frames that were redone."
        )
    return values


def _joined_points(body: Sequence[Block]) -> NDArray[Any]:
    return body[0].points if len(body) == 1 else np.concatenate([block.points for block in body])


def _merge_equal(points: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the first row of each distinct position, in order, and each row's place among those."""
    _, first, which = np.unique(points, axis=0, return_index=True, return_inverse=True)
    rows = np.sort(first)
    return rows, np.searchsorted(rows, first)[which.ravel()]


def _joined_cells(body: Sequence[Block], merged_index: NDArray[np.intp]) -> BlockCells:
    """Join the blocks' cells. `merged_index` gives the merged node for each node of the blocks, end to end."""
    width = max(block.cells.corners.shape[1] for block in body)
    corners, edges, start = [], [], 0
    for block in body:
        renumbered = np.append(merged_index[start : start + len(block.points)], -1).astype(np.int32)  # -1 stays -1.
        corners.append(renumbered[widened(block.cells.corners, width)])
        edges.append(renumbered[block.cells.edge_pairs()])
        start += len(block.points)
    types = np.concatenate([block.cells.types for block in body])
    dimensions = np.concatenate([block.cells.dimensions for block in body])
    return BlockCells(np.concatenate(corners), types, dimensions, np.concatenate(edges))
