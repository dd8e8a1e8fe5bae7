"""Opens HDF5 files, also on file systems without locks."""

from pathlib import Path

import h5py


def open_hdf5(path: Path) -> h5py.File:
    """Open a file for reading, also where `flock` fails, as it does on some Lustre and NFS mounts."""
    # A chunk is one frame, and is seldom read twice. A cache for each open array would only take memory.
    try:
        return h5py.File(path, "r", rdcc_nbytes=0)
    except OSError:
        # This is not the first choice, as HDF5 would then refuse the user's own `h5py.File(path)` in this process.
        return h5py.File(path, "r", rdcc_nbytes=0, locking=False)
