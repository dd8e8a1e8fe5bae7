"""What the stages after the loads are told. A stage's options are in its key, so each holds only what it uses."""

from dataclasses import dataclass, field
from typing import Any

from datakiln.grid.channel import Channel
from datakiln.grid.grid import Grid
from datakiln.grid.leaks import Sampling
from datakiln.grid.normalizer import Fit
from datakiln.grid.timeline import Integers, Timeline

Interval = tuple[float, float]
Box = tuple[Interval | None, Interval | None]
"""The latitudes and the longitudes of a held-out region. None stands for all."""


@dataclass(frozen=True, eq=False)
class BlockInput:
    """The blocks that a stage reads, and the labels in them that it must not see."""

    grid: Grid
    timeline: Timeline
    """It holds the steps of the fit or the cube."""
    channels: tuple[Channel, ...]
    """The loaded channels."""
    coordinates: dict[str, str]
    """The `coordinates` setting, whose names also stand for the coordinate channels."""
    holdout: tuple[Box, ...] = ()
    held_out_channels: frozenset[str] = frozenset()
    """The targets, and all channels that could tell of their labels. They are missing in the boxes of `holdout`."""
    hidden_steps: dict[str, Integers] = field(default_factory=dict)
    """For such channels, the steps at which they would tell `train` of another split's labels."""


@dataclass(frozen=True, eq=False)
class FitOptions:
    """A new fit."""

    blocks: BlockInput
    steps: Integers
    """The steps that it sees."""
    draft: Fit
    """All that is known without values. Its `columns` name the channels to normalize."""
    has_tendencies: bool = False
    split: str = "train"


@dataclass(frozen=True, eq=False)
class SavedFitOptions:
    """What the config says beside a saved normalizer, and which must agree with it."""

    grid: Grid
    channels: tuple[Channel, ...]
    coordinates: dict[str, str]
    settings: dict[str, Any]
    """Those settings that a normalizer decides, and that the config gives all the same."""


@dataclass(frozen=True, eq=False)
class CubeOptions:
    """One split's cube."""

    blocks: BlockInput
    own_steps: Integers
    """The split's own steps. The cube also has those between them, and the earlier ones that their windows need."""
    first_label: int
    """The position in the cube of the first step that lies in the split and has a whole window before it."""
    is_time_first: bool = False
    last_with_data: int | None = None
    """The dataset's last step, if the cube goes on past it, for a forecast of the future."""


@dataclass(frozen=True)
class IndexOptions:
    """The settings that decide which patches a split has, and what a sample holds."""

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
    forcings: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class CheckOptions:
    """What the last look at a dataset needs, before anything is published."""

    channels: tuple[Channel, ...]
    coordinates: dict[str, str]
    timeline: Timeline
    """It holds the steps from the first cube's first to the last one's last."""
    allowed: tuple[str, ...]
    found_in_planning: tuple[tuple[str, str | None], ...]
    """Problems that are refused only here, so that one refusal names all. Each comes with its name for `allow`."""
    saved_sampling: Sampling | None
    """With a saved normalizer, whose channels are known only once it is built: what decides whether they leak."""


@dataclass(frozen=True)
class ReportDetails:
    """What the report shows of the sources."""

    channels: tuple[Channel, ...]
    coverage: dict[str, tuple[tuple[int, int], ...]]
    """For each source with dates, the runs of steps [start, stop) that have records."""
