"""Scattered observations, in any of CF's layouts for stations, trajectories and profiles (chapter 9)."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.cf.geometry import check_latitudes
from datakiln.grid.cf.places import PlaceCoordinates, degrees_of
from datakiln.grid.cf.times import TimeCoordinate, covered_time, undated_records, undated_text
from datakiln.grid.cf.values import coordinate_values
from datakiln.grid.field import Field, PointBatch, RecordTimes
from datakiln.grid.formats.stored import ArrayCollection, NamedArray, Region, arranged, regions_of, without_group
from datakiln.grid.grid import Points
from datakiln.grid.timeline import CALENDARS, DAY, Integers

BATCH_POINTS = 1 << 17

ValueReader = Callable[[NamedArray, Region], NDArray[Any]]
"""Returns the physical values of an array in a region."""


@dataclass(frozen=True)
class RaggedLinks:
    """Which station, trajectory or profile each observation of a ragged array belongs to."""

    links: tuple[tuple[str, str, str], ...]
    """Each is a dimension, the dimension that its items belong to, and the array of counts or indexes that says how."""

    @classmethod
    def of(cls, file: ArrayCollection) -> Self:
        """Return the links that a file's attributes state."""
        links = []
        for array in file.arrays.values():
            if len(array.dimensions) == 1 and (samples := array.text("sample_dimension")):
                links.append((samples, array.dimensions[0], array.name))
            elif len(array.dimensions) == 1 and (instances := array.text("instance_dimension")):
                links.append((array.dimensions[0], instances, array.name))
        return cls(tuple(links))

    def owners(self, dimensions: Sequence[str]) -> dict[str, str]:
        """Return the dimensions that the items of these belong to, such as profiles and then stations, and whose."""
        owner_of, owners = {dimension: owner for dimension, owner, _ in self.links}, {}
        for dimension in dimensions:
            owner = owner_of.get(dimension)
            while owner and owner not in owners and owner != dimension:
                owners[owner], owner = dimension, owner_of.get(owner)
        return owners

    def positions(self, file: ArrayCollection, dimension: str, items: NDArray[np.intp], owner: str) -> NDArray[np.intp]:
        """Return the position along `owner` of each item of `dimension`. It is -1 for one that belongs to none."""
        by_dimension = {own: (parent, file.arrays[name]) for own, parent, name in self.links}
        while dimension != owner:
            dimension, link = by_dimension[dimension]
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
    """The `location` of a field that has an observation for each position along all of `dimensions`."""

    dimensions: tuple[str, ...]
    places: PlaceCoordinates
    time: tuple[tuple[str, str], ...]
    """The role and the name of each array of the `TimeCoordinate`, if there is one."""
    links: RaggedLinks

    @property
    def own_dimensions(self) -> set[str]:
        """The `dimensions`, and those that their items belong to."""
        return {*self.dimensions, *self.links.owners(self.dimensions)}


class Observations:
    """The points of one layout in an open file."""

    def __init__(self, file: ArrayCollection, layout: PointLayout) -> None:
        self._file, self._layout = file, layout
        self._sizes = {name: size for array in file.arrays.values() for name, size in array.sizes.items()}
        parts = tuple((role, file.arrays[name]) for role, name in layout.time)
        self._time = TimeCoordinate(parts) if parts else None
        self._covered = None if parts else covered_time(file)

    def describe(self) -> tuple[Points, RecordTimes | None]:
        """Return the number, the extent and the days of the observations, from one pass over their coordinates."""
        count, ranges = 0, np.array([[np.inf, -np.inf]] * 2)
        stamps = np.empty(0, np.int64)
        try:
            for batch in self.batches([], coordinate_values):
                count += len(batch.latitude)
                for extent, values in zip(ranges, (batch.latitude, batch.longitude), strict=True):
                    extent[:] = values.min(initial=extent[0]), values.max(initial=extent[1])
                if batch.seconds is not None:
                    stamps = _ends_of_days(np.concatenate([stamps, batch.seconds]))
        except _UndatedError as error:
            points, _ = Observations(self._file, replace(self._layout, time=())).describe()
            return points, undated_records(points.count, str(error))
        (south, north), (west, east) = ranges.tolist() if count else [(0.0, 0.0)] * 2
        calendar = CALENDARS[self._time.calendar] if self._time and count else "standard"
        times = RecordTimes(len(stamps), stamps, calendar=calendar) if self._time or self._covered else None
        return Points(count, (south, north), (west, east)), times

    def profile_dimension(self, depth: NamedArray) -> str | None:
        """Return the dimension along which a depth runs down each profile, or None if there are no profiles."""
        layout, feature = self._layout, self._file.attribute("featureType").lower()
        fixed = {*layout.places.dimensions, *(self._time.dimensions if self._time else ())}
        along = [name for name in depth.dimensions if depth.sizes[name] > 1]
        if free := [name for name in along if name not in fixed | layout.links.owners(layout.dimensions).keys()]:
            return free[-1]
        if not layout.dimensions or layout.dimensions[-1] not in along or not set(along) <= layout.own_dimensions:
            return None
        if "profile" in feature:
            return layout.dimensions[-1]
        # A plain list of samples is one of profiles if most of them differ from the one before in their depth alone.
        field = Field(depth.name, None, None)
        batch = next(self.batches([field], coordinate_values))
        same = [
            np.diff(values) == 0 for values in (batch.latitude, batch.longitude, batch.seconds) if values is not None
        ]
        below = np.all([*same, np.abs(np.diff(batch.values[field])) > 0], axis=0)
        return layout.dimensions[-1] if 2 * np.count_nonzero(below) >= len(below) > 0 else None

    def batches(self, fields: Sequence[Field], read: ValueReader) -> Iterator[PointBatch]:
        """Yield the observations that have a place and a time, at all depths unless one was selected."""
        layout, arrays = self._layout, {field: self._file.arrays[field.name] for field in fields}
        sizes = {name: self._sizes[name] for name in layout.dimensions}
        for field, array in arrays.items():
            sizes |= {
                name: size for name, size in array.sizes.items() if len(field.levels.get(without_group(name), ())) > 1
            }
        places = self._file.arrays[layout.places.latitude], self._file.arrays[layout.places.longitude]
        for region in regions_of(sizes, _batch_size(sizes, [places[0], *arrays.values()])):
            latitude, longitude = (self._values(array, degrees_of, region) for array in places)
            check_latitudes(layout.places.latitude, latitude)
            known = (np.abs(latitude) <= 90) & (np.abs(longitude) <= 720)
            if (seconds := self._seconds(region)) is not None:
                known = known & ~np.isnan(seconds)
            known = np.broadcast_to(known, [part.stop - part.start for part in region.values()])
            kept = partial(_kept, known)
            values = {
                field: kept(self._values(array, read, region, field.positions)) for field, array in arrays.items()
            }
            stamps = None if seconds is None else kept(seconds).astype(np.int64)
            yield PointBatch(kept(latitude), kept(longitude), stamps, values)

    def _seconds(self, region: Region) -> NDArray[np.float64] | None:
        if self._time is None:
            return np.array(float(self._covered.stamps[0])) if self._covered else None
        try:
            return self._time.decode(lambda array: self._values(array, coordinate_values, region)).seconds
        except DataError:
            raise
        except (ValueError, OverflowError) as error:
            raise _UndatedError(undated_text(self._time, error)) from None

    def _values(
        self, array: NamedArray, read: ValueReader, region: Region, by_level: Mapping[str, int] | None = None
    ) -> NDArray[Any]:
        """Return an array's values for the observations in a region, in a shape that broadcasts to the region's."""
        links = self._layout.links
        owners, positions = links.owners(self._layout.dimensions), array.positions(by_level or {})
        levels = {name: slice(position, position + 1) for name, position in positions.items() if name not in owners}
        values = read(array, {**levels, **region})
        for axis, name in enumerate(array.dimensions):
            if name in owners:
                along = region[owners[name]]
                found = links.positions(self._file, owners[name], np.arange(along.start, along.stop), name)
                # One missing value is appended, for the observations that belong to nothing.
                gap = np.full_like(values.take([0], axis), "" if array.is_text else np.nan)
                inside = (found >= 0) & (found < values.shape[axis])
                values = np.concatenate([values, gap], axis).take(np.where(inside, found, -1), axis)
        return arranged(values, tuple(owners.get(name, name) for name in array.dimensions), tuple(region))


class _UndatedError(DataError):
    """The times of the observations cannot be decoded."""


def _kept(known: NDArray[np.bool_], values: NDArray[Any]) -> NDArray[Any]:
    return np.broadcast_to(values, known.shape)[known]


def _batch_size(sizes: dict[str, int], arrays: list[NamedArray]) -> int:
    """Return how many observations to read at once: whole chunks if they fit, so that each is decoded once."""
    length = max(array.chunks.get(next(iter(sizes), ""), 1) for array in arrays)
    return min(max(BATCH_POINTS, length * math.prod(list(sizes.values())[1:])), 8 * BATCH_POINTS)


def _ends_of_days(seconds: Integers) -> Integers:
    """Return the first and the last of the moments on each day, in order."""
    ordered = np.unique(seconds)
    new_day = np.diff(ordered // DAY, prepend=-1, append=-1) != 0
    return np.asarray(ordered[new_day[:-1] | new_day[1:]])
