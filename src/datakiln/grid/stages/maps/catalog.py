"""The channels of a dataset that is built from blocks: those that were loaded, and those derived from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from datakiln.core.errors import DataError, did_you_mean, prefixed
from datakiln.grid.format import COORDINATE_CHANNELS, COORDINATES
from datakiln.grid.names import find_name, folded
from datakiln.grid.stages.fit.channels import ChosenChannels, choose_channels, coordinate_named
from datakiln.grid.stages.load.blocks import BlockLayout
from datakiln.grid.stages.options import ChannelOptions

if TYPE_CHECKING:
    from datakiln.grid.expression import Expression

EXPRESSION_COORDINATES = ("year", "month", "day", "hour", "day_of_year", "latitude", "longitude")


@dataclass(frozen=True)
class DerivedChannel:
    """One entry of the setting `derived`, with its names resolved."""

    expression: "Expression"
    arguments: dict[str, str]
    """For each name in the expression, the channel or coordinate that it stands for; itself if there is none."""
    ingredients: frozenset[str]
    """The arguments, and all that those are derived from in turn."""


class BlockCatalog:
    """Finds channels by the names that a config gives them, and knows what each is made from."""

    def __init__(self, layout: BlockLayout, derived: Mapping[str, str], coordinates: Mapping[str, str]) -> None:
        """`derived` and `coordinates` are the settings of those names."""
        self.time_step, self.coordinates = layout.time_step, coordinates
        self.loaded = {channel.name: channel for channel in layout.channels}
        self.derived: dict[str, DerivedChannel] = {}
        for name, text in derived.items():
            with prefixed(f"`derived.{name}`"):
                if self.identify(name) or folded(name) in (*COORDINATES, *COORDINATE_CHANNELS[self.time_step]):
                    raise DataError("a channel or a coordinate has that name already.\nChoose another name.")
                self.derived[name] = self._derived_from(text)

    def identify(self, name: str) -> str | None:
        """Return the name under which a channel was loaded or derived, or None if there is no such channel."""
        return find_name(name, self.default_channels())

    def origins(self, name: str) -> frozenset[str]:
        return frozenset(filter(None, [self.identify(name)]))

    def default_channels(self) -> Sequence[str]:
        return [*self.loaded, *self.derived]

    def no_such(self, name: str) -> DataError:
        return DataError(f"the source has no channel `{name}`. {did_you_mean(name, self.default_channels())}")

    def ingredients(self, name: str) -> frozenset[str]:
        """Return a channel's own name, and those of all channels and coordinates that it is derived from."""
        own = self.identify(name) or name
        return frozenset({own, *(self.derived[own].ingredients if own in self.derived else ())})

    def unknown_in(self, name: str) -> list[str]:
        """Return those of a channel's ingredients that are neither a channel nor a coordinate."""
        own = self.identify(name) or name
        known = {*self.default_channels(), *(EXPRESSION_COORDINATES if own in self.derived else ())}
        return sorted(self.ingredients(own) - known)

    def choose(self, options: ChannelOptions) -> ChosenChannels:
        """Put the cube's channels in order. A derived one that would otherwise serve nothing is added to `columns`."""
        if options.columns is not None:
            named = map(self.identify, (*options.columns, *filter(None, [options.mask])))
            used = {*named, *(name for each in self.derived.values() for name in each.ingredients)}
            options = replace(options, columns=(*options.columns, *(name for name in self.derived if name not in used)))
        return choose_channels(self, options)

    def _derived_from(self, text: str) -> DerivedChannel:
        from datakiln.grid.expression import Expression

        expression, arguments = Expression(text), {}
        for name in expression.names:
            coordinate = coordinate_named(name, self.time_step, self.coordinates, is_channel=False)
            of_time = folded(name) if folded(name) in EXPRESSION_COORDINATES else None
            arguments[name] = self.identify(name) or coordinate or of_time or name
        return DerivedChannel(expression, arguments, frozenset().union(*map(self.ingredients, arguments.values())))
