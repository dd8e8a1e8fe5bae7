"""Telling a source that moved from another one whose files have the same names, sizes and times.

Keys leave out where a source lies, so that it can move. But the members of one tarball may differ in nothing else. So a
job notes where its sources lay, with a sample of their bytes, and a look-alike from another place is compared with it.
"""

import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import xxhash

from datakiln.core.disk import checksum, write_json
from datakiln.core.keys import key_of
from datakiln.core.manifest import Fingerprint
from datakiln.core.sources import Source
from datakiln.pipeline.store.entries import UNREADABLE

BLOCK_BYTES = 4096
# A job samples this many blocks of its sources in all, but at least a few of each source.
BLOCKS_PER_JOB = 1024
LEAST_BLOCKS = 8


class Origin(NamedTuple):
    """One source at one place."""

    look: str
    """A hash of its name and its fingerprint, which look-alikes share."""
    path: str
    inode: int
    key: str
    """Stands for it in the keys of stages. A source that moved keeps its key, and a look-alike gets another."""


class _Note(NamedTuple):
    """What the store keeps of a source that a job has read."""

    origin: Origin
    blocks: int
    sample: str
    """The hash of that many blocks, spread over the source's files."""


class Origins:
    """The notes on all sources that one dataset was ever built from."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._moved: list[_Note] = []

    def find(self, source: Source, fingerprint: Fingerprint) -> Origin:
        """Return the source's origin. Its files are read only if a look-alike was noted at another place."""
        look = xxhash.xxh3_64_hexdigest(os.fsencode(f"{source.name}\0{fingerprint.digest}"))
        here = Origin(look, str(source.path), source.path.stat().st_ino, key=look)
        alike = self._notes.get(look, [])
        for note in alike:
            if (note.origin.path, note.origin.inode) == (here.path, here.inode):
                return note.origin
        for note in alike:
            if _sample(source, note.blocks) == note.sample and not _differs_from(source, Path(note.origin.path)):
                self._moved.append(note._replace(origin=here._replace(key=note.origin.key)))
                return self._moved[-1].origin
        return here._replace(key=key_of(origin=here)) if alike else here

    def is_noted(self, origin: Origin) -> bool:
        """Tell whether the store has a sample of this source at this place."""
        return any(note.origin == origin for note in self._notes.get(origin.look, []))

    def save_moves(self) -> None:
        """Note the new places of the sources that moved, so that they are not compared again."""
        if self._moved:
            with suppress(OSError):
                write_json(self._folder / f"{key_of(notes=self._moved)}.json", self._moved)
            self._moved = []

    @cached_property
    def _notes(self) -> dict[str, list[_Note]]:
        notes: dict[str, list[_Note]] = {}
        for file in sorted(self._folder.glob("*.json")):
            with suppress(*UNREADABLE):
                for origin, blocks, sample in json.loads(file.read_bytes()):
                    notes.setdefault(origin[0], []).append(_Note(Origin(*origin), blocks, sample))
        return notes


def note_origins(folder: Path, sources: Sequence[tuple[Source, Origin]]) -> None:
    """Note the sources that a job has read, unless another job has noted the same."""
    file = folder / f"{key_of(origins=[origin for _, origin in sources])}.json"
    if sources and not file.exists():
        blocks = max(LEAST_BLOCKS, BLOCKS_PER_JOB // len(sources))
        write_json(file, [_Note(origin, blocks, _sample(source, blocks)) for source, origin in sources])


def _sample(source: Source, blocks: int) -> str:
    """Hash about that many blocks, spread evenly over the files and within each. A small source is hashed whole."""
    every = max(1, math.ceil(sum(1 for _ in _files_of(source)) / blocks))
    files = [file for number, file in enumerate(_files_of(source)) if number % every == 0]
    digest = xxhash.xxh3_128()
    for name, size in files:
        with (source.path / name).open("rb", buffering=0) as file:
            step = max(BLOCK_BYTES, size * len(files) // blocks)
            for offset in [*range(0, size, step), max(0, size - BLOCK_BYTES)]:
                digest.update(os.pread(file.fileno(), BLOCK_BYTES, offset))
    return digest.hexdigest()


def _differs_from(source: Source, earlier: Path) -> bool:
    """Where the files of the earlier place are still there, tell whether any has other bytes."""
    if earlier == source.path:
        return False
    for name, _ in _files_of(source):
        new, old = source.path / name, earlier / name
        if old.is_file() and not old.samefile(new) and checksum(old) != checksum(new):
            return True
    return False


def _files_of(source: Source) -> Iterator[tuple[str, int]]:
    return ((state.name, state.size) for state in source.states() if not state.name.endswith("/"))
