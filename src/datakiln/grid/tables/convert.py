"""Converting tables of any format to Arrow files, so that everything after it reads one format."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import pyarrow as pa
from pyarrow import feather, parquet

from datakiln.core.disk import require_space
from datakiln.core.errors import DataError, warn
from datakiln.core.progress import Progress
from datakiln.core.sources import Source
from datakiln.grid.formats.detection import format_of
from datakiln.grid.tables.columns import ConversionNotes, is_named_as_time
from datakiln.grid.formats.csv_batches import csv_batches
from datakiln.grid.tables.numbers import as_text, is_text, plain_type
from datakiln.grid.tables.table import BATCH_ROWS, batch_rows, converted_file, reading

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def convert_sources(sources: Sequence[Source], coordinates: Mapping[str, str], out: Path) -> None:
    """Write each file that is not Arrow already into the folder `out`, where `SourceTable` finds it."""
    paths = {number: each.path for number, each in enumerate(sources) if format_of(each.path) != "arrow"}
    require_space(out, sum(path.stat().st_size for path in paths.values()) // 2)
    progress = Progress("converting", None, "rows")
    for number, path in paths.items():
        notes, arrow = ConversionNotes(), converted_file(out, number)
        convert_file(path, coordinates, notes, arrow, progress)
        arrow.with_suffix(".json").write_text(json.dumps(asdict(notes)), encoding="ascii")
        for name, example in notes.near_numbers.items():
            if not is_named_as_time(name):
                warn(f"`{name}` in {path.name} is mostly text, such as {example!r:.80}, so it is no channel.")


def convert_file(
    path: Path, coordinates: Mapping[str, str], notes: ConversionNotes, arrow: Path, progress: Progress | None = None
) -> None:
    """Write one table to the Arrow file `arrow`, and what that finds out about it to `notes`."""
    batches = _source_batches(path, coordinates, notes)
    first = next(batches)
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with arrow.open("wb") as file, pa.ipc.new_file(file, first.schema, options=options) as writer:
        writer.write_batch(first)
        for batch in batches:
            writer.write_batch(batch)
            if progress:
                progress.advance(batch.num_rows)


def _source_batches(path: Path, coordinates: Mapping[str, str], notes: ConversionNotes) -> Iterator[pa.RecordBatch]:
    """Yield a file's rows in at least one batch, which may be empty."""
    match format_of(path):
        case "csv":
            return csv_batches(path, coordinates, notes)
        case "parquet":
            return _parquet_batches(path)
        case "feather1":
            return _feather_1_batches(path)
        case "arrow_stream":
            return _stream_batches(path)
        case _:
            raise DataError(f"{path} is no table.\nName it as the `source` of a dataset in a config.")


def _parquet_batches(path: Path) -> Iterator[pa.RecordBatch]:
    with reading(path, "Parquet"), pa.OSFile(bytes(path)) as handle:
        file = parquet.ParquetFile(
            handle,
            pre_buffer=False,
            buffer_size=1 << 20,
            page_checksum_verification=True,
            # Spark's timestamps would be read as nanoseconds, which wrap around outside the years 1678 to 2262.
            coerce_int96_timestamp_unit="ms",
        )
        yield from _plain(file.schema_arrow, file.iter_batches(batch_rows(len(file.schema_arrow)), use_threads=False))


def _feather_1_batches(path: Path) -> Iterator[pa.RecordBatch]:
    # Version 1 has no batches and no compression, so mapping it reads nothing yet.
    with reading(path, "feather"), pa.memory_map(bytes(path)) as handle:
        table = feather.read_table(handle)
        yield from _plain(table.schema, iter(table.to_batches(BATCH_ROWS)))


def _stream_batches(path: Path) -> Iterator[pa.RecordBatch]:
    with reading(path, "an Arrow stream"), pa.OSFile(bytes(path)) as handle:
        reader = pa.ipc.open_stream(handle)
        yield from _plain(reader.schema, iter(reader))
        if handle.read_at(8, handle.size() - 8) != _END_OF_STREAM:
            warn(f"{path.name} lacks the mark that ends an Arrow stream. Check that its writer finished.")


def _plain(schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Drop nested columns, and spell out dictionaries, since an Arrow file allows only one for all its batches."""
    kept = [number for number, each in enumerate(schema) if not pa.types.is_nested(each.type)]
    plain = pa.schema([schema[number].with_type(plain_type(schema[number].type)) for number in kept], schema.metadata)

    def spelled_out(batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = [batch[number] for number in kept]
        return pa.record_batch([as_text(each) if is_text(each.type) else each for each in columns], plain.names).cast(
            plain
        )

    yield spelled_out(next(batches, None) or pa.RecordBatch.from_pylist([], schema))
    yield from map(spelled_out, batches)
