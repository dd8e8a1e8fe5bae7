"""Numbers and texts that stand for times, as seconds from the start of the year 0.

The seconds are float64, which holds them exactly, so that NaN can mark a time that is missing.
Every function raises a `ValueError` that says why, if its input gives no dates.
"""

import re
import warnings
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

import cftime
import numpy as np
from numpy.typing import NDArray

from datakiln.grid.timeline import CALENDARS, DAY, HOUR, LAST_YEAR, Timeline, seconds_of

Precision = Literal["year", "month", "day", "second"]
Seconds = NDArray[np.float64]

_CALENDAR_ALIASES = {
    **dict.fromkeys(("360", "360_days", "360day", "360d", "uniform30day", "thirty_day_months"), "360_day"),
    **dict.fromkeys(("365", "365_days", "365day", "365d", "no_leap", "noleaps", "no_leap_year"), "noleap"),
    **dict.fromkeys(("366", "366_days", "366day", "366d", "allleap", "leap"), "all_leap"),
    **dict.fromkeys(("", "utc", "tai", "mixed", "gregorian_mixed"), "standard"),
    **dict.fromkeys(("proleptic", "prolepticgregorian", "iso8601"), "proleptic_gregorian"),
}
_SECONDS_IN = {
    **dict.fromkeys(("nanosecond", "ns"), 1e-9),
    **dict.fromkeys(("microsecond", "microsec", "us"), 1e-6),
    **dict.fromkeys(("millisecond", "millisec", "msec", "ms"), 1e-3),
    **dict.fromkeys(("second", "sec", "s"), 1),
    **dict.fromkeys(("minute", "min"), 60),
    **dict.fromkeys(("hour", "hr", "h"), HOUR),
    **dict.fromkeys(("day", "d"), DAY),
    "week": 7 * DAY,
    "common_year": 365 * DAY,
}
_MONTHS_IN = {"month": 1, "calendar_month": 1, "year": 12, "yr": 12, "calendar_year": 12}
_SINCE = re.compile(r"(\w+) +since +(.*)", re.I)
_ZONE = r" *(?:z|utc?|gmt)? *(?:(?:[-+]|(?<= ))\d\d?(?::?\d\d)?)?(?: *utc)?"
_CLOCK = r"(?:[t_ ]+(\d\d?)(?::?(\d\d?)(?::?(\d\d?(?:\.\d*)?))?)?)?"
_MOMENTS = (
    re.compile(rf"(-?\d{{1,4}})(?:[-/ ](\d\d?)(?:[-/ ](\d\d?){_CLOCK}{_ZONE})?)?", re.I),
    re.compile(r"(\d{4})(\d\d)(?:(\d\d)(?:[t_ ]?(\d\d):?(?:(\d\d):?(\d\d(?:\.\d*)?)?)?)?" + _ZONE + ")?", re.I),
)
_PRECISIONS: tuple[Precision, ...] = ("year", "month", "day", "second")
_FIRST_GREGORIAN_YEAR = 1583


class Moments(NamedTuple):
    """Decoded times, in the shape of what they were decoded from, and how finely they were stated."""

    seconds: Seconds
    precision: Precision = "second"


class WrittenMoment(NamedTuple):
    """A date and a time of day as a text spells them. A zone is passed over, which leaves the local time."""

    year: int
    month: int
    day: int
    second_of_day: float
    precision: Precision


def cf_calendar(stated: str) -> str:
    """Return CF's name for a calendar, given that name or a common alias."""
    name = re.sub(r"[- ]", "_", stated.strip().lower())
    if (name := _CALENDAR_ALIASES.get(name, name)) not in CALENDARS:
        raise ValueError(f"the calendar {stated!r} is none of {', '.join(CALENDARS)}")
    return name


def seconds_in(unit: str) -> float | None:
    """Return the length of a unit such as "hours", or None if it is no fixed length of time."""
    return _SECONDS_IN.get(unit.lower()) or _SECONDS_IN.get(unit.lower().removesuffix("s"))


def counts_from_origin(units: str) -> bool:
    """Return whether the units have CF's form, such as "days since 1850-01-01"."""
    return bool(_SINCE.fullmatch(units))


def parse_moment(text: str, day_first: bool | None = None) -> WrittenMoment:
    """Read a moment such as "1-1-1 0:0:0", "2001-04", "20010403T120000Z" or "03-APR-2001"."""
    if not (match := next(filter(None, (pattern.fullmatch(text.strip()) for pattern in _MOMENTS)), None)):
        return _as_people_write(text, day_first)
    year, month, day, hour, minute, second = match.groups()
    precision: Precision = "second" if hour else "day" if day else "month" if month else "year"
    of_day = HOUR * int(hour or 0) + 60 * int(minute or 0) + float(second or 0)
    return WrittenMoment(int(year), int(month or 1), int(day or 1), of_day, precision)


def from_counts(values: NDArray[Any], units: str, calendar: str) -> Moments:
    """Decode floats in units such as "days since 1850-01-01". `calendar` is one of CF's names."""
    unit, written = _SINCE.findall(units)[0]
    origin = parse_moment(written)
    if months := _MONTHS_IN.get(unit.lower().removesuffix("s")):
        return _from_months(values.astype(np.float64) * months, origin, calendar)
    if (length := seconds_in(unit)) is None:
        raise ValueError(f"{unit!r} is no unit of time")
    elapsed = _without_rounding_error(values, length, origin.second_of_day)
    known = np.isfinite(elapsed)
    if not known.any():
        return Moments(np.full(values.shape, np.nan))
    if origin[:3] == (0, 0, 0) and CALENDARS[calendar] != "standard":
        origin = origin._replace(month=1, day=1)  # Early climate models wrote the start of their year 0 in this way.

    def moment_after(seconds: float) -> int:
        # CF has no year 0 in the real calendars, and cftime warns of one, but climatologies often count from it.
        with warnings.catch_warnings(action="ignore", category=cftime.CFWarning):
            midnight = cftime.datetime(*origin[:3], calendar=calendar, has_year_zero=origin.year == 0 or None)
            date = midnight + timedelta(seconds=seconds)
        _check_years(np.array(date.year))
        of_day = HOUR * date.hour + 60 * date.minute + date.second
        return int(seconds_of(CALENDARS[calendar], date.year, date.month, date.day, of_day))

    first, last = float(elapsed[known].min()), float(elapsed[known].max())
    start, end = moment_after(first), moment_after(last)
    if calendar in ("standard", "gregorian") and start < seconds_of("standard", _FIRST_GREGORIAN_YEAR, 1, 1):
        # Leap years follow the Julian rule here, so that equal distances in time are not equal distances in date.
        elapsed[known] = [moment_after(seconds) for seconds in elapsed[known].tolist()]
        return Moments(elapsed)
    return Moments(np.clip(elapsed - first + start, start, end))


def from_parts(calendar: str, year: NDArray[Any], *finer: NDArray[Any]) -> Moments:
    """Decode arrays of the year and then, as far as they are given, the month, the day and the second of the day."""
    parts = np.array(np.broadcast_arrays(year, *finer, *(1, 1, 0)[len(finer) :]), np.float64)
    known = np.isfinite(parts).all(axis=0)
    if (parts[:3, known] % 1).any():
        raise ValueError("a year, a month or a day is no whole number")
    _check_years(parts[0, known])
    years, months, days, of_day = np.rint(parts[:, known]).astype(np.int64)
    if ((months < 1) | (months > 12)).any():
        raise ValueError("a month is not between 1 and 12")
    if ((days < 1) | (days > Timeline("day", CALENDARS[calendar]).days_in(years, months))).any():
        raise ValueError("a day does not exist in its month")
    seconds = np.full(known.shape, np.nan)
    seconds[known] = seconds_of(CALENDARS[calendar], years, months, days, of_day)
    return Moments(seconds, _PRECISIONS[len(finer)])


def from_texts(texts: NDArray[Any], calendar: str) -> Moments:
    """Decode texts such as "2001-04-03 12:00". An empty one is missing."""
    distinct, positions = np.unique(texts, return_inverse=True)
    day_first = _day_comes_first(distinct.tolist())
    if short := next(filter(re.compile(r"\d\d?\W\d\d?\W\d\d?\b").match, distinct.tolist()), None):
        raise ValueError(f"{short!r:.40} has no year of four digits")
    written = [parse_moment(text, day_first) if text else None for text in distinct.tolist()]
    parts = np.array([moment[:4] if moment else [np.nan] * 4 for moment in written], np.float64).reshape(-1, 4)
    stated = {moment.precision for moment in written if moment}
    given = max(map(_PRECISIONS.index, stated), default=3) + 1
    moments = from_parts(calendar, *parts.T[:given])
    return Moments(moments.seconds[positions].reshape(texts.shape), moments.precision)


def from_digits(values: NDArray[Any], units: str, calendar: str) -> Moments:
    """Decode numbers whose digits spell a date, such as 2001, 200104 and 20010403, or cdo's 20010403.5."""
    whole, fraction = np.divmod(values.astype(np.float64), 1)
    known = whole[np.isfinite(whole)]
    lengths = {len(str(int(number))) for number in (known.min(), known.max())} if known.size else set()
    if units.startswith("day as %Y%m%d") or (lengths == {8} and not np.nansum(fraction)):
        of_day = [np.rint(fraction * DAY)] if np.nansum(fraction) else []
        return from_parts(calendar, whole // 10_000, whole // 100 % 100, whole % 100, *of_day)
    spelled = not seconds_in(units) and not np.nansum(fraction)
    if units.startswith("month as %Y%m") or (spelled and lengths == {6}):
        return from_parts(calendar, whole // 100, whole % 100)
    if units.startswith("year as %Y") or (spelled and lengths == {4}):
        return from_parts(calendar, whole)
    if spelled and lengths == {10} and 1800 <= known.min() // 10**6 <= 2200:
        return from_parts(calendar, whole // 10**6, whole // 10_000 % 100, whole // 100 % 100, whole % 100 * HOUR)
    raise ValueError("its units name no origin" if units else "it has no units")


def seconds_later(seconds: Seconds, elapsed: Seconds) -> Moments:
    """Return the moments that lie so many seconds after the given ones."""
    later = seconds + np.rint(elapsed)
    _check_years(later / (365 * DAY))
    return Moments(later)


def months_later(seconds: Seconds, months: NDArray[Any], calendar: str) -> Moments:
    """Return the start of the month that lies so many months after the one that holds each moment."""
    counted = Timeline("month", CALENDARS[calendar]).steps_at(np.nan_to_num(seconds)) + np.floor(months)
    return from_parts(calendar, np.where(np.isnan(seconds), np.nan, counted // 12), counted % 12 + 1)


def _as_people_write(text: str, day_first: bool | None) -> WrittenMoment:
    """Read a moment such as "Jan 1899". dateutil fills in and guesses, so it is asked in two ways that must agree."""
    from dateutil import parser

    try:
        one, other = (
            parser.parse(text, default=default, ignoretz=True, dayfirst=guess if day_first is None else day_first)
            for default, guess in ((datetime(2000, 1, 1), True), (datetime(2004, 3, 3), False))
        )
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r:.40} is no date") from None
    if one.year != other.year or f"{one.year:04}" not in text:
        raise ValueError(f"{text!r:.40} has no year of four digits")
    if one.month != other.month:
        raise ValueError(f"in {text!r:.40}, the day or the month may come first")
    of_day = HOUR * one.hour + 60 * one.minute + one.second
    precision: Precision = "second" if of_day else "day" if one.day == other.day else "month"
    return WrittenMoment(one.year, one.month, one.day, of_day, precision)


def _day_comes_first(texts: list[str]) -> bool | None:
    """Return whether dates such as "13/04/2001" begin with the day, or None if the texts do not settle it."""
    numbers = [match.groups() for text in texts if (match := re.match(r"(\d\d?)\W(\d\d?)\W\d{4}", text))]
    first, second = (any(int(pair[position]) > 12 for pair in numbers) for position in (0, 1))
    return first if first != second else None


def _from_months(elapsed: Seconds, origin: WrittenMoment, calendar: str) -> Moments:
    """Decode counts of months. cftime refuses them, as months differ in length; products mean calendar months."""
    whole = np.floor(elapsed + 1e-3)
    year, month = np.divmod(12 * origin.year + origin.month - 1 + whole, 12)
    starts = from_parts(calendar, year, month + 1)
    if len(np.unique(whole)) == len(np.unique(elapsed)):
        return starts
    # Several records in a month: the fraction tells them apart.
    lengths = from_parts(calendar, year + (month == 11), (month + 1) % 12 + 1).seconds - starts.seconds
    into_month = np.maximum(elapsed - whole, 0) * lengths + DAY * (origin.day - 1) + origin.second_of_day
    return Moments(starts.seconds + np.rint(into_month))


def _without_rounding_error(values: NDArray[Any], unit: float, start: float) -> Seconds:
    """Return `start + values * unit` in whole seconds, or as the round time that the values' type cannot hold.

    In float32, 01:00 on a day 40,000 days after the origin is stored as 01:01:52, and 02:00 as 01:58:07.
    """
    exact = values.astype(np.float64) * unit + start
    error = np.abs(np.spacing(values)).astype(np.float64) * unit / 2
    seconds = np.rint(exact)
    for length in (60, HOUR):
        rounded = np.rint(exact / length) * length
        seconds = np.where(np.abs(rounded - exact) <= error, rounded, seconds)
    return np.where(np.isfinite(seconds), seconds, np.nan)


def _check_years(years: NDArray[Any]) -> None:
    if ((years < 0) | (years > LAST_YEAR)).any():
        raise ValueError(f"a date lies outside the years 0 to {LAST_YEAR}")
