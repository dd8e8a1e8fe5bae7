"""One variable's records across a source's files, dated by the files, by their names and by the source's settings."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.align.schedule import BOUND_TOLERANCE, Intervals
from datakiln.grid.format import TimeStep
from datakiln.grid.sources.contents import Places, RecordTimes, ScatteredPoints
from datakiln.grid.source_settings import duration_seconds
from datakiln.grid.stages.load.operands import locate
from datakiln.grid.stages.load.options import Operand
from datakiln.grid.stages.load.planning.catalog import CatalogFile
from datakiln.grid.stages.load.planning.source import CatalogedSource, sentence
from datakiln.grid.timeline import DAY, HOUR, LAST_YEAR, Integers, Timeline, moment_text, seconds_of

PRECISIONS = ("year", "month", "day", "second")
DATE_PARTS = ("year", "month", "day", "hour")


class Holding(NamedTuple):
    """One variable as one file holds it: on which places, and at which times."""

    file: int
    """A position in `CatalogedSource.files`."""
    places: Places
    times: RecordTimes | None
    """None if it is static."""
    repeats: bool = False
    """Whether the variable has no time, and its one map stands for every record of its file."""


@dataclass(frozen=True, eq=False)
class Records:
    """A variable's records in all files. Each array has one item for each record, in the order of `times`."""

    files: NDArray[np.intp]
    positions: NDArray[np.intp]
    """Within its file."""
    times: Intervals
    calendar: str
    precision: str
    """The coarsest of `PRECISIONS` among the files."""

    def taken(self, chosen: NDArray[Any]) -> Self:
        return replace(self, files=self.files[chosen], positions=self.positions[chosen], times=self.times.taken(chosen))

    def sorted(self) -> Self:
        return self.taken(np.lexsort((self.positions, self.files, self.times.middle)))

    def describe(self, source: CatalogedSource, record: int) -> str:
        """Name a record's file and time in a message."""
        return f"{moment_text(self.calendar, self.times.middle[record])} in {source.files[self.files[record]].path}"


Placement = tuple[tuple[int, int, int], ...]
"""Where an operand's times are found: for each kind of file that has it, the kind's `id`, the position of the group,
and that of the lead time. Operands with equal placements have the same records, which are then worked out once."""


def placement_of(source: CatalogedSource, operand: Operand) -> Placement:
    """Find an operand in each kind of file, and check that it is of points just if the source is."""
    placement = []
    for file in source.unlike_files:
        if found := locate(file.kind.contents, operand):
            _check_places(source, operand.name, file.path, file.kind.contents.groups[found.group].places)
            times = file.times[found.group]
            lead = dict(found.layer.positions)[times.by_level[0]] if times and times.by_level else 0
            placement.append((id(file.kind), found.group, lead))
    return tuple(placement)


def holdings_of(source: CatalogedSource, placement: Placement) -> list[Holding]:
    """Return a variable in each file that has it at the chosen levels, with the times that count for it."""
    located = {kind: (group, lead) for kind, group, lead in placement}
    holders = [(number, file) for number, file in enumerate(source.files) if id(file.kind) in located]
    names_are_coarse = _have_coarse_names([file for _, file in holders])
    is_static = source.settings.time == "static"
    is_one_map = is_static and source.settings.aggregate is None
    holdings = []
    for number, file in holders:
        group, lead = located[id(file.kind)]
        times, repeats = file.times[group], False
        if times and times.by_level:
            times = times.by_level[1][lead]
        if file.date and _record_count(file) <= 1 and not is_static:
            times = _dated_by_name(source, file, names_are_coarse)
        elif times is None and (len(holders) > 1 or not source.name) and not is_one_map:
            times = next(filter(None, file.times), None)
            repeats = times is not None
        holdings.append(Holding(number, file.kind.contents.groups[group].places, times, repeats))
    return holdings


def dated_records(source: CatalogedSource, name: str, holdings: Sequence[Holding], step: TimeStep) -> Records:
    """Pool the files' records. `step` is that of the blocks, which decides whether calendars may differ."""
    times = [_decoded(source, name, holding) for holding in holdings]
    calendars = {each.calendar: source.files[holding.file].path for holding, each in zip(holdings, times, strict=True)}
    check_one_calendar(calendars, step)
    calendar, counts = times[0].calendar, [each.count for each in times]
    # Columns: the timestamp, the start and the end. A file without bounds has -1 for those.
    rows = [
        (stamp, *sorted(bounds))
        for each in times
        for stamp, bounds in zip(each.stamps, each.bounds or [(-1, -1)] * each.count, strict=True)
    ]
    seconds = np.array(rows, np.int64).reshape(-1, 3)
    stated = seconds[:, 1] >= 0
    seconds[~stated, 1:] = seconds[~stated, :1]
    for other in calendars.keys() - {calendar}:
        theirs = np.repeat([each.calendar == other for each in times], counts)
        seconds[theirs] = in_calendar(seconds[theirs], other, calendar)
    stamps, start, end = shifted(source, seconds, calendar).T
    is_mean = end > start
    # CESM begins a file of means with the initial state, as a record of no length.
    kept = is_mean | ~stated if is_mean.any() else np.ones(len(stamps), bool)
    if is_mean.any() and (np.abs(end - stamps) <= BOUND_TOLERANCE * (end - start))[is_mean].all():
        message = "the source stamps each interval with its end. Each is counted where its middle lies."
        if duration_seconds(source.settings.shift or "0s") < 0:
            message += " `shift` moves it further still: remove that if it was meant to do the same."
        source.warn(message)
    bounds = np.stack([start, end], axis=1) if is_mean[kept].all() else None
    records = Records(
        *files_and_positions(holdings, counts),
        Intervals(np.where(is_mean, (start + end) // 2, stamps), bounds),
        calendar,
        min((each.precision for each in times), key=PRECISIONS.index),
    )
    if not kept.any():
        raise DataError(f"{source.files_text} has no record of `{name}`.\nDownload it again, or check the path.")
    return records.taken(kept).sorted()


def files_and_positions(
    holdings: Sequence[Holding], counts: Sequence[int]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the file of each record and its position there, where each holding has so many records."""
    positions = [
        np.zeros(count, np.intp) if holding.repeats else np.arange(count)
        for holding, count in zip(holdings, counts, strict=True)
    ]
    return np.repeat([holding.file for holding in holdings], counts), np.concatenate(positions)


def check_one_calendar(calendars: dict[str, str], step: TimeStep) -> None:
    """Refuse several calendars at a step where their days count. `calendars` names a file or a source for each."""
    if len(calendars) > 1 and step not in ("month", "year"):
        listed = " and ".join(f"{owner} has the calendar {name}" for name, owner in calendars.items())
        raise DataError(
            f"{listed}, so their days do not match.\n"
            "Set `time_step: month`, or convert them to one calendar, as xarray's `convert_calendar` does."
        )


def no_common_time(source: CatalogedSource, names: Sequence[str]) -> DataError:
    """Return the error for variables of one channel whose records cannot be paired."""
    listed = " and ".join(f"`{name}`" for name in names)
    return DataError(
        f"{listed} of {source.files_text} are not at the same times, so no expression can combine their records.\n"
        "Make them separate sources, and combine their channels with `derived`."
    )


def shifted(source: CatalogedSource, seconds: Integers, calendar: str) -> Integers:
    """Return the times with the source's `shift` added."""
    result = seconds + duration_seconds(source.settings.shift or "0s")
    if result.size and (result.min() < 0 or result.max() >= seconds_of(calendar, LAST_YEAR, 1, 1)):
        raise DataError(f"{source.files_text} has times outside the years 0 to 9998.\nCorrect them, or `shift`.")
    return result


def in_calendar(seconds: Integers, own: str, calendar: str, year: int | None = None) -> Integers:
    """Return the same dates in another calendar, and in `year` if given. A day that it lacks is its month's last."""
    dates = Timeline("day", own).dates_of(seconds // DAY)
    years = dates["year"] if year is None else np.full_like(seconds, year)
    days = np.minimum(dates["day"], Timeline("day", calendar).days_in(years, dates["month"]))
    return seconds_of(calendar, years, dates["month"], days, seconds % DAY)


def _check_places(source: CatalogedSource, name: str, path: str, places: Places) -> None:
    if isinstance(places, ScatteredPoints) and not source.settings.points:
        raise DataError(
            f"{path} holds `{name}` at scattered points, not on a grid.\n{sentence(source.advice('points: true'))} "
            "If no other source is on a grid, give the dataset one, such as `grid: {resolution: 1}`."
        )
    if source.settings.points and not isinstance(places, ScatteredPoints):
        raise DataError(
            f"{path} does not hold `{name}` at scattered points.\nRemove `points`. If it has latitudes and longitudes "
            "that were not found, name them with `coordinates: {latitude: ..., longitude: ...}`."
        )


def _record_count(file: CatalogFile) -> int:
    return max((times.count for times in file.times if times), default=0)


def _own_times(file: CatalogFile) -> RecordTimes | None:
    return next((times for times in file.times if times and times.stamps), None)


def _have_coarse_names(files: Sequence[CatalogFile]) -> bool:
    """Whether the dates in the names stand for several records each.

    They do for yearly files of monthly means, and for daily files of which the path matches only `{year}/{month}/`.
    """
    stamps: dict[tuple[object, ...], set[int]] = defaultdict(set)
    for file in files:
        if file.date and (own := _own_times(file)):
            stamps[os.path.dirname(file.path), *file.date.values()].add(own.stamps[0])
    return any(_record_count(file) > 1 for file in files) or any(len(each) > 1 for each in stamps.values())


def _decoded(source: CatalogedSource, name: str, holding: Holding) -> RecordTimes:
    path = source.files[holding.file].path
    if holding.times is None:
        raise DataError(
            f"{path} has no time for `{name}`, although other files of the source have.\n"
            "Leave it out of the path, or date the files by their names, as in `sst_{year}{month}.nc`."
        )
    if holding.times.problem:
        remedy = source.advice("time: static" if holding.times.count == 1 else "time: climatology")
        holds = "always" if holding.times.count == 1 else "for every year"
        problem = holding.times.problem.removeprefix(f"{path}: ")
        raise DataError(f"{path}: {problem} If its records hold {holds}, {remedy}.")
    return holding.times


def _dated_by_name(source: CatalogedSource, file: CatalogFile, names_are_coarse: bool) -> RecordTimes:
    """Return the time that a file's name gives. Its own time supplies what is lacking, such as the year of a month.

    Where names are coarse, as `_have_coarse_names` says, a file's own time is kept if it agrees with the name.
    """
    own = _own_times(file)
    calendar, date = own.calendar if own else "standard", dict(file.date)
    finest = max(date, key=DATE_PARTS.index)
    day_of_year = date.pop("day") if "day" in date and "month" not in date else None
    if source.settings.time == "climatology" and "year" not in date:
        calendar, date["year"] = "all_leap" if day_of_year is None or _has_day_366(source) else "noleap", 0
    stated = Timeline("1h", calendar).dates_of(own.stamps[0] // HOUR) if own else {}
    if own and names_are_coarse:
        as_named = stated if day_of_year is None else {**stated, "day": stated["day_of_year"]}
        if all(as_named[part] == value for part, value in file.date.items()):
            return own
    for part in DATE_PARTS[: 1 if day_of_year is not None else DATE_PARTS.index(finest)]:
        if part not in date and not own:
            remedy = f"Put `{{{part}}}` in the path."
            if part == "year":
                remedy += f" If it holds for every year, {source.advice('time: climatology')}."
            raise DataError(f"neither the name of {file.path} nor the file gives its {part}.\n{remedy}")
        date.setdefault(part, int(stated.get(part, 0)))
    stamp = _stamp_of(calendar, date, day_of_year)
    if stamp is None:
        raise DataError(f"the name of {file.path} gives {file.date}, which is no date.\nCorrect the source's path.")
    precision: Any = "second" if finest == "hour" else finest
    return RecordTimes(1, (stamp,), calendar=calendar, precision=precision)


def _has_day_366(source: CatalogedSource) -> bool:
    return any(file.date.get("day") == 366 for file in source.files)


def _stamp_of(calendar: str, date: dict[str, int], day_of_year: int | None) -> int | None:
    """Return the start of a date, or None if the calendar has no such date."""
    year, month, day, hour = date["year"], date.get("month", 1), day_of_year or date.get("day", 1), date.get("hour", 0)
    if not (year < LAST_YEAR and 1 <= month <= 12 and day >= 1 and day_of_year != 0 and hour < 24):
        return None
    stamp, limit = seconds_of(calendar, year, [month, month + (12 if day_of_year else 1)], [day, 1]).tolist()
    return int(stamp + hour * HOUR) if stamp < limit else None
