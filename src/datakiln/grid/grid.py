"""Where a map's cells lie. All angles are in degrees."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from datakiln.core.errors import DataError
from datakiln.core.keys import key_of
from datakiln.grid.format import MAX_AXIS
from datakiln.grid.projection import Projection, shared_cells

SNAP = 1e-4
"""Coordinates so close are the same one, except on the finest grids. It is above float32's error at 360."""

SAME_CENTRE = 0.02
"""Two centres are one if they differ by this share of the spacing, as when they were rounded to two decimals."""

REGION_GAP = 1.5
"""A gap between meridians is the outside of a region if it is so many times as wide as any other."""

POLAR_CAP = 0.3
"""A row whose edge is within this share of the spacing from a pole reaches it. A Gaussian grid leaves 0.27."""

OUTLINE_CELLS = 500
"""The outline of a projected grid is worked out from about so many cells along its shorter side."""

Floats = NDArray[np.float64]
Positions = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class GridAxis:
    """The rows or the columns of a grid. Each array has one item for each of them."""

    centres: Floats
    """Ascending. Longitudes keep the labels that they came with, so a region may lie at both ends of the axis."""
    lower: Floats
    """The southern or western edges."""
    upper: Floats
    is_longitude: bool

    @classmethod
    def around(cls, centres: ArrayLike, *, is_longitude: bool, lone_width: float = 1.0) -> Self:
        """Return the cells whose edges lie midway between the centres. An only cell is `lone_width` wide."""
        labels = np.asarray(centres, np.float64)
        turns = _turns_into_one_piece(labels) if is_longitude else np.zeros(len(labels))
        ordered = np.sort(labels + turns)
        gaps = np.diff(ordered) if len(labels) > 1 else np.array([lone_width])
        before, after = gaps[0], gaps[-1]
        if is_longitude and 0 < 360 - np.ptp(ordered) < REGION_GAP * max(before, after):
            before = after = 360 - np.ptp(ordered)  # On a full circle the first and the last cell meet.
        edges = np.concatenate([[ordered[0] - before / 2], (ordered[1:] + ordered[:-1]) / 2, [ordered[-1] + after / 2]])
        if not is_longitude:
            edges[0] = -90 if edges[0] < -90 + POLAR_CAP * before else edges[0]
            edges[-1] = 90 if edges[-1] > 90 - POLAR_CAP * after else edges[-1]
        rank = np.argsort(np.argsort(labels + turns))
        return cls(labels, edges[rank] - turns, edges[rank + 1] - turns, is_longitude)

    @classmethod
    def between(cls, edges: Floats, *, is_longitude: bool) -> Self:
        """Return the cells between ascending edges."""
        edges = edges.round(10)
        return cls(((edges[:-1] + edges[1:]) / 2).round(10), edges[:-1], edges[1:], is_longitude)

    def __len__(self) -> int:
        return len(self.centres)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GridAxis) and self._bytes() == other._bytes()

    def __hash__(self) -> int:
        return hash((len(self), float(self.centres[0]), float(self.centres[-1])))

    def __str__(self) -> str:
        return f"{len(self):,} from {self.centres[0]:g} to {self.centres[-1]:g}"

    @cached_property
    def spacing(self) -> float:
        """The median distance between neighbours, or the width of the only cell."""
        return float(np.median(np.diff(self.centres) if len(self) > 1 else self.upper - self.lower))

    @property
    def snap(self) -> float:
        """How close two coordinates on this axis are if they are the same one."""
        return _snap_at(self.spacing)

    @cached_property
    def extent(self) -> tuple[float, float]:
        """The first and the last centre, with a region that lies at both ends of the axis labelled in one piece."""
        centres = self.centres + (_turns_into_one_piece(self.centres) if self.is_longitude else 0)
        return float(centres.min()), float(centres.max())

    @property
    def is_full_circle(self) -> bool:
        """Whether the last longitude is a neighbour of the first, across the seam."""
        across_the_seam = self.centres[0] + 360 - self.centres[-1]
        return len(self) > 2 and bool(np.diff(self.centres).min() / 2 < across_the_seam < REGION_GAP * self.spacing)

    def unrolled(self, around: float) -> tuple[Self, Positions]:
        """Return the cells, and the position of each on this axis.

        Longitudes come three times over, a full turn apart, so as to cover a turn on either side of `around`.
        """
        nearest_turn = round((around - (self.centres[0] + self.centres[-1]) / 2) / 360)
        turns = 360.0 * (nearest_turn + np.arange(-1, 2)) if self.is_longitude else np.zeros(1)
        centres, lower, upper = ((values + turns[:, None]).ravel() for values in (self.centres, self.lower, self.upper))
        return type(self)(centres, lower, upper, self.is_longitude), np.tile(np.arange(len(self)), len(turns))

    def cropped(self, ends: Sequence[float] | None = None) -> Self:
        """Return the cells whose centres lie between the ends, and label longitudes so.

        None gives all, in one piece.
        """
        low, high = ends or self.extent
        axis, positions = self.unrolled((low + high) / 2)
        inside = np.flatnonzero((axis.centres >= low - self.snap) & (axis.centres <= high + self.snap))
        once = inside[np.sort(np.unique(positions[inside], return_index=True)[1])]
        centres, lower, upper = (values[once].round(10) for values in (axis.centres, axis.lower, axis.upper))
        return type(self)(centres, lower, upper, self.is_longitude)

    def positions_of(self, centres: Floats) -> Positions:
        """Return the position of the cell that has each of these centres, in whatever convention; -1 where none has."""
        tolerance = max(4 * self.snap, SAME_CENTRE * self.spacing if len(self) > 1 else 0)
        if self.is_longitude:
            west, east = self.centres[0] - tolerance, self.centres[-1] + tolerance
            centres = np.where((west <= centres) & (centres <= east), centres, (centres - west) % 360 + west)
        nearest = np.searchsorted((self.centres[1:] + self.centres[:-1]) / 2, centres)
        return np.where(np.abs(self.centres[nearest] - centres) <= tolerance, nearest, -1)

    def containing(self, coordinates: Floats) -> Positions:
        """Return the position of the cell that holds each coordinate; -1 where none does.

        A coordinate on an edge goes north or east, except that the North Pole is in the cell that reaches it.
        """
        if self.is_longitude:
            coordinates = coordinates - 360 * np.floor(((coordinates - self.lower[0]) / 360).round(12))
        coordinates = coordinates.round(9)
        positions = np.searchsorted(self.lower.round(9), coordinates, "right") - 1
        upper = self.upper.round(9)[positions]
        at_the_pole = (coordinates == 90) & (upper == 90) & (not self.is_longitude)
        return np.where((coordinates < upper) | at_the_pole, positions, -1)

    def coincides_with(self, other: "GridAxis") -> bool:
        """Return whether the two axes have the same cells where they overlap, although either may reach further."""
        shared = int(np.count_nonzero(other.positions_of(self.centres) >= 0))
        if shared < 2:
            return shared == min(len(self), len(other)) and abs(self.spacing / other.spacing - 1) < SAME_CENTRE
        pairs = ((self, other), (other, self))
        return all((second.positions_of(first.cropped(second.extent).centres) >= 0).all() for first, second in pairs)

    def _bytes(self) -> bytes:
        return self.centres.tobytes() + self.lower.tobytes() + self.upper.tobytes()


@dataclass(frozen=True)
class Grid:
    """The cells of a map, along two axes or curvilinear. A map is an array of `shape`.

    The cells of a curvilinear grid are too many to keep in a plan, so they stay in its files, and
    `FieldReader.cell_corners` reads them. Its axes are an outline: cells of its usual size, over its extent.
    """

    latitude: GridAxis
    longitude: GridAxis
    curvilinear_shape: tuple[int, int] | None = None
    digest: str = ""
    """A hash of a curvilinear grid's coordinates, by which files are seen to be on one grid."""
    projection: Projection | None = None
    """A curvilinear grid that has one knows its own cells."""

    @classmethod
    def of(
        cls,
        latitude: ArrayLike,
        longitude: ArrayLike,
        latitude_bounds: ArrayLike | None = None,
        longitude_bounds: ArrayLike | None = None,
    ) -> Self:
        """Return the grid of these ascending centres. Bounds are (cell, 2), and by default lie midway."""
        axes = [np.asarray(centres, np.float64) for centres in (latitude, longitude)]
        width = next((float(np.median(np.diff(centres))) for centres in axes if len(centres) > 1), 1.0)

        def axis_of(centres: Floats, bounds: ArrayLike | None, is_longitude: bool) -> GridAxis:
            if bounds is None:
                return GridAxis.around(centres, is_longitude=is_longitude, lone_width=width)
            lower, upper = np.array(bounds if is_longitude else np.clip(bounds, -90, 90), np.float64).T.copy()
            return GridAxis(centres, lower, upper, is_longitude)

        return cls(axis_of(axes[0], latitude_bounds, False), axis_of(axes[1], longitude_bounds, True))

    @classmethod
    def curvilinear(cls, latitude: Floats, longitude: Floats, digest: str) -> Self:
        """Return the grid of (rows, columns) centres, of which some may be NaN. An unstructured grid has one row."""
        return cls(*_outline(latitude, longitude), (latitude.shape[0], latitude.shape[1]), digest)

    @classmethod
    def projected(cls, projection: Projection) -> Self:
        """Return the grid along a projection's axes."""
        shape = len(projection.y), len(projection.x)
        stride = math.ceil(min(shape) / OUTLINE_CELLS)
        y, x = (
            np.array(axis)[np.linspace(0, len(axis) - 1, len(axis) // stride).round().astype(int)]
            for axis in (projection.y, projection.x)
        )
        return cls(*_outline(*projection.places(y[:, None], x), stride), shape, projection=projection)

    def __str__(self) -> str:
        if self.projection:
            return str(self.projection)
        if self.is_unstructured:
            return f"an unstructured grid of {self.size:,} cells"
        if self.curvilinear_shape:
            return f"a curvilinear grid of {self.shape[0]:,} x {self.shape[1]:,} cells"
        return f"latitudes {self.latitude}, longitudes {self.longitude}"

    @property
    def is_unstructured(self) -> bool:
        """Whether its cells are one list, with no rows and columns."""
        return bool(self.curvilinear_shape) and self.shape[0] == 1

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and the columns of a map."""
        return self.curvilinear_shape or (len(self.latitude), len(self.longitude))

    @property
    def size(self) -> int:
        """The number of cells."""
        return math.prod(self.shape)

    @property
    def spacing(self) -> tuple[float, float]:
        """The usual size of a cell, in latitude and in longitude."""
        return self.latitude.spacing, self.longitude.spacing

    @cached_property
    def cell_side(self) -> float:
        """The usual length of a cell, in degrees of a great circle.

        Only a projection's is the same in all directions.
        """
        if not self.projection:
            return self.latitude.spacing
        y, x = (edges[len(edges) // 2 :][:2] for edges in self.projection.edges)
        corners = unit_vectors(*self.projection.places(y[[0, 0, 1, 1]], x[[0, 1, 1, 0]]))
        return math.degrees(math.sqrt(quadrilateral_areas(corners)))

    @property
    def areas(self) -> Floats:
        """The area of each cell on the unit sphere, as a map."""
        if self.projection:
            return quadrilateral_areas(unit_vectors(*self.corners()))
        heights = np.sin(np.radians(self.latitude.upper)) - np.sin(np.radians(self.latitude.lower))
        return np.outer(heights, np.radians(self.longitude.upper - self.longitude.lower))

    @cached_property
    def area_weights(self) -> NDArray[np.float32]:
        """The area of each cell, as a multiple of the mean."""
        return np.asarray(self.areas / self.areas.mean(), np.float32)

    @cached_property
    def key(self) -> str:
        """A short name that no other grid has."""
        return key_of(grid=self)[:8]

    @property
    def states_its_corners(self) -> bool:
        """Whether `centres` and `corners` need no file."""
        return not self.curvilinear_shape or bool(self.projection)

    def centres(self) -> tuple[Floats, Floats]:
        """Return the latitude and the longitude of each cell, shaped to broadcast over a map."""
        if self.projection:
            return self.projection.centres
        return self.latitude.centres[:, None], self.longitude.centres[None, :]

    @cached_property
    def unit_vectors(self) -> Floats:
        """Where each cell's centre lies on the unit sphere, as (row, column, 3)."""
        return unit_vectors(*self.centres())

    def as_arrays(self) -> dict[str, Any]:
        """Return what a split's meta says of the grid."""
        if self.projection:
            return dict(zip(("latitude", "longitude"), self.centres(), strict=True)) | asdict(self.projection)
        return {"latitude": self.latitude.centres, "longitude": self.longitude.centres}

    def as_plain_values(self) -> dict[str, Any]:
        """Return what a normalizer says of the grid."""
        if self.projection:
            return {"latitude": (), "longitude": (), **asdict(self.projection)}
        return {name: tuple(values.tolist()) for name, values in self.as_arrays().items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        """Return the grid that `as_arrays` or `as_plain_values` described."""
        if arrays.get("crs"):
            return cls.projected(Projection(str(arrays["crs"]), *(tuple(map(float, arrays[axis])) for axis in "yx")))
        return cls.of(arrays["latitude"], arrays["longitude"])

    @property
    def dimensions(self) -> tuple[str, str]:
        """What a result calls the rows and the columns."""
        return ("y", "x") if self.projection else ("latitude", "longitude")

    @property
    def snap(self) -> float:
        """How close two coordinates are if they are the same one, along either axis."""
        return min(self.latitude.snap, self.longitude.snap)

    @property
    def is_full_circle(self) -> bool:
        """Whether the last column is a neighbour of the first, across the seam."""
        return not self.curvilinear_shape and self.longitude.is_full_circle

    def corners(self) -> tuple[Floats, Floats]:
        """Return the latitudes and the longitudes around each cell, each (rows, columns, 4)."""
        if self.projection:
            return self.projection.corners()
        rows, columns = self.latitude, self.longitude
        north = np.stack([rows.lower, rows.lower, rows.upper, rows.upper], -1)[:, None]
        east = np.stack([columns.lower, columns.upper, columns.upper, columns.lower], -1)[None]
        return np.broadcast_to(north, (*self.shape, 4)), np.broadcast_to(east, (*self.shape, 4))

    def cells_containing(self, latitude: Floats, longitude: Floats) -> Positions:
        """Return the position in a flattened map of the cell that holds each place; -1 where none does."""
        if self.projection:
            rows, columns = self.projection.containing(latitude, longitude)
        else:
            rows, columns = self.latitude.containing(latitude), self.longitude.containing(longitude)
        return np.where((rows >= 0) & (columns >= 0), rows * self.shape[1] + columns, -1)

    def cropped(self, latitude: Sequence[float] | None = None, longitude: Sequence[float] | None = None) -> Self:
        """Return the cells whose centres lie in those ranges.

        None keeps a whole axis, in one piece, as a projection does.
        """
        if self.projection:
            return self
        return type(self)(self.latitude.cropped(latitude), self.longitude.cropped(longitude))

    def near(self, other: "Grid") -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return which of its rows, and which of its columns, lie within two cells of the other grid's extent."""

        def is_near(own: GridAxis, theirs: GridAxis) -> NDArray[np.bool_]:
            half = np.ptp(theirs.extent) / 2 + (theirs.upper - theirs.lower).max() * (
                3 if other.curvilinear_shape else 0.5
            )
            distances = own.centres - np.mean(theirs.extent)
            distances = (distances + 180) % 360 - 180 if own.is_longitude else distances
            return np.asarray(np.abs(distances) <= half + 2 * (own.upper - own.lower).max())

        return is_near(self.latitude, other.latitude), is_near(self.longitude, other.longitude)

    def positions_of(self, other: "Grid") -> tuple[Positions, Positions]:
        """Return this grid's row for each of the other's rows, and its column for each column; -1 where it has none."""
        if self.projection or other.projection:
            shared = self.projection and other.projection and shared_cells(self.projection, other.projection)
            return shared or (np.full(other.shape[0], -1), np.full(other.shape[1], -1))
        return self.latitude.positions_of(other.latitude.centres), self.longitude.positions_of(other.longitude.centres)

    def coincides_with(self, other: "Grid") -> bool:
        """Return whether the grids have the same cells where they overlap, in whatever longitude convention."""
        if self.projection and other.projection:
            return self == other or shared_cells(self.projection, other.projection) is not None
        if self.curvilinear_shape or other.curvilinear_shape or self == other:
            return self == other
        return self.latitude.coincides_with(other.latitude) and self.longitude.coincides_with(other.longitude)

    def has_order_of(self, other: "Grid") -> bool:
        """Return whether a map on this grid is one on the other, as it stands."""
        if self is other or self.curvilinear_shape or other.curvilinear_shape:
            return self == other
        pairs = ((self.latitude, other.latitude), (self.longitude, other.longitude))
        return all(np.array_equal(own.centres, theirs.centres) for own, theirs in pairs)

    def has_cells_of(self, other: "Grid") -> bool:
        """Return whether the grids have the very same centres, in whatever longitude convention."""
        if not (self.states_its_corners and other.states_its_corners) or self == other:
            return self == other
        return self.shape == other.shape and all((positions >= 0).all() for positions in self.positions_of(other))


@dataclass(frozen=True)
class Points:
    """Observations that each have a place of their own, as along a ship's track."""

    count: int
    latitude_range: tuple[float, float]
    longitude_range: tuple[float, float]
    depths: tuple[str, ...] = ()
    """For profiles, which have several observations at one place and time: the fields that give their depths."""
    depth_dimension: str = ""
    """The dimension of `Field.levels` that runs down a profile, if there is one. Unless it is selected, all count."""


def unit_vectors(latitude: Floats, longitude: Floats) -> Floats:
    """Return where places lie on the unit sphere, along a new last dimension.

    There, neither seam nor pole is special.
    """
    north, east = np.broadcast_arrays(np.radians(latitude), np.radians(longitude))
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], axis=-1)


def places_of(vectors: Floats) -> tuple[Floats, Floats]:
    """Return the latitudes and the longitudes that vectors point to. They lie along the last dimension."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))


def angles_from_east(steps: Floats, latitude: Floats, longitude: Floats) -> Floats:
    """Return the angle from east to small steps on the unit sphere at those places, in radians and anticlockwise."""
    x, y, z = np.moveaxis(steps, -1, 0)
    north, east = np.radians(latitude), np.radians(longitude)
    northward = z * np.cos(north) - (x * np.cos(east) + y * np.sin(east)) * np.sin(north)
    return np.asarray(np.arctan2(northward, y * np.cos(east) - x * np.sin(east)))


def quadrilateral_areas(corners: Floats) -> Floats:
    """Return the areas of small cells on the unit sphere, from their corners as (..., 4, 3)."""
    diagonals = corners[..., 2, :] - corners[..., 0, :], corners[..., 3, :] - corners[..., 1, :]
    return np.asarray(np.linalg.norm(np.cross(*diagonals), axis=-1) / 2)


def even_spacing(centres: NDArray[Any]) -> float | None:
    """Return the one spacing that all steps between ascending centres are multiples of, if there is one."""
    if len(centres) < 2:
        return None
    steps = np.diff(centres)
    spacing = float(steps[steps < 1.5 * steps.min()].mean())
    spacing = float(steps.sum() / np.rint(steps / spacing).sum())
    return spacing if is_multiple(steps, spacing).all() else None


def is_multiple(distances: Floats, spacing: float) -> NDArray[np.bool_]:
    """Return which distances are whole multiples of the spacing, within `SAME_CENTRE`."""
    return np.abs(distances - np.rint(distances / spacing) * spacing) <= max(SAME_CENTRE * spacing, _snap_at(spacing))


def completed(role: str, centres: Floats) -> Floats:
    """Return the `latitude` or `longitude` centres with those that are absent between the ends, unless uneven."""
    if (spacing := even_spacing(centres)) is None:
        return centres
    places = np.concatenate([[0], np.cumsum(np.rint(np.diff(centres) / spacing))])
    if places[-1] >= MAX_AXIS:
        closest = int(np.argmin(np.diff(centres)))
        raise DataError(
            f"the {role}s run from {centres[0]:g} to {centres[-1]:g}, and {centres[closest]:g} and "
            f"{centres[closest + 1]:g} are neighbours, which makes an axis longer than {MAX_AXIS:,}.\n"
            "Correct a mistyped one, or coarsen the grid."
        )
    return np.interp(np.arange(places[-1] + 1), places, centres)


def _snap_at(spacing: float) -> float:
    """Return `SNAP`, or less where cells are under 200 m wide, so that neighbours are never taken for one."""
    return min(SNAP, spacing / 16)


def _outline(latitude: Floats, longitude: Floats, stride: int = 1) -> tuple[GridAxis, GridAxis]:
    """Return axes with cells of a curvilinear grid's usual size, over its extent. Its centres may be every n-th."""
    ranges = (float(np.nanmin(latitude)), float(np.nanmax(latitude))), _longitude_range(longitude[~np.isnan(longitude)])
    if len(latitude) > 1:
        spacing = _median_size(latitude) / stride, _median_size(longitude) / stride
    else:
        area = np.degrees(np.ptp(np.sin(np.radians(ranges[0])))) * np.ptp(ranges[1])
        spacing = (math.sqrt(area / latitude.size),) * 2

    def axis_of(ends: tuple[float, float], step: float, is_longitude: bool) -> GridAxis:
        step = max(step, (ends[1] - ends[0]) / MAX_AXIS, SNAP)
        count = max(1, math.floor((ends[1] - ends[0]) / step))
        return GridAxis.between(sum(ends) / 2 + step * (np.arange(count + 1) - count / 2), is_longitude=is_longitude)

    return axis_of(ranges[0], spacing[0], False), axis_of(ranges[1], spacing[1], True)


def _longitude_range(longitudes: Floats) -> tuple[float, float]:
    """Return the west and the east of the shortest stretch that holds all the longitudes, labelled as they are."""
    around = np.unique(longitudes % 360)
    gaps = np.diff(around, append=around[0] + 360)
    west, east, width = float(longitudes.min()), float(longitudes.max()), 360 - float(gaps.max())
    if east - west <= min(width + 1, 360):
        return west, east
    west = float(around[(gaps.argmax() + 1) % len(around)])
    west -= 360 * (west + width > 360)
    return west, west + width


def _median_size(angles: Floats) -> float:
    """Return the median of how much a latitude or a longitude changes across one cell."""
    changes = [np.abs((np.diff(angles, axis=axis) + 180) % 360 - 180) for axis in (0, 1)]
    sizes = np.fmax(changes[0][:, :-1], changes[1][:-1])
    return float(np.nanmedian(sizes)) if np.isfinite(sizes).any() else 0.0


def _turns_into_one_piece(longitudes: Floats) -> Floats:
    """Return the multiple of 360 to add to each ascending longitude, so that the widest gap lies outside them."""
    gaps = np.diff(longitudes, append=longitudes[0] + 360)
    widest = int(np.argmax(gaps))
    if widest == len(gaps) - 1 or gaps[widest] < REGION_GAP * np.delete(gaps, widest).max():
        return np.zeros(len(longitudes))
    beyond = np.arange(len(longitudes)) > widest
    return np.where(beyond, -360.0, 0) if longitudes[-1] > 180 else np.where(beyond, 0, 360.0)
