"""Loading maps and series. The order is fixed: select, `where`, expressions, aggregate in time, regrid."""

import itertools
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from datakiln.core.errors import warn
from datakiln.core.progress import Progress
from datakiln.core.reuse import Reuse
from datakiln.core.sources import Source
from datakiln.grid.align.aggregate import new_aggregator
from datakiln.grid.align.cells import Cells
from datakiln.grid.align.regrid import MapFunction, copied, default_method, positions_on, rectilinear_weights, regridded
from datakiln.grid.sources.contents import CurvilinearGrid, Places, RectilinearGrid
from datakiln.grid.sources.source_file import StoredMap
from datakiln.grid.stages.load.findings import LoadFindings
from datakiln.grid.stages.load.formula import ChannelFormula
from datakiln.grid.stages.load.open_files import OpenFiles
from datakiln.grid.stages.load.options import CELLS_AT_ONCE, LoadOptions, Operand, Schedule
from datakiln.grid.stages.load.writer import BlockWriter


def load_maps(paths: Sequence[Path], options: LoadOptions, out: Path, reuse: Reuse) -> None:
    """Write the blocks of one part into `out`. It holds a few maps at a time, however many records there are."""
    progress = Progress("loading", sum(len(each.steps) * len(each.channels) for each in options.schedules), "records")
    states_of = cache(lambda number: list(Source(paths[number], "").states()))
    with closing(OpenFiles(paths, options, out)) as files:
        loader = _MapLoader(options, files, out, progress)
        for period, group in itertools.groupby(options.schedules, lambda each: each.period):
            schedules = list(group)
            channels = [number for schedule in schedules for number in schedule.channels]
            blocks = [f"{period}.{number}.{end}" for number in channels for end in ("npy", "json")]
            names = [f"{period}.findings", *blocks]
            # A schedule numbers its files within the part, and a new file shifts those numbers, so they are left out.
            records = [
                (replace(schedule, files=()), [list(map(states_of, numbers)) for numbers in schedule.files])
                for schedule in schedules
            ]
            reuse(names, partial(loader.load_period, schedules), made_from=(), recipe=(options.recipe, records))


class _MapLoader:
    """Decodes a part's records, and writes each channel's maps as blocks."""

    def __init__(self, options: LoadOptions, files: OpenFiles, out: Path, progress: Progress) -> None:
        self._recipe, self._files, self._out, self._progress = options.recipe, files, out, progress
        self._formulas = [ChannelFormula(channel, self._recipe) for channel in self._recipe.channels]
        self._regridders: dict[int | None, MapFunction] = {None: lambda series: series}

    def load_period(self, schedules: Sequence[Schedule]) -> None:
        """Write the blocks and the findings of the period that these schedules share."""
        findings = LoadFindings(self._recipe.name, schedules[0].period)
        have_values = [
            self._load_channels(schedule, channels, findings)
            for schedule in schedules
            for channels in self._channels_at_once(schedule)
        ]
        findings.outside_valid_range = self._files.take_outside_valid_range()
        findings.write(self._out)
        if not all(have_values):  # The fit may refuse an empty channel before a cube could tell why it is empty.
            for message in replace(findings, values={}).messages():
                warn(message)

    def _channels_at_once(self, schedule: Schedule) -> list[Sequence[int]]:
        """Divide the schedule's channels into groups that fit in memory together."""
        grids = {self._recipe.channels[number].grid for number in schedule.channels}
        cells = max(1 if grid is None else math.prod(self._recipe.grids[grid].shape) for grid in grids)
        count = max(1, CELLS_AT_ONCE // cells)
        return [schedule.channels[start : start + count] for start in range(0, len(schedule.channels), count)]

    def _load_channels(self, schedule: Schedule, channels: Sequence[int], findings: LoadFindings) -> bool:
        """Write the blocks of some of the schedule's channels, and return whether each has any value."""
        rows, pairs_of_row = _rows_of(schedule)
        writers, empty = {}, set(channels)
        for number in channels:
            channel = self._recipe.channels[number]
            writers[number] = BlockWriter(self._out, schedule.period, number, channel)
            writers[number].begin_maps(rows, (1, 1) if channel.grid is None else self._recipe.target.shape)
        for pairs in pairs_of_row:
            aggregators = {number: new_aggregator(self._recipe.aggregate) for number in channels}
            for pair in pairs:
                for number, record in self._records(schedule, channels, pair, findings).items():
                    aggregators[number].add(record, schedule.weights[pair])
                self._progress.advance(len(channels))
            for number in channels:
                values = self._regridder(schedule, number)(aggregators.pop(number).result())
                writers[number].append(values)
                if number in empty and not np.isnan(values).all():
                    empty.remove(number)
        return not empty

    def _records(
        self, schedule: Schedule, channels: Sequence[int], pair: int, findings: LoadFindings
    ) -> dict[int, StoredMap]:
        """Return each channel's record at one time. A variable that several of them use is decoded once."""
        decoded: dict[Operand, tuple[StoredMap, Places]] = {}
        records = {}
        for number in channels:
            channel, operands = self._recipe.channels[number], {}
            for operand, files, positions in zip(channel.operands, schedule.files, schedule.records, strict=True):
                if operand not in decoded:
                    decoded[operand] = self._files.read(files[pair], operand, positions[pair])
                record, places = decoded[operand]
                grid = None if channel.grid is None else self._recipe.grids[channel.grid]
                operands[operand.name] = _placed(record, places, grid)
            records[number] = self._formulas[number].apply(operands, findings)
        return records

    def _regridder(self, schedule: Schedule, number: int) -> MapFunction:
        """Return the function that brings a channel's maps onto the dataset's grid."""
        channel = self._recipe.channels[number]
        if channel.grid is not None and channel.grid not in self._regridders:
            self._regridders[channel.grid] = self._new_regridder(self._recipe.grids[channel.grid], schedule, number)
        return self._regridders[channel.grid]

    def _new_regridder(self, grid: RectilinearGrid | CurvilinearGrid, schedule: Schedule, number: int) -> MapFunction:
        recipe, target = self._recipe, Cells.of(self._recipe.target)
        if isinstance(grid, RectilinearGrid):
            if _same_centres(grid, recipe.target):
                return lambda values: values
            source = Cells.of(grid)
            if source.coincides_with(target):
                rows, columns = positions_on(source, target)
                return partial(copied, rows=rows, columns=columns)
            weights, spacing = rectilinear_weights(source, target), (source.latitude.spacing, source.longitude.spacing)
        else:
            from datakiln.grid.align.curvilinear import curvilinear_weights  # SciPy takes 0.3 s to import.

            places = zip(recipe.channels[number].operands, schedule.files, strict=True)
            corners = next(
                corners for operand, files in places if (corners := self._files.cell_corners(files[0], operand))
            )
            weights, spacing = curvilinear_weights(*corners, max(grid.spacing), target), grid.spacing
        method = recipe.regrid or default_method(spacing, target)
        return partial(regridded, weights=weights, method=method, min_cell_coverage=recipe.min_cell_coverage)


def _rows_of(schedule: Schedule) -> tuple[dict[int, int], list[range]]:
    """Return the row of each step, and each row's pairs in the schedule. Steps that one record spans share a row."""
    rows: dict[int, int] = {}
    pairs_of_row: list[range] = []
    last = None
    for step, own in itertools.groupby(range(len(schedule.steps)), schedule.steps.__getitem__):
        pairs = list(own)
        made_of = [each[pairs[0] : pairs[-1] + 1] for each in (schedule.weights, *schedule.files, *schedule.records)]
        if made_of != last:
            pairs_of_row.append(range(pairs[0], pairs[-1] + 1))
        rows[step], last = len(pairs_of_row) - 1, made_of
    return rows, pairs_of_row


def _same_centres(one: RectilinearGrid, other: RectilinearGrid) -> bool:
    return (one.latitude, one.longitude) == (other.latitude, other.longitude)


def _placed(record: StoredMap, own: Places, grid: RectilinearGrid | CurvilinearGrid | None) -> StoredMap:
    """Return a record on its channel's grid, which its file may label in another convention, or hold only part of."""
    if not isinstance(own, RectilinearGrid) or not isinstance(grid, RectilinearGrid) or _same_centres(own, grid):
        return record
    rows, columns = positions_on(Cells.of(own), Cells.of(grid))
    values = copied(record.values, rows, columns, absent=record.values.dtype.type())
    return replace(record, values=values, observed=copied(record.observed, rows, columns, absent=False))
