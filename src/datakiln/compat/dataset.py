"""`ocean_mmap.py`'s Dataset."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from datakiln.grid.read.patches import Patches, best_labelled


class OceanDatasetMmap:
    """`[i]` is the inputs and the labels of the patch that starts at `indexes[i]`, as tensors."""

    def __init__(
        self, npy_path: str, indexes: ArrayLike, config: Mapping[str, Any], mode: str, percent: float = 1.0
    ) -> None:
        import torch

        self.npy_path, self.config, self.mode = npy_path, config, mode
        self.lat_patch = self.lon_patch = config["patch"]
        self.window_size = config["window"]
        self._open()
        self.data_shape = self._patches.cube.shape
        starts = np.array(indexes, np.int64).reshape(-1, 3)
        self._patches.check(starts)
        if mode == "train" and percent < 1:
            starts = best_labelled(starts, self._label_counts(starts), percent)
        self.indexes = torch.from_numpy(starts)

    def __len__(self) -> int:
        return len(self.indexes)

    def __getitem__(self, idx: int) -> tuple[Any, ...]:
        return self.__getitems__([idx])[0]

    def __getitems__(self, indices: ArrayLike) -> list[tuple[Any, ...]]:
        import torch

        parts = self._patches.cut(self.indexes.numpy()[np.asarray(indices)])
        return list(zip(*map(torch.from_numpy, parts), strict=True))

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_patches"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def _open(self) -> None:
        self._patches = Patches(
            Path(self.npy_path), self.lat_patch, self.window_size, self.config["add_history_target"]
        )

    def _label_counts(self, starts: NDArray[np.int64]) -> NDArray[np.int64]:
        counts, patch = np.empty(len(starts), np.int64), self.lat_patch
        for time in np.unique(starts[:, 2]):
            labelled = ~np.isnan(self._patches.cube[:, :, time + self.window_size - 1, -1])
            sums = np.pad(labelled.cumsum(axis=0).cumsum(axis=1), (1, 0))
            now = starts[:, 2] == time
            top, left, _ = starts[now].T
            bottom, right = top + patch, left + patch
            counts[now] = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        return counts
