"""Taking a period's blocks from an earlier job of the same part, so that a new month costs a month and not its year."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import xxhash

from datakiln.core.errors import collected_warnings, warn
from datakiln.grid.stages.load.options import Schedule, SourceRecipe, file_states

LinkEarlier = Callable[[Sequence[str]], bool]
"""Links the files of these names into the job's folder if one earlier job made them all, and says whether it did."""


class PeriodReuse:
    """Leaves a note beside each period's blocks, named by a hash of all that they were made from.

    The note holds the warnings that loading gave, which are raised again when the blocks are taken over.
    """

    def __init__(self, paths: Sequence[Path], recipe: SourceRecipe, out: Path, link_earlier: LinkEarlier) -> None:
        self._out, self._link_earlier = out, link_earlier
        self._recipe_text = ascii(recipe)
        self._identity_of = cache(partial(_identity_of, paths))

    def link_or_load(self, schedules: Sequence[Schedule], load: Callable[[], None]) -> None:
        """Link the blocks of one period's schedules if nothing behind them has changed, and else call `load`."""
        period = schedules[0].period
        note = self._out / f"loaded-{self._hash_of(schedules)}.json"
        blocks = [
            f"{period}.{number}.{end}" for each in schedules for number in each.channels for end in ("npy", "json")
        ]
        if not self._link_earlier([note.name, f"{period}.findings", *blocks]):
            with collected_warnings() as raised:
                load()
            note.write_text(json.dumps(sorted(raised)), encoding="ascii")
        for message in json.loads(note.read_bytes()):
            warn(message)

    def _hash_of(self, schedules: Sequence[Schedule]) -> str:
        """A schedule numbers its files within the part, and a new file shifts those numbers, so they are left out."""
        made_from = [
            (replace(schedule, files=()), [list(map(self._identity_of, numbers)) for numbers in schedule.files])
            for schedule in schedules
        ]
        return xxhash.xxh3_128_hexdigest(f"{self._recipe_text} {made_from!a}".encode())


def _identity_of(paths: Sequence[Path], number: int) -> str:
    """Return what changes when one of the files is rewritten, or when a look-alike takes its place."""
    path = os.path.realpath(paths[number])
    return xxhash.xxh3_128_hexdigest(ascii((path, os.stat(path).st_ino, list(file_states(path, "")))).encode())
