"""Parsing the rows of a text table into an Arrow file. Arrow splits the text into fields, in blocks, on threads."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from pathlib import Path
from typing import BinaryIO, cast

import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip, isal_zlib
from pyarrow import csv

from datakiln.core.disk import require_space
from datakiln.core.errors import DataError, prefixed
from datakiln.core.progress import Progress
from datakiln.core.threads import ordered_map
from datakiln.grid.formats.arrow import parse_numbers, thread_count
from datakiln.grid.formats.csv_header import (
    BLANKS,
    MAX_PREAMBLE_BYTES,
    SAVE_AS_UTF8,
    HeaderSigns,
    TextHeader,
    find_header,
    is_comment,
    split_line,
)

BLOCK_BYTES = 1 << 22
"""So much text becomes one batch."""
MAX_ROW_BYTES = 1 << 20

_GROUPED_NUMBER = re.compile(r"\s*[-+]?(\d{1,3}([,.' \u00a0\u202f]\d{3})+([.,]\d+)?|\d+[.,]\d+)\s*")
_DECIMAL = r"^\s*[-+]?\d*MARK\d+([eE][-+]?\d+)?\s*$"
_COULD_BE_THOUSANDS = r"^\s*[-+]?[1-9]\d{0,2}MARK\d{3}\s*$"
_CLOSE_THE_QUOTE = 'Close or remove any lone `"`.'


@dataclass(frozen=True)
class TextLayout:
    """All that decides what a text table is parsed to."""

    header: TextHeader
    offset: int
    """The byte of the text at which the rows begin."""
    names: tuple[str, ...]
    """The columns that are parsed."""
    texts: tuple[str, ...] = ()
    """Those of them that stay text. The others become float64."""
    decimal_comma: bool = False


@dataclass
class TextFindings:
    """What parsing found out about the columns, by name, and about the file's end."""

    rows: int = 0
    numbers: Counter[str] = field(default_factory=Counter)
    """How many of a column's fields are numbers."""
    words: Counter[str] = field(default_factory=Counter)
    """How many are neither a number nor missing."""
    first_words: dict[str, tuple[int, str]] = field(default_factory=dict)
    """The first of those, after its row, counted from 0."""
    unended_rows: list[str] = field(default_factory=list)
    """The file's last lines, if the very last has no line end."""

    def add(self, later: "TextFindings") -> None:
        """Take in the findings of the rows that follow."""
        for name, (row, word) in later.first_words.items():
            self.first_words.setdefault(name, (self.rows + row, word))
        self.rows += later.rows
        self.numbers += later.numbers
        self.words += later.words
        self.unended_rows = later.unended_rows

    def holds_text(self, name: str) -> bool:
        """Return whether a column holds text, rather than numbers with slips or with thousands separators."""
        return self.words[name] > self.numbers[name] and not _GROUPED_NUMBER.fullmatch(self.first_words[name][1])


def find_text_layout(path: Path, signs: HeaderSigns, is_wanted: Callable[[str], bool]) -> TextLayout:
    """Find the header, and judge by the first block how numbers are spelled and which columns stay text."""
    with _opened(path) as stream:
        lines = stream.read(MAX_PREAMBLE_BYTES).splitlines(keepends=True)
        header = find_header(lines, signs)
        if twice := [name for name, count in Counter(header.names).items() if count > 1]:
            raise DataError(f"two columns are named `{twice[0]}`.\nRename or remove one.")
        offset = sum(map(len, lines[: header.data_line]))
        names = tuple(name for name in header.names if name in header.coordinates.values() or is_wanted(name))
        stream.seek(offset)
        first = _fields(next(_blocks(stream, header)), header, names)
    dates = [header.coordinates.get("time"), header.coordinates.get("month")]
    decimal_comma = sum(_comma_votes(first[name]) for name in names if name not in dates) > 0

    def is_mostly_text(name: str) -> bool:
        numbers, wrong = parse_numbers(first[name], decimal_comma)
        return bool(len(wrong) > len(numbers) - numbers.null_count)

    texts = tuple(name for name in names if name in dates or is_mostly_text(name))
    return TextLayout(header, offset, names, texts, decimal_comma)


def parse_text(path: Path, layout: TextLayout, out: Path) -> tuple[TextLayout, TextFindings]:
    """Write the rows to the Arrow file `out`. One layout always gives the same batches.

    The layout that is returned also keeps the columns in which text begins only far down.
    """
    require_space(out.parent, path.stat().st_size * len(layout.names) // layout.header.fields // 2)
    schema = pa.schema({name: pa.string() if name in layout.texts else pa.float64() for name in layout.names})
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    findings, progress = TextFindings(), Progress(f"parsing {path.name}:", None, "rows")
    with _opened(path) as stream, out.open("wb") as file, pa.ipc.new_file(file, schema, options=options) as writer:
        stream.seek(layout.offset)
        for batch, found in ordered_map(partial(_parsed, layout), _blocks(stream, layout.header), thread_count()):
            writer.write_batch(batch)
            findings.add(found)
            progress.advance(batch.num_rows)
    texts = tuple(name for name in layout.names if name in layout.texts or findings.holds_text(name))
    return (layout, findings) if texts == layout.texts else parse_text(path, replace(layout, texts=texts), out)


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    """Open the file's text, and name the file in errors. A gzip stream checks its length and its CRC."""
    with path.open("rb") as file, prefixed(path):
        try:
            yield cast(BinaryIO, igzip.open(file)) if file.peek(2).startswith(b"\x1f\x8b") else file
        except (EOFError, igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
            raise DataError(f"it is cut short or damaged ({error!s:.100}).\nDownload or copy it again.") from None


def _blocks(stream: BinaryIO, header: TextHeader) -> Iterator[bytes]:
    """Yield the text in blocks of whole rows, of which there is at least one."""
    block = stream.read(BLOCK_BYTES)
    while more := stream.read(BLOCK_BYTES):
        end = _end_of_last_row(block, header)
        yield block[:end]
        block = block[end:] + more
    yield block


def _end_of_last_row(block: bytes, header: TextHeader) -> int:
    """Return the position after the last line end that is not inside quotes."""
    quote = header.quote.encode()

    def quotes_in(text: bytes) -> int:
        return text.count(quote) - (text.count(b"\\" + quote) if header.escape else 0) if quote in text else 0

    last = max(block.rfind(b"\n"), block.rfind(b"\r", -MAX_ROW_BYTES)) + 1
    if not last:
        raise _unreadable("a row has no end")
    end, quotes = last, quotes_in(block) - quotes_in(block[last:])
    for line in reversed(block[-MAX_ROW_BYTES:last].splitlines(keepends=True) if quotes % 2 else []):
        end, quotes = end - len(line), quotes - quotes_in(line)
        if quotes % 2 == 0:
            return end
    return last  # Any quote that is left over stands inside a field, as in `5" pipe`, and opens nothing.


def _parsed(layout: TextLayout, block: bytes) -> tuple[pa.RecordBatch, TextFindings]:
    """Return a block's rows with their numbers parsed, and what that found."""
    fields = _fields(block, layout.header, layout.names)
    found, columns = TextFindings(fields.num_rows), []
    for name in layout.names:
        numbers = fields[name]
        if name not in (layout.header.coordinates.get("time"), layout.header.coordinates.get("month")):
            numbers, wrong = parse_numbers(fields[name], layout.decimal_comma)
            found.numbers[name], found.words[name] = len(numbers) - numbers.null_count, len(wrong)
            if len(wrong):
                found.first_words[name] = int(wrong[0]), fields[name][wrong[0]].as_py()
        columns.append(fields[name] if name in layout.texts else numbers)
    if not block.endswith((b"\n", b"\r")):
        found.unended_rows = block[-(1 << 16) :].decode(errors="replace").splitlines()[1:]
    return pa.record_batch(columns, layout.names), found


def _fields(block: bytes, header: TextHeader, names: Sequence[str]) -> pa.RecordBatch:
    """Return these columns of a block as text, without comments, empty rows and headers that repeat."""
    every = [*header.names, *(f"\0{number}" for number in range(header.fields - len(header.names)))]
    beyond = every[len(header.names) :]
    if header.separator == BLANKS:
        batch = _split_at_blanks(_split(block, header, ["line"], ["line"])[0], header)
    else:
        batch = _split(block, header, every, [every[0], *names, *beyond])
        if header.quote.encode() in block and batch.num_rows < block.count(b"\n"):
            _check_quotes(_split(block, header, every, every), header)
    batch = _without_remarks(batch, header)

    def is_blank(column: pa.Array) -> pa.Array:
        return pc.invert(pc.binary_length(pc.ascii_trim_whitespace(column)).cast(pa.bool_()))

    if is_blank(batch[0]).true_count:
        batch = batch.filter(pc.invert(reduce(pc.and_, map(is_blank, batch.columns))))
    for name in beyond:  # Only a separator that ends every row may follow the last column.
        if overlong := batch.filter(pc.invert(is_blank(batch[name]))).slice(0, 1).to_pylist():
            raise _uneven_row(header.separator.join(overlong[0].values()), header, header.fields)
    return batch


def _split(block: bytes, header: TextHeader, every: list[str], names: list[str]) -> pa.RecordBatch:
    """Split a block into the columns `every`, and return those that are in `names`."""
    uneven: list[str] = []

    def on_uneven_row(row: csv.InvalidRow) -> str:
        if is_comment(row.text) or not any(split_line(row.text, header.separator)):
            return "skip"
        uneven.append(row.text)
        return "error"

    # Arrow knows no runs of blanks, so it gets a separator that no line holds, and the lines are split afterwards.
    is_quoted = header.separator != BLANKS and header.quote.encode() in block
    parsing = csv.ParseOptions(
        delimiter="\x1f" if header.separator == BLANKS else header.separator,
        quote_char=header.quote if is_quoted else False,
        escape_char=header.escape or False,
        newlines_in_values=is_quoted,
        invalid_row_handler=on_uneven_row,
    )
    # Arrow would take a column with one slip for text, or fail on it, and would settle 03/04/2001 by a guess.
    types = dict.fromkeys(names, pa.string())
    converting = csv.ConvertOptions(column_types=types, include_columns=list(types))
    reading = csv.ReadOptions(use_threads=False, block_size=MAX_ROW_BYTES, column_names=every)
    try:
        table = csv.read_csv(pa.BufferReader(block or b"\n"), reading, parsing, converting)
    except pa.ArrowInvalid as error:
        if not uneven:
            raise _unreadable(str(error).splitlines()[0]) from None
        count = len(split_line(uneven[0], header.separator, header.quote, header.escape))
        is_cut = block.endswith(uneven[0].encode()) and count < header.fields
        raise _uneven_row(uneven[0], header, count, is_cut) from None
    return pa.record_batch([column.combine_chunks() for column in table.columns], table.column_names)


def _split_at_blanks(lines: pa.Array, header: TextHeader) -> pa.RecordBatch:
    lines = pc.utf8_trim_whitespace(lines)
    lines = lines.filter(pc.match_substring_regex(lines, "^[^#%]"))
    fields = pc.ascii_split_whitespace(lines)
    if len(uneven := lines.filter(pc.not_equal(pc.list_value_length(fields), header.fields))):
        raise _uneven_row(uneven[0].as_py(), header, len(uneven[0].as_py().split()))
    columns = [pc.utf8_trim(pc.list_element(fields, number), header.quote) for number in range(header.fields)]
    return pa.record_batch(columns, header.names)


def _without_remarks(batch: pa.RecordBatch, header: TextHeader) -> pa.RecordBatch:
    """Drop the comments that happen to have as many fields as a row, and the headers of files that were joined."""
    name = min(header.coordinates.values(), key=header.names.index)
    coordinate, words = batch[name], filter(None, (name, header.units.get(name)))
    remarks = reduce(pc.or_, (pc.match_like(coordinate, re.sub(r"([%_\\])", r"\\\1", word)) for word in words))
    if pc.starts_with(batch[0], "#").true_count or pc.starts_with(batch[0], "%").true_count:
        comments = pc.match_substring_regex(batch[0], r"^(%|#([\s\d]|$))")
        # A first column of text may hold a name such as `#12`. Such a row has its coordinates.
        is_data = pc.match_substring_regex(coordinate, r"^\s*[-+.]?\d")
        remarks = pc.or_(remarks, pc.and_not(comments, is_data))
    return batch.filter(pc.invert(remarks)) if remarks.true_count else batch


def _comma_votes(column: pa.Array) -> int:
    """Return how many more of these texts are sure to have a decimal comma than a point. `1,234` is not sure."""

    def sure(mark: str) -> int:
        marked = column.filter(pc.match_substring(column, mark))[:5000]
        decimals, doubtful = (
            pc.match_substring_regex(marked, pattern.replace("MARK", f"[{mark}]")).true_count
            for pattern in (_DECIMAL, _COULD_BE_THOUSANDS)
        )
        return int(decimals - doubtful)

    return sure(",") - sure(".")


def _check_quotes(batch: pa.RecordBatch, header: TextHeader) -> None:
    """Refuse a text that holds whole rows: a quote that is never closed takes in the rows below it."""
    separator = re.escape(header.separator)
    whole_row = rf"[\r\n]([^\r\n{separator}]*{separator}){{{min(len(header.names) - 1, 50)}}}"
    for name in header.names:
        several_lines = batch[name].filter(pc.match_substring(batch[name], "\n"))
        if len(swallowed := several_lines.filter(pc.match_substring_regex(several_lines, whole_row))):
            text = swallowed[0].as_py()
            raise DataError(f"the text {text!r:.60} in `{name}` takes in other rows.\n{_CLOSE_THE_QUOTE}")


def _uneven_row(text: str, header: TextHeader, count: int, is_cut: bool = False) -> DataError:
    """Return the error for a row of `count` fields, too few or too many, whose values may be in the wrong columns."""
    cells, expected = split_line(text, header.separator, header.quote, header.escape), len(header.names)
    hint = " If R wrote it, pass `row.names = FALSE`." if count == expected + 1 else ""
    hint += f" {_CLOSE_THE_QUOTE}" if '"' in text else ""
    hint += " If the file was cut short, download or copy it again." if is_cut else ""
    return DataError(
        f"the row {' '.join(cells) or text!r:.100} has {count} of {expected} fields.\n"
        f"Give each row as many fields as the header, and begin any note below the table with `#`.{hint}"
    )


def _unreadable(reason: str) -> DataError:
    if "UTF8" in reason:
        return DataError(f"it is not UTF-8 text ({reason:.100}).\n{SAVE_AS_UTF8}")
    return DataError(f"it cannot be read as CSV ({reason:.100}).\nA row may hold 1 MB at most. {_CLOSE_THE_QUOTE}")
