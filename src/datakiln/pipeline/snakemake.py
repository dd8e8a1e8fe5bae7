"""The one module that reaches into Snakemake: what kind of run this is, what it forces, and where it logs."""

import sys
import threading
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any, Protocol, TextIO

from datakiln.core.errors import DataError
from datakiln.pipeline.run.display import ProgressDisplay


class CompactLog(Protocol):
    """The handler of the logger plugin `datakiln`, which shows a `ProgressDisplay` in place of Snakemake's lines."""

    stream: TextIO

    def follow(self, display: ProgressDisplay, summary: Callable[[], str]) -> None:
        """Report jobs to `display` from here on, and print `summary()` at the end."""


class SnakemakeRun:
    """Answers questions about the Snakemake process that reads the workflow. `workflow` is the Snakefile's global."""

    def __init__(self, workflow: object) -> None:
        self._workflow = workflow
        # A module that is handed a config must not take the parent's config files for its own.
        own_config = self._get("modifier.skip_configfile")
        self.config_files = [] if own_config else [Path(file) for file in self._get("overwrite_configfiles")]
        self.is_spawned = not self._get("is_main_process")
        """Whether another Snakemake started this one to run one job, as on a cluster's node."""

    def with_module_prefix(self, folder: Path) -> Path:
        """Apply the `prefix:` or `replace_prefix:` of the module statement that is being read, if there is one."""
        return Path(self._get("modifier.path_modifier.replace_prefix")(f"{folder}/"))

    @property
    def is_scheduling(self) -> bool:
        """Whether this is a run or a dry run, and not a command such as `--dag` or `--report`."""
        return self._get("executor_plugin") is not None

    @property
    def runs_jobs(self) -> bool:
        """Whether the commands of jobs are really going to be run."""
        return self.is_scheduling and not self._get("dryrun") and not self._get("touch")

    def is_forced(self, file: Path) -> bool:
        """Tell whether the job that writes this file is forced, as by `--forcerun` or `--forceall`."""
        name = str(file)
        return name in self._get("dag.forcefiles") or any(
            rule.is_producer(name) for rule in self._get("dag.forcerules")
        )

    def count_rules_for(self, file: str) -> int:
        """Return how many rules have this file among their outputs."""
        return sum(rule.is_producer(file) for rule in self._get("rules"))

    def await_checkpoint(self, output: Path, dataset: str) -> None:
        """In an input function, have Snakemake run the dataset's checkpoint that writes `output`, and ask again."""
        [rule] = (rule for rule in self._get("rules") if rule.is_checkpoint and rule.is_producer(str(output)))
        sys.modules["snakemake.checkpoints"].Checkpoint(rule, self._get("globals")["checkpoints"]).get(dataset=dataset)

    def force(self, file: Path) -> None:
        """Make the job that writes this file run, whatever Snakemake's own triggers say."""
        self._get("dag.forcefiles").add(str(file))

    def let_replace_read_only(self, file: Path) -> None:
        """Let the job that writes this file replace its read-only outputs, which Snakemake takes for protected."""
        _outputs_of_unprotected_jobs().add(str(file))

    def compact_log(self) -> CompactLog | None:
        """Return the plugin's handler, if it is in use, shows progress, and follows no other import of the workflow."""
        handlers = self._get("logger_manager.get_log_handlers")()
        return next((handler for handler in handlers if getattr(handler, "awaits_datakiln", False)), None)

    def _get(self, attribute: str) -> Any:
        try:
            return attrgetter(attribute)(self._workflow)
        except AttributeError:
            raise DataError(
                f"This release of Snakemake has no `workflow.{attribute}`, which datakiln relies on.\n"
                "Upgrade datakiln, or install a release that it was tested with: pip install 'snakemake==9.27.*'"
            ) from None


@cache
def _outputs_of_unprotected_jobs() -> set[str]:
    """Exempt from Snakemake's check each job that writes a file of the returned set.

    The check comes before the first job, so to pass it the files would have to be writable for the whole run.
    """
    job_class, outputs = sys.modules["snakemake.jobs"].Job, set[str]()
    check = job_class.check_protected_output

    async def check_unless_exempt(job: Any) -> None:
        if outputs.isdisjoint(map(str, job.output)):
            await check(job)

    job_class.check_protected_output = check_unless_exempt
    return outputs


def cancel_scheduler_timers() -> None:
    """Snakemake leaves timers that wake its finished scheduler. Cancelling them ends each run up to 1 s sooner."""
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer) and str(thread.function.__module__).startswith("snakemake.scheduling"):
            thread.cancel()
