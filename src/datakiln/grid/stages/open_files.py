"""The files of one load, which are opened when a record is asked for, and closed when others take their place."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from datakiln.core.sources import Source
from datakiln.grid.field import Field, FieldReader
from datakiln.grid.formats.format import Format
from datakiln.grid.stages.recipes import LoadOptions

MOST_READ_WHOLE = 64
"""So many files that are costly to open again may stay open besides those that one record of a channel needs."""


class OpenFiles:
    """Hands out a reader for each of a job's sources, by position."""

    def __init__(self, sources: Sequence[Source], options: LoadOptions, scratch: Path, cache: Path | None) -> None:
        self._sources, self._read_options, self._folders = sources, options.source.read_options, (scratch, cache)
        self._formats: dict[int, Format] = {}
        self._wanted: dict[int, dict[Field, range]] = defaultdict(dict)
        self._last_period: dict[int, str] = {}
        for period, files in zip(options.periods, options.files, strict=True):
            self._formats |= dict(zip(files, period.formats, strict=True))
            self._last_period |= dict.fromkeys(files, period.name)
            for block in period.blocks:
                for variable, fields in enumerate(block.fields):
                    for file, records in block.schedule.records_by_file(variable):
                        self._want(files[file], fields.distinct[fields.positions[file]], records)
        blocks = [block for period in options.periods for block in period.blocks]
        self._most_open = max(block.schedule.files_at_once for block in blocks)
        self._open: dict[int, tuple[FieldReader, ExitStack]] = {}
        self._outside_valid_range: Counter[tuple[str, float, float]] = Counter()

    def reader(self, file: int) -> FieldReader:
        """Return the open file."""
        if file not in self._open:
            self._make_room()
            closing, path = ExitStack(), self._sources[file].path
            opening = (
                self._formats[file].reader().open_fields(path, self._read_options, self._wanted[file], *self._folders)
            )
            self._open[file] = closing.enter_context(opening), closing
        self._open[file] = self._open.pop(file)  # It is now the newest.
        return self._open[file][0]

    def finish(self, period: str) -> Counter[tuple[str, float, float]]:
        """Close what no later period needs. Return how many values the files' limits removed since the last call."""
        for file, (reader, _) in list(self._open.items()):
            self._outside_valid_range.update(reader.take_outside_valid_range())
            if self._last_period[file] == period:
                self._close(file)
        counts, self._outside_valid_range = self._outside_valid_range, Counter()
        return counts

    def close(self) -> None:
        """Close all files."""
        for file in list(self._open):
            self._close(file)

    def _want(self, file: int, field: Field, records: range) -> None:
        known = self._wanted[file].get(field, records)
        self._wanted[file][field] = range(min(known.start, records.start), max(known.stop, records.stop))

    def _make_room(self) -> None:
        costly = [file for file in self._open if next(iter(self._wanted[file])).is_read_whole]
        cheap = [file for file in self._open if file not in costly]
        for files, most in ((cheap, self._most_open), (costly, MOST_READ_WHOLE)):
            if len(files) >= most:
                self._close(files[0])

    def _close(self, file: int) -> None:
        reader, closing = self._open.pop(file)
        self._outside_valid_range.update(reader.take_outside_valid_range())
        closing.close()
