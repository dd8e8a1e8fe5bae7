"""NetCDF files, classic and NetCDF-4, as stored arrays."""

import math
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.formats.stored import ArrayCollection, NamedArray, decoding

# HDF5 locks even a file that it only reads, and fails where the file system has no locks, as Lustre often has not.
# It looks at this variable once, when it is loaded.
os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")

import netCDF4

if TYPE_CHECKING:
    from datakiln.grid.formats.deflated_chunks import DeflatedChunks

CHUNK_CACHE_BYTES = 1 << 20
"""For each variable. Whole chunks are read at once, so a larger cache would only hold what is not needed again."""
LEAST_FAST_CHUNK_BYTES = 64 << 10
"""Smaller chunks cost more in Python's steps from one to the next than faster inflating saves."""


class _FastReader:
    """Reads large compressed chunks through `DeflatedChunks`, whose libraries are imported when it first does."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._chunks: DeflatedChunks | None = None

    def read(self, variable: Any, slices: tuple[slice, ...]) -> NDArray[Any] | None:
        """Return the stored values, or None if the NetCDF library is to read them."""
        sizes = variable.chunking()
        if not isinstance(sizes, list) or math.prod(sizes) * variable.dtype.itemsize < LEAST_FAST_CHUNK_BYTES:
            return None
        if not variable.filters()["zlib"]:
            return None
        from datakiln.grid.formats.deflated_chunks import DeflatedChunks

        self._chunks = self._chunks or DeflatedChunks(self._path)
        return self._chunks.read(f"{variable.group().path.rstrip('/')}/{variable.name}", variable.shape, slices)

    def close(self) -> None:
        if self._chunks:
            self._chunks.close()


@contextmanager
def open_netcdf(path: Path) -> Iterator[ArrayCollection]:
    """Open a NetCDF file. The arrays of its groups are listed with those of its root."""
    with decoding("NetCDF", OSError, RuntimeError, UnicodeError):
        file = _opened(path)
    with file, closing(_FastReader(path)) as fast:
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


def _arrays_of(file: netCDF4.Dataset, fast: _FastReader) -> dict[str, NamedArray]:
    found: dict[str, tuple[Any, tuple[str, ...]]] = {}
    for group, names in _groups_of(file, {}, set()):
        for name, variable in group.variables.items():
            unique = f"{group.path[1:]}/{name}" if name in found else name
            found[unique] = variable, tuple(names[each] for each in variable.dimensions)
    of_numbers = {each for variable, dimensions in found.values() if variable.dtype != "S1" for each in dimensions}
    arrays = {}
    for name, (variable, dimensions) in found.items():
        if variable.dtype is str or variable.dtype.kind == "S":
            # The last dimension of characters runs along each word, unless numbers have that dimension too.
            spelled_out = variable.dtype == "S1" and bool(dimensions) and dimensions[-1] not in of_numbers
            kept = slice(-1 if spelled_out else None)
            read = partial(_read_text, variable, spelled_out)
            arrays[name] = NamedArray(name, dimensions[kept], variable.shape[kept], np.dtype(str), vars(variable), read)
        elif variable.dtype.kind in "fiu" and not isinstance(variable.datatype, netCDF4.VLType):
            arrays[name] = _array_of_numbers(name, variable, dimensions, fast)
    return arrays


def _array_of_numbers(name: str, variable: Any, dimensions: tuple[str, ...], fast: _FastReader) -> NamedArray:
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
    return NamedArray(name, dimensions, variable.shape, dtype, vars(variable), read, chunk_shape, default_fill)


def _read_text(variable: Any, spelled_out: bool, slices: tuple[slice, ...]) -> NDArray[Any]:
    with decoding("NetCDF", OSError, RuntimeError, UnicodeError):
        values = np.asarray(variable[(*slices, ...)])
    if spelled_out:
        values = np.ascontiguousarray(values).view(f"S{values.shape[-1]}")[..., 0]
    texts = np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values.astype(str)
    return np.asarray(np.char.strip(texts))


def _check_length(file: netCDF4.Dataset, size: int) -> None:
    """Refuse a classic file that is shorter than its header and values, since what it lacks would be read as zeros."""
    word = 8 if file.data_model == "NETCDF3_64BIT_DATA" else 4
    offset = 4 if file.data_model == "NETCDF3_CLASSIC" else 8

    def counted_size(content: Any) -> int:
        length = len(content) if isinstance(content, str) else np.asarray(content).nbytes
        return word + length + -length % 4

    def attributes_size(owner: Any) -> int:
        return 4 + word + sum(counted_size(key) + 4 + counted_size(each) for key, each in vars(owner).items())

    needed = 3 * (4 + word) + sum(counted_size(name) + word for name in file.dimensions) + attributes_size(file)
    for name, variable in file.variables.items():
        needed += counted_size(name) + word * (2 + variable.ndim) + attributes_size(variable) + 4 + offset
        needed += math.prod(variable.shape) * variable.dtype.itemsize
    if size < needed:
        raise DataError(f"it is cut short: {size:,} bytes, of at least {needed:,}.\nDownload or copy it again.")
