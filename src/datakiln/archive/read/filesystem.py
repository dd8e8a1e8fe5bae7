"""The fsspec file system `ffrecord`, which pyproject.toml registers by an entry point."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

import fsspec
from fsspec.utils import stringify_path

from datakiln.archive.read.archive import Archive
from datakiln.archive.read.member_file import open_member
from datakiln.archive.read.reader import archive_files
from datakiln.archive.read.remote import RemoteArchive
from datakiln.archive.read.tree import Tree, find, find_member, not_in_archive, read_only


class FFRecordFileSystem(fsspec.AbstractFileSystem):  # type: ignore[misc]
    """The members of one archive, read-only, as fsspec's `zip` gives those of a zip.

    `fo` is the archive's path or URL, or an open binary file. `target_protocol` and `target_options` describe the
    file system that holds it, and fsspec fills them in from a chained URL such as `ffrecord://a.jpg::s3://b/c.ffr`.
    """

    protocol = "ffrecord"
    root_marker = ""
    # fsspec would hand out one instance for a path for ever, although a later run may replace the archive.
    cachable = False
    # fsspec pickles a file system as its arguments, and a worker would so open whatever has that path by then.
    __reduce__ = object.__reduce__

    def __init__(
        self,
        fo: Any = "",
        mode: str = "r",
        target_protocol: str | None = None,
        target_options: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not fo:
            raise ValueError("No archive is named. Pass its path as `fo`, or write `ffrecord://<member>::<archive>`.")
        if mode not in ("r", "rb"):
            raise read_only(str(fo))
        self._archive = _open_archive(fo, target_protocol, target_options or {})

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        """Return the path from the archive's root, with no slash at either end."""
        if isinstance(path, list):
            return [cls._strip_protocol(name) for name in path]
        return (path if isinstance(path, str) else stringify_path(path)).removeprefix("ffrecord://").strip("/")

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return self._details(*self._look_up(path))

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        name, entry = self._look_up(path)
        prefix = f"{name}/" if name else ""
        listed = {prefix + child: entry[child] for child in sorted(entry)} if isinstance(entry, dict) else {name: entry}
        return [self._details(*item) for item in listed.items()] if detail else list(listed)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **options: Any) -> Any:
        if start is None and end is None and not options:
            return self._archive.records.read_bytes(find_member(self._archive.tree, self._strip_protocol(path)))
        return super().cat_file(path, start, end, **options)

    def cat(self, path: Any, recursive: bool = False, on_error: str = "raise", **options: Any) -> Any:
        # fsspec expands every path as a glob, which more than doubles the time for a small member.
        if isinstance(path, str) and not options:
            entry = find(self._archive.tree, self._strip_protocol(path))
            if isinstance(entry, int):
                return self._archive.records.read_bytes(entry)
        return super().cat(path, recursive=recursive, on_error=on_error, **options)

    def _open(self, path: str, mode: str = "rb", **_: Any) -> Any:
        if mode != "rb":
            raise read_only(path)
        name = self._strip_protocol(path)
        return open_member(self._archive.records, find_member(self._archive.tree, name), name)

    def _refuse_change(self, path: str, *_: Any, **__: Any) -> NoReturn:
        raise read_only(path)

    mkdir = makedirs = rmdir = rm_file = cp_file = _refuse_change

    def _look_up(self, path: str) -> tuple[str, Tree | int]:
        name = self._strip_protocol(path)
        if (entry := find(self._archive.tree, name)) is None:
            raise not_in_archive(name)
        return name, entry

    def _details(self, name: str, entry: Tree | int) -> dict[str, Any]:
        if isinstance(entry, dict):
            return {"name": name, "size": 0, "type": "directory"}
        records = self._archive.records
        # fsspec's caches tell versions of a file apart by its details, hence the checksum.
        return {"name": name, "size": records.size(entry), "type": "file", "CRC": int(records.checksums[entry])}


def _open_archive(file: Any, protocol: str | None, options: dict[str, Any]) -> Archive:
    """Open the archive that `fo` names: a local path, a URL of another file system, or an open binary file."""
    if not isinstance(file, str | os.PathLike):
        return RemoteArchive(file)
    name = str(file).removeprefix("file://")
    if protocol not in (None, "file", "local") or "://" in name:
        return RemoteArchive(fsspec.open(name, "rb", protocol=protocol, **options))
    path = Path(name).expanduser().absolute()
    versions = tuple(
        (status.st_ino, status.st_size, status.st_ctime_ns) for status in map(os.stat, archive_files(path))
    )
    return _shared_archive(path, versions)


@lru_cache(maxsize=8)
def _shared_archive(path: Path, versions: object) -> Archive:
    """Open each version of an archive once, since `fsspec.open` makes a new file system for every member.

    `versions` is only a part of the cache's key: it differs once the file has been replaced or changed.
    """
    return Archive(path)
