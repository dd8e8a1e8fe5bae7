"""Reading a text table in batches. Arrow splits the text into fields; what the fields mean is decided here."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from datakiln.core.errors import DataError, prefixed
from datakiln.grid.tables.columns import ConversionNotes, not_a_number
from datakiln.grid.formats.csv_header import (
    BLANKS,
    MAX_PREAMBLE_BYTES,
    SAVE_AS_UTF8,
    Header,
    find_header,
    is_comment,
    split_line,
)
from datakiln.grid.tables.numbers import has_decimal_commas, parse_numbers
from datakiln.grid.tables.table import batch_rows

BLOCK_BYTES = 1 << 20
"""Arrow parses so much text at a time, so it is also the limit on the length of a row."""

_GROUPED_NUMBER = re.compile(r"\s*[-+]?(\d{1,3}([,.' \u00a0\u202f]\d{3})+([.,]\d+)?|\d+[.,]\d+)\s*")
_NUMBER_WITH_SUFFIX = re.compile(r"\s*[-+<>]?\d+([.,]\d+)?\s*[^\d\s/:.-]")
_CLOSE_THE_QUOTE = 'Close or remove any lone `"`.'


def csv_batches(path: Path, chosen: Mapping[str, str], notes: ConversionNotes) -> Iterator[pa.RecordBatch]:
    """Yield the rows, in at least one batch. `notes` is complete once the last batch has been taken.

    Dates and months stay text, as do the columns that begin with text or that `notes.texts` lists already. All
    others become float64.
    """
    with prefixed(path):
        header, texts = _open_table(path, chosen)
        first = next(texts)
        notes.units = header.units
        dates = {header.coordinates.get("time"), header.coordinates.get("month")}
        others = [(name, each) for name, each in zip(header.names, first.columns, strict=True) if name not in dates]
        parser = _NumberParser(has_decimal_commas(column for _, column in others))
        kept = {*dates, *notes.texts, *(name for name, column in others if parser.is_mostly_text(column))}
        rows_before = 0
        for batch in itertools.chain([first], texts):
            columns = []
            for name, column in zip(header.names, batch.columns, strict=True):
                numbers = column if name in dates else parser.parse(name, column, rows_before)
                if name in kept:
                    _check_quotes(name, column, header)
                columns.append(column if name in kept else numbers)
            rows_before += batch.num_rows
            yield pa.record_batch(columns, header.names)
        parser.conclude(notes)


class _NumberParser:
    """Parses a file's columns as numbers, and counts the fields that are none, to tell text from numbers with slips."""

    def __init__(self, decimal_comma: bool) -> None:
        self._decimal_comma = decimal_comma
        self._numbers: Counter[str] = Counter()
        self._texts: Counter[str] = Counter()
        self._first_texts: dict[str, tuple[int, str]] = {}

    def is_mostly_text(self, column: pa.Array) -> bool:
        numbers, wrong = parse_numbers(column, self._decimal_comma)
        return bool(len(wrong) > len(numbers) - numbers.null_count)

    def parse(self, name: str, column: pa.Array, rows_before: int) -> pa.Array:
        numbers, wrong = parse_numbers(column, self._decimal_comma)
        if len(wrong):
            self._first_texts.setdefault(name, (rows_before + int(wrong[0]) + 1, column[wrong[0]].as_py()))
        self._numbers[name] += len(numbers) - numbers.null_count
        self._texts[name] += len(wrong)
        return numbers

    def conclude(self, notes: ConversionNotes) -> None:
        """Write down which columns hold text, and what is wrong with each column that is not all numbers."""
        notes.texts = []
        for name, (row, text) in self._first_texts.items():
            notes.faults[name] = f", data row {row:,}: {not_a_number(name, text)}"
            if self._texts[name] > self._numbers[name] and not _GROUPED_NUMBER.fullmatch(text):
                notes.texts.append(name)
                if self._numbers[name] or _NUMBER_WITH_SUFFIX.match(text):
                    notes.near_numbers[name] = text


def _open_table(path: Path, chosen: Mapping[str, str]) -> tuple[Header, Iterator[pa.RecordBatch]]:
    """Return the header, and the rows below it as batches of text, of which there is at least one."""
    try:
        with _open_stream(path) as stream:
            lines = stream.read(MAX_PREAMBLE_BYTES).splitlines(keepends=True)
    except OSError as error:
        raise _unreadable(error) from None
    header = find_header(lines, chosen)
    if not any(line.strip() for line in itertools.islice(lines, header.data_line, None)):
        return header, iter([_no_rows(header)])
    return header, _text_batches(path, header, sum(map(len, lines[: header.data_line])))


def _open_stream(path: Path) -> pa.NativeFile:
    """Open the file's text. Arrow's gzip stream checks the CRC, and fails on a file that is cut short."""
    with path.open("rb") as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
    return pa.input_stream(pa.OSFile(bytes(path)), compression="gzip" if is_gzip else None)


def _text_batches(path: Path, header: Header, offset: int) -> Iterator[pa.RecordBatch]:
    """Yield the rows from the byte `offset` on, joining Arrow's small batches into ones of the usual size."""
    waiting = [_no_rows(header)]
    for batch in _parsed_blocks(path, header, offset):
        waiting.append(_without_empty_rows(_without_remarks(batch, header), header))
        if sum(each.num_rows for each in waiting) >= batch_rows(header.fields):
            yield pa.concat_batches(waiting)
            waiting = [_no_rows(header)]
    yield pa.concat_batches(waiting)


def _parsed_blocks(path: Path, header: Header, offset: int) -> Iterator[pa.RecordBatch]:
    """Yield one batch of `header.fields` text columns for each block of the file."""
    aligned = header.separator == BLANKS
    names = [str(number) for number in range(1 if aligned else header.fields)]
    uneven: list[str] = []

    def on_uneven_row(row: csv.InvalidRow) -> str:
        if is_comment(row.text) or not any(split_line(row.text, header.separator)):
            return "skip"
        uneven.append(row.text)
        return "error"

    reading = csv.ReadOptions(use_threads=False, block_size=BLOCK_BYTES, column_names=names)
    # Arrow knows no runs of blanks, so it gets a separator that no line holds, and the lines are split afterwards.
    parsing = csv.ParseOptions(
        delimiter="\x1f" if aligned else header.separator,
        quote_char=False if aligned else header.quote,
        escape_char=header.escape or False,
        newlines_in_values=True,
        invalid_row_handler=on_uneven_row,
    )
    # Arrow would take a column with one slip for text, or fail on it, and would settle 03/04/2001 by a guess.
    converting = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    try:
        with _open_stream(path) as stream:
            stream.read(offset)
            for batch in csv.open_csv(stream, reading, parsing, converting):
                yield _split_at_blanks(batch[0], header) if aligned else batch
    except (pa.ArrowInvalid, OSError) as error:
        raise (_uneven_row(uneven[0], header) if uneven else _unreadable(error)) from None


def _split_at_blanks(lines: pa.Array, header: Header) -> pa.RecordBatch:
    lines = pc.utf8_trim_whitespace(lines)
    lines = lines.filter(pc.match_substring_regex(lines, "^[^#%]"))
    fields = pc.ascii_split_whitespace(lines)
    if len(uneven := lines.filter(pc.not_equal(pc.list_value_length(fields), header.fields))):
        raise _uneven_row(uneven[0].as_py(), header)
    columns = [pc.utf8_trim(pc.list_element(fields, number), header.quote) for number in range(header.fields)]
    return pa.record_batch(columns, [str(number) for number in range(header.fields)])


def _without_remarks(batch: pa.RecordBatch, header: Header) -> pa.RecordBatch:
    """Drop the comments that happen to have as many fields as a row, and the headers of files that were joined."""
    position = min(map(header.names.index, header.coordinates.values()))
    name, coordinate = header.names[position], batch[position]
    remarks = pc.equal(coordinate, name)
    if unit := header.units.get(name):
        remarks = pc.or_(remarks, pc.equal(coordinate, unit))
    if pc.starts_with(batch[0], "#").true_count or pc.starts_with(batch[0], "%").true_count:
        comments = pc.match_substring_regex(batch[0], r"^(%|#([\s\d]|$))")
        # A first column of text may hold a name such as `#12`. Such a row has its coordinates.
        is_data = pc.match_substring_regex(coordinate, r"^\s*[-+.]?\d")
        remarks = pc.or_(remarks, pc.and_not(comments, is_data))
    return batch.filter(pc.invert(remarks)) if remarks.true_count else batch


def _without_empty_rows(batch: pa.RecordBatch, header: Header) -> pa.RecordBatch:
    """Drop the rows that hold only separators, and the empty field after a separator that ends every row."""

    def blank(column: pa.Array) -> pa.Array:
        return pc.equal(pc.utf8_trim_whitespace(column), "")

    if blank(batch[0]).true_count:
        batch = batch.filter(pc.invert(reduce(pc.and_, map(blank, batch.columns))))
    for extra in batch.columns[len(header.names) :]:
        if overlong := batch.filter(pc.invert(blank(extra))).slice(0, 1).to_pylist():
            raise _uneven_row(header.separator.join(overlong[0].values()), header)
    return batch.select(range(len(header.names)))


def _no_rows(header: Header) -> pa.RecordBatch:
    return pa.record_batch({str(number): pa.nulls(0, pa.string()) for number in range(len(header.names))})


def _check_quotes(name: str, column: pa.Array, header: Header) -> None:
    """Refuse a text that holds whole rows: a quote that is never closed takes in the rows below it."""
    separator = re.escape(header.separator)
    whole_row = rf"[\r\n]([^\r\n{separator}]*{separator}){{{min(len(header.names) - 1, 50)}}}"
    several_lines = column.filter(pc.match_substring(column, "\n"))
    if len(swallowed := several_lines.filter(pc.match_substring_regex(several_lines, whole_row))):
        raise DataError(f"the text {swallowed[0].as_py()!r:.60} in `{name}` takes in other rows.\n{_CLOSE_THE_QUOTE}")


def _uneven_row(text: str, header: Header) -> DataError:
    """Return the error for a row with too few or too many fields, whose values may be in the wrong columns."""
    cells, expected = split_line(text, header.separator, header.quote, header.escape), len(header.names)
    hint = " If R wrote it, pass `row.names = FALSE`." if len(cells) == expected + 1 else ""
    hint += f" {_CLOSE_THE_QUOTE}" if '"' in text else ""
    return DataError(
        f"the row {' '.join(cells) or text!r:.100} has {len(cells)} of {expected} fields.\n"
        f"Give each row as many fields as the header, and begin any note below the table with `#`.{hint}"
    )


def _unreadable(error: Exception) -> Exception:
    """Return the error to raise for one of Arrow's. An error of the system, such as a refused permission, stays."""
    reason = str(error).splitlines()[0]
    if isinstance(error, OSError):
        damaged = DataError(f"it is cut short or damaged ({reason:.100}).\nDownload or copy it again.")
        return error if (error.errno or 0) > 0 else damaged
    if "UTF8" in reason:
        return DataError(f"it is not UTF-8 text ({reason:.100}).\n{SAVE_AS_UTF8}")
    return DataError(f"it cannot be read as CSV ({reason:.100}).\nA row may hold 1 MB at most. {_CLOSE_THE_QUOTE}")
