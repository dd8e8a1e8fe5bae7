"""`Trajectories`, which gives the whole trajectories of one split of a result folder."""

import os
from pathlib import Path
from typing import SupportsIndex

from datakiln.core.errors import DataError, did_you_mean
from datakiln.core.manifest import published_file, read_manifest
from datakiln.core.readers import PinnedFile, Reader
from datakiln.mesh.read.split_file import SplitFile, Trajectory


def published_splits(folder: Path) -> list[str]:
    """Return the names of the splits that a result folder's manifest lists."""
    return [name.removesuffix(".h5") for name in read_manifest(folder, "mesh").files if name.endswith(".h5")]


def split_path(folder: Path, split: str) -> Path:
    """Return the path of a split's HDF5 file, once the manifest vouches for it."""
    if split not in (splits := published_splits(folder)):
        raise DataError(f"{folder} has no split `{split}`. {did_you_mean(split, splits)}")
    return published_file(folder, f"{split}.h5")


class Trajectories(Reader):
    """`[i]` maps each field of a trajectory to a time-first array, which is read only where it is indexed."""

    _unpickled = ("_file",)

    def __init__(self, folder: str | os.PathLike[str], split: str) -> None:
        self._pinned = PinnedFile(split_path(Path(folder), split))
        self._open()

    def __len__(self) -> int:
        return len(self._file)

    def __getitem__(self, index: SupportsIndex) -> Trajectory:
        return self._file[index]

    def _open(self) -> None:
        self._file = self._pinned.open(SplitFile)
