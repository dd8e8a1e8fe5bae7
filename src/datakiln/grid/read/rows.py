"""A split as rows, for the models that take one cell and step at a time."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from datakiln.grid.cube import cells_in_order
from datakiln.grid.format import CUBE_FILE, FILLED_FILE, KEPT_FILE
from datakiln.grid.names import PLACES
from datakiln.grid.read.split_files import OpenSplit

VALUES_AT_ONCE = 1 << 20


def read_rows(
    folder: str | os.PathLike[str], split: str, *, labelled: bool = True, physical: bool = True
) -> pa.RecordBatchReader:
    """Stream a row for each cell and step of the split's own dates that has a label, in the order of the cube.

    Without `labelled`, any observed value will do. The columns are `time`, `latitude`, `longitude`, each channel, and
    those of `keep`. Missing values are null. Without `physical`, channels are normalized, as the cube holds them.
    """
    batches = _RowMaker(OpenSplit(folder, split), labelled, physical).batches()
    first = next(batches)
    return pa.RecordBatchReader.from_batches(
        first.schema, (batch for batch in itertools.chain([first], batches) if len(batch))
    )


class _RowMaker:
    """Goes through a cube as it lies on the disk, and turns the cells that count into batches of rows."""

    def __init__(self, split: OpenSplit, labelled: bool, physical: bool) -> None:
        self._split, self._labelled, self._physical = split, labelled, physical
        meta, fit = split.meta, split.fit
        has_maps = meta.get("has_maps", np.isin(fit.channels, fit.measured))
        # Under a mask, a series too observes the cells off the land.
        observing = np.isin(fit.channels, fit.measured) if fit.mask else has_maps
        self._deciding = np.arange(len(fit.channels))[-fit.target_count :] if labelled else np.flatnonzero(observing)
        # Arrow's timestamps have no 30 February.
        self._times = pa.array(split.datetimes if meta["calendar"] == "standard" else meta["times"])
        self._kept = split.files[KEPT_FILE].open(_read_kept_columns) if KEPT_FILE in split.files else {}

    def batches(self) -> Iterator[pa.RecordBatch]:
        meta, files, channels = self._split.meta, self._split.files, self._split.fit.channels
        count = max(1, VALUES_AT_ONCE // len(channels))
        has_filled = FILLED_FILE in files and not self._labelled
        filled = cells_in_order(files[FILLED_FILE].open(_opened), count) if has_filled else itertools.repeat(None)
        pieces = zip(itertools.count(0, count), cells_in_order(files[CUBE_FILE].open(_opened), count), filled)
        for first, values, was_filled in pieces:
            is_observed = np.zeros(len(values), bool)
            for channel in self._deciding.tolist():
                known = ~np.isnan(values[:, channel])
                if was_filled is not None and channels[channel] in meta["filled"]:
                    known &= ~was_filled[:, meta["filled"].tolist().index(channels[channel])]
                is_observed |= known
            chosen = np.flatnonzero(is_observed)
            place = np.unravel_index(first + chosen, meta["shape"][:3])
            steps, rows, columns = place if meta["dimensions"][0] == "time" else (place[2], *place[:2])
            own = np.flatnonzero(meta["in_split"][steps] & ~meta["land"][rows, columns])
            yield self._batch(values.take(chosen[own], axis=0), steps[own], rows[own], columns[own])

    def _batch(self, values: NDArray[np.float32], steps: Any, rows: Any, columns: Any) -> pa.RecordBatch:
        split = self._split
        table = {"time": self._times.take(steps)}
        for name, degrees in zip(PLACES, split.grid.centres(), strict=True):
            table[name] = np.broadcast_to(degrees, split.grid.shape)[rows, columns]
        for name, column in zip(split.fit.channels, values.T, strict=True):
            if name not in PLACES:
                column = (
                    split.physical(name, column, steps, rows, columns)
                    if self._physical
                    else np.ascontiguousarray(column)
                )
                table[name] = pa.array(column, from_pandas=True)
        places = (
            np.ravel_multi_index((steps, rows, columns), (len(self._times), *split.grid.shape)) if self._kept else steps
        )
        for name, (kept_places, kept_values) in self._kept.items():
            positions = np.searchsorted(kept_places, places)
            table[name] = kept_values.take(pa.array(positions, mask=np.append(kept_places, -1)[positions] != places))
        return pa.record_batch(table)


def _opened(path: Path) -> Any:
    return path.open("rb")


def _read_kept_columns(path: Path) -> dict[str, tuple[NDArray[np.int64], pa.Array]]:
    with np.load(path) as file:
        return {
            name: (file[f"places_{number}"], pa.array(file[f"values_{number}"]))
            for number, name in enumerate(file["columns"].tolist())
        }
