"""Schedules: which record of which file counts in which time step, and for how much."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.format import MAX_STEPS, Aggregation
from datakiln.grid.timeline import DAY, Integers, Timeline

BOUND_TOLERANCE = 0.01
"""A bound so near a step's edge, as a share of the record's or step's length, is on it. 23:59:59 is one."""

ROW = np.dtype(
    [
        ("step", "<i8"),
        ("moment", "<i8"),  # The rows of one step and moment are combined by the channel's expression.
        ("variable", "<i4"),  # A position among the channel's variables.
        ("rank", "<i4"),  # Where files overlap, the order in which their records are tried.
        ("weight", "<f8"),  # For a mean, the days that it covers of the step; for a sum, its share in the step.
        ("file", "<i4"),
        ("record", "<i4"),
        ("factor", "<f8"),
        # Of a running total or mean, the earlier record that is taken away. Its factor is 0 if there is none.
        ("base_file", "<i4"),
        ("base_record", "<i4"),
        ("base_factor", "<f8"),
        # In seconds: the middle of the record's interval, and its ends. A timestamp is an interval of no length.
        ("time", "<i8"),
        ("start", "<i8"),
        ("end", "<i8"),
        ("stamp", "<i8"),
        ("run", "<i8"),  # When its forecast began; -1 if it is of none.
        ("lead", "<f8"),  # Its lead time, as `select` names it; NaN if it has none.
    ]
)
LOADED_COLUMNS = list(ROW.names or ())[:11]
"""All that a load needs. The columns of times serve planning alone."""

Rows = NDArray[Any]
"""An array of `ROW`."""


@dataclass(frozen=True, eq=False)
class Schedule:
    """A table with a row for each record that counts in a step of one channel."""

    timeline: Timeline
    """The steps of the channel's blocks: the dataset's, or longer ones if a record holds for several of those."""
    rows: Rows

    def __getitem__(self, chosen: Any) -> Self:
        return replace(self, rows=self.rows[chosen])

    @property
    def has_bounds(self) -> bool:
        """Whether its records stand for intervals."""
        return bool((self.rows["end"] > self.rows["start"]).all())

    @property
    def spacing(self) -> float | None:
        """The median time from one record to the next, or None if there is only one time."""
        gaps = np.diff(np.unique(self.rows["time"]))
        return float(np.median(gaps)) if len(gaps) else None

    @property
    def files_at_once(self) -> int:
        """The most files that the records of one moment can lie in."""
        rows = self.rows
        return int((rows["variable"].max() + 1) * (rows["rank"].max() + 1) * (1 + rows["base_factor"].any()))

    def records_by_file(self, variable: int) -> Iterator[tuple[int, range]]:
        """Yield each file that a variable is read from, and the range of its records that are needed."""
        rows = self.rows[self.rows["variable"] == variable]
        bases = rows[rows["base_factor"] != 0]
        files, records = (np.concatenate([rows[name], bases[f"base_{name}"]]) for name in ("file", "record"))
        order = np.lexsort((records, files))
        distinct, first, counts = np.unique(files[order], return_index=True, return_counts=True)
        ends = zip(records[order][first].tolist(), records[order][first + counts - 1].tolist(), strict=True)
        return zip(distinct.tolist(), (range(low, high + 1) for low, high in ends), strict=True)

    def maps(self) -> Iterator[tuple[list[int], Rows]]:
        """Yield the steps of each map, and the rows of its first step. Steps that one record spans share a map."""
        made_of = [name for name in LOADED_COLUMNS if name not in ("step", "moment")]
        for _, alike in groupby(runs_of(self.rows, "step"), key=lambda rows: rows[made_of].tolist()):
            steps = list(alike)
            yield [int(rows["step"][0]) for rows in steps], steps[0]

    def by_middle(self) -> Self:
        """Put each record in the step that holds its middle; on a boundary, in that on its timestamp's side."""
        middles = self.rows["time"] - (self.rows["stamp"] < self.rows["time"])
        return self._placed(np.arange(len(self.rows)), self.timeline.steps_at(middles))

    def by_middle_and_span(self) -> Self:
        """Put each record in the step of its middle. A step that gets none takes the nearest that spans all of it."""
        own = self.by_middle()
        if not self.has_bounds:
            return own
        steps, records, start, end = self._overlaps()
        is_spanned = (start == self.timeline.starts(steps)) & (end == self.timeline.starts(steps + 1))
        is_spanned &= ~np.isin(steps, own.rows["step"])
        steps, records, centres = steps[is_spanned], records[is_spanned], (start + end)[is_spanned] // 2
        nearest_first = np.lexsort((np.abs(self.rows["time"][records] - centres), steps))
        chosen = nearest_first[np.unique(steps[nearest_first], return_index=True)[1]]
        rows = np.concatenate([own.rows, self._placed(records[chosen], steps[chosen]).rows])
        return replace(self, rows=rows[np.argsort(rows["step"], kind="stable")])

    def aggregated(self, method: Aggregation, spacing: float | None) -> tuple[Self, Integers, NDArray[np.float64]]:
        """Share the records among the steps. Also return the steps that have any, and how much of each they cover.

        Records without bounds are taken to come every `spacing` seconds. With `first`, a step gets only the record at
        its start, and is not covered at all if that is absent.
        """
        timeline = self.timeline
        if self.has_bounds:
            steps, records, start, end = self._overlaps()
            lengths = np.bincount(records, end - start)[records] if method == "sum" else DAY
            placed = self._placed(records, steps, (end - start) / lengths)
            held, first = np.unique(steps, return_index=True)
            # Records may overlap each other, so each counts only from where those before it have reached.
            reached = np.concatenate([start[:1], np.maximum.accumulate(end)[:-1]])
            covered = np.add.reduceat((end - np.maximum(start, reached)).clip(min=0), first)
            coverage = covered / (timeline.starts(held + 1) - timeline.starts(held))
            at_start = start[first] == timeline.starts(held)
        else:
            placed, times = self.by_middle(), self.rows["time"]
            held, first = np.unique(placed.rows["step"], return_index=True)
            distinct = np.add.reduceat(np.diff(times, prepend=-1) > 0, first, dtype=np.int64)
            coverage = np.minimum(1, distinct / _expected_records(held, timeline, spacing))
            gap = np.inf if spacing is None else 31 * DAY if _is_monthly(spacing) else spacing
            at_start = times[first] - timeline.starts(held) < gap * (1 - BOUND_TOLERANCE)
        if method == "first":
            return placed[first[at_start]], held, np.where(at_start, coverage, 0)
        return placed, held, coverage

    def filled_from(self, records: Rows) -> Self:
        """Return, for each row here, all `records` of its moment, with its step and its weight."""
        records = records[np.argsort(records["moment"], kind="stable")]
        first, stop = (np.searchsorted(records["moment"], self.rows["moment"], side) for side in ("left", "right"))
        own, taken = _consecutive(first, stop - first)
        return replace(self, rows=records)._placed(taken, self.rows["step"][own], self.rows["weight"][own])

    def _placed(self, records: NDArray[np.intp], steps: Integers, weights: Any = 1.0) -> Self:
        placed = self[records]
        placed.rows["step"], placed.rows["weight"] = steps, weights
        return placed

    def _overlaps(self) -> tuple[Integers, NDArray[np.intp], Integers, Integers]:
        """Return each pair of a step and a record that overlap, and then where the overlap starts and ends."""
        timeline = self.timeline
        start, end = _snapped(self.rows["start"], self.rows["end"], timeline).T
        first = timeline.steps_at(start)
        counts = timeline.steps_at(end - 1) - first + 1
        if counts.max() > MAX_STEPS:
            raise DataError(
                f"the time bounds of one record span {counts.max():,} steps.\n"
                "Correct them, or set `time: static` if the record holds for all time."
            )
        records, steps = _consecutive(first, counts)
        start = np.maximum(start[records], timeline.starts(steps))
        end = np.minimum(end[records], timeline.starts(steps + 1))
        order = np.lexsort((start, steps))
        return steps[order], records[order], start[order], end[order]


def new_rows(files: Any, records: Any, times: Any = 0) -> Rows:
    """Return a row for each of these records, which stands for itself alone, at a timestamp."""
    rows = np.zeros(len(files), ROW)
    rows["file"], rows["record"], rows["factor"], rows["weight"] = files, records, 1, 1
    rows["run"], rows["lead"] = -1, np.nan
    for column in ("moment", "time", "start", "end", "stamp"):
        rows[column] = times
    return rows


def runs_of(rows: Rows, column: str) -> list[Rows]:
    """Cut the rows wherever the value in a column changes."""
    return [rows] if len(rows) == 1 else np.split(rows, np.flatnonzero(np.diff(rows[column])) + 1)


def _consecutive(first: Integers, counts: Integers) -> tuple[NDArray[np.intp], Integers]:
    """Lay runs of consecutive numbers end to end. Return each number's run, and the numbers."""
    runs = np.repeat(np.arange(len(counts)), counts)
    return runs, first[runs] + np.arange(len(runs)) - (np.cumsum(counts) - counts)[runs]


def _snapped(start: Integers, end: Integers, timeline: Timeline) -> Integers:
    """Return the bounds with each end on the next record's start, and each on a step's edge, that it is near."""
    following = np.append(start[1:], end[-1])
    bounds = np.stack([start, np.where(abs(following - end) <= BOUND_TOLERANCE * (end - start), following, end)], 1)
    steps = timeline.steps_at(bounds)
    before, after = timeline.starts(steps), timeline.starts(steps + 1)
    tolerance = BOUND_TOLERANCE * np.minimum(np.diff(bounds), after - before)
    return np.where(bounds - before <= tolerance, before, np.where(after - bounds <= tolerance, after, bounds))


def _expected_records(steps: Integers, timeline: Timeline, spacing: float | None) -> NDArray[np.float64]:
    """Return how many records each step is sure to hold if none is absent."""
    lengths = timeline.starts(steps + 1) - timeline.starts(steps)
    if spacing is None:
        return np.ones(len(steps))
    if _is_monthly(spacing):  # Months differ in length, and a year has twelve of them all the same.
        return np.maximum(1, np.rint(lengths / (30.44 * DAY)))
    return np.maximum(1, np.floor(lengths / spacing * (1 + BOUND_TOLERANCE / 100) + BOUND_TOLERANCE))


def _is_monthly(spacing: float) -> bool:
    return 28 * DAY <= spacing <= 31 * DAY
