"""Runs in every Python that has this folder on its path, and holds the jobs of one rule as they begin to write.

A job of the rule HELD_RULE writes its id to held/<its node>, and waits until the file held/released exists.
"""

import os
import sys
import time
from pathlib import Path

HELD = Path("held")


def hold(event, arguments):
    if event == "open" and ".partial" in str(arguments[0]) and not (HELD / "released").exists():
        (HELD / os.environ["SLURMD_NODENAME"]).write_text(os.environ["SLURM_JOB_ID"])
        deadline = time.monotonic() + 300
        while not (HELD / "released").exists() and time.monotonic() < deadline:
            time.sleep(0.1)


# A stage's command is `python run_stage.py <job file>`, and that file's name begins with the rule's.
if any(Path(argument).name.startswith(os.environ["HELD_RULE"]) for argument in sys.orig_argv[2:3]):
    sys.addaudithook(hold)
