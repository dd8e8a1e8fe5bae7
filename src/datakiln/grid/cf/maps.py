"""Reading one map at a time from an array, whatever its chunks, so that none is decoded again for each map."""

import itertools
import math
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.cf.geometry import AS_STORED, MapOrder
from datakiln.grid.cf.places import NO_DIMENSIONS, PlaceCoordinates
from datakiln.grid.cf.values import Packing
from datakiln.grid.field import Field, StoredMap
from datakiln.grid.formats.stored import NamedArray, arranged
from datakiln.grid.grid import Grid

READ_AHEAD_BYTES = 1 << 20
"""Small maps are read this many bytes at a time, since a call to a library costs as much as 100 kB of values."""
TILE_BYTES = 16 << 20
"""How much is decoded at once on the way to a temporary file."""

Tile = tuple[slice, slice]
"""Some rows and columns of a stored map."""
Position = Mapping[str, int]
"""Where one map is along each dimension that is not one of its own two."""


@dataclass(frozen=True)
class MapLayout:
    """The `location` of a field whose records are maps, or the single values of a series."""

    dimensions: tuple[str, str] = NO_DIMENSIONS
    """Those of a map's rows and columns."""
    order: MapOrder = AS_STORED
    places: PlaceCoordinates | None = None
    time_dimensions: tuple[str, ...] = ()
    time_shape: tuple[int, ...] = ()
    """The records run through the `time_dimensions`, of these lengths, with the last varying fastest."""
    x_axis: tuple[int, bool] = (1, False)
    """For a vector: the axis of a map along which x runs, and whether x falls along it."""
    merged: str = ""
    """The dimension whose slices each hold other records, as ERA5's `expver` does."""

    @property
    def own_dimensions(self) -> set[str]:
        """All dimensions that are no levels."""
        return {*self.dimensions, *self.time_dimensions, self.merged}


class MapReader:
    """Reads the maps of one array. Those that share their chunks are decoded together, and kept until they are used.

    They are kept in memory if they fit in `bytes_per_field`, and else in a temporary file below `scratch`.
    """

    def __init__(
        self,
        array: NamedArray,
        packing: Packing,
        wanted: Mapping[Field, range],
        bytes_per_field: int,
        scratch: Path | None,
        target: Grid | None = None,
    ) -> None:
        """`wanted` are the array's fields that will be read, at least one, with their records.

        Of a remote array, only the chunks that the grid `target` needs are read. The rest of a map is missing.
        """
        self._array, self._packing, self._bytes_per_field, self._scratch = array, packing, bytes_per_field, scratch
        self._layout: MapLayout = next(iter(wanted)).location
        self._times = [name for name in self._layout.time_dimensions if name in array.dimensions]
        self._levels = [name for name in array.dimensions if name not in (*self._layout.dimensions, *self._times)]
        self._chunks = array.chunks
        self._map_shape = [array.sizes.get(name, 1) for name in self._layout.dimensions]
        self._map_bytes = array.dtype.itemsize * math.prod(self._map_shape)
        self._read_ahead = max(READ_AHEAD_BYTES, 2 * bytes_per_field if array.is_remote else 0)
        self._needed = self._needed_tiles(next(iter(wanted)).place, target) if array.is_remote and target else None
        self._slabs: dict[tuple[int, ...], _Slab] = {}
        # The positions that will be asked for along each dimension.
        self._expected: dict[str, range | set[int]] = {name: range(size) for name, size in array.sizes.items()}
        for name in set(self._levels) - {self._layout.merged}:
            self._expected[name] = {array.positions(field.positions)[name] for field in wanted}
        if len(self._layout.time_dimensions) == 1:
            starts, stops = zip(*((records.start, records.stop) for records in wanted.values()), strict=True)
            self._expected[self._layout.time_dimensions[0]] = range(min(starts), max(stops))

    def read(self, field: Field, record: int) -> StoredMap:
        """Return one record in the order of its grid, with its missing values marked."""
        layout, position = self._layout, self._array.positions(field.positions)
        for name, size in zip(layout.time_dimensions[::-1], layout.time_shape[::-1], strict=True):
            record, position[name] = divmod(record, size)
        stored = self._stored(position)
        for other_slice in range(1, self._array.sizes.get(layout.merged, 1)):
            stored = self._merge(stored, self._stored(position | {layout.merged: other_slice}))
        return layout.order.applied(stored, field.name)

    def close(self) -> None:
        """Remove the temporary files."""
        while self._slabs:
            self._slabs.popitem()[1].close()

    def _merge(self, one: StoredMap, other: StoredMap) -> StoredMap:
        if (one.observed & other.observed & (one.values != other.values)).any():
            raise DataError(
                f"`{self._array.name}` has other values in each slice of `{self._layout.merged}` for some records.\n"
                f"Keep one slice, as with `ncks -d {self._layout.merged},0 IN OUT`."
            )
        values = np.where(one.observed, one.values, other.values)
        return replace(one, values=values, observed=one.observed | other.observed)

    def _stored(self, position: Position) -> StoredMap:
        chunk = tuple(position[name] // self._chunks[name] for name in self._levels)
        if chunk in self._slabs and not self._slabs[chunk].holds(position):
            self._slabs.pop(chunk).close()
        if chunk not in self._slabs:
            outer = (name for name in self._array.dimensions if name not in self._layout.dimensions)
            self._slabs[chunk] = self._decode({name: self._span(name, position[name]) for name in outer})
        return self._packing.stored_map(self._slabs[chunk].map_at(position))

    def _span(self, dimension: str, position: int) -> range:
        """Return the positions along a dimension that are worth decoding together with the given one."""
        length = self._chunks[dimension]
        if [dimension] == self._times[-1:]:
            length *= max(1, self._read_ahead // (length * self._map_bytes))
        start = position - position % length
        wanted = [position, *(other for other in range(start, start + length) if other in self._expected[dimension])]
        return range(min(wanted), max(wanted) + 1)

    def _decode(self, spans: dict[str, range]) -> "_Slab":
        fields = math.prod(len(spans[name]) for name in self._levels)
        maps = math.prod(map(len, spans.values()))
        region = {name: slice(span.start, span.stop) for name, span in spans.items()}

        def stored_in(tile: Tile) -> NDArray[Any]:
            values = self._array.read(region | dict(zip(self._layout.dimensions, tile, strict=True)))
            return arranged(values, self._array.dimensions, (*spans, *self._layout.dimensions))

        def values_in(tile: Tile) -> NDArray[Any]:
            if self._needed is None:
                return stored_in(tile)
            rows, columns = (range(size)[part] for size, part in zip(self._map_shape, tile, strict=True))
            values = np.full(
                (*map(len, spans.values()), len(rows), len(columns)), self._packing.blank, self._array.dtype
            )
            for needed in self._needed:
                own = _overlap(rows, needed[0]), _overlap(columns, needed[1])
                if all(part.start < part.stop for part in own):
                    values[..., _shifted(own[0], rows.start), _shifted(own[1], columns.start)] = stored_in(own)
            return values

        if maps == 1 or maps * self._map_bytes <= max(min(fields, 2) * self._bytes_per_field, self._read_ahead):
            return _Slab(spans, values_in((slice(None), slice(None))))
        slab = _SpooledSlab(spans, np.empty(self._map_shape, self._array.dtype), self._scratch)
        for tile in self._tiles(maps):
            slab.append(tile, values_in(tile))
        return slab

    def _needed_tiles(self, grid: object, target: Grid) -> list[Tile] | None:
        """Return the parts of a stored map that lie near the target, unless the others cannot be marked missing."""
        order = self._layout.order
        if (
            not isinstance(grid, Grid)
            or order.axes is None
            or order.is_transposed
            or order.repeats
            or self._packing.blank is None
        ):
            return None
        runs = []
        for size, axis, is_near in zip(self._map_shape, order.axes, grid.near(target), strict=True):
            is_needed = np.zeros(size, bool)
            is_needed[axis.index] = is_near
            edges = np.flatnonzero(np.diff(is_needed, prepend=False, append=False)).reshape(-1, 2)
            runs.append([slice(*ends) for ends in edges.tolist()])
        tiles = list(itertools.product(runs[0], runs[1]))
        # One read across a seam is cheaper than two of the same chunks.
        return (
            tiles
            if any(
                self._chunks.get(name, 1) < size
                for name, size in zip(self._layout.dimensions, self._map_shape, strict=True)
            )
            else None
        )

    def _tiles(self, maps: int) -> Iterator[Tile]:
        """Yield parts of the map that consist of whole chunks, and take about `TILE_BYTES` for so many maps."""
        rows, columns = self._map_shape
        height, width = (self._chunks.get(name, 1) for name in self._layout.dimensions)
        cells = TILE_BYTES // (maps * self._array.dtype.itemsize)
        width = min(columns, width * max(1, cells // (height * width)))
        height *= max(1, cells // (height * width))
        for top, left in itertools.product(range(0, rows, height), range(0, columns, width)):
            yield slice(top, top + height), slice(left, left + width)


def _overlap(whole: range, part: slice) -> slice:
    return slice(max(whole.start, part.start), min(whole.stop, part.stop))


def _shifted(part: slice, origin: int) -> slice:
    return slice(part.start - origin, part.stop - origin)


class _Slab:
    """Decoded maps in memory: those at every position within some spans."""

    def __init__(self, spans: dict[str, range], values: NDArray[Any]) -> None:
        self._spans, self._values = spans, values

    def holds(self, position: Position) -> bool:
        return all(position[name] in span for name, span in self._spans.items())

    def map_at(self, position: Position) -> NDArray[Any]:
        values: NDArray[Any] = self._values[tuple(position[name] - span.start for name, span in self._spans.items())]
        return values

    def close(self) -> None:
        """Give up what is held outside memory."""


class _SpooledSlab(_Slab):
    """Decoded maps in a temporary file, one tile after another. A memory map would count as the job's memory."""

    def __init__(self, spans: dict[str, range], like: NDArray[Any], scratch: Path | None) -> None:
        super().__init__(spans, like)
        self._file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        self._tiles: list[tuple[Tile, int]] = []

    def append(self, tile: Tile, values: NDArray[Any]) -> None:
        self._tiles.append((tile, self._file.tell()))
        self._file.write(np.ascontiguousarray(values).data)

    def map_at(self, position: Position) -> NDArray[Any]:
        number = 0
        for name, span in self._spans.items():
            number = number * len(span) + position[name] - span.start
        values = np.empty_like(self._values)
        for tile, start in self._tiles:
            part = values[tile]
            self._file.seek(start + number * part.nbytes)
            part[...] = np.frombuffer(self._file.read(part.nbytes), values.dtype).reshape(part.shape)
        return values

    def close(self) -> None:
        self._file.close()
