"""A channel's timetable: for each of its time steps, the records that make it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.align import schedule
from datakiln.grid.align.schedule import Assignment
from datakiln.grid.format import TimeStep
from datakiln.grid.stages.load.options import Timing
from datakiln.grid.stages.load.planning.source import CatalogedSource, sentence
from datakiln.grid.stages.load.planning.times.climatology import climatology_records
from datakiln.grid.stages.load.planning.times.doubts import overlap_winners, warn_of_doubtful_stamps, without_repeats
from datakiln.grid.stages.load.planning.times.records import Holding, Records, dated_records, no_common_time
from datakiln.grid.stages.load.planning.times.static import only_holder, static_records
from datakiln.grid.timeline import DAY, Integers, Timeline, steps_text

USUAL_TIME_COVERAGE = 0.8
HELD_PERIODS: dict[str | None, TimeStep] = {"yearly": "year", "monthly": "month", "daily": "day"}
CALENDAR_STEPS: tuple[TimeStep, ...] = ("year", "month", "day")


@dataclass(frozen=True, eq=False)
class Timetable:
    """Lists each pair of a time step and a record that counts in it, for one channel."""

    timing: Timing
    timeline: Timeline
    """That of the channel's blocks, in the calendar of its records."""
    steps: Integers
    """Ascending, with an item for each pair of a step and a record that counts in it."""
    weights: NDArray[np.float64]
    files: NDArray[np.intp]
    """(operand, pair): positions in `CatalogedSource.files`."""
    positions: NDArray[np.intp]
    """(operand, pair): positions in those files."""
    records_per_year: float = 1


def longer_step(one: TimeStep, other: TimeStep | None) -> TimeStep:
    """Return the longer of two steps, of which at most the first is shorter than a day."""
    return next((step for step in CALENDAR_STEPS if step in (one, other)), one)


def timetable_of(source: CatalogedSource, operands: dict[str, list[Holding]], step: TimeStep) -> Timetable:
    """Work out a channel's timetable. `operands` are its variables, by name, and `step` is the dataset's."""
    timed = {name: held for name, held in operands.items() if any(holding.times for holding in held)}
    if source.settings.time == "static" or (not timed and source.settings.time is None):
        files, positions = static_records(source, operands)
        count = files.shape[1]
        return Timetable("static", Timeline("year"), np.zeros(count, np.int64), np.ones(count), files, positions)
    if source.settings.time == "climatology":
        records = {name: climatology_records(source, name, held) for name, held in (timed or operands).items()}
        period: TimeStep | None = "month" if next(iter(records.values())).precision == "month" else "day"
    else:
        period = HELD_PERIODS.get(source.settings.time)
        records = {name: _dated(source, name, held, step, period) for name, held in (timed or operands).items()}
    first = next(iter(records.values()))
    timeline = Timeline(longer_step(step, period), first.calendar)
    if source.settings.aggregate:
        pairs, chosen = _aggregated(source, records, timeline, period)
    else:
        pairs, chosen = _one_in_each_step(source, records, timeline)
    places = [
        (records[name].files[chosen[name]], records[name].positions[chosen[name]])
        if name in records
        else (np.full(len(pairs.steps), only_holder(source, name, held)), np.zeros(len(pairs.steps), np.intp))
        for name, held in operands.items()
    ]
    files, positions = np.array(places).transpose(1, 0, 2)
    timing: Timing = "climatology" if source.settings.time == "climatology" else "dated"
    if timing == "climatology":
        _check_whole_year(source, timeline, pairs.steps)
    per_year = 365 * DAY / (first.times.spacing or 365 * DAY)
    return Timetable(timing, timeline, pairs.steps, pairs.weights, files, positions, per_year)


def check_precision(source: CatalogedSource, precision: str, step: TimeStep) -> None:
    """Raise if times are stated less finely than the steps that they are to be put in."""
    for role, own in HELD_PERIODS.items():
        if own == precision and longer_step(step, own) != step:
            raise DataError(
                f"{source.files_text} gives only the {own} of each record, and the time step is {step}.\n"
                f"Set `time_step: {own}`. Or, to let a record hold for its whole {own}, "
                f"{source.advice(f'time: {role}')}."
            )


def _dated(
    source: CatalogedSource, name: str, holdings: Sequence[Holding], step: TimeStep, period: TimeStep | None
) -> Records:
    records = dated_records(source, name, holdings, longer_step(step, period))
    check_precision(source, records.precision, longer_step(step, period))
    records = without_repeats(source, name, records, is_series=holdings[0].places is None)
    warn_of_doubtful_stamps(source, holdings, records, longer_step(step, period))
    return records


def _one_in_each_step(
    source: CatalogedSource, records: dict[str, Records], timeline: Timeline
) -> tuple[Assignment, dict[str, NDArray[np.intp]]]:
    """Return the steps for which every variable has a record, and each variable's record for those."""
    assign = schedule.by_middle_and_span if source.name else schedule.by_middle
    own = {
        name: _uncrowded(source, name, each, assign(each.times, timeline), timeline) for name, each in records.items()
    }
    steps = reduce(np.intersect1d, (each.steps for each in own.values()))
    if not len(steps):
        raise no_common_time(source, list(records))
    chosen = {name: each.records[np.searchsorted(each.steps, steps)] for name, each in own.items()}
    return Assignment(steps, next(iter(chosen.values())), np.ones(len(steps))), chosen


def _uncrowded(
    source: CatalogedSource, name: str, records: Records, pairs: Assignment, timeline: Timeline
) -> Assignment:
    """Leave one record in each step, where `overlap` settles which, or raise."""
    is_first = np.diff(pairs.steps, prepend=-1) > 0
    if is_first.all():
        return pairs
    counts = np.diff(np.flatnonzero(is_first), append=len(is_first))
    files = records.files[pairs.records]
    # Products overlap at a few steps, or as a whole; a finer product crowds every step with more than two.
    is_overlap = len(np.unique(np.stack([pairs.steps, files]), axis=1).T) == len(files) and np.median(counts) <= 2
    if is_overlap and source.settings.overlap != "error":
        return pairs.taken(overlap_winners(source, records.taken(pairs.records), is_first))
    second = int(np.argmin(is_first))
    step = pairs.steps[second]
    finer = {"year": "month", "month": "day", "day": "6h"}.get(timeline.step, "1h")
    overlap = f" If the files overlap, {source.advice('overlap: last')}." if is_overlap else ""
    raise DataError(
        f"`{name}` has {np.count_nonzero(pairs.steps == step):,} records in the {timeline.unit} {timeline.text(step)}, "
        f"such as {' and '.join(records.describe(source, each) for each in pairs.records[second - 1 : second + 1])}.\n"
        f"{sentence(source.advice('aggregate: mean'))} `sum`, `min`, `max` and `first` work too. "
        f"Or set a shorter `time_step`, such as `{finer}`.{overlap}"
    )


def _aggregated(
    source: CatalogedSource, records: dict[str, Records], timeline: Timeline, period: TimeStep | None
) -> tuple[Assignment, dict[str, NDArray[np.intp]]]:
    """Return the pairs of a step and a time at which every variable has a record, and those records."""
    first, method = next(iter(records.values())), source.settings.aggregate
    assert method is not None
    if source.settings.time == "climatology":
        # Several years lie on each other here, so equal times are no sign of one record.
        if not all(np.array_equal(each.times.middle, first.times.middle) for each in records.values()):
            raise no_common_time(source, list(records))
        common, matching = first.times, dict.fromkeys(records, np.arange(len(first.times)))
    else:
        middles = reduce(np.intersect1d, (each.times.middle for each in records.values()))
        matching = {name: np.searchsorted(each.times.middle, middles) for name, each in records.items()}
        common = first.times.taken(next(iter(matching.values())))
    if not len(common):
        raise no_common_time(source, list(records))
    if period is not None and period != timeline.step:
        own = Timeline(period, timeline.calendar)
        common = replace(common, bounds=own.starts(own.steps_at(common.middle)[:, None] + [0, 1]))
    pairs, held, coverage = schedule.aggregated(common, timeline, method, first.times.spacing)
    pairs = pairs.taken(np.isin(pairs.steps, _covered_steps(source, timeline, held, coverage)))
    return pairs, {name: each[pairs.records] for name, each in matching.items()}


def _covered_steps(
    source: CatalogedSource, timeline: Timeline, steps: Integers, coverage: NDArray[np.float64]
) -> Integers:
    """Return the steps that reach `min_time_coverage`, and warn of all that are incomplete."""
    least = source.settings.min_time_coverage
    if least is None:
        least = 1 if source.settings.aggregate == "sum" else USUAL_TIME_COVERAGE
    kept = (coverage >= least - 1e-9) & (coverage > 0)
    if not kept.any():
        at_start = " A step also needs a record at its start." if source.settings.aggregate == "first" else ""
        raise DataError(
            f"the records of {source.files_text} cover at most {int(100 * coverage.max())}% of a {timeline.unit}, and "
            f"`min_time_coverage` is {least:g}.{at_start}\nLower that setting, or add the files that are absent."
        )
    if not kept.all():
        source.warn(
            f"records cover less than {least:.0%} of {steps_text(timeline, steps[~kept])}, which count as absent. "
            "Lower `min_time_coverage` to keep them."
            if coverage[~kept].all()
            else f"{steps_text(timeline, steps[~kept])} lack their first record or too many, and count as absent."
        )
    if (incomplete := kept & (coverage < 1 - 1e-9)).any():
        source.warn(
            f"records cover only part of {steps_text(timeline, steps[incomplete])}, at least "
            f"{int(100 * coverage[incomplete].min())}%. Their values come from the records that there are."
        )
    return steps[kept]


def _check_whole_year(source: CatalogedSource, timeline: Timeline, steps: Integers) -> None:
    if len(lacking := np.setdiff1d(timeline.period(0, 0), steps)):
        problem = f"the climatology lacks {steps_text(timeline, lacking).replace('0000-', '')}"
        if not source.settings.optional:
            raise DataError(
                f"{source.files_text}: {problem}.\nAdd the absent files, or set `optional: true` on the source."
            )
        source.warn(f"{problem}. Its channels are missing there.")
