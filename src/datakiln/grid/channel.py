"""Channels: what each is, and which variables it is made from."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from datakiln.core.errors import DataError, did_you_mean, prefixed
from datakiln.grid.expression import Expression
from datakiln.grid.format import COORDINATE_CHANNELS, COORDINATES, Quantity, TimeStep
from datakiln.grid.names import coordinate_named, find_name, folded
from datakiln.grid.timeline import Timeline

EXPRESSION_COORDINATES = ("year", "month", "day", "hour", "day_of_year", "latitude", "longitude", "insolation")
"""What the expression of a derived channel may use besides channels."""

Timing = Literal["dated", "points", "static", "climatology", "derived"]


@dataclass(frozen=True)
class Channel:
    """A channel that is loaded from a source, or derived from other channels. It stays the same when a source grows."""

    name: str
    expression: str
    timing: Timing
    source: str = ""
    units: str = ""
    """Empty if its source states none, or if it is the result of an expression."""
    quantity: Quantity = "plain"
    variables: dict[str, str] = field(default_factory=dict)
    """For a loaded channel, the unit of each variable in its expression."""
    arguments: dict[str, str] = field(default_factory=dict)
    """For a derived channel, the channel or coordinate that each name in its expression stands for."""
    origins: frozenset[str] = frozenset()
    """The variables that its values are made from, as `<first source with those files>/<variable and level>`."""
    flags: frozenset[str] = frozenset()
    """Likewise, the variables that its source's `where` chooses values by."""
    lags: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """For a derived channel, each channel that it is made from, directly or not, and how many steps back."""
    labels: dict[str, str] = field(default_factory=dict)
    """For a loaded channel, what messages and counts call each variable in its expression."""
    is_kept: bool = False
    """Whether it is a column of points that `keep` carries into rows, and no channel of the cube."""
    is_text: bool = False
    """Whether the numbers of a kept column are codes for texts."""
    is_series: bool = False
    """Whether it is the same in every cell. It then observes no cell, and says nothing of where the land is."""
    is_optional: bool = False
    is_double: bool = False
    """Whether its blocks are float64, as its files are."""
    may_be_classes: bool = False
    """Whether it averages integers that nothing says are amounts."""
    is_instant: bool = False
    """Whether its value at a step is that of the step's first moment."""
    steps_ahead: int = 0
    """How many steps after the one that it counts in a record still covers, at most."""
    reaches_next_step: bool = False
    """Whether its records are intervals that end just where a step begins."""
    shift: int = 0
    """The seconds by which its records were moved."""
    time_step: TimeStep = "month"
    """That of its blocks: the dataset's, or a longer one if a record holds for several of the dataset's steps."""

    @property
    def full_turn(self) -> float:
        """For an angle, 360 or its like in the channel's unit; 0 for any other quantity."""
        if self.quantity != "angle":
            return 0
        return math.tau if self.units.lower().startswith("rad") else 360


class Channels:
    """A dataset's loaded and derived channels, which are found by the names that a config gives them."""

    def __init__(
        self, loaded: Sequence[Channel], derived: Mapping[str, str], time_step: TimeStep, coordinates: Mapping[str, str]
    ) -> None:
        """`derived` and `coordinates` are the settings of those names. A derived channel may use unknown names."""
        self.by_name = {channel.name: channel for channel in loaded if not channel.is_kept}
        self._time_step, self._coordinates = time_step, coordinates
        for name, text in derived.items():
            with prefixed(f"`derived.{name}`"):
                if self.find(name) or folded(name) in (*COORDINATES, *COORDINATE_CHANNELS[time_step]):
                    raise DataError("a channel or a coordinate has that name already.\nChoose another name.")
                self.by_name[name] = self._derived(name, text)

    def find(self, name: str) -> Channel | None:
        """Return the channel of that name, in whatever letter case, or None if there is none."""
        return self.by_name.get(name) or self.by_name.get(find_name(name.strip(), self.by_name) or "")

    def require(self, name: str) -> Channel:
        """Return the channel of that name, or raise."""
        if channel := self.find(name):
            return channel
        raise DataError(f"the source has no channel `{name.strip()}`. {did_you_mean(name, self.by_name)}")

    def coordinate(self, name: str) -> str | None:
        """Return the coordinate that a name stands for, such as `latitude` for `lat`, or None."""
        return coordinate_named(name, self._time_step, self._coordinates, is_channel=bool(self.find(name)))

    def behind(self, name: str) -> list[Channel]:
        """Return the channel of that name, if there is one, and all channels that it is derived from."""
        channel = self.find(name)
        return [channel, *(self.by_name[behind] for behind in channel.lags)] if channel else []

    def loaded_behind(self, names: Sequence[str]) -> list[Channel]:
        """Return the loaded channels that these channels are made from, in the order of their sources."""
        wanted = {channel.name for name in names for channel in self.behind(name)}
        return [channel for channel in self.by_name.values() if channel.name in wanted and channel.timing != "derived"]

    def with_lagged_steps(self, timeline: Timeline) -> Timeline:
        """Return the timeline with the earlier steps that `lag` reads for its steps."""
        lags = [lag for channel in self.by_name.values() for lags in channel.lags.values() for lag in lags]
        return timeline.holding(range(max(0, timeline.start - max(lags, default=0)), timeline.stop))

    def unknown_in(self, name: str) -> list[str]:
        """Return the names that a channel needs, its own included, that are neither a channel nor a coordinate."""
        needed = {argument for channel in self.behind(name) for argument in channel.arguments.values()}
        return sorted(needed - {*self.by_name, *EXPRESSION_COORDINATES}) if self.find(name) else [name]

    def _derived(self, name: str, text: str) -> Channel:
        expression, arguments, quantities = Expression(text), {}, {}
        lags: dict[str, set[int]] = defaultdict(set)
        for spelled, own_lags in expression.lags.items():
            channel = self.find(spelled)
            of_time = folded(spelled) if folded(spelled) in EXPRESSION_COORDINATES else spelled
            arguments[spelled] = channel.name if channel else self.coordinate(spelled) or of_time
            quantities[spelled] = channel.quantity if channel else "plain"
            for behind, earlier in {channel.name: (0,), **channel.lags}.items() if channel else ():
                lags[behind] |= {lag + more for lag in own_lags for more in earlier}
        expression.check_text_variables(())
        used = [self.by_name[behind] for behind in lags]
        return Channel(
            name,
            text,
            "derived",
            quantity=expression.quantity_of(quantities),
            arguments=arguments,
            origins=frozenset[str]().union(*(channel.origins for channel in used)),
            flags=frozenset[str]().union(*(channel.flags for channel in used)),
            lags={behind: tuple(sorted(steps)) for behind, steps in lags.items()},
            is_optional=any(channel.is_optional for channel in used),
            is_double=True,
            time_step=self._time_step,
        )
