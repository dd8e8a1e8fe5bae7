"""Between physical units and the numbers in a cube."""

import os
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from datakiln.core.errors import DataError, did_you_mean
from datakiln.core.manifest import published_file, read_manifest
from datakiln.grid.format import NORMALIZER_FILE
from datakiln.grid.normalizer_file import Fit, read_fit
from datakiln.grid.sources.names import find_name


class Normalizer:
    """The train fit. A channel that was not normalized passes through, and NaN stays NaN."""

    def __init__(self, fit: Fit) -> None:
        self._fit = fit

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """From a result folder, or from a copy of its `normalizer.json`."""
        path = Path(folder)
        if not path.is_file():
            read_manifest(path, "grid")
            path = published_file(path, NORMALIZER_FILE)
        return cls(read_fit(path))

    def transform(self, column: str, values: ArrayLike) -> NDArray[np.float32]:
        """What the cube holds for these values. The target is multiplied by `target_scale`, and capped."""
        given = np.asarray(values)
        return normalized(self._fit, self._channel(column), given.ravel()).astype(np.float32).reshape(given.shape)

    def inverse(self, column: str, values: ArrayLike) -> NDArray[np.float64]:
        """Back to the source's units."""
        channel, result = self._channel(column), np.array(values, np.float64)
        if scaling := self._fit.columns.get(channel):
            result = result * scaling.scale + scaling.center
        return result / self._fit.target_scale if channel == self._fit.target else result

    def _channel(self, column: str) -> str:
        if (channel := find_name(column, self._fit.channels)) is None:
            raise DataError(f"There is no channel `{column}`. {did_you_mean(column, self._fit.channels)}")
        return channel


def normalized(fit: Fit, channel: str, values: NDArray[Any]) -> NDArray[Any]:
    """A new array, still to be rounded to float32."""
    result: NDArray[Any] = values.astype(np.float32 if fit.legacy else np.float64)
    cap = fit.target_upper if channel == fit.target else None
    if channel == fit.target and fit.target_scale != 1:
        result *= fit.target_scale
    if cap is not None and not fit.legacy:
        np.minimum(result, cap, out=result)
    if scaling := fit.columns.get(channel):
        # With `legacy`, this subtracts in float32 and divides in float64, as RobustScaler does with float32 input.
        # Any other order changes the last bit.
        result -= scaling.center
        result /= np.array([scaling.scale])
    if cap is not None and fit.legacy:
        np.minimum(result, cap, out=result)
    return result
