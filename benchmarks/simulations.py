"""Building a dataset from 200 runs of VTU files, and drawing batches with noise and world edges from a mesh."""

import os
import sys
from pathlib import Path

import h5py
import numpy as np
import pyvista
import torch
from scipy.spatial import KDTree
from torch_geometric.data import Batch, Data

from benchmarks.measure import (
    heading,
    is_quick,
    medians,
    ratio_row,
    rerun_snakemake,
    row,
    run,
    run_snakemake,
    scratch,
    timed,
)
from datakiln.core.wording import size_text
from datakiln.mesh import FrameDataset, collate

NODES = 1900
PLATE_SHAPE, PLATE_FRAMES, RADIUS, NOISE = (16, 16, 5), 100, 0.03, 0.003
BATCHES, BATCH_SIZE = 40, 8

READ_LOOP = """
import glob, sys, pyvista
for file in glob.glob(sys.argv[1] + "/*/*.vtu"):
    pyvista.read(file)
"""


def write_runs(folder: Path, numbers: range, frames: int, seed: int = 0) -> None:
    """Write runs of the size of `cylinder_flow`.

    Their first frames differ, and the rest are links, which saves minutes.
    """
    template, points = folder.parent / "template", np.random.default_rng(0).random((NODES, 3)) * [1, 1, 0]
    mesh = pyvista.PolyData(points).delaunay_2d().cast_to_unstructured_grid()

    def save(path: Path, phase: float) -> None:
        mesh["U"], mesh["p"] = np.sin(9 * points - phase) * [1, 1, 0], np.cos(9 * points[:, 0] - phase)
        mesh.save(path)

    if not template.exists():
        template.mkdir()
        for frame in range(1, frames):
            save(template / f"flow_{frame}.vtu", frame / 5)
        listed = "".join(f'<DataSet timestep="{frame}" file="flow_{frame}.vtu"/>' for frame in range(frames))
        (template / "case.pvd").write_text(f'<VTKFile type="Collection"><Collection>{listed}</Collection></VTKFile>')
    for number in numbers:
        (folder / f"{number:03}").mkdir(parents=True)
        save(folder / f"{number:03}" / "flow_0.vtu", (number + seed) / 1000)
        for file in template.iterdir():
            os.link(file, folder / f"{number:03}" / file.name)


def measure_building(root: Path, runs: int, frames: int) -> None:
    write_runs(root / "runs", range(runs), frames)
    write_runs(root / "few", range(runs // 5), frames)
    settings = {"kind": "mesh", "source": root / "runs/*/case.pvd", "dimensions": 2}
    size = sum(file.stat().st_size for file in root.glob("runs/*/*"))
    few = run_snakemake(root, {"a": settings | {"source": root / "few/*/case.pvd"}})
    splits = {"train": 0.8, "valid": 0.1, "test": 0.1}
    loop, whole = medians(
        {
            "loop": lambda: run([sys.executable, "-c", READ_LOOP, root / "runs"]),
            "whole": lambda: run_snakemake(root, {"a": settings | {"splits": splits}}),
        }
    ).values()
    write_runs(root / "runs", range(runs, runs + 10), frames)
    grown = rerun_snakemake(root)

    heading(f"Simulations: {runs} runs of {frames} VTU files, {size_text(size)}")
    row("A loop that only calls `pyvista.read`", str(loop))
    ratio_row("The whole `snakemake` command", whole, loop, "the loop", at_most=1)
    row(
        "Its largest process; and on a fifth of the runs",
        f"{whole.peak_mb:.0f} MB; {few.peak_mb:.0f} MB",
        "at most 400 MB; flat",
        whole.peak_mb <= min(400, 1.15 * few.peak_mb),
    )
    ratio_row("The same command after ten more runs", grown, whole, "the first")


def write_plates(folder: Path, count: int) -> None:
    """Write runs of the size of `deforming_plate`: 1,280 nodes in tetrahedra, folded so that two halves touch."""
    folder.mkdir()
    plate = pyvista.ImageData(dimensions=PLATE_SHAPE, spacing=(0.025,) * 3).to_tetrahedra()
    random, points = np.random.default_rng(0), np.array(plate.points, np.float32)
    folded = np.where(points[:, :1] > 0.19, points * [-1, 1, 1] + [0.375, 0, 0.11], points)
    for number in range(count):
        np.savez(
            folder / f"{number}.npz",
            mesh_pos=points * (1 + number / 100),
            cells=plate.cells.reshape(-1, 5)[:, 1:],
            node_type=random.integers(0, 2, len(points)),
            world_pos=folded + random.normal(0, 0.001, (PLATE_FRAMES, *points.shape)),
            stress=random.random((PLATE_FRAMES, len(points))),
        )


def graph_by_hand(file: h5py.File, index: int, noise: float = NOISE) -> Data:
    """What a user writes without datakiln's reader, on a tiled file."""
    group, time = file[str(index // (PLATE_FRAMES - 1))], index % (PLATE_FRAMES - 1)
    sample = {name: group[name][time] for name in ("mesh_pos", "cells", "node_type", "world_pos", "stress")}
    sample |= {f"next_{name}": group[name][time + 1] for name in ("world_pos", "stress")}
    world, nodes = sample["world_pos"], len(sample["world_pos"])
    world += np.random.default_rng().normal(0, noise, world.shape).astype(np.float32) * (sample["node_type"] == 0)
    ends = np.sort(sample["cells"][:, [0, 1, 0, 2, 0, 3, 1, 2, 1, 3, 2, 3]].reshape(-1, 2).astype(np.int64), axis=1)
    mesh_codes = np.unique(ends[:, 0] * nodes + ends[:, 1])
    near_codes = KDTree(world).query_pairs(RADIUS, output_type="ndarray") @ [nodes, 1]
    world_codes = near_codes[~np.isin(near_codes, mesh_codes)]
    for prefix, codes, positions in (("", mesh_codes, sample["mesh_pos"]), ("world_", world_codes, world)):
        low, high = np.divmod(codes, nodes)
        edges = np.array([np.r_[low, high], np.r_[high, low]])
        offsets = positions[edges[0]] - positions[edges[1]]
        sample[f"{prefix}edge_index"] = edges
        sample[f"{prefix}edge_attr"] = np.c_[offsets, np.linalg.norm(offsets, axis=1)]
    return Data(num_nodes=nodes, **{name: torch.from_numpy(array) for name, array in sample.items()})


def measure_batches(root: Path) -> None:
    write_plates(root / "plates", 8)
    run_snakemake(root, {"a": {"kind": "mesh", "source": root / "plates/*.npz", "static": "tiled"}})
    dataset = FrameDataset(root / "results/a", "train", noise={"world_pos": NOISE}, radius=RADIUS)
    batches = np.random.default_rng(0).integers(len(dataset), size=(BATCHES, BATCH_SIZE)).tolist()
    torch.set_num_threads(1)  # As in a DataLoader's worker.
    with h5py.File(root / "results/a/train.h5") as file:
        ours, theirs = FrameDataset(root / "results/a", "train", radius=RADIUS)[5], graph_by_hand(file, 5, noise=0)
        for key in ("edge_index", "world_edge_index"):
            assert sorted(ours[key].T.tolist()) == sorted(theirs[key].T.tolist())

        def by_datakiln() -> None:
            for batch in batches:
                collate([dataset[index] for index in batch])

        def by_hand() -> None:
            for batch in batches:
                Batch.from_data_list([graph_by_hand(file, index) for index in batch])

        times = medians({"ours": lambda: timed(by_datakiln), "theirs": lambda: timed(by_hand)})
    heading(f"Batches of {BATCH_SIZE} plates, each with {ours['world_edge_index'].shape[1]:,} world edges")
    peer = "h5py, a k-d tree and PyTorch Geometric's `Batch`"
    ratio_row(f"{BATCHES} batches from `FrameDataset` and `collate`", times["ours"], times["theirs"], peer, at_least=2)


if __name__ == "__main__":
    with scratch() as name:
        measure_building(Path(name), *((50, 10) if is_quick(__doc__) else (200, 40)))
        measure_batches(Path(name))
