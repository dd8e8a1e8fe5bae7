"""One variable's records in all files of a source, as the rows of a schedule that has no steps yet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.field import RecordTimes
from datakiln.grid.format import TimeStep
from datakiln.grid.plan.catalog import Catalog, FieldInFile
from datakiln.grid.plan.totals import as_intervals
from datakiln.grid.plan.variables import SourceVariable
from datakiln.grid.schedule import Rows, Schedule, new_rows
from datakiln.grid.timeline import DAY, LAST_YEAR, Timeline, in_calendar, moment_text, seconds_of

PRECISIONS = ("year", "month", "day", "second")
CALENDAR_OF_LENGTH = {12: "noleap", 360: "360_day", 365: "noleap", 366: "all_leap"}
_TIMES = ("stamp", "start", "end")


@dataclass(frozen=True, eq=False)
class Records(Schedule):
    """A variable's records in the order of their times. Their timeline gives just the calendar."""

    precision: str = "second"
    """The coarsest of `PRECISIONS` among the files."""

    def text(self, catalog: Catalog, row: int) -> str:
        """Name a record's time and file in a message."""
        return (
            f"{moment_text(self.timeline.calendar, self.rows['time'][row])} in {catalog.path(self.rows['file'][row])}"
        )

    def in_order(self) -> "Records":
        """Return them in the order of time, and then of files."""
        return self[np.lexsort((self.rows["record"], self.rows["file"], self.rows["time"]))]


def dated_records(
    catalog: Catalog, variable: SourceVariable, in_files: Sequence[FieldInFile], step: TimeStep
) -> Records:
    """Pool the files' records, and apply `quantities`, `select` and `shift`. `step` decides if calendars may differ."""
    times = [_decoded(catalog, variable.name, found) for found in in_files]
    check_one_calendar(
        {own.calendar: str(catalog.path(found.file)) for found, own in zip(in_files, times, strict=True)}, step
    )
    calendar, (rows, is_stated) = times[0].calendar, _pooled(in_files, times)
    if len(rows) and not catalog.settings.points:
        is_interval = rows["end"] > rows["start"]
        if variable.quantity != "total" and is_interval.any():
            # CESM begins a file of means with the initial state, as a record of no length.
            rows, is_stated = rows[is_interval | ~is_stated], is_stated[is_interval | ~is_stated]
        rows = as_intervals(catalog, variable, rows, has_bounds=bool(is_stated.all() and is_interval.any()))
    if variable.lead is not None:
        rows = rows[np.isclose(rows["lead"], variable.lead)]
    if not len(rows):
        raise DataError(f"{catalog} has no record of `{variable.name}`.\nDownload it again, or check the path.")
    for column in _TIMES:
        rows[column] += catalog.settings.shift_seconds
        if rows[column].min() < 0 or rows[column].max() >= seconds_of(calendar, LAST_YEAR, 1, 1):
            raise DataError(f"{catalog} has times outside the years 0 to 9998.\nCorrect them, or `shift`.")
    rows["time"] = np.where(rows["end"] > rows["start"], (rows["start"] + rows["end"]) // 2, rows["stamp"])
    return Records(
        Timeline(step, calendar), rows, min((own.precision for own in times), key=PRECISIONS.index)
    ).in_order()


def _pooled(in_files: Sequence[FieldInFile], times: Sequence[RecordTimes]) -> tuple[Rows, NDArray[np.bool_]]:
    """Return a row for each record, in the first file's calendar, and whether its file states its bounds."""
    calendar, counts = times[0].calendar, [len(own.stamps) for own in times]
    rows = rows_of(in_files, counts)
    rows["stamp"] = np.concatenate([own.stamps for own in times])
    bounds = np.concatenate(
        [own.stamps.repeat(2).reshape(-1, 2) if own.bounds is None else own.bounds for own in times]
    )
    rows["start"], rows["end"] = np.sort(bounds).T
    is_stated = np.repeat([own.bounds is not None for own in times], counts)
    for column, values in (("run", [own.runs for own in times]), ("lead", [own.leads for own in times])):
        if any(own is not None for own in values):
            rows[column][np.repeat([own is not None for own in values], counts)] = np.concatenate(
                [own for own in values if own is not None]
            )
    for other in {own.calendar for own in times} - {calendar}:
        theirs = np.repeat([own.calendar == other for own in times], counts)
        for column in _TIMES:
            rows[column][theirs] = in_calendar(rows[column][theirs], other, calendar)
    return rows, is_stated


def rows_of(in_files: Sequence[FieldInFile], counts: Sequence[int]) -> Rows:
    """Return a row without a time for each record, where each file has so many."""
    records = np.arange(sum(counts)) - np.repeat(np.cumsum(counts) - counts, counts)
    repeats = np.repeat([bool(found.times and found.times.repeats_one_map) for found in in_files], counts)
    return new_rows(np.repeat([found.file for found in in_files], counts), np.where(repeats, 0, records))


def record_counts(in_files: Sequence[FieldInFile]) -> list[int]:
    """Return how many records each file has."""
    return [found.times.count if found.times else 1 for found in in_files]


def check_one_calendar(calendars: Mapping[str, str], step: TimeStep) -> None:
    """Refuse several calendars at a step where their days count. `calendars` names a file or a source for each."""
    if len(calendars) > 1 and step not in ("month", "year"):
        listed = " and ".join(f"{owner} has the calendar {name}" for name, owner in calendars.items())
        raise DataError(
            f"{listed}, so their days do not match.\n"
            "Set `time_step: month`, or convert them to one calendar, as xarray's `convert_calendar` does."
        )


def without_long_bounds(found: FieldInFile) -> FieldInFile:
    """The bounds of a climatology span the years that it was made from, so its timestamps count."""
    times = found.times
    if times and times.bounds is not None and (np.abs(np.diff(times.bounds)) > 366 * DAY).any():
        return found._replace(times=replace(times, bounds=None))
    return found


def in_year_zero(catalog: Catalog, name: str, records: Records) -> Records:
    """Return a climatology's dated records in the year 0, of a calendar that has just the days that they have."""
    own, times = records.timeline.calendar, records.rows["time"]
    dates = Timeline("day", own).dates_of(times // DAY)
    months = np.unique(12 * dates["year"] + dates["month"])
    if catalog.settings.aggregate == "sum" and np.ptp(times) >= 366 * DAY and len(months) > 12:
        raise DataError(
            f"{catalog} holds `{name}` for several years, and `aggregate: sum` would add them all into the one year of "
            "a climatology.\nSet `aggregate: mean`, which gives the mean amount in one record."
        )
    has_leap_day = ((dates["month"] == 2) & (dates["day"] == 29)).any()
    calendar = "360_day" if own == "360_day" else "all_leap" if has_leap_day else "noleap"
    rows = records.rows.copy()
    for column in (*_TIMES, "time"):
        rows[column] = in_calendar(times, own, calendar, year=0)
    precision = "month" if (records.spacing or np.inf) >= 27 * DAY else "day"
    return Records(Timeline("day", calendar), rows, precision).in_order()


def as_one_year(catalog: Catalog, name: str, in_files: Sequence[FieldInFile]) -> Records:
    """Take records without dates for the months or days of the year 0, in the order of their axis or their file."""
    counts = record_counts(in_files)
    cycle = [value for found in in_files for value in (found.times and found.times.cycle) or ()]
    if len(set(cycle)) != sum(counts):
        if len(in_files) > 1:
            raise DataError(
                f"{catalog} do not say which month or day each `{name}` is for.\n"
                "Put `{month}` in the path where their names give it, as in `woa_s{month}.nc`."
            )
        cycle = list(range(sum(counts)))
    if len(cycle) not in CALENDAR_OF_LENGTH:
        raise DataError(
            f"{catalog} holds {len(cycle):,} undated records of `{name}`, and a climatology has 12 months or the 360, "
            "365 or 366 days of a year.\nCorrect `time`, or the path."
        )
    timeline = Timeline("month" if len(cycle) == 12 else "day", CALENDAR_OF_LENGTH[len(cycle)])
    rows = rows_of(in_files, counts)[np.argsort(cycle)]
    return Records(
        timeline, new_rows(rows["file"], rows["record"], timeline.starts(np.arange(len(rows)))), timeline.step
    )


def _decoded(catalog: Catalog, name: str, found: FieldInFile) -> RecordTimes:
    path = catalog.path(found.file)
    if found.times is None:
        raise DataError(
            f"{path} has no time for `{name}`, although other files of the source have.\n"
            "Leave it out of the path, or date the files by their names, as in `sst_{year}{month}.nc`."
        )
    if found.times.problem:
        remedy = catalog.settings.advice("time: static" if found.times.count == 1 else "time: climatology")
        holds = "always" if found.times.count == 1 else "for every year"
        raise DataError(
            f"{path}: {found.times.problem.removeprefix(f'{path}: ')} If its records hold {holds}, {remedy}."
        )
    return found.times
