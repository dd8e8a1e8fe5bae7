"""The functions of the one-off script `ocean_mmap.py`. They give its numbers, through the stages of `kind: grid`."""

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

from datakiln.compat.prepared import PreparedSource, prepare_source
from datakiln.compat.scalers import load_scalers, scalings_of
from datakiln.core.disk import sync
from datakiln.core.errors import DataError, collected_warnings, warn
from datakiln.grid.format import CUBE_FILE, META_FILE, SCALERS_FILE, SUFFIXES, stem_of
from datakiln.grid.formats.detection import find_sources
from datakiln.grid.legacy import TINY_TARGET_SCALE, conventions_of
from datakiln.grid.normalizer import Fit
from datakiln.grid.read.split_files import read_meta
from datakiln.grid.stages.fit.channels import choose_channels
from datakiln.grid.stages.fit.scalers import pickled_scalers
from datakiln.grid.stages.options import ChannelOptions, FitOptions, SpanOptions

Config = Mapping[str, Any]
Scalers = dict[str, Any]

RECIPE = "recipe"
"""The key of `_meta.npz` that says what the files were made from. Those that `ocean_mmap.py` wrote lack it."""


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
    """Write a split's cube, meta and scalers into `out_dir`, unless they are current. Return its path and scalers."""
    files = _files(data_name, mode, start_year, end_year, out_dir)
    source = Path(config["preprocessed_data_dir"]) / f"{data_name}.feather"
    span = SpanOptions((int(start_year), int(end_year)), int(config["window"]))
    options = FitOptions(
        dates=conventions_of(legacy=True).fit_dates(span.dates, span.window),
        channels=ChannelOptions((config["target"],), tuple(config["columns"]), tuple(config["norm_columns"])),
        scaler="robust",
        target_scale=1.0,
        target_upper=None if target_upper is None else float(target_upper),
        coordinate_channels="values",
        legacy=True,
    )
    if normalizer is None and mode != "train":
        warn(f"no normalizer was given for `{mode}`, so it has a fit of its own. Pass the one that `train` returned.")
    meta = read_meta(files[META_FILE]) if files[CUBE_FILE].exists() and files[META_FILE].exists() else None
    if meta is not None and (RECIPE not in meta or not source.exists()):
        warn(f"{files[CUBE_FILE]} is reused, though nothing shows that it matches the source. Delete it to rebuild.")
    elif meta is None or meta[RECIPE] != _recipe(source, options, normalizer) or not files[SCALERS_FILE].exists():
        _build(source, options, span, mode, normalizer, files)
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
    """Do as `preprocess_to_npy` does, and return only the path of the cube."""
    return preprocess_to_npy(config, data_name, mode, start_year, end_year, out_dir, normalizer)[0]


def load_normalizer(
    config: Config, data_name: str, mode: str, start_year: int, end_year: int, out_dir: str
) -> Scalers | None:
    """Return the scalers that lie beside a split's cube, or None if there are none."""
    path = _files(data_name, mode, start_year, end_year, out_dir)[SCALERS_FILE]
    return load_scalers(path) if path.exists() else None


def _files(data_name: str, mode: str, start_year: int, end_year: int, out_dir: str) -> dict[str, Path]:
    """Return the paths of a split's cube, scalers and meta, keyed by their names in the store."""
    stem = stem_of(mode, start_year, end_year, data_name)
    return {name: Path(out_dir, stem + SUFFIXES[name]) for name in (CUBE_FILE, SCALERS_FILE, META_FILE)}


def _recipe(source: Path, options: FitOptions, scalers: Scalers | None) -> str:
    """Spell all that a split's files depend on, so that a change of any of it can be seen."""
    given = None if scalers is None else scalings_of(scalers, options.channels.norm_columns or ())
    return json.dumps([source.stat().st_size, source.stat().st_mtime_ns, options, given], default=asdict)


def _build(
    source: Path, options: FitOptions, span: SpanOptions, mode: str, scalers: Scalers | None, files: dict[str, Path]
) -> None:
    """Make a split's files in a hidden folder beside their places, and then move them there."""
    find_sources(source)  # It says what is wrong with a source that is absent or of no known format.
    recipe, out = _recipe(source, options, scalers), files[CUBE_FILE].parent
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".", out) as name:
        draft = Path(name)
        prepared = prepare_source(source, options, draft)
        fit = prepared.fit(options, mode) if scalers is None else _given_fit(prepared, options, scalers, mode)
        prepared.write_cube(fit, span, mode, draft)
        (draft / SCALERS_FILE).write_bytes(pickled_scalers(fit) if scalers is None else pickle.dumps(scalers))
        np.savez(draft / META_FILE, shape=np.load(draft / CUBE_FILE, mmap_mode="r").shape, recipe=recipe)
        # The meta vouches for the others, so it goes first and comes last.
        files[META_FILE].unlink(missing_ok=True)
        for stored, path in files.items():
            sync(draft / stored)
            (draft / stored).replace(path)


def _given_fit(source: PreparedSource, options: FitOptions, scalers: Scalers, mode: str) -> Fit:
    """Return the user's scalers as a fit.

    They do not say whether the target of `train` was multiplied by 1e8, so its spread is compared with this split's.
    """
    channels = choose_channels(source.catalog, options.channels)
    [target] = options.channels.targets
    given = scalings_of(scalers, channels.normalized)
    factor = 1.0
    with collected_warnings(), suppress(DataError):  # A split may have no labels at all.
        target_alone = replace(options, channels=ChannelOptions((target,), columns=(), norm_columns=(target,)))
        own = source.fit(target_alone, mode)
        factor, spread = own.target_scale, own.columns[target].scale
        if target in given and 1 not in (spread, given[target].scale):
            ratio = given[target].scale / (spread / own.target_scale)
            factor = TINY_TARGET_SCALE if ratio > math.sqrt(TINY_TARGET_SCALE) else 1.0
    return Fit(
        channels=channels.names,
        scaler="robust",
        columns=given,
        counts={},
        period=("", ""),
        target_scale=factor,
        target_upper=options.target_upper,
        legacy=True,
        time_step="month",
        coordinate_channels="values",
        latitude=source.latitude,
        longitude=source.longitude,
    )
