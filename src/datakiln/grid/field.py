"""Fields: the variables of a source's files, in terms that are the same for every format, and how they are read.

Planning works from fields alone, and keeps them between runs. A load is handed those that it needs, and reads them
without working out the file's layout again. So a field holds only plain values and frozen dataclasses.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from datakiln.grid.format import Quantity, TimeStep
from datakiln.grid.grid import Floats, Grid, Points
from datakiln.grid.timeline import Integers

Level = float | str
"""A value along a dimension such as depth or member. It is an `int` if the file's axis holds integers."""


@dataclass(frozen=True, eq=False)
class RecordTimes:
    """When a field's records are, in seconds from the start of the year 0, as `timeline.seconds_of` counts them.

    Each array has one item for each record, in the file's order. Fields with the same times should share one object.
    """

    count: int
    stamps: Integers
    """Each record's local time; for a forecast, the time at which it is valid. It is empty if `problem` is set.

    A gridded table has a record for each distinct time. A series has one for each row, so a stamp may repeat.
    Scattered points give just the first and the last stamp of each day that has any.
    """
    bounds: Integers | None = None
    """(record, 2): the start and the end of the interval that each record stands for, just as the file states them."""
    calendar: str = "standard"
    """One of the values of `timeline.CALENDARS`."""
    precision: Literal["year", "month", "day", "second"] = "second"
    """How finely the file states a time. A record of "2004-07" has that month's start for its stamp."""
    runs: Integers | None = None
    """For forecasts, when each record's run began. Records of several runs may then be valid at one time."""
    leads: Floats | None = None
    """For forecasts, each record's lead time as `select` names it, such as 24 for `step: 24`."""
    lead_name: str = ""
    """What `select` calls the lead time."""
    absent_bounds: str | None = None
    """The name of the bounds that the file refers to and does not hold."""
    problem: str | None = None
    """Why the records have no dates, and the remedy. `time: climatology` and a dated file name can do without them."""
    repeats_one_map: bool = False
    """Whether these are the times of other variables, for all of which one map without time holds."""
    cycle: tuple[float, ...] | None = None
    """With `problem`: the raw values of the axis, such as the months 1 to 12, by which a climatology is ordered."""

    @property
    def share_a_start(self) -> bool:
        """Whether intervals of one run begin together and end apart, as those of a running total do."""
        if self.bounds is None:
            return False
        runs = np.zeros(self.count, np.int64) if self.runs is None else self.runs
        intervals = set(zip(runs.tolist(), *self.bounds.T.tolist(), strict=True))
        return len({interval[:2] for interval in intervals}) < len(intervals)


class Component(NamedTuple):
    """What a variable is, if it is one component of a horizontal vector."""

    axis: Literal["x", "y"]
    pair: str
    """A name that both components have."""
    is_along_grid: bool = False
    """Whether x and y are the axes of its curvilinear grid, and not east and north."""


@dataclass(frozen=True, eq=False)
class Field:
    """One variable of one file. Coordinates and their bounds are no fields.

    A file may have several fields of one name, if they are at different levels, as GRIB's messages are.
    """

    name: str
    place: Grid | Points | None
    """None for a series, which has the same value everywhere."""
    times: RecordTimes | None
    """None where the variable has no time. It then has one record."""
    location: Any = None
    """Where its bytes lie and how they are laid out, in the terms of the reader that found it."""
    units: str = ""
    long_name: str = ""
    levels: dict[str, tuple[Level, ...]] = field(default_factory=dict)
    """The values along each dimension besides time and place, such as depth; positions from 0 if it has none."""
    positions: dict[str, int] = field(default_factory=dict)
    """For a dimension that `at` has narrowed, where its one value lies in the stored array. By default that is 0."""
    quantity: Quantity = "plain"
    """What the file says that the values are. An accumulation is a `total`, with or without bounds."""
    statistic: Literal["instant", "mean", ""] = ""
    """Whether the file says that a record is the value at a moment, or the mean over its interval."""
    may_be_classes: bool = False
    """Whether it is an array of integers with neither a scale nor units, of which the file says no more."""
    vector: Component | None = None
    is_double: bool = False
    """Whether it is stored with more digits than float32 keeps."""
    is_text: bool = False
    """Whether it holds text, such as a quality flag, which only an expression can use."""
    is_passed_over: bool = False
    """Whether it is a channel only if the config names it, as a table's saved row numbers are."""
    is_read_whole: bool = False
    """Whether one year of it costs as much as all, as in a CSV file or in chunks that span over two years."""
    full_name: tuple[str, ...] = ()
    """For GRIB: its parameter, and then all that `named_apart` may add to tell it from others of that parameter."""
    problem: str | None = None
    """The whole message to raise if it is used, as for a column of numbers with one slip."""

    def at(self, chosen: Mapping[str, Level]) -> Self | None:
        """Return the field at the chosen value of each of its dimensions that is named, or None if it lacks one."""
        levels, positions = dict(self.levels), dict(self.positions)
        for dimension in self.levels.keys() & chosen.keys():
            matches = [is_same_level(value, chosen[dimension]) for value in self.levels[dimension]]
            if not any(matches):
                return None
            levels[dimension] = (self.levels[dimension][matches.index(True)],)
            positions[dimension] = positions.get(dimension, 0) + matches.index(True)
        if levels == self.levels:
            return self
        return replace(self, levels=levels, positions=dict(sorted(positions.items())))


def levels_of(fields: Iterable[Field]) -> dict[str, list[Level]]:
    """Return the values that any of the fields has along each dimension, in the order of their first mention."""
    levels: dict[str, dict[Level, None]] = {}
    for own in fields:
        for dimension, values in own.levels.items():
            levels.setdefault(dimension, {}).update(dict.fromkeys(values))
    return {dimension: list(values) for dimension, values in levels.items()}


def quantity_in(units: str) -> Quantity | None:
    """Return the quantity that units tell of, as "degrees true" and GRIB's "(Code table 4.201)" do."""
    if re.search(r"(code|flag) table", units, re.IGNORECASE):
        return "class"
    return "angle" if re.fullmatch(r"deg(rees?)?[ _]?t(rue)?", units, re.IGNORECASE) else None


def named_apart(files: Sequence[Sequence[Field]]) -> list[tuple[Field, ...]]:
    """Name the fields of a source's files as if one file held them all, as in `t_surface` and `t_hybrid`.

    Each name gets those parts of its `full_name` in which it differs from the fields that would otherwise share it.
    """
    names = {field.full_name: field.full_name[0] for fields in files for field in fields if field.full_name}
    for position in range(1, max(map(len, names), default=0)):
        variants = Counter(name for name, _ in {(name, parts[position]) for parts, name in names.items()})
        for parts, name in names.items():
            if variants[name] > 1 and parts[position]:
                names[parts] = f"{name}_{parts[position]}"

    def renamed(field: Field) -> Field:
        name = names.get(field.full_name, field.name)
        return field if name == field.name else replace(field, name=name)

    return [tuple(map(renamed, fields)) for fields in files]


def is_same_level(one: Level, other: Level) -> bool:
    """Return whether two files mean the same level, although one may hold it in float32."""
    if isinstance(one, str) or isinstance(other, str) or isinstance(one, int):
        return one == other
    return math.isclose(one, other, rel_tol=1e-6)


@dataclass(frozen=True)
class StoredMap:
    """One record of a field, before it is unpacked, since packed integers are the fastest to add up."""

    values: NDArray[Any]
    """In the shape of the field's grid, or (1, 1) for a series. It may be read-only, or text."""
    observed: NDArray[np.bool_]
    """False for fill values, NaN, and values outside the valid range. It has the shape of `values`."""
    scale: float = 1.0
    offset: float = 0.0
    unpacked_type: type[np.floating[Any]] = np.float32
    """The type that the file means its physical values to have."""

    @classmethod
    def of(cls, values: NDArray[Any]) -> Self:
        """Return the record of floats with NaN for what is missing, or of strings with "" for that."""
        if values.dtype.kind != "f":
            return cls(values, values != "")
        return cls(values, ~np.isnan(values), unpacked_type=values.dtype.type)

    @property
    def is_text(self) -> bool:
        """Whether it holds strings."""
        return self.values.dtype.kind in "OSTU"

    def physical(self) -> NDArray[Any]:
        """Return a new array of the values in their units, with NaN where they are missing. Text stays as it is."""
        if self.is_text:
            return self.values
        values = self.values.astype(self.unpacked_type)
        if (self.scale, self.offset) != (1, 0):
            values *= self.unpacked_type(self.scale)
            values += self.unpacked_type(self.offset)
        if not self.observed.all():
            np.copyto(values, np.nan, where=~self.observed)
        return values


@dataclass(frozen=True)
class PointBatch:
    """Scattered observations. Every array has one item for each. Those without a place or a time are left out."""

    latitude: Floats
    longitude: Floats
    seconds: Integers | None
    """Counted as `RecordTimes.stamps` are; None if the file has no time."""
    values: dict[Field, NDArray[Any]]
    """Floats in physical units, with NaN for missing; or NumPy strings, with "" for missing."""


@dataclass(frozen=True)
class ReadOptions:
    """The settings that decide how a file is read."""

    coordinates: dict[str, str] = field(default_factory=dict)
    points: bool = False
    valid_range: bool = True
    wanted: frozenset[str] | None = None
    """The variables that the config uses, if it names them all. A table need not parse its other columns."""
    row_step: TimeStep | None = None
    """Set by the setting `source`, under which a table has one row for each cell and step.

    A table's rows of one such step are then one record, stamped with the earliest. Its booleans are passed over, an
    hour is a variable unless the step is shorter than a day, and a few rows far in time from all others are refused.
    """
    keeps_axes_as_found: bool = False
    """Set by `legacy`: a table's absent parallels and meridians stay absent, and its longitudes keep their labels."""
    target: Grid | None = None
    """In a load, the dataset's grid. A reader may give as missing what lies far outside it."""


class FieldReader(Protocol):
    """An open file. Each method raises a `DataError` that names it, and takes memory that does not grow with it."""

    def read(self, field: Field, record: int) -> StoredMap:
        """Return a record, by its position in the times, of a field that has one value along each dimension."""

    def point_batches(self, fields: Sequence[Field]) -> Iterator[PointBatch]:
        """Yield all observations of these fields of points."""

    def cell_corners(self, field: Field) -> tuple[Floats, Floats]:
        """Return the latitudes and the longitudes around each cell of a curvilinear grid, each (rows, columns, 4).

        They are in order around the cell, and NaN for a cell that has no place or repeats another.
        """

    def axis_angles(self, field: Field) -> Floats:
        """Return the angle from east to a curvilinear grid's x axis, as (rows, columns), in radians anticlockwise."""

    def take_outside_valid_range(self) -> Mapping[tuple[str, float, float], int]:
        """Return how many values the file's limits removed since the last call, by variable and physical limits."""


class FieldFormat(Protocol):
    """The module that reads one format. `formats.detection` names it."""

    def describe(self, path: Path, options: ReadOptions, cache: Path | None) -> tuple[Field, ...]:
        """Return a file's fields, in its order, with maps or points first. This decodes coordinates, but no map.

        What is slow to parse and needed again by `open_fields` may be kept in the folder `cache`.
        """

    def open_fields(
        self, path: Path, options: ReadOptions, wanted: Mapping[Field, range], scratch: Path, cache: Path | None
    ) -> AbstractContextManager[FieldReader]:
        """Open a file to read those records of those fields, mostly in ascending order, with nothing decoded twice.

        The fields come without their `times`. Temporary files go below `scratch`, and are removed. `cache` may have
        been emptied since `describe`.
        """
