"""The TFRecord container: u64 length, its checksum, the payload, its checksum. Both checksums are always checked."""

import os
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self

import numpy as np
from crc32c import crc32c
from isal import igzip_lib
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.core.wording import size_text

HEADER = struct.Struct("<QI")
FOOTER = struct.Struct("<I")
# Protobuf parses nothing larger.
MAX_RECORD_BYTES = 2**31 - 2**20
BATCH_BYTES = 1 << 22
BATCH_RECORDS = 1 << 14
# A compressed file is read, and inflated, in pieces of these sizes.
PACKED_BYTES = 1 << 16
INFLATED_BYTES = 1 << 18
MISMATCH = "is damaged: it does not match its checksum"

Compression = Literal["gzip", "zlib"]


@dataclass(frozen=True)
class TFRecord:
    """A record whose payload may be fetched and checked later, in another thread."""

    file: Path
    number: int
    """Its place in its file, from 0."""
    size: int
    """The bytes of its payload."""
    body: int | bytes
    """The payload's offset; or, from a compressed file, which cannot seek, the checked payload."""
    span: int
    """The bytes of the file that it takes."""

    def payload(self) -> bytes:
        """Return the payload, once it is seen to match its checksum."""
        if isinstance(self.body, bytes):
            return self.body
        with self.file.open("rb", buffering=0) as file:
            payload = os.pread(file.fileno(), self.size, self.body)
            footer = os.pread(file.fileno(), FOOTER.size, self.body + self.size)
        if footer != FOOTER.pack(_masked(crc32c(payload))):
            raise damaged(self.file, self.number, MISMATCH)
        return payload


@dataclass(frozen=True)
class RecordBatch:
    """Consecutive records of a file, which match their checksums. Payload i is `data[starts[i]:stops[i]]`."""

    first: int
    """The first one's place in its file, from 0."""
    data: NDArray[np.uint8]
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]
    span: int
    """The bytes of the file that were read for it, for showing progress."""
    offset: int | None = None
    """Where `data` lies in the file, if the file holds it as it is."""

    @classmethod
    def of(cls, first: int, payloads: Sequence[bytes], span: int) -> Self:
        """Make a batch of payloads that were read some other way."""
        bounds = np.cumsum([0, *map(len, payloads)])
        return cls(first, np.frombuffer(b"".join(payloads), np.uint8), bounds[:-1], bounds[1:], span)

    def __len__(self) -> int:
        return len(self.starts)

    def head(self, count: int) -> Self:
        """Return the batch of the first `count` records."""
        return replace(self, starts=self.starts[:count], stops=self.stops[:count])

    def payloads(self) -> Iterator[memoryview]:
        """Yield a view of each record's payload."""
        data = self.data.data
        return (data[start:stop] for start, stop in zip(self.starts.tolist(), self.stops.tolist(), strict=True))


def records_in(path: Path) -> Iterator[TFRecord]:
    """Yield the records of a plain or compressed file one by one, which suits large records."""
    return _compressed_records(path) if compression_of(path) else _plain_records(path)


def batches_in(path: Path) -> Iterator[RecordBatch]:
    """Yield the records of a plain or compressed file, a few megabytes at a time. Damage raises once it is reached."""
    compression = compression_of(path)
    with path.open("rb", buffering=0) as file:
        stream, file_size = _RecordStream(file, compression), os.fstat(file.fileno()).st_size
        data: NDArray[np.uint8] = np.empty(0, np.uint8)
        number = position = reported = 0
        while True:
            bounds, checksums = _walk(data.data, position)
            if checksums:
                starts, stops = np.array(bounds[:-1]) + HEADER.size, np.array(bounds[1:]) - FOOTER.size
                footers = data[stops[:, None] + np.arange(FOOTER.size)].view("<u4")[:, 0]
                offset = None if compression else file.tell() - len(data)
                batch = RecordBatch(number, data, starts, stops, file.tell() - reported, offset)
                for bad in np.flatnonzero(footers != _masked(np.array(checksums)))[:1].tolist():
                    yield from [batch.head(bad)] if bad else []
                    raise damaged(path, number + bad, MISMATCH)
                yield batch
                number, position, reported = number + len(batch), bounds[-1], file.tell()
                continue
            rest, wanted = data[position:], BATCH_BYTES
            if len(rest) >= HEADER.size:
                left = None if compression else file_size - file.tell() + len(rest) - HEADER.size
                size = _size_in(rest[: HEADER.size].tobytes(), path, number, left)
                wanted = max(wanted, HEADER.size + size + FOOTER.size - len(rest))
            data, position = stream.extended(rest, wanted), 0
            if len(data) == len(rest):
                if stream.problem or len(rest):
                    raise damaged(path, number, stream.problem or "is cut short")
                return


def begins_with_a_record(path: Path) -> bool:
    """Say whether a file, once inflated, begins with a record's header. Its name does not count."""
    with path.open("rb", buffering=0) as file:
        start = _RecordStream(file, compression_of(path)).extended(np.empty(0, np.uint8), HEADER.size)
    return _length_in(start.data) is not None


def compression_of(path: Path) -> Compression | None:
    """Tell a file's compression by its first bytes, as names mislead."""
    with path.open("rb") as file:
        start = file.read(HEADER.size)
    # A record's length can begin as a compressed stream does, but then its checksum fits.
    if len(start) < 2 or _length_in(start) is not None:
        return None
    if start.startswith(b"\x1f\x8b"):
        return "gzip"
    # By RFC 1950, a zlib stream names method 8, and its first two bytes are a multiple of 31.
    return "zlib" if start[0] & 0x8F == 8 and int.from_bytes(start[:2], "big") % 31 == 0 else None


def damaged(file: Path, number: int, problem: str) -> DataError:
    """Return the error for a record that cannot be read; `problem` says why."""
    return DataError(f"{file}, record {number} {problem}.\nDownload or copy the file again.")


def _plain_records(path: Path) -> Iterator[TFRecord]:
    """Yield the records of an uncompressed file. Only their headers are read, so a whole download takes a moment."""
    with path.open("rb", buffering=0) as file:
        end = os.fstat(file.fileno()).st_size
        for number in count():
            if not (header := file.read(HEADER.size)):
                return
            start = file.tell()
            size = _size_in(header, path, number, end - start)
            yield TFRecord(path, number, size, start, HEADER.size + size + FOOTER.size)
            file.seek(size + FOOTER.size, os.SEEK_CUR)


def _compressed_records(path: Path) -> Iterator[TFRecord]:
    """Yield the records of a compressed file, each with its payload, since such a file cannot seek."""
    for batch in batches_in(path):
        for number, payload in enumerate(batch.payloads(), batch.first):
            yield TFRecord(path, number, len(payload), bytes(payload), batch.span // len(batch))


def _walk(data: memoryview, position: int) -> tuple[list[int], list[int]]:
    """Follow the whole records from `position` on, up to a batch of them or a damaged length.

    Returns where each begins and where the last one ends, and the CRC32C of each payload.
    """
    bounds, checksums = [position], []
    sound_headers: dict[int, int] = {}
    # This loop runs once for every record of a dataset, so it looks nothing up twice.
    unpack, header_size, footer_size, end = HEADER.unpack_from, HEADER.size, FOOTER.size, len(data)
    for _ in range(BATCH_RECORDS):
        if (start := position + header_size) > end:
            break
        size, checksum = unpack(data, position)
        if sound_headers.get(size) != checksum:
            if _length_in(data[position:start]) is None:
                break
            sound_headers[size] = checksum
        if (position := start + size + footer_size) > end:
            break
        bounds.append(position)
        checksums.append(crc32c(data[start : start + size]))
    return bounds, checksums


class _RecordStream:
    """The bytes of a file, inflated if it is compressed, read a block at a time."""

    def __init__(self, file: BinaryIO, compression: Compression | None) -> None:
        self._file = file
        self._flag = igzip_lib.DECOMP_GZIP if compression == "gzip" else igzip_lib.DECOMP_ZLIB
        self._inflater = igzip_lib.IgzipDecompressor(flag=self._flag) if compression else None
        self.problem: str | None = None
        """Why a compressed file gave no more bytes, if it did not end as it should."""

    def extended(self, rest: NDArray[np.uint8], size: int) -> NDArray[np.uint8]:
        """Return `rest`, followed by `size` more bytes or as many as there are."""
        block = np.empty(len(rest) + size, np.uint8)  # Only the pages that get filled take memory.
        block[: len(rest)] = rest
        done = len(rest)
        while done < len(block) and not self.problem and (count := self._read_into(block.data[done:])):
            done += count
        return block[:done]

    def _read_into(self, buffer: memoryview) -> int:
        if self._inflater is None:
            return os.readv(self._file.fileno(), [buffer])
        while True:
            packed = b""
            if self._inflater.eof:  # Gzip may be padded with zeros, or go on with another member, as `cat` leaves it.
                packed = self._inflater.unused_data + self._file.read(PACKED_BYTES)
                while packed and not (packed := packed.lstrip(b"\0")):
                    packed = self._file.read(PACKED_BYTES)
                if not packed:
                    return 0
                if self._flag != igzip_lib.DECOMP_GZIP:
                    self.problem = "is damaged: bytes follow the end of the zlib stream"
                    return 0
                self._inflater = igzip_lib.IgzipDecompressor(flag=self._flag)
            elif self._inflater.needs_input and not (packed := self._file.read(PACKED_BYTES)):
                self.problem = "is cut short"
                return 0
            try:
                inflated = self._inflater.decompress(packed, min(len(buffer), INFLATED_BYTES))
            except igzip_lib.IsalError:  # type: ignore[misc]
                self.problem = "is damaged, or one soon after it: the file does not decompress"
                return 0
            if inflated:
                buffer[: len(inflated)] = inflated
                return len(inflated)


def _size_in(header: bytes, path: Path, number: int, left: int | None) -> int:
    """Return the size of the payload that a header announces. `left` is the bytes after it, where that is known."""
    if (size := _length_in(header)) is None:
        if number == 0 and header.lstrip(b"\xef\xbb\xbf \r\n\t").startswith((b"<", b"{", b"version http")):
            problem = "is no record: the file is a web page or a Git LFS pointer, as a failed download leaves"
        elif len(header) < HEADER.size:
            problem = "is cut short"
        else:
            problem = "has a damaged length" + (", or this is no TFRecord file" if number == 0 else "")
        raise damaged(path, number, problem)
    if left is not None and size + FOOTER.size > left:
        raise damaged(path, number, f"is cut short: it claims {size:,} bytes, and {left:,} are left")
    if size > MAX_RECORD_BYTES:
        raise DataError(
            f"{path}, record {number} claims {size_text(size)}, and protobuf reads up to {size_text(MAX_RECORD_BYTES)}."
            "\nDownload the file again, or write smaller records."
        )
    return size


def _length_in(header: bytes | memoryview) -> int | None:
    """Return the length that a header holds, or None if it does not match its checksum."""
    if len(header) < HEADER.size:
        return None
    size, checksum = HEADER.unpack(header)
    return int(size) if checksum == _masked(crc32c(header[:8])) else None


def _masked(checksum: Any) -> Any:
    """Return a CRC32C, or an int64 array of them, as it is stored: rotated right by 15 bits, plus a constant."""
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF
