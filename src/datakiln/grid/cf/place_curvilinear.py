"""The geometry of grids whose latitude and longitude both vary along both axes. All angles are in degrees."""

from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from datakiln.grid.sources.contents import CurvilinearGrid

Degrees = NDArray[np.float64]
Corners = tuple[Degrees, Degrees]
"""The latitudes and the longitudes around each cell, each (rows, columns, 4)."""

_MOST_COPIES = 4
"""A halo and a fold repeat a cell so often at most. A place that more cells have is a filler, such as 0, 0."""
_SAME_PLACE = 1e-5

_described: dict[str, CurvilinearGrid] = {}


def curvilinear_grid(latitude: Degrees, longitude: Degrees) -> CurvilinearGrid:
    """Describe the grid with these (rows, columns) centres, of which some may be NaN."""
    digest = xxhash.xxh3_128_hexdigest(np.stack([latitude, longitude]).astype(np.float32).tobytes())
    if digest not in _described:
        placed, _ = _placed_and_distinct(latitude, longitude)
        latitude, longitude = (np.where(placed, each, np.nan) for each in (latitude, longitude))
        _described[digest] = CurvilinearGrid(
            (latitude.shape[0], latitude.shape[1]),
            digest,
            (float(np.nanmin(latitude)), float(np.nanmax(latitude))),
            longitude_range(longitude[placed]),
            (_median_size(latitude), _median_size(longitude)),
        )
    return _described[digest]


def longitude_range(longitudes: Degrees) -> tuple[float, float]:
    """Return the west and the east of the shortest stretch that holds all the longitudes, labelled as they are."""
    around = np.unique(longitudes % 360)
    gaps = np.diff(around, append=around[0] + 360)
    west, east, width = float(longitudes.min()), float(longitudes.max()), 360 - float(gaps.max())
    if east - west <= min(width + 1, 360):
        return west, east
    west = float(around[(gaps.argmax() + 1) % len(around)])
    west -= 360 * (west + width > 360)
    return west, west + width


def cell_corners(latitude: Degrees, longitude: Degrees, stated: Corners | None) -> Corners:
    """Return the corners of each cell in order around it: the `stated` ones, or else those between the centres.

    They are NaN for a cell that has no place, and for one that repeats another, as in NEMO's halo and northern fold.
    """
    placed, distinct = _placed_and_distinct(latitude, longitude)
    centres = np.where(placed[..., None], _unit_vectors(latitude, longitude), np.nan)
    if stated is None:
        corners = _angles(around_cells(_between_centres(centres)))
    else:
        order = _order_around(centres, _unit_vectors(*stated))
        corners = np.take_along_axis(stated[0], order, -1), np.take_along_axis(stated[1], order, -1)
    usable = (distinct & (np.abs(corners[0]) <= 90.001).all(-1) & np.isfinite(corners[1]).all(-1))[..., None]
    return np.where(usable, np.clip(corners[0], -90, 90), np.nan), np.where(usable, corners[1], np.nan)


def around_cells(nodes: NDArray[Any]) -> NDArray[Any]:
    """Turn values at the (rows + 1, columns + 1) nodes of a grid into (rows, columns, 4), in order around each cell."""
    return np.stack([nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1]], axis=2)


def unrotated(latitude: Degrees, longitude: Degrees, pole_latitude: float, pole_longitude: float) -> Corners:
    """Return the true latitudes and longitudes of points on a grid whose north pole lies at the given place."""
    x, y, z = np.moveaxis(_unit_vectors(latitude, longitude), -1, 0)
    sine, cosine = np.sin(np.radians(pole_latitude)), np.cos(np.radians(pole_latitude))
    latitude, longitude = _angles(np.stack([sine * x - cosine * z, y, sine * z + cosine * x], axis=-1))
    return latitude, (longitude + pole_longitude) % 360 - 180


def _placed_and_distinct(latitude: Degrees, longitude: Degrees) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which cells have a place, and which of those are the one to keep among cells at the same place."""
    placed = (np.abs(latitude) <= 90.001) & (np.abs(longitude) <= 720)
    turn = round(360 / _SAME_PLACE)
    north, east = (np.rint(np.where(placed, each, 0) / _SAME_PLACE).astype(np.int64) for each in (latitude, longitude))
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


def _median_size(angles: Degrees) -> float:
    """Return the median of how much a latitude or a longitude changes across one cell."""
    changes = [np.abs((np.diff(angles, axis=axis) + 180) % 360 - 180) for axis in (0, 1)]
    sizes = np.fmax(changes[0][:, :-1], changes[1][:-1])
    return float(np.nanmedian(sizes)) if np.isfinite(sizes).any() else 0.0


def _between_centres(centres: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the sum of the four unit vectors around each node. Missing ones continue the line of their neighbours."""
    padded = np.pad(centres, ((1, 1), (1, 1), (0, 0)), constant_values=np.nan)
    for lines in (padded, padded.swapaxes(0, 1)):
        forward, backward = 2 * lines[1:-1] - lines[:-2], 2 * lines[1:-1] - lines[2:]
        np.copyto(lines[2:], forward, where=np.isnan(lines[2:]))
        np.copyto(lines[:-2], backward, where=np.isnan(lines[:-2]))
    return np.asarray(padded[:-1, :-1] + padded[:-1, 1:] + padded[1:, 1:] + padded[1:, :-1])


def _order_around(centres: NDArray[np.float64], corners: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return the order in which each cell's corners lie around their own middle; some files list them crosswise."""
    middle = corners.mean(axis=2, keepdims=True)
    spokes = corners - middle
    first = spokes[:, :, :1]
    sideways = np.cross(centres[:, :, None], first)
    return np.argsort(np.arctan2((spokes * sideways).sum(-1), (spokes * first).sum(-1)), axis=-1)


def _unit_vectors(latitude: Degrees, longitude: Degrees) -> NDArray[np.float64]:
    north, east = np.broadcast_arrays(np.radians(latitude), np.radians(longitude))
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], axis=-1)


def _angles(vectors: NDArray[np.float64]) -> Corners:
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))
