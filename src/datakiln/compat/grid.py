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

from datakiln.compat.prepared import LoadedSplit
from datakiln.compat.scalers import load_scalers, scalings_of
from datakiln.core.disk import sync
from datakiln.core.errors import DataError, collected_warnings, warn
from datakiln.core.sources import find_sources
from datakiln.grid.format import CUBE_FILE, META_FILE, SCALERS_FILE, SUFFIXES, stem_of
from datakiln.grid.legacy import TINY_TARGET_SCALE
from datakiln.grid.normalizer import Fit, Scaling
from datakiln.grid.read.split_files import read_meta
from datakiln.grid.settings import GridSettings
from datakiln.grid.stages.scalers import scalers_of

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
    settings = GridSettings(
        kind="grid",
        source=source,
        target=config["target"],
        columns=tuple(config["columns"]),
        norm_columns=tuple(config["norm_columns"]),
        splits={"train": (int(start_year), int(end_year))},
        window=int(config["window"]),
        patch=1,
        target_upper=None if target_upper is None else float(target_upper),
        legacy=True,
    )
    if normalizer is None and mode != "train":
        warn(f"no normalizer was given for `{mode}`, so it has a fit of its own. Pass the one that `train` returned.")
    meta = read_meta(files[META_FILE]) if files[CUBE_FILE].exists() and files[META_FILE].exists() else None
    if meta is not None and (RECIPE not in meta or not source.exists()):
        warn(f"{files[CUBE_FILE]} is reused, though nothing shows that it matches the source. Delete it to rebuild.")
    elif meta is None or meta[RECIPE] != _recipe(settings, normalizer) or not files[SCALERS_FILE].exists():
        _build(settings, mode, normalizer, files)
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


def _recipe(settings: GridSettings, scalers: Scalers | None) -> str:
    """Spell all that a split's files depend on, so that a change of any of it can be seen."""
    given = None if scalers is None else scalings_of(scalers, settings.norm_columns or ())
    states = [
        (state.size, state.mtime_ns, state.ctime_ns)
        for source in find_sources(settings.source or ())
        for state in source.states()
    ]
    return json.dumps([states, settings.model_dump(mode="json", exclude={"source"}), given], default=asdict)


def _build(settings: GridSettings, mode: str, scalers: Scalers | None, files: dict[str, Path]) -> None:
    """Make a split's files in a hidden folder beside their places, and then move them there."""
    recipe, out = _recipe(settings, scalers), files[CUBE_FILE].parent
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".", out) as name:
        draft = Path(name)
        split = LoadedSplit(settings, mode, draft)
        fit = split.fit(split.draft) if scalers is None else _given_fit(split, scalers)
        split.write_cube(fit, draft)
        (draft / SCALERS_FILE).write_bytes(pickle.dumps(scalers_of(fit) if scalers is None else scalers))
        np.savez(draft / META_FILE, shape=np.load(draft / CUBE_FILE, mmap_mode="r").shape, recipe=recipe)
        # The meta vouches for the others, so it goes first and comes last.
        files[META_FILE].unlink(missing_ok=True)
        for stored, path in files.items():
            sync(draft / stored)
            (draft / stored).replace(path)


def _given_fit(split: LoadedSplit, scalers: Scalers) -> Fit:
    """Return the user's scalers as a fit.

    They do not say whether the target of `train` was multiplied by 1e8, so its spread is compared with this split's.
    """
    [target], given, factor = split.draft.targets, scalings_of(scalers, list(split.draft.columns)), 1.0
    with collected_warnings(), suppress(DataError):  # A split may have no labels at all.
        own = split.fit(replace(split.draft, channels=(target,), columns={target: Scaling(0, 1)}))
        factor, spread = own.target_scale, own.columns[target].scale
        if target in given and 1 not in (spread, given[target].scale):
            ratio = given[target].scale / (spread / own.target_scale)
            factor = TINY_TARGET_SCALE if ratio > math.sqrt(TINY_TARGET_SCALE) else 1.0
    return replace(split.draft, columns=given, target_scale=factor)
