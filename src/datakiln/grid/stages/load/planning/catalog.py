"""What each of a source's files holds. A file is opened when it is new or changed, and never again for planning."""

import multiprocessing
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from datakiln.core.errors import DataError, collected_warnings, warn
from datakiln.core.progress import Progress
from datakiln.grid.sources.contents import FileContents, RecordTimes
from datakiln.grid.formats.detection import Format, decoding_libraries, format_of, require_readers, source_at
from datakiln.grid.sources.source_file import ReadOptions, open_source
from datakiln.grid.stages.load.planning.cache import read_cached, write_cached
from datakiln.grid.stages.load.planning.listing import ListedFile

READER_MODULE = "datakiln.grid.sources.source_file"
FILES_PER_TASK = 64
MOST_PROCESSES = 8
MOST_WARNINGS = 8

CodeKey = Callable[[str, Sequence[str]], str]


@dataclass(frozen=True)
class FileKind:
    """What the files of one product have in common: all but their times."""

    format: Format
    contents: FileContents
    """Its groups have None for their times."""


class CatalogFile(NamedTuple):
    """One file of a source, with what it holds."""

    path: str
    date: dict[str, int]
    """As `ListedFile.date`."""
    kind: FileKind
    """One and the same object for files that are alike."""
    times: tuple[RecordTimes | None, ...]
    """For each of its groups."""


class _CachedDescription(NamedTuple):
    state: tuple[int, int, int]
    kind: int
    times: tuple[RecordTimes | None, ...]
    warnings: tuple[str, ...]


@dataclass
class _Cached:
    """The content of the cache file. `key` stands for the options and the code that the files were read with."""

    key: str
    kinds: list[FileKind]
    entries: dict[str, _CachedDescription]


_Described = tuple[FileKind, tuple[RecordTimes | None, ...], tuple[str, ...]]
_CACHED = TypeAdapter(_Cached)


def catalog_of(files: Sequence[ListedFile], options: ReadOptions, cache: Path, code_key: CodeKey) -> list[CatalogFile]:
    """Describe the files, from the file `cache` where it knows them, and raise the warnings that reading them gave."""

    def key_for(kinds: Iterable[FileKind]) -> str:
        return f"{options} {code_key(READER_MODULE, decoding_libraries({kind.format for kind in kinds}))}"

    known = read_cached(cache, _CACHED)
    if known is not None:
        known = _restricted_to(known, files)
        require_readers({kind.format for kind in known.kinds})
    if known is None or known.key != key_for(known.kinds):
        known = _Cached("", [], {})
    if new := [file for file in files if file.path not in known.entries]:
        try:
            for file, (kind, times, warnings) in zip(new, _described(new, options, cache.parent), strict=True):
                if kind not in known.kinds:
                    known.kinds.append(kind)
                known.entries[file.path] = _CachedDescription(file.state, known.kinds.index(kind), times, warnings)
        finally:  # After one bad file among thousands, the next run goes on from there.
            write_cached(cache, _CACHED, replace(known, key=key_for(known.kinds)))
    entries = [known.entries[file.path] for file in files]
    for warning in list(dict.fromkeys(text for entry in entries for text in entry.warnings))[:MOST_WARNINGS]:
        warn(warning)
    return [
        CatalogFile(file.path, file.date, known.kinds[entry.kind], entry.times)
        for file, entry in zip(files, entries, strict=True)
    ]


def _restricted_to(known: _Cached, files: Sequence[ListedFile]) -> _Cached:
    """Forget the files that changed or are gone, and the kinds that only they were of."""
    entries = {file.path: each for file in files if (each := known.entries.get(file.path)) and each.state == file.state}
    used = sorted({entry.kind for entry in entries.values()})
    if len(used) == len(known.kinds):
        return replace(known, entries=entries)
    renumbered = {path: entry._replace(kind=used.index(entry.kind)) for path, entry in entries.items()}
    return _Cached(known.key, [known.kinds[number] for number in used], renumbered)


def _described(files: Sequence[ListedFile], options: ReadOptions, scratch: Path) -> Iterator[_Described]:
    """Describe each file. Many are shared among processes, as NetCDF's library does not run in parallel threads."""
    paths, describe = [file.path for file in files], partial(_describe_all, options=options, scratch=scratch)
    # The first file imports the libraries, which the processes then inherit.
    yield from describe(paths[:1])
    tasks = [paths[start : start + FILES_PER_TASK] for start in range(1, len(paths), FILES_PER_TASK)]
    processes = min(MOST_PROCESSES, len(os.sched_getaffinity(0)), len(tasks) // 2)
    if processes < 2:
        yield from (each for task in tasks for each in describe(task))
        return
    progress = Progress("looking at", len(paths), "files")
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"))
    try:
        for results in pool.map(describe, tasks):
            progress.advance(len(results))
            yield from results
    finally:
        pool.shutdown(cancel_futures=True)


def _describe_all(paths: Sequence[str], options: ReadOptions, scratch: Path) -> list[_Described]:
    results: list[_Described] = []
    for path in map(Path, paths):
        source_at(path, path.name)  # It refuses what is of no known format.
        file_format = format_of(path)
        assert file_format is not None
        require_readers({file_format})
        with collected_warnings() as raised, open_source(path, options, _usable(scratch)) as file:
            contents = file.contents
        if not contents.groups:
            raise DataError(f"{path} holds no variable.\nLeave it out of the source's path.")
        kind = FileKind(file_format, replace(contents, groups=tuple(replace(g, times=None) for g in contents.groups)))
        # One object for like files is sent between processes only once.
        kind = results[-1][0] if results and results[-1][0] == kind else kind
        results.append((kind, tuple(group.times for group in contents.groups), tuple(sorted(raised))))
    return results


def _usable(folder: Path) -> Path | None:
    """Return the folder if files can be made in it. A large table's temporary copy may not fit the system's."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None
