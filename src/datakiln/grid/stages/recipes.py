"""What a load is told. The recipe of a period names nothing outside that period, so it stays when a source grows."""

from dataclasses import dataclass, field

from datakiln.grid.channel import Channel
from datakiln.grid.field import Field, ReadOptions
from datakiln.grid.format import Aggregation, RegridMethod
from datakiln.grid.formats.format import Format
from datakiln.grid.grid import Grid
from datakiln.grid.schedule import Schedule
from datakiln.grid.timeline import Integers


@dataclass(frozen=True)
class Variable:
    """One variable at one level, as a channel's expression or its source's `where` uses it."""

    name: str
    """As the expression spells it."""
    label: str
    """Its name in the files, with its level. This tells it from the source's other variables."""
    unit: str = ""
    """What the setting `units` converts it to."""
    is_timeless: bool = False
    """Whether one map of it serves for the records of many periods."""
    stated_reset: str = ""
    """For a running total whose files give no intervals, when the config says that it begins anew."""
    turned_from: tuple[str, str, int] | None = None
    """For a component that is turned: the names of those along the grid's x and y, and which of the two it is."""


@dataclass(frozen=True, eq=False)
class FieldsByFile:
    """A variable's field in each of a period's files. Thousands of daily files usually share one."""

    distinct: tuple[Field, ...]
    positions: Integers
    """For each file, a position in `distinct`; -1 if the file lacks the variable."""

    def in_file(self, file: int) -> Field | None:
        """Return the field in the period's file of that number, if it has one."""
        return self.distinct[self.positions[file]] if self.positions[file] >= 0 else None


@dataclass(frozen=True, eq=False)
class BlockRecipe:
    """How one channel is made in one period."""

    number: int
    """The channel's position among those of its source."""
    channel: Channel
    variables: tuple[Variable, ...]
    fields: tuple[FieldsByFile, ...]
    """One for each of `variables`."""
    schedule: Schedule
    """Its files are positions among the period's. Points are placed as they are read, so theirs has no rows."""
    grid: Grid | None
    """The grid on which its records are combined; None for a series or points."""
    aggregate: Aggregation | None


@dataclass(frozen=True, eq=False)
class Period:
    """The blocks of one source for a year, a month, or all time."""

    name: str
    formats: tuple[Format, ...]
    """The format of each of its files."""
    blocks: tuple[BlockRecipe, ...]
    file_times: tuple[int | None, ...] = ()
    """For points: the time that each file's name gives all its observations, if it does."""


@dataclass(frozen=True, eq=False)
class SourceRecipe:
    """The settings of a source that decide its blocks in every period."""

    target: Grid
    read_options: ReadOptions = field(default_factory=ReadOptions)
    where: str | None = None
    missing_values: tuple[float, ...] = ()
    regrid: RegridMethod | None = None
    min_cell_coverage: float = 0
    shift: int = 0
    """The seconds that are added to the times of points. A schedule has taken those of maps into account."""
    joins_tables: bool = False
    """Whether tables with records for one step each hold a part of its map, and do not compete."""


@dataclass(frozen=True, eq=False)
class LoadOptions:
    """One job's share of a source."""

    source: SourceRecipe
    periods: tuple[Period, ...]
    files: tuple[tuple[int, ...], ...]
    """For each period, the position of each of its files among the job's sources."""


@dataclass(frozen=True, eq=False)
class WeightsOptions:
    """A pair of grids whose regridding weights take long enough to deserve a job."""

    source: SourceRecipe
    grid: Grid
    format: Format
    field: Field
    """A field on that grid in the job's only file."""
