"""Which records count in which time step, and for how much."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.format import Aggregation
from datakiln.grid.format import MAX_STEPS
from datakiln.grid.timeline import DAY, Integers, Timeline

# A bound within this share of a record's or a step's length from the step's edge, such as 23:59:59, is on that edge.
BOUND_TOLERANCE = 0.01


@dataclass(frozen=True, eq=False)
class Intervals:
    """When some records are, in seconds as `Timeline` counts them. They are in the order of `middle`."""

    middle: Integers
    """The middle of each record's bounds, or its timestamp if the records have none."""
    bounds: Integers | None
    """(record, 2): where each starts and ends."""

    def __len__(self) -> int:
        return len(self.middle)

    def taken(self, chosen: NDArray[np.intp] | NDArray[np.bool_]) -> Self:
        return type(self)(self.middle[chosen], None if self.bounds is None else self.bounds[chosen])

    @property
    def spacing(self) -> float | None:
        """The median time from one record to the next, or None if there is only one time."""
        gaps = np.diff(self.middle)
        return float(np.median(gaps[gaps > 0])) if gaps.any() else None


@dataclass(frozen=True, eq=False)
class Assignment:
    """Pairs of a step and a record that counts in it, in the order of the steps."""

    steps: Integers
    records: NDArray[np.intp]
    """Positions in the `Intervals`."""
    weights: NDArray[np.float64]
    """For a mean, the days that the record covers of the step; for a sum, the share of the record that is in it."""

    def taken(self, chosen: NDArray[np.intp] | NDArray[np.bool_]) -> Self:
        return type(self)(self.steps[chosen], self.records[chosen], self.weights[chosen])


def by_middle(times: Intervals, timeline: Timeline) -> Assignment:
    """Put each record in the step that holds its middle. A step may get several."""
    return Assignment(timeline.steps_at(times.middle), np.arange(len(times)), np.ones(len(times)))


def by_middle_and_span(times: Intervals, timeline: Timeline) -> Assignment:
    """Put each record in the step of its middle. A step that gets none takes the nearest that spans all of it."""
    own = by_middle(times, timeline)
    if times.bounds is None:
        return own
    steps, records, start, end = _overlaps(times.bounds, timeline)
    spanned = (start == timeline.starts(steps)) & (end == timeline.starts(steps + 1)) & ~np.isin(steps, own.steps)
    steps, records, centres = steps[spanned], records[spanned], (start + end)[spanned] // 2
    nearest_first = np.lexsort((np.abs(times.middle[records] - centres), steps))
    chosen = nearest_first[np.unique(steps[nearest_first], return_index=True)[1]]
    steps, records = np.concatenate([own.steps, steps[chosen]]), np.concatenate([own.records, records[chosen]])
    return Assignment(steps, records, np.ones(len(steps))).taken(np.argsort(steps, kind="stable"))


def aggregated(
    times: Intervals, timeline: Timeline, method: Aggregation, spacing: float | None
) -> tuple[Assignment, Integers, NDArray[np.float64]]:
    """Return the assignment, the steps that have any record, and the share of each of those that records cover.

    Records without bounds are taken to come every `spacing` seconds. With `first`, a step is assigned only the record
    at its start, and has a share of 0 if that is absent.
    """
    if times.bounds is None:
        pairs = by_middle(times, timeline)
        held, first = np.unique(pairs.steps, return_index=True)
        distinct = np.add.reduceat(np.diff(times.middle, prepend=-1) > 0, first, dtype=np.int64)
        coverage = np.minimum(1, distinct / _expected_records(held, timeline, spacing))
        at_start = times.middle[first] - timeline.starts(held) < _shortest_gap(spacing) * (1 - BOUND_TOLERANCE)
    else:
        steps, records, start, end = _overlaps(times.bounds, timeline)
        weights = (end - start) / (_snapped_lengths(records, end - start) if method == "sum" else DAY)
        pairs = Assignment(steps, records, weights)
        held, first = np.unique(steps, return_index=True)
        # Records may overlap each other, so each counts only from where those before it have reached.
        reached = np.concatenate([start[:1], np.maximum.accumulate(end)[:-1]])
        covered = np.add.reduceat((end - np.maximum(start, reached)).clip(min=0), first)
        coverage = covered / (timeline.starts(held + 1) - timeline.starts(held))
        at_start = start[first] == timeline.starts(held)
    if method == "first":
        pairs = Assignment(held, pairs.records[first], np.ones(len(held))).taken(at_start)
        coverage = np.where(at_start, coverage, 0)
    return pairs, held, coverage


def _overlaps(bounds: Integers, timeline: Timeline) -> tuple[Integers, NDArray[np.intp], Integers, Integers]:
    """Return each pair of a step and a record that overlap, and where the overlap starts and ends, in that order."""
    start, end = _snapped(bounds, timeline).T
    first = timeline.steps_at(start)
    counts = timeline.steps_at(end - 1) - first + 1
    if counts.max() > MAX_STEPS:
        raise DataError(
            f"the time bounds of one record span {counts.max():,} steps.\n"
            "Correct them, or set `time: static` if the record holds for all time."
        )
    records = np.repeat(np.arange(len(bounds)), counts)
    steps = first[records] + np.arange(len(records)) - np.repeat(np.cumsum(counts) - counts, counts)
    start, end = (
        np.maximum(start[records], timeline.starts(steps)),
        np.minimum(end[records], timeline.starts(steps + 1)),
    )
    order = np.lexsort((start, steps))
    return steps[order], records[order], start[order], end[order]


def _snapped(bounds: Integers, timeline: Timeline) -> Integers:
    """Return the bounds with each end on the next record's start, and each on a step's edge, that it is near."""
    start, end = bounds.T
    following = np.append(start[1:], end[-1])
    bounds = np.stack([start, np.where(abs(following - end) <= BOUND_TOLERANCE * (end - start), following, end)], 1)
    steps = timeline.steps_at(bounds)
    before, after = timeline.starts(steps), timeline.starts(steps + 1)
    tolerance = BOUND_TOLERANCE * np.minimum(np.diff(bounds), after - before)
    return np.where(bounds - before <= tolerance, before, np.where(after - bounds <= tolerance, after, bounds))


def _snapped_lengths(records: NDArray[np.intp], overlaps: Integers) -> NDArray[np.float64]:
    """Return, for each pair, the whole length of its record, so that a record's shares add up to 1."""
    return np.bincount(records, overlaps).astype(np.float64)[records]


def _expected_records(steps: Integers, timeline: Timeline, spacing: float | None) -> NDArray[np.float64]:
    """Return how many records each step is sure to hold if none is absent."""
    lengths = timeline.starts(steps + 1) - timeline.starts(steps)
    if spacing is None:
        return np.ones(len(steps))
    if 28 * DAY <= spacing <= 31 * DAY:  # Months differ in length, and a year has twelve of them all the same.
        return np.maximum(1, np.rint(lengths / (30.44 * DAY)))
    return np.maximum(1, np.floor(lengths / spacing * (1 + BOUND_TOLERANCE / 100) + BOUND_TOLERANCE))


def _shortest_gap(spacing: float | None) -> float:
    """Return the time after a step's start by which its second record may come."""
    if spacing is None:
        return np.inf
    return 31 * DAY if 28 * DAY <= spacing <= 31 * DAY else spacing
