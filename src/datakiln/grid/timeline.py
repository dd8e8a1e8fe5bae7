"""Time steps as whole numbers that run on without a gap, in any calendar."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.grid.format import TimeStep

LAST_YEAR = 9999
CALENDARS = {
    **dict.fromkeys(("standard", "gregorian", "proleptic_gregorian"), "standard"),
    **dict.fromkeys(("noleap", "365_day"), "noleap"),
    **dict.fromkeys(("all_leap", "366_day"), "all_leap"),
    "360_day": "360_day",
    "julian": "julian",
}

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Timeline:
    """Step 0 begins with the year 0."""

    step: TimeStep
    calendar: str = "standard"

    def steps_of(self, year: Integers, month: Integers, day: Integers) -> Integers:
        if self.step == "year":
            return year
        months = 12 * year + (month - 1)
        return months if self.step == "month" else _month_starts(self.calendar)[months] + (day - 1)

    def days_in(self, year: Integers, month: Integers) -> Integers:
        starts, months = _month_starts(self.calendar), 12 * year + (month - 1)
        return starts.take(months + 1) - starts.take(months)

    def dates_of(self, steps: Any) -> dict[str, Integers]:
        """The year, month and day on which each step begins."""
        steps = np.asarray(steps, np.int64)
        if self.step == "day":
            months = np.searchsorted(_month_starts(self.calendar), steps, "right") - 1
            day = steps - _month_starts(self.calendar)[months] + 1
        else:
            months, day = steps * (12 if self.step == "year" else 1), np.ones_like(steps)
        return {"year": months // 12, "month": months % 12 + 1, "day": day}

    def period(self, first_year: int, last_year: int) -> range:
        """The steps of those years, both included."""
        years = np.array([min(max(year, 0), LAST_YEAR + 1) for year in (first_year, last_year + 1)])
        return range(*self.steps_of(years, np.ones_like(years), np.ones_like(years)).tolist())

    def texts(self, steps: Any) -> list[str]:
        """Such as "2004", "2004-07" or "2004-07-31"."""
        dates, length = self.dates_of(steps).values(), {"year": 4, "month": 7, "day": 10}[self.step]
        return [f"{year:04}-{month:02}-{day:02}"[:length] for year, month, day in zip(*dates, strict=True)]

    def text(self, step: int) -> str:
        return self.texts([step])[0]


@cache
def _month_starts(calendar: str) -> Integers:
    years = np.arange(LAST_YEAR + 1)
    lengths = np.tile([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31], (len(years), 1))
    gregorian = (years % 4 == 0) & ((years % 100 != 0) | (years % 400 == 0))
    lengths[:, 1] += {"standard": gregorian, "julian": years % 4 == 0, "all_leap": True}.get(calendar, False)
    return np.concatenate([[0], np.cumsum(np.full(lengths.size, 30) if calendar == "360_day" else lengths)])
