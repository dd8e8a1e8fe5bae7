"""Which channels a cube has, given what the source offers and what the config asks for."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from datakiln.core.errors import DataError, did_you_mean
from datakiln.grid.format import COORDINATE_CHANNELS, COORDINATES, TimeStep, Transform
from datakiln.grid.names import USUAL_NAMES, find_name, folded
from datakiln.grid.stages.options import ChannelOptions


class Catalog(Protocol):
    """The channels that a dataset can choose from, whether they are a table's columns or were loaded as blocks."""

    time_step: TimeStep
    coordinates: Mapping[str, str]
    """The source's own names for coordinates such as `latitude`."""

    def origins(self, name: str) -> frozenset[Hashable]:
        """Return what a name stands for, such as a column in each file. It is empty if there is no such channel."""

    def default_channels(self) -> Sequence[str]:
        """Return the measured channels that a cube has unless `columns` is set."""

    def no_such(self, name: str) -> DataError:
        """Return the error for a name that is no channel."""


@dataclass(frozen=True)
class ChosenChannels:
    """The channels of a cube, and what is done to each."""

    names: tuple[str, ...]
    """All of the cube's channels, with the targets last."""
    normalized: tuple[str, ...]
    transform: dict[str, Transform]


def choose_channels(catalog: Catalog, options: ChannelOptions) -> ChosenChannels:
    """Check the names in the config against the catalog, and put the channels in order."""
    coordinates = COORDINATE_CHANNELS[catalog.time_step]
    for target in options.targets:
        if _coordinate_named(catalog, target):
            raise DataError(f"`target` cannot be `{target}`, which is a coordinate.\nName the column to predict.")
        if not catalog.origins(target):
            raise catalog.no_such(target)
    labels = frozenset[Hashable]().union(*map(catalog.origins, options.targets))
    asked = [*coordinates, *catalog.default_channels()] if options.columns is None else options.columns
    inputs = [_checked_input(catalog, name) for name in asked]
    names = (
        *(name for name in inputs if name in coordinates or labels.isdisjoint(catalog.origins(name))),
        *options.targets,
    )
    if twice := [name for name, count in Counter(map(folded, names)).items() if count > 1]:
        raise DataError(f"`columns` names `{twice[0]}` twice.\nRemove one.")

    def channel_named(setting: str, name: str) -> str:
        if (channel := find_name(_coordinate_named(catalog, name) or name.strip(), names)) is None:
            raise DataError(f"`{setting}` names `{name}`, which is no channel. {did_you_mean(name, names)}")
        return channel

    normalized = set(names) - set(coordinates)
    if options.norm_columns is not None:
        normalized = {channel_named("norm_columns", name) for name in options.norm_columns}
    transform = {channel_named("transform", name): how for name, how in options.transform}
    if name := next((name for name in transform if name in coordinates), None):
        raise DataError(f"`transform` names `{name}`, which is a coordinate.\nRemove it, or make a `derived` channel.")
    return ChosenChannels(names, tuple(name for name in names if name in normalized), transform)


def coordinate_named(name: str, time_step: TimeStep, own_names: Mapping[str, str], *, is_channel: bool) -> str | None:
    """Return the coordinate that a name stands for, such as `latitude` for `lat`, or None if it stands for none.

    `own_names` are the source's names for coordinates. `is_channel` says whether a measured channel has this name.
    """
    spelled = folded(name)
    if spelled in (*COORDINATES, *COORDINATE_CHANNELS[time_step]):
        return spelled
    for role in COORDINATES:
        if spelled == folded(own_names.get(role, role)) or (spelled in USUAL_NAMES[role] and not is_channel):
            return role
    return None


def _coordinate_named(catalog: Catalog, name: str) -> str | None:
    # Asking a table for a column also checks that it holds numbers, which a column of month names does not.
    if role := coordinate_named(name, catalog.time_step, catalog.coordinates, is_channel=True):
        return role
    return coordinate_named(name, catalog.time_step, {}, is_channel=bool(catalog.origins(name)))


def _checked_input(catalog: Catalog, name: str) -> str:
    role = _coordinate_named(catalog, name)
    if role and role not in COORDINATE_CHANNELS[catalog.time_step]:
        raise DataError(
            f"`columns` names `{role}`, which a step of a {catalog.time_step} lacks.\nRemove it, or set `time_step`."
        )
    if not role and not catalog.origins(name.strip()):
        raise catalog.no_such(name.strip())
    return role or name.strip()
