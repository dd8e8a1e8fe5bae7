"""Checks that a table's coordinates make one grid, and the one that was meant."""

import numpy as np

from datakiln.core.errors import DataError, prefixed, warn
from datakiln.core.wording import counted
from datakiln.grid.align.axes import SNAP, Axis
from datakiln.grid.names import PLACES
from datakiln.grid.tables.snapping import Tally, check_fills_grid, is_multiple, spacing_of
from datakiln.grid.tables.table import TableFile
from datakiln.grid.stages.scan.grid import GridTable
from datakiln.grid.timeline import Timeline

FIRST_YEAR_OF_RECORDS = 1800
"""A few rows from long before the others may be real from this year on. Earlier ones are taken for mistyped."""


def check_for_stray_years(times: Tally, timeline: Timeline) -> None:
    """Look for a few rows that are further from all others than those span. Old ones may be real, and get a warning."""
    usual = times.values[times.counts * 4 > np.median(times.counts)]
    reach = max(np.ptp(usual), len(timeline.period(2000, 2001)))
    strays = np.flatnonzero((times.values < usual[0] - reach) | (times.values > usual[-1] + reach))
    could_be_real = (times.values < usual[0]) & (times.values >= timeline.period(FIRST_YEAR_OF_RECORDS, 9999).start)
    if len(strays):
        stray = strays[np.argmin(could_be_real[strays])]  # The first that is an error, if any is.
        when, first, last = timeline.texts([times.values[stray], usual[0], usual[-1]])
        problem = f"{when} is in only {counted(times.counts[stray], 'row')}, far from the others ({first} to {last})."
        if not could_be_real[stray]:
            raise DataError(
                f"{problem}\nCorrect the year, or remove the row. If it is right, list the file under `sources`."
            )
        warn(f"{problem} Such rows are kept: correct the year if it is mistyped.")


def check_one_grid(tallies: dict[TableFile, dict[str, Tally]]) -> None:
    """Refuse files on different grids.

    A file with a row for every cell shows its whole grid. One that lacks some need only fit into the largest.
    """
    if len(tallies) < 2:
        return
    axes, whole = {}, {}
    for part, each in tallies.items():
        with prefixed(part.source.path):
            axes[part] = [Axis(each[role].snapped().values) for role in PLACES]
        whole[part] = each["time"].counts.min() >= len(axes[part][0]) * len(axes[part][1])
    largest = max(axes, key=lambda part: len(axes[part][0]) * len(axes[part][1]))
    for part in axes:
        if not all(_fits(one, other, whole[part]) for one, other in zip(axes[part], axes[largest], strict=True)):
            grids = (
                f"{each.source.path} has latitudes {axes[each][0].text()}, longitudes {axes[each][1].text()}"
                for each in (largest, part)
            )
            raise DataError(
                f"the files are on different grids: {'; '.join(grids)}.\n"
                "List them as separate `sources`, and set `grid`, such as `{like: <source>}`."
            )


def _fits(axis: Axis, other: Axis, whole: bool) -> bool:
    """Say whether `axis` is `other`, or, unless it is known to be `whole`, could be a part of it."""
    spacing = spacing_of(other.values)
    among = np.abs(other.values[other.positions(axis.values)] - axis.values).max() <= max(
        4 * SNAP, 0.02 * (spacing or 0)
    )
    if whole:
        return bool(among) and len(axis) == len(other)
    if spacing is None or (own := spacing_of(axis.values)) is None:
        return bool(among)
    return abs(own / spacing - 1) < 0.02 and bool(is_multiple(axis.values - other.values[0], spacing).all())


def check_not_scattered(grid: GridTable) -> None:
    """Refuse rows that fill too little of the grid of all their latitudes and longitudes."""
    rows = np.array([count for each in grid.contents.values() for count in each.rows])
    placed = (each for part in grid.contents for each in grid.place(part, range(part.batches), grid.steps))
    cells = (each.latitude * len(grid.longitude) + each.longitude for each in placed)
    check_fills_grid((len(grid.latitude), len(grid.longitude)), rows, cells)
