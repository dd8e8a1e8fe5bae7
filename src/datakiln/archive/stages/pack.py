"""Packing a folder."""

import os
import pickle
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

from isal.isal_zlib import crc32

from datakiln.archive.format import TREE_MAGIC, header_size
from datakiln.archive.sources.walk import Folder, unsteady
from datakiln.archive.stages.writer import archive_path, encode_header
from datakiln.core.disk import replacing, require_space, start_writeback
from datakiln.core.errors import warn
from datakiln.core.progress import Progress
from datakiln.core.sources import FileState, Source

BLOCK_BYTES = 4 << 20


def pack_folder(folder: str | os.PathLike[str], out_file: str | os.PathLike[str], verbose: bool = False) -> None:
    """Pack `folder` into `out_file`, which appears whole or not at all. `verbose` prints each member's name."""
    out = archive_path(out_file)
    states = list(Folder(Path(folder), ".", skipped=(out,) if out.exists() else ()).states())
    with replacing(out) as partial:
        _write_archive(Path(folder), states, partial)
    if verbose:
        print(*(state.name for state in states if state.name[-1] != "/"), sep="\n")


def pack_source(source: Source, out: Path) -> None:
    states = list(source.states())
    if all(state.name[-1] == "/" for state in states):
        warn("the archive holds no files. Check `source`, `include` and `exclude`.")
    _write_archive(source.path, states, out)


def _write_archive(folder: Path, states: Sequence[FileState], out: Path) -> None:
    members = [state for state in states if state.name[-1] != "/"]
    tree = _encode_tree(states)
    sizes = [*(member.size for member in members), len(tree)]
    require_space(out.parent, header_size(len(sizes)) + sum(sizes))
    with out.open("wb") as file, ThreadPoolExecutor(1) as writer:
        file.seek(header_size(len(sizes)))
        copier = _Copier(file, writer, Progress("packing", sum(sizes)))
        prefix = os.path.join(folder, "")
        checksums = array("I", [copier.copy(prefix + name, size, mtime_ns) for name, size, mtime_ns in members])
        copier.flush()
        copier.wait()
        file.write(tree)
        checksums.append(crc32(tree))
        file.seek(0)
        file.write(encode_header(checksums, sizes))


def _encode_tree(states: Sequence[FileState]) -> bytes:
    # Pickle spells a name out again only if it is another object, as each slice here is and as ffrecord's names are.
    folders: dict[str, OrderedDict[str, Any]] = {"": OrderedDict()}
    index = 0
    for name, _, _ in states:
        if name[-1] == "/":
            parent, _, last = name[:-1].rpartition("/")
            folders[parent][last] = folders[name[:-1]] = OrderedDict()
        else:
            parent, _, last = name.rpartition("/")
            folders[parent][last] = index
            index += 1
    return TREE_MAGIC + pickle.dumps(folders[""], protocol=4)


class _Copier:
    """Reads members straight into a block, so that small ones share a write and a huge one needs no more memory."""

    def __init__(self, out: BinaryIO, writer: Executor, progress: Progress) -> None:
        self._out, self._writer, self._progress = out, writer, progress
        self._block, self._spare = memoryview(bytearray(BLOCK_BYTES)), memoryview(bytearray(BLOCK_BYTES))
        self._writing: Future[None] | None = None
        self._filled = 0

    def copy(self, path: str, size: int, mtime_ns: int) -> int:
        """Append the file, which must still be as it was listed, and return its checksum."""
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            raise unsteady(path, "vanished") from None
        try:
            checksum, left = 0, size
            while left:
                room = self._block[self._filled : self._filled + left]
                if not (count := os.readv(descriptor, [room])):
                    break
                checksum = crc32(room[:count], checksum)
                left -= count
                self._filled += count
                if self._filled == BLOCK_BYTES:
                    self.flush()
            status = os.fstat(descriptor)
        finally:
            os.close(descriptor)
        if left or status.st_size != size or status.st_mtime_ns != mtime_ns:
            raise unsteady(path, "changed")
        return checksum

    def flush(self) -> None:
        """Hand the block to the writing thread, and go on in the other once that is written."""
        self.wait()
        self._writing = self._writer.submit(self._write, self._block[: self._filled])
        self._block, self._spare, self._filled = self._spare, self._block, 0

    def wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _write(self, block: memoryview) -> None:
        start = self._out.tell()
        self._out.write(block)
        start_writeback(self._out.fileno(), start, len(block))
        self._progress.advance(len(block))
