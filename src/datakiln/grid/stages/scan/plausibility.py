"""Checks that a table's coordinates make one grid, and the one that was meant."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError, prefixed, warn
from datakiln.core.wording import counted
from datakiln.grid.align.axes import SNAP, Axis
from datakiln.grid.sources.snapping import Tally, is_multiple, not_on_a_grid, spacing_of
from datakiln.grid.sources.tables.table import TableFile
from datakiln.grid.stages.scan.grid import GridTable
from datakiln.grid.timeline import Timeline

PLACES = ("latitude", "longitude")
# Of the cells that the coordinates span, a grid fills at least this share at some time. Scattered points fill less.
LEAST_FILLED = 0.02


def check_for_stray_years(times: Tally, timeline: Timeline) -> None:
    """A few rows, further from all others than those span."""
    usual = times.values[times.counts * 4 > np.median(times.counts)]
    reach = max(np.ptp(usual), len(timeline.period(2000, 2001)))
    for stray in np.flatnonzero((times.values < usual[0] - reach) | (times.values > usual[-1] + reach)):
        when, first, last = timeline.texts([times.values[stray], usual[0], usual[-1]])
        raise DataError(
            f"{when} is in only {counted(times.counts[stray], 'row')}, far from the others ({first} to {last}).\n"
            "Correct the year, or remove the row."
        )


def warn_of_a_cut_region(longitudes: NDArray[np.float64]) -> None:
    gaps = np.diff(longitudes)
    if len(gaps) > 1 and gaps.max() > 180:
        west, east = longitudes[np.argmax(gaps) :][:2]
        warn(
            f"there is no longitude between {west:g} and {east:g}, so the region lies at both ends of its axis. "
            f"To keep it in one piece, give longitudes as {'0 to 360' if longitudes[0] < 0 else '-180 to 180'}."
        )


def saved_axis(role: str, found: Tally, saved: Sequence[float]) -> Axis:
    axis = Axis(np.array(saved))
    if role == "longitude" and (found.values[0] < saved[0] - SNAP or found.values[-1] > saved[-1] + SNAP):
        axis = Axis(axis.values, wraps=True)
    # Meridians that the fit's source lacked were filled in, and lie only near their true place.
    reach = max(4 * SNAP, 0.02 * np.diff(axis.values).min()) if len(axis) > 1 else 4 * SNAP
    for off in found.values[np.abs(axis.values[axis.positions(found.values)] - axis.aligned(found.values)) > reach]:
        raise DataError(
            f"{role} {off:g} is off the axis of the saved normalizer ({axis.text()}).\n"
            "Regrid the new data to that grid, or cut it to that region."
        )
    return axis


def check_one_grid(tallies: dict[TableFile, dict[str, Tally]]) -> None:
    """A file that has a row for every cell shows its whole grid. One that lacks some need only fit into the other."""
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
            raise DataError(f"the files are on different grids: {'; '.join(grids)}.\nRegrid them to one.")


def _fits(axis: Axis, other: Axis, whole: bool) -> bool:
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
    """Scattered points, too, lie on the grid of all their latitudes and longitudes, but fill almost none of it."""
    sizes = len(grid.latitude), len(grid.longitude)
    needed = max(LEAST_FILLED * sizes[0] * sizes[1], 2 * max(sizes) if min(sizes) > 4 else 0)
    rows = [count for each in grid.contents.values() for count in each.rows]
    if max(rows) >= max(needed, sizes[0] * sizes[1] / 4):
        return
    points = np.empty(0, np.int64)
    for part in grid.contents if sum(rows) >= needed else ():
        for placed in grid.place(part, range(part.batches), grid.steps):
            points = np.union1d(points, placed.latitude * sizes[1] + placed.longitude)
            if len(points) >= needed:
                return
    raise not_on_a_grid(f"{len(points) or sum(rows):,} of them have {sizes[0]:,} latitudes and {sizes[1]:,} longitudes")
