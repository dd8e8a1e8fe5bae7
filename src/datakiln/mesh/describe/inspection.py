"""Answers `datakiln init`, `inspect` and `verify` about meshes. A function returns None for a path of another kind."""

from collections.abc import Sequence
from pathlib import Path

from datakiln.core.description import Suggestion, TextTable
from datakiln.core.description.globs import glob_for
from datakiln.core.manifest import published_splits, split_file
from datakiln.mesh.describe.discovery import FoundRuns, discover_runs
from datakiln.mesh.describe.record_folders import describe_records, suggest_for_records
from datakiln.mesh.describe.results import describe_split_file, split_tables, statistics_tables
from datakiln.mesh.describe.run_survey import describe_runs, suggest_for_runs
from datakiln.mesh.format import STATISTICS_FILE
from datakiln.mesh.read.split_file import SplitFile
from datakiln.mesh.runs.finding import find_runs

TABLE_SUFFIXES = (".csv", ".tsv")


def suggest(source: Path) -> list[Suggestion] | None:
    """Return the settings that build a folder of TFRecords, a run, a glob of runs or a folder that holds runs."""
    return suggest_for_records(source) or next((settings for _, settings in suggest_together([source])), None)


def suggest_together(sources: Sequence[Path]) -> list[tuple[list[Path], list[Suggestion]]]:
    """Return the arguments and the settings of each dataset of runs, with the tables that hold their parameters.

    Single runs of one format make one dataset, as that is what a shell makes of a glob without quotes.
    """
    tables = [source for source in sources if source.suffix.lower() in TABLE_SUFFIXES and source.is_file()]
    groups: dict[object, tuple[list[Path], FoundRuns]] = {}
    for source in sources:
        if source not in tables and suggest_for_records(source) is None and (found := discover_runs(source)):
            is_single = found.pattern is None and source.exists()
            groups.setdefault(found.runs[0].format if is_single else source, ([], found))[0].append(source)
    datasets = []
    for arguments, found in groups.values():
        inside = sorted(
            path for path in arguments[0].glob("*") if found.pattern and path.suffix.lower() in TABLE_SUFFIXES
        )
        settings, used = suggest_for_runs(
            find_runs(arguments) if arguments[1:] else found.runs, found.pattern, [*tables, *inside]
        )
        if settings[0].key != "source":
            settings.insert(
                0, Suggestion("source", glob_for(arguments) or arguments if arguments[1:] else arguments[0])
            )
        datasets.append(([*arguments, *(table for table in used if table in tables)], settings))
    return datasets


def describe(path: Path) -> list[TextTable] | None:
    """Describe a source, or one split's HDF5 file."""
    if tables := describe_records(path) or describe_split_file(path):
        return tables
    return describe_runs(found.runs) if (found := discover_runs(path)) else None


def describe_result(folder: Path) -> list[TextTable]:
    """Describe the splits, fields and statistics of a result folder."""
    splits = {split: SplitFile(split_file(folder, split, "mesh")) for split in published_splits(folder, "mesh")}
    statistics = folder / STATISTICS_FILE
    return [*split_tables(splits), *(statistics_tables(statistics) if statistics.exists() else [])]


def verify(file: Path) -> None:
    """No file of a solver holds checksums, and the kind `records` checks TFRecords."""
