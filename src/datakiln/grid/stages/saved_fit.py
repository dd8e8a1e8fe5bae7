"""Taking over a saved normalizer in place of a fit, once it is seen to suit the config and the new data."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from datakiln.core.disk import checksum
from datakiln.core.errors import DataError
from datakiln.core.findings import Findings
from datakiln.grid.channel import Channel, Channels
from datakiln.grid.expression import Expression
from datakiln.grid.format import NORMALIZER_FILE, NORMALIZER_MAPS_FILE
from datakiln.grid.grid import Grid
from datakiln.grid.names import coordinate_named, find_name, folded
from datakiln.grid.normalizer import Fit, read_fit, write_fit
from datakiln.grid.stages.options import SavedFitOptions
from datakiln.grid.units import mean_the_same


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
