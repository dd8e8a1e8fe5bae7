"""NetCDF files, classic and NetCDF-4, as stored arrays."""

import itertools
import math
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.formats.stored import ArrayCollection, NamedArray, decoding

# HDF5 locks even a file that it only reads, and fails where the file system has no locks, as Lustre often has not.
# It looks at this variable once, when it is loaded.
os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")

import netCDF4

CHUNK_CACHE_BYTES = 1 << 20
"""For each variable. Whole chunks are read at once, so a larger cache would only hold what is not needed again."""
LEAST_FAST_CHUNK_BYTES = 64 << 10
"""Smaller chunks cost more in Python's steps from one to the next than faster inflating saves."""

_INFLATE_ERROR: Any = isal_zlib.IsalError
_DEFLATE, _SHUFFLE = 1, 2
"""HDF5's numbers for these filters."""


class _DeflatedChunks:
    """A faster way to the values of a compressed NetCDF-4 variable: its raw chunks, inflated by ISA-L.

    On daily quarter-degree files this takes a little over half the time that the NetCDF library does with zlib.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: Any = None

    def read(self, variable: Any, slices: tuple[slice, ...]) -> NDArray[Any] | None:
        """Return the stored values, or None if anything is unusual, and the NetCDF library is to read them."""
        sizes = variable.chunking()
        if not isinstance(sizes, list) or math.prod(sizes) * variable.dtype.itemsize < LEAST_FAST_CHUNK_BYTES:
            return None
        if not variable.filters()["zlib"]:
            return None
        try:
            return self._read(variable, [range(size)[part] for size, part in zip(variable.shape, slices, strict=True)])
        except (OSError, RuntimeError, KeyError, ValueError, _INFLATE_ERROR):
            return None  # The NetCDF library says what is wrong, if the file really is damaged.

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _read(self, variable: Any, wanted: list[range]) -> NDArray[Any] | None:
        import h5py

        if self._file is None:
            self._file = h5py.h5f.open(os.fsencode(self._path), h5py.h5f.ACC_RDONLY)
        dataset = h5py.h5d.open(self._file, f"{variable.group().path.rstrip('/')}/{variable.name}".encode())
        layout = dataset.get_create_plist()
        filters = [layout.get_filter(number)[0] for number in range(layout.get_nfilters())]
        if filters not in ([_DEFLATE], [_SHUFFLE, _DEFLATE]) or dataset.shape != variable.shape or not all(wanted):
            return None
        sizes, values = layout.get_chunk(), np.empty([len(span) for span in wanted], dataset.dtype)
        starts = [
            range(span.start - span.start % size, span.stop, size) for span, size in zip(wanted, sizes, strict=True)
        ]
        for corner in itertools.product(*starts):
            skipped_filters, deflated = dataset.read_direct_chunk(corner)
            if skipped_filters:
                return None
            chunk = _inflated(deflated, sizes, dataset.dtype, is_shuffled=_SHUFFLE in filters)
            if chunk.shape == values.shape and corner == tuple(span.start for span in wanted):
                return chunk
            inside, into = zip(*map(_overlap, wanted, corner, sizes), strict=True)
            values[into] = chunk[inside]
        return values


@contextmanager
def open_arrays(path: Path) -> Iterator[ArrayCollection]:
    """Open a NetCDF file. The arrays of its groups are listed with those of its root."""
    with decoding("NetCDF", OSError, RuntimeError, UnicodeError):
        file = _opened(path)
    with file, closing(_DeflatedChunks(path)) as fast:
        with decoding("NetCDF", OSError, RuntimeError, UnicodeError, AttributeError):
            file.set_auto_maskandscale(False)
            file.set_auto_chartostring(False)
            if file.data_model.startswith("NETCDF3"):
                _check_length(file, path.stat().st_size)
            arrays = _arrays_of(file, fast)
        yield ArrayCollection(arrays, lambda name: str(getattr(file, name, "")).strip())


def _opened(path: Path) -> netCDF4.Dataset:
    usual_cache = netCDF4.get_chunk_cache()
    netCDF4.set_chunk_cache(CHUNK_CACHE_BYTES)
    try:
        return netCDF4.Dataset(path.absolute())
    finally:
        netCDF4.set_chunk_cache(*usual_cache)


def _groups_of(group: Any, dimensions: dict[str, str], taken: set[str]) -> Iterator[tuple[Any, dict[str, str]]]:
    """Yield each group with a name for each dimension that it sees. A name that is `taken` gets the group's path."""
    own = {name: f"{group.path[1:]}/{name}" if name in taken else name for name in group.dimensions}
    taken.update(own)
    yield group, dimensions | own
    for child in group.groups.values():
        yield from _groups_of(child, dimensions | own, taken)


def _arrays_of(file: netCDF4.Dataset, fast: _DeflatedChunks) -> dict[str, NamedArray]:
    found: dict[str, tuple[Any, tuple[str, ...]]] = {}
    for group, names in _groups_of(file, {}, set()):
        for name, variable in group.variables.items():
            unique = f"{group.path[1:]}/{name}" if name in found else name
            found[unique] = variable, tuple(names[dimension] for dimension in variable.dimensions)
    of_numbers = {name for variable, dimensions in found.values() if variable.dtype != "S1" for name in dimensions}
    arrays = {}
    for name, (variable, dimensions) in found.items():
        if variable.dtype is str or variable.dtype.kind == "S":
            # The last dimension of characters runs along each word, unless numbers have that dimension too.
            spelled_out = variable.dtype == "S1" and bool(dimensions) and dimensions[-1] not in of_numbers
            kept = slice(-1 if spelled_out else None)
            read = partial(_read_text, variable, spelled_out)
            arrays[name] = NamedArray(
                name, variable.group().path, dimensions[kept], variable.shape[kept], np.dtype(str), vars(variable), read
            )
        elif variable.dtype.kind in "fiu" and not isinstance(variable.datatype, netCDF4.VLType):
            arrays[name] = _array_of_numbers(name, variable, dimensions, fast)
    return arrays


def _array_of_numbers(name: str, variable: Any, dimensions: tuple[str, ...], fast: _DeflatedChunks) -> NamedArray:
    dtype = variable.dtype.newbyteorder("=")

    def read(slices: tuple[slice, ...]) -> NDArray[Any]:
        with decoding("NetCDF", OSError, RuntimeError):
            values = fast.read(variable, slices) if len(slices) > 1 else None
            return np.asarray(variable[slices or ...] if values is None else values, dtype)

    def chunk_shape() -> tuple[int, ...] | None:
        chunks = variable.chunking()
        return tuple(chunks) if isinstance(chunks, list) else None

    # Bytes have too few values to spare one, so the NetCDF guide gives them no default fill.
    default_fill: Any = netCDF4.default_fillvals[dtype.str[1:]] if dtype.itemsize > 1 else None
    return NamedArray(
        name, variable.group().path, dimensions, variable.shape, dtype, vars(variable), read, chunk_shape, default_fill
    )


def _read_text(variable: Any, spelled_out: bool, slices: tuple[slice, ...]) -> NDArray[Any]:
    with decoding("NetCDF", OSError, RuntimeError, UnicodeError):
        values = np.asarray(variable[(*slices, ...)])
    if spelled_out:
        values = np.ascontiguousarray(values).view(f"S{values.shape[-1]}")[..., 0]
    texts = np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values.astype(str)
    return np.asarray(np.char.strip(texts))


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


def _check_length(file: netCDF4.Dataset, size: int) -> None:
    """Refuse a classic file that is shorter than its header and values, since what it lacks would be read as zeros."""
    word = 8 if file.data_model == "NETCDF3_64BIT_DATA" else 4
    offset = 4 if file.data_model == "NETCDF3_CLASSIC" else 8

    def counted_size(content: Any) -> int:
        length = len(content) if isinstance(content, str) else np.asarray(content).nbytes
        return word + length + -length % 4

    def attributes_size(owner: Any) -> int:
        return 4 + word + sum(counted_size(key) + 4 + counted_size(value) for key, value in vars(owner).items())

    needed = 3 * (4 + word) + sum(counted_size(name) + word for name in file.dimensions) + attributes_size(file)
    for name, variable in file.variables.items():
        needed += counted_size(name) + word * (2 + variable.ndim) + attributes_size(variable) + 4 + offset
        needed += math.prod(variable.shape) * variable.dtype.itemsize
    if size < needed:
        raise DataError(f"it is cut short: {size:,} bytes, of at least {needed:,}.\nDownload or copy it again.")
