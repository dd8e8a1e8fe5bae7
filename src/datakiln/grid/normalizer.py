"""The fit, as `normalizer.json` and `normalizer.npz` hold it, and the arithmetic between physical units and a cube.

A target is multiplied by `target_scale` and capped. Then any channel is transformed, and last centred and scaled.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from datakiln.core.errors import DataError
from datakiln.core.manifest import check_format_version
from datakiln.grid.format import (
    COORDINATE_CHANNELS,
    FORMAT_VERSION,
    HOURS_IN_STEP,
    CoordinateChannels,
    FillMethod,
    Scaler,
    TimeStep,
    Transform,
)
from datakiln.grid.grid import Grid
from datakiln.grid.legacy import Conventions, conventions_of
from datakiln.grid.projection import Projection, crs_text
from datakiln.grid.timeline import Timeline

MAX_NORMALIZER_BYTES = 20_000_000
_CLIMATOLOGY = "climatology_"


@dataclass(frozen=True)
class Scaling:
    """A value becomes `(value - center) / scale`."""

    center: float
    scale: float


@dataclass(frozen=True)
class Tendency:
    """The mean and the standard deviation of a target's change over one step, in normalized units."""

    mean: float
    std: float


@dataclass(frozen=True)
class Fit:
    """The content of `normalizer.json`. A field that is not explained here holds the setting of its name."""

    channels: tuple[str, ...]
    """The cube's channels, in order. The targets are last."""
    scaler: Scaler
    columns: dict[str, Scaling]
    """The scaling of each channel that is normalized."""
    counts: dict[str, int]
    """How many values of each channel the fit saw."""
    period: tuple[str, str]
    """The first and the last step that the fit saw."""
    target_scale: float
    target_upper: float | None
    legacy: bool
    time_step: TimeStep
    coordinate_channels: CoordinateChannels
    latitude: tuple[float, ...]
    longitude: tuple[float, ...]
    crs: str | None = None
    """With `y` and `x`, a projected grid, whose `latitude` and `longitude` are then empty."""
    y: tuple[float, ...] = ()
    x: tuple[float, ...] = ()
    target_count: int = 1
    derived: dict[str, str] = field(default_factory=dict)
    transform: dict[str, Transform] = field(default_factory=dict)
    mask: str | None = None
    maps_checksum: str | None = None
    """The XXH3 hash of the `normalizer.npz` that belongs to it. There is one with `mask` or a climatology."""
    units: dict[str, str] = field(default_factory=dict)
    """The unit of each channel that has one."""
    made_from: dict[str, list[str]] = field(default_factory=dict)
    """For each channel of a source: its expression, and then the unit of each variable in that."""
    scalers: dict[str, Scaler] = field(default_factory=dict)
    """The channels that have another scaler than `scaler`."""
    fill: dict[str, list[FillMethod]] = field(default_factory=dict)
    tendencies: dict[str, Tendency] = field(default_factory=dict)
    """With `lead`, one for each target that has values at two steps in a row."""

    @property
    def targets(self) -> tuple[str, ...]:
        return self.channels[-self.target_count :]

    @cached_property
    def grid(self) -> Grid:
        """The cells of its maps."""
        return Grid.from_arrays(vars(self))

    @property
    def measured(self) -> list[str]:
        """The channels that are not coordinates."""
        return [name for name in self.channels if name not in COORDINATE_CHANNELS[self.time_step]]

    @property
    def anomalies(self) -> list[str]:
        """The channels that a climatology is subtracted from."""
        return [name for name, transform in self.transform.items() if transform == "anomaly"]

    @property
    def with_climatology(self) -> list[str]:
        """The channels that are anomalies, or are filled from their climatology."""
        filled = [name for name, methods in self.fill.items() if "climatology" in methods]
        return list(dict.fromkeys(self.anomalies + filled))

    @property
    def has_maps(self) -> bool:
        """Whether a `normalizer.npz` belongs to it."""
        return bool(self.mask or self.with_climatology)

    def scaler_of(self, channel: str) -> Scaler:
        """Return the scaler of a channel."""
        return self.scalers.get(channel, self.scaler)

    @property
    def conventions(self) -> Conventions:
        return conventions_of(self.legacy)


def write_fit(fit: Fit, path: Path) -> None:
    path.write_text(json.dumps({"format_version": FORMAT_VERSION, **asdict(fit)}, indent=2) + "\n", encoding="ascii")


def read_fit(path: Path) -> Fit:
    """Read and check a `normalizer.json` that a user may have copied or edited."""
    from pydantic import TypeAdapter

    refusal = DataError(f"{path} is not a normalizer.json as datakiln writes it.\nCopy it from a result folder again.")
    if path.stat().st_size > MAX_NORMALIZER_BYTES:
        raise refusal
    try:
        content = json.loads(path.read_bytes())
        check_format_version(path, content["format_version"])
        if _is_sound(fit := TypeAdapter(Fit).validate_python(content)):
            return fit
    except DataError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError):
        raise refusal from None
    raise refusal


def read_stored_fit(path: Path) -> Fit:
    """Read what the fit stage wrote. It needs no check, which spares a job pydantic's import, about 0.3 s."""
    content = json.loads(path.read_bytes())
    del content["format_version"]
    content["columns"] = {name: Scaling(**scaling) for name, scaling in content["columns"].items()}
    content["tendencies"] = {name: Tendency(**tendency) for name, tendency in content["tendencies"].items()}
    content |= {key: tuple(value) for key, value in content.items() if isinstance(value, list)}
    return Fit(**content)


def _has_axes(fit: Fit) -> bool:
    if fit.crs:
        return bool(crs_text(fit.crs) and Projection.along(fit.crs, np.array(fit.y), np.array(fit.x)))
    return all(axis and list(axis) == sorted(set(axis)) for axis in (fit.latitude, fit.longitude))


def _is_sound(fit: Fit) -> bool:
    scales = [fit.target_scale, *(scaling.scale for scaling in fit.columns.values())]
    numbers = [*scales, *(scaling.center for scaling in fit.columns.values()), *fit.latitude, *fit.longitude]
    return (
        1 <= fit.target_count <= len(fit.channels)
        and _has_axes(fit)
        and min(scales) > 0
        and all(map(math.isfinite, numbers))
        and {*fit.transform, *fit.fill} <= set(fit.measured)
        and bool(fit.maps_checksum) == fit.has_maps
    )


@dataclass(frozen=True)
class NormalizerMaps:
    """The content of `normalizer.npz`."""

    land: NDArray[np.bool_] | None = None
    """With `mask`, the cells in which that channel has no value in `train`: (latitude, longitude)."""
    climatologies: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    """By channel, the `train` means in the source's units: (month, step of the day, latitude, longitude)."""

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


def coordinate_values(fit: Fit, channel: str, timeline: Timeline, steps: ArrayLike) -> NDArray[Any]:
    """Return a coordinate channel before it is normalized, shaped to broadcast over (time, latitude, longitude)."""
    if channel not in ("latitude", "longitude"):
        return timeline.dates_of(steps)[channel][:, None, None]
    places = np.indices(fit.grid.shape, sparse=True) if fit.coordinate_channels == "indices" else fit.grid.centres()
    return places[channel == "longitude"][None]


def _factor_of(fit: Fit, channel: str) -> float:
    return fit.target_scale if channel in fit.targets else 1.0
