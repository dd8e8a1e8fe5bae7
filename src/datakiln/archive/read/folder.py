"""`PackedFolder`, which reads the members of an archive by their paths."""

import builtins
import os
from collections.abc import Iterable, Sequence
from typing import Self, SupportsIndex, overload

from datakiln.archive.read.reader import FileReader, PathName
from datakiln.archive.read.records import RecordBytes
from datakiln.archive.read.tree import find, find_folder, find_member, load_tree, walk
from datakiln.core.readers import Reader


class PackedFolder(Reader):
    """Reads a packed folder. Paths are relative to the folder that was packed; `[i]` is its i-th file."""

    _unpickled = ("structure",)

    def __init__(self, ffr_file: PathName | Sequence[PathName], check_data: bool = True) -> None:
        self.reader = FileReader(ffr_file, check_data)
        self._open()

    def num_files(self) -> int:
        """Return the number of files in the archive, at any depth."""
        return self.reader.n - 1

    def read_one(self, path: PathName) -> RecordBytes:
        """Return a member as a uint8 array of shape (bytes,)."""
        return self.reader.read_one(find_member(self.structure, os.fspath(path)))

    @overload
    def read(self, paths: PathName) -> RecordBytes: ...  # type: ignore[overload-overlap]
    @overload
    def read(self, paths: Iterable[PathName]) -> builtins.list[RecordBytes]: ...
    def read(self, paths: PathName | Iterable[PathName]) -> RecordBytes | builtins.list[RecordBytes]:
        """Return several members, faster from a cold disk than one by one. A single path gives that member alone."""
        if isinstance(paths, str | os.PathLike):
            return self.read_one(paths)
        return self.reader.read(find_member(self.structure, os.fspath(path)) for path in paths)

    def list(
        self, path: PathName | None = None, list_file: bool = True, list_dir: bool = True, recursive: bool = False
    ) -> builtins.list[str]:
        """Return the names of what the folder `path` holds, relative to it, in stored order."""
        folder = find_folder(self.structure, os.fspath(path or ""))
        entries = walk(folder) if recursive else folder.items()
        return [name for name, entry in entries if (list_file if isinstance(entry, int) else list_dir)]

    def exists(self, path: PathName) -> bool:
        """Say whether `path` is a file or a folder of the archive."""
        return find(self.structure, os.fspath(path)) is not None

    def is_file(self, path: PathName) -> bool:
        """Say whether `path` is a file of the archive."""
        return isinstance(find(self.structure, os.fspath(path)), int)

    def is_dir(self, path: PathName) -> bool:
        """Say whether `path` is a folder of the archive."""
        return isinstance(find(self.structure, os.fspath(path)), dict)

    def close(self) -> None:
        """Close the archive's file."""
        self.reader.close()

    def __contains__(self, path: object) -> bool:
        return isinstance(path, str | os.PathLike) and self.exists(path)

    def __len__(self) -> int:
        return self.num_files()

    def __getitem__(self, index: SupportsIndex) -> RecordBytes:
        return self.reader.read_one(range(len(self))[index])

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> builtins.list[RecordBytes]:
        return self.reader.read(range(len(self))[index] for index in indices)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self) -> None:
        last = self.reader[-1].tobytes() if self.reader.n else b""
        self.structure = load_tree(last, self.reader.n - 1, self.reader.fnames[-1])
