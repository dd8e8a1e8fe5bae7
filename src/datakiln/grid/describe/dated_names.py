"""Finding the dates in the names of files that do not tell their own."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_RANGES = {"year": (1000, 2999), "month": (1, 12), "day": (1, 31), "hour": (0, 23)}
_DAYS_OF_A_YEAR = (1, 366)
# What a number of so many digits may stand for: its parts, each with its digits.
_SPELLINGS = {
    10: {"year": 4, "month": 2, "day": 2, "hour": 2},
    8: {"year": 4, "month": 2, "day": 2},
    7: {"year": 4, "day": 3},
    6: {"year": 4, "month": 2},
    4: {"year": 4},
    3: {"day": 3},
}


class DatedNames(NamedTuple):
    pattern: Path
    """A path with placeholders, such as `sst_{year}{month}.nc`."""
    dates: list[dict[str, int]]
    """For each file, what its name gives of `year`, `month`, `day` and `hour`."""


def name_shape(path: Path) -> tuple[str, ...]:
    """Return the text between the numbers in a path, which the files of one product have in common."""
    return tuple(re.split(r"[0-9]+", os.path.abspath(path)))


def dated_names(paths: Sequence[Path]) -> DatedNames | None:
    """Return the pattern under which each of these paths, which have one `name_shape`, has a date of its own."""
    texts = name_shape(paths[0])
    numbers = list(zip(*(re.findall(r"[0-9]+", os.path.abspath(path)) for path in paths), strict=True))
    found: dict[str, list[int]] = {}
    pattern = glob.escape(texts[0])
    for position, digits in enumerate(numbers):
        is_fixed = len(set(digits)) == 1
        # A number that never changes is a part of the name, unless it is the year just before a month.
        begins_a_date = len(digits[0]) == 4 and len(texts[position + 1]) == 1 and position + 1 < len(numbers)
        parts = _parts_in(digits, found) if not is_fixed or begins_a_date or list(found) == ["year"] else {}
        if is_fixed and not any(len(set(later)) > 1 for later in numbers[position + 1 : position + 3]):
            parts = {}
        found |= parts
        pattern += "".join(f"{{{part}}}" for part in parts) or (digits[0] if is_fixed else "*")
        pattern += glob.escape(texts[position + 1])
    dates = list(zip(*found.values(), strict=True))
    is_whole_year = "year" in found or len(paths) in ((12,) if list(found) == ["month"] else (365, 366))
    if len(paths) < 2 or len(set(dates)) < len(paths) or not is_whole_year:
        return None
    return DatedNames(Path(pattern), [dict(zip(found, date, strict=True)) for date in dates])


def _parts_in(digits: Sequence[str], found: dict[str, list[int]]) -> dict[str, list[int]]:
    """Read one number of each name as the parts of a date that are not yet `found`; nothing if it cannot be."""
    width = max(map(len, digits))
    if width <= 2:
        spelling = next(({part: 2} for part in ("month", "day", "hour") if part not in found), {})
    else:
        spelling = _SPELLINGS.get(width, {})
    parts, start = {}, 0
    for part, length in spelling.items():
        parts[part] = [int(number.zfill(width)[start : start + length]) for number in digits]
        low, high = _DAYS_OF_A_YEAR if length == 3 else _RANGES[part]
        if part in found or not low <= min(parts[part]) <= max(parts[part]) <= high:
            return {}
        start += length
    return parts
