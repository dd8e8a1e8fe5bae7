"""TFRecords with the traits of public bug reports. The files in cases/ are synthetic.

In them, velocity is 100 record + 10 frame + node + axis / 10, on four squares, which have 24 directed edges.
"""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest

from datakiln import compat
from datakiln.core.errors import DataError
from datakiln.mesh import FrameDataset, Trajectories
from tests.mesh.records import FLAG, mesh_meta, random_trajectory, write_source
from tests.mesh.solvers import EDGES, POINTS, QUADS, build, edges_of, velocity, write_npz

CASES = Path(__file__).with_name("cases")


def assert_velocities(folder):
    runs = Trajectories(folder, "train")
    assert len(runs) > 1
    for number, run in enumerate(runs):
        frame, node, axis = np.indices(run["velocity"].shape)
        np.testing.assert_allclose(run["velocity"], 100 * number + 10 * frame + node + axis / 10, rtol=1e-6)


def zlib_case(project):
    return shutil.copytree(CASES / "records_zlib/in", project.folder / "in") / "train.tfrecord"


@pytest.mark.parametrize("reader", ["native", "tensorflow"])
def test_zlib_records_are_read(project, reader):
    assert_velocities(build(project, CASES / "records_zlib/in", reader=reader))


@pytest.mark.parametrize(
    ("name", "level", "window"), [("train.tfrecords.zlib", 9, 9), ("train-00000-of-00001.tfrecord.z", 0, 15)]
)
def test_zlib_records_are_read_under_other_names_levels_and_windows(project, name, level, window):
    file = zlib_case(project)
    file.with_name(name).write_bytes(zlib.compress(zlib.decompress(file.read_bytes()), level, window))
    file.unlink()
    assert_velocities(build(project, "in"))


def test_load_dataset_reads_zlib_records():
    first = next(iter(compat.load_dataset(CASES / "records_zlib/in", "train")))
    np.testing.assert_allclose(first["velocity"][..., :2], velocity(0, 5)[..., :2], rtol=1e-6)


@pytest.mark.parametrize(
    "spoil",
    [lambda data: data[:-30], lambda data: data[:-1] + b"?", lambda data: data * 2],
    ids=["cut", "sum", "joined"],
)
def test_a_damaged_zlib_file_is_refused(project, spoil):
    file = zlib_case(project)
    file.write_bytes(spoil(file.read_bytes()))
    with pytest.raises(DataError, match=r"train\.tfrecord, record \d is (cut short|damaged)"):
        build(project, "in")


def assert_quadrilaterals(project, folder):
    assert edges_of(FrameDataset(folder, "train", future=0)[0]) == EDGES
    statistics = json.loads((folder / "stats.json").read_text())
    assert (statistics["cell_type"], statistics["sizes"]["edges"]["max"]) == ("quadrilateral", 24)
    assert project.manifest("a")["format_version"] == 3


def test_flat_cells_of_four_corners_in_three_dimensions_are_quadrilaterals(project):
    folder = build(project, CASES / "quads_3d/in")
    assert_velocities(folder)
    assert_quadrilaterals(project, folder)


def write_surface(project, *surfaces, cells=QUADS):
    meta = mesh_meta(2, dimensions=3, corners=cells.shape[1])
    types = np.zeros((1, len(surfaces[0]), 1), "i4")
    records = [{"cells": cells.astype("i4"), "mesh_pos": each.astype("f4"), "node_type": types} for each in surfaces]
    return write_source(project.folder / "in", meta, records)


TILTED = POINTS @ np.linalg.qr(np.random.default_rng(0).random((3, 3)))[0] / 100 + 50
FOLDED = np.column_stack([POINTS[:, :2], np.abs(POINTS[:, 0] - 1)])
WARPED = np.column_stack([POINTS[:, :2], POINTS[:, 0] * POINTS[:, 1]])


@pytest.mark.parametrize("points", [TILTED, FOLDED], ids=["tilted and far from the origin", "folded"])
def test_quadrilaterals_need_not_lie_in_one_plane_of_z(project, points):
    assert_quadrilaterals(project, build(project, write_surface(project, points)))


@pytest.mark.parametrize("as_arrays", [False, True])
def test_warped_quadrilaterals_are_told_by_how_they_are_joined(project, as_arrays):
    source = (
        write_npz(project.folder / "a.npz", velocity(), mesh_pos=WARPED)
        if as_arrays
        else write_surface(project, WARPED)
    )
    assert_quadrilaterals(project, build(project, source))
    assert_quadrilaterals(project, build(project, source, cell_type="quadrilateral"))
    with pytest.raises(DataError, match="its cells have 4 corners, and a wedge has 6"):
        build(project, source, cell_type="wedge")


def test_a_split_of_flat_and_warped_cells_has_one_type(project):
    folder = build(project, write_surface(project, FOLDED, WARPED))
    assert {len(edges_of(sample)) for sample in FrameDataset(folder, "train")} == {24}


def test_eight_corners_in_three_dimensions_are_a_hexahedron(project):
    cube = np.array([[x, y, z] for z in (0, 1) for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))])
    sample = FrameDataset(build(project, write_surface(project, cube, cells=np.arange(8)[None])), "train")[0]
    assert sample["edge_attr"][:, 3].tolist() == [1] * 24


@pytest.mark.parametrize("kind", ["static", "dynamic_varlen"])
def test_a_field_of_any_name_that_is_wider_than_declared_is_refused(project, kind):
    meta = mesh_meta(4, kind=kind, U=2)
    record = random_trajectory(meta, 0)
    write_source(project.folder / "in", meta, [record | {"U": record["U"].astype("f8")}])
    with pytest.raises(DataError, match=r"train\.tfrecord, record 0: `U` is of the wrong size"):
        build(project, "in")


def test_a_field_that_fits_neither_nodes_nor_cells_is_kept_with_a_warning(project):
    meta = mesh_meta(4, flux=1)
    write_source(project.folder / "in", meta, [random_trajectory(meta, 0) | {"flux": np.ones((4, 5, 1), "f4")}])
    assert Trajectories(build(project, "in"), "train")[0]["flux"].shape == (4, 5, 1)
    [warning] = project.warnings("a")
    assert warning.startswith("the rows of `flux` are as many as neither the nodes nor the cells")


@pytest.mark.parametrize(
    "setting", [{"dimensions": 2}, {"node_types": {"a": 1}}, {"splits": {"train": 1}}, {"fields": {"a": "b"}}]
)
def test_a_setting_for_runs_is_refused_for_records(project, setting):
    write_source(project.folder / "in", FLAG, [random_trajectory(FLAG, 0)])
    with pytest.raises(DataError, match=f"`{next(iter(setting))}`"):
        build(project, "in", **setting)
