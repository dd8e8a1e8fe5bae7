"""A split's HDF5 file, wherever it lies, as trajectories of lazily read fields."""

import json
import operator
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, SupportsIndex

import h5py
import numpy as np
from numpy.typing import DTypeLike, NDArray

from datakiln.mesh.format import (
    FIELDS_ATTRIBUTE,
    FRAMES_ATTRIBUTE,
    METADATA_ATTRIBUTE,
    FieldKind,
    backing_attribute,
    offsets_name,
)


class StaticField:
    """Indexes as an array with one copy for each frame, and reads the one frame that is stored."""

    def __init__(self, stored: h5py.Dataset, frames: int) -> None:
        self._stored = stored
        self.shape: tuple[int, ...] = (frames, *stored.shape[1:])
        self.dtype = stored.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> NDArray[Any]:
        return np.array(np.broadcast_to(self._stored[0], self.shape)[key], order="C")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[...], dtype)


class RaggedField:
    """`[t]` is the rows of frame `t`, and a slice is a list of such."""

    def __init__(self, rows: h5py.Dataset, offsets: NDArray[np.int64]) -> None:
        self._rows, self._offsets = rows, offsets
        self.shape = (len(offsets) - 1, None, *rows.shape[1:])
        self.dtype = rows.dtype

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return [self[time] for time in range(len(self))[key]]
        time = range(len(self))[key]
        return self._rows[self._offsets[time] : self._offsets[time + 1]]


class Trajectory(Mapping[str, Any]):
    def __init__(self, group: h5py.Group, kinds: Mapping[str, FieldKind]) -> None:
        self._group, self._kinds = group, kinds

    def __getitem__(self, name: str) -> Any:
        kind, group = self._kinds[name], self._group
        if kind == "static":
            return StaticField(
                group[group.attrs.get(backing_attribute(name), name)], int(group.attrs[FRAMES_ATTRIBUTE])
            )
        return RaggedField(group[name], group[offsets_name(name)][...]) if kind == "ragged" else group[name]

    def __contains__(self, name: object) -> bool:
        return name in self._kinds

    def __iter__(self) -> Iterator[str]:
        return iter(self._kinds)

    def __len__(self) -> int:
        return len(self._kinds)


class SplitFile:
    def __init__(self, path: Path) -> None:
        # A chunk is one frame, and is seldom read twice. A cache for each open field would only take memory.
        self._file = h5py.File(path, "r", rdcc_nbytes=0)
        fields = json.loads(self._file.attrs[FIELDS_ATTRIBUTE])
        self.kinds: dict[str, FieldKind] = {name: field["kind"] for name, field in fields.items()}
        self.declared_shapes: dict[str, list[int]] = {name: field["shape"] for name, field in fields.items()}
        self._count = len(self._file)

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return dict(json.loads(self._file.attrs[METADATA_ATTRIBUTE]))

    def frames(self, index: int) -> int:
        return int(self._file[str(index)].attrs[FRAMES_ATTRIBUTE])

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: SupportsIndex) -> Trajectory:
        if not -self._count <= (number := operator.index(index)) < self._count:
            raise IndexError(f"There is no trajectory {number:,}: the split has {self._count:,}, numbered from 0.")
        return Trajectory(self._file[str(number % self._count)], self.kinds)

    def __iter__(self) -> Iterator[Trajectory]:
        return map(self.__getitem__, range(self._count))
