"""Longitudes at the seam of their convention: a meridian that is given twice, and a region that the seam cuts."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import warn
from datakiln.grid.align.axes import SNAP
from datakiln.grid.names import PLACES
from datakiln.grid.tables.snapping import Tally
from datakiln.grid.tables.table import SourceTable, TableFile
from datakiln.grid.stages.scan.grid import FileSteps
from datakiln.grid.timeline import Timeline


def repeated_meridian(
    table: SourceTable, contents: Mapping[TableFile, FileSteps], found: Mapping[str, Tally], timeline: Timeline
) -> float | None:
    """Return the last longitude if it repeats the first with the same values, as 360 repeats 0 in a plotting grid."""
    west, east = found["longitude"].values[[0, -1]].tolist()
    if abs(east - west - 360) > SNAP or (west < -SNAP and east > 180 + SNAP):  # The latter is wrapped into 0 to 360.
        return None
    for part, steps in contents.items():
        first, last = (_rows_at(part, longitude, timeline, steps.day_first) for longitude in (west, east))
        if first.shape != last.shape or not np.allclose(first, last, rtol=1e-6, atol=0, equal_nan=True):
            warn(
                f"the longitudes {west:g} and {east:g} are one meridian, but their rows in {part.source.name} differ, "
                "so both are kept. Remove the rows of one."
            )
            return None
    return float(east)


def warn_of_a_cut_region(longitudes: NDArray[np.float64]) -> None:
    """Warn where the ascending longitudes have a gap of more than half the globe."""
    gaps = np.diff(longitudes)
    if len(gaps) > 1 and gaps.max() > 180:
        west, east = longitudes[np.argmax(gaps) :][:2]
        warn(
            f"there is no longitude between {west:g} and {east:g}, so the region lies at both ends of its axis. "
            f"To keep it in one piece, give longitudes as {'0 to 360' if longitudes[0] < 0 else '-180 to 180'}."
        )


def _rows_at(part: TableFile, longitude: float, timeline: Timeline, day_first: bool) -> NDArray[np.float64]:
    """Return one meridian's rows, as (row, column): the step, the latitude, then all numbers. They are sorted."""
    columns = part.columns
    latitudes, longitudes = (columns.coordinates[role] for role in PLACES)
    names = [latitudes, *(name for name in columns.numeric if name not in columns.notes.faults)]
    pieces = [np.empty((0, 1 + len(names)))]
    for rows in part.all_rows([*names, longitudes, *columns.time_columns(timeline.step).values()], day_first):
        if (there := np.abs(rows.numbers(longitudes) - longitude) <= SNAP).any():
            values = [rows.steps(timeline), *map(rows.numbers, names)]
            pieces.append(np.column_stack([each[there] for each in values]))
    found = np.concatenate(pieces)
    return found[np.lexsort((found[:, 1], found[:, 0]))]
