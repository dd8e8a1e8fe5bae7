"""A batch of a file's rows, with its columns as NumPy arrays of numbers, texts and dates."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.format import COORDINATE_CHANNELS
from datakiln.grid.tables.columns import DATE_PARTS, TableColumns, not_a_number
from datakiln.grid.tables.dates import iso_timestamps, month_number, readings, seconds_of_day
from datakiln.grid.tables.numbers import as_floats, as_text, is_number, is_text, parse_numbers, plain_type
from datakiln.grid.timeline import HOUR, LAST_YEAR, Integers, Timeline

NO_STEP = -1
"""The step of a row that has no time, such as an empty one."""

PERIOD_UNITS = {"D": "D", "M": "M", "Y-DEC": "Y", "A-DEC": "Y"}
"""NumPy's unit for each frequency of pandas periods that can be read."""

_RANGES = {"year": (0, LAST_YEAR), "month": (1, 12), "day": (1, 31)}
_WRITE_DATES = "Write dates as 2001-04-03, or give `year` and `month` as numbers."

Floats = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class RowBatch:
    """Some rows of one file. Every array that a method returns has one item for each row."""

    columns: TableColumns
    batch: pa.RecordBatch
    day_first: bool
    """Whether a date such as 03/04/2001 begins with the day."""
    rows_before: Callable[[], int]
    """Counts the file's rows above these. It is slow, and only for messages."""

    def numbers(self, name: str) -> Floats:
        """Return a column as float32 or float64, with NaN for what is missing. The array may be read-only."""
        column = self.batch[name]
        if is_text(column.type):
            texts = as_text(column)
            column, wrong = parse_numbers(texts)
            if len(wrong):
                raise self.error(wrong[0], not_a_number(name, texts[wrong[0]].as_py()))
        elif not (is_number(column.type) or column.type in (pa.bool_(), pa.null())):
            raise DataError(f"{self.columns.file}: `{name}` holds {column.type}, not numbers.\nName another column.")
        return as_floats(column)

    def steps(self, timeline: Timeline) -> Integers:
        """Return each row's year, month or day on the timeline, and `NO_STEP` for a row without a date."""
        columns = self.columns.time_columns(timeline.step)
        found = self.dates(columns)
        needed = {role: found[role] for role in DATE_PARTS if role in COORDINATE_CHANNELS[timeline.step]}
        return self.steps_of_dates(needed, columns, timeline)

    def dates(self, columns: Mapping[str, str]) -> dict[str, Floats]:
        """Return `year`, `month` and `day`, as far as these columns go: NaN for no date, 0 for a part that it lacks."""
        if "time" in columns:
            if (stamps := self._timestamps(columns["time"])) is not None:
                return {role: as_floats(getattr(pc, role)(stamps)) for role in DATE_PARTS}
            return dict(zip(DATE_PARTS, self._parsed(columns["time"], self._date, 3).T, strict=True))
        return {
            role: self._parsed(name, month_number, 1)[:, 0]
            if role == "month" and is_text(self.batch[name].type)
            else self.numbers(name)
            for role, name in columns.items()
        }

    def steps_of_dates(self, parts: Mapping[str, Floats], columns: Mapping[str, str], timeline: Timeline) -> Integers:
        """Check the `parts` of dates that were read from `columns`, and return their steps, as `steps` does."""
        blank = np.logical_and.reduce([np.isnan(values) for values in parts.values()])
        whole = {role: self._whole(role, columns.get(role) or columns["time"], parts[role], blank) for role in parts}
        year, month, day = (whole.get(role, np.full(len(blank), _RANGES[role][0])) for role in DATE_PARTS)
        if "day" in parts and len(late := np.flatnonzero(day > timeline.days_in(year, month))):
            date = f"{year[late[0]]:04}-{month[late[0]]:02}-{day[late[0]]}"
            raise self.error(late[0], f"{date} is no date of the {timeline.calendar} calendar.\nCorrect it.")
        steps = timeline.steps_of(year, month, day)
        steps[blank] = NO_STEP
        return steps

    def seconds_of_day(self, name: str) -> Floats:
        """Return the seconds since midnight in a column of dates or of times of day, and NaN where it is empty."""
        column = self.batch[name]
        if pa.types.is_duration(column.type):
            return as_floats(column.cast(pa.duration("s"), safe=False).cast(pa.int64()))
        stamps = column if pa.types.is_time(column.type) else self._timestamps(name)
        if stamps is None:
            return self._parsed(name, seconds_of_day, 1)[:, 0]
        if pa.types.is_date(stamps.type):
            stamps = stamps.cast(pa.timestamp("s"))
        hour, minute, second = (as_floats(part(stamps)) for part in (pc.hour, pc.minute, pc.second))
        return np.asarray(HOUR * hour + 60 * minute + second)

    def error(self, row: Any, problem: str) -> DataError:
        """Return an error that names the file and the row, which is counted within this batch."""
        return DataError(f"{self.columns.file}, data row {self.rows_before() + int(row) + 1:,}: {problem}")

    def _whole(self, role: str, name: str, values: Floats, blank: NDArray[np.bool_]) -> Integers:
        """Return years, months or days as integers, or raise at the first that is none."""
        low, high = _RANGES[role]
        values = np.where(blank, low, values) if blank.any() else values
        with np.errstate(invalid="ignore"):
            whole = values.astype(np.int64)
        if len(whole) and (whole.min() < low or whole.max() > high or (whole != values).any()):
            row = np.argmax((whole < low) | (whole > high) | (whole != values))
            value = self.batch[name][row].cast(pa.string()).as_py()
            remedy = "Correct it, or remove the row."
            if role != "year" and (value is None or values[row] == 0):
                remedy = "Correct it, or set a longer `time_step`."
            elif role == "year" and low <= values[row] <= high:
                remedy = "A year with a fraction is no date. Give a whole `year`, and a `month`."
            held = "is empty" if value is None else f"holds {value}"
            raise self.error(row, f"`{name}` {held}, which gives no {role} from {low} to {high}.\n{remedy}")
        return whole

    def _timestamps(self, name: str) -> pa.Array | None:
        """Return a column as Arrow's dates or timestamps, or None if its texts or numbers must be parsed one by one."""
        column = self.batch[name]
        kind = plain_type(column.type)
        if frequency := period_frequency(self.batch.schema.field(name)):
            if frequency in PERIOD_UNITS:
                starts = as_floats(getattr(column, "storage", column)).astype(f"datetime64[{PERIOD_UNITS[frequency]}]")
                return pa.array(starts.astype("datetime64[s]"), from_pandas=True)
        elif pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return column.cast(kind)
        elif is_text(kind) or is_number(kind):
            return iso_timestamps(as_text(column)) if is_text(kind) else None
        held = f"periods of {frequency}" if frequency else kind
        raise DataError(
            f"{self.columns.file}: `{name}` holds {held}, not dates.\n"
            "Save it as timestamps, or name another column with `coordinates: {time: ...}`."
        )

    def _parsed(self, name: str, parse: Callable[[str], Any], width: int) -> Floats:
        """Return (rows, `width`) numbers, parsing each distinct value once. `parse` returns None for a bad one."""
        column = self.batch[name]
        plain = as_text(column) if is_text(column.type) else column.cast(plain_type(column.type))
        words = pc.dictionary_encode(plain, "encode")
        texts = [
            "" if word is None or word != word else str(word).strip().removesuffix(".0")
            for word in words.dictionary.to_pylist()
        ]
        positions = as_floats(words.indices).astype(np.intp)
        parsed = np.full((len(texts), width), np.nan)
        for number, text in enumerate(texts):
            if text and (value := parse(text)) is None:
                problem = f"`{name}` holds {text!r:.80}, which is not a date that can be read for sure."
                remedy = f"{_WRITE_DATES} Remove any row of totals."
                raise self.error(np.argmax(positions == number), f"{problem}\n{remedy}")
            if text:
                parsed[number] = value
        return parsed[positions]

    def _date(self, text: str) -> tuple[int, int, int] | None:
        dates = readings(text)
        return dates[0 if self.day_first else -1] if dates else None


def period_frequency(field: pa.Field) -> str | None:
    """Return the frequency of a column of pandas periods, which Arrow knows as a type only once pandas is imported."""
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return str(field.type.freq)
    metadata = field.metadata or {}
    is_period = metadata.get(b"ARROW:extension:name") == b"pandas.period"
    return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"]) if is_period else None
