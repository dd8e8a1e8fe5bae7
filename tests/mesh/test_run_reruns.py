"""Each run is decoded once, stays in its split, and is decoded again when any file behind it changes."""

import h5py
import numpy as np
import pytest

from datakiln.mesh import Trajectories
from datakiln.mesh.planning import run_stages
from datakiln.mesh.stages import decode
from tests.mesh import solvers
from tests.mesh.solvers import WRITERS, build, velocity, write_npz, write_pvd

SHARES = {"train": 0.6, "valid": 0.2, "test": 0.2}


@pytest.fixture
def decoded(monkeypatch):
    """The names of the runs whose files were opened."""
    names, read_run = [], decode.RunReader

    def noting(run, options):
        names.append(run.name)
        return read_run(run, options)

    monkeypatch.setattr(decode, "RunReader", noting)
    return names


def splits_of(folder):
    """Map each run's name to its split, and to its first value, which is 100 times its number."""
    found = {}
    for path in folder.glob("*.h5"):
        with h5py.File(path) as file:
            names = [group.attrs["name"] for group in file.values()]
            assert names == sorted(names)
            found |= {group.attrs["name"]: (path.stem, group["U"][0, 0, 0]) for group in file.values()}
    return found


def write_runs(project, numbers):
    for number in numbers:
        write_npz(project.folder / f"runs/{number}/flow.npz", velocity(number))


def test_ten_new_runs_decode_only_those_and_move_no_run(project, decoded):
    write_runs(project, range(10, 40))
    before = splits_of(build(project, "runs/*/flow.npz", splits=SHARES))
    assert sum(stage.name == "decode" for stage in planned(project)) >= 4
    decoded.clear()
    write_runs(project, range(40, 50))
    after = splits_of(build(project, "runs/*/flow.npz", splits=SHARES))
    assert sorted(decoded) == [f"{number}/flow.npz" for number in range(40, 50)]
    assert before.items() < after.items()
    assert {name: value for name, (_, value) in after.items()} == {f"{n}/flow.npz": 100 * n for n in range(10, 50)}
    assert 16 <= sum(split == "train" for split, _ in after.values()) <= 32

    decoded.clear()
    assert splits_of(build(project, "runs/*/flow.npz", splits=dict(reversed(SHARES.items())))) == after
    assert len(splits_of(build(project, "runs/*/flow.npz", limit=7))) == 7
    assert decoded == []


def planned(project):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.folder)
        return project.plans()["a"].stages


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("pvd", "frames/flow_2.vtu"),
        ("fenics_xdmf", "case.h5"),
        ("multiblock", "frames/flow_2/flow_2_0.vtu"),
        ("pieces", "flow_2_0.vtu"),
        ("ensight", "U.002"),
    ],
)
def test_a_changed_frame_file_rebuilds_its_run_alone(project, decoded, name, file):
    sources = [WRITERS[name](project.folder / "runs" / run, velocity(number)) for number, run in enumerate("abc")]
    build(project, sources)
    decoded.clear()
    WRITERS[name](project.folder / "other", velocity(7))
    (project.folder / "runs/b" / file).write_bytes((project.folder / "other" / file).read_bytes())
    runs = Trajectories(build(project, sources), "train")
    assert [run["U"][2, 0, 0] for run in runs] == [20, 720, 220]
    assert [each[0] for each in decoded] == ["b"]


def test_a_changed_time_folder_rebuilds_an_openfoam_case(project):
    build(project, case := solvers.write_openfoam(project.folder / "run"))
    field = case.parent / "1/U"
    field.write_text(field.read_text().replace("(3 0 0)", "(30 0 0)"))
    assert Trajectories(build(project, case), "train")[0]["U"][1, 4].tolist() == [30, 0, 0]


def test_a_run_that_is_listed_keeps_its_split_when_others_of_its_name_are_listed(project):
    write_runs(project, range(1, 13))
    paths = [f"runs/{number}/flow.npz" for number in range(1, 13)]
    halves = {"train": 50, "test": 50}
    before = splits_of(build(project, paths[:8], splits=halves))
    assert before.items() < splits_of(build(project, paths, splits=halves)).items()
    assert before.keys() == {f"{number}/flow.npz" for number in range(1, 9)}


def test_the_workflow_builds_runs_with_a_report_and_an_export_and_then_has_nothing_to_do(project):
    for number in range(3):
        grids = list(map(solvers.grid_of, velocity(number + 1)))
        for grid in grids:
            grid["kind"] = np.arange(9) % 2
        solvers.write_grids(project.folder / f"runs/{number}", grids)
    fields = {"velocity": "U", "node_type": "kind"}
    settings = {"kind": "mesh", "source": "runs/*/case.pvd", "fields": fields, "dimensions": 2, "exports": ["memmap"]}
    project.configure(report=True, a=settings)
    project.snakemake()
    stored = np.fromfile(project.results / "a/train.dat", "f4").reshape(3, 9, 3, 2)
    np.testing.assert_array_equal(stored[2], velocity(3)[..., :2].transpose(1, 0, 2).astype("f4"))
    assert "velocity over time" in (project.results / "a/report.html").read_text()
    assert project.build() == []


def test_two_builds_give_the_same_bytes(project):
    source = write_pvd(project.folder / "run", velocity())
    project.configure(**{name: {"kind": "mesh", "source": source} for name in "ab"})
    project.build()
    assert project.manifest("a")["files"] == project.manifest("b")["files"]


def test_large_runs_each_get_a_job(project, monkeypatch):
    monkeypatch.setattr(run_stages, "LARGE_RUN_BYTES", 1)
    write_runs(project, range(12))
    assert len(splits_of(build(project, "runs/*/flow.npz"))) == 12
    assert sum(stage.name == "decode" for stage in planned(project)) == 12
