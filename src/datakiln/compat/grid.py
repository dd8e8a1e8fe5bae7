"""`ocean_mmap.py`'s functions, with its numbers, on the stages of `kind: grid`."""

import json
import math
import os
import pickle
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from datakiln.compat.scalers import load_scalers, scalings_of
from datakiln.core.disk import sync
from datakiln.core.errors import DataError, collected_warnings, warn
from datakiln.grid import legacy
from datakiln.grid.format import CUBE_FILE, META_FILE, SCALERS_FILE, SUFFIXES, stem_of
from datakiln.grid.normalizer_file import Fit
from datakiln.grid.read.split_files import read_meta
from datakiln.grid.sources.files import find_sources
from datakiln.grid.sources.tables.convert import convert_sources
from datakiln.grid.sources.tables.table import Table
from datakiln.grid.stages.cube.cube import write_cube
from datakiln.grid.stages.fit.channels import choose_channels
from datakiln.grid.stages.fit.fit import fit_table
from datakiln.grid.stages.fit.scalers import scalers_of
from datakiln.grid.stages.options import CubeOptions, FitOptions, ScanOptions
from datakiln.grid.stages.scan.grid import Grid
from datakiln.grid.stages.scan.scan import scan_table

Config = Mapping[str, Any]
Scalers = dict[str, Any]

THREADS = 2
# In `_meta.npz`: what our own files were made from. The original's lack it.
RECIPE = "recipe"


def preprocess_to_npy(
    config: Config,
    data_name: str,
    mode: str,
    start_year: int,
    end_year: int,
    out_dir: str,
    normalizer: Scalers | None = None,
    target_upper: float = 700.0,
) -> tuple[str, Scalers | None]:
    """Write a split's cube, meta and scalers into `out_dir`, unless they are there and current."""
    files = _files(data_name, mode, start_year, end_year, out_dir)
    source = Path(config["preprocessed_data_dir"]) / f"{data_name}.feather"
    options = FitOptions(
        years=(legacy.first_year_read(int(start_year), int(config["window"])), int(end_year)),
        target=config["target"],
        columns=tuple(config["columns"]),
        norm_columns=tuple(config["norm_columns"]),
        scaler="robust",
        target_scale=None,
        target_upper=None if target_upper is None else float(target_upper),
        missing_values=(),
        coordinate_channels="values",
        legacy=True,
    )
    if normalizer is None and mode != "train":
        warn(f"no normalizer was given for `{mode}`, so it has a fit of its own. Pass the one that `train` returned.")
    meta = read_meta(files[META_FILE]) if files[CUBE_FILE].exists() and files[META_FILE].exists() else None
    if meta is not None and (RECIPE not in meta or not source.exists()):
        warn(f"{files[CUBE_FILE]} is reused, though nothing shows that it matches the source. Delete it to rebuild.")
    elif meta is None or meta[RECIPE] != _recipe(source, options, normalizer) or not files[SCALERS_FILE].exists():
        _build(
            source,
            options,
            CubeOptions((int(start_year), int(end_year)), int(config["window"]), ()),
            mode,
            normalizer,
            files,
        )
    scalers = (
        load_normalizer(config, data_name, mode, start_year, end_year, out_dir) if normalizer is None else normalizer
    )
    return os.path.join(out_dir, files[CUBE_FILE].name), scalers


def get_preprocessed_npy_path(
    config: Config,
    data_name: str,
    mode: str,
    start_year: int,
    end_year: int,
    out_dir: str,
    normalizer: Scalers | None = None,
) -> str:
    return preprocess_to_npy(config, data_name, mode, start_year, end_year, out_dir, normalizer)[0]


def load_normalizer(
    config: Config, data_name: str, mode: str, start_year: int, end_year: int, out_dir: str
) -> Scalers | None:
    path = _files(data_name, mode, start_year, end_year, out_dir)[SCALERS_FILE]
    return load_scalers(path) if path.exists() else None


def _files(data_name: str, mode: str, start_year: int, end_year: int, out_dir: str) -> dict[str, Path]:
    stem = stem_of(mode, start_year, end_year, data_name)
    return {name: Path(out_dir, stem + SUFFIXES[name]) for name in (CUBE_FILE, SCALERS_FILE, META_FILE)}


def _recipe(source: Path, options: FitOptions, scalers: Scalers | None) -> str:
    given = None if scalers is None else scalings_of(scalers, options.norm_columns or ())
    return json.dumps([source.stat().st_size, source.stat().st_mtime_ns, options, given], default=asdict)


def _build(
    source: Path, options: FitOptions, cube: CubeOptions, mode: str, scalers: Scalers | None, files: dict[str, Path]
) -> None:
    sources, recipe, out = find_sources(source), _recipe(source, options, scalers), files[CUBE_FILE].parent
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".", out) as name:
        draft = Path(name)
        convert_sources(sources, {}, draft)
        grid = scan_table(Table(sources, draft, {}), ScanOptions({}, "month", as_found=True), threads=THREADS)
        fit = (
            fit_table(grid, options, threads=THREADS, split=mode)
            if scalers is None
            else _given_fit(grid, options, scalers, mode)
        )
        write_cube(grid, fit, cube, mode, draft, threads=THREADS)
        (draft / SCALERS_FILE).write_bytes(pickle.dumps(scalers_of(fit) if scalers is None else scalers))
        np.savez(draft / META_FILE, shape=np.load(draft / CUBE_FILE, mmap_mode="r").shape, recipe=recipe)
        # The meta vouches for the others, so it goes first and comes last.
        files[META_FILE].unlink(missing_ok=True)
        for stored, path in files.items():
            sync(draft / stored)
            (draft / stored).replace(path)


def _given_fit(grid: Grid, options: FitOptions, scalers: Scalers, mode: str) -> Fit:
    """The scalers do not say whether the train target was multiplied by 1e8, but the size of its spread does."""
    channels, normalized = choose_channels(grid, options)
    given = scalings_of(scalers, normalized)
    factor = 1.0
    with collected_warnings(), suppress(DataError):  # A split may have no labels at all.
        own = fit_table(grid, replace(options, columns=(), norm_columns=(options.target,)), threads=THREADS, split=mode)
        factor, spread = own.target_scale, own.columns[options.target].scale
        if options.target in given and 1 not in (spread, given[options.target].scale):
            ratio = given[options.target].scale / (spread / own.target_scale)
            factor = legacy.TINY_TARGET_SCALE if ratio > math.sqrt(legacy.TINY_TARGET_SCALE) else 1.0
    return Fit(
        channels=tuple(channels),
        scaler="robust",
        columns=given,
        counts={},
        period=("", ""),
        target_scale=factor,
        target_upper=options.target_upper,
        legacy=True,
        time_step="month",
        coordinate_channels="values",
        latitude=(),
        longitude=(),
    )
