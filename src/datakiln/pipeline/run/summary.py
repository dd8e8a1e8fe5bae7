"""The few lines that end a run: what was published, and then what failed."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from textwrap import indent

from datakiln.core.description import REPORT
from datakiln.core.locations import LOGS
from datakiln.core.manifest import MANIFEST
from datakiln.core.wording import counted, size_text
from datakiln.pipeline.store.datasets import DatasetStore, Receipt
from datakiln.pipeline.store.entries import Entry, Failure

# Hundreds of parts may fail for one reason.
MOST_ERRORS_PER_DATASET = 3


class DatasetOutcome:
    """Made before a dataset's jobs start. It tells what they did from the files that have changed since."""

    def __init__(self, store: DatasetStore, to_make: Sequence[Entry]) -> None:
        self._store, self._to_make = store, to_make
        self._times = self._current_times()

    def published_lines(self) -> Iterator[str]:
        receipt = self._store.published() if self._store.published_file in self._changed() else None
        if receipt and (self._store.results / MANIFEST).exists():
            yield from self._describe(receipt)

    def error_lines(self) -> list[str]:
        failures = [Failure.read(file) for file in self._changed() if file.suffix == ".error"]
        messages = list(dict.fromkeys(failure.message for failure in failures if failure))
        if (hidden := len(messages) - MOST_ERRORS_PER_DATASET) > 0:
            more = f"{self._store.dataset}: {counted(hidden, 'more job')} failed; see {LOGS / self._store.dataset}."
            return [more, *messages[:MOST_ERRORS_PER_DATASET]]
        return messages

    def _current_times(self) -> dict[Path, int]:
        files = [*self._store.folder.glob("*.error"), *self._store.folder.glob(self._store.published_file.name)]
        return {file: file.stat().st_mtime_ns for file in sorted(files)}

    def _changed(self) -> list[Path]:
        return [file for file, time in self._current_times().items() if self._times.get(file) != time]

    def _describe(self, receipt: Receipt) -> Iterator[str]:
        store, files = self._store, receipt.manifest.files
        built = sum(not record.linked for entry in self._to_make if (record := entry.record()))
        yield (
            f"{store.dataset}: {counted(built, 'stage')} built, {len(receipt.entries) - built} reused. "
            f"{counted(len(files), 'file')}, {size_text(sum(file.size for file in files.values()))}, in {store.results}"
        )
        for warning in (*receipt.notices, *receipt.manifest.warnings):
            yield indent(f"warning: {warning}", "  ")
        if REPORT in files:
            yield f"  report: {store.results / REPORT}"


def summary_text(outcomes: Sequence[DatasetOutcome], datasets: int) -> str:
    """Sum up a run that had work for some of the config's `datasets`."""
    lines = [line for outcome in outcomes for line in outcome.published_lines()]
    if lines and datasets > len(outcomes):
        lines.append(f"{counted(datasets - len(outcomes), 'other dataset')} left untouched.")
    return "\n".join([*lines, *(line for outcome in outcomes for line in outcome.error_lines())])
