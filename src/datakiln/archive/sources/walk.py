"""A folder's files, in the order that ffrecord packs them."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from datakiln.archive.format import MAX_DEPTH
from datakiln.core.errors import DataError
from datakiln.core.sources import FileState, Source

Inode = tuple[int, int]

_OR_EXCLUDE = "or leave it out with `exclude`."


@dataclass(frozen=True)
class Folder(Source):
    include: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    skipped: tuple[Path, ...] = ()
    """Our own files and folders, which are passed over wherever the walk meets them."""

    def states(self) -> Iterator[FileState]:
        """Depth first, with each folder's files and folders sorted together. A folder precedes what it holds."""
        return _Walk(self).enter(str(self.path), "", tuple(_inodes([self.path])))


class _Walk:
    def __init__(self, folder: Folder) -> None:
        self._included = _matcher("include", folder.include) if folder.include else None
        self._excluded = _matcher("exclude", folder.exclude) if folder.exclude else None
        self._skipped = _inodes(folder.skipped)
        self._above_skipped = _inodes(parent for path in folder.skipped for parent in path.resolve().parents)
        self._unannounced: list[FileState] = []

    def enter(self, path: str, prefix: str, ancestors: tuple[Inode, ...]) -> Iterator[FileState]:
        with os.scandir(path) as listing:
            entries = sorted(listing, key=attrgetter("name"))
        entries.reverse()
        while entries:
            entry = entries.pop()  # An entry keeps its status, which is large, so let go of each in turn.
            name = prefix + entry.name
            if (self._included or self._excluded) and self._left_out(entry, name):
                continue
            try:
                status = entry.stat()
            except OSError as error:
                raise _explained(error, entry) from None
            inode = status.st_dev, status.st_ino
            if inode in self._skipped:
                continue
            if stat.S_ISREG(status.st_mode):
                if self._unannounced:
                    yield from self._announce()
                yield FileState(name, status.st_size, status.st_mtime_ns)
            elif stat.S_ISDIR(status.st_mode):
                yield from self._descend(entry.path, f"{name}/", ancestors, inode)
            else:
                raise DataError(f"{entry.path} is a pipe, a socket or a device, not a file.\nRemove it, {_OR_EXCLUDE}")

    def _descend(self, path: str, name: str, ancestors: tuple[Inode, ...], inode: Inode) -> Iterator[FileState]:
        if inode in ancestors:
            raise DataError(f"{path} is a link loop: it leads to a folder that holds it.\nRemove it, {_OR_EXCLUDE}")
        if len(ancestors) > MAX_DEPTH:
            raise DataError(f"{path} lies more than {MAX_DEPTH} folders deep.\nMove it up, {_OR_EXCLUDE}")
        # A folder that is not asked for, or that may exist only to hold ours, counts once something in it does.
        self._unannounced.append(FileState(name, 0, 0))
        if inode not in self._above_skipped and (not self._included or self._included(name)):
            yield from self._announce()
        yield from self.enter(path, name, (*ancestors, inode))
        del self._unannounced[-1:]

    def _announce(self) -> list[FileState]:
        folders, self._unannounced = self._unannounced, []
        return folders

    def _left_out(self, entry: os.DirEntry[str], name: str) -> bool:
        with suppress(OSError):
            if entry.is_dir():
                return bool(self._excluded and self._excluded(f"{name}/"))
        return bool((self._excluded and self._excluded(name)) or (self._included and not self._included(name)))


def _explained(error: OSError, entry: os.DirEntry[str]) -> Exception:
    if error.errno == errno.ELOOP:
        return DataError(f"{entry.path} is a link loop.\nRemove it, {_OR_EXCLUDE}")
    if error.errno not in (errno.ENOENT, errno.ENOTDIR):
        return error
    if entry.is_symlink():
        return DataError(f"{entry.path} is a broken link, to {os.readlink(entry.path)}.\nMend it, {_OR_EXCLUDE}")
    return unsteady(entry.path, "vanished")


def unsteady(path: str, how: str) -> DataError:
    return DataError(f"{path} {how} while its folder was being packed.\nPack again once nothing writes to the folder.")


def _inodes(paths: Iterable[Path]) -> set[Inode]:
    return {(status.st_dev, status.st_ino) for status in (path.stat() for path in paths if path.exists())}


def _matcher(setting: str, patterns: tuple[str, ...]) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec  # Most archives have no patterns, and every run imports this module.

    try:
        return GitIgnoreSpec.from_lines(
            pattern.removeprefix(".") if pattern[:2] == "./" else pattern for pattern in patterns
        ).match_file
    except ValueError as error:
        raise DataError(f"`{setting}`: {error}.\nWrite patterns as in a .gitignore file.") from None
