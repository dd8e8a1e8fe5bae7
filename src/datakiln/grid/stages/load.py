"""The load of maps and series: each channel's records are combined in time, regridded, and written as blocks."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from datakiln.core.disk import checksum
from datakiln.core.errors import DataError, prefixed
from datakiln.core.progress import Progress
from datakiln.core.reuse import Reuse
from datakiln.core.sources import Source
from datakiln.core.wording import counted
from datakiln.grid.align.aggregate import new_aggregator
from datakiln.grid.align.regrid import Regridder, copied
from datakiln.grid.blocks import BlockWriter, block_name, counts_name, index_name, write_indexes
from datakiln.grid.field import Field, FieldReader, StoredMap
from datakiln.grid.formats.format import Format
from datakiln.grid.grid import Floats, Grid
from datakiln.grid.schedule import Rows, runs_of
from datakiln.grid.stages.formula import Formula, difference, in_unit, without_missing_values
from datakiln.grid.stages.recipes import BlockRecipe, LoadOptions, Period, SourceRecipe
from datakiln.grid.stages.value_counts import PeriodCounts
from datakiln.grid.stages.weights import needs_weights_job, regridder_of, turning_angles, weights_file

MOST_READ_WHOLE = 64
"""So many files that are costly to open again may stay open besides those that one record of a channel needs."""

CELLS_AT_ONCE = 1 << 22
"""Channels that share their records are worked out together, as long as their maps have no more cells than this."""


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


def load_maps(
    sources: Sequence[Source],
    options: LoadOptions,
    inputs: Mapping[str, Path],
    out: Path,
    cache: Path | None,
    reuse: Reuse,
) -> None:
    """Write the blocks of a job's periods into `out`. It holds a few maps at a time, however many records there are.

    `inputs` are the folders of the weights that it needs, by label. `cache` is where planning kept parsed tables.
    """
    records = sum(len(block.schedule.rows) for period in options.periods for block in period.blocks)
    with closing(OpenFiles(sources, options, out, cache)) as open_files:
        job = _Load(sources, options.source, open_files, inputs, out, Progress("loading", records, "records"))
        for period, files in zip(options.periods, options.files, strict=True):
            names = [index_name(period.name), counts_name(period.name)]
            names += [block_name(period.name, block.number) for block in period.blocks]
            weights = [job.checksum_of_weights(block.grid) for block in period.blocks]
            make = _PeriodLoader(job, period, files).write
            reuse(names, make, made_from=[sources[file] for file in files], recipe=(options.source, period, weights))


class _Load:
    """What all periods of one job share."""

    def __init__(
        self,
        sources: Sequence[Source],
        recipe: SourceRecipe,
        files: OpenFiles,
        inputs: Mapping[str, Path],
        out: Path,
        progress: Progress,
    ) -> None:
        self.sources, self.recipe, self.files, self.out, self.progress = sources, recipe, files, out, progress
        self.regridder = cache(partial(regridder_of, source=recipe, inputs=inputs))
        self.checksum_of_weights = cache(partial(self._checksum_of_weights, inputs))
        self.angles: dict[tuple[Grid, bool], Floats] = {}

    def _checksum_of_weights(self, inputs: Mapping[str, Path], grid: Grid | None) -> str | None:
        return checksum(weights_file(grid, inputs)) if grid and needs_weights_job(grid, self.recipe) else None


@dataclass(frozen=True)
class _Record:
    """One variable's values at one moment."""

    values: StoredMap
    """In its unit, and for a running total less the earlier record."""
    as_stored: StoredMap | None
    """As its file holds them; None if they have been counted already."""


class _PeriodLoader:
    """Decodes one period's records, and writes its blocks."""

    def __init__(self, job: _Load, period: Period, files: Sequence[int]) -> None:
        """`files` gives the position among the job's sources of each of the period's files."""
        self._job, self._period, self._files, self._counts = job, period, files, PeriodCounts()
        self._counted: set[tuple[str, int, int]] = set()
        self._decoded: dict[tuple[str, int, int], StoredMap] = {}
        self._decoded_before: dict[tuple[str, int, int], StoredMap] = {}

    def write(self) -> None:
        name, out = self._period.name, self._job.out
        writers = {
            block: BlockWriter(out / block_name(name, block.number), block.channel, block.schedule.timeline)
            for block in self._period.blocks
        }
        for blocks in _groups_of(self._period.blocks):
            formulas = {block: Formula(block, self._job.recipe, self._counts) for block in blocks}
            for steps, rows in blocks[0].schedule.maps():
                for block, values in self._maps(formulas, rows):
                    writers[block].append(steps, values)
        write_indexes(out, name, writers.values())
        self._counts.outside_valid_range = self._job.files.finish(name)
        self._counts.write(out / counts_name(name))
        self._decoded = self._decoded_before = {}

    def _maps(self, formulas: Mapping[BlockRecipe, Formula], rows: Rows) -> Iterator[tuple[BlockRecipe, Any]]:
        """Yield each block's map on the dataset's grid, from the rows of one step."""
        aggregators = {
            block: new_aggregator(
                block.aggregate, is_class=block.channel.quantity == "class", full_turn=block.channel.full_turn
            )
            for block in formulas
        }
        has_timeless = any(variable.is_timeless for block in formulas for variable in block.variables)
        for moment in runs_of(rows, "moment"):
            # A running total needs each record twice, and a variable without time serves every moment.
            is_needed_again = has_timeless or moment["base_factor"].any()
            self._decoded_before, self._decoded = self._decoded if is_needed_again else {}, {}
            candidates = runs_of(moment, "variable")
            for block, formula in formulas.items():
                aggregators[block].add(self._channel_record(block, formula, candidates), float(moment["weight"][0]))
            self._job.progress.advance(len(moment) * len(formulas))
        for block in formulas:
            regridder: Regridder = self._job.regridder(block.grid)
            yield block, aggregators.pop(block).result(regridder)

    def _channel_record(self, block: BlockRecipe, formula: Formula, candidates: Sequence[Rows]) -> StoredMap:
        """Return a channel's record at one moment. `candidates` are, for each variable, the rows that can give it."""
        records = {
            variable.name: self._chosen(block, rows) for variable, rows in zip(block.variables, candidates, strict=True)
        }
        values = {name: record.values for name, record in records.items()}
        uncounted = {name: record.as_stored for name, record in records.items() if record.as_stored}
        return formula.result(values, uncounted, self._angles(block, candidates))

    def _chosen(self, block: BlockRecipe, rows: Rows) -> _Record:
        """Return the first of the competing records that has any value or, for parts of a table, all in one map."""
        record = self._record(block, rows[0])
        for row in rows[1:]:
            if self._job.recipe.joins_tables:
                record = self._joined(block, record, rows, row)
            elif not record.values.observed.any():
                record = self._record(block, row)
        return record

    def _joined(self, block: BlockRecipe, record: _Record, rows: Rows, row: Any) -> _Record:
        one, other = record.values, self._record(block, row).values
        if (clashes := np.argwhere(one.observed & other.observed)).size:
            assert block.grid is not None
            latitude, longitude = (
                block.grid.latitude.centres[clashes[0, 0]],
                block.grid.longitude.centres[clashes[0, 1]],
            )
            paths = " and ".join(str(self._job.sources[self._files[file]].path) for file in rows["file"].tolist())
            raise DataError(
                f"{paths} hold several rows for latitude {latitude:g}, longitude {longitude:g}, "
                f"{block.schedule.timeline.text(int(row['step']))} (and {counted(len(clashes) - 1, 'more such cell')})."
                "\nEach cell needs one row for each step. Leave out the rows or the file that repeat others."
            )
        joined = StoredMap.of(np.where(other.observed, other.physical(), one.physical()))
        return _Record(joined, joined if record.as_stored else None)

    def _record(self, block: BlockRecipe, row: Any) -> _Record:
        number, file, position = int(row["variable"]), int(row["file"]), int(row["record"])
        variable, stored = block.variables[number], self._stored(block, number, file, position)
        values = in_unit(stored, _field(block, number, file), variable)
        if row["base_factor"]:
            base_file = int(row["base_file"])
            base = in_unit(
                self._stored(block, number, base_file, int(row["base_record"])),
                _field(block, number, base_file),
                variable,
            )
            with prefixed(self._job.sources[self._files[file]].path):
                values = difference(values, row["factor"], base, row["base_factor"], variable)
        is_counted = (variable.label, file, position) in self._counted
        if variable.name in block.channel.variables:
            self._counted.add((variable.label, file, position))
        return _Record(values, None if is_counted else stored)

    def _stored(self, block: BlockRecipe, number: int, file: int, position: int) -> StoredMap:
        """Return a record on its channel's grid. One that several channels use is decoded once."""
        key = block.variables[number].label, file, position
        record = self._decoded.get(key) or self._decoded_before.get(key)
        if record is None:
            field = _field(block, number, file)
            record = self._job.files.reader(self._files[file]).read(field, position)
            record = _on_grid(without_missing_values(record, self._job.recipe.missing_values), field, block.grid)
        self._decoded[key] = record
        return record

    def _angles(self, block: BlockRecipe, candidates: Sequence[Rows]) -> Floats | None:
        """Return the angle from the x axis of the dataset's grid to that of the block's, if it has vectors to turn."""
        number = next((number for number, variable in enumerate(block.variables) if variable.turned_from), None)
        if number is None or block.grid is None:
            return None
        file = int(candidates[number]["file"][0])
        field = _field(block, number, file)
        key = block.grid, bool(field.vector and field.vector.is_along_grid)
        if key not in self._job.angles:
            reader = self._job.files.reader(self._files[file])
            self._job.angles[key] = turning_angles(reader, field, block.grid, self._job.recipe.target)
        return self._job.angles[key]


def _groups_of(blocks: Sequence[BlockRecipe]) -> Iterator[list[BlockRecipe]]:
    """Yield blocks that share their schedule, and that fit in memory together."""
    by_schedule = defaultdict(list)
    for block in blocks:
        by_schedule[block.schedule].append(block)
    for alike in by_schedule.values():
        count = max(1, CELLS_AT_ONCE // max(block.grid.size if block.grid else 1 for block in alike))
        yield from (alike[start : start + count] for start in range(0, len(alike), count))


def _field(block: BlockRecipe, variable: int, file: int) -> Field:
    field = block.fields[variable].in_file(file)
    assert field is not None
    return field


def _on_grid(record: StoredMap, field: Field, grid: Grid | None) -> StoredMap:
    """Return a record on its channel's grid, which its file may label in another convention, or hold only part of."""
    if not isinstance(field.place, Grid) or grid is None or field.place.has_order_of(grid):
        return record
    rows, columns = field.place.positions_of(grid)
    values = copied(record.values, rows, columns, absent=record.values.dtype.type())
    return replace(record, values=values, observed=copied(record.observed, rows, columns, absent=False))
