"""The load of scattered points. Each goes to the cell and the time step that contain it."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from datakiln.core.progress import Progress
from datakiln.core.sources import Source
from datakiln.grid.align.aggregate import Method, angles_of, as_bins, merged, results_of, unit_vectors_of
from datakiln.grid.blocks import UNDATED, BlockWriter, block_name, counts_name, texts_name, write_indexes
from datakiln.grid.field import Field, PointBatch, StoredMap
from datakiln.grid.stages.formula import Formula, in_unit, only, without_missing_values
from datakiln.grid.stages.recipes import BlockRecipe, LoadOptions, Period, SourceRecipe
from datakiln.grid.stages.value_counts import PeriodCounts
from datakiln.grid.timeline import Integers, Timeline

BINS_AT_ONCE = 1 << 20


def load_points(sources: Sequence[Source], options: LoadOptions, out: Path, cache: Path | None) -> None:
    """Write the blocks of a job's periods into `out`. Memory holds a batch of points, and then a year's observed cells.

    `cache` is where planning kept parsed tables.
    """
    recipe, progress = options.source, Progress("loading", None, "points")
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        periods = [_PeriodBins(period, recipe, Path(scratch)) for period in options.periods]
        readers: dict[int, list[tuple[_PeriodBins, int]]] = defaultdict(list)
        for bins, files in zip(periods, options.files, strict=True):
            for number, file in enumerate(files):
                readers[file].append((bins, number))
        for file, own in sorted(readers.items()):
            first, number = own[0]
            fields = list(dict.fromkeys(field for bins, number in own for field in bins.fields_in(number)))
            wanted, reading = dict.fromkeys(fields, range(0)), first.period.formats[number].reader()
            with reading.open_fields(sources[file].path, recipe.read_options, wanted, Path(scratch), cache) as reader:
                for batch in reader.point_batches(fields):
                    placed = _PlacedBatch(batch, first.period.file_times[number], first.period.blocks[0], recipe)
                    for bins, own_number in own:
                        bins.add(placed, own_number)
                    progress.advance(len(batch.latitude))
                first.counts.outside_valid_range.update(reader.take_outside_valid_range())
        for bins in periods:
            bins.write(out)


class _PlacedBatch:
    """A batch of points, with the cell and the step of each."""

    def __init__(self, batch: PointBatch, file_time: int | None, block: BlockRecipe, recipe: SourceRecipe) -> None:
        timeline, timing, self.values = block.schedule.timeline, block.channel.timing, batch.values
        own = np.full(len(batch.latitude), file_time or 0) if file_time or batch.seconds is None else batch.seconds
        self.seconds: Integers = own + recipe.shift
        self.cells = recipe.target.cells_containing(batch.latitude, batch.longitude)
        steps = np.zeros_like(self.seconds) if timing == "static" else timeline.steps_at(self.seconds)
        self.steps = steps % len(timeline.period(0, 0)) if timing == "climatology" else steps
        self._years = Timeline("year", timeline.calendar).steps_at(self.seconds)

    def positions_in(self, period: str) -> NDArray[np.intp]:
        """Return the positions of the points that lie in a period."""
        return np.arange(len(self.cells)) if period == UNDATED else np.flatnonzero(self._years == int(period))


class _PeriodBins:
    """Appends each batch's bins to a scratch file for their channel, and merges each file at the end."""

    def __init__(self, period: Period, recipe: SourceRecipe, scratch: Path) -> None:
        self.period, self.counts, self._recipe, self._scratch = period, PeriodCounts(), recipe, scratch
        self._formulas = {block: Formula(block, recipe, self.counts) for block in period.blocks}
        self._texts: dict[int, str] = {}

    def fields_in(self, file: int) -> list[Field]:
        """Return the fields that are read from the period's file of that number."""
        return [field for block in self.period.blocks for field in _fields_of(block, file)]

    def add(self, batch: _PlacedBatch, file: int) -> None:
        """Bin those points of a batch that lie in the period. A kept column counts where any channel has a value."""
        points = batch.positions_in(self.period.name)
        self.counts.points_outside_grid += int(np.count_nonzero(batch.cells[points] < 0))
        points = points[batch.cells[points] >= 0]
        keys = batch.steps[points] * self._recipe.target.size + batch.cells[points]
        has_a_value, counted = np.zeros(len(points), bool), set[str]()
        for block in (block for block in self.period.blocks if _fields_of(block, file) and len(points)):
            record = self._record(block, file, batch.values, points, counted)
            if block.channel.is_kept:
                record = only(self._as_numbers(record), has_a_value)
            has_a_value |= record.observed
            if (observed := record.observed).any():
                values = record.physical()[observed]
                values = unit_vectors_of(values, block.channel.full_turn) if _averages_angles(block) else values
                with self._spool(block).open("ab") as spool:
                    merged(as_bins(keys[observed], values, batch.seconds[points][observed]), _method(block)).tofile(
                        spool
                    )

    def write(self, out: Path) -> None:
        name, writers = self.period.name, []
        for block in (block for block in self.period.blocks if self._spool(block).exists()):
            none = np.empty(0, np.int64)
            bins = as_bins(none, np.empty(0, complex if _averages_angles(block) else float), none)
            with self._spool(block).open("rb") as spool:
                while len(more := np.fromfile(spool, bins.dtype, max(BINS_AT_ONCE, len(bins)))):
                    bins = merged(np.concatenate([bins, more]), _method(block))
            places, values = results_of(bins, _method(block))
            writers.append(BlockWriter(out / block_name(name, block.number), block.channel, block.schedule.timeline))
            values = angles_of(values, block.channel.full_turn) if _averages_angles(block) else values
            writers[-1].write_cells(places, values, self._recipe.target.size)
        write_indexes(out, name, writers)
        self.counts.write(out / counts_name(name))
        if self._texts:
            (out / texts_name(name)).write_text(json.dumps(sorted(self._texts.items())), "ascii")

    def _record(
        self,
        block: BlockRecipe,
        file: int,
        values: Mapping[Field, NDArray[Any]],
        points: NDArray[np.intp],
        counted: set[str],
    ) -> StoredMap:
        """Return a channel at those points. `counted` are the variables whose values in this batch were counted."""
        records, uncounted = {}, {}
        for variable, field in zip(block.variables, _fields_of(block, file), strict=True):
            stored = without_missing_values(StoredMap.of(values[field][points]), self._recipe.missing_values)
            records[variable.name] = in_unit(stored, field, variable)
            if variable.name in block.channel.variables and variable.label not in counted and not block.channel.is_kept:
                uncounted[variable.name] = stored
                counted.add(variable.label)
        return self._formulas[block].result(records, uncounted)

    def _as_numbers(self, record: StoredMap) -> StoredMap:
        """Give each text a code, which is the same in every job, and which float64 holds exactly."""
        if not record.is_text:
            return record
        texts, positions = np.unique(record.values, return_inverse=True)
        codes = [xxhash.xxh3_64_intdigest(text.encode()) >> 11 for text in texts.tolist()]
        self._texts |= dict(zip(codes, texts.tolist(), strict=True))
        return StoredMap(np.array(codes, np.float64)[positions], record.observed, unpacked_type=np.float64)

    def _spool(self, block: BlockRecipe) -> Path:
        return self._scratch / block_name(self.period.name, block.number)


def _fields_of(block: BlockRecipe, file: int) -> list[Field]:
    """Return the field of each of a block's variables in a file, or none if the file lacks any."""
    fields = [field for by_file in block.fields if (field := by_file.in_file(file))]
    return fields if len(fields) == len(block.fields) else []


def _method(block: BlockRecipe) -> Method:
    method = block.aggregate or "mean"
    return "commonest" if block.channel.is_kept or (block.channel.quantity == "class" and method == "mean") else method


def _averages_angles(block: BlockRecipe) -> bool:
    return block.channel.quantity == "angle" and _method(block) == "mean"
