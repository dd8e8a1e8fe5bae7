"""Blocks: what a load writes and what the fit and the cubes read, whatever the format of the source was.

A block holds one channel for a year or a month, on the dataset's grid, in physical units. For a source's n-th channel:

    <period>.<n>.npy     float32 (row, latitude, longitude), or (row, 1, 1) for a series; for points, `OBSERVED_CELL`s
    <period>.<n>.json    the block's time step, and the row that holds each step
    <period>.findings    what the load noticed about the source's values
    loaded-<hash>.json   a note by which a later job knows that a period is unchanged (see `reuse.py`)

`<period>` is `2013` or `2013-07`, or `undated` for what is static or repeats every year. A block holds nothing that
depends on other periods, so it stays the same, byte for byte, when its source grows.
"""

import json
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import warn
from datakiln.core.wording import counted
from datakiln.grid.format import TimeStep
from datakiln.grid.stages.load.findings import LoadFindings, warn_of_findings
from datakiln.grid.stages.load.options import Timing
from datakiln.grid.timeline import Integers, Timeline

UNDATED = "undated"
OBSERVED_CELL = np.dtype([("place", "<i8"), ("value", "<f4")])
"""Points fill few cells, so only those are stored. `place` is the position in (row, latitude, longitude), ascending."""
RUNS_NAMED = 4


@dataclass(frozen=True)
class LoadedChannel:
    name: str
    units: str
    """Empty if the source states none, or the channel is an expression."""
    source: str
    """The name of its source; empty under the setting `source`."""
    timing: Timing
    is_series: bool = False
    """Whether it is the same in every cell. It then observes no cell, and says nothing of where the land is."""
    optional: bool = False


@dataclass(frozen=True)
class BlockLayout:
    """What all of a dataset's blocks have in common. It does not change when a source grows."""

    latitude: tuple[float, ...]
    longitude: tuple[float, ...]
    time_step: TimeStep
    calendar: str
    channels: tuple[LoadedChannel, ...]
    """In the order of the sources and of their variables."""

    @property
    def timeline(self) -> Timeline:
        return Timeline(self.time_step, self.calendar)


@dataclass(frozen=True)
class BlockIndex:
    """The content of `<period>.<n>.json`."""

    channel: str
    time_step: TimeStep
    """The dataset's, or a longer one whose values hold for each of the dataset's steps inside it."""
    calendar: str
    first_step: int
    """A climatology's steps are those of the year 0."""
    rows: list[int]
    """The row of each step from `first_step` on; -1 for a step without records."""


class Blocks:
    """Reads the loaded channels of a dataset over `period`, a range of its steps. Threads may share one."""

    def __init__(self, layout: BlockLayout, inputs: Mapping[str, Path], period: range) -> None:
        """`inputs` are the folders of a job's needs, by label, and include the loads that cover `period`."""
        self.layout, self.timeline = layout, layout.timeline
        self.channels = {channel.name: channel for channel in layout.channels}
        prefixes = tuple(block_prefixes(self.timeline, period))
        loads = (folder for label, folder in inputs.items() if label.startswith("load-"))
        self._files = sorted(path for folder in loads for path in folder.iterdir() if path.name.startswith(prefixes))
        self._blocks: dict[str, list[tuple[Path, BlockIndex]]] = {name: [] for name in self.channels}
        for path in (each for each in self._files if each.suffix == ".json"):
            index = BlockIndex(**json.loads(path.read_bytes()))
            self._blocks[index.channel].append((path.with_suffix(".npy"), index))

    def read(self, channel: str, steps: range, latitudes: slice = slice(None)) -> NDArray[np.float32]:
        """Return a new (step, latitude, longitude) array in physical units, with NaN for what is missing."""
        band = range(len(self.layout.latitude))[latitudes]
        values = np.full((len(steps), len(band), len(self.layout.longitude)), np.nan, np.float32)
        for file, positions, rows in self._rows(channel, steps):
            # The map is dropped at once, so its pages do not pile up in the job's memory.
            stored = np.load(file, mmap_mode="r")
            if stored.dtype == OBSERVED_CELL:
                self._scatter(stored, rows, band, values, positions)
            else:
                values[positions] = stored[rows, slice(None) if self.channels[channel].is_series else latitudes]
        return values

    def _scatter(
        self, cells: NDArray[Any], rows: Integers, band: range, values: NDArray[np.float32], positions: NDArray[np.intp]
    ) -> None:
        """Put the observed cells of some rows, within a band of latitudes, at `positions` of `values`."""
        height, width = len(self.layout.latitude), len(self.layout.longitude)
        places = cells["place"]
        for row, position in zip(rows.tolist(), positions.tolist(), strict=True):
            first, stop = (bisect_left(places, (row * height + edge) * width) for edge in (band.start, band.stop))
            latitude, longitude = np.divmod(places[first:stop] - (row * height + band.start) * width, width)
            chosen = latitude % band.step == 0
            values[position, latitude[chosen] // band.step, longitude[chosen]] = cells["value"][first:stop][chosen]

    def has_records(self, channel: str, steps: range) -> NDArray[np.bool_]:
        """Return, for each step, whether the channel's source has a record there, be it all missing values."""
        found = np.zeros(len(steps), bool)
        for _, positions, _ in self._rows(channel, steps):
            found[positions] = True
        return found

    def gaps(self, steps: range, used: Collection[str], targets: Collection[str], split: str) -> NDArray[np.bool_]:
        """Return which steps no window may touch, and warn of those and of what the loads noticed.

        `used` are the loaded channels that the cube is made from, and `targets` those of them that are labels.
        """
        warn_of_findings(LoadFindings.read(path) for path in self._files if path.suffix == ".findings")
        dated = [channel for channel in self.layout.channels if channel.timing in ("dated", "points")]
        held = {channel.name: self.has_records(channel.name, steps) for channel in dated}
        gaps = ~np.logical_or.reduce(list(held.values())) if held else np.zeros(len(steps), bool)
        explained = np.zeros(len(steps), bool)
        for source in dict.fromkeys(each.source for each in dated if each.timing == "dated" and each.name in used):
            own = [channel for channel in dated if channel.source == source]
            lacking = ~np.logical_or.reduce([held[channel.name] for channel in own])
            only_labels = all(each.name in targets for each in own if each.name in used) and any(
                each.source != source and each.timing == "dated" and not each.is_series and each.name in used
                for each in dated
            )
            if lacking.any():
                spared = own[0].optional or only_labels
                self._warn_of_absence(source, steps, lacking, split, spared=spared)
                gaps |= lacking & (not spared)
                explained |= lacking & (not spared)
            for channel in (each for each in own if each.name in used):
                self._warn_of_partial_absence(channel, steps, ~held[channel.name] & ~lacking, split)
        if (unexplained := gaps & ~explained).any():
            warn(f"{split}: no source has {self._listed(steps, unexplained)}. No indexed window touches them.")
        return gaps

    def _warn_of_absence(
        self, source: str, steps: range, lacking: NDArray[np.bool_], split: str, *, spared: bool
    ) -> None:
        absence = (
            f"{split}: {f'`{source}`' if source else 'the source'} has no record for {self._listed(steps, lacking)}."
        )
        if spared:
            warn(f"{absence} Its channels are missing there.")
        elif not source:
            warn(f"{absence} No indexed window touches them.")
        else:
            remedy = "Set `optional: true` on that source to keep them"
            if 2 * lacking.sum() > len(steps):
                remedy += f", or `time` if its records hold for longer: {self._longer_roles()}"
            warn(f"{absence} No indexed window touches them. {remedy}.")

    def _warn_of_partial_absence(
        self, channel: LoadedChannel, steps: range, lacking: NDArray[np.bool_], split: str
    ) -> None:
        if lacking.any():
            remedy = f" If it holds for longer, make it one of the `sources`, with {self._longer_roles()}."
            warn(
                f"{split}: no file has `{channel.name}` for {self._listed(steps, lacking)}. It is missing there."
                + remedy * (2 * int(lacking.sum()) > len(steps))
            )

    def _longer_roles(self) -> str:
        """List the values of a source's `time` that let a record hold for more than one of the dataset's steps."""
        count = {"year": 1, "month": 2, "day": 3}.get(self.timeline.step, 4)
        return " or ".join(f"`time: {role}`" for role in ("static", "yearly", "monthly", "daily")[:count])

    def _listed(self, steps: range, chosen: NDArray[np.bool_]) -> str:
        return steps_text(self.timeline, steps.start + np.flatnonzero(chosen))

    def _rows(self, channel: str, steps: range) -> Iterator[tuple[Path, NDArray[np.intp], Integers]]:
        """Yield each block's array that holds some of the steps, their positions in `steps`, and their rows in it."""
        if not (blocks := self._blocks[channel]) or not steps:
            return
        own_steps = self._as_steps_of(blocks[0][1], np.arange(steps.start, steps.stop), self.channels[channel].timing)
        first, last = int(own_steps.min()), int(own_steps.max())
        for file, index in blocks:
            if index.first_step > last or index.first_step + len(index.rows) <= first:
                continue
            offsets = own_steps - index.first_step
            inside = np.flatnonzero((offsets >= 0) & (offsets < len(index.rows)))
            rows = np.array(index.rows)[offsets[inside]]
            if (present := rows >= 0).any():
                yield file, inside[present], rows[present]

    def _as_steps_of(self, index: BlockIndex, steps: Integers, timing: str) -> Integers:
        """Return the block's own step for each of the dataset's."""
        if timing == "static":
            return np.zeros_like(steps)
        if timing != "climatology" and index.time_step == self.timeline.step:
            return steps
        dates, own = self.timeline.dates_of(steps), Timeline(index.time_step, index.calendar)
        year = np.zeros_like(steps) if timing == "climatology" else dates["year"]
        return own.steps_of(year, dates["month"], np.minimum(dates["day"], own.days_in(year, dates["month"])))


def block_prefixes(timeline: Timeline, period: range) -> list[str]:
    """Return what the names of the blocks that cover a range of steps begin with."""
    first, last = timeline.dates_of([period[0], period[-1]])["year"].tolist()
    return [UNDATED, *(f"{year:04}" for year in range(first, last + 1))]


def steps_text(timeline: Timeline, steps: Integers) -> str:
    """Count and list ascending steps, as in "14 months (2001-03, 2004-01 to 2005-01)"."""
    runs = np.split(steps, np.flatnonzero(np.diff(steps) > 1) + 1)
    named = [" to ".join(dict.fromkeys(timeline.texts([run[0], run[-1]]))) for run in runs[:RUNS_NAMED]]
    return f"{counted(len(steps), timeline.unit)} ({', '.join(named)}{', ...' * (len(runs) > RUNS_NAMED)})"
