"""How the config differs from what was published, in the user's terms."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from datakiln.core.manifest import Manifest
from datakiln.core.settings import DatasetSettings

# The order of these mappings decides the order of a result's channels or codes. That of other mappings means nothing.
ORDERED_SETTINGS = ("sources", "variables", "derived", "node_types")


def comparable(settings: Any, name: str = "") -> Any:
    """Return settings, as JSON holds them, with those mappings sorted whose order means nothing."""
    if not isinstance(settings, dict):
        return settings
    return {key: comparable(settings[key], key) for key in (settings if name in ORDERED_SETTINGS else sorted(settings))}


def changed_settings(manifest: Manifest, settings: DatasetSettings) -> list[str]:
    """Return a phrase, such as "patch 18 -> 32", for each setting that is not as the manifest has it."""
    if manifest.kind != settings.kind:
        return [f"kind {manifest.kind} -> {settings.kind}"]
    return list(_differences("", _in_todays_form(manifest, type(settings)), _as_json(settings)))


def _in_todays_form(manifest: Manifest, model: type[DatasetSettings]) -> dict[str, Any]:
    """Return the manifest's settings as they would be listed now: one that is newer than it had its default then."""
    known = {name: value for name, value in manifest.settings.items() if name in model.model_fields}
    try:
        return _as_json(model.model_validate(known))
    except ValidationError:
        return _as_json(model.model_construct(kind=manifest.kind)) | known


def _as_json(settings: DatasetSettings) -> dict[str, Any]:
    return settings.model_dump(mode="json", exclude={"frozen"})


def _differences(key: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(f"{key}.{name}" if key else name, old.get(name), new.get(name))
        is_reordered = [name for name in old if name in new] != [name for name in new if name in old]
        if is_reordered and key.rpartition(".")[2] in ORDERED_SETTINGS:
            yield f"the order of {key} changed"
    elif isinstance(old, dict) and new is None:
        yield f"{key} was removed"
    elif isinstance(new, dict) and old is None:
        yield f"{key} was added"
    elif old != new:
        yield f"{key} {_spelled(old)} -> {_spelled(new)}"


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_spelled, value))}]"
    if isinstance(value, str):
        return value
    return "none" if value is None else json.dumps(value, ensure_ascii=False)
