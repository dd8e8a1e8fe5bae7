"""The generic profile's commands, against stand-ins that answer as each scheduler does. Needs no cluster."""

import os
import shlex
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.cluster.generic_profile import commands_for
from tests.project import REPOSITORY


@pytest.fixture
def stand_in(tmp_path):
    """Returns a function that makes a command. It answers by its arguments, given as a shell pattern."""

    def make(name, answers):
        cases = "".join(
            f"{pattern}) printf %s {shlex.quote(text)} >&{2 if status else 1}; exit {status};;\n"
            for pattern, (status, text) in answers.items()
        )
        record = f'printf "%s\\n" "$@" > {shlex.quote(str(tmp_path / name))}.arguments'
        (tmp_path / name).write_text(f'#!/bin/sh\n{record}\ncase "$*" in\n{cases}esac\nexit 99\n')
        (tmp_path / name).chmod(0o755)

    return make


def run(command, tmp_path, path=os.defpath):
    """Run a command as the executor does: through a shell, in the working folder."""
    (tmp_path / "python3").unlink(missing_ok=True)
    (tmp_path / "python3").symlink_to(sys.executable)
    environment = {"PATH": f"{tmp_path}:{path}"}
    return subprocess.run(command, shell=True, cwd=REPOSITORY, env=environment, capture_output=True, text=True)


def submit(scheduler, tmp_path):
    resources = SimpleNamespace(mem_mb=1000, runtime=90)
    return run(commands_for(scheduler)["submit"].format(threads=3, resources=resources) + ' "a job.sh"', tmp_path)


@pytest.mark.parametrize(
    ("scheduler", "name", "answer", "job", "asked"),
    [
        ("pbs", "qsub", "17.server\n", "17.server", ["select=1:ncpus=3:mem=1000mb", "walltime=90:00"]),
        ("sge", "qsub", "17\n", "17", ["-terse", "3", "mem_free=334M,h_rt=5400"]),
        (
            "lsf",
            "bsub",
            "Job <17> is submitted to default queue <normal2>.\n",
            "17",
            ["3", "span[hosts=1] rusage[mem=1000MB/job]", "1000MB", "90"],
        ),
    ],
)
def test_submitting_asks_for_the_resources_and_prints_the_id(stand_in, tmp_path, scheduler, name, answer, job, asked):
    stand_in(name, {"*": (0, answer)})
    assert submit(scheduler, tmp_path).stdout == f"{job}\n"
    arguments = (tmp_path / f"{name}.arguments").read_text().splitlines()
    assert ([each for each in arguments if each in asked], arguments[-1]) == (asked, "a job.sh")
    stand_in(name, {"*": (1, "Job not submitted.\n")})
    assert submit(scheduler, tmp_path).returncode != 0


def pbs_job(*attributes):
    return 0, "".join(["Job Id: 17.server\n", *(f"    {each}\n" for each in ("Job_Name = snakejob", *attributes))])


def pbs_history(*attributes):
    finished = "qstat: 17.server Job has finished, use -x or -H to obtain historical job information\n"
    return {"-x*": pbs_job("job_state = F", *attributes), "*": (35, finished)}


def sge_queue(**states):
    rows = (f"  {job[1:]} 0.55500 snakejob.s ada {state} 01/02/2025 10:00:00 1\n" for job, state in states.items())
    return {"*": (0, "job-ID prior name user state submit/start at queue slots\n-------\n" + "".join(rows))}


@pytest.mark.parametrize(
    ("scheduler", "name", "answers", "expected"),
    [
        ("pbs", "qstat", {"-f*": pbs_job("job_state = Q")}, "running"),
        ("pbs", "qstat", {"-f*": pbs_job("job_state = E", "Exit_status = 0")}, "running"),
        ("pbs", "qstat", pbs_history("Exit_status = 0"), "success"),
        ("pbs", "qstat", pbs_history("Exit_status = 271"), "failed"),
        ("pbs", "qstat", pbs_history(), "failed"),
        ("pbs", "qstat", {"-f*": (153, "qstat: Unknown Job Id 17.server\n")}, "success"),
        ("pbs", "qstat", {"*": (1, "qstat: cannot connect to server (errno=111)\n")}, "running"),
        ("sge", "qstat", sge_queue(j170="Eqw", j17="qw"), "running"),
        ("sge", "qstat", sge_queue(j17="Eqw"), "failed"),
        ("sge", "qstat", sge_queue(j170="r"), "success"),
        ("sge", "qstat", {"*": (1, "error: commlib error: got select error (Connection refused)\n")}, "running"),
        ("lsf", "bjobs", {"*17": (0, "SSUSP\n")}, "running"),
        ("lsf", "bjobs", {"*17": (0, "DONE\n")}, "success"),
        ("lsf", "bjobs", {"*17": (0, "EXIT\n")}, "failed"),
        ("lsf", "bjobs", {"*17": (255, "Job <17> is not found\n")}, "success"),
        ("lsf", "bjobs", {"*": (255, "LSF is down. Please wait ...\n")}, "running"),
        ("slurm", "squeue", {"*17": (0, "TIMEOUT\n")}, "failed"),
        ("slurm", "squeue", {"*17": (1, "slurm_load_jobs error: Invalid job id specified\n")}, "success"),
        ("slurm", "squeue", {"*": (1, "slurm_load_jobs error: Unable to contact slurm controller\n")}, "running"),
    ],
)
def test_the_status_of_a_job(stand_in, tmp_path, scheduler, name, answers, expected):
    """A job that the scheduler has forgotten is a "success", upon which Snakemake judges it by its output."""
    stand_in(name, answers)
    stand_in("qdel", {"*": (0, "")})
    done = run(f"{commands_for(scheduler)['status']} '17'", tmp_path)
    assert (done.returncode, done.stdout) == (0, f"{expected}\n")
    assert (tmp_path / "qdel.arguments").exists() == ((scheduler, expected) == ("sge", "failed"))


def test_the_wrong_scheduler_is_an_error_and_no_endless_wait(tmp_path):
    done = run(f"{commands_for('lsf')['status']} '17'", tmp_path, path=tmp_path)
    assert (done.returncode, "`bjobs` was not found" in done.stderr) == (1, True)
