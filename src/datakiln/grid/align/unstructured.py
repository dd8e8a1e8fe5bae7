"""A grid of which only the centres are known, such as a reduced Gaussian one.

A cell is what lies nearest to its centre.
"""

import numpy as np
from scipy.spatial import KDTree

from datakiln.grid.grid import Floats, Positions

NEIGHBOURS = 4
NEIGHBOURS_AROUND_A_GAP = 24
"""More than the ring of centres that a Gaussian grid has around a pole."""


class Centres:
    """Finds the cells at places. Both are unit vectors, as (n, 3)."""

    def __init__(self, centres: Floats) -> None:
        self._placed = np.flatnonzero(np.isfinite(centres).all(axis=1))
        self._tree = KDTree(centres[self._placed])
        ranks = np.minimum([NEIGHBOURS + 1, 2 * NEIGHBOURS + 1], len(self._placed))
        self._spacing, self._wider_spacing = self._tree.query(self._tree.data, ranks)[0].T

    def holding(self, places: Floats) -> Positions:
        """Return the cell of each place; -1 beyond the grid's rim, and in holes such as the land of an ocean's mesh."""
        distances, nearest = self._tree.query(places)
        is_covered = distances <= 0.6 * self._spacing[nearest]
        doubtful = np.flatnonzero(~is_covered & (distances <= 1.5 * self._wider_spacing[nearest]))
        # Inside the grid a place has centres on all sides, so that the directions to them nearly cancel.
        around = self._tree.query(places[doubtful], np.arange(min(NEIGHBOURS_AROUND_A_GAP, len(self._placed))) + 1)[1]
        directions = self._tree.data[around] - places[doubtful, None]
        directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
        is_covered[doubtful] = np.linalg.norm(directions.mean(axis=1), axis=-1) < 0.5
        return np.where(is_covered, self._placed[nearest], -1)

    def interpolating(self, places: Floats) -> tuple[Positions, Floats]:
        """Return the four nearest cells of each place, and their weights by inverse distance, both (n, 4)."""
        distances, nearest = self._tree.query(places, np.minimum(np.arange(NEIGHBOURS) + 1, len(self._placed)))
        weights = 1 / distances.clip(min=1e-15)
        return self._placed[nearest], weights / weights.sum(axis=1, keepdims=True)
