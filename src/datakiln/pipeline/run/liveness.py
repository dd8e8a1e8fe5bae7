"""Signs of life, by which `datakiln clean` sees the runs and jobs that use the store, wherever they were started.

A sign is a file that its process keeps locked and touches now and then. On the same machine the lock tells at once
whether the process lives. From another machine, or on a file system without locks, the file's age does.
"""

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from datakiln.pipeline.store.datasets import DatasetStore

TOUCH_SECONDS = 30
# Leaves room for clocks that differ, and for a job that is stuck on a slow disk.
SILENT_MINUTES = 10


@contextmanager
def showing_life(store: DatasetStore) -> Iterator[None]:
    """Keep a sign of life in the dataset's part of the store."""
    store.folder.mkdir(parents=True, exist_ok=True)
    sign, ended = store.folder.absolute() / f"{os.uname().nodename}.{os.urandom(4).hex()}.alive", threading.Event()

    def keep_touching() -> None:
        while not ended.wait(TOUCH_SECONDS):
            with suppress(OSError):
                os.utime(sign)

    with sign.open("wb", buffering=0) as file:
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(b"locked")
        threading.Thread(target=keep_touching, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            sign.unlink(missing_ok=True)


def is_in_use(store: DatasetStore) -> bool:
    """Tell whether a live run or job is working on the dataset."""
    return any(map(_is_alive, store.folder.glob("*.alive")))


def _is_alive(sign: Path) -> bool:
    try:
        with sign.open("rb") as file:
            if sign.name.rsplit(".", 2)[0] == os.uname().nodename and file.read():
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return False
            return time.time() - os.fstat(file.fileno()).st_mtime < 60 * SILENT_MINUTES
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
