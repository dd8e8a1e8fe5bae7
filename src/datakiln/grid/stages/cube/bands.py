"""Putting rows in order with little memory, whatever order they come in.

A band is a few latitudes of the cube. Rows are first appended to their band's stretch of the output file, as they
come. Then each band is read, put in order, and written back.
"""

import threading
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from datakiln.core.disk import read_into, write_at

BAND_BYTES = 1 << 23


class DuplicateRowError(Exception):
    """Some cell has two rows."""


class Bands:
    """A row is a key and then its values, all four bytes wide. Rows of each of `widths` are kept apart."""

    def __init__(self, shape: tuple[int, int, int, int], widths: Sequence[int], descriptor: int, start: int) -> None:
        self._latitudes, longitudes, steps, channels = shape
        self._cells_per_latitude = longitudes * steps
        self.height = min(self._latitudes, max(1, BAND_BYTES // (4 * channels * self._cells_per_latitude)))
        self.count = -(-self._latitudes // self.height)
        self._capacity = self.height * self._cells_per_latitude
        self._widths, self._descriptor, self._start = widths, descriptor, start
        self._offsets = [0, *accumulate(4 * (1 + width) * self._capacity for width in widths)]
        # A stretch is at least as long as its finished band, so finishing in order overwrites nothing that is unread.
        self._stretch = max(self._offsets[-1], 4 * channels * self._capacity)
        self._filled = np.zeros((len(widths), self.count), np.int64)
        self._lock = threading.Lock()

    @property
    def size(self) -> int:
        """The most bytes that the file takes meanwhile."""
        return self._start + self._stretch * self.count

    def latitudes(self, band: int) -> slice:
        return slice(band * self.height, min((band + 1) * self.height, self._latitudes))

    def append(
        self, kind: int, latitude: NDArray[np.intp], within: NDArray[np.int64], columns: NDArray[np.float32]
    ) -> None:
        """`within` is each row's place in its latitude. `columns` is (1 + width, rows), with room for the keys."""
        band, height = np.divmod(latitude, self.height)
        columns[0].view(np.int32)[:] = height * self._cells_per_latitude + within
        rows = np.ascontiguousarray(columns.T)
        if (band[1:] < band[:-1]).any():
            rows = rows.take(np.argsort(band.astype(np.uint16), kind="stable"), axis=0)
        counts = np.bincount(band, minlength=self.count)
        with self._lock:
            starts = self._filled[kind].copy()
            self._filled[kind] += counts
        if (starts + counts > self._capacity).any():
            raise DuplicateRowError
        ends = np.cumsum(counts)
        for each in np.flatnonzero(counts).tolist():
            piece = rows[ends[each] - counts[each] : ends[each]]
            write_at(self._descriptor, piece.data, self._place(kind, each) + int(starts[each]) * 4 * len(columns))

    def rows(self, band: int) -> Iterator[tuple[NDArray[np.intp], NDArray[np.float32]]]:
        """For each width: the rows' cells, counted from the band's first, and their values."""
        for kind, width in enumerate(self._widths):
            rows = np.empty((self._filled[kind, band], 1 + width), np.float32)
            if len(rows):
                read_into(self._descriptor, rows.data, self._place(kind, band))
            yield rows[:, 0].view(np.int32).astype(np.intp), rows[:, 1:]

    def _place(self, kind: int, band: int) -> int:
        return self._start + band * self._stretch + self._offsets[kind]
