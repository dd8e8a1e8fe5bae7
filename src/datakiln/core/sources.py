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
    """One file of a dataset's source. A kind that reads a whole folder overrides `states`."""

    path: Path
    name: str
    """Its name in keys and manifests. It does not say where the source lies, so that a source can move."""

    def states(self) -> Iterator[FileState]:
        """The state of each file that is read, in an order that depends on the names alone."""
        status = self.path.stat()
        yield FileState("", status.st_size, status.st_mtime_ns)


def missing_source(problem: str) -> DataError:
    """The error for source files that are gone; `problem` says which."""
    return DataError(
        f"{problem}\nCorrect `source`, or restore the files. "
        "If you deleted them on purpose, set `frozen: true` to keep the published files as they are."
    )
