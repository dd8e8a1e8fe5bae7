"""Checks that a saved normalizer is whole, and agrees with the config. Planning uses them, so they need no NumPy."""

from collections.abc import Iterable
from pathlib import Path

from datakiln.core.disk import checksum
from datakiln.core.errors import DataError
from datakiln.grid.normalizer import Fit
from datakiln.grid.names import find_name, folded
from datakiln.grid.stages.fit.channels import coordinate_named
from datakiln.grid.stages.options import SavedFitOptions


def check_agreement(fit: Fit, asked: SavedFitOptions, name: str) -> None:
    """Refuse a setting that contradicts the saved normalizer, which a message calls `name`."""

    def spelled(names: Iterable[str]) -> list[str]:
        return [
            coordinate_named(each, fit.time_step, asked.coordinates, is_channel=bool(find_name(each, fit.channels)))
            or folded(each)
            for each in names
        ]

    channels = asked.channels
    agrees = {key: value == getattr(fit, key) for key, value in asked.others.items()}
    agrees["target"] = spelled(channels.targets) == spelled(fit.targets)
    if channels.columns is not None:
        listed, targets = spelled(channels.columns), spelled(fit.targets)
        implied = {*targets, *(each for each in spelled(fit.derived) if each not in listed)}
        inputs = [each for each in spelled(fit.channels) if each not in implied]
        agrees["columns"] = [each for each in listed if each not in targets] == inputs
    if channels.norm_columns is not None:
        agrees["norm_columns"] = set(spelled(channels.norm_columns)) == set(spelled(fit.columns))
    if channels.mask:
        agrees["mask"] = folded(channels.mask) == folded(fit.mask or "")
    if channels.derived:
        agrees["derived"] = _comparable(channels.derived) == _comparable(fit.derived.items())
    if channels.transform:
        agrees["transform"] = _comparable(channels.transform) == _comparable(fit.transform.items())
    if differing := [f"`{key}`" for key, same in agrees.items() if not same]:
        target = fit.targets[0] if fit.target_count == 1 else f"[{', '.join(fit.targets)}]"
        raise DataError(
            f"{name} was fitted with another {', '.join(differing)}.\n"
            f"The saved normalizer decides: leave that setting out, and keep `target: {target}`."
        )


def check_maps_file(fit: Fit, path: Path) -> None:
    """Refuse a `normalizer.npz` that was not saved with this fit."""
    if not path.exists() or checksum(path) != fit.maps_checksum:
        raise DataError(
            f"{path} is missing or damaged, or belongs to another normalizer.json than the one beside it.\n"
            "Copy both from one result folder again."
        )


def _comparable(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    return {folded(name): "".join(value.split()) for name, value in pairs}
