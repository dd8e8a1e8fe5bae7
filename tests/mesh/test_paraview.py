"""VTK's own reader opens what `write_xdmf` writes."""

import re
import sys

import numpy as np
import pytest

from datakiln.core.errors import DataError
from datakiln.mesh import Trajectories, write_xdmf
from tests.mesh.records import FLAG, PLATE, WATER, random_trajectory, stocked
from tests.mesh.solvers import POINTS, QUADS, build, edges_by_vtk, pyvista, velocity, write_grids, write_pvd
from tests.project import REPOSITORY


def read_by_vtk(path, step):
    reader = pyvista().XdmfReader(path)
    reader.set_active_time_point(step)
    return reader.time_values, reader.read()


def test_a_run_is_written_with_its_times_and_a_prediction(project):
    run = Trajectories(build(project, write_pvd(project.folder / "run", velocity(), [2, 4, 6]), dimensions=2), "train")[
        0
    ]
    write_xdmf(
        project.folder / "out/a <b>.xdmf",
        run,
        guess=run["U"][:] + 1,
        right=np.ones((3, 9), bool),
        on_cells=np.ones((3, 4)),
    )
    times, grid = read_by_vtk(project.folder / "out/a <b>.xdmf", 2)
    assert list(times) == [2, 4, 6]
    np.testing.assert_array_equal(grid.points, POINTS)
    np.testing.assert_array_equal(grid.cells_dict[9], QUADS)
    np.testing.assert_allclose(grid["guess"], (velocity()[2] + 1) * [1, 1, 0])
    np.testing.assert_allclose(grid["p"], -velocity()[2, :, 0])
    assert (grid["right"].tolist(), grid.cell_data.keys()) == ([1] * 9, ["on_cells"])


@pytest.mark.parametrize(
    ("meta", "drawn", "cell_type"), [(FLAG, "world_pos", 5), (PLATE, "world_pos", 10), (WATER, "position", 1)]
)
def test_records_are_drawn_where_they_move(project, meta, drawn, cell_type):
    run = Trajectories(build(project, stocked(project.folder / "data", meta, count=1)), "train")[0]
    write_xdmf(project.folder / "out.xdmf", {name: values[:3] for name, values in run.items()})
    _, grid = read_by_vtk(project.folder / "out.xdmf", 0)
    positions = random_trajectory(meta, 0)[drawn]
    positions = positions.reshape(-1, positions.shape[-1])[: grid.n_points]
    np.testing.assert_array_equal(grid.points[:, : positions.shape[1]], positions)
    assert set(grid.celltypes) <= {cell_type, 2}


@pytest.mark.parametrize("types", [(5, 9, 7, 3), (22, 9, 7, 3), (69, 9, 7, 3)], ids=["linear", "quadratic", "Lagrange"])
def test_mixed_cells_keep_their_edges(project, types):
    first = [3, 0, 1, 4] if types[0] == 5 else [6, 0, 2, 6, 1, 4, 3]
    grid = pyvista().UnstructuredGrid([*first, 4, 1, 2, 5, 4, 5, 3, 4, 5, 8, 6, 2, 6, 7], types, POINTS)
    write_xdmf(
        project.folder / "out.xdmf", Trajectories(build(project, write_grids(project.folder, [grid])), "train")[0]
    )
    assert edges_by_vtk(read_by_vtk(project.folder / "out.xdmf", 0)[1]) == edges_by_vtk(grid)


@pytest.mark.parametrize(
    ("shape", "message"), [((2, 9), "has 2 frames, and the trajectory 3"), ((3, 8), "has 9 nodes")]
)
def test_a_prediction_of_another_size_is_refused_and_nothing_is_left(tmp_path, shape, message):
    with pytest.raises(DataError, match=message):
        write_xdmf(tmp_path / "out.xdmf", {"mesh_pos": [POINTS] * 3, "cells": [QUADS] * 3}, guess=np.ones(shape))
    assert list(tmp_path.iterdir()) == []


def test_the_example_trains_and_its_rollout_follows_the_solver(project):
    example = REPOSITORY / "examples/meshgraphnet_heat.py"
    project.run([sys.executable, example, project.folder])
    first, last = (pyvista().read(project.folder / f"runs/plate_0/step_{step}.vtu")["T"] for step in (0, 15))
    _, grid = read_by_vtk(project.folder / "rollout.xdmf", 15)
    np.testing.assert_allclose(grid["temperature"], last, atol=1e-6)
    assert 0 < np.linalg.norm(grid["predicted"] - last) < np.linalg.norm(first - last) / 5
    calls = r"^ +.*(FrameDataset\(|Trajectories\(|Normalizer\.load|normalizer\.\w+\(|collate|set_epoch|write_xdmf\()"
    assert len(re.findall(calls, example.read_text(), re.MULTILINE)) <= 10
