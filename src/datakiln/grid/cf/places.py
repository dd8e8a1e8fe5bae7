"""Which arrays place a variable on the Earth, and the grid that they form."""

import math
import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from datakiln.core.errors import DataError
from datakiln.grid.cf import geometry
from datakiln.grid.cf.roles import Roles, has_usual_name, is_attached, is_vertical, nearness
from datakiln.grid.cf.values import coordinate_values
from datakiln.grid.format import check_size
from datakiln.grid.formats.stored import ArrayCollection, NamedArray, Region, arranged
from datakiln.grid.grid import Floats, Grid

NO_DIMENSIONS = ("no latitude", "no longitude")
"""What stands for a map's dimension where a variable lacks it, as a series does. It has length 1."""

_ROTATED = "rotated_latitude_longitude"
_POLE = ("grid_north_pole_latitude", "grid_north_pole_longitude", "north_pole_grid_longitude")
_ADD_COORDINATES = "Add each cell's latitude and longitude, as with `cdo setgridtype,curvilinear IN OUT`"
_AXIS_WORD = re.compile(r"(?:^|(?<=_))(?:(?P<x>x|grid_eastward)|y|grid_northward)_(?!coordinate|angular|length)")
_NAMES_OF_X = ("x", "xc", "i", "rlon")


@dataclass(frozen=True)
class PlaceCoordinates:
    """The names of the arrays that hold a variable's latitudes and longitudes."""

    latitude: str
    longitude: str
    dimensions: tuple[str, ...]
    """Those of both arrays. A map lies along the last two."""
    are_separate_axes: bool
    """Whether each runs along a dimension of its own, or is a single value."""
    pole: tuple[float, ...] = ()
    """If the two are the axes of a rotated grid and not true degrees: its pole, as `geometry.unrotated` takes it."""

    @classmethod
    def of(cls, latitude: NamedArray, longitude: NamedArray, pole: tuple[float, ...] = ()) -> Self:
        """Return the coordinates that two arrays give."""
        dimensions = tuple(dict.fromkeys((*latitude.dimensions, *longitude.dimensions)))
        counts = len(latitude.dimensions), len(longitude.dimensions)
        return cls(latitude.name, longitude.name, dimensions, max(counts) <= 1 and sum(counts) == len(dimensions), pole)

    def map_dimensions(self, file: ArrayCollection) -> tuple[str, str]:
        """Return the dimensions of a stored map's rows and columns."""
        if not self.are_separate_axes:
            return self.dimensions[-2], self.dimensions[-1]
        rows, columns = file.arrays[self.latitude].dimensions, file.arrays[self.longitude].dimensions
        return (*rows, NO_DIMENSIONS[0])[0], (*columns, NO_DIMENSIONS[1])[0]

    def centres(self, file: ArrayCollection, record: slice = slice(0, 1)) -> tuple[Floats, Floats]:
        """Return the true latitude and longitude of each cell, as (rows, columns)."""
        region, order = dict.fromkeys(self.dimensions[:-2], record), self.map_dimensions(file)
        arrays = file.arrays[self.latitude], file.arrays[self.longitude]
        north, east = (arranged(degrees_of(array, region), array.dimensions, order) for array in arrays)
        if self.pole:
            return geometry.unrotated(north.ravel(), east.ravel(), self.pole)
        north, east = np.broadcast_arrays(north, east)
        return north, east

    def stated_corners(self, file: ArrayCollection) -> geometry.Corners | None:
        """Return the corners that the bounds of two-dimensional coordinates give, if they have any."""
        names, order = (self.latitude, self.longitude), self.map_dimensions(file)
        north, east = (_stated_bounds(file, file.arrays[name], order, 4) for name in names)
        return None if north is None or east is None else (north, east)


def degrees_of(array: NamedArray, region: Region | None = None, like: NamedArray | None = None) -> Floats:
    """Return a coordinate in degrees, as float64 with NaN for missing. Bounds are in the units of the array `like`."""
    values = coordinate_values(array, region).astype(np.float64)
    return np.degrees(values) if (like or array).text("units").lower() in ("rad", "radian", "radians") else values


def find_places(roles: Roles, variable: NamedArray, dimensions: set[str]) -> PlaceCoordinates | None:
    """Return what places a variable, among the arrays that have no other than the given `dimensions`."""

    def best(role: str) -> NamedArray | None:
        fitting = [array for array in roles.holders(role) if set(array.dimensions) <= dimensions and not array.is_text]
        return max(fitting, key=lambda array: _merit(array, role, variable), default=None)

    latitude, longitude = best("latitude"), best("longitude")
    places = PlaceCoordinates.of(latitude, longitude) if latitude and longitude else None
    if places and not places.are_separate_axes:
        return places
    rotated = best("rotated latitude"), best("rotated longitude")
    if (rotated[0] or variable.text("grid_mapping")) and (pole := _pole(roles, variable)):
        # Under a moved pole, no axis can hold true latitudes, whatever it is called.
        y, x = rotated[0] or latitude, rotated[1] or longitude
        return PlaceCoordinates.of(y, x, pole) if y and x else None
    # A single latitude beside rotated or projected axes is that of the projection's origin.
    return None if places and not places.dimensions and (rotated[0] or best("projected")) else places


def grid_of(roles: Roles, places: PlaceCoordinates) -> tuple[Grid, geometry.MapOrder] | None:
    """Return the grid of these coordinates, or None if they form none, as along a ship's track."""
    file, names = roles.collection, (places.latitude, places.longitude)
    is_empty = not all(roles.sizes[name] for name in places.dimensions)
    if not places.are_separate_axes and (len(places.dimensions) < 2 or is_empty or file.attribute("featureType")):
        return None
    shape = [roles.sizes.get(name, 1) for name in places.map_dimensions(file)]
    if places.are_separate_axes and not places.pole:
        check_size(shape[0], shape[1], 1, 1)
        axes = [file.arrays[name] for name in names]
        bounds = [_stated_bounds(file, axis, axis.dimensions, 2) for axis in axes]
        return geometry.grid_along([degrees_of(axis).ravel() for axis in axes], names, bounds)
    geometry.check_cells(*shape)
    centres = places.centres(file)
    # Some models repeat their coordinates with every record. Only if these stay the same do they form one grid.
    if places.dimensions[:-2] and not np.array_equal(centres, places.centres(file, slice(-1, None)), equal_nan=True):
        return None
    return geometry.grid_of(*centres, names, lambda: places.stated_corners(file))


def x_axis(roles: Roles, dimensions: tuple[str, str]) -> tuple[int, bool]:
    """Return whether a curvilinear map's x runs along its axis 0 or 1, and whether it falls along that."""
    axes = [roles.axis(name) for name in dimensions]
    marks = axes[0] and (axes[0].text("axis") == "X" or re.search("_x_|longitude", axes[0].text("standard_name")))
    position = 0 if marks or dimensions[0].lower() in _NAMES_OF_X else 1
    if (axis := axes[position]) is None or axis.is_text:
        return position, False
    return position, bool(np.median(np.diff(coordinate_values(axis))) < 0)


def vector_components(variables: list[NamedArray]) -> dict[str, geometry.Component]:
    """Return the axis and the name of the pair, for each variable that is a component along the axes of its grid."""
    components: dict[str, geometry.Component] = {}
    for variable in variables:
        if word := _AXIS_WORD.search(name := variable.text("standard_name")):
            components[variable.name] = "x" if word["x"] else "y", _AXIS_WORD.sub("", name)
        elif variable.text("GRIB_uvRelativeToGrid") == "1":
            component = geometry.component_in(variable.text("long_name"))
            components |= {variable.name: component} if component else {}
    pairs = {}
    for name, (axis, meaning) in components.items():
        # `u10` and `u100` may mean the same. So names tell the pairs apart, unless the file holds just one.
        alike = sorted((other_axis, other) for other, (other_axis, same) in components.items() if same == meaning)
        label = alike[0][1] if [other_axis for other_axis, _ in alike] == ["x", "y"] else name
        pairs[name] = axis, f"{meaning}, {re.sub('[uvxy]|zo|me', '', label.lower())}"
    return pairs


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


def _pole(roles: Roles, variable: NamedArray) -> tuple[float, ...]:
    """Return the pole of the variable's grid mapping, or else of the file's only one, if that moves the pole."""
    named = roles.collection.referred_to(variable.text("grid_mapping").partition(":")[0], variable)
    rotations = [
        array
        for array in ([named] if named else roles.arrays.values())
        if array.text("grid_mapping_name") == _ROTATED and set(_POLE[:2]) <= set(array.attributes)
    ]
    if len(rotations) != 1:
        return ()
    return tuple(float(np.ravel(rotations[0].attributes.get(name, 0))[0]) for name in _POLE)


def _stated_bounds(
    file: ArrayCollection, array: NamedArray, dimensions: tuple[str, ...], vertices: int
) -> Floats | None:
    """Return a coordinate's bounds, along `dimensions` and then the vertices, if it has any of that shape."""
    if (bounds := file.referred_to(array.text("bounds"), array)) is None or bounds.is_text:
        return None
    extra = [name for name in bounds.dimensions if name not in array.dimensions and bounds.sizes[name] == vertices]
    if len(extra) != 1 or not set(dimensions) <= set(bounds.dimensions):
        return None
    order = (*dimensions, extra[0])
    region = {name: slice(0, 1) for name in bounds.dimensions if name not in order}
    return arranged(degrees_of(bounds, region, like=array), bounds.dimensions, order)


def _merit(array: NamedArray, role: str, variable: NamedArray) -> tuple[int, ...]:
    """Return a key by which the likeliest of several arrays in one role sorts last."""
    return (
        math.prod(array.shape) > 1,
        array.name in variable.dimensions,
        nearness(array, variable),
        is_attached(array, variable),
        array.text("standard_name") == role,
        has_usual_name(array, role),
    )
