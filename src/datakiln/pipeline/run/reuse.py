"""Taking files from entries that the store has already, in place of computing them again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from datakiln.core.disk import checksum, link_or_copy
from datakiln.core.errors import collected_warnings, warn
from datakiln.core.keys import ValueKeys, key_of
from datakiln.core.sources import Source
from datakiln.pipeline.run.job_files import BorrowedFile, StageJob
from datakiln.pipeline.store.entries import SOURCE_LIST, Entry, StageRecord


def content_key(job: StageJob, records: Sequence[StageRecord]) -> str:
    """Return a key for the job's recipe and the bytes that it reads. `records` are those of its needs, in order."""
    inputs = []
    for need, record in zip(job.needs, records, strict=True):
        read = {
            name: file for name, file in record.files.items() if any(fnmatchcase(name, glob) for glob in need.reads)
        }
        if read:
            inputs.append((need.entry.label, read))
    # A report also shows the warnings of the stages, and the names of their files.
    shown = [[record.warnings for record in records], [need.publishes for need in job.needs]] if job.is_report else []
    return key_of(recipe=job.recipe_key, inputs=inputs, borrowed=list(map(_checksum_of, job.borrowed)), shown=shown)


def link_equal_entry(job: StageJob, key: str) -> bool:
    """If a stored entry has this content key, make the job's entry from links to its files, and return True."""
    if job.is_forced or not (job.needs or job.borrowed):
        return False
    for other in job.store.entries(job.entry.name.rpartition("-")[0] + "-"):  # The same stage under any key.
        if other != job.entry and (record := other.record()) and record.content_key == key:
            with job.entry.drafting() as draft:
                for name in filter(lambda name: (other.folder / name).exists(), [SOURCE_LIST, *record.files]):
                    link_or_copy(other.folder / name, draft / name)
                job.entry.commit(draft, replace(record, needs=[need.entry.name for need in job.needs], linked=True))
            return True
    return False


class Pieces:
    """The pieces of one job's work, each of which an earlier job of the same rule and code may have done."""

    def __init__(self, job: StageJob, source_keys: Mapping[Source, str], out: Path) -> None:
        self._job, self._source_keys, self._out = job, source_keys, out
        self._keys = ValueKeys()
        self.made: dict[str, list[str]] = {}
        """The warnings of each piece that the job's folder holds, by the piece's key."""

    def link_or_make(
        self, names: Sequence[str], make: Callable[[], object], *, made_from: Sequence[Source], recipe: object = None
    ) -> None:
        """Do what `datakiln.core.reuse.Reuse` describes."""
        sources = [self._source_keys[source] for source in made_from]
        key = self._keys.of([self._job.code_key, list(names), sources, recipe])
        warnings = self._link(key, names)
        if warnings is None:
            with collected_warnings() as raised:
                make()
            warnings = sorted(raised)
        self.made[key] = warnings
        for message in warnings:
            warn(message)

    def _link(self, key: str, names: Sequence[str]) -> list[str] | None:
        """Link the piece's files from an entry that has them intact, and return its warnings; or else return None."""
        for entry, record in self._earlier.get(key, []):
            if all(checksum(entry.folder / name) == record.files[name].xxh3_64 for name in names):
                for name in names:
                    link_or_copy(entry.folder / name, self._out / name)
                return record.pieces[key]
        return None

    @cached_property
    def _earlier(self) -> dict[str, list[tuple[Entry, StageRecord]]]:
        """The entries that hold each piece. There are none if the user has forced this job to compute."""
        holders: dict[str, list[tuple[Entry, StageRecord]]] = {}
        for entry in [] if self._job.is_forced else self._job.store.entries(f"{self._job.rule}-"):
            if record := entry.record():
                for key in record.pieces:
                    holders.setdefault(key, []).append((entry, record))
        return holders


def _checksum_of(file: BorrowedFile) -> str | None:
    if file.maker is None:
        return file.checksum
    return file.maker.whole_record().files[file.path.relative_to(file.maker.folder).as_posix()].xxh3_64
