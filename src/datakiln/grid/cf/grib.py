"""The `FieldFormat` of GRIB: a field is the messages of one parameter at one level, in the order of their times."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

import numpy as np

from datakiln.core.errors import DataError, prefixed
from datakiln.grid.cf import geometry
from datakiln.grid.field import (
    Component,
    Field,
    PointBatch,
    ReadOptions,
    RecordTimes,
    StoredMap,
    named_apart,
    quantity_in,
)
from datakiln.grid.format import Quantity, check_size
from datakiln.grid.formats.grib import ABSENT, Header, Message, MessageFile
from datakiln.grid.grid import Floats, Grid, Points
from datakiln.grid.projection import crs_text
from datakiln.grid.timeline import DAY, HOUR, Integers

_OVER_AN_INTERVAL = ("accum", "avg", "max", "min")
_PRODUCTS = {
    "derivedForecast": "derived",
    "dataType": "derived",
    "probabilityType": "probability",
    "percentileValue": "percentile",
    "quantileValue": "quantile",
}
"""By an axis that they have, messages that are another variable than the parameter which they name."""

_NAMES = ("latitudes", "longitudes")

_Placing = tuple[Grid | Points, geometry.MapOrder]
_placings: dict[tuple[str, bool], _Placing] = {}


@dataclass(frozen=True)
class MessageLocations:
    """Where the records of one field lie."""

    offsets: tuple[int, ...]
    parts: tuple[int, ...]
    """Each map's position within its message. It is empty if all come first."""
    order: geometry.MapOrder
    seconds: tuple[int, ...] = ()
    """For points, which a load reads without the field's times: when each message is."""

    def of(self, record: int) -> tuple[int, int]:
        """Return a record's offset, and its position within its message."""
        return self.offsets[record], self.parts[record] if self.parts else 0


def describe(path: Path, options: ReadOptions, cache: Path | None = None) -> tuple[Field, ...]:
    """Return the fields of a GRIB file, in the order of their first messages."""
    with prefixed(path), path.open("rb", buffering=4096) as opened:
        file = MessageFile(opened)
        by_header = defaultdict(list)
        for message in file.messages():
            by_header[message.header].append(message)
        if not by_header:
            raise DataError(
                "it holds no GRIB message with a map.\n"
                "If it holds spherical harmonics, put them on a grid with `cdo sp2gp`. If not, download it again."
            )
        # A variable that the file has on several grids is several variables, which are numbered.
        variants: dict[tuple[str, ...], list[Hashable]] = defaultdict(list)
        by_field: dict[tuple[tuple[str, ...], Hashable], list[Message]] = defaultdict(list)
        for header, messages in by_header.items():
            known = variants[_full_name(header)]
            variant = _placing(file, messages[0], options.points)[0], header.long_name, header.units
            if variant not in known:
                known.append(variant)
            by_field[(*_full_name(header), str(known.index(variant) + 1)), header.levels] += messages
        times: dict[Hashable, RecordTimes] = {}
        fields = [
            _field(path, full_name, alike, _placing(file, alike[0], options.points), times)
            for (full_name, _), messages in by_field.items()
            for alike in _told_apart(file, messages)
        ]
    return named_apart([fields])[0]


@contextmanager
def open_fields(
    path: Path, options: ReadOptions, wanted: Mapping[Field, range], scratch: Path | None, cache: Path | None = None
) -> Iterator["MessageReader"]:
    """Open a GRIB file to read its fields. Each record is a message of its own, so nothing need be prepared."""
    with path.open("rb", buffering=4096) as opened:
        yield MessageReader(path, MessageFile(opened))


class MessageReader:
    """The `FieldReader` of GRIB."""

    def __init__(self, path: Path, file: MessageFile) -> None:
        self._path, self._file = path, file

    def read(self, field: Field, record: int) -> StoredMap:
        location: MessageLocations = field.location
        with prefixed(self._path):
            values = np.atleast_2d(self._file.values(*location.of(record)))
            return location.order.applied(StoredMap(values, values != ABSENT), field.name)

    def point_batches(self, fields: Sequence[Field]) -> Iterator[PointBatch]:
        """Yield one batch for each time. A field that has no message then is missing."""
        if len({field.place for field in fields}) > 1:
            raise geometry.different_points_error(self._path, fields)
        latitude, longitude = (degrees.ravel() for degrees in self._centres(fields[0]))
        records = {field: {second: at for at, second in enumerate(field.location.seconds)} for field in fields}
        absent = np.full(latitude.shape, np.nan, np.float32)
        for second in sorted(set().union(*records.values())):
            values = {
                field: self.read(field, own[second]).physical().ravel() if second in own else absent
                for field, own in records.items()
            }
            yield PointBatch(latitude, longitude, np.full(latitude.shape, second), values)

    def cell_corners(self, field: Field) -> tuple[Floats, Floats]:
        return geometry.cell_corners(*self._centres(field), stated=None)

    def axis_angles(self, field: Field) -> Floats:
        return geometry.angles_along(*self._centres(field), axis=1)

    def take_outside_valid_range(self) -> Mapping[tuple[str, float, float], int]:
        return {}

    def _centres(self, field: Field) -> tuple[Floats, Floats]:
        with prefixed(self._path):
            latitude, longitude = np.atleast_2d(*self._file.centres(*field.location.of(0)))
        return latitude, longitude


def _full_name(header: Header) -> tuple[str, ...]:
    product = next((_PRODUCTS[axis] for axis, _ in header.levels if axis in _PRODUCTS), "")
    return header.name, header.level_type, header.step_type, product


def _placing(file: MessageFile, message: Message, as_points: bool) -> _Placing:
    """Return the grid or the points of a message. A process works each distinct one out once."""
    key = message.header.grid, as_points
    if key not in _placings:
        latitude, longitude = file.centres(message.offset, message.part)
        placing = None
        if latitude.ndim == 1 and not as_points:
            placing = geometry.curvilinear_grid(latitude[None], longitude[None], _NAMES), geometry.AS_STORED
        elif not as_points:
            crs = None
            with suppress(ValueError):  # The grid is then curvilinear, and still at its place.
                crs = (description := file.projection(message.offset, message.part)) and crs_text(description)
            check_size(latitude.shape[0], latitude.shape[1], 1, 1)
            placing = geometry.grid_of(latitude, longitude, _NAMES, None, crs or None)
        north, east = ((float(degrees.min()), float(degrees.max())) for degrees in (latitude, longitude))
        _placings[key] = placing or (Points(latitude.size, north, east), geometry.AS_STORED)
    return _placings[key]


def _told_apart(file: MessageFile, messages: list[Message]) -> list[list[Message]]:
    """Divide messages of which some have the very same times, by the first key in which such twins differ.

    That key becomes an axis, as the centre does in a file of several models. Twins that differ in none are repeats.
    """
    first_at: dict[Hashable, Message] = {}
    for message in messages:
        twin = first_at.setdefault((message.run, message.start, message.end), message)
        if twin is message:
            continue
        keys, others = file.product_keys(twin.offset, twin.part), file.product_keys(message.offset, message.part)
        axis = next((key for key in keys if keys[key] != others.get(key, keys[key])), None)
        if axis is None:
            continue
        by_value = defaultdict(list)
        for member in messages:
            value = file.product_keys(member.offset, member.part).get(axis, "")
            level = axis, int(value) if value.isdecimal() else value
            by_value[value].append(
                member._replace(header=replace(member.header, levels=(*member.header.levels, level)))
            )
        return [alike for members in by_value.values() for alike in _told_apart(file, members)]
    return [messages]


def _field(
    path: Path,
    full_name: tuple[str, ...],
    messages: list[Message],
    placing: _Placing,
    shared_times: dict[Hashable, RecordTimes],
) -> Field:
    """Return the field of these messages. `shared_times` keeps the times that the file's other fields have."""
    messages = sorted(messages, key=lambda message: (message.end, message.run, message.offset))
    header, (place, order) = messages[0].header, placing
    moments = tuple((message.run, message.start, message.end) for message in messages)
    key = moments, header.step_type in _OVER_AN_INTERVAL, header.is_seasonal
    if key not in shared_times:
        shared_times[key] = _times(*key)
    times, parts = shared_times[key], tuple(message.part for message in messages)
    is_curvilinear = isinstance(place, Grid) and min(place.curvilinear_shape or (1,)) > 1
    field = Field(
        name=header.name,
        full_name=full_name,
        place=place,
        times=times,
        location=MessageLocations(tuple(message.offset for message in messages), parts if any(parts) else (), order),
        units=header.units,
        long_name=header.long_name,
        levels={axis: (value,) for axis, value in header.levels},
        quantity=_quantity(header, times),
        statistic=_statistic(header),
        vector=_vector(header, is_along_grid=header.has_grid_axes and is_curvilinear),
    )
    return _as_points(path, field, times) if isinstance(place, Points) else field


def _times(
    moments: Sequence[tuple[datetime, datetime, datetime]], has_intervals: bool, is_seasonal: bool
) -> RecordTimes:
    """Return the times of records, from the run, the start and the end of each."""
    runs, starts, ends = np.array([[_seconds(moment) for moment in record] for record in moments], np.int64).T.copy()
    bounds = np.column_stack([starts, ends]) if has_intervals or (starts < ends).any() else None
    leads, lead_name = (ends - runs) / HOUR, "step"
    if is_seasonal:  # These count the month in which they start as 1.
        months = [12 * (start.year - run.year) + start.month - run.month + 1 for run, start, _ in moments]
        leads, lead_name = np.array(months, np.float64), "forecastMonth"
    return RecordTimes(len(ends), ends, bounds, runs=runs, leads=leads, lead_name=lead_name)


def _seconds(moment: datetime) -> int:
    """Count as `timeline.seconds_of` does, from the start of the year 0, which has 366 days."""
    return (moment - datetime.min) // timedelta(seconds=1) + 366 * DAY


def _quantity(header: Header, times: RecordTimes) -> Quantity:
    if header.step_type == "accum":
        return "running_total" if times.share_a_start else "total"
    quantity = quantity_in(header.units) or "plain"
    # The mean of a flag such as "it rains" is a share of the time.
    return "plain" if quantity == "class" and header.step_type.startswith("avg") else quantity


def _statistic(header: Header) -> Literal["instant", "mean", ""]:
    if header.is_seasonal or header.step_type.startswith("avg"):
        return "mean"
    return "instant" if header.step_type == "instant" else ""


def _vector(header: Header, *, is_along_grid: bool) -> Component | None:
    """Return the axis and the name of the pair, if the parameter is a component of a horizontal vector."""
    if not geometry.component_in(header.wmo_name) and not re.search(r"\b[uv]\b", header.long_name, re.IGNORECASE):
        return None
    component = geometry.component_in(header.long_name) or geometry.component_in(header.wmo_name)
    return component and Component(
        component.axis, f"{component.pair}, {header.level_type}, {header.step_type}", is_along_grid
    )


def _as_points(path: Path, field: Field, times: RecordTimes) -> Field:
    """Date each message's points by the middle of its interval, since points have no intervals of their own."""
    bounds: Integers = np.column_stack([times.stamps] * 2) if times.bounds is None else times.bounds
    seconds = bounds.sum(axis=1) // 2
    problem = None
    if (bounds[1:, 0] < bounds[:-1, 1]).any() or (np.diff(seconds) == 0).any():
        problem = (
            f"{path.name}: the messages of `{field.name}` overlap in time, which cannot be undone for points.\n"
            "Put them on a regular grid, as with `cdo setgridtype,regular IN OUT`, and leave out `points`."
        )
    location = replace(field.location, seconds=tuple(seconds.tolist()))
    return replace(field, times=RecordTimes(len(seconds), seconds), location=location, problem=problem)
