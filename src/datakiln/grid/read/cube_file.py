"""A cube as a memory map, which stays fast when the cube is too large for the page cache.

Left to itself, Linux reads megabytes around each page that is touched and not in memory, and waits for each in turn. A
patch touches hundreds of short runs far apart, so that reads hundreds of times its size. Here reading ahead is turned
off, and when a batch is seen not to be in memory, all of its pages are asked for at once.
"""

import mmap
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

if sys.platform == "linux":
    import resource

# Linux cuts one request to read ahead down to the disk's own limit, which is seldom lower than this.
REQUEST_BYTES = 128 * 1024


class CubeFile:
    """Maps a cube's `.npy` file, and tells the system which parts of it are about to be read."""

    def __init__(self, path: Path, is_time_first: bool = False) -> None:
        mapped = np.load(path, mmap_mode="r")
        stored = np.asarray(mapped)
        self.values: NDArray[Any] = np.moveaxis(stored, 0, 2) if is_time_first else stored
        """The cube as (latitude, longitude, time, channel), whatever its order on the disk."""
        self._map, self._start = mapped.base, mapped.offset % mmap.ALLOCATIONGRANULARITY
        self._takes_advice = sys.platform == "linux" and stored.flags.c_contiguous
        if self._takes_advice:
            self._map.madvise(mmap.MADV_RANDOM)

    def is_in_memory(self, *cells: Any) -> bool:
        """Touch the values at some (latitude, longitude, time) positions, and return whether none came from disk."""
        if sys.platform != "linux" or not self._takes_advice:
            return True
        faults = resource.getrusage(resource.RUSAGE_THREAD).ru_majflt
        for rows, columns, steps in cells:
            self.values[rows, columns, steps, 0]
        return resource.getrusage(resource.RUSAGE_THREAD).ru_majflt == faults

    def prefetch(self, starts: NDArray[np.int64], sizes: NDArray[np.int64]) -> None:
        """Set the disk to read runs of `sizes` bytes that begin `starts` bytes after the cube's first value."""
        order = np.argsort(starts)
        begins = (self._start + starts[order]) // mmap.PAGESIZE * mmap.PAGESIZE
        ends = np.maximum.accumulate(self._start + starts[order] + sizes[order])
        is_apart = begins[1:] >= ends[:-1] + mmap.PAGESIZE
        for begin, end in zip(
            begins[np.r_[True, is_apart]].tolist(), ends[np.r_[is_apart, True]].tolist(), strict=True
        ):
            for offset in range(begin, end, REQUEST_BYTES):
                self._map.madvise(mmap.MADV_WILLNEED, offset, min(REQUEST_BYTES, end - offset))
