"""Runs in every Python that has this folder on its path, and upsets datakiln's jobs while they write.

FAULT=kill    kills the whole run, the first time that each script gets half-way
FAULT=die     kills just that job
FAULT=touch   changes the file FAULT_FILE under the job
FAULT=hold    makes the job wait until FAULT_FILE exists
FAULT=nolink  makes hard links fail, as on a file system without them
"""

import errno
import os
import re
import signal
import sys
import time
from pathlib import Path

SCRIPT = Path(sys.orig_argv[1] if len(sys.orig_argv) > 1 else "")
if SCRIPT.name == "run_stage.py":
    SCRIPT = SCRIPT.with_name(re.match(r"\w+", Path(sys.orig_argv[2]).name)[0] + ".py")
FAULT, FILE = os.environ.get("FAULT"), Path(os.environ.get("FAULT_FILE", ""))
links = []


def is_half_way(event, arguments):
    if SCRIPT.name == "publish_version.py":
        links.extend([event] * (event == "os.link"))
        return event == "os.link" and len(links) == 2
    return event == "open" and ".partial" in str(arguments[0])


def upset(event, arguments):
    if FAULT == "nolink" and event == "os.link":
        raise OSError(errno.EPERM, "Operation not permitted")
    if not is_half_way(event, arguments):
        return
    marker = Path("faults") / SCRIPT.stem
    if FAULT == "nolink" or marker.exists():
        return
    marker.mkdir(parents=True)
    if FAULT == "kill":
        os.killpg(os.getsid(0), signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)
    if FAULT == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if FAULT == "touch":
        FILE.write_bytes(FILE.read_bytes())
    deadline = time.monotonic() + 120
    while FAULT == "hold" and not FILE.exists() and time.monotonic() < deadline:
        time.sleep(0.05)


if SCRIPT.parent.name == "scripts":
    sys.addaudithook(upset)
