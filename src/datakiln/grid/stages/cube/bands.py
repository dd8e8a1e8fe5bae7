"""Putting rows in order with little memory, whatever order they come in.

A band is a few latitudes of the cube. Rows are first appended to their band's stretch of the output file, as they
come. Then each band is read, put in order, and written back. That is as fast as scattering rows into a memory map of
the cube, whose pages would count as the job's memory.
"""

import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from datakiln.core.disk import read_into, write_at

BAND_BYTES = 1 << 23


class DuplicateRowError(Exception):
    """Some cell has two rows for one step."""


@dataclass(frozen=True)
class BandRows:
    """The rows of one kind that were appended to a band."""

    places: NDArray[np.intp]
    """Each row's position in the band, flattened from (latitude, longitude, time)."""
    values: NDArray[np.float32]
    """(row, channel)."""
    has_value: NDArray[np.bool_]
    """Whether any of a row's values is not NaN."""


class Bands:
    """Keeps rows in the file of a cube until their bands are put in order. Threads may append at once.

    A stored row is an int32 key and then its float32 values. The key is the row's place in its band, with all bits
    inverted if the row has no value.
    """

    def __init__(self, shape: tuple[int, int, int, int], widths: Sequence[int], descriptor: int, start: int) -> None:
        """`shape` is the cube's, and `widths` the number of values in each kind of row. The cube begins at `start`."""
        self._latitudes, longitudes, steps, channels = shape
        self._widths, self._descriptor, self._start = widths, descriptor, start
        self._places_per_latitude = longitudes * steps
        self.height = min(self._latitudes, max(1, BAND_BYTES // (4 * channels * self._places_per_latitude)))
        self.count = math.ceil(self._latitudes / self.height)
        self._capacity = self.height * self._places_per_latitude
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
        """Store rows of one kind. `within` is each row's place in its latitude, flattened from (longitude, time).

        `columns` is (1 + width, row): room for the keys, and then the values.
        """
        band = latitude // self.height
        places = (latitude - band * self.height) * self._places_per_latitude + within
        columns[0].view(np.int32)[:] = np.where(np.isnan(columns[1:]).all(axis=0), ~places, places)
        rows = np.ascontiguousarray(columns.T)
        if (band[1:] < band[:-1]).any():
            # NumPy sorts 16-bit numbers by radix, in linear time, and there are fewer bands than that.
            rows = rows.take(np.argsort(band.astype(np.uint16), kind="stable"), axis=0)
        counts = np.bincount(band, minlength=self.count)
        with self._lock:
            earlier = self._filled[kind].copy()
            self._filled[kind] += counts
        if (earlier + counts > self._capacity).any():
            raise DuplicateRowError
        ends, row_bytes = np.cumsum(counts), 4 * len(columns)
        for each in np.flatnonzero(counts).tolist():
            piece = rows[ends[each] - counts[each] : ends[each]]
            write_at(self._descriptor, piece.data, self._offset_of(kind, each) + int(earlier[each]) * row_bytes)

    def rows(self, band: int) -> Iterator[BandRows]:
        """Yield the band's rows of each kind."""
        for kind, width in enumerate(self._widths):
            rows = np.empty((self._filled[kind, band], 1 + width), np.float32)
            if len(rows):
                read_into(self._descriptor, rows.data, self._offset_of(kind, band))
            keys = rows[:, 0].view(np.int32).astype(np.intp)
            yield BandRows(np.maximum(keys, ~keys), rows[:, 1:], keys >= 0)

    def _offset_of(self, kind: int, band: int) -> int:
        return self._start + band * self._stretch + self._offsets[kind]
