"""Dates as people and programs write them. A time of day and a zone are passed over, which leaves the local date."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from datakiln.core.errors import DataError

Date = tuple[int, int, int]
"""Year, month and day; 0 for a part that is not given."""

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_CLOCK = re.compile(
    r"(?:t|\b)(\d{1,2}:\d\d(:\d\d([.,]\d+)?)?|(?<=\dt)\d{2,6})\s*([ap]m)?\s*(z|utc|gmt)?\s*([-+]\d\d(:?\d\d)?)?"
)
_FILLER = re.compile(r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th|m(?=\d))|[年月日]")
_COMPACT = re.compile(r"(\d{4})(\d\d)(\d\d)?")
LONGEST_DATE = 64


def month_number(text: str) -> int | None:
    word = text.strip().lower().rstrip(".")
    with suppress(ValueError):
        number = float(word.replace(",", "."))
        return int(number) if number.is_integer() else None
    return next((number for number, name in enumerate(_MONTHS, 1) if len(word) > 2 and name.startswith(word)), None)


@lru_cache(maxsize=1 << 16)
def readings(text: str) -> tuple[Date, ...]:
    """What the text can mean: nothing, one date, or the day first and then the month first."""
    bare = _FILLER.sub(" ", _CLOCK.sub(" ", text[:LONGEST_DATE].lower(), count=1)).strip()
    parts = (
        list(filter(None, match.groups())) if (match := _COMPACT.fullmatch(bare)) else re.findall(r"\d+|[^\W\d]+", bare)
    )
    years = [part for part in parts if len(part) == 4 and part.isdecimal()]
    if len(years) != 1 or len(parts) > 3:
        return ()
    year, rest = int(years[0]), [part for part in parts if part != years[0]]
    if not rest:
        return ((year, 0, 0),)
    orders = [rest] if len(rest) == 1 or parts[0] == years[0] else [rest[::-1], rest]
    dates = ((year, month_number(month) or 0, _day_number(day)) for month, *day in orders)
    return tuple(dict.fromkeys(date for date in dates if 1 <= date[1] <= 12 and 0 <= date[2] <= 31))


def _day_number(part: list[str]) -> int:
    return (int(part[0]) or -1 if part[0].isdecimal() else -1) if part else 0


def day_comes_first(texts: Iterable[str]) -> bool:
    """Decide it for a whole column, from the dates that can be read in one way only."""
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
