"""`PatchDataset`: the training samples of one split, read from a result folder."""

import operator
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, SupportsIndex, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from datakiln.core.readers import Reader
from datakiln.grid.cube import Cube
from datakiln.grid.format import CUBE_FILE, FILLED_FILE, INDEX_FILE, META_FILE
from datakiln.grid.read.patches import PatchCutter, SampleShape, Starts, best_labelled
from datakiln.grid.read.split_files import OpenSplit, read_meta, sample_shape

Sample = tuple[NDArray[Any], ...]

_PYTORCH_COLLATION = "torch.utils.data._utils.collate"
"""Where PyTorch keeps the table by which its documentation says to extend `default_collate`."""


class PatchDataset(Reader):
    """The samples of one split. `[i]` is `(x, y)`, as float32 NumPy arrays.

    `x` is (rows, columns, window, channel), with NaN as 0. `y` keeps NaN where a label is missing. Without `lead`, it
    is (rows, columns, target): the targets at the window's last step, which is zeroed in `x`. With `lead`, it is
    (rows, columns, lead, target): the targets so many steps after the window's last.

    `percent` keeps the best-labelled share of the patches. `mask` adds an array: which of `x` were observed. With the
    setting `forcings`, a last array holds those channels at the labels' steps, as (rows, columns, lead, forcing).
    With `channels_first`, the rows and the columns of every array come last, as convolutions take them.
    """

    indexes: Starts
    """For each sample, where it starts in latitude, longitude and time."""
    channels: list[str]
    """The names along the channels of `x`."""
    targets: list[str]
    """The names along the targets of `y`."""

    _unpickled = ("_cutter", "_stored_indexes")

    def __init__(
        self,
        folder: str | os.PathLike[str],
        split: str,
        *,
        percent: float = 1.0,
        mask: bool = False,
        channels_first: bool = False,
    ) -> None:
        self._split, self._mask, self._channels_first = OpenSplit(folder, split), mask, channels_first
        self._open()
        vars(self).setdefault("channels", list(self._split.fit.channels[: self._cutter.input_channels]))
        vars(self).setdefault("targets", list(self._split.fit.targets))
        if percent != 1:
            label_counts = self._split.files[META_FILE].open(read_meta)["label_counts"]
            self.indexes = best_labelled(self.indexes, label_counts, percent)

    def __len__(self) -> int:
        return len(self.indexes)

    def __getitem__(self, index: SupportsIndex) -> Sample:
        return tuple(part[0] for part in self.batch([operator.index(index)]))

    def batch(self, indices: ArrayLike) -> Sample:
        """Return the samples at these positions, stacked along a new first dimension."""
        starts = starts_of(self, indices)
        self._cutter.check(starts)
        return self._cutter.cut(starts, self._mask)

    def coordinates(self, index: SupportsIndex) -> "SampleCoordinates":
        """Return a sample's `latitude` and `longitude`, its `times` and `label_times`, and its `area_weights`.

        The weights are (rows, columns), and have a mean of 1 over the whole grid.
        """
        [(row, column, step)], shape = starts_of(self, [operator.index(index)]).tolist(), self._cutter.shape
        grid, times = self._split.grid, self._split.datetimes
        cells = np.ix_(row + np.arange(shape.rows), (column + np.arange(shape.columns)) % grid.shape[1])
        latitude, longitude = (np.broadcast_to(degrees, grid.shape)[cells] for degrees in grid.centres())
        return SampleCoordinates(
            latitude=latitude if grid.curvilinear_shape else latitude[:, 0],
            longitude=longitude if grid.curvilinear_shape else longitude[0],
            times=times[step : step + shape.window],
            label_times=times[step + shape.label_steps],
            area_weights=grid.area_weights[cells],
        )

    def __getitems__(self, indices: ArrayLike) -> list[Sample]:
        if collation := sys.modules.get(_PYTORCH_COLLATION):
            collation.default_collate_fn_map[_SampleOfBatch] = _collate_without_copying
        batch = self.batch(indices)
        samples = list(map(_SampleOfBatch, zip(*batch, strict=True)))
        for position, sample in enumerate(samples):
            sample.batch, sample.position = batch, position
        return list(samples)

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Leave out `indexes` while they are the stored ones, which a worker maps for itself."""
        attributes, slots = super().__getstate__()
        if attributes.get("indexes") is self._stored_indexes:
            del attributes["indexes"]
        return attributes, slots

    def _open(self) -> None:
        meta, files = self._split.meta, self._split.files
        shape = replace(sample_shape(meta), channels_first=self._channels_first)
        filled = (
            files[FILLED_FILE].open(partial(Cube, dimensions=meta["dimensions"]))
            if shape.filled and self._mask
            else None
        )
        self._cutter = files[CUBE_FILE].open(
            partial(PatchCutter, shape=shape, dimensions=meta["dimensions"], holdout=meta["holdout"], filled=filled)
        )
        self._stored_indexes = np.asarray(files[INDEX_FILE].open(partial(np.load, mmap_mode="r")))
        vars(self).setdefault("indexes", self._stored_indexes)


class _SampleOfBatch(Sample):
    """A sample whose arrays are views of a batch that is stacked already."""

    batch: Sample
    position: int

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle and copy as a plain tuple, without the rest of the batch."""
        return tuple, (tuple(self),)


def _collate_without_copying(samples: Sequence[Sample], *, collate_fn_map: Any = None) -> Any:
    """Hand PyTorch the samples' own batch, if they are all of it. Stacking takes longer than cutting them."""
    collation, batch = sys.modules[_PYTORCH_COLLATION], cast(_SampleOfBatch, samples[0]).batch
    is_whole = len(samples) == len(batch[0]) and all(
        isinstance(sample, _SampleOfBatch) and sample.batch is batch and sample.position == position
        for position, sample in enumerate(samples)
    )
    if is_whole:
        return [collation.default_convert(part) for part in batch]
    return collation.collate(list(map(tuple, samples)), collate_fn_map=collate_fn_map)


class SampleCoordinates(dict[str, NDArray[Any]]):
    """Where and when a sample is. Each entry is also an attribute."""

    def __getattr__(self, name: str) -> NDArray[Any]:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def split_of(dataset: PatchDataset) -> tuple[OpenSplit, SampleShape]:
    """Return what `Stitcher` needs to know of a dataset. It is no method, so that it is not public."""
    return dataset._split, dataset._cutter.shape


def starts_of(dataset: PatchDataset, indices: ArrayLike) -> Starts:
    """Return where the samples at these positions in the dataset start."""
    positions = np.asarray(indices)
    if positions.ndim != 1 or (positions.size and positions.dtype.kind not in "iu"):
        raise TypeError(
            f"Expected a list of positions in the dataset, not {positions.dtype} of shape {positions.shape}."
        )
    return dataset.indexes[positions.astype(np.intp)]
