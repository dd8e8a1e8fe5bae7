"""Which channels a cube has, and their values as the source gives them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError, did_you_mean
from datakiln.grid.format import COORDINATE_CHANNELS, COORDINATES
from datakiln.grid.sources.names import USUAL_NAMES, find_name, folded
from datakiln.grid.stages.options import FitOptions
from datakiln.grid.stages.scan.grid import Grid

FLOAT32_MAX = float(np.finfo(np.float32).max)
_NINES = (99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 9999999)
_USUAL_SENTINELS = {np.float32(each) for each in (*_NINES, 32767, 32768, 65535, 1e9, 1e10)}


def choose_channels(grid: Grid, options: FitOptions) -> tuple[list[str], list[str]]:
    """All channels, with the target last, and those of them to normalize."""
    table, step = grid.table, grid.timeline.step
    if _channel_name(grid, options.target) in COORDINATES:
        raise DataError(f"`target` cannot be `{options.target}`, which is a coordinate.\nName the column to predict.")
    if not (labels := table.holders(options.target)):
        raise table.no_such(options.target)
    asked = [*COORDINATE_CHANNELS[step], *table.numeric()] if options.columns is None else options.columns
    inputs = [_channel_name(grid, name) for name in asked]
    for name in inputs:
        if name in COORDINATES and name not in COORDINATE_CHANNELS[step]:
            raise DataError(
                f"`columns` names `{name}`, which a step of a {step} lacks.\nRemove it, or set `time_step`."
            )
        if name not in COORDINATES and not table.holders(name):
            raise table.no_such(name)
    channels = [*(name for name in inputs if name in COORDINATES or table.holders(name) != labels), options.target]
    if twice := [name for name, count in Counter(map(folded, channels)).items() if count > 1]:
        raise DataError(f"`columns` names `{twice[0]}` twice.\nRemove one.")
    if options.norm_columns is None:
        return channels, [name for name in channels if name not in COORDINATES]
    normalized = set()
    for name in options.norm_columns:
        if (channel := find_name(_channel_name(grid, name), channels)) is None:
            raise DataError(f"`norm_columns` names `{name}`, which is no channel. {did_you_mean(name, channels)}")
        normalized.add(channel)
    return channels, [name for name in channels if name in normalized]


def _channel_name(grid: Grid, name: str) -> str:
    """A coordinate goes by its own name, whatever the source or the config calls it."""
    if folded(name) in COORDINATES:
        return folded(name)
    found = grid.table.parts[0].columns.coordinates
    for role in COORDINATES:
        usual = folded(name) in USUAL_NAMES[role] and not grid.table.holders(name)
        if usual or folded(name) == folded(found.get(role, role)):
            return role
    return name.strip()


def coordinate_values(grid: Grid, channel: str, period: range, as_indices: bool) -> NDArray[Any]:
    """Shaped to broadcast over (latitude, longitude, time)."""
    if channel not in ("latitude", "longitude"):
        return grid.timeline.dates_of(period)[channel][None, None, :]
    axis = grid.latitude if channel == "latitude" else grid.longitude
    values = np.arange(len(axis)) if as_indices else axis.values
    return values[:, None, None] if channel == "latitude" else values[None, :, None]


def without_sentinels(values: NDArray[Any], sentinels: Sequence[float]) -> NDArray[Any]:
    """They are compared in float32, since -1e34 is another number after it has been through that."""
    if not sentinels:
        return values
    with np.errstate(over="ignore"):
        return np.where(np.isin(values.astype(np.float32), np.array(sentinels, np.float32)), np.nan, values)


@dataclass
class Watch:
    """Looks at a channel's extremes, batch by batch, for infinities and for sentinels that nobody declared."""

    infinite: int = 0
    suspects: Counter[float] = field(default_factory=Counter)
    low: float = np.inf
    high: float = -np.inf

    def cleaned(self, values: NDArray[Any]) -> NDArray[Any]:
        """With NaN for what is infinite, or would be in float32."""
        rest = values
        while not np.isnan(low := np.fmin.reduce(rest, initial=np.nan)):
            high = np.fmax.reduce(rest)
            if max(-low, high) > FLOAT32_MAX:
                infinite = np.abs(values) > FLOAT32_MAX
                self.infinite += int(np.count_nonzero(infinite))
                values = rest = np.where(infinite, np.nan, values)
            elif suspects := [each for each in (low, high) if np.float32(abs(each)) in _USUAL_SENTINELS]:
                self.suspects[float(suspects[0])] += int(np.count_nonzero(rest == suspects[0]))
                rest = rest[rest != suspects[0]]
            elif max(-low, high) >= 1e20:
                for huge in {low, high}:
                    if abs(huge) >= 1e20 and len(self.suspects) < 100:
                        self.suspects[float(huge)] += int(np.count_nonzero(rest == huge))
                rest = rest[np.abs(rest) < 1e20]
            else:
                self.low, self.high = min(self.low, float(low)), max(self.high, float(high))
                break
        return values

    def absorb(self, other: "Watch") -> None:
        self.infinite += other.infinite
        self.suspects += other.suspects
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)

    def likely_sentinels(self) -> dict[float, int]:
        """The suspects that lie well outside all other values."""
        margin = (self.high - self.low) / 2
        outside = (each for each in sorted(self.suspects) if not self.low - margin <= each <= self.high + margin)
        return {each: self.suspects[each] for each in list(outside)[:3]}
