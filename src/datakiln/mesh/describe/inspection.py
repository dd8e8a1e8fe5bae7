"""Answers `datakiln init`, `inspect` and `verify` about meshes. A function returns None for a path of another kind."""

from collections.abc import Sequence
from pathlib import Path

from datakiln.core.description import Suggestion, TextTable
from datakiln.core.shards import split_of
from datakiln.core.tfrecord import records_in
from datakiln.core.wording import counted, size_text
from datakiln.mesh.describe.discovery import discover_runs, is_run
from datakiln.mesh.describe.record_folders import describe_records, suggest_for_records
from datakiln.mesh.describe.results import describe_split_file, split_tables, statistics_tables
from datakiln.mesh.describe.run_survey import describe_runs, suggest_for_runs
from datakiln.mesh.format import STATISTICS_FILE
from datakiln.mesh.read.split_file import SplitFile
from datakiln.mesh.read.trajectories import published_splits, split_path
from datakiln.mesh.runs.finding import find_runs


def suggest(source: Path) -> list[Suggestion] | None:
    """Return the settings that build a folder of TFRecords, a run, a glob of runs or a folder that holds runs."""
    if (settings := suggest_for_records(source)) is not None:
        return settings
    if (found := discover_runs(source)) is None:
        return None
    inside = [Suggestion("source", found.pattern, counted(len(found.runs), "run"))] if found.pattern else []
    return [*inside, *suggest_for_runs(found.runs)]


def suggest_together(sources: Sequence[Path]) -> list[tuple[list[Path], list[Suggestion]]]:
    """Make one dataset of the runs of each format, which is what a shell makes of a glob without quotes."""
    by_format: dict[str, list[Path]] = {}
    for source in filter(is_run, sources):
        [run] = find_runs(source)
        by_format.setdefault(run.format, []).append(source)
    return [(paths, suggest_for_runs(find_runs(paths))) for paths in by_format.values() if len(paths) > 1]


def describe(path: Path) -> list[TextTable] | None:
    """Describe a source, or one split's HDF5 file."""
    if tables := describe_records(path) or describe_split_file(path):
        return tables
    return describe_runs(found.runs) if (found := discover_runs(path)) else None


def describe_result(folder: Path) -> list[TextTable]:
    """Describe the splits, fields and statistics of a result folder."""
    splits = {split: SplitFile(split_path(folder, split)) for split in published_splits(folder)}
    statistics = folder / STATISTICS_FILE
    return [*split_tables(splits), *(statistics_tables(statistics) if statistics.exists() else [])]


def verify(file: Path) -> str | None:
    """Check every record of a TFRecord file against its checksums, and say what was checked."""
    if not split_of(file.name):
        return None
    sizes = [len(record.payload()) for record in records_in(file)]
    return f"{file}: {counted(len(sizes), 'record')}, {size_text(sum(sizes))}, all match their checksums."
