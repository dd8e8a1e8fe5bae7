"""Cutting samples out of a cube."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.cube import CELLS_FIRST, Cube

# So many bytes of samples are cut out at a time, and are still in the processor's cache when their NaNs are replaced.
CHUNK_BYTES = 1 << 18

Starts = NDArray[np.int64]
"""Where each of some samples begins: (sample, 3), as positions in latitude, longitude and time."""


@dataclass(frozen=True)
class SampleShape:
    """What a sample takes from a cube."""

    rows: int
    columns: int
    window: int
    has_target_history: bool
    targets: int = 1
    leads: tuple[int, ...] = ()
    wraps: bool = False
    """Whether a patch may cross the longitude seam."""

    @property
    def label_steps(self) -> NDArray[np.int64]:
        """The steps of a sample's labels, counted from its first step."""
        return np.array([self.window - 1 + lead for lead in self.leads or [0]])

    @property
    def labels(self) -> tuple[int, ...]:
        """The shape of a sample's `y`."""
        return self.rows, self.columns, *([len(self.leads)] if self.leads else []), self.targets


class PatchCutter:
    """Cuts batches of samples out of one cube."""

    def __init__(
        self,
        cube: Path,
        shape: SampleShape,
        *,
        dimensions: tuple[str, ...] = CELLS_FIRST,
        holdout: NDArray[np.bool_] | None = None,
    ) -> None:
        """`holdout` is (latitude, longitude), and marks the cells whose targets no input may hold."""
        self._file, self.shape = Cube(cube, dimensions), shape
        self.cube, self._label_steps = self._file.values, shape.label_steps
        later = sorted(self._label_steps.tolist()) if shape.leads else []
        self._runs_of_steps = np.array([(0, shape.window), *((step, 1) for step in later)])
        reach = np.array([shape.rows, shape.columns, self._label_steps.max() + 1])
        if self.cube.ndim != 4 or self.cube.dtype != np.float32 or (reach > self.cube.shape[:3]).any():
            raise DataError(
                f"{cube} is {self.cube.dtype} of shape {self.cube.shape}, and has no such patches.\n"
                "Check `patch` and `window`."
            )
        self._last_starts = self.cube.shape[:3] - reach + [0, (shape.columns - 1) * shape.wraps, 0]
        self._windows = _Windows(self.cube, (shape.rows, shape.columns, shape.window), shape.wraps)
        self._labels = _Windows(self.cube[..., -shape.targets :], (shape.rows, shape.columns, 1), shape.wraps)
        self._holdout = None
        if holdout is not None:
            self._holdout = _Windows(holdout[:, :, None, None], (shape.rows, shape.columns, 1), shape.wraps)

    def check(self, starts: Starts) -> None:
        """Refuse a patch that reaches past an edge, which would come back short, or from the other side."""
        if (outside := (starts < 0) | (starts > self._last_starts)).any():
            start = starts[outside.any(axis=1)][0].tolist()
            raise IndexError(f"The patch at {start} reaches outside the cube, of shape {self.cube.shape}.")

    def cut(self, starts: Starts, mask: bool = False) -> tuple[NDArray[Any], ...]:
        """Return the inputs with NaN as 0, the labels with NaN kept and, with `mask`, which inputs were observed."""
        shape, targets = self.shape, slice(-self.shape.targets, None)
        self._file.prefetch(starts, (shape.rows, shape.columns), self._runs_of_steps)
        channels = self.cube.shape[3] - (0 if shape.has_target_history else shape.targets)
        inputs = np.empty((len(starts), shape.rows, shape.columns, shape.window, channels), np.float32)
        labels = np.empty((len(starts), *shape.labels), np.float32)
        observed = np.empty(inputs.shape, bool) if mask else None
        for position, step in enumerate(self._label_steps if shape.leads else ()):
            labels[..., position, :] = self._labels.at(starts + np.array([0, 0, step]))[..., 0, :]
        at_once = max(1, CHUNK_BYTES // self._windows.nbytes)
        for first in range(0, len(starts), at_once):
            chunk = slice(first, first + at_once)
            samples = self._windows.at(starts[chunk])
            if not shape.leads:
                labels[chunk] = samples[..., -1, targets]
                samples[..., -1, targets] = np.nan
            if self._holdout is not None:
                np.copyto(samples[..., targets], np.nan, where=self._holdout.at(starts[chunk] * np.array([1, 1, 0])))
            known = _copy_with_zero_for_nan(samples, inputs[chunk])
            if observed is not None:
                observed[chunk] = known[..., :channels]
        return (inputs, labels) if observed is None else (inputs, labels, observed)


class _Windows:
    """Gathers blocks of one size from a (latitude, longitude, time, channel) array."""

    def __init__(self, array: NDArray[Any], size: tuple[int, int, int], wraps: bool) -> None:
        self._array, self._size, self._wraps = array, size, wraps
        self._views: NDArray[Any] = np.moveaxis(sliding_window_view(array, size, axis=(0, 1, 2)), 3, -1)
        self.nbytes: int = self._views[0, 0, 0].nbytes

    def at(self, starts: Starts) -> NDArray[Any]:
        """Return a new (sample, row, column, step, channel) array."""
        rows, columns, steps = starts.T
        (height, width, length), last_inside = self._size, self._views.shape[1] - 1
        blocks: NDArray[Any] = self._views[rows, np.minimum(columns, last_inside) if self._wraps else columns, steps]
        for sample in np.flatnonzero(columns > last_inside) if self._wraps else ():
            row, column, step = starts[sample]
            around = self._array[row : row + height, :, step : step + length]
            blocks[sample] = np.concatenate([around[:, column:], around[:, : column + width - around.shape[1]]], axis=1)
        return blocks


def _copy_with_zero_for_nan(samples: NDArray[np.float32], out: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Copy as many channels as `out` has, and return which of `samples` were not NaN. `samples` may be overwritten.

    The values are multiplied as integers, where NaN times 0 is 0. That is four times as fast as `numpy.nan_to_num`.
    """
    known: NDArray[np.bool_] = samples == samples
    bits = samples.view(np.int32)
    if out.shape == samples.shape:
        np.multiply(bits, known, out=out.view(np.int32))
    else:
        out[...] = np.multiply(bits, known, out=bits).view(np.float32)[..., : out.shape[-1]]
    return known


def best_labelled(starts: Starts, label_counts: NDArray[Any], share: float) -> Starts:
    """Return the share of the patches that has most labels, in their order.

    A hash of each patch's start breaks ties, so the choice is spread over the grid, and alike on every machine.
    """
    if not 0 < share <= 1:
        raise ValueError(f"`percent` is a share, above 0 and up to 1, and cannot be {share}.")
    mixed = np.zeros(len(starts), np.uint64)
    for part in starts.astype(np.uint64).T:
        mixed = (mixed + part + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
    ranked = np.lexsort((mixed, -label_counts.astype(np.int64)))
    return starts[np.sort(ranked[: max(1, int(len(starts) * share))])]
