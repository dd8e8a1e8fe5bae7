"""The stages of a grid dataset."""

import itertools
import json
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from datakiln.core.errors import DataError, warn
from datakiln.core.sources import Source, missing_source
from datakiln.core.stage import Cost, Dataset, Stage, Workload
from datakiln.grid import legacy
from datakiln.grid.format import (
    CUBE_FILE,
    GRID_FILE,
    INDEX_FILE,
    META_FILE,
    NORMALIZER_FILE,
    SCALERS_FILE,
    SUFFIXES,
    stem_of,
)
from datakiln.grid.normalizer_file import Fit, read_fit
from datakiln.grid.settings import GridSettings
from datakiln.grid.sources.files import NO_NETCDF, find_sources, format_of
from datakiln.grid.sources.names import folded
from datakiln.grid.stages.options import (
    ConvertOptions,
    CubeOptions,
    FitOptions,
    IndexOptions,
    NormalizerOptions,
    ScanOptions,
)

SETTINGS = GridSettings


def plan(dataset: Dataset[GridSettings]) -> list[Stage]:
    settings = dataset.settings
    sources, saved_file = find_sources(settings.source), _saved_file(settings)
    saved = _saved_fit(settings, saved_file) if saved_file else None
    _warn_of_overlaps(settings)
    coordinates = settings.coordinates.model_dump(exclude_none=True)
    stems = {split: stem_of(split, *settings.splits[split], dataset.name) for split in _in_time_order(settings)}

    def named(*files: str, of: Sequence[str]) -> dict[str, str]:
        return {stems[split] + SUFFIXES[file]: file for split in of for file in files}

    convert = _convert_stages(sources, ConvertOptions(coordinates))
    if saved:
        scan_options = ScanOptions(coordinates, saved.time_step, saved_axes=(saved.latitude, saved.longitude))
    else:
        scan_options = ScanOptions(coordinates, settings.time_step, as_found=settings.legacy)
    scan = Stage("scan", scan_options, sources=sources, needs=convert, cost=_scan_cost)
    fit = Stage(
        "fit",
        NormalizerOptions(saved or _fit_options(settings)),
        sources=sources,
        needs=(*convert, scan),
        publishes={NORMALIZER_FILE: NORMALIZER_FILE} | named(SCALERS_FILE, of=list(stems)),
        borrowed=(saved_file,) if saved_file else (),
        libraries=("scikit-learn",),
        cost=_fit_cost,
    )
    stages = [*convert, scan, fit]
    for split in stems:
        options = CubeOptions(settings.splits[split], settings.window, _missing_values(settings))
        needs, files = (*convert, scan, fit), named(CUBE_FILE, of=[split])
        cube = Stage("cube", options, split, sources, needs, files, cost=_cube_cost)
        files, sampling = named(INDEX_FILE, META_FILE, of=[split]), _index_options(settings, split)
        stages += [
            cube,
            Stage("index", sampling, split, needs=(cube,), publishes=files, cost=partial(_index_cost, sampling)),
        ]
    return stages


def _fit_options(settings: GridSettings) -> FitOptions:
    first, last = settings.splits["train"]
    upper = settings.target_upper
    return FitOptions(
        years=(legacy.first_year_read(first, settings.window) if settings.legacy else first, last),
        target=settings.target.strip(),
        columns=settings.columns,
        norm_columns=settings.norm_columns,
        scaler=settings.scaler,
        target_scale=None if settings.legacy and settings.target_scale == 1 else settings.target_scale,
        target_upper=legacy.TARGET_UPPER if settings.legacy and upper is None else upper,
        missing_values=_missing_values(settings),
        coordinate_channels=settings.coordinate_channels,
        legacy=settings.legacy,
    )


def _warn_of_overlaps(settings: GridSettings) -> None:
    for one, other in itertools.combinations(_in_time_order(settings), 2):
        first, last = settings.splits[other][0], min(settings.splits[one][1], settings.splits[other][1])
        if first <= last:
            warn(f"the splits `{one}` and `{other}` overlap from {first} to {last}, so they share labels.")


def _in_time_order(settings: GridSettings) -> list[str]:
    return sorted(settings.splits, key=lambda split: (settings.splits[split], split))


def _missing_values(settings: GridSettings) -> tuple[float, ...]:
    return tuple(sorted(set(settings.missing_values)))


def _convert_stages(sources: Sequence[Source], options: ConvertOptions) -> tuple[Stage, ...]:
    formats = {format_of(source.path) for source in sources}
    if "netcdf" in formats and not find_spec("netCDF4"):
        raise DataError(NO_NETCDF)
    if formats == {"arrow"}:
        return ()
    return (Stage("convert", options, sources=tuple(sources), cost=_convert_cost, product="conversion"),)


def _index_options(settings: GridSettings, split: str) -> IndexOptions:
    return IndexOptions(
        window=settings.window,
        patch=settings.patch,
        stride=settings.stride or max(1, settings.patch // 2),
        add_history_target=settings.add_history_target,
        min_label_fraction=settings.min_label_fraction if split == "train" else None,
        by_labels=split == "train",
    )


def _saved_file(settings: GridSettings) -> Path | None:
    if settings.normalizer is None:
        return None
    path = settings.normalizer / NORMALIZER_FILE if settings.normalizer.is_dir() else settings.normalizer
    if not path.exists():
        raise missing_source(f"the `normalizer` {path} does not exist. Build the dataset that it belongs to first.")
    return path


def _saved_fit(settings: GridSettings, path: Path) -> Fit:
    """Its numbers, not its time, go into the keys: publishing touches the file that this usually names."""
    fit = read_fit(path)
    asked = {key: getattr(settings, key) for key in settings.model_fields_set}
    fixed = ("scaler", "target_scale", "target_upper", "legacy", "time_step", "coordinate_channels")
    agrees = {key: asked[key] == getattr(fit, key) for key in fixed if key in asked}
    agrees["target"] = folded(settings.target) == folded(fit.target)
    if settings.columns is not None:
        inputs = [name for name in map(folded, settings.columns) if name != folded(fit.target)]
        agrees["columns"] = inputs == list(map(folded, fit.channels[:-1]))
    if settings.norm_columns is not None:
        agrees["norm_columns"] = set(map(folded, settings.norm_columns)) == set(map(folded, fit.columns))
    if differing := [f"`{key}`" for key, same in agrees.items() if not same]:
        raise DataError(
            f"{path} was fitted with another {', '.join(differing)}.\n"
            f"The saved normalizer decides: leave that setting out, and keep `target: {fit.target}`."
        )
    return fit


def _convert_cost(work: Workload) -> Cost:
    return Cost.of(memory=6e8, traffic=8 * work.size)


def _scan_cost(work: Workload) -> Cost:
    return Cost.of(traffic=2 * work.size)


def _fit_cost(work: Workload) -> Cost:
    """Each thread holds one column in float64."""
    return Cost.of(memory=9 * _scanned(work)["rows"] * work.threads, traffic=4 * work.size)


def _cube_cost(work: Workload) -> Cost:
    """Each thread holds one parallel twice: as rows, and in order."""
    scanned = _scanned(work)
    size = 4 * scanned["cells"] * (scanned["columns"] + 3)
    return Cost.of(memory=2e8 + 3 * work.threads * size / scanned["latitudes"], traffic=2 * work.size + 3 * size)


def _index_cost(options: IndexOptions, work: Workload) -> Cost:
    cubes = sum((folder / CUBE_FILE).stat().st_size for folder in work.inputs.values())
    return Cost.of(memory=cubes / 200 + cubes / 4 / options.stride**2, traffic=cubes / options.stride**2)


def _scanned(work: Workload) -> dict[str, int]:
    """The table's sizes; before the scan has run, a guess from the files' size."""
    if "scan" in work.inputs:
        return dict(json.loads((work.inputs["scan"] / GRID_FILE).read_bytes())["sizes"])
    return {"rows": work.size // 40, "cells": work.size // 40, "columns": 14, "latitudes": 180}
