"""One split's cube from the blocks. It is written tile by tile, so memory does not grow with it."""

import json
import tempfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.progress import Progress
from datakiln.core.threads import ordered_map
from datakiln.grid.blocks import files_of_loads, texts_name
from datakiln.grid.cube import CELLS_FIRST, TIME_FIRST, CubeWriter
from datakiln.grid.format import AXES_FILE, EMPTY_CHANNELS_FILE, KEPT_FILE, NORMALIZER_MAPS_FILE, check_size
from datakiln.grid.names import folded
from datakiln.grid.normalizer import Fit, NormalizerMaps, coordinate_values, normalized
from datakiln.grid.stages.cube_summary import CubeSummary
from datakiln.grid.stages.fill import FilledChannel
from datakiln.grid.stages.gaps import find_gaps
from datakiln.grid.stages.options import CubeOptions
from datakiln.grid.stages.tiles import ChannelReader, Tile, rows_of


def write_cube(
    inputs: Mapping[str, Path], fit: Fit, options: CubeOptions, split: str, out: Path, *, threads: int
) -> None:
    """Write the files of `datakiln.grid.cube` into `out`.

    `inputs` are the folders of the loads and the fit, by label.
    """
    maps = NormalizerMaps.load(inputs["fit"] / NORMALIZER_MAPS_FILE) if fit.maps_checksum else NormalizerMaps()
    reader = ChannelReader(inputs, options.blocks, fit, maps.land)
    steps, (rows, columns) = reader.timeline.steps, reader.grid.shape
    sizes = (rows, columns, len(steps), len(fit.channels))
    check_size(*sizes)
    with_data = range(steps.start, steps.stop if options.last_with_data is None else options.last_with_data + 1)
    gaps = find_gaps(reader, fit, split, is_future=np.array(steps) >= with_data.stop)
    dimensions = TIME_FIRST if options.is_time_first else CELLS_FIRST
    summary, ever_observed = CubeSummary(fit), np.zeros(reader.grid.shape, bool)
    writer = CubeWriter(out, sizes, dimensions, targets=fit.target_count, filled=len(fit.fill))
    with closing(writer), tempfile.TemporaryDirectory(dir=out) as scratch:
        maker = _TileMaker(reader, fit, maps, has_held_out_labels=split != "train")
        maker.fill(with_data, Path(scratch), threads)
        places, progress = list(writer.tiles()), Progress("writing", writer.size)

        def write_tile(place: tuple[slice, slice]) -> tuple[CubeSummary, NDArray[np.bool_]]:
            values, layers, filled, found = maker.make(Tile(reader, steps[place[0]], place[1]))
            writer.write(place[0].start, place[1].start, values, layers, filled)
            progress.advance(values.nbytes)
            return found, layers[-1].any(axis=0)

        for (_, band), (found, observed) in zip(places, ordered_map(write_tile, places, threads), strict=True):
            summary.absorb(found)
            ever_observed[band] |= observed
    summary.warn(split)
    (out / EMPTY_CHANNELS_FILE).write_text(json.dumps(summary.empty_channels), "ascii")
    _write_kept_columns(inputs, reader, options, out)
    land = ~ever_observed if maps.land is None else maps.land
    described: dict[str, Any] = {"shape": writer.shape, "dimensions": dimensions, "absent": gaps, "land": land}
    np.savez(out / AXES_FILE, **described, **_axes_of(reader, fit, options))


class _TileMaker:
    """Works out the normalized channels of a tile."""

    def __init__(self, reader: ChannelReader, fit: Fit, maps: NormalizerMaps, *, has_held_out_labels: bool) -> None:
        self._reader, self._fit, self._maps, self._has_held_out_labels = reader, fit, maps, has_held_out_labels
        # A series says nothing of where the sea is, so it observes a cell only if a mask has settled that.
        used = reader.channels.loaded_behind(fit.measured)
        self._observers = [channel for channel in used if maps.land is not None or not channel.is_series]
        self._filled: dict[str, FilledChannel] = {}

    def fill(self, steps: range, scratch: Path, threads: int) -> None:
        """Prepare the channels that `fill` names. Without a mask, the land is first found in a pass of its own."""
        land = self._maps.land
        if self._fit.fill and land is None:
            land = np.ones(self._reader.grid.shape, bool)
            for tile in self._reader.whole_maps(np.array(steps)):
                land &= ~self._is_observed(tile).any(axis=0)
        for number, name in enumerate(self._fit.fill):
            assert land is not None
            self._filled[name] = FilledChannel(self._reader, self._fit, self._maps, name, land, scratch / str(number))
            self._filled[name].write(steps, threads)

    def make(self, tile: Tile) -> tuple[NDArray[np.float32], NDArray[np.bool_], NDArray[np.bool_], CubeSummary]:
        """Return the values, the layers of the coverage, and what was filled, each as (channel, step, row, column)."""
        fit, summary = self._fit, CubeSummary(self._fit)
        values = np.empty((len(fit.channels), *tile.shape), np.float32)
        filled = np.empty((len(fit.fill), *tile.shape), bool)
        for name, plane in zip(fit.channels, values, strict=True):
            if name not in fit.measured:
                coordinate = coordinate_values(fit, name, self._reader.timeline, tile.steps)
                plane[...] = normalized(fit, name, rows_of(coordinate, tile.rows))
                continue
            with_held_out = self._has_held_out_labels and name in fit.targets
            climatology = tile.climatology(self._maps, name) if name in fit.anomalies else None
            summary.normalize(name, tile.values(name, with_held_out=with_held_out), plane, climatology)
            if name in self._filled:
                missing = np.isnan(plane)
                np.copyto(plane, normalized(fit, name, self._filled[name].values(tile), climatology), where=missing)
                filled[list(fit.fill).index(name)] = missing & ~np.isnan(plane)
            if folded(name) in fit.conventions.zero_filled:
                np.copyto(plane, normalized(fit, name, np.zeros(1)), where=np.isnan(plane))
            if name in fit.targets and self._maps.land is not None:
                on_land = tile.values(name, with_held_out=with_held_out, with_land=True)[:, self._maps.land[tile.rows]]
                summary.labels_on_land[name] += int(np.count_nonzero(~np.isnan(on_land)))
        layers = np.concatenate([~np.isnan(values[-fit.target_count :]), self._is_observed(tile)[None]])
        return values, layers, filled, summary

    def _is_observed(self, tile: Tile) -> NDArray[np.bool_]:
        observed = np.zeros(tile.shape, bool)
        for channel in self._observers:
            if not observed.all():
                observed |= tile.is_observed(channel)
        return observed


def _axes_of(reader: ChannelReader, fit: Fit, options: CubeOptions) -> dict[str, Any]:
    """Return what a split's meta says of its cube's axes and channels."""
    timeline = reader.timeline
    units = {name: channel.units for name in fit.measured if (channel := reader.channels.find(name)) and channel.units}
    axes = {
        "channels": fit.channels,
        "units": [units.get(name, fit.units.get(name, "")) for name in fit.channels],
        "target_count": fit.target_count,
        "has_maps": [
            any(not channel.is_series for channel in reader.channels.loaded_behind([name])) for name in fit.channels
        ],
        "filled": np.array(list(fit.fill), str),
        **reader.grid.as_arrays(),
        "times": timeline.texts(timeline.steps),
        "time_step": timeline.step,
        "calendar": timeline.calendar,
        "first_label": options.first_label,
        "in_split": np.isin(timeline.steps, options.own_steps),
    }
    return axes | ({"holdout": reader.holdout} if options.blocks.holdout else {})


def _write_kept_columns(inputs: Mapping[str, Path], reader: ChannelReader, options: CubeOptions, out: Path) -> None:
    """Write each column of `keep` as its values, and their positions in the flattened (step, row, column) array."""
    kept = [channel for channel in options.blocks.channels if channel.is_kept]
    if not kept:
        return
    files = files_of_loads(inputs, reader.timeline, texts_name("*"))
    texts = {code: text for path in files for code, text in json.loads(path.read_bytes())}
    arrays: dict[str, Any] = {"columns": [channel.name for channel in kept]}
    for number, channel in enumerate(kept):
        places, values = [], []
        for tile in reader.whole_maps(np.array(reader.timeline.steps)):
            maps = reader.read_loaded(channel, tile.steps, tile.rows).ravel()
            observed = np.flatnonzero(~np.isnan(maps))
            places.append(observed + (tile.steps.start - reader.timeline.start) * reader.grid.size)
            values.append(maps[observed])
        column = np.concatenate(values)
        if channel.is_text:
            column = np.array([texts[int(code)] for code in column.tolist()], str)
        arrays |= {f"places_{number}": np.concatenate(places), f"values_{number}": column}
    np.savez(out / KEPT_FILE, **arrays)
