"""What planning is asked, and what it answers. The answer is cached, so a run with nothing to do works out nothing."""

from dataclasses import dataclass

from datakiln.grid.format import TimeStep
from datakiln.grid.formats.detection import Format
from datakiln.grid.source_settings import GridChoice, SourceSettings
from datakiln.grid.stages.load.blocks import BlockLayout
from datakiln.grid.stages.load.options import Schedule, SourceRecipe


@dataclass(frozen=True)
class LoadRequest:
    """The settings that decide what is loaded."""

    sources: dict[str, SourceSettings]
    """With the dataset's defaults filled in. The setting `source` is one source with an empty name."""
    grid: GridChoice | None
    time_step: TimeStep
    saved_axes: tuple[tuple[float, ...], tuple[float, ...]] | None
    """The latitudes and longitudes of a saved normalizer."""
    keeps_axes_as_found: bool
    """Whether `source` leaves absent parallels and meridians out of its axes."""
    used: tuple[str, ...] | None
    """The loaded channels that the other settings name, if they name all that the dataset uses."""
    chooses_channels: bool
    """Whether `columns` or a saved normalizer chooses the channels, so that an unusable variable need be no error."""


@dataclass(frozen=True)
class PlannedPart:
    """One load job: its files, and which of their records go where."""

    periods: tuple[str, ...]
    """The years or months that it covers, in order, or `undated`."""
    files: tuple[str, ...]
    schedules: tuple[Schedule, ...] = ()
    file_times: tuple[int | None, ...] = ()


@dataclass(frozen=True)
class PlannedSource:
    """One source's recipe, and the jobs among which it is divided."""

    recipe: SourceRecipe
    parts: tuple[PlannedPart, ...]
    coverage: tuple[tuple[int, int], ...]
    """The runs of the dataset's steps, [start, stop), that have records. Empty if it is static or a climatology."""
    formats: tuple[Format, ...]
    cells: int
    """Of the largest map that a job holds."""


@dataclass(frozen=True)
class PlannedLoads:
    """All loads of a dataset, and the grid, channels and steps of what they write."""

    layout: BlockLayout
    span: tuple[int, int]
    """The dataset's first step, and the one after its last."""
    sources: tuple[PlannedSource, ...]
