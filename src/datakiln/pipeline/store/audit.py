"""Whether what lies on disk is what a plan asks for. Snakemake sees only that a file exists, and its time."""

from dataclasses import dataclass
from pathlib import Path

from datakiln.core.disk import checksum
from datakiln.core.manifest import MANIFEST, FileRecord, NoManifestError, read_manifest
from datakiln.core.stage import Stage
from datakiln.pipeline.plan import Plan, naming
from datakiln.pipeline.store.datasets import DatasetStore, Receipt
from datakiln.pipeline.store.entries import Entry
from datakiln.pipeline.store.seals import Seals


@dataclass(frozen=True)
class Audit:
    """What a run has to do for one dataset."""

    up_to_date: bool
    disturbed: list[str]
    """The published files that are gone, or that hold other bytes than were published."""
    damaged: list[Entry]
    """The entries that have a record and cannot be used."""
    to_run: list[Stage]
    """The stages whose entries are absent or damaged; none if the dataset is up to date."""
    seals: Seals
    """The published files' seals, with those that the audit has renewed."""


def audit(plan: Plan) -> Audit:
    """Compare the store and the result folder with the plan. This writes nothing."""
    store = plan.store
    with naming(plan.name):
        published, seals = store.published(), Seals(store)
        disturbed = _disturbed_files(store, published, seals) if published else []
        files = published.manifest.files if published else {}
        damaged = _entries_with_damaged(store, {files[name] for name in disturbed if name in files})
        selected = published and published.key == plan.receipt_key and store.receipt_file(published.key).exists()
        if selected and not disturbed and all(plan.entry(stage).record() for stage in plan.stages if stage.publishes):
            return Audit(up_to_date=True, disturbed=[], damaged=[], to_run=[], seals=seals)
        to_run = [stage for stage in plan.stages if plan.entry(stage) in damaged or not plan.entry(stage).record()]
        damaged |= {entry for entry in map(plan.entry, to_run) if entry.record_file.exists()}
    return Audit(up_to_date=False, disturbed=disturbed, damaged=list(damaged), to_run=to_run, seals=seals)


def apply_audit(plan: Plan, found: Audit) -> None:
    """Withdraw the records of damaged entries, and keep what the plan and the audit have read for the next run."""
    with naming(plan.name):
        for entry in found.damaged:
            entry.record_file.unlink(missing_ok=True)
    found.seals.save()
    plan.code_keys.save()


def _disturbed_files(store: DatasetStore, published: Receipt, seals: Seals) -> list[str]:
    """Return the names of the published files, the manifest included, that are not as they were published."""
    disturbed = [name for name, file in published.manifest.files.items() if not seals.is_intact(name, file)]
    try:
        return disturbed if read_manifest(store.results) == published.manifest else [MANIFEST, *disturbed]
    except NoManifestError:
        return [MANIFEST, *disturbed]


def _entries_with_damaged(store: DatasetStore, suspects: set[FileRecord]) -> set[Entry]:
    """Return the entries whose copy of one of the `suspects` has other bytes than its record says.

    A published file shares its bytes with every entry that links it, so what happened to it may have hit them.
    """
    checksums: dict[int, str] = {}

    def is_damaged(path: Path, expected: FileRecord) -> bool:
        if (inode := path.stat().st_ino) not in checksums:
            checksums[inode] = checksum(path)
        return checksums[inode] != expected.xxh3_64

    damaged = set()
    for entry in store.entries() if suspects else ():
        files = record.files if (record := entry.record()) else {}
        if any(file in suspects and is_damaged(entry.folder / name, file) for name, file in files.items()):
            damaged.add(entry)
    return damaged
