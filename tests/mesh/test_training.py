"""Samples, noise, edges by radius, batches and the normalizer, for TFRecords and for a solver's runs alike."""

import itertools
import json
import subprocess
import sys

import numpy as np
import pytest

from datakiln.core.errors import DataError
from datakiln.mesh import FrameDataset, Normalizer, Trajectories, collate
from tests.mesh.records import FLAG, WATER, mesh_meta, stocked, write_source
from tests.mesh.solvers import build, edges_of, write_npz
from tests.project import Project

FRAMES = 7


def plate(seed):
    """Time-first arrays of a synthetic cloud of triangles, of 300 or more nodes."""
    random, nodes = np.random.default_rng(seed), 300 + 10 * seed
    return {
        "cells": np.array([[random.choice(nodes, 3, replace=False) for _ in range(2000)]], "i4"),
        "mesh_pos": random.random((1, nodes, 2), "f4"),
        "node_type": random.integers(0, 2, (1, nodes, 1), "i4") * 4,
        "world_pos": random.random((FRAMES, nodes, 3), "f4"),
    }


PLATES = [plate(seed) for seed in range(2)]


@pytest.fixture(scope="module", params=["records", "runs"])
def plates(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("plates"))
    if request.param == "records":
        meta = mesh_meta(FRAMES, world_pos=3) | {"collision_radius": 0.2}
        return build(project, write_source(project.folder / "data", meta, PLATES))
    for number, arrays in enumerate(PLATES):
        write_npz(project.folder / f"{number}.npz", arrays["world_pos"], U=None, p=None, **arrays)
    return build(project, "*.npz")


@pytest.fixture(scope="module")
def particles(tmp_path_factory):
    project, random = Project(tmp_path_factory.mktemp("particles")), np.random.default_rng(0)
    record = {"key": 0, "particle_type": np.arange(3000) % 3 + 3, "position": random.random((8, 3000, 2), "f4")}
    meta = WATER | {"default_connectivity_radius": 0.015}
    return build(project, write_source(project.folder / "data", meta, [record]))


def pairs_within(positions, radius):
    distances = np.linalg.norm(positions[:, None].astype("f8") - positions[None], axis=2)
    return set(map(tuple, np.argwhere(distances < radius).tolist()))


def assert_features(sample, prefix, positions):
    senders, receivers = sample[f"{prefix}edge_index"]
    offsets = positions[senders] - positions[receivers]
    np.testing.assert_allclose(sample[f"{prefix}edge_attr"], np.c_[offsets, np.linalg.norm(offsets, axis=1)], rtol=1e-6)


@pytest.mark.parametrize(("history", "future"), [(0, 0), (2, 0), (0, 3), (1, 1)])
def test_history_and_future_choose_the_frames_and_locate_names_them(plates, history, future):
    dataset = FrameDataset(plates, "train", history=history, future=future)
    places = [(number, time) for number in range(2) for time in range(history, FRAMES - future)]
    assert [dataset.locate(index) for index in range(-len(dataset), 0)] == places
    for sample, (number, time) in zip(dataset, places, strict=True):
        frames = PLATES[number]["world_pos"]
        expected = {"world_pos": frames[time]} | ({"prev_world_pos": frames[time - history : time]} if history else {})
        if future:
            expected["next_world_pos"] = frames[time + 1] if future == 1 else frames[time + 1 : time + 1 + future]
        np.testing.assert_equal({key: each for key, each in sample.items() if "world_pos" in key}, expected)


@pytest.mark.parametrize(("gamma", "future"), [(1, 1), (0.1, 1), (0.1, 2)])
def test_noise_falls_on_normal_nodes_and_the_target_gains_its_share(plates, gamma, future):
    options = {"history": 1, "future": future}
    clean = FrameDataset(plates, "train", **options)[2]
    noisy = FrameDataset(plates, "train", noise={"world_pos": 0.05}, gamma=gamma, seed=1, **options)[2]
    noise, normal = noisy["world_pos"] - clean["world_pos"], clean["node_type"][:, 0] == 0
    assert (noise[normal].std(), noise[normal].mean()) == (pytest.approx(0.05, rel=0.1), pytest.approx(0, abs=0.008))
    assert not noise[~normal].any()
    np.testing.assert_allclose(noisy["next_world_pos"], clean["next_world_pos"] + (1 - gamma) * noise, atol=1e-6)
    np.testing.assert_array_equal(noisy["prev_world_pos"], clean["prev_world_pos"])
    assert noisy["world_pos"].dtype == "f4"


def test_noise_on_the_mesh_reaches_its_edges_and_no_later_sample(plates):
    dataset = FrameDataset(plates, "train", noise={"mesh_pos": [0.1, 0]}, seed=0)
    assert_features(dataset[0], "", dataset[0]["mesh_pos"])
    assert (dataset[0]["mesh_pos"] != PLATES[0]["mesh_pos"][0]).any(axis=0).tolist() == [True, False]


def test_noise_on_particles_is_a_random_walk_in_velocity(particles):
    clean = FrameDataset(particles, "train", history=5)[0]
    noisy = FrameDataset(particles, "train", history=5, noise={"position": 0.01}, seed=0)[0]
    offsets = np.concatenate([noisy["prev_position"] - clean["prev_position"], [noisy["position"] - clean["position"]]])
    kinematic = clean["particle_type"] == 3
    assert not offsets[0].any()
    assert not offsets[:, kinematic].any()
    spreads = np.diff(offsets[:, ~kinematic], axis=0).std(axis=(1, 2))
    np.testing.assert_allclose(spreads, 0.01 * np.sqrt(np.arange(1, 6) / 5), rtol=0.05)
    np.testing.assert_allclose(noisy["next_position"] - clean["next_position"], offsets[-1], atol=1e-6)


def test_world_edges_equal_a_brute_force_search_after_the_noise(plates):
    dataset = FrameDataset(plates, "train", radius=0.2, noise={"world_pos": 0.1})
    sample = dataset[8]
    mesh = {pair for cell in sample["cells"].tolist() for pair in itertools.product(cell, cell)}
    near = pairs_within(sample["world_pos"], 0.2)
    assert len(near & mesh) > 2 * len(sample["world_pos"]) / 1.5
    assert edges_of(sample, "world_edge_index") == near - mesh - {(n, n) for n in range(310)}
    assert_features(sample, "world_", sample["world_pos"])

    moved = dataset.with_edges(sample | {"world_pos": sample["next_world_pos"]})
    expected = FrameDataset(plates, "train", radius=0.2)[9]
    for key in ("edge_index", "edge_attr", "world_edge_index", "world_edge_attr"):
        np.testing.assert_array_equal(moved[key], expected[key])


def test_particle_edges_equal_a_brute_force_search_within_the_metadatas_radius(particles):
    sample = FrameDataset(particles, "train", radius=True)[3]
    assert edges_of(sample) == pairs_within(sample["position"], 0.015)
    assert_features(sample, "", sample["position"])


def test_collate_gives_the_graph_that_pytorch_geometric_does(plates):
    import torch
    from torch_geometric.data import Batch, Data

    dataset = FrameDataset(plates, "train", history=2, future=2, radius=0.1)
    samples = [dataset[index] | {"weight": index, "wind": np.ones(3)} for index in (0, 5, 1)]
    batch = collate(samples)
    plain = ("world_pos", "node_type", "edge_index", "edge_attr", "world_edge_index", "world_edge_attr")
    graphs = [
        Data(
            face=torch.tensor(each["cells"].T),
            num_nodes=len(each["mesh_pos"]),
            **{k: torch.tensor(each[k]) for k in plain},
        )
        for each in samples
    ]
    expected = Batch.from_data_list(graphs)
    for key in (*plain, "batch"):
        np.testing.assert_array_equal(batch[key], expected[key].numpy(), strict=True)
    np.testing.assert_array_equal(batch["cells"], expected.face.T)
    for key in ("prev_world_pos", "next_world_pos"):
        np.testing.assert_array_equal(batch[key][:, batch["batch"] == 1], samples[1][key])
    assert (batch["weight"].tolist(), batch["wind"].shape) == ([0, 5, 1], (3, 3))
    for key in ("edge_index", "world_edge_index"):
        assert edges_of(dataset.with_edges(batch), key) == edges_of(batch, key)


def test_collate_shifts_the_cells_of_other_frames_by_their_own_nodes(project):
    dataset = FrameDataset(build(project, stocked(project.folder / "data", FLAG)), "train", history=2, remeshed=True)
    first, second = dataset[0], dataset[13]
    batch = collate([first, second])
    corners = [each["next_world_pos"][each["next_cells"]] for each in (first, second)]
    np.testing.assert_array_equal(batch["next_world_pos"][batch["next_cells"]], np.concatenate(corners))
    corners = [each["prev_world_pos"][1][each["prev_cells"][1]] for each in (first, second)]
    np.testing.assert_array_equal(batch["prev_world_pos"][1][batch["prev_cells"][1]], np.concatenate(corners))


def test_collate_keeps_the_padding_of_mixed_cells():
    cells, edges = np.array([[0, 1, 2, -1]]), np.array([[0, 1]])
    sample = {"mesh_pos": np.zeros((3, 2)), "cells": cells, "cell_types": np.array([5]), "edges": edges}
    batch = collate([sample, sample])
    assert [batch[key].tolist() for key in ("cells", "cell_types", "edges")] == [
        [[0, 1, 2, -1], [3, 4, 5, -1]],
        [5, 5],
        [[0, 1], [3, 4]],
    ]


@pytest.mark.parametrize("order", ["value", "delta", "delta2"])
def test_the_normalizer_scales_by_the_train_split(plates, order):
    import torch

    times = ["value", "delta", "delta2"].index(order)
    values = np.concatenate([np.diff(each["world_pos"], times, axis=0).reshape(-1, 3) for each in PLATES])
    normalizer, exact = Normalizer.load(plates), values.astype("f8")
    scaled = normalizer.transform("world_pos", values, of=order, noise=0.5)
    np.testing.assert_allclose(scaled, (exact - exact.mean(axis=0)) / np.sqrt(exact.var(axis=0) + 0.25), atol=1e-6)
    assert scaled.dtype == "f4"
    restored = normalizer.inverse("world_pos", torch.tensor(scaled, requires_grad=True), order, 0.5)
    np.testing.assert_allclose(restored.detach(), values, atol=1e-6)


def test_the_normalizer_scales_edges_and_leaves_what_never_varies(plates):
    normalizer, dataset = Normalizer.load(plates), FrameDataset(plates, "train")
    edges = normalizer.transform("edges", np.concatenate([dataset[0]["edge_attr"], dataset[-1]["edge_attr"]]))
    np.testing.assert_allclose(
        [edges.mean(axis=0, dtype="f8"), edges.std(axis=0, dtype="f8")], [[0] * 3, [1] * 3], atol=1e-5
    )
    assert normalizer.transform("mesh_pos", [[2.0, 3.0]], of="delta").tolist() == [[2, 3]]
    with pytest.raises(DataError, match="Did you mean `world_pos`"):
        normalizer.transform("worldpos", edges)
    with pytest.raises(DataError, match="has 3 components"):
        normalizer.transform("world_pos", edges[:, :1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": {"worldpos": 1}}, "Did you mean `world_pos`"),
        ({"noise": {"node_type": 1}}, "Only floats"),
        ({"noise": {"world_pos": -1}}, "from 0 up"),
        ({"noise": 0.02}, "maps fields"),
        ({"radius": -1}, "above 0"),
        ({"future": -1}, "number of frames"),
    ],
)
def test_arguments_that_do_not_fit_are_named(plates, options, message):
    with pytest.raises(ValueError, match=message):
        FrameDataset(plates, "train", **options)


def test_radius_true_needs_a_radius_in_the_metadata(plates):
    if "collision_radius" in json.loads((plates / "meta.json").read_text()):
        np.testing.assert_equal(*(FrameDataset(plates, "train", radius=each)[0] for each in (True, 0.2)))
    else:
        with pytest.raises(DataError, match="Give `radius` as a number"):
            FrameDataset(plates, "train", radius=True)


def test_reading_loads_neither_vtk_nor_torch(plates):
    assert len(Trajectories(plates, "train")) == 2
    program = (
        "import sys; from datakiln.mesh import *; collate([FrameDataset(sys.argv[1], 'train')[0]]); "
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", program, plates], text=True).split())
    assert loaded & {"h5py", "vtk", "vtkmodules", "pyvista", "meshio", "torch", "scipy"} == {"h5py"}
