"""The draft of a fit: which channels a cube has and what is done to each, checked against what the sources offer."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from datakiln.core.errors import DataError, did_you_mean
from datakiln.core.sources import missing_source
from datakiln.core.stage import Dataset
from datakiln.grid.channel import EXPRESSION_COORDINATES, Channels
from datakiln.grid.format import COORDINATE_CHANNELS, NORMALIZER_FILE
from datakiln.grid.grid import Grid
from datakiln.grid.legacy import conventions_of
from datakiln.grid.names import find_name, folded
from datakiln.grid.normalizer import Fit, Scaling, read_fit
from datakiln.grid.settings import GridSettings
from datakiln.grid.stages.fit import made_from


def draft_fit(settings: GridSettings, channels: Channels, grid: Grid) -> Fit:
    """Return a fit that lacks only its period, and what values decide. Its `columns` are the channels to normalize."""
    _check_expressions(channels)
    names = _cube_channels(settings, channels)
    coordinates = COORDINATE_CHANNELS[settings.time_step]
    measured = [name for name in names if name not in coordinates]

    def by_channel(key: str, setting: dict[str, Any], allowed: Sequence[str] = names) -> dict[str, Any]:
        found = {channel_named(channels, names, key, name): value for name, value in setting.items()}
        if name := next((name for name in found if name not in allowed), None):
            what = "a coordinate" if name in coordinates else "a target"
            raise DataError(f"`{key}` names `{name}`, which is {what}.\nRemove it, or make a `derived` channel.")
        return {name: found[name] for name in names if name in found}

    scalers = dict(settings.scalers)
    upper = (
        conventions_of(settings.legacy).default_target_upper if settings.target_upper is None else settings.target_upper
    )
    fit = Fit(
        channels=names,
        scaler=scalers.pop("default"),
        columns=by_channel(
            "norm_columns",
            dict.fromkeys(measured if settings.norm_columns is None else settings.norm_columns, Scaling(0, 1)),
        ),
        counts={},
        period=("", ""),
        target_scale=settings.target_scale,
        target_upper=upper,
        legacy=settings.legacy,
        time_step=settings.time_step,
        coordinate_channels=settings.coordinate_channels,
        **grid.as_plain_values(),
        target_count=len(settings.targets),
        derived=settings.derived,
        transform=by_channel("transform", settings.transform, measured),
        mask=settings.mask,
        units={name: units for name in measured if (units := channels.require(name).units)},
        made_from={channel.name: made_from(channel) for channel in channels.loaded_behind(measured)},
        scalers=by_channel("scaler", scalers),
        fill=by_channel(
            "fill", {name: list(methods) for name, methods in settings.fill.items()}, measured[: -len(settings.targets)]
        ),
    )
    _check_mask(channels, fit.mask)
    for name in fit.with_climatology:
        if channels.require(name).quantity in ("class", "angle"):
            raise DataError(
                f"`{name}` holds classes or directions, which have no plain mean to make a climatology of.\n"
                f"Remove it from `transform`, or set `fill: {{{name}: nearest}}`."
            )
    return fit


def channel_named(channels: Channels, names: Sequence[str], key: str, name: str) -> str:
    """Return the one of a cube's channels, `names`, that the setting `key` means by `name`."""
    if (found := find_name(channels.coordinate(name) or name.strip(), names)) is None:
        raise DataError(f"`{key}` names `{name}`, which is no channel. {did_you_mean(name, names)}")
    return found


def _cube_channels(settings: GridSettings, channels: Channels) -> tuple[str, ...]:
    """Put the cube's channels in order. A derived one that would otherwise serve nothing is added to `columns`."""
    coordinates = COORDINATE_CHANNELS[settings.time_step]
    for target in settings.targets:
        if channels.coordinate(target):
            raise DataError(f"`target` cannot be `{target}`, which is a coordinate.\nName the column to predict.")
    targets = [channels.require(target) for target in settings.targets]
    asked = [*coordinates * (settings.coordinate_channels != "none"), *channels.by_name]
    if settings.columns is not None:
        named = [channels.find(name) for name in (*settings.columns, *filter(None, [settings.mask]))]
        used = {
            *(channel.name for channel in named if channel),
            *(name for channel in channels.by_name.values() for name in channel.lags),
        }
        asked = [*settings.columns, *(name for name in settings.derived if name not in used)]
    inputs = []
    for name in asked:
        if (role := channels.coordinate(name)) and role not in coordinates:
            raise DataError(
                f"`columns` names `{role}`, which a step of a {settings.time_step} lacks.\n"
                "Remove it, or set `time_step`."
            )
        if role and settings.coordinate_channels == "none":
            raise DataError(f"`columns` names `{role}`, and `coordinate_channels` is `none`.\nRemove either.")
        if role or channels.require(name) not in targets:
            inputs.append(role or name.strip())
    names = (*inputs, *settings.targets)
    if twice := [name for name, count in Counter(map(folded, names)).items() if count > 1]:
        raise DataError(f"`columns` names `{twice[0]}` twice.\nRemove one.")
    return names


def _check_expressions(channels: Channels) -> None:
    known = list(EXPRESSION_COORDINATES)
    for channel in channels.by_name.values():
        for name in (name for name in channel.arguments.values() if name not in known):
            if channels.find(name):
                raise DataError(
                    f"`derived.{channel.name}` uses `{name}`, which is not derived before it.\nPut that first."
                )
            raise DataError(f"`derived.{channel.name}` uses `{name}`, which is no channel. {did_you_mean(name, known)}")
        known.append(channel.name)


def _check_mask(channels: Channels, mask: str | None) -> None:
    if mask is None:
        return
    if (channel := channels.find(mask)) is None:
        raise DataError(f"`mask` names `{mask}`, which is no channel. {did_you_mean(mask, channels.by_name)}")
    if channel.is_series:
        raise DataError(f"`mask` names `{mask}`, which is the same in every cell.\nName a channel that has maps.")


def normalizer_file(setting: Path) -> Path:
    """The setting names the file, or the folder that holds it, and neither need exist yet."""
    return setting if setting.is_file() or setting.suffix == ".json" else setting / NORMALIZER_FILE


def deciding(
    dataset: Dataset[GridSettings], settings: GridSettings, seen: frozenset[Path] = frozenset()
) -> GridSettings | Fit:
    """Return what decides the time step, the derived channels and the like: some dataset's settings, or a saved fit.

    This follows `normalizer` from one dataset to the next, since this run may be about to replace the file.
    """
    if settings.normalizer is None:
        return settings
    file = normalizer_file(settings.normalizer)
    if file in seen:
        raise DataError(
            f"the `normalizer` settings go in a circle through {file}.\n"
            "Let one of these datasets fit its own `normalizer`."
        )
    publisher = dataset.publisher_of(file)
    # A dataset may name the file that it published itself, and then keeps that fit.
    if (
        isinstance(publisher, GridSettings)
        and not publisher.frozen
        and (publisher.normalizer is None or normalizer_file(publisher.normalizer).resolve() != file.resolve())
    ):
        return deciding(dataset, publisher, seen | {file})
    if not file.exists():
        raise missing_source(f"the `normalizer` {file} does not exist. Build the dataset that it belongs to first.")
    fit = read_fit(file)
    if fit.maps_checksum and not file.with_suffix(".npz").exists():
        raise DataError(
            f"{file} needs its mask or its climatology, and {file.with_suffix('.npz')} does not exist.\n"
            "Copy normalizer.npz there from the same result folder."
        )
    return fit
