"""Damaged and forged archives end in a clear error, never in wrong bytes or a large allocation."""

import datetime
import pickle
import random
import struct
import tracemalloc
import warnings
from collections import OrderedDict

import pytest

from datakiln.archive import FileReader, PackedFolder
from datakiln.core.errors import DataError
from tests.archive.trees import MEMBERS, WRITTEN, forge

PACKED = (WRITTEN / "packed.ffr").read_bytes()
LOOP = {}
LOOP["again"] = LOOP


def flipped(position):
    return PACKED[:position] + bytes([PACKED[position] ^ 1]) + PACKED[position + 1 :]


def read_all(path):
    folder = PackedFolder(path)
    return {name: folder.read_one(name).tobytes() for name in folder.list(list_dir=False, recursive=True)}


def assert_refused_in_little_memory(path, message):
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=message) as refusal:
            read_all(path)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()
    assert str(path) in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "cut short"),
        (PACKED[:100], "cut short"),
        (PACKED[:400], "cut short"),
        (PACKED[:-1], "cut short"),
        (flipped(20), "header does not match"),
        (flipped(300), "record 3 is damaged"),
        (bytes(252) + PACKED[252:], "killed"),
        (PACKED[:4] + struct.pack("<q", 1 << 40) + PACKED[12:], "cannot hold 1,099,511,627,776 records"),
        (b"<!doctype html><title>Not found</title>", "no FFRecord file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_named(tmp_path, content, message):
    (tmp_path / "a.ffr").write_bytes(content)
    assert_refused_in_little_memory(tmp_path / "a.ffr", message)


@pytest.mark.parametrize(
    "tree",
    [
        *(OrderedDict({name: 0}) for name in ("..", ".", "", "a/b", "/etc", "a\0", "\ud800", b"a", 1)),
        *(OrderedDict(a=entry) for entry in (1, -1, True, 0.0, "0", None, [0], datetime.date(2000, 1, 1))),
        OrderedDict(a=0, b=0),
        OrderedDict(),
        LOOP,
        0,
        pytest.param(b"cos\ngetcwd\n)R.", id="a call"),
        pytest.param(b"\x80\x04}r\xff\xff\xff\x7f.", id="a memo of 32 GB"),
        pytest.param(b"}p2000000000\n.", id="the same as text"),
        pytest.param(b"\x80\x04X\xff\xff\xff\x7fa.", id="a name of 2 GB"),
        pytest.param(b"\x80\x04})" + b"\x85" * 500_000 + b"K\0s.", id="a key that overflows the stack"),
        pytest.param(b"\x80\x04" + b"}\x8c\x01a" * 5000 + b"K\0" + b"s" * 5000 + b".", id="deep folders"),
    ],
)
def test_a_tree_with_anything_but_safe_names_and_ids_is_refused(tmp_path, tree):
    content = tree if isinstance(tree, bytes) else pickle.dumps(tree, 4)
    assert_refused_in_little_memory(forge(tmp_path / "a.ffr", [b"x", b"piouhjgbr" + content]), "members is refused")


def test_unchecked_reading_gives_the_bytes_as_they_are(tmp_path):
    (tmp_path / "a.ffr").write_bytes(flipped(252))
    assert FileReader(tmp_path / "a.ffr", check_data=False).read_one(0).tobytes() == b"i"


def mutated(content, dice):
    start = dice.randrange(len(content))
    end = dice.choice([start, start + 1, start + 4, start + 40, len(content)])
    return content[:start] + dice.choice([dice.randbytes, bytes])(dice.choice([0, 1, 4, end - start])) + content[end:]


def test_a_mutated_file_gives_the_right_bytes_or_our_error(tmp_path):
    dice, refused = random.Random(1), 0
    for _ in range(1500):
        (tmp_path / "a.ffr").write_bytes(mutated(PACKED, dice))
        try:
            with warnings.catch_warnings(action="ignore"):
                assert read_all(tmp_path / "a.ffr") == MEMBERS
        except DataError:
            refused += 1
    assert refused > 1000


def test_a_mutated_tree_with_right_checksums_gives_every_member_or_our_error(tmp_path):
    dice = random.Random(2)
    *members, tree = (record.tobytes() for record in FileReader(WRITTEN / "packed.ffr"))
    for _ in range(1500):
        try:
            read = read_all(forge(tmp_path / "a.ffr", [*members, mutated(tree, dice)]))
        except DataError:
            continue
        assert sorted(read.values()) == sorted(members)
