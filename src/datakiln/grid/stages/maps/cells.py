"""Which of a grid's cells are held out, and where they lie on the axes of a saved normalizer."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.align.axes import SNAP, Axis
from datakiln.grid.stages.options import Interval


def held_out_cells(
    boxes: Sequence[tuple[Interval | None, Interval | None]], latitude: Sequence[float], longitude: Sequence[float]
) -> NDArray[np.bool_]:
    """Return whether each cell's centre lies in one of the boxes, as (latitude, longitude)."""
    latitudes, longitudes = np.array(latitude), np.array(longitude)
    held_out = np.zeros((len(latitudes), len(longitudes)), bool)
    for number, (parallels, meridians) in enumerate(boxes, 1):
        (south, north), (west, east) = parallels or (-np.inf, np.inf), meridians or (0, 360)
        width = east - west if east >= west else (east - west) % 360
        rows = (latitudes >= south - SNAP) & (latitudes <= north + SNAP)
        columns = (longitudes - west + SNAP) % 360 <= width + 2 * SNAP
        if not (rows.any() and columns.any()):
            raise DataError(
                f"box {number} of `holdout` holds no cell's centre. The latitudes are {Axis(latitudes).text()}, and "
                f"the longitudes {Axis(longitudes).text()}.\nCorrect or widen it."
            )
        held_out[np.ix_(rows, columns)] = True
    if held_out.all():
        raise DataError("`holdout` holds every cell, which leaves none to train on.\nMake it smaller.")
    return held_out


def positions_on_saved_axis(role: str, found: Sequence[float], saved: Sequence[float]) -> NDArray[np.intp]:
    """Return the position of each latitude or longitude on the saved axis. One that is not on it is an error."""
    values = np.array(found)
    is_outside = values.min() < saved[0] - SNAP or values.max() > saved[-1] + SNAP
    axis = Axis(np.array(saved), wraps=role == "longitude" and bool(is_outside))
    positions = axis.positions(values)
    # Meridians that the fit's source lacked were filled in, and lie only near their true place.
    reach = max(4 * SNAP, 0.02 * np.diff(axis.values).min()) if len(axis) > 1 else 4 * SNAP
    for off in values[np.abs(axis.values[positions] - axis.aligned(values)) > reach]:
        raise DataError(
            f"{role} {off:g} is off the axis of the saved normalizer ({axis.text()}).\n"
            "Set `grid` as for the dataset that it was fitted on, or cut the new data to that grid."
        )
    return positions
