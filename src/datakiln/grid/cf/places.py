"""Which arrays place a variable on the Earth, and the grid that they form."""

import json
import math
import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np

from datakiln.core.errors import DataError
from datakiln.grid.cf import geometry
from datakiln.grid.cf.roles import Roles, has_usual_name, is_attached, is_vertical, nearness
from datakiln.grid.cf.values import coordinate_values
from datakiln.grid.field import Component
from datakiln.grid.format import check_size
from datakiln.grid.formats.stored import ArrayCollection, NamedArray, Region, arranged
from datakiln.grid.grid import Floats, Grid, unit_vectors
from datakiln.grid.projection import Projection, crs_text, is_in_degrees, metres_in_unit
from datakiln.grid.units import conversion

_MARKS = ("grid_mapping_name", "crs_wkt", "spatial_ref")
_AXIS_NAMES = {
    "y": re.compile(r"r?y(c|grid|_?coord\w*)?|northing|rlat"),
    "x": re.compile(r"r?x(c|grid|_?coord\w*)?|easting|rlon"),
}

NO_DIMENSIONS = ("no latitude", "no longitude")
"""What stands for a map's dimension where a variable lacks it, as a series does. It has length 1."""

_ADD_COORDINATES = "Download it with its grid mapping, or with two-dimensional latitudes and longitudes"
_EARTH_WORD = re.compile(r"(?:^|(?<=_))(?:(?P<x>eastward)|northward)_")
_AXIS_WORD = re.compile(r"(?:^|(?<=_))(?:(?P<x>x|grid_eastward)|y|grid_northward)_(?!coordinate|angular|length)")
ROUNDED_DEGREES = 0.01
"""Some files give their cells' latitudes and longitudes to two decimals."""
NAMES_OF_X = ("x", "xc", "i", "rlon")


@dataclass(frozen=True)
class GridMapping:
    """A projection, and the arrays that hold its axes if the file has them."""

    crs: str
    axes: tuple[NamedArray, NamedArray] | None
    """The y and the x."""
    scale: float = 1
    """What brings the axes to the projection's unit."""


@dataclass(frozen=True)
class PlaceCoordinates:
    """The names of the arrays that hold a variable's latitudes and longitudes."""

    latitude: str
    longitude: str
    dimensions: tuple[str, ...]
    """Those of both arrays. A map lies along the last two."""
    are_separate_axes: bool
    """Whether each runs along a dimension of its own, or is a single value."""
    crs: str | None = None
    """The projection that the grid is said to be on.

    With separate axes, the two arrays are its y and x, and no degrees.
    """
    scale: float = 1
    """What brings those to the projection's unit."""

    @classmethod
    def of(cls, latitude: NamedArray, longitude: NamedArray, crs: str | None = None, scale: float = 1) -> Self:
        """Return the coordinates that two arrays give."""
        dimensions = tuple(dict.fromkeys((*latitude.dimensions, *longitude.dimensions)))
        counts = len(latitude.dimensions), len(longitude.dimensions)
        return cls(
            latitude.name, longitude.name, dimensions, max(counts) <= 1 and sum(counts) == len(dimensions), crs, scale
        )

    def projection(self, file: ArrayCollection) -> Projection | None:
        """Return the axes of the projection, if the arrays are those."""
        if not (self.crs and self.are_separate_axes):
            return None
        y, x = (
            self.scale * coordinate_values(file.arrays[name]).astype(np.float64)
            for name in (self.latitude, self.longitude)
        )
        return Projection(self.crs, tuple(y.tolist()), tuple(x.tolist()))

    def map_dimensions(self, file: ArrayCollection) -> tuple[str, str]:
        """Return the dimensions of a stored map's rows and columns."""
        if not self.are_separate_axes:
            return (NO_DIMENSIONS[0], *self.dimensions)[-2], self.dimensions[-1]
        rows, columns = file.arrays[self.latitude].dimensions, file.arrays[self.longitude].dimensions
        return (*rows, NO_DIMENSIONS[0])[0], (*columns, NO_DIMENSIONS[1])[0]

    def centres(self, file: ArrayCollection, record: slice = slice(0, 1)) -> tuple[Floats, Floats]:
        """Return the true latitude and longitude of each cell, as (rows, columns)."""
        if projection := self.projection(file):
            return projection.centres
        region, order = dict.fromkeys(self.dimensions[:-2], record), self.map_dimensions(file)
        arrays = file.arrays[self.latitude], file.arrays[self.longitude]
        north, east = (arranged(degrees_of(array, region), array.dimensions, order) for array in arrays)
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
    is_curvilinear = bool(places and not places.are_separate_axes)
    try:
        mapping = grid_mapping_of(roles, variable, dimensions)
    except DataError:
        if is_curvilinear:
            return places
        raise
    on_axes = PlaceCoordinates.of(*mapping.axes, mapping.crs, mapping.scale) if mapping and mapping.axes else None
    on_axes = on_axes if on_axes and on_axes.are_separate_axes else None
    if places and is_curvilinear:
        # Where the two disagree, the mapping most often lacks the Earth's radius, or its axes a false origin.
        return (
            on_axes
            if on_axes and _agree(roles.collection, on_axes, places)
            else replace(places, crs=mapping.crs if mapping else None)
        )
    # A single latitude beside rotated or projected axes is that of the projection's origin.
    is_origin = places and not places.dimensions and (best("rotated latitude") or best("projected"))
    return on_axes or (None if is_origin else places)


def grid_of(roles: Roles, places: PlaceCoordinates) -> tuple[Grid, geometry.MapOrder] | None:
    """Return the grid of these coordinates, or None if they form none, as along a ship's track."""
    file, names = roles.collection, (places.latitude, places.longitude)
    is_empty = not all(roles.sizes[name] for name in places.dimensions)
    # CF's feature types are all of scattered points, but THREDDS also gives one to the grids that it serves.
    is_scattered = file.attribute("featureType").lower() not in ("", "grid", "curvilinear")
    if not places.are_separate_axes and (is_empty or is_scattered):
        return None
    shape = [roles.sizes.get(name, 1) for name in places.map_dimensions(file)]
    if places.are_separate_axes and not places.crs:
        check_size(shape[0], shape[1], 1, 1)
        axes = [file.arrays[name] for name in names]
        bounds = [_stated_bounds(file, axis, axis.dimensions, 2) for axis in axes]
        return geometry.grid_along([degrees_of(axis).ravel() for axis in axes], names, bounds)
    if len(places.dimensions) < 2 and not _is_mesh(roles, places):
        return None
    geometry.check_cells(*shape)
    stated = places.projection(file)
    projection = stated and Projection.along(stated.crs, np.array(stated.y), np.array(stated.x))
    if projection and (grid := geometry.grid_on(projection)):
        return grid, geometry.AS_STORED
    centres = places.centres(file)
    if len(places.dimensions) < 2:
        return geometry.curvilinear_grid(*centres, names), geometry.AS_STORED
    # Some models repeat their coordinates with every record. Only if these stay the same do they form one grid.
    if places.dimensions[:-2] and not np.array_equal(centres, places.centres(file, slice(-1, None)), equal_nan=True):
        return None
    return geometry.grid_of(*centres, names, lambda: places.stated_corners(file), places.crs)


def _agree(file: ArrayCollection, on_axes: PlaceCoordinates, listed: PlaceCoordinates) -> bool:
    """Return whether a projection puts the corner cells within a tenth of a cell of their stated places."""
    projection = on_axes.projection(file)
    if (
        projection is None
        or set(on_axes.dimensions) != set(listed.dimensions)
        or min(len(projection.y), len(projection.x)) < 2
    ):
        return False
    y, x = np.array(projection.y), np.array(projection.x)
    region = {name: slice(None, None, len(axis) - 1) for name, axis in zip(on_axes.dimensions, (y, x), strict=True)}
    arrays = file.arrays[listed.latitude], file.arrays[listed.longitude]
    own = unit_vectors(*(arranged(degrees_of(array, region), array.dimensions, on_axes.dimensions) for array in arrays))
    with np.errstate(invalid="ignore"):
        corners, beside = (
            unit_vectors(*projection.places(y[[0, -1], None], x[columns])) for columns in ([0, -1], [1, -2])
        )
    tolerance = np.maximum(np.linalg.norm(beside - corners, axis=-1) / 10, np.radians(ROUNDED_DEGREES))
    return bool((np.linalg.norm(own - corners, axis=-1) <= tolerance).all())


def _is_mesh(roles: Roles, places: PlaceCoordinates) -> bool:
    """Return whether places along one dimension are said to be a model's cells, and so are no stations."""
    file, latitude = roles.collection, roles.arrays[places.latitude]
    bounds = file.referred_to(latitude.text("bounds"), latitude)
    along = [array for array in roles.arrays.values() if places.dimensions[0] in array.dimensions]
    is_marked = any(
        array.text("CDI_grid_type") or array.text("mesh") or "reduced" in array.text("GRIB_gridType") for array in along
    )
    return roles.sizes[places.dimensions[0]] > 4 and (is_marked or bool(bounds and bounds.shape[-1] > 2))


def x_axis(roles: Roles, dimensions: tuple[str, str]) -> tuple[int, bool]:
    """Return whether a curvilinear map's x runs along its axis 0 or 1, and whether it falls along that."""
    axes = [roles.axis(name) for name in dimensions]
    marks = axes[0] and (axes[0].text("axis") == "X" or re.search("_x_|longitude", axes[0].text("standard_name")))
    position = 0 if marks or dimensions[0].lower() in NAMES_OF_X else 1
    if (axis := axes[position]) is None or axis.is_text:
        return position, False
    return position, bool(np.median(np.diff(coordinate_values(axis))) < 0)


def vector_components(variables: list[NamedArray]) -> dict[str, Component]:
    """Return what each variable that is a component of a horizontal vector is."""
    components: dict[str, Component] = {}
    for variable in variables:
        name = variable.text("standard_name")
        if word := _AXIS_WORD.search(name) or _EARTH_WORD.search(name):
            components[variable.name] = Component(
                "x" if word["x"] else "y", word.re.sub("", name), word.re is _AXIS_WORD
            )
        elif component := geometry.component_in(variable.text("long_name")):
            components[variable.name] = component._replace(is_along_grid=variable.text("GRIB_uvRelativeToGrid") == "1")
    pairs = {}
    for name, own in components.items():
        # `u10` and `u100` may mean the same. So names tell the pairs apart, unless the file holds just one.
        alike = sorted((other.axis, label) for label, other in components.items() if other[1:] == own[1:])
        label = alike[0][1] if [axis for axis, _ in alike] == ["x", "y"] else name
        pairs[name] = own._replace(pair=f"{own.pair}, {re.sub('east|north|[uvxy]|zo|me', '', label.lower())}")
    return pairs


def unplaced_error(roles: Roles, variable: NamedArray, dimensions: list[str]) -> DataError:
    """Return the error for a variable that looks like a map along `dimensions`, and that nothing places."""
    kinds = {roles.role_of.get(name) or "" for name in dimensions}
    subject = f"`{variable.name}` lies along {' and '.join(f'`{name}`' for name in dimensions[-2:])}"
    if "projected" in kinds:
        return DataError(
            f"{subject}, which are the axes of a map projection, and no grid mapping says which.\n{_ADD_COORDINATES}."
        )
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
