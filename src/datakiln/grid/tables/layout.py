"""How a table's rows lie in space and time. One pass over the coordinates finds the axes, or why there are none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError, prefixed, warn
from datakiln.core.threads import ordered_map
from datakiln.core.wording import counted
from datakiln.grid.field import ReadOptions
from datakiln.grid.format import MAX_AXIS, check_size
from datakiln.grid.formats.arrow import thread_count
from datakiln.grid.grid import SNAP, Floats, Positions, completed, even_spacing, is_multiple
from datakiln.grid.names import PLACES
from datakiln.grid.tables.columns import Rows, Table
from datakiln.grid.tables.times import NO_TIME, TimeColumns
from datakiln.grid.timeline import Integers, Timeline

MAX_RECORDS = 5_000_000
"""The distinct times in one gridded table, or the rows of a series. A century of hours has 876,600."""
MAX_LEVELS = 1000
BINS_PER_DEGREE = 2**17
"""Coordinates are counted in bins far narrower than `SNAP`, so that jitter does not make the counts grow with rows."""
RARE = 20
"""A coordinate is rare if the median one has this many times as many rows."""
LEAST_FILLED = 0.02
"""Of the cells that its coordinates span, a grid fills at least this share at some time. Scattered points fill less."""
FIRST_YEAR_OF_RECORDS = 1800
"""A few rows from long before the others may be real from this year on. Earlier ones are taken for mistyped."""


class NotOnAGridError(DataError):
    """A table's rows are scattered points, which are read only with `points: true`."""


class Located(NamedTuple):
    """The coordinates of some rows. One that the table lacks is 0 throughout."""

    latitude: NDArray[Any]
    longitude: NDArray[Any]
    seconds: Integers
    chosen: NDArray[np.bool_] | slice
    """Selects these rows from a column of their batch."""


@dataclass(frozen=True)
class CoordinateColumns:
    """The columns that give a row's place and time."""

    places: dict[str, str]
    """The columns of `latitude` and `longitude`. A series has none."""
    times: TimeColumns | None

    @property
    def names(self) -> list[str]:
        """The columns that `locate` needs."""
        return [*self.places.values(), *(self.times.names if self.times else ())]

    def locate(self, rows: Rows, *, are_points: bool = False) -> Located:
        """Return the coordinates of the rows that have them, and raise at a row that has only some.

        Points are left out instead, also where their place is none on Earth: -999 must not be wrapped into a longitude.
        """
        nowhere = np.zeros(len(rows), np.int64)
        latitude, longitude = (rows.numbers(self.places[role]) if self.places else nowhere for role in PLACES)
        seconds = self.times.seconds(rows) if self.times else nowhere
        limits = zip(self.places, (latitude, longitude), (90, 720) if are_points else (1e9, 1e9), strict=False)
        known = {role: np.abs(values) <= limit for role, values, limit in limits}
        known |= {"time": seconds != NO_TIME} if self.times else {}
        chosen = np.logical_and.reduce(list(known.values()))
        if chosen.all():
            return Located(latitude, longitude, seconds, slice(None))
        for row in np.flatnonzero(np.logical_or.reduce(list(known.values())) & ~chosen & (not are_points)):
            role = next(role for role, is_known in known.items() if not is_known[row])
            raise rows.error(row, f"the {role} is missing.\nFill it in, or remove the row.")
        return Located(latitude[chosen], longitude[chosen], seconds[chosen], chosen)


@dataclass(frozen=True, eq=False)
class RowLayout:
    """The axes of a gridded table, or of a series, which has one cell, and where its records lie in the file."""

    stamps: Integers
    """The earliest moment of each record, ascending unless `by_row`. A table without time has one 0."""
    latitude: Floats
    longitude: Floats
    wraps: bool
    """Whether some rows give their meridian a full turn away from its label on the axis."""
    spans: Integers
    """(part, 2): the first record that each part of the file has rows of, and the one after its last."""
    is_ordered: bool
    """Whether no row belongs to an earlier record than the row above it."""
    levels: dict[str, NDArray[Any]]
    """The ascending values of each column, such as a depth, that tells apart the rows of one cell and time."""
    by_row: bool = False
    """Whether each row is a record of its own, as in a series."""

    def parts_with(self, records: range) -> list[int]:
        """Return the parts of the file that may have rows of these records."""
        return list(np.flatnonzero((self.spans[:, 0] < records.stop) & (self.spans[:, 1] > records.start)).tolist())

    def records(self, seconds: Integers) -> Integers:
        """Return the record of each moment, unless `by_row`."""
        starts = _run_starts(seconds)
        return np.repeat(self.stamps.searchsorted(seconds[starts], "right") - 1, np.diff(starts, append=len(seconds)))

    def turns(self, longitude: NDArray[Any]) -> Floats:
        """Return the number of full turns by which each longitude lies east of its label on the axis."""
        return np.asarray(np.floor((longitude - (self.longitude[0] - 5 * SNAP)) / 360))

    def cells(self, located: Located) -> Positions:
        """Return the position of each row in a flattened map."""
        longitude = located.longitude - 360 * self.turns(located.longitude) if self.wraps else located.longitude
        return nearest(self.latitude, located.latitude) * len(self.longitude) + nearest(self.longitude, longitude)


class _Counts(NamedTuple):
    """The distinct values of a coordinate, ascending, and the number of rows that have each."""

    values: Floats
    rows: Integers


def nearest(axis: NDArray[Any], coordinates: NDArray[Any]) -> Positions:
    """Return the position of the value of an ascending axis that is nearest to each coordinate."""
    even, spacing = np.linspace(axis[0], axis[-1], len(axis), retstep=True)
    if len(axis) == 1 or np.abs(axis - even).max() >= spacing / 4 - 5 * SNAP:
        return np.searchsorted((axis[1:] + axis[:-1]) / 2, coordinates)
    # On an even axis arithmetic takes the place of a search, at a fifth of the time.
    positions: Floats = (coordinates - (axis[0] - spacing / 2)) * (1 / spacing)
    return np.clip(positions, 0, len(axis) - 1, out=positions).astype(np.intp)


def no_rows(table: Table) -> DataError:
    """Return the error for a table that has only a header."""
    return DataError(f"{table.path} has no rows.\nSave it again, or leave it out of the source.")


def find_layout(
    table: Table, coordinates: CoordinateColumns, level_names: Sequence[str], options: ReadOptions
) -> tuple[RowLayout, Integers]:
    """Return a table's layout, and the number of rows in each record. `level_names` may turn out to be dimensions."""
    counts, ends, in_row_order = _survey(table, coordinates)
    stamps, rows = counts.pop("time")
    if options.row_step:
        timeline = Timeline(options.row_step)
        starts = _run_starts(timeline.steps_at(stamps))
        stamps, rows = stamps[starts], np.add.reduceat(rows, starts)
        with prefixed(table.path):
            _check_for_stray_years(timeline.steps_at(stamps), rows, timeline)
    records = stamps.searchsorted(ends[:, 1:3], "right") - 1
    spans = np.tile([len(stamps), 0], (table.stored.parts, 1))
    np.minimum.at(spans[:, 0], ends[:, 0], records[:, 0])
    np.maximum.at(spans[:, 1], ends[:, 0], records[:, 1] + 1)
    # Within one record, the rows may come in any order.
    is_ordered = (records[1:, 0] >= records[:-1, 1]).all() and (ends[:, 3] | (records[:, 0] == records[:, 1])).all()

    west = _western_end(counts["longitude"].values, options)
    if west is not None:
        labels, label_rows = counts["longitude"]
        counts["longitude"] = _merged([_Counts(labels - 360 * np.floor((labels - west + SNAP) / 360), label_rows)])
    latitude, longitude = (_snapped(table, counts[role]) for role in PLACES)
    layout = RowLayout(
        stamps.astype(np.int64), latitude.values, longitude.values, west is not None, spans, bool(is_ordered), {}
    )
    _check_fills_grid(table, coordinates, layout, rows, options)
    with prefixed(table.path):
        latitudes = _axis("latitude", latitude, len(stamps), options)
        layout = replace(layout, latitude=latitudes, longitude=_axis("longitude", longitude, len(stamps), options))
        check_size(len(layout.latitude), len(layout.longitude), 1, 1)

    levels = {name: _levels(table, coordinates, layout, name, int(np.argmax(rows))) for name in level_names}
    layout = replace(layout, levels={name: values for name, values in levels.items() if values is not None})
    if coordinates.places or layout.levels:
        return layout, rows
    part_rows = np.bincount(ends[:, 0], list(map(len, in_row_order)), table.stored.parts).astype(np.int64)
    spans = np.column_stack([part_rows.cumsum() - part_rows, part_rows.cumsum()])
    moments = np.concatenate(in_row_order)
    return replace(layout, stamps=moments, spans=spans, is_ordered=True, by_row=True), np.ones_like(moments)


def _survey(table: Table, coordinates: CoordinateColumns) -> tuple[dict[str, _Counts], Integers, list[Integers]]:
    """Read all coordinates, and return the counts of `latitude`, `longitude` and `time`, and two things by batch.

    Those are (batch, 4): its part, its first and its last moment, and whether they ascend; and a series' moments.
    """

    def count(rows: Rows) -> tuple[Rows, Integers, list[_Counts]]:
        located = coordinates.locate(rows)
        return rows, located.seconds, [_counted(values) for values in located[:3]]

    found: dict[str, list[_Counts]] = {role: [] for role in (*PLACES, "time")}
    ends, in_row_order, blank_rows = [], [], 0
    for rows, seconds, counts in ordered_map(count, table.rows(coordinates.names), thread_count()):
        blank_rows += len(rows) - len(seconds)
        if not len(seconds):
            continue
        ends.append([rows.batch.part, *counts[2].values[[0, -1]], (seconds[1:] >= seconds[:-1]).all()])
        for (role, waiting), more in zip(found.items(), counts, strict=True):
            waiting.append(more)
            if sum(len(values) for values, _ in waiting) > 2 * len(waiting[0].values) + 10_000 or len(waiting) > 100:
                waiting[:] = [_merged(waiting)]
            limit = MAX_RECORDS if role == "time" else 40 * MAX_AXIS
            if coordinates.places and len(waiting[0].values) > limit:
                raise _not_on_a_grid(table, f"they have over {limit:,} different {role}s")
        in_row_order += [] if coordinates.places else [seconds]
        if sum(map(len, in_row_order)) > MAX_RECORDS:
            raise DataError(
                f"{table.path}: it has over {MAX_RECORDS:,} rows and no places.\n"
                "Name its latitude and longitude with `coordinates`, or divide it into several files."
            )
    if not ends:
        raise no_rows(table)
    if blank_rows:
        warn(f"{table.path.name} has rows with neither a place nor a time, which are left out.")
    return {role: _merged(waiting) for role, waiting in found.items()}, np.array(ends, np.int64), in_row_order


def _run_starts(values: NDArray[Any]) -> Positions:
    """Return where each run of equal values begins."""
    return np.concatenate([np.zeros(min(len(values), 1), np.intp), np.flatnonzero(values[1:] != values[:-1]) + 1])


def _counted(values: NDArray[Any]) -> _Counts:
    """Count one batch's values. A sorted table has them in runs or in a cycle, which spares the sort of them all."""
    starts = _run_starts(values)
    if len(starts) <= len(values) // 8 + 1:
        return _merged([_Counts(values[starts], np.diff(starts, append=len(values)))])
    period = int(np.argmax(values[1:] == values[0])) + 1
    if np.array_equal(values[period:], values[:-period]):
        cycles, rest = divmod(len(values), period)
        return _merged([_Counts(values[:period], cycles + (np.arange(period) < rest))])
    return _Counts(*np.unique(values, return_counts=True))


def _merged(counts: Sequence[_Counts]) -> _Counts:
    """Add up counts, in any order. Values far closer than `SNAP` count as the lowest of them."""
    values, rows = (np.concatenate(arrays) for arrays in zip(*counts, strict=True))
    order = np.argsort(values)
    ascending = values[order].astype(np.float64)
    starts = _run_starts(np.rint(ascending * BINS_PER_DEGREE))
    return _Counts(ascending[starts], np.add.reduceat(rows[order], starts))


def _snapped(table: Table, counts: _Counts) -> _Counts:
    """Count each run of values within `SNAP` of one another as the commonest of them."""
    values, rows = counts
    starts = np.flatnonzero(np.diff(values, prepend=-np.inf) > SNAP)
    if (np.maximum.reduceat(values, starts) - values[starts]).max() > 4 * SNAP:
        raise _not_on_a_grid(table, f"their coordinates run on in steps below {SNAP:g}")
    runs = np.searchsorted(starts, np.arange(len(values)), "right")
    return _Counts(values[np.lexsort((-rows, runs))[starts]], np.add.reduceat(rows, starts))


def _western_end(longitudes: Floats, options: ReadOptions) -> float | None:
    """Return where the axis begins, if some longitudes must be turned to lie on it."""
    west, east = longitudes[[0, -1]].tolist()
    if options.keeps_axes_as_found:
        return None
    if east - west > 360 + SNAP or (options.row_step and west < -SNAP and 180 + SNAP < east <= 360):
        return 0
    # A region such as -30 to 200 stays as it is. Only a span of a full turn names some meridian in two ways.
    return float(west) if east - west > 360 - SNAP else None


def _not_on_a_grid(table: Table, evidence: str) -> NotOnAGridError:
    return NotOnAGridError(
        f"{table.path}: the points are not on a grid: {evidence}.\n"
        "To average them in cells, list the file under `sources` with `points: true`, and set `grid`, "
        "such as `{resolution: 1}`."
    )


def _check_fills_grid(
    table: Table, coordinates: CoordinateColumns, layout: RowLayout, rows: Integers, options: ReadOptions
) -> None:
    """Refuse scattered points. They lie on the grid of all their latitudes and longitudes, but fill little of it."""
    fewer, more = sorted((len(layout.latitude), len(layout.longitude)))
    needed = max(LEAST_FILLED * fewer * more, 2 * more if fewer > 4 else 0)
    if not options.row_step:
        if rows.max() == 1 and len(rows) > 1 and more > 1:
            raise _not_on_a_grid(table, "each has a time of its own")
        # A few stations share no latitudes and longitudes.
        needed = max(needed, more + 1 if fewer > 2 else 0)
    if rows.max() >= max(needed, fewer * more / 4):
        return
    filled = np.empty(0, np.intp)
    for batch in table.rows(coordinates.names) if rows.sum() >= needed else ():
        filled = np.union1d(filled, layout.cells(coordinates.locate(batch)))
        if len(filled) >= needed:
            return
    shape = f"{len(layout.latitude):,} latitudes and {len(layout.longitude):,} longitudes"
    raise _not_on_a_grid(table, f"{len(filled) or rows.sum():,} of them have {shape}")


def _axis(role: str, counts: _Counts, records: int, options: ReadOptions) -> Floats:
    """Return the centres of the `latitude` or `longitude` axis, after checking the coordinates that occur."""
    _check_for_slips(role, counts, records)
    centres = counts.values
    if options.keeps_axes_as_found:
        return centres
    if role == "latitude" and np.abs(centres).max() > 90 + SNAP:
        raise DataError(
            f"the latitudes run from {centres[0]:g} to {centres[-1]:g}, beyond the poles.\n"
            "Give them in degrees, or set `coordinates` if they are swapped with the longitudes."
        )
    if options.row_step and len(centres) > 2 and np.diff(centres).max() > 180:
        west, east = centres[np.argmax(np.diff(centres)) :][:2]
        warn(
            f"there is no longitude between {west:g} and {east:g}, so the region lies at both ends of its axis. "
            f"To keep it in one piece, give longitudes as {'0 to 360' if centres[0] < 0 else '-180 to 180'}."
        )
    return completed(role, centres)


def _check_for_slips(role: str, counts: _Counts, records: int) -> None:
    """Refuse a value that few rows have and that does not fit among the others, since it would reshape the grid.

    A real parallel or meridian has a row in most of the table's `records`.
    """
    values, rows = counts
    is_rare, is_fleeting = rows * RARE <= np.median(rows), rows < records / 2
    usual = values[~is_rare]
    misfit, spacing = is_fleeting, even_spacing(usual)
    if spacing:
        below = usual[np.maximum(np.searchsorted(usual, values) - 1, 0)]
        gaps = np.diff(values, prepend=-np.inf, append=np.inf)
        is_far = np.minimum(gaps[1:], gaps[:-1]) > max(5 * spacing, np.ptp(usual) / 4)
        misfit = ~is_multiple(values - below, spacing) | (is_fleeting & is_far)
    if role == "latitude" and np.abs(usual).max() <= 90:
        misfit = misfit | (np.abs(values) > 90 + SNAP)
    for slip in np.flatnonzero(is_rare & misfit):
        raise DataError(
            f"{role} {values[slip]:g} is in only {counted(rows[slip], 'row')}, and does not fit the others "
            f"({usual[0]:g} to {usual[-1]:g}{f', every {spacing:g}' if spacing else ''}).\nCorrect or remove it."
        )


def _check_for_stray_years(steps: Integers, rows: Integers, timeline: Timeline) -> None:
    """Look for a few rows that are further from all others than those span. Old ones may be real, and get a warning."""
    usual = steps[rows * 4 > np.median(rows)]
    reach = max(np.ptp(usual), len(timeline.period(2000, 2001)))
    strays = np.flatnonzero((steps < usual[0] - reach) | (steps > usual[-1] + reach))
    could_be_real = (steps < usual[0]) & (steps >= timeline.period(FIRST_YEAR_OF_RECORDS, 9999).start)
    if len(strays):
        stray = strays[np.argmin(could_be_real[strays])]  # The first that is an error, if any is.
        when, first, last = timeline.texts([steps[stray], usual[0], usual[-1]])
        problem = f"{when} is in only {counted(rows[stray], 'row')}, far from the others ({first} to {last})."
        if not could_be_real[stray]:
            raise DataError(
                f"{problem}\nCorrect the year, or remove the row. If it is right, list the file under `sources`."
            )
        warn(f"{problem} Such rows are kept: correct the year if it is mistyped.")


def _levels(
    table: Table, coordinates: CoordinateColumns, layout: RowLayout, name: str, record: int
) -> NDArray[Any] | None:
    """Return a column's ascending values if it is a dimension, judging by the rows of one record.

    A `depth` is a dimension if it differs between rows of one cell. Otherwise it is a variable, such as bathymetry.
    """
    lowest = np.full(len(layout.latitude) * len(layout.longitude), np.inf)
    highest = -lowest
    for rows in table.rows([*coordinates.names, name], layout.parts_with(range(record, record + 1))):
        located = coordinates.locate(rows)
        is_there = layout.records(located.seconds) == record
        cells, depths = layout.cells(located)[is_there], rows.numbers(name)[located.chosen][is_there]
        np.fmin.at(lowest, cells, depths)
        np.fmax.at(highest, cells, depths)
    if not (highest > lowest).any():
        return None
    values = np.empty(0)
    for rows in table.rows([name]):
        distinct = np.unique(rows.numbers(name))[: MAX_LEVELS + 1]
        # The shortest spelling keeps a float32 depth of 0.1 from becoming 0.10000000149.
        values = np.union1d(values, distinct[~np.isnan(distinct)].astype(str).astype(np.float64))
        if len(values) > MAX_LEVELS:
            return None
    return values.astype(np.int64) if (values == np.rint(values)).all() else values
