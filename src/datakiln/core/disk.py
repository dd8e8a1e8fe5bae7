"""Free space, durable writes, positioned reads and writes, and checksums."""

import errno
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash

from datakiln.core.wording import size_text


def require_space(folder: Path, size: int) -> None:
    """Fail as a full disk does, but before `size` bytes are written under `folder`."""
    free = shutil.disk_usage(folder).free
    if free < size:
        raise OSError(errno.ENOSPC, f"this needs {size_text(size)} of disk, and {size_text(free)} is free", str(folder))


def sync(path: Path) -> None:
    """Force a file's bytes, or a folder's names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network and FUSE file systems cannot sync a folder, and keep its names safe in their own way.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS) or not path.is_dir():
            raise
    finally:
        os.close(descriptor)


def start_writeback(descriptor: int, offset: int, size: int) -> None:
    """Set the disk to work on bytes just written, so that the sync at the end has little left to wait for."""
    if sys.platform == "linux" and size:
        os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_DONTNEED)


def prefetch(descriptor: int, offset: int, size: int) -> None:
    """Set the disk to work on bytes that are about to be read."""
    if sys.platform == "linux" and size:
        os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_WILLNEED)


def read_into(descriptor: int, buffer: memoryview, offset: int) -> bool:
    """Fill `buffer` from `offset` on, and say whether the file had enough. One call reads 2 GB at most."""
    done = os.preadv(descriptor, [buffer], offset)
    while done < buffer.nbytes:
        if not (count := os.preadv(descriptor, [buffer.cast("B")[done:]], offset + done)):
            return False
        done += count
    return True


def write_at(descriptor: int, buffer: memoryview, offset: int) -> None:
    """Write all of `buffer` at `offset`, without moving the file's position."""
    done = 0
    while done < buffer.nbytes:
        done += os.pwrite(descriptor, buffer.cast("B")[done:], offset + done)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`. What is written there becomes `path` whole, or not at all."""
    partial = path.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        yield partial
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(folder: Path) -> None:
    """Remove what `replacing` left in a folder when its process was killed."""
    for partial in folder.glob("." + "[0-9a-f]" * 12 + ".partial"):
        with suppress(OSError):
            partial.unlink()


def write_json(path: Path, content: object, indent: int | None = 2) -> None:
    """Write a JSON file whole or not at all, and make its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=indent) + "\n", encoding="ascii")


def link_or_copy(original: Path, path: Path) -> None:
    """Make `path` a hard link to `original`, or a copy of it where the file system has no links."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    try:
        path.hardlink_to(original)
    except OSError:
        require_space(path.parent, original.stat().st_size)
        with replacing(path) as partial:
            shutil.copyfile(original, partial)


def make_read_only(path: Path) -> None:
    """Take everyone's right to write the file, if the file system and its owner allow that."""
    with suppress(OSError):
        if (mode := path.stat().st_mode) & 0o222:
            path.chmod(mode & ~0o222)


def disable_hdf5_locks() -> None:
    """Keep HDF5 from locking files, which fails on some Lustre and NFS mounts. Call it before HDF5 is first used.

    No file that datakiln writes is open to a reader before it is complete, so the locks protect nothing.
    """
    os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")


def checksum(path: Path) -> str:
    """Return the file's XXH3 64-bit hash, as `xxhsum -H3` gives it."""
    digest = xxhash.xxh3_64()
    block = memoryview(bytearray(1 << 20))
    with path.open("rb", buffering=0) as file:
        while size := file.readinto(block):
            digest.update(block[:size])
    return digest.hexdigest()
