"""Writes fields into a split's HDF5 file. Compressing needs no open file, so other threads can do it."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xxhash
from numpy.typing import NDArray

from datakiln.core.hdf5 import deflate_chunks, new_file
from datakiln.mesh.format import (
    FIELDS_ATTRIBUTE,
    MESH_POSITION,
    METADATA_ATTRIBUTE,
    backing_attribute,
    offsets_name,
)

TILE_BYTES = 1 << 22
# Up to so many frames, a virtual field maps each one. Beyond, it maps blocks of frames: at 600 frames, stock h5py then
# reads a sample at least three times as fast.
MOST_DIRECT_MAPPINGS = 16


@dataclass(frozen=True)
class CompressedChunks:
    """An array in pieces of `rows` along its first axis, as HDF5's shuffle and gzip filters would store them."""

    rows: int
    pieces: list[bytes]


def compress(array: NDArray[Any], rows: int = 1) -> CompressedChunks:
    """Compress an array in pieces of `rows` along its first axis."""
    return CompressedChunks(rows, deflate_chunks(array, rows))


def create_split_file(path: Path, metadata: str, fields: Mapping[str, Mapping[str, Any]]) -> h5py.File:
    """Return a new file with its root attributes. `fields` gives each field's `kind` and declared `shape`."""
    file = new_file(path)
    file.attrs[METADATA_ATTRIBUTE] = metadata
    file.attrs[FIELDS_ATTRIBUTE] = json.dumps(fields)
    return file


def write_static(
    group: h5py.Group, name: str, frame: NDArray[Any], chunks: CompressedChunks | None, frames: int, *, tiled: bool
) -> None:
    """Write a (1, ...) frame so that it reads as (frames, ...): as that many copies if `tiled`, and otherwise once."""
    if tiled or not frame.size:
        write_array(group, name, frame, chunks, copies=frames)
    else:
        _write_virtual(group, name, frame, chunks, frames)


def link_position_alias(group: h5py.Group) -> None:
    """Give `mesh_pos` its second name, `pos`, unless a field has that name."""
    if MESH_POSITION in group and "pos" not in group:
        group["pos"] = group[MESH_POSITION]
        if offsets_name(MESH_POSITION) in group and offsets_name("pos") not in group:
            group[offsets_name("pos")] = group[offsets_name(MESH_POSITION)]


def write_array(
    group: h5py.Group, name: str, array: NDArray[Any], chunks: CompressedChunks | None, copies: int = 1
) -> None:
    """Write an array, from its `chunks` if it was compressed. `copies` repeats an array of one frame."""
    shape = (len(array) * copies, *array.shape[1:])
    if chunks:
        chunk_shape = (chunks.rows, *shape[1:])
        dataset = group.create_dataset(name, shape, array.dtype, chunks=chunk_shape, compression="gzip", shuffle=True)
        write_chunk, corner = dataset.id.write_direct_chunk, (0,) * (array.ndim - 1)
        for number, piece in enumerate(chunks.pieces * copies):
            write_chunk((number * chunks.rows, *corner), piece)
    elif copies == 1:
        group[name] = array
    else:
        dataset = group.create_dataset(name, shape, array.dtype)
        tile = np.repeat(array, min(copies, TILE_BYTES // max(array.nbytes, 1) + 1), axis=0)
        for start in range(0, copies, len(tile)):
            dataset[start : start + len(tile)] = tile[: copies - start]


def _write_virtual(
    group: h5py.Group, name: str, frame: NDArray[Any], chunks: CompressedChunks | None, frames: int
) -> None:
    """Store a (1, ...) frame once, behind a virtual dataset that shows it `frames` times."""
    # With the hash in its name, a group that was copied into another file cannot pick up another mesh's array.
    backing = f"_{name}_{xxhash.xxh3_64_hexdigest(np.ascontiguousarray(frame).data)}"
    write_array(group, backing, frame, chunks)
    group.attrs[backing_attribute(name)] = backing
    if frames <= MOST_DIRECT_MAPPINGS:
        _repeat(group, name, frames, backing, 1, frame)
    else:
        block = math.isqrt(frames)
        _repeat(group, f"{backing}_x{block}", block, backing, 1, frame)
        _repeat(group, name, frames, f"{backing}_x{block}", block, frame)


def _repeat(group: h5py.Group, name: str, frames: int, source: str, source_frames: int, frame: NDArray[Any]) -> None:
    """Make a virtual dataset that shows `source` over and over. h5py's `VirtualLayout` takes many times as long."""
    rest, corner = frame.shape[1:], (0,) * (frame.ndim - 1)
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_obj_track_times(False)
    properties.set_fill_value(np.array([_fill_value(frame.dtype)], frame.dtype))
    space, source_space = (h5py.h5s.create_simple((length, *rest)) for length in (frames, source_frames))
    source_path = f"{group.name}/{source}".replace("%", "%%").encode()
    for start in range(0, frames, source_frames):
        extent = (min(source_frames, frames - start), *rest)
        space.select_hyperslab((start, *corner), (1,) * frame.ndim, block=extent)
        source_space.select_hyperslab((0, *corner), (1,) * frame.ndim, block=extent)
        properties.set_virtual(space, b".", source_path, source_space)
    h5py.h5d.create(group.id, name.encode(), h5py.h5t.py_create(frame.dtype, logical=True), space, dcpl=properties)


def _fill_value(dtype: np.dtype[Any]) -> float:
    """Return what a virtual field reads as if its backing array is lost."""
    if dtype.kind == "f":
        return math.nan
    return 0 if dtype.kind == "b" else np.iinfo(dtype).min
