"""Keys: short names for everything that a result depends on."""

import dataclasses
import json
import os
from collections.abc import Iterable
from typing import Any

import xxhash

from datakiln.core.manifest import Fingerprint
from datakiln.core.sources import FileState

KEY_PATTERN = "[0-9a-f]{16}"


def key_of(**ingredients: Any) -> str:
    """Hash canonical JSON, in which the order of a mapping's keys does not count."""
    text = json.dumps(ingredients, sort_keys=True, default=dataclasses.asdict)
    return xxhash.xxh3_64_hexdigest(text.encode())


def fingerprint_of(states: Iterable[FileState]) -> Fingerprint:
    digest = xxhash.xxh3_128()
    files = total = 0
    for name, size, mtime_ns in states:
        digest.update(os.fsencode(f"{name}\0{size}\0{mtime_ns}\0"))
        files += not name.endswith("/")
        total += size
    return Fingerprint(files, total, digest.hexdigest())
