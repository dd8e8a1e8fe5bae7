"""A grid's axes: where a coordinate lies on one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

SNAP = 1e-4
"""Coordinates so close are the same one. It is above float32's error at 360, and a third of a 30 m grid's spacing."""


@dataclass(frozen=True, eq=False)
class Axis:
    values: NDArray[np.float64]
    wraps: bool = False
    """Whether the source has longitudes in another convention than the axis."""

    def __len__(self) -> int:
        return len(self.values)

    def positions(self, coordinates: NDArray[Any]) -> NDArray[np.intp]:
        """The nearest to each."""
        coordinates = self.aligned(coordinates)
        if self._spacing is None:
            return np.searchsorted((self.values[1:] + self.values[:-1]) / 2, coordinates)
        nearest: NDArray[np.float64] = (coordinates - (self.values[0] - self._spacing / 2)) / self._spacing
        np.clip(nearest, 0, len(self) - 1, out=nearest)
        return nearest.astype(np.intp)

    def aligned(self, coordinates: NDArray[Any]) -> NDArray[Any]:
        start = self.values[0] - 5 * SNAP
        return (coordinates - start) % 360 + start if self.wraps else coordinates

    def text(self) -> str:
        return f"{len(self):,} from {self.values[0]:g} to {self.values[-1]:g}"

    @cached_property
    def _spacing(self) -> float | None:
        """Where the axis is even enough for arithmetic to take the place of a search."""
        even, spacing = np.linspace(self.values[0], self.values[-1], len(self), retstep=True)
        return float(spacing) if len(self) > 1 and np.abs(self.values - even).max() < spacing / 4 - 5 * SNAP else None
