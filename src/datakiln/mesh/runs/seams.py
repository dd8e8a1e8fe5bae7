"""Decides which nodes at one place are one node: those on the seams between the parts of a mesh."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.mesh.solvers.parts import MeshPart

# Two values agree if they differ by no more than this share of the largest, which is round-off in float64.
ROUND_OFF = 1e-12


class Seams:
    """Sets of nodes that have been alike so far. Nodes are numbered through all parts, end to end.

    Bodies that touch lie at one place too, so a set comes apart as soon as `compare` is shown a difference.
    """

    def __init__(self, body: Sequence[MeshPart]) -> None:
        self._count = sum(len(part.points) for part in body)
        loose = [_has_loose_cells(part) for part in body]
        self._nodes = np.empty(0, np.intp)
        """The nodes that share their place with another, in order."""
        self._leaders = self._owners = self._nodes
        """For each of those, the first node of its set; and a number that only the nodes of its part have."""
        if len(body) > 1 or loose[0]:
            points = joined_points(body)
            self._nodes, self._leaders = nodes_at_one_place(points)
            parts = np.searchsorted(np.cumsum([len(part.points) for part in body]), self._nodes, side="right")
            self._owners = np.where(np.array(loose)[parts], len(body) + self._nodes, parts)
            self.compare(points)
            if all(part.node_ids is not None for part in body):
                self.compare(np.concatenate([np.asarray(part.node_ids) for part in body]))

    def __bool__(self) -> bool:
        return bool(len(self._nodes))

    def compare(self, values: NDArray[Any]) -> bool:
        """Take apart the sets whose (nodes, ...) values differ, and say whether there were any."""
        own = values[self._nodes].reshape(len(self._nodes), values[:1].size)
        tolerance = ROUND_OFF * np.abs(own[np.isfinite(own)]).max(initial=0) if own.dtype.kind == "f" else 0
        differed = False
        while True:
            leading = values[self._leaders].reshape(own.shape)
            apart = ~np.isclose(own, leading, rtol=0, atol=tolerance, equal_nan=True).all(axis=1)
            if not apart.any():
                return differed
            self._leaders, differed = self._regrouped(self._leaders, np.asarray(apart)), True

    def merged(self) -> tuple[NDArray[np.intp], NDArray[np.intp]] | None:
        """Return the nodes that remain, and for every node its number among those. None means that all remain."""
        leaders = self._leaders
        while True:  # Nodes of one part, as on the two sides of a slit, stay apart.
            apart = np.ones(len(leaders), bool)
            apart[np.unique(leaders.astype(np.int64) << 32 | self._owners, return_index=True)[1]] = False
            if not apart.any():
                break
            leaders = self._regrouped(leaders, apart)
        if (leaders == self._nodes).all():
            return None
        stands_for = np.arange(self._count)
        stands_for[self._nodes] = leaders
        remains = stands_for == np.arange(self._count)
        return np.flatnonzero(remains), (np.cumsum(remains) - 1)[stands_for]

    def _regrouped(self, leaders: NDArray[np.intp], apart: NDArray[np.bool_]) -> NDArray[np.intp]:
        """Return the leaders after the nodes that are `apart` have left each set, to make a new one together."""
        _, first, which = np.unique(leaders[apart], return_index=True, return_inverse=True)
        leaders = leaders.copy()
        leaders[apart] = self._nodes[apart][first][which]
        return leaders


def joined_points(body: Sequence[MeshPart]) -> NDArray[Any]:
    """Return the (nodes, 2 or 3) positions of all parts, end to end."""
    return body[0].points if len(body) == 1 else np.concatenate([part.points for part in body])


def nodes_at_one_place(points: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the nodes whose position has the same 64-bit hash as another's, and for each the first such node."""
    hashes = np.zeros(len(points), np.uint64)
    for coordinates in points.T:
        hashes = scrambled(hashes ^ (coordinates.astype(np.float64) + 0.0).view(np.uint64))  # -0.0 becomes 0.0.
    order = np.argsort(hashes)
    same = np.diff(hashes[order]) == 0
    nodes = np.sort(order[np.append(same, False) | np.append(False, same)])
    _, first, which = np.unique(hashes[nodes], return_index=True, return_inverse=True)
    return nodes, nodes[first][which]


def scrambled(numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Hash each number, so that every bit of the result depends on all of its own. The constants are SplitMix64's."""
    numbers = numbers + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        numbers ^= numbers >> np.uint64(shift)
        numbers *= np.uint64(factor)
    return numbers


def _has_loose_cells(part: MeshPart) -> bool:
    """Say whether no two cells share a node, as where a solver writes each cell's corners anew."""
    corners = part.cells.corners
    if len(corners) < 2 or not part.cells.dimension or np.count_nonzero(corners >= 0) > len(part.points):
        return False
    return bool(np.bincount(corners[corners >= 0]).max() == 1)
