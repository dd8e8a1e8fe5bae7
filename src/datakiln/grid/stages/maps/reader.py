"""Reads any channel's maps in physical units, a tile at a time, on the axes of the fit."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.grid.align.axes import saved_axis
from datakiln.grid.normalizer import Fit
from datakiln.grid.normalizer import NormalizerMaps, climatology_slots
from datakiln.grid.stages.load.blocks import Blocks
from datakiln.grid.stages.maps.catalog import BlockCatalog
from datakiln.grid.stages.maps.holdout import held_out_cells
from datakiln.grid.stages.options import BlockInput
from datakiln.grid.timeline import Integers


class ChannelReader:
    """What all tiles of one job have in common. Threads may share a reader, but not a tile."""

    def __init__(
        self, inputs: Mapping[str, Path], source: BlockInput, fit: Fit, land: NDArray[np.bool_] | None = None
    ) -> None:
        """`inputs` are the folders of the loads, by label. `land` is (latitude, longitude), on the axes of `fit`."""
        layout = source.layout
        self.timeline, self.steps, self.land = layout.timeline, range(*source.steps), land
        self.blocks = Blocks(layout, inputs, self.steps)
        self.catalog = BlockCatalog(layout, fit.derived, source.coordinates)
        self.targets = {self.catalog.identify(name) or name for name in fit.targets}
        self.latitude, self.longitude = np.array(fit.latitude), np.array(fit.longitude)
        self.holdout = held_out_cells(source.holdout, fit.latitude, fit.longitude)
        self._is_on_fit_axes = (layout.latitude, layout.longitude) == (fit.latitude, fit.longitude)
        # Where the blocks' rows and columns lie on the axes of the fit.
        self._rows = saved_axis("latitude", layout.latitude, fit.latitude).positions(np.array(layout.latitude))
        self._columns = saved_axis("longitude", layout.longitude, fit.longitude).positions(np.array(layout.longitude))

    def tile(self, steps: range, latitudes: slice) -> "Tile":
        """Return some steps of a band of latitudes, with all longitudes."""
        return Tile(self, steps, slice(*latitudes.indices(len(self.latitude))))

    def read_loaded(self, channel: str, steps: range, latitudes: slice) -> NDArray[np.float32]:
        """Return a loaded channel as (step, latitude, longitude), or as (step, 1, 1) if it is a series."""
        if self.catalog.loaded[channel].is_series:
            return self.blocks.read(channel, steps, slice(0, 1))[:, :, :1]
        if self._is_on_fit_axes:
            return self.blocks.read(channel, steps, latitudes)
        own = slice(*np.searchsorted(self._rows, [latitudes.start, latitudes.stop]).tolist())
        values = np.full((len(steps), latitudes.stop - latitudes.start, len(self.longitude)), np.nan, np.float32)
        values[:, self._rows[own, None] - latitudes.start, self._columns] = self.blocks.read(channel, steps, own)
        return values


class Tile:
    """Some steps of a band of latitudes. It keeps what it has read, as several channels may be made from that."""

    def __init__(self, reader: ChannelReader, steps: range, latitudes: slice) -> None:
        self._reader, self.steps, self.latitudes = reader, steps, latitudes
        self.shape = (len(steps), latitudes.stop - latitudes.start, len(reader.longitude))
        self._holdout = reader.holdout[latitudes]
        self._kept: dict[tuple[str, bool], NDArray[Any]] = {}

    @cached_property
    def dates(self) -> dict[str, Integers]:
        """The `year`, `month`, `day`, `hour` and `day_of_year` of each step."""
        return self._reader.timeline.dates_of(self.steps)

    def values(self, channel: str, *, with_held_out: bool = False) -> NDArray[Any]:
        """Return a measured channel as a read-only (step, latitude, longitude) array, with NaN on land.

        Targets count as missing in the held-out cells, also for what is derived from them, unless `with_held_out`.
        """
        reader = self._reader
        values = self._evaluated(reader.catalog.identify(channel), not with_held_out and bool(self._holdout.any()))
        if reader.land is not None:
            values = np.where(reader.land[self.latitudes], np.nan, values)
        return np.broadcast_to(values, self.shape)

    def climatology(self, maps: NormalizerMaps, channel: str) -> NDArray[np.float64] | None:
        """Return the `train` mean that belongs to each of a channel's values, if the channel is an anomaly."""
        if channel not in maps.climatologies:
            return None
        months, hours = climatology_slots(self._reader.timeline.step, self.dates)
        means: NDArray[np.float64] = maps.climatologies[channel][months, hours, self.latitudes]
        return means

    def _evaluated(self, name: str | None, hides_targets: bool) -> NDArray[Any]:
        """Return a channel or a coordinate, shaped to broadcast over the tile. One that the source lacks is NaN."""
        if name is None:
            return np.full((1, 1, 1), np.nan)
        if (name, hides_targets) not in self._kept:
            values = self._computed(name, hides_targets)
            is_hidden = hides_targets and name in self._reader.targets
            self._kept[name, hides_targets] = np.where(self._holdout, np.nan, values) if is_hidden else values
        return self._kept[name, hides_targets]

    def _computed(self, name: str, hides_targets: bool) -> NDArray[Any]:
        reader = self._reader
        if name in reader.catalog.loaded:
            return (
                self._evaluated(name, False) if hides_targets else reader.read_loaded(name, self.steps, self.latitudes)
            )
        if derived := reader.catalog.derived.get(name):
            arguments = {
                spelled: self._evaluated(argument, hides_targets).astype(np.float64)
                for spelled, argument in derived.arguments.items()
            }
            result = np.asarray(derived.expression.evaluate(arguments), np.float64)
            return np.where(np.isinf(result), np.nan, result)
        if name == "latitude":
            return reader.latitude[None, self.latitudes, None]
        if name == "longitude":
            return reader.longitude[None, None, :]
        return self.dates[name][:, None, None] if name in self.dates else self._evaluated(None, False)
