"""The store: one folder, an entry, for each stage that ever ran, named by its key.

<output_dir>/.store/<dataset>/
    <kind>_<label>-<key>/    an entry: the stage's files, its record, and the list of source files that it read
    <entry>.error            why the stage last failed
    <entry>.*.partial/       an entry that is being written, or was when its job died
    receipt-<key>.json       what is to be published
    published.json           the receipt that was last published
"""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from datakiln.core.disk import replacing, sync
from datakiln.core.errors import DataError
from datakiln.core.locations import RECORD, STORE
from datakiln.core.manifest import FORMAT_VERSION, FileRecord, Fingerprint, Manifest

SOURCE_LIST = ".sources.gz"
LOGS = Path("logs")
SNAKEMAKE_STATE = Path(".snakemake")

_UNREADABLE = (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, AttributeError)


@dataclass(frozen=True)
class Record:
    """What a finished stage made, and from what. An entry without one counts as absent."""

    code: str
    needs: list[str]
    sources: dict[str, Fingerprint]
    files: dict[str, FileRecord]
    warnings: list[str]
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True)
class Failure:
    message: str
    lasting: bool
    """Whether the fault lies in the data, so that a retry would only fail again."""


@dataclass(frozen=True)
class Entry:
    folder: Path

    @property
    def label(self) -> str:
        return self.folder.name.partition("_")[2].rpartition("-")[0]

    @property
    def key(self) -> str:
        return self.folder.name.rpartition("-")[2]

    @property
    def record_file(self) -> Path:
        return self.folder / RECORD

    @property
    def error_file(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.error")

    def record(self) -> Record | None:
        """None unless the record can be read, and each file that it lists is there at its full size."""
        try:
            content = json.loads(self.record_file.read_bytes())
            content["sources"] = {name: Fingerprint(**each) for name, each in content["sources"].items()}
            content["files"] = {name: FileRecord(**each) for name, each in content["files"].items()}
            record = Record(**content)
            whole = all((self.folder / name).stat().st_size == file.size for name, file in record.files.items())
        except _UNREADABLE:
            return None
        return record if whole else None

    def whole_record(self) -> Record:
        """The record of an entry that was there when the run was planned."""
        if record := self.record():
            return record
        raise DataError(f"{self.folder} was removed or damaged during the run.\nRun `snakemake` again to rebuild it.")

    def failure(self) -> Failure | None:
        try:
            return Failure(**json.loads(self.error_file.read_bytes()))
        except _UNREADABLE:
            return None

    def note_failure(self, failure: Failure) -> None:
        with suppress(OSError):  # The failure may be a full disk.
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            write_json(self.error_file, asdict(failure))

    @contextmanager
    def drafting(self) -> Iterator[Path]:
        """Yield an empty folder to write the entry in. It is removed afterwards, unless it was committed."""
        for abandoned in self.folder.parent.glob(f"{self.folder.name}.*.partial"):
            self._discard(abandoned)
        draft = self._partial_name()
        draft.mkdir(parents=True)
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def commit(self, draft: Path, record: Record) -> None:
        """Make `draft`, whose files are on disk already, the entry."""
        write_json(draft / RECORD, asdict(record))
        sync(draft)
        self._discard(self.folder)
        draft.rename(self.folder)
        sync(self.folder.parent)

    def _discard(self, folder: Path) -> None:
        # Rename first: a job that outlived its run then cannot commit a half-removed folder.
        with suppress(FileNotFoundError):
            shutil.rmtree(folder.rename(self._partial_name()), ignore_errors=True)

    def _partial_name(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.{os.urandom(4).hex()}.partial")


@dataclass(frozen=True)
class Receipt:
    """One complete version of a dataset."""

    key: str
    entries: list[str]
    links: dict[str, str]
    """From a published name to `<entry>/<file>`."""
    manifest: Manifest

    @classmethod
    def read(cls, path: Path) -> Self | None:
        try:
            content = json.loads(path.read_bytes())
            return cls(**{**content, "manifest": Manifest.from_json(content["manifest"])})
        except _UNREADABLE:
            return None


@dataclass(frozen=True)
class Shelf:
    """One dataset's part of the store, and the folder that it publishes to."""

    output_dir: Path
    dataset: str

    @property
    def folder(self) -> Path:
        return self.output_dir / STORE / self.dataset

    @property
    def results(self) -> Path:
        return self.output_dir / self.dataset

    @property
    def published_file(self) -> Path:
        return self.folder / "published.json"

    def entry(self, name: str) -> Entry:
        return Entry(self.folder / name)

    def receipt_file(self, key: str) -> Path:
        return self.folder / f"receipt-{key}.json"

    def published(self) -> Receipt | None:
        return Receipt.read(self.published_file)

    def is_locked(self) -> bool:
        """Whether a Snakemake run in the working directory holds this dataset, or died holding it."""
        for lock in (SNAKEMAKE_STATE / "locks").glob("*.lock"):
            with suppress(FileNotFoundError):
                if os.fsencode(f"{STORE}/{self.dataset}/") in lock.read_bytes():
                    return True
        return False


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n", encoding="ascii")


def shelves_in(output_dir: Path) -> list[Shelf]:
    """Every dataset that has something in the store, whether or not a config still lists it."""
    return [Shelf(output_dir, folder.name) for folder in sorted((output_dir / STORE).glob("*/"))]
