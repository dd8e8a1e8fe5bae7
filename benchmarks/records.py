"""Ordinary TFRecords to HDF5 beside tf.data, and shuffled batches beside the package `tfrecord`."""

import sys
from functools import partial
from itertools import islice
from pathlib import Path

import h5py
import numpy as np
from tfrecord.torch.dataset import TFRecordDataset
from torch.utils.data import DataLoader

from benchmarks.measure import baseline, chosen, heading, medians, memory_row, ratio_row, row, run, run_snakemake, timed
from datakiln.records import RecordDataset, collate

SHARDS, BATCH = 8, 64


def write_examples(folder: Path, shape: str, records: int, shards: int) -> None:
    """TensorFlow writes them in a process of its own, as it cannot be imported beside `tfrecord`."""
    call = f"write_examples(Path({str(folder)!r}), {shape!r}, {records}, {shards})"
    run([sys.executable, "-c", f"from benchmarks.synthetic import Path, write_examples; {call}"])


def compare(shape: str, records: int, goal: float, folder: Path, shrink: int) -> None:
    settings = {"a": {"kind": "records", "source": "*.tfrecord"}}
    write_examples(folder, shape, records // shrink // 10, SHARDS)
    tenth = run_snakemake(folder, settings)
    write_examples(folder, shape, records // shrink, SHARDS)
    runs = medians(
        {"ours": lambda: run_snakemake(folder, settings), "peer": lambda: baseline("tensorflow_records", folder, shape)}
    )
    with h5py.File(folder / "peer.h5") as theirs, h5py.File(folder / "results/a/train.h5") as ours:
        assert all(np.array_equal(ours[name][-99_999:], theirs[name][-99_999:]) for name in theirs if name in ours)
    ratio_row(
        f"{records // shrink:,} records of {shape}",
        runs["ours"],
        runs["peer"],
        f"tf.data ({runs['peer']})",
        at_least=goal,
    )
    memory_row("The same", runs["ours"], 300)
    row("A tenth of the records: the largest process", f"{tenth.peak_mb:,.0f} MB")

    count = min(100, records // shrink // SHARDS // BATCH)
    loaders = {
        "ours": DataLoader(RecordDataset(folder / "results/a", "train"), BATCH, shuffle=True, collate_fn=collate),
        "peer": DataLoader(
            TFRecordDataset(str(folder / "0.tfrecord"), None, shuffle_queue_size=256), BATCH, collate_fn=collate
        ),
    }
    runs = medians(
        {name: partial(timed, lambda own=own: sum(1 for _ in islice(own, count))) for name, own in loaders.items()}, 5
    )
    ratio_row(f"{count} shuffled batches of {BATCH}", runs["ours"], runs["peer"], "`tfrecord`", at_least=2)


if __name__ == "__main__":
    heading("Records")
    chosen(__doc__, {"images": partial(compare, "images", 18_000, 2), "table": partial(compare, "table", 2_000_000, 1)})
