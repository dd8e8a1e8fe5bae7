"""Synthetic sources in the shapes of the public datasets, written and parsed by TensorFlow alone."""

import json
from itertools import pairwise

import numpy as np

RNG = np.random.default_rng


def tensorflow():
    import tensorflow as tf

    return tf


def write_records(path, messages, gzip=False):
    with tensorflow().io.TFRecordWriter(str(path), "GZIP" if gzip else "") as writer:
        for message in messages:
            writer.write(message.SerializeToString())


def example_of(arrays, pieces=1):
    example = tensorflow().train.Example()
    for name, array in arrays.items():
        content = array.tobytes()
        cuts = [len(content) * number // pieces // array.itemsize * array.itemsize for number in range(pieces + 1)]
        example.features.feature[name].bytes_list.value.extend(content[a:b] for a, b in pairwise(cuts))
    return example


def write_source(folder, meta, trajectories, name="train.tfrecord", pieces=1, gzip=False):
    folder.mkdir(parents=True, exist_ok=True)
    if "features" in meta:
        (folder / "meta.json").write_text(json.dumps(meta))
        write_records(folder / name, [example_of(each, pieces) for each in trajectories], gzip)
    else:
        (folder / "metadata.json").write_text(json.dumps(meta))
        write_records(folder / name, map(sequence_of, trajectories), gzip)
    return folder


def sequence_of(arrays):
    sequence = tensorflow().train.SequenceExample()
    sequence.context.feature["key"].int64_list.value.append(arrays["key"])
    sequence.context.feature["particle_type"].bytes_list.value.append(arrays["particle_type"].tobytes())
    for name in arrays.keys() & {"position", "step_context"}:
        for frame in arrays[name]:
            sequence.feature_lists.feature_list[name].feature.add().bytes_list.value.append(frame.tobytes())
    return sequence


def parsed(meta, path, gzip=False):
    """What TensorFlow makes of each record. A ragged field is a list of frames."""
    tf = tensorflow()
    parse = _parse_example if "features" in meta else _parse_sequence
    return [parse(tf, meta, record) for record in tf.data.TFRecordDataset(str(path), "GZIP" if gzip else "")]


def _parse_example(tf, meta, record):
    def raw(name, dtype):
        values = tf.io.parse_single_example(record, {name: tf.io.VarLenFeature(tf.string)})[name].values
        return tf.io.decode_raw(tf.strings.reduce_join(values), dtype)

    fields = {}
    for name, feature in meta["features"].items():
        values = raw(name, feature["dtype"].removeprefix("<dtype: '").removesuffix("'>"))
        if feature["type"] == "dynamic_varlen":
            lengths = raw(f"length_{name}", tf.int32)
            rows = tf.reshape(values, [int(tf.reduce_sum(lengths)), -1] if len(values) else feature["shape"])
            fields[name] = [frame.numpy() for frame in tf.RaggedTensor.from_row_lengths(rows, lengths)]
        else:
            array = tf.reshape(values, feature["shape"]).numpy()
            fields[name] = np.repeat(array, meta["trajectory_length"] // len(array), axis=0)
    return fields


def _parse_sequence(tf, meta, record):
    context = {"key": tf.io.FixedLenFeature([1], tf.int64), "particle_type": tf.io.FixedLenFeature([], tf.string)}
    names = ["position", *(["step_context"] if "context_mean" in meta else [])]
    context, lists = tf.io.parse_single_sequence_example(
        record, context, dict.fromkeys(names, tf.io.FixedLenSequenceFeature([], tf.string))
    )
    fields = {name: tf.io.decode_raw(lists[name], tf.float32).numpy() for name in names}
    frames = len(fields["position"])
    fields["position"] = fields["position"].reshape(frames, -1, meta["dim"])
    fields["particle_type"] = np.tile(tf.io.decode_raw(context["particle_type"], tf.int64).numpy(), (frames, 1))
    return fields | {"key": np.tile(context["key"].numpy(), (frames, 1))}


def random_trajectory(meta, seed, nodes=9):
    """Arrays that fit `meta`, whose free sizes become about `nodes`."""
    random = RNG(seed)
    nodes += seed % 3
    if "features" not in meta:
        frames = meta["sequence_length"] + 1
        arrays = {
            "key": seed,
            "particle_type": random.integers(3, 6, nodes),
            "position": random.random((frames, nodes, meta["dim"]), "f4"),
        }
        return arrays | (
            {"step_context": random.random((frames, len(meta["context_mean"])), "f4")} if "context_mean" in meta else {}
        )
    arrays, lengths = {}, random.integers(nodes, nodes + 4, meta["trajectory_length"], "i4")
    for name, feature in meta["features"].items():
        shape = [nodes + 5 * (name == "cells") if size == -1 else size for size in feature["shape"]]
        if feature["type"] == "dynamic_varlen":
            arrays[f"length_{name}"] = lengths + np.int32(5 * (name == "cells"))
            shape = [arrays[f"length_{name}"].sum(), feature.get("true_width", shape[1])]
        repeats = shape[0] if feature["type"] == "static" else 1
        shape[0] //= repeats
        dtype = np.dtype(feature["dtype"].removeprefix("<dtype: '").removesuffix("'>"))
        values = random.normal(3, 2, shape) if dtype.kind == "f" else random.integers(0, min(nodes, 100), shape)
        arrays[name] = np.repeat(values.astype(dtype), repeats, axis=0)
    return arrays


def stocked(folder, meta, count=2, **options):
    return write_source(folder, meta, [random_trajectory(meta, seed) for seed in range(count)], **options)


def mesh_meta(frames, dimensions=2, corners=3, nodes=-1, kind="static", **moving):
    """`moving` gives the width of each field that changes."""
    widths = {"cells": corners, "mesh_pos": dimensions, "node_type": 1}
    features = {}
    for name, width in (widths | moving).items():
        own = "dynamic" if kind == "static" and name in moving else kind
        shape = {"static": [1, nodes, width], "dynamic": [frames, nodes, width], "dynamic_varlen": [-1, width]}[own]
        features[name] = {
            "type": own,
            "shape": shape,
            "dtype": "int32" if name in ("cells", "node_type") else "float32",
        }
    return {"dt": 0.01, "features": features, "field_names": list(features), "trajectory_length": frames}


SMALL = mesh_meta(6, velocity=2, pressure=1)
PLATE = mesh_meta(400, dimensions=3, corners=4, world_pos=3, stress=1) | {"dt": 0}
FLAG = mesh_meta(12, kind="dynamic_varlen", world_pos=3)
SIZING = mesh_meta(5, kind="dynamic_varlen", world_pos=3)
SIZING["features"]["sizing_field"] = {
    "type": "dynamic_varlen",
    "shape": [-1, 4],
    "true_width": 3,
    "dtype": "<dtype: 'float32'>",
}
WATER = {"dim": 2, "sequence_length": 20, "bounds": [[0, 1], [0, 1]], "vel_mean": [1, 2]}
BY_USERS = {
    "trajectory_length": 7,
    "author": {"note": "an extra key"},
    "features": {
        "mesh_pos": {"type": "static", "shape": [7, -1, 2], "dtype": "float64", "for_sim": False},
        "wind": {"type": "dynamic", "shape": [7, 3], "dtype": "float32"},
        "viscosité 100%": {"type": "static", "shape": [1, 1], "dtype": "float32"},
    },
}
DATASETS = {
    "cylinder_flow": mesh_meta(600, velocity=2, pressure=1),
    "airfoil": mesh_meta(601, nodes=12, velocity=2, pressure=1, density=1),
    "deforming_plate": PLATE,
    "flag_dynamic": FLAG,
    "flag_dynamic_sizing": SIZING,
    "WaterDrop": WATER | {"sequence_length": 1000},
    "MultiMaterial": WATER | {"dim": 3, "context_mean": [0.5, 0.5]},
    "by_users": BY_USERS,
}
