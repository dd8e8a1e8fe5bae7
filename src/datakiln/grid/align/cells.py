"""Rectilinear grids as cells with edges, and how the cells of two grids correspond. All angles are in degrees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from datakiln.grid.align.axes import SNAP
from datakiln.grid.sources.contents import Bounds, RectilinearGrid

# Two centres are one if they differ by this share of the spacing, as when they were rounded to two decimals.
SAME_CENTRE = 0.02
# A gap between meridians is the outside of a region if it is so many times as wide as any other.
REGION_GAP = 1.5

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class CellAxis:
    """The cells along one axis. Each array has one item for each cell, in the order of the maps."""

    centres: Floats
    lower: Floats
    upper: Floats
    is_longitude: bool

    def __len__(self) -> int:
        return len(self.centres)

    @property
    def spacing(self) -> float:
        """The median distance between neighbours, or the width of the only cell."""
        return float(np.median(np.diff(np.sort(self.centres)) if len(self) > 1 else self.upper - self.lower))

    def unrolled(self, around: float) -> tuple["CellAxis", NDArray[np.intp]]:
        """Return the cells in ascending order, and the position of each on this axis.

        Longitudes come three times over, a full turn apart, so as to cover a turn on either side of `around`.
        """
        order = np.argsort(self.centres)
        nearest_turn = round((around - float(self.centres.mean())) / 360)
        turns = 360.0 * (nearest_turn + np.arange(-1, 2)) if self.is_longitude else np.zeros(1)
        centres, lower, upper = ((each[order] + turns[:, None]).ravel() for each in self._arrays)
        return CellAxis(centres, lower, upper, self.is_longitude), np.tile(order, len(turns))

    def cropped(self, low: float, high: float) -> "CellAxis":
        """Return the cells whose centres lie from `low` to `high`, ascending, with longitudes labelled in that span."""
        axis, positions = self.unrolled((low + high) / 2)
        inside = np.flatnonzero((axis.centres >= low - SNAP) & (axis.centres <= high + SNAP))
        once = inside[np.sort(np.unique(positions[inside], return_index=True)[1])]
        centres, lower, upper = (each[once].round(10) for each in axis._arrays)
        return CellAxis(centres, lower, upper, self.is_longitude)

    def positions_of(self, centres: Floats) -> NDArray[np.intp]:
        """Return the position of the cell that has each of these centres, in whatever convention; -1 where none has."""
        axis, positions = self.unrolled(float(centres.mean()))
        nearest = np.searchsorted((axis.centres[1:] + axis.centres[:-1]) / 2, centres)
        tolerance = max(4 * SNAP, SAME_CENTRE * self.spacing if len(self) > 1 else 0)
        return np.where(np.abs(axis.centres[nearest] - centres) <= tolerance, positions[nearest], -1)

    def containing(self, coordinates: Floats) -> NDArray[np.intp]:
        """Return the position of the cell that holds each coordinate; -1 where none does.

        A coordinate on an edge goes north or east, except that the North Pole is in the cell that reaches it.
        """
        if self.is_longitude:
            coordinates = coordinates - 360 * np.floor(((coordinates - self.lower.min()) / 360).round(12))
        coordinates, order = coordinates.round(9), np.argsort(self.lower)
        ranks = np.searchsorted(self.lower[order].round(9), coordinates, "right") - 1
        upper = self.upper[order].round(9)[ranks]
        at_the_pole = (coordinates == 90) & (upper == 90) & (not self.is_longitude)
        return np.where((ranks >= 0) & ((coordinates < upper) | at_the_pole), order[ranks], -1)

    def coincides_with(self, other: "CellAxis") -> bool:
        """Whether the two axes have the same cells where they overlap, although either may reach further."""
        shared = other.positions_of(self.centres) >= 0
        if shared.sum() < 2 and min(len(self), len(other)) > 1:
            return False
        if shared.sum() < 2:
            return bool(shared.any()) and abs(self.spacing / other.spacing - 1) < SAME_CENTRE
        return not self._has_others_within(other) and not other._has_others_within(self)

    def _has_others_within(self, other: "CellAxis") -> bool:
        """Whether one of these centres lies between the first and last of `other`, without being one of its own."""
        low, high = float(other.centres.min()), float(other.centres.max())
        inside = self.cropped(low, high).centres
        return bool(len(inside) and (other.positions_of(inside) < 0).any())

    @property
    def _arrays(self) -> tuple[Floats, Floats, Floats]:
        return self.centres, self.lower, self.upper


@dataclass(frozen=True, eq=False)
class Cells:
    """A rectilinear grid whose every cell has edges."""

    latitude: CellAxis
    longitude: CellAxis

    @classmethod
    def of(cls, grid: RectilinearGrid) -> Self:
        """Take the edges that the grid states, or else the midpoints between its centres, up to the poles.

        A region that lies at both ends of its axis, as the Atlantic does in 0 to 360, is relabelled into one piece.
        """
        latitudes, longitudes = np.array(grid.latitude), np.array(grid.longitude)
        turns = _turns_into_one_piece(longitudes)
        # An axis of one cell has no spacing of its own.
        spacing = next((float(np.median(np.diff(each))) for each in (latitudes, longitudes) if len(each) > 1), 1.0)
        south, north = _stated(grid.latitude_bounds, 0) or _midpoints(latitudes, spacing, is_longitude=False)
        west, east = _stated(grid.longitude_bounds, turns) or _midpoints(longitudes + turns, spacing, is_longitude=True)
        return cls(
            CellAxis(latitudes, south.clip(-90, 90), north.clip(-90, 90), is_longitude=False),
            CellAxis(longitudes + turns, west, east, is_longitude=True),
        )

    @classmethod
    def between(cls, latitude_edges: Floats, longitude_edges: Floats) -> Self:
        """Make the cells between ascending edges."""

        def axis(edges: Floats, is_longitude: bool) -> CellAxis:
            return CellAxis(((edges[:-1] + edges[1:]) / 2).round(10), edges[:-1], edges[1:], is_longitude)

        return cls(axis(latitude_edges.round(10), False), axis(longitude_edges.round(10), True))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.latitude), len(self.longitude)

    @property
    def areas(self) -> Floats:
        """The area of each cell on the unit sphere, as (latitude, longitude)."""
        heights = np.sin(np.radians(self.latitude.upper)) - np.sin(np.radians(self.latitude.lower))
        return np.outer(heights, np.radians(self.longitude.upper - self.longitude.lower))

    def cropped(self, latitude: Sequence[float] | None, longitude: Sequence[float] | None) -> "Cells":
        """Return the cells whose centres lie in those ranges, with both axes ascending. None keeps a whole axis."""
        south, north = latitude or (self.latitude.centres.min(), self.latitude.centres.max())
        west, east = longitude or (self.longitude.centres.min(), self.longitude.centres.max())
        return Cells(self.latitude.cropped(south, north), self.longitude.cropped(west, east))

    def coincides_with(self, other: "Cells") -> bool:
        """Whether the two grids have the same cells where they overlap, in whatever longitude convention."""
        return self.latitude.coincides_with(other.latitude) and self.longitude.coincides_with(other.longitude)

    def equals(self, other: "Cells") -> bool:
        """Whether the two grids have the very same centres, in whatever longitude convention."""
        pairs = ((self.latitude, other.latitude), (self.longitude, other.longitude))
        return self.shape == other.shape and all((one.positions_of(two.centres) >= 0).all() for one, two in pairs)

    def as_grid(self) -> RectilinearGrid:
        """Return the same cells as plain values, with every edge stated. The axes must be ascending."""
        centres = (tuple(axis.centres.tolist()) for axis in (self.latitude, self.longitude))
        bounds = (
            tuple(zip(axis.lower.tolist(), axis.upper.tolist(), strict=True))
            for axis in (self.latitude, self.longitude)
        )
        return RectilinearGrid(next(centres), next(centres), next(bounds), next(bounds))


def _turns_into_one_piece(longitudes: Floats) -> Floats:
    """Return the multiple of 360 to add to each ascending longitude, so that the widest gap lies outside them."""
    gaps = np.diff(longitudes, append=longitudes[0] + 360)
    widest = int(np.argmax(gaps))
    if widest == len(gaps) - 1 or gaps[widest] < REGION_GAP * np.delete(gaps, widest).max():
        return np.zeros(len(longitudes))
    beyond = np.arange(len(longitudes)) > widest
    return np.where(beyond, -360.0, 0) if longitudes[-1] > 180 else np.where(beyond, 0, 360.0)


def _stated(bounds: Bounds | None, turns: Floats | float) -> tuple[Floats, Floats] | None:
    if bounds is None:
        return None
    lower, upper = np.array(bounds).T
    return lower + turns, upper + turns


def _midpoints(centres: Floats, spacing: float, *, is_longitude: bool) -> tuple[Floats, Floats]:
    """Return each cell's lower and upper edge. On a full circle the first and the last cell meet."""
    order = np.argsort(centres)
    gaps = np.diff(centres[order]) if len(centres) > 1 else np.array([spacing])
    before, after = gaps[0], gaps[-1]
    if is_longitude and (across_the_seam := 360 - np.ptp(centres)) < REGION_GAP * max(before, after):
        before = after = across_the_seam
    inner = (centres[order][1:] + centres[order][:-1]) / 2
    edges = np.concatenate([[centres.min() - before / 2], inner, [centres.max() + after / 2]])
    rank = np.argsort(order)
    return edges[rank], edges[rank + 1]
