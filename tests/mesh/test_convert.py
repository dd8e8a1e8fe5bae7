"""The HDF5 files hold exactly what TensorFlow parses."""

import json
import multiprocessing
import shutil
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datakiln import compat
from datakiln.core.tfrecord import records_in
from datakiln.mesh import Trajectories
from datakiln.mesh.tfrecords.metadata import DTYPES
from tests.mesh.records import DATASETS, SMALL, mesh_meta, parsed, random_trajectory, stocked, tensorflow, write_source
from tests.project import EXAMPLE, Project


def assert_same(found, expected):
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.dtype, found.shape, found.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


def assert_holds(folder, split, expected):
    """Both for stock h5py and for our reader."""
    ours = Trajectories(folder, split)
    with h5py.File(folder / f"{split}.h5") as file:
        assert list(file) == [str(index) for index in range(len(expected))]
        for group, trajectory, fields in zip(file.values(), ours, expected, strict=True):
            assert trajectory.keys() == fields.keys()
            for name, values in fields.items():
                if isinstance(values, list):
                    assert_same(group[name], np.concatenate(values))
                    assert group[f"{name}_offsets"][...].tolist() == np.cumsum([0, *map(len, values)]).tolist()
                else:
                    assert_same(group[name], values)
                    assert_same(trajectory[name], values)
                assert len(trajectory[name]) == len(values)
                assert_same(trajectory[name][-1], values[-1])


def test_the_workflow_converts_the_example_to_what_tensorflow_parses(project):
    project.configure(flow={"kind": "mesh", "source": EXAMPLE / "flow"})
    project.snakemake()
    meta = json.loads((EXAMPLE / "flow" / "meta.json").read_text())
    for split in ("train", "valid", "test"):
        assert_holds(project.results / "flow", split, parsed(meta, EXAMPLE / "flow" / f"{split}.tfrecord"))
    with h5py.File(project.results / "flow" / "test.h5") as file:
        assert (
            json.loads(file.attrs["meta"]) == json.loads((project.results / "flow" / "meta.json").read_text()) == meta
        )


@pytest.mark.parametrize("name", DATASETS)
def test_every_dataset_converts_alike_under_each_reader_and_layout(project, name):
    options = {"name": "eval.tfrecords", "gzip": True, "pieces": 3} if name == "by_users" else {"name": "eval.tfrecord"}
    source = stocked(project.folder / "data", DATASETS[name], **options)
    variants = {
        f"{reader}-{static}-{compression}": {"reader": reader, "static": static, "compression": compression}
        for static in ("virtual", "tiled")
        for reader, compression in (("native", "none"), ("native", "gzip"), ("tensorflow", "none"))
    }
    project.configure(**{label: {"kind": "mesh", "source": source, **each} for label, each in variants.items()})
    project.build()
    expected = parsed(DATASETS[name], source / options["name"], "gzip" in options)
    for label in variants:
        assert_holds(project.results / label, "eval", expected)
        warnings = project.warnings(label)
        assert len(warnings) == name.endswith("sizing")
        assert all("`sizing_field` hold 3 values, where the metadata says 4" in text for text in warnings)


@st.composite
def random_metas(draw):
    frames, features = draw(st.integers(1, 40)), {}
    for number in range(draw(st.integers(1, 4))):
        kind = draw(st.sampled_from(["static", "dynamic", "dynamic_varlen"]))
        rest = draw(st.lists(st.integers(1, 4), max_size=3))
        if rest and draw(st.booleans()):
            rest[draw(st.integers(0, len(rest) - 1))] = -1
        shape = {
            "static": [1, *(rest or [1])],
            "dynamic": [frames, *rest],
            "dynamic_varlen": [-1, draw(st.integers(1, 4))],
        }
        dtypes = [each for each in DTYPES if each not in ("uint32", "uint64")]  # TensorFlow cannot decode those.
        features[f"f{number}"] = {"type": kind, "shape": shape[kind], "dtype": draw(st.sampled_from(dtypes))}
    return {"trajectory_length": frames, "features": features}


@given(random_metas(), st.sampled_from(["native", "tensorflow"]), st.sampled_from(["virtual", "tiled"]), st.booleans())
def test_random_dtypes_shapes_and_lengths_convert_to_what_tensorflow_parses(meta, reader, static, gzip):
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        source = stocked(project.folder / "data", meta)
        settings = {"reader": reader, "static": static, "compression": "gzip" if gzip else "none"}
        project.configure(a={"kind": "mesh", "source": source, **settings})
        project.build()
        assert_holds(project.results / "a", "train", parsed(meta, source / "train.tfrecord"))


def test_shards_are_joined_in_order_and_limit_and_fields_cut_them(project):
    source = project.folder / "data"
    names = [f"train.tfrecord-{number}-of-11" for number in range(11)]
    for seed, name in enumerate(names):
        write_source(source, SMALL, [random_trajectory(SMALL, seed)], name, gzip=seed == 3)
    whole = {"kind": "mesh", "source": source}
    project.configure(whole=whole, cut=whole | {"limit": 4, "fields": ["pressure"]})
    project.build()
    expected = [parsed(SMALL, source / name, gzip=seed == 3)[0] for seed, name in enumerate(names)]
    assert_holds(project.results / "whole", "train", expected)
    assert_holds(project.results / "cut", "train", [{"pressure": each["pressure"]} for each in expected[:4]])


def last_position(path):
    with h5py.File(path) as file:
        return file["0"]["pos"][len(file["0"]["pos"]) - 1]


@pytest.mark.parametrize("frames", [1, 600, 601])
def test_stock_h5py_reads_a_moved_file_in_forked_workers(project, frames):
    meta = mesh_meta(frames, velocity=2)
    project.configure(a={"kind": "mesh", "source": stocked(project.folder / "data", meta)})
    project.build()
    moved = shutil.copy(project.results / "a" / "train.h5", project.folder / "renamed.hdf5")
    shutil.rmtree(project.results)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        for positions in pool.map(last_position, [moved] * 4):
            assert_same(positions, random_trajectory(meta, 0)["mesh_pos"][0])


def test_a_group_copied_under_another_name_reads_as_missing_and_never_as_another_mesh(project):
    project.configure(a={"kind": "mesh", "source": stocked(project.folder / "data", SMALL)})
    project.build()
    with h5py.File(project.results / "a" / "train.h5") as file, h5py.File(project.folder / "copy.h5", "w") as copy:
        file.copy("0", copy, "1")
        file.copy("1", copy, "0")
    with h5py.File(project.folder / "copy.h5") as copy:
        assert np.isnan(copy["0"]["pos"][2]).all()
        assert (copy["0"]["cells"][2] == -(2**31)).all()


def test_the_record_reader_agrees_with_tensorflow_on_other_programs_files(samples):
    files = sorted((samples / "tfrecord").iterdir())
    assert files
    for path in files:
        gzip = path.read_bytes()[:2] == b"\x1f\x8b"
        expected = list(tensorflow().data.TFRecordDataset(str(path), "GZIP" if gzip else "").as_numpy_iterator())
        assert [record.payload() for record in records_in(path)] == expected


def test_other_programs_metadata_is_accepted_as_it_is(samples, project):
    files = sorted((samples / "mesh-meta").iterdir())
    assert files
    for path in files:
        meta = json.loads(path.read_text())
        source = stocked(project.folder / path.stem, meta, count=1)
        shutil.copyfile(path, next(source.glob("meta*.json")))
        project.configure(a={"kind": "mesh", "source": source, "statistics": False})
        project.build()
        [expected] = parsed(meta, source / "train.tfrecord")
        for name, values in Trajectories(project.results / "a", "train")[0].items():
            assert_same(values[-1], expected[name][-1])


def test_metadata_saved_on_windows_or_typed_loosely_reads_the_same(project):
    source = stocked(project.folder / "data", SMALL)
    text = (
        json.dumps(SMALL, indent=2)
        .replace("float32", "tf.Float32")
        .replace('"static"', '"Static"')
        .replace("-1", "null")
    )
    (source / "meta.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    project.configure(a={"kind": "mesh", "source": source})
    project.build()
    assert_holds(project.results / "a", "train", parsed(SMALL, source / "train.tfrecord"))


@pytest.mark.parametrize("name", ["cylinder_flow", "flag_dynamic_sizing", "by_users"])
def test_load_dataset_gives_the_tensors_of_the_original_parser(tmp_path, name):
    stocked(tmp_path, DATASETS[name], pieces=2)
    expected = parsed(DATASETS[name], tmp_path / "train.tfrecord")
    for tensors, fields in zip(compat.load_dataset(tmp_path, "train"), expected, strict=True):
        assert tensors.keys() == fields.keys()
        for key, values in fields.items():
            assert tensors[key].shape[0] == len(values)
            assert_same(tensors[key][3].numpy(), values[3])
