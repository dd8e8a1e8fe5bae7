"""Checks of a config against the channels and the grid of the blocks, which need no data."""

import itertools
from collections.abc import Mapping, Sequence

from datakiln.core.errors import DataError, did_you_mean, warn
from datakiln.grid.align.axes import saved_axis
from datakiln.grid.format import Transform
from datakiln.grid.normalizer import Fit
from datakiln.grid.names import find_name
from datakiln.grid.stages.load.blocks import BlockLayout
from datakiln.grid.stages.maps.catalog import EXPRESSION_COORDINATES, BlockCatalog
from datakiln.grid.stages.options import ChannelOptions, SavedFitOptions


def checked_channels(
    catalog: BlockCatalog, options: ChannelOptions, *, is_forecast: bool, has_holdout: bool
) -> tuple[str, ...]:
    """Return the channels of a new fit, once the settings that name channels are seen to be right."""
    _check_expressions(catalog)
    if options.mask is not None:
        _check_mask(catalog, options.mask)
    chosen = catalog.choose(options)
    _check_for_leaks(catalog, chosen.names, options.targets, is_forecast)
    if has_holdout:
        _check_held_out_targets(options.targets, chosen.transform)
    if has_holdout or not is_forecast:
        _warn_of_computable_targets(catalog, chosen.names, options.targets)
    return chosen.names


def check_layout_against(layout: BlockLayout, saved: Fit, options: SavedFitOptions) -> None:
    """Check that new data lies on the saved axes, and has every input that the model was trained on."""
    saved_axis("latitude", layout.latitude, saved.latitude)
    saved_axis("longitude", layout.longitude, saved.longitude)
    catalog = BlockCatalog(layout, saved.derived, options.coordinates)
    for channel in (name for name in saved.measured if name not in saved.targets):
        for name in catalog.unknown_in(channel):
            if not find_name(name, saved.targets):
                raise DataError(f"the source has no channel `{name}`, which the saved normalizer has.\nAdd it.")
    if all(map(catalog.unknown_in, saved.measured)):
        raise catalog.no_such(catalog.unknown_in(saved.targets[0])[0])
    _check_for_leaks(catalog, saved.channels, saved.targets, options.is_forecast)
    if options.has_holdout:
        _check_held_out_targets(saved.targets, saved.transform)


def _check_expressions(catalog: BlockCatalog) -> None:
    known = [*catalog.loaded, *EXPRESSION_COORDINATES]
    for channel, derived in catalog.derived.items():
        for name in (name for name in derived.arguments.values() if name not in known):
            if find_name(name, catalog.derived):
                raise DataError(f"`derived.{channel}` uses `{name}`, which is not derived before it.\nPut that first.")
            raise DataError(f"`derived.{channel}` uses `{name}`, which is no channel. {did_you_mean(name, known)}")
        known.append(channel)


def _check_mask(catalog: BlockCatalog, mask: str) -> None:
    if (name := catalog.identify(mask)) is None:
        raise DataError(f"`mask` names `{mask}`, which is no channel. {did_you_mean(mask, catalog.default_channels())}")
    if name in catalog.loaded and catalog.loaded[name].is_series:
        raise DataError(f"`mask` names `{mask}`, which is the same in every cell.\nName a channel that has maps.")


def _check_for_leaks(catalog: BlockCatalog, channels: Sequence[str], targets: Sequence[str], is_forecast: bool) -> None:
    """Refuse an input that is derived from a target, unless the labels lie later than all inputs."""
    if is_forecast:
        return
    for channel, target in itertools.product(channels[: -len(targets)], targets):
        if (catalog.identify(target) or target) in catalog.ingredients(channel):
            raise DataError(
                f"`derived.{channel}` depends on the target `{target}`, so it would put the label in the input.\n"
                "Remove it, or set `lead` to forecast a later step."
            )


def _check_held_out_targets(targets: Sequence[str], transform: Mapping[str, Transform]) -> None:
    if target := next((name for name in targets if transform.get(name) == "anomaly"), None):
        raise DataError(
            f"the target `{target}` cannot be an `anomaly` with `holdout`: the climatology of the held-out cells would "
            "need their values.\nRemove either."
        )


def _warn_of_computable_targets(catalog: BlockCatalog, channels: Sequence[str], targets: Sequence[str]) -> None:
    inputs = set(map(catalog.identify, channels[: -len(targets)]))
    for target in targets:
        if (loaded := catalog.ingredients(target).intersection(catalog.loaded)) and loaded <= inputs:
            names = " and ".join(f"`{name}`" for name in sorted(loaded))
            warn(f"the target `{target}` can be worked out from {names} in the input. Use `columns` to leave one out.")
