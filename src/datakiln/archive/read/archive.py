"""One packed folder, as the iopath handler, the fsspec file system and the commands use it."""

from collections.abc import Iterator
from functools import cached_property

from datakiln.archive.read.reader import PathName, archive_files
from datakiln.archive.read.records import RecordFile
from datakiln.archive.read.tree import Tree, find, load_tree, not_in_archive, walk
from datakiln.core.errors import DataError
from datakiln.core.readers import PinnedFile, Reader


class Archive(Reader):
    """A packed folder, opened as its `records`, which hold the files' contents, and its `tree`, which names them.

    Unlike the public `PackedFolder`, it can give a member in pieces.
    """

    _unpickled = ("records", "tree")

    def __init__(self, name: PathName) -> None:
        self.path, *others = archive_files(name)
        if others:
            raise DataError(f"{name} holds several archives.\nName one of them, such as {self.path.name}.")
        self._file = PinnedFile(self.path)
        self._open()

    @cached_property
    def digest(self) -> str:
        """A hash that stands for the archive's content."""
        return self.records.digest()

    def at_or_below(self, path: str) -> Iterator[tuple[str, Tree | int]]:
        """Yield the member or folder at `path`, then all that it holds, each with its whole path."""
        entry = find(self.tree, path)
        if entry is None:
            raise not_in_archive(path)
        plain = "/".join(part for part in path.split("/") if part not in ("", "."))
        yield plain, entry
        if isinstance(entry, dict):
            yield from walk(entry, f"{plain}/" if plain else "")

    def file_sizes(self) -> Iterator[tuple[str, int]]:
        """Yield each file's path and its size in bytes."""
        return ((name, self.records.size(entry)) for name, entry in walk(self.tree) if isinstance(entry, int))

    def _open(self) -> None:
        self.records = self._open_records()
        members = self.records.count - 1
        self.tree = load_tree(self.records.read_bytes(members) if members >= 0 else b"", members, self.records.name)

    def _open_records(self) -> RecordFile:
        return self._file.open(RecordFile)
