"""One split's cube from the blocks. It is written tile by tile, so memory does not grow with it."""

import json
import math
import tempfile
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.disk import require_space
from datakiln.core.errors import warn
from datakiln.core.progress import Progress
from datakiln.core.threads import ordered_map
from datakiln.core.wording import counted
from datakiln.grid.blocks import files_of_loads, texts_name
from datakiln.grid.channel import Channel
from datakiln.grid.cube import CELLS_FIRST, TIME_FIRST, CubeWriter
from datakiln.grid.format import AXES_FILE, EMPTY_CHANNELS_FILE, KEPT_FILE, NORMALIZER_MAPS_FILE, check_size
from datakiln.grid.grid import Grid
from datakiln.grid.names import folded
from datakiln.grid.normalizer import Fit, NormalizerMaps, coordinate_values, denormalized, normalized
from datakiln.grid.stages.options import CubeOptions
from datakiln.grid.stages.tiles import ChannelReader, Tile, rows_of
from datakiln.grid.timeline import steps_text

FAR_SCALES = 5
"""A trend seldom moves a whole channel so many of the fit's scales from its center."""
HUGE_VALUE = 50
"""A network trains badly on normalized values that pass this."""

StepMask = NDArray[np.bool_]
"""One item for each step of the cube."""


@dataclass
class CubeSummary:
    """Counts and extremes by channel. Each tile has its own, and they are added up with `absorb`."""

    fit: Fit
    infinite: Counter[str] = field(default_factory=Counter)
    capped: Counter[str] = field(default_factory=Counter)
    untransformable: Counter[str] = field(default_factory=Counter)
    """The values that a logarithm cannot take, or that have no climatology."""
    labels_on_land: Counter[str] = field(default_factory=Counter)
    extremes: dict[str, tuple[float, float]] = field(default_factory=lambda: defaultdict(lambda: (math.inf, -math.inf)))
    """The lowest and the highest normalized value."""

    @property
    def empty_channels(self) -> list[str]:
        """The channels that have no value at all."""
        return [name for name, (low, high) in self.extremes.items() if low > high]

    def normalize(
        self, name: str, values: NDArray[Any], out: NDArray[np.float32], climatology: NDArray[Any] | None
    ) -> None:
        """Write the normalized form of finite or missing values into `out`, which has their shape."""
        fit = self.fit
        with np.errstate(over="ignore"):
            out[...] = normalized(fit, name, values, climatology)
        if name in fit.transform:
            self.untransformable[name] += int(np.count_nonzero(np.isnan(out) & ~np.isnan(values)))
        if name in fit.targets and fit.target_upper is not None:
            after = fit.conventions.caps_after_normalizing
            is_capped = out == fit.target_upper if after else values * np.float64(fit.target_scale) > fit.target_upper
            self.capped[name] += int(np.count_nonzero(is_capped))
        low, high = _extremes_of(out)
        if low == -math.inf or high == math.inf:
            overflowed = np.isinf(out)
            self.infinite[name] += int(np.count_nonzero(overflowed))
            out[overflowed] = np.nan
            low, high = _extremes_of(out)
        self._widen(name, low, high)

    def absorb(self, other: "CubeSummary") -> None:
        """Add another tile's summary."""
        self.infinite += other.infinite
        self.capped += other.capped
        self.untransformable += other.untransformable
        self.labels_on_land += other.labels_on_land
        for name, (low, high) in other.extremes.items():
            self._widen(name, low, high)

    def warn(self, split: str) -> None:
        """Raise a warning for each thing that was noticed."""
        fit = self.fit
        for name, count in (+self.infinite).items():
            warn(f"{split}: `{name}` has {counted(count, 'infinite value')}, read as missing.")
        for name, count in (+self.capped).items():
            warn(f"{split}: `target_upper` capped {counted(count, 'value')} of `{name}` at {fit.target_upper:g}.")
        for name, count in (+self.labels_on_land).items():
            warn(
                f"{split}: `mask` removed {counted(count, 'label')} of `{name}`, in cells where "
                f"`{fit.mask}` has no value."
            )
        for name, count in (+self.untransformable).items():
            cause = f"that `{fit.transform[name]}` cannot take"
            if fit.transform[name] == "anomaly":
                cause = "with no `train` mean for that cell and time of year"
            warn(f"{split}: `{name}` has {counted(count, 'value')} {cause}, read as missing.")
        for name, (low, high) in self.extremes.items():
            if name in fit.columns and low <= high:
                self._warn_if_unlike_the_fit(split, name, low, high)

    def _widen(self, name: str, low: float, high: float) -> None:
        self.extremes[name] = min(self.extremes[name][0], low), max(self.extremes[name][1], high)

    def _warn_if_unlike_the_fit(self, split: str, name: str, low: float, high: float) -> None:
        if low > FAR_SCALES or high < -FAR_SCALES:
            lowest, highest = denormalized(self.fit, name, np.array([low, high]))
            warn(
                f"{split}: all {'anomalies' if name in self.fit.anomalies else 'values'} of `{name}`, {lowest:.4g} to "
                f"{highest:.4g}, lie far from those of the fit. Check its unit."
            )
        elif max(high, -low) > HUGE_VALUE and not self.fit.conventions.caps_after_normalizing:
            warn(
                f"{split}: `{name}` reaches {max(high, low, key=abs):.3g} once it is normalized, which makes training "
                f"unsteady. Give it another `scaler`, as in `{{{name}: standard}}`, or a `transform` such as `log1p`."
            )


class FilledChannel:
    """One channel with its gaps filled, in a scratch file.

    The nearest cell may lie in any tile, so it is made first.
    """

    def __init__(
        self, reader: ChannelReader, fit: Fit, maps: NormalizerMaps, name: str, land: NDArray[np.bool_], path: Path
    ) -> None:
        self._reader, self._fit, self._maps, self._name, self._land, self._path = reader, fit, maps, name, land, path
        self._shape = (len(reader.timeline.steps), *reader.grid.shape)

    def write(self, steps: range, threads: int) -> None:
        """Fill these steps, which are the cube's first. Any later ones lie in the future, and stay missing."""
        require_space(self._path.parent, 8 * int(np.prod(self._shape)))
        with self._path.open("wb") as file:
            for values in ordered_map(self._filled, self._reader.whole_maps(np.array(steps)), threads):
                file.write(values.data)
            for _ in range(len(steps), self._shape[0]):
                file.write(np.full(self._shape[1:], np.nan).data)

    def values(self, tile: Tile) -> NDArray[np.float64]:
        """Return a tile's values in physical units."""
        first = tile.steps.start - self._reader.timeline.start
        return np.array(
            np.memmap(self._path, np.float64, "r", shape=self._shape)[first : first + len(tile.steps), tile.rows]
        )

    def _filled(self, tile: Tile) -> NDArray[np.float64]:
        values = np.array(tile.values(self._name), np.float64, order="C")
        values[np.isnan(normalized(self._fit, self._name, values))] = np.nan  # A logarithm cannot take these.
        observed = ~np.isnan(values)
        for method in self._fit.fill[self._name]:
            missing = np.isnan(values) & ~self._land
            if method == "climatology":
                values[missing] = tile.climatology(self._maps, self._name)[missing]
                continue
            for step in np.flatnonzero(missing.any(axis=(1, 2)) & observed.any(axis=(1, 2))):
                values[step][missing[step]] = values[step].ravel()[
                    nearest_cells(self._reader.grid, observed[step], missing[step])
                ]
        return values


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


def nearest_cells(grid: Grid, observed: NDArray[np.bool_], wanted: NDArray[np.bool_]) -> NDArray[Any]:
    """Return, for each wanted cell, the flat position of the observed cell that is nearest on the sphere."""
    from scipy.ndimage import binary_erosion
    from scipy.spatial import KDTree

    # Only a cell at the rim of the observed area can be the nearest to one outside it.
    rim = observed & ~binary_erosion(observed, np.ones((3, 3)))
    _, nearest = KDTree(grid.unit_vectors[rim]).query(grid.unit_vectors[wanted])
    return np.asarray(np.flatnonzero(rim)[nearest])


def find_gaps(reader: ChannelReader, fit: Fit, split: str, is_future: StepMask) -> StepMask:
    """Return which steps are gaps: those that a source lacks, unless it can be spared, and those that all lack."""
    timeline = reader.timeline
    timed = [channel for channel in reader.channels.by_name.values() if channel.timing in ("dated", "points")]
    held = {channel.name: reader.blocks.has_records(channel, timeline.steps) | is_future for channel in timed}
    needed = [channel for channel in reader.channels.loaded_behind(fit.measured) if channel.timing == "dated"]
    inputs = reader.channels.loaded_behind([name for name in fit.measured if name not in fit.targets])
    longer = ("static", "yearly", "monthly", "daily")[: {"year": 1, "month": 2, "day": 3}.get(timeline.step, 4)]
    roles = " or ".join(f"`time: {role}`" for role in longer)

    def listed(steps: StepMask) -> str:
        return steps_text(timeline, timeline.start + np.flatnonzero(steps))

    gaps = np.zeros(len(timeline.steps), bool)
    for source in dict.fromkeys(channel.source for channel in needed):
        lacking = ~np.logical_or.reduce([held[channel.name] for channel in timed if channel.source == source])
        absence = f"{split}: {f'`{source}`' if source else 'the source'} has no record for"
        if lacking.any() and _can_be_spared(source, needed, inputs):
            warn(f"{absence} {listed(lacking)}. Its channels are missing there.")
        elif lacking.any():
            gaps |= lacking
            remedy = f", or `time` if its records hold for longer: {roles}" if lacking.mean() > 0.5 else ""
            remedy = f" Set `optional: true` on that source to keep them{remedy}." if source else ""
            warn(f"{absence} {listed(lacking)}. No indexed window touches them.{remedy}")
        for channel in needed:
            if channel.source == source and (only_it := ~held[channel.name] & ~lacking).any():
                remedy = f" If it holds for longer, make it one of the `sources`, with {roles}." * bool(
                    only_it.mean() > 0.5
                )
                warn(f"{split}: no file has `{channel.name}` for {listed(only_it)}. It is missing there.{remedy}")
    if held and (in_no_source := ~np.logical_or.reduce(list(held.values())) & ~gaps).any():
        warn(f"{split}: no source has {listed(in_no_source)}. No indexed window touches them.")
        gaps |= in_no_source
    return gaps | is_future


def _can_be_spared(source: str, needed: Sequence[Channel], inputs: Sequence[Channel]) -> bool:
    """Return whether a source is `optional`, or holds only targets beside another dated grid."""
    own = [channel for channel in needed if channel.source == source]
    has_other_grid = any(channel.source != source and not channel.is_series for channel in needed)
    return own[0].is_optional or (has_other_grid and not any(channel in inputs for channel in own))


def _extremes_of(values: NDArray[np.float32]) -> tuple[float, float]:
    """Return the lowest and the highest value but for NaN, or (inf, -inf) if there is none."""
    return float(np.fmin.reduce(values, None, initial=np.inf)), float(np.fmax.reduce(values, None, initial=-np.inf))
