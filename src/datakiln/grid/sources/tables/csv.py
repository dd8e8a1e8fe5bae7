"""CSV and TSV. DuckDB finds the dialect and splits the text; what the text means is decided here."""

import glob
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from datakiln.core.errors import DataError, prefixed, warn
from datakiln.grid.sources.names import find_coordinates, missing_coordinate
from datakiln.grid.sources.tables.columns import ConversionNotes, not_a_number
from datakiln.grid.sources.tables.numbers import has_decimal_commas, parse_numbers
from datakiln.grid.sources.tables.table import batch_rows

MOST_TITLE_ROWS = 200

_DATABASE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "threads": 1,
    "temp_directory": "",
    # It keeps what it has read until it meets its limit.
    "memory_limit": "256MB",
}
_READING: dict[str, Any] = {
    # DuckDB would settle 03/04/2001 by a guess, and take a column with one slip for text.
    "all_varchar": True,
    "header": False,
    # Spreadsheets write `#N/A`.
    "comment": "",
    # Null then means that a row ends early, as a title does, and an empty field stays empty.
    "null_padding": True,
    "na_values": "\x01",
    "parallel": False,
    "hive_partitioning": False,
    "buffer_size": 1 << 22,
}
_EVEN_ROWS = "Save it as UTF-8, with one kind of line end, as many fields in each row, and nothing below the table."
_GROUPED_NUMBER = re.compile(r"\s*[-+]?(\d{1,3}([,.' \u00a0\u202f]\d{3})+([.,]\d+)?|\d+[.,]\d+)\s*")


def csv_batches(path: Path, chosen: Mapping[str, str], notes: ConversionNotes) -> Iterator[pa.RecordBatch]:
    """Dates and months stay text, and all else becomes float64. `notes` is complete once the last batch was taken."""
    texts = _text_batches(path)
    top = next(texts)
    with prefixed(path):
        first, names, coordinates = _below_header(top, chosen, notes)
    as_text = {coordinates.get("time"), coordinates.get("month")}
    comma = has_decimal_commas(each for name, each in zip(names, first.columns, strict=False) if name not in as_text)
    good: Counter[str] = Counter()
    bad: Counter[str] = Counter()
    examples, rows = {}, 0
    for batch in itertools.chain([first], texts):
        with prefixed(path):
            batch = _whole_rows(batch, len(names))
        columns = []
        for name, column in zip(names, batch.columns, strict=True):
            if name in as_text:
                columns.append(column)
                continue
            numbers, wrong = parse_numbers(column, comma)
            if len(wrong) and name not in examples:
                examples[name] = column[wrong[0]].as_py()
                notes.faults[name] = f", data row {rows + wrong[0] + 1:,}: {not_a_number(name, examples[name])}"
            good[name] += len(numbers) - numbers.null_count
            bad[name] += len(wrong)
            columns.append(numbers)
        rows += batch.num_rows
        yield pa.record_batch(columns, names)
    notes.texts = [
        name for name, text in examples.items() if bad[name] > good[name] and not _GROUPED_NUMBER.fullmatch(text)
    ]
    for name in notes.texts:
        if good[name] or re.match(r"\s*[-+<>]?\d+([.,]\d+)?\s*[^\d\s/:.-]", examples[name]):
            warn(f"`{name}` in {path.name} is mostly text, such as {examples[name]!r:.80}, so it is no channel.")


def _text_batches(path: Path) -> Iterator[pa.RecordBatch]:
    try:
        with duckdb.connect(config=_DATABASE) as database:
            relation = database.read_csv(glob.escape(str(path.absolute())), **_READING)
            reader: pa.RecordBatchReader = relation.to_arrow_reader(batch_rows(len(relation.columns)))
            yield next(iter(reader), None) or pa.RecordBatch.from_pylist([], reader.schema)
            yield from reader
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        reason = " ".join(str(error).partition("Error: ")[2].split("\n\n")[0].split("Possible")[0].split())
        raise DataError(f"{path} cannot be read as CSV: {reason or error!s:.300}\n{_EVEN_ROWS}") from None


def _below_header(
    batch: pa.RecordBatch, chosen: Mapping[str, str], notes: ConversionNotes
) -> tuple[pa.RecordBatch, list[str], dict[str, str]]:
    """The header is the first row that names a latitude and a longitude."""
    rows = batch.slice(0, MOST_TITLE_ROWS).to_pylist()
    top = [[cell.strip() for cell in row.values() if cell is not None] for row in rows]
    for number, names in enumerate(top):
        with suppress(DataError):
            if find_coordinates(set(names), chosen).keys() >= {"latitude", "longitude"}:
                names = [name or f"Unnamed: {position}" for position, name in enumerate(names)]
                coordinates = find_coordinates(set(names), chosen)
                # ERDDAP and others put a row of units under the header.
                below = dict(zip(names, top[number + 1], strict=False)) if number + 1 < len(top) else {}
                units = below and not any(
                    re.match(r"\W*\d", below.get(coordinates[role], "")) for role in ("latitude", "longitude")
                )
                notes.units = below if units else {}
                return batch.slice(number + 1 + bool(units)), names, coordinates
    likeliest = max(top, key=lambda row: sum(bool(re.match(r"[^\W\d]", cell)) for cell in row), default=[])
    if len(likeliest) < 2 or not any(re.match(r"[^\W\d]", cell) for cell in likeliest):
        raise DataError("no header was found.\nName the columns in a row above the data, between commas or tabs.")
    raise missing_coordinate(
        "longitude" if "latitude" in find_coordinates(likeliest, chosen) else "latitude", likeliest
    )


def _whole_rows(batch: pa.RecordBatch, fields: int) -> pa.RecordBatch:
    """Without empty rows. A row with fewer or more fields than the header may have its values in the wrong columns."""

    def blank(column: pa.Array) -> pa.Array:
        return pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True)

    if blank(batch[fields - 1]).true_count and blank(batch[0]).true_count:
        batch = batch.filter(pc.invert(reduce(pc.and_, map(blank, batch.columns))))
    # An empty field more is harmless where every row ends in a separator.
    extra = (each.is_valid() if each.null_count else pc.invert(blank(each)) for each in batch.columns[fields:])
    uneven = reduce(pc.or_, extra, batch[fields - 1].is_null())
    for row in batch.filter(uneven).slice(0, 1).to_pylist():
        cells = [cell for cell in row.values() if cell is not None]
        hint = " If R wrote it, pass `row.names = FALSE`." * (len(cells) == fields + 1)
        raise DataError(f"the row {' '.join(cells)!r:.100} has {len(cells)} of {fields} fields.\n{_EVEN_ROWS}{hint}")
    return batch.select(range(fields))
