"""The few values of a cube that the report draws. Their number does not grow with the cube."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.grid.cube import CELLS_FIRST, TIME_FIRST

MAP_CELLS = 70_000
MAP_STEPS = 60
SAMPLED_VALUES = 30_000
# With many channels, fewer cells and steps are read, so that a report takes the same time.
MOST_VALUES_IN_A_STEP = 2_000_000
MOST_VALUES = 30_000_000


@dataclass(frozen=True)
class RecentMaps:
    """A summary of a cube's last steps, on every n-th parallel and meridian. Values are normalized."""

    steps: range
    thinning: int
    means: NDArray[np.float64]
    """(latitude, longitude, channel), with NaN where a channel has no value in those steps."""
    latest: NDArray[np.float32]
    """The last step alone, in the same shape."""
    counts: NDArray[np.int64]
    """How many of the steps have a value, in the same shape."""
    series: NDArray[np.float64]
    """The mean over the cells, as (step, channel)."""


class SplitCube:
    """Reads short runs of a split's cube. A memory map would read far around each."""

    def __init__(self, path: Path, meta: dict[str, Any]) -> None:
        self._path, self.meta = path, meta
        self._is_time_first = tuple(meta["dimensions"]) == TIME_FIRST
        sizes = dict(zip(meta["dimensions"], meta["shape"].tolist(), strict=True))
        self._latitudes, self._longitudes, self._steps, self._channels = (sizes[name] for name in CELLS_FIRST)
        self._header = path.stat().st_size - 4 * math.prod(sizes.values())

    def random_values(self) -> NDArray[np.float32]:
        """Return all channels at random cells and steps of the split's own dates, as (value, channel)."""
        first = self.meta["first_label"]
        own = (self._latitudes, self._longitudes, self._steps - first)
        count = min(SAMPLED_VALUES, math.prod(own), 1 + MOST_VALUES_IN_A_STEP // self._channels)
        chosen = np.random.default_rng(0).choice(math.prod(own), count, replace=False)
        rows, columns, steps = np.unravel_index(chosen, own)
        return self._runs(np.sort(self._positions(rows, columns, steps + first)), 1)[:, 0]

    def recent_maps(self) -> RecentMaps:
        """Sum up the last steps."""
        cells = self._latitudes * self._longitudes
        thinning = math.ceil(math.sqrt(max(cells / MAP_CELLS, cells * self._channels / MOST_VALUES_IN_A_STEP)))
        count = min(MAP_STEPS, self._steps, math.ceil(MOST_VALUES * thinning**2 / (cells * self._channels)))
        steps = range(self._steps - count, self._steps)
        sums, counts, latest = [], [], []
        series_sums, series_counts = np.zeros((2, len(steps), self._channels))
        for row in range(0, self._latitudes, thinning):
            values = self._parallel(row, thinning, steps)
            observed = np.isfinite(values)
            filled = np.where(observed, values, 0)
            sums.append(filled.sum(axis=1, dtype=np.float64))
            counts.append(observed.sum(axis=1))
            latest.append(values[:, -1].copy())
            series_sums += filled.sum(axis=0, dtype=np.float64)
            series_counts += observed.sum(axis=0)
        with np.errstate(invalid="ignore"):
            means, series = np.array(sums) / np.array(counts), series_sums / series_counts
        return RecentMaps(steps, thinning, means, np.array(latest), np.array(counts), series)

    def _parallel(self, row: int, thinning: int, steps: range) -> NDArray[np.float32]:
        """Return some steps of every n-th cell of one latitude, as (longitude, step, channel)."""
        if self._is_time_first:
            return self._runs(self._positions(row, 0, np.array(steps)), self._longitudes)[:, ::thinning].swapaxes(0, 1)
        return self._runs(self._positions(row, np.arange(0, self._longitudes, thinning), steps.start), len(steps))

    def _positions(self, rows: Any, columns: Any, steps: Any) -> NDArray[np.intp]:
        """Return where cells and steps lie in the file, counted in whole sets of channels."""
        place = (steps, rows, columns) if self._is_time_first else (rows, columns, steps)
        return np.asarray(np.ravel_multi_index(place, self.meta["shape"][:3]))

    def _runs(self, positions: NDArray[np.intp], length: int) -> NDArray[np.float32]:
        """Return the values from each position on, as (run, position in it, channel)."""
        size = 4 * self._channels
        with self._path.open("rb", buffering=0) as file:
            runs = [
                os.pread(file.fileno(), size * length, self._header + size * position)
                for position in positions.tolist()
            ]
        return np.frombuffer(b"".join(runs), np.float32).reshape(len(positions), length, self._channels)
