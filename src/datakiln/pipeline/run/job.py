"""The frame around every stage's script: check the key, give it a place to write, and commit what it wrote."""

import argparse
import gzip
import json
import os
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from datakiln.core.disk import checksum, require_space, sync
from datakiln.core.errors import DataError, collected_warnings
from datakiln.core.manifest import FileRecord
from datakiln.core.progress import logger
from datakiln.core.sources import FileState, Source
from datakiln.core.stage import Stage
from datakiln.pipeline.config.validation import validate_config
from datakiln.pipeline.plan import CHANGED_AFTER_PLANNING, Plan
from datakiln.pipeline.run.console import failure_text, logging_to
from datakiln.pipeline.store.entries import SOURCE_LIST, Failure, Record, Shelf
from datakiln.pipeline.store.keys import fingerprint_of

# Room for a record and a few small files. Stages that write more ask for more.
LEAST_FREE_BYTES = 1 << 20
# A thread that returns from a short library call waits this long for the interpreter. Python's default is 5 ms.
SWITCH_SECONDS = 5e-5

T = TypeVar("T")


@dataclass(frozen=True)
class Job(Generic[T]):
    """All that a stage's script sees. Everything here but `out` and `threads` is in the stage's key."""

    dataset: str
    split: str | None
    options: T
    sources: tuple[Source, ...]
    inputs: Mapping[str, Path]
    """The folders of the stages that it needs, by label."""
    published: Mapping[str, Path]
    """The files of those stages, by the names that they are published under."""
    warnings: tuple[str, ...]
    """The warnings of those stages."""
    borrowed: tuple[Path, ...]
    """Where to read each of the stage's borrowed files."""
    out: Path
    threads: int
    format_versions: set[int]

    def require_format_version(self, version: int) -> None:
        """Give the result at least this format version, because earlier readers would misread what was written."""
        self.format_versions.add(version)


@contextmanager
def running_job(options_type: type[T]) -> Iterator[Job[T]]:
    """Yield the job that the command line describes. Any failure ends the process with a message."""
    arguments = _parse_arguments()
    sys.setswitchinterval(SWITCH_SECONDS)
    [dataset] = arguments.config["datasets"]
    shelf = Shelf(Path(arguments.config["output_dir"]), dataset)
    entry, needs = shelf.entry(arguments.entry), map(shelf.entry, arguments.need)
    with logging_to(arguments.log, f"{dataset} {entry.label}"):
        if arguments.attempt > 1 and (failure := entry.failure()) and failure.lasting:
            sys.exit(failure_text(DataError(failure.message), dataset, arguments.log))
        try:
            entry.error_file.unlink(missing_ok=True)
            plan = Plan(validate_config(arguments.config), dataset, {need.label: need.key for need in needs})
            stage = plan.stage(entry.label, entry.key)
            if not isinstance(stage.options, options_type):
                raise TypeError(f"the script of {stage.label} expects {options_type.__name__}")
            versions = {stage.format_version}
            with _building(plan, stage, versions) as draft:
                yield _make_job(plan, stage, stage.options, draft, arguments.threads, versions)
        except Exception as error:
            message = failure_text(error, dataset, arguments.log)
            entry.note_failure(Failure(message, lasting=isinstance(error, DataError)))
            sys.exit(message)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--entry", required=True, help="the name of the store entry to make")
    parser.add_argument("--need", action="append", default=[], help="the name of an entry that it reads")
    parser.add_argument("--config", type=json.loads, required=True, help="a config that holds just its dataset")
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--attempt", type=int, default=1)
    return parser.parse_args()


def _make_job(plan: Plan, stage: Stage, options: T, out: Path, threads: int, versions: set[int]) -> Job[T]:
    needed = {need: plan.entry(need) for need in stage.needs}
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return Job(
        dataset=plan.name,
        split=stage.split,
        options=options,
        sources=stage.sources,
        inputs={need.label: entry.folder for need, entry in needed.items()},
        published={name: needed[need].folder / file for need in needed for name, file in need.publishes.items()},
        warnings=tuple(dict.fromkeys(text for entry in needed.values() for text in entry.whole_record().warnings)),
        borrowed=stage.borrowed,
        out=out,
        threads=min(threads, usable),
        format_versions=versions,
    )


@contextmanager
def _building(plan: Plan, stage: Stage, versions: set[int]) -> Iterator[Path]:
    entry = plan.entry(stage)
    with entry.drafting() as draft:
        require_space(draft, LEAST_FREE_BYTES)
        logger.debug("started %s", entry.folder)
        with collected_warnings(partial(logger.warning, "warning: %s")) as raised:
            yield draft
        files = _seal(draft)
        if absent := set(stage.publishes.values()) - set(files):
            raise RuntimeError(f"{stage.label} did not write {sorted(absent)}")
        _check_and_list_sources(plan, stage, draft / SOURCE_LIST)
        needs = [plan.entry(need).folder.name for need in stage.needs]
        sources = {source.name: plan.fingerprint(source) for source in stage.sources}
        entry.commit(draft, Record(plan.code(stage), needs, sources, files, sorted(raised), max(versions)))
        logger.debug("finished")


def _seal(draft: Path) -> dict[str, FileRecord]:
    """Checksum the files while the disk takes them."""
    paths = sorted(path for path in draft.rglob("*") if path.is_file())
    with ThreadPoolExecutor(1) as disk:
        syncing = disk.map(sync, paths)
        files = {path.relative_to(draft).as_posix(): FileRecord(path.stat().st_size, checksum(path)) for path in paths}
        list(syncing)
    return files


def _check_and_list_sources(plan: Plan, stage: Stage, out: Path) -> None:
    """Fail if a source changed during the job. The list lets `clean` tell whether the entry could be made again."""
    with gzip.open(out, "wt", compresslevel=1, encoding="ascii") as listing:

        def listed(source: Source) -> Iterator[FileState]:
            for state in source.states():
                listing.write(json.dumps(f"{source.path}/{state.name}".rstrip("/")) + "\n")
                yield state

        for source in stage.sources:
            if not source.path.exists() or fingerprint_of(listed(source)) != plan.fingerprint(source):
                raise DataError(CHANGED_AFTER_PLANNING)
    sync(out)
