"""From predicted patches back to maps."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from datakiln.grid.format import HOURS_IN_STEP
from datakiln.grid.read.dataset import PatchDataset, split_of, starts_of

if TYPE_CHECKING:
    import xarray as xr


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
