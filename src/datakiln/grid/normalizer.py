"""`normalizer.json`: the fit as plain numbers, with all that is needed to prepare new data alike."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from datakiln.core.errors import DataError
from datakiln.core.manifest import check_format_version
from datakiln.grid.format import COORDINATE_CHANNELS, FORMAT_VERSION, Scaler, TimeStep, Transform
from datakiln.grid.legacy import Conventions, conventions_of

MAX_NORMALIZER_BYTES = 20_000_000


@dataclass(frozen=True)
class Scaling:
    """A value becomes `(value - center) / scale`."""

    center: float
    scale: float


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
    coordinate_channels: Literal["values", "indices"]
    latitude: tuple[float, ...]
    longitude: tuple[float, ...]
    target_count: int = 1
    derived: dict[str, str] = field(default_factory=dict)
    transform: dict[str, Transform] = field(default_factory=dict)
    mask: str | None = None
    maps_checksum: str | None = None
    """The XXH3 hash of the `normalizer.npz` that belongs to it. There is one with `mask` or an `anomaly`."""

    @property
    def targets(self) -> tuple[str, ...]:
        return self.channels[-self.target_count :]

    @property
    def axes(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        return self.latitude, self.longitude

    @property
    def measured(self) -> list[str]:
        """The channels that are not coordinates."""
        return [name for name in self.channels if name not in COORDINATE_CHANNELS[self.time_step]]

    @property
    def anomalies(self) -> list[str]:
        """The channels that a climatology is subtracted from."""
        return [name for name, transform in self.transform.items() if transform == "anomaly"]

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
        fit = TypeAdapter(Fit).validate_python(content)
    except DataError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError):
        raise refusal from None
    if not _is_sound(fit):
        raise refusal
    return fit


def read_stored_fit(path: Path) -> Fit:
    """Read what the fit stage wrote. It needs no check, which spares a job pydantic's import, about 0.3 s."""
    content = json.loads(path.read_bytes())
    del content["format_version"]
    content["columns"] = {name: Scaling(**scaling) for name, scaling in content["columns"].items()}
    content |= {key: tuple(value) for key, value in content.items() if isinstance(value, list)}
    return Fit(**content)


def saved_axes(borrowed: Sequence[Path]) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
    """Return the latitudes and longitudes of the saved normalizer that a job borrows, if it borrows one."""
    return read_fit(borrowed[0]).axes if borrowed else None


def _is_sound(fit: Fit) -> bool:
    scales = [fit.target_scale, *(each.scale for each in fit.columns.values())]
    numbers = [*scales, *(each.center for each in fit.columns.values()), *fit.latitude, *fit.longitude]
    return (
        1 <= fit.target_count <= len(fit.channels)
        and all(axis and list(axis) == sorted(set(axis)) for axis in (fit.latitude, fit.longitude))
        and min(scales) > 0
        and all(map(math.isfinite, numbers))
        and set(fit.transform) <= set(fit.measured)
        and bool(fit.maps_checksum) == bool(fit.mask or fit.anomalies)
    )
