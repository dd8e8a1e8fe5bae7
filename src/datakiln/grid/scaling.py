"""The arithmetic between physical units and the numbers in a cube, and the maps in `normalizer.npz` that it needs.

A target is multiplied by `target_scale` and capped. Then any channel is transformed, and last centred and scaled.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from datakiln.grid.format import HOURS_IN_STEP, TimeStep
from datakiln.grid.normalizer import Fit

_CLIMATOLOGY = "climatology_"


@dataclass(frozen=True)
class NormalizerMaps:
    """The content of `normalizer.npz`."""

    land: NDArray[np.bool_] | None = None
    """With `mask`, the cells in which that channel has no value in `train`: (latitude, longitude)."""
    climatologies: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    """For each `anomaly`, the `train` means in the source's units: (month, step of the day, latitude, longitude)."""

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {_CLIMATOLOGY + name: means for name, means in self.climatologies.items()}
        if self.land is not None:
            arrays["land"] = self.land
        np.savez(path, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as file:
            means = {key.removeprefix(_CLIMATOLOGY): file[key] for key in file if key.startswith(_CLIMATOLOGY)}
            return cls(file.get("land"), means)


def climatology_shape(time_step: TimeStep) -> tuple[int, int]:
    """Return how many months, and how many steps of the day, a climatology tells apart."""
    return 1 if time_step == "year" else 12, 24 // HOURS_IN_STEP.get(time_step, 24)


def climatology_slots(time_step: TimeStep, dates: Mapping[str, NDArray[Any]]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return each step's position in the first two dimensions of a climatology, given its `month` and `hour`."""
    return dates["month"] - 1, dates["hour"] // HOURS_IN_STEP.get(time_step, 24)


def normalized(fit: Fit, channel: str, values: NDArray[Any], climatology: NDArray[Any] | None = None) -> NDArray[Any]:
    """Return what a cube holds for values in physical units, as a new array that is still to be rounded to float32.

    For an `anomaly`, `climatology` holds the mean that belongs to each value. Without it, `values` are anomalies.
    """
    result: NDArray[Any] = values.astype(fit.conventions.precision)
    transform, factor = fit.transform.get(channel), _factor_of(fit, channel)
    is_anomaly_already = transform == "anomaly" and climatology is None
    cap = fit.target_upper if channel in fit.targets and not is_anomaly_already else None
    if factor != 1:
        result *= factor
    if cap is not None and not fit.conventions.caps_after_normalizing:
        np.minimum(result, cap, out=result)
    if transform == "log10":
        result = np.log10(np.where(result > 0, result, np.nan))
    elif transform == "log1p":
        result = np.log1p(np.where(result > -1, result, np.nan))
    elif climatology is not None:
        result -= factor * climatology
    if scaling := fit.columns.get(channel):
        # Float32 values are shifted in float32 and divided in float64, as RobustScaler does with them.
        # Any other order changes the last bit.
        result -= scaling.center
        result /= np.array([scaling.scale])
    if cap is not None and fit.conventions.caps_after_normalizing:
        np.minimum(result, cap, out=result)
    return result


def denormalized(fit: Fit, channel: str, values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return a cube's numbers in the source's units. A logarithm is undone, and an anomaly stays an anomaly."""
    if scaling := fit.columns.get(channel):
        values = values * scaling.scale + scaling.center
    if fit.transform.get(channel) == "log10":
        values = 10.0**values
    elif fit.transform.get(channel) == "log1p":
        values = np.expm1(values)
    return values / _factor_of(fit, channel) if channel in fit.targets else values


def _factor_of(fit: Fit, channel: str) -> float:
    return fit.target_scale if channel in fit.targets else 1.0
