"""Training samples."""

import operator
import os
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, NDArray

from datakiln.grid.format import CUBE_FILE, INDEX_FILE, META_FILE
from datakiln.grid.read.normalizer import Normalizer
from datakiln.grid.read.patches import Patches, best_labelled
from datakiln.grid.read.split_files import read_meta, split_files

Sample = tuple[NDArray[Any], ...]


class PatchDataset:
    """`[i]` is `(x, y)`, as NumPy arrays.

    `x` is (patch, patch, window, channel), with NaN as 0. `y` is (patch, patch, 1): the target at the last step, with
    NaN kept. `percent` keeps the best-labelled share of the patches. `mask` adds which of `x` were observed.
    """

    indexes: NDArray[np.int64]
    """For each sample, where it starts in latitude, longitude and time."""

    def __init__(self, folder: str | os.PathLike[str], split: str, *, percent: float = 1.0, mask: bool = False) -> None:
        files = split_files(Path(folder), split)
        self._arguments = Path(folder).absolute(), split, percent, mask
        self._meta, self._normalizer, self._mask = read_meta(files[META_FILE]), Normalizer.load(folder), mask
        self._patches = Patches(
            files[CUBE_FILE], self._meta["patch"], self._meta["window"], self._meta["add_history_target"]
        )
        self.indexes = np.asarray(np.load(files[INDEX_FILE], mmap_mode="r"))
        label_counts = self._meta.pop("label_counts")
        if percent != 1:
            self.indexes = best_labelled(self.indexes, label_counts, percent)

    def __len__(self) -> int:
        return len(self.indexes)

    def __getitem__(self, index: SupportsIndex) -> Sample:
        return tuple(part[0] for part in self.batch([operator.index(index)]))

    def batch(self, indices: ArrayLike) -> Sample:
        """Those samples, stacked."""
        starts = starts_of(self, indices)
        self._patches.check(starts)
        return self._patches.cut(starts, self._mask)

    def __getitems__(self, indices: ArrayLike) -> list[Sample]:
        return list(zip(*self.batch(indices), strict=True))

    def __getstate__(self) -> tuple[Path, str, float, bool]:
        return self._arguments

    def __setstate__(self, state: tuple[Path, str, float, bool]) -> None:
        folder, split, percent, mask = state
        PatchDataset.__init__(self, folder, split, percent=percent, mask=mask)


def starts_of(dataset: PatchDataset, indices: ArrayLike) -> NDArray[np.int64]:
    positions = np.asarray(indices)
    if positions.ndim != 1 or (positions.size and positions.dtype.kind not in "iu"):
        raise TypeError(
            f"Expected a list of positions in the dataset, not {positions.dtype} of shape {positions.shape}."
        )
    return dataset.indexes[positions.astype(np.intp)]


def description_of(dataset: PatchDataset) -> tuple[dict[str, Any], Normalizer]:
    """The meta and the normalizer that the dataset was opened with, even if its folder was published again since."""
    return dataset._meta, dataset._normalizer
