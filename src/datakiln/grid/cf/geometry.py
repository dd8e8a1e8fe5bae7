"""From a file's latitudes and longitudes to its `Grid`, and to the corners and axes of its cells. All is in degrees."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.field import Component, Field, StoredMap
from datakiln.grid.grid import SNAP, Floats, Grid, angles_from_east, places_of, unit_vectors
from datakiln.grid.projection import Projection

MAX_CURVILINEAR_CELLS = 50_000_000
"""A global ocean model at a twelfth of a degree has 16 million."""

Corners = tuple[Floats, Floats]
"""The latitudes and the longitudes around each cell, each (rows, columns, 4)."""

_MOST_COPIES = 4
"""A halo and a fold repeat a cell so often at most. A place that more cells have is a filler, such as 0, 0."""
_SAME_PLACE = 1e-5
_COMPONENT = re.compile(r"\b(?:(?P<x>u(?=[- ](wind )?comp)|eastward)|v(?=[- ](wind )?comp)|northward)", re.IGNORECASE)

_curvilinear_grids: dict[str, Grid] = {}


@dataclass(frozen=True)
class AxisOrder:
    """The stored positions of an axis's ascending centres: from `first` to `last`, unless they are `listed`."""

    first: int
    last: int
    listed: tuple[int, ...] = ()

    @property
    def index(self) -> slice | list[int]:
        """A slice wherever it can be, which makes a view."""
        if self.listed:
            return list(self.listed)
        step = 1 if self.first <= self.last else -1
        return slice(self.first, None if self.last + step < 0 else self.last + step, step)


@dataclass(frozen=True)
class MapOrder:
    """How a stored map is brought into the order of its grid."""

    axes: tuple[AxisOrder, AxisOrder] | None = None
    """For the latitudes and the longitudes. A curvilinear grid keeps its stored order."""
    repeats: tuple[tuple[int, int], ...] = ()
    """The stored position of each meridian that is left out, with that of the one that it repeats."""
    is_transposed: bool = False

    def applied(self, stored: StoredMap, name: str) -> StoredMap:
        """Return a (rows, columns) map of the variable `name` in the order of its grid, with each meridian once."""
        if self.axes is None:
            return stored
        if self.is_transposed:
            stored = replace(stored, values=stored.values.T, observed=stored.observed.T)
        if self.repeats:
            self._check_repeats(stored, name)
        rows, columns = self.axes[0].index, self.axes[1].index
        return replace(stored, values=stored.values[rows][:, columns], observed=stored.observed[rows][:, columns])

    def _check_repeats(self, stored: StoredMap, name: str) -> None:
        left_out, kept = (list(columns) for columns in zip(*self.repeats, strict=True))
        both = stored.observed[:, left_out] & stored.observed[:, kept]
        one, other = (stored.values[:, columns][both].astype(np.float64) for columns in (left_out, kept))
        # Packing may round one value in two ways.
        rounding = 1e-5 * np.abs(other).max(initial=0) + (stored.scale != 1 and stored.values.dtype.kind != "f")
        if (np.abs(one - other) > rounding).any():
            raise DataError(
                f"`{name}` has a meridian twice, such as 0 and 360, with other values each time.\n"
                "Cut off the one that is wrong, as with `cdo selindexbox` or `ncks -d`."
            )


AS_STORED = MapOrder()


def grid_along(
    centres: Sequence[Floats], names: tuple[str, str], bounds: Sequence[Floats | None]
) -> tuple[Grid, MapOrder]:
    """Return the grid of an axis of latitudes and one of longitudes, in any order. Their bounds are (cell, 2)."""
    as_bytes = [None if values is None else values.tobytes() for values in (*centres, *bounds)]
    return _grid_along(names, *as_bytes)


def grid_of(
    latitude: Floats,
    longitude: Floats,
    names: tuple[str, str],
    stated: Callable[[], Corners | None] | None,
    crs: str | None = None,
) -> tuple[Grid, MapOrder] | None:
    """Return the grid of (rows, columns) centres, of which some may be NaN, or None if they lie along a line.

    It is a plain grid if each coordinate is constant along one axis. `stated` reads the corners that the file has.
    """
    for is_transposed, (north, east) in enumerate([(latitude, longitude), (latitude.T, longitude.T)]):
        if (np.ptp(north, axis=1) < SNAP).all() and (np.ptp(east, axis=0) < SNAP).all():
            bounds: list[Floats | None] = [None, None]
            if corners := stated and stated():
                along_north, along_east = (values.swapaxes(0, is_transposed) for values in corners)
                turned = (along_east[0] - east[0, :, None] + 180) % 360 - 180 + east[0, :, None]
                bounds = [np.stack([ends.min(-1), ends.max(-1)], -1) for ends in (along_north[:, 0], turned)]
            grid, order = grid_along((north[:, 0], east[0]), names, bounds)
            return grid, replace(order, is_transposed=True) if is_transposed else order
    return (curvilinear_grid(latitude, longitude, names, crs), AS_STORED) if min(latitude.shape) > 1 else None


@lru_cache(maxsize=16)
def grid_on(projection: Projection) -> Grid | None:
    """Return the grid along a projection's axes, unless a part of it lies off the Earth, as a satellite's disk does."""
    rim = projection.places(projection.edges[0][[0, -1], None], projection.edges[1][[0, -1]])
    return Grid.projected(projection) if np.isfinite(rim).all() else None


def check_cells(rows: int, columns: int) -> None:
    """Refuse a curvilinear grid that is past the limit."""
    if rows * columns > MAX_CURVILINEAR_CELLS:
        raise DataError(
            f"its curvilinear grid of {rows:,} x {columns:,} cells is past the limit of "
            f"{MAX_CURVILINEAR_CELLS:,}.\nCut out a region, as with `cdo selindexbox`."
        )


def check_latitudes(name: str, latitude: Floats) -> None:
    """Refuse the latitudes of cells or points if they run past a pole. One such value, like -99, marks missing ones."""
    beyond = latitude[(np.abs(latitude) > 90.001) & (np.abs(latitude) <= 360)]
    if beyond.size and np.ptp(beyond) > 0:
        raise _no_degrees_error("latitude", name, latitude[np.abs(latitude) <= 360])


def different_points_error(path: Path, fields: Sequence[Field]) -> DataError:
    """Return the error for fields that are to be read together, and are not at the same points."""
    names = ", ".join(dict.fromkeys(f"`{field.name}`" for field in fields))
    return DataError(
        f"{path}: {names} are not all observed at the same points.\n"
        "Give each a source of its own, with `points: true` only for those that have places."
    )


def cell_corners(latitude: Floats, longitude: Floats, stated: Corners | None) -> Corners:
    """Return the corners of each cell in order around it: the `stated` ones, or else those between the centres.

    They are NaN for a cell that has no place, and for one that repeats another, as in NEMO's halo and northern fold.
    A cell of an unstructured grid has its centre alone.
    """
    placed, distinct = _placed_and_distinct(latitude, longitude)
    centres = np.where(placed[..., None], unit_vectors(latitude, longitude), np.nan)
    if len(latitude) == 1:
        corners = latitude[..., None], longitude[..., None]
    elif stated is None:
        nodes = _between_centres(centres)
        corners = places_of(np.stack([nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1]], axis=2))
    else:
        order = _order_around(centres, unit_vectors(*stated))
        corners = np.take_along_axis(stated[0], order, -1), np.take_along_axis(stated[1], order, -1)
    usable = (distinct & (np.abs(corners[0]) <= 90.001).all(-1) & np.isfinite(corners[1]).all(-1))[..., None]
    return np.where(usable, np.clip(corners[0], -90, 90), np.nan), np.where(usable, corners[1], np.nan)


def angles_along(latitude: Floats, longitude: Floats, axis: int) -> Floats:
    """Return the angle from east to the way in which positions rise along an axis, in radians and anticlockwise."""
    placed, _ = _placed_and_distinct(latitude, longitude)
    centres = np.where(placed[..., None], unit_vectors(latitude, longitude), np.nan)
    steps = np.nan_to_num(np.diff(centres, axis=axis, prepend=np.nan, append=np.nan))
    # The steps to and from a cell add up to its direction. At a border, there is only one of them.
    return angles_from_east(np.delete(steps, 0, axis) + np.delete(steps, -1, axis), latitude, longitude)


def component_in(long_name: str) -> Component | None:
    """Return the axis that a name such as "10 metre U wind component" speaks of, and the name without it."""
    found = _COMPONENT.search(long_name)
    return found and Component(
        "x" if found["x"] else "y", " ".join(re.findall(r"\w+", _COMPONENT.sub("", long_name).lower()))
    )


@lru_cache(maxsize=16)
def _grid_along(names: tuple[str, str], *as_bytes: Any) -> tuple[Grid, MapOrder]:
    """The arrays come as bytes, so that the thousands of files of one product share one result."""
    centres, bounds, orders, repeats = [], [], [], {}
    for role, name, stored_bytes, stated in zip(("latitude", "longitude"), names, as_bytes, as_bytes[2:], strict=False):
        stored = np.frombuffer(stored_bytes)
        _check_axis(role, name, stored)
        order = np.argsort(stored, kind="stable")
        if role == "longitude":
            repeats = _repeated_meridians(stored, order)
            order = order[~np.isin(order, list(repeats))]
        if (close := np.diff(stored[order]) < SNAP / 10).any():
            raise DataError(
                f"`{name}` holds the {role} {stored[order][close.argmax()]:g} twice, so it is no axis of a grid.\n"
                "Correct it, or take each value as an observation at its own place, with `points: true` in `sources`."
            )
        centres.append(stored[order])
        bounds.append(stated and _edges(role, stored[order], np.frombuffer(stated).reshape(-1, 2)[order]))
        is_a_run = (np.abs(np.diff(order)) == 1).all()
        orders.append(AxisOrder(int(order[0]), int(order[-1]), () if is_a_run else tuple(order.tolist())))
    return Grid.of(*centres, *bounds), MapOrder((orders[0], orders[1]), tuple(repeats.items()))


def _check_axis(role: str, name: str, centres: Floats) -> None:
    if not centres.size or not np.isfinite(centres).all():
        raise DataError(
            f"`{name}`, which holds the {role}s, has missing values.\n"
            "Download the file again, or name another variable in `coordinates`."
        )
    if np.abs(centres).max() > (90 + SNAP if role == "latitude" else 720):
        raise _no_degrees_error(role, name, centres)


def _no_degrees_error(role: str, name: str, values: Floats) -> DataError:
    return DataError(
        f"`{name}` runs from {values.min():g} to {values.max():g}, which are no {role}s in degrees.\n"
        "If latitude and longitude are swapped, or other variables hold them, name them in `coordinates`. A "
        "map projection needs the attribute `grid_mapping`."
    )


def _repeated_meridians(centres: Floats, order: NDArray[np.intp]) -> dict[int, int]:
    """Return, for each position whose longitude is a whole turn past another's, the position of that other."""
    ascending = centres[order]
    beyond = np.flatnonzero(ascending >= ascending[0] + 360 - SNAP)
    turned = (ascending[beyond] - ascending[0] + SNAP) % 360 + ascending[0] - SNAP
    first = np.searchsorted(ascending, turned - SNAP)
    same = np.abs(ascending[first] - turned) <= SNAP
    repeats = dict(zip(order[beyond[same]].tolist(), order[first[same]].tolist(), strict=True))
    # A file that was closed for plotting and then relabelled has its first longitude at its end as well.
    if len(centres) > 2 and abs(centres[-1] - centres[0]) < SNAP / 10:
        repeats[len(centres) - 1] = 0
    return repeats


def _edges(role: str, centres: Floats, bounds: Floats) -> Floats | None:
    """Return each cell's lower and upper edge, or None if the stated bounds do not enclose the centres."""
    if role == "longitude":
        turns = np.rint((bounds - centres[:, None]) / 360)
        bounds = np.where(np.abs(bounds - centres[:, None]) > 180, bounds - 360 * turns, bounds)
    else:
        bounds = np.clip(bounds, -90, 90)
    low, high = np.sort(bounds, axis=1).T
    enclose = (low < high) & (low <= centres + SNAP) & (centres - SNAP <= high)
    return np.column_stack([low, high]) if enclose.all() else None


def curvilinear_grid(latitude: Floats, longitude: Floats, names: tuple[str, str], crs: str | None = None) -> Grid:
    """Return the grid of (rows, columns) centres, along the axes of a projection if they lie so.

    One row is unstructured.
    """
    digest = xxhash.xxh3_128_hexdigest(
        np.stack([latitude, longitude]).astype(np.float32).tobytes() + (crs or "").encode()
    )
    if digest not in _curvilinear_grids:
        check_latitudes(names[0], latitude)
        placed, _ = _placed_and_distinct(latitude, longitude)
        if not placed.any():
            raise DataError(
                f"`{names[0]}` and `{names[1]}` hold no latitudes and longitudes in degrees.\n"
                "Name the variables that do in `coordinates`."
            )
        latitude, longitude = (np.where(placed, degrees, np.nan) for degrees in (latitude, longitude))
        projection = Projection.through(crs, latitude, longitude) if crs and placed.all() else None
        _curvilinear_grids[digest] = (projection and grid_on(projection)) or Grid.curvilinear(
            latitude, longitude, digest
        )
    return _curvilinear_grids[digest]


def _placed_and_distinct(latitude: Floats, longitude: Floats) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which cells have a place, and which of those are the one to keep among cells at the same place."""
    placed = (np.abs(latitude) <= 90.001) & (np.abs(longitude) <= 720)
    turn = round(360 / _SAME_PLACE)
    north, east = np.rint(np.where(placed, [latitude, longitude], 0) / _SAME_PLACE).astype(np.int64)
    keys = (north * turn + east % turn).ravel()
    # The copies lie in the outer columns and the last row, where models often leave them unfilled.
    outer = np.zeros(latitude.shape, bool)
    outer[:, 0] = outer[:, -1] = outer[-1] = True
    candidates = np.concatenate([np.flatnonzero(placed & ~outer), np.flatnonzero(placed & outer)])
    _, first, which, copies = np.unique(keys[candidates], return_index=True, return_inverse=True, return_counts=True)
    distinct = np.zeros(latitude.shape, bool)
    distinct.flat[candidates[first]] = True
    placed.flat[candidates[copies[which] > _MOST_COPIES]] = False
    return placed, distinct & placed


def _between_centres(centres: Floats) -> Floats:
    """Return the sum of the four unit vectors around each node. Missing ones continue the line of their neighbours."""
    padded = np.pad(centres, ((1, 1), (1, 1), (0, 0)), constant_values=np.nan)
    for lines in (padded, padded.swapaxes(0, 1)):
        forward, backward = 2 * lines[1:-1] - lines[:-2], 2 * lines[1:-1] - lines[2:]
        np.copyto(lines[2:], forward, where=np.isnan(lines[2:]))
        np.copyto(lines[:-2], backward, where=np.isnan(lines[:-2]))
    return np.asarray(padded[:-1, :-1] + padded[:-1, 1:] + padded[1:, 1:] + padded[1:, :-1])


def _order_around(centres: Floats, corners: Floats) -> NDArray[np.intp]:
    """Return the order in which each cell's corners lie around their own middle; some files list them crosswise."""
    middle = corners.mean(axis=2, keepdims=True)
    spokes = corners - middle
    first = spokes[:, :, :1]
    sideways = np.cross(centres[:, :, None], first)
    return np.argsort(np.arctan2((spokes * sideways).sum(-1), (spokes * first).sum(-1)), axis=-1)
