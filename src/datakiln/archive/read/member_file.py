"""A member of an archive as a read-only, seekable binary file."""

import io
import os
from typing import Any, NoReturn

from isal.isal_zlib import crc32

from datakiln.archive.read.records import CHUNK_BYTES, RecordFile


def open_member(records: RecordFile, index: int, name: str) -> io.BufferedIOBase:
    """Open the record `index`. The file has the attributes `name` and `size`, as fsspec's files do.

    A small member is read and checked at once. A large one is read as it is asked for, and is checked once it has
    been read from its start to its end.
    """
    size = records.size(index)
    file: Any
    if size <= CHUNK_BYTES:
        file = _LoadedMember(records.read_bytes(index))
        file.name = name
    else:
        file = io.BufferedReader(_LargeMember(records, index, name))
    file.size = size
    return file  # type: ignore[no-any-return]


class _LoadedMember(io.BytesIO):
    """A small member, held in memory, that refuses to be written to."""

    mode = "rb"

    def writable(self) -> bool:
        return False

    def write(self, *_: object) -> NoReturn:
        raise io.UnsupportedOperation("An archive is read-only")

    writelines = truncate = write


class _LargeMember(io.RawIOBase):
    """A member that is read from the archive as it is asked for, and checked if it is read from start to end."""

    mode = "rb"

    def __init__(self, records: RecordFile, index: int, name: str) -> None:
        self.name = name
        self._records, self._index, self._size = records, index, records.size(index)
        self._position = 0
        # The CRC-32 of the member's first `_checked_bytes`.
        self._checksum = self._checked_bytes = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if position < 0 and whence == os.SEEK_SET:
            raise ValueError(f"{self.name}: cannot seek to {position}.")
        self._position = max(position, 0)
        return self._position

    def readall(self) -> bytes:
        content = bytearray(max(self._size - self._position, 0))
        self.readinto(content)
        return bytes(content)

    def readinto(self, buffer: Any) -> int:
        start = self._position
        part = memoryview(buffer).cast("B")[: max(self._size - start, 0)]
        self._records.read_unchecked(self._index, part, start)
        end = start + len(part)
        if start <= self._checked_bytes < end:
            self._checksum, self._checked_bytes = crc32(part[self._checked_bytes - start :], self._checksum), end
        if self._checked_bytes == self._size and self._checksum != self._records.checksums[self._index]:
            raise self._records.mismatch(self._index)
        self._position = end
        return len(part)
