"""Times as whole numbers in any calendar: seconds, and time steps, both counted from the start of the year 0."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from datakiln.core.errors import DataError
from datakiln.core.wording import counted
from datakiln.grid.format import HOURS_IN_STEP, TimeStep
from datakiln.grid.splits import Dates, Day, Split, first_day, last_day

LAST_YEAR = 9999
HOUR = 3600
DAY = 24 * HOUR
LARGEST_ZONE_OFFSET = 14 * HOUR
"""No time zone is further ahead of UTC."""
RUNS_NAMED = 4
CALENDARS = {
    **dict.fromkeys(("standard", "gregorian", "proleptic_gregorian"), "standard"),
    **dict.fromkeys(("noleap", "365_day"), "noleap"),
    **dict.fromkeys(("all_leap", "366_day"), "all_leap"),
    "360_day": "360_day",
    "julian": "julian",
}
"""From each of CF's names for a calendar to the one that `Timeline` takes."""

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Timeline:
    """Numbers the time steps of one length, so that they run on without a gap. Step 0 begins with the year 0.

    The timeline of a dataset, a split or a cube also knows which of those steps it holds.
    """

    step: TimeStep
    calendar: str = "standard"
    start: int = 0
    stop: int = 0

    @property
    def steps(self) -> range:
        """The steps that it holds."""
        return range(self.start, self.stop)

    def holding(self, steps: range) -> Self:
        """Return the timeline of these steps."""
        return replace(self, start=steps.start, stop=steps.stop)

    def steps_in(self, split: Split, name: str) -> Integers:
        """Return those of its steps that belong to a split, in ascending order. No date of it may divide a step."""
        pieces = []
        for dates in split.ranges:
            ends = self.seconds_between(dates)
            first, stop = self.steps_at(ends).tolist()
            for verb, date, second, step in zip(("begins", "ends"), dates, ends, (first, stop), strict=True):
                if self.starts(step) != second:
                    raise DataError(
                        f"`{name}` {verb} inside a {self.unit}, at {date}.\n"
                        f"Write a whole {self.unit}, such as {self.text(step)}, or set `time_step`."
                    )
            steps = np.arange(max(first, self.start), min(stop, self.stop))
            pieces.append(steps[np.isin((steps - first) % split.every, split.offsets)])
        return np.unique(np.concatenate(pieces))

    def seconds_between(self, dates: Dates) -> tuple[int, int]:
        """Return the second at which the first date begins, and that at which the last one ends."""
        year, month, day = last_day(dates[1])
        return self._second_of(first_day(dates[0])), self._second_of((year, month, day + 1))

    def __str__(self) -> str:
        return " to ".join(self.texts([self.start, self.stop - 1]))

    @property
    def unit(self) -> str:
        """What a message calls one step, such as "month" or "6-hour step"."""
        return f"{HOURS_IN_STEP[self.step]}-hour step" if self.step in HOURS_IN_STEP else self.step

    def steps_of(self, year: Integers, month: Integers, day: Integers) -> Integers:
        """Return the step that holds the start of each date."""
        if self.step == "year":
            return year
        months = 12 * year + (month - 1)
        if self.step == "month":
            return months
        days: Integers = _month_starts(self.calendar)[months] + (day - 1)
        return days if self.step == "day" else days * (DAY // self._seconds)

    def steps_at(self, seconds: ArrayLike) -> Integers:
        """Return the step that holds each moment."""
        moments = np.asarray(seconds, np.int64)
        if self.step not in ("month", "year"):
            return moments // self._seconds
        months: Integers = np.searchsorted(_month_starts(self.calendar), moments // DAY, "right") - 1
        return months if self.step == "month" else months // 12

    def starts(self, steps: ArrayLike) -> Integers:
        """Return the second at which each step begins."""
        numbers = np.asarray(steps, np.int64)
        if self.step not in ("month", "year"):
            return numbers * self._seconds
        return DAY * _month_starts(self.calendar)[numbers * (12 if self.step == "year" else 1)]

    def days_in(self, year: Integers, month: Integers) -> Integers:
        """Return the length of each month."""
        starts, months = _month_starts(self.calendar), 12 * year + (month - 1)
        return starts.take(months + 1) - starts.take(months)

    def dates_of(self, steps: ArrayLike) -> dict[str, Integers]:
        """Return the `year`, `month`, `day`, `hour` and `day_of_year` at which each step begins."""
        seconds, starts = self.starts(steps), _month_starts(self.calendar)
        months, days = Timeline("month", self.calendar).steps_at(seconds), seconds // DAY
        return {
            "year": months // 12,
            "month": months % 12 + 1,
            "day": days - starts[months] + 1,
            "hour": seconds % DAY // HOUR,
            "day_of_year": days - starts[months - months % 12] + 1,
        }

    def period(self, first_year: int, last_year: int) -> range:
        """Return the steps of those years, both included."""
        years = np.array([min(max(year, 0), LAST_YEAR + 1) for year in (first_year, last_year + 1)])
        return range(*self.steps_of(years, np.ones_like(years), np.ones_like(years)).tolist())

    def texts(self, steps: ArrayLike) -> list[str]:
        """Spell each step, as "2004", "2004-07", "2004-07-31" or "2004-07-31T06"."""
        dates, length = self.dates_of(steps), {"year": 4, "month": 7, "day": 10}.get(self.step)
        parts = zip(*(dates[part].tolist() for part in ("year", "month", "day", "hour")), strict=True)
        return [f"{year:04}-{month:02}-{day:02}T{hour:02}"[:length] for year, month, day, hour in parts]

    def text(self, step: int) -> str:
        """Spell one step, as `texts` does."""
        return self.texts([step])[0]

    def _second_of(self, date: Day) -> int:
        """Return the second at which a day begins.

        A day past the end of its month stands for the next month's first.
        """
        year, month, day = min(max(date, (0, 1, 1)), (LAST_YEAR, 12, 32))
        days_in_month = int(self.days_in(np.array(year), np.array(month)))
        return int(seconds_of(self.calendar, year, month, 1)) + DAY * min(day - 1, days_in_month)

    @property
    def _seconds(self) -> int:
        """The length of a step of a day or less."""
        return HOUR * HOURS_IN_STEP.get(self.step, 24)


def longer_step(one: TimeStep, other: TimeStep | None) -> TimeStep:
    """Return the longer of two steps, of which at most the first is shorter than a day."""
    calendar_steps: tuple[TimeStep, ...] = ("year", "month", "day")
    return next((step for step in calendar_steps if step in (one, other)), one)


def in_calendar(seconds: Integers, own: str, calendar: str, year: int | None = None) -> Integers:
    """Return the same dates in another calendar, and in `year` if given. A day that it lacks is its month's last."""
    dates = Timeline("day", own).dates_of(seconds // DAY)
    years = dates["year"] if year is None else np.full_like(seconds, year)
    days = np.minimum(dates["day"], Timeline("day", calendar).days_in(years, dates["month"]))
    return seconds_of(calendar, years, dates["month"], days, seconds % DAY)


def seconds_of(calendar: str, year: ArrayLike, month: ArrayLike, day: ArrayLike, of_day: ArrayLike = 0) -> Integers:
    """Return the seconds from the start of the year 0 to each date, plus the seconds `of_day`."""
    days = Timeline("day", calendar).steps_of(*(np.asarray(part, np.int64) for part in (year, month, day)))
    return DAY * days + np.asarray(of_day, np.int64)


def moment_text(calendar: str, seconds: int) -> str:
    """Spell a moment, as "2004-07-31" at midnight and "2004-07-31 06:30" otherwise."""
    date, minutes = Timeline("day", calendar).text(seconds // DAY), seconds % DAY // 60
    return f"{date} {minutes // 60:02}:{minutes % 60:02}" if minutes else date


def steps_text(timeline: Timeline, steps: Integers) -> str:
    """Count and list ascending steps, as in "14 months (2001-03, 2004-01 to 2005-01)"."""
    runs = np.split(steps, np.flatnonzero(np.diff(steps) > 1) + 1)
    named = [" to ".join(dict.fromkeys(timeline.texts([run[0], run[-1]]))) for run in runs[:RUNS_NAMED]]
    if len(runs) > RUNS_NAMED:
        named.append("...")
    return f"{counted(len(steps), timeline.unit)} ({', '.join(named)})"


@cache
def _month_starts(calendar: str) -> Integers:
    """Return the day on which each month begins, from January of the year 0 to the January after `LAST_YEAR`."""
    years = np.arange(LAST_YEAR + 1)
    lengths = np.tile([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31], (len(years), 1))
    gregorian = (years % 4 == 0) & ((years % 100 != 0) | (years % 400 == 0))
    lengths[:, 1] += {"standard": gregorian, "julian": years % 4 == 0, "all_leap": True}.get(calendar, False)
    return np.concatenate([[0], np.cumsum(np.full(lengths.size, 30) if calendar == "360_day" else lengths)])
