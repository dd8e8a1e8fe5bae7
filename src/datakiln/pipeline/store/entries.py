"""An entry of the store: the folder that holds what one stage wrote under one key."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from datakiln.core.disk import sync, write_json
from datakiln.core.errors import DataError
from datakiln.core.locations import RECORD
from datakiln.core.manifest import FileRecord

# The paths of the source files that the stage read, one JSON string on each line.
SOURCE_LIST = ".sources.gz"

# What reading one of the store's JSON files raises if it is absent or damaged.
UNREADABLE = (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, AttributeError)


@dataclass(frozen=True)
class StageRecord:
    """What a finished stage made, and from what. An entry without one counts as absent."""

    code: str
    """The key of the stage's code."""
    needs: list[str]
    """The names of the entries that it read."""
    files: dict[str, FileRecord]
    warnings: list[str]
    pieces: dict[str, list[str]] = field(default_factory=dict)
    """By the key of each piece of work that `Job.reuse` can take from it, the warnings that the piece raised."""
    source_keys: list[str] = field(default_factory=list)
    """The key of each source that it read."""
    recipe_key: str = ""
    """A hash of the stage's recipe: its code, its options and its sources."""
    content_key: str = ""
    """A hash of the recipe and of the bytes of the other stages' files that it read."""
    linked: bool = False
    """Whether its files were taken from another entry with that content key, and so were not computed."""


# A record with other keys stays readable, since `clean` learns from it whether the entry may be an only copy.
_RECORD_KEYS = {key.name for key in fields(StageRecord)}


@dataclass(frozen=True)
class Failure:
    """Why a job failed, kept for the run that started it, which may be on another machine."""

    message: str
    lasting: bool
    """Whether the fault lies in the data, so that a retry would only fail again."""

    @classmethod
    def read(cls, path: Path) -> "Failure | None":
        """Return the failure in a file, or None if the file is absent or damaged."""
        try:
            return cls(**json.loads(path.read_bytes()))
        except UNREADABLE:
            return None

    def write(self, path: Path) -> None:
        write_json(path, asdict(self))


@dataclass(frozen=True)
class Entry:
    """A folder named `<kind>_<label>-<key>`, which need not exist."""

    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def label(self) -> str:
        """The label of its stage, such as `cube-train`."""
        return self.name.partition("_")[2].rpartition("-")[0]

    @property
    def record_file(self) -> Path:
        return self.folder / RECORD

    @property
    def job_file(self) -> Path:
        return self.folder.with_name(f"{self.name}.job")

    def record(self) -> StageRecord | None:
        """Return the record, provided that it can be read and each file that it lists is there at its full size."""
        try:
            content = json.loads(self.record_file.read_bytes())
            content["files"] = {name: FileRecord(**file) for name, file in content["files"].items()}
            record = StageRecord(**{key: content[key] for key in content.keys() & _RECORD_KEYS})
            whole = all(os.stat(f"{self.folder}/{name}").st_size == file.size for name, file in record.files.items())
        except UNREADABLE:
            return None
        return record if whole else None

    def whole_record(self) -> StageRecord:
        """Return the record of an entry that was there when the run was planned, or was built since."""
        if record := self.record():
            return record
        raise DataError(f"{self.folder} was removed or damaged during the run.\nRun `snakemake` again to rebuild it.")

    @contextmanager
    def drafting(self) -> Iterator[Path]:
        """Yield an empty folder to write the entry in. It is removed afterwards, unless it was committed."""
        for abandoned in self.folder.parent.glob(f"{self.name}.*.partial"):
            self._discard(abandoned)
        draft = self._partial_name()
        draft.mkdir(parents=True)
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def commit(self, draft: Path, record: StageRecord) -> None:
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
        return self.folder.with_name(f"{self.name}.{os.urandom(4).hex()}.partial")
