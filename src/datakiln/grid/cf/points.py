"""Scattered observations, in any of CF's layouts for stations, trajectories and profiles (chapter 9)."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.formats.stored import NamedArray, Region, arranged, regions_of
from datakiln.grid.cf.packing import coordinate_values
from datakiln.grid.cf.place_coordinate import PlaceCoordinates, degrees_of
from datakiln.grid.cf.roles import Roles
from datakiln.grid.cf.time_coordinate import TimeCoordinate
from datakiln.grid.cf.time_records import covered_time, undated_text
from datakiln.grid.sources.contents import RecordTimes, ScatteredPoints
from datakiln.grid.sources.source_file import Layer, PointBatch
from datakiln.grid.timeline import CALENDARS, DAY

BATCH_POINTS = 1 << 17

RegionReader = Callable[[Region], NDArray[Any]]


class RaggedLinks:
    """Which station, trajectory or profile each observation of a ragged array belongs to."""

    def __init__(self, roles: Roles) -> None:
        self._links: dict[str, tuple[str, NamedArray]] = {}
        for array in roles.arrays.values():
            if len(array.dimensions) == 1 and (samples := array.text("sample_dimension")):
                self._links[samples] = array.dimensions[0], array
            elif len(array.dimensions) == 1 and (instances := array.text("instance_dimension")):
                self._links[array.dimensions[0]] = instances, array

    def owners(self, dimension: str) -> list[str]:
        """Return the dimensions that a dimension's items belong to, nearest first: a profile, then its station."""
        chain = [dimension]
        while chain[-1] in self._links and self._links[chain[-1]][0] not in chain:
            chain.append(self._links[chain[-1]][0])
        return chain[1:]

    def positions(self, dimension: str, items: NDArray[np.intp], owner: str) -> NDArray[np.intp]:
        """Return the position along `owner` of each item of `dimension`. It is -1 for one that belongs to none."""
        while dimension != owner:
            dimension, link = self._links[dimension]
            if "sample_dimension" in link.attributes:
                ends = np.cumsum(np.nan_to_num(coordinate_values(link))).astype(np.int64)
                found = np.searchsorted(ends, items, "right")
                items = np.where((items < 0) | (found == len(ends)), -1, found)
            else:
                first = int(items[items >= 0].min(initial=link.shape[0] - 1))
                stated = coordinate_values(link, {link.dimensions[0]: slice(first, max(int(items.max()), first) + 1)})
                found = np.nan_to_num(stated, nan=-1).astype(np.intp)[np.maximum(items - first, 0)]
                items = np.where(items < 0, -1, found)
        return items


@dataclass(frozen=True)
class PointLayout:
    """How the observations of some variables are stored: one for each position along all of `dimensions`."""

    roles: Roles
    links: RaggedLinks
    dimensions: tuple[str, ...]
    places: PlaceCoordinates
    time: TimeCoordinate | None

    def describe(self) -> tuple[ScatteredPoints, RecordTimes | None]:
        """Return the number, the extent and the days of the observations, from one pass over their coordinates."""
        count = 0
        ranges = np.array([[np.inf, -np.inf]] * 2)
        days: dict[int, list[int]] = {}
        try:
            for batch in self.batches({}):
                count += len(batch.latitude)
                for extent, values in zip(ranges, (batch.latitude, batch.longitude), strict=True):
                    extent[:] = values.min(initial=extent[0]), values.max(initial=extent[1])
                if batch.seconds is not None:
                    _note_days(days, batch.seconds)
        except _UndatedError as error:
            points, _ = PointLayout(self.roles, self.links, self.dimensions, self.places, None).describe()
            return points, RecordTimes(points.count, (), problem=str(error))
        (south, north), (west, east) = ranges.tolist() if count else [(0.0, 0.0)] * 2
        points = ScatteredPoints(count, (south, north), (west, east))
        if self.time is None and self._covered is None:
            return points, None
        stamps = tuple(sorted({second for ends in days.values() for second in ends}))
        calendar = CALENDARS[self.time.calendar] if self.time and count else "standard"
        return points, RecordTimes(len(stamps), stamps, calendar=calendar)

    def batches(self, layers: Mapping[Layer, tuple[NamedArray, RegionReader]]) -> Iterator[PointBatch]:
        """Yield the observations that have a place and a time. Each layer comes with what reads its values."""
        sizes = {name: self.roles.sizes[name] for name in self.dimensions}
        for region in regions_of(
            sizes, self._batch_size([self.places.latitude, *(each for each, _ in layers.values())])
        ):
            shape = tuple(each.stop - each.start for each in region.values())
            latitude, longitude = (
                np.broadcast_to(self._values(array, partial(degrees_of, array), region), shape)
                for array in (self.places.latitude, self.places.longitude)
            )
            known = (np.abs(latitude) <= 90) & (np.abs(longitude) <= 720)
            if (seconds := self._seconds(region)) is not None:
                seconds = np.broadcast_to(seconds, shape)
                known = known & ~np.isnan(seconds)
            values = {
                layer: np.broadcast_to(self._values(array, read, region, array.positions(layer.positions)), shape)[
                    known
                ]
                for layer, (array, read) in layers.items()
            }
            stamps = None if seconds is None else seconds[known].astype(np.int64)
            yield PointBatch(latitude[known], longitude[known], stamps, values)

    def _batch_size(self, arrays: list[NamedArray]) -> int:
        """Return how many observations to read at once: whole chunks if they fit, so that each is decoded once."""
        size = BATCH_POINTS
        for array in arrays if self.dimensions else ():
            length = dict(zip(array.dimensions, array.chunk_shape() or (), strict=False)).get(self.dimensions[0], 0)
            size = max(size, length * math.prod(self.roles.sizes[name] for name in self.dimensions[1:]))
        return min(size, 8 * BATCH_POINTS)

    @cached_property
    def _covered(self) -> RecordTimes | None:
        return covered_time(self.roles.collection)

    def _seconds(self, region: Region) -> NDArray[np.float64] | None:
        if self.time is None:
            return np.array(float(self._covered.stamps[0])) if self._covered else None
        try:
            return self.time.decode(
                lambda array: self._values(array, partial(coordinate_values, array), region)
            ).seconds
        except DataError:
            raise
        except (ValueError, OverflowError) as error:
            raise _UndatedError(undated_text(self.time, error)) from None

    def _values(
        self, array: NamedArray, read: RegionReader, region: Region, positions: Mapping[str, int] | None = None
    ) -> NDArray[Any]:
        """Return an array's values for the observations in a region, in a shape that broadcasts to the region's."""
        owners = {owner: name for name in self.dimensions for owner in self.links.owners(name)}
        levels = {name: (positions or {}).get(name, 0) for name in array.dimensions if name not in {*region, *owners}}
        wanted = {**region, **{name: slice(position, position + 1) for name, position in levels.items()}}
        values = read(wanted)
        for axis, name in enumerate(array.dimensions):
            if name in owners:
                along = region[owners[name]]
                found = self.links.positions(owners[name], np.arange(along.start, along.stop), name)
                # One missing value is appended, for the observations that belong to nothing.
                gap = np.full_like(values.take([0], axis), "" if array.is_text else np.nan)
                inside = (found >= 0) & (found < values.shape[axis])
                values = np.concatenate([values, gap], axis).take(np.where(inside, found, -1), axis)
        return arranged(values, tuple(owners.get(name, name) for name in array.dimensions), self.dimensions)


class _UndatedError(DataError):
    """The times of the observations cannot be decoded."""


def _note_days(days: dict[int, list[int]], seconds: NDArray[np.int64]) -> None:
    """Widen the first and the last second that `days` holds for each day, so that they include `seconds`."""
    ordered = np.unique(seconds)
    numbers, firsts, counts = np.unique(ordered // DAY, return_index=True, return_counts=True)
    for day, first, last in zip(
        *(each.tolist() for each in (numbers, ordered[firsts], ordered[firsts + counts - 1])), strict=True
    ):
        known = days.get(day, [first, last])
        days[day] = [min(known[0], first), max(known[1], last)]
