"""The profiles on a real Slurm, which with_slurm.sh provides."""

import re
import subprocess
from collections import Counter
from contextlib import chdir, contextmanager

import pytest

from tests.lab import INDEXES, wait_for
from tests.project import REPOSITORY

pytestmark = pytest.mark.cluster

SLURM = ["--profile", REPOSITORY / "profiles" / "slurm", "--latency-wait", "5"]
SLURM += ["--slurm-init-seconds-before-status-checks", "2", "--seconds-between-status-checks", "2"]
SBATCH = "sbatch --parsable -c {threads} --mem {resources.mem_mb} -t {resources.runtime} -o logs/%j.out"
GENERIC = ["--profile", REPOSITORY / "profiles" / "generic", "--seconds-between-status-checks", "2"]
GENERIC += ["--cluster-generic-submit-cmd", SBATCH, "--cluster-generic-cancel-cmd", "scancel"]


def jobs_of(lab):
    """Slurm's own records of the jobs that were submitted from this folder."""
    lines = subprocess.check_output(["scontrol", "--oneliner", "show", "jobs"], text=True).splitlines()
    jobs = [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in lines]
    return [job for job in jobs if job.get("WorkDir") == str(lab.folder)]


@contextmanager
def jobs_held_in_the_queue():
    subprocess.check_call(["scontrol", "update", "partitionname=main", "state=down"])
    try:
        yield
    finally:
        subprocess.check_call(["scontrol", "update", "partitionname=main", "state=up"])


def test_every_kind_builds_on_slurm_and_only_what_changed_is_submitted_again(unbuilt_lab):
    lab = unbuilt_lab
    built = lab.rerun(*SLURM)
    lab.assert_fresh()
    jobs = jobs_of(lab)
    assert {job["JobState"] for job in jobs} == {"COMPLETED"}
    rules = Counter(re.match(r"rule_([a-z]+_[a-z]+)", job["Comment"])[1] for job in jobs)
    assert (rules["mesh_convert"], rules["grid_cube"], rules["archive_pack"]) == (3, 3, 1)
    assert len(jobs) <= len(built)

    [job] = [job for job in jobs if re.match(r"rule_mesh_convert.*convert-train", job["Comment"])]
    threads = int(
        re.search(
            r"rule mesh_convert:.*?threads: (\d+)", (REPOSITORY / "workflow/rules/mesh.smk").read_text(), re.DOTALL
        )[1]
    )
    with chdir(lab.folder):
        plan = lab.plans()["flow"]
        cost = plan.cost(next(stage for stage in plan.stages if stage.label == "convert-train"), threads)
    assert threads > 2
    assert (job["NumCPUs"], job["MinMemoryNode"]) == (str(threads), f"{cost.mem_mb}M")
    assert job["TimeLimit"] == f"00:{cost.minutes:02}:00"

    assert lab.rerun(*SLURM) == set()
    assert len(jobs_of(lab)) == len(jobs)
    lab.change("sea", patch=4)
    assert lab.rerun(*SLURM) == INDEXES
    assert len(jobs_of(lab)) == len(jobs) + 3
    lab.assert_fresh()


def test_every_kind_builds_through_the_generic_profile(unbuilt_lab):
    lab = unbuilt_lab
    lab.change("flow", splits=["valid", "test"])
    lab.change("sea", splits={"train": [2000, 2001]})
    lab.rerun(*GENERIC)
    lab.assert_fresh()
    assert [job["JobState"] for job in jobs_of(lab)].count("COMPLETED") >= 7


def test_a_cancelled_job_is_retried_with_more_memory_and_leaves_nothing_partial(unbuilt_lab):
    lab = unbuilt_lab
    lab.keep_only("files")
    lab.inject("hold", lab.folder / "never")
    run = lab.start(*SLURM)
    wait_for((lab.folder / "faults" / "archive_pack").exists)
    for step in ("select_version", "publish_version"):
        (lab.folder / "faults" / step).mkdir()
    subprocess.check_call(["scancel", jobs_of(lab)[0]["JobId"]])
    assert run.wait(180) == 0, (lab.folder / "run.log").read_text()

    first, second = jobs_of(lab)
    assert (first["JobState"], second["JobState"]) == ("CANCELLED", "COMPLETED")
    assert int(second["MinMemoryNode"].rstrip("M")) == 2 * int(first["MinMemoryNode"].rstrip("M"))
    assert not list(lab.results.glob(".store/*/*.partial"))
    lab.assert_fresh()


def test_a_config_edited_while_a_job_is_queued_labels_nothing_wrongly(unbuilt_lab):
    lab = unbuilt_lab
    lab.keep_only("files")
    with jobs_held_in_the_queue():
        run = lab.start(*SLURM, "--retries", "0")
        wait_for(lambda: jobs_of(lab))
        lab.change("files", exclude=["*.json"])
    assert run.wait(180) != 0
    assert "files: the config or the source changed after this job was planned" in (lab.folder / "run.log").read_text()
    assert lab.records() == {}
    assert lab.published() == {}
