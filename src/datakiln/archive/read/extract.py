"""Writes members as real files: in a folder that the user names, or in a cache for programs that need a path."""

import os
import stat
import tempfile
from collections.abc import Sequence
from pathlib import Path

from datakiln.archive.read.archive import Archive
from datakiln.archive.read.tree import Tree
from datakiln.core.disk import require_space
from datakiln.core.errors import DataError


def extract(archive: Archive, paths: Sequence[str], folder: Path) -> int:
    """Write what lies at `paths` under `folder`, and count the files. Replaces nothing and follows no link there."""
    entries = {name: entry for path in paths for name, entry in archive.at_or_below(path)}
    needed = {name: entry for name, entry in entries.items() if not _is_extracted(archive, folder, name, entry)}
    folder.mkdir(parents=True, exist_ok=True)
    _write(archive, needed, folder, staging=folder)
    return sum(isinstance(entry, int) for entry in entries.values())


def cached_path(archive: Archive, path: str) -> Path:
    """Return the path of a copy of the member or folder, after writing whatever of it the cache lacks.

    Each file appears whole, so several workers may ask at once.
    """
    cache = _cache_folder()
    folder = cache / archive.digest
    entries = dict(archive.at_or_below(path))

    def is_cached(name: str, entry: Tree | int) -> bool:
        copy = folder / name
        if isinstance(entry, dict):
            return copy.is_dir()
        return copy.is_file() and copy.stat().st_size == archive.records.size(entry)

    _write(archive, {name: entry for name, entry in entries.items() if not is_cached(name, entry)}, folder, cache)
    return folder / next(iter(entries))


def _write(archive: Archive, entries: dict[str, Tree | int], folder: Path, staging: Path) -> None:
    """Write the entries under `folder`. Files are written in `staging` first, and renamed once they prove whole."""
    require_space(staging, sum(archive.records.size(entry) for entry in entries.values() if isinstance(entry, int)))
    for name, entry in entries.items():
        if isinstance(entry, int):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            _copy_member(archive, entry, folder / name, staging)
        else:
            (folder / name).mkdir(parents=True, exist_ok=True)


def _copy_member(archive: Archive, index: int, target: Path, staging: Path) -> None:
    partial = staging / f".{os.urandom(8).hex()}.partial"
    try:
        with partial.open("xb") as file:
            file.writelines(archive.records.chunks(index))
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _is_extracted(archive: Archive, folder: Path, name: str, entry: Tree | int) -> bool:
    """Say whether an earlier extraction left this entry in `folder`. Anything else in its place is an error."""
    target = folder / name
    for step in (Path(name), *Path(name).parents):
        if step.parts and (folder / step).is_symlink():
            raise DataError(f"{folder / step} is a link, which could lead outside {folder}.\nChoose an empty folder.")
    if not target.exists():
        return False
    if isinstance(entry, dict) and target.is_dir():
        return True
    if isinstance(entry, int) and target.is_file():
        with target.open("rb") as file:
            if all(file.read(len(chunk)) == chunk for chunk in archive.records.chunks(entry)) and not file.read(1):
                return True
    raise DataError(f"{target} exists, and differs from the archive's.\nRemove it, or choose an empty folder.")


def _cache_folder() -> Path:
    """Return `$DATAKILN_CACHE`, or else a folder in the temporary directory that no other user can write to."""
    if chosen := os.environ.get("DATAKILN_CACHE"):
        folder = Path(chosen).expanduser().absolute()
        folder.mkdir(parents=True, exist_ok=True)
        return folder
    folder = Path(tempfile.gettempdir()) / f"datakiln-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise DataError(f"{folder} is not a folder private to you.\nRemove it, or set DATAKILN_CACHE to another.")
    return folder
