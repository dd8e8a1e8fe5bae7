"""The work that one run has to do for each dataset, and what must be in place around its jobs."""

import atexit
import sys
from contextlib import ExitStack, chdir
from dataclasses import dataclass
from pathlib import Path

from datakiln.core.locations import LOGS
from datakiln.core.manifest import MANIFEST
from datakiln.core.stage import Stage
from datakiln.pipeline.plan import Plan, naming
from datakiln.pipeline.run.display import ProgressDisplay
from datakiln.pipeline.run.liveness import showing_life
from datakiln.pipeline.run.summary import DatasetOutcome, summary_text
from datakiln.pipeline.snakemake import SnakemakeRun, cancel_scheduler_timers
from datakiln.pipeline.store.audit import apply_audit, audit
from datakiln.pipeline.store.datasets import DatasetStore
from datakiln.pipeline.store.entries import Failure
from datakiln.pipeline.store.seals import Seals


@dataclass(frozen=True)
class DatasetWork:
    """What a run has to do for one dataset."""

    to_run: frozenset[Stage]
    forced: frozenset[Stage]
    """Those of them that the user asked to have computed again."""
    to_select: bool
    """Whether a version is to be selected and published. If not, the dataset is up to date."""


class RunWork:
    """Audits each dataset when Snakemake first asks for it, so that a run for one dataset leaves the others alone."""

    def __init__(self, snakemake: SnakemakeRun, datasets: int) -> None:
        self._snakemake, self._datasets, self._folder = snakemake, datasets, Path.cwd()
        self._work: dict[str, DatasetWork] = {}
        self._outcomes: list[DatasetOutcome] = []
        self._fetch_errors: list[Path] = []
        self.display: ProgressDisplay | None = None
        self._is_summed_up = False
        # Snakemake's `onsuccess` and `onerror` do not run where the workflow is a module.
        self._at_exit = ExitStack()
        self._at_exit.callback(self._sum_up_for_a_module)
        atexit.register(self._at_exit.close)

    def of(self, plan: Plan) -> DatasetWork:
        """Return the dataset's work. The first call audits it, and forces the jobs that Snakemake would skip."""
        if plan.name not in self._work:
            self._work[plan.name] = self._find_work(plan)
        return self._work[plan.name]

    def expect_fetch(self, store: DatasetStore, work: str) -> None:
        """Get ready for a dataset's checkpoint, whose `work` is a phrase such as "download 2 files"."""
        if self._snakemake.runs_jobs and (display := self._shown()):
            self._fetch_errors.append(store.fetched_file.with_suffix(".error"))
            display.expect_job(store.dataset, "datakiln_fetch", work)

    def summary(self) -> str:
        """Return the lines that end the run, once no job is left."""
        self._is_summed_up = True
        cancel_scheduler_timers()
        with chdir(self._folder):  # Under `--directory`, Snakemake may have left it.
            failures = [failure.message for failure in map(Failure.read, self._fetch_errors) if failure]
            return "\n".join(filter(None, [summary_text(self._outcomes, self._datasets - len(failures)), *failures]))

    def _sum_up_for_a_module(self) -> None:
        """Print the summary, which holds the warnings, if neither the compact log nor a handler has asked for it."""
        if self._outcomes and not self.display and not self._is_summed_up and (text := self.summary()):
            print(text, file=sys.stderr)

    def _find_work(self, plan: Plan) -> DatasetWork:
        snakemake, store, found = self._snakemake, plan.store, audit(plan)
        receipt = store.receipt_file(plan.receipt_key)
        forced = {stage for stage in plan.stages if snakemake.is_forced(plan.entry(stage).record_file)}
        to_select = not found.up_to_date or bool(forced) or snakemake.is_forced(receipt)
        to_run = {*found.to_run, *forced}
        if to_select and found.up_to_date:
            to_run |= {stage for stage in plan.stages if not plan.entry(stage).record()}
        if to_select:
            # Snakemake takes a file that exists for done, unless its own triggers, which miss much, say otherwise.
            for file in (receipt, store.results / MANIFEST, *(entry.record_file for entry in found.damaged)):
                snakemake.force(file)
        if snakemake.runs_jobs:
            apply_audit(plan, found)
            self._at_exit.callback(_follow_touch, DatasetStore(store.output_dir.absolute(), plan.name), _time_of(store))
            if to_select:
                self._begin(plan, [stage for stage in plan.stages if stage in to_run])
        return DatasetWork(frozenset(to_run), frozenset(forced), to_select)

    def _begin(self, plan: Plan, to_run: list[Stage]) -> None:
        """Get ready for the dataset's jobs: the log folder, a sign of life, and its rows of progress."""
        LOGS.mkdir(exist_ok=True)  # A scheduler that is told to write there fails the job if it is absent.
        with naming(plan.name):
            self._at_exit.enter_context(showing_life(plan.store))
        self._outcomes.append(DatasetOutcome(plan, to_run))
        if display := self._shown():
            display.expect(plan, to_run)

    def _shown(self) -> ProgressDisplay | None:
        """Return the display, if the compact log is in use."""
        if log := self._snakemake.compact_log():
            self.display = ProgressDisplay(log.stream)
            log.follow(self.display, self.summary)
        return self.display


def _time_of(store: DatasetStore) -> int | None:
    """Return when the dataset was last published."""
    return store.published_file.stat().st_mtime_ns if store.published_file.exists() else None


def _follow_touch(store: DatasetStore, published_before: int | None) -> None:
    """Seal a newly published version again. Snakemake touches it, which would make the next run read it all."""
    if _time_of(store) != published_before:
        Seals(store).follow_touch()
