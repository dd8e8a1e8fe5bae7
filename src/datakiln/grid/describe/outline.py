"""What a source holds, from a look at its coordinates, without building anything."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from datakiln.core.errors import DataError, prefixed
from datakiln.grid.align.axes import Axis
from datakiln.grid.format import TimeStep
from datakiln.grid.sources.files import NO_NETCDF, format_of, matches
from datakiln.grid.sources.names import folded
from datakiln.grid.sources.snapping import Tally
from datakiln.grid.sources.tables.columns import ConversionNotes, TableColumns
from datakiln.grid.sources.tables.convert import source_batches
from datakiln.grid.sources.tables.dates import day_comes_first
from datakiln.grid.sources.tables.numbers import as_text, is_text
from datakiln.grid.sources.tables.rows import RowBatch


@dataclass
class Outline:
    coordinates: dict[str, str] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    """Of the numeric columns, by their folded names."""
    left_out: list[str] = field(default_factory=list)
    """Variables with several values for each cell and time."""
    main: str | None = None
    """A NetCDF product's first variable, which the others usually qualify."""
    dates: set[tuple[int, ...]] = field(default_factory=set)
    places: dict[str, Tally] = field(default_factory=lambda: dict.fromkeys(("latitude", "longitude"), Tally.merged([])))

    @property
    def time_step(self) -> TimeStep:
        per_month = Counter(date[:2] for date in self.dates)
        if np.median(list(per_month.values())) > 14:
            return "day"
        return "month" if len(per_month) > len({year for year, _ in per_month}) else "year"

    def axis(self, role: str) -> Axis:
        return Axis(self.places[role].snapped().values)


def outline_of(source: Path) -> Outline | None:
    files = matches(source)
    if not files or not all(path.is_file() and format_of(path) for path in files):
        return None
    outline = Outline()
    for path in files:
        if format_of(path) == "netcdf" and not find_spec("netCDF4"):
            raise DataError(NO_NETCDF)
        _add_file(outline, path)
    if len(files) > 1:
        outline.coordinates = {}
    return outline


def _add_file(outline: Outline, path: Path) -> None:
    notes = ConversionNotes()
    batches = source_batches(path, {}, notes) if format_of(path) != "arrow" else _arrow(path)
    first = next(batches)
    columns = TableColumns(path, first.schema, first.column, notes, {})
    columns.require_places()
    found = columns.coordinates
    clock = columns.time_columns("day" if found.keys() & {"time", "day"} else "month" if "month" in found else "year")
    moments = []
    for batch in chain([first], batches):
        for role, tally in outline.places.items():
            values = RowBatch(columns, batch, False, int).numbers(found[role])
            with prefixed(path):
                outline.places[role] = Tally.merged([tally, Tally.of(values[np.isfinite(values)])])
        moments.append(_distinct(batch.select(list(clock.values()))))
    outline.dates |= _dates_in(_distinct(pa.concat_batches(moments)), columns, clock)
    if not outline.dates:
        raise DataError(f"{path} has no rows.")

    is_netcdf = format_of(path) == "netcdf"
    for name in (name for name in columns.numeric if name not in notes.texts):
        if not (is_netcdf and name in notes.faults):
            outline.names[folded(name)] = name.strip()
        elif name not in outline.left_out:
            outline.left_out.append(name)
    if is_netcdf:
        outline.main = next(iter(outline.names.values()), None)
    else:
        needed = {role: found[role] for role in outline.places} | columns.time_columns(outline.time_step)
        outline.coordinates = {role: name.strip() for role, name in needed.items()}


def _dates_in(times: pa.RecordBatch, columns: TableColumns, clock: dict[str, str]) -> set[tuple[int, ...]]:
    """Year, month and day, with 0 for a part that the source lacks."""
    texts = as_text(times[0]).drop_null().to_pylist() if "time" in clock and is_text(times[0].type) else []
    with prefixed(columns.file):
        day_first = day_comes_first(texts)
    dates = np.column_stack(list(RowBatch(columns, times, day_first, int).dates(clock).values()))
    return {(*map(int, date), 0, 0)[:3] for date in dates[np.isfinite(dates).all(axis=1)]}


def _distinct(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The first row of each combination of values."""
    keys = [getattr(column, "storage", column) for column in batch.columns]
    table = pa.table([*keys, np.arange(batch.num_rows)], [*batch.schema.names, ""])
    return batch.take(table.group_by(batch.schema.names).aggregate([("", "min")])["_min"].to_numpy())


def _arrow(path: Path) -> Iterator[pa.RecordBatch]:
    reader = pa.ipc.open_file(path)
    return map(reader.get_batch, range(reader.num_record_batches))
