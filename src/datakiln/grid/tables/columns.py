"""Sorting one file's columns into coordinates, numbers that can be channels, and text."""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import pyarrow as pa

from datakiln.core.errors import DataError, prefixed
from datakiln.grid.format import COORDINATE_CHANNELS, TimeStep
from datakiln.grid.names import (
    PLACES,
    USUAL_NAMES,
    find_coordinates,
    folded,
    missing_coordinate,
    plain_name,
    unit_in,
)
from datakiln.grid.tables.numbers import as_text, is_number, is_text, parse_numbers

DATE_PARTS = ("year", "month", "day")

_ROW_NUMBERS = re.compile(r"|index|level_0|_index_level_\d+_|unnamed:_\d+|\.\.\.1")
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


@dataclass
class ConversionNotes:
    """What converting a file to Arrow found out, besides its values."""

    units: dict[str, str] = field(default_factory=dict)
    """Each column's unit, where the file states one apart from the name."""
    texts: list[str] = field(default_factory=list)
    """The columns of a CSV file that proved to hold text rather than numbers."""
    near_numbers: dict[str, str] = field(default_factory=dict)
    """An example from each of `texts` that looks as if it was meant to hold numbers, such as "12 m"."""
    faults: dict[str, str] = field(default_factory=dict)
    """For each column that is not all numbers, the message to raise if it is used, to follow the file's name."""


class TableColumns:
    """The columns of one file, by what they hold.

    `coordinates` maps each of `latitude`, `longitude`, `time`, `year`, `month` and `day` that the file has to its
    column, and `clock` does so for `hour` (which may hold a whole time of day), `minute` and `second`. `numeric` and
    `texts` list the other columns of numbers and of text, without row numbers and a saved pandas index.
    """

    def __init__(
        self,
        file: Path,
        schema: pa.Schema,
        first_values: Callable[[str], pa.Array],
        notes: ConversionNotes,
        chosen: Mapping[str, str],
    ) -> None:
        """`first_values` returns the top of a column, and `chosen` is the `coordinates` setting."""
        self.file, self.schema, self.notes, self.chosen = file, schema, notes, chosen
        self.first_values = first_values
        self.names: list[str] = schema.names
        with prefixed(file):
            if twice := [name for name, count in Counter(self.names).items() if name and count > 1]:
                raise DataError(f"two columns are named `{twice[0]}`.\nRename or remove one.")
            self.coordinates = find_table_coordinates(self.names, chosen)
        named = list(self.coordinates.values())
        for name in named:
            self.check(name)
        self.clock = self._find_clock()
        saved_index = json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", [])
        others = [
            name
            for name in self.names
            if name not in (*named, *self.coordinates.values(), *saved_index)
            and not _ROW_NUMBERS.fullmatch(folded(name))
        ]
        self.numeric = [name for name in others if self._holds_numbers(name)]
        self.texts = [
            name
            for name in others
            if name not in self.numeric and (name in notes.texts or is_text(schema.field(name).type))
        ]

    def require_places(self) -> None:
        """Raise unless the file has a latitude and a longitude."""
        for role in PLACES:
            if role not in self.coordinates:
                raise DataError(f"{self.file}: {missing_coordinate(role, self.names)}")

    def time_columns(self, step: TimeStep) -> dict[str, str]:
        """Return the columns that give each row's step, by role: `year` and what else the step needs, or `time`."""
        parts = [role for role in DATE_PARTS if role in COORDINATE_CHANNELS[step]]
        found = self.coordinates
        if found.keys() >= set(parts) and ("time" not in self.chosen or "time" not in found):
            return {role: found[role] for role in parts}
        if "time" in found:
            return {"time": found["time"]}
        if "year" in found:
            absent = next(role for role in parts if role not in found)
            coarser = "year" if absent == "month" else "month"
            raise DataError(
                f"{self.file}: there is a year, but no {absent}.\n"
                f"Set `time_step: {coarser}`, or name the column with `coordinates: {{{absent}: ...}}`."
            )
        role = "climatology" if "month" in found else "static"
        raise DataError(
            f"{self.file}: {missing_coordinate('time', self.names)} If it has no dates, list it under `sources`, "
            f"with `time: {role}`, beside a source that has."
        )

    def unit(self, name: str) -> str:
        """Return a column's unit, or "" where the file states none."""
        return self.notes.units.get(name, "").strip() or unit_in(name)

    def check(self, name: str) -> None:
        """Raise if converting the file met text in this column of numbers."""
        if name in self.notes.faults:
            raise DataError(f"{self.file}{self.notes.faults[name]}")

    def _holds_numbers(self, name: str) -> bool:
        kind = self.schema.field(name).type
        if name in self.notes.faults or not is_text(kind):
            return name not in self.notes.texts and (is_number(kind) or is_text(kind))
        numbers, wrong = parse_numbers(as_text(self.first_values(name)))
        return bool(len(numbers) - numbers.null_count > len(wrong))

    def _find_clock(self) -> dict[str, str]:
        """Find the columns of the time of day. Where `time` is one, correct `coordinates`, which took it for dates."""
        date = _first_named(self.names, _DATE_NAMES)
        has_date = bool(date) or "year" in self.coordinates or "time" in self.chosen
        candidates = (name for name in self.names if has_date and plain_name(name) in _CLOCK_NAMES)
        clock = next((name for name in candidates if self._is_time_of_day(name, digits_count=bool(date))), None)
        if clock and clock == self.coordinates.get("time"):
            if "time" in self.chosen and not date:
                return {}
            del self.coordinates["time"]
            self.coordinates |= {"time": date} if date else {}
        if clock:
            return {"hour": clock}
        found = {"hour": hour} if (hour := _first_named(self.names, _HOUR_NAMES)) else {}
        return found | _following(self.names, found, ("hour", "minute", "second"))

    def _is_time_of_day(self, name: str, digits_count: bool) -> bool:
        """Say whether a column holds times such as 19:42, or, if `digits_count`, such as 1942."""
        kind = self.schema.field(name).type
        if not (is_text(kind) or is_number(kind)):
            return bool(pa.types.is_time(kind) or pa.types.is_duration(kind))
        texts = (text.strip() for text in as_text(self.first_values(name)).drop_null().to_pylist())
        first = next(filter(None, texts), "")
        pattern = r"\d{1,2}:\d\d[\d:.,+ -]*[a-zA-Z]*" + (r"|\d{1,6}(\.0*)?" if digits_count else "")
        return bool(re.fullmatch(pattern, first))


def find_table_coordinates(names: Sequence[str], chosen: Mapping[str, str]) -> dict[str, str]:
    """Return the column of each coordinate that has one. A table may also give its time as `YY MM DD`."""
    found = find_coordinates(names, chosen)
    if "time" not in found:
        if not found.keys() >= {"year", "month"} and (date := _first_named(names, _DATE_NAMES)):
            return found | {"time": date}
        if year := found.get("year") or _first_named(names, ("yyyy", "yy")):
            found |= {"year": year}
            found |= _following(names, found, DATE_PARTS)
    return found


def is_named_as_time(name: str) -> bool:
    """Say whether a column has one of the names for a date or a time of day."""
    return plain_name(name) in (*USUAL_NAMES["time"], *_DATE_NAMES, *_CLOCK_NAMES)


def not_a_number(name: str, text: str) -> str:
    """Return the message for text in a column of numbers."""
    return (
        f"`{name}` holds the text {text!r:.80}, which is not a number.\n"
        "Correct it (one decimal mark throughout, no thousands separator), or leave the column out with `columns` "
        "or a source's `variables`."
    )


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
