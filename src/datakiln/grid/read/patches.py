"""Cutting samples out of a cube."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from datakiln.core.errors import DataError

# So many bytes of samples are cut out at a time, and are still in the processor's cache when their NaNs are replaced.
CHUNK_BYTES = 1 << 18


class Patches:
    def __init__(self, cube: Path, patch: int, window: int, with_history: bool) -> None:
        self.cube = np.asarray(np.load(cube, mmap_mode="r"))
        if (
            self.cube.ndim != 4
            or self.cube.dtype != np.float32
            or not np.all(np.array([patch, patch, window]) <= self.cube.shape[:3])
        ):
            raise DataError(
                f"{cube} is {self.cube.dtype} of shape {self.cube.shape}, and has no such patches.\n"
                "Check `patch` and `window`."
            )
        windows = sliding_window_view(self.cube, (patch, patch, window), axis=(0, 1, 2))
        self._windows: NDArray[np.float32] = np.moveaxis(windows, 3, -1)
        self._with_history = with_history

    def check(self, starts: NDArray[np.int64]) -> None:
        """A patch that reaches past an edge would come back short, or from the other side."""
        outside = ((starts < 0) | (starts >= self._windows.shape[:3])).any(axis=1)
        if outside.any():
            raise IndexError(
                f"The patch at {starts[outside][0].tolist()} reaches outside the cube, of shape {self.cube.shape}."
            )

    def cut(self, starts: NDArray[np.int64], mask: bool = False) -> tuple[NDArray[Any], ...]:
        """The inputs with NaN as 0, the labels with NaN kept and, if asked, which inputs were observed."""
        *sides, channels = self._windows.shape[3:]
        inputs = np.empty((len(starts), *sides, channels - (not self._with_history)), np.float32)
        labels = np.empty((len(starts), *sides[:2], 1), np.float32)
        observed = np.empty(inputs.shape, bool) if mask else None
        step = max(1, CHUNK_BYTES // self._windows[0, 0, 0].nbytes)
        for first in range(0, len(starts), step):
            chunk = slice(first, first + step)
            samples = self._windows[tuple(starts[chunk].T)]
            labels[chunk] = samples[..., -1, -1:]
            samples[..., -1, -1] = np.nan
            known = samples == samples
            # As integers, NaN times 0 is 0, and no branch is taken for each value.
            bits = samples.view(np.int32)
            if self._with_history:
                np.multiply(bits, known, out=inputs[chunk].view(np.int32))
            else:
                inputs[chunk] = np.multiply(bits, known, out=bits).view(np.float32)[..., :-1]
            if observed is not None:
                observed[chunk] = known[..., : inputs.shape[-1]]
        return (inputs, labels) if observed is None else (inputs, labels, observed)


def best_labelled(starts: NDArray[np.int64], label_counts: NDArray[Any], share: float) -> NDArray[np.int64]:
    """That share of the patches, in their order. A hash of its start breaks a tie, alike on every machine."""
    if not 0 < share <= 1:
        raise ValueError(f"`percent` is a share, above 0 and up to 1, and cannot be {share}.")
    mixed = np.zeros(len(starts), np.uint64)
    for part in starts.astype(np.uint64).T:
        mixed = (mixed + part + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
    ranked = np.lexsort((mixed, -label_counts.astype(np.int64)))
    return starts[np.sort(ranked[: max(1, int(len(starts) * share))])]
