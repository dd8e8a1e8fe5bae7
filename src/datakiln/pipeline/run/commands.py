"""The command line of each job, and the job file that it names. Rules add threads, log and attempt."""

import pickle
import sys
from collections.abc import Sequence

from datakiln.core.locations import SCRIPTS
from datakiln.core.stage import Stage
from datakiln.pipeline.fetch.sources import Fetch
from datakiln.pipeline.plan import Loan, Plan, naming
from datakiln.pipeline.run.job_files import BorrowedFile, ExpectedSource, NeededEntry, StageJob, write_job_file
from datakiln.pipeline.store.datasets import DatasetStore
from datakiln.pipeline.store.entries import Entry
from datakiln.pipeline.store.publish import PlannedVersion


def entry_command(entry: Entry) -> list[str]:
    """Return the command that makes an entry, once its job file is written."""
    return _command("run_stage", entry.job_file)


def stage_command(plan: Plan, stage: Stage, *, is_forced: bool = False) -> list[str]:
    """Write the stage's job file, and return the command that runs it."""
    with naming(plan.name):
        write_job_file(plan.entry(stage).job_file, _stage_job(plan, stage, is_forced))
    plan.code_keys.save()
    return entry_command(plan.entry(stage))


def fetch_command(store: DatasetStore, fetches: Sequence[Fetch] | None) -> list[str]:
    """Return the command that downloads and unpacks a dataset's sources. If they are given, write its job file."""
    job_file = store.fetched_file.with_suffix(".job")
    if fetches is not None:
        with naming(store.dataset):
            write_job_file(job_file, fetches)
    return _command("fetch_sources", job_file)


def select_command(plan: Plan, *, write: bool = True) -> list[str]:
    """Write the job file that describes the dataset's next version, and return the command that selects it."""
    job_file = plan.store.receipt_file(plan.receipt_key).with_suffix(".job")
    if write:
        entries, sources = [plan.entry(stage).name for stage in plan.stages], plan.source_groups
        version = PlannedVersion(
            plan.receipt_key, entries, plan.links, plan.resolved_settings, sources, plan.warnings, plan.format_version
        )
        with naming(plan.name):
            write_job_file(job_file, version)
    return _command("select_version", job_file)


def publish_command(plan: Plan) -> list[str]:
    """Return the command that publishes the version that was selected."""
    return _command("publish_version", plan.store.receipt_file(plan.receipt_key))


def _command(script: str, file: object) -> list[str]:
    return [sys.executable, str(SCRIPTS / f"{script}.py"), f"--file={file}"]


def _stage_job(plan: Plan, stage: Stage, is_forced: bool) -> StageJob:
    return StageJob(
        store=plan.store,
        entry=plan.entry(stage),
        rule=plan.script(stage).stem,
        split=stage.split,
        libraries=stage.libraries,
        modules=stage.modules,
        checksums_sources=stage.checksums_sources,
        code_key=plan.code_key(stage),
        recipe_key=plan.recipe_key(stage),
        needs=tuple(
            NeededEntry(plan.entry(need), stage.reads.get(need.label, ("*",)), dict(need.publishes))
            for need in stage.needs
        ),
        borrowed=tuple(map(_borrowed_file, plan.loans(stage))),
        sources=tuple(
            ExpectedSource(plan.stamps[source], plan.source_keys[source], plan.share_to_checksum(stage, source))
            for source in stage.sources
        ),
        published_files=tuple(stage.publishes.values()),
        is_forced=is_forced,
        options_and_sources=pickle.dumps((stage.options, stage.sources)),
    )


def _borrowed_file(loan: Loan) -> BorrowedFile:
    if loan.maker is None:
        return BorrowedFile(loan.path, None, loan.key)
    lender, stage = loan.maker
    return BorrowedFile(loan.path, lender.entry(stage), None)
