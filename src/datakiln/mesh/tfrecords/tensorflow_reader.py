"""Reads and parses TFRecords with TensorFlow, for `reader: tensorflow`, to the same bytes as datakiln's own reader."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import tensorflow as tf

from datakiln.core.tfrecord import FOOTER, HEADER, compression_of, damaged
from datakiln.mesh.tfrecords.raw_features import RecordFeatures, WantedFeatures, not_an_example


@dataclass(frozen=True)
class CheckedRecord:
    """A record that TensorFlow has read and checked already. Its attributes mean what `TFRecord`'s do."""

    file: Path
    number: int
    span: int
    content: bytes

    def payload(self) -> bytes:
        return self.content


def record_dataset(path: Path) -> tf.data.Dataset:
    """Return the payloads of a plain or compressed file as a dataset of strings."""
    return tf.data.TFRecordDataset(str(path), compression_type=(compression_of(path) or "").upper())


def records_in(path: Path) -> Iterator[CheckedRecord]:
    """Yield the records of a file in order."""
    payloads = record_dataset(path).as_numpy_iterator()
    for number in count():
        try:
            payload = next(payloads, None)
        except tf.errors.DataLossError:
            raise damaged(path, number, "is damaged or cut short") from None
        if payload is None:
            return
        yield CheckedRecord(path, number, HEADER.size + len(payload) + FOOTER.size, payload)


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
