"""Job files: what planning tells a job, so that the job reads no config and plans nothing."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datakiln.core.cache import unpickle_values
from datakiln.core.errors import DataError
from datakiln.core.source_checksums import Share
from datakiln.pipeline.store.datasets import DatasetStore
from datakiln.pipeline.store.entries import Entry
from datakiln.pipeline.store.known_sources import Stamp


@dataclass(frozen=True)
class NeededEntry:
    """The entry of a stage that a job needs."""

    entry: Entry
    reads: tuple[str, ...]
    """Glob patterns of those of its files that the job reads."""
    publishes: Mapping[str, str]
    """From a published name to the file of the entry that appears under it."""


@dataclass(frozen=True)
class BorrowedFile:
    """A file that a job borrows: either one of another dataset's entry, or one with a known checksum, or none."""

    path: Path
    maker: Entry | None
    """The other dataset's entry that holds it."""
    checksum: str | None
    """Its checksum at planning, if it has no maker and exists."""


@dataclass(frozen=True)
class ExpectedSource:
    """How one of a job's sources looked when the job was planned."""

    stamp: Stamp
    key: str
    share: Share | None
    """The share of its checksum that this job is to work out, if the store lacks it."""


@dataclass(frozen=True)
class StageJob:
    """The work of one stage. The fields that `Stage` has too mean the same."""

    store: DatasetStore
    entry: Entry
    rule: str
    """`<kind>_<stage>`, which is also the name of the script."""
    split: str | None
    libraries: tuple[str, ...]
    modules: tuple[str, ...]
    checksums_sources: bool
    code_key: str
    recipe_key: str
    needs: tuple[NeededEntry, ...]
    borrowed: tuple[BorrowedFile, ...]
    sources: tuple[ExpectedSource, ...]
    published_files: tuple[str, ...]
    """The files that the script must write."""
    is_forced: bool
    """Whether the user asked for it to be computed, even if the store has the same result."""
    options_and_sources: bytes
    """These are pickled apart, as reading them imports the kind's modules, which a job that only links is spared."""

    @property
    def is_report(self) -> bool:
        """Whether this is the stage that writes report.html."""
        return self.rule.endswith("_report")


def write_job_file(path: Path, content: object) -> None:
    """Write a job file. It lasts only until its dataset is published, so it is not synced."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".error").unlink(missing_ok=True)
    pickled = pickle.dumps(content)
    # A job that is starting may be reading the file, which the run that submitted it writes only once.
    if not path.exists() or path.read_bytes() != pickled:
        path.write_bytes(pickled)


def read_job_file(path: Path) -> Any:
    """Return what `write_job_file` wrote. Raises `DataError` if the file is gone or damaged."""
    try:
        return unpickle_values(path.read_bytes())
    except (FileNotFoundError, EOFError, pickle.UnpicklingError):
        raise DataError(f"{path} was removed or damaged during the run.\nRun `snakemake` again.") from None
