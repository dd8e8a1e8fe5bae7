"""What a load job is told. Planning has settled which record goes where, so a job only decodes, combines and writes."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from datakiln.core.sources import FileState, Source
from datakiln.grid.format import Aggregation, RegridMethod
from datakiln.grid.format import TimeStep
from datakiln.grid.sources.contents import CurvilinearGrid, RectilinearGrid

Timing = Literal["dated", "points", "static", "climatology"]

CELLS_AT_ONCE = 1 << 22
"""A job works on as many channels at a time as have this many cells together, and reads its files again for more."""


@dataclass(frozen=True)
class Operand:
    """A variable that an expression uses, at the chosen value of each dimension that `select` names."""

    name: str
    """As the expression spells it. Files may spell it in another letter case."""
    levels: tuple[tuple[str, float | str], ...] = ()


@dataclass(frozen=True)
class ChannelRecipe:
    """How one channel is made."""

    name: str
    expression: str
    operands: tuple[Operand, ...]
    """Those of `expression`, and then those of the source's `where`."""
    timing: Timing
    time_step: TimeStep
    """That of its blocks: the dataset's, or a longer one if a record holds for several steps."""
    calendar: str
    grid: int | None = None
    """The position in `SourceRecipe.grids` of the grid that its maps are combined on; None for a series or points."""


@dataclass(frozen=True)
class SourceRecipe:
    """What all parts of one source have in common. It does not change when files are added."""

    name: str
    """Empty under the setting `source`."""
    channels: tuple[ChannelRecipe, ...]
    grids: tuple[RectilinearGrid | CurvilinearGrid, ...]
    target: RectilinearGrid
    where: str | None
    aggregate: Aggregation | None
    regrid: RegridMethod | None
    min_cell_coverage: float
    points: bool
    shift_seconds: int
    valid_range: bool
    coordinates: dict[str, str]
    missing_values: tuple[float, ...]


@dataclass(frozen=True)
class Schedule:
    """The records that make some channels in one period. Each innermost tuple has an item for each record and step."""

    period: str
    """The name of the blocks: `2013`, `2013-07` or `undated`."""
    channels: tuple[int, ...]
    """Positions in `SourceRecipe.channels`. They have equally many operands, which lie in the same records."""
    steps: tuple[int, ...]
    """Ascending, in the time step of the channels' blocks."""
    weights: tuple[float, ...]
    files: tuple[tuple[int, ...], ...]
    """For each operand, positions among the part's files."""
    records: tuple[tuple[int, ...], ...]
    """For each operand, positions in those files."""


@dataclass(frozen=True)
class LoadOptions:
    """The work of one load job."""

    recipe: SourceRecipe
    periods: tuple[str, ...]
    """The years or months that it covers, or `undated`."""
    schedules: tuple[Schedule, ...] = ()
    """Empty for points, which are placed one by one."""
    file_times: tuple[int | None, ...] = ()
    """For each file of points, the time that its name gives, if it has none of its own."""


@dataclass(frozen=True)
class FileSet(Source):
    """The files of one part, as one source, since a key for each of 15,000 files would slow every run."""

    files: tuple[str, ...]
    """Their paths inside the folder `path`. One that is a folder itself is a Zarr store."""

    def states(self) -> Iterator[FileState]:
        for name in self.files:
            yield from file_states(f"{self.path}/{name}", name)


def file_states(path: str, name: str) -> Iterator[FileState]:
    """Yield the state of a file, or of every file in a folder, under `name`."""
    if not os.path.isdir(path):
        yield FileState.of(name, os.stat(path))
        return
    for inner in sorted(os.listdir(path)):
        yield from file_states(f"{path}/{inner}", f"{name}/{inner}")


def paths_of(sources: Sequence[Source]) -> list[Path]:
    """Return a part's files, in the order that its schedules number them."""
    return [each.path / name for each in sources for name in (each.files if isinstance(each, FileSet) else ("",))]
