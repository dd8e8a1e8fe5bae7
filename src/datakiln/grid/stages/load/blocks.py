"""Blocks: what a load writes and what the fit and the cubes read, whatever the format of the source was.

A block holds one channel for a year or a month, on the dataset's grid, in physical units. For a source's n-th channel:

    <period>.<n>.npy     float32 (row, latitude, longitude), or (row, 1, 1) for a series; for points, `OBSERVED_CELL`s
    <period>.<n>.json    the block's time step, and the row that holds each step
    <period>.findings    what the load noticed about the source's values

`<period>` is `2013` or `2013-07`, or `undated` for what is static or repeats every year. A block holds nothing that
depends on other periods, so it stays the same, byte for byte, when its source grows.
"""

import json
import threading
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.grid.format import TimeStep
from datakiln.grid.stages.load.findings import LoadFindings
from datakiln.grid.stages.load.options import Timing
from datakiln.grid.timeline import Integers, Timeline

UNDATED = "undated"
OBSERVED_CELL = np.dtype([("place", "<i8"), ("value", "<f4")])
"""Points fill few cells, so only those are stored. `place` is the position in (row, latitude, longitude), ascending."""
_OPENING = threading.Lock()
"""`np.load` parses a header with `ast`, which fails at random in two threads at once on Python before 3.11.8."""


@dataclass(frozen=True)
class LoadedChannel:
    """What the fit and the cubes know of a channel that a load wrote."""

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
            with _OPENING:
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

    def findings(self) -> list[LoadFindings]:
        """Return what the loads noticed about the sources' values in the years of the period."""
        return [LoadFindings.read(path) for path in self._files if path.suffix == ".findings"]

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
