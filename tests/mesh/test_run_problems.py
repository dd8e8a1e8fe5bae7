"""A bad run is warned of or refused, by its name and its file."""

import os
import re

import h5py
import numpy as np
import pytest
import yaml

from datakiln.core.errors import DataError
from datakiln.mesh import Trajectories
from datakiln.mesh.runs import finding
from tests.mesh import solvers
from tests.mesh.solvers import POINTS, QUADS, WRITERS, build, grid_of, velocity, write_grids, write_npz, write_pvd

RUNS = "runs/*/case.pvd"


def with_good_runs(project, values=None, times=None):
    """Write the runs a, b and, from `values`, c. Return the folder of c."""
    for number, name in enumerate("ab", 1):
        write_pvd(project.folder / "runs" / name, velocity(number, 5))
    if values is not None:
        write_pvd(project.folder / "runs/c", values, times)
    return project.folder / "runs/c"


def scaled(*factors):
    return velocity(3, 5) * np.array(factors)[:, None, None]


@pytest.mark.parametrize(
    ("values", "times", "words", "allow"),
    [
        (scaled(1, 1, 1, np.nan, np.nan), None, "diverged: `U` is NaN or infinite in frame 3", "diverged_runs"),
        (scaled(1, 1, 1, 1, 1e300), None, "diverged: `U` is NaN or infinite in frame 4", "diverged_runs"),
        (scaled(1, 1, 2, 1e4, 1e8), None, "diverged: `U` peaks at 3.48e+10", "diverged_runs"),
        (velocity(3, 5), [0, 0.5, 1, 2, 2.5], "has uneven time steps: frame 3", "mixed_time_steps"),
        (velocity(3, 5), [0, 1, 2, 3, 4], "has a different time step: it is 1", "mixed_time_steps"),
        (velocity(1, 5), None, "also lies in another split", "duplicate_runs"),
    ],
)
def test_a_run_that_would_spoil_training_is_refused_until_it_is_excluded_or_allowed(
    project, values, times, words, allow
):
    with_good_runs(project, values, times)
    splits = {"train": "[ab]/*", "test": "[cd]/*"}
    write_pvd(project.folder / "runs/d", velocity(4, 5))
    with pytest.raises(DataError, match=re.escape(f"run c/case.pvd {words}")) as refusal:
        build(project, RUNS, splits=splits)
    assert 'exclude: ["c/case.pvd"]' in str(refusal.value)
    assert f"allow: [{allow}]" in str(refusal.value)
    assert [run.name for run in Trajectories(build(project, RUNS, splits=splits, exclude=["c/case.pvd"]), "test")] == [
        "d/case.pvd"
    ]
    run = Trajectories(build(project, RUNS, splits=splits, allow=[allow]), "test")[0]
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(run["U"], values.astype("f4"))


@pytest.mark.parametrize(
    ("values", "warning"),
    [
        (velocity(3, 5)[[0, 1, 2, 2, 2]], "froze: nothing changes after frame 2 (frames/flow_2.vtu, time 1)"),
        (scaled(*[1e-3] * 5), "has another scale than the rest"),
        (scaled(1e-6, 1e-6, 1e-6, 1, 1), "grows steeply"),
    ],
)
def test_an_odd_run_whose_numbers_are_right_is_kept_with_a_warning(project, values, warning):
    with_good_runs(project, values)
    *_, run = Trajectories(build(project, RUNS), "train")
    np.testing.assert_array_equal(run["U"], values.astype("f4"))
    [found] = project.warnings("a")
    assert found.startswith(f"run c/case.pvd {warning}")


def test_runs_that_start_from_rest_or_differ_a_little_raise_no_warning(project):
    with_good_runs(project, scaled(0, 0.1, 1, 4, 5), [7, 7.5001, 8, 8.4999, 9])
    build(project, RUNS)
    assert project.warnings("a") == []


@pytest.mark.parametrize("train", ["[ab]/*", "*"])
def test_a_run_that_matches_two_splits_is_refused_until_one_takes_a_share(project, train):
    with_good_runs(project, velocity(3, 5))
    assert_refused(project, r"match the same runs: b/case\.pvd.*`train: 1`", splits={"train": train, "test": "b/*"})
    folder = build(project, RUNS, splits={"train": 1, "test": "b/*"})
    assert [run.name for run in Trajectories(folder, "train")] == ["a/case.pvd", "c/case.pvd"]


def test_a_gap_among_numbered_files_is_refused_and_what_is_no_run_is_warned_of(project):
    solvers.write_series(project.folder / "runs/a", velocity(0, 4), [f"f{n}.vtu" for n in (1, 2, 3, 5)])
    (project.folder / "runs/notes.txt").touch()
    assert_refused(project, r"frame 3 \(f5\.vtu\) comes 2 after the one before.*`times`", "runs/*")
    assert len(Trajectories(build(project, "runs/*", times={"to": 3}), "train")[0]["U"]) == 3
    assert project.warnings("a") == ["`source` also matches what is not one run, and so is left out: notes.txt."]


def assert_refused(project, message, source=RUNS, **settings):
    with pytest.raises(DataError, match=f"(?s)^a: .*{message}") as refusal:
        build(project, source, **settings)
    assert not (project.results / "a").exists()
    return str(refusal.value)


@pytest.mark.parametrize(
    ("name", "file"),
    [("pvd", "frames/flow_1.vtu"), ("pieces", "flow_1_0.vtu"), ("fenics_xdmf", "case.h5"), ("ensight", "U.001")],
)
def test_a_missing_frame_is_refused(project, name, file):
    source = WRITERS[name](project.folder / "run", velocity())
    (project.folder / "run" / file).unlink()
    assert_refused(project, f"run {source.name}: .*run/{re.escape(file)}", source)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("pvd", "frames/flow_1.vtu"),
        ("pvd", "case.pvd"),
        ("legacy", "t1.vtk"),
        ("fenics_xdmf", "case.h5"),
        ("vtkhdf", "case.vtkhdf"),
        ("ensight", "U.001"),
        ("npz", "run.npz"),
        ("h5", "run.h5"),
    ],
)
@pytest.mark.parametrize("share", [0, 0.6, 0.95])
def test_a_file_that_was_cut_short_is_refused(project, name, file, share):
    source = WRITERS[name](project.folder / "run", velocity())
    path = project.folder / "run" / file
    os.truncate(path, int(path.stat().st_size * share))
    assert_refused(project, f"run {source.name}: .*{re.escape(file)}.*\n.", source)


@pytest.mark.parametrize("share", [0, 0.5, 0.98])
def test_an_openfoam_field_that_was_cut_short_is_refused(project, share):
    case = solvers.write_openfoam(project.folder / "run")
    os.truncate(case.parent / "0.5/U", int((case.parent / "0.5/U").stat().st_size * share))
    assert_refused(project, r"run case\.foam: (?=.*at time 0\.5).*U", case)


def test_a_frame_that_an_xdmf_names_and_its_arrays_lack_is_refused(project):
    source = solvers.write_fenics_xdmf(project.folder / "run", velocity())
    with h5py.File(source.with_suffix(".h5"), "r+") as file:
        del file["p/2"]
    assert_refused(project, r"run case\.xdmf: .*/p/2 is missing from .*run/case\.h5", source)


def test_a_field_that_one_run_lacks_is_refused_until_it_is_left_out(project):
    grids = list(map(grid_of, velocity(3, 5)))
    for grid in grids:
        del grid.point_data["p"]
    write_grids(with_good_runs(project), grids)
    assert_refused(project, r"run c/case\.pvd: frames/flow_0\.vtu lacks `p`, which run a/case\.pvd has")
    assert_refused(project, r"run c/case\.pvd: runs/c/frames/flow_0\.vtu at time 0: `p` is missing", fields=["U", "p"])
    assert len(Trajectories(build(project, RUNS, fields="U"), "train")) == 3


def test_a_field_that_one_frame_lacks_is_refused(project):
    grids = list(map(grid_of, velocity()))
    del grids[1].point_data["p"]
    write_grids(project.folder / "runs/c", grids)
    assert_refused(project, r"run c/case\.pvd: runs/c/frames/flow_1\.vtu at time 0.5: it lacks `p`")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"U": velocity()[:, 1:]}, r"`U` is of the wrong size: its shape is \(3, 8, 3\), and the mesh has 9 nodes"),
        ({"p": np.ones((2, 9))}, "`p` is of the wrong size: it has 2 frames, and `U` has 3"),
        ({"U": velocity()[..., :2]}, r"`U` is of the wrong size: it is \(-1, 2\), and in run a.npz \(-1, 3\)"),
        ({"cells": QUADS + 1}, "its cells name nodes 1 to 9, and it has nodes 0 to 8"),
        ({"cells": np.arange(6)[None]}, "the type of cells with 6 corners is unclear.\nSet `cell_type`"),
        ({"cells": None}, "it has no array `cells`"),
        ({"notes": np.array([{}])}, "it holds Python objects"),
        ({"node_type": np.full(9, 0.5)}, "`node_type` holds fractions"),
    ],
)
def test_arrays_of_a_wrong_size_or_kind_are_refused(project, arrays, message):
    write_npz(project.folder / "runs/a.npz", velocity())
    write_npz(project.folder / "runs/b.npz", velocity(1), **arrays)
    assert_refused(project, rf"run b\.npz: .*b\.npz[:,] {message}", "runs/*.npz")


def test_an_xdmf_field_of_the_wrong_size_is_refused(project):
    source = solvers.write_fenics_xdmf(project.folder / "run", velocity()[:, :8])
    assert_refused(project, r"run case\.xdmf: .*case\.xdmf at time 0: `U` is of the wrong size", source)


def test_a_mesh_that_is_not_flat_is_refused_in_two_dimensions(project):
    write_grids(with_good_runs(project), [grid_of(velocity()[0], POINTS + np.eye(9, 3, 2) / 100)])
    assert_refused(project, r"run c/case\.pvd: .*flow_0\.vtu.*not flat.*0 to 0\.01.*`dimensions: 3`", dimensions=2)


def test_a_mesh_that_is_two_cells_thick_is_refused_in_two_dimensions(project):
    solvers.pyvista().ImageData(dimensions=(3, 3, 3)).save(project.folder / "box.vti")
    assert_refused(
        project, r"run box\.vti: box\.vti: the mesh is not flat, nor one cell thick", "box.vti", dimensions=2
    )


def test_a_small_file_that_stands_for_a_vast_mesh_is_refused(project):
    solvers.pyvista().ImageData(dimensions=(701, 701, 701)).save(project.folder / "box.vti")
    assert_refused(project, r"run box\.vti: box\.vti: it has 343,000,000 cells", "box.vti")


def test_a_restart_that_wrote_a_time_twice_is_refused(project):
    write_pvd(project.folder / "runs/c", velocity(), [0, 1, 1])
    assert_refused(project, r"run c/case\.pvd: .*flow_1\.vtu at time 1: it has two different `U`")


def test_a_folder_of_two_series_is_refused(project):
    solvers.write_series(project.folder / "run", velocity(), ["fluid_1.vtu", "fluid_2.vtu", "solid_1.vtu"])
    assert_refused(project, r"not one numbered series, such as fluid_1\.vtu and solid_1\.vtu", "run")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"node_types": {"inlte": 4}}, "`inlte`, which the mesh lacks.\nDid you mean `inlet`"),
        ({"node_types": {"cylinder*": 4}}, r"`cylinder\*`, which matches no boundary"),
        ({"fields": {"velocity": "u"}}, "`u` is missing. Did you mean `U`"),
        ({"fields": {"cells": "p"}}, "that comes from the mesh"),
        ({"splits": {"train": 0.8, "test": 0.1}}, "add up to 1"),
        ({"splits": ["train", "test"]}, "does not say which runs"),
        ({"splits": {"train": 0.5, "test": 0.5}}, "fewer runs than splits"),
        ({"dimensions": 1}, "it is 2 or 3, not 1"),
        ({"exports": "memmap"}, "the `memmap` export needs"),
    ],
)
def test_settings_that_do_not_fit_the_runs_are_refused(project, settings, message):
    assert_refused(project, message, solvers.write_ensight(project.folder / "run", velocity()), **settings)


def test_an_empty_split_is_refused_with_globs_that_work(project):
    with_good_runs(project, velocity(3, 5))
    message = assert_refused(project, "is empty", splits={"train": 0.98, "valid": 0.01, "test": 0.01})
    folder = build(project, RUNS, **yaml.safe_load(re.search(r"`(splits: .*)`", message)[1]))
    assert [len(Trajectories(folder, split)) for split in ("train", "valid", "test")] == [1, 1, 1]


def test_a_boundary_that_one_run_lacks_is_refused_with_a_pattern_that_works(project):
    for name in "ab":
        solvers.write_ensight(project.folder / "runs" / name, velocity())
    geometry = project.folder / "runs/b/mesh.geo"
    geometry.write_text(geometry.read_text().replace("inlet", "source"))
    message = assert_refused(project, "run b.*the mesh lacks", "runs/*/flow.case", node_types={"inlet": 4})
    folder = build(project, "runs/*/flow.case", node_types={re.search(r"the pattern `(.*)`", message)[1]: 4})
    inlets = [np.flatnonzero(run["node_type"][0]).tolist() for run in Trajectories(folder, "train")]
    assert inlets == [solvers.SIDES["inlet"], []]


def test_status_counts_the_groups_of_runs_to_decode(project):
    with_good_runs(project)
    build(project, RUNS)
    write_pvd(project.folder / "runs/c", velocity(3, 5))
    assert "1 group of runs" in project.datakiln("status", check=False)


def test_a_missing_extra_is_named_before_any_job(project, monkeypatch):
    with_good_runs(project)
    monkeypatch.setattr(finding, "find_spec", lambda name: None)
    assert_refused(project, "needs the extra `simulations`")
    assert not list(project.results.glob(".store/a/*"))
    assert build(project, write_npz(project.folder / "run.npz", velocity())).exists()
