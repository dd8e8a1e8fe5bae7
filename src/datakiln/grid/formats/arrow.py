"""Arrow's columns as NumPy arrays, and the files that hold such columns: feather, Arrow streams and Parquet."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.names import find_coordinates

BATCH_ROWS = 1 << 17
"""Rows are handed on in batches of at most so many."""
HEAD_ROWS = 2000
"""So many rows at the top of a column show what kind of values it holds."""
MOST_THREADS = 4
"""Each thread holds a batch or two, so this bounds the memory."""
LONGEST_TEXT = 128
"""Texts are cut to this length for NumPy, which gives every string of an array the room of the longest."""

MISSING_SPELLINGS = (
    *("", "na", "n/a", "n.a.", "nan", "null", "none", "nil", "missing", "<na>", "\\n", "-", "--", ".", "?"),
    *("#n/a", "#div/0!", "#value!", "#num!"),
)
# Spreadsheets translate their error values: `#NV`, `#N/D`, `#WERT!`. `###` is a number that did not fit its cell.
_SPREADSHEET_ERROR = r"^#(\pL/?\pL|\S+[!?])$"
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
# Spark's timestamps would be read as nanoseconds, which wrap around outside the years 1678 to 2262.
_PARQUET_OPTIONS = {"coerce_int96_timestamp_unit": "ms", "page_checksum_verification": True}
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def thread_count() -> int:
    """Return the threads to read a table with. Arrow counts the cores that the job was given."""
    return min(int(pa.cpu_count()), MOST_THREADS)


def is_number(kind: pa.DataType) -> bool:
    """Return whether the type is one of integers, floats or decimals."""
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def as_floats(column: pa.Array) -> NDArray[Any]:
    """Return a column of numbers with NaN for null: float32 as it is, all else as float64. It may be read-only."""
    if column.type != pa.float32():
        column = column.cast(pa.float64(), safe=False)
    # `to_numpy` would import pandas, which takes 0.2 s and 50 MB in every job. Tensors and DLPack do without.
    if column.null_count:
        return np.asarray(pa.record_batch([column], ["values"]).to_tensor(null_to_nan=True))[:, 0]
    return np.from_dlpack(column) if len(column) else np.empty(0)


def distinct_values(column: pa.Array) -> tuple[list[Any], NDArray[Any]]:
    """Return a column's distinct values, with None for null, and each row's position among them."""
    encoded = pc.dictionary_encode(column, "encode")
    return encoded.dictionary.to_pylist(), np.from_dlpack(encoded.indices)


def as_strings(column: pa.Array) -> NDArray[np.str_]:
    """Return a column of text as NumPy strings, without spaces around them, and with "" for null."""
    words, positions = distinct_values(column)
    return np.array([(word or "").strip()[:LONGEST_TEXT] for word in words], np.str_).take(positions)


def parse_numbers(texts: pa.Array, decimal_comma: bool = False) -> tuple[pa.Array, NDArray[np.intp]]:
    """Return the texts as float64, and the positions of those that are neither a number nor a word for missing.

    Both kinds of text that is no number become null.
    """
    if decimal_comma:
        # A point then groups thousands or is a slip. Either way it must not pass for a decimal mark.
        texts = pc.replace_substring(pc.replace_substring(texts, ".", "?"), ",", ".")
    with suppress(pa.ArrowInvalid):
        texts[:100].cast(pa.float64())  # A cast that fails takes ten times as long, so it is tried on a few first.
        return texts.cast(pa.float64()), np.empty(0, np.intp)
    encoded = pc.dictionary_encode(texts)
    missing = [word.replace(".", "?") if decimal_comma else word for word in MISSING_SPELLINGS]
    words = pc.ascii_lower(pc.utf8_trim_whitespace(encoded.dictionary))
    words = pc.if_else(pc.is_in(words, pa.array(missing)), None, words)
    with suppress(pa.ArrowInvalid):
        return words.cast(pa.float64()).take(encoded.indices), np.empty(0, np.intp)
    words = pc.replace_substring(words, "\u2212", "-")
    words = pc.if_else(pc.match_substring_regex(words, _SPREADSHEET_ERROR), None, words)
    is_good = pc.match_substring_regex(words, _NUMBER)
    numbers = pc.if_else(is_good, words, None).cast(pa.float64())
    return numbers.take(encoded.indices), np.flatnonzero(as_floats(is_good.take(encoded.indices)) == 0)


@dataclass(frozen=True)
class StoredBatch:
    """Some rows of a table, and where they lie in it."""

    columns: pa.RecordBatch
    part: int
    start: int
    """The number of rows of that part that come before these."""


class StoredTable(ABC):
    """A table in parts that can each be read alone, such as record batches or row groups.

    In `schema` and in the batches, dictionaries are spelled out and all text is of the type `string`.
    """

    title: str
    """What a message calls the format."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading():
            stored, self.parts = self._open()
        self.schema = _plain_schema(stored)

    def batches(self, names: Iterable[str], parts: Sequence[int] | None = None) -> Iterator[StoredBatch]:
        """Yield these columns of some parts, or of all. No batch is empty."""
        names = list(dict.fromkeys(names))
        kinds = [self.schema.field(name).type for name in names]
        current_part, start = -1, 0
        with self._reading():
            for part, batch in self._read(names, range(self.parts) if parts is None else parts):
                batch.validate()
                if part != current_part:
                    current_part, start = part, 0
                for offset in range(0, batch.num_rows, BATCH_ROWS):
                    rows = batch.slice(offset, BATCH_ROWS)
                    columns = [_as_type(rows[name], kind) for name, kind in zip(names, kinds, strict=True)]
                    yield StoredBatch(pa.record_batch(columns, names), part, start + offset)
                start += batch.num_rows

    def head(self, name: str) -> pa.Array:
        """Return the first values of a column."""
        tops = (batch.columns[name][:HEAD_ROWS] for batch in self.batches([name]))
        return next(tops, pa.nulls(0, self.schema.field(name).type))

    @abstractmethod
    def _open(self) -> tuple[pa.Schema, int]:
        """Return the schema as it is stored, and the number of parts."""

    @abstractmethod
    def _read(self, names: list[str], parts: Sequence[int]) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Yield the rows of these parts, in at least these columns, each batch with the number of its part."""

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Turn Arrow's error about a damaged file into a `DataError`. An error of the system passes through."""
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, MemoryError) or (getattr(error, "errno", None) or 0) > 0:
                raise
            reason = str(getattr(error, "strerror", None) or error).splitlines()[0]
            raise DataError(
                f"{self.path} is cut short, damaged or not {self.title} ({reason:.300}).\nCopy or save it again."
            ) from None


class FeatherTable(StoredTable):
    """An Arrow file, whose parts are its record batches."""

    title = "feather"

    def _open(self) -> tuple[pa.Schema, int]:
        with pa.OSFile(bytes(self.path)) as file:
            reader = pa.ipc.open_file(file)
            return reader.schema, reader.num_record_batches

    def _read(self, names: list[str], parts: Sequence[int]) -> Iterator[tuple[int, pa.RecordBatch]]:
        options = pa.ipc.IpcReadOptions(included_fields=sorted(map(self.schema.names.index, names)), use_threads=False)
        # Not memory-mapped: the pages would count as the job's memory, and compressed ones must be copied anyway.
        with pa.OSFile(bytes(self.path)) as file:
            reader = pa.ipc.open_file(file, options=options)
            for part in parts:
                yield part, reader.get_batch(part)


class OldFeatherTable(StoredTable):
    """A feather file of version 1. It has no batches and no compression, so mapping it reads nothing yet."""

    title = "feather"

    def _open(self) -> tuple[pa.Schema, int]:
        from pyarrow import feather

        with pa.memory_map(bytes(self.path)) as file:
            table = feather.read_table(file)
        self._batches = table.to_batches(BATCH_ROWS)
        return table.schema, len(self._batches)

    def _read(self, names: list[str], parts: Sequence[int]) -> Iterator[tuple[int, pa.RecordBatch]]:
        return ((part, self._batches[part]) for part in parts)


class StreamTable(StoredTable):
    """An Arrow stream. It can be read only from its start, so it is one part."""

    title = "an Arrow stream"

    def _open(self) -> tuple[pa.Schema, int]:
        with pa.OSFile(bytes(self.path)) as file:
            schema = pa.ipc.open_stream(file).schema
            if file.read_at(8, file.size() - 8) != _END_OF_STREAM:
                raise pa.ArrowInvalid("it lacks the mark with which its writer ends it")
        return schema, 1

    def _read(self, names: list[str], parts: Sequence[int]) -> Iterator[tuple[int, pa.RecordBatch]]:
        for part in parts:
            with pa.OSFile(bytes(self.path)) as file:
                yield from ((part, batch) for batch in pa.ipc.open_stream(file))


class ParquetTable(StoredTable):
    """A Parquet file, whose parts are its row groups."""

    title = "Parquet"

    def _open(self) -> tuple[pa.Schema, int]:
        with _parquet_file(self.path) as file:
            return file.schema_arrow, file.num_row_groups

    def _read(self, names: list[str], parts: Sequence[int]) -> Iterator[tuple[int, pa.RecordBatch]]:
        rows = _parquet_batch_rows(names)
        with _parquet_file(self.path) as file:
            for part in parts:
                yield from ((part, batch) for batch in file.iter_batches(rows, [part], names))


class PartitionedTable(StoredTable):
    """Parquet files in folders such as `year=2000`, whose names are columns too. Its parts are the files.

    It may be a whole such dataset, or one folder or file of it. Of the folders that it lies in, only those that name a
    coordinate count, since a table may well be kept in a folder such as `run=3`.
    """

    title = "Parquet"

    def _open(self) -> tuple[pa.Schema, int]:
        from pyarrow import dataset

        if (self.path / "_delta_log").exists() or (self.path / ".hoodie").exists():
            raise DataError(
                f"{self.path} is a Delta Lake or Hudi table, whose files also hold the rows that were deleted.\n"
                "Export it as plain Parquet."
            )
        path, outer = Path(os.path.abspath(self.path)), _partitions_around(self.path)
        scanning = {"pre_buffer": False, "use_buffered_stream": True, "buffer_size": 1 << 20}
        found = dataset.dataset(
            path,
            format=dataset.ParquetFileFormat(**scanning, **_PARQUET_OPTIONS),
            partitioning="hive",
            partition_base_dir=str(path.parents[len(outer) - 1 + path.is_file()] if outer else path),
        )

        def numeric_order(file: Any) -> list[Any]:
            """Put `month=9` before `month=10`, which spares a table in the order of time from being sorted."""
            return [int(word) if word.isdecimal() else word for word in re.split(r"(\d+)", file.path)]

        self._files = sorted(found.get_fragments(), key=numeric_order)
        # Arrow would go by the first file alone, and drop a column that only later files have.
        schemas = [_plain_schema(file.physical_schema) for file in self._files]
        try:
            stored = pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowTypeError as error:
            raise DataError(f"{self.path}: its files disagree ({error}).\nSave them with the same types.") from None
        keys = [key for key in found.schema if key.name not in stored.names]
        keys = [key for key in keys if key.name not in outer or find_coordinates([key.name], {})]
        return pa.schema([*stored, *keys], stored.metadata), len(self._files)

    def _read(self, names: list[str], parts: Sequence[int]) -> Iterator[tuple[int, pa.RecordBatch]]:
        options = {"batch_size": _parquet_batch_rows(names), "batch_readahead": 1, "use_threads": False}
        for part in parts:
            for row_group in self._files[part].split_by_row_group():  # Arrow would read ahead to the file's end.
                yield from ((part, batch) for batch in row_group.to_batches(self.schema, names, **options))


def open_stored(path: Path, format_name: str) -> StoredTable:
    """Open a table of the format that `detection` gave this name."""
    if format_name == "parquet":
        return PartitionedTable(path) if path.is_dir() or _partitions_around(path) else ParquetTable(path)
    if format_name == "arrow_stream":
        return StreamTable(path)
    return FeatherTable(path) if format_name == "arrow" else OldFeatherTable(path)


def _partitions_around(path: Path) -> list[str]:
    """Return the keys of the folders such as `year=2000` that a path is, or lies directly in."""
    names = Path(os.path.abspath(path if path.is_dir() else path.parent)).parts
    return [name.partition("=")[0] for name in takewhile(lambda name: "=" in name, reversed(names))]


def _parquet_batch_rows(names: Sequence[str]) -> int:
    """Return the rows to decode at a time, so that a wide batch stays small too."""
    return max(HEAD_ROWS, min(BATCH_ROWS // 2, 16 * BATCH_ROWS // len(names)))


@contextmanager
def _parquet_file(path: Path) -> Iterator[Any]:
    from pyarrow import parquet

    with pa.OSFile(bytes(path)) as handle:
        yield parquet.ParquetFile(handle, pre_buffer=False, buffer_size=1 << 20, **_PARQUET_OPTIONS)


def _plain_schema(stored: pa.Schema) -> pa.Schema:
    return pa.schema([field.with_type(_plain_type(field.type)) for field in stored], stored.metadata)


def _plain_type(kind: pa.DataType) -> pa.DataType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.string() if kind in (pa.large_string(), pa.string_view()) else kind


def _as_type(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        return column.dictionary.cast(kind).take(column.indices)  # Arrow cannot take from polars' string views.
    return column if column.type == kind else column.cast(kind)
