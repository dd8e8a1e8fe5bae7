"""What each stage is told of the settings."""

from dataclasses import dataclass
from typing import Literal

from datakiln.grid.format import TimeStep
from datakiln.grid.normalizer_file import Fit


@dataclass(frozen=True)
class ConvertOptions:
    coordinates: dict[str, str]


@dataclass(frozen=True)
class ScanOptions:
    coordinates: dict[str, str]
    time_step: TimeStep
    as_found: bool = False
    """Neither complete the axes nor bring the longitudes into one convention."""
    saved_axes: tuple[tuple[float, ...], tuple[float, ...]] | None = None


@dataclass(frozen=True)
class FitOptions:
    years: tuple[int, int]
    target: str
    columns: tuple[str, ...] | None
    norm_columns: tuple[str, ...] | None
    scaler: Literal["robust", "standard", "minmax"]
    target_scale: float | None
    """None lets the target's mean decide, as `legacy` does."""
    target_upper: float | None
    missing_values: tuple[float, ...]
    coordinate_channels: Literal["values", "indices"]
    legacy: bool


@dataclass(frozen=True)
class NormalizerOptions:
    fit: FitOptions | Fit
    """How to fit, or the saved fit that takes its place."""


@dataclass(frozen=True)
class CubeOptions:
    years: tuple[int, int]
    window: int
    missing_values: tuple[float, ...]


@dataclass(frozen=True)
class IndexOptions:
    window: int
    patch: int
    stride: int
    add_history_target: bool
    min_label_fraction: float | None
    by_labels: bool
    """Choose patches by their labels, as for `train`, and not by whether anything was observed."""
