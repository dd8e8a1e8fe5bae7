"""What the listing of a folder, a zip or a tar holds, before any content is read."""

import lzma
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from isal import igzip_lib

from datakiln.core.errors import DataError

CHUNK_BYTES = 1 << 20

# What the decompressors raise on damaged data. Their `OSError`, unlike that of a failing disk, has no `errno`.
DECOMPRESSION_ERRORS: tuple[type[Exception], ...] = (EOFError, OSError, lzma.LZMAError, cast(Any, igzip_lib.IsalError))

DOWNLOAD_AGAIN = "Download it again, or copy it again."


@dataclass(slots=True, eq=False)
class Listed:
    """A file, folder or link that a source holds, as its listing describes it."""

    source: Path
    """The folder, zip or tar that holds it."""
    name: str
    """Its path as that source spells it, which has not been checked yet."""

    def error(self, problem: str, remedy: str) -> DataError:
        """Return an error that names the source and the member. `problem` is the rest of that sentence."""
        return DataError(f"{self.source}: the member {self.name!r} {problem}.\n{remedy}")


@dataclass(slots=True, eq=False)
class ListedFolder(Listed):
    """A folder. A listing need not name the folders that hold something."""


@dataclass(slots=True, eq=False)
class ListedSymlink(Listed):
    """A symbolic link in a zip or a tar."""

    target: str
    """The path that it leads to, relative to the folder that holds the link."""


@dataclass(slots=True, eq=False)
class ListedHardLink(Listed):
    """A hard link in a tar: a second name for a member, without a second copy of its content."""

    target: str
    """The name of an earlier member of the same tar."""


@dataclass(slots=True, eq=False)
class Unpackable(Listed):
    """A member that cannot be packed, such as a device. It is an error unless the patterns leave it out."""

    problem: str
    remedy: str


@dataclass(slots=True, eq=False)
class ListedRegularFile(Listed, ABC):
    """A regular file. Each format of source has a subclass that knows how to read it."""

    size: int
    """Its size in bytes when unpacked."""
    position: int
    """Where it lies in its source. Files are read in this order, since a compressed tar cannot be read in another."""

    @abstractmethod
    def open_source(self) -> AbstractContextManager[Any]:
        """Open the source, once for all of its files."""

    @abstractmethod
    def chunks(self, opened: Any) -> Iterator[bytes]:
        """Yield exactly `size` bytes, at most `CHUNK_BYTES` at a time. `opened` is what `open_source` gave."""


def read_chunks(stream: Any, size: int) -> Iterator[bytes]:
    """Yield the next `size` bytes of a binary stream in chunks. Raises `EOFError` if it has fewer."""
    while size:
        if not (chunk := stream.read(min(size, CHUNK_BYTES))):
            raise EOFError
        size -= len(chunk)
        yield chunk
