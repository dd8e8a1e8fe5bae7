"""The `FieldFormat` of NetCDF, Zarr and GeoTIFF, whose arrays follow the CF conventions or come near them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError, prefixed
from datakiln.grid.cf import geometry
from datakiln.grid.cf.fields import FieldFinder
from datakiln.grid.cf.maps import MapReader
from datakiln.grid.cf.places import PlaceCoordinates
from datakiln.grid.cf.points import Observations, PointLayout
from datakiln.grid.cf.roles import Roles
from datakiln.grid.cf.values import Packing
from datakiln.grid.field import Field, PointBatch, ReadOptions, StoredMap
from datakiln.grid.formats.stored import ArrayCollection, NamedArray, Region, regions_of
from datakiln.grid.grid import Floats

HELD_BYTES = 32 << 20
"""The memory for decoded maps that wait to be read, shared among all fields. More than that goes to `scratch`."""
SAMPLE_VALUES = 1 << 22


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
