"""Each channel's maps as the fit and the cubes see them: loaded or derived, without land and without hidden labels."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.align.sun import insolation
from datakiln.grid.blocks import Blocks, dtype_of
from datakiln.grid.channel import EXPRESSION_COORDINATES, Channel, Channels
from datakiln.grid.expression import Expression
from datakiln.grid.grid import Grid
from datakiln.grid.normalizer import Fit, NormalizerMaps, climatology_slots
from datakiln.grid.stages.options import BlockInput, Box
from datakiln.grid.timeline import Integers

MAP_VALUES = 1 << 20
"""So many values of a channel are read at a time where whole maps are needed."""


class ChannelReader:
    """What all tiles of one job have in common. Threads may share a reader, but not a tile."""

    def __init__(
        self, inputs: Mapping[str, Path], source: BlockInput, fit: Fit, land: NDArray[np.bool_] | None = None
    ) -> None:
        """`inputs` are the folders of the loads, by label. `land` is a map on the grid of `fit`."""
        self.source, self.timeline, self.grid, self.land = source, source.timeline, fit.grid, land
        self.channels = Channels(source.channels, fit.derived, fit.time_step, source.coordinates)
        self.blocks = Blocks(inputs, source.grid.shape, self.channels.with_lagged_steps(source.timeline))
        self.holdout = held_out_cells(source.holdout, fit.grid)
        self.expressions = {name: Expression(text) for name, text in fit.derived.items()}
        self._positions = None if source.grid.has_order_of(fit.grid) else fit.grid.positions_of(source.grid)

    def whole_maps(self, steps: Integers, overlap: int = 0) -> Iterator["Tile"]:
        """Yield tiles of whole maps that have just these ascending steps. Those of one run share `overlap` steps."""
        at_once = max(1, MAP_VALUES // self.grid.size)
        for run in np.split(steps, np.flatnonzero(np.diff(steps) > 1) + 1):
            first, stop = int(run[0]), int(run[-1]) + 1
            for start in range(first, stop - overlap, at_once):
                yield Tile(self, range(start, min(start + at_once + overlap, stop)), slice(0, self.grid.shape[0]))

    def read_loaded(self, channel: Channel, steps: range, rows: slice) -> NDArray[Any]:
        """Return a loaded channel on the grid of the fit, as (step, row, column); (step, 1, 1) for a series."""
        if self._positions is None or channel.is_series:
            return self.blocks.read(channel, steps, rows)
        at_rows, at_columns = self._positions
        own = slice(*np.searchsorted(at_rows, [rows.start, rows.stop]).tolist())
        values = np.full((len(steps), rows.stop - rows.start, self.grid.shape[1]), np.nan, dtype_of(channel))
        values[:, at_rows[own, None] - rows.start, at_columns] = self.blocks.read(channel, steps, own)
        return values


class Tile:
    """Some steps of a band of rows, with all columns. It keeps what it has read, as several channels may need that."""

    def __init__(self, reader: ChannelReader, steps: range, rows: slice) -> None:
        self._reader, self.steps, self.rows = reader, steps, rows
        self.shape = (len(steps), rows.stop - rows.start, reader.grid.shape[1])
        self._holdout = reader.holdout[rows]
        self._kept: dict[tuple[str, int, bool], NDArray[Any]] = {}

    def values(self, name: str, *, with_held_out: bool = False, with_land: bool = False) -> NDArray[Any]:
        """Return a measured channel as a read-only (step, row, column) array, with NaN on land.

        What tells of a label is missing in the held-out cells, also in what is derived from it, unless `with_held_out`.
        """
        channel, land = self._reader.channels.find(name), self._reader.land
        values = self._evaluated(channel.name if channel else name, 0, with_held_out or not self._holdout.any())
        if land is not None and not with_land:
            values = np.where(land[self.rows], np.nan, values)
        return np.broadcast_to(values, self.shape)

    def is_observed(self, channel: Channel) -> NDArray[np.bool_]:
        """Return where a loaded channel has a value off the land, be it held out."""
        observed: NDArray[np.bool_] = ~np.isnan(self.values(channel.name, with_held_out=True))
        return observed

    def climatology(self, maps: NormalizerMaps, name: str) -> NDArray[np.float64]:
        """Return the `train` mean that belongs to each of a channel's values."""
        months, hours = self.climatology_slots
        means: NDArray[np.float64] = maps.climatologies[name][months, hours, self.rows]
        return means

    @cached_property
    def climatology_slots(self) -> tuple[Integers, Integers]:
        """Each step's position in the first two dimensions of a climatology."""
        return climatology_slots(self._reader.timeline.step, self._reader.timeline.dates_of(self.steps))

    def _evaluated(self, name: str, lag: int, with_held_out: bool) -> NDArray[Any]:
        """Return a channel or a coordinate so many steps before, shaped to broadcast over the tile."""
        if (name, lag, with_held_out) not in self._kept:
            source, steps = self._reader.source, range(self.steps.start - lag, self.steps.stop - lag)
            values = self._computed(name, steps, lag, with_held_out)
            if not with_held_out and name in source.held_out_channels:
                values = np.where(self._holdout, np.nan, values)
            if name in source.hidden_steps and (is_hidden := np.isin(steps, source.hidden_steps[name])).any():
                values = np.where(is_hidden[:, None, None], np.nan, values)
            self._kept[name, lag, with_held_out] = values
        return self._kept[name, lag, with_held_out]

    def _computed(self, name: str, steps: range, lag: int, with_held_out: bool) -> NDArray[Any]:
        reader = self._reader
        channel = reader.channels.by_name.get(name)
        if channel is None:
            return self._coordinate(name, steps)
        if channel.timing != "derived":
            return reader.read_loaded(channel, steps, self.rows) if with_held_out else self._evaluated(name, lag, True)

        def argument(spelled: str, more: int) -> NDArray[Any]:
            return np.asarray(self._evaluated(channel.arguments[spelled], lag + more, with_held_out), np.float64)

        result = reader.expressions[name].evaluate_in_time(argument)
        return np.where(np.isinf(result), np.nan, result)

    def _coordinate(self, name: str, steps: range) -> NDArray[Any]:
        """A name that is no coordinate either is a target that new data lacks, and is all missing."""
        if name not in EXPRESSION_COORDINATES or steps.start < 0:
            return np.full((1, 1, 1), np.nan)
        latitude, longitude = (rows_of(degrees, self.rows) for degrees in self._reader.grid.centres())
        if name == "insolation":
            return insolation(self._reader.timeline.holding(steps), latitude, longitude)
        places = {"latitude": latitude[None], "longitude": longitude[None]}
        return places[name] if name in places else self._reader.timeline.dates_of(steps)[name][:, None, None]


def rows_of(values: NDArray[Any], rows: slice) -> NDArray[Any]:
    """Return a band of an array that broadcasts over (..., row, column)."""
    return values if values.shape[-2] == 1 else values[..., rows, :]


def held_out_cells(boxes: Sequence[Box], grid: Grid) -> NDArray[np.bool_]:
    """Return a map of whether each cell's centre lies in one of the boxes."""
    held_out, snap = np.zeros(grid.shape, bool), grid.snap
    for number, (parallels, meridians) in enumerate(boxes, 1):
        latitude, longitude = grid.centres()
        (south, north), (west, east) = parallels or (-np.inf, np.inf), meridians or (0, 360)
        width = east - west if east >= west else (east - west) % 360
        inside = (latitude >= south - snap) & (latitude <= north + snap)
        inside = inside & ((longitude - west + snap) % 360 <= width + 2 * snap)
        if not inside.any():
            raise DataError(
                f"box {number} of `holdout` holds no cell's centre: the grid has {grid}.\nCorrect or widen it."
            )
        held_out |= inside
    if held_out.all():
        raise DataError("`holdout` holds every cell, which leaves none to train on.\nMake it smaller.")
    return held_out
