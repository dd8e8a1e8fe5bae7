"""Dividing a source's work into parts, each a job. A part's bounds follow the calendar, so new files move none."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from datakiln.grid.formats.detection import ARRAY_FORMATS
from datakiln.grid.stages.load.blocks import UNDATED
from datakiln.grid.stages.load.options import Schedule
from datakiln.grid.stages.load.planning.loads import PlannedPart
from datakiln.grid.stages.load.planning.source import CatalogedSource
from datakiln.grid.stages.load.planning.times.timetable import Timetable
from datakiln.grid.timeline import Integers, Timeline

# A year of daily quarter-degree maps has 0.4 billion values, and decodes in a few seconds. An hourly one has 9 billion.
MOST_VALUES_IN_A_PART = 1e9
"""A source with more values in a year has a job for each month."""
MOST_VALUES_IN_A_BLOCK = 5e7
"""A source with more values in a year has blocks of a month, so that a year's job can keep the unchanged months."""


def period_names(timeline: Timeline, steps: Integers, *, by_month: bool) -> list[str]:
    """Return the name of the block that holds each step."""
    periods = Timeline("month" if by_month and timeline.step != "year" else "year", timeline.calendar)
    distinct, inverse = np.unique(periods.steps_at(timeline.starts(steps)), return_inverse=True)
    names: list[str] = np.array(periods.texts(distinct))[inverse].tolist()
    return names


def map_parts(source: CatalogedSource, timetables: Sequence[Timetable], cells: Sequence[int]) -> list[PlannedPart]:
    """Return the parts of a source of maps or series, from each channel's timetable and the cells of its maps."""
    sizes = zip(timetables, cells, strict=True)
    values_per_year = sum(count * len(table.files) * table.records_per_year for table, count in sizes)
    # A series is so small that starting a job for each year would take longer than loading all of it.
    read_whole = {
        number
        for number, file in enumerate(source.files)
        if not any(cells) or file.kind.format not in ARRAY_FORMATS or file.kind.contents.has_long_chunks
    }
    has_monthly_parts = values_per_year > MOST_VALUES_IN_A_PART
    has_monthly_blocks = has_monthly_parts or (values_per_year > MOST_VALUES_IN_A_BLOCK and not read_whole)
    schedules: dict[str, list[Schedule]] = defaultdict(list)
    for schedule in sorted(_schedules_of(timetables, by_month=has_monthly_blocks), key=lambda each: each.period):
        schedules[schedule.period if has_monthly_parts else schedule.period.partition("-")[0]].append(schedule)
    files_of = {name: {file for each in own for row in each.files for file in row} for name, own in schedules.items()}
    parts = []
    for periods, numbers in _grouped(files_of, read_whole):
        position = {number: position for position, number in enumerate(numbers)}
        own = (
            replace(each, files=tuple(tuple(position[file] for file in row) for row in each.files))
            for period in periods
            for each in schedules[period]
        )
        parts.append(PlannedPart(periods, tuple(source.files[number].path for number in numbers), tuple(own)))
    return parts


def _schedules_of(timetables: Sequence[Timetable], *, by_month: bool) -> Iterator[Schedule]:
    """Cut the channels' timetables into periods. Channels whose timetables are equal share their schedules."""
    alike: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for number, table in enumerate(timetables):
        arrays = (table.steps, table.weights, table.files, table.positions)
        alike[table.timing, table.timeline, *(each.tobytes() for each in arrays)].append(number)
    for channels in alike.values():
        table = timetables[channels[0]]
        names = [UNDATED] * len(table.steps)
        if table.timing == "dated":
            names = period_names(table.timeline, table.steps, by_month=by_month)
        starts = np.unique(names, return_index=True)[1].tolist()
        for start, stop in zip(starts, [*starts[1:], len(names)], strict=True):
            yield Schedule(
                period=names[start],
                channels=tuple(channels),
                steps=tuple(table.steps[start:stop].tolist()),
                weights=tuple(table.weights[start:stop].tolist()),
                files=tuple(map(tuple, table.files[:, start:stop].tolist())),
                records=tuple(map(tuple, table.positions[:, start:stop].tolist())),
            )


def point_parts(
    source: CatalogedSource, periods_of: Mapping[int, Iterable[str]], times: Mapping[int, int]
) -> list[PlannedPart]:
    """Return the parts of a source of points, from each file's periods and the `times` that names give some files."""
    files_of: dict[str, set[int]] = defaultdict(set)
    for number, periods in periods_of.items():
        for period in periods:
            files_of[period].add(number)
    return [
        PlannedPart(periods, tuple(source.files[each].path for each in numbers), (), tuple(map(times.get, numbers)))
        for periods, numbers in _grouped(files_of, set(periods_of))
    ]


def _grouped(files_of: Mapping[str, set[int]], read_whole: set[int]) -> list[tuple[tuple[str, ...], list[int]]]:
    """Return the periods and the files of each part.

    A file in `read_whole` costs as much for one period as for all, so the periods that it holds make one part. One
    that only reaches into a second period, as a cruise over New Year does, is read twice instead.
    """
    periods_of: dict[int, set[str]] = defaultdict(set)
    for period, numbers in files_of.items():
        for number in numbers & read_whole:
            periods_of[number].add(period)
    groups = {period: {period} for period in files_of}
    for periods in (each for each in periods_of.values() if len(each) > 2):
        joined = set().union(*(groups[period] for period in periods))
        groups |= dict.fromkeys(joined, joined)
    distinct = sorted({tuple(sorted(group)) for group in groups.values()})
    return [(periods, sorted(set().union(*(files_of[period] for period in periods)))) for periods in distinct]
