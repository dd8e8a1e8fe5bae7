"""Between physical units and the numbers in a cube."""

import os
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from datakiln.core.errors import DataError, did_you_mean
from datakiln.core.manifest import published_file, read_manifest
from datakiln.grid.format import NORMALIZER_FILE
from datakiln.grid.names import find_name
from datakiln.grid.normalizer import Fit, denormalized, normalized, read_fit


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
