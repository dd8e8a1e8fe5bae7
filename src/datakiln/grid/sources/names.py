"""Finding a column by the name that a person would give it."""

import re
from collections.abc import Callable, Collection, Mapping

from datakiln.core.errors import DataError, did_you_mean

USUAL_NAMES = {
    "latitude": ("latitude", "lat", "lats", "nav_lat", "ylat"),
    "longitude": ("longitude", "lon", "long", "lons", "lng", "nav_lon", "xlon"),
    "time": ("time", "date", "datetime", "date_time", "timestamp", "valid_time", "time_counter"),
    "year": ("year", "yr"),
    "month": ("month", "mon"),
    "day": ("day",),
}
_UNIT = re.compile(r"[(\[]([^()\[\]]*)[)\]]\s*$")


def folded(name: str) -> str:
    """The name without what people vary: letter case, and spaces for underscores."""
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def _without_unit(name: str) -> str:
    return folded(_UNIT.sub("", name))


def unit_in(name: str) -> str:
    return found[1].strip() if (found := _UNIT.search(name)) else ""


def find_name(wanted: str, names: Collection[str]) -> str | None:
    """The closest match: exact, then folded, then without a unit such as ` (degC)`."""
    spellings: tuple[Callable[[str], str], ...] = (str, folded, _without_unit)
    for spelled in spellings:
        found = [name for name in names if spelled(name) == (wanted if spelled is str else folded(wanted))]
        if len(found) > 1:
            raise DataError(
                f"`{wanted}` could be any of the columns {', '.join(map(repr, found))}.\nRename all but one."
            )
        if found:
            return found[0]
    return None


def find_coordinates(names: Collection[str], chosen: Mapping[str, str]) -> dict[str, str]:
    """The column of each coordinate that has one. `chosen` is the `coordinates` setting."""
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


def missing_coordinate(role: str, names: Collection[str]) -> DataError:
    listed = ", ".join(f"{name:.40}" for name in list(names)[:20])
    return DataError(
        f"nothing is named as the {role} usually is. It has: {listed}.\nSet `coordinates: {{{role}: ...}}`."
    )
