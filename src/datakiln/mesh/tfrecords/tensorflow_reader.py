"""Parses records with TensorFlow, for `reader: tensorflow`, to the same bytes as datakiln's own reader."""

import tensorflow as tf

from datakiln.mesh.tfrecords.raw_features import RecordFeatures, WantedFeatures, not_an_example


def parse_features(payload: bytes, wanted: WantedFeatures) -> RecordFeatures:
    """Take the wanted features from one record's payload."""
    context = {name: tf.io.VarLenFeature(tf.string) for name in wanted.whole}
    if wanted.key:
        context["key"] = tf.io.FixedLenFeature([], tf.int64, default_value=0)
    lists = {name: tf.io.RaggedFeature(tf.string) for name in wanted.by_frame}
    try:
        found, frames = tf.io.parse_single_sequence_example(payload, context, lists)
    except tf.errors.InvalidArgumentError:
        raise not_an_example() from None
    whole = {name: b"".join(found[name].values.numpy()) for name in wanted.whole if len(found[name].values)}
    if wanted.key:
        whole["key"] = found["key"].numpy().tobytes()
    return RecordFeatures(whole, {name: [b"".join(frame) for frame in each.to_list()] for name, each in frames.items()})
