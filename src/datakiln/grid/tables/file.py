"""A feather, Parquet or text table as a `SourceFile`: a series, scattered points, or maps with or without time."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from datakiln.core.disk import require_space
from datakiln.core.errors import DataError, warn
from datakiln.core.sources import Source
from datakiln.core.wording import counted
from datakiln.grid.sources.contents import (
    FileContents,
    Places,
    RecordTimes,
    RectilinearGrid,
    ScatteredPoints,
    Variable,
    VariableGroup,
)
from datakiln.grid.formats.detection import format_of
from datakiln.grid.names import PLACES, plain_name, without_unit
from datakiln.grid.sources.source_file import Layer, PointBatch, ReadOptions, SourceFile, StoredMap
from datakiln.grid.tables.columns import ConversionNotes
from datakiln.grid.tables.convert import convert_file
from datakiln.grid.tables.layout import LocatedRows, TableLayout, find_layout, located_rows, no_rows
from datakiln.grid.tables.maps import ColumnLayer, RecordMaps, is_observed
from datakiln.grid.tables.numbers import as_strings, is_text
from datakiln.grid.tables.table import TableFile
from datakiln.grid.tables.times import TimeReader
from datakiln.grid.timeline import DAY, Integers, Timeline


@contextmanager
def open_table_file(path: Path, options: ReadOptions, scratch: Path | None = None) -> Iterator[SourceFile]:
    """Open a table. One that is not an Arrow file is first converted, whole, in a temporary folder below `scratch`."""
    with tempfile.TemporaryDirectory(prefix="table-", dir=scratch) as folder:
        yield TableSource(path, options, Path(folder))


class TableSource:
    """An open table, with the methods of `SourceFile`. Its temporary files go into `folder`."""

    def __init__(self, path: Path, options: ReadOptions, folder: Path) -> None:
        self._path, self._options, self._folder = path, options, folder
        self._file = self._open(ConversionNotes())
        columns = self._file.columns
        self._times = TimeReader.of(self._file)
        if options.points or self._times is None or columns.coordinates.keys() & set(PLACES):
            columns.require_places()
        self._expected: dict[ColumnLayer, range] = {}
        self._maps: RecordMaps | None = None

    @cached_property
    def contents(self) -> FileContents:
        places: Places = None
        levels: dict[str, Any] = {}
        if self._options.points:
            places, stamps = self._survey_points()
        else:
            layout = self._layout
            stamps, levels = layout.stamps, {without_unit(n): tuple(v.tolist()) for n, v in layout.levels.items()}
            if "latitude" in self._file.columns.coordinates:
                places = RectilinearGrid(
                    tuple(layout.latitude.values.tolist()), tuple(layout.longitude.values.tolist())
                )
        columns = self._file.columns
        variables = []
        for variable, name in self._variables.items():
            fault = None if name in columns.texts else columns.notes.faults.get(name)
            problem = f"{self._path}{fault}" if fault else None
            variables.append(Variable(variable, columns.unit(name), "", levels, name in columns.texts, problem))
        used = {role: name for role, name in columns.coordinates.items() if role in PLACES}
        used |= self._times.dates if self._times else {}
        return FileContents((VariableGroup(tuple(variables), places, self._record_times(stamps)),), used)

    def expect(self, records: Mapping[Layer, range]) -> None:
        self._expected = {self._column_layer(layer): span for layer, span in records.items() if span}

    def read(self, layer: Layer, record: int) -> StoredMap:
        wanted = self._column_layer(layer)
        if self._maps is None or wanted not in self._maps.layers or record not in self._maps.records:
            if record not in self._expected.get(wanted, ()):
                self._expected[wanted] = range(len(self._layout.stamps))
            self._prepare([name for name, _ in self._expected])
            self._maps = RecordMaps(self._file, self._times, self._layout, self._expected, self._folder / "bands.arrow")
        values = self._maps.read(wanted, record)
        unpacked_type = np.float32 if values.dtype == np.float32 else np.float64
        return StoredMap(values, is_observed(values), unpacked_type=unpacked_type)

    def cell_corners(self, variable: str) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        raise TypeError("a table is never on a curvilinear grid")

    def point_batches(self, layers: Sequence[Layer]) -> Iterator[PointBatch]:
        names = {layer: self._variables[layer.variable] for layer in layers}
        self._prepare(list(names.values()))
        texts, left_out = self._file.columns.texts, 0
        for located in located_rows(self._file, self._times, list(names.values())):
            rows, kept = located.rows, _on_earth(located)
            left_out += int((~kept).sum())
            yield PointBatch(
                located.latitude[kept].astype(np.float64),
                located.longitude[kept].astype(np.float64),
                located.seconds[kept] if self._times else None,
                {
                    layer: (as_strings(rows.batch[name]) if name in texts else rows.numbers(name))[kept]
                    for layer, name in names.items()
                },
            )
        if left_out:
            warn(f"{self._path.name} has {counted(left_out, 'row')} without a place on Earth or a time, left out.")

    def outside_valid_range(self) -> Mapping[str, tuple[int, float, float]]:
        return {}

    def _open(self, notes: ConversionNotes) -> TableFile:
        arrow = self._path
        if format_of(self._path) != "arrow":
            arrow = self._folder / "table.arrow"
            require_space(self._folder, self._path.stat().st_size // 2)
            convert_file(self._path, self._options.coordinates, notes, arrow)
        return TableFile(Source(self._path, self._path.name), arrow, notes, self._options.coordinates)

    def _prepare(self, names: Sequence[str]) -> None:
        """Raise if one of these columns has a slip, and convert again if one turned to text only far down the file."""
        columns = self._file.columns
        for name in names:
            if name not in columns.texts:
                columns.check(name)
        if any(name in columns.texts and not is_text(columns.schema.field(name).type) for name in names):
            self._file = self._open(ConversionNotes(texts=list(columns.texts)))

    @cached_property
    def _layout(self) -> TableLayout:
        return find_layout(self._file, self._times)

    @cached_property
    def _variables(self) -> dict[str, str]:
        """The column of each variable. A variable goes by its name without the unit, unless that tells two apart."""
        columns = self._file.columns
        coordinates = [
            *(columns.clock.values() if self._times else ()),
            *(() if self._options.points else self._layout.levels),
        ]
        flags = [each.name for each in columns.schema if each.type == pa.bool_()]
        usable = {*columns.numeric, *columns.texts, *flags} - set(coordinates)
        spellings = Counter(map(plain_name, usable))
        return {
            (spellings[plain_name(name)] == 1 and without_unit(name)) or name.strip(): name
            for name in columns.names
            if name in usable
        }

    def _column_layer(self, layer: Layer) -> ColumnLayer:
        positions, level = dict(layer.positions), 0
        for name, values in self._layout.levels.items():
            level = level * len(values) + positions[without_unit(name)]
        return self._variables[layer.variable], level

    def _record_times(self, stamps: Integers) -> RecordTimes | None:
        if self._times is None:
            return None
        if self._times.is_dated:
            return RecordTimes(len(stamps), tuple(stamps.tolist()), precision=self._times.precision)
        cycle = Timeline("day").dates_of(stamps // DAY)["month" if self._times.precision == "month" else "day_of_year"]
        problem = (
            f"{self._path} has months and no years.\n"
            "Set `time: climatology`, or name the column of years with `coordinates: {year: ...}`."
        )
        return RecordTimes(
            len(stamps), (), precision=self._times.precision, problem=problem, cycle=tuple(cycle.tolist())
        )

    def _survey_points(self) -> tuple[ScatteredPoints, Integers]:
        """Return the number and the extent of the points, and the first and the last moment of each day."""
        count, low, high = 0, np.full(2, np.inf), np.full(2, -np.inf)
        stamps = np.empty(0, np.int64)
        for located in located_rows(self._file, self._times, []):
            if (kept := _on_earth(located)).any():
                places = np.stack([located.latitude[kept], located.longitude[kept]])
                count, low, high = count + int(kept.sum()), np.fmin(low, places.min(1)), np.fmax(high, places.max(1))
                stamps = np.union1d(stamps, located.seconds[kept])
                days = stamps // DAY
                stamps = stamps[(np.diff(days, prepend=-1) != 0) | (np.diff(days, append=-1) != 0)]
        if not count:
            if not any(self._file.all_rows(self._file.columns.names[:1])):
                raise no_rows(self._file)
            raise DataError(
                f"{self._path} has no row with a time and a place on Earth.\n"
                "Give latitudes and longitudes in degrees, or set `coordinates` if they are swapped."
            )
        latitudes, longitudes = zip(low.tolist(), high.tolist(), strict=True)
        return ScatteredPoints(count, latitudes, longitudes), stamps


def _on_earth(located: LocatedRows) -> NDArray[np.bool_]:
    """Return which rows have a time and a real place. A longitude of -999 must not be wrapped into one."""
    return np.asarray(located.complete & (np.abs(located.latitude) <= 90) & (np.abs(located.longitude) <= 720))
