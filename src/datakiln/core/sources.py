"""What a stage reads from outside the store, and the one way to find it from a path, a glob or a list of them."""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple, Self

from datakiln.core.errors import DataError

_PLACEHOLDER = re.compile(r"\{(year|month|day|hour)\}", re.IGNORECASE)
_GLOB_PIECE = re.compile(r"\{(?:year|month|day|hour)\}|\*\*/|\*+|\?|\[!?\]?[^\]]*\]|.", re.IGNORECASE | re.DOTALL)
_ESCAPED_WILDCARD = re.compile(r"\[[*?[]\]")


class FileState(NamedTuple):
    """What tells one version of a source's file from another without reading it.

    It also changes under `touch`, `cp` and `chmod`. So it may key a cache, but must stay out of a stage's options.
    """

    name: str
    """The path inside the source; empty where the source is the file itself. A folder's name ends in a slash."""
    size: int = 0
    mtime_ns: int = 0
    ctime_ns: int = 0
    """The change time. No program can set it, so it shows a revision that kept the size and the modification time."""
    inode: int = 0

    @classmethod
    def of(cls, name: str, status: os.stat_result) -> Self:
        """Return the state that `os.stat` reported."""
        return cls(name, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


@dataclass(frozen=True)
class Source:
    """A file that a stage reads, or a folder such as a Zarr store. A subclass can choose its files in `states`."""

    path: Path
    name: str
    """Its name in keys and manifests. It does not say where the source lies, so that a source can move."""
    date: Mapping[str, int] = field(default_factory=dict, compare=False, kw_only=True)
    """What its path gives of `year`, `month`, `day` and `hour`. A `day` without a `month` is a day of the year."""

    def states(self) -> Iterator[FileState]:
        """Yield the state of each file that is read, as the disk has it now, in an order that the names decide.

        Each file lies at `path / state.name`.
        """
        return _states_under(str(self.path), "")


def find_sources(patterns: Path | Sequence[Path], group: str = "") -> list[Source]:
    """Return each file or folder that the paths and globs name, once, in the order of the patterns and then of names.

    A source is named by its path below the pattern's last folder without a wildcard, so a new file renames no other.
    `{year}`, `{month}`, `{day}` and `{hour}` match digits, which become its `date`. No file is opened.
    With a `group`, names begin with `<group>/`, and a manifest sums them up for the parts of that group.
    """
    working_folder = os.getcwd()
    sources: dict[str, Source] = {}
    for pattern in [patterns] if isinstance(patterns, Path) else patterns:
        for source in _sources_matching(pattern, f"{group}/" if group else ""):
            sources.setdefault(os.path.normpath(os.path.join(working_folder, source.path)), source)
    if not sources:
        raise DataError("the list of files is empty.\nName a file, a glob or several.")
    return list(sources.values())


def missing_source(problem: str) -> DataError:
    """Return the error for source files that are gone; `problem` says which."""
    return DataError(
        f"{problem}\nCorrect the path, or restore the files. "
        "If you deleted them on purpose, set `frozen: true` to keep the published files as they are."
    )


def as_plain_glob(pattern: str) -> str:
    """Return the glob that finds all that a pattern can match, whatever its placeholders stand for."""
    return re.sub(r"\{[A-Za-z_]\w*\}", "?*", _with_digits_as_wildcards(pattern))


def below_fixed_folders(pattern: Path) -> str:
    """Return a pattern from its first part with a wildcard or a placeholder on, or else its last part."""
    is_fixed = (lambda _: True) if pattern.exists() else lambda part: _is_literal(as_plain_glob(part))
    return "/".join(pattern.parts[len(list(takewhile(is_fixed, pattern.parts[:-1]))) :])


def date_parts_in(pattern: str) -> list[str]:
    """Return which of `year`, `month`, `day` and `hour` a pattern has placeholders for."""
    return list(dict.fromkeys(part.lower() for part in _PLACEHOLDER.findall(pattern)))


def date_in(pattern: str, path: str) -> dict[str, int] | None:
    """Return what a pattern's placeholders stand for in a path, or None if it does not match."""
    match = _as_regex(pattern).fullmatch(path)
    return match and {part: int(digits) for part, digits in match.groupdict().items()}


def dates_for(pattern: str, times: Iterable[datetime]) -> tuple[dict[str, int], ...]:
    """Return each set of values that a pattern's placeholders take at these times. Without a year, any year's."""
    parts = date_parts_in(pattern)
    if parts and "year" not in parts:
        times = (datetime(2000, 1, 1) + timedelta(hours=hour) for hour in range(366 * 24))

    def value(time: datetime, part: str) -> int:
        return time.timetuple().tm_yday if part == "day" and "month" not in parts else int(getattr(time, part))

    distinct = dict.fromkeys(tuple(value(time, part) for part in parts) for time in times) if parts else {}
    return tuple(dict(zip(parts, values, strict=True)) for values in distinct)


def with_date(pattern: str, date: Mapping[str, int]) -> str:
    """Fill in the placeholders that `date` has, with leading zeros."""
    widths = {"year": 4, "month": 2, "day": 2 if "month" in date else 3, "hour": 2}
    return _PLACEHOLDER.sub(
        lambda found: f"{date[part]:0{widths[part]}}" if (part := found[1].lower()) in date else found[0], pattern
    )


def _with_digits_as_wildcards(pattern: str) -> str:
    return re.sub(rf"(?:{_PLACEHOLDER.pattern})+\*?", "[0-9]*", pattern, flags=re.IGNORECASE)


def _states_under(path: str, name: str) -> Iterator[FileState]:
    status = os.stat(path)
    if not stat.S_ISDIR(status.st_mode):
        yield FileState.of(name, status)
        return
    for inner in sorted(os.listdir(path)):
        yield from _states_under(f"{path}/{inner}", f"{name}/{inner}" if name else inner)


def _sources_matching(pattern: Path, prefix: str) -> list[Source]:
    """Return the matches of one pattern. A name that exists is no pattern, even if it holds `[`, `*` or `{`."""
    if pattern.exists():
        return [Source(pattern, prefix + os.path.basename(os.path.abspath(pattern)))]
    fixed_folders = len(list(takewhile(_is_literal, pattern.parts[:-1])))
    matches = [(Path(path), date) for path, date in _dated_matches(str(pattern))]
    if not matches:
        problem = f"the source {pattern} {'does not exist' if _is_literal(str(pattern)) else 'matches no file'}."
        if "{" in _PLACEHOLDER.sub("", str(pattern)):
            problem += " Only `{year}`, `{month}`, `{day}` and `{hour}` stand for something in braces."
        raise missing_source(problem)
    return [Source(path, prefix + "/".join(path.parts[fixed_folders:]), date=date) for path, date in matches]


def _is_literal(pattern: str) -> bool:
    return not glob.has_magic(_ESCAPED_WILDCARD.sub("", pattern)) and not _PLACEHOLDER.search(pattern)


def _dated_matches(pattern: str) -> Iterator[tuple[str, dict[str, int]]]:
    """Yield each path that matches, with the digits that its placeholders stand for."""
    plain_glob = _with_digits_as_wildcards(pattern)
    for path in sorted(glob.glob(plain_glob, recursive=True)):
        if (date := {} if plain_glob == pattern else date_in(pattern, path)) is not None:
            yield path, date


@cache
def _as_regex(pattern: str) -> re.Pattern[str]:
    """Translate a glob with placeholders. One that is there twice must match the same digits."""
    parts = date_parts_in(pattern)
    widths = {"year": "4", "month": "1,2", "day": "1,2" if "month" in parts else "1,3", "hour": "1,2"}
    pieces, regex, seen = _GLOB_PIECE.findall(pattern), "", set()
    for position, piece in enumerate(pieces):
        if placeholder := _PLACEHOLDER.fullmatch(piece):
            part = placeholder[1].lower()
            # After a wildcard, the digits must begin here: `*{month}` is not to read 12 as a 1 and a 2.
            if position > 0 and pieces[position - 1].startswith("*"):
                regex += r"(?<!\d)"
            regex += f"(?P={part})" if part in seen else rf"(?P<{part}>\d{{{widths[part]}}})"
            seen.add(part)
        elif piece.startswith("[") and len(piece) > 2:
            negated = piece.startswith("[!")
            members = re.sub(r"[\\\[\]^&~|]", r"\\\g<0>", piece[1 + negated : -1])
            regex += f"[^{members}]" if negated else f"[{members}]"
        else:
            regex += {"**/": "(?:.*?/)??", "?": "[^/]"}.get(piece, "[^/]*?" if "*" in piece else re.escape(piece))
    return re.compile(regex, re.ASCII | re.DOTALL)
