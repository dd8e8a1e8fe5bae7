"""The one fit, on the observed values of `train`, whether they come from rows or from blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError, warn
from datakiln.core.progress import Progress
from datakiln.core.threads import ordered_map
from datakiln.grid.format import check_size
from datakiln.grid.legacy import TINY_TARGET_MEAN, TINY_TARGET_SCALE
from datakiln.grid.normalizer import Fit, Scaling
from datakiln.grid.normalizer import normalized
from datakiln.grid.names import folded
from datakiln.grid.stages.coordinates import coordinate_values
from datakiln.grid.stages.fit.channels import ChosenChannels
from datakiln.grid.stages.fit.statistics import CHUNK_VALUES, ChannelStatistics, statistics_of
from datakiln.grid.stages.options import FitOptions
from datakiln.grid.timeline import Timeline

# scikit-learn takes a smaller spread for none, and leaves such a column unscaled.
LEAST_SCALE = 10 * float(np.finfo(np.float64).eps)


class TrainValues(Protocol):
    """The values that a fit sees. Several threads read them at once."""

    timeline: Timeline
    steps: range

    def dtype_of(self, channel: str) -> type[np.floating[Any]]:
        """Return a type that holds each of the channel's values exactly."""

    def pieces(self, channel: str) -> Iterator[tuple[NDArray[Any], NDArray[Any] | None]]:
        """Yield a measured channel's finite values in physical units, each with their climatology if it has one."""


def unscaled_fit(
    options: FitOptions, channels: ChosenChannels, axes: Sequence[Sequence[float]], timeline: Timeline, steps: range
) -> Fit:
    """Return a fit that has everything but its scalings. `axes` are the latitudes and the longitudes."""
    check_size(len(axes[0]), len(axes[1]), len(steps), len(channels.names))
    return Fit(
        channels=channels.names,
        scaler=options.scaler,
        columns={},
        counts={},
        period=(timeline.text(steps[0]), timeline.text(steps[-1])),
        target_scale=options.target_scale,
        target_upper=options.target_upper,
        legacy=options.legacy,
        time_step=timeline.step,
        coordinate_channels=options.coordinate_channels,
        latitude=tuple(axes[0]),
        longitude=tuple(axes[1]),
        target_count=len(options.channels.targets),
        derived=dict(options.channels.derived),
        transform=channels.transform,
        mask=options.channels.mask,
    )


def with_scalings(
    fit: Fit, to_normalize: Sequence[str], values: TrainValues, options: FitOptions, *, split: str, threads: int
) -> Fit:
    """Complete what `unscaled_fit` returned, by measuring each channel."""
    if fit.conventions.scales_tiny_target and fit.target_scale == 1 and _is_tiny(values, fit.targets[-1]):
        fit = replace(fit, target_scale=TINY_TARGET_SCALE)
    before_scaling = replace(fit, target_upper=None) if fit.conventions.caps_after_normalizing else fit
    measurer = _Measurer(before_scaling, values, options)
    wanted = [name for name in fit.channels if name in fit.measured or name in to_normalize]
    progress, measured = Progress("fitting", len(wanted), "channels"), {}
    for name, statistics in zip(wanted, ordered_map(measurer.measure, wanted, threads), strict=True):
        measured[name] = statistics
        progress.advance(1)
    scalings = {}
    for name in to_normalize:
        center, spread = measured[name].center, measured[name].spread
        scalings[name] = Scaling(center, spread if spread >= LEAST_SCALE else 1.0)
        if spread < LEAST_SCALE:
            remedy = "Set `scaler: standard` if it varies at all, or leave" if fit.scaler == "robust" else "Leave"
            warn(f"`{name}` has no spread in {split}, so it is only shifted. {remedy} it out of `columns`.")
    return replace(fit, columns=scalings, counts={name: each.count for name, each in measured.items()})


def _is_tiny(values: TrainValues, target: str) -> bool:
    total, count = 0.0, 0
    for piece, _ in values.pieces(target):
        total, count = total + float(piece.sum(dtype=np.float64)), count + len(piece)
    return abs(total) < TINY_TARGET_MEAN * count


@dataclass(frozen=True)
class _Measurer:
    """Measures channels as they are just before they are centred and scaled."""

    fit: Fit
    values: TrainValues
    options: FitOptions

    def measure(self, channel: str) -> ChannelStatistics:
        fit, precision = self.fit, self.fit.conventions.precision
        is_as_read = channel in fit.measured and not self._is_changed(channel) and precision == "float64"
        held_as = self.values.dtype_of(channel) if is_as_read else precision
        pieces = partial(self._measured if channel in fit.measured else self._coordinate, channel)
        return statistics_of(pieces, fit.scaler, held_as=held_as, precision=precision)

    @property
    def _cells(self) -> int:
        return len(self.fit.latitude) * len(self.fit.longitude) * len(self.values.steps)

    def _is_changed(self, channel: str) -> bool:
        """Whether a factor, a cap or a transform applies to the channel."""
        fit = self.fit
        return channel in fit.transform or (
            channel in fit.targets and (fit.target_scale, fit.target_upper) != (1, None)
        )

    def _measured(self, channel: str) -> Iterator[NDArray[Any]]:
        count, conventions = 0, self.fit.conventions
        for piece, climatology in self.values.pieces(channel):
            if self._is_changed(channel) or conventions.precision != "float64":
                piece = normalized(self.fit, channel, piece, climatology)
                piece = piece[np.isfinite(piece)]
            count += len(piece)
            yield piece
        if not count:
            raise self._no_value(channel)
        if folded(channel) in conventions.zero_filled:
            for start in range(count, self._cells, CHUNK_VALUES):
                yield np.zeros(min(CHUNK_VALUES, self._cells - start), conventions.precision)

    def _coordinate(self, channel: str) -> Iterator[NDArray[Any]]:
        """Yield each of a coordinate's values as often as the cube holds it."""
        axis = coordinate_values(self.fit, channel, self.values.timeline, self.values.steps).ravel()
        repeats, at_once = self._cells // len(axis), max(1, CHUNK_VALUES // len(axis))
        for done in range(0, repeats, at_once):
            yield np.tile(axis.astype(self.fit.conventions.precision), min(at_once, repeats - done))

    def _no_value(self, channel: str) -> DataError:
        first, last = self.options.dates
        usable = " that a logarithm can take" if self.fit.transform.get(channel) in ("log10", "log1p") else ""
        remedy = "Correct `target`" if channel in self.fit.targets else "Leave it out with `columns`"
        return DataError(
            f"`{channel}` has no value{usable} from {first} to {last}, the dates of the fit.\n"
            f"{remedy}, or choose other dates for `train`."
        )
