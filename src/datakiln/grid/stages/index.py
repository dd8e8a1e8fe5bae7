"""The index stage, which lists one split's patches. They are counted from running sums, not looked at one by one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from datakiln.core.disk import require_space
from datakiln.core.errors import DataError, warn
from datakiln.grid.cube import read_coverage
from datakiln.grid.format import AXES_FILE, INDEX_FILE, MAX_AXIS, META_FILE
from datakiln.grid.grid import Grid
from datakiln.grid.names import find_name
from datakiln.grid.stages.options import IndexOptions
from datakiln.grid.timeline import Integers, Timeline

# For each patch: three int64 in the index, and its count of labels in the meta.
BYTES_PER_PATCH = 28


@dataclass(frozen=True)
class PatchLayout:
    """Where patches lie on a grid."""

    size: tuple[int, int]
    """The rows and the columns of a patch."""
    stride: tuple[int, int]
    rows: Integers
    """The positions on the latitude axis at which patches start."""
    columns: Integers


def patch_layout(options: IndexOptions, grid: Grid) -> PatchLayout:
    """Lay patches on a grid, or say why they do not fit."""
    latitudes, longitudes = grid.shape
    height, width = options.patch or (latitudes, longitudes)
    if height > latitudes or width > longitudes:
        patch = height if height == width else [height, width]
        raise DataError(f"`patch` is {patch}, and the grid is {latitudes} x {longitudes} cells.\nMake it smaller.")
    if options.wrap and not grid.is_full_circle:
        raise DataError(f"`wrap` needs longitudes all around the globe, and the grid has {grid}.\nRemove `wrap`.")
    down, across = (min(options.stride or max(1, side // 2), MAX_AXIS) for side in (height, width))
    if options.wrap and options.patch:
        columns = np.arange(0, longitudes, across)
    else:
        columns = _starts_along(longitudes, width, across)
    return PatchLayout((height, width), (down, across), _starts_along(latitudes, height, down), columns)


def write_index(cube: Path, options: IndexOptions, split: str, out: Path) -> None:
    """Write a split's index and its meta into `out`. `cube` is the folder of its cube, whose values are not read."""
    with np.load(cube / AXES_FILE) as file:
        axes = dict(file)
    grid = Grid.from_arrays(axes)
    patches = patch_layout(options, grid)
    window_ends = _window_ends(axes, options, split)
    require_space(out, BYTES_PER_PATCH * len(patches.rows) * len(patches.columns) * len(window_ends))
    coverage = read_coverage(cube, *grid.shape, len(axes["times"]), int(axes["target_count"]))
    counter = _PatchCounter(coverage, grid.shape[1], patches, window_ends, options)
    label_counts = []
    with (out / INDEX_FILE).open("wb") as index:
        _write_header(index, 0)
        for row, counts, kept in counter.strips():
            column, step = np.nonzero(kept)
            starts = np.empty((len(column), 3), np.int64)
            starts[:, 0], starts[:, 1] = row, patches.columns[column]
            starts[:, 2] = (window_ends - options.window + 1)[step]
            index.write(starts.data)
            label_counts.append(counts[kept].astype(np.min_scalar_type(counter.labels_per_sample)))
        _write_header(index, total := sum(map(len, label_counts)))
    _check_result(total, coverage, axes, options, split)
    np.savez(
        out / META_FILE,
        **axes,
        window=options.window,
        patch=_one_if_equal(patches.size),
        stride=_one_if_equal(patches.stride),
        lead=np.array(options.leads, np.int64),
        forcings=np.array([find_name(name, axes["channels"].tolist()) for name in options.forcings], str),
        wrap=options.wrap,
        target_is_list=options.target_is_list,
        add_history_target=options.add_history_target,
        min_label_fraction=np.nan if options.min_label_fraction is None else options.min_label_fraction,
        label_counts=np.concatenate(label_counts),
    )


def _starts_along(size: int, patch: int, stride: int) -> Integers:
    """Return where patches start along an axis. The last touches the edge, even where the stride stops short."""
    return np.append(np.arange(0, size - patch, stride), size - patch)


def _one_if_equal(sides: tuple[int, int]) -> int | tuple[int, int]:
    return sides[0] if sides[0] == sides[1] else sides


def _window_ends(axes: dict[str, Any], options: IndexOptions, split: str) -> Integers:
    """Return the steps at which a window can end: it touches no gap, and all its labels lie in the split."""
    leads, steps = options.leads or (0,), len(axes["times"])
    ends = np.array(range(int(axes["first_label"]) - min(leads), steps - max(leads)), np.int64)
    gaps_before = np.concatenate([[0], np.cumsum(axes["absent"])])
    if len(ends):
        ends = ends[gaps_before[ends + 1] == gaps_before[ends + 1 - options.window]]
        ends = ends[np.logical_and.reduce([axes["in_split"][ends + lead] for lead in leads])]
    if not len(ends):
        unit = Timeline(axes["time_step"].item()).unit
        ending = f"and labels up to {max(leads)} later within" if options.leads else "that end in"
        settings = "`window` or `lead`" if options.leads else "`window`"
        raise DataError(
            f"`{split}` has no {options.window} {unit}s in a row {ending} its dates. It runs from {axes['times'][0]} "
            f"to {axes['times'][-1]}.\nShorten {settings}, give it more dates, or correct `time_step`."
        )
    return ends


def _check_result(
    patches: int, coverage: NDArray[np.uint8], axes: dict[str, Any], options: IndexOptions, split: str
) -> None:
    if not patches and options.by_labels:
        raise DataError(f"no patch of `{split}` has enough labels.\nLower `min_label_fraction`, or check `target`.")
    if not patches:
        warn(f"{split}: nothing was observed in these dates, so the index is empty.")
    elif options.add_history_target and (options.window > 1 or options.leads):
        for layer, target in enumerate(axes["channels"][-int(axes["target_count"]) :]):
            if not coverage[:, layer].any():
                warn(
                    f"{split}: the target `{target}` has no value, so its history is 0 in every sample. If the model "
                    "was trained with `add_history_target`, add the target's earlier values to the source. If not, set "
                    "that to false."
                )


class _PatchCounter:
    """Counts the labels of every patch, one row of patches at a time."""

    def __init__(
        self,
        coverage: NDArray[np.uint8],
        longitudes: int,
        patches: PatchLayout,
        window_ends: Integers,
        options: IndexOptions,
    ) -> None:
        self._coverage, self._longitudes, self._patches = coverage, longitudes, patches
        self._ends, self._options, self._leads = window_ends, options, options.leads or (0,)
        self._targets = coverage.shape[1] - 1
        self.labels_per_sample = math.prod(patches.size) * len(self._leads) * self._targets

    def strips(self) -> Iterator[tuple[int, NDArray[Any], NDArray[np.bool_]]]:
        """Yield each starting row and, as (column, window) arrays, its patches' label counts and which to keep."""
        fraction, height = self._options.min_label_fraction, self._patches.size[0]
        least = 1 if fraction is None else math.ceil(fraction * self.labels_per_sample - 1e-9)
        for row in self._patches.rows.tolist():
            strip = self._coverage[row : row + height]
            counts = self._label_counts(strip)
            kept = counts >= least if self._options.by_labels else (counts > 0) | self._is_observed(strip)
            yield row, counts.T, kept.T

    def _label_counts(self, strip: NDArray[np.uint8]) -> NDArray[Any]:
        by_meridian = np.zeros((strip.shape[2], self._longitudes), np.min_scalar_type(len(strip) * self._targets))
        for parallel in strip:
            for layer in parallel[:-1]:
                by_meridian += np.unpackbits(layer, axis=-1, count=self._longitudes)
        by_patch = self._summed_over_patches(by_meridian)
        return sum((by_patch[self._ends + lead] for lead in self._leads[1:]), by_patch[self._ends + self._leads[0]])

    def _is_observed(self, strip: NDArray[np.uint8]) -> NDArray[np.bool_]:
        """Return whether anything was observed in each window and patch."""
        by_meridian = np.unpackbits(np.bitwise_or.reduce(strip[:, -1]), axis=-1, count=self._longitudes)
        so_far = np.pad(np.cumsum(self._summed_over_patches(by_meridian) > 0, axis=0, dtype=np.int32), ((1, 0), (0, 0)))
        observed: NDArray[np.bool_] = so_far[self._ends + 1] > so_far[self._ends + 1 - self._options.window]
        return observed

    def _summed_over_patches(self, by_meridian: NDArray[Any]) -> NDArray[Any]:
        """Sum a (step, longitude) array over the columns of each patch, which may cross the seam."""
        columns, width = self._patches.columns, self._patches.size[1]
        around = np.concatenate([by_meridian, by_meridian[:, : max(0, columns[-1] + width - self._longitudes)]], axis=1)
        dtype = np.int32 if self.labels_per_sample < 2**31 else np.int64
        running: NDArray[Any] = np.zeros((len(around), around.shape[1] + 1), dtype)
        np.cumsum(around, axis=1, out=running[:, 1:])
        sums: NDArray[Any] = running[:, columns + width] - running[:, columns]
        return sums


def _write_header(file: BinaryIO, patches: int) -> None:
    """Write the index's header at its start. NumPy pads a header, so the number of patches can grow in place."""
    file.seek(0)
    np.lib.format.write_array_header_1_0(file, {"descr": "<i8", "fortran_order": False, "shape": (patches, 3)})
