"""Regridding weights from a curvilinear grid, such as an ocean model's, to a rectilinear one.

Places are unit vectors here, so that neither the seam nor the poles are special.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial import KDTree

from datakiln.grid.grid import Floats, Grid, unit_vectors

# Areas are shared out by binning a square of points in each source cell, with this many along a target cell's side.
POINTS_PER_TARGET_SIDE = 12
POINTS_PER_SOURCE_SIDE = (3, 64)
POINTS_AT_ONCE = 1 << 19
# The cell that holds a place is among those with the nearest centres, even where cells are long and thin.
CANDIDATE_CELLS = 6
NEWTON_STEPS = 8


class GridPair:
    """Works out each kind of weight when it is first needed. Matrices are sparse, and (target cell, source cell)."""

    def __init__(self, latitudes: Floats, longitudes: Floats, spacing: float, target: Grid) -> None:
        """`latitudes` and `longitudes` are the corners around each source cell, as (rows, columns, 4), in degrees.

        NaN leaves a cell out. `spacing` is the usual side of a cell, in degrees.
        """
        self._shape: tuple[int, int] = latitudes.shape[:2]
        self._latitudes, self._longitudes = latitudes.reshape(-1, 4), longitudes.reshape(-1, 4)
        self._placed = np.flatnonzero(np.isfinite(self._latitudes + self._longitudes).all(axis=1))
        self._target, self._size = target, (math.prod(target.shape), len(self._latitudes))
        ratio = spacing / min(target.latitude.spacing, target.longitude.spacing)
        self._side = int(np.clip(math.ceil(POINTS_PER_TARGET_SIDE * ratio), *POINTS_PER_SOURCE_SIDE))

    @cached_property
    def area_shares(self) -> Any:
        """The share of each target cell's area that each source cell covers."""
        pieces = [self._binned(cells) for cells in _runs(self._placed, POINTS_AT_ONCE // self._side**2)]
        areas, targets, sources = map(np.concatenate, zip(*pieces, strict=True))
        binned, true_areas = np.bincount(targets, areas, self._size[0]), self._target.areas.ravel()
        # Binning misses a cell's area by a little. Only a clear shortfall means that the source ends inside the cell.
        shares = areas / np.where(binned > 0.8 * true_areas, binned, true_areas)[targets]
        # A target cell so small that no point fell into it, as beside a pole, lies within one source cell.
        missed = np.flatnonzero((binned == 0) & (self.holders >= 0))
        places = np.concatenate([targets, missed]), np.concatenate([sources, self.holders[missed]])
        return sparse.csr_array((np.concatenate([shares, np.ones(len(missed))]), places), self._size)

    @cached_property
    def bilinear(self) -> Any:
        """The weights of the four centres around each target, or of the cell that holds it where none surround it."""
        targets = np.flatnonzero(self.holders >= 0)
        cells, weights = np.repeat(self.holders[targets, None], 4, axis=1), np.full((len(targets), 4), 0.25)
        for run in _runs(np.arange(len(targets)), POINTS_AT_ONCE // 4):
            holders, points = self.holders[targets[run]], self._target_centres[targets[run]]
            for quad in self._quads_around(holders):
                found = _bilinear_weights(self._centres[quad], points)
                # The last column is a neighbour of the first only on a grid that goes round the globe.
                reach = np.linalg.norm(self._centres[quad] - points[:, None], axis=-1).max(axis=1)
                diagonal = np.linalg.norm(np.subtract(*self._corners(holders).transpose(1, 0, 2)[::2]), axis=-1)
                inside = (found > -1e-9).all(axis=1) & (reach < 3 * diagonal)
                cells[run[inside]], weights[run[inside]] = quad[inside], found[inside].clip(min=0)
        return sparse.csr_array((weights.ravel(), (np.repeat(targets, 4), cells.ravel())), self._size)

    def _binned(self, cells: NDArray[np.intp]) -> tuple[Floats, NDArray[np.intp], NDArray[np.intp]]:
        """Return the areas that these source cells share with target cells, and the target and source of each."""
        corners = self._corners(cells)
        steps = (np.arange(self._side) + 0.5) / self._side
        across, along = (shares.ravel() for shares in np.meshgrid(steps, steps))
        x, y, z = np.einsum("pk,ckd->dcp", _corner_weights(across, along), corners).reshape(3, -1)
        targets = self._target.cells_containing(np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x)))
        inside = targets >= 0
        own = np.repeat(np.arange(len(cells)), self._side**2)[inside]
        pairs, counts = np.unique(own * self._size[0] + targets[inside], return_counts=True)
        own, targets = np.divmod(pairs, self._size[0])
        areas = np.linalg.norm(np.cross(corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1]), axis=-1) / 2
        return areas[own] * counts / self._side**2, targets, cells[own]

    @cached_property
    def holders(self) -> NDArray[np.intp]:
        """For each target cell, the source cell that holds its centre; -1 where none does."""
        tree, holders = KDTree(self._centres[self._placed]), np.full(self._size[0], -1)
        ranks = np.arange(min(CANDIDATE_CELLS, len(self._placed))) + 1
        for run in _runs(np.arange(self._size[0]), POINTS_AT_ONCE // 4):
            points = self._target_centres[run]
            for candidates in self._placed[tree.query(points, ranks)[1]].T[::-1]:
                inside = _encloses(self._corners(candidates), points)
                holders[run[inside]] = candidates[inside]
        return holders

    def _quads_around(self, cells: NDArray[np.intp]) -> Iterator[NDArray[np.intp]]:
        """Yield the four squares of neighbouring cells that each cell is a corner of, as (cell, 4)."""
        rows, columns = np.divmod(cells, self._shape[1])
        for down, right in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
            other_rows, other_columns = (rows + down).clip(0, self._shape[0] - 1), (columns + right) % self._shape[1]
            quad = ((rows, columns), (rows, other_columns), (other_rows, other_columns), (other_rows, columns))
            yield np.stack([row * self._shape[1] + column for row, column in quad], axis=1)

    def _corners(self, cells: NDArray[np.intp]) -> Floats:
        return unit_vectors(self._latitudes[cells], self._longitudes[cells])

    @cached_property
    def _centres(self) -> Floats:
        runs = _runs(np.arange(self._size[1]), POINTS_AT_ONCE)
        sums = np.concatenate([self._corners(run).sum(axis=1) for run in runs])
        centres: Floats = sums / np.linalg.norm(sums, axis=-1, keepdims=True)
        return centres

    @cached_property
    def _target_centres(self) -> Floats:
        return self._target.unit_vectors.reshape(-1, 3)


def _runs(items: NDArray[np.intp], length: int) -> list[NDArray[np.intp]]:
    return np.array_split(items, max(1, math.ceil(len(items) / length)))


def _corner_weights(across: Floats, along: Floats) -> Floats:
    """Return the bilinear weights of a quadrilateral's corners, (point, 4), at shares of its two sides."""
    return np.stack([(1 - across) * (1 - along), across * (1 - along), across * along, (1 - across) * along], axis=-1)


def _encloses(corners: Floats, points: Floats) -> NDArray[np.bool_]:
    """Whether each point, (n, 3), lies on one side of all four edges of its cell, (n, 4, 3)."""
    sides = np.einsum("nkd,nd->nk", np.cross(corners, np.roll(corners, -1, axis=1)), points)
    facing = np.einsum("nd,nd->n", corners.sum(axis=1), points) > 0
    has_area = np.abs(sides.sum(axis=1)) > 1e-14
    inside: NDArray[np.bool_] = ((sides >= -1e-14).all(axis=1) | (sides <= 1e-14).all(axis=1)) & facing & has_area
    return inside


def _bilinear_weights(corners: Floats, points: Floats) -> Floats:
    """Return the weights, (n, 4), that place each point among its corners. Outside them one is negative or NaN."""
    east = np.cross([0.0, 0.0, 1.0], points) + np.array([1e-12, 0, 0])
    east /= np.linalg.norm(east, axis=-1, keepdims=True)
    # In the plane that touches the sphere at the point, the point is 0. Complex numbers stand for that plane.
    flat = np.einsum("nkd,nd->kn", corners, east + 1j * np.cross(points, east))
    across, along = np.full((2, len(points)), 0.5)
    with np.errstate(all="ignore"):
        for _ in range(NEWTON_STEPS):
            miss = (_corner_weights(across, along).T * flat).sum(axis=0)
            by_across = (flat[1] - flat[0]) * (1 - along) + (flat[2] - flat[3]) * along
            by_along = (flat[3] - flat[0]) * (1 - across) + (flat[2] - flat[1]) * across
            determinant = (by_across.conj() * by_along).imag
            across = across - (miss.conj() * by_along).imag / determinant
            along = along - (by_across.conj() * miss).imag / determinant
        return np.where(np.abs(miss)[:, None] < 1e-9, _corner_weights(across, along), np.nan)
