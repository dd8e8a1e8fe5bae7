"""With default settings, a solver's run gives right numbers or none."""

import tarfile

import numpy as np
import pytest

from datakiln.core.errors import DataError
from datakiln.mesh import FrameDataset, Trajectories
from tests.mesh.solvers import (
    POINTS,
    QUADS,
    build,
    edges_of,
    grid_of,
    pyvista,
    velocity,
    write_collection,
    write_grids,
    write_openfoam,
    write_pvd,
)
from tests.mesh.test_run_inspection import proposed


def run_of(project, grids, suffix=".vtu", **settings):
    return Trajectories(build(project, write_grids(project.folder / "run", grids, suffix=suffix), **settings), "train")[
        0
    ]


def steady_sample(project, grid, suffix=".vtu"):
    grid.save(project.folder / f"a{suffix}")
    return FrameDataset(build(project, f"a{suffix}"), "train", future=0)[0]


def block(x, temperature):
    """A cube of 27 nodes with a side of 2, from that x on."""
    grid = pyvista().ImageData(dimensions=(3, 3, 3), origin=(x, 0, 0)).cast_to_unstructured_grid()
    grid["T"] = np.full(27, float(temperature))
    return grid


def unpacked(project, samples, name):
    with tarfile.open(samples / "simulations" / f"{name}.tar.gz") as archive:
        archive.extractall(project.folder / name, filter="data")
    return project.folder / name


def test_two_dimensions_drop_no_component_that_holds_values(project):
    grid = grid_of(velocity()[0])
    grid["vorticity"] = np.outer(np.arange(9), [0, 0, 1.0])
    with pytest.raises(DataError, match=r'`fields: \{"vorticity": "vorticity\.z"\}`'):
        run_of(project, [grid], dimensions=2)
    assert run_of(project, [grid], dimensions=2, fields={"vorticity": "vorticity.z"})["vorticity"][
        0
    ].ravel().tolist() == list(range(9))
    settings = proposed(project, "run/case.pvd")
    assert (settings["dimensions"], settings["fields"]["vorticity"]) == (2, "vorticity.z")


@pytest.mark.parametrize(("second", "later_x", "nodes"), [(300, 2, 45), (500, 2, 54), (300, 3, 54)])
def test_parts_are_joined_only_where_they_agree_in_every_frame(project, second, later_x, nodes):
    frames = [pyvista().MultiBlock({"a": block(0, 300), "b": block(x, second)}) for x in (2, later_x)]
    run = run_of(project, frames, ".vtm")
    assert run["T"][0].size == nodes
    assert run["mesh_pos"][1][:, 0].max() == later_x + 2


def test_a_slit_within_a_part_stays_open(project):
    points = np.concatenate([POINTS, POINTS[[1]]])
    grid = pyvista().UnstructuredGrid({9: np.array([[0, 1, 4, 3], [9, 2, 5, 4], *QUADS[2:]])}, points)
    assert len(steady_sample(project, grid)["mesh_pos"]) == 10


@pytest.mark.parametrize(("is_continuous", "edges"), [(True, 24), (False, 32)])
def test_cells_with_corners_of_their_own_are_stitched_where_their_values_agree(project, is_continuous, edges):
    grid = pyvista().UnstructuredGrid({9: np.arange(16).reshape(4, 4)}, POINTS[QUADS.ravel()])
    grid["v"] = QUADS.ravel().astype(float) if is_continuous else np.arange(16.0)
    assert len(edges_of(steady_sample(project, grid))) == edges


def test_edges_far_from_the_origin_keep_their_lengths(project):
    sample = steady_sample(project, grid_of(velocity()[0], POINTS / 5 + [5e5, 5e6, 0]))
    assert (sample["mesh_pos"].dtype, sample["edge_attr"].dtype) == (np.float64, np.float32)
    np.testing.assert_allclose(sample["edge_attr"][:, -1], 0.2, atol=1e-6)


def test_hidden_cells_are_dropped(project):
    grid = grid_of(velocity()[0])
    grid.cell_data["c"], grid.cell_data["vtkGhostType"] = [1.0, 1, -9, -9], np.uint8([0, 0, 32, 32])
    sample = steady_sample(project, grid)
    assert (len(sample["cells"]), sample["c"].ravel().tolist()) == (2, [1] * 6)


def test_curved_lines_and_strips_of_triangles_get_their_edges(project):
    line = pyvista().UnstructuredGrid({21: np.array([[0, 2, 1]])}, POINTS[:3])
    assert edges_of(steady_sample(project, line)) == {(0, 1), (1, 0), (1, 2), (2, 1)}
    strip = pyvista().PolyData(POINTS[:6], strips=[6, 0, 3, 1, 4, 2, 5])
    assert len(edges_of(steady_sample(project, strip, ".vtp"))) == 18


def test_a_time_that_a_restart_listed_twice_on_a_moving_mesh_is_refused(project):
    case = write_grids(project.folder / "run", [grid_of(velocity()[0], POINTS + step / 10) for step in range(3)])
    files = [f"frames/flow_{number}.vtu" for number in range(3)]
    write_collection(case, files, [0, 1, 1])
    with pytest.raises(DataError, match=r"case\.pvd lists this time twice"):
        build(project, case)
    assert len(Trajectories(build(project, write_collection(case, files[::2], [0, 1])), "train")[0]["U"]) == 2


def test_xdmf_as_petsc_writes_it_with_a_list_of_times_and_hyperslabs(project):
    def item(values):
        shape, numbers = (" ".join(map(str, own)) for own in (np.shape(values), np.ravel(values)))
        return f'<DataItem Format="XML" Dimensions="{shape}">{numbers}</DataItem>'

    values = np.arange(18.0).reshape(2, 9, 1)
    grids = "".join(
        '<Grid GridType="Uniform"><Topology TopologyType="Quadrilateral" NumberOfElements="4">'
        '<DataItem Reference="XML">/Xdmf/Domain/DataItem[@Name="cells"]</DataItem></Topology>'
        f'<Geometry GeometryType="XYZ">{item(POINTS)}</Geometry><Attribute Name="u" Center="Node">'
        f'<DataItem ItemType="HyperSlab" Dimensions="1 9 1">{item([[step, 0, 0], [1, 1, 1], [1, 9, 1]])}'
        f"{item(values)}</DataItem></Attribute></Grid>"
        for step in range(2)
    )
    cells = item(QUADS).replace("Format", 'Name="cells" NumberType="Int" Format')
    times = f'<Time TimeType="List">{item([0.5, 1])}</Time>'
    series = f'<Grid GridType="Collection" CollectionType="Temporal">{times}{grids}</Grid>'
    (project.folder / "a.xmf").write_text(f"<Xdmf><Domain>{cells}{series}</Domain></Xdmf>")
    run = Trajectories(build(project, "a.xmf"), "train")[0]
    np.testing.assert_array_equal(run["u"], values)
    assert run.times.tolist() == [0.5, 1]


@pytest.mark.parametrize("initial", ['#includeEtc "caseDicts/setConstraintTypes"', '"wall.*" { type noSlip; }'])
def test_an_openfoam_run_begins_with_what_the_solver_wrote(project, initial):
    case = write_openfoam(project.folder / "run").parent
    (case / "0/U").write_text((case / "0/U").read_text().replace("boundaryField\n{", f"boundaryField\n{{\n{initial}"))
    (case / "0.75/uniform").mkdir(parents=True)
    run = Trajectories(build(project, case), "train")[0]
    assert (run.times.tolist(), run["U"][:, 4, 0].tolist()) == ([0.5, 1], [2, 3])


@pytest.mark.parametrize(
    ("times", "kept"), [("last", [2]), ({"from": 0.5, "to": 2, "every": 2}, [0.5, 1.5]), ("all", [0, 0.5, 1, 1.5, 2])]
)
def test_times_chooses_frames(project, times, kept):
    run = Trajectories(build(project, write_pvd(project.folder / "run", velocity(0, 5)), times=times), "train")[0]
    assert (run.times.tolist(), run["U"][:, 0, 0].tolist()) == (kept, [20 * time for time in kept])


def test_noise_that_would_reach_no_node_is_refused(project):
    grids = list(map(grid_of, velocity()))
    for grid in grids:
        grid["node_type"] = np.full(9, 6)
    folder = build(project, write_grids(project.folder / "run", grids))
    with pytest.raises(DataError, match="would reach no node"):
        FrameDataset(folder, "train", noise={"U": 0.1})


@pytest.mark.parametrize("name", ["airfoil_steady", "dam_break", "moving_cone", "cavity_ensight"])
def test_a_real_case_builds_as_init_proposes_with_vtks_values(project, samples, name):
    [case] = unpacked(project, samples, name).iterdir()
    settings = proposed(project, case)
    folder = build(project, **settings)
    run = Trajectories(folder, "train")[0]
    if name == "cavity_ensight":
        lid = run["mesh_pos"][0][:, 1] > 0.0999
        assert np.median(run["U"][-1][lid, 0]) == 1
        return
    (case / "case.foam").touch()
    reader = pyvista().get_reader(case / "case.foam")
    assert run.times.tolist() == pytest.approx([223] if name == "airfoil_steady" else reader.time_values[1:])
    reader.set_active_time_value(reader.time_values[-1])
    grid, positions = reader.read()["internalMesh"], run["mesh_pos"][-1]
    corners = np.pad(positions, [(0, 0), (0, 3 - positions.shape[1])], constant_values=grid.bounds[4])
    nodes = [grid.find_closest_point(corner) for corner in corners[::20]]
    np.testing.assert_allclose(
        run["p"][-1][::20, 0], grid.point_data["p"][nodes], rtol=1e-5, atol=1e-6 * np.abs(grid["p"]).max()
    )
    assert (run["node_type"][0] == 0).mean() > 0.5
