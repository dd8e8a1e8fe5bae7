"""Tables as Arrow files, read batch by batch and only in the columns that are needed."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from datakiln.core.errors import DataError, did_you_mean
from datakiln.core.sources import Source
from datakiln.grid.align.axes import SNAP
from datakiln.grid.formats.detection import format_of
from datakiln.grid.names import find_name, folded, plain_name, unit_in, without_unit
from datakiln.grid.tables.columns import ConversionNotes, TableColumns
from datakiln.grid.tables.numbers import from_numpy
from datakiln.grid.tables.rows import RowBatch

BATCH_ROWS = 1 << 16
HEAD_ROWS = 2000
"""So many rows at the top of a column of text decide whether it holds numbers."""


def batch_rows(columns: int) -> int:
    """Return the rows in a batch of so many columns: fewer for a very wide table, so that a batch stays small."""
    return max(HEAD_ROWS, min(BATCH_ROWS, 32 * BATCH_ROWS // max(columns, 1)))


def converted_file(folder: Path, number: int) -> Path:
    """Return where the conversion puts that file of a source. Its `ConversionNotes` lie beside it, as .json."""
    return folder / f"{number}.arrow"


@contextmanager
def reading(file: Path, format_name: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn a library's error about a damaged file into a `DataError`. An error of the system passes through."""
    try:
        yield
    except (pa.ArrowException, OSError, *errors) as error:
        if isinstance(error, MemoryError) or (getattr(error, "errno", None) or 0) > 0:
            raise
        reason = str(getattr(error, "strerror", None) or error).splitlines()[0]
        raise DataError(
            f"{file} is cut short, damaged or not {format_name} ({reason:.100}).\nCopy or save it again."
        ) from None


class TableFile:
    """One file of a source, read from the Arrow file `arrow`: the file itself, or its conversion."""

    def __init__(self, source: Source, arrow: Path, notes: ConversionNotes, coordinates: Mapping[str, str]) -> None:
        self.source, self._arrow = source, arrow
        self.left_out_meridian: float | None = None
        """A longitude whose rows `rows` passes over, since they repeat those of another."""
        with reading(source.path, "feather"), pa.OSFile(bytes(arrow)) as file:
            reader = pa.ipc.open_file(file)
            self.batches: int = reader.num_record_batches
            self._schema: pa.Schema = reader.schema
        self.columns = TableColumns(source.path, self._schema, self._first_values, notes, coordinates)

    def rows(
        self, numbers: Iterable[int], names: Iterable[str], day_first: bool = False
    ) -> Iterator[tuple[int, RowBatch]]:
        """Yield the columns `names` of the batches `numbers`, each with its number. A large batch comes in pieces."""
        longitude = [] if self.left_out_meridian is None else [self.columns.coordinates["longitude"]]
        for number, batch in self._batches(numbers, [*names, *longitude]):
            for start in range(0, batch.num_rows, 2 * BATCH_ROWS):
                piece = batch.slice(start, 2 * BATCH_ROWS)
                rows = RowBatch(self.columns, piece, day_first, partial(self._rows_before, number, start))
                if self.left_out_meridian is not None:
                    repeats = np.abs(rows.numbers(*longitude) - self.left_out_meridian) <= SNAP
                    rows = replace(rows, batch=piece.take(from_numpy(np.flatnonzero(~repeats))))
                if rows.batch.num_rows:
                    yield number, rows

    def all_rows(self, names: Iterable[str], day_first: bool = False) -> Iterator[RowBatch]:
        """Yield the columns `names` of every row."""
        return (rows for _, rows in self.rows(range(self.batches), names, day_first))

    def _first_values(self, name: str) -> pa.Array:
        tops = (batch[0][:HEAD_ROWS] for _, batch in self._batches(range(self.batches), [name]) if batch.num_rows)
        return next(tops, pa.nulls(0, self._schema.field(name).type))

    def _batches(self, numbers: Iterable[int], names: Iterable[str]) -> Iterator[tuple[int, pa.RecordBatch]]:
        fields = sorted(set(map(self._schema.names.index, names)))
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        # Not memory-mapped: the pages would count as the job's memory, and compressed ones must be copied anyway.
        with reading(self.source.path, "feather"), pa.OSFile(bytes(self._arrow)) as file:
            reader = pa.ipc.open_file(file, options=options)
            for number in numbers:
                batch = reader.get_batch(number)
                batch.validate()
                yield number, batch

    def _rows_before(self, number: int, within: int) -> int:
        return within + sum(int(batch.num_rows) for _, batch in self._batches(range(number), self._schema.names[:1]))


class SourceTable:
    """All files of a plain `source`, as one table. `converted` is the folder that `convert_sources` filled."""

    def __init__(self, sources: Sequence[Source], converted: Path | None, coordinates: Mapping[str, str]) -> None:
        self.coordinates = dict(coordinates)
        self.parts: list[TableFile] = []
        for number, source in enumerate(sources):
            arrow, notes = source.path, ConversionNotes()
            if converted and format_of(source.path) != "arrow":
                arrow = converted_file(converted, number)
                notes = ConversionNotes(**json.loads(arrow.with_suffix(".json").read_bytes()))
            self.parts.append(TableFile(source, arrow, notes, coordinates))
        self.name = f"{sources[0].path}" + (f" (with {len(sources) - 1:,} more files)" if len(sources) > 1 else "")

    @property
    def left_out_meridian(self) -> float | None:
        return self.parts[0].left_out_meridian

    def leave_out_meridian(self, longitude: float | None) -> None:
        """Pass over the rows at this longitude in every file, from here on."""
        for part in self.parts:
            part.left_out_meridian = longitude

    def numeric(self) -> list[str]:
        """Return the names of the columns that are channels unless the settings say otherwise, each channel once."""
        everywhere = {folded(name) for part in self.parts for name in part.columns.numeric}
        names: dict[str, str] = {}
        for part in self.parts:
            own: dict[str, str] = {}
            for name in part.columns.numeric:
                if (other := own.setdefault(folded(name), name)) != name:
                    raise DataError(
                        f"{part.source.path} has both `{name}` and `{other}`.\nRename one, or set `columns`."
                    )
                is_alias = plain_name(name) in everywhere and self._unit_is_optional(name)
                channel = without_unit(name) if is_alias else name.strip()
                names.setdefault(folded(channel), channel)
        return list(names.values())

    def holders(self, channel: str) -> dict[TableFile, str]:
        """Return the files that have this channel, with its column in each: `pco2 (uatm)` in one, `pco2` in another."""
        found = {part: name for part in self.parts if (name := find_name(channel, part.columns.names)) is not None}
        if found and self._unit_is_optional(channel):
            for part in self.parts:
                bare = [name for name in part.columns.names if folded(name) == plain_name(channel)]
                found |= {part: bare[0]} if bare and part not in found else {}
        for part, name in found.items():
            part.columns.check(name)
        return {part: found[part] for part in self.parts if part in found}

    def no_such(self, channel: str) -> DataError:
        """Return the error for a channel that no file has."""
        return DataError(f"{self.name} has no column `{channel}`. {did_you_mean(channel, self.numeric())}")

    def _unit_is_optional(self, name: str) -> bool:
        """Say whether `name` ends in brackets that tell no two columns of a file apart, as `wind (max)` from `wind`."""
        return bool(unit_in(name)) and all(
            sum(plain_name(each) == plain_name(name) for each in part.columns.names) < 2 for part in self.parts
        )
