"""Normalizing a cube's values, and the warnings about what was seen on the way."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import warn
from datakiln.core.wording import counted
from datakiln.grid.normalizer import Fit
from datakiln.grid.normalizer import denormalized, normalized
from datakiln.grid.names import folded

# A trend seldom moves a whole channel so many of the fit's scales from its center. Another unit does.
FAR_SCALES = 5


@dataclass
class CubeFindings:
    """Counts and extremes by channel. Each thread keeps its own, and they are added up with `absorb`."""

    fit: Fit
    infinite: Counter[str] = field(default_factory=Counter)
    capped: Counter[str] = field(default_factory=Counter)
    untransformable: Counter[str] = field(default_factory=Counter)
    """The values that a logarithm cannot take, or that have no climatology."""
    extremes: dict[str, tuple[float, float]] = field(default_factory=lambda: defaultdict(lambda: (math.inf, -math.inf)))
    """The lowest and the highest normalized value."""

    def normalize(
        self, channel: str, values: NDArray[Any], out: NDArray[np.float32], climatology: NDArray[Any] | None = None
    ) -> None:
        """Write the normalized form of finite or missing values into `out`, which has their shape."""
        fit = self.fit
        with np.errstate(over="ignore"):
            out[...] = normalized(fit, channel, values, climatology)
        if channel in fit.transform:
            self.untransformable[channel] += int(np.count_nonzero(np.isnan(out) & ~np.isnan(values)))
        if channel in fit.targets and fit.target_upper is not None:
            if fit.conventions.caps_after_normalizing:
                self.capped[channel] += int(np.count_nonzero(out == fit.target_upper))
            else:
                self.capped[channel] += int(np.count_nonzero(values * np.float64(fit.target_scale) > fit.target_upper))
        low, high = _extremes_of(out)
        if low == -math.inf or high == math.inf:
            self.infinite[channel] += int(np.count_nonzero(overflowed := np.isinf(out)))
            out[overflowed] = np.nan
            low, high = _extremes_of(out)
        self._widen(channel, low, high)

    def absorb(self, other: "CubeFindings") -> None:
        self.infinite += other.infinite
        self.capped += other.capped
        self.untransformable += other.untransformable
        for channel, (low, high) in other.extremes.items():
            self._widen(channel, low, high)

    def warn(self, split: str) -> None:
        fit = self.fit
        for name, count in (+self.infinite).items():
            warn(f"{split}: `{name}` has {counted(count, 'infinite value')}, read as missing.")
        for name, count in (+self.capped).items():
            warn(f"{split}: `target_upper` capped {counted(count, 'value')} of `{name}` at {fit.target_upper:g}.")
        for name, count in (+self.untransformable).items():
            cause = f"that `{fit.transform[name]}` cannot take"
            if fit.transform[name] == "anomaly":
                cause = "with no `train` mean for that cell and time of year"
            warn(f"{split}: `{name}` has {counted(count, 'value')} {cause}, read as missing.")
        for name, (low, high) in self.extremes.items():
            self._warn_if_unlike_the_fit(split, name, low, high)

    def _widen(self, channel: str, low: float, high: float) -> None:
        self.extremes[channel] = min(self.extremes[channel][0], low), max(self.extremes[channel][1], high)

    def _warn_if_unlike_the_fit(self, split: str, name: str, low: float, high: float) -> None:
        if low > high:
            if name not in self.fit.targets:
                warn(f"{split}: `{name}` has no value at all, so samples hold 0 for it.")
        elif name in self.fit.columns and (low > FAR_SCALES or high < -FAR_SCALES):
            lowest, highest = denormalized(self.fit, name, np.array([low, high]))
            warn(
                f"{split}: all {'anomalies' if name in self.fit.anomalies else 'values'} of `{name}`, {lowest:.4g} to "
                f"{highest:.4g}, lie far from those of the fit. Check its unit."
            )


def fill_with_zeros(fit: Fit, channel: str, values: NDArray[np.float32]) -> None:
    """Replace missing values by a normalized 0, in place, if the fit's conventions ask that for the channel."""
    if folded(channel) in fit.conventions.zero_filled:
        np.copyto(values, normalized(fit, channel, np.zeros(1)), where=np.isnan(values))


def _extremes_of(values: NDArray[np.float32]) -> tuple[float, float]:
    """Return the lowest and the highest value but for NaN, or (inf, -inf) if there is none."""
    return float(np.fmin.reduce(values, None, initial=np.inf)), float(np.fmax.reduce(values, None, initial=-np.inf))
