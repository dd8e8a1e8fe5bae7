"""Taking files from entries that the store has already, in place of computing them again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from datakiln.core.disk import checksum, link_or_copy
from datakiln.core.sources import Source
from datakiln.pipeline.run.job_files import BorrowedFile, StageJob
from datakiln.pipeline.store.entries import SOURCE_LIST, Entry, StageRecord
from datakiln.pipeline.store.keys import key_of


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


class EarlierFiles:
    """Links files that earlier jobs of the same rule and code made into the folder of this job."""

    def __init__(self, job: StageJob, source_keys: Mapping[Source, str], out: Path) -> None:
        self._job, self._source_keys, self._out = job, source_keys, out

    def link_made_from(self, source: Source, names: Sequence[str]) -> bool:
        """Link the files of these names from an entry that had this source, and return whether one has them all."""
        return self._link(self._by_source.get(self._source_keys[source], []), names)

    def link_made_by_part(self, names: Sequence[str]) -> bool:
        """Link the files of these names from an entry of the same part, and return whether one has them all."""
        return self._link(self._of_part, names)

    def _link(self, candidates: Sequence[tuple[Entry, StageRecord]], names: Sequence[str]) -> bool:
        for entry, record in candidates:
            if record.files.keys() >= set(names) and all(
                checksum(entry.folder / name) == record.files[name].xxh3_64 for name in names
            ):
                for name in names:
                    link_or_copy(entry.folder / name, self._out / name)
                return True
        return False

    @cached_property
    def _by_source(self) -> dict[str, list[tuple[Entry, StageRecord]]]:
        found: dict[str, list[tuple[Entry, StageRecord]]] = {}
        for entry, record in self._of_same_code(f"{self._job.rule}-"):
            for key in record.source_keys:
                found.setdefault(key, []).append((entry, record))
        return found

    @cached_property
    def _of_part(self) -> list[tuple[Entry, StageRecord]]:
        return self._of_same_code(self._job.entry.name.rpartition("-")[0] + "-")

    def _of_same_code(self, prefix: str) -> list[tuple[Entry, StageRecord]]:
        """Return the entries whose names begin so, unless the user has forced this job to compute."""
        entries = [] if self._job.is_forced else self._job.store.entries(prefix)
        return [
            (entry, record) for entry in entries if (record := entry.record()) and record.code == self._job.code_key
        ]


def _checksum_of(file: BorrowedFile) -> str | None:
    if file.maker is None:
        return file.checksum
    return file.maker.whole_record().files[file.path.relative_to(file.maker.folder).as_posix()].xxh3_64
