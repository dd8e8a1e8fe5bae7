"""The message for cells that have several rows. Finding them costs another pass, so it is made only on failure."""

from collections.abc import Sequence

import numpy as np

from datakiln.core.errors import DataError
from datakiln.core.wording import counted
from datakiln.grid.tables.table import TableFile
from datakiln.grid.stages.scan.grid import GridTable

MOST_CELLS_AT_ONCE = 1 << 28
CELLS_NAMED = 3


def duplicate_error(grid: GridTable, period: range, channels: Sequence[str]) -> DataError:
    """Return the error that names the first cells with several rows in one of these steps, and counts such cells."""
    shape = (len(grid.latitude), len(grid.longitude), len(period))
    cells = shape[0] * shape[1] * shape[2]
    for parts in dict.fromkeys(tuple(grid.table.holders(name)) for name in channels):
        for start in range(0, cells, MOST_CELLS_AT_ONCE):
            counts = np.zeros(min(MOST_CELLS_AT_ONCE, cells - start), np.uint8)
            for part in parts:
                for placed in grid.place(part, grid.contents[part].batches_in(period), period):
                    flat = np.ravel_multi_index((placed.latitude, placed.longitude, placed.time), shape) - start
                    where, more = np.unique(flat[(flat >= 0) & (flat < len(counts))], return_counts=True)
                    counts[where] = np.minimum(counts[where] + more, 2)
            if total := int(np.count_nonzero(crowded := counts > 1)):
                first = []
                for _ in range(min(total, CELLS_NAMED)):
                    crowded[found := int(np.argmax(crowded))] = False
                    first.append(tuple(map(int, np.unravel_index(start + found, shape))))
                at_least = "" if len(counts) == cells else "at least "
                return _describe(grid, period, parts, first, at_least + counted(total, "such cell"))
    raise AssertionError("rows overflowed their band, but no cell has two")


def _describe(
    grid: GridTable, period: range, parts: Sequence[TableFile], cells: list[tuple[int, ...]], total: str
) -> DataError:
    """Word the error. `cells` are (latitude, longitude, time) positions, and the first one's rows decide the remedy."""
    files: dict[str, None] = {}
    times, count = set(), 0
    for part in parts:
        clock = [name for role, name in part.columns.coordinates.items() if role not in ("latitude", "longitude")]
        for placed in grid.place(part, grid.contents[part].batches_in(period), period, clock):
            here = (np.stack([placed.latitude, placed.longitude, placed.time], axis=1) == cells[0]).all(axis=1)
            for row in np.arange(placed.rows.batch.num_rows)[placed.chosen][here]:
                files[str(part.source.path)], count = None, count + 1
                times.add(tuple(str(placed.rows.batch[name][row]) for name in clock))
    step = grid.timeline.step
    first, *others = (
        f"latitude {grid.latitude.values[lat]:g}, longitude {grid.longitude.values[lon]:g}, "
        + grid.timeline.text(period[time])
        for lat, lon, time in cells
    )
    years = "from {} to {}".format(*grid.timeline.texts([period[0], period[-1]]))
    also = f"; next come {' and '.join(others)}" if others else ""
    verb = "hold" if len(files) > 1 else "holds"
    return DataError(
        f"{' and '.join(list(files)[:3])} {verb} {count:,} rows for {first} ({total} {years}{also}).\n"
        f"{_remedy(step, len(files), len(times))}"
    )


def _remedy(step: str, files: int, times: int) -> str:
    """Advise on a cell whose rows come from so many files, and have so many different timestamps."""
    if files > 1:
        return "Give each variable and time in one file only, or use `sources`, with `overlap: first` or `last`."
    if times > 1:
        finer = {"year": "`time_step: month` or `time_step: day`", "month": "`time_step: day`"}.get(step)
        return (
            f"It has several times in one {step}. Set {finer or 'a `time_step` of hours, such as `6h`'}, or average "
            "them: use `sources`, with `aggregate: mean`."
        )
    return (
        f"Each cell needs one row per {step}. Remove or average the repeats. To keep one of several depths, use "
        "`sources`, with `select`."
    )
