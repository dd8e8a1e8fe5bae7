"""A sweep of steady runs of 5 million cells, and samples of points with their neighbours."""

import sys
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pyvista
from scipy.spatial import KDTree

from benchmarks.measure import chosen, heading, medians, ratio_row, row, run, run_snakemake, timed
from datakiln.mesh import FrameDataset

RUNS, POINTS, NEIGHBOURS = 4, 50_000, 8
READ_LOOP = "import glob, pyvista\nfor file in glob.glob('run_*.vtu'): pyvista.read(file)"


def plain_sample(file: h5py.File) -> tuple[dict[str, np.ndarray], np.ndarray]:
    drawn = np.sort(np.random.default_rng().choice(file["0/mesh_pos"].shape[1], POINTS, replace=False))
    sample = {name: file["0"][name][0][drawn] for name in ("mesh_pos", "U", "p")}
    return sample, KDTree(sample["mesh_pos"]).query(sample["mesh_pos"], NEIGHBOURS + 1)[1][:, 1:]


def sweep(folder: Path, shrink: int) -> None:
    grid = pyvista.ImageData(dimensions=(201, 201, 1 + 125 // shrink)).cast_to_unstructured_grid()
    grid = pyvista.UnstructuredGrid(
        {12: grid.cells.reshape(-1, 9)[:, [1, 2, 4, 3, 5, 6, 8, 7]]}, grid.points.astype("f4")
    )
    for number in range(RUNS):
        values = np.random.default_rng(number).random((grid.n_cells, 4), "f4")
        grid.cell_data.update({"U": values[:, :3], "p": values[:, 3]})
        grid.save(folder / f"run_{number}.vtu")
    settings = {"a": {"kind": "mesh", "source": "run_{run}.vtu", "location": "cells"}}
    runs = medians(
        {
            "ours": lambda: run_snakemake(folder, settings),
            "loop": lambda: run([sys.executable, "-c", READ_LOOP], folder),
        }
    )
    ratio_row(
        f"{RUNS} runs of {grid.n_cells:,} cells",
        runs["ours"],
        runs["loop"],
        f"a loop that only reads them ({runs['loop']})",
        at_most=1.5,
    )
    share = runs["ours"].peak_mb / runs["loop"].peak_mb
    row("The largest process", f"{runs['ours'].peak_mb:,.0f} MB, {share:.2f} times the loop's", "at most 2", share <= 2)

    dataset = FrameDataset(folder / "results/a", "train", future=0, points=POINTS, neighbours=NEIGHBOURS)
    with h5py.File(folder / "results/a/train.h5") as file:
        runs = medians(
            {"ours": lambda: timed(lambda: dataset[0]), "plain": lambda: timed(lambda: plain_sample(file))}, 9
        )
    ratio_row(
        f"A sample of {POINTS:,} points with {NEIGHBOURS} neighbours",
        runs["ours"],
        runs["plain"],
        "h5py and a k-d tree",
        at_least=2,
    )
    tracemalloc.start()
    dataset[1]
    row("Its memory", f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")


if __name__ == "__main__":
    heading("Sweeps")
    chosen(__doc__, {"sweep": sweep})
