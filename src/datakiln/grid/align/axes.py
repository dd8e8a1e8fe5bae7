"""A grid's axes: where a coordinate lies on one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError

SNAP = 1e-4
"""Coordinates so close are the same one. It is above float32's error at 360, and a third of a 30 m grid's spacing."""


@dataclass(frozen=True, eq=False)
class Axis:
    """The ascending latitudes or longitudes of a grid, in degrees."""

    values: NDArray[np.float64]
    wraps: bool = False
    """Whether the source has longitudes in another convention than the axis."""

    def __len__(self) -> int:
        return len(self.values)

    def positions(self, coordinates: NDArray[Any]) -> NDArray[np.intp]:
        """Return the position of the value that is nearest to each coordinate."""
        coordinates = self.aligned(coordinates)
        if self._spacing is None:
            return np.searchsorted((self.values[1:] + self.values[:-1]) / 2, coordinates)
        nearest: NDArray[np.float64] = (coordinates - (self.values[0] - self._spacing / 2)) / self._spacing
        np.clip(nearest, 0, len(self) - 1, out=nearest)
        return nearest.astype(np.intp)

    def aligned(self, coordinates: NDArray[Any]) -> NDArray[Any]:
        """Return the coordinates in the axis's own convention for longitudes."""
        start = self.values[0] - 5 * SNAP
        return (coordinates - start) % 360 + start if self.wraps else coordinates

    def text(self) -> str:
        """Describe the axis for a message, as in "360 from 0.5 to 359.5"."""
        return f"{len(self):,} from {self.values[0]:g} to {self.values[-1]:g}"

    @cached_property
    def _spacing(self) -> float | None:
        """The distance between values, if it is even enough for arithmetic to take the place of a search."""
        even, spacing = np.linspace(self.values[0], self.values[-1], len(self), retstep=True)
        return float(spacing) if len(self) > 1 and np.abs(self.values - even).max() < spacing / 4 - 5 * SNAP else None


def saved_axis(role: str, found: Sequence[float] | NDArray[Any], saved: Sequence[float]) -> Axis:
    """Return a saved normalizer's `latitude` or `longitude` axis, if each coordinate that was found lies on it."""
    values = np.array(found)
    is_outside = values.min() < saved[0] - SNAP or values.max() > saved[-1] + SNAP
    axis = Axis(np.array(saved), wraps=role == "longitude" and bool(is_outside))
    # Meridians that the fit's source lacked were filled in, and lie only near their true place.
    reach = max(4 * SNAP, 0.02 * np.diff(axis.values).min()) if len(axis) > 1 else 4 * SNAP
    if len(off := values[np.abs(axis.values[axis.positions(values)] - axis.aligned(values)) > reach]):
        raise DataError(
            f"{role} {off[0]:g} is off the axis of the saved normalizer ({axis.text()}).\n"
            "Cut the new data to that region, or regrid it: set `grid` to that of the dataset that was fitted."
        )
    return axis
