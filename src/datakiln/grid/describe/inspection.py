"""What `datakiln init` and `datakiln inspect` ask about a grid's sources and results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from datakiln.core.description import Suggestion, TextTable
from datakiln.core.errors import DataError
from datakiln.core.manifest import read_manifest
from datakiln.grid.describe.products import pattern_of
from datakiln.grid.describe.proposal import propose_datasets
from datakiln.grid.describe.source_tables import source_tables
from datakiln.grid.format import META_FILE, NORMALIZER_FILE
from datakiln.grid.normalizer import Fit, read_fit
from datakiln.grid.read.split_files import labels_per_sample, read_meta, split_files


def suggest_together(sources: Sequence[Path]) -> list[tuple[list[Path], list[Suggestion]]]:
    """Return the arguments and the settings of each grid dataset that `init` can make of these arguments."""
    return propose_datasets(sources)


def suggest(source: Path) -> list[Suggestion] | None:
    """Return the settings of the first dataset that one file, glob or folder makes, or None if it makes none."""
    return next((settings for _, settings in propose_datasets([source])), None)


def describe(path: Path) -> list[TextTable] | None:
    """Describe a source, a normalizer or a cube; return None for any other path."""
    if path.name == NORMALIZER_FILE and path.is_file():
        return [normalizer_table(read_fit(path))]
    if path.suffix == ".npy" and path.is_file():
        try:
            array = np.load(path, mmap_mode="r")
        except (ValueError, EOFError):
            raise DataError(f"{path} is cut short, or is not an array of numbers.\nCopy or build it again.") from None
        return [TextTable("Array", [("shape", " x ".join(map(str, array.shape))), ("dtype", str(array.dtype))])]
    if (pattern := pattern_of(path)) is None:
        return None
    try:
        return source_tables(pattern)
    except DataError:
        if pattern == path:
            raise
        return None  # A folder whose files cannot be read is described as one to pack.


def describe_result(folder: Path) -> list[TextTable]:
    """Describe the splits and the normalizer in a result folder."""
    metas = {
        split: read_meta(split_files(folder, split)[META_FILE]) for split in read_manifest(folder).settings["splits"]
    }
    return [splits_table(metas), normalizer_table(read_fit(folder / NORMALIZER_FILE))]


def verify(file: Path) -> None:
    """No file of a grid holds checksums of its own."""


def splits_table(metas: Mapping[str, Mapping[str, Any]]) -> TextTable:
    """Return each split's labelled period, patches and shape, from the contents of its `_meta.npz`."""
    rows = []
    for split, meta in metas.items():
        counts, labels = meta["label_counts"], f"{meta['times'][meta['first_label']]} to {meta['times'][-1]}"
        share = f"{counts.mean() / labels_per_sample(meta):.0%}" if len(counts) else ""
        rows.append((split, labels, f"{len(counts):,}", share, " x ".join(map(str, meta["shape"]))))
    return TextTable("Splits", rows, ("split", "labels", "patches", "labelled", "cube"))


def normalizer_table(fit: Fit) -> TextTable:
    """Return each channel's center and scale, and the number of values that they were fitted on."""
    rows = []
    for name in fit.channels:
        scaling = fit.columns.get(name)
        center, scale = (f"{scaling.center:.6g}", f"{scaling.scale:.6g}") if scaling else ("as it is", "")
        rows.append((name, center, scale, f"{fit.counts[name]:,}" if name in fit.counts else ""))
    title = f"The {fit.scaler} fit, on {fit.period[0]} to {fit.period[1]}"
    return TextTable(title, rows, ("channel", "center", "scale", "values"))
