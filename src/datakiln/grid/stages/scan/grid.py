"""A table with what the scan found out about it: its axes, and which time steps lie in which batches."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from datakiln.core.sources import Source
from datakiln.grid.align.axes import Axis
from datakiln.grid.format import GRID_FILE
from datakiln.grid.tables.rows import RowBatch
from datakiln.grid.tables.table import SourceTable, TableFile
from datakiln.grid.timeline import Timeline


@dataclass(frozen=True)
class FileSteps:
    """The time steps that one file has rows for, and where in the file they are."""

    day_first: bool
    """Whether its dates, such as 03/04/2001, begin with the day."""
    steps: list[int]
    """The steps that have rows, ascending."""
    rows: list[int]
    """The number of rows at each of `steps`."""
    spans: list[tuple[int, int, int]]
    """For each batch that has rows: its number, and its first and last step."""

    def batches_in(self, period: range) -> list[int]:
        """Return the numbers of the batches that may have rows in those steps."""
        return [number for number, first, last in self.spans if first < period.stop and last >= period.start]


@dataclass(frozen=True)
class PlacedRows:
    """A batch of rows, with the place in a cube of each row that lies in the cube's period."""

    rows: RowBatch
    chosen: NDArray[np.bool_] | slice
    """Selects those rows from a column of `rows`. The arrays below have one item for each of them."""
    latitude: NDArray[np.intp]
    """Positions on the grid's axis, as are those in `longitude`."""
    longitude: NDArray[np.intp]
    time: NDArray[np.int64]
    """Steps since the start of the period."""


@dataclass(frozen=True)
class GridTable:
    """A table whose rows lie on the grid of `latitude` and `longitude`, at the steps of `timeline`."""

    table: SourceTable
    latitude: Axis
    longitude: Axis
    timeline: Timeline
    contents: dict[TableFile, FileSteps]

    @property
    def steps(self) -> range:
        """The steps from the table's first to its last."""
        ends = [step for each in self.contents.values() for step in (*each.steps[:1], *each.steps[-1:])]
        return range(min(ends), max(ends) + 1)

    def place(
        self, part: TableFile, batches: Sequence[int], period: range, names: Sequence[str] = ()
    ) -> Iterator[PlacedRows]:
        """Yield some batches of a file with their rows' places. `names` are the columns to read besides coordinates."""
        columns = part.columns
        latitude, longitude = columns.coordinates["latitude"], columns.coordinates["longitude"]
        wanted = [latitude, longitude, *columns.time_columns(self.timeline.step).values(), *names]
        for _, rows in part.rows(batches, wanted, self.contents[part].day_first):
            time = rows.steps(self.timeline) - period.start
            inside = (time >= 0) & (time < len(period))
            chosen = slice(None) if inside.all() else inside
            yield PlacedRows(
                rows,
                chosen,
                self.latitude.positions(rows.numbers(latitude)[chosen]),
                self.longitude.positions(rows.numbers(longitude)[chosen]),
                time[chosen],
            )

    def save(self, folder: Path) -> None:
        """Write what the scan found into `folder`, for `load`."""
        content = {
            "coordinates": self.table.coordinates,
            "left_out_meridian": self.table.left_out_meridian,
            "axes": [(axis.values.tolist(), axis.wraps) for axis in (self.latitude, self.longitude)],
            "timeline": asdict(self.timeline),
            "contents": [vars(each) for each in self.contents.values()],
            # For the estimates of later stages' memory.
            "sizes": {
                "rows": min(sum(sum(each.rows) for each in self.contents.values()), self._cells),
                "cells": self._cells,
                "columns": len({name for part in self.table.parts for name in part.columns.numeric}),
                "latitudes": len(self.latitude),
            },
        }
        (folder / GRID_FILE).write_text(json.dumps(content), encoding="ascii")

    @classmethod
    def load(cls, folder: Path, sources: Sequence[Source], converted: Path | None) -> Self:
        """Open the table of `sources`, and of the conversions in `converted`, with the scan's result in `folder`."""
        content = json.loads((folder / GRID_FILE).read_bytes())
        table = SourceTable(sources, converted, content["coordinates"])
        table.leave_out_meridian(content["left_out_meridian"])
        latitude, longitude = (Axis(np.array(values), wraps) for values, wraps in content["axes"])
        contents = {part: FileSteps(**each) for part, each in zip(table.parts, content["contents"], strict=True)}
        return cls(table, latitude, longitude, Timeline(**content["timeline"]), contents)

    @property
    def _cells(self) -> int:
        return len(self.latitude) * len(self.longitude) * len(self.steps)


def shares(batches: Sequence[int]) -> list[Sequence[int]]:
    """Divide batches into runs for threads to take. Each run opens its file anew, so there are at most about 256."""
    size = max(8, len(batches) // 256)
    return [batches[start : start + size] for start in range(0, len(batches), size)]
