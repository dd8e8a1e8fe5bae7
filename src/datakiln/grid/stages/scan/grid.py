"""What the scan found: the axes, and which time steps lie where in the table."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.core.sources import Source
from datakiln.grid.align.axes import Axis
from datakiln.grid.format import GRID_FILE
from datakiln.grid.sources.tables.rows import RowBatch
from datakiln.grid.sources.tables.table import SourceTable, TableFile
from datakiln.grid.timeline import Timeline


@dataclass(frozen=True)
class FileSteps:
    """Of one file."""

    day_first: bool
    steps: list[int]
    rows: list[int]
    """For each of `steps`."""
    spans: list[tuple[int, int, int]]
    """For each batch that has rows: its number, and its first and last step."""

    def batches_in(self, period: range) -> list[int]:
        return [number for number, first, last in self.spans if first < period.stop and last >= period.start]

    def rows_in(self, period: range) -> int:
        return sum(rows for step, rows in zip(self.steps, self.rows, strict=True) if step in period)


@dataclass(frozen=True)
class PlacedRows:
    """Those of some rows that lie in a period, and where."""

    rows: RowBatch
    chosen: NDArray[np.bool_] | slice
    latitude: NDArray[np.intp]
    longitude: NDArray[np.intp]
    time: NDArray[np.int64]
    """From the start of the period."""


@dataclass(frozen=True)
class GridTable:
    table: SourceTable
    latitude: Axis
    longitude: Axis
    timeline: Timeline
    contents: dict[TableFile, FileSteps]

    @property
    def steps(self) -> range:
        """From the source's first to its last."""
        ends = [step for each in self.contents.values() for step in (*each.steps[:1], *each.steps[-1:])]
        return range(min(ends), max(ends) + 1)

    def within(self, years: tuple[int, int], split: str) -> range:
        """The steps of those years that lie between the source's first and last."""
        asked, held = self.timeline.period(*years), self.steps
        if not (period := range(max(asked.start, held.start), min(asked.stop, held.stop))):
            raise DataError(
                f"`{split}` needs the years {years[0]} to {years[1]}, and {self.table.name} runs from "
                f"{self.timeline.text(held[0])} to {self.timeline.text(held[-1])}.\nCorrect `splits`."
            )
        return period

    def place(
        self, part: TableFile, batches: Sequence[int], period: range, names: Sequence[str] = ()
    ) -> Iterator[PlacedRows]:
        """`names` are the columns to read besides the coordinates."""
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
        content = {
            "coordinates": self.table.coordinates,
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
        content = json.loads((folder / GRID_FILE).read_bytes())
        table = SourceTable(sources, converted, content["coordinates"])
        latitude, longitude = (Axis(np.array(values), wraps) for values, wraps in content["axes"])
        contents = {part: FileSteps(**each) for part, each in zip(table.parts, content["contents"], strict=True)}
        return cls(table, latitude, longitude, Timeline(**content["timeline"]), contents)

    @property
    def _cells(self) -> int:
        return len(self.latitude) * len(self.longitude) * len(self.steps)


def shares(batches: Sequence[int]) -> list[Sequence[int]]:
    """Runs of batches, for threads to take. Each run opens its file anew, so there are not too many."""
    size = max(8, len(batches) // 256)
    return [batches[start : start + size] for start in range(0, len(batches), size)]


Grid = GridTable
