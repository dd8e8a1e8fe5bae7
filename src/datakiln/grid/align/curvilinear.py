"""Regridding weights between two grids of which one is curvilinear, projected or unstructured.

Places are unit vectors here, so that neither the seam nor the poles are special. Where only the centres are
known, as on a reduced Gaussian grid, a cell is what lies nearest to its centre.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial import KDTree

from datakiln.grid.grid import Floats, Grid, Positions, places_of, quadrilateral_areas, unit_vectors

NEIGHBOURS = 4
NEIGHBOURS_AROUND_A_GAP = 24
"""More than the ring of centres that a Gaussian grid has around a pole."""

# Areas are shared out by binning a square of points in each cell of one grid, with this many along the other's side.
POINTS_PER_COARSE_SIDE = 12
POINTS_PER_FINE_SIDE = (3, 64)
POINTS_AT_ONCE = 1 << 19
FEW_POINTS = 2_000_000
"""So many are binned in half a second, so a small grid gets more than it needs."""
# The cell that holds a place is among those with the nearest centres, even where cells are long and thin.
CANDIDATE_CELLS = 6
NEWTON_STEPS = 8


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


class GridPair:
    """Works out each kind of weight when it is first needed. Matrices are sparse, and (target cell, source cell)."""

    def __init__(self, source: Grid, latitudes: Floats, longitudes: Floats, target: Grid) -> None:
        """`latitudes` and `longitudes` are the source's corners, as `FieldReader.cell_corners` gives them."""
        self._source, self._target, self._shape, self._size = source, target, source.shape, (target.size, source.size)
        self._latitudes, self._longitudes = latitudes.reshape(source.size, -1), longitudes.reshape(source.size, -1)
        self._placed = np.flatnonzero(np.isfinite(self._latitudes + self._longitudes).all(axis=1))
        self._unstructured = Centres(self._centres) if source.is_unstructured else None

    @cached_property
    def area_shares(self) -> Any:
        """The share of each target cell's area that each source cell covers."""
        source, target = self._source, self._target
        if self._unstructured or (source.states_its_corners and source.cell_side > target.cell_side):
            return self._shares_from_target_cells()
        ratio = source.cell_side / target.cell_side if target.projection else max(source.spacing) / min(target.spacing)
        side = int(np.clip(math.ceil(POINTS_PER_COARSE_SIDE * ratio), *POINTS_PER_FINE_SIDE))
        near = self._placed if source.curvilinear_shape else np.flatnonzero(np.logical_and.outer(*source.near(target)))
        pieces = []
        for cells in _runs(near, POINTS_AT_ONCE // side**2):
            corners = self._corners(cells)
            own, targets, shares = _binned(corners, side, lambda points: target.cells_containing(*places_of(points)))
            pieces.append((quadrilateral_areas(corners)[own] * shares, targets, cells[own]))
        areas, targets, sources = map(np.concatenate, zip(*pieces, strict=True))
        binned, true_areas = np.bincount(targets, areas, self._size[0]), target.areas.ravel()
        # Binning misses a cell's area by a little. Only a clear shortfall means that the source ends inside the cell.
        shares = areas / np.where(binned > 0.8 * true_areas, binned, true_areas)[targets]
        # A target cell so small that no point fell into it, as beside a pole, lies within one source cell.
        empty = np.flatnonzero(binned == 0)
        holders = self._holding(self._target_centres[empty])
        places = np.concatenate([targets, empty[holders >= 0]]), np.concatenate([sources, holders[holders >= 0]])
        return sparse.csr_array(
            (np.pad(shares, (0, len(places[0]) - len(shares)), constant_values=1), places), self._size
        )

    def _shares_from_target_cells(self) -> Any:
        """Bin points of the target's cells, which are the smaller ones, or the only ones with corners."""
        ratio = self._target.cell_side / self._source.cell_side
        side = max(POINTS_PER_FINE_SIDE[0] * math.ceil(ratio), math.ceil(POINTS_PER_COARSE_SIDE * min(ratio, 1)))
        latitudes, longitudes = (degrees.reshape(-1, 4) for degrees in self._target.corners())
        near = np.arange(self._size[0])
        if not self._target.curvilinear_shape and not self._unstructured:
            near = np.flatnonzero(np.logical_and.outer(*self._target.near(self._source)))
        side, pieces = max(side, min(2 * POINTS_PER_COARSE_SIDE, math.isqrt(FEW_POINTS // max(1, len(near))))), []
        for cells in _runs(near, max(1, POINTS_AT_ONCE // side**2)):
            own, sources, shares = _binned(unit_vectors(latitudes[cells], longitudes[cells]), side, self._holding)
            pieces.append((shares, cells[own], sources))
        shares, *places = map(np.concatenate, zip(*pieces, strict=True))
        return sparse.csr_array((shares, tuple(places)), self._size)

    @cached_property
    def bilinear(self) -> Any:
        """The weights of the four centres around each target, or of the cell that holds it where none surround it."""
        targets = np.flatnonzero(self.holders >= 0)
        cells, weights = np.repeat(self.holders[targets, None], 4, axis=1), np.full((len(targets), 4), 0.25)
        for run in _runs(np.arange(len(targets)), POINTS_AT_ONCE // 4):
            holders, points = self.holders[targets[run]], self._target_centres[targets[run]]
            if self._unstructured:
                cells[run], weights[run] = self._unstructured.interpolating(points)
            for quad in () if self._unstructured else self._quads_around(holders):
                found = _bilinear_weights(self._centres[quad], points)
                # The last column is a neighbour of the first only on a grid that goes round the globe.
                reach = np.linalg.norm(self._centres[quad] - points[:, None], axis=-1).max(axis=1)
                diagonal = np.linalg.norm(np.subtract(*self._corners(holders).transpose(1, 0, 2)[::2]), axis=-1)
                inside = (found > -1e-9).all(axis=1) & (reach < 3 * diagonal)
                cells[run[inside]], weights[run[inside]] = quad[inside], found[inside].clip(min=0)
        return sparse.csr_array((weights.ravel(), (np.repeat(targets, 4), cells.ravel())), self._size)

    @cached_property
    def holders(self) -> Positions:
        """For each target cell, the source cell that holds its centre; -1 where none does."""
        return self._holding(self._target_centres)

    def _holding(self, points: Floats) -> Positions:
        """Return the source cell that holds each of some points, as (n, 3); -1 where none does."""
        if self._source.states_its_corners:
            return self._source.cells_containing(*places_of(points))
        if self._unstructured:
            return self._unstructured.holding(points / np.linalg.norm(points, axis=-1, keepdims=True))
        tree, holders = KDTree(self._centres[self._placed]), np.full(len(points), -1)
        ranks = np.arange(min(CANDIDATE_CELLS, len(self._placed))) + 1
        for run in _runs(np.arange(len(points)), POINTS_AT_ONCE // 4):
            for candidates in self._placed[tree.query(points[run], ranks)[1]].T[::-1]:
                inside = _encloses(self._corners(candidates), points[run])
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
        if self._source.states_its_corners:
            return self._source.unit_vectors.reshape(-1, 3)
        runs = _runs(np.arange(self._size[1]), POINTS_AT_ONCE // 4)
        sums = np.concatenate([self._corners(run).sum(axis=1) for run in runs])
        centres: Floats = sums / np.linalg.norm(sums, axis=-1, keepdims=True)
        return centres

    @cached_property
    def _target_centres(self) -> Floats:
        return self._target.unit_vectors.reshape(-1, 3)


def _binned(corners: Floats, side: int, holding: Callable[[Floats], Positions]) -> tuple[Positions, Positions, Floats]:
    """Spread a square of points over each cell, given as (cell, 4, 3), and find the other grid's cells that hold them.

    Returns each pair of cells that share points, as the position of one's own and of the other, and that share.
    """
    steps = (np.arange(side) + 0.5) / side
    across, along = (shares.ravel() for shares in np.meshgrid(steps, steps))
    others = holding((_corner_weights(across, along) @ corners).reshape(-1, 3))
    stride = others.max(initial=0) + 1
    pairs, counts = np.unique((np.arange(len(others)) // side**2 * stride + others)[others >= 0], return_counts=True)
    return pairs // stride, pairs % stride, counts / side**2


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
