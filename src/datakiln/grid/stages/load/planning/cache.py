"""What planning keeps between runs, as JSON files in the store. Losing one costs time and nothing else."""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from datakiln.core.disk import replacing

T = TypeVar("T")


def read_cached(path: Path, shape: TypeAdapter[T]) -> T | None:
    """Return what the file holds, or None if it is absent, damaged or from a release with another shape."""
    with suppress(OSError, ValueError):
        return shape.validate_json(path.read_bytes())
    return None


def write_cached(path: Path, shape: TypeAdapter[T], content: T) -> None:
    """Write the file whole, or not at all where the store is read-only or a file's name is not UTF-8."""
    with suppress(OSError, ValueError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_bytes(shape.dump_json(content))
