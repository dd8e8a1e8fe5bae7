"""One FFRecord file. Reads share no file position, so they are safe in threads and after a fork."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from isal.isal_zlib import crc32
from numpy.typing import NDArray

from datakiln.archive.format import MAX_RECORDS, PREAMBLE, header_size
from datakiln.core.disk import prefetch, read_into
from datakiln.core.errors import DataError, warn

Record = NDArray[np.uint8]

CHUNK_BYTES = 4 << 20


class RecordFile:
    def __init__(self, path: Path, check_data: bool = True) -> None:
        self.path, self._check_data = path, check_data
        self._file = path.open("rb", buffering=0)
        try:
            self.checksums, self.offsets = self._read_header(check_data)
        except BaseException:
            self.close()
            raise
        self.count = len(self.checksums)
        # A memoryview gives a Python integer several times faster than an array does.
        self._checksum_of, self._start_of = self.checksums.data, self.offsets.data

    def close(self) -> None:
        self._file.close()

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self.close()

    def validate(self) -> None:
        self._read_header(check_data=True)

    def size(self, index: int) -> int:
        return self._start_of[index + 1] - self._start_of[index]

    def prefetch(self, index: int) -> None:
        prefetch(self._file.fileno(), self._start_of[index], self.size(index))

    def read(self, index: int) -> Record:
        start = self._start_of[index]
        record = np.empty(self._start_of[index + 1] - start, np.uint8)
        if not read_into(self._file.fileno(), record.data, start):
            raise self._damaged(f"it is cut short, in record {index:,}")
        if self._check_data and crc32(record) != self._checksum_of[index]:
            raise self._mismatch(index)
        return record

    def chunks(self, index: int) -> Iterator[bytes]:
        """The record in pieces, for any size in little memory. The last piece comes only if the checksum is right."""
        checksum, end = 0, self._start_of[index + 1]
        for start in range(self._start_of[index], end, CHUNK_BYTES) or [end]:
            chunk = os.pread(self._file.fileno(), min(CHUNK_BYTES, end - start), start)
            checksum = crc32(chunk, checksum)
            if start + CHUNK_BYTES >= end and checksum != self._checksum_of[index]:
                raise self._mismatch(index)
            yield chunk

    def _read_header(self, check_data: bool) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
        descriptor = self._file.fileno()
        size = os.fstat(descriptor).st_size
        expected, count = self._read_preamble(size)
        checksums, offsets = np.empty(count, np.uint32), np.full(count + 1, size, np.int64)
        read_into(descriptor, checksums.data, PREAMBLE.size)
        read_into(descriptor, offsets[:-1].data, PREAMBLE.size + checksums.nbytes)
        actual = crc32(offsets[:-1].data, crc32(checksums.data, crc32(count.to_bytes(8, "little"))))
        if check_data and expected == 0:
            warn(f"{self.path} is of an old version, with no checksum of its header. Its records are still checked.")
        elif check_data and expected != actual:
            raise self._damaged("its header does not match its checksum")
        if offsets.max() > size:
            raise self._damaged(f"it is cut short: {size:,} bytes, where its last record begins at {offsets[-2]:,}")
        if (offsets[1:] < offsets[:-1]).any():
            raise self._damaged("its records' offsets are out of order")
        return checksums, offsets

    def _read_preamble(self, size: int) -> tuple[int, int]:
        """The header's checksum and the number of records, which is believed only if the first offset bears it out."""
        descriptor = self._file.fileno()
        if size < PREAMBLE.size:
            raise self._damaged(f"it is cut short, at {size} bytes")
        checksum, count = PREAMBLE.unpack(os.pread(descriptor, PREAMBLE.size, 0))
        if count == 0 and size > PREAMBLE.size:
            raise self._damaged("its header is blank, as when the program that wrote it was killed")
        if count < 0 or header_size(count) > size:
            raise self._damaged(
                f"it is cut short, or is no FFRecord file: {size:,} bytes cannot hold {count:,} records"
            )
        if count and int.from_bytes(os.pread(descriptor, 8, PREAMBLE.size + 4 * count), "little") != header_size(count):
            raise self._damaged("its header is damaged, or it is no FFRecord file")
        if count > MAX_RECORDS:
            raise DataError(f"{self.path} holds more than {MAX_RECORDS:,} records.\nSplit it into several files.")
        return checksum, count

    def _mismatch(self, index: int) -> DataError:
        cause = "is cut short or damaged" if index == self.count - 1 else "is damaged"
        return self._damaged(f"record {index:,} {cause}, and does not match its checksum")

    def _damaged(self, problem: str) -> DataError:
        return DataError(f"{self.path}: {problem}.\nCopy the file again, or pack it anew.")
