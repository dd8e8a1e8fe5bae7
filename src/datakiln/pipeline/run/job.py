"""What a stage's script is given."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from datakiln.core.reuse import Reuse
from datakiln.core.sources import Source

T = TypeVar("T")


@dataclass(frozen=True)
class Job(Generic[T]):
    """All that a stage's script sees. Everything here but `cache`, `out` and `threads` is in the stage's key."""

    dataset: str
    split: str | None
    options: T
    sources: tuple[Source, ...]
    inputs: Mapping[str, Path]
    """The folders of the stages that it needs, by label."""
    published: Mapping[str, Path]
    """The files of those stages, by the names that they are published under."""
    warnings: tuple[str, ...]
    """For a report, the warnings of those stages."""
    borrowed: tuple[Path, ...]
    """Where to read each of the stage's borrowed files. One that is absent is absent there."""
    cache: Path
    """The folder that planning had as `Dataset.cache`. What it left there may be gone."""
    out: Path
    """The empty folder to write in."""
    threads: int
    reuse: Reuse
    """Takes a piece of the work from an earlier job, if one has done it."""
    note_checksum: Callable[[Source, int], None]
    """Under `Stage.checksums_sources`, takes a source's checksum, as `core.source_checksums` defines it."""


current_job: ContextVar[Job[Any]] = ContextVar("current_job")


@contextmanager
def running_job(options_type: type[T]) -> Iterator[Job[T]]:
    """Yield the job that this script was started for, by workflow/scripts/run_stage.py."""
    job = current_job.get()
    if not isinstance(job.options, options_type):
        raise TypeError(f"the script expects {options_type.__name__}, not {type(job.options).__name__}")
    yield job
