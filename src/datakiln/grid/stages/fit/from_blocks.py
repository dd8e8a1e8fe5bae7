"""The fit of loaded blocks: first the land, then the climatologies, then each channel's scaling."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.core.threads import ordered_map
from datakiln.grid.normalizer import Fit
from datakiln.grid.normalizer import NormalizerMaps, climatology_shape, climatology_slots
from datakiln.grid.stages.fit.fit import unscaled_fit, with_scalings
from datakiln.grid.stages.maps.catalog import BlockCatalog
from datakiln.grid.stages.maps.reader import ChannelReader, Tile
from datakiln.grid.stages.options import BlockInput, FitOptions

TILE_VALUES = 1 << 20


def fit_blocks(
    inputs: Mapping[str, Path], options: FitOptions, source: BlockInput, *, threads: int
) -> tuple[Fit, NormalizerMaps]:
    """Fit a normalizer on the source's steps. `inputs` are the folders of the loads, by label."""
    layout, steps = source.layout, range(*source.steps)
    channels = BlockCatalog(layout, dict(options.channels.derived), source.coordinates).choose(options.channels)
    fit = unscaled_fit(options, channels, (layout.latitude, layout.longitude), layout.timeline, steps)
    land = _land_of(ChannelReader(inputs, replace(source, holdout=()), fit), fit, fit.mask) if fit.mask else None
    reader = ChannelReader(inputs, source, fit, land)
    means = ordered_map(partial(_climatology_of, reader, fit), fit.anomalies, threads)
    maps = NormalizerMaps(land, dict(zip(fit.anomalies, means, strict=True)))
    values = _TrainMaps(reader, maps)
    return with_scalings(fit, channels.normalized, values, options, split="train", threads=threads), maps


def _tiles(reader: ChannelReader) -> Iterator[Tile]:
    """Yield whole maps, a few steps at a time."""
    at_once = max(1, TILE_VALUES // reader.holdout.size)
    for start in range(0, len(reader.steps), at_once):
        yield reader.tile(reader.steps[start : start + at_once], slice(None))


def _land_of(reader: ChannelReader, fit: Fit, mask: str) -> NDArray[np.bool_]:
    land = np.ones(reader.holdout.shape, bool)
    for tile in _tiles(reader):
        land &= ~np.isfinite(tile.values(mask)).any(axis=0)
    if land.all():
        raise DataError(
            f"the `mask` channel `{mask}` has no value from {fit.period[0]} to {fit.period[1]}, so all would be land.\n"
            "Name another channel, or choose other dates for `train`."
        )
    return land


def _climatology_of(reader: ChannelReader, fit: Fit, channel: str) -> NDArray[np.float64]:
    """Return a channel's means as (month, step of the day, latitude, longitude), with NaN where it has no value."""
    sums = np.zeros((*climatology_shape(fit.time_step), *reader.holdout.shape))
    counts = np.zeros(sums.shape, np.int32)
    cap = fit.target_upper / fit.target_scale if channel in fit.targets and fit.target_upper is not None else np.inf
    for tile in _tiles(reader):
        slots = zip(*climatology_slots(fit.time_step, tile.dates), strict=True)
        for slot, values in zip(slots, tile.values(channel), strict=True):
            observed = np.isfinite(values)
            sums[slot] += np.where(observed, np.minimum(values, cap, dtype=np.float64), 0)
            counts[slot] += observed
    with np.errstate(invalid="ignore"):
        sums /= counts
    return sums


class _TrainMaps:
    """The observed values of each channel's maps."""

    def __init__(self, reader: ChannelReader, maps: NormalizerMaps) -> None:
        self._reader, self._maps = reader, maps
        self.timeline, self.steps = reader.timeline, reader.steps

    def dtype_of(self, channel: str) -> type[np.floating[Any]]:
        return np.float64 if self._reader.catalog.identify(channel) in self._reader.catalog.derived else np.float32

    def pieces(self, channel: str) -> Iterator[tuple[NDArray[Any], NDArray[Any] | None]]:
        for tile in _tiles(self._reader):
            values, climatology = tile.values(channel), tile.climatology(self._maps, channel)
            observed = np.isfinite(values)
            yield values[observed], None if climatology is None else climatology[observed]
