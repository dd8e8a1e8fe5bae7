"""The one fit, on the observed values of the train years.

scikit-learn's `fit` copies a column several times. Here a column is sorted in place, and the same arithmetic is done
on the few values that matter.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError, warn
from datakiln.core.progress import Progress
from datakiln.core.threads import ordered_map
from datakiln.grid import legacy
from datakiln.grid.format import COORDINATES, check_size
from datakiln.grid.normalizer_file import Fit, Scaling
from datakiln.grid.sources.names import folded
from datakiln.grid.sources.tables.table import Part
from datakiln.grid.stages.fit.channels import FLOAT32_MAX, choose_channels, coordinate_values, without_sentinels
from datakiln.grid.stages.options import FitOptions
from datakiln.grid.stages.scan.grid import Grid

CHUNK_VALUES = 1 << 18
# scikit-learn takes a smaller spread for none, and leaves such a column unscaled.
LEAST_SCALE = 10 * float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class _Measured:
    count: int
    center: float
    spread: float
    factor: float


def fit_table(grid: Grid, options: FitOptions, *, threads: int, split: str = "train") -> Fit:
    channels, normalized = choose_channels(grid, options)
    period = grid.within(options.years, split)
    check_size(len(grid.latitude), len(grid.longitude), len(period), len(channels))
    columns = _Columns(grid, period, options)
    wanted = [name for name in channels if name not in COORDINATES or name in normalized]
    progress, measured = Progress("fitting", len(wanted), "channels"), {}
    for name, each in zip(wanted, ordered_map(columns.measure, wanted, threads), strict=True):
        measured[name] = each
        progress.advance(1)
    for name in normalized:
        if measured[name].spread < LEAST_SCALE:
            remedy = "Set `scaler: standard` if it varies at all, or leave" if options.scaler == "robust" else "Leave"
            warn(f"`{name}` has no spread in {split}, so it is only shifted. {remedy} it out of `columns`.")
    return Fit(
        channels=tuple(channels),
        scaler=options.scaler,
        columns={name: Scaling(measured[name].center, _scale(measured[name].spread)) for name in normalized},
        counts={name: each.count for name, each in measured.items()},
        period=(grid.timeline.text(period[0]), grid.timeline.text(period[-1])),
        target_scale=measured[options.target].factor,
        target_upper=options.target_upper,
        legacy=options.legacy,
        time_step=grid.timeline.step,
        coordinate_channels=options.coordinate_channels,
        latitude=tuple(grid.latitude.values.tolist()),
        longitude=tuple(grid.longitude.values.tolist()),
    )


def check_saved_fit(grid: Grid, fit: Fit) -> Fit:
    """New data must have every channel that the model was trained on, but for the target."""
    for name in fit.channels[:-1]:
        if name not in COORDINATES and not grid.table.holders(name):
            raise DataError(f"{grid.table.name} has no column `{name}`, which the saved normalizer has.\nAdd it.")
    if all(name in COORDINATES for name in fit.channels[:-1]) and not grid.table.holders(fit.target):
        raise grid.table.no_such(fit.target)
    return fit


def _scale(spread: float) -> float:
    return spread if spread >= LEAST_SCALE else 1.0


class _Columns:
    """The period's values, one channel at a time."""

    def __init__(self, grid: Grid, period: range, options: FitOptions) -> None:
        self._grid, self._period, self._options = grid, period, options
        self._dtype = np.float32 if options.legacy else np.float64
        self._cells = len(grid.latitude) * len(grid.longitude) * len(period)
        self._masks = {part: self._masks_of(part) for part in grid.contents}

    def measure(self, channel: str) -> _Measured:
        options, factor = self._options, 1.0
        values, count = self._sorted(channel)
        if channel == options.target:
            tiny = options.target_scale is None and abs(values[:count].mean(dtype=np.float64)) < legacy.TINY_MEAN
            factor = options.target_scale or (legacy.TINY_TARGET_SCALE if tiny else 1.0)
            values[:count] *= factor
            if options.target_upper is not None and not options.legacy:
                np.minimum(values[:count], options.target_upper, out=values[:count])
        if options.legacy and folded(channel) in legacy.ZERO_FILLED:
            values[count:], count = 0, len(values)
            values.sort()
        return _Measured(count, *_MEASURES[options.scaler](values[:count]), factor)

    def _sorted(self, channel: str) -> tuple[NDArray[Any], int]:
        """The observed values, ascending, and their number. With `legacy` there is room for the other cells' zeros."""
        grid, options = self._grid, self._options
        if channel in COORDINATES:
            axis = np.sort(
                coordinate_values(grid, channel, self._period, options.coordinate_channels == "indices"), None
            )
            return np.repeat(axis.astype(self._dtype), self._cells // len(axis)), self._cells
        holders = grid.table.holders(channel)
        rows = sum(grid.contents[part].rows_in(self._period) for part in holders)
        values, count = np.empty(max(rows, self._cells if options.legacy else 0), self._dtype), 0
        for part, name in holders.items():
            for each in self._pieces(part, name):
                observed = np.abs(each) <= FLOAT32_MAX
                kept = each if observed.all() else each[observed]
                values[count : count + len(kept)] = kept
                count += len(kept)
        if not count:
            raise DataError(
                f"`{channel}` has no value from {options.years[0]} to {options.years[1]}, the years of the fit.\n"
                f"{'Correct `target`' if channel == options.target else 'Leave it out with `columns`'}, "
                "or choose other years for `train`."
            )
        values[:count].sort()
        return values, count

    def _pieces(self, part: Part, name: str) -> Iterator[NDArray[Any]]:
        masks = {number: iter(each) for number, each in self._masks[part].items()}
        for number, rows in part.rows(self._grid.contents[part].batches_in(self._period), [name]):
            values = rows.numbers(name)
            if number in masks:
                values = values[np.unpackbits(next(masks[number]), count=len(values)).view(bool)]
            yield without_sentinels(values, self._options.missing_values)

    def _masks_of(self, part: Part) -> dict[int, list[NDArray[np.uint8]]]:
        """For batches that lie partly in the period: which rows do, one bit each, so that times are read only once."""
        contents, timeline, period = self._grid.contents[part], self._grid.timeline, self._period
        inside = {number for number, first, last in contents.spans if first in period and last in period}
        mixed = [number for number in contents.batches_in(period) if number not in inside]
        masks: dict[int, list[NDArray[np.uint8]]] = {number: [] for number in mixed}
        for number, rows in part.rows(mixed, part.columns.time_columns(timeline.step).values(), contents.day_first):
            steps = rows.steps(timeline)
            masks[number].append(np.packbits((steps >= period.start) & (steps < period.stop)))
        return masks


def _robust(values: NDArray[Any]) -> tuple[float, float]:
    def quartile(number: int) -> float:
        below, remainder = divmod((len(values) - 1) * number, 4)
        return float(np.quantile(values[below : below + 2], [remainder / 4])[0])

    middle = values[(len(values) - 1) // 2 : len(values) // 2 + 1]
    return float(middle.mean()), quartile(3) - quartile(1)


def _standard(values: NDArray[Any]) -> tuple[float, float]:
    if values[0] == values[-1]:
        return float(values[0]), 0.0
    mean = values.mean(dtype=np.float64)
    squares = sum(
        np.square(values[start : start + CHUNK_VALUES] - mean).sum() for start in range(0, len(values), CHUNK_VALUES)
    )
    return float(mean), float(np.sqrt(squares / len(values)))


def _minmax(values: NDArray[Any]) -> tuple[float, float]:
    return float(values[0]), float(values[-1] - values[0])


_MEASURES = {"robust": _robust, "standard": _standard, "minmax": _minmax}
