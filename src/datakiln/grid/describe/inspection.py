"""Describing tables and their results, and guessing a config for a table."""

import glob
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from datakiln.core.description import Suggestion, Table
from datakiln.core.errors import DataError
from datakiln.core.manifest import read_manifest
from datakiln.grid.describe.outline import outline_of
from datakiln.grid.format import COORDINATE_CHANNELS, META_FILE, NORMALIZER_FILE, TimeStep
from datakiln.grid.normalizer_file import Fit, read_fit
from datakiln.grid.read.split_files import read_meta, split_files
from datakiln.grid.sources.files import pattern_inside
from datakiln.grid.sources.names import folded

LIKELY_TARGETS = ("target", "label", "pco2", "fco2")
USUAL_PATCH = 18
USUAL_WINDOWS: dict[TimeStep, int] = {"day": 7, "month": 13, "year": 3}


def suggest(source: Path) -> list[Suggestion] | None:
    if source.is_dir() and (pattern := pattern_inside(source)):
        with suppress(DataError):  # Files that make no grid can still be packed.
            settings = suggest(Path(glob.escape(str(source)), pattern)) or []
            return [
                Suggestion("source", pattern, "to pack the files instead, name their folder, with `kind: archive`"),
                *settings,
            ]
    if (outline := outline_of(source)) is None:
        return None
    if not (names := list(outline.names.values())):
        raise DataError(f"{source} has no column of numbers with one value for each cell and time.")
    target = next(
        (name for likely in LIKELY_TARGETS for name in names if likely in folded(name)), outline.main or names[-1]
    )
    step, splits = outline.time_step, _splits(sorted({date[0] for date in outline.dates}))
    train_steps = {
        date[: len(COORDINATE_CHANNELS[step]) - 2] for date in outline.dates if date[0] <= splits["train"][1]
    }
    shortest = min(len(outline.axis(role)) for role in outline.places)
    left_out = f"; not {', '.join(outline.left_out)}, with several depths or the like" if outline.left_out else ""
    return [
        *([Suggestion("coordinates", outline.coordinates)] if outline.coordinates else []),
        Suggestion("time_step", step),
        Suggestion("columns", [*COORDINATE_CHANNELS[step], *names], f"the channels{left_out}"),
        Suggestion("target", target, "a guess: name the column to predict"),
        Suggestion("splits", splits, "first and last year"),
        Suggestion("window", max(1, min(USUAL_WINDOWS[step], len(train_steps) // 3)), "time steps in a sample"),
        Suggestion("patch", min(USUAL_PATCH, max(1, shortest // 2)), "cells along its side"),
    ]


def describe(path: Path) -> list[Table] | None:
    if path.name == NORMALIZER_FILE and path.is_file():
        return [normalizer_table(read_fit(path))]
    if path.suffix == ".npy" and path.is_file():
        try:
            array = np.load(path, mmap_mode="r")
        except (ValueError, EOFError):
            raise DataError(f"{path} is cut short, or is not an array of numbers.\nCopy or build it again.") from None
        return [Table("Array", [("shape", " x ".join(map(str, array.shape))), ("dtype", str(array.dtype))])]
    if (outline := outline_of(path)) is None:
        return None
    first, last = ("-".join(f"{part:02}" for part in date if part) for date in (min(outline.dates), max(outline.dates)))
    rows = [
        *((f"{role}s", outline.axis(role).text()) for role in outline.places),
        ("times", f"{len(outline.dates):,} from {first} to {last}, by {outline.time_step}"),
        ("channels", ", ".join(outline.names.values())),
        *([("with several depths or the like", ", ".join(outline.left_out))] if outline.left_out else []),
    ]
    return [Table("Gridded data", rows)]


def describe_result(folder: Path) -> list[Table]:
    metas = {
        split: read_meta(split_files(folder, split)[META_FILE]) for split in read_manifest(folder).settings["splits"]
    }
    return [splits_table(metas), normalizer_table(read_fit(folder / NORMALIZER_FILE))]


def verify(file: Path) -> None:
    """No file of a grid holds checksums of its own."""


def splits_table(metas: Mapping[str, Mapping[str, Any]]) -> Table:
    rows = []
    for split, meta in metas.items():
        counts, labels = meta["label_counts"], f"{meta['times'][meta['first_label']]} to {meta['times'][-1]}"
        share = f"{counts.mean() / meta['patch'] ** 2:.0%}" if len(counts) else ""
        rows.append((split, labels, f"{len(counts):,}", share, " x ".join(map(str, meta["shape"]))))
    return Table("Splits", rows, ("split", "labels", "patches", "labelled", "cube"))


def normalizer_table(fit: Fit) -> Table:
    rows = []
    for name in fit.channels:
        scaling = fit.columns.get(name)
        center, scale = (f"{scaling.center:.6g}", f"{scaling.scale:.6g}") if scaling else ("as it is", "")
        rows.append((name, center, scale, f"{fit.counts[name]:,}" if name in fit.counts else ""))
    title = f"The {fit.scaler} fit, on {fit.period[0]} to {fit.period[1]}"
    return Table(title, rows, ("channel", "center", "scale", "values"))


def _splits(years: Sequence[int]) -> dict[str, list[int]]:
    """In time order, with about a tenth of the years for each of `valid` and `test`."""
    names = ["train", "valid", "test"] if len(years) > 2 else ["train", "test"][: len(years)]
    held = max(1, len(years) // 10)
    cuts = [0, *(len(years) - held * later for later in reversed(range(len(names))))]
    return {name: [years[start], years[stop - 1]] for name, (start, stop) in zip(names, pairwise(cuts), strict=True)}
