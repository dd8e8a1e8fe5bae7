"""The times of a gridded variable's or a series' records, with their bounds, as the file states them."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.formats.stored import ArrayCollection, NamedArray, arranged, without_group
from datakiln.grid.cf.packing import coordinate_values
from datakiln.grid.cf.roles import Roles
from datakiln.grid.cf.times import units
from datakiln.grid.cf.time_coordinate import TimeCoordinate
from datakiln.grid.sources.contents import RecordTimes
from datakiln.grid.timeline import CALENDARS, DAY, HOUR, Timeline

MAX_RECORDS = 5_000_000
"""In one file. Hourly records of a century are 876,600."""

_SWATH_OVERHANG = 4 * HOUR
"""How far past midnight the orbits that count for a satellite's day may reach."""
_OTHER_REMEDIES = (
    "For the twelve months or the days of any year, set `time: climatology`. "
    "Files of one record each can be dated by their names, with `{year}`, `{month}` and `{day}` in `path`."
)


def record_times(roles: Roles, time: TimeCoordinate) -> RecordTimes:
    """Return the times of all records, which run through `time.dimensions` with the last varying fastest."""
    shape = tuple(roles.sizes[name] for name in time.dimensions)
    count = _checked_count(math.prod(shape))

    def values_of(array: NamedArray) -> NDArray[Any]:
        return arranged(coordinate_values(array), array.dimensions, time.dimensions)

    try:
        moments = time.decode(values_of)
        stamps = np.broadcast_to(moments.seconds, shape).ravel()
        if np.isnan(stamps).any():
            raise ValueError(f"record {np.isnan(stamps).argmax() + 1:,} has none")
    except (ValueError, OverflowError) as error:
        if count == 1 and (covered := covered_time(roles.collection)):
            return covered
        raw = np.broadcast_to(values_of(time.main), shape).ravel()
        ordered = not time.main.is_text and np.isfinite(raw).all()
        return RecordTimes(count, (), problem=undated_text(time, error), cycle=tuple(raw.tolist()) if ordered else None)
    bounds, named = _bounds(roles, time, stamps, moments.precision), time.main.text("bounds")
    return RecordTimes(
        count,
        tuple(stamps.astype(np.int64).tolist()),
        None if bounds is None else tuple(map(tuple, bounds.astype(np.int64).tolist())),
        CALENDARS[time.calendar],
        moments.precision,
        absent_bounds=named if named and named not in roles.arrays else None,
    )


def lead_time_dimension(roles: Roles, time: TimeCoordinate) -> str | None:
    """Return the dimension of lead times, if one must be chosen along it because the forecasts overlap.

    Forecasts that follow each other, as ERA5's sums do, are one run of records instead.
    """
    leads = {name for array in roles.holders("lead time") for name in array.dimensions}
    if len(time.dimensions) != 2 or len(along := leads & set(time.dimensions)) != 1:
        return None
    [lead], stamps = along, record_times(roles, time).stamps
    return lead if stamps and (roles.sizes[lead] == 1 or len(set(stamps)) < len(stamps)) else None


def times_by_lead(roles: Roles, time: TimeCoordinate, lead: str) -> RecordTimes:
    """Return the times of overlapping forecasts, for each position along the dimension `lead`."""
    every = record_times(roles, time)
    records = np.arange(every.count).reshape([roles.sizes[name] for name in time.dimensions])
    each_lead = tuple(
        replace(
            every,
            count=len(chosen),
            stamps=tuple(every.stamps[record] for record in chosen),
            bounds=every.bounds and tuple(every.bounds[record] for record in chosen),
        )
        for chosen in np.moveaxis(records, time.dimensions.index(lead), 0).tolist()
    )
    return replace(each_lead[0], by_level=(without_group(lead), each_lead))


def undated_text(time: TimeCoordinate, error: Exception) -> str:
    """Return the message for a time coordinate that could not be decoded."""
    name, stated = time.main.name, time.main.text("units")
    return (
        f"`{name}`{f', in {stated!r},' if stated else ''} gives no dates: {error}.\n"
        f"Correct its values or attributes, as with `ncatted -a units,{name},o,c,'days since 2001-01-01' FILE`. "
        f"{_OTHER_REMEDIES}"
    )


def unlabelled_times(dimension: str, count: int) -> RecordTimes:
    """Return the records along a dimension that is named as time is, and that no array gives values to."""
    problem = (
        f"the dimension `{dimension}` has {count:,} records, and no variable gives their dates.\n"
        f"Add one, as with `cdo settaxis,2001-01-01,00:00:00,1mon IN OUT`. {_OTHER_REMEDIES}"
    )
    return RecordTimes(count, (), problem=problem, cycle=tuple(map(float, range(1, _checked_count(count) + 1))))


def covered_time(collection: ArrayCollection) -> RecordTimes | None:
    """Return the one record of a file that states its time in `time_coverage_start` and `time_coverage_end`."""
    texts = [text for end in ("start", "end") if (text := collection.attribute(f"time_coverage_{end}"))]
    try:
        ends = [units.from_texts(np.array(text), "standard") for text in texts]
    except ValueError:
        return None
    if not ends:
        return None
    start, end = int(ends[0].seconds), int(ends[-1].seconds)
    if len(ends) == 1 or end < start:
        return RecordTimes(1, (start,), precision=ends[0].precision)
    if (precision := ends[1].precision) != "second":
        # An end without a time of day names the last day that is covered, unless it plainly begins the next period.
        timeline = Timeline(precision)
        begins_month = Timeline("day").dates_of([start // DAY, end // DAY])["day"].tolist() == [1, 1]
        if start == end or precision != "day" or not (begins_month or end - start == DAY):
            end = int(timeline.starts(timeline.steps_at(end) + 1))
    midnights = round(start / DAY) * DAY, round(end / DAY) * DAY
    if midnights[0] < midnights[1] and max(abs(midnights[0] - start), abs(midnights[1] - end)) <= _SWATH_OVERHANG:
        start, end = midnights
    return RecordTimes(1, ((start + end) // 2,), ((start, end),) if start < end else None)


def _checked_count(count: int) -> int:
    if count > MAX_RECORDS:
        raise DataError(
            f"it has {count:,} records, which is past the limit of {MAX_RECORDS:,} in one file.\n"
            "Divide it, as with `cdo splityear`."
        )
    return count


def _bounds(roles: Roles, time: TimeCoordinate, stamps: units.Seconds, precision: str) -> units.Seconds | None:
    """Return the (records, 2) starts and ends, unless the file has none that belong to these stamps."""
    main = time.main
    names = [main.text("bounds"), f"{main.name}_bnds", f"{main.name}_bounds"]
    array = next((roles.arrays[name] for name in names if name in roles.arrays), None)
    if array is None or len(time.parts) > 1 or main.text("climatology"):
        return None
    ends = tuple(name for name in array.dimensions if name not in main.dimensions)
    if [array.sizes[name] for name in ends] != [2] or len(array.dimensions) != len(main.dimensions) + 1:
        return None
    values = arranged(coordinate_values(array), array.dimensions, (*main.dimensions, *ends)).reshape(-1, 2)
    if precision != "second" and not array.is_text and (values % 1).any():
        return None
    own_units = array.text("units")
    try:
        decoded = time.decode_like_main(
            values, own_units if units.counts_from_origin(own_units) else main.text("units")
        )
    except (ValueError, OverflowError):
        return None
    bounds = np.sort(decoded.seconds, axis=1)
    # Bounds that lie far from their stamps were left behind when the times were rewritten, or were never filled in.
    reach = np.maximum(bounds[:, 1] - bounds[:, 0], HOUR)
    belong = (stamps >= bounds[:, 0] - reach) & (stamps <= bounds[:, 1] + reach)
    return bounds if belong.all() else None
