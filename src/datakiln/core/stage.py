"""How a kind describes the work for one dataset: a list of stages."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Generic, Self, TypeVar

from datakiln.core.sources import Source

if TYPE_CHECKING:
    from datakiln.core.settings import DatasetSettings

# The speed of reading and writing that estimates of time assume: that of a busy shared file system.
SLOW_BYTES_PER_MINUTE = 1e9

S = TypeVar("S", bound="DatasetSettings")


@dataclass(frozen=True)
class Dataset(Generic[S]):
    """One dataset of the config, as a kind's `plan` is given it."""

    name: str
    settings: S
    cache: Path
    """A folder in the store where planning may keep what is slow to work out. It may be absent, or read-only."""
    code_key: Callable[[str, Sequence[str]], str]
    """Given a module's dotted name and some distributions, returns a key that changes with their code."""
    publisher_of: Callable[[Path], "DatasetSettings | None"]
    """Returns the settings of the config's dataset that publishes this file, built or not, if there is one."""
    published: frozenset[str] = frozenset()
    """The names of the files that were last published for it."""
    own_folders: tuple[Path, ...] = ()
    """Where a run writes. A source that contains them must pass over them."""


@dataclass(frozen=True)
class Cost:
    """The memory and time that a stage asks of a cluster at its first attempt."""

    mem_mb: int = 1000
    minutes: int = 10

    @classmethod
    def of(cls, *, memory: float = 0, traffic: float = 0) -> Self:
        """Estimate a cost from the bytes that a job holds besides its libraries, and those that it reads and writes."""
        return cls(max(cls.mem_mb, 400 + int(memory / 1e6)), cls.minutes + int(traffic / SLOW_BYTES_PER_MINUTE))


@dataclass(frozen=True)
class Workload:
    """What a cost is estimated from. The totals cover the sources of the stage and of all stages before it."""

    files: int
    size: int
    """The bytes of those files."""
    threads: int
    inputs: Mapping[str, Path]
    """The folders of the stages that it needs, by label. In a dry run, those not built yet are absent."""


@dataclass(frozen=True)
class StagePart:
    """One of the jobs among which a stage's work is divided, such as one year of one source."""

    group: str
    """What it is a part of, such as a source or a split. It follows the rule for a dataset's name."""
    name: str
    """What tells it from the group's other parts, such as `2013`. It follows the same rule."""
    unit: str = "part"
    """What a line of progress calls one such part, as in "3/4 years"."""


@dataclass(frozen=True, eq=False)
class Stage:
    """One job's worth of work. The rule `<kind>_<name>` runs it, through the script of that name.

    The script sees `options`, `sources` and the files of `needs`, and nothing else of the config. These and its code
    make its key, so no setting can change a result without changing the key.
    """

    name: str
    options: object = None
    """The settings that it uses, as a frozen dataclass of plain values and NumPy arrays. A mapping's order counts."""
    split: str | None = None
    sources: tuple[Source, ...] = ()
    needs: tuple["Stage", ...] = ()
    publishes: Mapping[str, str] = field(default_factory=dict)
    """From a published name to the file of this stage that appears under it. Not in the key."""
    borrowed: tuple[Path, ...] = ()
    """Small files from outside the dataset, such as a saved normalizer, which the script finds in `Job.borrowed`.

    Their contents are in the key. Where another dataset publishes one, this stage waits for the stage that makes it.
    """
    libraries: tuple[str, ...] = ()
    """The distributions, such as decoders, whose version can show in the result and so belongs in the key."""
    modules: tuple[str, ...] = ()
    """The modules that the script imports by a name known only at run time, so that their code is in the key too."""
    checksums_sources: bool = False
    """Whether the script works out its sources' checksums as it reads, and gives them to `Job.note_checksum`."""
    cost: Callable[[Workload], Cost] = lambda _: Cost()
    product: str = ""
    """What `datakiln status` calls its result, such as "HDF5 file", where `name` is no noun for it."""
    part: StagePart | None = None
    reads: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By the label of a need, glob patterns of those of its files that the script reads. By default it reads all.

    If these files, the code, the options and the sources equal those of a stored entry, nothing is computed.
    """

    @property
    def label(self) -> str:
        """What tells it from the dataset's other stages, such as `scan`, `cube-train` or `load-sst-2013`."""
        part = (self.part.group, self.part.name) if self.part else ()
        return "-".join(filter(None, (self.name, self.split, *part)))
