"""The profiles on a real Slurm of three nodes, which with_slurm.sh provides, for a user who is not root."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import netCDF4
import numpy as np
import pytest

from datakiln.archive import PackedFolder
from tests.cluster.cluster_lab import SLURM, ClusterLab
from tests.cluster.generic_profile import commands_for
from tests.lab import wait_for

pytestmark = pytest.mark.cluster


@pytest.fixture
def lab():
    # pytest's own temporary folders are closed to other users.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        lab = ClusterLab(Path(folder)).stock()
        yield lab
        lab.release()


def write_year(folder, year):
    """Synthetic: monthly maps of 4 x 6 cells."""
    with netCDF4.Dataset(folder / f"sst_{year}.nc", "w") as file:
        axes = {"time": 15 + 30 * np.arange(12), "lat": np.arange(4) + 0.5, "lon": np.arange(6) + 0.5}
        units = {"time": f"days since {year}-01-01", "lat": "degrees_north", "lon": "degrees_east"}
        for name, values in axes.items():
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", (name,))[:] = values
            file[name].units = units[name]
        file.createVariable("sst", "f4", tuple(axes))[:] = np.random.default_rng(year).normal(15, 5, (12, 4, 6))


def scontrol_update(*settings):
    subprocess.run(["scontrol", "update", *settings], check=True)


def test_one_datasets_parts_run_on_three_nodes_and_survive_the_failure_of_one(lab):
    """One source is zipped, so planning waits for a job that unpacks it."""
    write_year(lab.data, 2000)
    shutil.make_archive(lab.data / "download", "zip", lab.data, "sst_2000.nc")
    paths = {"a": "data/sst_2000.nc", "b": "data/sst_2000.nc", "c": "data/download.zip"}
    sources = {name: {"path": path, "variables": {name: "sst"}} for name, path in paths.items()}
    sea = {"kind": "grid", "sources": sources, "target": "a", "splits": {"train": [2000, 2000]}}
    lab.datasets = {"sea": sea | {"window": 3, "patch": 2, "lead": 1}}
    lab.save()
    lab.hold("grid_load")
    run = lab.start(*SLURM, "--default-resources", "slurm_partition=spread")
    held = lab.wait_until_held(3, run)
    assert sorted(held) == ["n1", "n2", "n3"]

    scontrol_update("nodename=n3", "state=down", "reason=test")
    wait_for(lambda: any(job["Restarts"] == "1" for job in lab.jobs()))
    lab.release()
    lab.finish(run)
    [repeated] = (job for job in lab.jobs() if job["JobId"] == held["n3"])
    assert (repeated["Restarts"], repeated["JobState"], repeated["NodeList"] != "n3") == ("1", "COMPLETED", True)
    assert {job["UserId"] for job in lab.jobs()} == {"nobody(65534)"}
    lab.assert_fresh()


def test_jobs_get_what_their_rules_and_the_profile_ask_for_and_only_what_changed_is_submitted_again(lab):
    lab.keep_only("flow", "files")
    lab.change("flow", splits=["valid"])
    with (lab.folder / "profiles" / "slurm" / "config.yaml").open("a") as profile:
        profile.write("set-threads: {mesh_convert: 5}\nset-resources: {mesh_convert: {mem_mb: 1234, runtime: 77}}\n")
    lab.rerun(*SLURM)
    lab.assert_fresh()
    jobs = lab.jobs()
    assert {job["JobState"] for job in jobs} == {"COMPLETED"}

    def given_to(rule):
        [job] = (job for job in jobs if job["Comment"].startswith(f"rule_{rule}"))
        return job["NumCPUs"], job["MinMemoryNode"], job["TimeLimit"]

    assert given_to("mesh_convert") == ("5", "1234M", "01:17:00")
    assert given_to("archive_pack") == ("2", "1000M", "00:10:00")  # The least that docs/reference/cluster.md states.

    lab.change("files", exclude=["*.json"])
    assert lab.rerun(*SLURM) == {"files/pack"}
    assert len(lab.jobs()) == len(jobs) + 1
    lab.assert_fresh()


def generic(status=None):
    commands = commands_for("slurm") | ({"status": status} if status else {})
    arguments = ["--profile", "profiles/generic", "--latency-wait", "2", "--seconds-between-status-checks", "2"]
    return arguments + [f"--cluster-generic-{name}-cmd={command}" for name, command in commands.items()]


# Calls every job that has ended a success, as status.py does where a scheduler keeps no verdict.
WITHOUT_VERDICT = f"""sh -c '{commands_for("slurm")["status"]} $0 | sed s/failed/success/'"""


@pytest.mark.parametrize(
    "profile", [SLURM, generic(), generic(WITHOUT_VERDICT)], ids=["slurm", "generic", "no verdict"]
)
def test_a_killed_job_is_retried_with_double_the_memory_and_time_and_leaves_nothing_partial(lab, profile):
    lab.keep_only("files")
    lab.hold("archive_pack")
    run = lab.start(*profile)
    [job] = lab.wait_until_held(1, run).values()
    subprocess.run(["scancel", job], check=True)
    wait_for(lambda: lab.jobs()[0]["JobState"] == "CANCELLED")
    lab.release()
    lab.finish(run)
    assert [(job["JobState"], job["MinMemoryNode"], job["TimeLimit"]) for job in lab.jobs()] == [
        ("CANCELLED", "1000M", "00:10:00"),
        ("COMPLETED", "2000M", "00:20:00"),
    ]
    assert not list(lab.results.glob(".store/*/*.partial"))
    lab.assert_fresh()


def test_while_jobs_are_queued_an_edited_config_has_no_effect_and_a_changed_source_fails_its_job(lab):
    (lab.data / "other").mkdir()
    lab.datasets = {"files": lab.datasets["files"], "other": {"kind": "archive", "source": "data/other"}}
    lab.save()
    run = lab.start(*SLURM, "--retries", "0", "--default-resources", "slurm_partition=closed")
    wait_for(lambda: len(lab.jobs()) == 2)
    lab.change("files", exclude=["*.json"])
    (lab.data / "other" / "new.txt").touch()
    scontrol_update("partitionname=closed", "state=up")
    assert run.wait(400) != 0
    assert "changed after this job was planned" in (lab.folder / "run.log").read_text()
    assert not (lab.results / "other" / "other.ffr").exists()
    assert lab.manifest("files")["settings"]["exclude"] == []
    assert "b.json" in PackedFolder(lab.results / "files")
