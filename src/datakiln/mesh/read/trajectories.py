"""`Trajectories`, which gives the whole trajectories of one split of a result folder."""

import os
from pathlib import Path
from typing import SupportsIndex

from datakiln.core.manifest import split_file
from datakiln.core.readers import PinnedFile, Reader
from datakiln.mesh.read.split_file import SplitFile, Trajectory


class Trajectories(Reader):
    """`[i]` maps each field of a trajectory to a time-first array, which is read only where it is indexed."""

    _unpickled = ("_file",)

    def __init__(self, folder: str | os.PathLike[str], split: str) -> None:
        self._pinned = PinnedFile(split_file(Path(folder), split, "mesh"))
        self._open()

    def __len__(self) -> int:
        return len(self._file)

    def __getitem__(self, index: SupportsIndex) -> Trajectory:
        return self._file[index]

    def _open(self) -> None:
        self._file = self._pinned.open(SplitFile)
