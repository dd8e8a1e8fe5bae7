"""Lists and reads a tar, which may be compressed with gzip, bzip2 or xz.

A tar has no list of its members, so a compressed one is decompressed twice: to list it, and to copy its files.
"""

import bz2
import lzma
import tarfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, cast

from isal import igzip

from datakiln.archive.sources.find import FileFormat, file_format
from datakiln.archive.sources.listing import (
    CHUNK_BYTES,
    DECOMPRESSION_ERRORS,
    DOWNLOAD_AGAIN,
    Listed,
    ListedFolder,
    ListedHardLink,
    ListedRegularFile,
    ListedSymlink,
    Unpackable,
    read_chunks,
)
from datakiln.core.errors import DataError
from datakiln.core.progress import Progress
from datakiln.core.wording import size_text

# A member's long name and attributes are read whole. Real ones take a few kilobytes.
MAX_HEADER_BYTES = 16_000_000

_OPENERS: dict[FileFormat | None, Callable[[Path, str], Any]] = {
    "tar.gz": igzip.open,
    "tar.bz2": bz2.open,
    "tar.xz": lzma.open,
}
_DAMAGE_ERRORS: tuple[type[Exception], ...] = (*DECOMPRESSION_ERRORS, tarfile.TarError, ValueError, RecursionError)
_END_MARK = bytes(tarfile.BLOCKSIZE)
# Types of member that GNU tar writes with `--label` and with `--listed-incremental`.
_VOLUME_LABEL, _INCREMENTAL_FOLDER = b"V", b"D"


def list_tar(path: Path) -> Iterator[Listed]:
    """Yield each member, and then make sure that the tar ends as a whole one does."""
    last_name = ""
    progress = Progress(f"listing {path.name}:", None, "members")
    with _damage_explained(path, lambda: last_name), _open_decompressed(path) as stream:
        headers = _HeaderStream(path, stream)
        with tarfile.TarFile(fileobj=cast(BinaryIO, headers)) as tar:
            while member := tar.next():
                cast(Any, tar).members.clear()  # It would keep every header, at about 1 kB each.
                last_name = member.name
                progress.advance(1)
                if member.type != _VOLUME_LABEL:
                    yield _listed(path, member)
        # `tarfile` takes a missing or damaged header for the end. A compressed tar may lack its end mark, though,
        # since the compression has a mark and a checksum of its own.
        if headers.last_read != _END_MARK and (headers.last_read or file_format(path) == "tar"):
            raise EOFError if len(headers.last_read) < tarfile.BLOCKSIZE else tarfile.ReadError
        while rest := stream.read(CHUNK_BYTES):  # Reading to the end has that checksum verified.
            if b"ustar" in rest:
                raise DataError(
                    f"{path} has more members after an end mark, which follows {last_name!r}.\n"
                    f"If several tars were joined into it, list each under `source`. Otherwise: {DOWNLOAD_AGAIN}"
                )


def lone_compressed_file(path: Path) -> Iterator[bytes] | None:
    """Return the content of a file that is compressed and no tar, such as `sst.nc.gz`. For any other, return None."""

    def chunks() -> Iterator[bytes]:
        try:
            with _open_decompressed(path) as stream:
                yield from iter(lambda: stream.read(CHUNK_BYTES), b"")
        except DECOMPRESSION_ERRORS as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise DataError(f"{path} is cut short or damaged.\n{DOWNLOAD_AGAIN}") from None

    return chunks() if file_format(path) in _OPENERS and next(chunks(), b"")[257:262] != b"ustar" else None


@dataclass(slots=True, eq=False)
class _TarredFile(ListedRegularFile):
    """A regular file in a tar. Its `position` is the offset of its content in the decompressed tar."""

    extents: Sequence[tuple[int, int]] | None
    """For a sparse file, the offset and length of each stretch that is stored. Between them it holds zeros."""

    def open_source(self) -> BinaryIO:
        return _open_decompressed(self.source)

    def chunks(self, opened: BinaryIO) -> Iterator[bytes]:
        with _damage_explained(self.source, lambda: self.name):
            opened.seek(self.position)
            if self.extents is None:
                yield from read_chunks(opened, self.size)
                return
            end = 0
            for offset, length in [*(extent for extent in self.extents if extent[1]), (self.size, 0)]:
                if not end <= offset <= offset + length <= self.size:
                    raise tarfile.ReadError
                for start in range(end, offset, CHUNK_BYTES):
                    yield bytes(min(CHUNK_BYTES, offset - start))
                yield from read_chunks(opened, length)
                end = offset + length


class _HeaderStream:
    """What `tarfile` reads the headers from. It refuses a huge header, and keeps the last bytes that were read."""

    def __init__(self, path: Path, stream: BinaryIO) -> None:
        self._path, self._stream = path, stream
        self.seek, self.tell = stream.seek, stream.tell
        self.last_read = b""

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_HEADER_BYTES:
            limit = size_text(MAX_HEADER_BYTES)
            raise DataError(f"{self._path} is damaged: a member's header claims over {limit}.\n{DOWNLOAD_AGAIN}")
        self.last_read = self._stream.read(size)
        return self.last_read


def _open_decompressed(path: Path) -> BinaryIO:
    return cast(BinaryIO, _OPENERS.get(file_format(path), open)(path, "rb"))


def _listed(path: Path, member: tarfile.TarInfo) -> Listed:
    """Describe one header of the tar at `path` as a file, a folder, a link, or a member that cannot be packed."""
    if member.size < 0:
        raise tarfile.ReadError
    if member.isreg():
        return _TarredFile(path, member.name, member.size, member.offset_data, cast(Any, member.sparse))
    if member.type == _INCREMENTAL_FOLDER:  # `tarfile` takes the times in such a tar for a part of the names.
        raise DataError(f"{path} is an incremental backup.\nUnpack it with `tar`, and name that folder as the source.")
    if member.isdir():
        return ListedFolder(path, member.name)
    if member.issym():
        return ListedSymlink(path, member.name, member.linkname)
    if member.islnk():
        return ListedHardLink(path, member.name, member.linkname)
    what = "a pipe or a device" if member.isdev() else f"of the tar type {member.type.decode('latin-1')!r}"
    return Unpackable(path, member.name, f"is {what}, not a file", "Leave it out with `exclude`.")


@contextmanager
def _damage_explained(path: Path, last_name: Callable[[], str]) -> Iterator[None]:
    """Turn the errors of `tarfile` and of the decompressors into one that says how far the reading got."""
    try:
        yield
    except DataError:
        raise
    except _DAMAGE_ERRORS as error:
        if isinstance(error, OSError) and error.errno:
            raise
        if not last_name():
            raise DataError(
                f"{path} holds no tar, or is cut short or damaged at its start.\n"
                "If it should be a tar, download it again. Otherwise set `source` to the folder whose files to pack."
            ) from None
        if isinstance(error, EOFError) or "unexpected end" in str(error):
            problem = f"is cut short, in or after the member {last_name()!r}"
        else:
            problem = f"is damaged, which showed after reading as far as the member {last_name()!r}"
        raise DataError(f"{path} {problem}.\n{DOWNLOAD_AGAIN}") from None
