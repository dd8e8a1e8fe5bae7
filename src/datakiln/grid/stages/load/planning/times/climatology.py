"""A climatology's records, placed in the year 0, from which every year of a dataset reads."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from datakiln.core.errors import DataError
from datakiln.grid.align.schedule import Intervals
from datakiln.grid.stages.load.planning.source import CatalogedSource
from datakiln.grid.stages.load.planning.times.doubts import without_repeats
from datakiln.grid.stages.load.planning.times.records import (
    Holding,
    Records,
    dated_records,
    files_and_positions,
    in_calendar,
)
from datakiln.grid.timeline import DAY, Timeline

CALENDAR_OF_LENGTH = {12: "noleap", 360: "360_day", 365: "noleap", 366: "all_leap"}


def climatology_records(source: CatalogedSource, name: str, holdings: Sequence[Holding]) -> Records:
    """Return the records by their dates, or in their order where the time axis gives no dates.

    Their precision is `month` or `day`, and their calendar has just the days that they have.
    """
    if any(holding.times is None or holding.times.problem for holding in holdings):
        return _in_order(source, name, holdings)
    # The bounds of a climatology span the years that it was made from, so its timestamps count.
    by_stamps = [_without_long_bounds(holding) for holding in holdings]
    records = without_repeats(source, name, dated_records(source, name, by_stamps, "month"), is_series=False)
    dates = Timeline("day", records.calendar).dates_of(records.times.middle // DAY)
    within_a_year = np.ptp(records.times.middle) < 366 * DAY
    years_and_months = set(zip(dates["year"].tolist(), dates["month"].tolist(), strict=True))
    if source.settings.aggregate == "sum" and not within_a_year and len(years_and_months) > 12:
        raise DataError(
            f"{source.files_text} holds `{name}` for several years, and `aggregate: sum` would add them all into the "
            "one year of a climatology.\nSet `aggregate: mean`, which gives the mean amount in one record."
        )
    if (
        len(records.times) == 12
        and within_a_year
        and len(set(dates["month"].tolist())) == 11
        and dates["month"][0] == 1
    ):
        return _evenly(records)  # Twelve equal parts of a year, whose stamps drift across the months' ends.
    has_leap_day = ((dates["month"] == 2) & (dates["day"] == 29)).any()
    calendar = "360_day" if records.calendar == "360_day" else "all_leap" if has_leap_day else "noleap"
    middle = in_calendar(records.times.middle, records.calendar, calendar, year=0)
    precision = "month" if (records.times.spacing or np.inf) >= 27 * DAY else "day"
    return replace(records, times=Intervals(middle, None), calendar=calendar, precision=precision).sorted()


def _without_long_bounds(holding: Holding) -> Holding:
    times = holding.times
    if times and times.bounds and any(abs(end - start) > 366 * DAY for start, end in times.bounds):
        return holding._replace(times=replace(times, bounds=None))
    return holding


def _in_order(source: CatalogedSource, name: str, holdings: Sequence[Holding]) -> Records:
    """Order the records by the raw values of their time axis, or as one file holds them."""
    counts = [holding.times.count if holding.times else 1 for holding in holdings]
    cycle = [value for holding in holdings for value in (holding.times and holding.times.cycle) or ()]
    if len(set(cycle)) != sum(counts):
        if len(holdings) > 1:
            raise DataError(
                f"{source.files_text} do not say which month or day each `{name}` is for.\n"
                "Put `{month}` in the path where their names give it, as in `woa_s{month}.nc`."
            )
        cycle = list(range(sum(counts)))
    if sum(counts) not in CALENDAR_OF_LENGTH:
        raise DataError(
            f"{source.files_text} holds {sum(counts):,} undated records of `{name}`, and a climatology has 12 months "
            "or the 360, 365 or 366 days of a year.\nCorrect `time`, or the path."
        )
    no_times = Intervals(np.zeros(sum(counts), np.int64), None)
    unordered = Records(*files_and_positions(holdings, counts), no_times, calendar="", precision="")
    return _evenly(unordered.taken(np.argsort(cycle)))


def _evenly(records: Records) -> Records:
    """Take the records, in their order, for the months or the days of a year."""
    count = len(records.files)
    timeline = Timeline("month" if count == 12 else "day", CALENDAR_OF_LENGTH[count])
    times = Intervals(timeline.starts(np.arange(count)), None)
    return replace(records, times=times, calendar=timeline.calendar, precision=timeline.step)
