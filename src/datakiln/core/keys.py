"""Keys: short names for everything that a result depends on."""

import json
from dataclasses import fields, is_dataclass
from pathlib import PurePath
from typing import Any

import xxhash

KEY_PATTERN = "[0-9a-f]{16}"


def key_of(**ingredients: Any) -> str:
    """Hash plain values, NumPy arrays and dataclasses of them. A mapping's order counts, as it may order a result."""
    return ValueKeys().of(ingredients)


class ValueKeys:
    """Works out keys as `key_of` does, but hashes each dataclass only once. Hundreds of parts may share a large one."""

    def __init__(self) -> None:
        # By `id`, as hashing a value costs as much as encoding it. The value is kept so that its `id` stays its own.
        self._known: dict[int, tuple[object, str]] = {}

    def of(self, value: Any) -> str:
        """Return the key of a value, as 16 hexadecimal digits."""
        return xxhash.xxh3_64_hexdigest(json.dumps(value, default=self._as_json).encode())

    def _as_json(self, value: Any) -> Any:
        if is_dataclass(value):
            if id(value) not in self._known:
                key = self.of({field.name: getattr(value, field.name) for field in fields(value)})
                self._known[id(value)] = value, key
            return {"dataclass": self._known[id(value)][1]}
        if isinstance(value, set | frozenset):
            return sorted(value)
        if isinstance(value, PurePath):
            return str(value)
        if type(value).__module__ == "numpy" and not value.dtype.hasobject:
            return {"array": [str(value.dtype), value.shape, xxhash.xxh3_128_hexdigest(_bytes_of(value))]}
        raise TypeError(f"A {type(value).__name__} cannot be part of a key")


def _bytes_of(array: Any) -> bytes:
    """Return an array's values. A structured one goes field by field, as the padding between them is arbitrary."""
    names = array.dtype.names
    return b"".join(_bytes_of(array[name]) for name in names) if names else bytes(array.tobytes())
