"""Whole trajectories of a result folder."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, SupportsIndex

from datakiln.core.errors import DataError, did_you_mean
from datakiln.core.manifest import published_file, read_manifest
from datakiln.mesh.read.split_file import SplitFile


def published_splits(folder: Path) -> list[str]:
    return [name.removesuffix(".h5") for name in read_manifest(folder, "mesh").files if name.endswith(".h5")]


def open_split(folder: Path, split: str) -> SplitFile:
    if split not in (splits := published_splits(folder)):
        raise DataError(f"{folder} has no split `{split}`. {did_you_mean(split, splits)}")
    return SplitFile(published_file(folder, f"{split}.h5"))


class Trajectories:
    """`[i]` maps each field of a trajectory to a time-first array, which is read only where it is indexed."""

    def __init__(self, folder: str | os.PathLike[str], split: str) -> None:
        self._file = open_split(Path(folder), split)
        self._place = Path(folder).absolute(), split

    def __len__(self) -> int:
        return len(self._file)

    def __getitem__(self, index: SupportsIndex) -> Mapping[str, Any]:
        return self._file[index]

    def __reduce__(self) -> tuple[type[Self], tuple[Path, str]]:
        return type(self), self._place
