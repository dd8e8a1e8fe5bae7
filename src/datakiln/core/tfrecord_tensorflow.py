"""The records of a TFRecord file as TensorFlow reads and checks them, for `reader: tensorflow`."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

import tensorflow as tf

from datakiln.core.tfrecord import FOOTER, HEADER, TFRecord, compression_of, damaged


def record_dataset(path: Path) -> tf.data.Dataset:
    """Return the payloads of a plain or compressed file as a dataset of strings."""
    return tf.data.TFRecordDataset(str(path), compression_type=(compression_of(path) or "").upper())


def records_in(path: Path) -> Iterator[TFRecord]:
    """Yield the records of a file in order."""
    payloads = record_dataset(path).as_numpy_iterator()
    for number in count():
        try:
            payload = next(payloads, None)
        except tf.errors.DataLossError:
            raise damaged(path, number, "is damaged or cut short") from None
        if payload is None:
            return
        yield TFRecord(path, number, len(payload), payload, HEADER.size + len(payload) + FOOTER.size)
