"""What the rules ask of the library: file patterns, and the functions behind `input`, `params` and `resources`.

Snakemake shows an exception from any of these with a traceback, so they end the run with the bare message instead.
"""

import gc
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from datakiln.core.description import REPORT
from datakiln.core.disk import disable_hdf5_locks
from datakiln.core.errors import DataError
from datakiln.core.locations import LOGS
from datakiln.core.manifest import MANIFEST
from datakiln.core.stage import Cost, Stage
from datakiln.pipeline.config.changes import changed_settings
from datakiln.pipeline.config.files import gather_config
from datakiln.pipeline.config.validation import validate_config
from datakiln.pipeline.plan import Plan
from datakiln.pipeline.plans import check_sources_are_safe, make_plans
from datakiln.pipeline.run.commands import entry_command, fetch_command, publish_command, select_command, stage_command
from datakiln.pipeline.run.console import exit_on_error, skip_final_collection
from datakiln.pipeline.run.job_files import StageJob, read_job_file
from datakiln.pipeline.snakemake import SnakemakeRun
from datakiln.pipeline.store.datasets import DatasetStore
from datakiln.pipeline.store.entries import Entry
from datakiln.pipeline.waiting import Waiting
from datakiln.pipeline.work import RunWork


class Wildcards(Protocol):
    """The wildcards of the rules. Each has some of them."""

    dataset: str
    label: str
    key: str
    file: str


class Wiring:
    """Connects the rules to one run's config and plans.

    A run shows Snakemake only the stages that are going to run, since each job in its graph costs time, and a dataset
    may have hundreds of finished parts. A Snakemake that was started for one job plans nothing, and finds its job file.

    Snakemake reruns a job whose params changed, unless they come from a function that takes `output`. The commands
    hold the install's path, so they take it: keys alone decide what runs.
    """

    @exit_on_error()
    def __init__(self, config: Mapping[str, Any], workflow: object, verbatim: Callable[[str], str]) -> None:
        """`verbatim` is Snakemake's `local`. It marks a path as final, so that no module prefixes it a second time."""
        disable_hdf5_locks()
        skip_final_collection()
        gc.freeze()  # Planning makes many objects, and each collection would go through all of Snakemake's too.
        self._snakemake, self._verbatim = SnakemakeRun(workflow), verbatim
        given = validate_config(gather_config(self._snakemake.config_files, config))
        self._config = replace(given, output_dir=self._snakemake.with_module_prefix(given.output_dir))
        self._waiting = Waiting(self._config, self._snakemake)
        self._plans = {} if self._snakemake.is_spawned else self._first_plans()
        self._planned_late: set[str] = set()
        self._work = RunWork(self._snakemake, len(self._waiting.sources))
        self._commands: dict[Stage, list[str]] = {}
        self._costs: dict[tuple[Stage, int], Cost] = {}
        self.datasets = [name for name, settings in given.datasets.items() if not settings.frozen]

    def record_pattern(self, rule: str) -> str:
        """Return the pattern of a stage's one declared output: the record, which appears together with its files."""
        kind, _, stage = rule.partition("_")
        return self._path(self._store("{dataset}").entry(f"{kind}_{{label,{stage}(-[^/]+)?}}-{{key}}").record_file)

    def receipt_pattern(self) -> str:
        """Return the pattern of the output of the rule `select`."""
        return self._path(self._store("{dataset}").receipt_file("{key}"))

    def log(self, name: str, dataset: str = "{dataset}") -> str:
        """Return the path, or the pattern, of a job's log."""
        return self._path(LOGS / dataset / f"{name}.log")

    def manifests(self, _: object) -> list[str]:
        """Return the input of the rule `all`: every dataset's manifest."""
        return [self.manifest(name) for name in self._config.datasets]

    def manifest(self, dataset: str) -> str:
        """Return the path of the dataset's published manifest."""
        return self._path(self._store(dataset).results / MANIFEST)

    def data_files(self, dataset: str) -> list[str]:
        """Return the paths of the dataset's published files, other than the manifest and the report."""
        store = self._store(dataset)
        if dataset in self._plans:
            names = self._plans[dataset].published_names
        elif (receipt := store.published()) and not changed_settings(receipt.manifest, self._config.datasets[dataset]):
            names = list(receipt.links)
        else:
            names = []
        return [self._path(store.results / name) for name in names if name != REPORT]

    def reports(self, dataset: str) -> list[str]:
        """Return the path of the dataset's report in a list, which is empty under `report: false`."""
        return [self._path(self._store(dataset).results / REPORT)] if self._config.report else []

    @exit_on_error()
    def receipt(self, dataset: str) -> list[str]:
        """Return the input of a dataset's rule `publish_<name>`."""
        if self._snakemake.is_spawned:
            return []
        # Snakemake looks at a job's outputs even while it still waits for a checkpoint.
        self._snakemake.let_replace_read_only(self._store(dataset).results / MANIFEST)
        plan = self._plan_when_fetched(dataset)
        self._work.of(plan)
        return [self._path(plan.store.receipt_file(plan.receipt_key))]

    def fetched_pattern(self) -> str:
        """Return the pattern of the output of the checkpoint `datakiln_fetch`."""
        return self._path(self._store("{dataset}").fetched_file)

    def sources_made_by_rules(self, wildcards: Wildcards) -> list[str]:
        """Return the input of the checkpoint `datakiln_fetch`."""
        return list(map(self._verbatim, self._waiting.made_by_rules[wildcards.dataset]))

    @exit_on_error()
    def fetch_command(self, wildcards: Wildcards, output: object) -> list[str]:
        """Return the command of the checkpoint `datakiln_fetch`."""
        fetches = self._waiting.sources[wildcards.dataset].fetches if self._snakemake.runs_jobs else None
        return self._with_flags(fetch_command(self._store(wildcards.dataset), fetches))

    def unplanned_pattern(self) -> str:
        """Return a pattern for any file in the folders of the datasets that cannot be planned yet."""
        names = "|".join(map(re.escape, sorted(self._waiting.unplannable))) or "/"
        return self._path(self._store(f"{{dataset,{names}}}").results / "{file}")

    @exit_on_error()
    def refuse_unplanned(self, wildcards: Wildcards) -> list[str]:
        """End the run, which asks for a file that only a plan can tell of, unless another rule makes that."""
        store = self._store(wildcards.dataset)
        if self._snakemake.count_rules_for(str(store.results / wildcards.file)) > 1:
            return [self._path(store.folder / "made by another rule")]
        if not self._waiting.checkpoints_before(wildcards.dataset):
            self._plan_when_fetched(wildcards.dataset)  # This says which source is missing.
        raise DataError(
            f"{wildcards.dataset}: the names of its files are known only once its sources are fetched.\n"
            f"Ask for {self.manifest(wildcards.dataset)}, which appears when they all have."
        )

    @exit_on_error()
    def records_to_select(self, wildcards: Wildcards) -> list[str]:
        """Return the input of the rule `select`: the records that it waits for."""
        plan = self._plans[wildcards.dataset]
        if self._snakemake.is_scheduling and not self._work.of(plan).to_select:
            # Snakemake reruns a job whose list of inputs changed, but keeps a file whose inputs cannot be had.
            return [self._path(plan.store.folder / "nothing to select")]
        return self._records_to_wait_for((plan, stage) for stage in plan.stages)

    @exit_on_error()
    def needs(self, wildcards: Wildcards) -> list[str]:
        """Return the input of a stage's rule: the records that it waits for, those of other datasets included."""
        if self._snakemake.is_spawned:
            job: StageJob = read_job_file(self._entry(wildcards).job_file)
            entries = [*(need.entry for need in job.needs), *(file.maker for file in job.borrowed if file.maker)]
            # In a group of jobs, some are yet to be made. A shared file system may also be late to show one.
            return [self._path(entry.record_file) for entry in entries if not entry.record_file.exists()]
        plan, stage = self._find(wildcards)
        makers = [loan.maker for loan in plan.loans(stage) if loan.maker]
        return self._records_to_wait_for([*((plan, need) for need in stage.needs), *makers])

    @exit_on_error()
    def stage_command(self, wildcards: Wildcards, output: object) -> list[str]:
        """Return the command of a stage's job. The run that submits the job also writes its job file."""
        if self._snakemake.is_spawned or not self._snakemake.runs_jobs:
            return entry_command(self._entry(wildcards))
        plan, stage = self._find(wildcards)
        if stage not in self._commands:
            self._commands[stage] = stage_command(plan, stage, is_forced=stage in self._work.of(plan).forced)
        return self._with_flags(self._commands[stage])

    @exit_on_error()
    def select_command(self, wildcards: Wildcards, output: object) -> list[str]:
        """Return the command of the rule `select`."""
        plan = self._plans[wildcards.dataset]
        return self._with_flags(select_command(plan, write=self._snakemake.runs_jobs and self._work.of(plan).to_select))

    def publish_command(self, dataset: str) -> list[str]:
        """Return the command of a dataset's rule `publish_<name>`."""
        return self._with_flags(publish_command(self._plans[dataset])) if dataset in self._plans else []

    def mem_mb(self, wildcards: Wildcards, threads: int, attempt: int) -> int:
        """Return the memory to ask for, in MB, which doubles with each retry."""
        return self._cost(wildcards, threads).mem_mb * int(2 ** (attempt - 1))

    def runtime(self, wildcards: Wildcards, threads: int, attempt: int) -> int:
        """Return the time to ask for, in minutes, which doubles with each retry."""
        return self._cost(wildcards, threads).minutes * int(2 ** (attempt - 1))

    def attempt(self, wildcards: Wildcards, attempt: int) -> int:
        """Return the attempt's number, from 1. A shell command can learn it only through a resource."""
        return attempt

    def summary(self) -> str:
        """Return the lines that end the run, unless the compact log is going to print them."""
        return "" if self._work.display else self._work.summary()

    def _first_plans(self) -> dict[str, Plan]:
        """Plan the datasets whose sources are at hand. If one has a problem, those that lack a file are told of too."""
        waiting = self._waiting

        def all_but(left_out: set[str]) -> dict[str, Plan]:
            return make_plans(
                self._config, {name: own for name, own in waiting.sources.items() if name not in left_out}
            )

        try:
            return all_but(waiting.unplannable)
        except DataError:
            if waiting.unplannable == waiting.unfetched:
                raise
            return all_but(waiting.unfetched)

    def _plan_when_fetched(self, dataset: str) -> Plan:
        """Return a dataset's plan. Until its checkpoints have run, this raises what tells Snakemake to ask again."""
        awaited = self._waiting.checkpoints_before(dataset)
        for name in awaited:
            if work := self._waiting.announce(name):
                self._work.expect_fetch(self._store(name), work)
            self._snakemake.await_checkpoint(self._store(name).fetched_file, name)
        for name in {dataset, *awaited} - self._planned_late if awaited else ():
            self._plans.pop(name, None)
            self._planned_late.add(name)
        if dataset not in self._plans and not awaited:  # No rule makes what it lacks. Others may be in the same plight.
            lacking = (name for name in self._waiting.unplannable if not self._waiting.checkpoints_before(name))
            make_plans(self._config, {name: self._waiting.sources[name] for name in lacking})
        if dataset not in self._plans:
            check_sources_are_safe(Plan(self._config, dataset, self._plans), self._plans.values())
        return self._plans[dataset]

    def _path(self, path: Path) -> str:
        return self._verbatim(str(path))

    def _store(self, dataset: str) -> DatasetStore:
        return DatasetStore(self._config.output_dir, dataset)

    def _entry(self, wildcards: Wildcards) -> Entry:
        store = self._store(wildcards.dataset)
        if self._snakemake.is_spawned:  # By now, the config may give the dataset another kind, or none.
            found = store.folder.glob(f"*_{wildcards.label}-{wildcards.key}.job")
            return store.entry(next(found, Path(f"{wildcards.label}-{wildcards.key}.job")).stem)
        plan, stage = self._find(wildcards)
        return plan.entry(stage)

    def _with_flags(self, command: list[str]) -> list[str]:
        return [*command, "--quiet"] if self._work.display else command

    def _records_to_wait_for(self, stages: Iterable[tuple[Plan, Stage]]) -> list[str]:
        """Return the records of those stages that will run, or of all for a command such as `--dag`."""
        shows_all = not self._snakemake.is_scheduling
        waited_for = [plan.entry(stage) for plan, stage in stages if shows_all or stage in self._work.of(plan).to_run]
        return [self._path(entry.record_file) for entry in dict.fromkeys(waited_for)]

    @exit_on_error()
    def _cost(self, wildcards: Wildcards, threads: int) -> Cost:
        """Return a job's cost. Snakemake asks for every waiting job whenever it starts one, so a final one is kept."""
        if self._snakemake.is_spawned:
            return Cost()  # The cluster has granted what the submitting run asked for.
        plan, stage = self._find(wildcards)
        if (stage, threads) in self._costs:
            return self._costs[stage, threads]
        is_final = all(plan.entry(need).record_file.exists() for need in stage.needs)
        cost = plan.cost(stage, threads)
        return self._costs.setdefault((stage, threads), cost) if is_final else cost

    def _find(self, wildcards: Wildcards) -> tuple[Plan, Stage]:
        plan = self._plans.get(wildcards.dataset)
        if plan and (stage := plan.by_label.get(wildcards.label)) and plan.key(stage) == wildcards.key:
            return plan, stage
        raise DataError(f"{wildcards.dataset}: the config has no such stage.\nName a published file as the target.")
