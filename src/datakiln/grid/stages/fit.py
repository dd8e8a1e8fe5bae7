"""The one fit, on the observed values of `train`: the land, then the climatologies, then each channel's scaling.

A saved normalizer takes its place, once it is seen to suit the config and the new data.
"""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.disk import checksum
from datakiln.core.errors import DataError, warn
from datakiln.core.findings import Findings
from datakiln.core.progress import Progress
from datakiln.core.threads import ordered_map
from datakiln.grid.align.statistics import CHUNK_VALUES, ChannelStatistics, statistics_of
from datakiln.grid.blocks import dtype_of
from datakiln.grid.channel import Channel, Channels
from datakiln.grid.expression import Expression
from datakiln.grid.format import NORMALIZER_FILE, NORMALIZER_MAPS_FILE
from datakiln.grid.grid import Grid
from datakiln.grid.legacy import TINY_TARGET_MEAN, TINY_TARGET_SCALE
from datakiln.grid.names import coordinate_named, find_name, folded
from datakiln.grid.normalizer import (
    Fit,
    NormalizerMaps,
    Scaling,
    Tendency,
    climatology_shape,
    coordinate_values,
    normalized,
    read_fit,
    write_fit,
)
from datakiln.grid.stages.options import FitOptions, SavedFitOptions
from datakiln.grid.stages.tiles import ChannelReader, Tile
from datakiln.grid.units import mean_the_same

EPSILON = float(np.finfo(np.float64).eps)


def write_new_fit(inputs: Mapping[str, Path], options: FitOptions, out: Path, *, threads: int) -> None:
    """Write `normalizer.json` into `out`, and `normalizer.npz` if it has one.

    `inputs` are the loads' folders, by label.
    """
    fit, maps = fitted(inputs, options, threads=threads)
    if fit.has_maps:
        maps.save(out / NORMALIZER_MAPS_FILE)
        fit = replace(fit, maps_checksum=checksum(out / NORMALIZER_MAPS_FILE))
    write_fit(fit, out / NORMALIZER_FILE)


def fitted(inputs: Mapping[str, Path], options: FitOptions, *, threads: int) -> tuple[Fit, NormalizerMaps]:
    """Complete the draft of a fit by measuring the blocks."""
    fit = options.draft
    land = _land_of(ChannelReader(inputs, options.blocks, fit), options, fit.mask) if fit.mask else None
    reader = ChannelReader(inputs, options.blocks, fit, land)
    means = ordered_map(partial(_climatology_of, reader, options), fit.with_climatology, threads)
    maps = NormalizerMaps(land, dict(zip(fit.with_climatology, means, strict=True)))
    if fit.conventions.scales_tiny_target and fit.target_scale == 1 and _is_tiny(reader, options):
        fit = replace(fit, target_scale=TINY_TARGET_SCALE)
    before_scaling = replace(
        fit, columns={}, target_upper=None if fit.conventions.caps_after_normalizing else fit.target_upper
    )
    wanted = [name for name in fit.channels if name in fit.measured or name in fit.columns]
    progress, measured = Progress("fitting", len(wanted), "channels"), {}
    measurer = _Measurer(before_scaling, reader, maps, options)
    for name, statistics in zip(wanted, ordered_map(measurer.statistics, wanted, threads), strict=True):
        measured[name] = statistics
        progress.advance(1)
    if empty := [name for name in wanted if not measured[name].count]:
        raise DataError("\n".join(_no_value(fit, name) for name in empty))
    scalings = {name: _scaling(fit, name, measured[name], options.split) for name in fit.columns}
    fit = replace(fit, columns=scalings, counts={name: statistics.count for name, statistics in measured.items()})
    if options.has_tendencies:
        changes = ordered_map(_Measurer(fit, reader, maps, options).changes, fit.targets, threads)
        pairs = zip(fit.targets, changes, strict=True)
        fit = replace(
            fit, tendencies={name: Tendency(found.center, found.spread) for name, found in pairs if found.count}
        )
    return fit, maps


def _land_of(reader: ChannelReader, options: FitOptions, mask: str) -> NDArray[np.bool_]:
    land = np.ones(reader.grid.shape, bool)
    for tile in reader.whole_maps(options.steps):
        land &= ~np.isfinite(tile.values(mask, with_held_out=True)).any(axis=0)
    if land.all():
        first, last = options.draft.period
        raise DataError(
            f"the `mask` channel `{mask}` has no value from {first} to {last}, so all would be land.\n"
            "Name another channel, or choose other dates for `train`."
        )
    return land


def _climatology_of(reader: ChannelReader, options: FitOptions, name: str) -> NDArray[np.float64]:
    """Return a channel's means as (month, step of the day, row, column), with NaN where it has no value."""
    fit = options.draft
    sums = np.zeros((*climatology_shape(fit.time_step), *reader.grid.shape))
    counts = np.zeros(sums.shape, np.int32)
    cap = fit.target_upper / fit.target_scale if name in fit.targets and fit.target_upper is not None else np.inf
    for tile in reader.whole_maps(options.steps):
        for slot, values in zip(zip(*tile.climatology_slots, strict=True), tile.values(name), strict=True):
            observed = np.isfinite(values)
            sums[slot] += np.where(observed, np.minimum(values, cap, dtype=np.float64), 0)
            counts[slot] += observed
    with np.errstate(invalid="ignore"):
        sums /= counts
    return sums


def _is_tiny(reader: ChannelReader, options: FitOptions) -> bool:
    total, count = 0.0, 0
    for tile in reader.whole_maps(options.steps):
        values = _finite(tile.values(options.draft.targets[-1]))
        total, count = total + float(values.sum(dtype=np.float64)), count + len(values)
    return abs(total) < TINY_TARGET_MEAN * count


def _scaling(fit: Fit, name: str, statistics: ChannelStatistics, split: str) -> Scaling:
    """Leave a channel unscaled where scikit-learn would. StandardScaler alone judges a spread by the mean's size."""
    is_standard = fit.scaler_of(name) == "standard"
    if statistics.spread > (statistics.count * abs(statistics.center) * EPSILON if is_standard else 10 * EPSILON):
        return Scaling(statistics.center, statistics.spread)
    other_scaler = "" if is_standard else " Set `scaler: standard` if a few of its values differ."
    warn(
        f"`{name}` has no spread in {split}, so it is only shifted.{other_scaler} If it is constant there, "
        f"give {split} more time steps, or leave the channel out."
    )
    return Scaling(statistics.center, 1.0)


def _no_value(fit: Fit, name: str) -> str:
    usable = " that a logarithm can take" if fit.transform.get(name) in ("log10", "log1p") else ""
    remedy = "Correct `target`" if name in fit.targets else "Leave it out with `columns`"
    return (
        f"`{name}` has no value{usable} from {fit.period[0]} to {fit.period[1]}, the dates of the fit.\n"
        f"{remedy}, or choose other dates for `train`."
    )


class _Measurer:
    """Measures channels as `fit` would put them into a cube. Threads may share one."""

    def __init__(self, fit: Fit, reader: ChannelReader, maps: NormalizerMaps, options: FitOptions) -> None:
        self._fit, self._reader, self._maps, self._steps = fit, reader, maps, options.steps
        self._cells = reader.grid.size * len(options.steps)

    def statistics(self, name: str) -> ChannelStatistics:
        """Return what the channel's scaler finds in its values."""
        fit, precision = self._fit, self._fit.conventions.precision
        held_as = dtype_of(self._reader.channels.require(name)) if self._is_as_read(name) else precision
        pieces = partial(self._measured if name in fit.measured else self._coordinate, name)
        return statistics_of(pieces, fit.scaler_of(name), held_as=held_as, precision=precision)

    def changes(self, name: str) -> ChannelStatistics:
        """Return the mean and the standard deviation of the channel's change over one step."""

        def pieces() -> Iterator[NDArray[Any]]:
            for tile in self._reader.whole_maps(self._steps, overlap=1):
                yield _finite(np.diff(self._normalized(tile, name), axis=0))

        return statistics_of(pieces, "standard", held_as=np.float64, precision=np.float64)

    def _is_as_read(self, name: str) -> bool:
        """Return whether no factor, cap or transform applies to a measured channel."""
        fit = self._fit
        is_scaled = name in fit.targets and (fit.target_scale, fit.target_upper) != (1, None)
        return name in fit.measured and not (
            is_scaled or name in fit.transform or fit.conventions.precision != "float64"
        )

    def _normalized(self, tile: Tile, name: str) -> NDArray[Any]:
        climatology = tile.climatology(self._maps, name) if name in self._fit.anomalies else None
        return normalized(self._fit, name, tile.values(name), climatology)

    def _measured(self, name: str) -> Iterator[NDArray[Any]]:
        count, conventions = 0, self._fit.conventions
        for tile in self._reader.whole_maps(self._steps):
            piece = _finite(tile.values(name) if self._is_as_read(name) else self._normalized(tile, name))
            count += len(piece)
            yield piece
        if count and folded(name) in conventions.zero_filled:
            for start in range(count, self._cells, CHUNK_VALUES):
                yield np.zeros(min(CHUNK_VALUES, self._cells - start), conventions.precision)

    def _coordinate(self, name: str) -> Iterator[NDArray[Any]]:
        """Yield each of a coordinate's values as often as the cube holds it."""
        values = coordinate_values(self._fit, name, self._reader.timeline, self._steps).ravel()
        repeats, at_once = self._cells // len(values), max(1, CHUNK_VALUES // len(values))
        for done in range(0, repeats, at_once):
            yield np.tile(values.astype(self._fit.conventions.precision), min(at_once, repeats - done))


def _finite(values: NDArray[Any]) -> NDArray[Any]:
    is_finite = np.isfinite(values)
    return values.ravel() if is_finite.all() else values[is_finite]


def write_saved_fit(borrowed: Sequence[Path], options: SavedFitOptions, out: Path) -> None:
    """Copy the saved `normalizer.json`, and its `normalizer.npz` if it has one, into `out`."""
    fit = read_fit(borrowed[0])
    check_settings(fit, options.settings, options.coordinates, "the `normalizer`")
    check_data(fit, options)
    if fit.maps_checksum:
        if not borrowed[1].exists() or checksum(borrowed[1]) != fit.maps_checksum:
            raise DataError(
                f"{borrowed[1]} is missing or damaged, or belongs to another normalizer.json than the one beside it.\n"
                "Copy both from one result folder again."
            )
        shutil.copyfile(borrowed[1], out / NORMALIZER_MAPS_FILE)
    write_fit(fit, out / NORMALIZER_FILE)


def check_settings(fit: Fit, settings: dict[str, Any], coordinates: dict[str, str], name: str) -> None:
    """Refuse a setting that contradicts the saved normalizer, which a message calls `name`."""

    def spelled(names: Iterable[str]) -> list[str]:
        return [
            coordinate_named(name, fit.time_step, coordinates, is_channel=bool(find_name(name, fit.channels)))
            or folded(name)
            for name in names
        ]

    def agrees(key: str, value: Any) -> bool:
        targets = spelled(fit.targets)
        match key:
            case "target":
                return spelled(value) == targets
            case "columns":
                implied = {*targets, *(name for name in spelled(fit.derived) if name not in spelled(value))}
                inputs = [name for name in spelled(fit.channels) if name not in implied]
                return [name for name in spelled(value) if name not in targets] == inputs
            case "norm_columns":
                return set(spelled(value)) == set(spelled(fit.columns))
            case "scaler":
                asked = {folded(name): scaler for name, scaler in value.items()}
                return all(
                    asked.get(folded(name), asked.get("default", "robust")) == fit.scaler_of(name)
                    for name in fit.columns
                )
        return bool(_comparable(value) == _comparable(getattr(fit, key)))

    if differing := [f"`{key}`" for key, value in settings.items() if not agrees(key, value)]:
        target = fit.targets[0] if fit.target_count == 1 else f"[{', '.join(fit.targets)}]"
        raise DataError(
            f"{name} was fitted with another {', '.join(differing)}.\n"
            f"The saved normalizer decides: leave that setting out, and keep `target: {target}`."
        )


def check_data(fit: Fit, options: SavedFitOptions) -> None:
    """Check that new data lies on the saved axes, and has every input that the model was trained on."""
    _check_grid(options.grid, fit.grid)
    channels = Channels(options.channels, fit.derived, fit.time_step, options.coordinates)
    for channel in (name for name in fit.measured if name not in fit.targets):
        for name in channels.unknown_in(channel):
            if not find_name(name, fit.targets):
                raise DataError(f"the source has no channel `{name}`, which the saved normalizer has.\nAdd it.")
    if all(map(channels.unknown_in, fit.measured)):
        channels.require(channels.unknown_in(fit.targets[0])[0])


def made_from(channel: Channel) -> list[str]:
    """Return what a normalizer remembers of a loaded channel: its expression, and the unit of each variable in it."""
    return [channel.expression, *channel.variables.values()]


def find_other_meanings(fit: Fit, channels: Channels, findings: Findings) -> None:
    """Add a finding for each loaded channel whose expression or units are not those that the fit saw."""
    for name, (expression, *units) in fit.made_from.items():
        if (channel := channels.find(name)) is None:
            continue
        if Expression(channel.expression).form != Expression(expression).form:
            problem = f"is made as {channel.expression!r}, and for the saved normalizer it was {expression!r}"
            remedy = "Give it the same expression in `variables`."
        elif differing := [
            pair
            for pair in zip(channel.variables.items(), units, strict=True)
            if not mean_the_same(pair[0][1], pair[1])
        ]:
            (variable, unit), saved = differing[0]
            problem = f"is in {unit}, and for the saved normalizer it was in {saved}"
            remedy = f'Set `units: {{{variable}: "{saved}"}}` on its entry of `sources`.'
        else:
            continue
        findings.add(f"`{name}` {problem}.\n{remedy}", allow="mixed_units")


def _check_grid(grid: Grid, saved: Grid) -> None:
    if grid.has_order_of(saved):
        return
    for role, positions in zip(("latitude", "longitude"), saved.positions_of(grid), strict=True):
        if (positions < 0).any():
            raise DataError(
                f"{role} {getattr(grid, role).centres[positions.argmin()]:g} is off the axis of the saved normalizer "
                f"({getattr(saved, role)}).\n"
                "Cut the new data to that region, or regrid it: set `grid` to that of the dataset that was fitted."
            )


def _comparable(value: Any) -> Any:
    if isinstance(value, dict):
        return {folded(name): _comparable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(value)
    return "".join(value.casefold().split()) if isinstance(value, str) else value
