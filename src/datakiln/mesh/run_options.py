"""The settings that the stages of a solver's runs depend on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from datakiln.core.errors import DataError
from datakiln.mesh.format import Location

LAYOUT_FILE = "layout.json"
"""What comparing the runs hands to assembling: the kind, type and shape that each field has in every split."""
PARAMETERS_FILE = "parameters.json"
"""Each run's parameters from its path and from tables, by the run's name."""

# EnSight and others keep their times in float32.
TIME_ROUNDING = 2e-7


def parameters_of_split(split: str) -> str:
    """Return the name of the file that hands assembling the parameters of one split's runs."""
    return f"parameters-{split}.json"


@dataclass(frozen=True)
class FrameChoice:
    """Which frames of a run to keep, as the setting `times` says."""

    only_last: bool = False
    start: float = -math.inf
    end: float = math.inf
    every: int = 1

    @property
    def has_bounds(self) -> bool:
        """Whether the choice depends on the frames' times, and not only on their order."""
        return math.isfinite(self.start) or math.isfinite(self.end)

    def among(self, times: Sequence[float | None]) -> list[int]:
        """Return the numbers of the frames to keep. A frame without a time counts as its number."""
        marks = [number if time is None else time for number, time in enumerate(times)]
        start, end = self.start - TIME_ROUNDING * abs(self.start), self.end + TIME_ROUNDING * abs(self.end)
        within = [number for number, mark in enumerate(marks) if start <= mark <= end]
        if marks and not within:
            raise DataError(
                f"`times` keeps none of its frames, which run from {marks[0]:g} to {marks[-1]:g}.\n"
                "Widen `times`, or name the run in `exclude`."
            )
        return within[-1:] if self.only_last else within[:: self.every]


@dataclass(frozen=True)
class DecodeOptions:
    """All that decides a run's arrays, besides its files."""

    fields: tuple[tuple[str, tuple[str, ...]], ...] | None = None
    """Each field's name, with the source's fields that are its components. None keeps all, under their own names."""
    dimensions: int = 3
    node_types: tuple[tuple[str, int], ...] = ()
    """Names or patterns of boundaries, each with the type of its nodes. Later entries win."""
    cell_type: str | None = None
    """The type of the cells of an `.npz` or `.h5` file, if the settings name it."""
    times: FrameChoice | None = None
    """None leaves the choice to the format: a steady solver's last iteration, and otherwise all frames."""
    location: Location = "nodes"
    regions: tuple[str, ...] = ()
    derived: tuple[str, ...] = ()
    geometry_parts: tuple[str, ...] = ()
    """Names or patterns of the boundaries that `distance` is measured to, unless each run has a file for that."""
    geometry_file: str = ""
    """That file's name as the settings spell it, which tells it from the run's other files."""

    @property
    def frames(self) -> FrameChoice:
        """The frames to keep of a run that is not known to be steady."""
        return self.times or FrameChoice()

    @property
    def wanted(self) -> set[str] | None:
        """The names of the source's fields that may be needed, or None for all. `U.x` needs `U`."""
        if self.fields is None:
            return None
        sources = {source for _, components in self.fields for source in components}
        return sources | {source.rpartition(".")[0] for source in sources if "." in source}


@dataclass(frozen=True)
class CompareOptions:
    """Which decoded runs to compare, and what they must offer."""

    splits: tuple[tuple[str, tuple[str, ...]], ...]
    """Each split, with the labels of the stages that decoded its runs."""
    boundaries: tuple[str, ...]
    """The names and patterns of `node_types`."""
    memmap: bool
    """Whether the runs must fit the `memmap` export."""
    allow: tuple[str, ...]


@dataclass(frozen=True)
class AssembleOptions:
    """How to store a split's runs."""

    tiled: bool
    """Whether to store a static field once for each frame."""
    gzip: bool
    """Whether to compress what is written."""


@dataclass(frozen=True)
class RunLabel:
    """What a run's row in a table of parameters is found by."""

    name: str
    placeholders: tuple[tuple[str, str], ...]
    """What each `{name}` in `source` stands for in this run."""
    path: tuple[str, ...]
    """The folders and the file that tell it from the other runs."""


@dataclass(frozen=True)
class ParameterFiles:
    """One entry of the setting `parameters`. Its files are the stage's next sources: a table, or one for each run."""

    key: tuple[str, ...] | None
    """The columns of a table that name the run. None means a file for each run."""
    columns: tuple[str, ...] | None
    """The columns to keep. None keeps all that hold numbers."""
    files: tuple[int, ...]
    """Its place among the stage's sources; for a file for each run, one for each run."""


@dataclass(frozen=True)
class ParameterOptions:
    """Where the runs' parameters are found."""

    runs: tuple[RunLabel, ...]
    entries: tuple[ParameterFiles, ...]
