"""An open table: which of its columns are coordinates, and its rows in batches, as NumPy arrays."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.formats.arrow import StoredBatch, StoredTable, as_floats, as_strings, is_number, parse_numbers
from datakiln.grid.formats.csv_header import HeaderSigns
from datakiln.grid.names import USUAL_NAMES, find_coordinates, folded, plain_name
from datakiln.grid.tables.dates import month_number, readings

DATE_PARTS = ("year", "month", "day")
LEVEL_NAMES = (
    *("depth", "level", "lev", "plev", "zlev", "pressure_level", "pressure", "pres", "isobaricinhpa"),
    *("altitude", "height", "z", "layer", "member", "number", "realization", "ensemble", "expver"),
)

_UNNAMED = re.compile(r"_index_level_\d+_|unnamed:_\d+|\.\.\.1")
_YEAR_NAMES = ("yyyy", "yy")
_DATE_NAMES = ("date", "date_utc", "utc_date", "yyyymmdd", "date/time", "datetime_utc")
_HOUR_NAMES = ("hour", "hours", "hr", "hh", "hhmm", "hhmmss")
_CLOCK_NAMES = ("time", "time_utc", "utc_time", "time_of_day", "hh:mm", "hh:mm:ss")
# `mm` and `min` have other meanings too, so these names count only right after the column of the next larger unit.
_FOLLOWING_NAMES = {
    "month": ("mm", "mo"),
    "day": ("dd", "dy"),
    "minute": ("minute", "minutes", "min", "mm", "mn"),
    "second": ("second", "seconds", "sec", "ss"),
}
TIME_NAMES = (
    *(*USUAL_NAMES["time"], *_DATE_NAMES, *_HOUR_NAMES, *_CLOCK_NAMES),
    *(*_FOLLOWING_NAMES["minute"], *_FOLLOWING_NAMES["second"]),
)
"""The names of all columns that may turn out to hold a date or a time of day."""


@dataclass(frozen=True)
class Table:
    """The user's file at `path`, and the columns that are read for it: its own, or those parsed from its text."""

    path: Path
    stored: StoredTable

    def rows(self, names: Iterable[str], parts: Sequence[int] | None = None) -> Iterator["Rows"]:
        """Yield these columns of some parts of the table, or of all."""
        return (Rows(self, batch) for batch in self.stored.batches(names, parts))

    def type_of(self, name: str) -> pa.DataType:
        """Return the type of a column's values."""
        return self.stored.schema.field(name).type

    def first_texts(self, name: str) -> list[str]:
        """Return the first values of a column of text or numbers, spelled out, without the empty ones."""
        texts = (text.strip() for text in self.stored.head(name).cast(pa.string()).drop_null().to_pylist())
        return list(filter(None, texts))

    def holds_numbers(self, name: str) -> bool:
        """Return whether a column holds numbers, which may be written as text."""
        if self.type_of(name) != pa.string():
            return is_number(self.type_of(name))
        numbers, wrong = parse_numbers(self.stored.head(name))
        return bool(len(numbers) - numbers.null_count > len(wrong))

    def holds_row_numbers(self, name: str) -> bool:
        """Return whether a column is an index that pandas or R saved. One named `index` may hold a climate index."""
        saved = json.loads((self.stored.schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", [])
        if folded(name) not in ("index", "level_0") or not is_number(self.type_of(name)):
            return name in saved or bool(_UNNAMED.fullmatch(folded(name)))
        values = as_floats(self.stored.head(name))
        if not ((values >= 0) & (values == np.rint(values))).all():
            return False
        # Rows that were shuffled keep distinct numbers, and those of tables that were joined mostly count up.
        return len(np.unique(values)) == len(values) or bool((np.diff(values) >= 0).mean() > 0.75)


@dataclass(frozen=True)
class Rows:
    """A batch of a table's rows. Every array that a method returns has one item for each row, and may be read-only."""

    table: Table
    batch: StoredBatch

    def __len__(self) -> int:
        return int(self.batch.columns.num_rows)

    def column(self, name: str) -> pa.Array:
        """Return a column as it is stored."""
        return self.batch.columns[name]

    def numbers(self, name: str) -> NDArray[Any]:
        """Return a column as float32 or float64, with NaN for what is missing."""
        column = self.column(name)
        if column.type == pa.string():
            column, wrong = parse_numbers(column)
            if len(wrong):
                raise self.error(wrong[0], not_a_number(name, self.column(name)[wrong[0]].as_py()))
        elif not (is_number(column.type) or column.type in (pa.bool_(), pa.null())):
            raise DataError(no_numbers(self.table, name))
        return as_floats(column)

    def values(self, name: str, is_text: bool) -> NDArray[Any]:
        """Return a column as `numbers` does, or as NumPy strings with "" for what is missing."""
        return as_strings(self.column(name)) if is_text else self.numbers(name)

    def error(self, row: Any, problem: str) -> DataError:
        """Return an error that names the file and the row, which is counted within this batch. It is slow."""
        above = sum(map(len, self.table.rows(self.batch.columns.schema.names[:1], range(self.batch.part))))
        return DataError(f"{self.table.path}, data row {above + self.batch.start + int(row) + 1:,}: {problem}")


def coordinate_columns(names: Sequence[str], chosen: Mapping[str, str]) -> dict[str, str]:
    """Return the column of each coordinate that has one, by names alone. `chosen` is the `coordinates` setting."""
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"two columns are named `{twice[0]}`.\nRename or remove one.")
    found = find_coordinates(names, chosen)
    if "time" not in found:
        if not found.keys() >= {"year", "month"} and (date := _first_named(names, _DATE_NAMES)):
            return found | {"time": date}
        if year := found.get("year") or _first_named(names, _YEAR_NAMES):
            found |= _following(names, found | {"year": year}, DATE_PARTS)
    return found


def with_clock(table: Table, names: Sequence[str], found: dict[str, str], chosen: Mapping[str, str]) -> dict[str, str]:
    """Return the coordinates with the columns of `hour`, `minute` and `second`. `hour` may hold a whole time of day.

    A column `time` was taken for the dates by its name. Where it holds times of day, that is corrected.
    """
    date = _first_named(names, _DATE_NAMES)
    has_date = bool(date) or "year" in found or "time" in chosen
    candidates = (name for name in names if has_date and plain_name(name) in _CLOCK_NAMES)
    clock = next((name for name in candidates if _is_time_of_day(table, name, digits_count=bool(date))), None)
    if clock is None:
        hour = _first_named(names, _HOUR_NAMES)
        return found | _following(names, {"hour": hour} if hour else {}, ("hour", "minute", "second"))
    if clock != found.get("time"):
        return found | {"hour": clock}
    if date:
        return found | {"time": date, "hour": clock}
    return found if "time" in chosen else {"hour" if role == "time" else role: name for role, name in found.items()}


def header_signs(chosen: Mapping[str, str]) -> HeaderSigns:
    """Return what tells the header of a text table from the lines above it."""
    words = [*(name for usual in USUAL_NAMES.values() for name in usual), *_YEAR_NAMES, "yyyymmdd", *chosen.values()]
    return HeaderSigns(
        words,
        partial(coordinate_columns, chosen=chosen),
        lambda cell: bool(re.match(r"\W*\d", cell) or readings(cell) or month_number(cell)),
    )


def not_a_number(name: str, text: str) -> str:
    """Return the message for text in a column of numbers."""
    return (
        f"`{name}` holds the text {text!r:.80}, which is not a number.\n"
        "Correct it (one decimal mark throughout, no thousands separator), or leave the column out with `columns` "
        "or a source's `variables`."
    )


def no_numbers(table: Table, name: str) -> str:
    """Return the message for a column of dates, lists or the like, where numbers are needed."""
    return f"{table.path}: `{name}` holds {table.type_of(name)}, not numbers.\nName another column."


def _is_time_of_day(table: Table, name: str, digits_count: bool) -> bool:
    """Return whether a column holds times such as 19:42, or, if `digits_count`, such as 1942."""
    kind = table.type_of(name)
    if not (kind == pa.string() or is_number(kind)):
        return bool(pa.types.is_time(kind) or pa.types.is_duration(kind))
    pattern = r"\d{1,2}:\d\d[\d:.,+ -]*[a-zA-Z]*" + (r"|\d{1,6}(\.0*)?" if digits_count else "")
    return any(re.fullmatch(pattern, text) for text in table.first_texts(name)[:1])


def _first_named(names: Sequence[str], usual: Sequence[str]) -> str | None:
    return next((name for wanted in usual for name in names if plain_name(name) == wanted), None)


def _following(names: Sequence[str], found: Mapping[str, str], roles: Sequence[str]) -> dict[str, str]:
    """Return the columns of `roles`, in descending units, taking each that is not yet `found` from the next column."""
    columns = {role: found[role] for role in roles if role in found}
    for larger, role in pairwise(roles):
        if larger in columns and role not in columns:
            after = names[names.index(columns[larger]) + 1 :]
            if name := _first_named(after[:1], _FOLLOWING_NAMES[role]) or _first_named(names, [role]):
                columns[role] = name
    return columns
