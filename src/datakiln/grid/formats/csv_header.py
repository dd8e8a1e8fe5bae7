"""Finding the header of a text table, below whatever title, comments or preamble come first.

No library finds a header below thousands of lines of free text, as SOCAT's is. Here it is the line that names
coordinates and has data below it, and the separator is the one that makes it so.
"""

import csv
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from datakiln.core.errors import DataError
from datakiln.core.wording import size_text
from datakiln.grid.names import PLACES, missing_coordinate

MAX_PREAMBLE_BYTES = 16_000_000
"""The header must end within so many bytes. SOCAT's preamble, which lists every cruise, has about 4 MB."""
BLANKS = " "
"""The separator that stands for any run of spaces and tabs, as between aligned columns."""
SEPARATORS = ("\t", ",", ";", "|", BLANKS)
SAVE_AS_UTF8 = "Save it as UTF-8."

# A line that names a time and no place may be part of a title, so this many more lines are searched for a better one.
_LINES_TO_LOOK_FURTHER = 200
_LINES_BELOW_HEADER = 50
_ROWS_THAT_SHOW_QUOTING = 25_000
# Only so many lines with a word such as `lat` are tried, since every row of a table without a header may have one.
_MOST_CANDIDATES = 2000


@dataclass(frozen=True)
class HeaderSigns:
    """How a header and the rows below it are recognized."""

    words: Sequence[str]
    """A header holds at least one of these names."""
    coordinates_in: Callable[[Sequence[str]], dict[str, str]]
    """Returns the column of each coordinate among some names. It raises if one that was asked for is not there."""
    is_coordinate: Callable[[str], bool]
    """Says whether a field could be a coordinate's value."""


@dataclass(frozen=True)
class TextHeader:
    """The names of a text table's columns, and how and where its rows begin."""

    separator: str
    quote: str
    """`"`, unless the header's names or the rows' texts are in single quotes."""
    names: list[str]
    coordinates: dict[str, str]
    """The column of each coordinate that the header names."""
    units: dict[str, str]
    """Each column's unit, where a row of them follows the header, as in ERDDAP's files."""
    fields: int
    """The fields in each row. It is one more than the names if each row ends in a separator."""
    data_line: int
    """The line, counted from 0, at which the rows begin."""
    escape: str | None = None
    """A backslash, where that marks a quote inside a text, as Spark and R write it. The standard doubles the quote."""


def find_header(lines: Sequence[bytes], signs: HeaderSigns) -> TextHeader:
    """Return the header among a file's first `lines`."""
    if lines and b"\x00" in lines[0]:
        raise DataError(f"it is not UTF-8 text.\n{SAVE_AS_UTF8}")
    first_words = (re.split(r"[\s_]", word.strip())[0] for word in signs.words)
    names_a_coordinate = re.compile(rf"(?<![a-z])({'|'.join(map(re.escape, first_words))})(?![a-z])", re.IGNORECASE)
    candidates = 0
    best: TextHeader | None = None
    without_rows: TextHeader | None = None
    for number, line in enumerate(lines):
        # A title just above the header passes for one with a row of units, so the search covers that row too.
        reach = 0 if best and best.coordinates.keys() >= set(PLACES) else _LINES_TO_LOOK_FURTHER
        if (best and number >= best.data_line + reach) or candidates == _MOST_CANDIDATES:
            break
        if not names_a_coordinate.search(text := _decoded(line)):
            continue
        candidates += 1
        for header in _headers_in(text, number, signs):
            if confirmed := _with_rows(header, lines, signs):
                best = max(best or confirmed, confirmed, key=_likelihood)
            elif header.separator != BLANKS and not is_comment(text):
                without_rows = max(without_rows or header, header, key=_likelihood)
    if (found := best or without_rows) is None:
        raise _no_header(lines, signs)
    if any("\ufffd" in name for name in found.names):
        raise DataError(f"its header is not UTF-8 text.\n{SAVE_AS_UTF8}")
    return _with_quoting(found, lines)


def split_line(line: str, separator: str, quote: str = '"', escape: str | None = None) -> list[str]:
    """Return a line's fields, without the spaces around them."""
    if separator == BLANKS:
        return [cell.strip(quote) for cell in line.split()]
    try:
        reader = csv.reader([line], delimiter=separator, quotechar=quote, escapechar=escape, skipinitialspace=True)
        return [cell.strip() for cell in next(reader, [])]
    except csv.Error:  # A field is longer than the module's limit, which no header's is.
        return []


def is_comment(line: str) -> bool:
    """Say whether a line is a comment. A spreadsheet's error value, such as `#N/A`, does not begin one."""
    return bool(re.match(r"\s*(#(?!\w/?\w\b|\S+[!?]|##)|%)", line))


def _likelihood(header: TextHeader) -> tuple[int, bool, bool]:
    """Rank the lines that could be the header: by the coordinates named, then by how plainly rows follow."""
    return len(header.coordinates), header.separator != BLANKS, not header.units


def _decoded(line: bytes) -> str:
    return line.decode("utf-8-sig", errors="replace").rstrip("\r\n")


def _headers_in(line: str, number: int, signs: HeaderSigns) -> Iterator[TextHeader]:
    """Yield the line as a header, for each separator with which it names coordinates. It may begin with `#`."""
    quote = "'" if line.startswith("'") else '"'
    for separator in SEPARATORS:
        cells = split_line(re.sub(r"^[#%]+ *(?=[^\W\d])", "", line), separator, quote)
        names = [cell or f"Unnamed: {position}" for position, cell in enumerate(cells)]
        try:
            coordinates = signs.coordinates_in(list(dict.fromkeys(names)))
        except DataError:
            continue
        if len(names) > 1 and coordinates:
            yield TextHeader(separator, quote, names, coordinates, {}, len(names), number + 1)


def _with_rows(header: TextHeader, lines: Sequence[bytes], signs: HeaderSigns) -> TextHeader | None:
    """Return the header with its units and its first row's place, or None if no row of data follows it."""
    units_seen = False
    for number in range(header.data_line, min(header.data_line + _LINES_BELOW_HEADER, len(lines))):
        cells = split_line(line := _decoded(lines[number]), header.separator, header.quote)
        if not any(cells) or is_comment(line):
            continue
        row = dict(zip(header.names, cells, strict=False))
        holds = [signs.is_coordinate(row.get(name, "")) for name in header.coordinates.values()]
        if any(holds):
            names = header.names
            while len(names) > len(cells) and names[-1].startswith("Unnamed: "):
                names = names[:-1]
            fields = len(cells) if len(cells) > len(names) and not any(cells[len(names) :]) else len(names)
            # Any sentence splits into words, so blanks count as the separator only on more evidence.
            sure = header.separator != BLANKS or (len(cells) == len(names) and all(holds))
            return replace(header, names=names, fields=fields) if sure else None
        if units_seen or len(cells) > len(header.names) + 1:
            return None
        units_seen, header = True, replace(header, units=row, data_line=number + 1)
    return None


def _with_quoting(header: TextHeader, lines: Sequence[bytes]) -> TextHeader:
    """Return the header with the first way of quoting that gives the first rows their number of fields.

    Where none does, it stays as it is, and the row at fault is reported when it is read.
    """
    rows = lines[header.data_line : header.data_line + _ROWS_THAT_SHOW_QUOTING]
    telling = [text for row in rows if (b"'" in row or b'\\"' in row) and not is_comment(text := _decoded(row))]
    named = len(header.names)
    for quote, escape, fields in itertools.product((header.quote, "'"), (None, "\\"), (header.fields, named)):
        split_rows = (split_line(text, header.separator, quote, escape) for text in telling)
        if all(len(cells) == fields and not any(cells[named:]) for cells in split_rows):
            return replace(header, quote=quote, escape=escape, fields=fields)
    return header


def _no_header(lines: Sequence[bytes], signs: HeaderSigns) -> DataError:
    """Return the error for a file in which no line names a coordinate, listing the line that looks most like names."""
    texts = [text for line in lines[:_LINES_TO_LOOK_FURTHER] if not is_comment(text := _decoded(line))]
    rows = [split_line(text, separator) for text in texts for separator in SEPARATORS[:-1]]
    likeliest = max(rows, key=lambda row: sum(bool(re.match(r"[^\W\d]", cell)) for cell in row), default=[])
    if len(likeliest) < 2 or not any(re.match(r"[^\W\d]", cell) for cell in likeliest):
        return DataError(
            f"no header was found in its first {size_text(MAX_PREAMBLE_BYTES)}.\n"
            "Name the columns in a row above the data, such as `time,latitude,longitude,sst`."
        )
    signs.coordinates_in(likeliest)  # It raises if `coordinates` names a column that is not there.
    return DataError(
        f"{missing_coordinate('latitude', likeliest)} If it is a series, set `coordinates: {{time: ...}}`."
    )
