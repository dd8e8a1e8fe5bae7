"""Which arrays date a variable, and how they combine into one time for each record or point."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from datakiln.grid.formats.stored import NamedArray
from datakiln.grid.cf.roles import Roles, has_usual_name, is_attached
from datakiln.grid.cf.times import units
from datakiln.grid.timeline import DAY, HOUR

_DATE_PARTS = ("year", "month", "day", "hour")


@dataclass(frozen=True)
class TimeCoordinate:
    """The arrays that give a time together: a time, a forecast's start and lead time, or the parts of a date."""

    parts: tuple[tuple[str, NamedArray], ...]
    """Each array with its role. The first is the main one, whose attributes state the calendar."""

    @property
    def main(self) -> NamedArray:
        return self.parts[0][1]

    @property
    def dimensions(self) -> tuple[str, ...]:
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


def _merit(array: NamedArray, role: str, variable: NamedArray) -> tuple[bool, ...]:
    """Return a key by which the likeliest of several arrays in one role sorts last."""
    return (
        units.counts_from_origin(array.text("units")),
        bool(array.dimensions),
        array.text("units").lower().startswith("yyyymm"),
        array.text("standard_name") == role,
        array.base_name == "valid_time",
        has_usual_name(array, role),
        is_attached(array, variable),
    )
