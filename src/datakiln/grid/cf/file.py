"""The `FieldFormat` of NetCDF, Zarr and GeoTIFF, whose arrays follow the CF conventions or come near them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError, prefixed
from datakiln.grid.cf import geometry
from datakiln.grid.cf.maps import MapLayout, MapReader
from datakiln.grid.cf.places import PlaceCoordinates, find_places, grid_of, unplaced_error, vector_components, x_axis
from datakiln.grid.cf.points import Observations, PointLayout, RaggedLinks
from datakiln.grid.cf.roles import Roles, is_vertical
from datakiln.grid.cf.times import covered_time, find_time, record_times, unlabelled_times
from datakiln.grid.cf.values import Packing, coordinate_values, is_packed, quantity_of, statistic_of
from datakiln.grid.field import Component, Field, Level, PointBatch, ReadOptions, RecordTimes, StoredMap
from datakiln.grid.format import check_size
from datakiln.grid.formats.stored import ArrayCollection, NamedArray, Region, arranged, regions_of, without_group
from datakiln.grid.grid import Floats, Grid, Points
from datakiln.grid.timeline import DAY

MAX_LEVELS = 100_000
"""The values of a longer dimension are not listed: it is no axis to select along."""
FEW_VALUES = 10_000_000
"""A variable of this size is decoded in less time than it takes to start a job."""

HELD_BYTES = 32 << 20
"""The memory for decoded maps that wait to be read, shared among all fields. More than that goes to `scratch`."""
SAMPLE_VALUES = 1 << 22


class FieldFinder:
    """Works out the fields of one file. Variables with the same coordinates share their place, times and layout."""

    def __init__(self, roles: Roles, as_points: bool) -> None:
        self._roles, self._as_points, self._links = roles, as_points, RaggedLinks.of(roles.collection)
        self._grid_of = cache(partial(grid_of, roles))
        self._record_times = cache(partial(record_times, roles))
        self._level_values = cache(partial(_level_values, roles))
        self._observed = cache(lambda layout: Observations(roles.collection, layout).describe())
        self._profile_dimension = cache(
            lambda layout, depth: Observations(roles.collection, layout).profile_dimension(depth)
        )

    def fields(self, file_name: str) -> tuple[Field, ...]:
        """Return maps and points, then series, then the variables that cannot be read, with the reason."""
        roles, fields, problems = self._roles, {}, {}
        for array in roles.variables():
            try:
                if field := self._laid_out(array):
                    _check_levels(array, field.location)
                    fields[array.name] = field
            except DataError as error:
                problems[array.name] = str(error)
        if problems and not any(field.place for field in fields.values()):
            raise DataError(next(iter(problems.values())))
        if not fields:
            listed = ", ".join(f"{name:.40}" for name in list(roles.arrays)[:20]) or "nothing"
            raise DataError(
                f"it has no variable of numbers that varies by place or by time. It holds: {listed}.\n"
                "Leave the file out, or name its latitude, longitude and time in `coordinates`."
            )
        fields |= self._labels_of_points(list(fields.values()))
        fields |= self._dated_by_the_file(list(fields.values()))
        vectors = vector_components([roles.arrays[name] for name in fields])
        placed_first = sorted(fields.values(), key=lambda field: field.place is None)
        return (
            *(self._described(field, vectors.get(field.name)) for field in placed_first),
            *(
                Field(name, None, None, problem=f"{file_name}: {text}")
                for name, text in problems.items()
                if name not in fields
            ),
        )

    def _laid_out(self, array: NamedArray) -> Field | None:
        """Return a variable with its place, times and layout, or None if it is no map, series or set of points."""
        if len(set(array.dimensions)) < len(array.dimensions):
            return None
        owners = self._links.owners(array.dimensions)
        reachable = {*array.dimensions, *owners}
        places = find_places(self._roles, array, reachable)
        if places is None:
            return None if array.is_text else self._series(array)
        if (not self._as_points or (places.crs and places.are_separate_axes)) and (gridded := self._grid_of(places)):
            layout = MapLayout(places.map_dimensions(self._roles.collection), gridded[1], places)
            return None if array.is_text else self._dated(Field(array.name, gridded[0], None, layout), array.dimensions)
        time = find_time(self._roles, array, reachable)
        used = {owners.get(name, name) for name in (*places.dimensions, *(time.dimensions if time else ()))}
        parts = tuple((role, part.name) for role, part in time.parts) if time else ()
        points = PointLayout(tuple(name for name in array.dimensions if name in used), places, parts, self._links)
        return Field(array.name, *self._observed(points), points)

    def _series(self, array: NamedArray) -> Field | None:
        field = self._dated(Field(array.name, None, None, MapLayout()), array.dimensions)
        spread = [name for name, size in array.sizes.items() if name not in field.location.time_dimensions and size > 1]
        horizontal = [name for name in spread if not ((axis := self._roles.axis(name)) and is_vertical(axis))]
        if len(horizontal if field.location.time_dimensions else spread) >= 2:
            raise unplaced_error(self._roles, array, spread)
        return field if field.location.time_dimensions else None

    def _dated(self, field: Field, dimensions: Sequence[str]) -> Field:
        """Return a map or a series with the times that run along some of these dimensions, if any do."""
        roles, others = self._roles, [name for name in dimensions if name not in field.location.dimensions]
        time = find_time(roles, roles.arrays[field.name], others)
        named = [name for name in others if roles.dimension_role(name) in ("time", "month", "day of year")]
        along = time.dimensions if time else tuple(name for name in named if roles.sizes[name] > 1)[:1]
        shape = tuple(roles.sizes[name] for name in along)
        if isinstance(field.place, Grid):
            # Many records may be averaged into one step, so only their total size can be judged here.
            check_size(*field.place.shape, 1, math.prod(shape))
        times = self._record_times(time) if time else unlabelled_times(along[0], shape[0]) if along else None
        return replace(field, times=times, location=replace(field.location, time_dimensions=along, time_shape=shape))

    def _dated_by_the_file(self, fields: list[Field]) -> dict[str, Field]:
        """If no map has a time, date them by one along a dimension of length 1, or by what the file says it covers."""
        maps = [field for field in fields if isinstance(field.place, Grid)]
        if any(field.times for field in maps):
            return {}
        single = [name for name, size in self._roles.sizes.items() if size == 1]
        maps = [self._dated(field, single) for field in maps]
        is_dated = any(field.times and not isinstance(field.place, Points) for field in (*maps, *fields))
        covered = None if is_dated else covered_time(self._roles.collection)
        return {field.name: replace(field, times=field.times or covered) for field in maps}

    def _labels_of_points(self, fields: list[Field]) -> dict[str, Field]:
        """Let depths, and what describes a whole cruise or station, such as its name, go with each observation."""
        roles, observed = self._roles, [field for field in fields if isinstance(field.place, Points)]
        if not observed:
            return {}
        finest = max(observed, key=lambda field: math.prod(roles.sizes[name] for name in field.location.dimensions))
        own = finest.location.own_dimensions
        alike = (roles.arrays[field.name] for field in observed if field.location == finest.location)
        reachable = own.union(*(array.dimensions for array in alike))
        arrays = [
            array
            for array in (*roles.variables(), *roles.labels())
            if array.dimensions and set(array.dimensions) <= own
        ]
        arrays += [array for array in roles.depths() if array.dimensions and set(array.dimensions) <= reachable]
        return {array.name: replace(finest, name=array.name) for array in arrays}

    def _described(self, field: Field, vector: Component | None) -> Field:
        """Add what a variable's attributes and its further dimensions say."""
        array, layout, place = self._roles.arrays[field.name], field.location, field.place
        if isinstance(place, Points):
            time_names, place = layout.dimensions, self._with_depths(array, layout, place)
        else:
            time_names, layout = layout.time_dimensions, replace(layout, merged=_merged_dimension(array, layout))
        is_along_grid = bool(
            vector and vector.is_along_grid and isinstance(place, Grid) and min(place.curvilinear_shape or (1,)) > 1
        )
        quantity, is_unpacked = quantity_of(array, time_names, field.times), not is_packed(array)
        is_integer = array.dtype.kind in "iu"
        return replace(
            field,
            place=place,
            location=replace(layout, x_axis=x_axis(self._roles, layout.dimensions)) if is_along_grid else layout,
            units=array.text("units"),
            long_name=array.text("long_name"),
            levels={without_group(name): self._level_values(name) for name in _level_dimensions(array, layout)},
            quantity=quantity,
            statistic=statistic_of(array, time_names),
            may_be_classes=is_integer and is_unpacked and not array.text("units") and quantity == "plain",
            vector=vector and vector._replace(is_along_grid=is_along_grid),
            is_double=is_unpacked and not array.is_text and array.dtype.itemsize >= (4 if is_integer else 8),
            is_text=array.is_text,
            is_read_whole=isinstance(layout, MapLayout) and _has_long_chunks(array, layout, field.times),
        )

    def _with_depths(self, array: NamedArray, layout: PointLayout, points: Points) -> Points:
        """Return the points with the depths along which a variable runs down each profile, if it does."""
        reachable = layout.own_dimensions.union(array.dimensions)
        candidates = (depth for depth in self._roles.depths() if set(depth.dimensions) <= reachable)
        along = {depth.name: self._profile_dimension(layout, depth) for depth in candidates}
        depths = tuple(name for name, dimension in along.items() if dimension in array.dimensions)
        if not depths:
            return points
        dimension = str(along[depths[0]])
        return replace(
            points, depths=depths, depth_dimension="" if dimension in layout.dimensions else without_group(dimension)
        )


def describe(path: Path, options: ReadOptions, cache: Path | None = None) -> tuple[Field, ...]:
    """Return a file's fields: maps and points, then series, then those that cannot be read, with the reason."""
    with prefixed(path), _open_arrays(path) as file:
        return FieldFinder(Roles(file, options.coordinates), options.points).fields(path.name)


@contextmanager
def open_fields(
    path: Path, options: ReadOptions, wanted: Mapping[Field, range], scratch: Path | None, cache: Path | None = None
) -> Iterator["ArrayReader"]:
    """Open a file to read those records of those fields. Temporary files go below `scratch`, and are removed."""
    with ExitStack() as stack:
        with prefixed(path):
            file = stack.enter_context(_open_arrays(path))
        yield stack.enter_context(closing(ArrayReader(path, file, options, wanted, scratch)))


def _open_arrays(path: Path) -> AbstractContextManager[ArrayCollection]:
    """The format's module is imported by its name, so that the key of a NetCDF load covers no code for Zarr."""
    try:
        with path.open("rb", buffering=0) as file:
            name = {b"PK": "zarr", b"II": "geotiff", b"MM": "geotiff"}.get(file.read(2), "netcdf")
    except IsADirectoryError:
        name = "zarr"
    opened: AbstractContextManager[ArrayCollection] = import_module(f"datakiln.grid.formats.{name}").open_arrays(path)
    return opened


class ArrayReader:
    """The `FieldReader` of NetCDF and Zarr."""

    def __init__(
        self,
        path: Path,
        file: ArrayCollection,
        options: ReadOptions,
        wanted: Mapping[Field, range],
        scratch: Path | None,
    ) -> None:
        self._path, self._file, self._options, self._wanted, self._scratch = path, file, options, wanted, scratch
        self._packings: dict[str, Packing] = {}
        self._maps: dict[str, MapReader] = {}

    def read(self, field: Field, record: int) -> StoredMap:
        with prefixed(self._path):
            if field.name not in self._maps:
                if field.name not in self._file.arrays:
                    raise DataError(f"it lost `{field.name}` during the run.\nRun it again.")
                array, share = self._file.arrays[field.name], HELD_BYTES // len(self._wanted)
                own = {other: records for other, records in self._wanted.items() if other.name == field.name}
                self._maps[field.name] = MapReader(
                    array, self._packing(array), own, share, self._scratch, self._options.target
                )
            return self._maps[field.name].read(field, record)

    def point_batches(self, fields: Sequence[Field]) -> Iterator[PointBatch]:
        layout, *others = {field.location for field in fields}
        if others or not isinstance(layout, PointLayout):
            raise geometry.different_points_error(self._path, fields)
        with prefixed(self._path):
            yield from Observations(self._file, layout).batches(fields, self._physical)

    def cell_corners(self, field: Field) -> tuple[Floats, Floats]:
        places: PlaceCoordinates = field.location.places
        with prefixed(self._path):
            return geometry.cell_corners(*places.centres(self._file), places.stated_corners(self._file))

    def axis_angles(self, field: Field) -> Floats:
        axis, falls = field.location.x_axis
        with prefixed(self._path):
            latitude, longitude = field.location.places.centres(self._file)
        angles = geometry.angles_along(latitude, longitude, axis)
        return angles + np.pi if falls else angles

    def take_outside_valid_range(self) -> Mapping[tuple[str, float, float], int]:
        counts = {}
        for name, packing in self._packings.items():
            if packing.outside_count:
                counts[name, *packing.physical_limits], packing.outside_count = packing.outside_count, 0
        return counts

    def close(self) -> None:
        """Remove the temporary files."""
        for maps in self._maps.values():
            maps.close()

    def _packing(self, array: NamedArray) -> Packing:
        if array.name not in self._packings:
            self._packings[array.name] = Packing(array)
            if self._options.valid_range:
                self._packings[array.name].apply_valid_range(map(array.read, regions_of(array.sizes, SAMPLE_VALUES)))
        return self._packings[array.name]

    def _physical(self, array: NamedArray, region: Region) -> NDArray[Any]:
        stored = array.read(region)
        return stored if array.is_text else self._packing(array).stored_map(stored).physical()


def _level_dimensions(array: NamedArray, layout: MapLayout | PointLayout) -> list[str]:
    own = layout.own_dimensions
    return [name for name in array.dimensions if name not in own]


def _check_levels(array: NamedArray, layout: MapLayout | PointLayout) -> None:
    if empty := [name for name in _level_dimensions(array, layout) if not array.sizes[name]]:
        raise DataError(f"`{array.name}` holds no values, as `{empty[0]}` has length 0.\nLeave the file out.")


def _level_values(roles: Roles, dimension: str) -> tuple[Level, ...]:
    axis = roles.axis(dimension)
    if axis is None or axis.shape[0] > MAX_LEVELS:
        return tuple(range(min(roles.sizes[dimension], MAX_LEVELS)))
    values = coordinate_values(axis)
    if axis.is_text:
        return tuple(values.tolist())
    if not np.isfinite(values).all():
        return tuple(range(len(values)))
    if axis.dtype.kind in "iu" and not (values % 1).any():
        return tuple(map(int, values))
    # Through its shortest spelling, the float32 nearest to 0.494 is listed as 0.494, not as 0.49399998784.
    return tuple(float(str(value)) for value in values)


def _merged_dimension(array: NamedArray, layout: MapLayout) -> str:
    """Return "expver" if each record lies in one slice along it, as ERA5's final and its preliminary values do.

    The first and the last record tell.
    """
    if array.sizes.get("expver", 0) < 2 or not layout.time_dimensions or not all(array.shape):
        return ""
    region = {name: slice(0, 1) for name in array.dimensions if name not in (*layout.dimensions, "expver")}
    for record in (slice(0, 1), slice(-1, None)):
        stored = Packing(array).stored_map(array.read(region | dict.fromkeys(layout.time_dimensions, record)))
        slices = arranged(stored.observed, array.dimensions, ("expver", *layout.dimensions))
        if np.count_nonzero(slices.any(axis=(1, 2))) > 1:
            return ""
    return "expver"


def _has_long_chunks(array: NamedArray, layout: MapLayout, times: RecordTimes | None) -> bool:
    """Return whether the chunks of a large variable each hold more than two years."""
    if (
        times is None
        or len(times.stamps) < 2
        or len(layout.time_dimensions) != 1
        or math.prod(array.shape) <= FEW_VALUES
    ):
        return False
    records = min(array.chunks.get(layout.time_dimensions[0], 1), times.count)
    return bool((records - 1) * np.ptp(times.stamps) / (times.count - 1) > 2 * 366 * DAY)
