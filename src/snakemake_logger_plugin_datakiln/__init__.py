"""Snakemake's logger plugin `datakiln`: a few rows of progress and a summary, in place of a block for each job.

profiles/default turns it on. Snakemake imports every installed plugin at each start, so this one imports nothing of
datakiln, and is handed its display by the workflow.
"""

import logging
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

if TYPE_CHECKING:
    from datakiln.pipeline.run.display import ProgressDisplay

# Snakemake's lines that have no event of their own are told apart by their first words.
_OPENING_LINES = ("Workflow has started", "Assuming unrestricted shared filesystem", "Building DAG of jobs")
_INTERRUPTION = "Terminating processes"
_NEWS = (_INTERRUPTION, "Nothing to be done", "Will exit after", "Waiting at most")
_ECHOES_OF_A_FAILURE = ("Exiting because a job execution failed", "At least one job did not complete successfully")
_JOB_SCRIPTS = ("fetch_sources.py", "run_stage.py", "select_version.py", "publish_version.py")

MOST_SILENT_FAILURES = 3

_TOO_DEEP = "A file given with `--configfile` is nested too deeply to be read.\nA config may be nested 20 deep."


@dataclass
class _StartedJob:
    """One of datakiln's jobs, as Snakemake's events describe it."""

    dataset: str
    label: str
    log: str
    error_file: Path
    """Where the job notes why it failed. The summary shows that."""
    failure: str | None = None
    """If its last attempt failed, what the executor said of that, which may be nothing."""


class LogHandler(LogHandlerBase):
    """Shows a run as rows of progress and a summary.

    In a dry run, and under `--verbose`, `-p` and the like, it passes everything on as Snakemake words it.
    """

    writes_to_stream = True
    writes_to_file = has_filter = has_formatter = needs_rulegraph = False

    def __post_init__(self) -> None:
        asked = self.common_settings
        self.stream = sys.stdout if asked.stdout else sys.stderr
        wants_detail = asked.verbose or asked.printshellcmds or asked.debug_dag or asked.show_failed_logs
        self._is_compact = not (wants_detail or asked.dryrun or asked.quiet)
        self._display: ProgressDisplay | None = None
        self._summary: Callable[[], str] = lambda: ""
        self._folder = Path()
        self._jobs: dict[int, _StartedJob] = {}
        self._errors: list[str] = []
        self._is_interrupted = False

    @property
    def awaits_datakiln(self) -> bool:
        """Whether the workflow should call `follow`."""
        return self._is_compact and self._display is None

    def follow(self, display: "ProgressDisplay", summary: Callable[[], str]) -> None:
        """Report jobs to `display` from here on, and print `summary()` at the end."""
        self._display, self._summary, self._folder = display, summary, Path.cwd()

    def emit(self, record: logging.LogRecord) -> None:
        """Show one of Snakemake's records, or keep it for the end, or drop it."""
        fields = vars(record)
        if fields.get("exception") == "RecursionError" and "load_configfile" in record.getMessage():
            self._print(_TOO_DEEP)
        elif self._display:
            self._show_compactly(self._display, record)
        elif not (self._is_compact and record.getMessage().startswith(_OPENING_LINES)):
            gap = "\n" if fields.get("event") == LogEvent.JOB_INFO else ""
            self._print(gap + self.format(record))

    def close(self) -> None:
        """Print the summary, and the errors last."""
        if display := self._display:
            self._display = None
            display.close()
            for text in (self._summary(), *self._silent_failures(), *dict.fromkeys(self._errors)):
                self._print(text)
        super().close()

    def _show_compactly(self, display: "ProgressDisplay", record: logging.LogRecord) -> None:
        """Report jobs to the display, keep errors for the end, and print only what else concerns a user."""
        fields, message = vars(record), record.getMessage()
        event, job_id = fields.get("event"), fields.get("jobid", fields.get("job_id", -1))
        self._is_interrupted |= message.startswith(_INTERRUPTION)
        if event == LogEvent.JOB_INFO:
            self._job_started(display, job_id, fields)
        elif event in (LogEvent.JOB_FINISHED, LogEvent.JOB_ERROR) and job_id in self._jobs:
            job = self._jobs[job_id]
            job.failure = (fields["rule_msg"] or "") if event == LogEvent.JOB_ERROR else None
            display.job_ended(job.dataset, job.label, failed=job.failure is not None)
        elif record.levelno >= logging.ERROR:
            if not any(words in message for words in (*_ECHOES_OF_A_FAILURE, *_JOB_SCRIPTS)):
                self._errors.append(self.format(record))
        elif record.levelno >= logging.WARNING or message.startswith(_NEWS) or not _is_from_snakemake(record):
            self._print(self.format(record))

    def _job_started(self, display: "ProgressDisplay", job_id: int, fields: dict[str, Any]) -> None:
        if not any(script in (fields["shellcmd"] or "") for script in _JOB_SCRIPTS):
            if fields["output"]:  # It is a rule of the user's own.
                self._print(f"{fields['rule_name']}: {', '.join(fields['output'])}")
            return
        [log] = fields["log"]
        label = fields["wildcards"].get("label", fields["rule_name"])
        [file] = (
            word.removeprefix("--file=") for word in shlex.split(fields["shellcmd"]) if word.startswith("--file=")
        )
        job = self._jobs[job_id] = _StartedJob(Path(log).parent.name, label, log, Path(file).with_suffix(".error"))
        display.job_started(job.dataset, job.label, job.log)

    def _silent_failures(self) -> list[str]:
        """Describe the first few jobs that failed without saying why: they were killed, or never started."""
        failed = [] if self._is_interrupted else [job for job in self._jobs.values() if job.failure is not None]
        silent = [job for job in failed if not (self._folder / job.error_file).exists()]
        return list(filter(None, map(self._describe_silent, silent)))[:MOST_SILENT_FAILURES]

    def _describe_silent(self, job: _StartedJob) -> str:
        if job.failure:
            return f"{job.dataset}: the job {job.label} failed.\n{job.failure.strip()}"
        with suppress(OSError):
            if b" ERROR " in (self._folder / job.log).read_bytes():
                return ""  # It could not write to the store, so it has printed its message itself.
        return (
            f"{job.dataset}: the job {job.label} ended without a message. It may have run out of memory or time.\n"
            "Run again, with more of either or fewer jobs at once. `--verbose` shows what Snakemake knows."
        )

    def _print(self, text: str) -> None:
        if text.strip() in ("", "None"):  # A record that is only an event has None for its message.
            return
        with suppress(BrokenPipeError):
            if self._display:
                self._display.print(text)
            else:
                print(text, file=self.stream, flush=True)


def _is_from_snakemake(record: logging.LogRecord) -> bool:
    """Tell Snakemake's and its plugins' lines from those that a Snakefile logs."""
    path = Path(record.pathname)
    return path.suffix == ".py" and any(part.startswith("snakemake") for part in path.parts)
