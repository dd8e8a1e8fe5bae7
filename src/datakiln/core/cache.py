"""Plain values on disk, with their types: what planning keeps between runs, and what it tells a job."""

import io
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from datakiln.core.disk import replacing

_PACKAGES_OF_VALUES = ("datakiln", "pathlib", "datetime", "decimal", "fractions", "collections")
_OTHER_VALUES = {
    "builtins": ("set", "frozenset", "range", "slice", "complex"),
    "numpy": ("dtype", "ndarray", "_frombuffer", "_reconstruct", "scalar"),
}


def write_cached(path: Path, value: object) -> None:
    """Keep plain values, NumPy arrays and datakiln's own classes. Where `path` cannot be written, nothing is."""
    pickled = pickle.dumps(value)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_bytes(xxhash.xxh3_64_digest(pickled) + pickled)


def read_cached(path: Path) -> Any:
    """Return what `write_cached` kept, or None if it is absent, damaged, or of classes that are gone.

    A class may keep its name and change its meaning, so put `Dataset.code_key` of its module into the file's name.
    """
    with suppress(OSError, pickle.UnpicklingError, ImportError, AttributeError, TypeError):
        content = path.read_bytes()
        if content[:8] == xxhash.xxh3_64_digest(content[8:]):
            return unpickle_values(content[8:])
    return None


def unpickle_values(pickled: bytes) -> Any:
    """Unpickle plain values, NumPy arrays and datakiln's own classes. A pickle that names anything else is refused."""
    return _ValueUnpickler(io.BytesIO(pickled)).load()


class _ValueUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if name in _OTHER_VALUES.get(package, ()):
            return super().find_class(module, name)
        if package in _PACKAGES_OF_VALUES:
            found = super().find_class(module, name)
            if isinstance(found, type) and found.__module__.partition(".")[0] == package:
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is no plain value")
