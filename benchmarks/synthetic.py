"""Synthetic sources of the size and shape of real ones."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

FRAMES, NODES = 600, 1900
DRIVERS = ("sss", "ssh", "slp", "wind", "mld", "sst", "ice", "co2", "chl")
FIRST_YEAR = 1990


def write_cylinder_split(folder: Path, trajectories: int, seed: int = 0) -> Path:
    """13.7 MB for each trajectory, each on a triangulation of its own."""
    import tensorflow as tf
    from scipy.spatial import Delaunay

    folder.mkdir()
    random = np.random.default_rng(seed)
    with tf.io.TFRecordWriter(str(folder / "train.tfrecord")) as writer:
        for _ in range(trajectories):
            points = random.random((NODES + random.integers(-50, 50), 2), np.float32)
            waves = np.sin(9 * points[:, [0, 1, 0]] - np.linspace(0, 30, FRAMES, dtype=np.float32)[:, None, None])
            fields = {
                "cells": Delaunay(points).simplices[None].astype(np.int32),
                "mesh_pos": points[None],
                "node_type": random.integers(0, 7, (1, len(points), 1), np.int32),
                "velocity": waves[..., :2],
                "pressure": waves[..., 2:],
            }
            example = tf.train.Example()
            for name, array in fields.items():
                example.features.feature[name].bytes_list.value.append(array.tobytes())
            writer.write(example.SerializeToString())
    features = {
        name: {
            "type": "static" if len(each) == 1 else "dynamic",
            "shape": [len(each), -1, each.shape[2]],
            "dtype": each.dtype.name,
        }
        for name, each in fields.items()
    }
    meta = {"features": features, "field_names": list(features), "trajectory_length": FRAMES}
    (folder / "meta.json").write_text(json.dumps(meta))
    return folder


def ocean_batches(months: int, shuffled: bool = False) -> Iterator[pa.RecordBatch]:
    """180 x 360 cells and 14 columns. 30% is land, and a fifth of the ocean has a label in a month."""
    random, cells = np.random.default_rng(0), 180 * 360
    land = (np.sin(np.arange(180) / 17)[:, None] * np.cos(np.arange(360) / 29) > 0.28).ravel()
    order = random.permutation(months * cells) if shuffled else None
    for start in range(0, months * cells, cells):
        step, cell = np.divmod(
            np.arange(start, start + cells) if order is None else order[start : start + cells], cells
        )
        columns = {
            "year": FIRST_YEAR + step // 12,
            "month": step % 12 + 1,
            "latitude": cell // 360 - 89.5,
            "longitude": cell % 360 + 0.5,
        }
        columns |= {name: np.where(land[cell], np.nan, random.normal(20, 5, cells)) for name in DRIVERS}
        columns["pco2"] = np.where(land[cell] | (random.random(cells) > 0.2), np.nan, random.normal(380, 30, cells))
        yield pa.record_batch(columns)


def write_ocean_feather(path: Path, years: int, shuffled: bool = False) -> Path:
    """As pandas saves it: float64 and lz4."""
    batches = ocean_batches(12 * years, shuffled)
    first = next(batches)
    with pa.ipc.new_file(path, first.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_batch(first)
        for batch in batches:
            writer.write_batch(batch)
    return path


def ocean_settings(source: Path, years: int) -> dict[str, object]:
    splits = {"train": [FIRST_YEAR, FIRST_YEAR + years - 1]}
    return {"kind": "grid", "source": source, "target": "pco2", "splits": splits, "window": 13, "patch": 18}


def write_files(folder: Path, count: int, size: int) -> list[str]:
    """A thousand to a folder. Returns their names."""
    random = np.random.default_rng(0)
    names = [f"{number // 1000:04}/{number:07}.jpg" for number in range(count)]
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(random.bytes(size))
    return names


def write_examples(folder: Path, shape: str, records: int, shards: int) -> None:
    """Write `images`, of about 110 kB of random bytes, or the rows of a `table` of 15 numbers. A thousand differ."""
    import tensorflow as tf

    random, messages = np.random.default_rng(0), []
    for _ in range(1000):
        example = tf.train.Example()
        features = example.features.feature
        if shape == "images":
            features["image"].bytes_list.value.append(random.bytes(random.integers(60_000, 160_000)))
            features["label"].int64_list.value.append(random.integers(1000))
        for number in range(10 * (shape == "table")):
            features[f"x{number}"].float_list.value.append(random.random())
            features[f"n{number % 5}"].int64_list.value[:] = [random.integers(10 ** (1 + number % 5))]
        messages.append(example.SerializeToString())
    for shard in range(shards):
        with tf.io.TFRecordWriter(str(folder / f"{shard}.tfrecord")) as writer:
            for number in random.integers(len(messages), size=records // shards):
                writer.write(messages[number])
