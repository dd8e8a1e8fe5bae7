"""One pass over the coordinates, which finds the grid or says why there is none."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from datakiln.core.errors import DataError, prefixed, warn
from datakiln.core.progress import Progress
from datakiln.core.threads import ordered_map
from datakiln.core.wording import counted
from datakiln.grid.axes import SNAP, Axis
from datakiln.grid.build.grid import Contents, Grid, shares
from datakiln.grid.build.snapping import Tally, check_for_slips, completed, is_multiple, not_on_a_grid, spacing_of
from datakiln.grid.layout import check_size
from datakiln.grid.options import ScanOptions
from datakiln.grid.table.dates import day_comes_first
from datakiln.grid.table.numbers import as_text, is_text
from datakiln.grid.table.rows import NO_STEP
from datakiln.grid.table.table import Part, Table
from datakiln.grid.timeline import Timeline

PLACES = ("latitude", "longitude")
# Of the cells that the coordinates span, a grid fills at least this share at some time. Scattered points fill less.
LEAST_FILLED = 0.02


@dataclass
class _Seen:
    tallies: dict[str, Tally] = field(default_factory=lambda: dict.fromkeys((*PLACES, "time"), Tally.merged([])))
    spans: dict[int, tuple[int, int]] = field(default_factory=dict)
    blank_rows: int = 0

    def add(self, tallies: dict[str, Tally]) -> None:
        self.tallies = {role: Tally.merged([each, tallies[role]]) for role, each in self.tallies.items()}


def scan_table(table: Table, options: ScanOptions, *, threads: int) -> Grid:
    timeline = _timeline(table, options)
    progress = Progress("scanning", sum(part.batches for part in table.parts), "batches")
    contents, tallies = {}, {}
    for part in table.parts:
        contents[part], tallies[part] = _scan_part(part, timeline, threads, progress)
    with prefixed(table.name):
        times = Tally.merged([each["time"] for each in tallies.values()])
        _check_for_stray_years(times, timeline)
        found = {role: Tally.merged([each[role] for each in tallies.values()]) for role in PLACES}
    if options.saved_axes:
        with prefixed(table.name):
            latitude, longitude = (
                _saved_axis(role, found[role], saved) for role, saved in zip(PLACES, options.saved_axes, strict=True)
            )
        return Grid(table, latitude, longitude, timeline, contents)

    longitudes = found["longitude"].values
    wraps = (
        not options.as_found
        and bool(longitudes[0] < -SNAP)
        and bool(((longitudes > 180 + SNAP) & (longitudes <= 360)).any())
    )
    if wraps:
        for each in (found, *tallies.values()):
            each["longitude"] = each["longitude"].from_zero()
    _check_one_grid(tallies)
    with prefixed(table.name):
        axes = {role: found[role].snapped() for role in PLACES}
        as_found = Grid(table, Axis(axes["latitude"].values), Axis(axes["longitude"].values, wraps), timeline, contents)
        _check_not_scattered(as_found)
        for role in PLACES:
            check_for_slips(role, axes[role], len(times.values))
        values = [each.values if options.as_found else completed(role, each.values) for role, each in axes.items()]
        check_size(len(values[0]), len(values[1]), 1, 1)
    if not options.as_found:
        _warn_of_a_cut_region(axes["longitude"].values)
    if np.abs(values[0]).max() > 90 + SNAP:
        warn(f"the latitudes run from {values[0][0]:g} to {values[0][-1]:g}. Are they swapped with the longitudes?")
    return Grid(table, Axis(values[0]), Axis(values[1], wraps), timeline, contents)


def _timeline(table: Table, options: ScanOptions) -> Timeline:
    """Calendars differ only in their days."""
    calendars = {part.columns.notes.calendar: part.source.path for part in table.parts}
    if options.time_step == "day" and len(calendars) > 1:
        listed = " and ".join(f"{path} has the calendar {name}" for name, path in calendars.items())
        raise DataError(f"{listed}.\nConvert them to one, for example with xarray's `convert_calendar`.")
    return Timeline(options.time_step, next(iter(calendars)) if options.time_step == "day" else "standard")


def _scan_part(part: Part, timeline: Timeline, threads: int, progress: Progress) -> tuple[Contents, dict[str, Tally]]:
    day_first, whole = _day_first(part, timeline), _Seen()
    for seen in ordered_map(
        lambda run: _scan_batches(part, run, timeline, day_first), shares(range(part.batches)), threads
    ):
        with prefixed(part.source.path):
            whole.add(seen.tallies)
        whole.spans |= seen.spans
        whole.blank_rows += seen.blank_rows
        progress.advance(len(seen.spans))
    times = whole.tallies["time"]
    if not len(times.values):
        raise DataError(f"{part.source.path} has no rows.\nSave it again, or leave it out of `source`.")
    if whole.blank_rows:
        warn(f"{part.source.name} has {counted(whole.blank_rows, 'row')} with neither a place nor a time, left out.")
    spans = [(number, *span) for number, span in whole.spans.items()]
    return Contents(day_first, times.values.astype(int).tolist(), times.counts.tolist(), spans), whole.tallies


def _day_first(part: Part, timeline: Timeline) -> bool:
    name = part.columns.time_columns(timeline.step).get("time")
    if name is None or not is_text(part.columns.schema.field(name).type):
        return False
    distinct = (pc.unique(as_text(rows.batch[name])).drop_null() for _, rows in part.rows(range(part.batches), [name]))
    with prefixed(part.source.path):
        return day_comes_first(text for each in distinct for text in each.to_pylist())


def _scan_batches(part: Part, batches: Sequence[int], timeline: Timeline, day_first: bool) -> _Seen:
    seen, names = _Seen(), [part.columns.coordinates[role] for role in PLACES]
    for number, rows in part.rows(batches, [*names, *part.columns.time_columns(timeline.step).values()], day_first):
        values = {role: rows.numbers(name) for role, name in zip(PLACES, names, strict=True)}
        steps = rows.steps(timeline)
        known = {role: np.abs(each) < 1e9 for role, each in values.items()} | {"time": steps != NO_STEP}
        values["time"], first = steps.astype(np.int32), int(steps.min())
        if not all(each.all() for each in known.values()):
            located = np.logical_or.reduce(list(known.values()))
            for role, each in known.items():
                if (lacking := located & ~each).any():
                    raise rows.error(np.argmax(lacking), f"the {role} is missing.\nFill it in, or remove the row.")
            seen.blank_rows += int((~located).sum())
            values = {role: each[located] for role, each in values.items()}
        with prefixed(part.source.path):
            seen.add({role: Tally.of(each) for role, each in values.items()})
        earlier = seen.spans.get(number, (first, first))
        seen.spans[number] = min(earlier[0], first), max(earlier[1], int(steps.max()))
    return seen


def _check_for_stray_years(times: Tally, timeline: Timeline) -> None:
    """A few rows, further from all others than those span."""
    usual = times.values[times.counts * 4 > np.median(times.counts)]
    reach = max(np.ptp(usual), len(timeline.period(2000, 2001)))
    for stray in np.flatnonzero((times.values < usual[0] - reach) | (times.values > usual[-1] + reach)):
        when, first, last = timeline.texts([times.values[stray], usual[0], usual[-1]])
        raise DataError(
            f"{when} is in only {counted(times.counts[stray], 'row')}, far from the others ({first} to {last}).\n"
            "Correct the year, or remove the row."
        )


def _warn_of_a_cut_region(longitudes: NDArray[np.float64]) -> None:
    gaps = np.diff(longitudes)
    if len(gaps) > 1 and gaps.max() > 180:
        west, east = longitudes[np.argmax(gaps) :][:2]
        warn(
            f"there is no longitude between {west:g} and {east:g}, so the region lies at both ends of its axis. "
            f"To keep it in one piece, give longitudes as {'0 to 360' if longitudes[0] < 0 else '-180 to 180'}."
        )


def _saved_axis(role: str, found: Tally, saved: Sequence[float]) -> Axis:
    axis = Axis(np.array(saved))
    if role == "longitude" and (found.values[0] < saved[0] - SNAP or found.values[-1] > saved[-1] + SNAP):
        axis = Axis(axis.values, wraps=True)
    # Meridians that the fit's source lacked were filled in, and lie only near their true place.
    reach = max(4 * SNAP, 0.02 * np.diff(axis.values).min()) if len(axis) > 1 else 4 * SNAP
    for off in found.values[np.abs(axis.values[axis.positions(found.values)] - axis.aligned(found.values)) > reach]:
        raise DataError(
            f"{role} {off:g} is off the axis of the saved normalizer ({axis.text()}).\n"
            "Regrid the new data to that grid, or cut it to that region."
        )
    return axis


def _check_one_grid(tallies: dict[Part, dict[str, Tally]]) -> None:
    """A file that has a row for every cell shows its whole grid. One that lacks some need only fit into the other."""
    if len(tallies) < 2:
        return
    axes, whole = {}, {}
    for part, each in tallies.items():
        with prefixed(part.source.path):
            axes[part] = [Axis(each[role].snapped().values) for role in PLACES]
        whole[part] = each["time"].counts.min() >= len(axes[part][0]) * len(axes[part][1])
    largest = max(axes, key=lambda part: len(axes[part][0]) * len(axes[part][1]))
    for part in axes:
        if not all(_fits(one, other, whole[part]) for one, other in zip(axes[part], axes[largest], strict=True)):
            grids = (
                f"{each.source.path} has latitudes {axes[each][0].text()}, longitudes {axes[each][1].text()}"
                for each in (largest, part)
            )
            raise DataError(f"the files are on different grids: {'; '.join(grids)}.\nRegrid them to one.")


def _fits(axis: Axis, other: Axis, whole: bool) -> bool:
    spacing = spacing_of(other.values)
    among = np.abs(other.values[other.positions(axis.values)] - axis.values).max() <= max(
        4 * SNAP, 0.02 * (spacing or 0)
    )
    if whole:
        return bool(among) and len(axis) == len(other)
    if spacing is None or (own := spacing_of(axis.values)) is None:
        return bool(among)
    return abs(own / spacing - 1) < 0.02 and bool(is_multiple(axis.values - other.values[0], spacing).all())


def _check_not_scattered(grid: Grid) -> None:
    """Scattered points, too, lie on the grid of all their latitudes and longitudes, but fill almost none of it."""
    sizes = len(grid.latitude), len(grid.longitude)
    needed = max(LEAST_FILLED * sizes[0] * sizes[1], 2 * max(sizes) if min(sizes) > 4 else 0)
    rows = [count for each in grid.contents.values() for count in each.rows]
    if max(rows) >= max(needed, sizes[0] * sizes[1] / 4):
        return
    points = np.empty(0, np.int64)
    for part in grid.contents if sum(rows) >= needed else ():
        for placed in grid.place(part, range(part.batches), grid.steps):
            points = np.union1d(points, placed.latitude * sizes[1] + placed.longitude)
            if len(points) >= needed:
                return
    raise not_on_a_grid(f"{len(points) or sum(rows):,} of them have {sizes[0]:,} latitudes and {sizes[1]:,} longitudes")
