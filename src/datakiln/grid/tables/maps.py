"""Turning a table's rows into one map for each record, in bounded memory.

Maps are filled for a band of consecutive records at a time. Rows in the order of time go straight from the file into
their band. Rows in any other order are first sorted into their bands in a temporary file.
"""

import math
import pickle
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.core.wording import counted
from datakiln.grid.field import Field, StoredMap
from datakiln.grid.format import TimeStep
from datakiln.grid.tables.columns import Rows, Table
from datakiln.grid.tables.layout import CoordinateColumns, RowLayout, nearest
from datakiln.grid.timeline import Integers, Timeline, moment_text

BAND_BYTES = 1 << 25
"""The maps of one band take about so much memory, unless a single record takes more."""
SORT_BYTES = 1 << 24
"""So many bytes of rows are gathered before they are sorted and written, which keeps the pieces of a band large."""


class _Piece(NamedTuple):
    """Some rows, on their way into maps."""

    keys: Integers
    """Each row's position in the flattened (record, level, convention, latitude, longitude) maps of all records."""
    values: list[NDArray[Any]]
    """An array for each column that is read."""

    def at(self, rows: Any) -> "_Piece":
        return _Piece(self.keys[rows], [values[rows] for values in self.values])


class TableMaps(ExitStack):
    """The maps of some fields over a range of records. It must be closed, which removes its temporary file."""

    def __init__(
        self,
        table: Table,
        coordinates: CoordinateColumns,
        layout: RowLayout,
        columns: Mapping[Field, str],
        records: range,
        row_step: TimeStep | None,
        scratch: Path,
    ) -> None:
        super().__init__()
        self._table, self._coordinates, self._layout, self._row_step = table, coordinates, layout, row_step
        self._records = records
        self._is_text = {name: field.is_text for field, name in columns.items()}
        levels = {field: self._level_of(field) for field in columns}
        self._levels = sorted(set(levels.values()))
        self._places = {
            field: (list(self._is_text).index(name), self._levels.index(levels[field]))
            for field, name in columns.items()
        }
        # A meridian that is given in both conventions may have two rows. Those that were turned get a second map.
        self._shape = (len(self._levels), 2 if layout.wraps else 1, len(layout.latitude), len(layout.longitude))
        self._band_records = max(1, min(len(records), BAND_BYTES // (8 * math.prod(self._shape) * len(self._is_text))))
        self._band_size = self._band_records * math.prod(self._shape)
        self._band, self._maps = -1, list[NDArray[Any]]()
        self._ahead: Iterator[tuple[int, _Piece]] | None = None
        """The pieces of the bands after the one that is placed, in their order. `_next` comes before them."""
        self._next: tuple[int, _Piece] | None = None
        self._spilled: dict[int, list[int]] = defaultdict(list)
        """For each band, the bytes of `_spill` at which its pieces begin."""
        self._spill = None
        if not layout.is_ordered and self._band_records < len(records):
            self._spill = self.enter_context(tempfile.TemporaryFile(dir=scratch))  # noqa: SIM115
            for band, piece in self._by_band(_joined(self._pieces(records))):
                self._spilled[band].append(self._spill.tell())
                pickle.dump(piece, self._spill, protocol=5)

    def read(self, field: Field, record: int) -> StoredMap:
        """Return one (latitude, longitude) map. A cell without a row is not observed."""
        if record not in self._records:
            raise IndexError(f"the record {record} is not among those that {self._table.path} was opened for")
        band, position = divmod(record - self._records.start, self._band_records)
        if band != self._band:
            self._place(band)
        column, level = self._places[field]
        maps = self._maps[column][position, level]
        first, *turned = map(StoredMap.of, maps.astype(str) if field.is_text else maps)
        for second in turned:
            agree = first.values == second.values if field.is_text else np.isclose(maps[0], maps[1], rtol=1e-6, atol=0)
            for cell in np.flatnonzero(first.observed & second.observed & ~agree):
                raise DataError(
                    f"{self._table.path} holds 2 rows for {self._cell_text(record, cell)}, whose longitudes are one "
                    f"meridian, and whose `{field.name}` differs.\nGive each meridian in one convention only."
                )
            first = StoredMap.of(np.where(first.observed, first.values, second.values))
        return first

    def _level_of(self, field: Field) -> int:
        """Return a field's position among all combinations of the table's levels."""
        positions = [field.positions.get(dimension, 0) for dimension in field.levels]
        return int(np.ravel_multi_index(positions, list(map(len, self._layout.levels.values())))) if positions else 0

    def _place(self, band: int) -> None:
        """Fill the maps of a band, or raise if a cell has two rows."""
        self._maps, rows = [], 0
        has_row = np.zeros(self._band_size, bool)
        for keys, columns in self._pieces_of(band):
            self._maps = self._maps or [_blank(self._band_size, values.dtype) for values in columns]
            rows += len(keys)
            cells: Any = keys - band * self._band_size
            if cells[-1] - cells[0] == len(cells) - 1 and (cells[1:] > cells[:-1]).all():
                cells = slice(cells[0], cells[-1] + 1)
            has_row[cells] = True
            for maps, values in zip(self._maps, columns, strict=True):
                maps[cells] = values
        if np.count_nonzero(has_row) < rows:
            raise self._repeated_rows(band)
        kinds = (np.dtype(str if is_text else np.float32) for is_text in self._is_text.values())
        flat = self._maps or [_blank(self._band_size, kind) for kind in kinds]
        self._band, self._maps = band, [maps.reshape(-1, *self._shape) for maps in flat]

    def _pieces_of(self, band: int) -> Iterator[_Piece]:
        """Yield the rows of one band. The file is read on from where it was left, unless the band lies before that."""
        if self._spill:
            for start in self._spilled[band]:
                self._spill.seek(start)
                yield pickle.load(self._spill)  # It is our own file, and has no name.
            return
        if self._ahead is None or band != self._band + 1:
            self._ahead = self._by_band(self._pieces(self._records[band * self._band_records :]))
            self._next = next(self._ahead, None)
        while self._next and self._next[0] == band:
            yield self._next[1]
            self._next = next(self._ahead, None)

    def _by_band(self, pieces: Iterator[_Piece]) -> Iterator[tuple[int, _Piece]]:
        """Divide each piece into those of its bands."""
        for piece in pieces:
            first, last = (int(key) // self._band_size for key in (piece.keys.min(), piece.keys.max()))
            if first == last:
                yield first, piece
                continue
            bands = (piece.keys // self._band_size).astype(np.min_scalar_type(last))
            if (bands[1:] < bands[:-1]).any():
                order = np.argsort(bands, kind="stable")
                piece, bands = piece.at(order), bands[order]
            for start, stop in pairwise([0, *(np.flatnonzero(bands[1:] != bands[:-1]) + 1), len(bands)]):
                yield int(bands[start]), piece.at(slice(start, stop))

    def _pieces(self, records: range) -> Iterator[_Piece]:
        """Yield the rows of these records and of the wanted levels, in the file's order. No piece is empty."""
        layout, rows_before = self._layout, 0
        names = [*self._coordinates.names, *layout.levels, *self._is_text]
        for rows in self._table.rows(names, layout.parts_with(records)):
            located = self._coordinates.locate(rows)
            if layout.by_row:
                rows_before = rows_before if rows.batch.start else layout.spans[rows.batch.part, 0]
                of_rows = rows_before + np.arange(len(located.seconds))
                rows_before += len(of_rows)
            else:
                of_rows = layout.records(located.seconds)
            is_wanted = (of_rows >= records.start) & (of_rows < records.stop)
            maps = of_rows - self._records.start
            if layout.levels:
                levels = self._levels_in(rows, located.chosen)
                is_wanted &= np.isin(levels, self._levels)
                maps = maps * len(self._levels) + np.searchsorted(self._levels, levels)
            if layout.wraps:
                maps = 2 * maps + (layout.turns(located.longitude) != 0)
            if is_wanted.any():
                keys = maps * (len(layout.latitude) * len(layout.longitude)) + layout.cells(located)
                piece = _Piece(keys, [rows.values(*column)[located.chosen] for column in self._is_text.items()])
                yield piece if is_wanted.all() else piece.at(is_wanted)

    def _levels_in(self, rows: Rows, chosen: NDArray[np.bool_] | slice) -> Integers:
        """Return each chosen row's position among all combinations of the table's levels."""
        positions: Any = 0
        for name, values in self._layout.levels.items():
            column = rows.numbers(name)[chosen]
            for row in np.arange(len(rows))[chosen][np.isnan(column)]:
                raise rows.error(row, f"`{name}` is missing.\nFill it in, or remove the row.")
            positions = positions * len(values) + nearest(values, column)
        return np.asarray(positions)

    def _repeated_rows(self, band: int) -> DataError:
        """Return the error that names a band's first cell with several rows, and counts such cells in the band."""
        records = self._records[band * self._band_records :][: self._band_records]
        rows = np.zeros(self._band_size, np.int64)
        for piece in self._pieces(records):
            np.add.at(rows, piece.keys - band * self._band_size, 1)
        first = int(np.argmax(rows > 1))
        record, cell = records[first // math.prod(self._shape)], first % math.prod(self._shape[2:])
        total = counted(int(np.count_nonzero(rows > 1)), "such cell")
        return DataError(
            f"{self._table.path} holds {rows[first]:,} rows for {self._cell_text(record, cell)} "
            f"({total if len(records) == len(self._layout.stamps) else f'{total} or more'}).\n"
            f"{self._remedy(record, cell)}"
        )

    def _cell_text(self, record: int, cell: Any) -> str:
        layout, stamp = self._layout, int(self._layout.stamps[record])
        row, column = divmod(int(cell), len(layout.longitude))
        place = f"latitude {layout.latitude[row]:g}, longitude {layout.longitude[column]:g}"
        when = moment_text("standard", stamp)
        if self._row_step:
            timeline = Timeline(self._row_step)
            when = timeline.text(int(timeline.steps_at(stamp)))
        return ", ".join([place] * bool(self._coordinates.places) + [when] * bool(self._coordinates.times))

    def _remedy(self, record: int, cell: int) -> str:
        """Advise on a cell with several rows, by whether they differ in any column of time."""
        if self._coordinates.times is None:
            return "If a column gives the time, name it with `coordinates: {time: ...}`. Else remove the repeats."
        if self._row_step is None:
            return (
                "Remove the repeats, or set `points: true`, which averages them. There `where` can choose among them, "
                "by a column that tells them apart."
            )
        names, times = self._coordinates.times.all_names, set()
        for rows in self._table.rows(
            [*self._coordinates.names, *names], self._layout.parts_with(range(record, record + 1))
        ):
            located = self._coordinates.locate(rows)
            is_there = (self._layout.records(located.seconds) == record) & (self._layout.cells(located) == cell)
            for row in np.arange(len(rows))[located.chosen][is_there]:
                times.add(tuple(str(rows.column(name)[row]) for name in names))
        step = Timeline(self._row_step).unit
        if len(times) == 1:
            return (
                f"Each cell needs one row per {step}. Remove or average the repeats. To keep one of several depths, "
                "use `sources`, with `select`."
            )
        finer = {"year": "`time_step: month` or `time_step: day`", "month": "`time_step: day`"}.get(step)
        return (
            f"It has several times in one {step}. Set {finer or 'a shorter `time_step`, such as `1h`'}, or average "
            "them: use `sources`, with `aggregate: mean`."
        )


def _blank(size: int, kind: np.dtype[Any]) -> NDArray[Any]:
    """Return an array of missing values. Texts are objects, since those that come later may be longer."""
    return np.full(size, "", object) if kind.kind == "U" else np.full(size, np.nan, kind)


def _joined(pieces: Iterator[_Piece]) -> Iterator[_Piece]:
    """Join pieces into ones of about `SORT_BYTES`."""
    for first in pieces:
        row_bytes = sum(values.itemsize for values in (first.keys, *first.values))
        waiting, rows = [first], len(first.keys)
        while rows * row_bytes < SORT_BYTES and (piece := next(pieces, None)):
            waiting.append(piece)
            rows += len(piece.keys)
        keys, values = zip(*waiting, strict=True)
        yield _Piece(np.concatenate(keys), [np.concatenate(column) for column in zip(*values, strict=True)])
