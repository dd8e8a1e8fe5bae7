"""Which arrays date a variable, and the times of its records, with their bounds, as the file states them."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.cf import time_units as units
from datakiln.grid.cf.roles import Roles, has_usual_name, is_attached, nearness
from datakiln.grid.cf.values import coordinate_values
from datakiln.grid.field import RecordTimes
from datakiln.grid.formats.stored import ArrayCollection, NamedArray, arranged, without_group
from datakiln.grid.timeline import CALENDARS, DAY, HOUR, Timeline

MAX_RECORDS = 5_000_000
"""In one file. Hourly records of a century are 876,600."""

_DATE_PARTS = ("year", "month", "day", "hour")
_SWATH_OVERHANG = 4 * HOUR
"""How far past midnight the orbits that count for a satellite's day may reach."""
_OTHER_REMEDIES = (
    "For the twelve months or the days of any year, set `time: climatology` on one of `sources`. "
    "Files of one record each can be dated by their names, with `{year}`, `{month}` and `{day}` in its `path`."
)


@dataclass(frozen=True)
class TimeCoordinate:
    """The arrays that give a time together: a time, a forecast's start and lead time, or the parts of a date."""

    parts: tuple[tuple[str, NamedArray], ...]
    """Each array with its role. The first is the main one, whose attributes state the calendar."""

    @property
    def main(self) -> NamedArray:
        """The first of the arrays."""
        return self.parts[0][1]

    @property
    def dimensions(self) -> tuple[str, ...]:
        """Those of all the arrays. Records run through them with the last varying fastest."""
        return tuple(dict.fromkeys(name for _, array in self.parts for name in array.dimensions))

    @property
    def calendar(self) -> str:
        """CF's name for the calendar. An unknown one raises a `ValueError`."""
        return units.cf_calendar(self.main.text("calendar") or self.main.text("calendar_type"))

    def decode(self, values_of: Callable[[NamedArray], NDArray[Any]]) -> units.Moments:
        """Return the times, or raise a `ValueError` that says why there are none.

        `values_of` gives the values of each array, in shapes that broadcast against each other.
        """
        parts = dict(self.parts)
        if "year" in parts and not units.counts_from_origin(self.main.text("units")):
            scales = {"hour": HOUR}
            dates = (
                values_of(parts[role]).astype(float) * scales.get(role, 1) for role in _DATE_PARTS if role in parts
            )
            moments = units.from_parts(self.calendar, *dates)
            if "day of year" in parts:
                return units.Moments(moments.seconds + (values_of(parts["day of year"]) - 1) // 1 * DAY, "day")
            return moments
        if self.parts[0][0] in ("month", "day", "day of year"):
            raise ValueError("there is no year")
        moments = self.decode_like_main(values_of(self.main), self.main.text("units"))
        if lead := parts.get("lead time"):
            if lead.base_name == "forecastMonth":  # Seasonal forecasts count the month in which they start as 1.
                return units.months_later(moments.seconds, values_of(lead) - 1, self.calendar)
            if lead.text("units").lower() in ("month", "months"):
                return units.months_later(moments.seconds, values_of(lead), self.calendar)
            if (length := units.seconds_in(lead.text("units"))) is None:
                raise ValueError(f"the lead time `{lead.name}` is in {lead.text('units')!r}, not in hours or the like")
            return units.seconds_later(moments.seconds, values_of(lead).astype(float) * length)
        return moments

    def decode_like_main(self, values: NDArray[Any], stated_units: str) -> units.Moments:
        """Decode the values of the main array, or those of its bounds."""
        if values.dtype.kind == "U":
            return units.from_texts(values, self.calendar)
        if units.counts_from_origin(stated_units):
            return units.from_counts(values, stated_units, self.calendar)
        return units.from_digits(values, stated_units, self.calendar)


def find_time(roles: Roles, variable: NamedArray, dimensions: Collection[str]) -> TimeCoordinate | None:
    """Return what dates a variable, among the arrays that have no other than the given `dimensions`."""

    def best(role: str) -> NamedArray | None:
        fitting = [array for array in roles.holders(role) if set(array.dimensions) <= set(dimensions)]
        return max(fitting, key=lambda array: _merit(array, role, variable), default=None)

    time, start, lead = best("time"), best("reference time"), best("lead time")
    if time and "time" in roles.chosen:
        return TimeCoordinate((("time", time),))
    if time and (units.counts_from_origin(time.text("units")) or time.is_text) and "year" not in roles.chosen:
        # An unmarked `time` beside an axis of lead times is when each forecast began.
        along_lead = lead and set(lead.dimensions) - set(time.dimensions) and time.text("standard_name") != "time"
        return TimeCoordinate((("time", time), ("lead time", lead)) if lead and along_lead else (("time", time),))
    if start and not time:
        return TimeCoordinate((("time", start), ("lead time", lead)) if lead else (("time", start),))
    date: list[tuple[str, NamedArray]] = []
    for role in _DATE_PARTS:
        if not (part := best(role)):
            break
        date.append((role, part))
    if len(date) == 1 and (day_of_year := best("day of year")):
        date.append(("day of year", day_of_year))
    if date and (not time or set(time.dimensions) <= set(TimeCoordinate(tuple(date)).dimensions)):
        return TimeCoordinate(tuple(date))
    undated = ((role, array) for role in ("time", "month", "day of year") if (array := best(role)))
    return TimeCoordinate((found,)) if (found := next(undated, None)) else None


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
        return undated_records(count, undated_text(time, error), tuple(raw.tolist()) if ordered else None)
    bounds, named = _bounds(roles, time, stamps, moments.precision), time.main.text("bounds")
    times = RecordTimes(
        count,
        stamps.astype(np.int64),
        None if bounds is None else bounds.astype(np.int64),
        CALENDARS[time.calendar],
        moments.precision,
        absent_bounds=named if named and not roles.referred_to(time.main, "bounds") else None,
    )
    return _with_forecasts(roles, time, times, lambda array: np.broadcast_to(values_of(array), shape).ravel())


def undated_records(count: int, problem: str, cycle: tuple[float, ...] | None = None) -> RecordTimes:
    """Return records that have no dates, with the reason."""
    return RecordTimes(count, np.empty(0, np.int64), problem=problem, cycle=cycle)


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
    return undated_records(count, problem, tuple(map(float, range(1, _checked_count(count) + 1))))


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
        return RecordTimes(1, np.array([start]), precision=ends[0].precision)
    if (precision := ends[1].precision) != "second":
        # An end without a time of day names the last day that is covered, unless it plainly begins the next period.
        timeline = Timeline(precision)
        begins_month = Timeline("day").dates_of([start // DAY, end // DAY])["day"].tolist() == [1, 1]
        if start == end or precision != "day" or not (begins_month or end - start == DAY):
            end = int(timeline.starts(timeline.steps_at(end) + 1))
    midnights = round(start / DAY) * DAY, round(end / DAY) * DAY
    if midnights[0] < midnights[1] and max(abs(midnights[0] - start), abs(midnights[1] - end)) <= _SWATH_OVERHANG:
        start, end = midnights
    return RecordTimes(1, np.array([(start + end) // 2]), np.array([[start, end]]) if start < end else None)


def _with_forecasts(
    roles: Roles, time: TimeCoordinate, times: RecordTimes, of_records: Callable[[NamedArray], NDArray[Any]]
) -> RecordTimes:
    """Add each record's run and lead time, if the file has lead times. `of_records` gives an array's value for each."""

    def fitting(role: str) -> NamedArray | None:
        arrays = (array for array in roles.holders(role) if set(array.dimensions) <= set(time.dimensions))
        return max(arrays, key=lambda array: len(array.dimensions), default=None)

    if (lead := fitting("lead time")) is None or lead.is_text:
        return times
    leads, start = (
        of_records(lead).astype(np.float64),
        time.main if time.parts[-1][1] is lead else fitting("reference time"),
    )
    if length := units.seconds_in(lead.text("units")):
        runs = np.asarray(times.stamps - np.rint(leads * length), np.float64)
    elif start and units.counts_from_origin(start.text("units")):
        runs = time.decode_like_main(of_records(start), start.text("units")).seconds
    else:
        return times
    if np.isnan(runs).any():
        return times
    is_along_leads = len(time.dimensions) > len(lead.dimensions) == 1
    name = without_group(lead.dimensions[0] if is_along_leads else lead.name)
    return replace(times, runs=runs.astype(np.int64), leads=leads, lead_name=name)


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
    names = [main.text("bounds"), f"{main.base_name}_bnds", f"{main.base_name}_bounds"]
    array = next(filter(None, (roles.collection.referred_to(name, main) for name in names)), None)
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


def _merit(array: NamedArray, role: str, variable: NamedArray) -> tuple[int, ...]:
    """Return a key by which the likeliest of several arrays in one role sorts last."""
    return (
        units.counts_from_origin(array.text("units")),
        bool(array.dimensions),
        nearness(array, variable),
        array.text("units").lower().startswith("yyyymm"),
        array.text("standard_name") == role,
        array.base_name == "valid_time",
        has_usual_name(array, role),
        is_attached(array, variable),
    )
