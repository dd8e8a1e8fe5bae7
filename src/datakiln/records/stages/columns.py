"""A batch of records as one column for each feature."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.core.tfrecord import RecordBatch
from datakiln.records.format import BYTES, Level
from datakiln.records.stages import wire
from datakiln.records.stages.wire import FIRST, SECOND, THIRD, Integers, Spans, WireError, fields_of

LONGEST_NAME = 1000
MOST_FEATURES = 10_000
COPIED_BYTES = 4096
"""Values of this size or more stay in their shard until the split's file is written, which spares a copy of them."""

_TYPES = {FIRST: BYTES, SECOND: "float32", THIRD: "int64"}


@dataclass
class Column:
    """One feature in a batch of records."""

    key: str
    is_list: bool
    counts: dict[Level, Integers]
    """From the outermost level: how many items of the next each record, step or value has."""
    first_of_type: dict[str, int] = field(default_factory=dict)
    """For each type of its values, the first record that has it. A feature without values has no type."""
    values: NDArray[Any] = field(default_factory=lambda: np.empty(0, np.uint8))
    places: Spans | None = None
    """In place of `values`, where their bytes lie in the shard."""

    def record_of(self, item: int) -> int:
        """Return the record that holds an item of `counts["values"]`, which is a step or that record itself."""
        return int(np.searchsorted(np.cumsum(self.counts["steps"]), item, "right")) if self.is_list else item


def columns_of(batch: RecordBatch, is_wanted: Callable[[str], bool]) -> list[Column]:
    """Parse a batch of `tf.Example` or `tf.SequenceExample` records. The first is the second without feature lists."""
    try:
        parts, tags = fields_of(batch.data, Spans(np.arange(len(batch)), batch.starts, batch.stops), FIRST, SECOND)
        return [
            _column(batch, key, features, is_list=tag == SECOND)
            for tag in (FIRST, SECOND)
            for key, features in _entries(batch.data, parts[tags == tag])
            if is_wanted(key)
        ]
    except WireError as error:
        number = batch.first + max(0, int(np.searchsorted(batch.starts, error.position, "right")) - 1)
        raise no_example(number) from None


def no_example(record: int) -> DataError:
    """Return the error for a record that protobuf cannot parse."""
    return DataError(
        f"record {record} is neither a `tf.Example` nor a `tf.SequenceExample`.\n"
        "Check the source. Records of another message need that message's own code."
    )


def _entries(data: wire.Bytes, maps: Spans) -> Iterator[tuple[str, Spans]]:
    """Yield each key of the records' maps, with its value in each record that has it. A later entry wins."""
    entries, _ = fields_of(data, maps, FIRST)
    halves, tags = fields_of(data, entries, FIRST, SECOND)
    keys, values = (Spans(maps.owners[entries.owners], entries.starts.copy(), entries.starts.copy()) for _ in range(2))
    for whole, half in ((keys, halves[tags == FIRST]), (values, halves[tags == SECOND])):
        whole.starts[half.owners], whole.stops[half.owners] = half.starts, half.stops
    if not len(keys):
        return
    if keys.sizes.max() > LONGEST_NAME:
        raise WireError(int(keys.starts[keys.sizes.argmax()]))
    distinct, kinds = np.unique(wire.hashes_of(data, keys), return_inverse=True)
    check_feature_count(len(distinct))
    for own in np.split(np.argsort(kinds.astype(np.int16), kind="stable"), np.cumsum(np.bincount(kinds))[:-1]):
        try:
            key = data[keys.starts[own[0]] : keys.stops[own[0]]].tobytes().decode()
        except UnicodeDecodeError:
            raise WireError(int(keys.starts[own[0]])) from None
        yield key, values[own[np.diff(values.owners[own], append=-1) != 0]]


def check_feature_count(count: int) -> None:
    """Refuse records whose names are data, and no schema."""
    if count > MOST_FEATURES:
        raise DataError(
            f"its records have over {MOST_FEATURES:,} features.\nWrite what varies as values, and not as names."
        )


def _column(batch: RecordBatch, key: str, features: Spans, *, is_list: bool) -> Column:
    """`features` are each record's `Feature` or `FeatureList`, owned by the record."""
    data, column, items = batch.data, Column(key, is_list, {}), len(batch)
    if is_list:
        steps, _ = fields_of(data, features, FIRST)
        column.counts["steps"] = np.bincount(features.owners[steps.owners], minlength=len(batch))
        features, items = steps.owned_by(np.arange(len(steps))), len(steps)
    lists, tags = fields_of(data, features, *_TYPES)
    filled = lists.sizes > 0
    lists, tags = lists.owned_by(features.owners[lists.owners])[filled], tags[filled]
    column.first_of_type = {
        name: batch.first + column.record_of(int(lists.owners[(tags == tag).argmax()]))
        for tag, name in _TYPES.items()
        if (tags == tag).any()
    }
    if len(column.first_of_type) != 1:
        column.counts["values"] = np.zeros(items, np.int64)
        return column
    lone = {SECOND: (wire.LONE_FLOAT,), THIRD: (wire.LONE_VARINT,)}.get(int(tags[0]), ())
    pieces, _ = fields_of(data, lists, FIRST, *lone)
    if tags[0] == THIRD:
        column.values, numbers = wire.varints(data, pieces)
    elif tags[0] == SECOND:
        if (is_cut := pieces.sizes % 4 != 0).any():
            raise WireError(int(pieces.starts[is_cut][0]))
        column.values, numbers = wire.joined(data, pieces).view("<f4"), pieces.sizes // 4
    elif batch.offset is not None and pieces.sizes.mean() >= COPIED_BYTES:
        column.places, numbers = Spans(pieces.owners, pieces.starts + batch.offset, pieces.stops + batch.offset), None
    else:
        column.values, numbers = wire.joined(data, pieces), None
    column.counts["values"] = np.bincount(lists.owners[pieces.owners], numbers, items).astype(np.int64)
    if tags[0] == FIRST:
        column.counts["bytes"] = pieces.sizes
    return column
