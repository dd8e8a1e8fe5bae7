"""The iopath handler of `ffrecord://` paths, through which detectron2 reads an archive."""

import io
import os
import posixpath
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from iopath.common.file_io import PathHandler

from datakiln.archive.read.archive import Archive
from datakiln.archive.read.extract import cached_path
from datakiln.archive.read.reader import PathName
from datakiln.archive.read.tree import Tree, find, find_folder, find_member, not_in_archive, read_only

SCHEME = "ffrecord://"
# What `pathlib.Path` and `os.path.normpath` make of it.
NORMALIZED_SCHEME = "ffrecord:/"


@dataclass(frozen=True)
class _Mount:
    """One archive among those that a handler serves."""

    archive: Archive
    prefix: str
    """Where its root appears: empty, or a path that ends in a slash."""
    local_prefix: str
    """The folder on disk that stands in for `ffrecord://` where no archive holds a path."""


class _Found(NamedTuple):
    """A file or folder that an archive holds, with its path there and its entry in the archive's tree."""

    archive: Archive
    path: str
    entry: Tree | int


class FFRecordHandler(PathHandler):  # type: ignore[misc]
    """Serves the archive's members, read-only, as `ffrecord://<ffr_prefix>/<member>`.

    A path that no archive holds stands for the same path under `local_prefix`, on disk.
    """

    PREFIX = SCHEME

    def __init__(
        self, ffr_file: PathName, ffr_prefix: PathName | None = None, local_prefix: PathName | None = "datasets"
    ) -> None:
        super().__init__()
        name = _name_of(ffr_prefix or "")
        self._mounts = [_Mount(Archive(ffr_file), _as_prefix(name), os.fspath(local_prefix or ""))]

    def log_event(self, *_: Any, **__: Any) -> None:
        """iopath 0.1.9 prints a traceback for each call unless this is overridden."""

    def _get_supported_prefixes(self) -> list[str]:
        return [SCHEME, NORMALIZED_SCHEME]

    def _open(
        self,
        path: str,
        mode: str = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        **_: Any,
    ) -> IO[Any]:
        if set(mode) - set("rbt"):
            raise read_only(path)
        if not (held := self._in_archive(path)):
            return open(self._on_disk(path), mode, buffering, encoding, errors, newline)
        archive, member, _entry = held
        content = io.BytesIO(archive.records.read_bytes(find_member(archive.tree, member)))
        file = io.BufferedReader(content)
        return file if "b" in mode else io.TextIOWrapper(file, encoding or "utf-8", errors, newline)

    def _get_local_path(self, path: str, **_: Any) -> str:
        held = self._in_archive(path)
        return str(cached_path(held.archive, held.path)) if held else self._on_disk(path)

    def _exists(self, path: str, **_: Any) -> bool:
        return self._isfile(path) or self._isdir(path)

    def _isfile(self, path: str, **_: Any) -> bool:
        if held := self._in_archive(path):
            return isinstance(held.entry, int)
        return any(map(os.path.isfile, self._local_paths(path)))

    def _isdir(self, path: str, **_: Any) -> bool:
        if held := self._in_archive(path):
            return isinstance(held.entry, dict)
        return bool(self._mounts_below(path)) or any(map(os.path.isdir, self._local_paths(path)))

    def _ls(self, path: str, **_: Any) -> list[str]:
        names = self._mounts_below(path)
        if held := self._in_archive(path):
            names += find_folder(held.archive.tree, held.path)
        elif not names or any(map(os.path.isdir, self._local_paths(path))):
            names += os.listdir(self._on_disk(path))
        return sorted(set(names))

    def _copy(self, src_path: str, dst_path: str, *_: Any, **__: Any) -> bool:
        """iopath calls this only for a copy into the archive. It copies out through `_get_local_path`."""
        raise read_only(dst_path)

    def _copy_from_local(self, local_path: str, dst_path: str, *_: Any, **__: Any) -> None:
        raise read_only(dst_path)

    def _mkdirs(self, path: str, **_: Any) -> None:
        raise read_only(path)

    def _rm(self, path: str, **_: Any) -> None:
        raise read_only(path)

    def _in_archive(self, path: str) -> _Found | None:
        """Look `path` up in the archives, those with the longest prefixes first."""
        name = _name_of(path)
        for mount in self._mounts:
            member = name[len(mount.prefix) :]
            if f"{name}/".startswith(mount.prefix) and (entry := find(mount.archive.tree, member)) is not None:
                return _Found(mount.archive, member, entry)
        return None

    def _mounts_below(self, path: str) -> list[str]:
        """Return the folders in `path` that lead to archives: `voc` in the root, given the prefix `voc/2007`."""
        name = _name_of(path)
        above = _as_prefix(name)
        rests = (mount.prefix[len(above) :] for mount in self._mounts if mount.prefix.startswith(above))
        return [rest.partition("/")[0] for rest in rests if rest]

    def _local_paths(self, path: str) -> list[str]:
        """Return the places on disk that stand in for `path`: one under each archive's local prefix."""
        return [os.path.join(mount.local_prefix, _name_of(path)) for mount in self._mounts]

    def _on_disk(self, path: str) -> str:
        """Return the first of `_local_paths` that exists. Raises `FileNotFoundError` if none does."""
        for local in filter(os.path.exists, self._local_paths(path)):
            return local
        raise not_in_archive(path)


def archive_of(handler: FFRecordHandler) -> Archive:
    """Return the archive of a handler into which no other has been merged."""
    [mount] = handler._mounts
    return mount.archive


def merge_handlers(handler: FFRecordHandler, new: FFRecordHandler) -> None:
    """Let `handler` also serve what `new` does, since a path manager keeps one handler for a scheme."""
    [mount] = new._mounts
    for other in handler._mounts:
        if other.prefix == mount.prefix and other.archive.path != mount.archive.path:
            raise ValueError(
                f"{SCHEME}{mount.prefix} already serves {other.archive.path}. "
                f"Give {mount.archive.path} another `ffr_prefix`."
            )
    kept = [other for other in handler._mounts if other.prefix != mount.prefix]
    handler._mounts = sorted([*kept, mount], key=lambda mounted: -len(mounted.prefix))


def _as_prefix(name: str) -> str:
    return f"{name}/" if name else ""


def _name_of(path: PathName) -> str:
    """Return the path without its scheme, in normal form. That of the root is empty."""
    name = posixpath.normpath(os.fspath(path).removeprefix(NORMALIZED_SCHEME).lstrip("/"))
    return "" if name == "." else name
