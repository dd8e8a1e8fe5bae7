"""Records whose step the files do not settle: those given twice, and those stamped where two steps meet."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.format import TimeStep
from datakiln.grid.plan.catalog import Catalog, FieldInFile, UnsettledError
from datakiln.grid.plan.records import Records
from datakiln.grid.plan.variables import SourceVariable
from datakiln.grid.schedule import BOUND_TOLERANCE, Rows
from datakiln.grid.timeline import DAY, HOUR, LARGEST_ZONE_OFFSET, Timeline, moment_text

QUARTER_HOUR = 900


def joins_tables(catalog: Catalog) -> bool:
    """Return whether tables with rows for one step each hold a part of its map, as they do under `source`."""
    return catalog.settings.has_one_record_per_step and all(
        contents.format.is_table for contents in catalog.files_by_contents
    )


def with_overlaps_ranked(catalog: Catalog, variable: SourceVariable, records: Records) -> Records:
    """Give the records that compete one `moment`, and the `rank` that `overlap` says. Raise if it says nothing."""
    rows, overlap = records.rows, catalog.settings.overlap
    is_new = np.diff(rows["time"], prepend=-DAY) > min(60, BOUND_TOLERANCE * (records.spacing or 0))
    if not is_new.all():
        _check_equal_times(catalog, variable, records, is_new)
    # Without `aggregate`, a second record in one step is noticed when the step is filled.
    if catalog.settings.aggregate and overlap != "both" and (period := _period_of_each_file(records)):
        steps = Timeline(period, records.timeline.calendar).steps_at(rows["time"])
        is_restamped = is_new & np.append(False, (np.diff(steps) == 0) & (np.diff(rows["file"]) != 0))
        if is_restamped.any() and overlap == "error" and variable.field.statistic != "instant":
            second = int(is_restamped.argmax())
            raise UnsettledError(
                f"the records of `{variable.name}` are one {period} apart, but {records.text(catalog, second - 1)} and "
                f"{records.text(catalog, second)} lie in one {period}.\nIf the files overlap, "
                f"{catalog.settings.advice('overlap: last')} (or `first`). If both are to "
                "count, write `overlap: both`.",
                "overlap",
                "last",
                "`both` if the records of both files are to count",
            )
        is_new &= ~is_restamped | (overlap == "error")
    rows = ranked(catalog, rows, is_new)
    rows["moment"] = rows["time"][rows["rank"] == 0][np.cumsum(rows["rank"] == 0) - 1]
    return replace(records, rows=rows)


def ranked(catalog: Catalog, rows: Rows, is_new: NDArray[np.bool_]) -> Rows:
    """Order each run of rows that compete as they are to be tried, and number them so. `is_new` marks a run's start."""
    runs, sign = np.cumsum(is_new) - 1, -1 if catalog.settings.overlap == "last" else 1
    rows = rows[np.lexsort((sign * rows["record"], sign * rows["file"], runs))]
    rows["rank"] = np.arange(len(rows)) - np.flatnonzero(is_new)[runs]
    return rows


def check_stamps(catalog: Catalog, in_files: Sequence[FieldInFile], records: Records, step: TimeStep) -> None:
    """Refuse timestamps that may well belong to the step before or after. Any `shift`, even `0h`, settles it."""
    if records.has_bounds or catalog.settings.shift is not None or records.precision != "second":
        return
    if (records.rows["run"] >= 0).all() or in_files[0].field.statistic == "instant":
        return
    calendar, stamps = records.timeline.calendar, records.rows["time"]
    own = Timeline(_period_apart(records.spacing) or step, calendar)
    start, end = own.starts(own.steps_at(stamps)), own.starts(own.steps_at(stamps) + 1)
    example, steps = moment_text(calendar, stamps[0]), Timeline(step, calendar)
    absent = next((found.times.absent_bounds for found in in_files if found.times and found.times.absent_bounds), None)
    if absent and (stamps == start).all():
        raise UnsettledError(
            f"the times of {catalog} refer to the bounds `{absent}`, which the files lack, and each lies where one "
            f"{own.unit} ends and the next begins, as {example} does.\nIf they are ends, as in CESM's output, "
            f"{catalog.settings.advice('shift: -1h')}. If they are beginnings, write `shift: 0h`.",
            "shift",
            "-1h" if own.step == "month" and own.steps_at(stamps[0]) % 12 == 1 else "0h",
            "`-1h` if the timestamps are the ends of their records, and `0h` if they are the beginnings",
        )
    # Noon is a common stamp for a day, and so is the afternoon for an array's. Neither is a lost time zone.
    furthest = (
        LARGEST_ZONE_OFFSET if own.step != "day" else (11 if catalog.files[0].contents.format.is_table else 6) * HOUR
    )
    is_early = (end - stamps <= furthest) & ((end - stamps) % QUARTER_HOUR == 0)
    if (
        own.step in ("day", "month", "year")
        and is_early.all()
        and (steps.steps_at(end) != steps.steps_at(stamps)).any()
    ):
        hours = -(-int((end - stamps).max()) // HOUR)
        raise UnsettledError(
            f"every timestamp of {catalog} lies just before the start of a {own.unit}, as {example} does.\n"
            "If these are "
            f"local midnights that lost their time zone, {catalog.settings.advice(f'shift: {hours}h')}. If they are "
            "right, write `shift: 0h`.",
            "shift",
            f"{hours}h",
            "`0h` if the timestamps are right, and are no local midnights",
        )


def _check_equal_times(catalog: Catalog, variable: SourceVariable, records: Records, is_new: NDArray[np.bool_]) -> None:
    rows, advice, name = records.rows, catalog.settings.advice, variable.name
    seconds = np.flatnonzero(~is_new)
    of_other_lead = seconds[np.abs(rows["lead"][seconds] - rows["lead"][seconds - 1]) > 0]
    second = int(of_other_lead[0] if len(of_other_lead) else seconds[0])
    when, is_series = moment_text(records.timeline.calendar, rows["time"][second]), variable.field.place is None
    one, other = (catalog.files[file] for file in rows["file"][second - 1 : second + 1])
    if len(of_other_lead) and catalog.settings.overlap in ("error", "both"):
        dimension = next(found.times.lead_name for found in variable.in_files if found.times and found.times.lead_name)
        first, later = np.sort(rows["lead"][second - 1 : second + 1])
        raise UnsettledError(
            f"{other.source.path}: `{name}` is forecast for {when} by several runs, at `{dimension}` {first:g} and "
            f"{later:g}.\n"
            f"{catalog.advice(f'select: {{{dimension}: {first:g}}}')} A list there makes a channel for each.",
            "select",
            {dimension: int(first) if first == int(first) else float(first)},
            "another lead time, or a list",
        )
    if catalog.settings.overlap in ("first", "last") or (joins_tables(catalog) and not is_series):
        return
    if one is not other:
        remedy = f"Leave one out of the path, or {advice('overlap: last')} (or `first`) to say which file wins."
        if not is_series and one.contents.format.is_table and other.contents.format.is_table:
            remedy += f" If each table holds a part of the map, {advice('points: true')}."
        message = f"{one.source.path} and {other.source.path} both hold `{name}` for {when}.\n{remedy}"
        raise UnsettledError(message, "overlap", "last", f"`first` if the earlier file is right for {when}")
    if is_series:
        raise DataError(
            f"{one.source.path} has several values of `{name}` for {when}, and no latitude and longitude to tell them "
            "apart.\nIf it is a grid, name its axes with `coordinates: {latitude: ..., longitude: ...}`. "
            f"If it is a series that repeats a time, {advice('overlap: last')}."
        )
    raise UnsettledError(
        f"{one.source.path} holds `{name}` twice for {when}.\n"
        f"{catalog.advice('overlap: last')} It keeps the later record.",
        "overlap",
        "last",
        f"`first` if the earlier record is right for {when}",
    )


def _period_of_each_file(records: Records) -> TimeStep | None:
    """Return the day, month or year by which the records of one file lie apart, or else those of all files."""
    rows = records.rows[np.argsort(records.rows["file"], kind="stable")]
    gaps = np.diff(rows["time"])[np.diff(rows["file"]) == 0]
    return _period_apart(float(np.median(gaps)) if len(gaps) else records.spacing)


def _period_apart(spacing: float | None) -> TimeStep | None:
    """Return the day, month or year that a spacing in seconds amounts to, or None for any other spacing."""
    periods: dict[TimeStep, tuple[float, float]] = {"day": (0.95, 1.05), "month": (27, 32), "year": (359, 367)}
    return next((step for step, (low, high) in periods.items() if low <= (spacing or 0) / DAY <= high), None)
