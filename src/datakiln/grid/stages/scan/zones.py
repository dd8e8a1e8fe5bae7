"""Noticing local midnights that were stored as UTC, which puts every row one step early."""

from collections.abc import Mapping

import numpy as np

from datakiln.core.errors import DataError, warn
from datakiln.grid.tables.rows import NO_STEP
from datakiln.grid.tables.table import SourceTable, TableFile
from datakiln.grid.stages.scan.grid import FileSteps
from datakiln.grid.timeline import DAY, HOUR, LARGEST_ZONE_OFFSET, Timeline, moment_text

LARGEST_OFFSET_IN_A_DAY = 11 * HOUR
"""Daily data is often stamped at noon, which is no sign of a lost zone."""
ZONE_UNIT = 15 * 60
"""Every zone is a multiple of this from UTC. The end of a period, such as 23:59:59, is not."""


def warn_of_a_lost_zone(table: SourceTable, contents: Mapping[TableFile, FileSteps], timeline: Timeline) -> None:
    """Warn of the first file whose timestamps all lie a zone's offset before the start of a step."""
    for part in table.parts:
        name = part.columns.time_columns(timeline.step).get("time")
        if name and (found := _largest_offset(part, name, contents[part].day_first, timeline)):
            offset, example = found
            zone = getattr(part.columns.schema.field(name).type, "tz", None)
            warn(
                f"every `{name}` in {part.source.name} lies just before the start of a {timeline.unit}, as "
                f"{moment_text('standard', example)}{f' {zone}' if zone else ''} does. If these are local midnights "
                f"that lost their time zone and were stored as UTC, every row is one {timeline.unit} early: list the "
                f"file under `sources` with `shift: {-(-offset // HOUR)}h`, or save the times in their own zone."
            )
            return


def _largest_offset(part: TableFile, name: str, day_first: bool, timeline: Timeline) -> tuple[int, int] | None:
    """Return the most seconds from a timestamp to the next step, and one timestamp; None once one is no such offset."""
    limit = LARGEST_OFFSET_IN_A_DAY if timeline.step == "day" else LARGEST_ZONE_OFFSET
    found = None
    for rows in part.all_rows([name], day_first):
        try:
            of_day = rows.seconds_of_day(name)
        except DataError:  # A time of day that no clock shows does not matter to whole days.
            return None
        offsets = DAY - of_day[~np.isnan(of_day)]
        if ((offsets > limit) | (offsets % ZONE_UNIT != 0) | (offsets == 0)).any():
            return None
        days = rows.steps_of_dates(rows.dates({"time": name}), {"time": name}, Timeline("day"))
        days = days[days != NO_STEP]
        if (timeline.steps_at(DAY * days) == timeline.steps_at(DAY * (days + 1))).any():
            return None
        if len(days):
            found = int(max(offsets.max(), found[0] if found else 0)), int(DAY * (days[0] + 1) - offsets[0])
    return found
