"""From the coordinates that occur to an axis: jitter snapped, gaps filled, slips named."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.core.wording import counted
from datakiln.grid.align.axes import SNAP
from datakiln.grid.format import MAX_AXIS

BINS_PER_DEGREE = 2**17
MOST_BINS = 40 * MAX_AXIS
# Of the spacing: enough for coordinates that were rounded to two decimals, and for a Gaussian grid.
OFF_SPACING = 0.02
RARE = 20

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Tally:
    """Ascending values, and the rows that have each. Values far closer than `SNAP` count as the lowest of them."""

    values: Floats
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, values: NDArray[Any]) -> Self:
        distinct, counts = np.unique(values, return_counts=True)
        return cls(distinct.astype(np.float64), counts)

    @classmethod
    def merged(cls, tallies: Sequence[Self]) -> Self:
        values = np.concatenate([np.empty(0), *(each.values for each in tallies)])
        counts = np.concatenate([np.empty(0, np.int64), *(each.counts for each in tallies)])
        order = np.argsort(values)
        starts = np.flatnonzero(np.diff(np.rint(values[order] * BINS_PER_DEGREE), prepend=-np.inf))
        if len(starts) > MOST_BINS:
            raise not_on_a_grid(f"they have over {MOST_BINS:,} different coordinates")
        return cls(values[order][starts], np.add.reduceat(counts[order], starts) if len(starts) else counts)

    def from_zero(self) -> Self:
        """Longitudes in 0..360."""
        return self.merged([type(self)(np.where(self.values < -SNAP, self.values + 360, self.values), self.counts)])

    def snapped(self) -> Self:
        """Each run of values within `SNAP` of one another, as the commonest of them."""
        starts = np.flatnonzero(np.diff(self.values, prepend=-np.inf) > SNAP)
        if (np.maximum.reduceat(self.values, starts) - self.values[starts]).max() > 4 * SNAP:
            raise not_on_a_grid(f"their coordinates run on in steps below {SNAP:g}")
        runs = np.searchsorted(starts, np.arange(len(self.values)), "right")
        commonest = np.lexsort((-self.counts, runs))[starts]
        return type(self)(self.values[commonest], np.add.reduceat(self.counts, starts))


def not_on_a_grid(evidence: str) -> DataError:
    return DataError(f"the points are not on a grid: {evidence}.\nBin them into cells of latitude and longitude first.")


def spacing_of(values: Floats) -> float | None:
    """The one spacing that all steps are multiples of, if there is one."""
    if len(values) < 2:
        return None
    steps = np.diff(values)
    spacing = float(steps[steps < 1.5 * steps.min()].mean())
    spacing = float(steps.sum() / np.rint(steps / spacing).sum())
    return spacing if is_multiple(steps, spacing).all() else None


def is_multiple(distances: Floats, spacing: float) -> NDArray[np.bool_]:
    return np.abs(distances - np.rint(distances / spacing) * spacing) <= max(OFF_SPACING * spacing, SNAP)


def completed(role: str, values: Floats) -> Floats:
    """With the parallels or meridians that are absent between its ends."""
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
    """A value that few rows have, and that does not fit among the others, would silently reshape the grid."""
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
