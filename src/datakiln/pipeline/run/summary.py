"""The few lines that end a run."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from textwrap import indent

from datakiln.core.description import REPORT
from datakiln.core.locations import RECORD
from datakiln.core.manifest import MANIFEST
from datakiln.core.wording import counted, size_text
from datakiln.pipeline.store.entries import Receipt, Shelf


class Summary:
    """Made when a run starts. It tells what the run did from the files that have changed since."""

    def __init__(self, shelves: Sequence[Shelf]) -> None:
        self._shelves = shelves
        self._times = {file: file.stat().st_mtime_ns for shelf in shelves for file in _bookkeeping(shelf)}

    def text(self) -> str:
        published: list[str] = []
        failures, untouched = [], 0
        for shelf in self._shelves:
            new = {file for file in _bookkeeping(shelf) if self._times.get(file) != file.stat().st_mtime_ns}
            if shelf.published_file in new and (shelf.results / MANIFEST).exists() and (receipt := shelf.published()):
                published += _published_lines(shelf, receipt, new)
            failed = [shelf.entry(file.stem).failure() for file in sorted(new) if file.suffix == ".error"]
            failures += [failure.message for failure in failed if failure]
            untouched += not new
        if untouched and published:
            published.append(f"{counted(untouched, 'other dataset')} left untouched.")
        return "\n".join(["", *published, *dict.fromkeys(failures), ""])


def _bookkeeping(shelf: Shelf) -> list[Path]:
    patterns = (f"*/{RECORD}", "*.error", shelf.published_file.name)
    return [file for pattern in patterns for file in shelf.folder.glob(pattern)]


def _published_lines(shelf: Shelf, receipt: Receipt, new: set[Path]) -> Iterator[str]:
    built = sum(shelf.entry(name).record_file in new for name in receipt.entries)
    files = receipt.manifest.files
    yield (
        f"{shelf.dataset}: {counted(built, 'stage')} built, {len(receipt.entries) - built} reused. "
        f"{counted(len(files), 'file')}, {size_text(sum(file.size for file in files.values()))}, in {shelf.results}"
    )
    if REPORT in files:
        yield f"  report: {shelf.results / REPORT}"
    for warning in receipt.manifest.warnings:
        yield indent(f"warning: {warning}", "  ")
