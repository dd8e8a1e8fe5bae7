"""What the rules ask of the library: file patterns, and the functions behind `input`, `params` and `resources`.

Snakemake shows an exception from any of these with a traceback, so they end the run with the bare message instead.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from datakiln.core.description import REPORT
from datakiln.core.errors import DataError
from datakiln.core.manifest import MANIFEST
from datakiln.core.stage import Cost, Stage
from datakiln.pipeline.borrowed import left_stale
from datakiln.pipeline.config.files import gather_config
from datakiln.pipeline.config.validation import Config, validate_config
from datakiln.pipeline.plan import CHANGED_AFTER_PLANNING, Plan
from datakiln.pipeline.run.commands import publish_command, select_command, stage_command
from datakiln.pipeline.run.console import exit_on_error
from datakiln.pipeline.run.summary import Summary
from datakiln.pipeline.store.audit import withdraw_damage
from datakiln.pipeline.store.entries import LOGS, Failure, Shelf
from datakiln.pipeline.store.frozen import check_frozen, restore_frozen


class Wildcards(Protocol):
    dataset: str
    label: str
    key: str


def make_plans(config: Config) -> dict[str, Plan]:
    """The plan of each dataset that is not frozen. Raises one `DataError` for the problems of all datasets."""
    plans, problems = {}, []
    for name, settings in config.datasets.items():
        try:
            if settings.frozen:
                restore_frozen(config, name)
                check_frozen(config, name)
            else:
                plans[name] = Plan(config, name)
        except DataError as error:
            problems.append(str(error))
    if problems:
        raise DataError("\n".join(problems))
    return plans


def _cancel_scheduler_timers() -> None:
    """Snakemake leaves timers that wake its finished scheduler, and Python would wait a second for them at exit."""
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer) and str(thread.function.__module__).startswith("snakemake.scheduling"):
            thread.cancel()


class Kiln:
    """One run's config and plans.

    Snakemake reruns a job whose params changed, unless they come from a function that takes `output`. The commands
    hold the install's path and all of a dataset's settings, so they take it: keys alone decide what runs.
    """

    @exit_on_error()
    def __init__(self, given: Mapping[str, Any], files: Sequence[str | Path], force: Callable[[str], None]) -> None:
        """`force` makes Snakemake run the job that writes a given file."""
        self.config = validate_config(gather_config([Path(file) for file in files], given))
        self.plans = make_plans(self.config)
        self._force = force
        self._audited: set[str] = set()
        self._summary: Summary | None = None

    def record_pattern(self, rule: str) -> str:
        """A stage's one declared output: the record, which appears together with its files."""
        kind, _, stage = rule.partition("_")
        entry = f"{kind}_{{label,{stage}(-[^/]+)?}}-{{key}}"
        return str(Shelf(self.config.output_dir, "{dataset}").entry(entry).record_file)

    @property
    def receipt_pattern(self) -> str:
        return str(Shelf(self.config.output_dir, "{dataset}").receipt_file("{key}"))

    def log_pattern(self, label: str = "{label}") -> str:
        return str(LOGS / "{dataset}" / f"{label}-{{key}}.log")

    def everything(self, _: object) -> list[str]:
        return [*map(self.receipt, self.plans), *map(self.manifest, self.config.datasets)]

    @exit_on_error()
    def receipt(self, dataset: str) -> str:
        plan = self.plans[dataset]
        receipt = plan.shelf.receipt_file(plan.receipt_key)
        if dataset not in self._audited:
            self._audited.add(dataset)
            withdraw_damage(plan)
        if not receipt.exists():
            # Asked for a published file that exists, Snakemake may not look at what it is made from.
            self._force(self.manifest(dataset))
        return str(receipt)

    @exit_on_error()
    def records(self, dataset: str) -> list[str]:
        plan = self.plans[dataset]
        return [str(plan.entry(stage).record_file) for stage in plan.stages]

    def data_files(self, dataset: str) -> list[str]:
        plan = self.plans[dataset]
        return [str(plan.shelf.results / name) for name in plan.published_names if name != REPORT]

    def reports(self, dataset: str) -> list[str]:
        return [str(self.plans[dataset].shelf.results / REPORT)] if self.config.report else []

    def manifest(self, dataset: str) -> str:
        return str(Shelf(self.config.output_dir, dataset).results / MANIFEST)

    def needs(self, wildcards: Wildcards) -> list[str]:
        plan, stage = self._find(wildcards)
        return [str(plan.entry(need).record_file) for need in stage.needs]

    def stage_command(self, wildcards: Wildcards, output: object) -> list[str]:
        return stage_command(*self._find(wildcards))

    def select_command(self, wildcards: Wildcards, output: object) -> list[str]:
        return select_command(self.plans[wildcards.dataset])

    def publish_command(self, dataset: str) -> list[str]:
        return publish_command(self.plans[dataset])

    def mem_mb(self, wildcards: Wildcards, threads: int, attempt: int) -> int:
        return self._cost(wildcards, threads).mem_mb << (attempt - 1)

    def runtime(self, wildcards: Wildcards, threads: int, attempt: int) -> int:
        return self._cost(wildcards, threads).minutes << (attempt - 1)

    def attempt(self, wildcards: Wildcards, attempt: int) -> int:
        return attempt

    def start(self) -> None:
        LOGS.mkdir(exist_ok=True)  # A scheduler that is told to write there fails the job if it is absent.
        self._summary = Summary([plan.shelf for plan in self.plans.values()])

    def finish(self) -> str:
        """The run's summary, once no job is left."""
        _cancel_scheduler_timers()
        return self._summary.text() if self._summary else ""

    @exit_on_error()
    def fail_if_stale(self) -> None:
        if problems := list(left_stale(self.plans[name] for name in sorted(self._audited))):
            raise DataError("\n".join(problems))

    @exit_on_error()
    def _cost(self, wildcards: Wildcards, threads: int) -> Cost:
        plan, stage = self._find(wildcards)
        return plan.cost(stage, threads)

    @exit_on_error()
    def _find(self, wildcards: Wildcards) -> tuple[Plan, Stage]:
        """A cluster job reads the config anew, so by then its key may name a stage that is not wanted."""
        if wildcards.dataset not in self.plans:
            raise DataError(f"{wildcards.dataset}: {CHANGED_AFTER_PLANNING}")
        plan = self.plans[wildcards.dataset]
        try:
            return plan, plan.stage(wildcards.label, wildcards.key)
        except DataError as error:
            # This reaches only the scheduler's log. The run that submitted the job shows what it finds in the store.
            plan.entry_named(wildcards.label, wildcards.key).note_failure(Failure(str(error), lasting=True))
            raise
