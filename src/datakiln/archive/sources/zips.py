"""Lists and reads a zip. Section numbers are those of PKWARE's APPNOTE.TXT, which defines the format.

`zipfile` reads the list of members, Zip64 included. The contents are decompressed here, because `zipfile` expands
bzip2 and LZMA without a bound on memory.
"""

import bz2
import lzma
import os
import stat
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from isal import igzip_lib
from isal.isal_zlib import crc32

from datakiln.archive.sources.find import is_last_part_of_split_zip
from datakiln.archive.sources.listing import (
    CHUNK_BYTES,
    DECOMPRESSION_ERRORS,
    DOWNLOAD_AGAIN,
    Listed,
    ListedFolder,
    ListedRegularFile,
    ListedSymlink,
    Unpackable,
    read_chunks,
)
from datakiln.archive.sources.patterns import OR_EXCLUDE
from datakiln.core.errors import DataError

# What precedes each member's content (4.3.7): signature, flags, compressed size, and lengths of name and extra field.
_LOCAL_HEADER = struct.Struct("<4s2xH10xI4xHH")
_LOCAL_SIGNATURE = b"PK\3\4"
_SPLIT_SIGNATURE = b"PK\7\x08"
# The records that end a zip take less than this, with the longest comment.
_MAX_END_BYTES = 70_000

# Flags of a member (4.4.4).
_ENCRYPTED, _SIZE_FOLLOWS_CONTENT, _UTF8_NAME = 1 << 0, 1 << 3, 1 << 11
# The systems that may have written a member (4.4.2): FAT, HPFS, NTFS under two numbers, and VFAT.
_WINDOWS_SYSTEMS = (0, 6, 10, 11, 14)
_UNICODE_PATH_FIELD = 0x7075
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_OTHER_METHODS = {9: "Deflate64", 93: "Zstandard", 95: "XZ", 98: "PPMd"}

MAX_LINK_BYTES = 4096

_UNPACK_IT = f"Unpack the zip and name that folder as the source, {OR_EXCLUDE}"


def list_zip(path: Path) -> Iterator[Listed]:
    """Yield each member of a zip, in the order of the list at the zip's end."""
    with path.open("rb") as stream:
        members = _read_directory(path, stream)
        members.reverse()
        while members:  # A `ZipInfo` is large, so each is dropped in turn.
            yield _listed(path, members.pop(), stream)


@dataclass(slots=True, eq=False)
class _ZippedFile(ListedRegularFile):
    """A regular file in a zip. Its `position` is the offset of the header that precedes its content."""

    compressed_size: int
    method: int
    checksum: int
    name_checksum: int
    """The CRC-32 of its name as stored. The name stands twice in a zip, and damage shows as a difference."""

    def open_source(self) -> BinaryIO:
        return self.source.open("rb", buffering=CHUNK_BYTES)

    def chunks(self, opened: BinaryIO) -> Iterator[bytes]:
        size = checksum = 0
        try:
            for chunk in self._unchecked_chunks(opened):
                size, checksum = size + len(chunk), crc32(chunk, checksum)
                if size > self.size:
                    break
                yield chunk
        except DECOMPRESSION_ERRORS as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise self.error("is damaged, and cannot be decompressed", DOWNLOAD_AGAIN) from None
        if (size, checksum) != (self.size, self.checksum):
            raise self.error("is damaged: it does not match its size or its CRC-32", DOWNLOAD_AGAIN)

    def _unchecked_chunks(self, stream: BinaryIO) -> Iterator[bytes]:
        stream.seek(self.position)
        if len(header := stream.read(_LOCAL_HEADER.size)) < _LOCAL_HEADER.size:
            raise EOFError
        signature, _, _, name_length, extra_length = _LOCAL_HEADER.unpack(header)
        if signature != _LOCAL_SIGNATURE or crc32(stream.read(name_length)) != self.name_checksum:
            raise self.error("is damaged: its header differs from the zip's list of members", DOWNLOAD_AGAIN)
        stream.seek(extra_length, os.SEEK_CUR)
        compressed = read_chunks(stream, self.compressed_size)
        if self.method == zipfile.ZIP_STORED:
            return compressed
        # One byte more than is due shows a member that is larger than it claims.
        most = min(self.size + 1, CHUNK_BYTES)
        if self.method == zipfile.ZIP_DEFLATED:
            return _decompress(igzip_lib.IgzipDecompressor(), compressed, most)
        if self.method == zipfile.ZIP_BZIP2:
            return _decompress(bz2.BZ2Decompressor(), compressed, most)
        return _decompress(lzma.LZMADecompressor(lzma.FORMAT_ALONE), _with_lzma_header(compressed), most)


def _decompress(decompressor: Any, compressed: Iterator[bytes], most: int) -> Iterator[bytes]:
    """Yield the decompressed bytes, at most `most` at a time."""
    for piece in compressed:
        while not decompressor.eof and (chunk := decompressor.decompress(piece, most)):
            yield chunk
            piece = b""  # The decompressor keeps the input that it has not used yet.


def _with_lzma_header(compressed: Iterator[bytes]) -> Iterator[bytes]:
    """Replace zip's header for LZMA (5.8.8) with that of a .lzma file: the same five properties, and "size unknown"."""
    first = next(compressed, b"")
    yield first[4:9] + b"\xff" * 8 + first[9:]
    yield from compressed


def _read_directory(path: Path, stream: BinaryIO) -> list[zipfile.ZipInfo]:
    """Return the list of members that stands at the zip's end."""
    signature = stream.read(4)
    if signature == _SPLIT_SIGNATURE or (signature != _LOCAL_SIGNATURE and is_last_part_of_split_zip(path)):
        raise DataError(f"{path} is one part of a split zip.\nJoin the parts with `zip -s 0 NAME.zip --out whole.zip`.")
    try:
        with zipfile.ZipFile(stream) as opened:
            members = opened.infolist()
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError, struct.error):
        members = None
    first_offset = min((member.header_offset for member in members or ()), default=0)
    # A zip that is cut short after a zip among its members ends in the list of that inner one, which begins later.
    if members is None or first_offset < 0 or (signature == _LOCAL_SIGNATURE and (first_offset or not members)):
        last = _last_name(stream)
        place = f", in or after the member {last!r}" if last else ""
        raise DataError(f"{path} is cut short or damaged{place}: its list of members is missing.\n{DOWNLOAD_AGAIN}")
    if not _count_matches(stream, len(members)):
        raise DataError(f"{path} is damaged: its list of members is not as long as it claims.\n{DOWNLOAD_AGAIN}")
    return members


def _count_matches(stream: BinaryIO, count: int) -> bool:
    """Say whether the zip's end record (4.3.14, 4.3.16) states `count` members. `zipfile` does not look at that."""
    stream.seek(max(stream.seek(0, os.SEEK_END) - _MAX_END_BYTES, 0))
    before, _, end_record = stream.read().rpartition(b"PK\5\6")
    stated = int.from_bytes(end_record[6:8], "little")
    if stated == 0xFFFF and b"PK\6\6" in before:
        return count == int.from_bytes(before.rpartition(b"PK\6\6")[2][28:36], "little")
    return count % 0x10000 == stated  # Programs without Zip64 let the count overflow.


def _last_name(stream: BinaryIO) -> str:
    """Step from one member's header to the next, as far as possible, and return the last name met."""
    stream.seek(0)
    name = b""
    while len(header := stream.read(_LOCAL_HEADER.size)) == _LOCAL_HEADER.size and header[:4] == _LOCAL_SIGNATURE:
        _, flags, compressed_size, name_length, extra_length = _LOCAL_HEADER.unpack(header)
        name = stream.read(name_length)
        if flags & _SIZE_FOLLOWS_CONTENT:
            break
        stream.seek(extra_length + compressed_size, os.SEEK_CUR)
    return name.decode(errors="replace")


def _listed(path: Path, member: zipfile.ZipInfo, stream: BinaryIO) -> Listed:
    """Describe one entry of the zip at `path` as a file, a folder, a link, or a member that cannot be packed."""
    name, mode, method = _name_of(member), member.external_attr >> 16, member.compress_type
    if name.endswith("/"):
        return ListedFolder(path, name)
    if member.flag_bits & _ENCRYPTED:
        return Unpackable(path, name, "is encrypted", _UNPACK_IT)
    if method not in _METHODS:
        method_name = _OTHER_METHODS.get(method, f"method {method}")
        return Unpackable(path, name, f"is compressed with {method_name}, which datakiln does not read", _UNPACK_IT)
    if stat.S_ISCHR(mode) or stat.S_ISBLK(mode):
        return Unpackable(path, name, "is a device, not a file", "Leave it out with `exclude`.")
    checksums = member.CRC, crc32(_stored_name(member))
    file = _ZippedFile(path, name, member.file_size, member.header_offset, member.compress_size, method, *checksums)
    if stat.S_ISLNK(mode) and file.size <= MAX_LINK_BYTES:
        return ListedSymlink(path, name, os.fsdecode(b"".join(file.chunks(stream))))
    return file


def _stored_name(member: zipfile.ZipInfo) -> bytes:
    """Undo the decoding that `zipfile` applied to the member's name."""
    name = member.orig_filename
    return name.encode("utf-8" if member.flag_bits & _UTF8_NAME or name.isascii() else "cp437")


def _name_of(member: zipfile.ZipInfo) -> str:
    """Return the member's path, decoded as the zip declares (appendix D) and with slashes between its parts."""
    name, from_windows = member.orig_filename, member.create_system in _WINDOWS_SYSTEMS
    if not member.flag_bits & _UTF8_NAME and (from_windows or not name.isascii()):
        stored = _stored_name(member)
        # Unix and macOS store a name's bytes as they are.
        name = _unicode_path(member.extra, stored) or (name if from_windows else os.fsdecode(stored))
    return name.replace("\\", "/") if from_windows else name


def _unicode_path(extra: bytes, stored_name: bytes) -> str | None:
    """Return the UTF-8 name that WinZip and Info-ZIP put among the extra fields (4.6.9), if it is still current."""
    while len(extra) >= 4:
        field, length = struct.unpack_from("<HH", extra)
        content, extra = extra[4 : 4 + length], extra[4 + length :]
        if field == _UNICODE_PATH_FIELD and content[:5] == struct.pack("<BI", 1, crc32(stored_name)):
            return content[5:].decode(errors="surrogateescape")
    return None
