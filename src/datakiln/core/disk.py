"""Free space, durable writes and checksums."""

import errno
import os
import shutil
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
