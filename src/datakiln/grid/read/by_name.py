"""A split as an `xarray.Dataset`, with names, units and CF coordinates."""

import os
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from datakiln.core.readers import Reader
from datakiln.grid.cube import Cube
from datakiln.grid.format import CUBE_FILE
from datakiln.grid.read.split_files import OpenSplit, unit_of_channel

GRID_MAPPING = "crs"


def open_dataset(folder: str | os.PathLike[str], split: str, *, physical: bool = True) -> xr.Dataset:
    """Return a split's cube, with a variable on (time, latitude, longitude) for each channel but the coordinates.

    Nothing is read until it is indexed. Values are in the source's units with every transform undone or, without
    `physical`, as the cube holds them. The times include the earlier steps that the split's first windows need.
    """
    opened = OpenSplit(folder, split)
    variables = {}
    for name in opened.fit.measured:
        values = indexing.LazilyIndexedArray(_ChannelArray(opened, name, physical))
        variables[name] = variable_of(opened, name, values, ("time",), physical=physical)
    own = opened.meta["times"][opened.meta["in_split"]]
    attributes = {"Conventions": "CF-1.8", "split": split, "split_start": str(own[0]), "split_end": str(own[-1])}
    return xr.Dataset(variables, coordinates_of(opened, slice(None)), attributes)


def coordinate(dimensions: str | tuple[str, ...], values: ArrayLike, **attributes: Any) -> xr.Variable:
    """CF allows no missing values in a coordinate, and xarray would declare a fill value for one of floats."""
    return xr.Variable(dimensions, values, attributes, {"_FillValue": None})


def coordinates_of(split: OpenSplit, steps: Any) -> dict[str, xr.Variable]:
    """Return the coordinates of a split's maps at those steps of its cube."""
    meta, cells = split.meta, split.grid.dimensions
    coordinates = {"time": coordinate("time", split.datetimes[steps], standard_name="time", axis="T")}
    for name, axis, units in (("latitude", "Y", "degrees_north"), ("longitude", "X", "degrees_east")):
        along = {"axis": axis} if name in cells else {}
        coordinates[name] = coordinate(name if along else cells, meta[name], standard_name=name, units=units, **along)
    if projection := split.grid.projection:
        coordinates |= {
            name: coordinate(name, meta[name], **about) for name, about in projection.axis_attributes().items()
        }
        coordinates[GRID_MAPPING] = xr.Variable((), np.int32(0), projection.as_cf())
    if meta["holdout"] is not None:
        coordinates["holdout"] = xr.Variable(cells, meta["holdout"], {"long_name": "held out of training"})
    return coordinates


def variable_of(
    split: OpenSplit, channel: str, values: Any, outer: tuple[str, ...], *, physical: bool = True
) -> xr.Variable:
    """Return a channel's maps, which have the dimensions `outer` before their rows and columns."""
    units = unit_of_channel(split.meta, split.fit.channels.index(channel)) if physical else ""
    attributes = {"units": units, "grid_mapping": GRID_MAPPING if split.grid.projection else ""}
    return xr.Variable(
        (*outer, *split.grid.dimensions), values, {name: text for name, text in attributes.items() if text}
    )


class _ChannelArray(Reader, BackendArray):
    """One channel of a cube, as (time, row, column). It pickles without its values, so dask can send it to workers."""

    _unpickled = ("_cube",)

    def __init__(self, split: OpenSplit, name: str, physical: bool) -> None:
        self._split, self._name, self._physical = split, name, physical
        self.shape, self.dtype = (len(split.meta["times"]), *split.grid.shape), np.dtype("f8" if physical else "f4")
        self._open()

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> NDArray[Any]:
        chosen = [np.arange(size)[along] for size, along in zip(self.shape, key, strict=True)]
        steps, rows, columns = map(np.atleast_1d, chosen)
        values = self._cube.values[..., self._split.fit.channels.index(self._name)].transpose(2, 0, 1)
        if all(len(along) and (np.diff(along) == 1).all() for along in (steps, rows, columns)):
            self._cube.prefetch(
                np.array([[rows[0], columns[0], steps[0]]]), (len(rows), len(columns)), np.array([[0, len(steps)]])
            )
            values = np.array(
                values[tuple(slice(along[0], along[-1] + 1) for along in (steps, rows, columns))], order="C"
            )
        else:
            values = values[np.ix_(steps, rows, columns)]
        if self._physical:
            values = self._split.physical(self._name, values, *np.ix_(steps, rows, columns))
        return values.reshape([len(along) for along in chosen if np.ndim(along)])

    def _open(self) -> None:
        self._cube = self._split.files[CUBE_FILE].open(partial(Cube, dimensions=self._split.meta["dimensions"]))
