"""Dates and times of day as people and programs write them. A zone is passed over, which leaves the local time.

pandas and dateutil settle `03/04/2001` by a guess and fill in the parts that a date lacks. Here a text has as many
readings as it allows, and the whole column decides between them.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from datakiln.core.errors import DataError

Date = tuple[int, int, int]
"""Year, month and day; 0 for a part that is not given."""

LONGEST_DATE = 64

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_CLOCK = re.compile(
    r"(?:t|\b)(?<![+:])(?P<clock>\d{1,2}:\d\d(:\d\d([.,]\d+)?)?|(?<=\dt)\d{2,6})\s*(?P<half>[ap]m)?"
    r"\s*(z|utc|gmt)?\s*([-+]\d\d(:?\d\d)?)?"
)
_FILLER = re.compile(r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th|m(?=\d))|[年月日]|\+\d\d:\d\d$")
_COMPACT = re.compile(r"(\d{4})(\d\d)(\d\d)?")
# Other centuries are left out, since the seconds since 1970 also have ten digits.
_COMPACT_WITH_CLOCK = re.compile(r"^((?:19|20)\d{6})[ _]?((?:\d\d){1,3})$")
_DECIMAL_YEAR = re.compile(r"\d{4}[.,]\d+")


def month_number(text: str) -> int | None:
    """Return the number of a month that is given as a whole number, or by at least three letters of its name."""
    word = text.strip().lower().rstrip(".")
    with suppress(ValueError):
        number = float(word.replace(",", "."))
        return int(number) if number.is_integer() else None
    return next((number for number, name in enumerate(_MONTHS, 1) if len(word) > 2 and name.startswith(word)), None)


@lru_cache(maxsize=1 << 16)
def readings(text: str) -> tuple[Date, ...]:
    """Return the dates that a text can mean: none, one, or one with the day first and one with the month first."""
    bare = _FILLER.sub(" ", _CLOCK.sub(" ", _normalized(text), count=1)).strip()
    if _DECIMAL_YEAR.fullmatch(bare):
        return ()
    compact = _COMPACT.fullmatch(bare)
    parts = list(filter(None, compact.groups())) if compact else re.findall(r"\d+|[^\W\d]+", bare)
    years = [part for part in parts if len(part) == 4 and part.isdecimal()]
    if len(years) != 1 or len(parts) > 3:
        return ()
    year, rest = int(years[0]), [part for part in parts if part != years[0]]
    if not rest:
        return ((year, 0, 0),)
    orders = [rest] if len(rest) == 1 or parts[0] == years[0] else [rest[::-1], rest]
    dates = ((year, month_number(month) or 0, _day_number(*day) if day else 0) for month, *day in orders)
    return tuple(dict.fromkeys(date for date in dates if 1 <= date[1] <= 12 and 0 <= date[2] <= 31))


def seconds_of_day(text: str) -> int | None:
    """Return the seconds since midnight that a text states: 0 if it has no time of day, None if no clock shows it."""
    if (found := _CLOCK.search(_normalized(text))) is None:
        return 0
    hour, minute, second, *_ = (*map(int, re.findall(r"\d{1,2}", found["clock"])), 0, 0)
    if found["half"] and hour <= 12:
        hour = hour % 12 + (12 if found["half"] == "pm" else 0)
    seconds = 3600 * hour + 60 * minute + min(second, 59)
    return seconds if minute < 60 and second <= 60 and seconds <= 86400 else None


def day_comes_first(texts: Iterable[str]) -> bool:
    """Decide for a whole column whether its dates begin with the day, from those that can be read in one way only."""
    proof: dict[bool, str] = {}
    doubtful = None
    for text in texts:
        dates = readings(text)
        if len(dates) == 2:
            doubtful = doubtful or text
        elif dates and dates[0][2] > 12 and (match := re.match(r"\s*(\d\d?)\W+\d\d?\W+\d{4}", text)):
            proof.setdefault(int(match[1]) > 12, text)
    if doubtful and len(proof) != 1:
        cause = " and ".join(map(repr, proof.values())) + " disagree" if proof else "no date in the column settles it"
        raise DataError(
            f"the date {doubtful!r} is ambiguous: the day or the month may come first, and {cause}.\n"
            "Write dates as 2001-04-03, or give `year` and `month` columns."
        )
    return True in proof


def _normalized(text: str) -> str:
    """Return the text in lower case, and `2001040306` as `20010403t06`."""
    return _COMPACT_WITH_CLOCK.sub(r"\1t\2", text[:LONGEST_DATE].strip().lower())


def _day_number(word: str) -> int:
    """Return the day that a word gives, or -1 if it gives none."""
    return int(word) if word.isdecimal() and int(word) > 0 else -1
