"""How the config differs from what was published, in the user's terms."""

import json
from collections.abc import Iterator
from typing import Any

from datakiln.core.manifest import Manifest
from datakiln.core.settings import DatasetSettings


def changed_settings(manifest: Manifest, settings: DatasetSettings) -> list[str]:
    """Phrases such as "patch 18 -> 32"."""
    if manifest.kind != settings.kind:
        return [f"kind {manifest.kind} -> {settings.kind}"]
    now = settings.model_dump(mode="json", exclude={"frozen"})
    # A setting that is newer than the manifest had its default then.
    defaults = type(settings).model_construct(kind=settings.kind).model_dump(mode="json", exclude={"frozen"})
    return list(_differences("", defaults | manifest.settings, now))


def _differences(key: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(f"{key}.{name}" if key else name, old.get(name), new.get(name))
    elif old != new:
        yield f"{key} {_spelled(old)} -> {_spelled(new)}"


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_spelled, value))}]"
    if isinstance(value, str):
        return value
    return "none" if value is None else json.dumps(value, ensure_ascii=False)
