"""Write flow/: a synthetic flow past a cylinder, in cylinder_flow's format. Needs TensorFlow and SciPy.

It is potential flow with a street of vortices drawn behind the cylinder, not the solution of any equation of motion.
"""

import json
from pathlib import Path

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from scipy.spatial import Delaunay

LENGTH, HEIGHT, FRAMES, DT = 1.6, 0.41, 30, 0.02
NORMAL, INFLOW, OUTFLOW, WALL = 0, 4, 5, 6


def triangulate(centre: complex, radius: float, random: np.random.Generator) -> tuple[NDArray, NDArray, NDArray]:
    x, y = np.meshgrid(np.linspace(0, LENGTH, 37), np.linspace(0, HEIGHT, 11))
    types = np.select([(y == 0) | (y == HEIGHT), x == 0, x == LENGTH], [WALL, INFLOW, OUTFLOW], NORMAL).ravel()
    points = (x + 1j * y).ravel() + (types == NORMAL) * (random.normal(0, 0.006, (x.size, 2)) @ [1, 1j])
    outside = abs(points - centre) > 1.9 * radius
    rings = [centre + scale * radius * np.exp(2j * np.pi * (np.arange(20) + scale) / 20) for scale in (1, 1.5)]
    points = np.concatenate([points[outside], *rings])
    types = np.concatenate([types[outside], [WALL] * 20, [NORMAL] * 20])
    cells = Delaunay(np.column_stack([points.real, points.imag])).simplices
    return points, types, cells[abs(points[cells].mean(axis=1) - centre) > radius]


def trajectory(random: np.random.Generator) -> dict[str, NDArray]:
    centre = complex(random.uniform(0.25, 0.4), random.uniform(0.18, 0.23))
    radius, speed = random.uniform(0.04, 0.06), random.uniform(0.8, 1.2)
    points, types, cells = triangulate(centre, radius, random)
    time = DT * np.arange(FRAMES)[:, None]
    velocity = speed * np.conj(1 - (radius / (points - centre)) ** 2) + 0 * time
    for number in range(-6, 10):
        downstream, side = 0.16 * number + 0.8 * speed * time, (-1) ** number
        offset = points - (centre + downstream + 1j * side * radius)
        velocity -= 0.05j * side * speed * np.clip(downstream / 0.25, 0, 1) * offset / (abs(offset) ** 2 + 0.002)
    velocity[:, types == WALL] = 0
    return {
        "cells": cells[None].astype("int32"),
        "mesh_pos": np.column_stack([points.real, points.imag])[None].astype("float32"),
        "node_type": types[None, :, None].astype("int32"),
        "velocity": np.stack([velocity.real, velocity.imag], axis=-1).astype("float32"),
        "pressure": ((speed**2 - abs(velocity) ** 2) / 2)[..., None].astype("float32"),
    }


folder = Path(__file__).with_name("flow")
folder.mkdir(exist_ok=True)
dice = np.random.default_rng(0)
for split, count in {"train": 3, "valid": 1, "test": 1}.items():
    with tf.io.TFRecordWriter(str(folder / f"{split}.tfrecord")) as writer:
        for fields in (trajectory(dice) for _ in range(count)):
            example = tf.train.Example()
            for name, array in fields.items():
                example.features.feature[name].bytes_list.value.append(array.tobytes())
            writer.write(example.SerializeToString(deterministic=True))

features = {
    name: {
        "type": "static" if len(array) == 1 else "dynamic",
        "shape": [len(array), -1, array.shape[2]],
        "dtype": array.dtype.name,
    }
    for name, array in fields.items()
}
meta = {
    "simulator": "synthetic",
    "dt": DT,
    "features": features,
    "field_names": list(features),
    "trajectory_length": FRAMES,
}
(folder / "meta.json").write_text(json.dumps(meta, indent=2) + "\n")
