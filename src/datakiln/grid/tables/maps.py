"""Turning a table's rows, in whatever order they come, into one map for each record, in bounded memory.

The rows of the wanted records are first copied to a temporary Arrow file, sorted into bands of consecutive records.
Reading a record then places the rows of its band alone.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.align.axes import Axis
from datakiln.grid.tables.layout import LocatedRows, TableLayout, located_rows
from datakiln.grid.tables.numbers import as_floats, as_integers, as_strings, as_text, from_numpy
from datakiln.grid.tables.table import TableFile
from datakiln.grid.tables.times import TimeReader
from datakiln.grid.timeline import moment_text

BAND_BYTES = 1 << 25
"""The maps of all layers of one band take about so much memory, unless a single record takes more."""
SORT_BYTES = 1 << 24
"""So many bytes of rows are gathered before they are sorted and written, which keeps the pieces of a band large."""

ColumnLayer = tuple[str, int]
"""A column, and a position among all combinations of the table's levels."""


class RecordMaps:
    """The maps of some layers over a range of records. Making it reads the table once, and writes the file `spill`."""

    def __init__(
        self,
        file: TableFile,
        times: TimeReader | None,
        layout: TableLayout,
        wanted: Mapping[ColumnLayer, range],
        spill: Path,
    ) -> None:
        self._file, self._times, self._layout, self._spill = file, times, layout, spill
        self.layers = set(wanted)
        self.records = range(min(each.start for each in wanted.values()), max(each.stop for each in wanted.values()))
        self._names = sorted({name for name, _ in wanted})
        # A meridian that is given in both conventions may have two rows. Those that were wrapped get a second map.
        self._shape = (2 if layout.longitude.wraps else 1, len(layout.latitude), len(layout.longitude))
        self._cells = int(np.prod(self._shape))
        self._band_records = max(1, min(len(self.records), BAND_BYTES // (8 * self._cells * len(wanted))))
        self._pieces: dict[int, list[int]] = defaultdict(list)
        """For each band, the numbers of its batches in `spill`."""
        self._placed: dict[ColumnLayer, tuple[int, NDArray[Any]]] = {}
        """For each layer, the band that was last read and its maps."""
        self._write_bands()

    def read(self, layer: ColumnLayer, record: int) -> NDArray[Any]:
        """Return one (latitude, longitude) map, with NaN, or "" in text, where the table has no value."""
        band, position = divmod(record - self.records.start, self._band_records)
        if layer not in self._placed or self._placed[layer][0] != band:
            self._placed.pop(layer, None)
            self._placed[layer] = band, self._place_band(layer, band)
        maps: NDArray[Any] = self._placed[layer][1][position]
        if maps.dtype == object:
            maps = maps.astype(str)
        if len(maps) == 1:
            return np.asarray(maps[0])
        first, second = is_observed(maps[0]), is_observed(maps[1])
        if (differing := first & second & (maps[0] != maps[1])).any():
            raise self._repeated(record, int(np.argmax(differing)), "Give each meridian in one convention only.")
        return np.asarray(np.where(first, maps[0], maps[1]))

    def _write_bands(self) -> None:
        batches = self._keyed_batches()
        waiting, written = [next(batches)], 0
        with pa.OSFile(bytes(self._spill), "wb") as sink, pa.ipc.new_file(sink, waiting[0].schema) as writer:
            while waiting:
                while sum(each.nbytes for each in waiting) < SORT_BYTES and (batch := next(batches, None)) is not None:
                    waiting.append(batch)
                for band, piece in self._by_band(pa.concat_batches(waiting)):
                    writer.write_batch(piece)
                    self._pieces[band].append(written)
                    written += 1
                waiting = [] if (batch := next(batches, None)) is None else [batch]

    def _by_band(self, batch: pa.RecordBatch) -> Iterator[tuple[int, pa.RecordBatch]]:
        bands = as_integers(batch["key"]) // (self._band_records * self._cells)
        if (np.diff(bands) < 0).any():
            order = np.argsort(bands, kind="stable")
            batch, bands = batch.take(from_numpy(order)), bands[order]
        for band, start, count in zip(*np.unique(bands, return_index=True, return_counts=True), strict=True):
            yield int(band), batch.slice(start, count)

    def _keyed_batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the wanted rows: a `key` that counts records and then cells, a `level`, and a column for each name."""
        layout, rows_before = self._layout, 0
        for located in located_rows(self._file, self._times, [*layout.levels, *self._names]):
            chosen = located.complete
            records = (
                np.cumsum(chosen) - 1 + rows_before if layout.by_row else layout.stamps.searchsorted(located.seconds)
            )
            rows_before += int(chosen.sum())
            levels = self._level_positions(located)
            chosen = chosen & (records >= self.records.start) & (records < self.records.stop)
            chosen &= np.isin(levels, [level for _, level in self.layers])
            keys = (records[chosen] - self.records.start) * self._cells + layout.cells(located, chosen)
            if layout.longitude.wraps:
                longitude = located.longitude[chosen]
                keys += (np.abs(layout.longitude.aligned(longitude) - longitude) > 180) * (self._cells // 2)
            columns = [
                as_text(located.rows.batch[name]).take(from_numpy(np.flatnonzero(chosen)))
                if name in self._file.columns.texts
                else from_numpy(located.rows.numbers(name)[chosen])
                for name in self._names
            ]
            names = ["key", "level", *map(str, range(len(columns)))]
            yield pa.record_batch([from_numpy(keys), from_numpy(levels[chosen]), *columns], names)

    def _level_positions(self, located: LocatedRows) -> NDArray[np.int64]:
        positions = np.zeros(len(located.seconds), np.int64)
        for name, values in self._layout.levels.items():
            column = located.rows.numbers(name)
            if (lacking := located.complete & np.isnan(column)).any():
                raise located.rows.error(np.argmax(lacking), f"`{name}` is missing.\nFill it in, or remove the row.")
            positions = positions * len(values) + Axis(values.astype(np.float64)).positions(np.nan_to_num(column))
        return positions

    def _place_band(self, layer: ColumnLayer, band: int) -> NDArray[Any]:
        """Return a band's maps, as (record, convention, latitude, longitude), or raise if a cell has two rows."""
        name, level = layer
        size = self._band_records * self._cells
        options = pa.ipc.IpcReadOptions(included_fields=[0, 1, 2 + self._names.index(name)], use_threads=False)
        with pa.OSFile(bytes(self._spill)) as source:
            reader = pa.ipc.open_file(source, options=options)
            is_text = name in self._file.columns.texts
            is_single = reader.schema[2].type == pa.float32()
            values = np.full(size, "", object) if is_text else np.full(size, np.nan, "f4" if is_single else "f8")
            rows = np.zeros(size, np.int32)
            for piece in map(reader.get_batch, self._pieces[band]):
                if self._layout.levels:
                    piece = piece.filter(pc.equal(piece["level"], level))
                keys = as_integers(piece["key"]) - band * size
                values[keys] = as_strings(piece[2]) if is_text else as_floats(piece[2])
                np.add.at(rows, keys, np.int32(1))
        if rows.max() > 1:
            position, cell = divmod(int(np.argmax(rows > 1)), self._cells)
            raise self._repeated(self.records.start + band * self._band_records + position, cell, self._remedy())
        return values.reshape(-1, *self._shape)

    def _repeated(self, record: int, cell: int, remedy: str) -> DataError:
        layout = self._layout
        _, row, column = np.unravel_index(cell, self._shape)
        place = [f"latitude {layout.latitude.values[row]:g}, longitude {layout.longitude.values[column]:g}"]
        when = [moment_text("standard", int(layout.stamps[record]))] if self._times else []
        where = ", ".join(place + when if "latitude" in self._file.columns.coordinates else when)
        return DataError(f"{self._file.source.path} holds several rows for {where}.\n{remedy}")

    def _remedy(self) -> str:
        if self._times is None:
            return "If a column gives the time, name it with `coordinates: {time: ...}`. Else remove the repeats."
        return (
            "Remove the repeats, or set `points: true`, which averages them. There `where` can choose among them, "
            "by a column that tells them apart."
        )


def is_observed(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Return where an array of numbers is not NaN, or one of texts is not empty."""
    return np.asarray(values != "" if values.dtype.kind == "U" else ~np.isnan(values))
