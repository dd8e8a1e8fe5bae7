"""What the store holds that is neither published nor needed."""

import gzip
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from datakiln.core.locations import RECORD
from datakiln.core.manifest import MANIFEST
from datakiln.pipeline.plan import Plan
from datakiln.pipeline.store.entries import SOURCE_LIST, Entry, Shelf, shelves_in
from datakiln.pipeline.store.keys import KEY_PATTERN

_ENTRY = re.compile(rf"[a-z]+_.+-{KEY_PATTERN}")
_SCRAP = re.compile(rf"{_ENTRY.pattern}\.error|({_ENTRY.pattern})?\.[0-9a-f]+\.partial")


@dataclass(frozen=True)
class Leftover:
    path: Path
    files: list[Path]
    """The files that datakiln made there."""
    missing_source: str | None = None
    """A source file that it was made from and that is gone, in which case this may be the only copy."""

    @property
    def size(self) -> int:
        """The bytes that its removal frees. A file with another link frees none."""
        return sum(status.st_size for status in map(os.lstat, self.files) if status.st_nlink == 1)

    def remove(self) -> None:
        for file in self.files:
            file.unlink()
        for folder, _, _ in os.walk(self.path, topdown=False):
            with suppress(OSError):  # It holds a file that is not ours.
                os.rmdir(folder)


def find_leftovers(output_dir: Path, plans: Mapping[str, Plan]) -> list[Leftover]:
    """`plans` are those of the current config. Other datasets keep just what they have published."""
    return [each for shelf in shelves_in(output_dir) for each in _leftovers_on(shelf, plans.get(shelf.dataset))]


def _leftovers_on(shelf: Shelf, plan: Plan | None) -> Iterator[Leftover]:
    wanted = {plan.entry(stage).folder.name for stage in plan.stages} if plan else set()
    if (published := shelf.published()) and (plan or (shelf.results / MANIFEST).exists()):
        wanted.update(published.entries)
    for path in sorted(shelf.folder.iterdir()):
        if path.name in wanted or path.is_symlink():
            continue
        if _SCRAP.fullmatch(path.name):
            yield Leftover(path, _files_under(path))
        elif _ENTRY.fullmatch(path.name) and (files := _files_of(Entry(path))) is not None:
            yield Leftover(path, files, _missing_source(shelf, Entry(path)))


def _files_under(path: Path) -> list[Path]:
    return [each for each in [path, *path.rglob("*")] if not each.is_dir()]


def _files_of(entry: Entry) -> list[Path] | None:
    """None for a folder that only looks like an entry."""
    files = _files_under(entry.folder)
    if record := entry.record():
        ours = {entry.folder / name for name in (RECORD, SOURCE_LIST, *record.files)}
        return [file for file in files if file in ours]
    return files if not files or entry.folder / SOURCE_LIST in files else None


def _missing_source(shelf: Shelf, entry: Entry) -> str | None:
    with suppress(FileNotFoundError), gzip.open(entry.folder / SOURCE_LIST, "rt", encoding="ascii") as listing:
        for path in map(json.loads, listing):
            if not os.path.exists(path):
                return str(path)
    record = entry.record()
    found = (_missing_source(shelf, shelf.entry(need)) for need in (record.needs if record else ()))
    return next(filter(None, found), None)
