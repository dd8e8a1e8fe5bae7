"""The stages of a grid dataset: those that read the source, then one fit, and a cube and an index for each split."""

import itertools
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

from datakiln.core.errors import warn
from datakiln.core.stage import Cost, Dataset, Stage, Workload
from datakiln.grid import format as grid_format
from datakiln.grid.format import (
    COVERAGE_FILE,
    CUBE_FILE,
    HOURS_IN_STEP,
    INDEX_FILE,
    META_FILE,
    NORMALIZER_FILE,
    NORMALIZER_MAPS_FILE,
    SCALERS_FILE,
    SPAN_FILE,
    SUFFIXES,
    stem_of,
)
from datakiln.grid.planning.normalizer import NormalizerTraits, normalizer_traits
from datakiln.grid.planning.rows import RowPlanner
from datakiln.grid.planning.sampling import index_options
from datakiln.grid.settings import GridSettings
from datakiln.grid.formats.detection import ARRAY_FORMATS, find_sources, format_of, matches
from datakiln.grid.splits import first_day, last_day, shared_dates
from datakiln.grid.stages.options import IndexOptions

SETTINGS = GridSettings
FORMAT_VERSION = grid_format.FORMAT_VERSION

_ARRAY_SUFFIXES = (".nc", ".nc3", ".nc4", ".cdf", ".grib", ".grib1", ".grib2", ".grb", ".grb1", ".grb2", ".zarr")
_DATE_PLACEHOLDER = re.compile(r"\{(year|month|day|hour)\}", re.IGNORECASE)


class _SourcePlanner(Protocol):
    """Plans the stages that differ between rows and blocks, each with the stages that prepare its source as needs."""

    def fit_stage(self) -> Stage: ...
    def cube_stage(self, split: str) -> Stage: ...
    def report_stage(self) -> Stage: ...


def plan(dataset: Dataset[GridSettings]) -> list[Stage]:
    """Return the dataset's stages, each after those that it needs."""
    settings, normalizer = dataset.settings, normalizer_traits(dataset)
    planner = _planner_of(dataset, normalizer)
    splits = _in_time_order(settings)
    _warn_of_overlaps(settings)

    def published(split: str, *files: str) -> dict[str, str]:
        return {stem_of(split, *settings.splits[split], dataset.name) + SUFFIXES[file]: file for file in files}

    normalizer_files = (NORMALIZER_FILE, NORMALIZER_MAPS_FILE) if normalizer.has_maps else (NORMALIZER_FILE,)
    scalers = {name: file for split in splits for name, file in published(split, SCALERS_FILE).items()}
    fit = planner.fit_stage()
    fit = replace(
        fit,
        publishes={file: file for file in normalizer_files} | scalers,
        borrowed=normalizer.borrowed,
        libraries=(*fit.libraries, "scikit-learn"),
    )
    preparing, of_splits = dict.fromkeys(fit.needs), []
    for split in splits:
        cube = planner.cube_stage(split)
        preparing |= dict.fromkeys(cube.needs)
        reads = {**cube.reads, fit.label: normalizer_files}
        cube = replace(cube, needs=(*cube.needs, fit), reads=reads, publishes=published(split, CUBE_FILE))
        of_splits += [cube, _index_stage(settings, cube, published(split, INDEX_FILE, META_FILE))]
    return [*preparing, fit, *of_splits, planner.report_stage()]


def _planner_of(dataset: Dataset[GridSettings], normalizer: NormalizerTraits) -> _SourcePlanner:
    """Tables on one grid are read directly, which is faster, unless a setting needs whole maps or hours."""
    settings = dataset.settings
    needs_maps = normalizer.needs_blocks or settings.grid or settings.holdout or settings.patch == "whole"
    if settings.source is not None and not needs_maps and normalizer.time_step not in HOURS_IN_STEP:
        patterns = [settings.source] if isinstance(settings.source, Path) else settings.source
        if not any(map(_needs_loading, patterns)):
            return RowPlanner(settings, find_sources(patterns), normalizer)
    from datakiln.grid.planning.blocks import BlockPlanner  # It imports NumPy, which planning for rows does without.

    return BlockPlanner(dataset, normalizer)


def _needs_loading(pattern: Path) -> bool:
    """Return whether a path or a glob names arrays, or files that are dated by their names.

    The pattern itself is asked first, so that a run with nothing to do opens none of thousands of NetCDF files.
    """
    if pattern.suffix.lower() in _ARRAY_SUFFIXES or (_DATE_PLACEHOLDER.search(str(pattern)) and not pattern.exists()):
        return True
    return any(format_of(path) in ARRAY_FORMATS for path in matches(pattern))


def _index_stage(settings: GridSettings, cube: Stage, publishes: dict[str, str]) -> Stage:
    options = index_options(settings, str(cube.split))
    return Stage(
        "index",
        options,
        cube.split,
        needs=(cube,),
        reads={cube.label: (SPAN_FILE, COVERAGE_FILE)},
        publishes=publishes,
        cost=partial(_index_cost, options),
    )


def _index_cost(options: IndexOptions, work: Workload) -> Cost:
    cubes = sum((folder / CUBE_FILE).stat().st_size for folder in work.inputs.values())
    stride = options.stride or max(1, min(options.patch or [100]) // 2)
    return Cost.of(memory=cubes / 200 + cubes / 4 / stride**2, traffic=cubes / stride**2)


def _in_time_order(settings: GridSettings) -> list[str]:
    dates = settings.splits
    return sorted(dates, key=lambda split: (first_day(dates[split][0]), last_day(dates[split][1]), split))


def _warn_of_overlaps(settings: GridSettings) -> None:
    for one, other in itertools.combinations(_in_time_order(settings), 2):
        if shared := shared_dates(settings.splits[one], settings.splits[other]):
            warn(f"the splits `{one}` and `{other}` overlap from {shared[0]} to {shared[1]}, so they share labels.")
