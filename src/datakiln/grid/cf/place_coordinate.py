"""Which arrays place a variable on the Earth."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.formats.stored import NamedArray, Region
from datakiln.grid.cf.packing import coordinate_values
from datakiln.grid.cf.roles import Roles, has_usual_name, is_attached, is_vertical

_ROTATED = "rotated_latitude_longitude"
_ADD_COORDINATES = "Add each cell's latitude and longitude, as with `cdo setgridtype,curvilinear IN OUT`"


@dataclass(frozen=True)
class PlaceCoordinates:
    """The arrays that hold a variable's latitudes and longitudes."""

    latitude: NamedArray
    longitude: NamedArray
    rotation: NamedArray | None = None
    """The grid mapping that states the pole, if the two are the axes of a rotated grid and not true degrees."""

    @property
    def dimensions(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.latitude.dimensions, *self.longitude.dimensions)))

    @property
    def are_separate_axes(self) -> bool:
        """Whether each runs along a dimension of its own, or is a single value."""
        counts = len(self.latitude.dimensions), len(self.longitude.dimensions)
        return max(counts) <= 1 and sum(counts) == len(self.dimensions)


def degrees_of(array: NamedArray, region: Region | None = None, like: NamedArray | None = None) -> NDArray[Any]:
    """Return a coordinate in degrees, as float64 with NaN for missing. Bounds are in the units of the array `like`."""
    values = coordinate_values(array, region).astype(np.float64)
    return np.degrees(values) if (like or array).text("units").lower() in ("rad", "radian", "radians") else values


def find_places(roles: Roles, variable: NamedArray, dimensions: set[str]) -> PlaceCoordinates | None:
    """Return what places a variable, among the arrays that have no other than the given `dimensions`."""

    def best(role: str) -> NamedArray | None:
        fitting = [each for each in roles.holders(role) if set(each.dimensions) <= dimensions and not each.is_text]
        return max(fitting, key=lambda array: _merit(array, role, variable), default=None)

    latitude, longitude = best("latitude"), best("longitude")
    places = PlaceCoordinates(latitude, longitude) if latitude and longitude else None
    if places and not places.are_separate_axes:
        return places
    rotation = _rotation(roles, variable)
    rotated = best("rotated latitude"), best("rotated longitude")
    if rotation and (rotated[0] or variable.text("grid_mapping")):
        # Under a moved pole, no axis can hold true latitudes, whatever it is called.
        y, x = rotated[0] or latitude, rotated[1] or longitude
        return PlaceCoordinates(y, x, rotation) if y and x else None
    # A single latitude beside rotated or projected axes is that of the projection's origin.
    return None if places and not places.dimensions and (rotated[0] or best("projected")) else places


def unplaced_error(roles: Roles, variable: NamedArray, dimensions: list[str]) -> DataError:
    """Return the error for a variable that looks like a map along `dimensions`, and that nothing places."""
    kinds = {roles.role_of.get(name) or "" for name in dimensions}
    subject = f"`{variable.name}` lies along {' and '.join(f'`{name}`' for name in dimensions[-2:])}"
    if "projected" in kinds:
        return DataError(f"{subject}, which are the axes of a map projection, not degrees.\n{_ADD_COORDINATES}.")
    if any(kind.startswith("rotated") for kind in kinds):
        return DataError(
            f"{subject}, which are rotated, and no grid mapping says where their pole is.\n"
            "Download it with its `rotated_pole` variable, or with two-dimensional latitudes and longitudes."
        )
    y, x = (_likely_coordinate(roles, variable, dimensions, role) for role in ("latitude", "longitude"))
    if y and x and y != x:
        return DataError(
            f"{subject}, and nothing marks its latitudes and longitudes.\n"
            f"If `{y}` and `{x}` hold them, in degrees, set `coordinates: {{latitude: {y}, longitude: {x}}}`."
        )
    if lone := kinds & {"latitude", "longitude"}:
        return DataError(
            f"{subject}, so it has {min(lone)}s alone, and is no map.\n"
            "Leave it out, or download the whole field instead of a section or a mean."
        )
    return DataError(
        f"{subject}, and the file holds no latitudes and longitudes for them.\n"
        "Add them from the product's grid file, as with `cdo setgrid,GRID_FILE IN OUT`."
    )


def _likely_coordinate(roles: Roles, variable: NamedArray, dimensions: list[str], role: str) -> str | None:
    """Return the array that a user might name as the latitude or the longitude: by its name, or else by its axis."""
    word, letter, position = ("lat", "Y", -2) if role == "latitude" else ("lon", "X", -1)
    possible = [
        array
        for array in roles.arrays.values()
        if array.dimensions and set(array.dimensions) <= set(dimensions) and array is not variable
        if not array.is_text and not is_vertical(array) and roles.role_of.get(array.name) in (None, role)
    ]
    named = [array for array in possible if roles.role_of.get(array.name) or word in array.name.lower()]
    marked = [array for array in possible if letter in (array.name.upper(), array.text("axis"))]
    along = [array for array in possible if array.dimensions == (dimensions[position],)]
    return next((array.name for array in (*named, *marked, *along)), None)


def _rotation(roles: Roles, variable: NamedArray) -> NamedArray | None:
    """Return the variable's grid mapping, or else the file's only one, if it moves the pole."""
    named = roles.arrays.get(variable.text("grid_mapping").partition(":")[0])
    mappings = [named] if named else list(roles.arrays.values())
    rotations = [
        array
        for array in mappings
        if array.text("grid_mapping_name") == _ROTATED
        and {"grid_north_pole_latitude", "grid_north_pole_longitude"} <= set(array.attributes)
    ]
    return rotations[0] if len(rotations) == 1 else None


def _merit(array: NamedArray, role: str, variable: NamedArray) -> tuple[bool, ...]:
    """Return a key by which the likeliest of several arrays in one role sorts last."""
    return (
        math.prod(array.shape) > 1,
        array.name in variable.dimensions,
        is_attached(array, variable),
        array.text("standard_name") == role,
        has_usual_name(array, role),
    )
