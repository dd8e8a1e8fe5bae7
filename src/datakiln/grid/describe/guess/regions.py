"""The part of the globe that a source covers, and the part that several have in common."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from datakiln.grid.sources.contents import CurvilinearGrid, Places, RectilinearGrid


@dataclass(frozen=True)
class Region:
    """A box, in degrees. `east` is above `west` by up to 360."""

    south: float = -90
    north: float = 90
    west: float = -180
    east: float = 180

    @classmethod
    def of(cls, places: Places) -> Self:
        """Return the box around a grid's cells or some points. A series holds everywhere."""
        if places is None:
            return cls()
        if not isinstance(places, RectilinearGrid):
            west, east = places.longitude_range
            return cls(*places.latitude_range, west, min(east, west + 360))
        half_height, half_width = (each / 2 for each in spacing_of_places(places))
        # The region begins after the widest gap, which may lie inside the axis, as for the Atlantic in 0 to 360.
        longitudes = np.array(places.longitude)
        gaps = np.diff(longitudes, prepend=longitudes[-1] - 360)
        first = int(np.argmax(gaps))
        west, width = places.longitude[first] - half_width, 360 - float(gaps[first]) + 2 * half_width
        south, north = max(-90, places.latitude[0] - half_height), min(90, places.latitude[-1] + half_height)
        return cls(south, north) if width > 360 - half_width else cls(south, north, west, west + width)

    @property
    def is_full_circle(self) -> bool:
        return self.east - self.west >= 360

    def overlap(self, other: "Region") -> "Region | None":
        """Return the box that both cover, or None. Of two pieces, at either end of a wide box, the wider is taken."""
        south, north = max(self.south, other.south), min(self.north, other.north)
        if self.is_full_circle or other.is_full_circle:
            narrower = other if self.is_full_circle else self
            west, east = narrower.west, narrower.east
        else:
            turns = (-360, 0, 360)
            pieces = [(max(self.west, other.west + turn), min(self.east, other.east + turn)) for turn in turns]
            west, east = max(pieces, key=lambda piece: piece[1] - piece[0])
        return Region(south, north, west, east) if south <= north and west <= east else None

    def cells_inside(self, grid: RectilinearGrid) -> tuple[int, int]:
        """Return how many of a grid's latitudes and longitudes lie in the box."""
        latitudes, longitudes = np.array(grid.latitude), np.array(grid.longitude)
        inside = (self.south <= latitudes) & (latitudes <= self.north)
        return int(inside.sum()), int(((longitudes - self.west) % 360 <= self.east - self.west).sum())


def common_region(regions: Iterable[Region]) -> Region | None:
    """Return the box that all cover, or None if there is none."""
    common: Region | None = Region()
    for region in regions:
        common = common.overlap(region) if common else None
    return common


def spacing_of_places(grid: RectilinearGrid | CurvilinearGrid) -> tuple[float, float]:
    """Return the usual size of a cell, in degrees of latitude and of longitude; 0 along an axis of one cell."""
    if isinstance(grid, CurvilinearGrid):
        return grid.spacing
    height, width = (
        float(np.median(np.diff(axis))) if len(axis) > 1 else 0 for axis in (grid.latitude, grid.longitude)
    )
    return height, width
