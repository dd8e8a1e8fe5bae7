"""Whether published files still hold the bytes that the manifest lists, mostly without reading them."""

import json
import os
import stat
from contextlib import suppress
from typing import NamedTuple

from datakiln.core.disk import checksum, write_json
from datakiln.core.manifest import MANIFEST, FileRecord
from datakiln.pipeline.store.datasets import DatasetStore
from datakiln.pipeline.store.entries import UNREADABLE


class _Seal(NamedTuple):
    """How a file looked when its checksum was known. Writing to it, copying it and touching it all break the seal."""

    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int
    links: int
    xxh3_64: str

    def holds_for(self, now: "_Seal", *, after_audit: bool) -> bool:
        """The change time also moves when a job links the file or `clean` unlinks it, and then it says nothing."""
        is_explained = after_audit or now.links != self.links
        return now[:3] == self[:3] and (is_explained or now.ctime_ns == self.ctime_ns)


class Seals:
    """The seals of one dataset's published files. A file whose seal is broken is read, and sealed again.

    `after_audit` is for the jobs of a run that has checked the files when it began.
    """

    def __init__(self, store: DatasetStore, *, after_audit: bool = False) -> None:
        self._after_audit = after_audit
        self._results, self._file = store.results, store.folder / "seals.json"
        self._seals: dict[str, _Seal] = {}
        with suppress(*UNREADABLE):
            self._seals = {name: _Seal(*seal) for name, seal in json.loads(self._file.read_bytes()).items()}
        self._saved = dict(self._seals)

    def is_intact(self, name: str, expected: FileRecord) -> bool:
        """Tell whether the result folder's file of this name has the expected size and checksum."""
        try:
            status = (self._results / name).stat()
        except (FileNotFoundError, NotADirectoryError):
            return False
        if status.st_size != expected.size or not stat.S_ISREG(status.st_mode):
            return False
        seal = self._seals.get(name)
        if seal and seal.holds_for(_seal_of(status, ""), after_audit=self._after_audit):
            self._seals[name] = _seal_of(status, seal.xxh3_64)
        else:
            self._seals[name] = _seal_of(status, checksum(self._results / name))
        return self._seals[name].xxh3_64 == expected.xxh3_64

    def seal_all(self, files: dict[str, FileRecord]) -> None:
        """Vouch for these files, and no others, as they are at this moment."""
        self._seals = {name: _seal_of((self._results / name).stat(), file.xxh3_64) for name, file in files.items()}
        self.save()

    def follow_touch(self) -> None:
        """Accept the times that Snakemake gave the files after publishing. It touches the manifest last."""
        with suppress(OSError):
            latest = (self._results / MANIFEST).stat().st_mtime_ns
            for name, seal in self._seals.items():
                now = _seal_of((self._results / name).stat(), seal.xxh3_64)
                if (now.inode, now.size) == (seal.inode, seal.size) and now.mtime_ns <= latest:
                    self._seals[name] = now
            self.save()

    def save(self) -> None:
        """Keep the seals for the next run. Where the store cannot be written, that run reads the files again."""
        if self._seals != self._saved:
            with suppress(OSError):
                write_json(self._file, self._seals)
            self._saved = dict(self._seals)


def _seal_of(status: os.stat_result, xxh3_64: str) -> _Seal:
    return _Seal(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_nlink, xxh3_64)
