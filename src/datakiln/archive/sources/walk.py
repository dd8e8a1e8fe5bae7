"""Lists a folder's files in the order that ffrecord packs them."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

from datakiln.archive.format import MAX_DEPTH
from datakiln.archive.sources.patterns import OR_EXCLUDE, Patterns
from datakiln.core.errors import DataError
from datakiln.core.sources import FileState, Source

Inode = tuple[int, int]
"""A device's number and an inode's, which identify a file whatever link leads to it."""


@dataclass(frozen=True)
class FolderSource(Source):
    """A folder to pack. Links in it are followed."""

    patterns: Patterns = field(default_factory=Patterns)
    outputs: tuple[Path, ...] = ()
    """The files and folders that datakiln writes. They are passed over wherever the walk meets them."""

    def states(self) -> Iterator[FileState]:
        """Yield the files and folders depth first, sorted together by name. A folder precedes what it holds."""
        return _FolderWalk(self).list_folder(str(self.path), "", tuple(_inodes([self.path])))


class _FolderWalk:
    """One pass over a `FolderSource`, which leaves out what its patterns exclude and what datakiln writes."""

    def __init__(self, source: FolderSource) -> None:
        self._patterns = source.patterns
        self._has_patterns = source.patterns != Patterns()
        self._outputs = _inodes(source.outputs)
        self._above_outputs = _inodes(parent for path in source.outputs for parent in path.resolve().parents)
        # Folders that were entered, but that are listed only once something in them is.
        self._pending_folders: list[FileState] = []

    def list_folder(self, path: str, prefix: str, ancestors: tuple[Inode, ...]) -> Iterator[FileState]:
        """Yield what the folder at `path` holds. Its path inside the archive is `prefix`."""
        with os.scandir(path) as listing:
            entries = sorted(listing, key=attrgetter("name"), reverse=True)
        while entries:
            entry = entries.pop()  # An entry caches its status, which is large, so each is dropped in turn.
            name = prefix + entry.name
            if self._has_patterns and self._is_left_out(entry, name):
                continue
            try:
                status = entry.stat()
            except OSError as error:
                raise _explain(error, entry) from None
            inode = status.st_dev, status.st_ino
            if inode in self._outputs:
                continue
            if stat.S_ISREG(status.st_mode):
                if self._pending_folders:
                    yield from self._take_pending_folders()
                yield FileState.of(name, status)
            elif stat.S_ISDIR(status.st_mode):
                yield from self._descend(entry.path, f"{name}/", ancestors, inode)
            else:
                raise DataError(f"{entry.path} is a pipe, a socket or a device, not a file.\nRemove it, {OR_EXCLUDE}")

    def _descend(self, path: str, name: str, ancestors: tuple[Inode, ...], inode: Inode) -> Iterator[FileState]:
        if inode in ancestors:
            raise DataError(f"{path} is a link loop: it leads to a folder that holds it.\nRemove it, {OR_EXCLUDE}")
        if len(ancestors) > MAX_DEPTH:
            raise DataError(f"{path} lies more than {MAX_DEPTH} folders deep.\nMove it up, {OR_EXCLUDE}")
        self._pending_folders.append(FileState(name))
        # A folder above the outputs may have been made by the run itself, which must not change the listing.
        if inode not in self._above_outputs and self._patterns.selects(name):
            yield from self._take_pending_folders()
        yield from self.list_folder(path, name, (*ancestors, inode))
        if self._pending_folders:
            self._pending_folders.pop()

    def _take_pending_folders(self) -> list[FileState]:
        folders, self._pending_folders = self._pending_folders, []
        return folders

    def _is_left_out(self, entry: os.DirEntry[str], name: str) -> bool:
        with suppress(OSError):
            if entry.is_dir():
                return self._patterns.excludes(f"{name}/")
        return not self._patterns.selects(name)


def changed_while_packing(path: str, how: str) -> DataError:
    """Return the error for a file that is not as it was listed. `how` is "changed" or "vanished"."""
    return DataError(f"{path} {how} while its folder was being packed.\nPack again once nothing writes to the folder.")


def _explain(error: OSError, entry: os.DirEntry[str]) -> Exception:
    """Return the error to raise for an entry whose status could not be read."""
    if error.errno == errno.ELOOP:
        return DataError(f"{entry.path} is a link loop.\nRemove it, {OR_EXCLUDE}")
    if error.errno not in (errno.ENOENT, errno.ENOTDIR):
        return error
    if entry.is_symlink():
        return DataError(f"{entry.path} is a broken link, to {os.readlink(entry.path)}.\nMend it, {OR_EXCLUDE}")
    return changed_while_packing(entry.path, "vanished")


def _inodes(paths: Iterable[Path]) -> set[Inode]:
    return {(status.st_dev, status.st_ino) for status in (path.stat() for path in paths if path.exists())}
