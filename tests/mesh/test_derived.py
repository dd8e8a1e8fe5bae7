"""Statistics, exports and samples, against plain NumPy on what TensorFlow parses."""

import itertools
import json
import pickle
import zipfile

import numpy as np
import pytest

from datakiln.core.errors import DataError
from datakiln.mesh import FrameDataset, Trajectories
from datakiln.mesh.stages import statistics
from tests.mesh.records import FLAG, PLATE, SMALL, WATER, mesh_meta, parsed, random_trajectory, stocked, write_source


def built(project, meta, **settings):
    source = stocked(project.folder / "data", meta, count=3)
    project.configure(a={"kind": "mesh", "source": source, **settings})
    project.build()
    return project.results / "a", parsed(meta, source / "train.tfrecord")


def edges_of(cells):
    """Of triangles or tetrahedra, in which every two corners are joined."""
    return sorted({pair for cell in cells.tolist() for pair in itertools.permutations(cell, 2) if pair[0] != pair[1]})


def features_of(edges, positions):
    offsets = np.array([positions[sender] - positions[receiver] for sender, receiver in edges])
    return np.column_stack([offsets, np.linalg.norm(offsets, axis=1)])


def assert_moments(found, rows):
    np.testing.assert_allclose(found["mean"], rows.mean(axis=0), rtol=1e-10, atol=1e-13)
    np.testing.assert_allclose(found["std"], rows.std(axis=0), rtol=1e-10)
    assert found["count"] == [len(rows)] * rows.shape[1]


@pytest.mark.parametrize(
    ("meta", "cell_type"),
    [(SMALL, "triangle"), (PLATE, "tetrahedron"), (FLAG, "triangle"), (WATER | {"context_mean": [0]}, None)],
)
def test_statistics_match_plain_numpy(project, monkeypatch, meta, cell_type):
    monkeypatch.setattr(statistics, "BLOCK_VALUES", 100)
    folder, trajectories = built(project, meta)
    found = json.loads((folder / "stats.json").read_text())
    floats = [name for name, values in trajectories[0].items() if values[0].dtype.kind == "f"]
    assert found["fields"].keys() == set(floats)
    for name in floats:
        if meta is FLAG:
            assert found["fields"][name].keys() == {"value"}
            rows = np.concatenate([frame for each in trajectories for frame in each[name]])
            assert_moments(found["fields"][name]["value"], rows.astype("f8"))
            continue
        for times, order in enumerate(("value", "delta", "delta2")):
            changes = [np.diff(each[name].astype("f8"), times, axis=0) for each in trajectories]
            assert_moments(
                found["fields"][name][order], np.concatenate([each.reshape(-1, each.shape[-1]) for each in changes])
            )

    meshes = [(each, time) for each in trajectories for time in range(12 if meta is FLAG else 1)]
    types = [each["node_type" if cell_type else "particle_type"][time].ravel() for each, time in meshes]
    assert found["node_types"] == {
        str(kind): count for kind, count in enumerate(np.bincount(np.concatenate(types))) if count
    }
    assert found["sizes"]["nodes"] == {"min": min(map(len, types)), "max": max(map(len, types))}
    assert (found.get("cell_type"), "edges" in found) == (cell_type, bool(cell_type))
    if cell_type:
        rows = [
            features_of(edges_of(each["cells"][time]), each["mesh_pos"][time].astype("f8")) for each, time in meshes
        ]
        assert_moments(found["edges"], np.concatenate(rows))


def test_statistics_keep_their_digits_under_a_large_offset_and_pass_over_nan(project):
    meta = {"trajectory_length": 2, "features": {"p": {"type": "dynamic", "shape": [2, 3, 1], "dtype": "float64"}}}
    write_source(project.folder / "data", meta, [{"p": 1e9 + np.array([[-1, 1, np.nan], [1, -1, np.inf]])}])
    project.configure(a={"kind": "mesh", "source": "data", "allow": ["diverged_runs"]})
    project.build()
    assert json.loads((project.results / "a" / "stats.json").read_text())["fields"]["p"] == {
        "value": {"mean": [1e9], "std": [1], "count": [4]},
        "delta": {"mean": [0], "std": [2], "count": [2]},
    }


def test_without_a_train_split_there_are_no_statistics(project):
    project.configure(a={"kind": "mesh", "source": stocked(project.folder / "data", SMALL, name="eval.tfrecord")})
    project.build()
    assert project.manifest("a")["files"].keys() == {"eval.h5", "meta.json"}


def test_the_memmap_export_has_each_trajectory_where_its_indices_say(project):
    folder, trajectories = built(project, SMALL, exports=["memmap"])
    meta = np.load(folder / "train.npz")
    velocity = np.memmap(folder / "train.dat", "float32", "r", shape=tuple(meta["all_velocity_shape"]))
    assert meta["indices"].tolist() == [0, 9, 19, 30]
    for number, fields in enumerate(trajectories):
        nodes, cells = (slice(*meta[name][number : number + 2]) for name in ("indices", "cindices"))
        np.testing.assert_array_equal(velocity[nodes], fields["velocity"].transpose(1, 0, 2))
        np.testing.assert_array_equal(meta["pos"][nodes], fields["mesh_pos"][0])
        np.testing.assert_array_equal(meta["node_type"][nodes], fields["node_type"][0])
        np.testing.assert_array_equal(meta["cells"][cells], fields["cells"][0])


def test_the_gns_export_has_pairs_that_old_numpy_opens_and_the_stored_length(project):
    folder, trajectories = built(project, WATER, exports=["gns"])
    with np.load(folder / "gns" / "train.npz", allow_pickle=True) as file:
        for (positions, types), fields in zip(file.values(), trajectories, strict=True):
            np.testing.assert_array_equal(positions, fields["position"])
            np.testing.assert_array_equal(types, fields["particle_type"][0])
    with zipfile.ZipFile(folder / "gns" / "train.npz") as archive:
        assert b"numpy._core" not in archive.read("simulation_trajectory_0.npy")
    assert json.loads((folder / "gns" / "metadata.json").read_text()) == WATER | {"sequence_length": 21}
    assert json.loads((folder / "meta.json").read_text()) == WATER


@pytest.mark.parametrize("meta", [SMALL, mesh_meta(5, dimensions=3, corners=4, world_pos=3), FLAG])
@pytest.mark.parametrize("history", [0, 2])
def test_a_sample_holds_its_frame_the_next_and_the_graph(project, meta, history):
    folder, trajectories = built(project, meta)
    dataset = FrameDataset(folder, "train", history=history, remeshed=True)
    steps = [(each, time) for each in trajectories for time in range(history, meta["trajectory_length"] - 1)]
    for sample, (fields, time) in zip(dataset, steps, strict=True):
        expected = {name: values[time] for name, values in fields.items()}
        for name in (name for name in fields if meta["features"][name]["type"] != "static"):
            expected[f"next_{name}"] = fields[name][time + 1]
            if history:
                np.testing.assert_array_equal(
                    np.concatenate(sample.pop(f"prev_{name}")), np.concatenate(fields[name][time - 2 : time])
                )
        edges = list(zip(*sample.pop("edge_index").tolist(), strict=True))
        assert sorted(edges) == edges_of(expected["cells"])
        np.testing.assert_allclose(sample.pop("edge_attr"), features_of(edges, expected["mesh_pos"]), rtol=1e-6)
        np.testing.assert_equal(sample, expected)


def test_a_flat_cell_of_four_corners_has_four_edges(project):
    meta = mesh_meta(2, corners=4, velocity=2)
    write_source(project.folder / "data", meta, [random_trajectory(meta, 0) | {"cells": np.int32([[[0, 1, 2, 3]]])}])
    project.configure(a={"kind": "mesh", "source": "data"})
    project.build()
    edges = FrameDataset(project.results / "a", "train")[0]["edge_index"]
    assert sorted(map(sorted, edges.T.tolist()))[::2] == [[0, 1], [0, 3], [1, 2], [2, 3]]


def test_changing_a_sample_does_not_change_the_next(project):
    dataset = FrameDataset(built(project, SMALL)[0], "train")
    before = pickle.dumps(dataset[0])
    for array in dataset[0].values():
        array += 1
    assert pickle.dumps(dataset[0]) == before


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_the_stock_loader_gives_every_sample_with_two_workers(project, start):
    from torch.utils.data import DataLoader

    folder, trajectories = built(project, mesh_meta(6, nodes=12, velocity=2))
    dataset = FrameDataset(folder, "train")
    dataset[0]
    assert len(pickle.dumps(dataset)) < len(str(folder)) + 1000
    batches = DataLoader(dataset, batch_size=1, num_workers=2, multiprocessing_context=start)
    found = np.concatenate([batch["next_velocity"] for batch in batches])
    np.testing.assert_array_equal(found, np.concatenate([each["velocity"][1:] for each in trajectories]))


def test_readers_name_what_is_not_there(project):
    folder, _ = built(project, SMALL)
    with pytest.raises(DataError, match="Did you mean `train`"):
        Trajectories(folder, "trian")
    with pytest.raises(DataError, match="A sample spans 7 frames"):
        FrameDataset(folder, "train", history=5)
    with pytest.raises(IndexError):
        FrameDataset(folder, "train")[15]
    (folder / "train.h5").chmod(0o644)
    with (folder / "train.h5").open("ab") as file:
        file.write(b"more")
    with pytest.raises(DataError, match="not of the manifest's size"):
        Trajectories(folder, "train")
