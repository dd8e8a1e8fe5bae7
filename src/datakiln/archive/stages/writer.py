"""`FileWriter`, which writes an FFRecord file record by record, and the encoding of the file's header."""

import os
import shutil
import struct
import tempfile
import weakref
from array import array
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO, Self

from isal.isal_zlib import crc32

from datakiln.archive.format import MAX_RECORDS, SUFFIX, header_size
from datakiln.core.disk import replacing

BUFFER_BYTES = 1 << 20


def encode_header(checksums: "array[int]", sizes: Iterable[int]) -> bytes:
    """Return the header for records that have these CRC-32 checksums and these sizes in bytes."""
    offsets, end = array("q"), header_size(len(checksums))
    for size in sizes:
        offsets.append(end)
        end += size
    tables = struct.pack("<q", len(checksums)) + checksums.tobytes() + offsets.tobytes()
    return struct.pack("<I", crc32(tables)) + tables


def archive_path(name: str | os.PathLike[str]) -> Path:
    """Return the absolute path to write to, after checking its suffix and that its folder exists."""
    path = Path(name).absolute()
    if not path.name.endswith(SUFFIX):
        raise ValueError(f"{name}: the name of an FFRecord file must end in {SUFFIX}.")
    path.parent.stat()
    return path


class FileWriter:
    """Writes `n` records to `fname`. The file appears, or replaces an older one, only when `close` succeeds.

    Without `n`, the records go to a temporary file and are copied once, as the header's size depends on their number.
    """

    def __init__(self, fname: str | os.PathLike[str], n: int | None = None) -> None:
        if n is not None and not 0 <= n <= MAX_RECORDS:
            raise ValueError(f"{fname}: `n` must lie between 0 and {MAX_RECORDS:,}, not {n}.")
        self.n = n
        self._path = archive_path(fname)
        self._checksums, self._sizes = array("I"), array("q")
        with ExitStack() as stack:
            partial = stack.enter_context(replacing(self._path))
            self._file = stack.enter_context(partial.open("wb", BUFFER_BYTES))
            self._records: BinaryIO = self._file
            if n is None:
                self._records = stack.enter_context(tempfile.TemporaryFile(dir=self._path.parent))
            else:
                self._file.seek(header_size(n))
            self._open_files = stack.pop_all()
        # A writer that is never closed removes what it wrote, when it is collected or Python exits.
        self._discard = weakref.finalize(self, _discard, self._open_files, os.getpid())

    @property
    def count(self) -> int:
        """The number of records written so far."""
        return len(self._checksums)

    def write_one(self, buffer: Any) -> None:
        """Append all the bytes of `buffer`, which is bytes or an array of any shape and type of number."""
        view = memoryview(buffer)
        if "O" in view.format.split(":")[0]:
            raise TypeError("An array of Python objects holds addresses, not data. Serialize it to bytes first.")
        if not self._discard.alive:
            raise ValueError(f"{self._path} is closed.")
        if self.count == self.n:
            raise ValueError(f"{self._path} was opened for {self.n:,} records. Give a larger `n`, or none.")
        content = view if view.c_contiguous else view.tobytes()
        try:
            self._records.write(content)
        except BaseException:
            self._discard()
            raise
        self._checksums.append(crc32(content))
        self._sizes.append(view.nbytes)

    def close(self) -> None:
        """Write the header, and give the file its name. Closing again does nothing."""
        if not self._discard.detach():
            return
        with self._open_files:
            if self.n is None:
                self._file.seek(header_size(self.count))
                self._records.seek(0)
                shutil.copyfileobj(self._records, self._file, BUFFER_BYTES)
            elif self.count != self.n:
                raise ValueError(f"{self._path} was not written: it got {self.count:,} of its {self.n:,} records.")
            self._file.seek(0)
            self._file.write(encode_header(self._checksums, self._sizes))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type:
            self._discard()
        else:
            self.close()


def _discard(files: ExitStack, owner: int) -> None:
    """Close `files` as after an error, which deletes them. A forked child leaves them to the process `owner`."""
    if os.getpid() == owner:
        files.__exit__(GeneratorExit, GeneratorExit(), None)
