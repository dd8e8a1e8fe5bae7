"""The files that a source's `path` stands for, and the dates in their names. No file is opened."""

import glob
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple

from datakiln.core.errors import DataError, prefixed
from datakiln.core.sources import missing_source
from datakiln.core.wording import counted
from datakiln.grid.stages.load.options import file_states

_PLACEHOLDER = re.compile(r"\{(year|month|day|hour)\}", re.IGNORECASE)
_GLOB_PIECE = re.compile(r"\{(?:year|month|day|hour)\}|\*\*/|\*+|\?|\[!?\]?[^\]]*\]|.", re.IGNORECASE | re.DOTALL)


class ListedFile(NamedTuple):
    """A file or a Zarr store that a source's `path` matches."""

    path: str
    state: tuple[int, int, int]
    """Its size, change time and inode; for a Zarr store, the sums of its files' sizes and times."""
    date: dict[str, int]
    """What its name gives of `year`, `month`, `day` and `hour`. A `day` without a `month` is a day of the year."""


def list_files(patterns: Path | Sequence[Path]) -> list[ListedFile]:
    """Return the files in the order of the patterns, and then of their names, each once."""
    files: dict[str, ListedFile] = {}
    for pattern in map(str, [patterns] if isinstance(patterns, Path) else patterns):
        if not (found := list(_matches(pattern))):
            is_pattern = glob.has_magic(pattern) or _PLACEHOLDER.search(pattern)
            problem = f"the source {pattern} {'matches no file' if is_pattern else 'does not exist'}."
            if "{" in _PLACEHOLDER.sub("", pattern):
                problem += " Only `{year}`, `{month}`, `{day}` and `{hour}` stand for something in braces."
            raise missing_source(problem)
        working_folder = os.getcwd()
        for path, date in found:
            files.setdefault(os.path.join(working_folder, path), ListedFile(path, _state_of(path), date))
    if not files:
        raise DataError("the list of files is empty.\nName a file, a glob or several.")
    return list(files.values())


def files_text(first_path: str, count: int) -> str:
    """Return what a message calls some files, such as "sst/2001.nc (with 3 more files)"."""
    return f"{first_path} (with {counted(count - 1, 'more file')})" if count > 1 else first_path


def naming_source(name: str) -> AbstractContextManager[None]:
    """Begin the message of an error with the source's name, if it has one."""
    return prefixed(f"source `{name}`") if name else nullcontext()


def _matches(pattern: str) -> Iterator[tuple[str, dict[str, int]]]:
    """Yield each matching path with the date in it. A name that exists is no pattern, even if it holds `[` or `{`."""
    if os.path.exists(pattern):
        yield pattern, {}
    elif not _PLACEHOLDER.search(pattern):
        yield from ((path, {}) for path in sorted(glob.glob(pattern, recursive=True)))
    else:
        expression = _as_regex(pattern)
        for path in sorted(glob.glob(_as_glob(pattern), recursive=True)):
            if match := expression.fullmatch(path):
                yield path, {part: int(digits) for part, digits in match.groupdict().items()}


def _as_glob(pattern: str) -> str:
    return re.sub(rf"(?:{_PLACEHOLDER.pattern})+\*?", "[0-9]*", pattern, flags=re.IGNORECASE)


def _as_regex(pattern: str) -> re.Pattern[str]:
    """Translate a glob with placeholders. One that is there twice must match the same digits."""
    parts = {part.lower() for part in _PLACEHOLDER.findall(pattern)}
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


def _state_of(path: str) -> tuple[int, int, int]:
    status = os.stat(path)
    if not stat.S_ISDIR(status.st_mode):
        return status.st_size, status.st_ctime_ns, status.st_ino
    states = list(file_states(path, ""))
    return sum(each.size for each in states), sum(each.ctime_ns for each in states), status.st_ino
