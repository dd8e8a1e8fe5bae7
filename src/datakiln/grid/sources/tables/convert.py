"""Every format as batches, and from those an Arrow file, so that all later stages have one path."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import pyarrow as pa
from pyarrow import feather, parquet

from datakiln.core.disk import require_space
from datakiln.core.progress import Progress
from datakiln.core.sources import Source
from datakiln.grid.sources.files import format_of
from datakiln.grid.sources.tables.columns import ConversionNotes
from datakiln.grid.sources.tables.numbers import plain_type
from datakiln.grid.sources.tables.table import BATCH_ROWS, batch_rows, converted_file, reading


def convert_sources(sources: Sequence[Source], coordinates: Mapping[str, str], out: Path) -> None:
    sizes = {number: each.path.stat().st_size for number, each in enumerate(sources) if format_of(each.path) != "arrow"}
    require_space(out, sum(sizes.values()) // 2)
    progress = Progress("converting", None, "rows")
    for number in sizes:
        notes, arrow = ConversionNotes(), converted_file(out, number)
        batches = source_batches(sources[number].path, coordinates, notes)
        first = next(batches)
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with arrow.open("wb") as file, pa.ipc.new_file(file, first.schema, options=options) as writer:
            writer.write_batch(first)
            for batch in batches:
                writer.write_batch(batch)
                progress.advance(batch.num_rows)
        arrow.with_suffix(".json").write_text(json.dumps(asdict(notes)), encoding="ascii")


def source_batches(
    path: Path, coordinates: Mapping[str, str], notes: ConversionNotes, outline: bool = False
) -> Iterator[pa.RecordBatch]:
    """At least one, if only an empty one."""
    match format_of(path):
        case "csv":
            from datakiln.grid.sources.tables.csv import csv_batches

            return csv_batches(path, coordinates, notes)
        case "netcdf":
            from datakiln.grid.sources.tables.netcdf import netcdf_batches

            return netcdf_batches(path, coordinates, notes, outline)
        case "parquet":
            return _parquet_batches(path)
        case other:
            return _feather_batches(path, version_1=other == "feather1")


def _parquet_batches(path: Path) -> Iterator[pa.RecordBatch]:
    with reading(path, "Parquet"), pa.OSFile(bytes(path)) as handle:
        file = parquet.ParquetFile(handle, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True)
        yield from _plain(file.schema_arrow, file.iter_batches(batch_rows(len(file.schema_arrow)), use_threads=False))


def _feather_batches(path: Path, version_1: bool) -> Iterator[pa.RecordBatch]:
    with reading(path, "feather"), (pa.memory_map if version_1 else pa.OSFile)(bytes(path)) as handle:
        if version_1:  # It has no batches and no compression, so mapping it reads nothing yet.
            table = feather.read_table(handle)
            yield from _plain(table.schema, iter(table.to_batches(BATCH_ROWS)))
        else:
            reader = pa.ipc.open_file(handle)
            yield from _plain(reader.schema, map(reader.get_batch, range(reader.num_record_batches)))


def _plain(schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Without nested columns, and with dictionaries spelled out: an Arrow file has one for all its batches."""
    kept = [number for number, each in enumerate(schema) if not pa.types.is_nested(each.type)]
    plain = pa.schema([schema[number].with_type(plain_type(schema[number].type)) for number in kept], schema.metadata)
    yield (next(batches, None) or pa.RecordBatch.from_pylist([], schema)).select(kept).cast(plain)
    yield from (batch.select(kept).cast(plain) for batch in batches)
