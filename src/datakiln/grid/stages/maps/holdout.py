"""Which of a grid's cells the setting `holdout` keeps from training."""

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
