"""A NetCDF file's times, as dates in its own calendar."""

import datetime
import re
from typing import Any

import cftime
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from datakiln.core.errors import DataError, warn
from datakiln.grid.sources.tables.columns import ConversionNotes
from datakiln.grid.sources.tables.dates import readings
from datakiln.grid.timeline import CALENDARS


def covered_date(dataset: xr.Dataset) -> str | None:
    """The middle of what a file without a time axis says that it covers, as satellite products do."""
    ends = (readings(str(dataset.attrs.get(f"time_coverage_{end}", ""))) for end in ("start", "end"))
    try:
        days = [datetime.date(*dates[0]) for dates in ends if len(dates) == 1]
    except ValueError:
        return None
    return str(days[-1] - (days[-1] - days[0]) // 2) if days else None


def dates_of(dataset: xr.Dataset, name: str, notes: ConversionNotes) -> dict[str, NDArray[Any]]:
    time = dataset[name]
    values, units = time.values, str(time.attrs.get("units", ""))
    if " since " not in units:
        return {"time": values.astype(str) if values.dtype.kind in "SO" else values}
    if (bounds := dataset.get(time.attrs.get("bounds"))) is not None and bounds.shape == (len(values), 2):
        starts, ends = bounds.values.T
        if (values == ends).all() and (starts < ends).all():
            warn("the source stamps each interval with its end. Each is counted where its middle lies.")
            values = (starts + ends) / 2
    calendar = str(time.attrs.get("calendar", "standard")).lower()
    try:
        if not np.isfinite(values).all():
            raise ValueError("some are missing")
        notes.calendar = CALENDARS[calendar]
        # cftime refuses months and years, since they differ in length. Products that count them mean whole ones.
        if match := re.match(r"\s*(month|year)s? since (\d+)(?:-(\d+))?", units):
            elapsed = np.floor(values * (12 if match[1] == "year" else 1) + 1e-3).astype(np.int64)
            year, month = np.divmod(12 * int(match[2]) + int(match[3] or 1) - 1 + elapsed, 12)
            return {"year": year, "month": month + 1}
        dates = cftime.num2date(values, units, calendar)
    except (ValueError, KeyError, OverflowError, TypeError) as error:
        raise DataError(
            f"`{name}`, in {units!r} on the calendar {calendar!r}, gives no dates ({error}).\nCorrect its attributes."
        ) from None
    return {part: np.array([getattr(date, part) for date in dates], np.int32) for part in ("year", "month", "day")}
