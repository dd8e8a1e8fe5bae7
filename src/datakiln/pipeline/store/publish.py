"""From the store to the result folder, in two steps: select a version, then publish it.

Snakemake deletes a rule's outputs before it runs the rule. So all that must look at the result folder as it was
happens in the first step, which has none of its files as outputs.
"""

import itertools
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from datakiln.core.disk import link_or_copy, make_read_only, remove_partials, sync, write_json
from datakiln.core.errors import DataError
from datakiln.core.manifest import MANIFEST, Manifest, NoManifestError, read_manifest
from datakiln.core.progress import logger
from datakiln.pipeline.store.datasets import DatasetStore, Receipt
from datakiln.pipeline.store.known_sources import KnownSources, Stamp
from datakiln.pipeline.store.seals import Seals


@dataclass(frozen=True)
class PlannedVersion:
    """All that planning knows of a dataset's next version. The stages' records add the rest."""

    key: str
    entries: list[str]
    links: dict[str, str]
    """From a published name to `<entry>/<file>`."""
    settings: dict[str, Any]
    sources: dict[str, list[tuple[str, Stamp]]]
    """By their name in the manifest, the keys and stamps of the sources."""
    warnings: list[str]
    format_version: int


def select(store: DatasetStore, version: PlannedVersion) -> None:
    """Write the version's receipt in place of any other, and move users' files out of its way."""
    records = {name: store.entry(name).whole_record() for name in version.entries}
    stored = {f"{entry}/{name}": file for entry, record in records.items() for name, file in record.files.items()}
    warnings = [*version.warnings, *(text for record in records.values() for text in record.warnings)]
    known = KnownSources(store.sources_folder)
    manifest = Manifest(
        dataset=store.dataset,
        kind=version.settings["kind"],
        settings=version.settings,
        sources={name: known.fingerprint(sources) for name, sources in version.sources.items()},
        files={name: stored[link] for name, link in sorted(version.links.items())},
        warnings=list(dict.fromkeys(warnings)),
        format_version=version.format_version,
    )
    receipt = Receipt(version.key, version.entries, version.links, manifest)
    notices = [_set_aside(path) for path in list(_files_in_the_way(store, receipt)) if os.path.lexists(path)]
    for earlier in store.folder.glob(store.receipt_file("*").name):
        earlier.unlink()
    replace(receipt, notices=notices).write(store.receipt_file(version.key))
    for job_file in store.folder.glob("*.job"):
        if job_file.stem in records or job_file.stem == store.receipt_file(version.key).stem:
            job_file.unlink(missing_ok=True)


def publish(store: DatasetStore, receipt_file: Path) -> None:
    """Give the selected files their stable names. The manifest goes first and comes last, so no mix has one."""
    receipt, seals = Receipt.read(receipt_file), Seals(store, after_audit=True)
    if receipt is None:
        raise DataError(f"{receipt_file} was removed during the run.\nRun `snakemake` again.")
    (store.results / MANIFEST).unlink(missing_ok=True)
    earlier_files = earlier.manifest.files if (earlier := store.published()) else {}
    for folder in {(store.results / name).parent for name in (MANIFEST, *receipt.links, *earlier_files)}:
        remove_partials(folder)
    for name, file in earlier_files.items():
        if name not in receipt.links and not (store.results / name).is_symlink() and seals.is_intact(name, file):
            _remove(store.results, name)
    receipt.write(store.published_file)
    for name, link in receipt.links.items():
        link_or_copy(store.folder / link, store.results / name)
        make_read_only(store.results / name)
        with suppress(PermissionError):  # Snakemake touches only the files that it knew of when the run began.
            os.utime(store.results / name)
    sync(store.results)
    seals.seal_all(receipt.manifest.files)
    write_json(store.results / MANIFEST, receipt.manifest.to_json())
    make_read_only(store.results / MANIFEST)


def _files_in_the_way(store: DatasetStore, receipt: Receipt) -> Iterator[Path]:
    """Yield the paths that the receipt needs, unless they hold what datakiln published there or is about to."""
    earlier, seals = store.published(), Seals(store, after_audit=True)
    try:
        manifest = read_manifest(store.results)
    except NoManifestError:
        yield store.results / MANIFEST
    else:
        if earlier is None:
            # The store was deleted, so the manifest alone tells which files are ours.
            earlier = Receipt("", [], {}, manifest)
            earlier.write(store.published_file)
    versions = [version.manifest.files for version in (earlier, receipt) if version]
    for name, link in receipt.links.items():
        path = store.results / name
        if path.is_symlink():
            yield path
        elif not any(name in files and seals.is_intact(name, files[name]) for files in versions):
            if path.exists() and path.samefile(store.folder / link):
                raise DataError(f"{path} was written to during the run.\nRun `snakemake` again to rebuild it.")
            yield path


def _set_aside(path: Path) -> str:
    """Rename a file to `<name>.kept`, and return what the user is told of it."""
    names = (path.with_name(f"{path.name}.kept{number or ''}") for number in itertools.count())
    kept = path.rename(next(name for name in names if not os.path.lexists(name)))
    notice = f"{path} is not as datakiln wrote it, so it was kept as {kept.name}."
    logger.warning("warning: %s", notice)
    return notice


def _remove(results: Path, name: str) -> None:
    """Remove a published file, and the folders that this leaves empty."""
    (results / name).unlink()
    for folder in Path(name).parents[:-1]:
        with suppress(OSError):
            (results / folder).rmdir()
