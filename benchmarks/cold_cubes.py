"""Samples from a cube that is not in the page cache, beside a plain memory map of it. It needs Linux."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.measure import Run, heading, is_quick, medians, ratio_row, row, scratch, timed
from datakiln.grid.cube import CELLS_FIRST, TIME_FIRST
from datakiln.grid.read.patches import PatchCutter, SampleShape

CELLS, CHANNELS = (180, 360), 14
PATCH, WINDOW, BATCH = 18, 13, 32

Cut = Callable[[np.ndarray], np.ndarray]
"""Takes the starts of some samples, and returns their inputs."""


def plain_cutter(path: Path, shape: SampleShape) -> Cut:
    """The same gather from a memory map that is given no advice."""
    size = (shape.rows, shape.columns, shape.window)
    windows = np.moveaxis(sliding_window_view(np.asarray(np.load(path, mmap_mode="r")), size, axis=(0, 1, 2)), 3, -1)

    def cut(starts: np.ndarray) -> np.ndarray:
        inputs = np.empty((len(starts), *size, CHANNELS), np.float32)
        labels = np.empty((len(starts), *size[:2], 1), np.float32)
        for number in range(len(starts)):
            one = slice(number, number + 1)
            samples = windows[tuple(starts[one].T)]
            labels[one] = samples[..., -1, -1:]
            samples[..., -1, -1] = np.nan
            np.multiply(samples.view(np.int32), samples == samples, out=inputs[one].view(np.int32))
        return inputs

    return cut


def our_cutter(path: Path, shape: SampleShape, dimensions: tuple[str, ...] = CELLS_FIRST) -> Cut:
    cutter = PatchCutter(path, shape, dimensions=dimensions)
    return lambda starts: cutter.cut(starts)[0]


def write_cube(path: Path, shape: tuple[int, ...]) -> Path:
    slab = np.random.default_rng(0).random(shape[1:], np.float32)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for _ in range(shape[0]):
            file.write(slab.data)
        os.fsync(file.fileno())
    return path


def bytes_read() -> int:
    return int(Path("/proc/self/io").read_text().partition("\nread_bytes:")[2].split()[0])


def from_disk(path: Path, open_cutter: Callable[[], Cut], starts: np.ndarray) -> tuple[Run, float]:
    """Return the median time of one batch from an emptied cache, and how many times its own bytes it read."""
    ratios = []

    def once() -> Run:
        cut, batch = open_cutter(), []
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        before = bytes_read()
        run = timed(lambda: batch.append(cut(starts)))
        ratios.append((bytes_read() - before) / batch[0].nbytes)
        return run

    return medians({"once": once})["once"], max(ratios)


def patches(cube: Path, steps: int) -> None:
    shape, random = SampleShape(PATCH, PATCH, WINDOW, True), np.random.default_rng(0)
    batches = random.integers([CELLS[0] - PATCH, CELLS[1] - PATCH, steps - WINDOW], size=(20, BATCH, 3))
    plain, plain_ratio = from_disk(cube, lambda: plain_cutter(cube, shape), batches[0])
    ours, our_ratio = from_disk(cube, lambda: our_cutter(cube, shape), batches[0])
    row(f"A batch of {BATCH} from the disk, through a plain map", f"{plain}, {plain_ratio:.0f} times its bytes")
    ratio_row("The same batch", ours, plain, "that", at_least=5)
    row("What it reads", f"{our_ratio:.1f} times its bytes", "at most 10", 0 < our_ratio <= 10)

    cutters = {"plain": plain_cutter(cube, shape), "ours": our_cutter(cube, shape)}
    assert np.array_equal(cutters["plain"](batches[0]), cutters["ours"](batches[0]))
    for cut in cutters.values():
        cut(batches.reshape(-1, 3))
    runs = medians(
        {name: lambda cut=cut: timed(lambda: [cut(each).size for each in batches]) for name, cut in cutters.items()}, 15
    )
    ratio_row(f"{len(batches)} batches from the page cache", runs["ours"], runs["plain"], "the plain map", at_least=1)


def whole_maps(cells_first: Path, time_first: Path, steps: int) -> None:
    shape, start = SampleShape(*CELLS, 2, True), np.array([[0, 0, steps // 2]])
    plain, plain_ratio = from_disk(cells_first, lambda: plain_cutter(cells_first, shape), start)
    ours, our_ratio = from_disk(time_first, lambda: our_cutter(time_first, shape, TIME_FIRST), start)
    row("A whole map of two steps, from a cube of patches", f"{plain}, {plain_ratio:.0f} times its bytes")
    ratio_row("The same with `patch: whole`", ours, plain, "that")
    row("What it reads", f"{our_ratio:.1f} times its bytes", "at most 3", 0 < our_ratio <= 3)


def main(steps: int) -> None:
    heading(f"A cube on the disk: {CELLS[0]} x {CELLS[1]} cells, {steps} steps, {CHANNELS} channels")
    with scratch() as name:
        cube = write_cube(Path(name, "patches.npy"), (*CELLS, steps, CHANNELS))
        patches(cube, steps)
        whole_maps(cube, write_cube(Path(name, "maps.npy"), (steps, *CELLS, CHANNELS)), steps)


if __name__ == "__main__":
    main(150 if is_quick(__doc__) else 600)
