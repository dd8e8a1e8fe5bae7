"""Tells Snakemake's generic cluster executor how a job stands: `python3 status.py pbs|sge|lsf|slurm JOB_ID`.

It prints `running`, `success` or `failed`. Without it, Snakemake would wait for ever on a job that the scheduler
killed. It needs nothing but Python 3.6 or newer, as login nodes have.
"""

import re
import subprocess
import sys

RUNNING, SUCCESS, FAILED = "running", "success", "failed"
# For a job that has left the queue with no verdict. Snakemake looks for the job's output next, which appears whole or
# not at all, and takes the job for failed if it is still missing after `latency-wait`.
ENDED = SUCCESS

TIMEOUT_SECONDS = 60


class NoAnswerError(Exception):
    """The scheduler did not say, as while its server restarts. The job is taken to be running until it does."""


def ask(*command: str) -> "tuple[bool, str]":
    """Run a command of the scheduler. Return whether it succeeded, and all that it printed."""
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=TIMEOUT_SECONDS)
    except FileNotFoundError:
        sys.exit(f"`{command[0]}` was not found. Name your scheduler in the profile's `cluster-generic-status-cmd`.")
    except subprocess.TimeoutExpired as error:
        raise NoAnswerError(error) from None
    return done.returncode == 0, done.stdout.decode(errors="replace")


def pbs(job: str) -> str:
    _, text = ask("qstat", "-f", job)
    if "Job has finished" in text:  # Only a server that keeps a history says so, and the others refuse `-x`.
        _, text = ask("qstat", "-x", "-f", job)
    if "Unknown Job Id" in text:
        return ENDED
    attributes = dict(re.findall(r"^ +(job_state|exit_status) = (\S+)", text.lower(), re.MULTILINE))
    if "job_state" not in attributes:
        raise NoAnswerError(text)
    if attributes["job_state"] not in ("f", "c"):  # "Finished" in PBS Professional, and "completed" in Torque.
        return RUNNING
    return SUCCESS if attributes.get("exit_status") == "0" else FAILED


def sge(job: str) -> str:
    succeeded, text = ask("qstat")
    if not succeeded:
        raise NoAnswerError(text)
    # The columns are the job's id, priority, name, owner and state.
    states = [row[4] for row in map(str.split, text.splitlines()) if len(row) > 4 and row[0] == job]
    if not states:
        return ENDED  # `qacct` has the verdict, but gets it late, and reads the whole cluster's history for each job.
    if "E" in states[0]:  # The job could not start, and would stay in the queue.
        ask("qdel", job)
        return FAILED
    return RUNNING


def lsf(job: str) -> str:
    _, text = ask("bjobs", "-noheader", "-o", "stat", job)
    if "is not found" in text:
        return ENDED
    states = re.findall(r"^\s*([A-Z]+)\s*$", text, re.MULTILINE)
    if not states:
        raise NoAnswerError(text)
    return {"DONE": SUCCESS, "EXIT": FAILED, "ZOMBI": FAILED}.get(states[0], RUNNING)


def slurm(job: str) -> str:
    succeeded, text = ask("squeue", "--noheader", "--states=all", "--format=%T", "--jobs", job.partition(";")[0])
    if "Invalid job id" in text or (succeeded and not text.strip()):
        return ENDED
    if not succeeded:
        raise NoAnswerError(text)
    state = text.split()[-1]
    if state in ("BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"):
        return FAILED
    return SUCCESS if state == "COMPLETED" else RUNNING


SCHEDULERS = {"pbs": pbs, "sge": sge, "lsf": lsf, "slurm": slurm}

if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in SCHEDULERS:
        sys.exit(__doc__)
    try:
        print(SCHEDULERS[sys.argv[1]](sys.argv[2]))
    except NoAnswerError as error:
        print(f"No status for job {sys.argv[2]} yet: {str(error).strip()}", file=sys.stderr)
        print(RUNNING)
