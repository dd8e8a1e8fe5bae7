"""Bad records are refused by their file and their number."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datakiln.core.errors import DataError
from datakiln.core.tfrecord import RecordBatch
from datakiln.records import RecordDataset
from datakiln.records.stages.columns import columns_of
from tests.lab import flip_a_bit
from tests.mesh.records import tensorflow
from tests.records.examples import message_of, write_shard

ROWS = [{"x": [1, 2, 3, 4], "text": [b"abc"]}] * 3


def assert_refused(project, message, **settings):
    project.configure(a={"kind": "records", "source": "in*", **settings})
    with pytest.raises(DataError, match=message):
        project.build()


def test_a_bad_checksum(project):
    flip_a_bit(write_shard(project.folder / "in", ROWS))
    assert_refused(project, "in, record 1 is damaged")


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_a_cut_file(project, compression):
    path = write_shard(project.folder / "in", ROWS, compression)
    path.write_bytes(path.read_bytes()[:-5])
    assert_refused(project, r"in, record \d is cut short")


def test_a_feature_that_changes_its_type_and_then_the_advice(project):
    write_shard(project.folder / "in0", ROWS)
    write_shard(project.folder / "in1", [{"text": [b""]}, {"x": [0.5]}])
    assert_refused(project, "`x` changes its type.*int64 in train/in0, record 0 and float32 in train/in1, record 1")
    project.configure(a={"kind": "records", "source": "in*", "features": "text"})
    project.build()
    assert [sample["text"] for sample in RecordDataset(project.results / "a", "train")] == [[b"abc"]] * 3 + [[b""], []]


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"x": {"shape": [2, 2]}}, r"in: record 3: `x` has 3 values, which do not fit the `shape` \[2, 2\]"),
        ({"x": {"dtype": "uint8"}}, "record 3: `x` has a value that uint8 cannot hold"),
        ({"text": {"dtype": "float32"}}, "record 0: `text` has bytes that are no whole number of float32"),
        ({"x": {"decode": "image"}}, "`x` holds numbers"),
        (["txet"], "names `txet`, which no record has"),
    ],
)
def test_settings_that_do_not_fit_the_records(project, features, message):
    write_shard(project.folder / "in", [*ROWS, {"x": [1, 2, 300]}])
    assert_refused(project, message, features=features)


def test_a_missing_shard_and_a_shard_in_two_splits(project):
    for number in (0, 2):
        write_shard(project.folder / "in" / f"a-train.tfrecord-0000{number}-of-00003", ROWS)
    assert_refused(project, "00001-of-00003 is missing", source="in")
    assert_refused(
        project, "(?s)both `train` and `test`.*overlapping_splits", source={"train": "in/*", "test": "in/*2-of*"}
    )


def test_records_of_another_message(project):
    write_shard(project.folder / "in", [*ROWS, tensorflow().compat.v1.Event(wall_time=1.5, step=3)])
    assert_refused(project, "in: record 3 is neither a `tf.Example`")


@settings(max_examples=300)
@given(st.integers(0, 2**32), st.sampled_from([1, 50]))
def test_a_damaged_record_with_a_right_checksum_is_parsed_or_refused(seed, copies):
    random = np.random.default_rng(seed)
    payload = bytearray(
        message_of({"a": [1, -5], "b": [0.5], "c": [b"xy"]}, {"d": [[1], [2, 3]]}).SerializeToString(deterministic=True)
    )
    for position in random.integers(0, len(payload), random.choice([1, 2, 40])):
        payload[position] = random.integers(256)
    try:
        columns, refusal = columns_of(RecordBatch.of(0, [bytes(payload)] * copies, 0), lambda name: True), "is neither"
    except DataError as error:
        columns, refusal = [], str(error)
    assert "is neither" in refusal
    assert sum(column.values.size for column in columns) <= copies * len(payload)
