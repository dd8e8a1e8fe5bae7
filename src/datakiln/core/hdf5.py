"""Opening, creating and compressing HDF5 files, so that they need no locks and two builds give the same bytes."""

import os
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from datakiln.core.disk import start_writeback

METADATA_CACHE_BYTES = 1 << 16


def open_hdf5(path: Path) -> h5py.File:
    """Open a file for reading, also where `flock` fails, as it does on some Lustre and NFS mounts."""
    # A chunk is seldom read twice. A cache for each open array would only take memory.
    try:
        return h5py.File(path, "r", rdcc_nbytes=0)
    except OSError:
        # This is not the first choice, as HDF5 would then refuse the user's own `h5py.File(path)` in this process.
        return h5py.File(path, "r", rdcc_nbytes=0, locking=False)


def new_file(path: Path, alignment: int = 1) -> h5py.File:
    """Create an HDF5 file without a lock or a time stamp, whose groups keep the order in which they are made.

    Each array begins at a multiple of `alignment` bytes.
    """
    # `h5py.File(track_order=True)` would also stamp the root with the time, and no two builds would be the same.
    creation, access = h5py.h5p.create(h5py.h5p.FILE_CREATE), h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    creation.set_link_creation_order(h5py.h5p.CRT_ORDER_TRACKED | h5py.h5p.CRT_ORDER_INDEXED)
    creation.set_obj_track_times(False)
    access.set_libver_bounds(h5py.h5f.LIBVER_EARLIEST, h5py.h5f.LIBVER_V110)
    access.set_file_locking(False, True)
    access.set_alignment(1, alignment)
    # Nothing is read back, and a cached virtual dataset takes many times the memory that HDF5 counts for it.
    cache = access.get_mdc_config()
    cache.set_initial_size = True
    cache.initial_size = cache.min_size = cache.max_size = METADATA_CACHE_BYTES
    access.set_mdc_config(cache)
    return h5py.File(h5py.h5f.create(bytes(path), h5py.h5f.ACC_TRUNC, creation, access))


def start_syncing(file: h5py.File, synced: int) -> int:
    """Set the disk to work on what was written after the first `synced` bytes, and return the file's size."""
    descriptor = file.id.get_vfd_handle()
    size = os.fstat(descriptor).st_size
    start_writeback(descriptor, synced, size - synced)
    return size


def deflate_chunks(array: NDArray[Any], rows: int) -> list[bytes]:
    """Return an array in chunks of `rows` along its first axis, as HDF5's shuffle and gzip filters would store them.

    The last chunk is filled up with zeros. No open file is needed, so any thread can do this.
    """
    if spare := -len(array) % rows:
        array = np.concatenate([array, np.zeros((spare, *array.shape[1:]), array.dtype)])
    count = len(array) // rows
    # The shuffle filter stores the first byte of every value, then the second, and so on.
    value_bytes = array.reshape(count, -1).view(np.uint8).reshape(count, -1, array.itemsize)
    return [isal_zlib.compress(chunk) for chunk in np.ascontiguousarray(value_bytes.transpose(0, 2, 1))]
