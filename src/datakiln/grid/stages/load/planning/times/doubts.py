"""Records whose step the files do not settle: those given twice, and those stamped where two steps meet."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.align.schedule import BOUND_TOLERANCE
from datakiln.grid.format import TimeStep
from datakiln.grid.formats.detection import ARRAY_FORMATS
from datakiln.grid.stages.load.planning.source import CatalogedSource, sentence
from datakiln.grid.stages.load.planning.times.records import Holding, Records
from datakiln.grid.timeline import DAY, HOUR, LARGEST_ZONE_OFFSET, Timeline, moment_text


def without_repeats(source: CatalogedSource, name: str, records: Records, *, is_series: bool) -> Records:
    """Keep one record for each time, as `overlap` says, or raise."""
    records = _without_equal_times(source, name, records, is_series=is_series)
    # Without `aggregate`, a second record in one step is noticed when the step is filled.
    return _without_restamped(source, name, records) if source.settings.aggregate else records


def _without_restamped(source: CatalogedSource, name: str, records: Records) -> Records:
    """Settle files that stamp the same day or month differently, as at noon and at midnight.

    Only `overlap` drops one of the two, since they may also be two samples, such as one file for each hour of the day.
    """
    by_file = np.argsort(records.files, kind="stable")
    own_gaps = np.diff(records.times.middle[by_file])[np.diff(records.files[by_file]) == 0]
    period = _period_apart(float(np.median(own_gaps)) if len(own_gaps) else records.times.spacing)
    if period is None:
        return records
    steps = Timeline(period, records.calendar).steps_at(records.times.middle)
    is_new = np.append(True, (np.diff(steps) > 0) | (np.diff(records.files) == 0))
    if is_new.all():
        return records
    if source.settings.overlap != "error":
        return records.taken(overlap_winners(source, records, is_new))
    second = int(np.argmin(is_new))
    source.warn(
        f"the records of `{name}` are one {period} apart, but {records.describe(source, second - 1)} and "
        f"{records.describe(source, second)} lie in one {period}. Both count in `aggregate`. If the files overlap, "
        f"{source.advice('overlap: last')} (or `first`)."
    )
    return records


def _without_equal_times(source: CatalogedSource, name: str, records: Records, *, is_series: bool) -> Records:
    is_new = np.diff(records.times.middle, prepend=-DAY) > min(60, BOUND_TOLERANCE * (records.times.spacing or 0))
    if is_new.all():
        return records
    if source.settings.overlap != "error":
        return records.taken(overlap_winners(source, records, is_new))
    second = int(np.argmin(is_new))
    when = moment_text(records.calendar, records.times.middle[second])
    files = [source.files[number] for number in records.files[second - 1 : second + 1]]
    one, other = (file.path for file in files)
    if one != other:
        remedy = f"Leave one out of the path, or {source.advice('overlap: last')} (or `first`) to say which file wins."
        if not is_series and all(file.kind.format not in ARRAY_FORMATS for file in files):
            remedy += f" If each table holds a part of the map, {source.advice('points: true')}."
        raise DataError(f"{one} and {other} both hold `{name}` for {when}.\n{remedy}")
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
    stamps, own = records.times.middle, Timeline(_period_apart(records.times.spacing) or step, records.calendar)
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


def _period_apart(spacing: float | None) -> TimeStep | None:
    """Return the day, month or year that a spacing in seconds amounts to, or None for any other spacing."""
    periods: dict[TimeStep, tuple[float, float]] = {"day": (0.95, 1.05), "month": (27, 32), "year": (359, 367)}
    return next((step for step, (low, high) in periods.items() if low <= (spacing or 0) / DAY <= high), None)
