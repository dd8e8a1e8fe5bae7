"""`ocean_mmap.py`'s Dataset."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from datakiln.core.readers import PinnedFile, Reader
from datakiln.grid.read.patches import PatchCutter, SampleShape, Starts, best_labelled


class OceanDatasetMmap(Reader):
    """`[i]` is the inputs and the labels of the patch that starts at `indexes[i]`, as tensors.

    The inputs are (patch, patch, window, channel), with NaN as 0, and the labels (patch, patch, 1), with NaN kept.
    """

    _unpickled = ("_cutter",)

    def __init__(
        self, npy_path: str, indexes: ArrayLike, config: Mapping[str, Any], mode: str, percent: float = 1.0
    ) -> None:
        import torch

        self.npy_path, self.config, self.mode = npy_path, config, mode
        self.lat_patch = self.lon_patch = config["patch"]
        self.window_size = config["window"]
        self._file = PinnedFile(Path(npy_path))
        self._shape = SampleShape(self.lat_patch, self.lon_patch, self.window_size, config["add_history_target"])
        self._open()
        self.data_shape = self._cutter.cube.shape
        starts = np.array(indexes, np.int64).reshape(-1, 3)
        self._cutter.check(starts)
        if mode == "train" and percent < 1:
            starts = best_labelled(starts, self._label_counts(starts), percent)
        self.indexes = torch.from_numpy(starts)

    def __len__(self) -> int:
        return len(self.indexes)

    def __getitem__(self, idx: int) -> tuple[Any, ...]:
        return self._samples([idx])[0]

    def __getitems__(self, indices: ArrayLike) -> list[tuple[Any, ...]]:
        return self._samples(indices)

    def _samples(self, indices: ArrayLike) -> list[tuple[Any, ...]]:
        import torch

        parts = self._cutter.cut(np.asarray(self.indexes)[np.asarray(indices)])
        return list(zip(*map(torch.from_numpy, parts), strict=True))

    def _open(self) -> None:
        self._cutter = self._file.open(partial(PatchCutter, shape=self._shape))

    def _label_counts(self, starts: Starts) -> NDArray[np.int64]:
        """Count each patch's labels from a summed-area table of each step."""
        # This reads the whole cube, so it takes a map of its own, for which the system reads ahead.
        cube = self._file.open(partial(np.load, mmap_mode="r"))
        counts, patch = np.empty(len(starts), np.int64), self.lat_patch
        for time in np.unique(starts[:, 2]):
            labelled = ~np.isnan(cube[:, :, time + self.window_size - 1, -1])
            sums = np.pad(labelled.cumsum(axis=0).cumsum(axis=1), (1, 0))
            now = starts[:, 2] == time
            top, left, _ = starts[now].T
            bottom, right = top + patch, left + patch
            counts[now] = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        return counts
