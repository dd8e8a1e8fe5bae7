"""Each row's moment, to the second, from whichever columns of dates and times of day a file has."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datakiln.core.errors import DataError, prefixed, warn
from datakiln.grid.tables.columns import DATE_PARTS, TableColumns
from datakiln.grid.tables.dates import day_comes_first, iso_timestamps, readings
from datakiln.grid.tables.numbers import as_text, is_number, is_text, plain_type
from datakiln.grid.tables.rows import NO_STEP, Floats, RowBatch, period_frequency
from datakiln.grid.tables.table import TableFile
from datakiln.grid.timeline import DAY, HOUR, Integers, Timeline

Precision = Literal["year", "month", "day", "second"]

NO_TIME = -1
"""The moment of a row that has no date."""


@dataclass(frozen=True)
class TimeReader:
    """Reads moments from one file's rows. How its dates are written is decided once, for the whole file."""

    dates: dict[str, str]
    """The columns by role: `time`, or some of `year`, `month` and `day`. Without `year`, dates are in the year 0."""
    clock: dict[str, str]
    """The columns of `hour`, `minute` and `second`, where the dates have no time of day themselves."""
    day_first: bool
    hour_scale: int | None
    """What divides the numbers in the `hour` column into hours: 1, 100 for 1942, or 10,000. None for times as 19:42."""
    precision: Precision

    @classmethod
    def of(cls, file: TableFile) -> Self | None:
        """Look at a file's columns of time, and return their reader; None if it has none."""
        columns = file.columns
        if not (dates := _date_columns(columns)):
            return None
        day_first = "time" in dates and begins_with_day(file, dates["time"])
        precision = _precision(file, dates, day_first)
        clock = columns.clock
        if precision in ("year", "month") or (clock and "time" in dates and _has_times_of_day(file, dates["time"])):
            clock = {}
        scale = _hour_scale(file, clock["hour"]) if clock else None
        return cls(dates, clock, day_first, scale, "second" if clock else precision)

    @property
    def names(self) -> list[str]:
        """The columns that `seconds` needs."""
        return [*self.dates.values(), *self.clock.values()]

    @property
    def is_dated(self) -> bool:
        """False for a climatology, which has months and no years."""
        return "time" in self.dates or "year" in self.dates

    def seconds(self, rows: RowBatch) -> Integers:
        """Return each row's moment, as `timeline.seconds_of` counts it, and `NO_TIME` for a row without a date."""
        finest = DATE_PARTS.index("day" if self.precision == "second" else self.precision)
        parts = {role: values for role, values in rows.dates(self.dates).items() if role in DATE_PARTS[: finest + 1]}
        days = rows.steps_of_dates(parts, self.dates, Timeline("day"))
        dated = days != NO_STEP
        seconds = DAY * days
        if self.precision == "second":
            of_day = self._clock_seconds(rows) if self.clock else rows.seconds_of_day(self.dates["time"])
            if (dated & np.isnan(of_day)).any():
                warn(f"{rows.columns.file.name} has rows with a date and no time of day. They count as midnight.")
            seconds += np.rint(np.nan_to_num(of_day)).astype(np.int64)
        return np.where(dated, seconds, NO_TIME)

    def _clock_seconds(self, rows: RowBatch) -> Floats:
        """Return the seconds since midnight, and NaN where the hour is missing or negative, as -9999 is."""
        if self.hour_scale is None:
            return rows.seconds_of_day(self.clock["hour"])
        parts = {role: rows.numbers(name).astype(np.float64) for role, name in self.clock.items()}
        hour, minute, second = (parts.get(role, np.zeros(1)) for role in ("hour", "minute", "second"))
        hour = np.where(hour < 0, np.nan, hour)
        if self.hour_scale == 10_000:
            hour, second = np.divmod(hour, 100)
        if self.hour_scale > 1:
            hour, minute = np.divmod(hour, 100)
        seconds: Floats = HOUR * hour + 60 * np.fmax(minute, 0) + np.fmin(np.fmax(second, 0), 59)
        if (wrong := (seconds > DAY) | (minute > 60) | (second > 60)).any():
            row = int(np.argmax(wrong))
            held = ", ".join(f"`{self.clock[role]}` holds {values[row]:g}" for role, values in parts.items())
            raise rows.error(row, f"{held}, which is no time of day.\nCorrect it, or rename a column that is no clock.")
        return seconds


def begins_with_day(file: TableFile, name: str) -> bool:
    """Say whether the dates in a column begin with the day. Raises if they could be read in either order."""
    if not is_text(file.columns.schema.field(name).type):
        return False
    distinct = (pc.unique(as_text(rows.batch[name])).drop_null() for rows in file.all_rows([name]))
    with prefixed(file.source.path):
        return day_comes_first(text for each in distinct if iso_timestamps(each) is None for text in each.to_pylist())


def _date_columns(columns: TableColumns) -> dict[str, str]:
    """Choose between a `time` column and `year`, `month` and `day`, for a file that has both: the finer is taken."""
    found = columns.coordinates
    parts = {role: found[role] for role in DATE_PARTS if role in found}
    if "month" not in parts:
        parts.pop("day", None)
    if "time" not in found or (parts and columns.chosen.keys() & set(DATE_PARTS)):
        return parts
    if "year" in parts and "time" not in columns.chosen and not _holds_whole_dates(columns, found["time"]):
        return parts
    return {"time": found["time"]}


def _holds_whole_dates(columns: TableColumns, name: str) -> bool:
    """Say whether a column begins with dates that give a day in one way only, unlike a count of steps."""
    kind = plain_type(columns.schema.field(name).type)
    if not (is_text(kind) or is_number(kind)):
        return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))
    dates = [readings(text) for text in as_text(columns.first_values(name)).drop_null().to_pylist() if text.strip()]
    return bool(dates) and all(len(each) == 1 and each[0][2] for each in dates)


def _precision(file: TableFile, dates: dict[str, str], day_first: bool) -> Precision:
    """Return how finely the date columns state a time: as finely as the finest of their values does."""
    if "time" not in dates:
        return "day" if "day" in dates else "month" if "month" in dates else "year"
    field = file.columns.schema.field(dates["time"])
    if frequency := period_frequency(field):
        return "day" if frequency == "D" else "month" if frequency == "M" else "year"
    if pa.types.is_timestamp(plain_type(field.type)):
        return "second"
    precision: Precision = "year"
    for rows in file.all_rows([field.name], day_first):
        parts = rows.dates(dates)
        if (parts["day"] > 0).any():
            return "second" if _has_times_of_day(file, field.name) else "day"
        if (parts["month"] > 0).any():
            precision = "month"
    return precision


def _has_times_of_day(file: TableFile, name: str) -> bool:
    return any((rows.seconds_of_day(name) > 0).any() for rows in file.all_rows([name]))


def _hour_scale(file: TableFile, name: str) -> int | None:
    """Tell hours from HHMM and HHMMSS by the column's largest number, since leading zeros are often lost."""
    kind = file.columns.schema.field(name).type
    if not is_number(kind) and (
        not is_text(kind) or pc.match_substring(as_text(file.columns.first_values(name)), ":").true_count
    ):
        return None
    file.columns.check(name)
    largest = max((np.fmax.reduce(rows.numbers(name), initial=0) for rows in file.all_rows([name])), default=0)
    if 24 < largest < 100:
        raise DataError(
            f"{file.source.path}: `{name}` holds {largest:g}, which is no hour of a day.\n"
            "Correct it, or rename the column if it is no time of day."
        )
    return 1 if largest <= 24 else 100 if largest <= 2400 else 10_000
