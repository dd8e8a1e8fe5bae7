"""From a global monthly table to a cube, and from the cube to batches."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
import xarray as xr
import xbatcher
from torch.utils.data import DataLoader

from benchmarks.feather import building
from benchmarks.measure import (
    Run,
    heading,
    is_quick,
    medians,
    memory_rows,
    ratio_row,
    row,
    run_stages,
    scratch,
    timed,
)
from benchmarks.synthetic import ocean_settings, write_ocean_feather
from datakiln.grid import PatchDataset
from datakiln.grid.stages.index import write_index
from datakiln.grid.stages.options import IndexOptions

PATCH, WINDOW, BATCH, BATCHES = 18, 13, 128, 20
PATCHES_LOOKED_AT = 100_000


class Reopening:
    """Opens the memory map for each sample, as the one-off script does."""

    def __init__(self, cube: Path, starts: np.ndarray) -> None:
        self.cube, self.starts = cube, starts

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        lat, lon, time = self.starts[index]
        return sample_of(np.load(self.cube, mmap_mode="r")[lat : lat + PATCH, lon : lon + PATCH, time : time + WINDOW])


def sample_of(block: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    x = np.array(block)
    y, x[:, :, -1, -1] = x[:, :, -1, -1:].copy(), 0
    return torch.from_numpy(np.nan_to_num(x)), torch.from_numpy(y)


def drained(batches: Iterable[object]) -> Run:
    return timed(lambda: sum(1 for _ in batches))


def batches(folder: Path) -> None:
    dataset, [cube] = PatchDataset(folder, "train"), folder.glob("*_a.npy")
    order = np.random.default_rng(0).integers(len(dataset), size=(BATCHES, BATCH)).tolist()
    array = xr.DataArray(np.load(cube, mmap_mode="r"), dims=("lat", "lon", "time", "channel"))
    sizes = {"lat": PATCH, "lon": PATCH, "time": WINDOW, "channel": array.shape[-1]}
    windows = xbatcher.BatchGenerator(array, sizes, {"lat": PATCH // 2, "lon": PATCH // 2, "time": WINDOW - 1})
    runs = medians(
        {
            "reopening": lambda: drained(DataLoader(Reopening(cube, dataset.indexes), batch_sampler=order)),
            "batch": lambda: drained(map(dataset.batch, order)),
            "loader": lambda: drained(DataLoader(dataset, batch_sampler=order)),
            "xbatcher": lambda: drained(
                torch.utils.data.default_collate([sample_of(windows[index % len(windows)].values) for index in each])
                for each in order
            ),
        },
        rounds=5,
    )
    row(f"{BATCHES} batches of {BATCH}, opening the memory map for each sample", str(runs["reopening"]))
    ratio_row("The same with `batch`", runs["batch"], runs["reopening"], "that", at_least=6)
    ratio_row("The same with the stock `DataLoader`", runs["loader"], runs["reopening"], "that", at_least=3.5)
    ratio_row("The stock `DataLoader` again", runs["loader"], runs["xbatcher"], "xbatcher", at_least=1)


def indexing(root: Path) -> None:
    [stored] = (cube.parent for cube in root.glob("results/.store/a/grid_cube-*/cube.npy"))
    options, cube = IndexOptions(WINDOW, (PATCH, PATCH), 2, True, 0, True), np.load(stored / "cube.npy", mmap_mode="r")
    write_index(stored, options, "train", root)
    starts = np.load(root / "index.npy")
    some = starts[:: max(1, len(starts) // PATCHES_LOOKED_AT)].tolist()
    runs = medians(
        {
            "ours": lambda: timed(lambda: write_index(stored, options, "train", root)),
            "each": lambda: drained(
                np.isnan(cube[y : y + PATCH, x : x + PATCH, t + WINDOW - 1, -1]).mean() for y, x, t in some
            ),
        }
    )
    each = Run(runs["each"].seconds * len(starts) / len(some))
    ratio_row(
        f"An index of {len(starts):,} patches", runs["ours"], each, f"looking at each (from {len(some):,})", at_least=50
    )


def main(short: int, long: int, longest: int) -> None:
    heading("Grid: 180 x 360 cells, 14 columns, 777,600 rows a year")
    with scratch() as name:
        root = Path(name)
        stages = {f"{short} years": building(root, short)}
        batches(root / "results" / "a")
        stages[f"{long} years"] = building(root, long, 2.5)
        indexing(root)
        for years, shuffled in ((short, True), (long, True), (longest, False)):
            source = write_ocean_feather(root / "sea.feather", years, shuffled)
            stages[f"{years} years{' shuffled' * shuffled}"] = run_stages(
                root, ocean_settings(source, years), report=True
            )
    last = stages[f"{longest} years"].values()
    peak, seconds = max(each.peak_mb for each in last), sum(each.seconds for each in last)
    row(
        f"{longest} years: all stages, with the report",
        f"{seconds:.0f} s, {peak:,.0f} MB",
        "at most 2 GB",
        peak <= 2000,
    )
    memory_rows(stages)


if __name__ == "__main__":
    main(*((2, 3, 4) if is_quick(__doc__) else (10, 25, 100)))
