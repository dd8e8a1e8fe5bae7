"""Free space, durable writes, positioned reads and writes, and checksums."""

import errno
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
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


def checksum(path: Path) -> str:
    """The file's XXH3 64-bit hash, as `xxhsum -H3` gives it."""
    digest = xxhash.xxh3_64()
    block = memoryview(bytearray(1 << 20))
    with path.open("rb", buffering=0) as file:
        while size := file.readinto(block):
            digest.update(block[:size])
    return digest.hexdigest()
