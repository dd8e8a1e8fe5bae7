"""The TFRecord container: u64 length, its checksum, the payload, its checksum. Both checksums are always checked."""

import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import BinaryIO

from crc32c import crc32c
from isal import igzip
from isal.igzip_lib import IsalError

from datakiln.core.errors import DataError
from datakiln.core.wording import size_text

HEADER = struct.Struct("<QI")
FOOTER = struct.Struct("<I")
# Protobuf parses nothing larger.
MAX_RECORD_BYTES = 2**31 - 2**20
PIECE_BYTES = 1 << 24


@dataclass(frozen=True)
class Record:
    """A record whose payload may be fetched and checked later, in another thread."""

    file: Path
    number: int
    """Within its file, from 0."""
    size: int
    body: int | tuple[bytes, bytes]
    """The payload's offset; or, from a gzip file, which cannot seek, the payload and its checksum."""
    span: int
    """The bytes of the file that it takes."""

    def payload(self) -> bytes:
        if isinstance(self.body, int):
            with self.file.open("rb", buffering=0) as file:
                payload = os.pread(file.fileno(), self.size, self.body)
                footer = os.pread(file.fileno(), FOOTER.size, self.body + self.size)
        else:
            payload, footer = self.body
        if footer != FOOTER.pack(_masked_checksum(payload)):
            raise damaged(self.file, self.number, "is damaged: it does not match its checksum")
        return payload


def records_in(path: Path) -> Iterator[Record]:
    return _gzip_records(path) if is_gzip(path) else _plain_records(path)


def is_gzip(path: Path) -> bool:
    """By content, as names mislead. A record's length can begin as gzip does, but then its checksum fits."""
    with path.open("rb") as file:
        start = file.read(HEADER.size)
    return start.startswith(b"\x1f\x8b") and _length_in(start) is None


def damaged(file: Path, number: int, problem: str) -> DataError:
    return DataError(f"{file}, record {number} {problem}.\nDownload or copy the file again.")


def _plain_records(path: Path) -> Iterator[Record]:
    """Reads the headers alone, so a pass over a whole download takes a moment."""
    with path.open("rb", buffering=0) as file:
        end = os.fstat(file.fileno()).st_size
        for number in count():
            if (size := _next_size(file, path, number)) is None:
                return
            start = file.tell()
            if start + size + FOOTER.size > end:
                raise damaged(path, number, f"is cut short: it claims {size:,} bytes, and {end - start:,} are left")
            _check_limit(path, number, size)
            yield Record(path, number, size, start, HEADER.size + size + FOOTER.size)
            file.seek(size + FOOTER.size, os.SEEK_CUR)


def _gzip_records(path: Path) -> Iterator[Record]:
    with path.open("rb") as packed, igzip.IGzipFile(fileobj=packed) as file:
        for number in count():
            start = packed.tell()
            try:
                if (size := _next_size(file, path, number)) is None:  # type: ignore[arg-type]
                    return
                _check_limit(path, number, size)
                # In pieces, so that memory is taken only for bytes that are there.
                payload = b"".join(file.read(min(PIECE_BYTES, size - done)) for done in range(0, size, PIECE_BYTES))
                if len(footer := file.read(FOOTER.size)) < FOOTER.size:
                    raise EOFError
            except EOFError:
                raise damaged(path, number, "is cut short") from None
            except (igzip.BadGzipFile, IsalError):  # type: ignore[misc]
                raise damaged(path, number, "is damaged: it does not decompress") from None
            yield Record(path, number, size, (payload, footer), packed.tell() - start)


def _next_size(file: BinaryIO, path: Path, number: int) -> int | None:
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
    if len(header) < HEADER.size:
        return None
    size, checksum = HEADER.unpack(header)
    return int(size) if checksum == _masked_checksum(header[:8]) else None


def _check_limit(path: Path, number: int, size: int) -> None:
    if size > MAX_RECORD_BYTES:
        raise DataError(
            f"{path}, record {number} claims {size_text(size)}, and protobuf reads up to {size_text(MAX_RECORD_BYTES)}."
            "\nDownload the file again, or write shorter trajectories."
        )


def _masked_checksum(data: bytes) -> int:
    checksum = crc32c(data)
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF
