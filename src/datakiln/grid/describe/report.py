"""The sections of a grid's report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from datakiln.core.description import TextTable
from datakiln.core.description.charts import histogram
from datakiln.core.description.report import Gallery
from datakiln.core.wording import counted
from datakiln.grid.describe.inspection import normalizer_table, splits_table
from datakiln.grid.describe.report_cubes import SAMPLED_VALUES, SplitCube
from datakiln.grid.describe.report_maps import SplitMaps, label_of
from datakiln.grid.describe.report_timeline import timeline_picture
from datakiln.grid.format import CUBE_FILE, META_FILE, NORMALIZER_FILE
from datakiln.grid.names import find_name
from datakiln.grid.normalizer import Fit, denormalized, read_stored_fit
from datakiln.grid.read.split_files import read_meta, sample_shape
from datakiln.grid.stages.options import ReportDetails
from datakiln.grid.timeline import Timeline

MOST_HISTOGRAMS = 36


def report_content(inputs: Mapping[str, Path], details: object) -> tuple[list[str], list[TextTable | Gallery]]:
    """Return the warnings that only the report gives, and its sections. `inputs` are the stages' folders, by label."""
    fit = read_stored_fit(inputs["fit"] / NORMALIZER_FILE)
    of_blocks = details if isinstance(details, ReportDetails) else None
    splits = [label.removeprefix("cube-") for label in inputs if label.startswith("cube-")]
    metas = {split: read_meta(inputs[f"index-{split}"] / META_FILE) for split in splits}
    cubes = {split: SplitCube(inputs[f"cube-{split}"] / CUBE_FILE, metas[split]) for split in splits}
    mapped = "train" if "train" in splits else splits[0]
    maps = SplitMaps(mapped, metas[mapped], cubes[mapped].recent_maps(), fit)
    in_layout = {channel.name: channel for channel in of_blocks.channels} if of_blocks else {}
    loaded = {name: in_layout[found] for name in fit.measured if (found := find_name(name, in_layout))}
    return maps.warnings_of_no_land(loaded), [
        maps.channels(series=[name for name, channel in loaded.items() if channel.is_series]),
        maps.labels(),
        Gallery(
            f"The {'sources and the ' * bool(of_blocks)}splits in time", [timeline_picture(metas, of_blocks)], "full"
        ),
        splits_table(metas),
        _samples_table(metas[mapped], fit),
        _histograms(cubes, fit),
        normalizer_table(fit),
    ]


def _samples_table(meta: Mapping[str, Any], fit: Fit) -> TextTable:
    shape, unit = sample_shape(meta), Timeline(fit.time_step).unit
    channels = len(fit.channels) - (0 if shape.has_target_history else shape.targets)
    x, y = (
        " x ".join(map(str, sizes)) for sizes in ((shape.rows, shape.columns, shape.window, channels), shape.labels)
    )
    rows = [
        ("x", f"{x}, for rows, columns, window and channel"),
        ("y", f"{y}, for rows, columns{', lead' * bool(shape.leads)} and target"),
        ("targets", ", ".join(fit.targets)),
    ]
    if shape.leads:
        rows.append(
            ("leads", f"{', '.join(map(str, shape.leads))} {unit}{'s' * (shape.leads != (1,))} after the window")
        )
    if meta["holdout"] is not None:
        cells = int(np.count_nonzero(meta["holdout"] & ~meta["land"]))
        rows.append(
            ("held out", f"{counted(cells, 'cell')}, {cells / max(1, (~meta['land']).sum()):.0%} of those off land")
        )
    if shape.wraps:
        rows.append(("seam", "patches cross it"))
    if fit.mask:
        rows.append(("land", f"where {fit.mask} has no value in train"))
    rows += [(name, f"derived as {expression}") for name, expression in fit.derived.items()]
    rows += [(name, f"transformed by {transform}") for name, transform in fit.transform.items()]
    return TextTable("A sample", rows)


def _histograms(cubes: Mapping[str, SplitCube], fit: Fit) -> Gallery:
    values = {split: cube.random_values().astype(np.float64) for split, cube in cubes.items()}
    pictures = []
    for name in fit.measured[-MOST_HISTOGRAMS:]:
        position = fit.channels.index(name)
        label = "anomaly of " * (name in fit.anomalies) + label_of(next(iter(cubes.values())).meta, position)
        physical = {split: denormalized(fit, name, sample[:, position]) for split, sample in values.items()}
        missing = ", ".join(f"{split} {np.isnan(sample).mean():.0%}" for split, sample in physical.items())
        pictures.append(histogram(label, physical, f"Missing: {missing}"))
    note = f"In the source's units, from up to {SAMPLED_VALUES:,} random cells and steps of each split."
    return Gallery("Each channel, by split", pictures, "third", note)
