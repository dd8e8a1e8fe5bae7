"""An open NetCDF, GRIB or Zarr source."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError, prefixed
from datakiln.grid.formats.stored import ArrayCollection, NamedArray, Region, regions_of
from datakiln.grid.cf.layout import FileLayout, RecordLayout, file_layout
from datakiln.grid.cf.packing import Packing
from datakiln.grid.cf.points import PointLayout
from datakiln.grid.cf.variable_maps import VariableMaps
from datakiln.grid.sources.contents import FileContents
from datakiln.grid.formats.detection import format_of, require_readers
from datakiln.grid.sources.source_file import Layer, PointBatch, ReadOptions, SourceFile, StoredMap

HELD_BYTES = 32 << 20
"""The memory for decoded maps that wait to be read, shared among all layers. More than that goes to `scratch`."""
SAMPLE_VALUES = 1 << 22


@contextmanager
def open_array_file(path: Path, options: ReadOptions, scratch: Path | None = None) -> Iterator[SourceFile]:
    """Open a NetCDF file, a GRIB file or a Zarr store. Temporary files go below `scratch`, and are removed."""
    with ExitStack() as stack:
        with prefixed(path):
            layout = file_layout(stack.enter_context(_open_collection(path)), options.coordinates, options.points)
        yield stack.enter_context(closing(ArrayFile(path, layout, options.valid_range, scratch)))


def _open_collection(path: Path) -> AbstractContextManager[ArrayCollection]:
    """Each format's library is imported only when a file needs it."""
    file_format = format_of(path)
    require_readers([file_format])
    if file_format == "grib":
        from datakiln.grid.formats.grib import open_grib

        return open_grib(path)
    if file_format == "zarr":
        from datakiln.grid.formats.zarr import open_zarr

        return open_zarr(path)
    from datakiln.grid.formats.netcdf import open_netcdf

    return open_netcdf(path)


class ArrayFile:
    """The `SourceFile` of the formats that hold arrays."""

    def __init__(self, path: Path, layout: FileLayout, valid_range: bool, scratch: Path | None) -> None:
        self._path, self._layout, self._valid_range, self._scratch = path, layout, valid_range, scratch
        self._packings: dict[str, Packing] = {}
        self._maps: dict[str, VariableMaps] = {}

    @cached_property
    def contents(self) -> FileContents:
        with prefixed(self._path):
            return self._layout.contents(self._path.name)

    def expect(self, records: Mapping[Layer, range]) -> None:
        with prefixed(self._path):
            for name in {layer.variable for layer in records}:
                own = {layer: each for layer, each in records.items() if layer.variable == name}
                self._maps_of(name).expect(own, HELD_BYTES // len(records))

    def read(self, layer: Layer, record: int) -> StoredMap:
        with prefixed(self._path):
            return self._maps_of(layer.variable).read(layer, record)

    def cell_corners(self, variable: str) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        with prefixed(self._path):
            corners = self._record_layout(variable).maps.corners
            assert corners, "only a curvilinear grid has corners of its own"
            return corners()

    def point_batches(self, layers: Sequence[Layer]) -> Iterator[PointBatch]:
        with prefixed(self._path):
            layouts = {self._layout_of(layer.variable) for layer in layers}
            layout, *others = layouts or list(self._layout.layouts.values())[:1]
            if others or not isinstance(layout, PointLayout):
                names = ", ".join(dict.fromkeys(f"`{layer.variable}`" for layer in layers))
                raise DataError(
                    f"{names} are not all observed at the same points.\n"
                    "Give each a source of its own, with `points: true` only for those that have places."
                )
            arrays = {layer: self._layout.roles.arrays[layer.variable] for layer in layers}
            yield from layout.batches({layer: (each, partial(self._physical, each)) for layer, each in arrays.items()})

    def outside_valid_range(self) -> Mapping[str, tuple[int, float, float]]:
        packings = self._packings.items()
        return {name: (each.outside_count, *each.physical_limits) for name, each in packings if each.outside_count}

    def close(self) -> None:
        for maps in self._maps.values():
            maps.close()

    def _layout_of(self, name: str) -> RecordLayout | PointLayout:
        if name in self._layout.problems:
            raise DataError(self._layout.problems[name])
        return self._layout.layouts[name]

    def _record_layout(self, name: str) -> RecordLayout:
        if isinstance(layout := self._layout_of(name), PointLayout):
            raise DataError(
                f"`{name}` is observed at scattered points, not on a grid.\n"
                "List the file under `sources` with `points: true`, and set `grid`."
            )
        return layout

    def _maps_of(self, name: str) -> VariableMaps:
        if name not in self._maps:
            layout, array = self._record_layout(name), self._layout.roles.arrays[name]
            self._maps[name] = VariableMaps(self._layout, array, layout, self._packing(array), self._scratch)
        return self._maps[name]

    def _packing(self, array: NamedArray) -> Packing:
        if array.name not in self._packings:
            self._packings[array.name] = Packing(array)
            if self._valid_range:
                self._packings[array.name].apply_valid_range(map(array.read, regions_of(array.sizes, SAMPLE_VALUES)))
        return self._packings[array.name]

    def _physical(self, array: NamedArray, region: Region) -> NDArray[Any]:
        stored = array.read(region)
        return stored if array.is_text else self._packing(array).stored_map(stored).physical()
