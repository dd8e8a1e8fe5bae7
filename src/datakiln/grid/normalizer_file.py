"""`normalizer.json`: the fit as plain numbers, with all that is needed to prepare new data alike."""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from datakiln.core.errors import DataError
from datakiln.core.manifest import FORMAT_VERSION, check_format_version
from datakiln.grid.format import TimeStep

MAX_NORMALIZER_BYTES = 20_000_000


@dataclass(frozen=True)
class Scaling:
    """A value becomes `(value - center) / scale`."""

    center: float
    scale: float


@dataclass(frozen=True)
class Fit:
    channels: tuple[str, ...]
    """The target is last."""
    scaler: Literal["robust", "standard", "minmax"]
    columns: dict[str, Scaling]
    counts: dict[str, int]
    """How many values of each channel the fit saw."""
    period: tuple[str, str]
    target_scale: float
    target_upper: float | None
    legacy: bool
    time_step: TimeStep
    coordinate_channels: Literal["values", "indices"]
    latitude: tuple[float, ...]
    longitude: tuple[float, ...]

    @property
    def target(self) -> str:
        return self.channels[-1]


def write_fit(fit: Fit, path: Path) -> None:
    path.write_text(json.dumps({"format_version": FORMAT_VERSION, **asdict(fit)}, indent=2) + "\n", encoding="ascii")


def read_fit(path: Path) -> Fit:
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
    scales = [fit.target_scale, *(each.scale for each in fit.columns.values())]
    numbers = [*scales, *(each.center for each in fit.columns.values()), *fit.latitude, *fit.longitude]
    ascending = all(axis and list(axis) == sorted(set(axis)) for axis in (fit.latitude, fit.longitude))
    if not (fit.channels and ascending and min(scales) > 0 and all(map(math.isfinite, numbers))):
        raise refusal
    return fit
