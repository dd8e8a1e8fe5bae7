"""One dataset's part of the store.

<output_dir>/.store/<dataset>/
    <kind>_<label>-<key>/    an entry: a stage's files, its record, and the list of source files that it read
    <entry>.job              what the job that makes the entry is to do
    <entry>.error            why that job last failed
    <entry>.*.partial/       an entry that is being written, or was when its job died
    receipt-<key>.json       the version that is to be published
    published.json           the receipt that was last published
    seals.json               how each published file looked when it was last known to be intact
    fetched                  the output of the checkpoint `datakiln_fetch`
    sources/                 the checksum of each source that was read
    planning/                what the kind's planner keeps between runs
    *.alive                  the sign of life of a run or a job
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from datakiln.core.disk import write_json
from datakiln.core.locations import PUBLISHED, STORE
from datakiln.core.manifest import Manifest, NoManifestError, read_manifest
from datakiln.pipeline.store.entries import UNREADABLE, Entry


@dataclass(frozen=True)
class Receipt:
    """One complete version of a dataset: its entries, and which of their files are published under which names."""

    key: str
    entries: list[str]
    links: dict[str, str]
    """From a published name to `<entry>/<file>`."""
    manifest: Manifest
    notices: list[str] = field(default_factory=list)
    """What the user should hear of the way that was cleared for it, such as a file that was renamed."""

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Return the receipt in a file, or None if the file is absent or damaged."""
        try:
            content = json.loads(path.read_bytes())
            return cls(**{**content, "manifest": Manifest.from_json(content["manifest"])})
        except UNREADABLE:
            return None

    def write(self, path: Path) -> None:
        write_json(path, asdict(self))


@dataclass(frozen=True)
class DatasetStore:
    """The paths of one dataset's part of the store, and of the folder that it is published to."""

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
        return self.folder / PUBLISHED

    @property
    def planning_folder(self) -> Path:
        return self.folder / "planning"

    @property
    def sources_folder(self) -> Path:
        return self.folder / "sources"

    @property
    def fetched_file(self) -> Path:
        return self.folder / "fetched"

    def entry(self, name: str) -> Entry:
        return Entry(self.folder / name)

    def entries(self, start: str = "") -> list[Entry]:
        """Return the entries whose names begin with `start`, finished or not."""
        return [Entry(path) for path in sorted(self.folder.glob(f"{start}*" + "[0-9a-f]" * 16))]

    def receipt_file(self, key: str) -> Path:
        return self.folder / f"receipt-{key}.json"

    def published(self) -> Receipt | None:
        """Return the receipt that was last published, if there is one."""
        return Receipt.read(self.published_file)

    def published_names(self) -> frozenset[str]:
        """Return the names of the files that were last published, by the manifest or else by the store."""
        try:
            return frozenset(read_manifest(self.results).files)
        except NoManifestError:
            receipt = self.published()
            return frozenset(receipt.links if receipt else ())


def stores_in(output_dir: Path) -> list[DatasetStore]:
    """Return every dataset that has something in the store, whether or not a config still lists it."""
    return [DatasetStore(output_dir, folder.name) for folder in sorted((output_dir / STORE).glob("[!.]*/"))]
