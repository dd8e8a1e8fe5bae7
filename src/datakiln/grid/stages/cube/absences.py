"""What the tables lack within the steps of a cube, and the units that they state."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import warn
from datakiln.grid.names import folded
from datakiln.grid.tables.table import TableFile
from datakiln.grid.stages.scan.grid import GridTable
from datakiln.grid.timeline import steps_text


def gaps_of(grid: GridTable, steps: range, channels: Sequence[str], split: str) -> NDArray[np.bool_]:
    """Return which steps have no row at all. Warn of those, and of other steps that no file has a channel for."""

    def lacking_in(parts: Iterable[TableFile]) -> NDArray[np.bool_]:
        return ~np.isin(steps, [step for part in parts for step in grid.contents[part].steps])

    def listed(chosen: NDArray[np.bool_]) -> str:
        return steps_text(grid.timeline, steps.start + np.flatnonzero(chosen))

    if (gaps := lacking_in(grid.contents)).any():
        warn(f"{split}: the source has no rows for {listed(gaps)}. No indexed window touches them.")
    for channel in channels:
        if (holders := grid.table.holders(channel)) and (lacking := lacking_in(holders) & ~gaps).any():
            warn(f"{split}: no file has `{channel}` for {listed(lacking)}. It is missing there.")
    return gaps


def unit_of(grid: GridTable, channel: str) -> str:
    """Return the unit that the files state for a channel, or an empty text if they state none, or several.

    Several get a warning, and not an error, since `K` and `kelvin` are one unit.
    """
    stated: dict[str, tuple[str, TableFile]] = {}
    for part, name in grid.table.holders(channel).items():
        if unit := part.columns.unit(name):
            stated.setdefault(folded(unit), (unit, part))
    if len(stated) > 1:
        first, second, *_ = (f"{unit:.40} in {part.source.name}" for unit, part in stated.values())
        warn(f"the unit of `{channel}` is {first} and {second}. Nothing is converted.")
    return next(iter(stated.values()))[0] if len(stated) == 1 else ""
