"""The dataset that the one-off script `parse_tfrecord.py` made, on TensorFlow 2."""

import functools
import os
from pathlib import Path
from typing import Any

from datakiln.core.errors import DataError, did_you_mean
from datakiln.core.shards import find_splits, in_order
from datakiln.mesh.tfrecords.metadata import RecordMetadata, read_metadata


def load_dataset(path: str | os.PathLike[str], split: str) -> Any:
    """Return a `tf.data.Dataset` of trajectories, each a dict of time-first tensors. Static fields are tiled."""
    import tensorflow as tf

    from datakiln.core.tfrecord_tensorflow import record_dataset

    metadata, splits = read_metadata(Path(path) / "meta.json"), find_splits(Path(path))
    if metadata.particles:
        raise DataError(f"{path} holds particles.\nConvert it, and read it with `datakiln.mesh.Trajectories`.")
    if split not in splits:
        raise DataError(f"{path} holds no {split}.tfrecord. {did_you_mean(split, splits)}")
    records = functools.reduce(tf.data.Dataset.concatenate, map(record_dataset, in_order(split, splits[split])))
    parse = tf.autograph.experimental.do_not_convert(lambda record: _parse(tf, metadata, record))
    return records.map(parse, num_parallel_calls=tf.data.AUTOTUNE).prefetch(1)


def _parse(tf: Any, metadata: RecordMetadata, record: Any) -> dict[str, Any]:
    """Turn one serialized record into tensors, with TensorFlow's operations alone."""
    from datakiln.mesh.tfrecords.raw_features import lengths_name, wanted_features

    names = wanted_features(metadata.fields, particles=False).whole
    features = tf.io.parse_single_example(record, {name: tf.io.RaggedFeature(tf.string) for name in names})
    trajectory = {}
    for field in metadata.fields:
        values = tf.io.decode_raw(tf.strings.reduce_join(features[field.name]), field.dtype)
        if field.kind == "ragged":
            lengths = tf.io.decode_raw(tf.strings.reduce_join(features[lengths_name(field)]), tf.int32)
            shape = [tf.reduce_sum(lengths), -1] if len(field.shape) == 2 else field.shape
            values = tf.RaggedTensor.from_row_lengths(tf.reshape(values, shape), lengths)
        else:
            values = tf.reshape(values, field.shape)
            if field.shape[0] == 1:
                values = tf.tile(values, [metadata.frames] + [1] * (len(field.shape) - 1))
        trajectory[field.name] = values
    return trajectory
