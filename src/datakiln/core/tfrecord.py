"""The TFRecord container: u64 length, its checksum, the payload, its checksum. Both checksums are always checked."""

import io
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, Literal

from crc32c import crc32c
from isal import igzip, igzip_lib

from datakiln.core.errors import DataError
from datakiln.core.wording import size_text

HEADER = struct.Struct("<QI")
FOOTER = struct.Struct("<I")
# Protobuf parses nothing larger.
MAX_RECORD_BYTES = 2**31 - 2**20
PIECE_BYTES = 1 << 24

Compression = Literal["gzip", "zlib"]


@dataclass(frozen=True)
class TFRecord:
    """A record whose payload may be fetched and checked later, in another thread."""

    file: Path
    number: int
    """Its place in its file, from 0."""
    size: int
    """The bytes of its payload."""
    body: int | tuple[bytes, bytes]
    """The payload's offset; or, from a compressed file, which cannot seek, the payload and its checksum."""
    span: int
    """The bytes of the file that it takes."""

    def payload(self) -> bytes:
        """Return the payload, once it is seen to match its checksum."""
        if isinstance(self.body, int):
            with self.file.open("rb", buffering=0) as file:
                payload = os.pread(file.fileno(), self.size, self.body)
                footer = os.pread(file.fileno(), FOOTER.size, self.body + self.size)
        else:
            payload, footer = self.body
        if footer != FOOTER.pack(_masked_checksum(payload)):
            raise damaged(self.file, self.number, "is damaged: it does not match its checksum")
        return payload


def records_in(path: Path) -> Iterator[TFRecord]:
    """Yield the records of a plain or compressed file in order."""
    compression = compression_of(path)
    return _compressed_records(path, compression) if compression else _plain_records(path)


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
            if (size := _next_size(file, path, number)) is None:
                return
            start = file.tell()
            if start + size + FOOTER.size > end:
                raise damaged(path, number, f"is cut short: it claims {size:,} bytes, and {end - start:,} are left")
            _check_limit(path, number, size)
            yield TFRecord(path, number, size, start, HEADER.size + size + FOOTER.size)
            file.seek(size + FOOTER.size, os.SEEK_CUR)


class _ZlibStream(io.RawIOBase):
    """The inflated bytes of a zlib stream, for which no library has a file object."""

    def __init__(self, packed: BinaryIO) -> None:
        self._packed, self._inflater = packed, igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_ZLIB)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._inflater.eof:
            starved = self._inflater.needs_input
            packed = self._packed.read(1 << 16) if starved else b""
            if inflated := self._inflater.decompress(packed, len(buffer)):
                buffer[: len(inflated)] = inflated
                return len(inflated)
            if starved and not packed:
                raise EOFError
        if self._inflater.unused_data or self._packed.read(1):
            raise igzip.BadGzipFile("bytes follow the end of the stream")
        return 0


def _compressed_records(path: Path, compression: Compression) -> Iterator[TFRecord]:
    """Yield the records of a compressed file, each with its payload, since such a file cannot seek."""
    with path.open("rb") as packed:
        file: Any = igzip.IGzipFile(fileobj=packed) if compression == "gzip" else io.BufferedReader(_ZlibStream(packed))
        for number in count():
            start = packed.tell()
            try:
                if (size := _next_size(file, path, number)) is None:
                    return
                _check_limit(path, number, size)
                # In pieces, so that memory is taken only for bytes that are there.
                payload = b"".join(file.read(min(PIECE_BYTES, size - done)) for done in range(0, size, PIECE_BYTES))
                if len(footer := file.read(FOOTER.size)) < FOOTER.size:
                    raise EOFError
            except EOFError:
                raise damaged(path, number, "is cut short") from None
            except (igzip.BadGzipFile, igzip_lib.IsalError):  # type: ignore[misc]
                raise damaged(path, number, "is damaged: it does not decompress") from None
            yield TFRecord(path, number, size, (payload, footer), packed.tell() - start)


def _next_size(file: BinaryIO, path: Path, number: int) -> int | None:
    """Read a record's header and return the size of its payload, or None at the end of the file."""
    if not (header := file.read(HEADER.size)):
        return None
    if (size := _length_in(header)) is not None:
        return size
    if number == 0 and header.lstrip(b"\xef\xbb\xbf \r\n\t").startswith((b"<", b"{", b"version http")):
        raise damaged(path, 0, "is no record: the file is a web page or a Git LFS pointer, as a failed download leaves")
    if len(header) < HEADER.size:
        raise damaged(path, number, "is cut short")
    raise damaged(path, number, "has a damaged length" + (", or this is no TFRecord file" if number == 0 else ""))


def _length_in(header: bytes) -> int | None:
    """Return the length that a header holds, or None if it does not match its checksum."""
    if len(header) < HEADER.size:
        return None
    size, checksum = HEADER.unpack(header)
    return int(size) if checksum == _masked_checksum(header[:8]) else None


def _check_limit(path: Path, number: int, size: int) -> None:
    if size > MAX_RECORD_BYTES:
        raise DataError(
            f"{path}, record {number} claims {size_text(size)}, and protobuf reads up to {size_text(MAX_RECORD_BYTES)}."
            "\nDownload the file again, or write smaller records."
        )


def _masked_checksum(data: bytes) -> int:
    """Return the CRC32C as the format stores it: rotated right by 15 bits, plus a constant."""
    checksum = crc32c(data)
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF
