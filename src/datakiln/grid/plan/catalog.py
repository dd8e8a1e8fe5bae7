"""Which files a source needs, and what each holds. Planning opens a file only when it is new or has changed."""

import multiprocessing
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from datakiln.core.cache import read_cached, write_cached
from datakiln.core.errors import DataError, collected_warnings, prefixed, warn
from datakiln.core.file_habits import FileHabits
from datakiln.core.keys import ValueKeys, key_of
from datakiln.core.progress import Progress
from datakiln.core.sources import Source
from datakiln.core.wording import counted
from datakiln.grid.expression import Expression
from datakiln.grid.field import Field, ReadOptions, RecordTimes, named_apart
from datakiln.grid.formats.detection import format_of, patterns_of_data_in
from datakiln.grid.formats.format import Format
from datakiln.grid.names import find_name, folded
from datakiln.grid.settings import GridSettings
from datakiln.grid.source_settings import PlainSource, SourceSettings
from datakiln.grid.timeline import DAY, HOUR, Timeline, seconds_of

MOST_YEARS = 2000

FILES_PER_TASK = 64
BYTES_PER_TASK = 1 << 26
MOST_PROCESSES = 8
MOST_WARNINGS = 8

CodeKey = Callable[[str, Sequence[str]], str]


class UnsettledError(DataError):
    """The files do not settle something.

    It carries the source's setting that most likely does, for `init` to propose.
    """

    def __init__(self, message: str, key: str, value: object, alternative: str) -> None:
        super().__init__(message)
        self.key, self.value = key, value
        self.alternative = alternative
        """A phrase that says what to write instead, and when."""


@dataclass(frozen=True, eq=False)
class Contents:
    """What the files of one product have in common, which is all but their times. They share one object."""

    format: Format
    fields: tuple[Field, ...]
    """Without their `times`."""


class SourceFile(NamedTuple):
    """One file of a source, with what it holds."""

    source: Source
    contents: Contents
    times: tuple[RecordTimes | None, ...]
    """For each of the fields."""


class FieldInFile(NamedTuple):
    """A field, the position of its file in the source, and the times of its records there."""

    file: int
    field: Field
    times: RecordTimes | None


@dataclass(frozen=True, eq=False)
class Catalog:
    """A source's settings, and what each of its files holds."""

    name: str
    settings: SourceSettings
    options: ReadOptions
    files: Sequence[SourceFile]

    @property
    def label(self) -> str:
        """What messages call the source. That of the setting `source` needs no name."""
        return "" if isinstance(self.settings, PlainSource) else self.name

    @cached_property
    def files_by_contents(self) -> dict[Contents, list[int]]:
        """The positions of the files that are alike. Thousands of daily files usually make one entry."""
        files = defaultdict(list)
        for number, file in enumerate(self.files):
            files[file.contents].append(number)
        return files

    @cached_property
    def fields(self) -> list[Field]:
        """The distinct fields of all files."""
        return [field for contents in self.files_by_contents for field in contents.fields]

    def named(self, name: str) -> list[tuple[Contents, int]]:
        """Return where the variable of that name is, in any letter case: contents, and a position in its fields."""
        found = {names: own for names in self._places if (own := find_name(name, names))}
        # Where some file has `sst (max)`, another file's `sst` is no spelling of that.
        closest = {names: own for names, own in found.items() if folded(own) == folded(name)} or found
        return [place for names, own in closest.items() for place in self._places[names][own]]

    def file_name(self, file: int) -> str:
        """Return what a warning calls a file. It outlives the run, and so does not say where the source lies."""
        return self.files[file].source.name.removeprefix(f"{self.label}/")

    def path(self, file: int) -> Path:
        """Return the path of the file at that position."""
        return self.files[file].source.path

    def __str__(self) -> str:
        return files_text([file.source for file in self.files])

    def warn(self, message: str) -> None:
        """Raise a warning that names the source."""
        warn(f"`{self.label}`: {message}" if self.label else message)

    def advice(self, setting: str) -> str:
        """Return a sentence that tells how to give this source a setting, such as "aggregate: mean"."""
        phrase = self.settings.advice(setting)
        return f"{phrase[0].upper()}{phrase[1:]}."

    @cached_property
    def _places(self) -> dict[frozenset[str], dict[str, list[tuple[Contents, int]]]]:
        places: dict[frozenset[str], dict[str, list[tuple[Contents, int]]]] = defaultdict(lambda: defaultdict(list))
        for contents in self.files_by_contents:
            by_name = places[frozenset(field.name for field in contents.fields)]
            for position, field in enumerate(contents.fields):
                by_name[field.name].append((contents, position))
        return places


def files_text(sources: Sequence[Source]) -> str:
    """Return what a message calls some files, such as "sst/2001.nc (with 3 more files)"."""
    return f"{sources[0].path}" + (f" (with {counted(len(sources) - 1, 'more file')})" if len(sources) > 1 else "")


def naming_source(name: str, settings: SourceSettings) -> AbstractContextManager[None]:
    """Begin the message of an error with the source's name, unless it is that of the setting `source`."""
    return nullcontext() if isinstance(settings, PlainSource) else prefixed(f"source `{name}`")


def code_key_of(file_format: Format, code_key: CodeKey) -> str:
    """Return a key that changes with the code that reads a format."""
    return "".join(code_key(module, file_format.libraries) for module in file_format.modules)


@dataclass(frozen=True, eq=False)
class _Description:
    """What is kept of a file between runs."""

    contents: Contents
    contents_key: str
    times: tuple[RecordTimes | None, ...]
    warnings: tuple[str, ...]


def describe_files(
    sources: Sequence[Source], options: ReadOptions, cache: Path | None = None, code_key: CodeKey = lambda *_: ""
) -> list[SourceFile]:
    """Return what each file holds, and raise the warnings that reading it gave. `cache` is a file that keeps both."""

    def reading_key(file_format: Format) -> str:
        return key_of(options=options_for(file_format, options), code=code_key_of(file_format, code_key))

    kept: tuple[dict[Format, str], dict[object, _Description]] = (read_cached(cache) if cache else None) or ({}, {})
    stored_keys, stored = kept
    current = {file_format for file_format, key in stored_keys.items() if key == reading_key(file_format)}
    states = [(str(source.path), *source.states()) for source in sources]
    known = {state: stored[state] for state in states if state in stored and stored[state].contents.format in current}
    by_key = {description.contents_key: description.contents for description in known.values()}
    new = [(source, state) for source, state in zip(sources, states, strict=True) if state not in known]
    try:
        found = _described([source for source, _ in new], options, _usable(cache.parent) if cache else None)
        for (_, state), description in zip(new, found, strict=True):
            known[state] = replace(
                description, contents=by_key.setdefault(description.contents_key, description.contents)
            )
    finally:  # After one bad file among thousands, the next run goes on from there.
        if cache and new:
            formats = {contents.format for contents in by_key.values()}
            write_cached(cache, ({file_format: reading_key(file_format) for file_format in formats}, known))
    descriptions = [known[state] for state in states]
    for warning in list(dict.fromkeys(text for described in descriptions for text in described.warnings))[
        :MOST_WARNINGS
    ]:
        warn(warning)
    distinct = list(dict.fromkeys(described.contents for described in descriptions))
    names = zip(distinct, named_apart([contents.fields for contents in distinct]), strict=True)
    renamed = {contents: Contents(contents.format, fields) for contents, fields in names}
    pairs = zip(sources, descriptions, strict=True)
    return [SourceFile(source, renamed[described.contents], described.times) for source, described in pairs]


def options_for(file_format: Format, options: ReadOptions) -> ReadOptions:
    """Return the options without those for tables alone, unless the format is one."""
    return options if file_format.is_table else replace(options, wanted=None, row_step=None)


def _described(sources: Sequence[Source], options: ReadOptions, cache: Path | None) -> Iterator[_Description]:
    """Describe each file. Many are shared among processes, as NetCDF's library does not run in parallel threads."""
    tasks: list[list[Source]] = []
    size = BYTES_PER_TASK
    for source in sources:
        if size >= BYTES_PER_TASK:
            tasks.append([])
            size = 0
        tasks[-1].append(source)
        size += max(next(source.states()).size, BYTES_PER_TASK // FILES_PER_TASK)
    describe = partial(_describe_all, options=options, cache=cache)
    processes = min(MOST_PROCESSES, len(os.sched_getaffinity(0)), len(tasks))
    if processes < 2:
        yield from (description for task in tasks for description in describe(task))
        return
    format_of(sources[0].path).reader()  # The processes inherit the libraries that this imports.
    progress = Progress("looking at", len(sources), "files")
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"))
    try:
        for descriptions in pool.map(describe, tasks):
            progress.advance(len(descriptions))
            yield from descriptions
    finally:
        pool.shutdown(cancel_futures=True)


def _describe_all(sources: Sequence[Source], options: ReadOptions, cache: Path | None) -> list[_Description]:
    descriptions, keys = [], ValueKeys()
    by_key: dict[str, Contents] = {}
    for source in sources:
        file_format = format_of(source.path)
        with collected_warnings() as raised:
            fields = file_format.reader().describe(source.path, options_for(file_format, options), cache)
        if not fields:
            raise DataError(f"{source.path} holds no variable.\nLeave it out of the source's path.")
        contents = Contents(file_format, tuple(replace(field, times=None) for field in fields))
        # One object for like files is sent between processes only once.
        key = keys.of(contents)
        times = tuple(field.times for field in fields)
        descriptions.append(_Description(by_key.setdefault(key, contents), key, times, tuple(sorted(raised))))
    return descriptions


def _usable(folder: Path) -> Path | None:
    """Return the folder if files can be made in it."""
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None


def dates_needed(settings: GridSettings, source: object) -> list[datetime]:
    """Return the start of each day, or of each hour that has a file, in the splits and their lead-ins."""
    own = source if isinstance(source, SourceSettings) else settings.all_sources["source"]
    timeline, moments = Timeline(settings.time_step), set[int]()
    lags = [
        max((max(lags) for lags in Expression(text).lags.values()), default=0) for text in settings.derived.values()
    ]
    history = settings.window - 1 + min(settings.leads, default=0) + sum(lags)
    step = int(timeline.starts(1) - timeline.starts(0))
    # Where a step is made of several records, which hours have one is not known.
    interval = HOUR if own.aggregate or own.points or own.shift else min(step, DAY)
    for name, split in settings.all_splits.items():
        for dates in split.ranges:
            first, stop = timeline.seconds_between(dates)
            if stop - first > MOST_YEARS * 366 * DAY:
                raise DataError(
                    f"`{name}` spans over {MOST_YEARS:,} years, whose files cannot all be asked for.\nCorrect `splits`."
                )
            first = int(timeline.starts(max(0, int(timeline.steps_at(first)) - history))) - own.shift_seconds
            # A total is stamped with its end, so the last one lies just past the split.
            stop += bool(own.quantities or own.aggregate == "sum") - own.shift_seconds
            moments.update(range(first - first % interval, stop, interval))
    return list(_as_datetimes(sorted(moments)))


def _as_datetimes(moments: list[int]) -> Iterator[datetime]:
    origin = int(seconds_of("standard", 2000, 1, 1))
    first, last = (int(seconds_of("standard", year, 1, 3)) for year in (1, 9999))
    return (datetime(2000, 1, 1) + timedelta(seconds=moment - origin) for moment in moments if first <= moment <= last)


FILES = FileHabits(
    stays_packed=r".*\.(csvp?|tsvp?|tab|txt|dat|asc)\.gz|.*\.xlsx",
    inside=patterns_of_data_in,
    reads_remote_zarr=True,
    dates_needed=dates_needed,
)
"""What the pipeline must know of a grid's files in order to download and unpack them."""
