"""The grid that a pair of coordinates forms, and how a stored map is laid on it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from datakiln.core.errors import DataError
from datakiln.grid.align.axes import SNAP
from datakiln.grid.format import check_size
from datakiln.grid.formats.stored import NamedArray, arranged
from datakiln.grid.cf.places import curvilinear
from datakiln.grid.cf.place_coordinate import PlaceCoordinates, degrees_of
from datakiln.grid.cf.place_curvilinear import Corners, Degrees
from datakiln.grid.cf.place_rectilinear import SortedAxis, sorted_axis
from datakiln.grid.cf.roles import Roles
from datakiln.grid.sources.contents import CurvilinearGrid, RectilinearGrid

MAX_CURVILINEAR_CELLS = 50_000_000
"""A global ocean model at a twelfth of a degree has 16 million."""


@dataclass(frozen=True, eq=False)
class MapLayout:
    """How the maps of some variables are stored."""

    grid: RectilinearGrid | CurvilinearGrid | None = None
    dimensions: tuple[str, str] = ("no latitude", "no longitude")
    """Those of a map's rows and columns. Along one that a variable lacks, the map has length 1."""
    axes: tuple[SortedAxis, SortedAxis] | None = None
    """The latitudes and the longitudes of a rectilinear grid."""
    corners: Callable[[], Corners] | None = None
    """Works out the cells of a curvilinear grid."""


SERIES = MapLayout()
"""The layout of a series, whose records are single values without a place."""


def map_layout(roles: Roles, places: PlaceCoordinates) -> MapLayout | None:
    """Return the layout of maps with these coordinates, or None if they form no grid, as along a ship's track."""
    if places.are_separate_axes:
        rows, columns = (
            (*array.dimensions, absent)[0]
            for array, absent in zip((places.latitude, places.longitude), SERIES.dimensions, strict=True)
        )
        check_size(roles.sizes.get(rows, 1), roles.sizes.get(columns, 1), 1, 1)
        if places.rotation:
            return _rotated(roles, places, places.rotation, (rows, columns))
        latitude, longitude = _axis(roles, "latitude", places.latitude), _axis(roles, "longitude", places.longitude)
        return _rectilinear(latitude, longitude, (rows, columns))
    is_empty = not all(roles.sizes[name] for name in places.dimensions)
    if len(places.dimensions) < 2 or is_empty or roles.collection.attribute("featureType"):
        return None
    *others, rows, columns = places.dimensions
    _check_cells(roles.sizes[rows], roles.sizes[columns])

    def centres(position: slice) -> tuple[Degrees, Degrees]:
        region = dict.fromkeys(others, position)
        pair = (
            arranged(degrees_of(a, region), a.dimensions, (rows, columns)) for a in (places.latitude, places.longitude)
        )
        north, east = np.broadcast_arrays(*pair)
        return north, east

    # Some models repeat their coordinates with every record. Only if these stay the same do they form one grid.
    first = centres(slice(0, 1))
    if others and not np.array_equal(first, centres(slice(-1, None)), equal_nan=True):
        return None
    return _two_dimensional(roles, places, *first, (rows, columns))


def _axis(roles: Roles, role: str, array: NamedArray) -> SortedAxis:
    centres = degrees_of(array).ravel()
    return sorted_axis(role, array.name, centres, _stated_bounds(roles, array, array.dimensions, 2))


def _stated_bounds(roles: Roles, array: NamedArray, dimensions: tuple[str, ...], vertices: int) -> Degrees | None:
    """Return a coordinate's bounds, along `dimensions` and then the vertices, if it has any of that shape."""
    if (bounds := roles.arrays.get(array.text("bounds"))) is None or bounds.is_text:
        return None
    extra = [name for name in bounds.dimensions if name not in array.dimensions and bounds.sizes[name] == vertices]
    if len(extra) != 1 or not set(dimensions) <= set(bounds.dimensions):
        return None
    order = (*dimensions, extra[0])
    region = {name: slice(0, 1) for name in bounds.dimensions if name not in order}
    return arranged(degrees_of(bounds, region, like=array), bounds.dimensions, order)


def _rectilinear(latitude: SortedAxis, longitude: SortedAxis, dimensions: tuple[str, str]) -> MapLayout:
    grid = RectilinearGrid(latitude.centres, longitude.centres, latitude.bounds, longitude.bounds)
    return MapLayout(grid, dimensions, (latitude, longitude))


def _two_dimensional(
    roles: Roles, places: PlaceCoordinates, latitude: Degrees, longitude: Degrees, dimensions: tuple[str, str]
) -> MapLayout | None:
    """Return a rectilinear layout if each coordinate is constant along one axis, and else a curvilinear one."""

    def stated_corners(order: tuple[str, str]) -> Corners | None:
        north, east = (_stated_bounds(roles, array, order, 4) for array in (places.latitude, places.longitude))
        return None if north is None or east is None else (north, east)

    for north, east, order in ((latitude, longitude, dimensions), (latitude.T, longitude.T, dimensions[::-1])):
        if (np.abs(north - north[:, :1]) < SNAP).all() and (np.abs(east - east[:1]) < SNAP).all():
            edges: list[Degrees | None] = [None, None]
            if corners := stated_corners(order):
                turned = (corners[1][0] - east[0, :, None] + 180) % 360 - 180 + east[0, :, None]
                edges = [np.stack([each.min(-1), each.max(-1)], -1) for each in (corners[0][:, 0], turned)]
            return _rectilinear(
                sorted_axis("latitude", places.latitude.name, north[:, 0], edges[0]),
                sorted_axis("longitude", places.longitude.name, east[0], edges[1]),
                order,
            )
    if min(latitude.shape) < 2:
        return None
    if not ((np.abs(latitude) <= 90) & (np.abs(longitude) <= 720)).any():
        raise DataError(
            f"`{places.latitude.name}` and `{places.longitude.name}` hold no latitudes and longitudes in degrees.\n"
            "Name the variables that do in `coordinates`."
        )
    return MapLayout(
        curvilinear.curvilinear_grid(latitude, longitude),
        dimensions,
        corners=lambda: curvilinear.cell_corners(latitude, longitude, stated_corners(dimensions)),
    )


def _rotated(
    roles: Roles, places: PlaceCoordinates, mapping: NamedArray, dimensions: tuple[str, str]
) -> MapLayout | None:
    """Return the layout of a grid with a moved pole, by the true place of each of its cells."""
    rows, columns = degrees_of(places.latitude).ravel(), degrees_of(places.longitude).ravel()
    _check_cells(len(rows), len(columns))
    pole_latitude, pole_longitude, turn = (
        float(np.ravel(mapping.attributes.get(name, 0))[0])
        for name in ("grid_north_pole_latitude", "grid_north_pole_longitude", "north_pole_grid_longitude")
    )
    centres = curvilinear.unrotated(rows[:, None], columns - turn, pole_latitude, pole_longitude)
    return _two_dimensional(roles, places, *centres, dimensions)


def _check_cells(*shape: int) -> None:
    if math.prod(shape) > MAX_CURVILINEAR_CELLS:
        raise DataError(
            f"its curvilinear grid of {shape[0]:,} x {shape[1]:,} cells is past the limit of "
            f"{MAX_CURVILINEAR_CELLS:,}.\nCut out a region, as with `cdo selindexbox`."
        )
