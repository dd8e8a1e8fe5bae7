"""A variable's grid mapping (CF 5.6), and the axes of the projection that it states."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from datakiln.core.errors import DataError
from datakiln.grid.cf.roles import Roles
from datakiln.grid.formats.stored import NamedArray
from datakiln.grid.projection import crs_text, is_in_degrees, metres_in_unit
from datakiln.grid.units import conversion

_MARKS = ("grid_mapping_name", "crs_wkt", "spatial_ref")
_AXIS_NAMES = {
    "y": re.compile(r"r?y(c|grid|_?coord\w*)?|northing|rlat"),
    "x": re.compile(r"r?x(c|grid|_?coord\w*)?|easting|rlon"),
}


@dataclass(frozen=True)
class GridMapping:
    """A projection, and the arrays that hold its axes if the file has them."""

    crs: str
    axes: tuple[NamedArray, NamedArray] | None
    """The y and the x."""
    scale: float = 1
    """What brings the axes to the projection's unit."""


def grid_mapping_of(roles: Roles, variable: NamedArray, dimensions: set[str]) -> GridMapping | None:
    """Return the mapping that a variable names, or else the file's only one. Plain degrees have none."""
    named = roles.collection.referred_to(variable.text("grid_mapping").partition(":")[0], variable)
    candidates = [array for array in ([named] if named else roles.arrays.values()) if any(map(array.text, _MARKS))]
    if len(candidates) != 1 or candidates[0].text("grid_mapping_name") == "latitude_longitude":
        return None
    attributes = {name: np.asarray(value).squeeze().tolist() for name, value in candidates[0].attributes.items()}
    is_rotated = attributes.get("grid_mapping_name") == "rotated_latitude_longitude"
    y, x = (_axis(roles, dimensions, letter, is_rotated=is_rotated) for letter in "yx")
    if not named and not (
        y and x and all(roles.role_of.get(axis.name) not in ("latitude", "longitude") for axis in (y, x))
    ):
        return None
    try:
        metres = 1.0 if is_rotated or x is None else _metres_in(x.text("units"), attributes)
        for name in {"false_easting", "false_northing"} & attributes.keys():  # These are in the unit of the axes.
            attributes[name] = float(attributes[name]) * (metres or 1)
        if (crs := _crs(json.dumps(attributes, default=str))) is None:
            return None
    except ValueError as error:
        raise DataError(
            f"the grid mapping `{candidates[0].name}` cannot be read ({error!s:.150}).\n"
            "Add each cell's latitude and longitude, as with `cdo setgridtype,curvilinear IN OUT`."
        ) from None
    scale = metres / metres_in_unit(crs) if metres and not is_in_degrees(crs) else 1
    return GridMapping(crs, (y, x) if y and x else None, scale)


@lru_cache(maxsize=16)
def _crs(attributes: str) -> str | None:
    """The attributes come as JSON, so that the thousands of files of one product share one result."""
    mapping = json.loads(attributes)
    if "latitude_of_true_scale" in mapping:  # Older files have this name for it.
        mapping.setdefault("standard_parallel", mapping["latitude_of_true_scale"])
    return crs_text(mapping)


def _metres_in(units: str, mapping: dict[str, Any]) -> float | None:
    """Return the length of an axis's unit, if it states one. A satellite's axes are the angles that it scans."""
    if units.lower() in ("rad", "radian", "radians") and "perspective_point_height" in mapping:
        return float(mapping["perspective_point_height"])
    return conversion(units.lower(), "m")[0] if units and not units.lower().startswith("deg") else None


def _axis(roles: Roles, dimensions: set[str], letter: str, *, is_rotated: bool) -> NamedArray | None:
    """Return the array that holds a projection's `y` or `x`.

    Under a moved pole, none holds true degrees, whatever its name.
    """
    role = "latitude" if letter == "y" else "longitude"

    def merit(array: NamedArray) -> tuple[bool, ...]:
        own = roles.role_of.get(array.name)
        if own in ("latitude", "longitude"):
            return False, False, False, is_rotated and own == role
        is_stated = array.text("standard_name").startswith(f"projection_{letter}_") or own == f"rotated {role}"
        return (
            is_stated,
            array.text("axis") == letter.upper(),
            bool(_AXIS_NAMES[letter].fullmatch(array.base_name.lower())),
            False,
        )

    along = [
        array
        for array in roles.arrays.values()
        if len(array.dimensions) == 1 and array.dimensions[0] in dimensions and not array.is_text
    ]
    best = max(along, key=merit, default=None)
    return best if best and any(merit(best)) else None
