"""Bad sources are refused with the file, the record and the remedy."""

import json
import os
import re
import struct

import numpy as np
import pytest
from crc32c import crc32c

from datakiln.core.errors import DataError
from datakiln.mesh.stages import hdf5
from tests.lab import flip_a_bit
from tests.mesh.records import BY_USERS, FLAG, SMALL, WATER, random_trajectory, stocked, write_source

READERS = pytest.mark.parametrize("reader", ["native", "tensorflow"])


def assert_refused(project, message, **settings):
    project.configure(a={"kind": "mesh", "source": "data", **settings})
    with pytest.raises(DataError, match=f"(?s)^a: .*{message}") as refusal:
        project.build()
    assert not (project.results / "a").exists()
    return str(refusal.value)


def test_a_download_cut_short_is_found_before_converting_starts(project, monkeypatch):
    file = stocked(project.folder / "data", SMALL, count=3) / "train.tfrecord"
    os.truncate(file, file.stat().st_size - 5)
    with monkeypatch.context() as patch:
        patch.setattr(hdf5, "create_split_file", None)
        assert_refused(project, r"data/train\.tfrecord, record 2 is cut short.*Download")
    project.configure(a={"kind": "mesh", "source": "data", "limit": 2})
    assert "a/convert-train" in project.build()


@READERS
@pytest.mark.parametrize("gzip", [False, True])
@pytest.mark.parametrize("damage", [flip_a_bit, lambda file: os.truncate(file, file.stat().st_size // 2)])
def test_damage_is_named_with_its_record(project, reader, gzip, damage):
    damage(stocked(project.folder / "data", SMALL, count=3, gzip=gzip) / "train.tfrecord")
    record = r"\d" if gzip else "1"  # Decompression reads ahead.
    assert_refused(project, rf"data/train\.tfrecord, record {record} (is|has).*Download", reader=reader)


def header_claiming(size):
    checksum = crc32c(struct.pack("<Q", size))
    return struct.pack("<QI", size, ((checksum >> 15 | checksum << 17) + 0xA282EAD8) % 2**32)


@READERS
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n<!DOCTYPE html><html>Quota exceeded", "record 0 .*web page"),
        (b"PK\3\4" + bytes(40), "record 0 .*no TFRecord file"),
        (header_claiming(2**60) + bytes(100), "record 0 is cut short: it claims 1,152,921,504,606,846,976 bytes"),
        (b"", "holds no records"),
    ],
    ids=["page", "zip", "length", "empty"],
)
def test_a_file_that_holds_no_records_is_named(project, reader, content, message):
    (stocked(project.folder / "data", SMALL) / "train.tfrecord").write_bytes(content)
    assert_refused(project, rf"data/train\.tfrecord.*{message}.*Download", reader=reader)


@READERS
@pytest.mark.parametrize(
    ("meta", "name", "spoil", "message"),
    [
        (SMALL, "pressure", None, "`pressure` is missing"),
        (SMALL, "velocity", lambda array: array.ravel()[1:], "`velocity` is of the wrong size"),
        (SMALL, "velocity", lambda array: array[:, 1:], "`velocity` is of the wrong size"),
        (SMALL, "pressure", lambda array: array.astype("f8"), "`pressure` is of the wrong size"),
        (FLAG, "length_cells", None, "`length_cells` is missing"),
        (FLAG, "cells", lambda array: array[1:], "`cells` is of the wrong size"),
        (FLAG, "world_pos", lambda array: array[:, :2], "`world_pos` is of the wrong size"),
        (BY_USERS, "mesh_pos", lambda array: array.cumsum(axis=0), "`mesh_pos` is static, but"),
        (WATER, "position", lambda array: array[:, 1:], r"`position\[0\]` is of the wrong size"),
    ],
)
def test_a_field_that_is_missing_or_of_the_wrong_size_is_named(project, reader, meta, name, spoil, message):
    good, bad = random_trajectory(meta, 0), random_trajectory(meta, 1)
    bad.update({name: spoil(bad[name])}) if spoil else bad.pop(name)
    write_source(project.folder / "data", meta, [good, bad])
    assert_refused(project, rf"data/train\.tfrecord, record 1: {message}.*\n.", reader=reader)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (
            ["train.tfrecord-00000-of-00003", "train.tfrecord-00002-of-00003"],
            "train.tfrecord-00001-of-00003 is missing",
        ),
        (["train-1-of-2.tfrecord.gz"], "train-0-of-2.tfrecord.gz is missing"),
        (["train.tfrecord", "train.tfrecord.gz"], "holds `train` more than once"),
        (["my train.tfrecord"], "cannot be a name"),
    ],
)
def test_files_that_make_no_whole_split_are_named(project, names, message):
    for name in names:
        stocked(project.folder / "data", SMALL, name=name)
    assert_refused(project, re.escape(message))


@pytest.mark.parametrize(
    ("meta", "settings", "message"),
    [
        (SMALL, {"fields": ["velocty"]}, "Did you mean `velocity`"),
        (SMALL, {"splits": ["trian"]}, "Did you mean `train`"),
        (SMALL, {"exports": ["gns"]}, "needs particles"),
        (SMALL, {"exports": ["memmap"], "fields": ["velocity"]}, "needs a 2-D `velocity`, and static"),
        (FLAG, {"exports": ["memmap"]}, "needs a 2-D `velocity`, and static"),
    ],
)
def test_settings_that_do_not_fit_the_source_are_refused_before_any_job(project, meta, settings, message):
    stocked(project.folder / "data", meta)
    assert_refused(project, message, **settings)
    assert not project.results.exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{", "<", "is not JSON: .*line 1"),
        ('"features"', '"feature"', "neither MeshGraphNets' `features`"),
        ('"float32"', '"flaot32"', "Did you mean `float32`"),
        ('"dynamic"', '"dinamic"', "Did you mean `dynamic`"),
        ("[6, -1, 2]", "[5, -1, 2]", "begins with 5, but `trajectory_length` is 6"),
        ("[6, -1, 2]", "[6, -1, -1]", "only one -1"),
        ('"trajectory_length": 6', '"trajectory_length": 6000000000', "from 1 to 1,000,000"),
        ('"dt"', '"trajectory_length"', "written twice"),
        ("0.01", "[" * 100_000, "is not JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_metadata_is_named(project, old, new, message):
    (stocked(project.folder / "data", SMALL) / "meta.json").write_text(json.dumps(SMALL).replace(old, new, 1))
    assert_refused(project, rf"data/meta\.json.*{message}")


@pytest.mark.parametrize("meta", [SMALL, FLAG])
def test_values_that_are_not_finite_and_cells_out_of_range_are_refused_until_excluded(project, meta):
    good, infinite, outside = (random_trajectory(meta, seed) for seed in range(3))
    infinite["mesh_pos"].flat[:3] = np.nan, np.inf, -np.inf
    outside["cells"].flat[:2] = -1, 99
    write_source(project.folder / "data", meta, [good, infinite, outside])
    for excluded, words in (([], "record 2: `cells` names the node -1"), ([2], 'exclude: {"train": [1]}')):
        project.configure(a={"kind": "mesh", "source": "data", "exclude": {"train": excluded}})
        with pytest.raises(DataError, match=re.escape(words)):
            project.build()
    project.configure(a={"kind": "mesh", "source": "data", "exclude": {"train": [1, 2]}}, report=True)
    project.build()
    assert project.warnings("a") == []


@pytest.mark.parametrize("meta", [SMALL, FLAG])
def test_cells_written_as_int64_and_declared_as_int32_are_refused(project, meta):
    trajectory = random_trajectory(meta, 0)
    write_source(project.folder / "data", meta, [trajectory | {"cells": trajectory["cells"].astype(np.int64)}])
    assert_refused(project, "record 0: every second index of `cells` is 0.*int64")
