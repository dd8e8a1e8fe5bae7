"""What one file's columns are: coordinates, numbers that can be channels, and the rest."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from datakiln.core.errors import DataError, prefixed
from datakiln.grid.format import COORDINATE_CHANNELS, TimeStep
from datakiln.grid.sources.names import find_coordinates, folded, missing_coordinate, unit_in
from datakiln.grid.sources.tables.numbers import as_text, is_number, is_text, parse_numbers

_ROW_NUMBERS = re.compile(r"|index|level_0|_index_level_\d+_|unnamed:_\d+|\.\.\.1")


@dataclass
class ConversionNotes:
    """What converting a file found out, besides its values."""

    coordinates: dict[str, str] | None = None
    """Set where the conversion named them itself."""
    calendar: str = "standard"
    units: dict[str, str] = field(default_factory=dict)
    """By column, where the file states one apart from the name."""
    texts: list[str] = field(default_factory=list)
    """Columns that proved to hold no numbers."""
    faults: dict[str, str] = field(default_factory=dict)
    """By column, the error to raise if it is used."""


class TableColumns:
    def __init__(
        self,
        file: Path,
        schema: pa.Schema,
        head: pa.RecordBatch | None,
        notes: ConversionNotes,
        chosen: Mapping[str, str],
    ) -> None:
        """`head` is the first rows of at least the text columns, and `chosen` the `coordinates` setting."""
        self.file, self.schema, self.notes, self._chosen = file, schema, notes, chosen
        self.names: list[str] = schema.names
        with prefixed(file):
            if twice := [name for name, count in Counter(self.names).items() if name and count > 1]:
                raise DataError(f"two columns are named `{twice[0]}`.\nRename or remove one.")
            self.coordinates = notes.coordinates or find_coordinates(self.names, chosen)
            for role in ("latitude", "longitude"):
                if role not in self.coordinates:
                    raise missing_coordinate(role, self.names)
        for name in self.coordinates.values():
            self.check(name)
        saved_index = json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", [])
        passed_over = [*self.coordinates.values(), *saved_index, *notes.texts]
        self.numeric = [
            each.name
            for each in schema
            if each.name not in passed_over
            and not _ROW_NUMBERS.fullmatch(folded(each.name))
            and (is_number(each.type) or (is_text(each.type) and head is not None and _mostly_numbers(head[each.name])))
        ]

    def time_columns(self, step: TimeStep) -> dict[str, str]:
        """By role: `year` and what else the step needs, or `time`."""
        parts = COORDINATE_CHANNELS[step][:-2]
        found = self.coordinates
        if found.keys() >= set(parts) and ("time" not in self._chosen or "time" not in found):
            return {role: found[role] for role in parts}
        if "time" in found:
            return {"time": found["time"]}
        with prefixed(self.file):
            if "year" in found:
                absent = next(role for role in parts if role not in found)
                coarser = "year" if absent == "month" else "month"
                raise DataError(
                    f"there is a year, but no {absent}.\n"
                    f"Set `time_step: {coarser}`, or `coordinates: {{{absent}: ...}}`."
                )
            raise missing_coordinate("time", self.names)

    def unit(self, name: str) -> str:
        """Empty where none is stated."""
        return self.notes.units.get(name, "").strip() or unit_in(name)

    def check(self, name: str) -> None:
        if name in self.notes.faults:
            raise DataError(f"{self.file}{self.notes.faults[name]}")


def not_a_number(name: str, text: str) -> str:
    return (
        f"`{name}` holds the text {text!r:.80}, which is not a number.\n"
        "Correct it (one decimal mark throughout, no thousands separator), or leave the column out with `columns`."
    )


def _mostly_numbers(column: pa.Array) -> bool:
    numbers, bad = parse_numbers(as_text(column))
    return bool(len(numbers) - numbers.null_count > len(bad))
