"""The fit of scanned tables, which are read one column at a time."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.normalizer import Fit
from datakiln.grid.stages.sentinels import FLOAT32_MAX
from datakiln.grid.tables.table import TableFile
from datakiln.grid.stages.fit.channels import choose_channels
from datakiln.grid.stages.fit.fit import unscaled_fit, with_scalings
from datakiln.grid.stages.options import FitOptions, RowInput
from datakiln.grid.stages.scan.grid import GridTable
from datakiln.grid.stages.span import SourceExtent


def fit_rows(grid: GridTable, options: FitOptions, source: RowInput, *, threads: int, split: str = "train") -> Fit:
    """Fit a normalizer on the rows that lie within the options' dates."""
    channels = choose_channels(TableCatalog(grid), options.channels)
    steps = extent_of(grid).steps_within(options.dates, split)
    axes = grid.latitude.values.tolist(), grid.longitude.values.tolist()
    fit = unscaled_fit(options, channels, axes, grid.timeline, steps)
    values = _TrainRows(grid, steps, source.missing_values)
    return with_scalings(fit, channels.normalized, values, options, split=split, threads=threads)


def check_rows_against(grid: GridTable, saved: Fit) -> None:
    """Check that new data has every channel that the model was trained on. The targets may be absent."""
    for name in saved.measured:
        if name not in saved.targets and not grid.table.holders(name):
            raise DataError(f"{grid.table.name} has no column `{name}`, which the saved normalizer has.\nAdd it.")
    if not any(map(grid.table.holders, saved.measured)):
        raise grid.table.no_such(saved.targets[0])


def extent_of(grid: GridTable) -> SourceExtent:
    return SourceExtent(grid.timeline, grid.steps, grid.table.name)


def without_sentinels(values: NDArray[Any], sentinels: Sequence[float]) -> NDArray[Any]:
    """Replace the `missing_values` by NaN. They are compared in float32, where -1e34 is not quite -1e34."""
    if not sentinels:
        return values
    with np.errstate(over="ignore"):
        return np.where(np.isin(values.astype(np.float32), np.array(sentinels, np.float32)), np.nan, values)


class TableCatalog:
    """A table's columns, as the channels that a dataset can choose from."""

    def __init__(self, grid: GridTable) -> None:
        self._table, self.time_step = grid.table, grid.timeline.step
        self.coordinates: Mapping[str, str] = grid.table.parts[0].columns.coordinates

    def origins(self, name: str) -> frozenset[Hashable]:
        return frozenset(self._table.holders(name).items())

    def default_channels(self) -> Sequence[str]:
        return self._table.numeric()

    def no_such(self, name: str) -> DataError:
        return self._table.no_such(name)


class _TrainRows:
    """The values in those of a table's rows that lie in some steps."""

    def __init__(self, grid: GridTable, steps: range, missing_values: Sequence[float]) -> None:
        self._grid, self._missing_values = grid, missing_values
        self.timeline, self.steps = grid.timeline, steps
        self._selections = {part: self._selections_of(part) for part in grid.contents}

    def dtype_of(self, channel: str) -> type[np.float64]:
        return np.float64

    def pieces(self, channel: str) -> Iterator[tuple[NDArray[Any], None]]:
        for part, name in self._grid.table.holders(channel).items():
            selections = {number: iter(each) for number, each in self._selections[part].items()}
            for number, rows in part.rows(self._grid.contents[part].batches_in(self.steps), [name]):
                values = rows.numbers(name)
                if number in selections:
                    values = values[np.unpackbits(next(selections[number]), count=len(values)).view(bool)]
                values = without_sentinels(values, self._missing_values)
                finite = np.abs(values) <= FLOAT32_MAX
                yield values if finite.all() else values[finite], None

    def _selections_of(self, part: TableFile) -> dict[int, list[NDArray[np.uint8]]]:
        """For each batch that lies partly in the steps, return which rows do, as bits, so that times are read once."""
        contents, steps = self._grid.contents[part], self.steps
        inside = {number for number, first, last in contents.spans if first in steps and last in steps}
        mixed = [number for number in contents.batches_in(steps) if number not in inside]
        selections: dict[int, list[NDArray[np.uint8]]] = {number: [] for number in mixed}
        for number, rows in part.rows(
            mixed, part.columns.time_columns(self.timeline.step).values(), contents.day_first
        ):
            of_rows = rows.steps(self.timeline)
            selections[number].append(np.packbits((of_rows >= steps.start) & (of_rows < steps.stop)))
        return selections
