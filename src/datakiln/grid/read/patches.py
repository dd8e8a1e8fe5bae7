"""Cutting samples out of a cube."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike, NDArray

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
    forcings: tuple[int, ...] = ()
    """The positions of the channels that a sample also has at its labels' steps."""
    filled: tuple[int, ...] = ()
    """The positions of the channels that have filled values."""
    channels_first: bool = False

    @property
    def label_steps(self) -> NDArray[np.int64]:
        """The steps of a sample's labels, counted from its first step."""
        return np.array([self.window - 1 + lead for lead in self.leads or [0]])

    @property
    def labels(self) -> tuple[int, ...]:
        """The shape of a sample's `y`, with the rows and the columns first."""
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
        filled: Cube | None = None,
    ) -> None:
        """`holdout` is (latitude, longitude), and marks the cells whose targets no input may hold.

        `filled` marks the values of the channels `shape.filled` that were not observed.
        """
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
        self.input_channels = self.cube.shape[3] - (0 if shape.has_target_history else shape.targets)
        size = (shape.rows, shape.columns, 1)
        self._labels = _Windows(self.cube[..., -shape.targets :], size, shape.wraps)
        self._forcings = [
            _Windows(self.cube[..., channel : channel + 1], size, shape.wraps) for channel in shape.forcings
        ]
        self._filled = filled and _Windows(filled.values, (shape.rows, shape.columns, shape.window), shape.wraps)
        self._holdout = None
        if holdout is not None:
            self._holdout = _Windows(holdout[:, :, None, None], size, shape.wraps)

    def check(self, starts: Starts) -> None:
        """Refuse a patch that reaches past an edge, which would come back short, or from the other side."""
        if (outside := (starts < 0) | (starts > self._last_starts)).any():
            start = starts[outside.any(axis=1)][0].tolist()
            raise IndexError(f"The patch at {start} reaches outside the cube, of shape {self.cube.shape}.")

    def cut(self, starts: Starts, mask: bool = False) -> tuple[NDArray[Any], ...]:
        """Return the inputs with NaN as 0, the labels, with `mask` which inputs were observed, and any forcings."""
        shape, targets = self.shape, slice(-self.shape.targets, None)
        self._file.prefetch(starts, (shape.rows, shape.columns), self._runs_of_steps)
        inputs = self._new(len(starts), (shape.window, self.input_channels), np.float32)
        labels = self._new(len(starts), shape.labels[2:], np.float32)
        observed = self._new(len(starts), inputs.shape[3:], bool) if mask else None
        forcings = (
            self._new(len(starts), (len(shape.leads), len(shape.forcings)), np.float32) if shape.forcings else None
        )
        for position, step in enumerate(self._label_steps if shape.leads else ()):
            later = starts + np.array([0, 0, step])
            for samples, rows in self._labels.chunks(len(starts)):
                labels[samples, rows, :, position] = self._labels.at(later[samples], rows)[..., 0, :]
            for number, windows in enumerate(self._forcings):
                assert forcings is not None
                forcings[..., position, number] = np.nan_to_num(windows.at(later, slice(None))[..., 0, 0])
        is_in_place = self.input_channels == self.cube.shape[3] and not shape.channels_first
        for samples, rows in self._windows.chunks(len(starts)):
            values = self._windows.at(starts[samples], rows, inputs[samples, rows] if is_in_place else None)
            if not shape.leads:
                labels[samples, rows] = values[..., -1, targets]
                values[..., -1, targets] = np.nan
            if self._holdout is not None:
                np.copyto(
                    values[..., targets], np.nan, where=self._holdout.at(starts[samples] * np.array([1, 1, 0]), rows)
                )
            if observed is not None:
                observed[samples, rows] = self._observed(values, starts[samples], rows)
            _copy_with_zero_for_nan(values, inputs[samples, rows])
        parts = (part for part in (inputs, labels, observed, forcings) if part is not None)
        return tuple(np.moveaxis(part, (1, 2), (-2, -1)) if shape.channels_first else part for part in parts)

    def _new(self, count: int, inner: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Return an empty (sample, row, column, ...) array, which lies in memory in the order of the samples."""
        cells = (self.shape.rows, self.shape.columns)
        if self.shape.channels_first:
            return np.moveaxis(np.empty((count, *inner, *cells), dtype), (-2, -1), (1, 2))
        return np.empty((count, *cells, *inner), dtype)

    def _observed(self, values: NDArray[np.float32], starts: Starts, rows: slice) -> NDArray[np.bool_]:
        observed: NDArray[np.bool_] = ~np.isnan(values[..., : self.input_channels])
        if self._filled:
            observed[..., list(self.shape.filled)] &= ~self._filled.at(starts, rows)
        return observed


class _Windows:
    """Gathers blocks of one size from a (latitude, longitude, time, channel) array."""

    def __init__(self, array: NDArray[Any], size: tuple[int, int, int], wraps: bool) -> None:
        self._array, self._size, self._wraps = array, size, wraps
        self._views: NDArray[Any] = np.moveaxis(sliding_window_view(array, size, axis=(0, 1, 2)), 3, -1)

    def chunks(self, count: int) -> Iterator[tuple[slice, slice]]:
        """Divide so many blocks into pieces that fit the processor's cache: several blocks, or some rows of one."""
        height = self._size[0]
        rows = max(1, CHUNK_BYTES // self._views[0, 0, 0, 0].nbytes)
        for first in range(0, count, max(1, rows // height)):
            for top in range(0, height, rows):
                yield slice(first, first + max(1, rows // height)), slice(top, top + rows)

    def at(self, starts: Starts, rows: slice, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Return those rows of each block, as a (sample, row, column, step, channel) copy.

        One block goes into `out`.
        """
        (height, width, length), last_inside = self._size, self._views.shape[1] - 1
        tops, columns, steps = starts.T
        inside = np.minimum(columns, last_inside) if self._wraps else columns
        if len(starts) == 1:
            view = self._views[tops[0], inside[0], steps[0], None, rows]
            blocks = np.empty(view.shape, view.dtype) if out is None else out
            blocks[...] = view
        else:
            blocks = self._views[tops, inside, steps, rows]
        for sample in np.flatnonzero(columns > last_inside) if self._wraps else ():
            top, column, step = starts[sample]
            around = self._array[top : top + height, :, step : step + length][rows]
            blocks[sample] = np.concatenate([around[:, column:], around[:, : column + width - around.shape[1]]], axis=1)
        return blocks


def _copy_with_zero_for_nan(values: NDArray[np.float32], out: NDArray[np.float32]) -> None:
    """Copy as many channels as `out` has. `values` may be overwritten, and may be `out` itself.

    The values are multiplied as integers, where NaN times 0 is 0. That is four times as fast as `numpy.nan_to_num`.
    """
    bits, is_in_place = values.view(np.int32), np.may_share_memory(values, out)
    if out.shape == values.shape and out.flags.c_contiguous and not is_in_place:
        np.multiply(bits, values == values, out=out.view(np.int32))
        return
    if np.isnan(values.min()):
        np.multiply(bits, values == values, out=bits)
    if not is_in_place:
        out[...] = values[..., : out.shape[-1]]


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
