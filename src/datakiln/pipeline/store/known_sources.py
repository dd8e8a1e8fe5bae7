"""Telling a source that was revised from one that was only touched, copied or moved.

A source's stamp changes in all these cases. So the jobs that first read a source note the checksum of its bytes. When
planning meets a new stamp with the names and sizes of a noted source, it reads the files, and if they have that
checksum, the source keeps its key. Then no stage's key changes, and no job runs.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import xxhash

from datakiln.core.disk import write_json
from datakiln.core.keys import key_of
from datakiln.core.manifest import Fingerprint
from datakiln.core.progress import Progress
from datakiln.core.source_checksums import PIECE_BYTES, Share, checksum_of
from datakiln.core.sources import FileState, Source
from datakiln.core.threads import ordered_map
from datakiln.pipeline.store.entries import UNREADABLE

READING_THREADS = 4


class Stamp(NamedTuple):
    """All that is known of a source without reading it."""

    files: int
    size: int
    layout: str
    """A hash of its name, and of its files' names and sizes."""
    times: int
    """A hash of its files' modification and change times."""
    inodes: int
    """A hash of their inodes. The members of one tarball may differ in nothing else."""
    newest_ns: int
    """The latest of the modification times."""

    @classmethod
    def of(cls, name: str, states: Iterable[FileState]) -> Self:
        layout = xxhash.xxh3_64(os.fsencode(name))
        files = total = times = inodes = newest_ns = 0
        for file, size, mtime_ns, ctime_ns, inode in states:
            layout.update(os.fsencode(f"\0{file}\0{size}"))
            times, inodes = hash((times, mtime_ns, ctime_ns)), hash((inodes, inode))
            files += not file.endswith("/")
            total += size
            if mtime_ns > newest_ns:
                newest_ns = mtime_ns
        return cls(files, total, layout.hexdigest(), times, inodes, newest_ns)

    @property
    def digest(self) -> str:
        return xxhash.xxh3_64_hexdigest(f"{self.layout} {self.times} {self.inodes}".encode())

    def shows_no_change_since(self, earlier: Self) -> bool:
        """Compare two stamps of one path. Some file systems number their inodes anew on each machine."""
        return (self.layout, self.times) == (earlier.layout, earlier.times)


class SourceNote(NamedTuple):
    """What the store keeps of one source with one stamp, or of one share of it."""

    stamp: str
    layout: str
    key: str
    """Stands for the source in the keys of stages. It is the digest of the first stamp that had these bytes."""
    position: int
    total: int
    """With `position`, the `Share` that the checksum covers."""
    checksum: int | None
    """None if reading the source would have taken far longer than the job, which used little of it."""


class KnownSources:
    """The notes on all sources that one dataset was ever built from."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def keys_of(self, stamps: dict[Source, Stamp]) -> dict[Source, str]:
        """Return the key of each source. Only those that may equal a noted one under another stamp are read."""
        keys = {source: self._key_by_stamp.get(stamp.digest) for source, stamp in stamps.items()}
        unsure = {
            source: stamps[source]
            for source, key in keys.items()
            if key is None and stamps[source].layout in self._key_by_checksum
        }
        notes = []
        for (source, stamp), checksum in zip(unsure.items(), _read_checksums(unsure), strict=True):
            keys[source] = key = self._key_by_checksum[stamp.layout].get(checksum, stamp.digest)
            notes.append(SourceNote(stamp.digest, stamp.layout, key, *Share(), checksum))
        with suppress(OSError):  # Where the store cannot be written, the next run reads them again.
            self.add(notes)
        return {source: key or stamps[source].digest for source, key in keys.items()}

    def add(self, notes: Sequence[SourceNote]) -> None:
        """Keep these notes for later runs."""
        if notes:
            write_json(self._folder / f"{key_of(notes=notes)}.json", notes, indent=None)

    def is_noted(self, key: str) -> bool:
        return key in self._shares

    def lacks(self, key: str, share: Share) -> bool:
        """Tell whether a job is still to work out this share of the source's checksum."""
        return key not in self._checksums and share not in self._shares.get(key, {})

    def fingerprint(self, sources: Sequence[tuple[str, Stamp]]) -> Fingerprint:
        """Return what a manifest says of these sources, given by key and stamp."""
        contents = sorted(f"{stamp.layout} {self._checksums.get(key, key)}" for key, stamp in sources)
        files, size = sum(stamp.files for _, stamp in sources), sum(stamp.size for _, stamp in sources)
        return Fingerprint(files, size, xxhash.xxh3_128_hexdigest(" ".join(contents).encode()))

    @cached_property
    def _notes(self) -> list[SourceNote]:
        notes: list[SourceNote] = []
        for file in sorted(self._folder.glob("*.json")):
            with suppress(*UNREADABLE):
                notes += list(map(SourceNote._make, json.loads(file.read_bytes())))
        return notes

    @cached_property
    def _key_by_stamp(self) -> dict[str, str]:
        return {note.stamp: note.key for note in self._notes}

    @cached_property
    def _shares(self) -> dict[str, dict[Share, int | None]]:
        """By a source's key, the checksum of each share that is noted."""
        shares: dict[str, dict[Share, int | None]] = defaultdict(dict)
        for note in self._notes:
            shares[note.key][Share(note.position, note.total)] = note.checksum
        return dict(shares)

    @cached_property
    def _checksums(self) -> dict[str, int]:
        """By key, the checksums of the sources whose shares are all there."""
        checksums = {}
        for key, shares in self._shares.items():
            for total in {share.total for share in shares}:
                parts = [part for share, part in shares.items() if share.total == total and part is not None]
                if len(parts) == total:
                    checksums[key] = sum(parts)
        return checksums

    @cached_property
    def _key_by_checksum(self) -> dict[str, dict[int, str]]:
        """By layout, and then by checksum, the key of each source that can be recognized."""
        keys: dict[str, dict[int, str]] = defaultdict(dict)
        for note in self._notes:
            if note.key in self._checksums:
                keys[note.layout][self._checksums[note.key]] = note.key
        return dict(keys)


def _read_checksums(stamps: dict[Source, Stamp]) -> list[int]:
    """Read the sources, and return their checksums in order. Threads share a large one."""
    progress = Progress("comparing touched or copied sources", sum(stamp.size for stamp in stamps.values()))
    checksums, spans = dict.fromkeys(stamps, 0), []
    for source, stamp in stamps.items():
        # Among many small files, threads would only wait for the interpreter.
        total = READING_THREADS if stamp.size > PIECE_BYTES * stamp.files else 1
        spans += [(source, Share(position, total).of(stamp.size)) for position in range(total)]
    parts = ordered_map(lambda item: checksum_of(*item, progress.advance), spans, READING_THREADS)
    for (source, _), part in zip(spans, parts, strict=True):
        checksums[source] += part
    return list(checksums.values())
