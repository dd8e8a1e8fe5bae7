"""One split's cube from loaded blocks, written tile by tile, so that memory does not grow with the cube."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from datakiln.core.disk import require_space, start_writeback, write_at
from datakiln.core.progress import Progress
from datakiln.core.threads import ordered_map
from datakiln.grid.format import (
    CELLS_FIRST,
    COVERAGE_FILE,
    CUBE_FILE,
    NORMALIZER_MAPS_FILE,
    TIME_FIRST,
    check_size,
)
from datakiln.grid.normalizer import Fit
from datakiln.grid.normalizer import NormalizerMaps, normalized
from datakiln.grid.stages.coordinates import coordinate_values
from datakiln.grid.stages.cube.files import coverage_shape, cube_header, write_span
from datakiln.grid.stages.cube.findings import CubeFindings, fill_with_zeros
from datakiln.grid.stages.cube.gaps import gaps_in_blocks
from datakiln.grid.stages.load.findings import warn_of_findings
from datakiln.grid.stages.maps.reader import ChannelReader, Tile
from datakiln.grid.stages.options import BlockCubeOptions
from datakiln.grid.stages.span import Span

TILE_BYTES = 1 << 25
TILE_STEPS = 512
"""The most steps in a tile. All latitudes of these are done before later steps, while their blocks are cached."""


def write_cube_from_blocks(
    inputs: Mapping[str, Path], fit: Fit, options: BlockCubeOptions, split: str, out: Path, *, threads: int
) -> None:
    """Write the files of `files.py` into `out`. `inputs` are the folders of the loads and of the fit, by label."""
    maps = NormalizerMaps.load(inputs["fit"] / NORMALIZER_MAPS_FILE) if fit.maps_checksum else NormalizerMaps()
    reader = ChannelReader(inputs, options.source, fit, maps.land)
    check_size(len(fit.latitude), len(fit.longitude), len(reader.steps), len(fit.channels))
    maker = _TileMaker(reader, fit, maps, labels_held_out=split != "train")
    warn_of_findings(reader.blocks.findings())
    gaps = gaps_in_blocks(reader.blocks, reader.steps, maker.used, maker.used_only_by_targets, split)
    findings, ever_observed = CubeFindings(fit), np.zeros(reader.holdout.shape, bool)
    with (out / CUBE_FILE).open("wb", buffering=0) as cube, (out / COVERAGE_FILE).open("wb") as coverage:
        writer = _TileWriter(cube.fileno(), coverage.fileno(), fit, reader.steps, options.is_time_first)
        require_space(out, writer.size)

        def write_tile(place: tuple[range, slice]) -> tuple[CubeFindings, NDArray[np.bool_]]:
            tile = reader.tile(*place)
            values, layers, found = maker.make(tile)
            writer.write(tile, values, layers)
            progress.advance(values.nbytes)
            return found, layers[-1].any(axis=0)

        places, progress = list(writer.tile_places()), Progress("writing", writer.size)
        for (_, latitudes), (found, observed) in zip(places, ordered_map(write_tile, places, threads), strict=True):
            findings.absorb(found)
            ever_observed[latitudes] |= observed
    findings.warn(split)
    loaded = {name: reader.catalog.loaded.get(reader.catalog.identify(name) or "") for name in fit.measured}
    write_span(
        out,
        fit,
        reader.timeline,
        Span(reader.steps, options.first_label),
        axes=(reader.latitude, reader.longitude),
        units={name: channel.units for name, channel in loaded.items() if channel},
        gaps=gaps,
        land=~ever_observed if maps.land is None else maps.land,
        dimensions=TIME_FIRST if options.is_time_first else CELLS_FIRST,
        holdout=reader.holdout if options.source.holdout else None,
    )


class _TileMaker:
    """Works out the normalized channels of a tile."""

    def __init__(self, reader: ChannelReader, fit: Fit, maps: NormalizerMaps, *, labels_held_out: bool) -> None:
        """With `labels_held_out`, the targets keep their values in the held-out cells."""
        self._reader, self._fit, self._maps, self._labels_held_out = reader, fit, maps, labels_held_out
        loaded = reader.catalog.loaded
        made_from = {name: reader.catalog.ingredients(name).intersection(loaded) for name in fit.measured}
        self.used = frozenset[str]().union(*made_from.values())
        """The loaded channels that the cube is made from."""
        of_inputs = (names for name, names in made_from.items() if name not in fit.targets)
        self.used_only_by_targets = self.used.difference(*of_inputs)
        # A series says nothing of where the sea is, so it observes a cell only if a mask has settled that.
        self._observers = [name for name in self.used if maps.land is not None or not loaded[name].is_series]

    def make(self, tile: Tile) -> tuple[NDArray[np.float32], NDArray[np.bool_], CubeFindings]:
        """Return the values as (channel, step, latitude, longitude), and the layers of the coverage likewise."""
        fit, findings = self._fit, CubeFindings(self._fit)
        values = np.empty((len(fit.channels), *tile.shape), np.float32)
        for name, plane in zip(fit.channels, values, strict=True):
            if name in fit.measured:
                physical = tile.values(name, with_held_out=self._labels_held_out and name in fit.targets)
                findings.normalize(name, physical, plane, tile.climatology(self._maps, name))
                fill_with_zeros(fit, name, plane)
            else:
                coordinate = normalized(fit, name, coordinate_values(fit, name, self._reader.timeline, tile.steps))
                plane[...] = coordinate[:, tile.latitudes] if name == "latitude" else coordinate
        layers = np.zeros((fit.target_count + 1, *tile.shape), bool)
        layers[:-1] = ~np.isnan(values[-fit.target_count :])
        for name in self._observers:
            layers[-1] |= ~np.isnan(tile.values(name, with_held_out=True))
        return values, layers, findings


class _TileWriter:
    """Divides a cube into tiles, and writes each to its place in the files. Threads may share one."""

    def __init__(self, cube: int, coverage: int, fit: Fit, steps: range, is_time_first: bool) -> None:
        """`cube` and `coverage` are the descriptors of the two files."""
        self._cube, self._coverage, self._steps, self._is_time_first = cube, coverage, steps, is_time_first
        self._latitudes, self._longitudes, self._channels = len(fit.latitude), len(fit.longitude), len(fit.channels)
        cells = (self._latitudes, self._longitudes)
        self._shape = (*((len(steps), *cells) if is_time_first else (*cells, len(steps))), self._channels)
        self._coverage_shape = coverage_shape(*cells, len(steps), fit.target_count)
        self._header = cube_header(self._shape)
        self.size = 4 * math.prod(self._shape) + math.prod(self._coverage_shape)
        write_at(cube, memoryview(self._header), 0)

    def tile_places(self) -> Iterator[tuple[range, slice]]:
        """Yield each tile's steps and latitudes."""
        rows = max(1, TILE_BYTES // (4 * self._channels * self._longitudes))
        length = max(1, rows // self._latitudes) if self._is_time_first else min(rows, TILE_STEPS, len(self._steps))
        height = rows // length
        for start in range(0, len(self._steps), length):
            for south in range(0, self._latitudes, height):
                yield self._steps[start : start + length], slice(south, south + height)

    def write(self, tile: Tile, values: NDArray[np.float32], layers: NDArray[np.bool_]) -> None:
        first, south = tile.steps.start - self._steps.start, tile.latitudes.start
        if self._is_time_first:
            for step, maps in enumerate(values.transpose(1, 2, 3, 0), first):
                self._write_run(maps, (step, south, 0))
        else:
            for row, parallel in enumerate(values.transpose(2, 3, 1, 0), south):
                if tile.steps == self._steps:
                    self._write_run(parallel, (row, 0, 0))
                    continue
                for column, series in enumerate(np.ascontiguousarray(parallel)):
                    write_at(self._cube, series.data, self._offset_of((row, column, first)))
        bits = np.ascontiguousarray(np.packbits(layers, axis=-1).transpose(2, 0, 1, 3))
        for row, layer in np.ndindex(bits.shape[:2]):
            offset = np.ravel_multi_index((south + row, layer, first, 0), self._coverage_shape)
            write_at(self._coverage, bits[row, layer].data, int(offset))

    def _write_run(self, values: NDArray[np.float32], position: tuple[int, int, int]) -> None:
        write_at(self._cube, np.ascontiguousarray(values).data, self._offset_of(position))
        start_writeback(self._cube, self._offset_of(position), values.nbytes)

    def _offset_of(self, position: tuple[int, int, int]) -> int:
        outer, middle, inner = position
        return len(self._header) + 4 * self._channels * ((outer * self._shape[1] + middle) * self._shape[2] + inner)
