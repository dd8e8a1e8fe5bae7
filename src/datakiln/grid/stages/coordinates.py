"""The values of the coordinate channels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.grid.normalizer import Fit
from datakiln.grid.timeline import Timeline


def coordinate_values(fit: Fit, channel: str, timeline: Timeline, steps: range) -> NDArray[Any]:
    """Return a coordinate channel before it is normalized, shaped to broadcast over (time, latitude, longitude)."""
    if channel not in ("latitude", "longitude"):
        return timeline.dates_of(steps)[channel][:, None, None]
    degrees = fit.latitude if channel == "latitude" else fit.longitude
    values = np.arange(len(degrees)) if fit.coordinate_channels == "indices" else np.array(degrees)
    return values[None, :, None] if channel == "latitude" else values[None, None, :]
