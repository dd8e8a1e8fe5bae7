"""What the pipeline must know of a kind's files in order to download and unpack them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any


def whole_folder(folder: Path) -> list[str]:
    """Return a pattern for the folder itself, or for the one folder that was packed in place of its files."""
    depth = 0
    while len(inside := list(folder.iterdir())) == 1 and inside[0].is_dir():
        folder, depth = inside[0], depth + 1
    return ["/".join("*" * depth)]


@dataclass(frozen=True)
class FileHabits:
    """A kind's `plan` module holds one as `FILES`. Its planner only ever sees paths on this machine."""

    stays_packed: str
    """A regular expression for the names of the zips, tars and `.gz` files that the kind reads as they are."""
    inside: Callable[[Path], Sequence[str]] = whole_folder
    """Given an unpacked zip or tar, returns patterns for what it stands for."""
    index_suffixes: tuple[str, ...] = ()
    """A file that ends in one of these names others, so its whole folder is fetched."""
    reads_remote_zarr: bool = False
    dates_needed: Callable[[Any, Any], Sequence[datetime]] = lambda dataset, source: ()
    """Given the dataset's settings and those that hold a path, returns the times that its placeholders take."""
