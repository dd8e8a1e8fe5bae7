"""An open source file of any format: what it holds, and its values, one map or one batch of points at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from datakiln.grid.sources.contents import FileContents
from datakiln.grid.sources.files import format_of


@dataclass(frozen=True)
class ReadOptions:
    """The settings that decide how a file is read. `FileContents` depends on the first two alone."""

    coordinates: dict[str, str] = field(default_factory=dict)
    points: bool = False
    valid_range: bool = True


class Layer(NamedTuple):
    """A variable at one position along each dimension of `Variable.levels`."""

    variable: str
    positions: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True)
class StoredMap:
    """One record of one layer, before it is unpacked, since packed integers are the fastest to add up."""

    values: NDArray[Any]
    """(latitude, longitude), or a curvilinear grid's shape, or (1, 1) for a series. It may be read-only, or text."""
    observed: NDArray[np.bool_]
    """False for fill values, NaN, and values outside the valid range. It has the shape of `values`."""
    scale: float = 1.0
    offset: float = 0.0
    unpacked_type: type[np.floating[Any]] = np.float32
    """The type that the file means its physical values to have."""

    def physical(self) -> NDArray[np.floating[Any]]:
        """Return a new array of the values in their units, with NaN where they are not observed."""
        values = self.values.astype(self.unpacked_type)
        if (self.scale, self.offset) != (1, 0):
            values *= self.unpacked_type(self.scale)
            values += self.unpacked_type(self.offset)
        np.copyto(values, np.nan, where=~self.observed)
        return values


@dataclass(frozen=True)
class PointBatch:
    """Scattered observations. Every array has one item for each. Those without a place or a time are left out."""

    latitude: NDArray[np.float64]
    longitude: NDArray[np.float64]
    seconds: NDArray[np.int64] | None
    """Counted as `RecordTimes.stamps` are; None if the file has no time."""
    values: dict[Layer, NDArray[Any]]
    """Floats in physical units, with NaN for missing; or NumPy strings, with "" for missing."""


class SourceFile(Protocol):
    """Every method raises a `DataError` that names the file, and holds memory that does not grow with its length."""

    @property
    def contents(self) -> FileContents:
        """What the file holds. Working it out decodes coordinates, but no map."""

    def expect(self, records: Mapping[Layer, range]) -> None:
        """Say once, before `read`, what will be asked for, so that nothing is decoded twice."""

    def read(self, layer: Layer, record: int) -> StoredMap:
        """Return one record, by its position in `RecordTimes`; 0 for a variable without time."""

    def cell_corners(self, variable: str) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the latitudes and the longitudes around each cell of a curvilinear grid, each (rows, columns, 4).

        They are in order around the cell, and NaN for a cell that has no place or repeats another.
        """

    def point_batches(self, layers: Sequence[Layer]) -> Iterator[PointBatch]:
        """Yield all the observations of a file that was opened with `points`."""

    def outside_valid_range(self) -> Mapping[str, tuple[int, float, float]]:
        """For each variable that had such values so far: their number, and the limits in physical units."""


def open_source(path: Path, options: ReadOptions, scratch: Path | None = None) -> AbstractContextManager[SourceFile]:
    """Open a file of any format. Temporary files go below `scratch`, or the system's folder, and are removed."""
    if format_of(path) in ("netcdf", "grib", "zarr"):
        from datakiln.grid.sources.arrays.file import open_array_file

        return open_array_file(path, options, scratch)
    from datakiln.grid.sources.tables.file import open_table_file

    return open_table_file(path, options, scratch)
