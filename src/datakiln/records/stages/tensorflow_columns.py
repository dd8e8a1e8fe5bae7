"""The columns of a shard as TensorFlow reads and parses its records, for `reader: tensorflow`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from datakiln.core.tfrecord import BATCH_BYTES, BATCH_RECORDS, RecordBatch
from datakiln.core.tfrecord_tensorflow import records_in
from datakiln.records.format import BYTES
from datakiln.records.stages.columns import Column, no_example

_TYPES = {"bytes_list": BYTES, "float_list": "float32", "int64_list": "int64"}


def batches_in(path: Path) -> Iterator[RecordBatch]:
    """Yield a shard's records, a few megabytes at a time."""
    payloads, size = list[bytes](), 0
    for record in records_in(path):
        payloads.append(record.payload())
        size += record.span
        if size >= BATCH_BYTES or len(payloads) == BATCH_RECORDS:
            yield RecordBatch.of(record.number + 1 - len(payloads), payloads, size)
            payloads, size = [], 0
    if payloads:
        yield RecordBatch.of(record.number + 1 - len(payloads), payloads, size)


def columns_of(batch: RecordBatch, is_wanted: Callable[[str], bool]) -> list[Column]:
    """Do as the native `columns_of` does."""
    found: dict[tuple[str, bool], list[Sequence[Any]]] = defaultdict(lambda: [()] * len(batch))
    for number, payload in enumerate(batch.payloads()):
        try:
            record = tf.train.SequenceExample.FromString(bytes(payload))
        except DecodeError:
            raise no_example(batch.first + number) from None
        for key, feature in record.context.feature.items():
            found[key, False][number] = [feature]
        for key, steps in record.feature_lists.feature_list.items():
            found[key, True][number] = steps.feature
    return [_column(key, is_list, records, batch.first) for (key, is_list), records in found.items() if is_wanted(key)]


def _column(key: str, is_list: bool, records: Sequence[Sequence[Any]], first: int) -> Column:
    column = Column(key, is_list, {"steps": np.array(list(map(len, records)), np.int64)} if is_list else {})
    values, counts = list[Any](), []
    for number, features in enumerate(records, first):
        for feature in features or [tf.train.Feature()] * (not is_list):
            kind = feature.WhichOneof("kind")
            own = getattr(feature, kind).value if kind else ()
            if own:
                column.first_of_type.setdefault(_TYPES[kind], number)
            values += own
            counts.append(len(own))
    column.counts["values"] = np.array(counts, np.int64)
    if list(column.first_of_type) == [BYTES]:
        column.values, column.counts["bytes"] = (
            np.frombuffer(b"".join(values), np.uint8),
            np.array(list(map(len, values)), np.int64),
        )
    elif len(column.first_of_type) == 1:
        column.values = np.array(values, *column.first_of_type)
    return column
