"""Copies a folder's files into an archive, one after the other."""

import os
from array import array
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

from isal.isal_zlib import crc32

from datakiln.archive.sources.walk import changed_while_packing
from datakiln.core.disk import start_writeback
from datakiln.core.progress import Progress
from datakiln.core.source_checksums import PIECE_BYTES, piece_hash
from datakiln.core.sources import FileState


def copy_folder(
    folder: Path, files: Sequence[FileState], note_checksum: Callable[[int], None] | None, out: BinaryIO
) -> "array[int]":
    """Append the files to `out`, and return the CRC-32 of each. They must still be as they were listed.

    `note_checksum` is given the checksum of the folder as a source.
    """
    prefix = os.path.join(folder, "")
    with ThreadPoolExecutor(1) as writer:
        copier = _BlockCopier(out, writer, Progress("packing", sum(file.size for file in files)), bool(note_checksum))
        checksums = array("I", [copier.append(prefix + file.name, file.size, file.mtime_ns) for file in files])
        copier.finish()
    if note_checksum:
        note_checksum(sum(copier.piece_hashes))
    return checksums


class _BlockCopier:
    """Reads files straight into one block of memory while another thread writes a second block.

    Small files so share one write, and a huge one needs no more memory than they do.
    """

    def __init__(self, out: BinaryIO, writer: Executor, progress: Progress, hashes_pieces: bool) -> None:
        self.piece_hashes: list[int] = []
        self._hashes_pieces = hashes_pieces
        self._out, self._writer, self._progress = out, writer, progress
        self._block, self._spare = memoryview(bytearray(PIECE_BYTES)), memoryview(bytearray(PIECE_BYTES))
        self._writing: Future[None] | None = None
        self._filled = 0

    def append(self, path: str, size: int, mtime_ns: int) -> int:
        """Append one file, and return its CRC-32."""
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            raise changed_while_packing(path, "vanished") from None
        try:
            checksum, left = 0, size
            while left:
                room = self._block[self._filled : self._filled + left]
                if not (count := os.readv(descriptor, [room])):
                    break
                checksum = crc32(room[:count], checksum)
                left -= count
                self._filled += count
                if self._filled == PIECE_BYTES:
                    self._swap_blocks()
            status = os.fstat(descriptor)
        finally:
            os.close(descriptor)
        if left or status.st_size != size or status.st_mtime_ns != mtime_ns:
            raise changed_while_packing(path, "changed")
        return checksum

    def finish(self) -> None:
        """Write the last block, and wait until it is written."""
        self._swap_blocks()
        self._wait_for_writer()

    def _swap_blocks(self) -> None:
        """Hand the filled block to the writing thread, and go on in the other once that is written."""
        self._wait_for_writer()
        self._writing = self._writer.submit(self._write, self._block[: self._filled])
        self._block, self._spare, self._filled = self._spare, self._block, 0

    def _wait_for_writer(self) -> None:
        if self._writing:
            self._writing.result()

    def _write(self, block: memoryview) -> None:
        start = self._out.tell()
        self._out.write(block)
        start_writeback(self._out.fileno(), start, len(block))
        if self._hashes_pieces and block:
            self.piece_hashes.append(piece_hash(len(self.piece_hashes), block))
        self._progress.advance(len(block))
