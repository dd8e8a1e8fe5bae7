"""Whether what lies on disk is what a plan asks for. Snakemake sees only that a file exists, and its time."""

from dataclasses import dataclass

from datakiln.core.disk import checksum
from datakiln.core.manifest import MANIFEST, NoManifestError, read_manifest
from datakiln.core.stage import Stage
from datakiln.pipeline.plan import Plan, naming
from datakiln.pipeline.store.entries import Entry, Receipt, Shelf


@dataclass(frozen=True)
class Audit:
    up_to_date: bool
    disturbed: list[str]
    """Published files that are gone, or were written to after they were published."""
    damaged: list[Entry]
    """Entries that have a record and cannot be used."""
    to_run: list[Stage]


def audit(plan: Plan) -> Audit:
    """Reads no data, but for the stored originals of published files that were disturbed."""
    shelf, published = plan.shelf, plan.shelf.published()
    with naming(plan.name):
        disturbed = _disturbed_files(shelf, published) if published else []
        damaged = _damaged_originals(shelf, published, disturbed) if published else []
        entries = {stage: plan.entry(stage) for stage in plan.stages}
        damaged += [entry for entry in entries.values() if entry.record_file.exists() and not entry.record()]
    if published and published.key == plan.receipt_key and not disturbed and shelf.receipt_file(published.key).exists():
        return Audit(True, [], damaged, [])
    to_run: list[Stage] = []
    for stage, entry in entries.items():
        if entry in damaged or not entry.record_file.exists() or any(need in to_run for need in stage.needs):
            to_run.append(stage)
    return Audit(False, disturbed, damaged, to_run)


def withdraw_damage(plan: Plan) -> None:
    """Remove the records and the receipt that do not hold, so that Snakemake makes them again."""
    if plan.shelf.is_locked():
        return
    found = audit(plan)
    with naming(plan.name):
        for entry in found.damaged:
            entry.record_file.unlink(missing_ok=True)
        if not found.up_to_date:
            plan.shelf.receipt_file(plan.receipt_key).unlink(missing_ok=True)


def _disturbed_files(shelf: Shelf, published: Receipt) -> list[str]:
    try:
        if read_manifest(shelf.results) != published.manifest:
            return [MANIFEST, *published.links]
    except NoManifestError:
        return [MANIFEST, *published.links]
    earliest, latest = (path.stat().st_mtime_ns for path in (shelf.published_file, shelf.results / MANIFEST))

    def untouched(name: str, size: int) -> bool:
        try:
            status = (shelf.results / name).stat()
        except (FileNotFoundError, NotADirectoryError):
            return False
        return status.st_size == size and earliest <= status.st_mtime_ns <= latest

    return [name for name, file in published.manifest.files.items() if not untouched(name, file.size)]


def _damaged_originals(shelf: Shelf, published: Receipt, disturbed: list[str]) -> list[Entry]:
    """A published file shares its bytes with the store, so what happened to it may have happened there."""
    damaged = []
    for link in {published.links[name] for name in disturbed if name in published.links}:
        entry_name, _, file = link.partition("/")
        entry = shelf.entry(entry_name)
        record = entry.record()
        if record and checksum(entry.folder / file) != record.files[file].xxh3_64:
            damaged.append(entry)
    return damaged
