"""One gridded variable or series, read record by record onto its sorted grid."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import warn
from datakiln.grid.cf.chunks import MapReader
from datakiln.grid.formats.stored import NamedArray
from datakiln.grid.cf.layout import FileLayout, RecordLayout
from datakiln.grid.cf.packing import Packing
from datakiln.grid.sources.source_file import Layer, StoredMap


class VariableMaps:
    """Gives the maps of one variable in the order of its grid, with their missing values marked."""

    def __init__(
        self, file: FileLayout, array: NamedArray, layout: RecordLayout, packing: Packing, scratch: Path | None
    ) -> None:
        self._array, self._layout, self._packing = array, layout, packing
        self._time_shape = tuple(file.roles.sizes[name] for name in layout.time_dimensions)
        self._merged = file.merged_dimension(array, layout)
        self._reader = MapReader(array, layout.maps.dimensions, layout.time_dimensions, scratch)

    def expect(self, records: Mapping[Layer, range], bytes_per_layer: int) -> None:
        """Note which records of which layers of this variable will be read, and the memory that each may hold."""
        self._reader.bytes_per_layer = bytes_per_layer
        positions = [self._array.positions(layer.positions) for layer in records]
        for name in set(self._array.dimensions) - set(self._layout.time_dimensions):
            self._reader.expected[name] = {each[name] for each in positions}
        if self._merged:
            self._reader.expected[self._merged] = range(self._array.sizes[self._merged])
        if len(self._time_shape) == 1:
            starts, stops = zip(*((each.start, each.stop) for each in records.values()), strict=True)
            self._reader.expected[self._layout.time_dimensions[0]] = range(min(starts), max(stops))

    def read(self, layer: Layer, record: int) -> StoredMap:
        position = self._array.positions(layer.positions)
        if self._time_shape:
            position |= zip(
                self._layout.time_dimensions, map(int, np.unravel_index(record, self._time_shape)), strict=True
            )
        if self._merged is None:
            return self._map_at(position)
        slices = (self._map_at(position | {self._merged: each}) for each in range(self._array.sizes[self._merged]))
        return self._merge(slices)

    def close(self) -> None:
        self._reader.close()

    def _map_at(self, position: Mapping[str, int]) -> StoredMap:
        values = self._reader.read(position)
        if self._layout.maps.axes is None:
            return self._packing.stored_map(values)
        latitude, longitude = self._layout.maps.axes
        if longitude.repeats:
            self._check_repeats(values, longitude.repeats)
        return self._packing.stored_map(values[latitude.order][:, longitude.order])

    def _check_repeats(self, values: NDArray[Any], repeats: tuple[tuple[int, int], ...]) -> None:
        left_out, kept = (values[:, list(columns)] for columns in zip(*repeats, strict=True))
        if not np.allclose(left_out, kept, rtol=1e-5, atol=0, equal_nan=True):
            warn(
                f"`{self._array.name}` has a meridian twice, such as 0 and 360, with other values each time. "
                "Those at the lower longitude are used."
            )

    def _merge(self, slices: Iterator[StoredMap]) -> StoredMap:
        """Return, for each cell, the value of the first slice that has one."""
        merged = next(slices)
        for other in slices:
            if (merged.observed & other.observed & (merged.values != other.values)).any():
                warn(
                    f"`{self._array.name}` has values in more than one slice of `{self._merged}` for some records. "
                    "Those of the first slice are used."
                )
            values = np.where(merged.observed, merged.values, other.values)
            merged = replace(merged, values=values, observed=merged.observed | other.observed)
        return merged
