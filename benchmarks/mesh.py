"""Converting a cylinder_flow-shaped split, and drawing samples from it."""

import os
import sys
from pathlib import Path

import h5py
import numpy as np

from benchmarks.measure import (
    BASELINES,
    Run,
    heading,
    is_quick,
    medians,
    memory_rows,
    ratio_row,
    row,
    run,
    run_snakemake,
    run_stage,
    run_stages,
    scratch,
    timed,
)
from benchmarks.synthetic import FRAMES, write_cylinder_split
from datakiln.core.wording import size_text
from datakiln.mesh import FrameDataset

SAMPLES = 2000


def afresh(out: Path, *command: object) -> Run:
    out.unlink(missing_ok=True)
    os.sync()
    return run([*command, out])


def tiled_sample(file: h5py.File, index: int) -> dict[str, np.ndarray]:
    group, time = file[str(index // (FRAMES - 1))], index % (FRAMES - 1)
    sample = {name: field[time] for name, field in group.items()}
    sample |= {f"next_{name}": group[name][time + 1] for name in ("velocity", "pressure")}
    ends = np.sort(sample["cells"][:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2).astype(np.int64), axis=1)
    low, high = np.divmod(np.unique(ends[:, 0] << 32 | ends[:, 1]), 1 << 32)
    edges = np.array([np.r_[low, high], np.r_[high, low]])
    offsets = sample["mesh_pos"][edges[0]] - sample["mesh_pos"][edges[1]]
    return sample | {"edge_index": edges, "edge_attr": np.c_[offsets, np.linalg.norm(offsets, axis=1)]}


def main(trajectories: int) -> None:
    with scratch() as name:
        root = Path(name)
        large, small = (
            write_cylinder_split(root / "large", trajectories),
            write_cylinder_split(root / "small", trajectories // 10),
        )
        records, tiled = large / "train.tfrecord", root / "tiled.h5"
        settings = {"kind": "mesh", "source": large}
        zipped = {"kind": "mesh", "source": large, "compression": "gzip"}
        gzip = medians(
            {threads: lambda threads=threads: run_stage(root, zipped, "convert-train", threads) for threads in (1, 2)}
        )
        extras = {"exports": ["memmap"]}
        stages = {
            source: run_stages(root, settings | extras | {"source": source}, report=True) for source in (small, large)
        }
        runs = medians(
            {
                "copy": lambda: afresh(root / "copy", "sh", "-c", 'cp --reflink=never "$0" "$1" && sync "$1"', records),
                "package": lambda: afresh(root / "copy", sys.executable, BASELINES / "tfrecord_converter.py", large),
                "tensorflow": lambda: afresh(tiled, sys.executable, BASELINES / "tensorflow_converter.py", large),
                "convert": lambda: run_stage(root, settings, "convert-train"),
                "statistics": lambda: run_stage(root, settings, "statistics"),
                "whole": lambda: run_snakemake(root, {"a": settings | {"statistics": False}}),
            }
        )
        size, stored = records.stat().st_size, (root / "results/a/train.h5").stat().st_size
        dataset = FrameDataset(root / "results/a", "train")
        chosen = np.random.default_rng(0).integers(len(dataset), size=SAMPLES).tolist()
        with h5py.File(tiled) as file:
            assert np.array_equal(tiled_sample(file, chosen[0])["edge_index"], dataset[chosen[0]]["edge_index"])
            reads = medians(
                {
                    "ours": lambda: timed(lambda: all(dataset[index] for index in chosen)),
                    "tiled": lambda: timed(lambda: all(tiled_sample(file, index) for index in chosen)),
                }
            )
        tiled_size = tiled.stat().st_size

    heading(f"Mesh: {trajectories} trajectories, {size_text(size)}")
    row("tf.data and h5py, not synced", f"{runs['tensorflow']}, writes {size_text(tiled_size)}")
    row("`tfrecord` and h5py, no checksums, not synced", str(runs["package"]))
    row("`cp` and `sync`", f"{runs['copy'].seconds:.2f} s")
    ratio_row("The whole `snakemake` command", runs["whole"], runs["tensorflow"], "tf.data", at_least=3.5)
    ratio_row("The convert stage", runs["convert"], runs["copy"], "the copy", at_most=2.5)
    peak, small_peak = runs["convert"].peak_mb, stages[small]["convert-train"].peak_mb
    row(
        "Its peak memory; and on a tenth of the data",
        f"{peak:.0f} MB; {small_peak:.0f} MB",
        "at most 300 MB; flat",
        peak <= min(300, 1.15 * small_peak),
    )
    row("Its output", f"{stored / size:.3f} times the input", "at most 1.05", stored <= 1.05 * size)
    ratio_row("The statistics stage", runs["statistics"], runs["convert"], "convert", at_most=2)
    ratio_row("The convert stage with gzip, on two threads", gzip[2], gzip[1], "one", at_least=1.6)
    ratio_row(
        f"`FrameDataset`, {SAMPLES:,} random samples",
        reads["ours"],
        reads["tiled"],
        "h5py on the tiled file",
        at_least=3,
    )
    memory_rows({"a tenth": stages[small], "all": stages[large]})


if __name__ == "__main__":
    main(20 if is_quick(__doc__) else 146)
