"""Cutting a source's work into periods, and gathering those into jobs.

Both follow the calendar, so new files move none.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.recfunctions import repack_fields

from datakiln.grid.blocks import UNDATED
from datakiln.grid.plan.catalog import Catalog
from datakiln.grid.plan.records import dated, is_dated_by_name
from datakiln.grid.plan.scheduling import ChannelTimes
from datakiln.grid.plan.sources import PlannedChannel
from datakiln.grid.plan.variables import SourceVariable
from datakiln.grid.schedule import LOADED_COLUMNS, Rows, Schedule
from datakiln.grid.stages.recipes import BlockRecipe, FieldsByFile, Period, SourceRecipe, Variable, WeightsOptions
from datakiln.grid.stages.weights import needs_weights_job
from datakiln.grid.timeline import DAY, Timeline

# A year of daily quarter-degree maps has 0.4 billion values, and decodes in a few seconds. An hourly one has 9 billion.
MOST_VALUES_IN_A_JOB = 1e9
"""A source with more values in a year has a job for each month."""
MOST_VALUES_IN_A_BLOCK = 5e7
"""A source with more values in a year has blocks of a month. One with fewer has jobs of so many years as fill this."""
VALUES_OF_A_RECORD = 20_000
"""Handling a record takes about as long as so many of its values."""
MOST_YEARS_IN_A_JOB = 256


@dataclass(frozen=True, eq=False)
class SourcePlan:
    """All that one source's jobs are told."""

    name: str
    recipe: SourceRecipe
    periods: tuple[Period, ...]
    files: tuple[tuple[int, ...], ...]
    """For each period, the position of each of its files in the source."""
    read_whole: frozenset[int]
    """The files that cost as much for one period as for all."""
    years_in_a_job: int
    """0 stands for a job for each month."""
    weights: tuple[tuple[WeightsOptions, int], ...]
    """Each pair of grids that needs a job, with the file that it reads."""
    cells: int
    """Those of its largest map, or of the dataset's."""

    def jobs(self, names: Collection[str]) -> dict[str, list[int]]:
        """Return the positions of each job's periods, by its name, for the periods of those `names`."""
        needed = [number for number, period in enumerate(self.periods) if period.name in names]
        job_of = {number: self._calendar_group(self.periods[number].name) for number in needed}
        periods_of = defaultdict(list)
        for number in needed:
            for file in self.read_whole.intersection(self.files[number]):
                periods_of[file].append(number)
        # A file that only reaches into a second period, as a cruise over New Year does, is read twice instead.
        for numbers in (numbers for numbers in periods_of.values() if len(numbers) > 2):
            joined = {job_of[number] for number in numbers}
            job_of = {number: min(joined) if job in joined else job for number, job in job_of.items()}
        jobs = defaultdict(list)
        for number, job in job_of.items():
            jobs[job].append(number)
        return {
            self.periods[numbers[0]].name[: 7 if not self.years_in_a_job or job == UNDATED else 4]: numbers
            for job, numbers in jobs.items()
        }

    def _calendar_group(self, period: str) -> str:
        if period == UNDATED or not self.years_in_a_job:
            return period
        return f"{int(period[:4]) // self.years_in_a_job * self.years_in_a_job:04}"


def plan_of_source(catalog: Catalog, recipe: SourceRecipe, channels: Sequence[PlannedChannel]) -> SourcePlan:
    """Cut the schedules of a source's channels into periods."""
    variables = [variable for planned in channels for variable in planned.variables]
    read_whole = {
        found.file
        for variable in variables
        for found in variable.in_files
        if found.field.is_read_whole or catalog.settings.points
    }
    cells = [max(planned.grid.size, recipe.target.size) if planned.grid else 0 for planned in channels]
    in_a_year = sum(
        (count + VALUES_OF_A_RECORD) * _records_in_a_year(planned)
        for planned, count in zip(channels, cells, strict=True)
    )
    by_month = (
        in_a_year > min(MOST_VALUES_IN_A_JOB, math.inf if read_whole else MOST_VALUES_IN_A_BLOCK)
        and not catalog.settings.points
    )
    years = 2 ** math.floor(math.log2(np.clip(MOST_VALUES_IN_A_BLOCK / max(in_a_year, 1), 1, MOST_YEARS_IN_A_JOB)))
    if catalog.settings.points:
        years = 1
    pieces: dict[str, dict[ChannelTimes, Rows]] = defaultdict(dict)
    for times in dict.fromkeys(planned.times for planned in channels if planned.times):
        for name, rows in _by_period(times, by_month=by_month).items():
            pieces[name][times] = rows
    maker = _PeriodMaker(catalog, channels)
    periods, files = zip(*(maker.period(name, pieces[name]) for name in sorted(pieces)), strict=True)
    weights = {}
    for planned in reversed(channels):
        if planned.grid and needs_weights_job(planned.grid, recipe):
            found = next(found for variable in planned.variables for found in variable.in_files if found.field.place)
            file_format = catalog.files[found.file].contents.format
            weights[planned.grid] = WeightsOptions(recipe, planned.grid, file_format, found.field), found.file
    years = 0 if in_a_year > MOST_VALUES_IN_A_JOB and by_month else years
    return SourcePlan(
        catalog.name, recipe, periods, files, frozenset(read_whole), years, tuple(weights.values()), max(cells)
    )


def _records_in_a_year(planned: PlannedChannel) -> float:
    """Return how many records of its variables a channel reads in a full year, by their spacing."""
    if not planned.times or planned.times.timing != "dated":
        return 0
    return len(planned.variables) * 365 * DAY / (planned.times.schedule.spacing or 365 * DAY)


def _by_period(times: ChannelTimes, *, by_month: bool) -> dict[str, Rows]:
    """Return a schedule's rows by the name of the period that holds them."""
    timeline, rows = times.schedule.timeline, times.schedule.rows
    if times.timing in ("static", "climatology"):
        return {UNDATED: rows}
    periods = Timeline("month" if by_month and timeline.step != "year" else "year", timeline.calendar)
    distinct, starts = np.unique(periods.steps_at(timeline.starts(rows["step"])), return_index=True)
    return dict(zip(periods.texts(distinct), np.split(rows, starts[1:]), strict=True))


class _PeriodMaker:
    """Writes the recipes of one source's periods."""

    def __init__(self, catalog: Catalog, channels: Sequence[PlannedChannel]) -> None:
        self._catalog, self._channels = catalog, channels
        self._variables = [
            tuple(_as_loaded(planned, number) for number in range(len(planned.variables))) for planned in channels
        ]
        variables = {variable for planned in channels for variable in planned.variables}
        self._fields = {variable: {found.file: found.field for found in variable.in_files} for variable in variables}
        self._times_by_name: dict[int, int] = {}
        for found in dated(catalog, channels[0].variables[0].in_files) if catalog.settings.points else ():
            if found.times and is_dated_by_name(catalog.files[found.file]):
                self._times_by_name[found.file] = int(found.times.stamps[0])

    def period(self, name: str, pieces: dict[ChannelTimes, Rows]) -> tuple[Period, tuple[int, ...]]:
        """Return the period that has these rows of each schedule, and the positions of its files in the source."""
        used = [
            column for rows in pieces.values() for column in (rows["file"], rows["base_file"][rows["base_factor"] != 0])
        ]
        files, schedules = np.unique(np.concatenate(used)), {}
        for times, rows in pieces.items():
            loaded = repack_fields(rows[LOADED_COLUMNS][: 0 if self._catalog.settings.points else None])
            loaded["file"] = np.searchsorted(files, loaded["file"])
            loaded["base_file"] = np.searchsorted(files, loaded["base_file"]) * (loaded["base_factor"] != 0)
            schedules[times] = Schedule(times.schedule.timeline, loaded)
        numbers = tuple(files.tolist())
        blocks = tuple(
            BlockRecipe(
                number,
                planned.channel,
                self._variables[number],
                tuple(self._fields_by_file(variable, numbers) for variable in planned.variables),
                schedules[planned.times],
                planned.grid,
                planned.times.aggregate,
            )
            for number, planned in enumerate(self._channels)
            if planned.times and planned.times in schedules
        )
        formats = tuple(self._catalog.files[file].contents.format for file in numbers)
        file_times = tuple(map(self._times_by_name.get, numbers)) if self._catalog.settings.points else ()
        return Period(name, formats, blocks, file_times), numbers

    def _fields_by_file(self, variable: SourceVariable, files: Sequence[int]) -> FieldsByFile:
        fields = [self._fields[variable].get(file) for file in files]
        positions = {field: position for position, field in enumerate(dict.fromkeys(filter(None, fields)))}
        return FieldsByFile(
            tuple(positions), np.array([positions[field] if field else -1 for field in fields], np.int64)
        )


def _as_loaded(planned: PlannedChannel, number: int) -> Variable:
    variable = planned.variables[number]
    is_timeless = planned.times is not None and number in planned.times.timeless
    reset = (variable.stated and variable.stated.reset) or ""
    return Variable(variable.name, variable.label, variable.unit, is_timeless, reset, variable.turned_from)
