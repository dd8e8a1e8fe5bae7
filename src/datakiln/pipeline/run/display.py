"""What a run shows while it lasts: a row for each group of parts, and one for the rest of each dataset's stages."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, TextIO

from datakiln.core.stage import Stage
from datakiln.core.wording import counted, printable, size_text
from datakiln.pipeline.plan import Plan
from datakiln.pipeline.run.console import latest_progress
from datakiln.pipeline.run.phrases import product_phrases

if TYPE_CHECKING:
    from rich.live import Live

# How often the rows that are not complete are shown again.
TERMINAL_SECONDS = 0.5
LOG_FILE_SECONDS = 60


@dataclass
class _Row:
    """One line of progress, which stands for several jobs of one dataset."""

    dataset: str
    title: str
    unit: str | None
    """What one of its jobs is called, if they are parts."""
    source_bytes: dict[str, int]
    """The bytes of source files that each of its jobs reads, by the job's label."""
    running: dict[str, Path] = field(default_factory=dict)
    """The logs of the jobs that have started and not ended, by label."""
    done: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)
    start: float | None = None
    end: float = 0

    @property
    def is_complete(self) -> bool:
        return len(self.done) == len(self.source_bytes)

    def description(self, complete: bool = False) -> str:
        """Return the row without its dataset and its time, as it is or as it will be when it is complete."""
        total = len(self.source_bytes)
        done = self.source_bytes.keys() if complete else self.done
        if self.unit is None:
            return self.title if len(done) == total else f"{self.title}  {len(done)}/{total}"
        size = sum(self.source_bytes[label] for label in done)
        return f"{self.title}  {len(done)}/{counted(total, self.unit)}  {size_text(size) if size else ''}"


class ProgressDisplay:
    """Prints each row once it is complete. The others are redrawn on a terminal, and printed now and then elsewhere.

    Any thread may call its methods.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._folder = stream, Path.cwd()
        self._rows: list[_Row] = []
        self._row_of_job: dict[tuple[str, str], _Row] = {}
        self._widths = (0, 0)
        self._lock, self._closed = threading.RLock(), threading.Event()
        self._live: Live | None = None
        self._refresher: threading.Thread | None = None

    def expect(self, plan: Plan, stages: Sequence[Stage]) -> None:
        """Add the rows for the stages of one dataset that are going to run."""
        groups: dict[str | None, list[Stage]] = {}
        for stage in stages:
            groups.setdefault(f"{stage.name} {stage.part.group}" if stage.part else None, []).append(stage)
        for title, members in groups.items():
            sizes = {job.label: sum(plan.stamps[source].size for source in job.sources) for job in members}
            unit = members[0].part.unit if members[0].part else None
            self._add(_Row(plan.name, title or ", ".join(product_phrases(members, article="")), unit, sizes))

    def expect_job(self, dataset: str, label: str, title: str) -> None:
        """Add a row for one job that is no stage."""
        self._add(_Row(dataset, printable(title), None, {label: 0}))

    def _add(self, row: _Row) -> None:
        with self._lock:
            self._rows.append(row)
            self._row_of_job |= {(row.dataset, label): row for label in row.source_bytes}
            widths = len(row.dataset), len(row.description(complete=True))
            self._widths = max(self._widths[0], widths[0]), max(self._widths[1], widths[1])

    def job_started(self, dataset: str, label: str, log: str) -> None:
        """Note that the job of this stage has started, and where it logs."""
        with self._lock:
            if row := self._row_of_job.get((dataset, label)):
                row.running[label] = self._folder / log
                row.failed.discard(label)
                row.start = row.start or monotonic()
                self._start_refreshing()

    def job_ended(self, dataset: str, label: str, *, failed: bool) -> None:
        """Note that the job of this stage has ended, and print its row if that is now complete."""
        with self._lock:
            if (row := self._row_of_job.get((dataset, label))) and row.running.pop(label, None):
                (row.failed if failed else row.done).add(label)
                row.end = monotonic()
                if row.is_complete:
                    self._redraw()
                    self.print(self._text(row))

    def print(self, text: str) -> None:
        """Print above the rows that are being redrawn."""
        with self._lock:
            if self._live:
                self._live.console.out(text, highlight=False)
            else:
                print(text, file=self._stream, flush=True)

    def close(self) -> None:
        """Stop redrawing, and print the rows that were begun and not completed."""
        with self._lock:
            self._closed.set()
            if self._live:
                self._live.stop()
                self._live = None
            for row in self._open_rows():
                row.end = monotonic() if row.running else row.end
                row.running.clear()
                self.print(self._text(row))

    def _open_rows(self) -> list[_Row]:
        return [row for row in self._rows if row.start and not row.is_complete]

    def _text(self, row: _Row) -> str:
        minutes, seconds = divmod(round((monotonic() if row.running else row.end) - (row.start or 0)), 60)
        notes = [f"{len(row.failed)} failed"] if row.failed else []
        if row.running:
            label, log = next(iter(row.running.items()))
            if progress := latest_progress(log):
                notes.append(f"{label}: {progress}")
        columns = row.dataset.ljust(self._widths[0]), row.description().ljust(self._widths[1])
        return "  ".join([*columns, f"{minutes}:{seconds:02}", *notes])

    def _start_refreshing(self) -> None:
        if self._refresher:
            return
        if self._stream.isatty():
            from rich.console import Console  # It takes 50 ms to import, which a run without a terminal is spared.
            from rich.live import Live

            console = Console(file=self._stream)
            self._live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
            self._live.start()
        self._refresher = threading.Thread(target=self._keep_refreshing, daemon=True)
        self._refresher.start()

    def _keep_refreshing(self) -> None:
        while not self._closed.wait(TERMINAL_SECONDS if self._live else LOG_FILE_SECONDS):
            with self._lock:
                if self._live:
                    self._redraw()
                    continue
                for row in self._open_rows():
                    if row.running:
                        self.print(self._text(row))

    def _redraw(self) -> None:
        if self._live:
            from rich.text import Text

            lines = "\n".join(map(self._text, self._open_rows()))
            self._live.update(Text(lines, no_wrap=True, overflow="ellipsis"), refresh=True)
