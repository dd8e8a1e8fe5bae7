"""One pass over the coordinates, which finds the grid or says why there is none."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from datakiln.core.errors import DataError, prefixed, warn
from datakiln.core.progress import Progress
from datakiln.core.threads import ordered_map
from datakiln.core.wording import counted
from datakiln.grid.align.axes import SNAP, Axis
from datakiln.grid.format import check_size
from datakiln.grid.sources.snapping import Tally, check_for_slips, completed
from datakiln.grid.sources.tables.dates import day_comes_first
from datakiln.grid.sources.tables.numbers import as_text, is_text
from datakiln.grid.sources.tables.rows import NO_STEP
from datakiln.grid.sources.tables.table import SourceTable, TableFile
from datakiln.grid.stages.options import ScanOptions
from datakiln.grid.stages.scan.grid import FileSteps, GridTable, shares
from datakiln.grid.stages.scan.plausibility import (
    PLACES,
    check_for_stray_years,
    check_not_scattered,
    check_one_grid,
    saved_axis,
    warn_of_a_cut_region,
)
from datakiln.grid.timeline import Timeline


@dataclass
class _Seen:
    tallies: dict[str, Tally] = field(default_factory=lambda: dict.fromkeys((*PLACES, "time"), Tally.merged([])))
    spans: dict[int, tuple[int, int]] = field(default_factory=dict)
    blank_rows: int = 0

    def add(self, tallies: dict[str, Tally]) -> None:
        self.tallies = {role: Tally.merged([each, tallies[role]]) for role, each in self.tallies.items()}


def scan_table(table: SourceTable, options: ScanOptions, *, threads: int) -> GridTable:
    for part in table.parts:
        part.columns.require_places()
    timeline = _timeline(table, options)
    progress = Progress("scanning", sum(part.batches for part in table.parts), "batches")
    contents, tallies = {}, {}
    for part in table.parts:
        contents[part], tallies[part] = _scan_part(part, timeline, threads, progress)
    with prefixed(table.name):
        times = Tally.merged([each["time"] for each in tallies.values()])
        check_for_stray_years(times, timeline)
        found = {role: Tally.merged([each[role] for each in tallies.values()]) for role in PLACES}
        if options.saved_axes:
            latitude, longitude = map(saved_axis, PLACES, found.values(), options.saved_axes)
            return GridTable(table, latitude, longitude, timeline, contents)

    wraps = not options.as_found and _in_both_conventions(found["longitude"])
    if wraps:
        for each in (found, *tallies.values()):
            each["longitude"] = each["longitude"].from_zero()
    check_one_grid(tallies)
    with prefixed(table.name):
        axes = {role: found[role].snapped() for role in PLACES}
        as_found = GridTable(
            table, Axis(axes["latitude"].values), Axis(axes["longitude"].values, wraps), timeline, contents
        )
        check_not_scattered(as_found)
        for role in PLACES:
            check_for_slips(role, axes[role], len(times.values))
        values = [each.values if options.as_found else completed(role, each.values) for role, each in axes.items()]
        check_size(len(values[0]), len(values[1]), 1, 1)
    if not options.as_found:
        warn_of_a_cut_region(axes["longitude"].values)
    if np.abs(values[0]).max() > 90 + SNAP:
        warn(f"the latitudes run from {values[0][0]:g} to {values[0][-1]:g}. Are they swapped with the longitudes?")
    return GridTable(table, Axis(values[0]), Axis(values[1], wraps), timeline, contents)


def _in_both_conventions(longitudes: Tally) -> bool:
    values = longitudes.values
    return bool(values[0] < -SNAP and ((values > 180 + SNAP) & (values <= 360)).any())


def _timeline(table: SourceTable, options: ScanOptions) -> Timeline:
    """Calendars differ only in their days."""
    calendars = {part.columns.notes.calendar: part.source.path for part in table.parts}
    if options.time_step == "day" and len(calendars) > 1:
        listed = " and ".join(f"{path} has the calendar {name}" for name, path in calendars.items())
        raise DataError(f"{listed}.\nConvert them to one, for example with xarray's `convert_calendar`.")
    return Timeline(options.time_step, next(iter(calendars)) if options.time_step == "day" else "standard")


def _scan_part(
    part: TableFile, timeline: Timeline, threads: int, progress: Progress
) -> tuple[FileSteps, dict[str, Tally]]:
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
    return FileSteps(day_first, times.values.astype(int).tolist(), times.counts.tolist(), spans), whole.tallies


def _day_first(part: TableFile, timeline: Timeline) -> bool:
    name = part.columns.time_columns(timeline.step).get("time")
    if name is None or not is_text(part.columns.schema.field(name).type):
        return False
    distinct = (pc.unique(as_text(rows.batch[name])).drop_null() for _, rows in part.rows(range(part.batches), [name]))
    with prefixed(part.source.path):
        return day_comes_first(text for each in distinct for text in each.to_pylist())


def _scan_batches(part: TableFile, batches: Sequence[int], timeline: Timeline, day_first: bool) -> _Seen:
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
