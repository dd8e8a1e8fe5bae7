"""From the store to the result folder, in two steps: select a version, then publish it.

Snakemake deletes a rule's outputs before it runs the rule. So all that must look at the result folder as it was
happens in the first step, which has none of its files as outputs.
"""

import argparse
import itertools
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from datakiln.core.disk import checksum, replacing, require_space, sync
from datakiln.core.errors import DataError
from datakiln.core.manifest import MANIFEST, Manifest, NoManifestError, read_manifest
from datakiln.core.progress import logger
from datakiln.pipeline.run.console import failure_text, logging_to
from datakiln.pipeline.store.entries import Receipt, Shelf, write_json


def select(
    shelf: Shelf,
    key: str,
    entries: Sequence[str],
    links: Mapping[str, str],
    settings: dict[str, Any],
    warnings: Sequence[str],
) -> None:
    """Write the receipt for these entries in place of any other, and move users' files out of the way."""
    records = {name: shelf.entry(name).whole_record() for name in entries}
    stored = {f"{entry}/{name}": file for entry, record in records.items() for name, file in record.files.items()}
    manifest = Manifest(
        dataset=shelf.dataset,
        kind=settings["kind"],
        settings=settings,
        sources={name: source for record in records.values() for name, source in record.sources.items()},
        files={name: stored[link] for name, link in sorted(links.items())},
        warnings=list(dict.fromkeys([*warnings, *(text for record in records.values() for text in record.warnings)])),
        format_version=max(record.format_version for record in records.values()),
    )
    receipt = Receipt(key, list(entries), dict(links), manifest)
    _clear_the_way(shelf, receipt)
    for earlier in shelf.folder.glob(shelf.receipt_file("*").name):
        earlier.unlink()
    write_json(shelf.receipt_file(key), asdict(receipt))


def publish(shelf: Shelf, key: str) -> None:
    """Give the selected files their stable names. The manifest goes first and comes last, so no mix has one."""
    receipt = Receipt.read(shelf.receipt_file(key))
    if receipt is None:
        raise DataError(f"{shelf.receipt_file(key)} was removed during the run.\nRun `snakemake` again.")
    (shelf.results / MANIFEST).unlink(missing_ok=True)
    if earlier := shelf.published():
        for name in earlier.manifest.files.keys() - receipt.links.keys():
            if holds(shelf, earlier, name):
                _remove(shelf.results, name)
    write_json(shelf.published_file, asdict(receipt))
    for name, link in receipt.links.items():
        link_file(shelf.folder / link, shelf.results / name)
    sync(shelf.results)
    write_json(shelf.results / MANIFEST, receipt.manifest.to_json())


@contextmanager
def running_step(parser: argparse.ArgumentParser) -> Iterator[tuple[Shelf, argparse.Namespace]]:
    """The frame of both steps' scripts: parse the command line, and turn a failure into a message."""
    parser.add_argument("--output-dir", type=Path, required=True)
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--key", required=True)
    parser.add_argument("--log", type=Path, required=True)
    arguments = parser.parse_args()
    with logging_to(arguments.log, arguments.dataset):
        try:
            yield Shelf(arguments.output_dir, arguments.dataset), arguments
        except Exception as error:
            sys.exit(failure_text(error, arguments.dataset, arguments.log))


def _clear_the_way(shelf: Shelf, receipt: Receipt) -> None:
    earlier = shelf.published()
    try:
        manifest = read_manifest(shelf.results)
    except NoManifestError:
        _set_aside(shelf.results / MANIFEST)
    else:
        if earlier is None:
            # The store was deleted, so the manifest alone tells which files are ours.
            earlier = Receipt("", [], {}, manifest)
            write_json(shelf.published_file, asdict(earlier))
    for name in receipt.links:
        if not (earlier and holds(shelf, earlier, name)) and not holds(shelf, receipt, name):
            _set_aside(shelf.results / name)


def holds(shelf: Shelf, receipt: Receipt, name: str) -> bool:
    """Whether the result folder's file of that name is the one that `receipt` put there."""
    path, expected = shelf.results / name, receipt.manifest.files.get(name)
    if expected is None or path.is_symlink() or not path.is_file():
        return False
    with suppress(KeyError, FileNotFoundError):
        if path.samefile(shelf.folder / receipt.links[name]):
            return True
    return path.stat().st_size == expected.size and checksum(path) == expected.xxh3_64


def _set_aside(path: Path) -> None:
    if os.path.lexists(path):
        names = (path.with_name(f"{path.name}.kept{number or ''}") for number in itertools.count())
        kept = path.rename(next(name for name in names if not os.path.lexists(name)))
        logger.warning("warning: %s is not as datakiln wrote it, so it was kept as %s.", path, kept.name)


def _remove(results: Path, name: str) -> None:
    (results / name).unlink()
    for folder in Path(name).parents[:-1]:
        with suppress(OSError):
            (results / folder).rmdir()


def link_file(stored: Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    try:
        path.hardlink_to(stored)
    except OSError:
        require_space(path.parent, stored.stat().st_size)
        with replacing(path) as partial:
            shutil.copyfile(stored, partial)
    # Every file's time then lies between those of the published receipt and of the manifest, until someone edits it.
    os.utime(path)
