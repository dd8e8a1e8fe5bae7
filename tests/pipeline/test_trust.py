"""Nothing fools the store: look-alike sources, edits in place, and results that lie among the sources."""

import errno
import fcntl
import os
import pickle
import shutil
import stat
import subprocess

import pandas as pd
import pytest
from pyarrow import feather

from datakiln.archive import PackedFolder
from datakiln.core.errors import DataError
from datakiln.pipeline.run.job_files import read_job_file
from datakiln.pipeline.run.liveness import is_in_use, showing_life
from datakiln.pipeline.store import seals
from datakiln.pipeline.store.audit import audit
from datakiln.pipeline.store.datasets import DatasetStore
from tests.lab import DATASETS, backdate, flip_a_bit, sea_table, writable
from tests.mesh.solvers import velocity, write_npz


def member(project, folder, content):
    """Unpack one member of an ensemble's tarball, whose files all have one size and time."""
    path = project.folder / folder / "field.bin"
    path.parent.mkdir()
    path.write_bytes(content)
    backdate(path)


def packed_from(project, folder):
    """Build from that folder, and return the stages that were computed and the published bytes."""
    project.configure(a={"kind": "archive", "source": folder})
    return project.build(), PackedFolder(project.results / "a").read_one("field.bin").tobytes()


@pytest.mark.parametrize("first", ["is kept", "is deleted", "is replaced"])
def test_a_source_with_the_names_sizes_and_times_of_another_is_not_taken_for_it(project, first):
    member(project, "m1", b"one")
    member(project, "m2", b"two")
    packed_from(project, "m1")
    if first != "is kept":
        shutil.rmtree(project.folder / "m1")
    if first == "is replaced":
        (project.folder / "m2").rename(project.folder / "m1")
    assert packed_from(project, "m1" if first == "is replaced" else "m2") == (["a/pack"], b"two")
    if first == "is kept":
        assert [packed_from(project, name) for name in ("m1", "m2")] == [([], b"one"), ([], b"two")]


def test_large_look_alikes_that_differ_in_one_byte_are_told_apart(project):
    member(project, "m1", bytes(20_000_000))
    member(project, "m2", bytes(5000) + b"x" + bytes(19_994_999))
    packed_from(project, "m1")
    shutil.rmtree(project.folder / "m1")
    assert packed_from(project, "m2")[1][5000:5001] == b"x"


def test_a_source_that_was_copied_or_moved_to_another_disk_costs_no_rebuild(project):
    member(project, "m1", b"one")
    packed_from(project, "m1")
    shutil.copytree(project.folder / "m1", project.folder / "copy")
    assert packed_from(project, "copy") == ([], b"one")
    shutil.copytree(project.folder / "m1", project.folder / "far")
    for gone in ("m1", "copy"):
        shutil.rmtree(project.folder / gone)
    assert packed_from(project, "far") == ([], b"one")


def write_member(folder, seed):
    """One member of an ensemble: a table, the same values as NetCDF, and a solver's run."""
    folder.mkdir()
    feather.write_feather(sea_table(seed), folder / "sea.feather", compression="uncompressed")
    table = sea_table(seed).to_pandas()
    table["time"] = pd.to_datetime(table[["year", "month"]].assign(day=15))
    table.set_index(["time", "latitude", "longitude"])[["sst", "pco2"]].to_xarray().to_netcdf(folder / "sea.nc")
    write_npz(folder / "flow.npz", velocity(seed))
    for path in folder.iterdir():
        backdate(path)
    return [path.stat().st_size for path in sorted(folder.iterdir())]


@pytest.mark.parametrize(
    "settings_for",
    [
        lambda folder: DATASETS["sea"] | {"source": f"{folder}/sea.feather"},
        lambda folder: DATASETS["sea"] | {"source": f"{folder}/sea.nc"},
        lambda folder: DATASETS["sea"] | {"source": None, "sources": {"model": f"{folder}/sea.nc"}},
        lambda folder: {"kind": "mesh", "source": f"{folder}/flow.npz"},
    ],
    ids=["table", "NetCDF", "sources", "run"],
)
def test_another_member_of_a_tarball_is_built_anew_and_one_that_moved_is_not(unbuilt_lab, settings_for):
    lab = unbuilt_lab

    def build_from(folder):
        lab.datasets = {"a": settings_for(f"data/{folder}")}
        lab.save()
        return lab.build(), lab.manifest("a")["files"]

    assert write_member(lab.data / "m1", 1) == write_member(lab.data / "m2", 2)
    (_, first), (_, second) = build_from("m1"), build_from("m2")
    assert first != second
    lab.assert_fresh()
    (lab.data / "m2").rename(lab.data / "moved")
    assert build_from("moved") == ([], second)


@pytest.mark.parametrize(
    ("name", "message"), [("flow", r"replace data/flow/meta\.json"), ("files", "where runs write")]
)
def test_results_that_would_land_on_their_source_are_refused_before_anything_is_written(unbuilt_lab, name, message):
    lab = unbuilt_lab
    lab.keep_only(name)
    lab.config_file.write_text(lab.config_file.read_text() + "output_dir: data\n")
    before = set(lab.data.rglob("*"))
    with pytest.raises(DataError, match=message):
        lab.build()
    assert set(lab.data.rglob("*")) == before


@pytest.mark.parametrize(
    "afterwards",
    [
        "cp -r results copy && rm -r results && mv copy results",
        "touch results/flow/manifest.json",
        "find results -type f -exec touch {} +",
        "touch -r results/flow/train.h5 results/flow/valid.h5",
        "touch data/flow/valid.tfrecord",
    ],
)
def test_a_file_edited_in_place_is_kept_aside_and_rebuilt_whatever_follows(lab, afterwards):
    lab.keep_only("flow")
    with writable(lab.results / "flow" / "valid.h5").open("r+b") as file:
        file.write(b"edited")
    subprocess.run(afterwards, shell=True, cwd=lab.folder, check=True)
    assert lab.build() == ["flow/convert-valid"]
    assert (lab.results / "flow" / "valid.h5.kept").rename(lab.folder / "kept").read_bytes().startswith(b"edited")
    lab.assert_fresh()


def test_files_that_a_run_published_are_not_read_again(first_lab, monkeypatch):
    monkeypatch.chdir(first_lab.folder)
    monkeypatch.setattr(seals, "checksum", pytest.fail)
    assert [audit(plan).up_to_date for plan in first_lab.plans().values()] == [True] * 3


def test_published_files_cannot_be_written_and_a_run_still_replaces_them(lab):
    (lab.data / "files" / "new.txt").touch()
    partial = lab.results / "files" / ".0123456789ab.partial"
    partial.touch()
    # Root may write to anything, so these commands give that power up.
    as_user = ["setpriv", "--bounding-set", "-dac_override"] * (os.geteuid() == 0)
    lab.run([*as_user, *lab.snakemake_command()])
    assert not partial.exists()
    lab.assert_fresh()
    assert [name for name in lab.published() if (lab.results / name).stat().st_mode & 0o222] == []
    assert "Permission denied" in lab.run([*as_user, "sh", "-c", "echo >> results/files/files.ffr"], check=False).stdout


def test_a_published_file_that_changed_and_kept_its_time_is_rebuilt(lab):
    flip_a_bit(lab.results / "files" / "files.ffr")
    assert lab.build() == ["files/pack"]


def test_a_file_system_that_cannot_lock_or_sync_a_folder_will_do(unbuilt_lab, monkeypatch):
    fsync = os.fsync

    def sync_files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")
        fsync(descriptor)

    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(os, "fsync", sync_files_only)
    monkeypatch.setattr(fcntl, "flock", refuse)
    unbuilt_lab.keep_only("files")
    assert unbuilt_lab.build() == ["files/pack"]
    with showing_life(store := DatasetStore(unbuilt_lab.results, "files")):
        assert is_in_use(store)


def test_a_sign_of_life_counts_by_its_lock_here_and_by_its_age_elsewhere(tmp_path):
    store = DatasetStore(tmp_path, "a")
    with showing_life(store):
        [sign] = store.folder.iterdir()
        backdate(sign)
        assert is_in_use(store)
        of_a_killed_job = sign.read_bytes()
    sign.write_bytes(of_a_killed_job)
    assert not is_in_use(store)
    sign = sign.rename(sign.with_name("node7.0badf00d.alive"))
    assert is_in_use(store)
    backdate(sign)
    assert not is_in_use(store)


def test_a_job_file_that_names_a_function_is_refused(tmp_path):
    (tmp_path / "x.job").write_bytes(pickle.dumps(os.getcwd))
    with pytest.raises(DataError, match="was removed or damaged"):
        read_job_file(tmp_path / "x.job")
