"""What each array of a file is for: a coordinate in some role, a companion of one, or a variable."""

import re
from collections.abc import Mapping

from datakiln.core.errors import DataError, did_you_mean
from datakiln.grid.formats.stored import ArrayCollection, NamedArray
from datakiln.grid.names import USUAL_NAMES, find_name, folded

_BY_STANDARD_NAME = {
    **{role: role for role in ("latitude", "longitude", "time", "year", "month")},
    "grid_latitude": "rotated latitude",
    "grid_longitude": "rotated longitude",
    "projection_x_coordinate": "projected",
    "projection_y_coordinate": "projected",
    "projection_x_angular_coordinate": "projected",
    "projection_y_angular_coordinate": "projected",
    "forecast_reference_time": "reference time",
    "forecast_period": "lead time",
}
_BY_NAME = {
    **{name: role for role, names in USUAL_NAMES.items() for name in names},
    **dict.fromkeys(("times", "xtime", "juld"), "time"),
    **dict.fromkeys(("step", "leadtime", "lead_time", "forecast_period", "prediction_timedelta"), "lead time"),
    **dict.fromkeys(("reftime", "init_time", "forecast_reference_time"), "reference time"),
    **dict.fromkeys(("dayofyear", "day_of_year", "doy"), "day of year"),
    "forecastmonth": "lead time",
    "hour": "hour",
    "rlat": "rotated latitude",
    "rlon": "rotated longitude",
}
_BY_UNITS = {
    "latitude": re.compile(r"degrees?[_ ]?n(orth)?", re.I),
    "longitude": re.compile(r"degrees?[_ ]?e(ast)?", re.I),
    "time": re.compile(r"\w+ +since .*", re.I),
}
_LENGTH = re.compile(r"(\d+ *)?(k?m|(kilo)?met(er|re)s?|ft|feet)", re.I)
_PRESSURE = re.compile(r"[hk]?pa|mb|(m|milli|d|deci)?bars?", re.I)
_BOUNDS_NAME = re.compile(r".*_(bnds?|bounds?|vertices)|(bounds|vertices)_.*", re.I)
_TIME_PARTS = ("time", "reference time", "lead time", "year", "month", "day", "hour", "day of year")


class Roles:
    """The coordinates of a file, by role. The setting `coordinates` wins, then `standard_name`, units and the name."""

    def __init__(self, collection: ArrayCollection, chosen: Mapping[str, str]) -> None:
        self.collection, self.arrays = collection, collection.arrays
        self.sizes = {name: size for array in self.arrays.values() for name, size in array.sizes.items()}
        self.chosen = {role: self._find_chosen(role, name) for role, name in chosen.items()}
        """The name of the array or dimension that the setting `coordinates` gives for each role."""
        self._companions = {
            array.text(attribute) for array in self.arrays.values() for attribute in ("bounds", "climatology", "edges")
        } | {name for name, array in self.arrays.items() if self._looks_like_bounds(array)}
        self._attached = {name for array in self.arrays.values() for name in array.text("coordinates").split()}
        self._attached.update(collection.attribute("coordinates").split())
        self.role_of = {name: self._role(array) for name, array in self.arrays.items() if name not in self._companions}

    def holders(self, role: str) -> list[NamedArray]:
        """Return the arrays that have a role; only the chosen one, if the setting `coordinates` names one."""
        names = [name for name, each in self.role_of.items() if each == role]
        return [self.arrays[name] for name in ([self.chosen[role]] if self.chosen.get(role) in names else names)]

    def variables(self) -> list[NamedArray]:
        """Return the arrays that hold data, as opposed to saying where and when it is."""
        return [array for name, array in self.arrays.items() if name in self.role_of and self._holds_data(array)]

    def labels(self) -> list[NamedArray]:
        """Return the auxiliary coordinates that are neither place nor time, such as a depth or a ship's name."""
        return [self.arrays[name] for name, role in self.role_of.items() if role is None and name in self._attached]

    def axis(self, dimension: str) -> NamedArray | None:
        """Return the array that labels the positions along a dimension, if there is one."""
        array = self.arrays.get(dimension)
        return array if array and array.dimensions == (dimension,) else None

    def dimension_role(self, dimension: str) -> str | None:
        """Return the role that the name of a dimension suggests, or that the setting `coordinates` gives it."""
        chosen = (role for role, name in self.chosen.items() if name == dimension)
        return next(chosen, _BY_NAME.get(folded(dimension)))

    def _holds_data(self, array: NamedArray) -> bool:
        if array.name in self._attached or array.name in self.sizes or not array.dimensions:
            return False
        if any(name in array.attributes for name in ("sample_dimension", "instance_dimension", "grid_mapping_name")):
            return False
        role = self.role_of[array.name]
        if (
            role in _TIME_PARTS
            and array.name not in self.chosen.values()
            and array.name not in ("year", "month", "day")
        ):
            # A map of times, such as that of each pixel's observation, is data.
            return len(array.dimensions) > 2
        return role is None

    def _looks_like_bounds(self, array: NamedArray) -> bool:
        """Whether an array is named and shaped as bounds are, although no coordinate may refer to it any more."""
        has_vertices = array.shape[-1:] in ((2,), (4,)) and self.dimension_role(array.dimensions[-1]) is None
        return has_vertices and bool(_BOUNDS_NAME.fullmatch(array.name))

    def _find_chosen(self, role: str, name: str) -> str:
        names = list(dict.fromkeys([*self.arrays, *self.sizes]))
        if (found := find_name(name, names)) is None:
            raise DataError(f"`coordinates.{role}` names `{name}`, which is not there. {did_you_mean(name, names)}")
        return found

    def _role(self, array: NamedArray) -> str | None:
        chosen = next((role for role, name in self.chosen.items() if name == array.name), None)
        stated, units = _BY_STANDARD_NAME.get(array.text("standard_name")), array.text("units")
        by_units = next((role for role, pattern in _BY_UNITS.items() if pattern.fullmatch(units)), None)
        by_name = _BY_NAME.get(folded(array.base_name))
        if by_name in ("reference time", "rotated latitude", "rotated longitude"):
            by_units = None
        is_axis = array.dimensions == (array.name,)
        if (by_units == "time" or len(array.dimensions) > 2) and not (is_axis or array.name in self._attached):
            by_units = None
        role = stated or by_units or by_name or ("time" if is_axis and array.text("axis") == "T" else None)
        if (chosen or role) not in ("latitude", "longitude"):
            return chosen or role
        if _LENGTH.fullmatch(units):
            return "projected"
        if role in ("projected", "rotated latitude", "rotated longitude"):
            return role
        is_rotated = len(array.dimensions) == 1 and re.search(r"\brotated", array.text("long_name"), re.I)
        return f"rotated {chosen or role}" if is_rotated else chosen or role


def is_attached(coordinate: NamedArray, variable: NamedArray) -> bool:
    """Return whether a variable names the coordinate as one of its dimensions, or in its attribute `coordinates`."""
    return coordinate.name in variable.dimensions or coordinate.base_name in variable.text("coordinates").split()


def is_vertical(array: NamedArray) -> bool:
    """Return whether an axis is named or marked as a height, a depth or a pressure."""
    if folded(array.base_name) in ("depth", "height", "altitude", "lev", "level", "plev", "z"):
        return True
    return "positive" in array.attributes or array.text("axis") == "Z" or bool(_PRESSURE.fullmatch(array.text("units")))


def has_usual_name(array: NamedArray, role: str) -> bool:
    return _BY_NAME.get(folded(array.base_name)) == role
