"""Reads the records of one FFRecord file. Reads share no file position, so they are safe in threads and forks."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xxhash
from isal.isal_zlib import crc32
from numpy.typing import NDArray

from datakiln.archive.format import MAX_RECORDS, PREAMBLE, header_size
from datakiln.core.disk import prefetch, read_into
from datakiln.core.errors import DataError, warn

RecordBytes = NDArray[np.uint8]
"""A record's content, of shape (bytes,)."""

CHUNK_BYTES = 4 << 20


class RecordFile:
    """An open FFRecord file. Its methods take a record's number, which they do not check.

    `checksums` holds each record's CRC-32, of shape (count,). `offsets`, of shape (count + 1,), holds the byte at
    which each record begins, and then the file's size.
    """

    def __init__(self, path: Path, check_data: bool = True) -> None:
        self._file = path.open("rb", buffering=0)
        try:
            self._load_header(str(path), os.fstat(self._file.fileno()).st_size, check_data)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._file.close()

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self.close()

    def validate(self) -> None:
        """Read the header again, and check it whatever `check_data` was."""
        self._read_header(os.fstat(self._file.fileno()).st_size, check_data=True)

    def digest(self) -> str:
        """Return a hash that stands for the content: that of each record's size and checksum."""
        return xxhash.xxh3_128_hexdigest(self.checksums.tobytes() + self.offsets.tobytes())

    def size(self, index: int) -> int:
        """Return the record's size in bytes."""
        return self._start_of[index + 1] - self._start_of[index]

    def prefetch(self, index: int) -> None:
        """Ask the disk for the record, without waiting for it."""
        prefetch(self._file.fileno(), self._start_of[index], self.size(index))

    def read(self, index: int) -> RecordBytes:
        """Return the record as a uint8 array of shape (bytes,), checked unless `check_data` was False."""
        start = self._start_of[index]
        record = np.empty(self._start_of[index + 1] - start, np.uint8)
        if not self._read_into(record.data, start):
            raise self._cut_short(index)
        if self._check_data and crc32(record) != self._checksum_of[index]:
            raise self.mismatch(index)
        return record

    def read_bytes(self, index: int) -> bytes:
        """Return the record as `bytes`, always checked."""
        start = self._start_of[index]
        size = self._start_of[index + 1] - start
        if size > CHUNK_BYTES:
            return b"".join(self.chunks(index))
        content = self._read_at(size, start)
        if crc32(content) != self._checksum_of[index]:
            raise self.mismatch(index)
        return content

    def read_unchecked(self, index: int, buffer: memoryview, offset: int) -> None:
        """Fill `buffer` with the part of the record that begins `offset` bytes into it."""
        if not self._read_into(buffer, self._start_of[index] + offset):
            raise self._cut_short(index)

    def chunks(self, index: int) -> Iterator[bytes]:
        """Yield the record in at least one piece. The last piece comes only if the checksum is right."""
        checksum, end = 0, self._start_of[index + 1]
        starts = range(self._start_of[index], end, CHUNK_BYTES) if self.size(index) else [end]
        for start in starts:
            chunk = self._read_at(min(CHUNK_BYTES, end - start), start)
            checksum = crc32(chunk, checksum)
            if start + CHUNK_BYTES >= end and checksum != self._checksum_of[index]:
                raise self.mismatch(index)
            yield chunk

    def mismatch(self, index: int) -> DataError:
        """Return the error for a record whose checksum is wrong. The last one ends wherever the file was cut."""
        cause = "is cut short or damaged" if index == self.count - 1 else "is damaged"
        return self._damaged(f"record {index:,} {cause}, and does not match its checksum")

    def _read_at(self, size: int, offset: int) -> bytes:
        return os.pread(self._file.fileno(), size, offset)

    def _read_into(self, buffer: memoryview, offset: int) -> bool:
        """Fill `buffer`, and say whether the file had enough."""
        return read_into(self._file.fileno(), buffer, offset)

    def _load_header(self, name: str, file_size: int, check_data: bool) -> None:
        self.name, self._check_data = name, check_data
        self.checksums, self.offsets = self._read_header(file_size, check_data)
        self.count = len(self.checksums)
        # Indexing a memoryview gives a Python integer in half the time that an array and `int` take.
        self._checksum_of, self._start_of = self.checksums.data, self.offsets.data

    def _read_header(self, size: int, check_data: bool) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
        """Return the attributes `checksums` and `offsets`, for a file of `size` bytes."""
        expected, count = self._read_preamble(size)
        checksums, offsets = np.empty(count, np.uint32), np.full(count + 1, size, np.int64)
        self._read_into(checksums.data, PREAMBLE.size)
        self._read_into(offsets[:-1].data, PREAMBLE.size + checksums.nbytes)
        actual = crc32(count.to_bytes(8, "little"))
        for table in (checksums, offsets[:-1]):
            actual = crc32(table.data, actual)
        if check_data and expected == 0:
            warn(f"{self.name} is of an old version, with no checksum of its header. Its records are still checked.")
        elif check_data and expected != actual:
            raise self._damaged("its header does not match its checksum")
        if offsets.max() > size:
            raise self._damaged(f"it is cut short: {size:,} bytes, where its last record begins at {offsets[-2]:,}")
        if (offsets[1:] < offsets[:-1]).any():
            raise self._damaged("its records' offsets are out of order")
        return checksums, offsets

    def _read_preamble(self, size: int) -> tuple[int, int]:
        """Return the header's checksum and the number of records, once the first offset has borne that number out."""
        if size < PREAMBLE.size:
            raise self._damaged(f"it is cut short, at {size} bytes")
        checksum, count = PREAMBLE.unpack(self._read_at(PREAMBLE.size, 0))
        if count == 0 and size > PREAMBLE.size:
            raise self._damaged("its header is blank, as when the program that wrote it was killed")
        if count < 0 or header_size(count) > size:
            raise self._damaged(
                f"it is cut short, or is no FFRecord file: {size:,} bytes cannot hold {count:,} records"
            )
        if count and int.from_bytes(self._read_at(8, PREAMBLE.size + 4 * count), "little") != header_size(count):
            raise self._damaged("its header is damaged, or it is no FFRecord file")
        if count > MAX_RECORDS:
            raise DataError(f"{self.name} holds more than {MAX_RECORDS:,} records.\nSplit it into several files.")
        return checksum, count

    def _cut_short(self, index: int) -> DataError:
        return self._damaged(f"it is cut short, in record {index:,}")

    def _damaged(self, problem: str) -> DataError:
        return DataError(f"{self.name}: {problem}.\nCopy the file again, or pack it anew.")
