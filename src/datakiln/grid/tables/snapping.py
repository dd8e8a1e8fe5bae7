"""Making an axis of the coordinates that occur: jitter is snapped, gaps are filled, and mistyped values are named."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.core.wording import counted
from datakiln.grid.align.axes import SNAP
from datakiln.grid.format import MAX_AXIS

BINS_PER_DEGREE = 2**17
"""Coordinates are counted in bins far narrower than `SNAP`, so that jitter does not make a tally grow with the rows."""
MAX_BINS = 40 * MAX_AXIS
OFF_SPACING = 0.02
"""The share of the spacing by which a coordinate may be off: enough for two decimals, and for a Gaussian grid."""
RARE = 20
"""A coordinate is rare if the median one has this many times as many rows."""
LEAST_FILLED = 0.02
"""Of the cells that its coordinates span, a grid fills at least this share at some time. Scattered points fill less."""

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Tally:
    """The distinct values of a coordinate, ascending, and the number of rows that have each.

    Values far closer than `SNAP` count as the lowest of them.
    """

    values: Floats
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, values: NDArray[Any]) -> Self:
        """Count the values of one batch of rows."""
        few, weights = _without_repeats(values)
        if weights is None:
            distinct, counts = np.unique(values, return_counts=True)
        else:
            distinct, positions = np.unique(few, return_inverse=True)
            counts = np.bincount(positions, weights).astype(np.int64)
        return cls(distinct.astype(np.float64), counts)

    @classmethod
    def merged(cls, tallies: Sequence[Self], limit: int = MAX_BINS) -> Self:
        """Add up tallies. More than `limit` distinct values are refused, since no grid has so many."""
        values = np.concatenate([np.empty(0), *(each.values for each in tallies)])
        counts = np.concatenate([np.empty(0, np.int64), *(each.counts for each in tallies)])
        order = np.argsort(values)
        starts = np.flatnonzero(np.diff(np.rint(values[order] * BINS_PER_DEGREE), prepend=-np.inf))
        if len(starts) > limit:
            raise not_on_a_grid(f"they have over {limit:,} different coordinates")
        return cls(values[order][starts], np.add.reduceat(counts[order], starts) if len(starts) else counts)

    def from_zero(self) -> Self:
        """Return the tally with 360 added to negative longitudes."""
        return self.merged([type(self)(np.where(self.values < -SNAP, self.values + 360, self.values), self.counts)])

    def wrapped(self, west: float) -> Self:
        """Return the tally with every longitude brought into the 360 degrees that begin at `west`."""
        turns = np.floor((self.values - west + SNAP) / 360)
        return self.merged([type(self)(self.values - 360 * turns, self.counts)])

    def snapped(self) -> Self:
        """Return the tally with each run of values within `SNAP` of one another counted as the commonest of them."""
        starts = np.flatnonzero(np.diff(self.values, prepend=-np.inf) > SNAP)
        if (np.maximum.reduceat(self.values, starts) - self.values[starts]).max() > 4 * SNAP:
            raise not_on_a_grid(f"their coordinates run on in steps below {SNAP:g}")
        runs = np.searchsorted(starts, np.arange(len(self.values)), "right")
        commonest = np.lexsort((-self.counts, runs))[starts]
        return type(self)(self.values[commonest], np.add.reduceat(self.counts, starts))


def _without_repeats(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp] | None]:
    """Return far fewer values, and how many each stands for, where they come in runs or in a cycle; else None for that.

    The coordinates of a sorted table do, and counting them so takes a twentieth of the time that sorting them takes.
    """
    if len(values) < 2:
        return values, None
    changes = values[1:] != values[:-1]
    if np.count_nonzero(changes) < len(values) // 8:
        starts = np.concatenate([[0], np.flatnonzero(changes) + 1])
        return values[starts], np.diff(starts, append=len(values))
    period = int(np.argmax(values[1:] == values[0])) + 1
    if not np.array_equal(values[period:], values[:-period]):
        return values, None
    cycles, rest = divmod(len(values), period)
    return values[:period], cycles + (np.arange(period) < rest)


class NotOnAGridError(DataError):
    """A table's rows are scattered points, which are read only with `points: true`."""


def not_on_a_grid(evidence: str) -> NotOnAGridError:
    return NotOnAGridError(
        f"the points are not on a grid: {evidence}.\n"
        "To average them in cells, list the file under `sources` with `points: true`, and set `grid`, "
        "such as `{resolution: 1}`."
    )


def check_fills_grid(shape: tuple[int, int], rows: NDArray[np.int64], cells: Iterable[NDArray[np.int64]]) -> None:
    """Refuse scattered points. They too lie on the grid of all their latitudes and longitudes, but fill little of it.

    `shape` is that grid's, and `rows` the number of rows at each time. `cells` yields the rows' positions in a
    flattened map, and is read only if those numbers leave a doubt.
    """
    size = shape[0] * shape[1]
    needed = max(LEAST_FILLED * size, 2 * max(shape) if min(shape) > 4 else 0)
    if rows.max() >= max(needed, size / 4):
        return
    filled = np.empty(0, np.int64)
    for batch in cells if rows.sum() >= needed else ():
        filled = np.union1d(filled, batch)
        if len(filled) >= needed:
            return
    raise not_on_a_grid(
        f"{len(filled) or rows.sum():,} of them have {shape[0]:,} latitudes and {shape[1]:,} longitudes"
    )


def spacing_of(values: Floats) -> float | None:
    """Return the one spacing that all steps between ascending values are multiples of, if there is one."""
    if len(values) < 2:
        return None
    steps = np.diff(values)
    spacing = float(steps[steps < 1.5 * steps.min()].mean())
    spacing = float(steps.sum() / np.rint(steps / spacing).sum())
    return spacing if is_multiple(steps, spacing).all() else None


def is_multiple(distances: Floats, spacing: float) -> NDArray[np.bool_]:
    """Return which distances are whole multiples of the spacing, within `OFF_SPACING`."""
    return np.abs(distances - np.rint(distances / spacing) * spacing) <= max(OFF_SPACING * spacing, SNAP)


def completed(role: str, values: Floats) -> Floats:
    """Return the axis with the parallels or meridians that are absent between its ends. An uneven one is kept."""
    if (spacing := spacing_of(values)) is None:
        return values
    places = np.concatenate([[0], np.cumsum(np.rint(np.diff(values) / spacing))])
    if places[-1] >= MAX_AXIS:
        closest = int(np.argmin(np.diff(values)))
        raise DataError(
            f"the {role}s run from {values[0]:g} to {values[-1]:g}, and {values[closest]:g} and "
            f"{values[closest + 1]:g} are neighbours, which makes an axis longer than {MAX_AXIS:,}.\n"
            "Correct a mistyped one, or coarsen the grid."
        )
    return np.interp(np.arange(places[-1] + 1), places, values)


def check_for_slips(role: str, axis: Tally, steps: int) -> None:
    """Refuse a value that few rows have and that does not fit among the others, since it would reshape the grid.

    `steps` is the number of times in the table. A real parallel or meridian has a row at most of them.
    """
    rare = axis.counts * RARE <= np.median(axis.counts)
    if not rare.any():
        return
    usual = axis.values[~rare]
    spacing = spacing_of(usual)
    fleeting = axis.counts < steps / 2
    if spacing:
        below = usual[np.maximum(np.searchsorted(usual, axis.values) - 1, 0)]
        misfit = ~is_multiple(axis.values - below, spacing)
        gaps = np.diff(axis.values, prepend=-np.inf, append=np.inf)
        misfit |= fleeting & (np.minimum(gaps[1:], gaps[:-1]) > max(5 * spacing, np.ptp(usual) / 4))
    else:
        misfit = fleeting
    if role == "latitude" and np.abs(usual).max() <= 90:
        misfit |= np.abs(axis.values) > 90 + SNAP
    for slip in np.flatnonzero(rare & misfit):
        raise DataError(
            f"{role} {axis.values[slip]:g} is in only {counted(axis.counts[slip], 'row')}, and does not fit the others "
            f"({usual[0]:g} to {usual[-1]:g}{f', every {spacing:g}' if spacing else ''}).\nCorrect or remove it."
        )
