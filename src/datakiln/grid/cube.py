"""The cube, and the files beside it. No other module knows how they lie on the disk.

cube.npy         the normalized values: float32, in the order `CELLS_FIRST` or `TIME_FIRST`
coverage.bits    one bit for each cell and step, so that an index need not read the cube: a layer for each target
                 says where it has a label, and a last layer says where anything was observed
filled.npy       with `fill`, which values were filled: as the cube, but of booleans, and of those channels alone
kept.npz         with `keep`: the `columns`, and each one's `values_<n>` and `places_<n>` in (time, row, column)
empty.json       the channels without any value, for the `check` stage
axes.npz         the cube's axes and channels, which the index completes as the split's meta
"""

import io
import math
import mmap
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from datakiln.core.disk import require_space, start_writeback, write_at
from datakiln.grid.format import COVERAGE_FILE, CUBE_FILE, FILLED_FILE

if sys.platform == "linux":
    import resource

CELLS_FIRST = ("latitude", "longitude", "time", "channel")
TIME_FIRST = ("time", "latitude", "longitude", "channel")
"""The order of a cube's dimensions with `patch: whole`, which keeps each map in one piece on the disk."""

TILE_BYTES = 1 << 24
TILE_STEPS = 512
"""The most steps in a tile. All latitudes of these are done before later steps, while their blocks are cached."""

REQUEST_BYTES = 128 * 1024
"""Linux cuts one request to read ahead down to the disk's own limit, which is seldom lower than this."""


class Cube:
    """A cube as a memory map, which stays fast when the cube is too large for the page cache.

    Left to itself, Linux reads megabytes around each page that is touched and not in memory, and waits for each in
    turn. A patch touches hundreds of short runs far apart, so that reads hundreds of times its size. Here reading ahead
    is turned off, and `prefetch` asks for all of a batch's pages at once.
    """

    def __init__(self, path: Path, dimensions: tuple[str, ...] = CELLS_FIRST) -> None:
        mapped = np.load(path, mmap_mode="r")
        stored, self._is_time_first = np.asarray(mapped), dimensions[0] == "time"
        self.values: NDArray[Any] = np.moveaxis(stored, 0, 2) if self._is_time_first else stored
        """The cube as (latitude, longitude, time, channel), whatever its order on the disk."""
        self._map, self._start = mapped.base, mapped.offset % mmap.ALLOCATIONGRANULARITY
        self._takes_advice = sys.platform == "linux" and stored.flags.c_contiguous
        if self._takes_advice:
            self._map.madvise(mmap.MADV_RANDOM)

    def prefetch(self, starts: NDArray[np.int64], size: tuple[int, int], runs: NDArray[np.int64]) -> None:
        """Set the disk to read some patches, unless they are in memory.

        `starts` is (patch, 3): a row, a column and a step. `size` is a patch's rows and columns, which may cross the
        seam. `runs` is (run, 2): the first step of each run of steps, counted from the patch's start, and its length.
        """
        rows, columns, steps = starts.T
        longitudes = self.values.shape[1]
        far_corners = (rows + (size[0] - 1), (columns + (size[1] - 1)) % longitudes, steps + (runs[-1].sum() - 1))
        # Asking for pages that are in memory would take too long, so two opposite corners of each patch are tried.
        if self._is_in_memory((rows, columns, steps), far_corners):
            return
        row_bytes, column_bytes, step_bytes, _ = self.values.strides
        if self._is_time_first:  # The rows of each step lie in one piece on the disk.
            each_step = np.concatenate([np.arange(first, first + length) for first, length in runs.tolist()])
            offsets = (rows * row_bytes + columns * column_bytes)[:, None] + (steps[:, None] + each_step) * step_bytes
            self._request(offsets.ravel(), np.full(offsets.size, (size[0] - 1) * row_bytes + size[1] * column_bytes))
            return
        along = (columns[:, None] + np.arange(size[1])) % longitudes
        cells = (rows[:, None] + np.arange(size[0]))[:, :, None] * row_bytes + along[:, None, :] * column_bytes
        offsets = (cells + steps[:, None, None] * step_bytes).reshape(-1, 1) + runs[:, 0] * step_bytes
        self._request(offsets.ravel(), np.tile(runs[:, 1] * step_bytes, len(offsets)))

    def _is_in_memory(self, *cells: Any) -> bool:
        """Touch the values at some (latitude, longitude, time) positions, and return whether none came from disk."""
        if sys.platform != "linux" or not self._takes_advice:
            return True
        faults = resource.getrusage(resource.RUSAGE_THREAD).ru_majflt
        for rows, columns, steps in cells:
            self.values[rows, columns, steps, 0]
        return resource.getrusage(resource.RUSAGE_THREAD).ru_majflt == faults

    def _request(self, starts: NDArray[np.int64], sizes: NDArray[np.int64]) -> None:
        """Set the disk to read runs of `sizes` bytes that begin `starts` bytes after the cube's first value."""
        order = np.argsort(starts)
        begins = (self._start + starts[order]) // mmap.PAGESIZE * mmap.PAGESIZE
        ends = np.maximum.accumulate(self._start + starts[order] + sizes[order])
        is_apart = begins[1:] >= ends[:-1] + mmap.PAGESIZE
        joined = zip(begins[np.r_[True, is_apart]].tolist(), ends[np.r_[is_apart, True]].tolist(), strict=True)
        for begin, end in joined:
            for offset in range(begin, end, REQUEST_BYTES):
                self._map.madvise(mmap.MADV_WILLNEED, offset, min(REQUEST_BYTES, end - offset))


class CubeWriter:
    """Divides a cube into tiles, and writes each to its place in the files. Threads may share one."""

    def __init__(
        self, folder: Path, sizes: tuple[int, int, int, int], dimensions: tuple[str, ...], *, targets: int, filled: int
    ) -> None:
        """`sizes` are those of `CELLS_FIRST`, whatever `dimensions` is. `targets` and `filled` count channels."""
        self._sizes, self._is_time_first = sizes, dimensions == TIME_FIRST
        self.shape = tuple(sizes[CELLS_FIRST.index(name)] for name in dimensions)
        self._coverage_shape = _coverage_shape(*sizes[:3], targets)
        self.size = 4 * math.prod(sizes)
        require_space(folder, self.size + math.prod(self._coverage_shape) + math.prod(sizes[:3]) * filled)
        self._cube = _TiledArray(folder / CUBE_FILE, self.shape, np.dtype("<f4"), self._is_time_first)
        self._filled = None
        if filled:
            shape = (*self.shape[:3], filled)
            self._filled = _TiledArray(folder / FILLED_FILE, shape, np.dtype(bool), self._is_time_first)
        self._coverage = os.open(folder / COVERAGE_FILE, os.O_WRONLY | os.O_CREAT, 0o666)

    def tiles(self) -> Iterator[tuple[slice, slice]]:
        """Yield each tile's steps and latitudes, as positions in the cube. A tile has all longitudes."""
        latitudes, longitudes, steps, channels = self._sizes
        rows = max(1, TILE_BYTES // (4 * channels * longitudes))
        length = max(1, rows // latitudes) if self._is_time_first else min(rows, TILE_STEPS, steps)
        height = rows // length
        for start in range(0, steps, length):
            for south in range(0, latitudes, height):
                yield slice(start, start + length), slice(south, min(south + height, latitudes))

    def write(
        self, step: int, south: int, values: NDArray[np.float32], layers: NDArray[np.bool_], filled: NDArray[np.bool_]
    ) -> None:
        """Write the tile that begins at that step and latitude. Each array is (channel, step, latitude, longitude)."""
        self._cube.write(step, south, values)
        if self._filled:
            self._filled.write(step, south, filled)
        bits = np.ascontiguousarray(np.packbits(layers, axis=-1).transpose(2, 0, 1, 3))
        for row, layer in np.ndindex(bits.shape[:2]):
            offset = np.ravel_multi_index((south + row, layer, step, 0), self._coverage_shape)
            write_at(self._coverage, bits[row, layer].data, int(offset))

    def close(self) -> None:
        """Close the files."""
        for descriptor in (self._coverage, *(array.descriptor for array in (self._cube, self._filled) if array)):
            os.close(descriptor)


class _TiledArray:
    """A `.npy` file in the order of a cube, which is written one tile at a time."""

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], is_time_first: bool) -> None:
        self._shape, self._cell_bytes, self._is_time_first = shape, dtype.itemsize * shape[3], is_time_first
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(header, {"descr": dtype.str, "fortran_order": False, "shape": shape})
        self._start = path.write_bytes(header.getvalue())
        self.descriptor = os.open(path, os.O_WRONLY)

    def write(self, first_step: int, south: int, values: NDArray[Any]) -> None:
        if self._is_time_first:
            for step, maps in enumerate(values.transpose(1, 2, 3, 0), first_step):
                self._write_run(maps, (step, south, 0))
            return
        for row, parallel in enumerate(values.transpose(2, 3, 1, 0), south):
            if values.shape[1] == self._shape[2]:
                self._write_run(parallel, (row, 0, 0))
                continue
            for column, series in enumerate(np.ascontiguousarray(parallel)):
                write_at(self.descriptor, series.data, self._offset_of((row, column, first_step)))

    def _write_run(self, values: NDArray[Any], position: tuple[int, int, int]) -> None:
        write_at(self.descriptor, np.ascontiguousarray(values).data, self._offset_of(position))
        start_writeback(self.descriptor, self._offset_of(position), values.nbytes)

    def _offset_of(self, position: tuple[int, int, int]) -> int:
        outer, middle, inner = position
        return self._start + self._cell_bytes * ((outer * self._shape[1] + middle) * self._shape[2] + inner)


def cells_in_order(file: BinaryIO, count: int) -> Iterator[NDArray[Any]]:
    """Yield an open cube's values as they lie on the disk, `count` cells and steps at a time, as (cell, channel)."""
    with file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        while len(values := np.fromfile(file, dtype, count * shape[3])):
            yield values.reshape(-1, shape[3])


def read_coverage(folder: Path, latitudes: int, longitudes: int, steps: int, targets: int) -> NDArray[np.uint8]:
    """Map a cube's coverage, as (latitude, layer, time, 8 longitudes to a byte)."""
    return np.memmap(
        folder / COVERAGE_FILE, np.uint8, "r", shape=_coverage_shape(latitudes, longitudes, steps, targets)
    )


def _coverage_shape(latitudes: int, longitudes: int, steps: int, targets: int) -> tuple[int, int, int, int]:
    return latitudes, targets + 1, steps, math.ceil(longitudes / 8)
