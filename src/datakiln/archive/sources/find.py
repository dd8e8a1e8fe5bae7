"""Finds the folders, zips and tars that the setting `source` stands for."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from datakiln.archive.sources.patterns import Patterns
from datakiln.archive.sources.walk import FolderSource
from datakiln.core.errors import DataError
from datakiln.core.locations import DOWNLOADS, STORE, UNPACKED
from datakiln.core.sources import Source, find_sources

FileFormat = Literal["zip", "tar", "tar.gz", "tar.bz2", "tar.xz"]

# Each format's signature, and the offset at which it stands. A tar begins with a member's name, which could look
# like a signature made of letters, so it is tried before those.
_SIGNATURES: tuple[tuple[FileFormat, bytes, int], ...] = (
    ("zip", b"PK\3\4", 0),
    ("tar", b"ustar", 257),
    ("zip", b"PK", 0),  # An empty zip, or the first part of a split one.
    ("tar.gz", b"\x1f\x8b", 0),
    ("tar.bz2", b"BZh", 0),
    ("tar.xz", b"\xfd7zXZ\0", 0),
)
_DOWNLOAD_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
# What publishers put beside their zips and tars: checksums, signatures, a README and a licence.
_BESIDE_DOWNLOADS = re.compile(r"readme|licen[cs]e|checksum|md5|sha\d+|.*\.(md5|sha\d+|asc|sig)$", re.IGNORECASE)


def file_format(path: Path) -> FileFormat | None:
    """Tell a zip or a tar by its first bytes. Any compressed file is taken for a tar until it is read."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        start = file.read(512)
    for name, signature, offset in _SIGNATURES:
        if start.startswith(signature, offset):
            return name
    if is_last_part_of_split_zip(path):
        return "zip"
    # Tars from before POSIX, and empty ones, have no signature.
    return "tar" if path.suffix.lower() == ".tar" else None


def is_last_part_of_split_zip(path: Path) -> bool:
    """Say whether a `.z01` file lies beside this `.zip`, as `zip -s` leaves it."""
    return path.suffix == ".zip" and path.with_suffix(".z01").exists()


def sources_to_pack(setting: Path | Sequence[Path], patterns: Patterns, outputs: Sequence[Path]) -> tuple[Source, ...]:
    """Return each folder, zip and tar once. `outputs` are the paths that runs write, which are never packed."""
    paths = list({source.path.resolve(): source.path for source in find_sources(setting)}.values())
    sources: list[Source] = []
    for path, name in zip(paths, _distinct_names(paths), strict=True):
        if path.is_dir():
            _refuse_output(path, outputs)
            sources.append(FolderSource(path, "." if len(paths) == 1 else name, patterns, tuple(outputs)))
        elif file_format(path):
            sources.append(Source(path, name))
        else:
            raise DataError(
                f"{path} is not a folder, a zip or a tar (plain, gz, bz2 or xz).\n"
                "If it should be one, download it again. Otherwise narrow `source` so that it is left out, as in "
                "`downloads/*.zip`. To pack it as it is, put it into a folder, and list that folder in `source`."
            )
    return tuple(sources)


def download_patterns(folder: Path) -> list[str]:
    """Return globs such as `*.zip` if the folder holds zips or tars and no other data, and otherwise none."""
    suffixes = set()
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if not path.is_file():
            return []
        if suffix := next((suffix for suffix in _DOWNLOAD_SUFFIXES if path.name.endswith(suffix)), None):
            suffixes.add(suffix)
        elif not _BESIDE_DOWNLOADS.match(path.name):
            return []
    return [f"*{suffix}" for suffix in sorted(suffixes)]


def _refuse_output(folder: Path, outputs: Sequence[Path]) -> None:
    """Refuse a source folder that is one of the `outputs`, or lies in the store below one."""
    for output in filter(Path.exists, outputs):
        store, place = (output / STORE).resolve(), folder.resolve()
        is_fetched = any(place.is_relative_to(store / name) for name in (DOWNLOADS, UNPACKED))
        if folder.samefile(output) or (place.is_relative_to(store) and not is_fetched):
            raise DataError(
                f"{folder} is where runs write, so the archive would pack itself.\n"
                "Move the files to pack into a folder of their own, or change `output_dir`."
            )


def _distinct_names(paths: Sequence[Path]) -> list[str]:
    """Return the last part of each path, numbered from its second use on: `data.zip`, `data.zip (2)`."""
    uses: Counter[str] = Counter()
    names = []
    for path in paths:
        name = os.path.basename(os.path.abspath(path))
        uses[name] += 1
        names.append(name if uses[name] == 1 else f"{name} ({uses[name]})")
    return names
