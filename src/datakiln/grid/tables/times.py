"""Each row's moment, to the second, from whichever columns of dates and times of day a table has."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from datakiln.core.errors import DataError, prefixed, warn
from datakiln.grid.field import ReadOptions
from datakiln.grid.format import COORDINATE_CHANNELS, HOURS_IN_STEP, TimeStep
from datakiln.grid.formats.arrow import as_floats, distinct_values, is_number
from datakiln.grid.grid import Floats
from datakiln.grid.names import PLACES, missing_coordinate
from datakiln.grid.tables.columns import DATE_PARTS, Rows, Table
from datakiln.grid.tables.dates import Date, day_comes_first, month_number, readings, seconds_of_day
from datakiln.grid.timeline import DAY, HOUR, LAST_YEAR, Integers, Timeline

Precision = Literal["year", "month", "day", "second"]

NO_TIME = -1
"""The moment of a row that has no date."""

_PRECISIONS: tuple[Precision, ...] = ("year", "month", "day", "second")
_RANGES = {"year": (0, LAST_YEAR), "month": (1, 12), "day": (1, 31)}
_PERIODS: dict[str, Precision] = {"D": "day", "M": "month", "Y-DEC": "year", "A-DEC": "year"}
"""The frequencies of pandas periods that can be read."""
_START_OF_1970 = 719_528 * DAY
_AFTER_THE_LAST_YEAR = 3_652_425 * DAY
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_ISO_ZONE = r"(:\d\d|\.\d+) ?(Z|UTC|[-+]\d\d(:?\d\d)?)$"


@dataclass(frozen=True)
class TimeColumns:
    """Where a table's times stand and how they are written, which is decided once for the whole file."""

    dates: dict[str, str]
    """The columns by role: `time`, or some of `year`, `month` and `day`. Without `year`, dates are in the year 0."""
    clock: dict[str, str]
    """The columns of `hour`, `minute` and `second`, where the dates have no time of day themselves."""
    all_names: tuple[str, ...]
    """Every column that tells of the time, also those that are finer than is needed."""
    precision: Precision
    """How finely every row states its time."""
    day_first: bool = False
    """Whether a date such as 03/04/2001 begins with the day."""
    hour_scale: int | None = None
    """What divides the numbers in the `hour` column into hours: 1, 100 for 1942, or 10,000. None for times as 19:42."""

    @property
    def names(self) -> list[str]:
        """The columns that `seconds` needs."""
        return [*self.dates.values(), *self.clock.values()]

    def seconds(self, rows: Rows) -> Integers:
        """Return each row's moment, as `timeline.seconds_of` counts it, and `NO_TIME` for a row without a date."""
        seconds = _stored_moments(rows, self.dates["time"]) if "time" in self.dates else None
        if seconds is None:
            seconds = self._spelled_moments(rows)
        if not self.clock:
            return seconds
        of_day = np.rint(np.nan_to_num(self.clock_seconds(rows))).astype(np.int64)
        return np.where(seconds == NO_TIME, NO_TIME, seconds + of_day)

    def clock_seconds(self, rows: Rows) -> Floats:
        """Return the seconds since midnight, and NaN where the hour is missing or negative, as -9999 is."""
        column = rows.column(self.clock["hour"])
        if pa.types.is_temporal(column.type):
            return _ticks(column) / _TICKS_PER_SECOND[column.type.unit]
        if self.hour_scale is None:
            return _parsed(rows, self.clock["hour"], seconds_of_day, 1)[:, 0]
        parts = {role: rows.numbers(name).astype(np.float64) for role, name in self.clock.items()}
        hour, minute, second = (parts.get(role, np.zeros(1)) for role in ("hour", "minute", "second"))
        hour = np.where(hour < 0, np.nan, hour)
        if self.hour_scale == 10_000:
            hour, second = np.divmod(hour, 100)
        if self.hour_scale > 1:
            hour, minute = np.divmod(hour, 100)
        seconds: Floats = HOUR * hour + 60 * np.fmax(minute, 0) + np.fmin(np.fmax(second, 0), 59)
        wrong = (seconds > DAY) | (minute > 60) | (second > 60)
        if wrong.any():
            row = int(np.argmax(wrong))
            held = ", ".join(f"`{self.clock[role]}` holds {values[row]:g}" for role, values in parts.items())
            raise rows.error(row, f"{held}, which is no time of day.\nCorrect it, or rename a column that is no clock.")
        return seconds

    def _spelled_moments(self, rows: Rows) -> Integers:
        """Return the moments of dates that are texts, or a year, a month and a day, checking each run of them once."""
        of_day = None
        if "time" in self.dates:
            *columns, of_day = _parsed(rows, self.dates["time"], self._read_text, 4).T
            parts = dict(zip(DATE_PARTS[: _PRECISIONS.index(self.precision) + 1], columns, strict=False))
        else:
            parts = {role: _date_part(rows, role, name) for role, name in self.dates.items()}
        changes = np.logical_or.reduce([values[1:] != values[:-1] for values in parts.values()])
        starts = np.concatenate([[0], np.flatnonzero(changes) + 1])
        blank = np.logical_and.reduce([np.isnan(values[starts]) for values in parts.values()])
        dated = starts[~blank]
        year, month, day = (self._whole(rows, role, parts.get(role), dated) for role in DATE_PARTS)
        days = Timeline("day")
        for late in np.flatnonzero(day > days.days_in(year, month)):
            date = f"{year[late]:04}-{month[late]:02}-{day[late]}"
            raise rows.error(dated[late], f"{date} is no date of the standard calendar.\nCorrect it.")
        moments = np.full(len(starts), NO_TIME)
        moments[~blank] = DAY * days.steps_of(year, month, day)
        seconds = np.repeat(moments, np.diff(starts, append=len(rows)))
        return seconds if of_day is None else seconds + np.nan_to_num(of_day).astype(np.int64)

    def _read_text(self, text: str) -> tuple[int, int, int, int] | None:
        """Return the year, the month, the day and the seconds since midnight that a text states."""
        dates, of_day = readings(text), seconds_of_day(text)
        return (*dates[0 if self.day_first else -1], of_day) if dates and of_day is not None else None

    def _whole(self, rows: Rows, role: str, values: NDArray[Any] | None, chosen: Integers) -> Integers:
        """Return the years, months or days of the chosen rows as integers, or raise at the first that is none."""
        low, high = _RANGES[role]
        if values is None:
            return np.full(len(chosen), low)
        picked = values[chosen]
        for row in chosen[~((picked >= low) & (picked <= high) & (picked == np.rint(picked)))]:
            name = self.dates.get(role) or self.dates["time"]
            value = rows.column(name)[row].cast(pa.string()).as_py()
            remedy = "Correct it, or remove the row."
            if role != "year" and (value is None or values[row] == 0):
                remedy = "Correct it, or set a longer `time_step`."
            elif role == "year" and low <= values[row] <= high:
                remedy = "A year with a fraction is no date. Give a whole `year`, and a `month`."
            held = "is empty" if value is None else f"holds {value}"
            raise rows.error(row, f"`{name}` {held}, which gives no {role} from {low} to {high}.\n{remedy}")
        return picked.astype(np.int64)


def find_time_columns(
    table: Table, names: Sequence[str], coordinates: Mapping[str, str], options: ReadOptions
) -> TimeColumns | None:
    """Look at a table's columns of time, and return how to read them; None if it has none."""
    step = options.row_step
    if step is not None:
        with prefixed(table.path):
            dates = _dates_for_step(names, coordinates, options.coordinates, step)
    elif not (dates := _finest_dates(table, coordinates, options.coordinates)):
        return None
    clock = {role: coordinates[role] for role in ("hour", "minute", "second") if role in coordinates}
    all_names = tuple(name for role, name in coordinates.items() if role not in PLACES)
    times = TimeColumns(dates, {}, all_names, "day" if "day" in dates else "month" if "month" in dates else "year")
    if "time" in dates:
        times = _with_spelling(table, times, step)
    if times.precision != "day" or not clock or (step and step not in HOURS_IN_STEP):
        is_timestamp = "time" in dates and pa.types.is_timestamp(table.type_of(dates["time"]))
        return replace(times, precision="second") if is_timestamp else times
    times = replace(times, clock=clock, hour_scale=_hour_scale(table, clock["hour"]))
    for rows in table.rows(times.names):
        untimed = np.isnan(times.clock_seconds(rows))
        if untimed.any() and (times.seconds(rows)[untimed] != NO_TIME).any():
            warn(f"{table.path.name} has rows with a date and no time of day, so it serves steps of a day or longer.")
            return times
    return replace(times, precision="second")


def _dates_for_step(
    names: Sequence[str], found: Mapping[str, str], chosen: Mapping[str, str], step: TimeStep
) -> dict[str, str]:
    """Return the columns that give each row's step: `year` and what else the step needs, or `time`."""
    parts = [role for role in DATE_PARTS if role in COORDINATE_CHANNELS[step]]
    has_parts = found.keys() >= set(parts)
    if "time" in found and (not has_parts or "time" in chosen or (step in HOURS_IN_STEP and "hour" not in found)):
        return {"time": found["time"]}
    if has_parts:
        return {role: found[role] for role in parts}
    if "year" in found:
        absent = next(role for role in parts if role not in found)
        coarser = "year" if absent == "month" else "month"
        raise DataError(
            f"there is a year, but no {absent}.\n"
            f"Set `time_step: {coarser}`, or name the column with `coordinates: {{{absent}: ...}}`."
        )
    role = "climatology" if "month" in found else "static"
    raise DataError(
        f"{missing_coordinate('time', names)} If it has no dates, list it under `sources`, with `time: {role}`, "
        "beside a source that has."
    )


def _finest_dates(table: Table, found: Mapping[str, str], chosen: Mapping[str, str]) -> dict[str, str]:
    """Choose between a `time` column and `year`, `month` and `day`, for a file that has both: the finer is taken."""
    parts = {role: found[role] for role in DATE_PARTS if role in found and (role != "day" or "month" in found)}
    if "time" not in found or (parts and chosen.keys() & set(DATE_PARTS)):
        return parts
    kind = table.type_of(found["time"])
    has_days = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    if kind == pa.string() or is_number(kind):  # It may also count the steps.
        dates = list(map(readings, table.first_texts(found["time"])))
        has_days = dates and all(len(meanings) == 1 and meanings[0][2] for meanings in dates)
    return parts if "year" in parts and "time" not in chosen and not has_days else {"time": found["time"]}


def _with_spelling(table: Table, times: TimeColumns, step: TimeStep | None) -> TimeColumns:
    """Read the column `time` for the order of day and month, and for the precision of its finest value.

    Under a `step`, every date must be at least as fine as that, and need be no finer.
    """
    name, spellings = times.dates["time"], dict[tuple[Date, ...], str]()
    least = _PRECISIONS.index("day" if step in HOURS_IN_STEP else step or "year")
    frequency = _period_frequency(table.stored.schema.field(name))
    if frequency in _PERIODS:
        return replace(times, precision=_PERIODS[frequency])
    finest = 0
    for rows in table.rows([name]):
        moments = _stored_moments(rows, name)
        if moments is not None:
            finest = max(finest, 3 if (moments[moments != NO_TIME] % DAY).any() else 2)
            if finest == 3 and table.type_of(name) != pa.string():
                break
            continue
        for text in _distinct_texts(rows, name)[0]:
            if dates := readings(text):
                finest = max(finest, 3 if seconds_of_day(text) else sum(map(bool, dates[0][1:])))
                spellings.setdefault(dates, text)
    with prefixed(table.path):
        day_first = day_comes_first(spellings.values())
    return replace(times, precision=_PRECISIONS[max(finest, least)], day_first=day_first)


def _hour_scale(table: Table, name: str) -> int | None:
    """Tell hours from HHMM and HHMMSS by the column's largest number, since leading zeros are often lost."""
    if pa.types.is_temporal(table.type_of(name)) or any(":" in text for text in table.first_texts(name)):
        return None
    largest = max((np.fmax.reduce(rows.numbers(name), initial=0) for rows in table.rows([name])), default=0)
    if 24 < largest < 100:
        raise DataError(
            f"{table.path}: `{name}` holds {largest:g}, which is no hour of a day.\n"
            "Correct it, or rename the column if it is no time of day."
        )
    return 1 if largest <= 24 else 100 if largest <= 2400 else 10_000


def _stored_moments(rows: Rows, name: str) -> Integers | None:
    """Return the moments of timestamps, dates, periods or ISO texts; None if the values must be parsed one by one."""
    column = rows.column(name)
    frequency = _period_frequency(rows.table.stored.schema.field(name))
    if frequency in _PERIODS:
        periods = as_floats(getattr(column, "storage", column)).astype(f"datetime64[{frequency[0].replace('A', 'Y')}]")
        since_1970 = (periods - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    elif frequency or not (column.type == pa.string() or is_number(column.type) or _is_moment(column.type)):
        raise DataError(
            f"{rows.table.path}: `{name}` holds {f'periods of {frequency}' if frequency else column.type}, not dates.\n"
            "Save it as timestamps, or name another column with `coordinates: {time: ...}`."
        )
    else:
        stamps = _local_timestamps(column)
        if stamps is None:
            return None
        since_1970 = _ticks(stamps.cast(pa.timestamp("ms"), safe=False)) // 1000
    seconds = since_1970 + _START_OF_1970
    for row in np.flatnonzero((seconds < 0) | (seconds >= _AFTER_THE_LAST_YEAR)):
        raise rows.error(row, f"`{name}` gives no year from 0 to {LAST_YEAR}.\nCorrect it, or remove the row.")
    return np.asarray(np.nan_to_num(seconds, nan=NO_TIME), np.int64)


def _is_moment(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def _local_timestamps(column: pa.Array) -> pa.Array | None:
    """Return dates or timestamps without a zone, or None unless Arrow reads every text as ISO 8601."""
    if _is_moment(column.type):
        return pc.local_timestamp(column) if getattr(column.type, "tz", None) else column
    if column.type == pa.string():
        for has_zone in (False, True):
            with suppress(pa.ArrowInvalid):
                for texts in (column[:100], column):  # A cast that fails is slow, so it is tried on a few first.
                    local = pc.replace_substring_regex(texts, _ISO_ZONE, r"\1") if has_zone else texts
                    stamps = local.cast(pa.timestamp("us"))
                return stamps
    return None


def _ticks(column: pa.Array) -> Floats:
    """Return the integers in which a column of times is stored, with NaN for null."""
    return as_floats(column.view(pa.int32() if column.type.bit_width == 32 else pa.int64()))


def _date_part(rows: Rows, role: str, name: str) -> NDArray[Any]:
    is_spelled = role == "month" and rows.column(name).type == pa.string()
    return _parsed(rows, name, month_number, 1)[:, 0] if is_spelled else rows.numbers(name)


def _distinct_texts(rows: Rows, name: str) -> tuple[list[str], NDArray[np.int32]]:
    """Return a column's distinct values as text, with "" for what is missing, and each row's position among them."""
    values, positions = distinct_values(rows.column(name))
    texts = ["" if value is None or value != value else str(value).strip().removesuffix(".0") for value in values]
    return texts, positions


def _parsed(rows: Rows, name: str, parse: Callable[[str], Any], width: int) -> Floats:
    """Return (rows, `width`) numbers, parsing each distinct value once. `parse` returns None for a bad one."""
    texts, positions = _distinct_texts(rows, name)
    parsed = np.full((len(texts), width), np.nan)
    for number, text in enumerate(texts):
        value = parse(text) if text else np.nan
        if value is None:
            raise rows.error(
                np.argmax(positions == number),
                f"`{name}` holds {text!r:.80}, which is not a date that can be read for sure.\n"
                "Write dates as 2001-04-03, or give `year` and `month` as numbers. Remove any row of totals.",
            )
        parsed[number] = value
    return parsed.take(positions, axis=0)


def _period_frequency(field: pa.Field) -> str | None:
    """Return the frequency of a column of pandas periods, which Arrow knows as a type only once pandas is imported."""
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return str(field.type.freq)
    metadata = field.metadata or {}
    is_period = metadata.get(b"ARROW:extension:name") == b"pandas.period"
    return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"]) if is_period else None
