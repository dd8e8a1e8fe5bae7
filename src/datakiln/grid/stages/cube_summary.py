"""Normalizing a cube's values, and what is noticed on the way. None of that makes a number wrong."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import warn
from datakiln.core.wording import counted
from datakiln.grid.normalizer import Fit, denormalized, normalized

FAR_SCALES = 5
"""A trend seldom moves a whole channel so many of the fit's scales from its center."""
HUGE_VALUE = 50
"""A network trains badly on normalized values that pass this."""


@dataclass
class CubeSummary:
    """Counts and extremes by channel. Each tile has its own, and they are added up with `absorb`."""

    fit: Fit
    infinite: Counter[str] = field(default_factory=Counter)
    capped: Counter[str] = field(default_factory=Counter)
    untransformable: Counter[str] = field(default_factory=Counter)
    """The values that a logarithm cannot take, or that have no climatology."""
    labels_on_land: Counter[str] = field(default_factory=Counter)
    extremes: dict[str, tuple[float, float]] = field(default_factory=lambda: defaultdict(lambda: (math.inf, -math.inf)))
    """The lowest and the highest normalized value."""

    @property
    def empty_channels(self) -> list[str]:
        """The channels that have no value at all."""
        return [name for name, (low, high) in self.extremes.items() if low > high]

    def normalize(
        self, name: str, values: NDArray[Any], out: NDArray[np.float32], climatology: NDArray[Any] | None
    ) -> None:
        """Write the normalized form of finite or missing values into `out`, which has their shape."""
        fit = self.fit
        with np.errstate(over="ignore"):
            out[...] = normalized(fit, name, values, climatology)
        if name in fit.transform:
            self.untransformable[name] += int(np.count_nonzero(np.isnan(out) & ~np.isnan(values)))
        if name in fit.targets and fit.target_upper is not None:
            after = fit.conventions.caps_after_normalizing
            is_capped = out == fit.target_upper if after else values * np.float64(fit.target_scale) > fit.target_upper
            self.capped[name] += int(np.count_nonzero(is_capped))
        low, high = _extremes_of(out)
        if low == -math.inf or high == math.inf:
            overflowed = np.isinf(out)
            self.infinite[name] += int(np.count_nonzero(overflowed))
            out[overflowed] = np.nan
            low, high = _extremes_of(out)
        self._widen(name, low, high)

    def absorb(self, other: "CubeSummary") -> None:
        """Add another tile's summary."""
        self.infinite += other.infinite
        self.capped += other.capped
        self.untransformable += other.untransformable
        self.labels_on_land += other.labels_on_land
        for name, (low, high) in other.extremes.items():
            self._widen(name, low, high)

    def warn(self, split: str) -> None:
        """Raise a warning for each thing that was noticed."""
        fit = self.fit
        for name, count in (+self.infinite).items():
            warn(f"{split}: `{name}` has {counted(count, 'infinite value')}, read as missing.")
        for name, count in (+self.capped).items():
            warn(f"{split}: `target_upper` capped {counted(count, 'value')} of `{name}` at {fit.target_upper:g}.")
        for name, count in (+self.labels_on_land).items():
            warn(
                f"{split}: `mask` removed {counted(count, 'label')} of `{name}`, in cells where "
                f"`{fit.mask}` has no value."
            )
        for name, count in (+self.untransformable).items():
            cause = f"that `{fit.transform[name]}` cannot take"
            if fit.transform[name] == "anomaly":
                cause = "with no `train` mean for that cell and time of year"
            warn(f"{split}: `{name}` has {counted(count, 'value')} {cause}, read as missing.")
        for name, (low, high) in self.extremes.items():
            if name in fit.columns and low <= high:
                self._warn_if_unlike_the_fit(split, name, low, high)

    def _widen(self, name: str, low: float, high: float) -> None:
        self.extremes[name] = min(self.extremes[name][0], low), max(self.extremes[name][1], high)

    def _warn_if_unlike_the_fit(self, split: str, name: str, low: float, high: float) -> None:
        if low > FAR_SCALES or high < -FAR_SCALES:
            lowest, highest = denormalized(self.fit, name, np.array([low, high]))
            warn(
                f"{split}: all {'anomalies' if name in self.fit.anomalies else 'values'} of `{name}`, {lowest:.4g} to "
                f"{highest:.4g}, lie far from those of the fit. Check its unit."
            )
        elif max(high, -low) > HUGE_VALUE and not self.fit.conventions.caps_after_normalizing:
            warn(
                f"{split}: `{name}` reaches {max(high, low, key=abs):.3g} once it is normalized, which makes training "
                f"unsteady. Give it another `scaler`, as in `{{{name}: standard}}`, or a `transform` such as `log1p`."
            )


def _extremes_of(values: NDArray[np.float32]) -> tuple[float, float]:
    """Return the lowest and the highest value but for NaN, or (inf, -inf) if there is none."""
    return float(np.fmin.reduce(values, None, initial=np.inf)), float(np.fmax.reduce(values, None, initial=-np.inf))
