"""`datakiln init` and `datakiln inspect` recognize a solver's runs."""

import contextlib
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml

from datakiln.cli.inspect import show_description
from datakiln.cli.proposals import datasets_text
from datakiln.mesh import FrameDataset, Trajectories
from datakiln.mesh.describe.inspection import suggest, suggest_together
from tests.mesh import solvers
from tests.mesh.solvers import EDGES, POINTS, QUADS, WRITERS, build, edges_of, velocity, write_npz


def proposed(project, *arguments):
    with contextlib.chdir(project.folder):
        [settings] = yaml.safe_load(datasets_text(list(map(Path, arguments)), Path(), [])).values()
    assert settings.pop("kind") == "mesh"
    return settings


@pytest.mark.parametrize("name", [*WRITERS, "openfoam"])
def test_a_folder_of_runs_in_any_format_builds_as_proposed(project, name, capsys):
    write = WRITERS.get(name, lambda folder, values: solvers.write_openfoam(folder, values[:, 0, 0]))
    runs = [write(project.folder / "runs" / f"re_{number}", velocity(number)) for number in (1, 2)]
    folder = build(project, **proposed(project, "runs"))
    assert len(Trajectories(folder, "train")) == 2
    sample = FrameDataset(folder, "train")[0]
    assert (edges_of(sample), sample["U"].shape) == (EDGES, (9, 2))
    if name in ("multiblock", "ensight", "openfoam"):
        assert sample["node_type"].ravel().tolist() == [6, 6, 6, 4, 0, 5, 6, 6, 6]
    show_description(str(runs[0]), {})
    assert "3 components of float" in capsys.readouterr().out


def test_runs_from_a_glob_with_or_without_quotes_make_one_dataset(project):
    others = {"u_x": np.ones((3, 9)), "u_y": np.ones((3, 9)), "Node_type": np.zeros(9), "U": None}
    paths = [write_npz(project.folder / f"runs/{number}.npz", velocity(number), **others) for number in range(40)]
    assert proposed(project, *paths) == proposed(project, "runs/*.npz") == proposed(project, "runs")
    assert proposed(project, "runs") == {
        "source": "runs/{id}.npz",
        "dimensions": 2,
        "fields": {"p": "p", "u": ["u_x", "u_y"], "node_type": "Node_type"},
        "splits": {"train": 0.8, "valid": 0.1, "test": 0.1},
    }


def test_run_folders_of_different_formats_are_not_one_dataset(tmp_path):
    series = [solvers.write_series(tmp_path / name, velocity()) for name in "ab"]
    case = solvers.write_ensight(tmp_path / "c", velocity()).parent
    assert [paths for paths, _ in suggest_together([*series, case])] == [series, [case]]


def test_numbered_files_with_meshes_of_their_own_are_steady_runs(project):
    (project.folder / "cars").mkdir()
    solvers.grid_of(velocity()[0]).save(project.folder / "cars/car_1.vtu")
    solvers.grid_of(velocity()[0, :6], POINTS[:6], QUADS[:2]).save(project.folder / "cars/car_2.vtu")
    assert proposed(project, "cars")["source"] == "cars/car_{car}.vtu"


def test_a_folder_of_other_files_is_left_to_the_other_kinds(tmp_path):
    for number in range(5):
        (tmp_path / f"{number}.jpg").touch()
    solvers.grid_of(velocity()[0]).save(tmp_path / "stray.vtu")
    np.savez(tmp_path / "labels.npz", labels=np.arange(5))
    assert [suggest(path) for path in (tmp_path, tmp_path / "labels.npz", tmp_path / "*.jpg")] == [None] * 3


@pytest.mark.parametrize(
    ("source", "dimensions"), [("OpenFOAM/cavity", 2), ("wavy.pvd", 3), ("wavy", 3), ("dolfinx", 3), ("ensight", 2)]
)
def test_real_solver_output_builds_as_proposed(samples, project, source, dimensions):
    for archive in ("OpenFOAM", "wavy"):
        zipfile.ZipFile(samples / "simulations" / f"{archive}.zip").extractall(project.folder)
    for name in ("dolfinx", "ensight"):
        (project.folder / name).symlink_to(samples / "simulations" / name)
    folder = build(project, **proposed(project, source))
    assert Trajectories(folder, "train")[0]["mesh_pos"].shape[2] == dimensions
    assert project.warnings("a") == []
