"""A batch of a file's rows, as NumPy arrays."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.sources.tables.columns import TableColumns, not_a_number
from datakiln.grid.sources.tables.dates import month_number, readings
from datakiln.grid.sources.tables.numbers import as_floats, as_text, is_number, is_text, parse_numbers, plain_type
from datakiln.grid.timeline import LAST_YEAR, Integers, Timeline

NO_STEP = -1
"""The step of a row that has no time, such as an empty one."""

_RANGES = {"year": (0, LAST_YEAR), "month": (1, 12), "day": (1, 31)}


@dataclass(frozen=True)
class RowBatch:
    columns: TableColumns
    batch: pa.RecordBatch
    day_first: bool
    rows_before: Callable[[], int] | None
    """Slow, and only for messages. None for rows that were picked from all over the file."""

    def numbers(self, name: str) -> NDArray[Any]:
        """float32 or float64, with NaN for what is missing. It may be read-only."""
        column = self.batch[name]
        if is_text(column.type):
            texts = as_text(column)
            column, bad = parse_numbers(texts)
            if len(bad):
                raise self.error(bad[0], not_a_number(name, texts[bad[0]].as_py()))
        elif not (is_number(column.type) or column.type in (pa.bool_(), pa.null())):
            raise DataError(f"{self.columns.file}: `{name}` holds {column.type}, not numbers.\nName another column.")
        return as_floats(column)

    def steps(self, timeline: Timeline) -> Integers:
        columns = self.columns.time_columns(timeline.step)
        found = self.dates(columns)
        parts = {role: found[role] for role in list(_RANGES)[: ("year", "month", "day").index(timeline.step) + 1]}
        blank = np.logical_and.reduce([np.isnan(values) for values in parts.values()])
        whole = {role: self._whole(role, columns.get(role) or columns["time"], parts[role], blank) for role in parts}
        year, month, day = (whole.get(role, whole["year"]) for role in _RANGES)
        if timeline.step == "day" and len(late := np.flatnonzero(day > timeline.days_in(year, month))):
            date = f"{year[late[0]]:04}-{month[late[0]]:02}-{day[late[0]]}"
            raise self.error(late[0], f"{date} is no date of the {timeline.calendar} calendar.\nCorrect it.")
        steps = timeline.steps_of(year, month, day)
        steps[blank] = NO_STEP
        return steps

    def dates(self, columns: dict[str, str]) -> dict[str, NDArray[Any]]:
        """The year, month and day, as far as these columns go: NaN for no date, and 0 for a part that it lacks."""
        if "time" in columns:
            return dict(zip(_RANGES, self._parts_of_times(columns["time"]), strict=True))
        return {
            role: self._by_word(name, self._month)[:, 0]
            if role == "month" and is_text(self.batch[name].type)
            else self.numbers(name)
            for role, name in columns.items()
        }

    def error(self, row: Any, problem: str) -> DataError:
        place = f", data row {self.rows_before() + int(row) + 1:,}" if self.rows_before else ""
        return DataError(f"{self.columns.file}{place}: {problem}")

    def _whole(self, role: str, name: str, values: NDArray[Any], blank: NDArray[np.bool_]) -> Integers:
        low, high = _RANGES[role]
        values = np.where(blank, low, values) if blank.any() else values
        with np.errstate(invalid="ignore"):
            whole = values.astype(np.int64)
        if len(whole) and (whole.min() < low or whole.max() > high or (whole != values).any()):
            row = np.argmax((whole < low) | (whole > high) | (whole != values))
            value = self.batch[name][row].as_py()
            remedy = "Correct it." if role == "year" else "Correct it, or set a longer `time_step`."
            held = "is empty" if value is None else f"holds {value}"
            raise self.error(row, f"`{name}` {held}, which gives no {role} from {low} to {high}.\n{remedy}")
        return whole

    def _parts_of_times(self, name: str) -> Any:
        column, field = self.batch[name], self.batch.schema.field(name)
        if frequency := _period_frequency(field):
            column = _period_starts(getattr(column, "storage", column), frequency)
        if pa.types.is_timestamp(plain_type(column.type)) or pa.types.is_date(plain_type(column.type)):
            column = column.cast(plain_type(column.type))
            return [as_floats(part(column)) for part in (pc.year, pc.month, pc.day)]
        if not (is_text(column.type) or is_number(column.type)) or frequency:
            held = f"periods of {frequency}" if frequency else column.type
            raise DataError(f"{self.columns.file}: `{name}` holds {held}, not dates.\nSet `coordinates`.")
        return self._by_word(name, self._date).T

    def _by_word(self, name: str, parse: Callable[[str], tuple[float, ...] | None]) -> NDArray[np.float64]:
        """Parse each distinct value once."""
        column = self.batch[name]
        words = pc.dictionary_encode(
            as_text(column) if is_text(column.type) else column.cast(plain_type(column.type)), "encode"
        )
        texts = [
            "" if word is None or word != word else str(word).strip().removesuffix(".0")
            for word in words.dictionary.to_pylist()
        ]
        positions = as_floats(words.indices).astype(np.intp)
        parsed = [parse(text) if text else (np.nan,) * 3 for text in texts]
        if None in parsed:
            problem = (
                f"`{name}` holds {texts[parsed.index(None)]!r:.80}, which is not a date that can be read for sure."
            )
            remedy = "Write dates as 2001-04-03, or give `year` and `month` as numbers."
            raise self.error(np.argmax(positions == parsed.index(None)), f"{problem}\n{remedy}")
        return np.array(parsed, np.float64).reshape(-1, 3)[positions]

    def _date(self, text: str) -> tuple[float, ...] | None:
        dates = readings(text)
        return dates[0 if self.day_first else -1] if dates else None

    def _month(self, text: str) -> tuple[float, ...] | None:
        number = month_number(text)
        return None if number is None else (number, 0, 0)


def _period_frequency(field: pa.Field) -> str | None:
    """Of a pandas period, which Arrow knows as a type only once pandas has registered it."""
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return str(field.type.freq)
    metadata = field.metadata or {}
    is_period = metadata.get(b"ARROW:extension:name") == b"pandas.period"
    return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"]) if is_period else None


def _period_starts(ordinals: pa.Array, frequency: str) -> pa.Array:
    if not (unit := {"D": "D", "M": "M", "Y-DEC": "Y", "A-DEC": "Y"}.get(frequency)):
        return ordinals
    return pa.array(as_floats(ordinals).astype(f"datetime64[{unit}]").astype("datetime64[s]"), from_pandas=True)
