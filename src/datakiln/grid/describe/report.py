"""The sections of a grid's report. It reads a fixed number of cells, whatever the size of the cubes."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.description import TextTable
from datakiln.core.report import Gallery, Picture, new_figure, picture_of
from datakiln.grid.describe.inspection import normalizer_table, splits_table
from datakiln.grid.format import COORDINATES, CUBE_FILE, META_FILE, NORMALIZER_FILE
from datakiln.grid.normalizer_file import read_fit
from datakiln.grid.read.normalizer import Normalizer
from datakiln.grid.read.split_files import read_meta

MAP_CELLS = 70_000
MAP_STEPS = 60
SAMPLED_VALUES = 30_000
MOST_HISTOGRAMS = 36
LAND = "#d9dde1"


def report_sections(inputs: Mapping[str, Path]) -> list[TextTable | Gallery]:
    """`inputs` are the stages' folders, by label."""
    fit = read_fit(inputs["fit"] / NORMALIZER_FILE)
    normalizer = Normalizer(fit)
    splits = [label.removeprefix("cube-") for label in inputs if label.startswith("cube-")]
    metas = {split: read_meta(inputs[f"index-{split}"] / META_FILE) for split in splits}
    cubes = {split: inputs[f"cube-{split}"] / CUBE_FILE for split in splits}
    mapped = "train" if "train" in splits else splits[0]
    samples = {split: _sample(cubes[split], metas[split]) for split in splits}
    measured = [(position, name) for position, name in enumerate(fit.channels) if name not in COORDINATES]
    histograms = [
        _histogram(name, {split: normalizer.inverse(name, each[:, position]) for split, each in samples.items()})
        for position, name in measured[-MOST_HISTOGRAMS:]
    ]
    note = f"In the source's units, from up to {SAMPLED_VALUES:,} random cells and steps of each split."
    return [
        _maps(cubes[mapped], metas[mapped], normalizer, mapped),
        Gallery("The splits in time", [_timeline(metas)], "half"),
        splits_table(metas),
        Gallery("Each channel, by split", histograms, "third", note),
        normalizer_table(fit),
    ]


def _read(
    cube: Path, meta: Mapping[str, Any], starts: NDArray[Any], steps: int, channels: slice
) -> NDArray[np.float32]:
    """`steps` steps from each start. A memory map would read far around each."""
    *_, width = shape = meta["shape"]
    header = cube.stat().st_size - 4 * int(np.prod(shape))
    with cube.open("rb", buffering=0) as file:
        runs = (os.pread(file.fileno(), 4 * width * steps, header + 4 * width * start) for start in starts.tolist())
        return np.array([np.frombuffer(run, np.float32).reshape(steps, width)[:, channels].copy() for run in runs])


def _sample(cube: Path, meta: Mapping[str, Any]) -> NDArray[np.float32]:
    shape, first = meta["shape"][:3], meta["first_label"]
    own = (shape[0], shape[1], shape[2] - first)
    chosen = np.sort(np.random.default_rng(0).choice(np.prod(own), min(SAMPLED_VALUES, np.prod(own)), replace=False))
    latitude, longitude, time = np.unravel_index(chosen, own)
    return _read(cube, meta, np.ravel_multi_index((latitude, longitude, time + first), shape), 1, slice(None))[:, 0]


def _maps(cube: Path, meta: Mapping[str, Any], normalizer: Normalizer, split: str) -> Gallery:
    latitudes, longitudes, steps, _ = meta["shape"]
    target, shown = str(meta["channels"][-1]), min(MAP_STEPS, steps - meta["first_label"])
    thin = int(np.ceil(np.sqrt(latitudes * longitudes / MAP_CELLS)))
    cells = np.arange(latitudes * longitudes).reshape(latitudes, longitudes)[::thin, ::thin]
    labels = _read(cube, meta, (cells.ravel() + 1) * steps - shown, shown, slice(-1, None)).reshape(*cells.shape, shown)
    counts = np.isfinite(labels).sum(axis=-1)
    mean = normalizer.inverse(target, np.nansum(labels, axis=-1) / np.where(counts, counts, np.nan))
    coverage = np.where(meta["land"][::thin, ::thin], np.nan, 100 * counts / shown)
    wide = longitudes > 3 * latitudes

    def draw(values: NDArray[Any], label: str, caption: str, **style: Any) -> Picture:
        figure = new_figure(7.5, 1.9) if wide else new_figure(5, 3)
        axes = figure.add_subplot(facecolor=LAND, xlabel="longitude", ylabel="latitude")
        mesh = axes.pcolormesh(meta["longitude"][::thin], meta["latitude"][::thin], values, shading="nearest", **style)
        figure.colorbar(mesh, label=f"{label:.24}", aspect=12, pad=0.02)
        return picture_of(figure, caption)

    pictures = [
        draw(mean, target, f"The mean of {target}. Grey has no label."),
        draw(coverage, "% of steps", "How often a cell has a label. Grey is land.", cmap="plasma", vmin=0, vmax=100),
    ]
    note = f"From {split}, {meta['times'][-shown]} to {meta['times'][-1]}."
    return Gallery(f"The target, {target}", pictures, "full" if wide else "half", note)


def _timeline(metas: Mapping[str, Mapping[str, Any]]) -> Picture:
    figure = new_figure(5, 0.8 + 0.35 * len(metas))
    axes = figure.add_subplot(yticks=range(len(metas)), yticklabels=[f"{split:.20}" for split in metas], xlabel="year")
    for row, meta in enumerate(metas.values()):
        width = 1 / {"year": 1, "month": 12, "day": 365}[meta["time_step"]]
        dates = np.array([[*map(int, text.split("-")), 1, 1][:3] for text in meta["times"]])
        starts = dates[:, 0] + (dates[:, 1] - 1) / 12 + (dates[:, 2] - 1) / 372
        first = meta["first_label"]
        for begin, end, alpha in ((starts[0], starts[first], 0.3), (starts[first], starts[-1] + width, 1)):
            axes.broken_barh([(begin, end - begin)], (row - 0.35, 0.7), color=f"C{row % 10}", alpha=alpha, linewidth=0)
        axes.broken_barh(
            [(start, width) for start in starts[meta["absent"]]], (row - 0.35, 0.7), color="black", linewidth=0
        )
    axes.invert_yaxis()
    axes.locator_params(axis="x", integer=True, nbins=7)
    axes.ticklabel_format(axis="x", useOffset=False)
    return picture_of(figure, "Pale steps are inputs only. Black steps are absent from the source.")


def _histogram(name: str, samples: Mapping[str, NDArray[np.float64]]) -> Picture:
    figure = new_figure(3.2, 2.2)
    axes = figure.add_subplot(yticks=[], xlabel=f"{name:.36}")
    observed = {split: values[np.isfinite(values)] for split, values in samples.items()}
    if (pooled := np.concatenate(list(observed.values()))).size:
        low, high = np.percentile(pooled, [0.1, 99.9])
        margin = 0 if high - low > 1e-9 * abs(low) else max(abs(low) / 100, 0.5)
        edges = np.linspace(low - margin, high + margin, 41)
        for row, (split, values) in enumerate(observed.items()):
            shares = np.histogram(np.clip(values, edges[0], edges[-1]), edges)[0] / max(len(values), 1)
            axes.stairs(shares, edges, color=f"C{row % 10}", label=f"{split:.20}", linewidth=1.3)
        axes.legend(frameon=False, fontsize=8)
        axes.locator_params(axis="x", nbins=5)
    missing = ", ".join(f"{split} {1 - len(observed[split]) / len(values):.0%}" for split, values in samples.items())
    return picture_of(figure, f"Missing: {missing}")
