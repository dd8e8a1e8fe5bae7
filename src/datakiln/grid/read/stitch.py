"""From predicted patches back to maps."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from datakiln.grid.normalizer import climatology_slots, denormalized
from datakiln.grid.read.dataset import PatchDataset, description_of, starts_of
from datakiln.grid.read.split_files import date_of, unit_of_channel

if TYPE_CHECKING:
    import xarray as xr

_AXIS_ATTRIBUTES = {
    "time": {"standard_name": "time", "axis": "T"},
    "lead": {"long_name": "time steps from the last input to the label"},
    "latitude": {"standard_name": "latitude", "units": "degrees_north", "axis": "Y"},
    "longitude": {"standard_name": "longitude", "units": "degrees_east", "axis": "X"},
}


class Stitcher:
    """Gathers a dataset's predictions, in any order, and averages them where patches overlap."""

    def __init__(self, dataset: PatchDataset) -> None:
        self._dataset, self._split = dataset, description_of(dataset)
        meta, shape = self._split.meta, self._split.shape
        self._times = meta["times"][meta["first_label"] :]
        maps = (len(self._times), len(shape.label_steps), len(meta["latitude"]), len(meta["longitude"]))
        self._sums, self._counts = np.zeros((shape.targets, *maps)), np.zeros(maps, np.uint32)

    def add(self, indices: ArrayLike, predictions: ArrayLike) -> None:
        """Add the predictions for the samples at these positions in the dataset.

        They are normalized, and shaped like a batch's `y`. With one target, its last dimension may be left out.
        """
        starts, shape, given = starts_of(self._dataset, indices), self._split.shape, np.asarray(predictions)
        expected = (len(starts), *shape.labels)
        if expected not in (given.shape, (*given.shape, 1)):
            raise ValueError(f"Expected predictions of shape {expected}, not {given.shape}.")
        label_steps = (shape.label_steps - self._split.meta["first_label"]).tolist()
        patches = given.reshape(*expected[:3], len(label_steps), shape.targets).transpose(0, 3, 4, 1, 2)
        for (row, column, step), patch in zip(starts.tolist(), patches, strict=True):
            rows, columns = slice(row, row + shape.rows), self._columns_from(column)
            for lead, label_step in enumerate(label_steps):
                self._sums[:, step + label_step, lead][:, rows, columns] += patch[lead]
                self._counts[step + label_step, lead][rows, columns] += 1

    def to_xarray(self) -> "xr.DataArray | xr.Dataset":
        """Return maps in the source's units, with every transform undone. Land, and what no patch covered, is NaN.

        They are (time, latitude, longitude) or, with `lead`, (time, lead, latitude, longitude), where `time` is that of
        the label. A list of targets gives a `Dataset`, and one name a `DataArray`.
        """
        import xarray as xr

        meta, shape, targets = self._split.meta, self._split.shape, self._split.fit.targets
        axes = {"time": self._datetimes(), "lead": list(shape.leads), **{a: meta[a] for a in ("latitude", "longitude")}}
        dimensions = [name for name in axes if name != "lead" or shape.leads]
        # CF allows no missing values in a coordinate, and xarray would declare a fill value for one of floats.
        coordinates = {
            name: xr.Variable(name, axes[name], _AXIS_ATTRIBUTES[name], {"_FillValue": None}) for name in dimensions
        }
        if meta["holdout"] is not None:
            coordinates["holdout"] = xr.Variable(
                dimensions[-2:], meta["holdout"], {"long_name": "held out of training"}
            )
        maps = {}
        for position, target in enumerate(targets):
            values, units = self._physical(position), unit_of_channel(meta, position - len(targets))
            attributes = {"units": units} if units else {}
            maps[target] = xr.DataArray(
                values if shape.leads else values[:, 0], coordinates, dimensions, target, attributes
            )
        return xr.Dataset(maps) if meta["target_is_list"] else maps[targets[0]]

    def _columns_from(self, first: int) -> slice | NDArray[np.int64]:
        """Return the positions of a patch's longitudes, which may cross the seam."""
        stop, longitudes = first + self._split.shape.columns, self._counts.shape[-1]
        return slice(first, stop) if stop <= longitudes else np.arange(first, stop) % longitudes

    def _physical(self, position: int) -> NDArray[np.float64]:
        """Return one target's maps in the source's units, as (time, lead, latitude, longitude)."""
        fit, sums = self._split.fit, self._sums[position]
        means = np.divide(sums, self._counts, out=np.full(sums.shape, np.nan), where=self._counts > 0)
        means[..., self._split.meta["land"]] = np.nan
        values = denormalized(fit, fit.targets[position], means)
        if (climatology := self._split.maps.climatologies.get(fit.targets[position])) is not None:
            _, month, _, hour = np.array([date_of(text) for text in self._times]).T
            values += climatology[climatology_slots(fit.time_step, {"month": month, "hour": hour})][:, None]
        return values

    def _datetimes(self) -> Any:
        if (calendar := self._split.meta["calendar"]) == "standard":
            return self._times.astype("datetime64[s]")
        import cftime

        return [cftime.datetime(*date_of(text), calendar=calendar) for text in self._times]
