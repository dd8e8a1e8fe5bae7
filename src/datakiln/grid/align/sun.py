"""The sun's flux at the top of the atmosphere, from the Astronomical Almanac's formulas of low precision."""

import numpy as np

from datakiln.grid.grid import Floats
from datakiln.grid.timeline import DAY, Integers, Timeline, seconds_of

SOLAR_CONSTANT = 1361.0
"""In W/m2, at the Earth's mean distance."""
DAYS_IN_YEAR = 365.2422


def insolation(timeline: Timeline, latitude: Floats, longitude: Floats) -> Floats:
    """Return the mean over each step of the flux onto level ground, in W/m2, with times taken as UTC.

    The places are in degrees, and broadcast to (latitude, longitude). The result broadcasts to (step, those two).
    """
    edges = timeline.starts(np.arange(timeline.start, timeline.stop + 1))
    north, east = np.radians(latitude), np.radians(longitude)
    if edges[1] - edges[0] < DAY:
        return _mean_flux(edges[:-1], int(edges[1] - edges[0]), timeline.calendar, north, east)
    # The mean over a whole day is the same at all longitudes.
    days = _mean_flux(np.arange(edges[0], edges[-1], DAY), DAY, timeline.calendar, north, np.zeros(1))
    means: Floats = np.add.reduceat(days, (edges[:-1] - edges[0]) // DAY) / (np.diff(edges) // DAY)[:, None, None]
    return means


def _mean_flux(starts: Integers, length: int, calendar: str, north: Floats, east: Floats) -> Floats:
    """Integrate the cosine of the zenith angle over `length` seconds from each start, while the sun is up."""
    declination, ahead_of_clock, distance = _sun(_days_from_2000(starts + length // 2, calendar)[:, None, None])
    level, swing = np.sin(north) * np.sin(declination), np.cos(north) * np.cos(declination)
    sunset = np.arccos(np.clip(-level / swing, -1, 1))

    def since_noon(hour_angle: Floats) -> Floats:
        turns = np.round(hour_angle / (2 * np.pi))
        lit = np.clip(hour_angle - 2 * np.pi * turns, -sunset, sunset)
        integral: Floats = level * (lit + 2 * turns * sunset) + swing * (np.sin(lit) + 2 * turns * np.sin(sunset))
        return integral

    first = 2 * np.pi * (starts % DAY / DAY - 0.5)[:, None, None] + ahead_of_clock + east
    span = 2 * np.pi * length / DAY
    return np.maximum(SOLAR_CONSTANT / distance**2 * (since_noon(first + span) - since_noon(first)) / span, 0)


def _sun(days: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the declination and the equation of time, in radians, and the distance in astronomical units."""
    mean_longitude, anomaly = np.radians(280.460 + 0.9856474 * days), np.radians(357.528 + 0.9856003 * days)
    longitude = mean_longitude + np.radians(1.915 * np.sin(anomaly) + 0.020 * np.sin(2 * anomaly))
    tilt = np.radians(23.439 - 4e-7 * days)
    right_ascension = np.arctan2(np.cos(tilt) * np.sin(longitude), np.cos(longitude))
    distance = 1.00014 - 0.01671 * np.cos(anomaly) - 0.00014 * np.cos(2 * anomaly)
    return np.arcsin(np.sin(tilt) * np.sin(longitude)), mean_longitude - right_ascension, distance


def _days_from_2000(seconds: Integers, calendar: str) -> Floats:
    """Return the days from noon on 1 January 2000. A model's year is laid over the year 2000."""
    if calendar == "standard":
        return (seconds - int(seconds_of(calendar, 2000, 1, 1))) / DAY - 0.5
    years = Timeline("year", calendar)
    start, end = (years.starts(years.steps_at(seconds) + later) for later in (0, 1))
    return (seconds - start) / (end - start) * DAYS_IN_YEAR - 0.5
