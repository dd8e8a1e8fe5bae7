"""How a live reader keeps `datakiln clean` from removing the version that it opened.

It holds a shared lock on the record of that version's entry. The lock ends with the last process that has it.
"""

import fcntl
import json
import os
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from datakiln.core.locations import PUBLISHED, RECORD, STORE


class Hold:
    """A lock on one entry's record, which lasts as long as this object. An unpickled copy takes it again."""

    def __init__(self, record: Path) -> None:
        self._record = record
        with suppress(OSError):  # The entry is gone, or the file system has no locks.
            descriptor = os.open(record, os.O_RDONLY)
            weakref.finalize(self, os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)

    def __reduce__(self) -> tuple[Any, ...]:
        return Hold, (self._record,)


def hold_published(path: Path) -> Hold | None:
    """Hold the entry behind a published file, if it has a store."""
    results = path.resolve().parent
    store = results.parent / STORE / results.name
    try:
        link = json.loads((store / PUBLISHED).read_bytes())["links"][path.name]
    except (OSError, ValueError, KeyError):
        return None
    return Hold(store / link.partition("/")[0] / RECORD)


def is_held(record: Path) -> bool:
    """Tell whether a live reader holds the entry that has this record."""
    try:
        with record.open("r+b") as file:  # NFS grants an exclusive lock only on a file that is open for writing.
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
