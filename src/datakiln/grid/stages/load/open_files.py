"""The files of one part, opened as their records are asked for, and closed when others take their place."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.sources.contents import CurvilinearGrid, Places
from datakiln.grid.sources.source_file import Layer, ReadOptions, SourceFile, StoredMap, open_source
from datakiln.grid.stages.load.operands import locate
from datakiln.grid.stages.load.options import LoadOptions, Operand


@dataclass
class _OpenFile:
    file: SourceFile
    closing: ExitStack
    layers: dict[Operand, tuple[Layer, Places]]
    counted: Counter[tuple[str, float, float]] = field(default_factory=Counter)
    """The values outside a valid range that were already reported."""


class OpenFiles:
    """Reads records from a part's files, of which only as many are open as one record of a channel can need."""

    def __init__(self, paths: Sequence[Path], options: LoadOptions, scratch: Path) -> None:
        recipe = options.recipe
        self._paths, self._scratch = paths, scratch
        self._options = ReadOptions(recipe.coordinates, valid_range=recipe.valid_range)
        self._most_open = max(len(each.files) for each in options.schedules)
        self._open: dict[int, _OpenFile] = {}
        self._outside_valid_range: Counter[tuple[str, float, float]] = Counter()
        self._wanted: dict[int, dict[Operand, range]] = defaultdict(dict)
        for schedule in options.schedules:
            for position, (files, records) in enumerate(zip(schedule.files, schedule.records, strict=True)):
                for operand in {recipe.channels[channel].operands[position] for channel in schedule.channels}:
                    for file, record in zip(files, records, strict=True):
                        known = self._wanted[file].get(operand, range(record, record + 1))
                        self._wanted[file][operand] = range(min(known.start, record), max(known.stop, record + 1))

    def read(self, number: int, operand: Operand, record: int) -> tuple[StoredMap, Places]:
        """Return a record of the part's file of that number, and the grid that it is on."""
        opened = self._opened(number)
        layer, places = opened.layers[operand]
        return opened.file.read(layer, record), places

    def cell_corners(self, number: int, operand: Operand) -> tuple[NDArray[np.float64], NDArray[np.float64]] | None:
        """Return what `SourceFile.cell_corners` does, or None if the operand is on no curvilinear grid."""
        opened = self._opened(number)
        layer, places = opened.layers[operand]
        return opened.file.cell_corners(layer.variable) if isinstance(places, CurvilinearGrid) else None

    def take_outside_valid_range(self) -> Counter[tuple[str, float, float]]:
        """Return how many values each variable's limits have removed since the last call."""
        for opened in self._open.values():
            self._count_outside_valid_range(opened)
        counts, self._outside_valid_range = self._outside_valid_range, Counter()
        return counts

    def close(self) -> None:
        while self._open:
            self._close_oldest()

    def _opened(self, number: int) -> _OpenFile:
        if number in self._open:
            self._open[number] = self._open.pop(number)  # It is now the newest.
            return self._open[number]
        if len(self._open) >= self._most_open:
            self._close_oldest()
        with ExitStack() as closing:
            file = closing.enter_context(open_source(self._paths[number], self._options, self._scratch))
            layers = {}
            for operand in self._wanted[number]:
                if (found := locate(file.contents, operand)) is None:
                    raise DataError(f"{self._paths[number]} lost `{operand.name}` during the run.\nRun it again.")
                layers[operand] = found.layer, file.contents.groups[found.group].places
            file.expect({layers[operand][0]: records for operand, records in self._wanted[number].items()})
            self._open[number] = _OpenFile(file, closing.pop_all(), layers)
        return self._open[number]

    def _close_oldest(self) -> None:
        opened = self._open.pop(next(iter(self._open)))
        self._count_outside_valid_range(opened)
        opened.closing.close()

    def _count_outside_valid_range(self, opened: _OpenFile) -> None:
        now = valid_range_counts(opened.file)
        self._outside_valid_range += now - opened.counted
        opened.counted = now


def valid_range_counts(file: SourceFile) -> Counter[tuple[str, float, float]]:
    """Return how many values the file's limits have removed so far, by a variable's name and its limits."""
    counts = file.outside_valid_range().items()
    return Counter({(name, float(low), float(high)): int(count) for name, (count, low, high) in counts})
