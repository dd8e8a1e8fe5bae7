"""A split, and the predictions for it, as xarray objects with names, units and CF coordinates."""

import os
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from datakiln.core.readers import Reader
from datakiln.grid.cube import Cube
from datakiln.grid.format import CUBE_FILE, HOURS_IN_STEP
from datakiln.grid.read.dataset import PatchDataset, split_of, starts_of
from datakiln.grid.read.split_files import OpenSplit, unit_of_channel

if TYPE_CHECKING:
    import xarray as xr

GRID_MAPPING = "crs"


class Stitcher:
    """Gathers a dataset's predictions, in any order, and averages them where patches overlap."""

    def __init__(self, dataset: PatchDataset) -> None:
        self._dataset, (self._split, self._shape) = dataset, split_of(dataset)
        meta = self._split.meta
        is_label = meta["in_split"] & (np.arange(len(meta["times"])) >= meta["first_label"])
        self._steps, self._position_of = np.flatnonzero(is_label), np.cumsum(is_label) - 1
        maps = (len(self._steps), len(self._shape.label_steps), *self._split.grid.shape)
        self._sums, self._counts = np.zeros((self._shape.targets, *maps)), np.zeros(maps, np.uint32)

    def add(self, indices: ArrayLike, predictions: ArrayLike) -> None:
        """Add the predictions for the samples at these positions in the dataset.

        They are normalized, and shaped like a batch's `y`. With one target, its dimension may be left out.
        """
        starts, shape, given = starts_of(self._dataset, indices), self._shape, np.asarray(predictions)
        cells, inner = (shape.rows, shape.columns), shape.labels[2:]
        forms = [
            (len(starts), *own, *cells) if shape.channels_first else (len(starts), *cells, *own)
            for own in (inner, inner[:-1])
        ]
        if given.shape not in forms[: 2 if shape.targets == 1 else 1]:
            raise ValueError(f"Expected predictions of shape {forms[0]}, not {given.shape}.")
        given = given if shape.channels_first else np.moveaxis(given, (1, 2), (-2, -1))
        patches = given.reshape(len(starts), len(shape.label_steps), shape.targets, *cells)
        for (row, column, step), patch in zip(starts.tolist(), patches, strict=True):
            rows, columns = slice(row, row + shape.rows), self._columns_from(column)
            for lead, position in enumerate(self._position_of[step + shape.label_steps].tolist()):
                self._sums[:, position, lead][:, rows, columns] += patch[lead]
                self._counts[position, lead][rows, columns] += 1

    def to_xarray(self) -> "xr.DataArray | xr.Dataset":
        """Return maps in the source's units, with every transform undone. Land, and what no patch covered, is NaN.

        They are (time, latitude, longitude) or, with `lead`, (time, lead, latitude, longitude), where `time` is that of
        the label. A list of targets gives a `Dataset`, and one name a `DataArray`.
        """
        import xarray as xr

        from datakiln.grid.read.by_name import coordinate, coordinates_of, variable_of

        split, leads, targets = self._split, self._shape.leads, self._split.fit.targets
        coordinates = coordinates_of(split, self._steps)
        if leads:
            step = split.fit.time_step
            units = f"{HOURS_IN_STEP[step]} hours".removeprefix("1 ") if step in HOURS_IN_STEP else f"{step}s"
            about = "time steps from the last input to the label"
            coordinates["lead"] = coordinate(
                "lead", list(leads), standard_name="forecast_period", long_name=about, units=units
            )
        maps = {}
        for position, target in enumerate(targets):
            values = self._physical(position)
            maps[target] = variable_of(
                split, target, values if leads else values[:, 0], ("time", "lead")[: 1 + bool(leads)]
            )
        dataset = xr.Dataset(maps, coordinates)
        return dataset if split.meta["target_is_list"] else dataset[targets[0]]

    def _columns_from(self, first: int) -> slice | NDArray[np.int64]:
        """Return the positions of a patch's longitudes, which may cross the seam."""
        stop, longitudes = first + self._shape.columns, self._counts.shape[-1]
        return slice(first, stop) if stop <= longitudes else np.arange(first, stop) % longitudes

    def _physical(self, position: int) -> NDArray[np.float64]:
        """Return one target's maps in the source's units, as (time, lead, latitude, longitude)."""
        sums, (rows, columns) = self._sums[position], np.indices(self._split.grid.shape, sparse=True)
        means = np.divide(sums, self._counts, out=np.full(sums.shape, np.nan), where=self._counts > 0)
        means[..., self._split.meta["land"]] = np.nan
        return self._split.physical(
            self._split.fit.targets[position], means, self._steps[:, None, None, None], rows, columns
        )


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
