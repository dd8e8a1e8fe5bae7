"""Timing, peak memory and the table that every benchmark prints."""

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
from datakiln.pipeline.commands import stage_command
from datakiln.pipeline.config import validate_config
from datakiln.pipeline.plan import Plan

# A child's peak starts at that of the process it was forked from, so a small process starts the one that is measured.
_LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=sys.stderr).pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mb: float = 0.0
    """Resident memory of the largest process."""
    asked_mb: int = 0
    """For a stage: the memory that its rule asks of a cluster."""


def run(command: Sequence[object], cwd: Path | None = None) -> Run:
    """Run a command to its end, interpreter start included."""
    done = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)], cwd=cwd, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return Run(*map(float, done.stdout.split()))


def timed(work: Callable[[], object]) -> Run:
    start = time.perf_counter()
    work()
    return Run(time.perf_counter() - start)


def medians(contenders: Mapping[str, Callable[[], Run]], rounds: int = 3) -> dict[str, Run]:
    """Run the contenders in turn, `rounds` times, so that a slow spell of the machine hits them alike."""
    runs: dict[str, list[Run]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            os.sync()
            runs[name].append(contender())
    return {name: median(each) for name, each in runs.items()}


def median(runs: Sequence[Run]) -> Run:
    return Run(
        statistics.median(each.seconds for each in runs),
        statistics.median(each.peak_mb for each in runs),
        runs[0].asked_mb,
    )


def scratch() -> tempfile.TemporaryDirectory[str]:
    """A folder for a benchmark's data, under `$TMPDIR`, which must be on a real disk."""
    return tempfile.TemporaryDirectory(prefix="datakiln-bench-")


def run_snakemake(folder: Path, datasets: Mapping[str, Any], *, fresh: bool = True) -> Run:
    """The whole `snakemake --cores 16` in `folder`, without reports; from nothing, if `fresh`."""
    if fresh:
        for made in ("results", ".snakemake"):
            shutil.rmtree(folder / made, ignore_errors=True)
        os.sync()
    (folder / "config.json").write_text(json.dumps({"report": False, "datasets": datasets}, default=str))
    command = ["-m", "snakemake", "--snakefile", datakiln.SNAKEFILE, "--configfile", "config.json", "--cores", 16]
    return run([sys.executable, *command], cwd=folder)


def run_stages(folder: Path, settings: Mapping[str, Any], threads: int = 2, *, report: bool = False) -> dict[str, Run]:
    """Each stage of one dataset from nothing, by label, as the process that its rule starts. Paths are absolute."""
    shutil.rmtree(folder / "results", ignore_errors=True)
    config = validate_config({"output_dir": folder / "results", "report": report, "datasets": {"bench": settings}})
    plan = Plan(config, "bench")
    runs = {}
    for stage in plan.stages:
        os.sync()
        asked = plan.cost(stage, threads).mem_mb
        done = run([*stage_command(plan, stage), "--threads", threads, "--log", folder / "stage.log"])
        runs[stage.label] = Run(done.seconds, done.peak_mb, asked)
    return runs


def heading(title: str) -> None:
    print(f"\n### {title}\n\n| Measure | Result | Goal |\n|---|---|---|", flush=True)


def row(measure: str, result: str, goal: str = "", met: bool = True) -> None:
    print(f"| {measure} | {result} | {goal}{'' if met else ' (missed)'} |", flush=True)


def memory_rows(stages: Mapping[str, Run], size: str) -> None:
    """Each stage's peak beside what its rule asks for."""
    for label, each in stages.items():
        fits = each.peak_mb < each.asked_mb <= max(4 * each.peak_mb, 1000)
        result = f"peak {each.peak_mb:,.0f} MB, asks {each.asked_mb:,} MB"
        row(f"`{label}` memory, {size}", result, "asks above the peak, at most 4 times it or 1 GB", fits)
