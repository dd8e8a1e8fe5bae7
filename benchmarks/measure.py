"""Timing, peak memory and the table that every benchmark prints."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datakiln
from datakiln.core.locations import BUNDLE
from datakiln.pipeline.config.validation import validate_config
from datakiln.pipeline.plan import Plan
from datakiln.pipeline.run.commands import stage_command

BASELINES = Path(__file__).with_name("baselines")

# A child's peak starts at that of the process it was forked from, so a small process starts the one that is measured.
_LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=sys.stderr).pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mb: float = 0.0
    """Resident memory of the largest process."""
    cpu_seconds: float = 0.0
    asked_mb: int = 0
    """For a stage: the memory that its rule asks of a cluster."""

    @property
    def on_cpu(self) -> "Run":
        return Run(self.cpu_seconds)

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s" + (f", {self.peak_mb:,.0f} MB" if self.peak_mb else "")


def run(command: Sequence[object], cwd: Path | None = None) -> Run:
    """Run a command to its end, interpreter start included."""
    done = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)], cwd=cwd, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return Run(*map(float, done.stdout.split()))


def timed(work: Callable[[], object]) -> Run:
    start, cpu_start = time.perf_counter(), time.process_time()
    work()
    return Run(time.perf_counter() - start, cpu_seconds=time.process_time() - cpu_start)


def medians(contenders: Mapping[Any, Callable[[], Run]], rounds: int = 3) -> dict[Any, Run]:
    """Run the contenders in turn, `rounds` times, so that a slow spell of the machine hits them alike."""
    runs: dict[Any, list[Run]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            os.sync()
            runs[name].append(contender())
    return {name: median(each) for name, each in runs.items()}


def median(runs: Sequence[Run]) -> Run:
    return Run(
        statistics.median(each.seconds for each in runs),
        statistics.median(each.peak_mb for each in runs),
        statistics.median(each.cpu_seconds for each in runs),
        runs[0].asked_mb,
    )


def scratch() -> tempfile.TemporaryDirectory[str]:
    """A folder for a benchmark's data, under `$TMPDIR`, which must be on a real disk."""
    return tempfile.TemporaryDirectory(prefix="datakiln-bench-")


def run_snakemake(folder: Path, datasets: Mapping[str, Any], *, report: bool = True) -> Run:
    """The whole `snakemake --cores 16` in `folder`, from nothing."""
    for made in ("results", ".snakemake"):
        shutil.rmtree(folder / made, ignore_errors=True)
    os.sync()
    (folder / "config.json").write_text(json.dumps({"report": report, "datasets": datasets}, default=str))
    return rerun_snakemake(folder)


def rerun_snakemake(folder: Path) -> Run:
    """The same command again, with the default profile that a working folder has."""
    workflow = ["--snakefile", datakiln.SNAKEFILE, "--workflow-profile", BUNDLE / "profiles" / "default"]
    return run([sys.executable, "-m", "snakemake", *workflow, "--configfile", "config.json", "--cores", 16], cwd=folder)


def empty_workflow(folder: Path) -> Run:
    """What Snakemake takes to start and find nothing to do."""
    folder.mkdir(exist_ok=True)
    (folder / "Snakefile").write_text("rule all:\n    input: 'Snakefile'\n")
    return run([sys.executable, "-m", "snakemake", "--cores", 16], cwd=folder)


def run_stages(folder: Path, settings: Mapping[str, Any], *, report: bool = False) -> dict[str, Run]:
    """Each stage of one dataset from nothing, by label. Paths are absolute."""
    shutil.rmtree(folder / "results", ignore_errors=True)
    return {stage.label: run_stage(folder, settings, stage.label) for stage in _plan(folder, settings, report).stages}


def run_stage(folder: Path, settings: Mapping[str, Any], label: str, threads: int = 2) -> Run:
    """One stage, as the process that its rule starts, with its checksums and its sync."""
    plan = _plan(folder, settings, report=True)
    [stage] = (each for each in plan.stages if each.label == label)
    shutil.rmtree(plan.entry(stage).folder, ignore_errors=True)
    os.sync()
    done = run([*stage_command(plan, stage), "--threads", threads, "--log", folder / "stage.log"])
    return Run(done.seconds, done.peak_mb, done.cpu_seconds, plan.cost(stage, threads).mem_mb)


def _plan(folder: Path, settings: Mapping[str, Any], report: bool) -> Plan:
    return Plan(validate_config({"output_dir": folder / "results", "report": report, "datasets": {"a": settings}}), "a")


def is_quick(description: str | None) -> bool:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="small sizes, to try the benchmark itself")
    return parser.parse_args().quick


def heading(title: str) -> None:
    print(f"\n### {title}\n\n| Measure | Result | Goal |\n|---|---|---|", flush=True)


def row(measure: str, result: str, goal: str = "", met: bool = True) -> None:
    print(f"| {measure} | {result} | {goal}{'' if met else ' (**missed**)'} |", flush=True)


def ratio_row(
    measure: str, ours: Run, theirs: Run, other: str, *, at_least: float | None = None, at_most: float | None = None
) -> None:
    """`at_least` is a goal for our speed over theirs, and `at_most` one for our time over theirs."""
    ratio, time_text = theirs.seconds / ours.seconds, f"{ours.seconds:.3g} s"
    if at_most:
        row(
            measure,
            f"{time_text}, {1 / ratio:.2f} times as long as {other}",
            f"at most {at_most}",
            1 / ratio <= at_most,
        )
    else:
        goal = f"at least {at_least}" if at_least else ""
        row(measure, f"{time_text}, {ratio:.2f} times as fast as {other}", goal, ratio >= (at_least or 0))


def memory_row(measure: str, ours: Run, most_mb: float = 400) -> None:
    row(
        f"{measure}: the largest process", f"{ours.peak_mb:,.0f} MB", f"at most {most_mb:,.0f}", ours.peak_mb <= most_mb
    )


def baseline(name: str, folder: Path, *arguments: object) -> Run:
    """One of the scripts in baselines/, run in `folder`."""
    return run([sys.executable, BASELINES / f"{name}.py", *arguments], folder)


def chosen(description: str | None, cases: Mapping[str, Callable[[Path, int], None]]) -> None:
    """Run the cases that the command line names, or all. Each gets an empty folder, and what to divide its size by."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="small sizes, to try the benchmark itself")
    parser.add_argument("cases", nargs="*", help=", ".join(cases))
    arguments = parser.parse_args()
    for name in arguments.cases or cases:
        with scratch() as folder:
            cases[name](Path(folder), 10 if arguments.quick else 1)


def memory_rows(cases: Mapping[str, Mapping[str, Run]]) -> None:
    """Each stage's peak beside what its rule asks for, which should be above it and at most 4 times it or 1 GB."""
    names = list(dict.fromkeys(label.partition("-")[0] for stages in cases.values() for label in stages))
    print("\n| Peak / asked for, in MB |", *(f"`{name}` |" for name in names))
    print("|---" * (1 + len(names)) + "|")
    for case, stages in cases.items():
        by_peak = sorted(stages.items(), key=lambda item: item[1].peak_mb)
        largest = {label.partition("-")[0]: _memory_text(stage) for label, stage in by_peak}
        print(f"| {case} |", *(f"{largest.get(name, '')} |" for name in names), flush=True)


def _memory_text(stage: Run) -> str:
    fits = stage.peak_mb < stage.asked_mb <= max(4 * stage.peak_mb, 1000)
    return f"{stage.peak_mb:,.0f} / {stage.asked_mb:,}{'' if fits else ' (**missed**)'}"
