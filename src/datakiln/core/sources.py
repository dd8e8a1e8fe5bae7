"""What a stage reads from outside the store."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from datakiln.core.errors import DataError


class FileState(NamedTuple):
    """What tells one version of a source's file from another without reading it."""

    name: str
    """The path inside the source; empty where the source is the file itself. A folder's name ends in a slash."""
    size: int
    mtime_ns: int


@dataclass(frozen=True)
class Source:
    """One file that a stage reads. A subclass that stands for several files overrides `states`."""

    path: Path
    name: str
    """Its name in keys and manifests. It does not say where the source lies, so that a source can move."""

    def states(self) -> Iterator[FileState]:
        """Yield the state of each file that is read, as the disk has it now, in an order that the names decide.

        Each file lies at `path / state.name`.
        """
        status = self.path.stat()
        yield FileState("", status.st_size, status.st_mtime_ns)


def missing_source(problem: str) -> DataError:
    """Return the error for source files that are gone; `problem` says which."""
    return DataError(
        f"{problem}\nCorrect the path, or restore the files. "
        "If you deleted them on purpose, set `frozen: true` to keep the published files as they are."
    )
