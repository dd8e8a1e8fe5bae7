"""Kills, full disks, failures and deletions never leave a wrong result, and the next run mends them."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess

import pytest
import xxhash

from datakiln.core.errors import DataError
from datakiln.mesh import Trajectories
from datakiln.pipeline.run.commands import stage_command
from tests.lab import CUBES, INDEXES, writable
from tests.project import run_script


def assert_whole_or_without_manifest(folder):
    if (folder / "manifest.json").exists():
        for name, file in json.loads((folder / "manifest.json").read_text())["files"].items():
            assert xxhash.xxh3_64_hexdigest((folder / name).read_bytes()) == file["xxh3_64"]


@pytest.mark.parametrize(
    ("dataset", "settings", "scripts"),
    [
        ("flow", {"splits": ["train"], "exports": ["memmap"]}, {"mesh_convert", "mesh_statistics", "mesh_memmap"}),
        ("sea", {"splits": {"train": [2000, 2001]}}, {"grid_load", "grid_fit", "grid_cube", "grid_index"}),
        ("files", {}, {"archive_pack", "archive_report", "select_version", "publish_version"}),
    ],
)
def test_a_run_killed_in_each_step_resumes_without_repeating_a_finished_stage(unbuilt_lab, dataset, settings, scripts):
    lab = unbuilt_lab
    lab.report = dataset == "files"
    lab.keep_only(dataset)
    lab.change(dataset, **settings)
    if dataset != "files":
        for step in ("select_version", "publish_version"):
            (lab.folder / "faults" / step).mkdir(parents=True)
    lab.inject("kill")
    finished = {}
    # One job at a time, or the kill could land between another job's last write and Snakemake's note of it.
    while (status := lab.start("--resources", "attempt=1").wait()) == -signal.SIGKILL:
        assert_whole_or_without_manifest(lab.results / dataset)
        assert lab.records().items() >= finished.items()
        finished = lab.records()
        shutil.rmtree(lab.folder / ".snakemake" / "locks")
    assert status == 0, (lab.folder / "run.log").read_text()
    assert {marker.name for marker in (lab.folder / "faults").iterdir()} >= scripts
    assert lab.records().items() >= finished.items()
    assert not list(lab.results.glob(".store/*/*_*.partial"))
    lab.assert_fresh()


def test_publishing_killed_over_earlier_results_leaves_no_mix_and_needs_no_rebuild(lab):
    lab.change("flow", limit=1, splits=["train", "test"])
    (lab.folder / "faults").mkdir()
    for script in ("mesh_convert", "mesh_check", "mesh_statistics", "select_version"):
        (lab.folder / "faults" / script).mkdir()
    lab.inject("kill")
    assert lab.start().wait() == -signal.SIGKILL
    with pytest.raises(DataError, match="not a finished result"):
        Trajectories(lab.results / "flow", "train")
    assert "--unlock" in lab.snakemake(check=False).stdout
    lab.snakemake("--unlock")
    assert lab.rerun() == set()
    lab.assert_fresh()


def test_a_half_written_file_is_not_accepted_after_snakemake_lost_its_state(lab):
    (lab.data / "files" / "new.txt").write_text("new")
    before = lab.published()
    lab.inject("kill")
    assert lab.start().wait() == -signal.SIGKILL
    assert lab.published() == before
    shutil.rmtree(lab.folder / ".snakemake")
    lab.env = None
    assert lab.rerun() == {"files/pack"}
    lab.assert_fresh()


def test_a_full_disk_keeps_the_earlier_results_and_a_run_with_room_completes(unbuilt_lab):
    lab = unbuilt_lab
    unshare = ["unshare", "--user", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("a small disk needs user namespaces")
    lab.keep_only("files")
    lab.results.mkdir()
    snakemake = shlex.join(lab.snakemake_command())
    steps = f"""
        mount -t tmpfs -o size=3m tmpfs results
        {snakemake}
        cp -r results/files before
        head -c 4000000 /dev/zero > data/files/large.bin
        if {snakemake} > failure.log 2>&1; then exit 1; fi
        diff -r before results/files
        mount -t tmpfs -o remount,size=20m tmpfs results
        {snakemake}
        cp -r results/files after
    """
    lab.run([*unshare, "bash", "-ec", steps])
    failure = (lab.folder / "failure.log").read_text()
    assert re.search(r"files: .*Free some space", failure)
    assert "Traceback" not in failure
    (lab.folder / "after").rename(lab.results / "files")
    lab.assert_fresh()


def test_a_source_that_changes_during_a_job_fails_it(lab):
    before = lab.published()
    lab.write_sea(seed=1)
    lab.inject("touch", lab.data / "sea.feather")
    output = lab.snakemake(check=False).stdout
    assert "sea: the source changed after this job was planned" in output
    assert lab.published() == before
    lab.env = None
    assert lab.rerun() == {"sea/load-source-2000", "sea/fit", "sea/scalers", "sea/check"} | CUBES | INDEXES
    lab.assert_fresh()


def test_a_job_planned_before_its_source_changed_does_not_start(unbuilt_lab, monkeypatch):
    monkeypatch.chdir(unbuilt_lab.folder)
    plan = unbuilt_lab.plans()["files"]
    command = stage_command(plan, plan.stages[0])
    (unbuilt_lab.data / "files" / "late.txt").touch()
    with pytest.raises(DataError, match="changed after this job was planned"):
        run_script(command)
    assert unbuilt_lab.records() == {}


def test_a_failed_stage_shows_its_error_and_keeps_the_earlier_results_and_retries_do_no_work(lab):
    before = lab.published()
    os.truncate(lab.data / "flow" / "test.tfrecord", 5000)
    output = lab.snakemake("--retries", "2", check=False).stdout
    assert len(re.findall(r"^flow: .*test\.tfrecord", output, re.MULTILINE)) == 1
    assert "Traceback" not in output
    assert lab.published() == before
    log = max(lab.folder.glob("logs/flow/convert-test-*.log"), key=os.path.getmtime).read_text()
    assert "is cut short" in log
    assert "started" not in log


def stored(lab, pattern):
    [path] = lab.results.glob(f".store/{pattern}")
    return path


def test_deleted_results_come_back_without_a_rebuild(lab):
    before = lab.published()
    shutil.rmtree(lab.results / "sea")
    (lab.results / "flow" / "valid.h5").unlink()
    writable(lab.results / "files" / "manifest.json").write_text("")
    assert lab.rerun() == set()
    (lab.results / "files" / "manifest.json.kept").unlink()
    assert lab.published() == before


def test_deleted_parts_of_the_store_are_rebuilt_when_they_are_needed(lab):
    before = lab.published()
    shutil.rmtree(stored(lab, "files"))
    stored(lab, "flow/mesh_convert-valid-*/*.h5").unlink()
    (lab.results / "flow" / "valid.h5").unlink()
    stored(lab, "sea/grid_index-test-*/.record.json").unlink()
    stored(lab, "sea/receipt-*").unlink()
    assert lab.rerun() == {"files/pack", "flow/convert-valid", "sea/index-test"}
    assert lab.published() == before


def test_files_of_an_earlier_config_leave_even_if_the_store_was_deleted(lab):
    shutil.rmtree(lab.results / ".store")
    lab.keep_only("flow")
    lab.change("flow", splits=["valid"], limit=1)
    lab.rerun()
    lab.assert_fresh()


def test_a_published_file_that_was_written_to_is_kept_aside_and_rebuilt(lab):
    before = lab.published()
    with writable(lab.results / "flow" / "valid.h5").open("r+b") as file:
        file.write(b"overwritten")
    os.truncate(writable(lab.results / "files" / "files.ffr"), 20)
    assert lab.rerun() == {"flow/convert-valid", "files/pack"}
    assert (lab.results / "flow" / "valid.h5.kept").read_bytes().startswith(b"overwritten")
    for kept in list(lab.results.glob("*/*.kept")):
        kept.unlink()
    assert lab.published() == before


def test_a_forced_stage_is_run_and_published_again(lab):
    before = lab.published()
    assert lab.rerun("--forcerun", "grid_fit", "grid_cube") == {"sea/fit"} | CUBES
    assert lab.published() == before
    assert all(cube.stat().st_nlink == 2 for cube in lab.results.glob("sea/*_sea.npy"))
    lab.assert_idle()


def test_without_hard_links_files_are_copied_and_replaced_alike(unbuilt_lab):
    lab = unbuilt_lab
    lab.keep_only("flow")
    lab.inject("nolink")
    lab.change("flow", splits=["valid", "test"])
    lab.rerun()
    lab.change("flow", splits=["test"], limit=1)
    lab.rerun()
    assert (lab.results / "flow" / "test.h5").stat().st_nlink == 1
    lab.assert_fresh()


def test_publishing_removes_no_file_of_the_user(lab):
    mine = {"notes.txt": "notes", "valid.h5": "my valid", "train.dat": "my export"}
    for name, text in mine.items():
        (lab.results / "flow" / name).unlink(missing_ok=True)
        (lab.results / "flow" / name).write_text(text)
    lab.change("flow", splits=["train"], exports=["memmap"])
    lab.rerun()
    assert "train.dat.kept" in lab.output
    for name, text in mine.items():
        kept = lab.results / "flow" / name.replace(".dat", ".dat.kept")
        assert kept.read_text() == text
        kept.unlink()
    lab.assert_fresh()
