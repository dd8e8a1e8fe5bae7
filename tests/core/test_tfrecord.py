"""Batches of records, from files that TensorFlow's writer framed."""

import gzip
import zlib

import numpy as np
import pytest

from datakiln.core import tfrecord
from datakiln.core.errors import DataError
from datakiln.core.tfrecord import batches_in, begins_with_a_record
from tests.mesh.records import tensorflow

PAYLOADS = [np.random.default_rng(size).bytes(size) for size in [0, 1, 5000, *range(20, 200), 0]]
PACKERS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "zlib": zlib.compress,
    "padded gzip": lambda content: gzip.compress(content) + bytes(100_000),
    "two gzip members": lambda content: gzip.compress(content[:999]) + gzip.compress(content[999:]),
}


@pytest.fixture
def framed(tmp_path, monkeypatch):
    monkeypatch.setattr(tfrecord, "BATCH_BYTES", 1000)
    monkeypatch.setattr(tfrecord, "BATCH_RECORDS", 7)
    with tensorflow().io.TFRecordWriter(str(tmp_path / "records")) as writer:
        for payload in PAYLOADS:
            writer.write(payload)
    return tmp_path / "records"


def start_of(number):
    return sum(len(payload) + 16 for payload in PAYLOADS[:number])


@pytest.mark.parametrize("packing", PACKERS)
def test_batches_hold_every_payload_and_know_their_place(framed, packing):
    framed.write_bytes(PACKERS[packing](framed.read_bytes()))
    assert begins_with_a_record(framed)
    numbered = [pair for batch in batches_in(framed) for pair in enumerate(map(bytes, batch.payloads()), batch.first)]
    assert numbered == list(enumerate(PAYLOADS))
    if packing == "plain":
        places = [batch.offset + start for batch in batches_in(framed) for start in batch.starts]
        assert places == [start_of(number) + 12 for number in range(len(PAYLOADS))]


@pytest.mark.parametrize("packing", ["plain", "gzip"])
@pytest.mark.parametrize(("byte", "problem"), [(2, "has a damaged length"), (14, "is damaged"), (None, "is cut short")])
def test_the_records_before_a_damaged_one_are_read_and_it_is_named(framed, packing, byte, problem):
    content = bytearray(framed.read_bytes())
    if byte:
        content[start_of(100) + byte] ^= 1
    framed.write_bytes(PACKERS[packing](content if byte else content[: start_of(100) + 30]))
    read = []
    with pytest.raises(DataError, match=f"records, record 100 {problem}"):
        read.extend(bytes(payload) for batch in batches_in(framed) for payload in batch.payloads())
    assert read == PAYLOADS[:100]


def test_a_cut_download_of_a_gzip_file_is_named_at_the_first_record_that_it_lacks(framed):
    framed.write_bytes(gzip.compress(framed.read_bytes(), 0)[: start_of(100) + 50])
    with pytest.raises(DataError, match="record 100 is cut short"):
        list(batches_in(framed))


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n" * 9, gzip.compress(b"a,b\n1,2\n" * 9), b"\x1f\x8b" * 20])
def test_other_files_begin_with_no_record(tmp_path, content):
    (tmp_path / "other").write_bytes(content)
    assert not begins_with_a_record(tmp_path / "other")
