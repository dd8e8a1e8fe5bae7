"""Reading one map at a time from an array, whatever its chunks, so that none is decoded again for each map."""

import itertools
import math
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.grid.formats.stored import NamedArray, arranged

READ_AHEAD_BYTES = 1 << 20
"""Small maps are read this many bytes at a time, since a call to a library costs as much as 100 kB of values."""
TILE_BYTES = 16 << 20
"""How much is decoded at once on the way to a temporary file."""

Position = Mapping[str, int]
"""Where one map is along each dimension that is not one of its own two."""


class MapReader:
    """Reads the maps of one array. Those that share their chunks are decoded together, and kept until they are used.

    They are kept in memory if they fit in `bytes_per_layer`, and else in a temporary file.
    """

    def __init__(
        self,
        array: NamedArray,
        map_dimensions: tuple[str, str],
        time_dimensions: tuple[str, ...],
        scratch: Path | None,
    ) -> None:
        self._array, self._map_dimensions, self._scratch = array, map_dimensions, scratch
        self._time_dimensions = [name for name in time_dimensions if name in array.dimensions]
        self._outer = tuple(name for name in array.dimensions if name not in map_dimensions)
        self._chunks = dict(zip(array.dimensions, array.chunk_shape() or itertools.repeat(1), strict=False))
        self._map_bytes = array.dtype.itemsize * math.prod(array.sizes.get(name, 1) for name in map_dimensions)
        self._slabs: dict[tuple[int, ...], _Slab] = {}
        self.expected: dict[str, Collection[int]] = {}
        """The positions that will be asked for along each dimension. Of a time that is not listed, all will."""
        self.bytes_per_layer = 32 << 20

    def read(self, position: Position) -> NDArray[Any]:
        """Return the stored values of one map, as (rows, columns)."""
        levels = tuple(
            position[name] // self._chunks[name] for name in self._outer if name not in self._time_dimensions
        )
        if levels in self._slabs and not self._slabs[levels].holds(position):
            self._slabs.pop(levels).close()
        if levels not in self._slabs:
            self._slabs[levels] = self._decode({name: self._span(name, position[name]) for name in self._outer})
        return self._slabs[levels].map_at(position)

    def close(self) -> None:
        while self._slabs:
            self._slabs.popitem()[1].close()

    def _span(self, dimension: str, position: int) -> range:
        """Return the positions along a dimension that are worth decoding together with the given one."""
        length, is_time = self._chunks[dimension], dimension in self._time_dimensions
        if [dimension] == self._time_dimensions[-1:]:
            length *= max(1, READ_AHEAD_BYTES // (length * self._map_bytes))
        start = position - position % length
        chunk = range(start, min(start + length, self._array.sizes[dimension]))
        expected = self.expected.get(dimension, chunk if is_time else ())
        wanted = [position, *(each for each in chunk if each in expected)]
        return range(min(wanted), max(wanted) + 1)

    def _decode(self, spans: dict[str, range]) -> "_Slab":
        layers = math.prod(len(span) for name, span in spans.items() if name not in self._time_dimensions)
        maps = math.prod(map(len, spans.values()))
        fits = maps == 1 or maps * self._map_bytes <= max(min(layers, 2) * self.bytes_per_layer, READ_AHEAD_BYTES)
        region = {name: slice(span.start, span.stop) for name, span in spans.items()}
        order = (*spans, *self._map_dimensions)

        def values_in(tile: tuple[slice, slice]) -> NDArray[Any]:
            values = self._array.read(region | dict(zip(self._map_dimensions, tile, strict=True)))
            return arranged(values, self._array.dimensions, order)

        if fits:
            return _Slab(spans, values_in((slice(None), slice(None))))
        rows, columns = (self._array.sizes.get(name, 1) for name in self._map_dimensions)
        slab = _SpooledSlab(spans, np.empty((rows, columns), self._array.dtype), self._scratch)
        for tile in self._tiles(rows, columns, maps):
            slab.append(tile, values_in(tile))
        return slab

    def _tiles(self, rows: int, columns: int, maps: int) -> Iterator[tuple[slice, slice]]:
        """Yield parts of the map that consist of whole chunks, and take about `TILE_BYTES` for so many maps."""
        height, width = (self._chunks.get(name, 1) for name in self._map_dimensions)
        cells = TILE_BYTES // (maps * self._array.dtype.itemsize)
        width = min(columns, width * max(1, cells // (height * width)))
        height *= max(1, cells // (height * width))
        for top, left in itertools.product(range(0, rows, height), range(0, columns, width)):
            yield slice(top, top + height), slice(left, left + width)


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
        self._tiles: list[tuple[tuple[slice, slice], int]] = []

    def append(self, tile: tuple[slice, slice], values: NDArray[Any]) -> None:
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
