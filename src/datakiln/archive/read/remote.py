"""Reads an archive that is no local file: one in another fsspec file system, or an open binary file."""

import os
import threading
from typing import Any

from fsspec.core import OpenFile

from datakiln.archive.read.archive import Archive
from datakiln.archive.read.records import CHUNK_BYTES, RecordFile
from datakiln.core.errors import DataError


class RemoteArchive(Archive):
    """An archive that is read from an fsspec `OpenFile` or a seekable binary file. It pickles if that `file` does."""

    def __init__(self, file: Any) -> None:
        self._remote_file = file
        self._opened_digest = ""
        self._open()

    def _open_records(self) -> RecordFile:
        file = self._remote_file
        if isinstance(file, OpenFile):
            records = _StreamedRecordFile(file.open(), file.full_name)
        else:
            records = _StreamedRecordFile(file, str(getattr(file, "name", "the open file")))
        self._opened_digest = self._opened_digest or records.digest()
        if records.digest() != self._opened_digest:
            raise DataError(f"{records.name} was changed after this file system was opened.\nOpen it again.")
        return records


class _StreamedRecordFile(RecordFile):
    """Reads by `seek` and `read`, one thread at a time. Closing the stream is left to whoever opened it."""

    def __init__(self, stream: Any, name: str) -> None:
        self._stream, self._lock = stream, threading.Lock()
        self._load_header(name, stream.seek(0, os.SEEK_END), check_data=True)

    def _read_at(self, size: int, offset: int) -> bytes:
        with self._lock:
            self._stream.seek(offset)
            return bytes(self._stream.read(size))

    def _read_into(self, buffer: memoryview, offset: int) -> bool:
        done = 0
        while done < buffer.nbytes:
            if not (chunk := self._read_at(min(buffer.nbytes - done, CHUNK_BYTES), offset + done)):
                return False
            buffer.cast("B")[done : done + len(chunk)] = chunk
            done += len(chunk)
        return True
