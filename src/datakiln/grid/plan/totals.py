"""Totals as the amounts of intervals that do not overlap, whether the files hold those, buckets or running totals."""

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.plan.catalog import Catalog, UnsettledError
from datakiln.grid.plan.variables import SourceVariable
from datakiln.grid.schedule import Rows
from datakiln.grid.source_settings import duration_seconds
from datakiln.grid.timeline import DAY


def as_intervals(catalog: Catalog, variable: SourceVariable, rows: Rows, has_bounds: bool) -> Rows:
    """Return a variable's records, with each total, and each mean of a forecast, for an interval of its own."""
    if variable.quantity == "total":
        rows = _differenced(_with_bounds(catalog, variable, rows, has_bounds), are_means=False)
    elif variable.field.statistic == "mean" and has_bounds and (rows["run"] >= 0).all():
        rows = _differenced(rows, are_means=True)
    _check_shift(catalog, variable, rows)
    return rows


def _with_bounds(catalog: Catalog, variable: SourceVariable, rows: Rows, has_bounds: bool) -> Rows:
    """Give each total the interval that the config states. One that the file states will do otherwise."""
    stated, stamps = variable.stated, rows["stamp"]
    if stated and stated.length:
        starts = stamps - duration_seconds(stated.length)
    elif stated and stated.reset:
        first_of_run = np.where(rows["run"] >= 0, rows["run"], stamps.min())
        starts = (stamps - 1) // DAY * DAY if stated.reset == "daily" else first_of_run
    elif has_bounds:
        return rows
    elif stated and stated.quantity == "running_total" and (rows["run"] >= 0).all():
        starts = rows["run"]
    else:
        name = variable.name
        raise UnsettledError(
            f"`{name}` of {catalog} is an accumulation, and the files do not say over which time.\n"
            f"If each value is the amount of the interval that ends at its timestamp, as in ERA5, "
            f"{catalog.settings.advice(f'quantities: {{{name}: {{total: 1h}}}}')}, with that interval. If it adds up "
            f"from 00 UTC, as in ERA5-Land, write `{{running_total: daily}}` there, or `never` if it is never reset.",
            "quantities",
            {name: {"total": f"{max(60, np.median(np.diff(np.unique(stamps)))) / 3600 if np.ptp(stamps) else 1:g}h"}},
            "`{running_total: daily}` if it adds up from 00 UTC, as in ERA5-Land, and `{total: 1h}` if each "
            "holds an hour, as in ERA5",
        )
    rows["start"], rows["end"] = starts, stamps
    return rows


def _differenced(rows: Rows, *, are_means: bool) -> Rows:
    """Take from each record the one before it that has the same start.

    Of those that end together, keep the shortest.
    """
    rows = rows[np.lexsort((rows["record"], rows["file"], rows["end"], rows["start"], rows["run"]))]
    is_new_start = _changes(rows, "run", "start")
    interval = np.cumsum(is_new_start | _changes(rows, "end")) - 1
    first_row = np.flatnonzero(np.diff(interval, prepend=-1))
    later = np.flatnonzero(~is_new_start[first_row][interval])
    stated_lengths = rows["end"] - rows["start"]
    if len(later):
        # Where files overlap, a record's own file has the right base, since the other may be another version.
        in_file = {pair: row for row, pair in enumerate(zip(interval.tolist(), rows["file"].tolist(), strict=True))}
        wanted = zip((interval[later] - 1).tolist(), rows["file"][later].tolist(), strict=True)
        bases = rows[[in_file.get(pair, first_row[pair[0]]) for pair in wanted]]
        own, earlier = stated_lengths[later], bases["end"] - bases["start"]
        rows["base_file"][later], rows["base_record"][later], rows["start"][later] = (
            bases["file"],
            bases["record"],
            bases["end"],
        )
        rows["factor"][later] = own / (own - earlier) if are_means else 1
        rows["base_factor"][later] = -earlier / (own - earlier) if are_means else -1
    rows, stated_lengths = rows[stated_lengths > 0], stated_lengths[stated_lengths > 0]
    order = np.lexsort((rows["file"], stated_lengths, -rows["start"], rows["end"], rows["run"]))
    rows, stated_lengths = rows[order], stated_lengths[order]
    is_first = _changes(rows, "run", "end")
    is_twin = stated_lengths == stated_lengths[np.flatnonzero(is_first)][np.cumsum(is_first) - 1]
    # A forecast with both buckets and running totals has its first interval twice. Any other twin is an overlap.
    is_overlap = is_twin & is_twin.all() & (_changes(rows, "file") | (rows["run"] < 0))
    return np.asarray(rows.compress(is_first | is_overlap))


def _changes(rows: Rows, *columns: str) -> NDArray[np.bool_]:
    """Return which rows differ from the one before in any of these columns. The first does."""
    changes = np.ones(len(rows), bool)
    changes[1:] = np.logical_or.reduce([np.diff(rows[column]) != 0 for column in columns])
    return changes


def _check_shift(catalog: Catalog, variable: SourceVariable, rows: Rows) -> None:
    """Refuse the shift that would move a record from its timestamp into its interval, where it has one already."""
    shift = catalog.settings.shift_seconds
    if (
        shift < 0
        and len(rows)
        and (rows["stamp"] == rows["end"]).all()
        and shift == -np.median(rows["end"] - rows["start"])
    ):
        raise DataError(
            f"`{variable.name}` counts in the interval before its timestamp as it is, so "
            f"`shift: {catalog.settings.shift}` would put it one interval early.\nRemove `shift`."
        )
