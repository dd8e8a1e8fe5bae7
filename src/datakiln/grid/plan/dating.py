"""When a variable's records are, by its files and by their names."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from datakiln.core.errors import DataError
from datakiln.grid.field import RecordTimes
from datakiln.grid.plan.catalog import Catalog, FieldInFile, SourceFile
from datakiln.grid.timeline import HOUR, LAST_YEAR, Timeline, seconds_of

DATE_PARTS = ("year", "month", "day", "hour")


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
