"""One split's patches, counted from running sums instead of looked at one by one."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.disk import require_space
from datakiln.core.errors import DataError, warn
from datakiln.grid.format import COVERAGE_FILE, INDEX_FILE, META_FILE, SPAN_FILE
from datakiln.grid.stages.options import IndexOptions


def write_index(cube: Path, options: IndexOptions, split: str, out: Path) -> None:
    """`cube` is the folder of the split's cube."""
    with np.load(cube / SPAN_FILE) as file:
        span = dict(file)
    latitudes, longitudes, steps, _ = span["shape"].tolist()
    if options.patch > min(latitudes, longitudes):
        raise DataError(
            f"`patch` is {options.patch}, and the grid is {latitudes} x {longitudes} cells.\nMake it smaller."
        )
    labels = _label_steps(span["absent"], int(span["first_label"]), options.window)
    if not len(labels):
        raise DataError(
            f"`{split}` has no {options.window} {span['time_step']}s in a row that end in its years. It runs from "
            f"{span['times'][0]} to {span['times'][-1]}.\n"
            "Shorten `window`, give it more years, or correct `time_step`."
        )
    rows, columns = (patch_starts(size, options.patch, options.stride) for size in (latitudes, longitudes))
    require_space(out, 28 * len(rows) * len(columns) * len(labels))
    coverage = np.memmap(cube / COVERAGE_FILE, np.uint8, "r", shape=(latitudes, 2, steps, math.ceil(longitudes / 8)))
    label_counts = []
    with (out / INDEX_FILE).open("wb") as index:
        _write_header(index, 0)
        for row, counts, kept in _strips(coverage, rows, columns, labels, options):
            column, step = np.nonzero(kept)
            starts = np.empty((len(column), 3), np.int64)
            starts[:, 0], starts[:, 1], starts[:, 2] = row, columns[column], (labels - options.window + 1)[step]
            index.write(starts.data)
            label_counts.append(counts[kept].astype(np.min_scalar_type(options.patch**2)))
        _write_header(index, total := sum(map(len, label_counts)))
    if not total and options.by_labels:
        raise DataError(f"no patch of `{split}` has enough labels.\nLower `min_label_fraction`, or check `target`.")
    if not total:
        warn(f"{split}: nothing was observed in these years, so the index is empty.")
    elif options.add_history_target and options.window > 1 and not coverage[:, 0].any():
        warn(
            f"{split}: the target has no value, so its history is 0 in every sample. If the model was trained with "
            "`add_history_target`, add the target's earlier values to the source. If not, set that to false."
        )
    np.savez(
        out / META_FILE,
        **span,
        window=options.window,
        patch=options.patch,
        stride=options.stride,
        add_history_target=options.add_history_target,
        min_label_fraction=np.nan if options.min_label_fraction is None else options.min_label_fraction,
        label_counts=np.concatenate(label_counts),
    )


def patch_starts(size: int, patch: int, stride: int) -> NDArray[np.int64]:
    """The last patch touches the edge, even where the stride would stop short of it."""
    return np.append(np.arange(0, size - patch, min(stride, size)), size - patch)


def _label_steps(absent: NDArray[np.bool_], first: int, window: int) -> NDArray[np.int64]:
    gaps = np.concatenate([[0], np.cumsum(absent)])
    steps = np.arange(first, len(absent))
    return np.extract(gaps[steps + 1] == gaps[steps + 1 - window], steps)


def _strips(
    coverage: NDArray[np.uint8], rows: NDArray[Any], columns: NDArray[Any], labels: NDArray[Any], options: IndexOptions
) -> Iterator[tuple[int, NDArray[Any], NDArray[np.bool_]]]:
    """For each row of patches, by column and label step: how many labels a patch has, and whether to keep it."""
    patch, fraction = options.patch, options.min_label_fraction
    least = 1 if fraction is None else math.ceil(fraction * patch**2 - 1e-9)

    def patch_sums(strip: NDArray[Any]) -> NDArray[np.int32]:
        running = np.zeros((len(strip), strip.shape[1] + 1), np.int32)
        np.cumsum(strip, axis=1, out=running[:, 1:])
        return running[:, columns + patch] - running[:, columns]

    for row in rows.tolist():
        labelled = np.unpackbits(coverage[row : row + patch, 0][:, labels], axis=-1)
        counts = patch_sums(labelled.sum(axis=0, dtype=np.min_scalar_type(patch))).T
        if options.by_labels:
            yield row, counts, counts >= least
            continue
        observed = patch_sums(np.unpackbits(np.bitwise_or.reduce(coverage[row : row + patch, 1]), axis=-1)) > 0
        so_far = np.concatenate([np.zeros_like(observed[:1], np.int32), np.cumsum(observed, axis=0, dtype=np.int32)])
        yield row, counts, (so_far[labels + 1] > so_far[labels + 1 - options.window]).T


def _write_header(file: Any, patches: int) -> None:
    """NumPy pads a header so that the first size can grow in place."""
    file.seek(0)
    np.lib.format.write_array_header_1_0(file, {"descr": "<i8", "fortran_order": False, "shape": (patches, 3)})
