"""`FileReader`, which reads records by their number from one or more FFRecord files."""

import errno
import itertools
import operator
import os
import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from datakiln.archive.format import SUFFIX
from datakiln.archive.read.records import RecordBytes, RecordFile
from datakiln.core.errors import DataError
from datakiln.core.manifest import NoManifestError, read_manifest
from datakiln.core.readers import PinnedFile, Reader

PathName = str | os.PathLike[str]


def archive_files(names: PathName | Sequence[PathName]) -> list[Path]:
    """Return the absolute paths that a file, a list of files or a folder of them stands for."""
    if isinstance(names, list | tuple):
        paths = [Path(name).absolute() for name in names]
    elif not isinstance(names, str | os.PathLike):
        raise TypeError(f"Expected a file, a folder or a list of files, not {type(names).__name__}.")
    else:
        path = Path(names).absolute()
        paths = _shards_in(path) if path.is_dir() else [path]
    if not paths:
        raise ValueError(f"The list of {SUFFIX} files is empty.")
    for path in paths:
        path.stat()  # A missing file is reported as missing, whatever its name.
        if not path.name.endswith(SUFFIX):
            raise DataError(f"{path} is not named as an FFRecord file is.\nName a file that ends in {SUFFIX}.")
    # An archive is whole by itself and needs no manifest, but one that a newer datakiln published is refused.
    if paths[0].stem == paths[0].parent.name:
        with suppress(NoManifestError, OSError):
            read_manifest(paths[0].parent)
    return paths


def _shards_in(folder: Path) -> list[Path]:
    """Return a folder's FFRecord files. If they are numbered as ffrecord's `dump` does, none may be missing."""
    paths = sorted(folder.glob(f"*{SUFFIX}"), key=str)
    if not paths:
        raise FileNotFoundError(errno.ENOENT, f"No {SUFFIX} file in this folder", str(folder))
    numbers = {int(match[1]) for path in paths if (match := re.fullmatch(r"PART_(\d{5})", path.stem))}
    if missing := set(range(max(numbers, default=0))) - numbers:
        raise FileNotFoundError(errno.ENOENT, "A shard is missing", str(folder / f"PART_{min(missing):05}{SUFFIX}"))
    return paths


class FileReader(Reader):
    """Reads the records of a file, a list of files or a folder's `*.ffr`, numbered on from one file to the next."""

    _unpickled = ("_files",)
    # Records have no names. Python would answer `in` by reading and comparing every one.
    __contains__ = None

    def __init__(self, fname: PathName | Sequence[PathName], check_data: bool = True) -> None:
        self._pinned = [PinnedFile(path) for path in archive_files(fname)]
        self.fnames = [str(file.path) for file in self._pinned]
        self.check_data = check_data
        self._open()
        # The number of each file's first record, and then the number of all records.
        self._starts = [0, *itertools.accumulate(file.count for file in self._files)]
        self.n = self._starts[-1]

    def read_one(self, index: SupportsIndex) -> RecordBytes:
        """Return a record as a uint8 array of shape (bytes,)."""
        file, within = self._locate(index)
        return file.read(within)

    def read(self, indices: Iterable[SupportsIndex]) -> list[RecordBytes]:
        """Return the records in the order given. The disk is asked for all before the first is waited for."""
        places = [self._locate(index) for index in indices]
        for file, within in places:
            file.prefetch(within)
        return [file.read(within) for file, within in places]

    def validate(self) -> None:
        """Check each file's header. `datakiln verify` checks the records too."""
        for file in self._files:
            file.validate()

    def get_offsets(self, file_index: int) -> NDArray[np.int64]:
        """Return the byte at which each record of that file begins, and then its size: shape (records + 1,)."""
        return self._files[file_index].offsets.copy()

    def get_checksums(self, file_index: int) -> NDArray[np.uint32]:
        """Return the CRC-32 of each record of that file: shape (records,)."""
        return self._files[file_index].checksums.copy()

    def close(self) -> None:
        """Close all of the files."""
        for file in self._files:
            file.close()

    def __len__(self) -> int:
        return self.n

    def __getitem__(self, index: SupportsIndex) -> RecordBytes:
        return self.read_one(range(self.n)[index])

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[RecordBytes]:
        return self.read(range(self.n)[index] for index in indices)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self) -> None:
        self._files = [file.open(partial(RecordFile, check_data=self.check_data)) for file in self._pinned]

    def _locate(self, index: SupportsIndex) -> tuple[RecordFile, int]:
        """Return the file that holds a record, and the record's number within that file."""
        number = operator.index(index)
        if not 0 <= number < self.n:
            raise IndexError(f"There is no record {number:,}: {self.fnames[0]} has {self.n:,}, numbered from 0.")
        file = bisect_right(self._starts, number) - 1
        return self._files[file], number - self._starts[file]
