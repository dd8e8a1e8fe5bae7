"""One pass over a table's coordinates, which finds its grid or says why there is none."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import prefixed, warn
from datakiln.core.progress import Progress
from datakiln.core.threads import ordered_map
from datakiln.core.wording import counted
from datakiln.grid.align.axes import SNAP, Axis, saved_axis
from datakiln.grid.format import check_size
from datakiln.grid.names import PLACES
from datakiln.grid.tables.snapping import Tally, check_for_slips, completed
from datakiln.grid.tables.layout import no_rows, rows_with_coordinates
from datakiln.grid.tables.rows import NO_STEP
from datakiln.grid.tables.table import SourceTable, TableFile
from datakiln.grid.tables.times import begins_with_day
from datakiln.grid.stages.options import ScanOptions
from datakiln.grid.stages.scan.grid import FileSteps, GridTable, shares
from datakiln.grid.stages.scan.meridians import repeated_meridian, warn_of_a_cut_region
from datakiln.grid.stages.scan.plausibility import (
    check_for_stray_years,
    check_not_scattered,
    check_one_grid,
)
from datakiln.grid.stages.scan.zones import warn_of_a_lost_zone
from datakiln.grid.timeline import Timeline

Tallies = dict[str, Tally]
"""The tallies of `latitude`, of `longitude`, and of the steps in `time`."""


@dataclass
class _ScannedBatches:
    """What some batches of one file hold."""

    tallies: Tallies = field(default_factory=lambda: dict.fromkeys((*PLACES, "time"), Tally.merged([])))
    spans: dict[int, tuple[int, int]] = field(default_factory=dict)
    """The first and the last step in each batch, by its number."""
    blank_rows: int = 0

    def add(self, tallies: Tallies) -> None:
        self.tallies = {role: Tally.merged([each, tallies[role]]) for role, each in self.tallies.items()}


def scan_table(table: SourceTable, options: ScanOptions, *, threads: int) -> GridTable:
    """Return the table with its axes and the steps in each batch. Only coordinates are read."""
    for part in table.parts:
        part.columns.require_places()
    timeline = Timeline(options.time_step)
    contents, tallies = _scan_files(table, timeline, threads)
    if not options.as_found and (meridian := repeated_meridian(table, contents, _merged(tallies), timeline)):
        table.leave_out_meridian(meridian)
        contents, tallies = _scan_files(table, timeline, threads)
    found = _merged(tallies)
    warn_of_a_lost_zone(table, contents, timeline)
    with prefixed(table.name):
        check_for_stray_years(found["time"], timeline)
        if options.saved_axes:
            latitude, longitude = map(saved_axis, PLACES, (found[role].values for role in PLACES), options.saved_axes)
            return GridTable(table, latitude, longitude, timeline, contents)

    wraps = not options.as_found and _in_both_conventions(found["longitude"])
    if wraps:
        for each in (found, *tallies.values()):
            each["longitude"] = each["longitude"].from_zero()
    check_one_grid(tallies)
    with prefixed(table.name):
        axes = {role: found[role].snapped() for role in PLACES}
        latitude, longitude = Axis(axes["latitude"].values), Axis(axes["longitude"].values, wraps)
        check_not_scattered(GridTable(table, latitude, longitude, timeline, contents))
        for role in PLACES:
            check_for_slips(role, axes[role], len(found["time"].values))
        values = [each.values if options.as_found else completed(role, each.values) for role, each in axes.items()]
        check_size(len(values[0]), len(values[1]), 1, 1)
    if not options.as_found:
        warn_of_a_cut_region(axes["longitude"].values)
    if np.abs(values[0]).max() > 90 + SNAP:
        warn(f"the latitudes run from {values[0][0]:g} to {values[0][-1]:g}. Are they swapped with the longitudes?")
    return GridTable(table, Axis(values[0]), Axis(values[1], wraps), timeline, contents)


def _merged(tallies: dict[TableFile, Tallies]) -> Tallies:
    """Add up the files' tallies."""
    with prefixed(next(iter(tallies)).source.path):
        return {role: Tally.merged([each[role] for each in tallies.values()]) for role in (*PLACES, "time")}


def _in_both_conventions(longitudes: Tally) -> bool:
    """Say whether there are both negative longitudes and some above 180."""
    values = longitudes.values
    return bool(values[0] < -SNAP and ((values > 180 + SNAP) & (values <= 360)).any())


def _scan_files(
    table: SourceTable, timeline: Timeline, threads: int
) -> tuple[dict[TableFile, FileSteps], dict[TableFile, Tallies]]:
    progress = Progress("scanning", sum(part.batches for part in table.parts), "batches")
    contents, tallies = {}, {}
    for part in table.parts:
        contents[part], tallies[part] = _scan_file(part, timeline, threads, progress)
    return contents, tallies


def _scan_file(part: TableFile, timeline: Timeline, threads: int, progress: Progress) -> tuple[FileSteps, Tallies]:
    dates = part.columns.time_columns(timeline.step).get("time")
    day_first, whole = dates is not None and begins_with_day(part, dates), _ScannedBatches()
    for scanned in ordered_map(
        lambda run: _scan_batches(part, run, timeline, day_first), shares(range(part.batches)), threads
    ):
        with prefixed(part.source.path):
            whole.add(scanned.tallies)
        whole.spans |= scanned.spans
        whole.blank_rows += scanned.blank_rows
        progress.advance(len(scanned.spans))
    times = whole.tallies["time"]
    if not len(times.values):
        raise no_rows(part)
    if whole.blank_rows:
        warn(f"{part.source.name} has {counted(whole.blank_rows, 'row')} with neither a place nor a time, left out.")
    spans = [(number, *span) for number, span in whole.spans.items()]
    return FileSteps(day_first, times.values.astype(int).tolist(), times.counts.tolist(), spans), whole.tallies


def _scan_batches(part: TableFile, batches: Sequence[int], timeline: Timeline, day_first: bool) -> _ScannedBatches:
    scanned, names = _ScannedBatches(), [part.columns.coordinates[role] for role in PLACES]
    for number, rows in part.rows(batches, [*names, *part.columns.time_columns(timeline.step).values()], day_first):
        values: dict[str, NDArray[Any]] = {role: rows.numbers(name) for role, name in zip(PLACES, names, strict=True)}
        steps = rows.steps(timeline)
        known = {role: np.abs(each) < 1e9 for role, each in values.items()} | {"time": steps != NO_STEP}
        values["time"], first = steps.astype(np.int32), int(steps.min())
        if not all(each.all() for each in known.values()):
            located = rows_with_coordinates(rows, known)
            scanned.blank_rows += int((~located).sum())
            values = {role: each[located] for role, each in values.items()}
        with prefixed(part.source.path):
            scanned.add({role: Tally.of(each) for role, each in values.items()})
        earlier = scanned.spans.get(number, (first, first))
        scanned.spans[number] = min(earlier[0], first), max(earlier[1], int(steps.max()))
    return scanned
