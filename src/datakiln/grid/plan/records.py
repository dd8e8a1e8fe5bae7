"""One variable's records in all files of a source: when each is, and the rows of a schedule that has no steps yet."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.field import RecordTimes
from datakiln.grid.format import TimeStep
from datakiln.grid.plan.catalog import Catalog, FieldInFile, SourceFile, UnsettledError
from datakiln.grid.plan.variables import SourceVariable
from datakiln.grid.schedule import Rows, Schedule, new_rows
from datakiln.grid.source_settings import duration_seconds
from datakiln.grid.timeline import DAY, HOUR, LAST_YEAR, Timeline, in_calendar, moment_text, seconds_of

DATE_PARTS = ("year", "month", "day", "hour")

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


def as_intervals(catalog: Catalog, variable: SourceVariable, rows: Rows, has_bounds: bool) -> Rows:
    """Return a variable's records, with each total, and each mean of a forecast, for an interval of its own."""
    if variable.quantity == "total":
        rows = _differenced(_with_bounds(catalog, variable, rows, has_bounds), are_means=False)
    elif variable.field.statistic == "mean" and has_bounds and (rows["run"] >= 0).all():
        rows = _differenced(rows, are_means=True)
    _check_shift(catalog, variable, rows)
    return rows


def _with_bounds(catalog: Catalog, variable: SourceVariable, rows: Rows, has_bounds: bool) -> Rows:
    """Give each total the interval that the config states. One that the file states will do otherwise."""
    stated, stamps = variable.stated, rows["stamp"]
    if stated and stated.length:
        starts = stamps - duration_seconds(stated.length)
    elif stated and stated.reset:
        first_of_run = np.where(rows["run"] >= 0, rows["run"], stamps.min())
        starts = (stamps - 1) // DAY * DAY if stated.reset == "daily" else first_of_run
    elif has_bounds:
        return rows
    elif stated and stated.quantity == "running_total" and (rows["run"] >= 0).all():
        starts = rows["run"]
    else:
        name = variable.name
        raise UnsettledError(
            f"`{name}` of {catalog} is an accumulation, and the files do not say over which time.\n"
            f"If each value is the amount of the interval that ends at its timestamp, as in ERA5, "
            f"{catalog.settings.advice(f'quantities: {{{name}: {{total: 1h}}}}')}, with that interval. If it adds up "
            f"from 00 UTC, as in ERA5-Land, write `{{running_total: daily}}` there, or `never` if it is never reset.",
            "quantities",
            {name: {"total": f"{max(60, np.median(np.diff(np.unique(stamps)))) / 3600 if np.ptp(stamps) else 1:g}h"}},
            "`{running_total: daily}` if it adds up from 00 UTC, as in ERA5-Land, and `{total: 1h}` if each "
            "holds an hour, as in ERA5",
        )
    rows["start"], rows["end"] = starts, stamps
    return rows


def _differenced(rows: Rows, *, are_means: bool) -> Rows:
    """Take from each record the one before it that has the same start.

    Of those that end together, keep the shortest.
    """
    rows = rows[np.lexsort((rows["record"], rows["file"], rows["end"], rows["start"], rows["run"]))]
    is_new_start = _changes(rows, "run", "start")
    interval = np.cumsum(is_new_start | _changes(rows, "end")) - 1
    first_row = np.flatnonzero(np.diff(interval, prepend=-1))
    later = np.flatnonzero(~is_new_start[first_row][interval])
    stated_lengths = rows["end"] - rows["start"]
    if len(later):
        # Where files overlap, a record's own file has the right base, since the other may be another version.
        in_file = {pair: row for row, pair in enumerate(zip(interval.tolist(), rows["file"].tolist(), strict=True))}
        wanted = zip((interval[later] - 1).tolist(), rows["file"][later].tolist(), strict=True)
        bases = rows[[in_file.get(pair, first_row[pair[0]]) for pair in wanted]]
        own, earlier = stated_lengths[later], bases["end"] - bases["start"]
        rows["base_file"][later], rows["base_record"][later], rows["start"][later] = (
            bases["file"],
            bases["record"],
            bases["end"],
        )
        rows["factor"][later] = own / (own - earlier) if are_means else 1
        rows["base_factor"][later] = -earlier / (own - earlier) if are_means else -1
    rows, stated_lengths = rows[stated_lengths > 0], stated_lengths[stated_lengths > 0]
    order = np.lexsort((rows["file"], stated_lengths, -rows["start"], rows["end"], rows["run"]))
    rows, stated_lengths = rows[order], stated_lengths[order]
    is_first = _changes(rows, "run", "end")
    is_twin = stated_lengths == stated_lengths[np.flatnonzero(is_first)][np.cumsum(is_first) - 1]
    # A forecast with both buckets and running totals has its first interval twice. Any other twin is an overlap.
    is_overlap = is_twin & is_twin.all() & (_changes(rows, "file") | (rows["run"] < 0))
    return np.asarray(rows.compress(is_first | is_overlap))


def _changes(rows: Rows, *columns: str) -> NDArray[np.bool_]:
    """Return which rows differ from the one before in any of these columns. The first does."""
    changes = np.ones(len(rows), bool)
    changes[1:] = np.logical_or.reduce([np.diff(rows[column]) != 0 for column in columns])
    return changes


def _check_shift(catalog: Catalog, variable: SourceVariable, rows: Rows) -> None:
    """Refuse the shift that would move a record from its timestamp into its interval, where it has one already."""
    shift = catalog.settings.shift_seconds
    if (
        shift < 0
        and len(rows)
        and (rows["stamp"] == rows["end"]).all()
        and shift == -np.median(rows["end"] - rows["start"])
    ):
        raise DataError(
            f"`{variable.name}` counts in the interval before its timestamp as it is, so "
            f"`shift: {catalog.settings.shift}` would put it one interval early.\nRemove `shift`."
        )


def dated(catalog: Catalog, in_files: Sequence[FieldInFile]) -> list[FieldInFile]:
    """Return a variable's fields with the times that count for them.

    A file of one record is dated by its name, if the path has placeholders. A variable without time that each of
    several files has takes the times of its file's other variables, and its one map stands for all of those.
    """
    files = [catalog.files[found.file] for found in in_files]
    is_static = catalog.settings.time == "static"
    names_are_coarse = bool(files[0].source.date) and _have_coarse_names(files)
    may_repeat = (len(files) > 1 or not catalog.label) and not (is_static and catalog.settings.aggregate is None)
    result = []
    for found, file in zip(in_files, files, strict=True):
        times = found.times
        if is_dated_by_name(file) and not is_static:
            times = _dated_by_name(catalog, file, times or _own_times(file), names_are_coarse)
        elif times is None and may_repeat and (others := next(filter(None, file.times), None)):
            times = replace(others, repeats_one_map=True)
        result.append(found._replace(times=times))
    return result


def is_dated_by_name(file: SourceFile) -> bool:
    """Return whether the file's name says when its only record is."""
    return bool(file.source.date) and _record_count(file) <= 1


def _record_count(file: SourceFile) -> int:
    return max((times.count for times in file.times if times), default=0)


def _own_times(file: SourceFile) -> RecordTimes | None:
    return next((times for times in file.times if times and len(times.stamps)), None)


def _have_coarse_names(files: Sequence[SourceFile]) -> bool:
    """Return whether the dates in the names stand for several records each.

    They do for yearly files of monthly means, and for daily files of which the path matches only `{year}/{month}/`.
    """
    stamps: dict[tuple[object, ...], set[int]] = defaultdict(set)
    for file in files:
        if file.source.date and (own := _own_times(file)):
            stamps[file.source.path.parent, *file.source.date.values()].add(int(own.stamps[0]))
    return any(_record_count(file) > 1 for file in files) or any(len(own) > 1 for own in stamps.values())


def _dated_by_name(catalog: Catalog, file: SourceFile, own: RecordTimes | None, names_are_coarse: bool) -> RecordTimes:
    """Return the time that a file's name gives. Its own time supplies what is lacking, such as the year of a month.

    Its own time is kept if it is that of a forecast, or agrees with a name that stands for several records.
    """
    own = own if own and len(own.stamps) else None
    calendar, date = own.calendar if own else "standard", dict(file.source.date)
    finest = max(date, key=DATE_PARTS.index)
    day_of_year = date.pop("day") if "day" in date and "month" not in date else None
    if catalog.settings.time == "climatology" and "year" not in date:
        has_day_366 = day_of_year is None or any(other.source.date.get("day") == 366 for other in catalog.files)
        calendar, date["year"] = "all_leap" if has_day_366 else "noleap", 0
    stated = Timeline("1h", calendar).dates_of(own.stamps[0] // HOUR) if own else {}
    as_named = stated if day_of_year is None or not own else {**stated, "day": stated["day_of_year"]}
    agrees = own is not None and all(as_named[part] == value for part, value in file.source.date.items())
    if own and ((own.runs is not None and catalog.settings.time != "climatology") or (names_are_coarse and agrees)):
        return own
    for part in DATE_PARTS[: 1 if day_of_year is not None else DATE_PARTS.index(finest)]:
        if part not in date and not own:
            remedy = f" If it holds for every year: {catalog.settings.advice('time: climatology')}." * (part == "year")
            raise DataError(
                f"neither the name of {file.source.path} nor the file gives its {part}.\n"
                f"Put `{{{part}}}` in the path.{remedy}"
            )
        date.setdefault(part, int(stated.get(part, 0)))
    stamp = _stamp_of(calendar, date, day_of_year)
    if stamp is None:
        raise DataError(
            f"the name of {file.source.path} gives {file.source.date}, which is no date.\nCorrect the source's path."
        )
    if own and own.bounds is not None and own.bounds.min() <= stamp < own.bounds.max() and agrees:
        return own
    precision: Any = "second" if finest == "hour" else finest
    return RecordTimes(1, np.array([stamp]), calendar=calendar, precision=precision)


def _stamp_of(calendar: str, date: dict[str, int], day_of_year: int | None) -> int | None:
    """Return the start of a date, or None if the calendar has no such date."""
    year, month, day, hour = date["year"], date.get("month", 1), day_of_year or date.get("day", 1), date.get("hour", 0)
    if not (year < LAST_YEAR and 1 <= month <= 12 and day >= 1 and day_of_year != 0 and hour < 24):
        return None
    stamp, limit = seconds_of(calendar, year, [month, month + (12 if day_of_year else 1)], [day, 1]).tolist()
    return int(stamp + hour * HOUR) if stamp < limit else None
