"""CSV and TSV. DuckDB finds the dialect and splits the text; what the text means is decided here."""

import glob
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from datakiln.core.errors import DataError, prefixed, warn
from datakiln.grid.names import find_coordinates, missing_coordinate
from datakiln.grid.table.columns import Notes, not_a_number
from datakiln.grid.table.numbers import has_decimal_commas, parse_numbers
from datakiln.grid.table.table import BATCH_ROWS

MOST_TITLE_ROWS = 200

# Everything is text, because DuckDB would settle 03/04/2001 by a guess, and take a column with one slip for text.
# `#` starts no comment, since spreadsheets write `#N/A`.
_QUERY = """
    FROM read_csv(?, header = false, all_varchar = true, comment = '', hive_partitioning = false, buffer_size = 4194304)
"""
_EVEN_ROWS = "Save it as UTF-8, with the same number of fields in each row and nothing below the table."
_GROUPED_NUMBER = re.compile(r"\s*[-+]?(\d{1,3}([,.' \u00a0\u202f]\d{3})+([.,]\d+)?|\d+[.,]\d+)\s*")


def csv_batches(path: Path, chosen: Mapping[str, str], notes: Notes) -> Iterator[pa.RecordBatch]:
    """Dates and months stay text, and all else becomes float64. `notes` is complete once the last batch was taken."""
    texts = _text_batches(path)
    top = next(texts)
    with prefixed(path):
        first, coordinates = _below_header(top, chosen)
    names = first.schema.names
    as_text = {coordinates.get("time"), coordinates.get("month")}
    comma = has_decimal_commas(each for name, each in zip(names, first.columns, strict=True) if name not in as_text)
    good: Counter[str] = Counter()
    bad: Counter[str] = Counter()
    examples, rows = {}, 0
    for batch in itertools.chain([first], texts):
        batch = _without_empty_rows(batch.rename_columns(names))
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
    settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}
    try:
        with duckdb.connect(config={**settings, "temp_directory": ""}) as database:
            reader: pa.RecordBatchReader = database.execute(
                _QUERY, [glob.escape(str(path.absolute()))]
            ).to_arrow_reader(BATCH_ROWS)
            yield next(iter(reader), None) or pa.RecordBatch.from_pylist([], reader.schema)
            yield from reader
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        reason = " ".join(str(error).partition("Error: ")[2].split("\n\n")[0].split("Possible")[0].split())
        raise DataError(f"{path} cannot be read as CSV: {reason or error!s:.300}\n{_EVEN_ROWS}") from None


def _below_header(batch: pa.RecordBatch, chosen: Mapping[str, str]) -> tuple[pa.RecordBatch, dict[str, str]]:
    """The header is the first row that names a latitude and a longitude."""
    if batch.num_columns == 1 and batch.num_rows:
        raise _uneven_rows(batch[0].drop_null().to_pylist())
    top = [[(cell or "").strip() for cell in row.values()] for row in batch.slice(0, MOST_TITLE_ROWS).to_pylist()]
    for number, names in enumerate(top):
        with suppress(DataError):
            if find_coordinates(set(names), chosen).keys() >= {"latitude", "longitude"}:
                names = [name or f"Unnamed: {position}" for position, name in enumerate(names)]
                coordinates = find_coordinates(set(names), chosen)
                # ERDDAP and others put a row of units under the header.
                below = dict(zip(names, top[number + 1], strict=True)) if number + 1 < len(top) else {}
                units = below and not any(
                    re.match(r"\W*\d", below[coordinates[role]]) for role in ("latitude", "longitude")
                )
                return batch.slice(number + 1 + bool(units)).rename_columns(names), coordinates
    likeliest = max(top, key=lambda row: sum(bool(re.match(r"[^\W\d]", cell)) for cell in row), default=[])
    if not any(re.match(r"[^\W\d]", cell) for cell in likeliest):
        raise DataError("no header was found.\nName the columns in a row above the data.")
    raise missing_coordinate(
        "longitude" if "latitude" in find_coordinates(likeliest, chosen) else "latitude", likeliest
    )


def _uneven_rows(lines: list[str]) -> DataError:
    """Where no separator gives each row as many fields, DuckDB takes whole lines for one column."""
    separator = max(",;\t|", key="".join(lines).count)
    fields = [line.count(separator) + 1 for line in lines]
    usual = statistics.mode(fields or [1])
    for row in range(fields.index(usual) if usual > 1 else len(lines), len(lines)):
        if fields[row] != usual:
            return DataError(f"the row {lines[row]!r:.100} has {fields[row]} of {usual} fields.\n{_EVEN_ROWS}")
    return DataError(f"no separator was found. Use commas, semicolons or tabs.\n{_EVEN_ROWS}")


def _without_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    if not all(column.null_count for column in batch.columns):
        return batch
    return batch.filter(reduce(pc.or_, (column.is_valid() for column in batch.columns)))
