"""What each array of a file is for: a coordinate in some role, a companion of one, or a variable."""

import re
from collections.abc import Mapping

from datakiln.core.errors import DataError, did_you_mean
from datakiln.grid.formats.stored import ArrayCollection, NamedArray, without_group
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
_VERTICAL = ("depth", "height", "altitude", "sea_water_pressure", "sea_water_pressure_due_to_sea_water")
_BOUNDS_NAME = re.compile(r".*_(bnds?|bounds?|vertices)|(bounds|vertices)_.*", re.I)
_TIME_PARTS = ("time", "reference time", "lead time", "year", "month", "day", "hour", "day of year")


class Roles:
    """The coordinates of a file, by role. The setting `coordinates` wins, then `standard_name`, units and the name."""

    def __init__(self, collection: ArrayCollection, chosen: Mapping[str, str]) -> None:
        self.collection, self.arrays = collection, collection.arrays
        self.sizes = {name: size for array in self.arrays.values() for name, size in array.sizes.items()}
        self.chosen = {role: self._find_chosen(role, name) for role, name in chosen.items()}
        """The name of the array or dimension that the setting `coordinates` gives for each role."""
        companions = {name for name, array in self.arrays.items() if self._looks_like_bounds(array)}
        companions |= {name for name, array in self.arrays.items() if array.text("cf_role").endswith("_connectivity")}
        self._attached = set(collection.attribute("coordinates").split())
        for array in self.arrays.values():
            companions.update(self.referred_to(array, "bounds", "climatology", "edges"))
            self._attached.update(self.referred_to(array, "coordinates"))
        self.role_of = {name: self._role(array) for name, array in self.arrays.items() if name not in companions}
        self._holders: dict[str | None, list[NamedArray]] = {}
        for name, role in self.role_of.items():
            self._holders.setdefault(role, []).append(self.arrays[name])

    def referred_to(self, array: NamedArray, *attributes: str) -> list[str]:
        """Return the names of the arrays that these attributes of an array list."""
        words = (word for attribute in attributes for word in array.text(attribute).split())
        found = (self.collection.referred_to(word, array) for word in words)
        return [other.name for other in found if other]

    def holders(self, role: str) -> list[NamedArray]:
        """Return the arrays that have a role; only the chosen one, if the setting `coordinates` names one."""
        holders = self._holders.get(role, [])
        return [array for array in holders if array.name == self.chosen.get(role)] or holders

    def variables(self) -> list[NamedArray]:
        """Return the arrays that hold data, as opposed to saying where and when it is."""
        return [array for name, array in self.arrays.items() if name in self.role_of and self._holds_data(array)]

    def labels(self) -> list[NamedArray]:
        """Return the coordinates that are neither place nor time, such as a depth or a ship's name."""
        return [array for array in self._holders.get(None, []) if array.name in self._attached or _is_axis(array)]

    def depths(self) -> list[NamedArray]:
        """Return the arrays that say how deep or high values lie. A pressure is one only if it is a coordinate."""
        labels = self.labels()
        return [
            array
            for array in self._holders.get(None, [])
            if not array.is_text and (_is_marked_vertical(array) or (array in labels and is_vertical(array)))
        ]

    def axis(self, dimension: str) -> NamedArray | None:
        """Return the array that labels the positions along a dimension, if there is one."""
        arrays = (array for array in self.arrays.values() if array.dimensions == (dimension,))
        return next(filter(_is_axis, arrays), None)

    def dimension_role(self, dimension: str) -> str | None:
        """Return the role that the name of a dimension suggests, or that the setting `coordinates` gives it."""
        chosen = (role for role, name in self.chosen.items() if name == dimension)
        return next(chosen, _BY_NAME.get(folded(dimension)))

    def _holds_data(self, array: NamedArray) -> bool:
        if array.name in self._attached or array.name in self.sizes or _is_axis(array) or not array.dimensions:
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
        is_axis = _is_axis(array)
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
    named = map(without_group, variable.text("coordinates").split())
    return coordinate.name in variable.dimensions or coordinate.base_name in named


def nearness(coordinate: NamedArray, variable: NamedArray) -> int:
    """Return a number that is highest for a coordinate in the variable's group, and lowest outside those above it."""
    is_above = f"{variable.group}/".startswith(f"{coordinate.group.rstrip('/')}/")
    return len(coordinate.group) if is_above else 0


def is_vertical(array: NamedArray) -> bool:
    """Return whether an axis is named or marked as a height, a depth or a pressure, or has a pressure's units."""
    is_named = folded(array.base_name) in ("height", "altitude", "lev", "level", "plev")
    is_marked = "positive" in array.attributes or _is_marked_vertical(array)
    return is_named or is_marked or bool(_PRESSURE.fullmatch(array.text("units")))


def has_usual_name(array: NamedArray, role: str) -> bool:
    """Return whether an array is named as those in a role usually are."""
    return _BY_NAME.get(folded(array.base_name)) == role


def _is_marked_vertical(array: NamedArray) -> bool:
    if array.text("axis") == "Z" or array.text("standard_name") in _VERTICAL:
        return True
    # CMIP gives fluxes the attribute `positive` as well.
    is_flux = bool(array.text("units")) and not any(
        unit.fullmatch(array.text("units")) for unit in (_LENGTH, _PRESSURE)
    )
    return folded(array.base_name) in ("depth", "z", "pres") or ("positive" in array.attributes and not is_flux)


def _is_axis(array: NamedArray) -> bool:
    return len(array.dimensions) == 1 and without_group(array.dimensions[0]) == array.base_name
