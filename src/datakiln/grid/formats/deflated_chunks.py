"""A faster way to the values of a compressed NetCDF-4 variable: its raw chunks, inflated by ISA-L.

On daily quarter-degree files this takes a little over half the time that the NetCDF library does with zlib.
"""

import itertools
import math
import os
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

_READABLE_FILTERS = ([h5py.h5z.FILTER_DEFLATE], [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE])
_FAILURES: Any = (OSError, RuntimeError, KeyError, ValueError, isal_zlib.IsalError)
"""After any of these the NetCDF library tries, and says what is wrong if the file really is damaged."""


class DeflatedChunks:
    """The chunks of one HDF5 file. Whatever is unusual about them is left to the NetCDF library."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: Any = None

    def read(self, name: str, shape: tuple[int, ...], slices: tuple[slice, ...]) -> NDArray[Any] | None:
        """Return the stored values of the variable at the path `name`, or None if they cannot be read in this way."""
        try:
            return self._read(name, shape, [range(size)[each] for size, each in zip(shape, slices, strict=True)])
        except _FAILURES:
            return None

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _read(self, name: str, shape: tuple[int, ...], wanted: list[range]) -> NDArray[Any] | None:
        if self._file is None:
            self._file = h5py.h5f.open(os.fsencode(self._path), h5py.h5f.ACC_RDONLY)
        dataset = h5py.h5d.open(self._file, name.encode())
        layout = dataset.get_create_plist()
        filters = [layout.get_filter(number)[0] for number in range(layout.get_nfilters())]
        if filters not in _READABLE_FILTERS or dataset.shape != shape or not all(wanted):
            return None
        sizes, values = layout.get_chunk(), np.empty([len(each) for each in wanted], dataset.dtype)
        starts = (
            range(each.start - each.start % size, each.stop, size) for each, size in zip(wanted, sizes, strict=True)
        )
        for corner in itertools.product(*starts):
            skipped_filters, deflated = dataset.read_direct_chunk(corner)
            if skipped_filters:
                return None
            chunk = _inflated(deflated, sizes, dataset.dtype, is_shuffled=len(filters) == 2)
            if chunk.shape == values.shape and corner == tuple(each.start for each in wanted):
                return chunk
            inside, into = zip(*map(_overlap, wanted, corner, sizes), strict=True)
            values[into] = chunk[inside]
        return values


def _inflated(deflated: bytes, shape: tuple[int, ...], dtype: np.dtype[Any], is_shuffled: bool) -> NDArray[Any]:
    content = np.frombuffer(isal_zlib.decompress(deflated, bufsize=math.prod(shape) * dtype.itemsize), np.uint8)
    if not is_shuffled:
        return content.view(dtype).reshape(shape)
    # The shuffle filter stores the first byte of every value, then the second of every value, and so on.
    planes = content.reshape(dtype.itemsize, -1)
    if dtype.itemsize == 2:  # For the usual packed integers, arithmetic takes 0.3 ms a million, and the loop 0.7.
        pairs: NDArray[np.uint16] = np.multiply(planes[1], 256, dtype=np.uint16)
        pairs |= planes[0]
        return pairs.astype("<u2", copy=False).view(dtype).reshape(shape)
    values = np.empty((math.prod(shape), dtype.itemsize), np.uint8)
    for position, plane in enumerate(planes):
        values[:, position] = plane
    return values.view(dtype).reshape(shape)


def _overlap(wanted: range, start: int, size: int) -> tuple[slice, slice]:
    """Return what a chunk and the wanted positions share along one axis, counted from the start of each."""
    first, stop = max(wanted.start, start), min(wanted.stop, start + size)
    return slice(first - start, stop - start), slice(first - wanted.start, stop - wanted.start)
