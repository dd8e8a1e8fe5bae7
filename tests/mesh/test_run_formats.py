"""A solver's files, in every format, build to the values and the edges that were written."""

import json
import zipfile

import h5py
import numpy as np
import pytest

from datakiln.core.errors import DataError
from datakiln.mesh import FrameDataset, Trajectories
from tests.mesh import solvers
from tests.mesh.solvers import (
    EDGES,
    POINTS,
    QUADS,
    TIMES,
    WRITERS,
    build,
    edges_by_vtk,
    edges_of,
    grid_of,
    pyvista,
    velocity,
    write_grids,
    write_npz,
)


def first_run(folder):
    return Trajectories(folder, "train")[0]


def attributes(folder, split="train"):
    with h5py.File(folder / f"{split}.h5") as file:
        return [dict(group.attrs) for group in file.values()]


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_trajectory(project, name):
    source = WRITERS[name](project.folder / "run", velocity())
    folder = build(project, source, dimensions=2, fields={"velocity": "U", "pressure": "p"})
    run = first_run(folder)
    assert {name: each.dtype.str for name, each in run.items()} == {
        "mesh_pos": "<f4",
        "cells": "<i4",
        "velocity": "<f4",
        "pressure": "<f4",
    }
    np.testing.assert_allclose(run["velocity"], velocity()[..., :2], rtol=1e-7)
    np.testing.assert_array_equal(run["pressure"], -velocity()[..., :1])
    np.testing.assert_array_equal(run["mesh_pos"], [POINTS[:, :2]] * 3)
    np.testing.assert_array_equal(run["cells"][2], QUADS)
    sample = FrameDataset(folder, "train")[0]
    assert edges_of(sample) == EDGES
    assert "next_mesh_pos" not in sample
    [stored] = attributes(folder)
    assert stored["name"] == source.name
    assert list(stored.get("times", ())) == ([] if source.is_dir() else list(TIMES))
    assert project.warnings("a") == []


def node_types(folder):
    return first_run(folder)["node_type"][0].reshape(3, 3).tolist()


@pytest.mark.parametrize("name", ["multiblock", "ensight"])
def test_named_parts_give_node_types_and_later_entries_win(project, name):
    source = WRITERS[name](project.folder / "run", velocity())
    walls_last = build(project, source, node_types={"inlet": 4, "outlet": 5, "wall*": 6})
    assert node_types(walls_last) == [[6, 6, 6], [4, 0, 5], [6, 6, 6]]
    walls_first = build(project, source, node_types={"wall*": 6, "inlet": 4, "outlet": 5})
    assert node_types(walls_first) == [[4, 6, 5], [4, 0, 5], [4, 6, 5]]


@pytest.mark.parametrize("as_folder", [False, True])
def test_an_openfoam_case_one_cell_thick_becomes_its_lower_face(project, as_folder):
    case = solvers.write_openfoam(project.folder / "run")
    folder = build(project, case.parent if as_folder else case, dimensions=2, node_types={"*": 1, "wall*": 6})
    run = first_run(folder)
    np.testing.assert_array_equal(run["mesh_pos"][0], POINTS[:, :2])
    assert edges_of(FrameDataset(folder, "train")[0]) == EDGES
    assert node_types(folder) == [[6, 6, 6], [1, 0, 1], [6, 6, 6]]
    assert run["U"][:, 4].tolist() == [[2, 0], [3, 0]]
    assert not run["U"][:, [1, 7]].any()  # The walls' condition, which no average of cells would give.


def test_an_openfoam_case_in_three_dimensions_keeps_its_hexahedra(project):
    folder = build(project, solvers.write_openfoam(project.folder / "run"))
    assert len(edges_of(FrameDataset(folder, "train")[0])) == 2 * 24 + 2 * 9
    assert json.loads((folder / "stats.json").read_text())["cell_type"] == "hexahedron"


def test_a_layer_of_wedges_hexahedra_and_polyhedra_becomes_its_polygons(project):
    flat = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [2, 0.5], [-1, 0], [-1.5, 0.5], [-1, 1]])
    points = np.array([[x, y, z] for z in (3, 2) for x, y in flat])  # The lower nodes are 8 to 15.
    ring = [0, 3, 7, 6, 5]
    faces = [
        ring,
        [n + 8 for n in ring[::-1]],
        *([a, a + 8, b + 8, b] for a, b in zip(ring, [*ring[1:], 0], strict=True)),
    ]
    polyhedron = [len(faces), *(n for face in faces for n in (len(face), *face))]
    on_its_side = [0, 1, 9, 8, 3, 2, 10, 11]
    cells = [8, *on_its_side, 6, 1, 4, 2, 9, 12, 10, len(polyhedron), *polyhedron]
    grid = pyvista().UnstructuredGrid(cells, [12, 13, 42], points)
    grid["height"] = points[:, 2]
    source = write_grids(project.folder / "run", [grid])

    sample = FrameDataset(build(project, source), "train", future=0)[0]
    assert edges_of(sample) == edges_by_vtk(grid)
    sample = FrameDataset(build(project, source, dimensions=2), "train", future=0)[0]
    outline = [(0, 1), (1, 2), (2, 3), (3, 0), (1, 4), (4, 2), (3, 7), (7, 6), (6, 5), (5, 0)]
    assert edges_of(sample) == {*outline, *(pair[::-1] for pair in outline)}
    assert (sample["cell_types"].tolist(), set(sample["height"].ravel())) == ([9, 5, 7], {2})


@pytest.mark.parametrize(
    "corners",
    [{5: 3, 9: 4}, {9: 4}, {22: 6}, {23: 8}, {24: 10, 10: 4}, {14: 5, 13: 6, 12: 8, 3: 2}, {29: 27}],
    ids=str,
)
@pytest.mark.parametrize("suffix", [".vtu", ".xdmf"])
def test_cells_whose_corners_do_not_tell_their_type_get_vtks_edges(project, corners, suffix):
    import meshio

    random = np.random.default_rng(0)
    cells = {number: np.array([random.permutation(30)[:count] for _ in range(3)]) for number, count in corners.items()}
    grid = pyvista().UnstructuredGrid(cells, random.random((30, 3)))
    source = project.folder / f"steady{suffix}"
    if suffix == ".vtu":
        grid.save(source)
    else:
        names = {3: "line", 5: "triangle", 9: "quad", 10: "tetra", 12: "hexahedron", 13: "wedge", 14: "pyramid"}
        names |= {22: "triangle6", 23: "quad8", 24: "tetra10", 29: "hexahedron27"}
        meshio.write_points_cells(source, grid.points, [(names[number], each) for number, each in cells.items()])
    sample = FrameDataset(build(project, source), "train", future=0)[0]
    assert edges_of(sample) == edges_by_vtk(grid)
    assert sample["cell_types"].tolist() == np.repeat(list(corners), 3).tolist()
    assert (sample["cells"] >= 0).sum(axis=1).tolist() == np.repeat(list(corners.values()), 3).tolist()


def test_cell_values_are_averaged_to_the_nodes_as_vtk_does(project):
    grid = grid_of(velocity()[0])
    grid.cell_data["stress"], grid.cell_data["zone"] = np.arange(12.0).reshape(4, 3) ** 2, [1, 2, 3, 5]
    run = first_run(build(project, write_grids(project.folder / "run", [grid])))
    np.testing.assert_allclose(run["stress"][0], grid.cell_data_to_point_data()["stress"], rtol=1e-6)
    assert run["zone"][0].ravel().tolist() == [1, 1, 2, 1, 1, 2, 3, 3, 5]


def test_components_are_joined_and_a_float_node_type_becomes_whole(project):
    values = velocity()
    others = {"velocity_x": values[..., 0], "velocity_y": values[..., 1], "Node_type": np.arange(9.0), "Re": 40.0}
    source = write_npz(project.folder / "run.npz", values, **others)
    fields = {"velocity": ["velocity_x", "velocity_y"], "node_type": "Node_type", "Re": "Re"}
    sample = FrameDataset(build(project, source, fields=fields), "train")[1]
    np.testing.assert_array_equal(sample["next_velocity"], values[2, :, :2].astype("f4"))
    assert (sample["node_type"].dtype, sample["node_type"].ravel().tolist()) == ("int32", list(range(9)))
    assert sample["Re"].tolist() == [40]


@pytest.mark.parametrize("storage", [{}, {"static": "tiled", "compression": "gzip"}])
def test_a_field_is_static_only_if_it_changes_in_no_run_and_runs_may_differ_in_length(project, storage):
    write_npz(project.folder / "runs/b.npz", velocity(1, 5), depth=np.ones((5, 9)), heat=np.ones((5, 9)))
    write_npz(project.folder / "runs/a.npz", velocity(1, 2), depth=np.ones(9) * 2, heat=velocity(0, 2)[..., 0])
    folder = build(project, "runs/*.npz", **storage)
    assert [each["name"] for each in attributes(folder)] == ["a.npz", "b.npz"]
    dataset = FrameDataset(folder, "train")
    assert {key for key in dataset[4] if key.startswith("next_")} == {"next_U", "next_p", "next_heat"}
    with h5py.File(folder / "train.h5") as file:
        assert (file["0/depth"][1] == 2).all()
        np.testing.assert_array_equal(file["1/heat"], np.ones((5, 9, 1)))
        np.testing.assert_array_equal(file["1/U"], velocity(1, 5).astype("f4"))
        np.testing.assert_array_equal(file["1/pos"][4], POINTS)


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_remeshed_run_is_ragged_and_has_no_next_frame_unless_that_is_meant(project, compression):
    grids = [grid_of(velocity()[0]), grid_of(velocity()[1, :6], POINTS[:6], [[0, 1, 4], [1, 2, 5]], 5)]
    folder = build(project, write_grids(project.folder / "run", grids), dimensions=2, compression=compression)
    with pytest.raises(DataError, match="`remeshed=True`"):
        FrameDataset(folder, "train")
    sample = FrameDataset(folder, "train", remeshed=True)[0]
    assert edges_of(sample) == EDGES
    np.testing.assert_array_equal(sample["next_U"], velocity()[1, :6, :2].astype("f4"))
    assert sample["next_cells"].tolist() == [[0, 1, 4, -1], [1, 2, 5, -1]]
    assert edges_of(FrameDataset(folder, "train", future=0)[1]) == edges_by_vtk(grids[1])


def test_an_xdmf_that_repeats_a_moving_mesh_and_slices_one_array_is_read_frame_by_frame(project):
    with h5py.File(project.folder / "all.h5", "w") as file:
        file["U"] = velocity()
    QUADS.astype(">i4").tofile(project.folder / "cells.bin")
    (project.folder / "cells.xml").write_text(
        '<Topology Type="Quadrilateral"><DataItem Format="Binary" Endian="Big" DataType="Int" Dimensions="4 4">'
        "cells.bin</DataItem></Topology>"
    )
    grids = "".join(
        f'<Grid><xi:include href="cells.xml"/><Geometry GeometryType="XY"><DataItem Dimensions="9 2">'
        f"{' '.join(map(str, (POINTS[:, :2] + step).ravel()))}</DataItem></Geometry>"
        f'<Attribute Name="U"><DataItem ItemType="HyperSlab" Dimensions="9 3"><DataItem Dimensions="3 3">{step} 0 0 '
        '1 1 1 1 9 3</DataItem><DataItem Format="HDF">all.h5:/U</DataItem></DataItem></Attribute></Grid>'
        for step in range(3)
    )
    (project.folder / "run.xmf").write_text(
        '<Xdmf xmlns:xi="http://www.w3.org/2001/XInclude"><Domain><Grid GridType="Collection" '
        f'CollectionType="Temporal"><Time TimeType="List"><DataItem>5 6 7</DataItem></Time>{grids}</Grid>'
        "</Domain></Xdmf>"
    )
    folder = build(project, "run.xmf")
    np.testing.assert_array_equal(first_run(folder)["mesh_pos"], [POINTS[:, :2] + step for step in range(3)])
    np.testing.assert_array_equal(first_run(folder)["U"], velocity().astype("f4"))
    assert attributes(folder)[0]["times"].tolist() == [5, 6, 7]


@pytest.mark.parametrize(
    "names", [("f_9", "f_10", "f_11"), ("case1.9", "case1.10", "case1.11"), ("5e-05", "0.0001", "0.00015")]
)
def test_numbered_files_are_ordered_by_value(project, names):
    source = solvers.write_series(project.folder / "run", velocity(), [f"{name}.vtu" for name in names])
    assert first_run(build(project, source))["U"][:, 0, 0].tolist() == [0, 10, 20]


def test_a_collection_saved_on_windows_and_out_of_order_reads_the_same(project):
    source = solvers.write_pvd(project.folder / "run", velocity())
    solvers.write_collection(source, [rf"frames\flow_{n}.vtu" for n in (2, 0, 1)], ["1.0E+00", " 0 ", "0.5"])
    source.write_text(source.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert first_run(build(project, source))["U"][:, 0, 0].tolist() == [0, 10, 20]


def test_the_times_of_a_long_run_exceed_the_usual_limit_of_an_attribute(project):
    source = write_npz(project.folder / "run.npz", velocity(0, 8200), p=None, times=np.arange(8200) / 4)
    assert attributes(build(project, source, statistics=False))[0]["times"][-1] == 8199 / 4


def test_points_without_cells_are_particles(project):
    clouds = [pyvista().PolyData(POINTS + step) for step in range(3)]
    sample = FrameDataset(
        build(project, write_grids(project.folder / "run", clouds, suffix=".vtp")), "train", radius=1
    )[0]
    assert edges_of(sample) == EDGES | {(n, n) for n in range(9)}


@pytest.mark.parametrize("name", ["cavity", "wavy", "dolfinx", "ensight"])
def test_real_solver_output_equals_what_pyvista_reads(samples, project, name):
    for archive in ("OpenFOAM", "wavy"):
        zipfile.ZipFile(samples / "simulations" / f"{archive}.zip").extractall(project.folder)
    source = {
        "cavity": project.folder / "OpenFOAM/cavity/case.foam",
        "wavy": project.folder / "wavy.pvd",
        "dolfinx": samples / "simulations/dolfinx/no_checkpoint.xdmf",
        "ensight": samples / "simulations/ensight/cylinder_Re35.case",
    }[name]
    dataset, reader = FrameDataset(build(project, source), "train", future=0), pyvista().get_reader(source)
    assert len(dataset) == {"cavity": 5, "wavy": 15, "dolfinx": 5, "ensight": 1}[name]
    for step, sample in enumerate(dataset):
        if len(dataset) > 1:
            reader.set_active_time_point(step + (name == "cavity"))
        grid = reader.read()
        grid = grid[0] if isinstance(grid, pyvista().MultiBlock) else grid
        assert grid.point_data.keys()
        for field, values in {"mesh_pos": grid.points, **grid.point_data}.items():
            np.testing.assert_array_equal(sample[field], values.reshape(len(values), -1).astype("f4"))
    assert edges_of(sample) == edges_by_vtk(grid)
    assert name != "ensight" or sample["edge_index"].shape == (2, 58_850)


def test_notes_of_a_reader_that_is_not_imported_are_passed_over(project):
    """ParaView keeps them when it saves what it has read from Exodus."""
    folder = solvers.write_series(project.folder / "run", velocity())
    note = b'<InformationKey name="GLOBAL_VARIABLE" location="vtkAbsentReader">1</InformationKey></DataArray>'
    for file in folder.iterdir():
        assert b"</DataArray>" in file.read_bytes()
        file.write_bytes(file.read_bytes().replace(b"</DataArray>", note))
    np.testing.assert_allclose(first_run(build(project, folder))["U"], velocity(), rtol=1e-7)


def test_an_ensight_file_from_windows_may_end_with_its_last_number(project):
    case = solvers.write_ensight(project.folder / "run", velocity())
    for file in case.parent.glob("p.*"):
        text = file.read_text().rstrip()
        file.write_text(f"{text[:-2]}0{text[-2:]}")  # An exponent of three digits.
    np.testing.assert_array_equal(first_run(build(project, case))["p"], -velocity()[..., :1])
