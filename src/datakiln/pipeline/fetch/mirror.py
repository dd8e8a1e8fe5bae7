"""The store's copy of remote files, which all datasets share.

<output_dir>/.store/.downloads/
    files/<protocol>/<host>/<path>   each file that was downloaded whole
    versions/<key>                   its size, ETag and time on the server
    partial/<key>-<version>          a download that was begun
"""

import errno
import fcntl
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from datakiln.core.disk import require_space, write_at, write_json
from datakiln.core.errors import DataError
from datakiln.core.keys import key_of
from datakiln.core.locations import DOWNLOADS, STORE, ZARR_STAND_IN
from datakiln.core.progress import Progress
from datakiln.core.server import Access, Place, Server, ServerError, Status, is_page, retried

DOWNLOADS_AT_ONCE = 16


@dataclass(frozen=True)
class RemoteFile:
    """A file on a server, or a Zarr store that is read where it lies, and where the mirror keeps it."""

    access: Access
    server: Server
    place: Place
    status: Status
    local: Path
    """Below the mirror's `files`."""


@dataclass(frozen=True)
class Mirror:
    """The downloads of one `output_dir`."""

    output_dir: Path

    @property
    def folder(self) -> Path:
        return self.output_dir / STORE / DOWNLOADS

    @property
    def files(self) -> Path:
        return self.folder / "files"

    def has(self, file: RemoteFile) -> bool:
        """Return whether the copy is whole, and of the version that the server has now."""
        with suppress(OSError, ValueError):
            size = (self.files / file.local).stat().st_size
            is_whole = file.status.is_folder or file.status.size in (None, size)
            return is_whole and json.loads(self._version_file(file).read_bytes()) == list(file.status)
        return False

    def download(self, files: Sequence[RemoteFile]) -> None:
        """Download those files that the mirror lacks. After a failure, the others are kept."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "lock").open("w") as lock:
            with suppress(OSError):  # Two datasets may want one file. Some shared file systems have no locks.
                fcntl.flock(lock, fcntl.LOCK_EX)
            lacking = {file.local: file for file in files if not self.has(file)}.values()
            size = sum(file.status.size or 0 for file in lacking)
            require_space(self.folder, size - sum(path.stat().st_size for path in self.folder.glob("partial/*")))
            progress, pool = Progress("downloading", size or None), ThreadPoolExecutor(DOWNLOADS_AT_ONCE)
            try:
                list(pool.map(lambda file: self._download(file, progress), lacking))
            finally:
                pool.shutdown(cancel_futures=True)

    def _download(self, file: RemoteFile, progress: Progress) -> None:
        if file.status.is_folder:
            stand_in = {"access": file.access.variable, "parts": file.place.parts, "version": file.status.version}
            write_json(self.files / file.local / ZARR_STAND_IN, stand_in)
            write_json(self._version_file(file), file.status)
            return
        is_first_attempt = True

        def attempt() -> None:
            nonlocal file, is_first_attempt
            if not is_first_attempt:  # What was begun is of no use if the file has changed since.
                file = replace(file, status=file.server.status(file.place) or file.status)
            is_first_attempt = False
            self._transfer(file, progress)

        while True:  # Attempts that get further do not count as failed.
            begun = self._size_begun(file)
            try:
                retried(attempt)
                return
            except ServerError:
                if self._size_begun(file) <= begun:
                    raise

    def _transfer(self, file: RemoteFile, progress: Progress) -> None:
        partial, target, name = self._partial_file(file), self.files / file.local, file.server.name_of(file.place)
        partial.parent.mkdir(exist_ok=True)
        for other in partial.parent.glob(f"{key_of(file=file.local)}-*"):
            if other != partial or not self._size_begun(file):
                other.unlink()
        end = self._size_begun(file)
        with partial.open("r+b" if end else "w+b", buffering=0) as copy:
            try:
                for offset, block in (
                    file.server.blocks(file.place, file.status, end) if end != file.status.size else ()
                ):
                    write_at(copy.fileno(), memoryview(block), offset)
                    end = offset + len(block)
                    progress.advance(len(block))
            except FileNotFoundError:
                raise DataError(f"{name} left the server during the run.\nRun `snakemake` again.") from None
            except OSError as error:
                raise OSError(error.errno or errno.EIO, error.strerror, str(target)) from None
            if os.pread(copy.fileno(), 512, 0).lstrip().lower().startswith(
                (b"<!doctype html", b"<html")
            ) and not is_page(file.place):
                partial.unlink()
                raise file.server.login_page(file.place)
            if file.status.size not in (None, end):
                partial.unlink()
                raise ServerError(
                    f"{name} has {end:,} bytes, and the server announced {file.status.size:,}.\nRun again later."
                )
            os.fsync(copy.fileno())
        self._version_file(file).unlink(missing_ok=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial.replace(target)
        write_json(self._version_file(file), file.status)

    def _size_begun(self, file: RemoteFile) -> int:
        """Return the bytes to go on from. Without an ETag or a time, nothing shows that they are of this version."""
        partial = self._partial_file(file)
        return partial.stat().st_size if partial.exists() and file.status.version and file.status.size else 0

    def _version_file(self, file: RemoteFile) -> Path:
        return self.folder / "versions" / key_of(file=file.local)

    def _partial_file(self, file: RemoteFile) -> Path:
        return self.folder / "partial" / f"{key_of(file=file.local)}-{key_of(status=file.status)}"
