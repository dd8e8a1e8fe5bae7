"""Every value equals what TensorFlow wrote, or what it parses."""

import io
import json
import shutil
import tempfile
from itertools import pairwise
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from datakiln.records import RecordDataset, collate
from tests.project import Project
from tests.records.examples import assert_samples_equal, message_of, parsed_by_tensorflow, write_shard

VALUES = [
    st.integers(-(2**63), 2**63 - 1),
    st.integers(0, 200),
    st.floats(width=32),
    st.text(max_size=5).map(str.encode),
    st.binary(max_size=300),
]
NAMES = st.sampled_from(["a", "a_offsets", "image", "image/format", "b/c", "größe", ".", "x y"])


@st.composite
def features(draw):
    """A strategy for one feature's values in a record: always so many, or any number."""
    count = draw(st.none() | st.integers(0, 4))
    return st.lists(draw(st.sampled_from(VALUES)), min_size=count or 0, max_size=5 if count is None else count)


@st.composite
def shards(draw):
    context = draw(st.dictionaries(NAMES, features(), min_size=1, max_size=4))
    lists = {
        name: st.lists(values, max_size=3)
        for name, values in draw(st.dictionaries(st.sampled_from(["steps", "b"]), features())).items()
    }
    always = draw(st.sets(st.sampled_from(sorted(context)), min_size=1))
    sometimes = {name: values for name, values in context.items() if name not in always}
    record = st.tuples(
        st.fixed_dictionaries({name: context[name] for name in always}, optional=sometimes),
        st.fixed_dictionaries({}, optional=lists) if lists else st.none(),
    )
    # Repeats make batches long enough to be parsed in rounds of NumPy calls.
    return [
        draw(st.lists(record, min_size=1, max_size=4)) * draw(st.sampled_from([1, 40]))
        for _ in range(draw(st.integers(1, 3)))
    ]


def read_with_h5py(path):
    """Follow the layout as the manual describes it."""
    with h5py.File(path) as file:
        columns = {}
        for feature in json.loads(file.attrs["schema"]):
            items = file[feature["stored_as"]][()].tolist()
            for level, offsets in reversed(feature["offsets"].items()):
                joined = bytes if level == "bytes" else list
                items = [joined(items[start:stop]) for start, stop in pairwise(file[offsets][()])]
            columns[feature["name"]] = items
    return [dict(zip(columns, record, strict=True)) for record in zip(*columns.values(), strict=True)]


@given(shards(), st.sampled_from(["", "GZIP", "ZLIB"]), st.sampled_from(["none", "gzip"]))
def test_any_schema_comes_back_as_it_was_written(shards, written_with, compression):
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        for number, records in enumerate(shards):
            write_shard(project.folder / f"part{number}", [message_of(*record) for record in records], written_with)
        settings = {"kind": "records", "source": "part*", "compression": compression}
        project.configure(a=settings, b=settings | {"reader": "tensorflow"})
        project.build()
        expected = [context | (lists or {}) for records in shards for context, lists in records]
        assert_samples_equal(RecordDataset(project.results / "a", "train"), expected)
        assert_samples_equal(read_with_h5py(project.results / "a" / "train.h5"), expected)
        assert (project.results / "a" / "train.h5").read_bytes() == (project.results / "b" / "train.h5").read_bytes()


@pytest.mark.parametrize(
    "name", ["tetrominoes_mini.tfrecords", "tfx_penguin_eval.gz", "tfx_sequence.gz", "tfx_taxi_eval_0of12.gz"]
)
def test_a_real_file_builds_as_init_proposes(project, samples, name):
    shutil.rmtree(project.folder / "config")
    project.datakiln("init", ".", samples / "tfrecord" / name)
    project.build()
    [result] = project.results.glob("[!.]*")
    [split] = result.glob("*.h5")
    assert_samples_equal(RecordDataset(result, split.stem), list(parsed_by_tensorflow(samples / "tfrecord" / name)))


def test_what_tensorflow_datasets_wrote_has_its_splits_shapes_and_images(project):
    project.configure(report=True, a={"kind": "records", "source": Path(__file__).with_name("tfds")})
    project.build()
    for split, count in (("train", 6), ("test", 2)):
        dataset = RecordDataset(project.results / "a", split)
        batch = collate([dataset[number] for number in range(len(dataset))])
        labels = batch["label"]
        assert sorted(labels) == list(range(count))
        np.testing.assert_array_equal(batch["image"], np.arange(72).reshape(4, 6, 3) + labels[:, None, None, None])
        np.testing.assert_array_equal(batch["pose/matrix"], np.eye(2) * labels[:, None, None])
        assert batch["name"] == [[f"row {label}".encode()] for label in labels]
        assert [tokens.tolist() for tokens in batch["tokens"]] == [list(range(label)) for label in labels]
    assert "Some of image" in (project.results / "a" / "report.html").read_text()


def test_bytes_become_numbers_and_images_as_the_config_says(project):
    pixels, pngs = np.random.default_rng(0).integers(0, 256, (3, 60, 50, 3), np.uint8), []
    for image in pixels:
        Image.fromarray(image).save(png := io.BytesIO(), "png")
        pngs.append(png.getvalue())
    records = [
        {
            "png": [png],
            "raw": [image.tobytes()],
            "split": [np.float32(value).tobytes() for value in range(2 * row)],
            "n": [row],
        }
        for row, (png, image) in enumerate(zip(pngs, pixels, strict=True))
    ]
    features = {
        "png": {"decode": "image"},
        "raw": {"dtype": "uint8", "shape": [60, -1, 3]},
        "split": {"dtype": "float32", "shape": [-1, 2]},
    }
    project.configure(
        a={"kind": "records", "source": write_shard(project.folder / "in", records), "features": features}
    )
    project.build()
    dataset = RecordDataset(project.results / "a", "train")
    batch = collate([dataset[number] for number in range(3)])
    assert batch.keys() == features.keys()
    np.testing.assert_array_equal(batch["raw"], pixels)
    np.testing.assert_array_equal(np.stack(batch["png"]), pixels)
    assert [values.tolist() for values in batch["split"]] == [[], [[0, 1]], [[0, 1], [2, 3]]]


def test_the_last_record_of_the_last_split_counts_for_the_schema_and_only_train_for_the_statistics(project):
    write_shard(project.folder / "in" / "train.tfrecord", [{"x": [1.0, 2.0]}, {"x": [6.0, float("nan")]}])
    write_shard(project.folder / "in" / "test.tfrecord", [{"x": [9.0, 9.0]}, {"x": [9.0]}])
    project.configure(a={"kind": "records", "source": "in"})
    project.build()
    train = RecordDataset(project.results / "a", "train")
    assert isinstance(collate([train[0], train[1]])["x"], list)
    found = json.loads((project.results / "a" / "stats.json").read_text())["features"]["x"]
    assert found == pytest.approx({"mean": 3, "std": np.std([1, 2, 6]), "count": 3, "min": 1, "max": 6})


def test_workers_keep_to_the_version_that_was_opened(project):
    from torch.utils.data import DataLoader

    project.configure(
        a={"kind": "records", "source": write_shard(project.folder / "in", [{"x": [row]} for row in range(4)])}
    )
    project.build()
    dataset = RecordDataset(project.results / "a", "train")
    write_shard(project.folder / "in", [{"x": [9]}])
    project.build()
    [batch] = DataLoader(dataset, 4, num_workers=1, collate_fn=collate, multiprocessing_context="spawn")
    assert batch["x"].tolist() == [[0], [1], [2], [3]]


def test_a_new_shard_decodes_only_itself(project, monkeypatch):
    from datakiln.records.stages import decode

    for number in (0, 2):
        write_shard(project.folder / f"part{number}", [{"x": [number]}])
    project.configure(a={"kind": "records", "source": "part*"})
    project.build()
    decoded, parse = [], decode.parsed_batches
    monkeypatch.setattr(decode, "parsed_batches", lambda path, *more: decoded.append(path.name) or parse(path, *more))
    write_shard(project.folder / "part1", [{"x": [1]}])
    project.build()
    assert decoded == ["part1"]
    assert_samples_equal(RecordDataset(project.results / "a", "train"), [{"x": [number]} for number in range(3)])
