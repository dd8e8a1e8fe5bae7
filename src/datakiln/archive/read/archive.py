"""One packed folder, as the handler and the commands use it: members of any size, and copies of them on disk."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Self

import xxhash

from datakiln.archive.read.reader import PathName, archive_files
from datakiln.archive.read.records import RecordFile
from datakiln.archive.read.tree import Tree, absent, find, load_tree, walk
from datakiln.core.errors import DataError


class Archive:
    def __init__(self, name: PathName) -> None:
        path, *others = archive_files(name)
        if others:
            raise DataError(f"{name} holds several archives.\nName one of them, such as {path.name}.")
        self.records = RecordFile(path)
        last = self.records.read(self.records.count - 1).tobytes() if self.records.count else b""
        self.tree = load_tree(last, self.records.count - 1, path)

    @cached_property
    def digest(self) -> str:
        """Stands for the content: each record's size and checksum."""
        return xxhash.xxh3_128_hexdigest(self.records.checksums.tobytes() + self.records.offsets.tobytes())

    def below(self, path: str) -> Iterator[tuple[str, Tree | int]]:
        """The member or folder at `path`, then all that it holds, by their whole paths."""
        entry = find(self.tree, path)
        if entry is None:
            raise absent(path)
        plain = "/".join(part for part in path.split("/") if part not in ("", "."))
        yield plain, entry
        if isinstance(entry, dict):
            yield from walk(entry, plain and f"{plain}/")

    def sizes(self, path: str = "") -> Iterator[tuple[str, int]]:
        return ((name, self.records.size(entry)) for name, entry in self.below(path) if isinstance(entry, int))

    def copy_member(self, index: int, target: Path, staging: Path) -> None:
        """Write a member under a temporary name in the folder `staging`, and rename it once it proved whole."""
        partial = staging / f".{os.urandom(8).hex()}.partial"
        try:
            with partial.open("xb") as file:
                file.writelines(self.records.chunks(index))
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def __reduce__(self) -> tuple[type[Self], tuple[Path]]:
        return type(self), (self.records.path,)
