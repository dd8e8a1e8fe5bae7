"""The dates of a split, as the config gives them."""

import re
from dataclasses import dataclass
from typing import Any, Self

Dates = tuple[int | str, int | str]
"""A split's first and last date, both included. A year is a number; a month or a day is text, such as "2006-04"."""

Day = tuple[int, int, int]
"""A year, a month and a day. The last day of any month is written as its 31st."""

_MONTH_OR_DAY = re.compile(r"(\d{1,4})-(\d{1,2})(?:-(\d{1,2}))?")
_EXAMPLES = "such as [1990, 2015] or [2006-04, 2008-06-30]"


@dataclass(frozen=True)
class Split:
    """The time steps of a split: those within its ranges, or every so many of them."""

    ranges: tuple[Dates, ...]
    every: int = 1
    offsets: tuple[int, ...] = (0,)
    """Which steps of each run of `every` it has, counted from its first date."""

    @classmethod
    def of(cls, setting: Any) -> Self:
        """Return the split that `as_split` has spelled, in the settings or in a manifest."""
        if isinstance(setting, dict):
            return cls(((setting["from"], setting["to"]),), setting["every"], tuple(setting["offset"]))
        ranges = setting if isinstance(setting[0], list | tuple) else [setting]
        return cls(tuple((first, last) for first, last in ranges))

    @property
    def dates(self) -> Dates:
        """Its first and its last date, which the names of its files give."""
        firsts, lasts = zip(*self.ranges, strict=True)
        return min(firsts, key=first_day), max(lasts, key=last_day)


def as_split(value: Any) -> Any:
    """Check a range, a list of ranges or `{from, to, every, offset}`, and return it in one spelling."""
    if isinstance(value, dict):
        return _as_recurring(value)
    if isinstance(value, list | tuple) and any(isinstance(part, list | tuple) for part in value):
        return tuple(map(_as_dates, value))
    return _as_dates(value)


def _as_recurring(value: dict[Any, Any]) -> dict[str, Any]:
    if not {"from", "to"} <= value.keys() <= {"from", "to", "every", "offset"}:
        raise ValueError(
            "give `from` and `to`, and perhaps `every` and `offset`, as in {from: 1990, to: 2015, every: 5}"
        )
    every, offset = value.get("every", 1), value.get("offset", 0)
    offsets = list(offset) if isinstance(offset, list | tuple) else [offset]
    if type(every) is not int or not 1 <= every < 2**31:
        raise ValueError("`every` is a number of time steps, at least 1")
    if not offsets or not all(type(number) is int and 0 <= number < every for number in offsets):
        raise ValueError(f"`offset` is a number of time steps from 0 to {every - 1}, or a list of those")
    first, last = _as_dates([value["from"], value["to"]])
    return {"from": first, "to": last, "every": every, "offset": sorted(set(offsets))}


def _as_dates(value: Any) -> Dates:
    """Take `2001`, `[2001]`, `1990-2015`, `2006-04` and `[2006-04, 2008-06-30]` for what they mean."""
    ends = value
    if not isinstance(value, list | tuple):
        text = str(value).strip("[] ")
        years = re.fullmatch(r"(\d+)\s*-\s*(\d+)", text)
        is_month = years and int(years[1]) > int(years[2]) and int(years[2]) <= 12
        ends = years.groups() if years and not is_month else re.split(r"\s*,\s*|\s+(?:-|to)\s+", text)
    if len(ends) not in (1, 2):
        raise ValueError(f"give a first and a last year, month or day, {_EXAMPLES}")
    first, last = _as_end(ends[0]), _as_end(ends[-1])
    if first_day(first) > last_day(last):
        raise ValueError(f"it ends before it begins. Write [{last}, {first}]")
    return first, last


def first_day(end: int | str) -> Day:
    """Return the day on which a year, a month or a day begins."""
    year, month, day = [*_parts_of(end), 1, 1][:3]
    return year, month, day


def last_day(end: int | str) -> Day:
    """Return the day on which a year, a month or a day ends."""
    year, *rest = _parts_of(end)
    return year, rest[0] if rest else 12, rest[1] if len(rest) > 1 else 31


def dates_text(dates: Dates) -> str:
    """Spell a split's dates, as "the years 1990 to 2015" or "the dates 2006-04 to 2008"."""
    return f"the {'years' if all(isinstance(end, int) for end in dates) else 'dates'} {dates[0]} to {dates[1]}"


def _as_end(value: Any) -> int | str:
    text = str(value).strip(" '\"")
    if re.fullmatch(r"[-+]?\d+(\.0*)?", text):
        return int(text.partition(".")[0])
    found = _MONTH_OR_DAY.fullmatch(text)
    if not found or not 1 <= int(found[2]) <= 12 or not 1 <= int(found[3] or 1) <= 31:
        raise ValueError(f"{text!r} is no year, month or day. Put the year first, {_EXAMPLES}")
    return text


def _parts_of(end: int | str) -> list[int]:
    return [end] if isinstance(end, int) else [int(part) for part in end.split("-")]
