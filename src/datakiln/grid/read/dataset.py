"""`PatchDataset`: the training samples of one split, read from a result folder."""

import operator
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, NDArray

from datakiln.core.errors import DataError
from datakiln.core.manifest import published_file, read_manifest
from datakiln.core.readers import PinnedFile, Reader
from datakiln.grid.format import CUBE_FILE, INDEX_FILE, META_FILE, NORMALIZER_FILE, NORMALIZER_MAPS_FILE
from datakiln.grid.normalizer import Fit, NormalizerMaps, read_fit
from datakiln.grid.read.patches import PatchCutter, SampleShape, Starts, best_labelled
from datakiln.grid.read.split_files import read_meta, sample_shape, split_files

Sample = tuple[NDArray[Any], ...]


class PatchDataset(Reader):
    """The samples of one split. `[i]` is `(x, y)`, as float32 NumPy arrays.

    `x` is (rows, columns, window, channel), with NaN as 0. `y` keeps NaN where a label is missing. Without `lead`, it
    is (rows, columns, target): the targets at the window's last step, which is zeroed in `x`. With `lead`, it is
    (rows, columns, lead, target): the targets so many steps after the window's last.

    `percent` keeps the best-labelled share of the patches. `mask` adds a third array: which of `x` were observed.
    """

    indexes: Starts
    """For each sample, where it starts in latitude, longitude and time."""

    _unpickled = ("_meta", "_fit", "_cutter", "_stored_indexes")

    def __init__(self, folder: str | os.PathLike[str], split: str, *, percent: float = 1.0, mask: bool = False) -> None:
        self._files, self._mask = _pinned_files(Path(folder), split), mask
        self._open()
        if percent != 1:
            label_counts = self._files[META_FILE].open(read_meta)["label_counts"]
            self.indexes = best_labelled(self.indexes, label_counts, percent)

    def __len__(self) -> int:
        return len(self.indexes)

    def __getitem__(self, index: SupportsIndex) -> Sample:
        return tuple(part[0] for part in self.batch([operator.index(index)]))

    def batch(self, indices: ArrayLike) -> Sample:
        """Return the samples at these positions, stacked along a new first dimension."""
        starts = starts_of(self, indices)
        self._cutter.check(starts)
        return self._cutter.cut(starts, self._mask)

    def __getitems__(self, indices: ArrayLike) -> list[Sample]:
        return list(zip(*self.batch(indices), strict=True))

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Leave out `indexes` while they are the stored ones, which a worker maps for itself."""
        attributes, slots = super().__getstate__()
        if attributes.get("indexes") is self._stored_indexes:
            del attributes["indexes"]
        return attributes, slots

    def _open(self) -> None:
        self._meta = meta = self._files[META_FILE].open(partial(read_meta, without=["label_counts"]))
        self._fit = self._files[NORMALIZER_FILE].open(read_fit)
        self._cutter = self._files[CUBE_FILE].open(
            partial(PatchCutter, shape=sample_shape(meta), dimensions=meta["dimensions"], holdout=meta["holdout"])
        )
        self._stored_indexes = np.asarray(self._files[INDEX_FILE].open(partial(np.load, mmap_mode="r")))
        vars(self).setdefault("indexes", self._stored_indexes)


@dataclass(frozen=True)
class SplitDescription:
    """What a dataset was opened with, even if its folder has been published again since."""

    meta: dict[str, Any]
    shape: SampleShape
    fit: Fit
    maps: NormalizerMaps


def description_of(dataset: PatchDataset) -> SplitDescription:
    """Return what `Stitcher` needs to know of a dataset. It is no method, so that it is not public."""
    needs_maps = not set(dataset._fit.anomalies).isdisjoint(dataset._fit.targets)
    maps = dataset._files[NORMALIZER_MAPS_FILE].open(NormalizerMaps.load) if needs_maps else NormalizerMaps()
    return SplitDescription(dataset._meta, dataset._cutter.shape, dataset._fit, maps)


def starts_of(dataset: PatchDataset, indices: ArrayLike) -> Starts:
    """Return where the samples at these positions in the dataset start."""
    positions = np.asarray(indices)
    if positions.ndim != 1 or (positions.size and positions.dtype.kind not in "iu"):
        raise TypeError(
            f"Expected a list of positions in the dataset, not {positions.dtype} of shape {positions.shape}."
        )
    return dataset.indexes[positions.astype(np.intp)]


def _pinned_files(folder: Path, split: str) -> dict[str, PinnedFile]:
    """Pin a split's files and the normalizer's, all of one version, by their names in the store."""
    manifest = read_manifest(folder, "grid")
    paths = {
        name: path for name, path in split_files(folder, split).items() if name in (CUBE_FILE, INDEX_FILE, META_FILE)
    }
    for name in manifest.files.keys() & {NORMALIZER_FILE, NORMALIZER_MAPS_FILE}:
        paths[name] = published_file(folder, name)
    pinned = {name: PinnedFile(path) for name, path in paths.items()}
    if read_manifest(folder) != manifest:
        raise DataError(f"{folder} was published anew while it was being opened.\nOpen it again.")
    return pinned
