"""A channel's schedule: for each of its time steps, the records of its variables that make it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from datakiln.core.errors import DataError
from datakiln.grid.channel import Timing
from datakiln.grid.format import Aggregation, TimeStep
from datakiln.grid.grid import Floats
from datakiln.grid.plan.ambiguities import check_stamps, joins_tables, ranked, with_overlaps_ranked
from datakiln.grid.plan.catalog import Catalog, FieldInFile, UnsettledError
from datakiln.grid.plan.records import (
    Records,
    as_one_year,
    dated,
    dated_records,
    in_year_zero,
    is_dated_by_name,
    record_counts,
    rows_of,
    without_long_bounds,
)
from datakiln.grid.plan.variables import SourceVariable
from datakiln.grid.schedule import BOUND_TOLERANCE, Rows, Schedule, new_rows
from datakiln.grid.timeline import Integers, Timeline, longer_step, steps_text

USUAL_TIME_COVERAGE = 0.8
HELD_PERIODS: dict[str | None, TimeStep] = {"yearly": "year", "monthly": "month", "daily": "day"}
UNUSUAL_LENGTH = 1.25
"""An interval is unlike the others if it is so many times as long or as short. Months are alike."""


@dataclass(frozen=True, eq=False)
class ChannelTimes:
    """When a channel has values, and what they are made of."""

    timing: Timing
    schedule: Schedule
    aggregate: Aggregation | None
    timeless: frozenset[int] = frozenset()
    """The positions of the variables that have one map for all records."""


def schedule_of(
    catalog: Catalog, variables: Sequence[SourceVariable], step: TimeStep, *, is_total: bool
) -> ChannelTimes:
    """Work out the schedule of a channel that is made of these variables. `step` is the dataset's."""
    settings = catalog.settings
    in_files = [dated(catalog, variable.in_files) for variable in variables]
    timed = [number for number, own in enumerate(in_files) if any(found.times for found in own)]
    if settings.time == "static" or (not timed and settings.time is None):
        return ChannelTimes("static", _static(catalog, variables, in_files), settings.aggregate)
    timed = timed or list(range(len(variables)))
    if settings.time == "climatology":
        records = {number: _climatology(catalog, variables[number], in_files[number]) for number in timed}
        period: TimeStep | None = "month" if records[timed[0]].precision == "month" else "day"
    else:
        period = HELD_PERIODS.get(settings.time)
        records = {
            number: _dated(catalog, variables[number], in_files[number], longer_step(step, period)) for number in timed
        }
    timeline = Timeline(longer_step(step, period), records[timed[0]].timeline.calendar)
    method = settings.aggregate or ("sum" if is_total and _needs_adding_up(records[timed[0]], timeline) else None)
    if is_total:
        records = {number: _without_odd_intervals(own, timeline, method) for number, own in records.items()}
    if method:
        placed = _aggregated(catalog, variables, records, timeline, period, method)
    else:
        placed = _one_in_each_step(catalog, variables, records, timeline)
    moments = placed[timed[0]][placed[timed[0]]["rank"] == 0]
    for number in (number for number in range(len(variables)) if number not in timed):
        placed[number] = new_rows(
            np.full(len(moments), _only_file(catalog, variables[number].name, in_files[number])), 0
        )
        placed[number][["step", "moment", "weight"]] = moments[["step", "moment", "weight"]]
    schedule = _joined(timeline, placed)
    if settings.time == "climatology":
        _check_whole_year(catalog, schedule)
    timeless = frozenset(
        number
        for number, variable in enumerate(variables)
        if variable.in_files[0].times is None and len(variable.in_files) == 1
    )
    return ChannelTimes("climatology" if settings.time == "climatology" else "dated", schedule, method, timeless)


def check_precision(catalog: Catalog, precision: str, step: TimeStep) -> None:
    """Raise if times are stated less finely than the steps that they are to be put in."""
    for role, own in HELD_PERIODS.items():
        if own == precision and longer_step(step, own) != step:
            raise UnsettledError(
                f"{catalog} gives only the {own} of each record, and the time step is {step}.\nSet `time_step: {own}`. "
                f"Or, to let a record hold for its whole {own}, {catalog.settings.advice(f'time: {role}')}.",
                "time",
                role,
                f"`time_step: {own}`",
            )


def _dated(catalog: Catalog, variable: SourceVariable, in_files: Sequence[FieldInFile], step: TimeStep) -> Records:
    records = dated_records(catalog, variable, in_files, step)
    check_precision(catalog, records.precision, step)
    records = with_overlaps_ranked(catalog, variable, records)
    if not is_dated_by_name(catalog.files[in_files[0].file]):
        check_stamps(catalog, in_files, records, step)
    return records


def _climatology(catalog: Catalog, variable: SourceVariable, in_files: Sequence[FieldInFile]) -> Records:
    if any(found.times is None or found.times.problem for found in in_files):
        return as_one_year(catalog, variable.name, in_files)
    records = dated_records(catalog, variable, list(map(without_long_bounds, in_files)), "month")
    return in_year_zero(catalog, variable.name, with_overlaps_ranked(catalog, variable, records))


def _winners(records: Records, timeline: Timeline) -> Schedule:
    """Return the record that is tried first at each moment."""
    return Schedule(timeline, records.rows[records.rows["rank"] == 0])


def _needs_adding_up(records: Records, timeline: Timeline) -> bool:
    """Return whether a total's intervals are shorter than a step, with several in one, or are longer."""
    own = _winners(records, timeline).by_middle().rows
    lengths = timeline.starts(own["step"] + 1) - timeline.starts(own["step"])
    return bool((np.diff(own["step"]) == 0).any() or (own["end"] - own["start"] > UNUSUAL_LENGTH * lengths).any())


def _without_odd_intervals(records: Records, timeline: Timeline, method: Aggregation | None) -> Records:
    """Leave out the intervals that an absent record has lengthened, where their amounts would mislead.

    A sum can use one that lies within a step. Nothing says how to share one among steps, or to compare it with others.
    """
    rows = records.rows
    lengths = rows["end"] - rows["start"]
    is_long, is_short = (lengths > UNUSUAL_LENGTH * np.median(lengths)), (UNUSUAL_LENGTH * lengths < np.median(lengths))
    if method in ("mean", "min", "max"):
        return records[~(is_long | is_short)]
    return records[~(is_long & (timeline.steps_at(rows["start"]) != timeline.steps_at(rows["end"] - 1)))]


def _one_in_each_step(
    catalog: Catalog, variables: Sequence[SourceVariable], records: dict[int, Records], timeline: Timeline
) -> dict[int, Rows]:
    """Return each variable's rows for the steps that all have."""
    placed = {}
    for number, own in records.items():
        winners = _winners(own, timeline)
        steps = winners.by_middle() if catalog.settings.has_one_record_per_step else winners.by_middle_and_span()
        _check_uncrowded(catalog, variables[number].name, replace(own, timeline=timeline, rows=steps.rows))
        rows = steps.filled_from(own.rows).rows
        placed[number] = ranked(catalog, rows, np.diff(rows["step"], prepend=-1) > 0)
        placed[number]["moment"] = placed[number]["step"]
    if not len(shared := reduce(np.intersect1d, (rows["step"] for rows in placed.values()))):
        raise _no_common_time(catalog, [variables[number] for number in records])
    return {number: rows[np.isin(rows["step"], shared)] for number, rows in placed.items()}


def _check_uncrowded(catalog: Catalog, name: str, placed: Records) -> None:
    """Raise if a step has several records, unless `overlap` settles which it takes."""
    steps, timeline = placed.rows["step"], placed.timeline
    is_first = np.diff(steps, prepend=-1) > 0
    if is_first.all():
        return
    # Products overlap at a few steps, or as a whole; a finer product crowds every step with more than two.
    are_of_other_files = len(np.unique(placed.rows[["step", "file"]])) == len(steps)
    is_overlap = are_of_other_files and np.median(np.diff(np.flatnonzero(is_first), append=len(steps))) <= 2
    if (is_overlap and catalog.settings.overlap in ("first", "last")) or (are_of_other_files and joins_tables(catalog)):
        return
    second = int(np.argmin(is_first))
    finer = {"year": "month", "month": "day", "day": "6h"}.get(timeline.step, "1h")
    overlap = f" If the files overlap, {catalog.settings.advice('overlap: last')}." if is_overlap else ""
    raise UnsettledError(
        f"`{name}` has {np.count_nonzero(steps == steps[second]):,} records in the {timeline.unit} "
        f"{timeline.text(steps[second])}, such as {placed.text(catalog, second - 1)} and "
        f"{placed.text(catalog, second)}.\n"
        f"{catalog.advice('aggregate: mean')} `sum`, `min`, `max` and `first` work too. "
        f"Or set a shorter `time_step`, such as `{finer}`.{overlap}",
        *(
            ("overlap", "last", "`first` if the earlier file is right")
            if is_overlap
            else ("aggregate", "mean", "`sum` for amounts")
        ),
    )


def _aggregated(
    catalog: Catalog,
    variables: Sequence[SourceVariable],
    records: dict[int, Records],
    timeline: Timeline,
    period: TimeStep | None,
    method: Aggregation,
) -> dict[int, Rows]:
    """Return each variable's rows for the moments that all have, shared among the steps."""
    records = _paired(catalog, variables, records)
    first = next((own for own in records.values() if own.has_bounds), next(iter(records.values())))
    moments = _winners(first, timeline)
    spacing = moments.spacing
    moments = moments[
        np.isin(moments.rows["moment"], reduce(np.intersect1d, (own.rows["moment"] for own in records.values())))
    ]
    if period is not None and period != timeline.step:
        own = Timeline(period, timeline.calendar)
        moments.rows["start"], moments.rows["end"] = (
            own.starts(own.steps_at(moments.rows["time"]) + end) for end in (0, 1)
        )
    elif method == "sum":
        _check_apart(catalog, variables[0].name, replace(first, rows=moments.rows))
    placed, held, coverage = moments.aggregated(method, spacing)
    placed = placed[np.isin(placed.rows["step"], _covered_steps(catalog, timeline, method, held, coverage))]
    return {number: placed.filled_from(own.rows).rows for number, own in records.items()}


def _paired(catalog: Catalog, variables: Sequence[SourceVariable], records: dict[int, Records]) -> dict[int, Records]:
    """Return the records with equal moments where they belong together.

    An instant goes with the interval of its stamp.
    """
    if len({own.has_bounds for own in records.values()}) > 1:
        records = {number: own[np.arange(len(own.rows))] for number, own in records.items()}
        for rows in (own.rows for own in records.values()):
            rows["moment"] = rows["stamp"][rows["rank"] == 0][np.cumsum(rows["rank"] == 0) - 1]
    if not len(reduce(np.intersect1d, (own.rows["moment"] for own in records.values()))):
        raise _no_common_time(catalog, [variables[number] for number in records])
    return records


def _check_apart(catalog: Catalog, name: str, records: Records) -> None:
    """Refuse to add up intervals that overlap, since the time that they share would count twice."""
    starts, ends = records.rows["start"], records.rows["end"]
    overlaps = ends[:-1] - starts[1:] > BOUND_TOLERANCE * (ends - starts)[1:]
    if records.has_bounds and catalog.settings.time is None and overlaps.any():
        first = int(overlaps.argmax())
        raise DataError(
            f"the intervals of `{name}` around {records.text(catalog, first)} and {records.text(catalog, first + 1)} "
            "overlap, so their sum would count that time twice.\n"
            "Leave one out of the path, or choose a lead time with `select`."
        )


def _covered_steps(
    catalog: Catalog, timeline: Timeline, method: Aggregation, steps: Integers, coverage: Floats
) -> Integers:
    """Return the steps that reach `min_time_coverage`, and warn of all that are incomplete."""
    least = catalog.settings.min_time_coverage
    if least is None:
        least = 1 if method == "sum" else USUAL_TIME_COVERAGE
    kept = (coverage >= least - 1e-9) & (coverage > 0)
    if not kept.any():
        at_start = " A step also needs a record at its start." if method == "first" else ""
        raise UnsettledError(
            f"the records of {catalog} cover at most {int(100 * coverage.max())}% of a {timeline.unit}, and "
            f"`min_time_coverage` is {least:g}.{at_start}\nLower that setting, or add the files that are absent.",
            "min_time_coverage",
            0,
            "a higher share, to leave out the steps that few records cover",
        )
    if not kept.all():
        catalog.warn(
            f"records cover less than {least:.0%} of {steps_text(timeline, steps[~kept])}, which count as absent. "
            "Lower `min_time_coverage` to keep them."
            if coverage[~kept].all()
            else f"{steps_text(timeline, steps[~kept])} lack their first record or too many, and count as absent."
        )
    if (incomplete := kept & (coverage < 1 - 1e-9)).any():
        catalog.warn(
            f"records cover only part of {steps_text(timeline, steps[incomplete])}, at least "
            f"{int(100 * coverage[incomplete].min())}%. Their values come from the records that there are."
        )
    return steps[kept]


def _check_whole_year(catalog: Catalog, schedule: Schedule) -> None:
    if len(lacking := np.setdiff1d(schedule.timeline.period(0, 0), schedule.rows["step"])):
        problem = f"the climatology lacks {steps_text(schedule.timeline, lacking).replace('0000-', '')}"
        if not catalog.settings.optional:
            raise DataError(f"{catalog}: {problem}.\nAdd the absent files, or set `optional: true` on the source.")
        catalog.warn(f"{problem}. Its channels are missing there.")


def _static(
    catalog: Catalog, variables: Sequence[SourceVariable], in_files: Sequence[Sequence[FieldInFile]]
) -> Schedule:
    """Return the schedule of a channel's only record or, with `aggregate`, of all, as for a mean over many years.

    Records of several variables are paired by their times, or in their order where the files give no dates.
    """
    records = {
        number: with_overlaps_ranked(
            catalog, variables[number], dated_records(catalog, variables[number], own, "month")
        )
        for number, own in enumerate(in_files)
        if catalog.settings.aggregate
        and sum(record_counts(own)) > 1
        and all(_has_dates(catalog, found) for found in own)
    }
    placed = {}
    if records:
        records = _paired(catalog, variables, records)
        shared = np.unique(reduce(np.intersect1d, (own.rows["moment"] for own in records.values())))
        for number, own in records.items():
            placed[number] = own.rows[np.isin(own.rows["moment"], shared)]
            placed[number]["moment"] = np.searchsorted(shared, placed[number]["moment"])
    placed |= {
        number: _in_order(catalog, variables[number].name, own)
        for number, own in enumerate(in_files)
        if number not in placed
    }
    count = max(int(rows["moment"].max()) + 1 for rows in placed.values())
    for number, rows in placed.items():
        if len(rows) == 1:
            placed[number] = rows.repeat(count)
            placed[number]["moment"] = np.arange(count)
        elif rows["moment"].max() + 1 != count:
            raise _no_common_time(catalog, variables)
    schedule = _joined(Timeline("year"), placed)
    return schedule[schedule.rows["moment"] == 0] if catalog.settings.aggregate == "first" else schedule


def _has_dates(catalog: Catalog, found: FieldInFile) -> bool:
    """A file of one record that needs its name for a date may state any time, so that time is not trusted."""
    return bool(found.times and not found.times.problem and not is_dated_by_name(catalog.files[found.file]))


def _in_order(catalog: Catalog, name: str, in_files: Sequence[FieldInFile]) -> Rows:
    if catalog.settings.aggregate is None:
        in_files = [found for found in in_files if found.file == _only_file(catalog, name, in_files)]
    rows = rows_of(in_files, record_counts(in_files))
    if len(rows) != 1 and not (len(rows) and catalog.settings.aggregate):
        raise DataError(
            f"{catalog} holds {len(rows):,} records of `{name}`, and a static source has one.\n"
            "Remove `time: static`, or set `aggregate: mean` to take their mean."
        )
    rows["moment"] = np.arange(len(rows))
    return rows


def _only_file(catalog: Catalog, name: str, in_files: Sequence[FieldInFile]) -> int:
    """Return the file that gives a variable without time."""
    if len(in_files) > 1 and catalog.settings.overlap not in ("first", "last"):
        raise DataError(
            f"{catalog.path(in_files[0].file)} and {catalog.path(in_files[1].file)} both hold "
            f"`{name}`, with no time to "
            "tell them apart.\n"
            "If their names give a date, put `{year}`, `{month}` or `{day}` in the path in its place. "
            f"If either file will do, {catalog.settings.advice('overlap: first')}."
        )
    return in_files[-1 if catalog.settings.overlap == "last" else 0].file


def _joined(timeline: Timeline, placed: dict[int, Rows]) -> Schedule:
    """Return one schedule of each variable's rows, in the order in which a load takes them."""
    for number, rows in placed.items():
        rows["variable"] = number
    rows = np.concatenate(list(placed.values()))
    return Schedule(timeline, rows[np.lexsort((rows["rank"], rows["variable"], rows["moment"], rows["step"]))])


def _no_common_time(catalog: Catalog, variables: Sequence[SourceVariable]) -> DataError:
    listed = " and ".join(f"`{variable.name}`" for variable in variables)
    return DataError(
        f"{listed} of {catalog} are not at the same times, so no expression can combine their records.\n"
        "Make them separate sources, and combine their channels with `derived`."
    )
