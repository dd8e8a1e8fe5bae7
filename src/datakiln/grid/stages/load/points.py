"""Loading scattered points: each goes to the cell and the time step that contain it."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from datakiln.core.progress import Progress
from datakiln.grid.align.cells import Cells
from datakiln.grid.align.points import BIN, as_bins, merged, values_of
from datakiln.grid.sources.source_file import Layer, PointBatch, ReadOptions, SourceFile, StoredMap, open_source
from datakiln.grid.stages.load.blocks import UNDATED
from datakiln.grid.stages.load.findings import LoadFindings
from datakiln.grid.stages.load.formula import ChannelFormula
from datakiln.grid.stages.load.open_files import valid_range_counts
from datakiln.grid.stages.load.operands import locate
from datakiln.grid.stages.load.options import LoadOptions
from datakiln.grid.stages.load.writer import BlockWriter
from datakiln.grid.timeline import Integers, Timeline

BINS_AT_ONCE = 1 << 20


def load_points(paths: Sequence[Path], options: LoadOptions, out: Path) -> None:
    """Write the blocks of one part into `out`. Memory holds a batch of points, and then one year's observed cells."""
    recipe, progress = options.recipe, Progress("loading", None, "points")
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        loader = _PointLoader(options, Path(scratch))
        for path, file_time in zip(paths, options.file_times, strict=True):
            with open_source(path, ReadOptions(recipe.coordinates, True, recipe.valid_range), Path(scratch)) as file:
                loader.add_file(file, file_time, progress)
        loader.write(out)


class _PointLoader:
    """Appends each batch's bins to a scratch file for their year and channel, and merges each file at the end."""

    def __init__(self, options: LoadOptions, scratch: Path) -> None:
        self._recipe, self._scratch = options.recipe, scratch
        self._formulas = [ChannelFormula(channel, self._recipe) for channel in self._recipe.channels]
        self._findings = {period: LoadFindings(self._recipe.name, period) for period in options.periods}
        self._cells, self._size = Cells.of(self._recipe.target), math.prod(self._recipe.target.shape)
        self._method = self._recipe.aggregate or "mean"

    def add_file(self, file: SourceFile, file_time: int | None, progress: Progress) -> None:
        """Bin the points of one file. `file_time` is the time of all of them, in seconds, if its name gives that."""
        channels: dict[int, dict[str, Layer]] = {}
        for number, channel in enumerate(self._recipe.channels):
            found = {operand.name: locate(file.contents, operand) for operand in channel.operands}
            if all(found.values()):
                channels[number] = {name: each.layer for name, each in found.items() if each}
        calendar = next((group.times.calendar for group in file.contents.groups if group.times), "standard")
        periods: list[str] = []
        for batch in file.point_batches(list({layer: None for each in channels.values() for layer in each.values()})):
            if file_time is None and batch.seconds is not None:
                seconds = batch.seconds + self._recipe.shift_seconds
            else:
                seconds = np.full(len(batch.latitude), (file_time or 0) + self._recipe.shift_seconds)
            steps, periods_of = self._steps_and_periods(seconds, calendar)
            for period in periods_of.keys() & self._findings.keys():
                self._add(batch, channels, periods_of[period], steps, seconds, self._findings[period])
                periods.append(period)
            progress.advance(len(seconds))
        if periods:
            self._findings[min(periods)].outside_valid_range += valid_range_counts(file)

    def write(self, out: Path) -> None:
        for period, findings in self._findings.items():
            findings.write(out)
            for number, channel in enumerate(self._recipe.channels):
                if not (spool := self._spool(period, number)).exists():
                    continue
                bins = np.empty(0, BIN)
                with spool.open("rb") as file:
                    while len(more := np.fromfile(file, BIN, max(BINS_AT_ONCE, len(bins)))):
                        bins = merged(np.concatenate([bins, more]), self._method)
                steps, cells = np.divmod(bins["key"], self._size)
                writer = BlockWriter(out, period, number, channel)
                writer.write_cells(steps, cells, values_of(bins, self._method), self._size)

    def _steps_and_periods(self, seconds: Integers, calendar: str) -> tuple[Integers, dict[str, NDArray[np.bool_]]]:
        """Return each point's step in the blocks, and which points lie in each period."""
        channel, everywhere = self._recipe.channels[0], {UNDATED: np.ones(len(seconds), bool)}
        if channel.timing == "static":
            return np.zeros_like(seconds), everywhere
        steps = Timeline(channel.time_step, calendar).steps_at(seconds)
        if channel.timing == "climatology":
            return steps % len(Timeline(channel.time_step).period(0, 0)), everywhere
        years = Timeline("year", calendar).steps_at(seconds)
        return steps, {f"{year:04}": years == year for year in np.unique(years).tolist()}

    def _add(
        self,
        batch: PointBatch,
        channels: dict[int, dict[str, Layer]],
        chosen: NDArray[np.bool_],
        steps: Integers,
        seconds: Integers,
        findings: LoadFindings,
    ) -> None:
        """Bin the `chosen` points of a batch, which are those of the period of `findings`."""
        rows = self._cells.latitude.containing(batch.latitude[chosen])
        columns = self._cells.longitude.containing(batch.longitude[chosen])
        inside = (rows >= 0) & (columns >= 0)
        findings.points_outside_grid += int(np.count_nonzero(~inside))
        points = np.flatnonzero(chosen)[inside]
        keys = steps[points] * self._size + (rows * self._cells.shape[1] + columns)[inside]
        for number, layers in channels.items():
            operands = {name: _as_record(batch.values[layer][points]) for name, layer in layers.items()}
            record = self._formulas[number].apply(operands, findings)
            if (observed := record.observed).any():
                bins = as_bins(keys[observed], record.values[observed], seconds[points][observed])
                with self._spool(findings.period, number).open("ab") as file:
                    merged(bins, self._method).tofile(file)

    def _spool(self, period: str, number: int) -> Path:
        return self._scratch / f"{period}.{number}.bins"


def _as_record(values: NDArray[np.generic]) -> StoredMap:
    if values.dtype.kind != "f":
        return StoredMap(values, values != "")
    return StoredMap(values, ~np.isnan(values), unpacked_type=np.float32 if values.itemsize == 4 else np.float64)
