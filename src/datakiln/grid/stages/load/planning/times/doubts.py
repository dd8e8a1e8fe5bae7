"""Records whose step the files do not settle: those given twice, and those stamped where two steps meet."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.align.schedule import BOUND_TOLERANCE
from datakiln.grid.format import TimeStep
from datakiln.grid.stages.load.planning.source import CatalogedSource, sentence
from datakiln.grid.stages.load.planning.times.records import Holding, Records
from datakiln.grid.timeline import DAY, HOUR, Timeline, moment_text

# No time zone is further ahead of UTC.
LARGEST_ZONE_OFFSET = 14 * HOUR


def without_repeats(source: CatalogedSource, name: str, records: Records, *, is_series: bool) -> Records:
    """Keep one record for each time, as `overlap` says, or raise."""
    is_new = np.diff(records.times.middle, prepend=-DAY) > min(60, BOUND_TOLERANCE * (records.times.spacing or 0))
    if is_new.all():
        return records
    if source.settings.overlap != "error":
        return records.taken(overlap_winners(source, records, is_new))
    second = int(np.argmin(is_new))
    when = moment_text(records.calendar, records.times.middle[second])
    one, other = (source.files[number].path for number in records.files[second - 1 : second + 1])
    if one != other:
        raise DataError(
            f"{one} and {other} both hold `{name}` for {when}.\n"
            f"Leave one out of the path, or {source.advice('overlap: last')} (or `first`) to say which file wins."
        )
    if is_series:
        raise DataError(
            f"{one} has several values of `{name}` for {when}, and no latitude and longitude to tell them apart.\n"
            "If it is a grid, name its axes with `coordinates: {latitude: ..., longitude: ...}`. "
            f"If it is a series that repeats a time, {source.advice('overlap: last')}."
        )
    raise DataError(
        f"{one} holds `{name}` twice for {when}.\n{sentence(source.advice('overlap: last'))} It keeps the later record."
    )


def overlap_winners(source: CatalogedSource, records: Records, starts_a_run: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the position of the record from the first or the last file, in each run of records that compete."""
    order = np.lexsort((records.positions, records.files, np.cumsum(starts_a_run)))
    first = np.flatnonzero(starts_a_run)
    return order[first if source.settings.overlap == "first" else np.append(first[1:], len(order)) - 1]


def warn_of_doubtful_stamps(
    source: CatalogedSource, holdings: Sequence[Holding], records: Records, step: TimeStep
) -> None:
    """Warn where a timestamp may well belong to the step before or after. Any `shift`, even `0h`, settles it."""
    if records.times.bounds is not None or source.settings.shift is not None or records.precision != "second":
        return
    stamps, own = records.times.middle, Timeline(_own_step(records.times.spacing, step), records.calendar)
    start, end = own.starts(own.steps_at(stamps)), own.starts(own.steps_at(stamps) + 1)
    example = moment_text(records.calendar, stamps[0])
    absent = next((each.times.absent_bounds for each in holdings if each.times and each.times.absent_bounds), None)
    if absent and (stamps == start).all():
        source.warn(
            f"the times refer to the bounds `{absent}`, which the files lack, and each lies where one {own.unit} ends "
            f"and the next begins, as {example} does. They are read as beginnings. If they are ends, as in CESM's "
            f"output, every record is one {own.unit} late: {source.advice('shift: -1h')}. `shift: 0h` keeps them."
        )
    elif (end - stamps <= np.minimum(LARGEST_ZONE_OFFSET, (end - start) // 4)).all():
        hours = -(-int((end - stamps).max()) // HOUR)
        source.warn(
            f"every timestamp lies just before the start of a {own.unit}, as {example} does. If these are local "
            f"midnights that lost their time zone and were stored as UTC, every record is one {own.unit} early: "
            f"{source.advice(f'shift: {hours}h')}. `shift: 0h` keeps them."
        )


def _own_step(spacing: float | None, default: TimeStep) -> TimeStep:
    """Return the calendar period that records are apart, if they are."""
    periods: dict[TimeStep, tuple[float, float]] = {"day": (0.95, 1.05), "month": (27, 32), "year": (359, 367)}
    return next((step for step, (low, high) in periods.items() if low <= (spacing or 0) / DAY <= high), default)
