"""Sending a reader to a DataLoader's workers: its state is pickled, and its files are opened again there."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

from datakiln.core.errors import DataError
from datakiln.core.holds import hold_published
from datakiln.core.locations import RECORD, STORE
from datakiln.core.manifest import FileRecord, read_manifest

T = TypeVar("T")


class Reader:
    """The base of a class that reads files at training time.

    A pickled reader keeps every attribute, a subclass's too, except those that `_unpickled` names. These hold open
    files or mapped data, and `_open` makes them again from `PinnedFile` attributes.
    """

    _unpickled: ClassVar[tuple[str, ...]] = ()

    def _open(self) -> None:
        """Set the attributes that `_unpickled` names."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        # PyTorch's DataLoader prefers `__getitems__`, which would pass over a `__getitem__` that is defined below it.
        super().__init_subclass__(**keywords)
        nearest = next((vars(base) for base in cls.__mro__ if vars(base).keys() & {"__getitem__", "__getitems__"}), ())
        if hasattr(cls, "__getitems__") and "__getitems__" not in nearest:
            cls.__getitems__ = _get_one_by_one

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        state: Any = super().__getstate__()
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        return {name: value for name, value in (attributes or {}).items() if name not in self._unpickled}, slots

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        attributes, slots = state
        vars(self).update(attributes)
        for name, value in slots.items():
            setattr(self, name, value)
        self._open()


def _get_one_by_one(reader: Any, indices: Iterable[Any]) -> list[Any]:
    return [reader[index] for index in indices]


class _Identity(NamedTuple):
    """What tells a file from one that took its name, without reading it."""

    inode: int
    size: int
    mtime_ns: int


class PinnedFile:
    """The version of a file that its path names at this moment. It pickles in a few hundred bytes.

    If a result's file is replaced by a later run, `open` finds the pinned version in the store, where
    `datakiln clean` leaves it for as long as this object lives.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._identity = _identity_of(self.path)
        self._listed = _listed_in_manifest(self.path)
        self._hold = hold_published(self.path) if self._listed else None

    def open(self, opener: Callable[[Path], T]) -> T:
        """Call `opener` with a path of the pinned version. Raises `DataError` if that version is gone."""
        for path, identity in self._copies():
            with suppress(FileNotFoundError):
                if _identity_of(path) == identity:
                    opened = opener(path)
                    if _identity_of(path) == identity:  # A run may have replaced it while it was being opened.
                        return opened
        raise DataError(
            f"{self.path} was changed or removed after this reader was opened, and the version that it read is gone.\n"
            "Open the reader again."
        )

    def _copies(self) -> Iterator[tuple[Path, _Identity]]:
        """Yield the paths that may hold the pinned version, cheapest first, each with the identity it must have."""
        yield self.path, self._identity
        if self._listed is None:
            return
        with suppress(FileNotFoundError):
            identity = _identity_of(self.path)
            if identity.size == self._listed.size and _listed_in_manifest(self.path) == self._listed:
                yield self.path, identity
        for path in _stored_files(self.path.resolve().parent, self._listed):
            with suppress(FileNotFoundError):
                if (identity := _identity_of(path)).size == self._listed.size:
                    yield path, identity


def _identity_of(path: Path) -> _Identity:
    status = path.stat()
    return _Identity(status.st_ino, status.st_size, status.st_mtime_ns)


def _listed_in_manifest(path: Path) -> FileRecord | None:
    """Return the size and checksum that the manifest beside the file gives it, if there is one."""
    try:
        return read_manifest(path.parent).files.get(path.name)
    except (DataError, OSError):
        return None


def _stored_files(results: Path, wanted: FileRecord) -> Iterator[Path]:
    """Yield the files in the store behind a result folder that were written with this size and checksum."""
    for record in (results.parent / STORE / results.name).glob(f"*/{RECORD}"):
        with suppress(OSError, ValueError, KeyError):
            files = json.loads(record.read_bytes())["files"]
            yield from (record.parent / name for name, file in files.items() if FileRecord(**file) == wanted)
