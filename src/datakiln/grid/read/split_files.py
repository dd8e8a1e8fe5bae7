"""Finding a split's files in a result folder."""

from pathlib import Path
from typing import Any

import numpy as np

from datakiln.core.errors import DataError, did_you_mean
from datakiln.core.manifest import published_file, read_manifest
from datakiln.grid.format import SUFFIXES, stem_of


def split_files(folder: Path, split: str) -> dict[str, Path]:
    """By their names in the store."""
    manifest = read_manifest(folder, "grid")
    splits = manifest.settings["splits"]
    if split not in splits:
        raise DataError(f"{folder} has no split `{split}`. {did_you_mean(split, splits)}")
    stem = stem_of(split, splits[split][0], splits[split][1], manifest.dataset)
    return {name: published_file(folder, stem + suffix) for name, suffix in SUFFIXES.items()}


def read_meta(path: Path) -> dict[str, Any]:
    """With plain Python values in place of arrays that hold one."""
    with np.load(path) as file:
        return {key: value.item() if value.ndim == 0 else value for key, value in file.items()}
