"""Writes one split's decoded shards into its HDF5 file, a batch at a time."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from datakiln.core.disk import read_into, require_space, write_at
from datakiln.core.errors import DataError
from datakiln.core.hdf5 import deflate_chunks, new_file, start_syncing
from datakiln.core.progress import Progress
from datakiln.core.sources import Source
from datakiln.records.format import (
    BYTES,
    RECORDS_ATTRIBUTE,
    SCHEMA_ATTRIBUTE,
    SCHEMA_FILE,
    STORED_SPLIT,
    Feature,
    features_of,
)
from datakiln.records.options import WriteOptions
from datakiln.records.stages.columns import Column
from datakiln.records.stages.decode import ShardSummary, decoded_batches, stem_of

CHUNK_BYTES = 1 << 14
"""A sample inflates a chunk of each array, so chunks are small."""


def write_split(shards: Sequence[Source], inputs: Mapping[str, Path], options: WriteOptions, out: Path) -> None:
    """Write the split's file into `out`. `inputs` are the folders of the schema and of the decoded shards, by label."""
    schema = (inputs["schema"] / SCHEMA_FILE).read_text("ascii")
    decoded, summary = {path.stem: path for folder in inputs.values() for path in folder.glob("*.bin")}, ShardSummary()
    for shard in shards:
        summary.absorb_file(decoded[stem_of(shard)].with_suffix(".json"))
    if not summary.records:
        raise DataError(f"{shards[0].path} holds no records.\nDownload it again, or leave its split out of `source`.")
    progress, synced = Progress("writing", summary.records, "records"), 0
    with new_file(out / STORED_SPLIT, alignment=8) as file:
        file.attrs[RECORDS_ATTRIBUTE] = summary.records
        file.attrs[SCHEMA_ATTRIBUTE] = schema
        writers = [_FeatureWriter(file, feature, summary, options.gzip) for feature in features_of(json.loads(schema))]
        require_space(out, 0 if options.gzip else sum(array.nbytes for writer in writers for array in writer.arrays))
        for shard in shards:
            with shard.path.open("rb", buffering=0) as source:
                for records, columns in decoded_batches(decoded[stem_of(shard)]):
                    by_key = {(column.key, column.is_list): column for column in columns}
                    for writer in writers:
                        writer.append(
                            records, by_key.get((writer.feature.key, writer.feature.is_list)), source.fileno()
                        )
                    synced = start_syncing(file, synced)
                    progress.advance(records)
        for writer in writers:
            for array in writer.arrays:
                array.finish()


class _GrowingArray:
    """A dataset that is filled from its start."""

    def __init__(self, file: h5py.File, name: str, shape: tuple[int, ...], dtype: Any, gzip: bool) -> None:
        creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        self._row_bytes = np.dtype(dtype).itemsize * math.prod(shape[1:])
        self.nbytes, self._rows_in_chunk = (
            self._row_bytes * shape[0],
            min(shape[0], max(1, CHUNK_BYTES // self._row_bytes)) * gzip,
        )
        storage = {"chunks": (self._rows_in_chunk, *shape[1:]), "compression": "gzip", "shuffle": True}
        if not self._rows_in_chunk:
            creation.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            storage = {"dcpl": creation, "fill_time": "never"}
        self._dataset = file.create_dataset(name, shape, dtype, track_times=False, **storage)
        self._descriptor, self._start = file.id.get_vfd_handle(), self._dataset.id.get_offset()
        self._written, self._waiting = 0, bytearray()

    def append(self, values: NDArray[Any]) -> None:
        """Add values of the dataset's type, or their bytes."""
        if not self._rows_in_chunk:
            if values.size:
                write_at(self._descriptor, values.data.cast("B"), self._start + self._written)
            self._written += values.nbytes
            return
        self._waiting += values.tobytes()
        self._write_chunks(len(self._waiting) - len(self._waiting) % (self._rows_in_chunk * self._row_bytes))

    def finish(self) -> None:
        """Write the last chunk, which may not be full."""
        self._write_chunks(len(self._waiting))

    def _write_chunks(self, size: int) -> None:
        rows = np.frombuffer(self._waiting[:size], self._dataset.dtype).reshape(-1, *self._dataset.shape[1:])
        del self._waiting[:size]
        for chunk in deflate_chunks(rows, self._rows_in_chunk) if size else ():
            self._dataset.id.write_direct_chunk((self._written, *[0] * (rows.ndim - 1)), chunk)
            self._written += self._rows_in_chunk


class _FeatureWriter:
    """Fills the datasets of one feature."""

    def __init__(self, file: h5py.File, feature: Feature, summary: ShardSummary, gzip: bool) -> None:
        own = summary.columns.get((feature.key, feature.is_list))
        self.feature, self._offsets, items = feature, {}, summary.records
        for level, name in feature.offsets.items():
            self._offsets[level] = _GrowingArray(file, name, (items + 1,), np.int64, gzip)
            self._offsets[level].append(np.zeros(1, np.int64))
            items = own.totals.get(level, 0) if own else 0
        dtype = np.uint8 if feature.dtype == BYTES else feature.dtype
        self._values = _GrowingArray(file, feature.stored_as, (items, *feature.row_shape), dtype, gzip)
        self._ends = dict.fromkeys(feature.offsets, 0)
        self.arrays = [*self._offsets.values(), self._values]

    def append(self, records: int, column: Column | None, shard: int) -> None:
        """Add a batch, which has no `column` if all its records lack the feature. `shard` is the open source file."""
        counts = column.counts if column else {next(iter(self._offsets)): np.zeros(records, np.int64)}
        for level, offsets in self._offsets.items():
            if len(counts.get(level, ())):
                ends = self._ends[level] + np.cumsum(counts[level], dtype=np.int64)
                offsets.append(ends)
                self._ends[level] = int(ends[-1])
        if column:
            self._values.append(column.values if column.places is None else _read_places(column, shard))


def _read_places(column: Column, shard: int) -> NDArray[np.uint8]:
    assert column.places is not None
    values, done = np.empty(column.places.sizes.sum(), np.uint8), 0
    for start, size in zip(column.places.starts.tolist(), column.places.sizes.tolist(), strict=True):
        read_into(shard, values.data[done : done + size], start)
        done += size
    return values
