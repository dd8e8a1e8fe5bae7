"""Writing one block, in the format that `blocks.py` describes."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.disk import require_space
from datakiln.grid.stages.load.blocks import OBSERVED_CELL, BlockIndex
from datakiln.grid.stages.load.options import ChannelRecipe


class BlockWriter:
    """Writes the block `<period>.<number>` of a channel into a folder."""

    def __init__(self, folder: Path, period: str, number: int, channel: ChannelRecipe) -> None:
        self._array, self._index = (folder / f"{period}.{number}.{suffix}" for suffix in ("npy", "json"))
        self._channel = channel

    def begin_maps(self, rows: Mapping[int, int], shape: tuple[int, int]) -> None:
        """Write the index, from the row of each step that has one. `append` must then give each row's map in turn."""
        self._write_index(rows)
        count = max(rows.values()) + 1
        require_space(self._array.parent, 4 * count * shape[0] * shape[1])
        with self._array.open("wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (count, *shape)}
            np.lib.format.write_array_header_1_0(file, header)

    def append(self, values: NDArray[Any]) -> None:
        with self._array.open("ab") as file:
            file.write(np.ascontiguousarray(values, "<f4").data)

    def write_cells(self, steps: NDArray[np.int64], cells: NDArray[np.int64], values: NDArray[Any], size: int) -> None:
        """Write a whole block of points: the value of each observed step and cell, ascending, of `size` cells a map."""
        held, rows = np.unique(steps, return_inverse=True)
        self._write_index({step: row for row, step in enumerate(held.tolist())})
        observed = np.empty(len(cells), OBSERVED_CELL)
        observed["place"], observed["value"] = rows * size + cells, values
        np.save(self._array, observed)

    def _write_index(self, rows: Mapping[int, int]) -> None:
        channel, steps = self._channel, range(min(rows), max(rows) + 1)
        index = BlockIndex(
            channel.name, channel.time_step, channel.calendar, steps.start, [rows.get(step, -1) for step in steps]
        )
        self._index.write_text(json.dumps(asdict(index)), encoding="ascii")
