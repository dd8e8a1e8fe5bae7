"""The frame around every stage's script: check what was planned, give it a place to write, and commit what it wrote."""

import gzip
import json
import os
import runpy
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TextIO

from datakiln.core.cache import unpickle_values
from datakiln.core.disk import checksum, make_read_only, require_space, sync
from datakiln.core.errors import DataError, collected_warnings
from datakiln.core.locations import SCRIPTS
from datakiln.core.manifest import FileRecord
from datakiln.core.progress import logger
from datakiln.core.sources import FileState, Source
from datakiln.pipeline.run.checksumming import Checksumming
from datakiln.pipeline.run.job import Job, current_job
from datakiln.pipeline.run.job_files import StageJob
from datakiln.pipeline.run.liveness import showing_life
from datakiln.pipeline.run.reuse import Pieces, content_key, link_equal_entry
from datakiln.pipeline.store.code import CodeKeys
from datakiln.pipeline.store.entries import SOURCE_LIST, StageRecord
from datakiln.pipeline.store.known_sources import KnownSources, Stamp

# Room for a record and a few small files. Stages that write more ask for more.
LEAST_FREE_BYTES = 1 << 20
# A thread that returns from a short library call waits this long for the interpreter. Python's default is 5 ms.
SWITCH_SECONDS = 5e-5


def run_stage(job: StageJob, threads: int) -> None:
    """Make the job's entry: from links if the store has the same result, and else by running the stage's script."""
    with showing_life(job.store):
        records = [need.entry.whole_record() for need in job.needs]
        key = content_key(job, records)
        if link_equal_entry(job, key):
            logger.debug("linked the files of an equal entry")
            return
        warnings = [text for record in records for text in record.warnings] if job.is_report else []
        _compute(job, key, tuple(dict.fromkeys(warnings)), _prepare_libraries(threads))


def _prepare_libraries(threads: int) -> int:
    """Tell the libraries, before they are imported, how many threads to start. Returns those that the job may use."""
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    threads = min(threads, usable)
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "NUMEXPR_NUM_THREADS"), str(threads)))
    # Stages spread their work over threads themselves, and BLAS would start a pool under each of them.
    os.environ.update(dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"))
    sys.setswitchinterval(SWITCH_SECONDS)
    return threads


def _compute(job: StageJob, key: str, warnings: tuple[str, ...], threads: int) -> None:
    """Run the stage's script in a draft of its entry, and commit that under the content key `key`."""
    script = SCRIPTS / f"{job.rule}.py"
    if CodeKeys(job.store.output_dir).of_file(script, job.libraries, job.modules) != job.code_key:
        raise _changed("datakiln or a library")
    options, sources = unpickle_values(job.options_and_sources)
    _check_unchanged(job, sources)
    source_keys = [planned.key for planned in job.sources]
    with job.entry.drafting() as draft:
        require_space(draft, LEAST_FREE_BYTES)
        logger.debug("started %s", job.entry.folder)
        pieces = Pieces(job, dict(zip(sources, source_keys, strict=True)), draft)
        checksumming = Checksumming(dict(zip(sources, job.sources, strict=True)), reads=not job.checksums_sources)
        given = Job(
            dataset=job.store.dataset,
            split=job.split,
            options=options,
            sources=sources,
            inputs={need.entry.label: need.entry.folder for need in job.needs},
            published={name: need.entry.folder / file for need in job.needs for name, file in need.publishes.items()},
            warnings=warnings,
            borrowed=tuple(file.path for file in job.borrowed),
            cache=job.store.planning_folder,
            out=draft,
            threads=threads,
            reuse=pieces.link_or_make,
            note_checksum=checksumming.note,
        )
        current_job.set(given)
        with checksumming:
            with collected_warnings(partial(logger.warning, "warning: %s")) as raised:
                runpy.run_path(str(script))
            files = _seal_and_sync(draft)
        if absent := set(job.published_files) - set(files):
            raise RuntimeError(f"{job.entry.label} did not write {sorted(absent)}")
        _list_sources(job, sources, draft)
        KnownSources(job.store.sources_folder).add(checksumming.notes())
        record = StageRecord(
            code=job.code_key,
            needs=[need.entry.name for need in job.needs],
            files=files,
            warnings=sorted(raised),
            pieces=pieces.made,
            source_keys=source_keys,
            recipe_key=job.recipe_key,
            content_key=key,
        )
        job.entry.commit(draft, record)
    logger.debug("finished")


def _seal_and_sync(draft: Path) -> dict[str, FileRecord]:
    """Make the files read-only, and checksum them while the disk takes them."""
    paths = sorted(path for path in draft.rglob("*") if path.is_file())
    for path in paths:
        make_read_only(path)
    with ThreadPoolExecutor(1) as disk:
        syncing = disk.map(sync, paths)
        files = {path.relative_to(draft).as_posix(): FileRecord(path.stat().st_size, checksum(path)) for path in paths}
        list(syncing)
    return files


def _list_sources(job: StageJob, sources: Sequence[Source], draft: Path) -> None:
    """List the sources' files for `clean`. Raises if one changed during the job."""
    with gzip.open(draft / SOURCE_LIST, "wt", compresslevel=1, encoding="ascii") as listing:
        _check_unchanged(job, sources, listing)
    sync(draft / SOURCE_LIST)


def _check_unchanged(job: StageJob, sources: Sequence[Source], listing: TextIO | None = None) -> None:
    """Raise unless the sources and the borrowed files are as planned. Their paths go to `listing`, if it is given."""

    def listed(source: Source) -> Iterator[FileState]:
        for state in source.states():
            if listing:
                listing.write(json.dumps(f"{source.path}/{state.name}".rstrip("/")) + "\n")
            yield state

    try:
        for source, planned in zip(sources, job.sources, strict=True):
            if not Stamp.of(source.name, listed(source)).shows_no_change_since(planned.stamp):
                raise _changed("the source")
    except FileNotFoundError:
        raise _changed("the source") from None
    for file in job.borrowed:
        if file.maker is None and file.checksum != (checksum(file.path) if file.path.exists() else None):
            raise _changed(file.path)


def _changed(what: object) -> DataError:
    return DataError(f"{what} changed after this job was planned.\nRun `snakemake` again.")
