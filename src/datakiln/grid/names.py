"""Finding a column or a variable by the name that a person would give it."""

import re
from collections.abc import Callable, Collection, Mapping

from datakiln.core.errors import DataError, did_you_mean
from datakiln.grid.format import COORDINATE_CHANNELS, COORDINATES, TimeStep

PLACES = ("latitude", "longitude")
USUAL_NAMES = {
    "latitude": ("latitude", "lat", "lats", "nav_lat", "ylat"),
    "longitude": ("longitude", "lon", "long", "lons", "lng", "nav_lon", "xlon"),
    "time": ("time", "date", "datetime", "date_time", "timestamp", "valid_time", "time_counter"),
    "year": ("year", "yr"),
    "month": ("month", "mon"),
    "day": ("day",),
}
"""The names by which each coordinate is recognized, the likeliest first."""

_UNIT = re.compile(r"[(\[]([^()\[\]]*)[)\]]\s*$")


def folded(name: str) -> str:
    """Return the name without what people vary: in lower case, and with underscores for spaces."""
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def without_unit(name: str) -> str:
    """Return the name without a unit in brackets at its end: `SST` for `SST [degC]`."""
    return _UNIT.sub("", name).strip()


def plain_name(name: str) -> str:
    """Return the name folded and without its unit: `sea_level` for `Sea Level (m)`."""
    return folded(without_unit(name))


def unit_in(name: str) -> str:
    """Return the unit in brackets at the end of a name, or "" if there is none."""
    return found[1].strip() if (found := _UNIT.search(name)) else ""


def find_name(wanted: str, names: Collection[str]) -> str | None:
    """Return the one of `names` that matches best: exactly, else when folded, else without its unit."""
    spellings: tuple[tuple[Callable[[str], str], str], ...] = (
        (str, wanted),
        (folded, folded(wanted)),
        (plain_name, folded(wanted)),
        (folded, plain_name(wanted)),
    )
    for spell, spelled in spellings:
        found = [name for name in names if spell(name) == spelled]
        if len(found) > 1:
            raise DataError(
                f"`{wanted}` could be any of the columns {', '.join(map(repr, found))}.\nRename all but one."
            )
        if found:
            return found[0]
    return None


def find_coordinates(names: Collection[str], chosen: Mapping[str, str]) -> dict[str, str]:
    """Return the name of each coordinate that is among `names`. `chosen` is the `coordinates` setting."""
    found = {}
    for role, name in chosen.items():
        if (column := find_name(name, names)) is None:
            raise DataError(f"`coordinates.{role}` names `{name}`, which is not there. {did_you_mean(name, names)}")
        found[role] = column
    others = [name for name in names if name not in found.values()]
    for role, usual in USUAL_NAMES.items():
        if role not in found and (column := next(filter(None, (find_name(name, others) for name in usual)), None)):
            found[role] = column
    return found


def coordinate_named(name: str, time_step: TimeStep, own_names: Mapping[str, str], *, is_channel: bool) -> str | None:
    """Return the coordinate that a name stands for, such as `latitude` for `lat`, or None if it stands for none.

    `own_names` is the `coordinates` setting. `is_channel` says whether a measured channel has this name.
    """
    spelled = folded(name)
    if spelled in (*COORDINATES, *COORDINATE_CHANNELS[time_step]):
        return spelled
    for role in COORDINATES:
        if spelled == folded(own_names.get(role, role)) or (spelled in USUAL_NAMES[role] and not is_channel):
            return role
    return None


def missing_coordinate(role: str, names: Collection[str]) -> DataError:
    """Return the error for a file in which nothing has a usual name for that coordinate."""
    listed = ", ".join(f"{name:.40}" for name in list(names)[:20])
    return DataError(
        f"nothing is named as the {role} usually is. It has: {listed}.\n"
        f"If one of them is the {role}, set `coordinates: {{{role}: ...}}`."
    )
