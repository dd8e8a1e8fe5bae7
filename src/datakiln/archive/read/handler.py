"""`ffrecord://` paths for iopath."""

import errno
import io
import os
import posixpath
from dataclasses import dataclass
from typing import IO, Any

from iopath.common.file_io import PathHandler

from datakiln.archive.read.archive import Archive
from datakiln.archive.read.extract import cached_path
from datakiln.archive.read.reader import PathName
from datakiln.archive.read.tree import absent, find, find_folder, find_member

SCHEME = "ffrecord://"
# What `pathlib.Path` and `os.path.normpath` make of it.
NORMALIZED_SCHEME = "ffrecord:/"


@dataclass(frozen=True)
class Mount:
    archive: Archive
    prefix: str
    """Where its root appears: empty, or a path that ends in a slash."""
    local_prefix: str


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
        self._mounts = [Mount(Archive(ffr_file), name and f"{name}/", os.fspath(local_prefix or ""))]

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
            raise _read_only(path)
        if not (held := self._in_archive(path)):
            return open(self._on_disk(path), mode, buffering, encoding, errors, newline)
        archive, member = held
        content = io.BytesIO(archive.records.read(find_member(archive.tree, member)).data)
        file = io.BufferedReader(content)
        return file if "b" in mode else io.TextIOWrapper(file, encoding or "utf-8", errors, newline)

    def _get_local_path(self, path: str, **_: Any) -> str:
        held = self._in_archive(path)
        return str(cached_path(*held)) if held else self._on_disk(path)

    def _exists(self, path: str, **_: Any) -> bool:
        return self._isfile(path) or self._isdir(path)

    def _isfile(self, path: str, **_: Any) -> bool:
        if held := self._in_archive(path):
            return isinstance(find(held[0].tree, held[1]), int)
        return any(map(os.path.isfile, self._local_paths(path)))

    def _isdir(self, path: str, **_: Any) -> bool:
        if held := self._in_archive(path):
            return isinstance(find(held[0].tree, held[1]), dict)
        return bool(self._mounts_below(path)) or any(map(os.path.isdir, self._local_paths(path)))

    def _ls(self, path: str, **_: Any) -> list[str]:
        names = self._mounts_below(path)
        if held := self._in_archive(path):
            names += find_folder(held[0].tree, held[1])
        elif not names or any(map(os.path.isdir, self._local_paths(path))):
            names += os.listdir(self._on_disk(path))
        return sorted(set(names))

    def _copy(self, src_path: str, dst_path: str, *_: Any, **__: Any) -> bool:
        """iopath calls this only for a copy into the archive. It copies out through `_get_local_path`."""
        raise _read_only(dst_path)

    def _copy_from_local(self, local_path: str, dst_path: str, *_: Any, **__: Any) -> None:
        raise _read_only(dst_path)

    def _mkdirs(self, path: str, **_: Any) -> None:
        raise _read_only(path)

    def _rm(self, path: str, **_: Any) -> None:
        raise _read_only(path)

    def _in_archive(self, path: str) -> tuple[Archive, str] | None:
        name = _name_of(path)
        for mount in self._mounts:
            member = name[len(mount.prefix) :]
            if f"{name}/".startswith(mount.prefix) and find(mount.archive.tree, member) is not None:
                return mount.archive, member
        return None

    def _mounts_below(self, path: str) -> list[str]:
        """The folders that `path` holds by way of longer prefixes."""
        name = _name_of(path)
        above = name and f"{name}/"
        rests = (mount.prefix[len(above) :] for mount in self._mounts if mount.prefix.startswith(above))
        return [rest.partition("/")[0] for rest in rests if rest]

    def _local_paths(self, path: str) -> list[str]:
        return [os.path.join(mount.local_prefix, _name_of(path)) for mount in self._mounts]

    def _on_disk(self, path: str) -> str:
        for local in filter(os.path.exists, self._local_paths(path)):
            return local
        raise absent(path)


def merge_handlers(handler: FFRecordHandler, new: FFRecordHandler) -> None:
    """Let `handler` also serve what `new` does, since a path manager keeps one handler for a scheme."""
    [mount] = new._mounts
    for other in handler._mounts:
        if other.prefix == mount.prefix and other.archive.records.path != mount.archive.records.path:
            raise ValueError(
                f"{SCHEME}{mount.prefix} already serves {other.archive.records.path}. "
                f"Give {mount.archive.records.path} another `ffr_prefix`."
            )
    kept = [other for other in handler._mounts if other.prefix != mount.prefix]
    handler._mounts = sorted([*kept, mount], key=lambda each: -len(each.prefix))


def _name_of(path: PathName) -> str:
    name = posixpath.normpath(os.fspath(path).removeprefix(NORMALIZED_SCHEME).lstrip("/"))
    return "" if name == "." else name


def _read_only(path: str) -> OSError:
    return OSError(errno.EROFS, "An archive is read-only", path)
