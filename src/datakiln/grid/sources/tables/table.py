"""The whole source as one table: an Arrow file for each of its files, read by batch and by column."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow as pa

from datakiln.core.errors import DataError, did_you_mean
from datakiln.core.sources import Source
from datakiln.grid.sources.files import format_of
from datakiln.grid.sources.names import find_name, folded
from datakiln.grid.sources.tables.columns import ConversionNotes, TableColumns
from datakiln.grid.sources.tables.numbers import is_text
from datakiln.grid.sources.tables.rows import RowBatch

BATCH_ROWS = 1 << 16
HEAD_ROWS = 2000


def batch_rows(columns: int) -> int:
    """Fewer for a very wide table, so that a batch stays small."""
    return max(HEAD_ROWS, min(BATCH_ROWS, 32 * BATCH_ROWS // max(columns, 1)))


def converted_file(folder: Path, number: int) -> Path:
    """Where the conversion puts that file of the source. Its notes lie beside it, as .json."""
    return folder / f"{number}.arrow"


@contextmanager
def reading(file: Path, format_name: str, *errors: type[Exception]) -> Iterator[None]:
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
    """One file of the source."""

    def __init__(self, source: Source, arrow: Path, notes: ConversionNotes, coordinates: Mapping[str, str]) -> None:
        self.source, self._arrow = source, arrow
        with reading(source.path, "feather"), pa.OSFile(bytes(arrow)) as file:
            reader = pa.ipc.open_file(file)
            self.batches: int = reader.num_record_batches
            self._names: list[str] = reader.schema.names
        texts = [each.name for each in reader.schema if is_text(each.type)]
        head = next(self._batches([0], texts))[1].slice(0, HEAD_ROWS) if self.batches and texts else None
        self.columns = TableColumns(source.path, reader.schema, head, notes, coordinates)

    def rows(
        self, numbers: Iterable[int], names: Iterable[str], day_first: bool = False
    ) -> Iterator[tuple[int, RowBatch]]:
        """Those batches, each with its number. A large one comes in several pieces."""
        for number, batch in self._batches(numbers, names):
            for start in range(0, batch.num_rows, 2 * BATCH_ROWS):
                piece = batch.slice(start, 2 * BATCH_ROWS)
                yield number, RowBatch(self.columns, piece, day_first, partial(self._rows_before, number, start))

    def _batches(self, numbers: Iterable[int], names: Iterable[str]) -> Iterator[tuple[int, pa.RecordBatch]]:
        # Not memory-mapped: the pages would count as the job's memory, and compressed ones must be copied anyway.
        options = pa.ipc.IpcReadOptions(included_fields=sorted(set(map(self._names.index, names))), use_threads=False)
        with reading(self.source.path, "feather"), pa.OSFile(bytes(self._arrow)) as file:
            reader = pa.ipc.open_file(file, options=options)
            for number in numbers:
                batch = reader.get_batch(number)
                batch.validate()
                yield number, batch

    def _rows_before(self, number: int, within: int) -> int:
        return within + sum(int(batch.num_rows) for _, batch in self._batches(range(number), self._names[:1]))


class SourceTable:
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

    def numeric(self) -> list[str]:
        """The columns that are channels unless the settings say otherwise."""
        names: dict[str, str] = {}
        for part in self.parts:
            for name in part.columns.numeric:
                if names.setdefault(folded(name), name) != name and names[folded(name)] in part.columns.numeric:
                    raise DataError(
                        f"{part.source.path} has both `{name}` and `{names[folded(name)]}`.\n"
                        "Rename one, or set `columns`."
                    )
        return [name.strip() for name in names.values()]

    def holders(self, channel: str) -> dict[TableFile, str]:
        """The files that have this channel, and its name in each."""
        found = {part: name for part in self.parts if (name := find_name(channel, part.columns.names)) is not None}
        for part, name in found.items():
            part.columns.check(name)
        return found

    def no_such(self, channel: str) -> DataError:
        return DataError(f"{self.name} has no column `{channel}`. {did_you_mean(channel, self.numeric())}")


Table, Part = SourceTable, TableFile
