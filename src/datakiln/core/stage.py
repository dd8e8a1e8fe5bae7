"""How a kind describes the work for one dataset: a list of stages."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, Self, TypeVar

from datakiln.core.settings import DatasetSettings
from datakiln.core.sources import Source

SLOW_BYTES_PER_MINUTE = 1e9

S = TypeVar("S", bound=DatasetSettings)


@dataclass(frozen=True)
class Dataset(Generic[S]):
    """What a kind's `plan` is given."""

    name: str
    settings: S
    published: frozenset[str] = frozenset()
    """The names of the files that were last published for it."""
    own_folders: tuple[Path, ...] = ()
    """Where a run writes. A source that contains them must pass over them."""


@dataclass(frozen=True)
class Cost:
    """What a stage asks of a cluster at its first attempt."""

    mem_mb: int = 1000
    minutes: int = 10

    @classmethod
    def of(cls, *, memory: float = 0, traffic: float = 0) -> Self:
        """From the bytes that a job holds besides its libraries, and those that it moves, at a busy cluster's pace."""
        return cls(max(cls.mem_mb, 400 + int(memory / 1e6)), cls.minutes + int(traffic / SLOW_BYTES_PER_MINUTE))


@dataclass(frozen=True)
class Workload:
    """What a cost is estimated from. The totals cover the sources of the stage and of all stages before it."""

    files: int
    size: int
    threads: int
    inputs: Mapping[str, Path]
    """The folders of the stages that it needs, by label. In a dry run, those not built yet are absent."""


@dataclass(frozen=True, eq=False)
class Stage:
    """One job's worth of work. The rule `<kind>_<name>` runs it, through the script of that name.

    The script sees `options`, `sources` and the files of `needs`, and nothing else of the config. These and its code
    make its key, so no setting can change a result without changing the key.
    """

    name: str
    options: object = None
    """A frozen dataclass of plain values: the slice of the settings that the stage uses, defaults resolved."""
    split: str | None = None
    sources: tuple[Source, ...] = ()
    needs: tuple["Stage", ...] = ()
    publishes: Mapping[str, str] = field(default_factory=dict)
    """From a published name to the file of this stage that appears under it. Not in the key."""
    borrowed: tuple[Path, ...] = ()
    """Files that `options` were read from, and that another dataset may publish."""
    libraries: tuple[str, ...] = ()
    """Distributions whose version belongs in the key."""
    cost: Callable[[Workload], Cost] = lambda _: Cost()
    product: str = ""
    """What `datakiln status` calls its result, such as "HDF5 file", where `name` is no noun for it."""

    @property
    def label(self) -> str:
        """What tells it from the dataset's other stages, such as `scan` or `cube-train`."""
        return self.name if self.split is None else f"{self.name}-{self.split}"
