"""A working folder whose owner, `nobody`, submits to the Slurm that with_slurm.sh provides."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.lab import Lab, wait_for
from tests.project import REPOSITORY

SLURM = ["--profile", "profiles/slurm", "--latency-wait", "5"]
SLURM += ["--slurm-init-seconds-before-status-checks", "2", "--seconds-between-status-checks", "2"]


class ClusterLab(Lab):
    def __init__(self, folder):
        super().__init__(folder)
        shutil.copytree(REPOSITORY / "profiles", folder / "profiles")  # As `datakiln init` does.
        self.held = folder / "held"
        self.held.mkdir()
        self.env = {"PATH": os.defpath, "HOME": str(folder), "USER": "nobody", "LANG": "C.UTF-8"}

    def snakemake_command(self, *arguments):
        subprocess.run(["chown", "-R", "nobody:nogroup", self.folder], check=True)
        as_nobody = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        return [*as_nobody, *super().snakemake_command(*arguments)]

    def finish(self, run):
        """Wait for a run that `start` began, which must succeed."""
        assert run.wait(400) == 0, (self.folder / "run.log").read_text()

    def jobs(self):
        """Slurm's own records of the jobs that were submitted from this folder, oldest first."""
        lines = subprocess.check_output(["scontrol", "--oneliner", "show", "jobs"], text=True).splitlines()
        jobs = [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in lines]
        return sorted(
            (job for job in jobs if job.get("WorkDir") == str(self.folder)), key=lambda job: int(job["JobId"])
        )

    def hold(self, rule):
        """From now on, the jobs of this rule stop as they begin to write, until `release` is called."""
        self.env |= {"PYTHONPATH": str(Path(__file__).with_name("holding")), "HELD_RULE": rule}

    def wait_until_held(self, count, run):
        """Return the id of the job that is held on each node, once `count` nodes hold one."""

        def held_jobs():
            assert run.poll() is None, (self.folder / "run.log").read_text()
            jobs = {node.name: node.read_text() for node in self.held.iterdir()}
            return len(jobs) == count and all(jobs.values()) and jobs

        return wait_for(held_jobs, seconds=300)

    def release(self):
        (self.held / "released").touch()
