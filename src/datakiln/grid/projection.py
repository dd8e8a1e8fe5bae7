"""A grid whose rows and columns run along the axes of a map projection, or around a rotated pole."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Positions = NDArray[np.intp]

SAME_PLACE = 0.02
"""Two centres are one if they differ by this share of a cell."""


@dataclass(frozen=True)
class Projection:
    """The centres of the rows and the columns, in the unit of the projection. Either may rise or fall."""

    crs: str
    """As well-known text."""
    y: tuple[float, ...]
    x: tuple[float, ...]

    @classmethod
    def through(cls, crs: str, latitude: Floats, longitude: Floats) -> Self | None:
        """Return the axes of cells with these (rows, columns) centres, or None if the projection gives them none."""
        x, y = _transformer(crs).transform(longitude, latitude, direction="INVERSE")
        if not np.isfinite(x + y).all():
            return None
        x = np.unwrap(np.unwrap(x, period=360, axis=0), period=360) if is_in_degrees(crs) else x
        axes = y.mean(axis=1), x.mean(axis=0)
        steps = [np.abs(np.diff(axis)).min() for axis in axes]
        if (np.ptp(y, axis=1) > SAME_PLACE * steps[0]).any() or (np.ptp(x, axis=0) > SAME_PLACE * steps[1]).any():
            return None
        return cls.along(crs, *axes)

    @classmethod
    def along(cls, crs: str, y: Floats, x: Floats) -> Self | None:
        """Return the projection with these axes, or None unless each has two centres or more, in order."""
        in_order = (len(axis) > 1 and abs(np.sign(np.diff(axis)).sum()) == len(axis) - 1 for axis in (y, x))
        return cls(crs, tuple(y.tolist()), tuple(x.tolist())) if all(in_order) else None

    def __hash__(self) -> int:
        return hash((self.crs, self.y[0], self.x[0], len(self.y), len(self.x)))

    def __str__(self) -> str:
        name = self.as_cf().get("grid_mapping_name", "projected").replace("_", " ")
        article = "an" if name[0] in "aeiou" else "a"
        return f"{article} {name} grid of {len(self.y):,} x {len(self.x):,} cells"

    @cached_property
    def centres(self) -> tuple[Floats, Floats]:
        """The latitude and the longitude of each cell, as (rows, columns)."""
        return self.places(np.array(self.y)[:, None], self.x)

    @cached_property
    def edges(self) -> tuple[Floats, Floats]:
        """Those of the rows and of the columns, which lie midway between the centres."""
        y, x = (np.pad(axis, 1, "reflect", reflect_type="odd") for axis in (self.y, self.x))
        return (y[1:] + y[:-1]) / 2, (x[1:] + x[:-1]) / 2

    def places(self, y: ArrayLike, x: ArrayLike) -> tuple[Floats, Floats]:
        """Return the latitudes and the longitudes of points of the plane. Off the Earth, they are not finite."""
        longitude, latitude = _transformer(self.crs).transform(
            *np.broadcast_arrays(np.asarray(x, float), np.asarray(y, float))
        )
        return latitude, longitude

    def in_plane(self, latitude: Floats, longitude: Floats) -> tuple[Floats, Floats]:
        """Return the y and the x of places."""
        x, y = _transformer(self.crs).transform(*np.broadcast_arrays(longitude, latitude), direction="INVERSE")
        middle = (self.x[0] + self.x[-1]) / 2
        return y, (x - middle + 180) % 360 - 180 + middle if is_in_degrees(self.crs) else x

    def corners(self) -> tuple[Floats, Floats]:
        """Return the latitudes and the longitudes around each cell, each (rows, columns, 4)."""
        nodes = self.places(self.edges[0][:, None], self.edges[1])
        north, east = (np.stack([own[:-1, :-1], own[:-1, 1:], own[1:, 1:], own[1:, :-1]], -1) for own in nodes)
        return north, east

    def containing(self, latitude: Floats, longitude: Floats) -> tuple[Positions, Positions]:
        """Return the row and the column that hold each place; -1 beyond the edges."""
        rows, columns = map(_containing, self.edges, self.in_plane(latitude, longitude))
        return rows, columns

    def cropped(self, y: Sequence[float] | None, x: Sequence[float] | None) -> Self | None:
        """Return the cells whose centres lie in those ranges, or None if that leaves fewer than two along an axis."""
        kept = [
            tuple(centre for centre in axis if not ends or min(ends) <= centre <= max(ends))
            for axis, ends in ((self.y, y), (self.x, x))
        ]
        return replace(self, y=kept[0], x=kept[1]) if min(map(len, kept)) > 1 else None

    def as_cf(self) -> dict[str, Any]:
        """Return the attributes of a CF grid mapping."""
        return dict(_crs_of(self.crs).to_cf())

    def axis_attributes(self) -> dict[str, dict[str, str]]:
        """Return the CF attributes of `y` and of `x`."""
        if is_in_degrees(self.crs):
            names, units = {"y": "grid_latitude", "x": "grid_longitude"}, "degrees"
        else:
            names, metres = {axis: f"projection_{axis}_coordinate" for axis in "yx"}, metres_in_unit(self.crs)
            units = "m" if metres == 1 else f"{metres} m"
        return {axis: {"standard_name": name, "units": units, "axis": axis.upper()} for axis, name in names.items()}


@lru_cache(maxsize=32)
def shared_cells(own: Projection, other: Projection) -> tuple[Positions, Positions] | None:
    """Return `own`'s row for each of the other's rows and its column for each column, with -1 where it has none.

    None says that the two do not have the same cells where they overlap. Their texts may differ, and their order.
    """
    along_y = own.in_plane(*other.places(np.array(other.y)[:, None], [other.x[0], other.x[-1]]))[0]
    along_x = own.in_plane(*other.places([other.y[0], other.y[-1]], np.array(other.x)[:, None]))[1]
    found = []
    for centres, edges, theirs in zip((own.y, own.x), own.edges, (along_y, along_x), strict=True):
        positions = _containing(edges, theirs[:, 0])
        inside = positions[positions >= 0]
        misses = np.abs(theirs[positions >= 0] - np.array(centres)[inside, None])
        if (
            len(inside) < 2
            or (np.abs(np.diff(inside)) != 1).any()
            or not misses.max() <= SAME_PLACE * np.abs(np.diff(edges)).min()
        ):
            return None
        found.append(positions)
    return found[0], found[1]


def crs_text(description: str | dict[str, Any]) -> str | None:
    """Return the well-known text of a name such as "EPSG:3413", of a PROJ string, or of a CF grid mapping.

    Plain latitudes and longitudes give None. Raises `ValueError` for what PROJ does not know.
    """
    import pyproj

    try:
        crs = pyproj.CRS.from_cf(description) if isinstance(description, dict) else pyproj.CRS(description)
        if not (crs.is_projected or (crs.is_geographic and crs.is_derived)):
            return None
        _transformer(text := str(crs.to_wkt()))
    except (pyproj.exceptions.ProjError, KeyError, TypeError) as error:
        raise ValueError(f"it lacks {error}" if isinstance(error, KeyError) else str(error)) from None
    return text


def is_in_degrees(crs: str) -> bool:
    """Return whether the axes are those of a rotated pole."""
    return bool(_crs_of(crs).is_geographic)


def metres_in_unit(crs: str) -> float:
    """Return the length of the unit of a projection's axes."""
    return float(_crs_of(crs).axis_info[0].unit_conversion_factor)


def _containing(edges: Floats, coordinates: Floats) -> Positions:
    sign = np.sign(edges[-1] - edges[0])
    positions = np.searchsorted(sign * edges, sign * coordinates, "right") - 1
    return np.where(positions < len(edges) - 1, positions, -1)


@lru_cache(maxsize=16)
def _crs_of(text: str) -> Any:
    import pyproj

    return pyproj.CRS(text)


@lru_cache(maxsize=16)
def _transformer(crs: str) -> Any:
    """Return the way from a projection's x and y to longitudes and latitudes on WGS 84."""
    import pyproj

    return pyproj.Transformer.from_crs(_crs_of(crs), "EPSG:4326", always_xy=True)
