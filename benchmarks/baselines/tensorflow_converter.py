"""The usual way from cylinder_flow to HDF5: tf.data parses and tiles, and h5py writes. Usage: SOURCE OUT"""

import json
import sys
from pathlib import Path

import h5py
import tensorflow as tf

source, out = map(Path, sys.argv[1:])
meta = json.loads((source / "meta.json").read_text())


def tensors_of(record: tf.Tensor) -> dict[str, tf.Tensor]:
    strings = tf.io.parse_single_example(record, dict.fromkeys(meta["features"], tf.io.FixedLenFeature([], tf.string)))
    tensors = {}
    for name, spec in meta["features"].items():
        copies = meta["trajectory_length"] // spec["shape"][0]
        tensors[name] = tf.tile(
            tf.reshape(tf.io.decode_raw(strings[name], spec["dtype"]), spec["shape"]), [copies, 1, 1]
        )
    return tensors


records = tf.data.TFRecordDataset(str(source / "train.tfrecord")).map(tensors_of, tf.data.AUTOTUNE).prefetch(1)
with h5py.File(out, "w") as file:
    for number, trajectory in enumerate(records.as_numpy_iterator()):
        file.create_group(str(number)).update(trajectory)
