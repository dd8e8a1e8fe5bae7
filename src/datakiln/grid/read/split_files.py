"""One split of a result folder: its files, its meta, and the way from its cube back to physical units."""

import math
import os
import re
from collections.abc import Collection, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from datakiln.core.errors import DataError, did_you_mean
from datakiln.core.manifest import published_file, read_manifest
from datakiln.core.readers import PinnedFile, Reader
from datakiln.grid.cube import CELLS_FIRST
from datakiln.grid.format import META_FILE, NORMALIZER_FILE, NORMALIZER_MAPS_FILE, SCALERS_FILE, SUFFIXES, stem_of
from datakiln.grid.grid import Grid
from datakiln.grid.names import find_name
from datakiln.grid.normalizer import Fit, NormalizerMaps, climatology_slots, denormalized, normalized, read_fit
from datakiln.grid.read.patches import SampleShape
from datakiln.grid.splits import Split

# What holds for a result whose meta lacks these keys, as the earliest ones do.
_META_DEFAULTS = {
    "dimensions": CELLS_FIRST,
    "units": None,
    "target_count": 1,
    "target_is_list": False,
    "lead": (),
    "wrap": False,
    "holdout": None,
    "forcings": (),
    "filled": (),
}


class Normalizer:
    """The fit on `train`. A channel that was neither transformed nor normalized passes through, and NaN stays NaN.

    For a channel that is an `anomaly`, physical values are anomalies in both directions, as they come without a place
    and a time. `Stitcher` adds the climatology back.
    """

    def __init__(self, fit: Fit) -> None:
        self._fit = fit

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Read the normalizer of a result folder, or a copy of its `normalizer.json`."""
        path = Path(folder)
        if not path.is_file():
            read_manifest(path, "grid")
            path = published_file(path, NORMALIZER_FILE)
        return cls(read_fit(path))

    def transform(self, column: str, values: ArrayLike) -> NDArray[np.float32]:
        """Return what a cube would hold for values in the source's units, with a target's factor and cap applied."""
        given = np.asarray(values)
        return normalized(self._fit, self._channel(column), given.ravel()).astype(np.float32).reshape(given.shape)

    def inverse(self, column: str, values: ArrayLike) -> NDArray[np.float64]:
        """Return a cube's or a model's numbers in the source's units."""
        return denormalized(self._fit, self._channel(column), np.array(values, np.float64))

    def _channel(self, column: str) -> str:
        if (channel := find_name(column, self._fit.channels)) is None:
            raise DataError(f"There is no channel `{column}`. {did_you_mean(column, self._fit.channels)}")
        return channel


class OpenSplit(Reader):
    """The files of one split and of its normalizer, all of the version that was published when it was opened."""

    _unpickled = ("meta", "fit", "grid", "maps", "_slots", "datetimes")

    def __init__(self, folder: str | os.PathLike[str], split: str) -> None:
        folder = Path(folder)
        manifest, paths = read_manifest(folder, "grid"), split_files(folder, split)
        del paths[SCALERS_FILE]
        paths |= {
            name: published_file(folder, name)
            for name in manifest.files.keys() & {NORMALIZER_FILE, NORMALIZER_MAPS_FILE}
        }
        self.files = {name: PinnedFile(path) for name, path in paths.items()}
        """By their names in the store."""
        if read_manifest(folder) != manifest:
            raise DataError(f"{folder} was published anew while it was being opened.\nOpen it again.")
        self._open()

    @cached_property
    def grid(self) -> Grid:
        """The cells of the cube's maps."""
        return Grid.from_arrays(self.meta)

    @cached_property
    def maps(self) -> NormalizerMaps:
        """The normalizer's land and climatologies."""
        return self.files[NORMALIZER_MAPS_FILE].open(NormalizerMaps.load)

    @cached_property
    def datetimes(self) -> NDArray[Any]:
        """When each step of the cube begins: as NumPy's datetimes, or in another calendar as cftime's."""
        if self.meta["calendar"] == "standard":
            return np.asarray(self.meta["times"].astype("datetime64[s]"))
        import cftime

        return np.array(
            [cftime.datetime(*date_of(text), calendar=self.meta["calendar"]) for text in self.meta["times"]]
        )

    def physical(self, channel: str, values: NDArray[Any], steps: Any, rows: Any, columns: Any) -> NDArray[np.float64]:
        """Return normalized values in the source's units. Their positions in the cube broadcast against them."""
        result = denormalized(self.fit, channel, np.asarray(values, np.float64))
        if channel in self.fit.anomalies:
            months, hours = self._slots
            result = result + self.maps.climatologies[channel][months[steps], hours[steps], rows, columns]
        return result

    @cached_property
    def _slots(self) -> tuple[NDArray[Any], NDArray[Any]]:
        _, month, _, hour = np.array([date_of(text) for text in self.meta["times"]]).T
        return climatology_slots(self.fit.time_step, {"month": month, "hour": hour})

    def _open(self) -> None:
        self.meta = self.files[META_FILE].open(partial(read_meta, without=["label_counts"]))
        self.fit = self.files[NORMALIZER_FILE].open(read_fit)


def split_files(folder: Path, split: str) -> dict[str, Path]:
    """Return the paths of a split's published files, keyed by their names in the store."""
    manifest = read_manifest(folder, "grid")
    splits = manifest.settings["splits"]
    if split not in splits:
        raise DataError(f"{folder} has no split `{split}`. {did_you_mean(split, splits)}")
    stem = stem_of(split, *Split.of(splits[split]).dates, manifest.dataset)
    names = {name: stem + suffix for name, suffix in SUFFIXES.items()}
    return {name: published_file(folder, published) for name, published in names.items() if published in manifest.files}


def read_meta(path: Path, without: Collection[str] = ()) -> dict[str, Any]:
    """Read a `_meta.npz`, but for the keys in `without`. An array that holds one value comes as a Python value."""
    with np.load(path) as file:
        arrays = {key: file[key] for key in file if key not in without}
    if "times" in arrays:
        arrays.setdefault("in_split", np.arange(len(arrays["times"])) >= arrays["first_label"])
    return _META_DEFAULTS | {key: value.item() if value.ndim == 0 else value for key, value in arrays.items()}


def sample_shape(meta: Mapping[str, Any]) -> SampleShape:
    """Return what a sample takes from the cube that a meta describes."""
    rows, columns = np.broadcast_to(meta["patch"], 2).tolist()
    leads = tuple(map(int, meta["lead"]))
    forcings, filled = (tuple(map(meta["channels"].tolist().index, meta[key])) for key in ("forcings", "filled"))
    return SampleShape(
        rows,
        columns,
        meta["window"],
        meta["add_history_target"],
        meta["target_count"],
        leads,
        meta["wrap"],
        forcings,
        filled,
    )


def labels_per_sample(meta: Mapping[str, Any]) -> int:
    """Return the number of values in a sample's `y`."""
    return math.prod(sample_shape(meta).labels)


def date_of(text: str) -> list[int]:
    """Return the year, month, day and hour at which one of a meta's `times`, such as "2004-07", begins."""
    parts = [int(part) for part in re.split("[-T]", text)]
    return parts + [0, 1, 1, 0][len(parts) :]


def unit_of_channel(meta: Mapping[str, Any], position: int) -> str:
    """Return the unit that the source states for a channel, or an empty text."""
    return "" if meta["units"] is None else str(meta["units"][position])
