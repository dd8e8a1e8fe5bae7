"""What each stage is told of the settings. A stage's options are in its key, so each holds only what it uses."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from datakiln.grid.format import Scaler, TimeStep, Transform
from datakiln.grid.splits import Dates

if TYPE_CHECKING:
    from datakiln.grid.stages.load.blocks import BlockLayout

Interval = tuple[float, float]


@dataclass(frozen=True)
class ConvertOptions:
    """What converting tables to Arrow needs: the `coordinates` setting."""

    coordinates: dict[str, str]


@dataclass(frozen=True)
class ScanOptions:
    """What decides the axes that the scan finds."""

    coordinates: dict[str, str]
    time_step: TimeStep
    as_found: bool = False
    """Neither complete the axes nor bring the longitudes into one convention."""
    saved_axes: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    """The latitudes and longitudes of a saved normalizer, which the rows must lie on."""


@dataclass(frozen=True)
class RowInput:
    """Says that a stage reads the rows of scanned tables."""

    missing_values: tuple[float, ...]


@dataclass(frozen=True)
class BlockInput:
    """Says that a stage reads the blocks that loads wrote."""

    layout: "BlockLayout"
    steps: tuple[int, int]
    """The first step that it reads, and the one after its last."""
    coordinates: dict[str, str]
    """The `coordinates` setting, whose names also stand for the coordinate channels."""
    holdout: tuple[tuple[Interval | None, Interval | None], ...] = ()
    """The latitudes and the longitudes of each held-out box."""


@dataclass(frozen=True)
class ChannelOptions:
    """The settings that say which channels a cube has, with names spelled as in the config."""

    targets: tuple[str, ...]
    columns: tuple[str, ...] | None
    norm_columns: tuple[str, ...] | None
    derived: tuple[tuple[str, str], ...] = ()
    transform: tuple[tuple[str, Transform], ...] = ()
    mask: str | None = None


@dataclass(frozen=True)
class FitOptions:
    """The settings of a new fit. `dates` are those that it sees."""

    dates: Dates
    channels: ChannelOptions
    scaler: Scaler
    target_scale: float
    target_upper: float | None
    coordinate_channels: Literal["values", "indices"]
    legacy: bool


@dataclass(frozen=True)
class SavedFitOptions:
    """What the config asks for beside a saved normalizer, which must agree with it."""

    channels: ChannelOptions
    others: dict[str, Any]
    """Those of the other settings that a normalizer decides, and that the config gives."""
    coordinates: dict[str, str]
    is_forecast: bool
    has_holdout: bool


@dataclass(frozen=True)
class NormalizerOptions:
    """The options of the fit stage: whether it fits anew or takes over a saved fit, and what it reads."""

    fit: FitOptions | SavedFitOptions
    source: RowInput | BlockInput


@dataclass(frozen=True)
class SpanOptions:
    """What decides the time steps of a split's cube."""

    dates: Dates
    window: int
    first_lead: int = 0
    """The steps from a window's last one to its earliest label."""


@dataclass(frozen=True)
class RowCubeOptions:
    """A cube that is made from the rows of tables."""

    source: RowInput
    span: SpanOptions


@dataclass(frozen=True)
class BlockCubeOptions:
    """A cube that is made from blocks."""

    source: BlockInput
    first_label: int
    """The position in the cube of the first step that can be a label."""
    is_time_first: bool


@dataclass(frozen=True)
class CubeOptions:
    """The options of the cube stage."""

    cube: RowCubeOptions | BlockCubeOptions


@dataclass(frozen=True)
class IndexOptions:
    """The settings that decide which patches a split has."""

    window: int
    patch: tuple[int, int] | None
    """Rows and columns; None for whole maps."""
    stride: int | None
    """None for half of each side of the patch."""
    add_history_target: bool
    min_label_fraction: float | None
    by_labels: bool
    """Choose patches by their labels, as for `train`, and not by whether anything was observed."""
    leads: tuple[int, ...] = ()
    wrap: bool = False
    target_is_list: bool = False


@dataclass(frozen=True)
class ReportDetails:
    """What the report shows of a dataset that is built from blocks."""

    layout: "BlockLayout"
    coverage: dict[str, tuple[tuple[int, int], ...]]
    """For each source with dates, the runs of steps [start, stop) that have records."""
