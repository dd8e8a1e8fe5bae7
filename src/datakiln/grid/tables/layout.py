"""How a table's rows lie in space and time: as a series, as scattered points, or on a grid."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError, warn
from datakiln.grid.align.axes import SNAP, Axis
from datakiln.grid.format import check_size
from datakiln.grid.names import PLACES, plain_name
from datakiln.grid.tables.snapping import Tally, check_fills_grid, check_for_slips, completed, not_on_a_grid
from datakiln.grid.tables.rows import RowBatch
from datakiln.grid.tables.table import TableFile
from datakiln.grid.tables.times import NO_TIME, TimeReader
from datakiln.grid.timeline import Integers

MAX_RECORDS = 5_000_000
"""The distinct times in one gridded table, or the rows of a series. A century of hours has 876,600."""
MAX_LEVELS = 1000

_LEVEL_NAMES = (
    *("depth", "level", "lev", "plev", "zlev", "pressure_level", "pressure", "pres", "isobaricinhpa"),
    *("altitude", "height", "z", "layer", "member", "number", "realization", "ensemble", "expver"),
)


class LocatedRows(NamedTuple):
    """A batch of rows with their coordinates. A coordinate that the table lacks is 0 throughout."""

    rows: RowBatch
    latitude: NDArray[Any]
    longitude: NDArray[Any]
    seconds: Integers
    known: dict[str, NDArray[np.bool_]]
    """For each coordinate that the table has, which rows state it."""

    @property
    def complete(self) -> NDArray[np.bool_]:
        """Which rows state every coordinate."""
        return np.asarray(np.logical_and.reduce(list(self.known.values())))


@dataclass(frozen=True)
class TableLayout:
    """The axes of a gridded table, or of a series, which has one cell."""

    stamps: Integers
    """The moment of each record: ascending, or in the order of the rows if `by_row`. One 0 for a table without time."""
    latitude: Axis
    longitude: Axis
    """It `wraps` if the table gives some meridians in two conventions, or both 0 and 360."""
    levels: dict[str, NDArray[Any]]
    """The ascending values of each column, such as a depth, that tells apart the rows of one cell and time."""
    by_row: bool = False
    """Whether each row is a record of its own, as in a series."""

    def cells(self, located: LocatedRows, chosen: NDArray[np.bool_]) -> Integers:
        """Return the position of each chosen row in a flattened map."""
        rows = self.latitude.positions(located.latitude[chosen])
        return np.asarray(rows * len(self.longitude) + self.longitude.positions(located.longitude[chosen]), np.int64)


def located_rows(file: TableFile, times: TimeReader | None, names: list[str]) -> Iterator[LocatedRows]:
    """Yield all rows with their coordinates, and with the columns `names`."""
    places = {role: file.columns.coordinates[role] for role in PLACES if role in file.columns.coordinates}
    for rows in file.all_rows(
        [*places.values(), *(times.names if times else ()), *names], bool(times and times.day_first)
    ):
        nowhere = np.zeros(rows.batch.num_rows)
        values = {role: rows.numbers(name) for role, name in places.items()}
        known = {role: np.abs(each) < 1e9 for role, each in values.items()}
        seconds = times.seconds(rows) if times else nowhere.astype(np.int64)
        known |= {"time": seconds != NO_TIME} if times else {}
        yield LocatedRows(rows, values.get("latitude", nowhere), values.get("longitude", nowhere), seconds, known)


def rows_with_coordinates(rows: RowBatch, known: dict[str, NDArray[np.bool_]]) -> NDArray[np.bool_]:
    """Return which rows state all their coordinates, and raise at one that states only some."""
    located: NDArray[np.bool_] = np.logical_or.reduce(list(known.values()))
    for role, each in known.items():
        if (lacking := located & ~each).any():
            raise rows.error(np.argmax(lacking), f"the {role} is missing.\nFill it in, or remove the row.")
    return located


def no_rows(file: TableFile) -> DataError:
    """Return the error for a table that has only a header."""
    return DataError(f"{file.source.path} has no rows.\nSave it again, or leave it out of the source.")


def find_layout(file: TableFile, times: TimeReader | None) -> TableLayout:
    """Find the axes in a pass over the coordinates, or raise if the rows lie on no grid."""
    has_places = "latitude" in file.columns.coordinates
    found = dict.fromkeys((*PLACES, "time"), Tally.merged([]))
    in_row_order: list[Integers] = []
    for located in located_rows(file, times, []):
        kept = rows_with_coordinates(located.rows, located.known)
        if not kept.all():
            warn(f"{file.source.name} has rows with neither a place nor a time, which are left out.")
        with _naming(file):
            for role, values in zip(found, (located.latitude, located.longitude, located.seconds), strict=True):
                found[role] = Tally.merged([found[role], Tally.of(values[kept])], MAX_RECORDS)
            in_row_order += [] if has_places else [located.seconds[kept]]
            if sum(map(len, in_row_order)) > MAX_RECORDS:
                raise DataError(
                    f"it has over {MAX_RECORDS:,} rows and no places.\n"
                    "Name its latitude and longitude with `coordinates`, or divide it into several files."
                )
    if not len(found["time"].values):
        raise no_rows(file)
    with _naming(file):
        layout = _grid_layout(file, times, found)
    fullest = int(found["time"].values[np.argmax(found["time"].counts)])
    layout = replace(layout, levels=_find_levels(file, times, layout, fullest))
    if has_places or layout.levels:
        return layout
    return replace(layout, stamps=np.concatenate(in_row_order), by_row=True)


@contextmanager
def _naming(file: TableFile) -> Iterator[None]:
    """Begin an error's message with the file. Unlike `prefixed`, this keeps a `NotOnAGridError` one."""
    try:
        yield
    except DataError as error:
        raise type(error)(f"{file.source.path}: {error}") from error


def _grid_layout(file: TableFile, times: TimeReader | None, found: dict[str, Tally]) -> TableLayout:
    """Snap and complete the axes, after checking that the rows fill them as a grid's do."""
    longitudes, stamps = found["longitude"], found["time"]
    # A region such as -30 to 200 stays as it is. Only a span of a full turn names some meridian in two ways.
    wraps = bool(np.ptp(longitudes.values) > 360 - SNAP)
    if wraps:
        is_closed_circle = np.ptp(longitudes.values) < 360 + SNAP
        longitudes = longitudes.wrapped(longitudes.values[0] if is_closed_circle else 0)
    axes = {"latitude": found["latitude"].snapped(), "longitude": longitudes.snapped()}
    as_found = TableLayout(
        stamps.values.astype(np.int64), Axis(axes["latitude"].values), Axis(axes["longitude"].values, wraps), {}
    )
    shape = (len(as_found.latitude), len(as_found.longitude))
    if stamps.counts.max() == 1 and len(stamps.values) > 1 and shape != (1, 1):
        raise not_on_a_grid("each has a time of its own")
    check_fills_grid(
        shape, stamps.counts, (as_found.cells(each, each.complete) for each in located_rows(file, times, []))
    )
    if min(shape) > 2 and stamps.counts.max() <= max(shape) and not _fills_more_than(max(shape), file, times, as_found):
        raise not_on_a_grid("they lie at a few stations, which share no latitudes and longitudes")
    for role, axis in axes.items():
        check_for_slips(role, axis, len(stamps.values))
    latitude, longitude = (completed(role, axis.values) for role, axis in axes.items())
    check_size(len(latitude), len(longitude), 1, 1)
    if np.abs(latitude).max() > 90 + SNAP:
        raise DataError(
            f"the latitudes run from {latitude[0]:g} to {latitude[-1]:g}, beyond the poles.\n"
            "Give them in degrees, or set `coordinates` if they are swapped with the longitudes."
        )
    return replace(as_found, latitude=Axis(latitude), longitude=Axis(longitude, wraps))


def _fills_more_than(count: int, file: TableFile, times: TimeReader | None, layout: TableLayout) -> bool:
    """Say whether more than `count` cells have a row at some time."""
    filled = np.empty(0, np.int64)
    for located in located_rows(file, times, []):
        if len(filled := np.union1d(filled, layout.cells(located, located.complete))) > count:
            return True
    return False


def _find_levels(
    file: TableFile, times: TimeReader | None, layout: TableLayout, moment: int
) -> dict[str, NDArray[Any]]:
    """Return the values of the columns that are dimensions, judging by the rows of one moment.

    A `depth` is a dimension if it differs between rows of one cell. Otherwise it is a variable, such as bathymetry.
    """
    columns, levels = file.columns, {}
    for name in columns.numeric:
        if plain_name(name) not in _LEVEL_NAMES or name in columns.notes.faults:
            continue
        values = np.empty(0)
        lowest = np.full(len(layout.latitude) * len(layout.longitude), np.inf)
        highest = -lowest
        for located in located_rows(file, times, [name]):
            column = located.rows.numbers(name)
            stated = located.complete & ~np.isnan(column)
            # The shortest spelling keeps a float32 depth of 0.1 from becoming 0.10000000149.
            values = np.union1d(values, np.unique(column[stated])[: MAX_LEVELS + 1].astype(str).astype(np.float64))
            if len(values) > MAX_LEVELS:
                break
            chosen = stated & (located.seconds == moment)
            cells = layout.cells(located, chosen)
            np.minimum.at(lowest, cells, column[chosen])
            np.maximum.at(highest, cells, column[chosen])
        if len(values) <= MAX_LEVELS and (highest > lowest).any():
            levels[name] = values.astype(np.int64) if (values == np.rint(values)).all() else values
    return levels
