"""Zarr stores of versions 2 and 3, in a folder, in a ZIP archive or on a server, as stored arrays."""

import asyncio
import base64
import json
import logging
import struct
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from fsspec.asyn import AsyncFileSystem
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.core.locations import ZARR_STAND_IN
from datakiln.core.server import Access, Place, Server
from datakiln.grid.formats.stored import ArrayCollection, NamedArray, decoding

REQUESTS_AT_ONCE = 64
KEPT_BYTES = 16 << 20
"""So much of what is read first is kept. That is metadata and coordinates, which are asked for many times."""

# Each codec has an error of its own for a damaged chunk.
_ERRORS = (OSError, ValueError, RuntimeError, KeyError, TypeError, EOFError, zlib.error)
_NETCDF_FLOAT_FILL = 9.969209968386869e36
"""A store that was converted from NetCDF keeps this wherever the file had no value."""
_SECONDS_SINCE_1970 = "seconds since 1970-01-01"

# zarr reads arrays and chunks in concurrent tasks, and raises the first failure, which becomes a `DataError` here.
# asyncio would log each further failure with a traceback, under a heading that names the task's file in zarr.
logging.getLogger("asyncio").addFilter(lambda record: "/zarr/" not in record.getMessage())


class _StoreFiles(AsyncFileSystem):  # type: ignore[misc]
    """Hands zarr's requests to a `Server`, which tries them again and keeps secrets out of errors."""

    cachable = False

    def __init__(self, server: Server, root: tuple[str, ...], pool: ThreadPoolExecutor, **options: Any) -> None:
        super().__init__(**options)
        self._server, self._root, self._pool = server, root, pool
        self._kept: dict[tuple[str, int | None, int | None], bytes | None] = {}
        self._kept_bytes = 0

    async def _cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        if (path, start, end) in self._kept:
            content = self._kept[path, start, end]
        else:
            content = await asyncio.wrap_future(self._pool.submit(self._server.content, self._place(path), start, end))
            if self._kept_bytes + len(content or b"") <= KEPT_BYTES:
                self._kept[path, start, end] = content
                self._kept_bytes += len(content or b"")
        if content is None:
            raise FileNotFoundError(path)
        if content[:512].lstrip().lower().startswith((b"<!doctype html", b"<html")):
            raise self._server.login_page(self._place(path))
        return content

    async def _ls(self, path: str, detail: bool = False, **_: Any) -> list[str]:
        names = await asyncio.wrap_future(self._pool.submit(self._server.children, self._place(path)))
        return [f"{path.rstrip('/')}/{name}" for name in names]

    def _place(self, path: str) -> Place:
        return Place((*self._root, *filter(None, path.split("/")[1:])), self._server.url.query)


@contextmanager
def open_arrays(path: Path) -> Iterator[ArrayCollection]:
    """Open a store for reading. The arrays of its groups are listed with those of its root."""
    is_remote = (path / ZARR_STAND_IN).is_file()
    folder = None if path.is_dir() else _folder_in_zip(path)
    with _open_store(path, is_remote) as store:
        with decoding("Zarr", *_ERRORS):
            if not is_remote and isinstance(zarr.open(store, path=folder, mode="r"), zarr.Array):
                raise DataError("it is a single Zarr array, without coordinates.\nName the store that holds it.")
            # Consolidated metadata is only a copy, and is stale after many ways of appending. A server may
            # not list, though.
            root = zarr.open_group(store, path=folder, mode="r", use_consolidated=None if is_remote else False)
            arrays: dict[str, NamedArray] = {}
            _add_group(root, "", arrays, {})
        arrays = {name: replace(array, is_remote=is_remote) for name, array in arrays.items()}
        yield ArrayCollection(arrays, lambda name: str(root.attrs.get(name, "")).strip())


def _open_store(path: Path, is_remote: bool) -> AbstractContextManager[Any]:
    if is_remote:
        from datakiln.grid.formats.zarr import open_store

        return open_store(path / ZARR_STAND_IN)
    return closing(
        zarr.storage.LocalStore(path, read_only=True) if path.is_dir() else zarr.storage.ZipStore(path, mode="r")
    )


def _folder_in_zip(path: Path) -> str:
    """Return the folder of the archive's outermost metadata file, which is the store."""
    with zipfile.ZipFile(path) as archive:
        files = [name.rpartition("/") for name in archive.namelist()]
    return min((folder for folder, _, name in files if name in ("zarr.json", ".zgroup", ".zarray")), key=len)


def _add_group(group: Any, prefix: str, arrays: dict[str, NamedArray], inherited: dict[str, str]) -> None:
    """Add a group's arrays by name, as a store has no order.

    A name that is taken gets `prefix`, which is the group's path from the root of the store.
    """
    members = dict(sorted(group.members(), key=lambda member: str(member[0])))
    own = {name: member for name, member in members.items() if isinstance(member, zarr.Array)}
    names = inherited | {name: prefix + name if name in arrays else name for name in own}
    for name, array in own.items():
        if array.dtype.kind in "fiubMmSUOT":
            dimensions = tuple(names.get(dimension, dimension) for dimension in _dimensions_of(array))
            arrays[names[name]] = _stored_array(names[name], f"/{prefix.rstrip('/')}", array, dimensions)
    for name in sorted(members.keys() - own.keys()):
        _add_group(members[name], f"{prefix}{name}/", arrays, names)


def _dimensions_of(array: Any) -> list[str]:
    stated = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS") or []
    if len(stated) != array.ndim or not all(stated):
        raise DataError(
            f"the array `{array.path}` does not name its dimensions.\n"
            "Write the store with xarray's `to_zarr`, or give each array the attribute `_ARRAY_DIMENSIONS`."
        )
    return list(stated)


def _stored_array(name: str, group: str, array: Any, dimensions: tuple[str, ...]) -> NamedArray:
    attributes, kind = dict(array.attrs), array.dtype.kind
    dtype = np.dtype(str) if kind in "SUOT" else np.dtype(float) if kind in "Mm" else array.dtype.newbyteorder("=")
    if kind in "Mm":
        attributes["units"] = _SECONDS_SINCE_1970 if kind == "M" else "seconds"
    elif kind in "fiu" and dimensions != (name,):
        attributes |= _fill_attribute(array)

    def read(slices: tuple[slice, ...]) -> NDArray[Any]:
        with decoding("Zarr", *_ERRORS):
            values = np.asarray(array[slices])
        if kind in "Mm":
            return np.asarray((values - np.datetime64(0, "s") if kind == "M" else values) / np.timedelta64(1, "s"))
        return np.array(values.tolist(), str) if kind in "SUOT" else np.asarray(values, dtype)

    default_fill = _NETCDF_FLOAT_FILL if kind == "f" else None
    return NamedArray(name, group, dimensions, array.shape, dtype, attributes, read, lambda: array.chunks, default_fill)


def _fill_attribute(array: Any) -> dict[str, Any]:
    """Return the array's `_FillValue`, if it has one, as xarray writes it in each version of the format."""
    stated = array.attrs.get("_FillValue")
    if isinstance(stated, str) and stated.endswith("="):
        return {"_FillValue": struct.unpack("<d", base64.standard_b64decode(stated))[0]}
    # Version 3 demands a fill value, so that a zero there says nothing about missing values.
    if stated is None and array.fill_value is not None and (array.metadata.zarr_format == 2 or array.fill_value != 0):
        return {"_FillValue": array.fill_value}
    return {}


@contextmanager
def open_store(stand_in: Path) -> Iterator[Any]:
    """Yield the store that a file in the mirror stands for."""
    content = json.loads(stand_in.read_bytes())
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool, zarr.config.set({"async.concurrency": REQUESTS_AT_ONCE}):
        files = _StoreFiles(Server(Access(content["access"])), tuple(content["parts"]), pool, asynchronous=True)
        yield zarr.storage.FsspecStore(files, read_only=True, path="store")
