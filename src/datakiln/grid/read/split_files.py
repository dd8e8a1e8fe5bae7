"""Finding a split's files in a result folder, and reading its meta."""

import math
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from datakiln.core.errors import DataError, did_you_mean
from datakiln.core.manifest import published_file, read_manifest
from datakiln.grid.cube import CELLS_FIRST
from datakiln.grid.format import SUFFIXES, stem_of
from datakiln.grid.read.patches import SampleShape
from datakiln.grid.splits import Split

# What holds for a result whose meta lacks these keys, as the earliest ones do.
_META_DEFAULTS = {
    "dimensions": CELLS_FIRST,
    "units": None,
    "target_count": 1,
    "target_is_list": False,
    "lead": (),
    "wrap": False,
    "holdout": None,
}


def split_files(folder: Path, split: str) -> dict[str, Path]:
    """Return the paths of a split's published files, keyed by their names in the store."""
    manifest = read_manifest(folder, "grid")
    splits = manifest.settings["splits"]
    if split not in splits:
        raise DataError(f"{folder} has no split `{split}`. {did_you_mean(split, splits)}")
    stem = stem_of(split, *Split.of(splits[split]).dates, manifest.dataset)
    names = {name: stem + suffix for name, suffix in SUFFIXES.items()}
    return {name: published_file(folder, published) for name, published in names.items() if published in manifest.files}


def read_meta(path: Path, without: Collection[str] = ()) -> dict[str, Any]:
    """Read a `_meta.npz`, but for the keys in `without`. An array that holds one value comes as a Python value."""
    with np.load(path) as file:
        arrays = {key: file[key] for key in file if key not in without}
    return _META_DEFAULTS | {key: value.item() if value.ndim == 0 else value for key, value in arrays.items()}


def sample_shape(meta: Mapping[str, Any]) -> SampleShape:
    rows, columns = np.broadcast_to(meta["patch"], 2).tolist()
    leads = tuple(map(int, meta["lead"]))
    return SampleShape(
        rows, columns, meta["window"], meta["add_history_target"], meta["target_count"], leads, meta["wrap"]
    )


def labels_per_sample(meta: Mapping[str, Any]) -> int:
    """Return the number of values in a sample's `y`."""
    return math.prod(sample_shape(meta).labels)


def date_of(text: str) -> list[int]:
    """Return the year, month, day and hour at which one of a meta's `times`, such as "2004-07", begins."""
    parts = [int(part) for part in re.split("[-T]", text)]
    return parts + [0, 1, 1, 0][len(parts) :]


def unit_of_channel(meta: Mapping[str, Any], position: int) -> str:
    """Return the unit that the source states for a channel, or an empty text."""
    return "" if meta["units"] is None else str(meta["units"][position])
