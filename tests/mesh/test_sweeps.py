"""Sweeps: parameters, values on cells, sizes and distances, other solvers' formats, and clouds of points."""

import json
import re
import sys
import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from datakiln.core.errors import DataError
from datakiln.mesh import FrameDataset, Trajectories, collate, write_xdmf
from tests.mesh.solvers import build, edges_of, pyvista, velocity, write_grids, write_image, write_pvd
from tests.mesh.test_paraview import read_by_vtk
from tests.mesh.test_run_defaults import unpacked
from tests.mesh.test_run_inspection import proposed
from tests.mesh.test_run_reruns import decoded  # noqa: F401
from tests.project import REPOSITORY

CAVITY = {"source": "runs/{run}", "parameters": {"table": "params.csv", "key": "run"}, "dimensions": 2}
WINGS = {
    "source": "wings/run_{id}/volume_{id}.vtu",
    "location": "cells",
    "geometry": "wings/run_{id}/ahmed_{id}.stl",
    "parameters": {"file": "wings/run_{id}/force_mom_{id}.csv"},
    "derived": ["size", "distance"],
}


def write_designs(folder, count=3):
    """Synthetic: a box of 8 x 6 x 4 cells with a side of 0.5 around a sphere, whose radius differs by design."""
    for number in range(1, count + 1):
        (run := folder / "wings" / f"run_{number}").mkdir(parents=True)
        radius = 0.4 + 0.5 * number / count
        volume = (
            pyvista()
            .ImageData(dimensions=(9, 7, 5), spacing=(0.5,) * 3, origin=(-2, -1.5, -1))
            .cast_to_unstructured_grid()
        )
        volume.cell_data["p"] = radius / np.linalg.norm(volume.cell_centers().points, axis=1)
        volume.field_data["inflow"] = [10.0 * number]
        volume.save(run / f"volume_{number}.vtu")
        sphere = pyvista().Sphere(radius=radius, theta_resolution=60, phi_resolution=60)
        sphere.save(run / f"ahmed_{number}.stl")
        (run / f"force_mom_{number}.csv").write_text(f"radius, cd\n{radius}, {number / 10}\n")


def test_values_stay_on_their_cells_with_sizes_distances_and_parameters(project):
    write_designs(project.folder)
    folder = build(project, **WINGS)
    dataset = FrameDataset(folder, "train", future=0)
    sample, volume = dataset[2], pyvista().read(project.folder / "wings/run_3/volume_3.vtu")
    np.testing.assert_array_equal(sample["p"][:, 0], volume["p"].astype("f4"))
    np.testing.assert_allclose(sample["mesh_pos"], volume.cell_centers().points, atol=1e-6)
    np.testing.assert_allclose(sample["size"], 0.125)
    np.testing.assert_allclose(sample["distance"][:, 0], np.linalg.norm(sample["mesh_pos"], axis=1) - 0.9, atol=0.003)
    assert edges_of(sample) == set(map(tuple, np.argwhere(np.isclose(cdist(*[sample["mesh_pos"]] * 2), 0.5)).tolist()))
    batch = collate([dataset[0], sample])
    np.testing.assert_allclose(
        np.hstack([batch[name] for name in ("id", "cd", "inflow")]), [[1, 0.1, 10], [3, 0.3, 30]]
    )
    np.testing.assert_allclose(batch["corner_pos"][batch["cells"]].mean(axis=1), batch["mesh_pos"], atol=1e-6)
    write_xdmf(project.folder / "a.xdmf", Trajectories(folder, "train")[2], guess=2 * sample["p"][None])
    drawn = read_by_vtk(project.folder / "a.xdmf", 0)[1]
    np.testing.assert_allclose(drawn.cell_data["guess"], 2 * volume["p"], rtol=1e-6)
    np.testing.assert_allclose(drawn.cell_centers().points, sample["mesh_pos"], atol=1e-6)


@pytest.mark.parametrize("location", ["nodes", "cells"])
@pytest.mark.parametrize("suffix", [".stl", ".ply", ".vtp"])
def test_a_sphere_has_outward_normals_and_its_area(project, location, suffix):
    pyvista().Sphere(radius=2, theta_resolution=80, phi_resolution=80).flip_faces().save(project.folder / f"a{suffix}")
    run = Trajectories(build(project, f"a{suffix}", location=location, derived=["normal", "size"]), "train")[0]
    np.testing.assert_allclose(run["normal"][0], run["mesh_pos"][0] / 2, atol=0.02)
    assert run["size"][0].sum() == pytest.approx(16 * np.pi, rel=0.002)


def test_a_parameter_counts_once_for_each_run_and_a_changed_table_decodes_nothing(project, decoded):  # noqa: F811
    for name, frames in (("slow", 2), ("fast", 5)):
        write_pvd(project.folder / "runs" / name, velocity(frames, frames))
    table = project.folder / "params.csv"
    table.write_text("run;Re\nslow;100\n")
    with pytest.raises(DataError, match="no row whose `run` names these runs: fast"):
        build(project, **CAVITY)
    table.write_text("run;Re\nslow;100\nfast;300\n")
    statistics = json.loads((build(project, **CAVITY) / "stats.json").read_text())
    assert statistics["fields"]["Re"] == {"value": {"mean": [200], "std": [100], "count": [2]}}
    decoded.clear()
    table.write_text("run;Re\nslow;100\nfast;500\n")
    assert [(run.name, run["Re"][0].item()) for run in Trajectories(build(project, **CAVITY), "train")] == [
        ("fast", 500),
        ("slow", 100),
    ]
    assert decoded == []


@pytest.mark.parametrize(
    "text",
    ["Run,Re\nslow,-1500.5\n", "A sweep\n\nrun;Re\nslow;-1500,5\n", "run\tRe\nslow\t\N{MINUS SIGN}1500.5\n"],
)
def test_a_table_of_parameters_is_read_as_people_save_it(project, text):
    write_pvd(project.folder / "runs" / "slow", velocity())
    (project.folder / "params.csv").write_text(text, encoding="utf-8")
    assert Trajectories(build(project, **CAVITY), "train")[0]["Re"][0].item() == -1500.5


@pytest.mark.parametrize("number", ['"1,500.5"', "1 500", '"1,5"'])
def test_a_parameter_with_grouped_digits_is_refused_and_not_left_out(project, number):
    write_pvd(project.folder / "runs" / "slow", velocity())
    (project.folder / "params.csv").write_text(f"run,angle,Re\nslow,2,{number}\n")
    with pytest.raises(DataError, match=r"params.csv, run slow: `Re` is '1.5.*', which is no finite number"):
        build(project, **CAVITY)


def test_the_surfaces_and_the_volumes_of_one_design_share_a_split(project):
    write_designs(project.folder, 8)
    splits, found = {"train": 0.5, "test": 0.5}, []
    for source in (WINGS["source"], WINGS["geometry"]):
        found.append([run.name for run in Trajectories(build(project, source, splits=splits), "test")])
    assert found[0] == found[1]
    assert 0 < len(found[0]) < 8


def test_a_structured_run_knows_its_shape(project):
    run = Trajectories(build(project, write_image(project.folder / "run", velocity())), "train")[0]
    assert run["U"][0].reshape(*run.grid_shape, 3)[2, 1, 0] == 7


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_points_are_drawn_anew_with_their_own_values_and_neighbours(project, compression, monkeypatch):
    monkeypatch.setattr("datakiln.mesh.read.split_file.MAPPED_BYTES", 500)
    grids = [pyvista().ImageData(dimensions=(10, 9, 8)).cast_to_unstructured_grid() for _ in range(2)]
    positions = np.random.default_rng(0).random((720, 3)).astype("f4")
    for step, grid in enumerate(grids):
        grid.points, grid["v"], grid.field_data["Re"] = positions, np.arange(720.0) + 1000 * step, [5.0]
    folder = build(project, write_grids(project.folder / "run", grids), compression=compression)
    dataset = FrameDataset(folder, "train", points=50, neighbours=4, seed=1)
    sample = dataset[0]
    rows = sample["point_index"]
    assert sample.keys() == {"point_index", "mesh_pos", "v", "next_v", "Re", "edge_index", "edge_attr"}
    np.testing.assert_equal(
        [sample["mesh_pos"], sample["v"][:, 0], sample["next_v"][:, 0]], [positions[rows], rows, rows + 1000]
    )
    nearest = np.argsort(cdist(positions[rows], positions[rows]))[:, 1:5]
    assert edges_of(sample) == {(sender, node) for node, senders in enumerate(nearest.tolist()) for sender in senders}
    assert (len(set(rows)), dataset[0]["point_index"].tolist()) == (50, rows.tolist())
    batch = collate([sample, sample])
    np.testing.assert_array_equal(dataset.with_edges(batch)["edge_index"], batch["edge_index"])
    dataset.set_epoch(1)
    assert dataset[0]["point_index"].tolist() != rows.tolist()
    assert len(FrameDataset(folder, "train", points=9999)[0]["v"]) == 720
    assert "edge_index" not in FrameDataset(folder, "train", edges=False)[0]


def test_a_sample_of_points_takes_no_memory_for_the_mesh(project):
    cloud = pyvista().PolyData(np.random.default_rng(0).random((400_000, 3)).astype("f4"))
    cloud.save(project.folder / "a.vtp")
    dataset = FrameDataset(build(project, "a.vtp"), "train", future=0, points=1000)
    tracemalloc.start()
    assert len(dataset[0]["mesh_pos"]) == 1000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < cloud.points.nbytes / 10


@pytest.mark.parametrize("suffix", [".exo", ".dat", ".hdf"])
def test_other_solvers_files_give_what_was_written(project, suffix):
    import meshio

    grid = pyvista().ImageData(dimensions=(3, 4, 2)).cast_to_unstructured_grid()
    cells, values = grid.cells.reshape(-1, 9)[:, [1, 2, 4, 3, 5, 6, 8, 7]], np.arange(24.0)
    path = project.folder / f"a{suffix}"
    written = pyvista().UnstructuredGrid({12: cells}, grid.points)
    written["T"] = values
    if suffix == ".exo":
        from vtkmodules.vtkIOExodus import vtkExodusIIWriter

        meshio.write_points_cells(path, grid.points, [("hexahedron", cells)], {"T": values})
        with pytest.raises(DataError, match="meshio convert"):
            build(project, path)
        writer = vtkExodusIIWriter(file_name=str(path))
        writer.SetInputData(written)
        writer.Write()
    elif suffix == ".hdf":
        written.save(path.with_suffix(".vtkhdf"))
        path.with_suffix(".vtkhdf").rename(path)
    else:
        meshio.write_points_cells(path, grid.points, [("hexahedron", cells)], {"T": values})
    run = Trajectories(build(project, path), "train")[0]
    found = dict(zip(map(tuple, run["mesh_pos"][0].tolist()), run["T"][0].ravel().tolist(), strict=True))
    assert found == dict(zip(map(tuple, grid.points.tolist()), values.tolist(), strict=True))


def test_a_file_that_no_reader_takes_is_told_so(project):
    (project.folder / "a.plt").write_bytes(b"#!TDV112" + bytes(99))
    with pytest.raises(DataError, match="in no format that `kind: mesh` reads"):
        build(project, "a.plt")
    with pytest.raises(DataError, match="nothing that datakiln reads"):
        proposed(project, "a.plt")


def test_the_real_cavity_sweep_has_its_reynolds_numbers_and_its_values_as_solved(project, samples):
    project.folder = unpacked(project, samples, "cavity_sweep")
    (project.folder / "config").mkdir()
    for arguments in (["runs", "params.csv"], ["."]):
        assert proposed(project, *arguments).items() >= CAVITY.items()
    runs = {run.name: run for run in Trajectories(build(project, **CAVITY, location="cells"), "train")}
    assert {name: run["Re"][0].item() for name, run in runs.items()} == {name: int(name[3:]) for name in runs}
    text = (project.folder / f"runs/re_40/{runs['re_40'].times[-1]:g}/p").read_text()
    solved = np.array(re.search(r"\(([^()]*)\)", text)[1].split(), "f4")
    np.testing.assert_array_equal(runs["re_40"]["p"][-1][:, 0], solved)


def test_the_real_wings_have_vtks_sizes_and_distances(project, samples):
    project.folder = unpacked(project, samples, "wings")
    (project.folder / "config").mkdir()
    assert proposed(project, "wings").items() >= WINGS.items()
    run = Trajectories(build(project, **WINGS), "train")[0]
    volume, surface = (
        pyvista().read(project.folder / "wings/run_1" / name) for name in ("volume_1.vtu", "ahmed_1.stl")
    )
    np.testing.assert_array_equal(run["p"][0][:, 0], volume.cell_data["p"])
    np.testing.assert_allclose(run["size"][0][:, 0], np.abs(volume.compute_cell_sizes()["Volume"]), rtol=1e-4)
    distances = pyvista().PolyData(run["mesh_pos"][0]).compute_implicit_distance(surface)["implicit_distance"]
    np.testing.assert_allclose(np.abs(run["distance"][0][:, 0]), np.abs(distances), rtol=1e-4, atol=1e-5)
    assert run["cd"][0].item() == pytest.approx(3.4811773)


def test_the_real_decomposed_cavity_is_one_mesh(project, samples):
    case = unpacked(project, samples, "decomposed") / "cavity"
    run = Trajectories(build(project, case, dimensions=2, location="cells"), "train")[0]
    assert (len(run["corner_pos"][0]), len(run["cells"][0]), len(run["edges"][0])) == (21 * 21, 400, 2 * 19 * 20)
    pieces = ((case / f"processor{rank}/{run.times[-1]:g}/p").read_text() for rank in (0, 1))
    solved = np.array([value for text in pieces for value in re.search(r"\(([^()]*)\)", text)[1].split()], "f4")
    np.testing.assert_array_equal(np.sort(run["p"][-1][:, 0]), np.sort(solved))


def test_the_example_learns_a_sweep_and_writes_its_prediction_on_the_cells(project):
    write_designs(project.folder, 12)
    folder = build(project, **WINGS, splits={"train": 1, "test": "run_6"})
    project.run([sys.executable, REPOSITORY / "examples/sweep_surrogate.py", folder, "radius"])
    drawn = read_by_vtk(project.folder / "prediction.xdmf", 0)[1].cell_data
    assert np.std(drawn["predicted_p"] - drawn["p"]) < 0.2 * np.std(drawn["p"])
