"""The few lines that end a run: what was published, and then what failed."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from textwrap import indent

from datakiln.core.description import REPORT
from datakiln.core.locations import LOGS
from datakiln.core.manifest import MANIFEST
from datakiln.core.stage import Stage
from datakiln.core.wording import counted, size_text
from datakiln.pipeline.plan import Plan
from datakiln.pipeline.store.datasets import Receipt
from datakiln.pipeline.store.entries import Failure

# Hundreds of parts may fail for one reason.
MOST_ERRORS_PER_DATASET = 3


class DatasetOutcome:
    """What a run did for one dataset. It is made before the jobs start, and goes by the files that change after."""

    def __init__(self, plan: Plan, to_run: Sequence[Stage]) -> None:
        self._plan, self._store, self._to_run = plan, plan.store, to_run
        self._times = self._current_times()

    def published_lines(self) -> Iterator[str]:
        """Yield the lines on the version that this run published, if it did."""
        receipt = self._store.published() if self._store.published_file in self._changed() else None
        if receipt and (self._store.results / MANIFEST).exists():
            yield from self._describe(receipt)

    def error_lines(self) -> list[str]:
        """Return the messages of the jobs that failed, after the dataset's warnings, which often give the cause."""
        failures = [Failure.read(file) for file in self._changed() if file.suffix == ".error"]
        messages = list(dict.fromkeys(failure.message for failure in failures if failure))
        if (hidden := len(messages) - MOST_ERRORS_PER_DATASET) > 0:
            more = f"{self._store.dataset}: {counted(hidden, 'more job')} failed; see {LOGS / self._store.dataset}."
            messages = [more, *messages[:MOST_ERRORS_PER_DATASET]]
        return [*self._warning_lines(), *messages] if messages else []

    def _warning_lines(self) -> list[str]:
        """Return the warnings of planning and of the stages that are finished."""
        records = filter(None, (self._plan.entry(stage).record() for stage in self._plan.stages))
        warnings = dict.fromkeys([*self._plan.warnings, *(text for record in records for text in record.warnings)])
        return [f"{self._store.dataset}: warning: {warning}" for warning in warnings]

    def _current_times(self) -> dict[Path, int]:
        files = [*self._store.folder.glob("*.error"), *self._store.folder.glob(self._store.published_file.name)]
        return {file: file.stat().st_mtime_ns for file in sorted(files)}

    def _changed(self) -> list[Path]:
        return [file for file, time in self._current_times().items() if self._times.get(file) != time]

    def _describe(self, receipt: Receipt) -> Iterator[str]:
        store, files = self._store, receipt.manifest.files
        built = sum(not record.linked for stage in self._to_run if (record := self._plan.entry(stage).record()))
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
