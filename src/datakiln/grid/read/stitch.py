"""From predicted patches back to maps."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from datakiln.grid.read.dataset import PatchDataset, description_of, starts_of

if TYPE_CHECKING:
    import xarray as xr


class Stitcher:
    """Gathers a dataset's predictions, in any order, and averages them where patches overlap."""

    def __init__(self, dataset: PatchDataset) -> None:
        self._dataset = dataset
        self._meta, self._normalizer = description_of(dataset)
        latitudes, longitudes, steps, _ = self._meta["shape"]
        self._sums = np.zeros((steps - self._meta["first_label"], latitudes, longitudes))
        self._counts = np.zeros(self._sums.shape, np.uint32)

    def add(self, indices: ArrayLike, predictions: ArrayLike) -> None:
        """`indices` are positions in the dataset. `predictions` are normalized, and (batch, patch, patch[, 1])."""
        starts, patch = starts_of(self._dataset, indices), self._meta["patch"]
        maps = np.asarray(predictions)
        if maps.shape not in ((len(starts), patch, patch), (len(starts), patch, patch, 1)):
            raise ValueError(f"Expected predictions of shape {(len(starts), patch, patch, 1)}, not {maps.shape}.")
        to_label = self._meta["window"] - 1 - self._meta["first_label"]
        for (row, column, time), each in zip(starts.tolist(), maps.reshape(-1, patch, patch), strict=True):
            place = time + to_label, slice(row, row + patch), slice(column, column + patch)
            self._sums[place] += each
            self._counts[place] += 1

    def to_xarray(self) -> "xr.DataArray":
        """(time, latitude, longitude), in the source's units. Land, and what no patch covered, is NaN."""
        import xarray as xr

        meta, target = self._meta, str(self._meta["channels"][-1])
        means = np.divide(self._sums, self._counts, out=np.full(self._sums.shape, np.nan), where=self._counts > 0)
        means[:, meta["land"]] = np.nan
        coordinates = {"time": self._times(), "latitude": meta["latitude"], "longitude": meta["longitude"]}
        return xr.DataArray(self._normalizer.inverse(target, means), coordinates, list(coordinates), target)

    def _times(self) -> Any:
        """When each step begins."""
        texts, calendar = self._meta["times"][self._meta["first_label"] :], self._meta["calendar"]
        if calendar == "standard":
            return texts.astype("datetime64[s]")
        import cftime

        return [cftime.datetime(*map(int, text.split("-")), calendar=calendar) for text in texts]
