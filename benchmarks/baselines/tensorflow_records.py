"""Records to HDF5 with a batched tf.data pipeline, and a schema that is written by hand."""

import glob
import sys

import h5py
import numpy as np
import tensorflow as tf

if sys.argv[1] == "images":
    schema, size = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([1], tf.int64)}, 256
else:
    schema = {f"x{number}": tf.io.FixedLenFeature([1], tf.float32) for number in range(10)}
    schema, size = schema | {f"n{number}": tf.io.FixedLenFeature([1], tf.int64) for number in range(5)}, 16384
records = tf.data.TFRecordDataset(sorted(glob.glob("*.tfrecord")), buffer_size=1 << 23).batch(size)
with h5py.File("peer.h5", "w") as file:
    for batch in (
        records.map(lambda raw: tf.io.parse_example(raw, schema), tf.data.AUTOTUNE).prefetch(2).as_numpy_iterator()
    ):
        for name, values in batch.items():
            flat = np.frombuffer(b"".join(values), np.uint8) if values.dtype == object else values
            for key, own in {
                name: flat,
                **({f"{name}_sizes": np.array(list(map(len, values)))} if flat is not values else {}),
            }.items():
                if key not in file:
                    file.create_dataset(
                        key,
                        (0, *own.shape[1:]),
                        own.dtype,
                        maxshape=(None, *own.shape[1:]),
                        chunks=(1 << 18, *own.shape[1:]),
                    )
                file[key].resize(len(file[key]) + len(own), axis=0)
                file[key][-len(own) :] = own
