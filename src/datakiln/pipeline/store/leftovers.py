"""What the store holds that is neither published nor needed."""

import gzip
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from datakiln.core.holds import is_held
from datakiln.core.keys import KEY_PATTERN
from datakiln.core.locations import RECORD, STORE, UNPACKED
from datakiln.core.manifest import MANIFEST
from datakiln.pipeline.fetch.mirror import Mirror
from datakiln.pipeline.fetch.sources import Fetch
from datakiln.pipeline.plan import Plan
from datakiln.pipeline.store.datasets import DatasetStore, stores_in
from datakiln.pipeline.store.entries import SOURCE_LIST, Entry

_ENTRY = re.compile(rf"[a-z]+_.+-{KEY_PATTERN}")
# What a run keeps only while it lasts: job files, errors, drafts and signs of life.
_TEMPORARY = re.compile(rf".+-{KEY_PATTERN}\.(error|job)|({_ENTRY.pattern})?\.[0-9a-f]+\.partial|.+\.[0-9a-f]+\.alive")


@dataclass(frozen=True)
class Leftover:
    """A file or folder of the store that `datakiln clean` removes."""

    path: Path
    files: list[Path]
    """The files that datakiln made there."""
    missing_source: str | None = None
    """A source file that it was made from and that is gone, in which case this may be the only copy."""
    is_held: bool = False
    """Whether a live reader has opened one of its files."""
    is_download: bool = False

    def remove(self) -> None:
        """Remove datakiln's files, and the folders that this leaves empty."""
        for file in self.files:
            file.unlink(missing_ok=True)
        for folder, _, _ in os.walk(self.path, topdown=False):
            with suppress(OSError):  # It holds a file that is not ours.
                os.rmdir(folder)


def find_leftovers(output_dir: Path, plans: Mapping[str, Plan]) -> list[Leftover]:
    """List all leftovers. `plans` are those of the current config; other datasets keep just what they published."""
    return [found for store in stores_in(output_dir) for found in _leftovers_in(store, plans.get(store.dataset))]


def unneeded_copies(output_dir: Path, fetches: Sequence[Fetch]) -> Iterator[Leftover]:
    """Yield what was downloaded or unpacked for other addresses than these, and downloads that were left unfinished."""
    mirror, unpacked = Mirror(output_dir), {fetch.unpacking.folder for fetch in fetches}
    for folder in sorted(output_dir.glob(f"{STORE}/{UNPACKED}/*/")):
        if folder not in unpacked:
            yield Leftover(folder, _files_under(folder))
    for partial in sorted(mirror.folder.glob("partial/*")):
        yield Leftover(partial, [partial], is_download=True)
    wanted = {path for fetch in fetches if fetch.remote for path in fetch.needed_copies}
    for host in sorted(mirror.files.glob("*/*")):
        if files := [file for file in _files_under(host) if wanted.isdisjoint((file, *file.parents))]:
            yield Leftover(host, files, is_download=True)


def freed_bytes(leftovers: Iterable[Leftover]) -> list[int]:
    """Return what removing each leftover frees, in this order. A file's bytes are freed with its last link."""
    removed_links: Counter[int] = Counter()
    sizes = []
    for leftover in leftovers:
        sizes.append(0)
        with suppress(FileNotFoundError):  # It was the draft of a job that has ended since.
            for status in map(os.lstat, leftover.files):
                removed_links[status.st_ino] += 1
                sizes[-1] += status.st_size if removed_links[status.st_ino] == status.st_nlink else 0
    return sizes


def _leftovers_in(store: DatasetStore, plan: Plan | None) -> Iterator[Leftover]:
    @cache
    def missing_source(entry: Entry) -> str | None:
        """Return a source file that is gone, of the entry or of any entry that it was made from."""
        needs = record.needs if (record := entry.record()) else []
        behind = (missing_source(store.entry(need)) for need in needs)
        return _first_missing_source(entry) or next(filter(None, behind), None)

    wanted = {plan.entry(stage).name for stage in plan.stages} if plan else set()
    if (published := store.published()) and (plan or (store.results / MANIFEST).exists()):
        wanted.update(published.entries)
    for path in sorted(store.folder.iterdir()):
        if path.name in wanted or path.is_symlink():
            continue
        if _TEMPORARY.fullmatch(path.name) or (path == store.planning_folder and not plan):
            yield Leftover(path, _files_under(path))
        elif _ENTRY.fullmatch(path.name) and (files := _files_of(Entry(path))) is not None:
            yield Leftover(path, files, missing_source(Entry(path)), is_held(Entry(path).record_file))


def _files_under(path: Path) -> list[Path]:
    return [file for file in [path, *path.rglob("*")] if not file.is_dir()]


def _files_of(entry: Entry) -> list[Path] | None:
    """Return the files that datakiln made in an entry, or None for a folder that only looks like one."""
    files = _files_under(entry.folder)
    if record := entry.record():
        ours = {entry.folder / name for name in (RECORD, SOURCE_LIST, *record.files)}
        return [file for file in files if file in ours]
    return files if not files or entry.folder / SOURCE_LIST in files else None


def _first_missing_source(entry: Entry) -> str | None:
    with suppress(FileNotFoundError), gzip.open(entry.folder / SOURCE_LIST, "rt", encoding="ascii") as listing:
        return next((str(path) for path in map(json.loads, listing) if not os.path.exists(path)), None)
    return None
