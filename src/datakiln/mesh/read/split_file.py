"""A split's HDF5 file, published or in the store, as trajectories of lazily read fields."""

import json
import mmap
import operator
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, SupportsIndex

import h5py
import numpy as np
from numpy.typing import DTypeLike, NDArray

from datakiln.core.hdf5 import open_hdf5
from datakiln.mesh.format import (
    CELL_TYPE_ATTRIBUTE,
    CELLS,
    EDGES,
    FIELDS_ATTRIBUTE,
    FRAMES_ATTRIBUTE,
    GRID_SHAPE_ATTRIBUTE,
    MESH_POSITION,
    METADATA_ATTRIBUTE,
    NAME_ATTRIBUTE,
    STORED_EDGES,
    TIMES_ATTRIBUTE,
    FieldKind,
    backing_attribute,
    offsets_name,
)

MAPPED_BYTES = 1 << 23


class StaticField:
    """A field that is indexed as a (frames, ...) array, though only one frame is stored and read."""

    def __init__(self, stored: h5py.Dataset, frames: int) -> None:
        self.stored = stored
        self.shape: tuple[int, ...] = (frames, *stored.shape[1:])
        self.dtype = stored.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> NDArray[Any]:
        if isinstance(key, int) and -len(self) <= key < len(self):
            return np.asarray(self.stored[0])
        return np.array(np.broadcast_to(self.stored[0], self.shape)[key], order="C")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[...], dtype)


class RaggedField:
    """A field whose number of rows differs between frames. `[t]` is the rows of frame t, and a slice is a list."""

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
    """Maps the name of each field to its time-first array, which is read only where it is indexed."""

    def __init__(self, group: h5py.Group, file: "SplitFile") -> None:
        self._group, self.file = group, file

    @property
    def times(self) -> NDArray[np.float64] | None:
        """The (frames,) times of a solver's run, in the solver's unit, if the source gave them."""
        return np.asarray(self._group.attrs[TIMES_ATTRIBUTE]) if TIMES_ATTRIBUTE in self._group.attrs else None

    @property
    def name(self) -> str | None:
        """The name of a solver's run."""
        name: str | None = self._group.attrs.get(NAME_ATTRIBUTE)
        return name

    @property
    def grid_shape(self) -> tuple[int, ...] | None:
        """For a structured mesh, the shape that the rows of a field can be given."""
        return (
            tuple(self._group.attrs[GRID_SHAPE_ATTRIBUTE].tolist())
            if GRID_SHAPE_ATTRIBUTE in self._group.attrs
            else None
        )

    def rows_of(self, name: str, frames: range, rows: NDArray[np.int64]) -> NDArray[Any]:
        """Return those ascending rows of some frames of a field, as (frames, rows, ...).

        A static field gives one frame.
        """
        field = self[name]
        if isinstance(field, StaticField):
            field, frames = field.stored, range(1)
        # Only an array that lies in one piece, without compression, has an offset.
        if not isinstance(field, h5py.Dataset) or (offset := field.id.get_offset()) is None:
            return np.stack([field[time][rows] for time in frames])
        taken = np.empty((len(frames), len(rows), *field.shape[2:]), field.dtype)
        for out, time in zip(taken, frames, strict=True):
            self.file.gather(offset + time * (field.nbytes // len(field)), rows, out)
        return taken

    def __getitem__(self, name: str) -> Any:
        kind, group = self.file.kinds[name], self._group
        if kind == "static":
            stored = group[group.attrs.get(backing_attribute(name), name)]
            return StaticField(stored, int(group.attrs[FRAMES_ATTRIBUTE]))
        return RaggedField(group[name], group[offsets_name(name)][...]) if kind == "ragged" else group[name]

    def __contains__(self, name: object) -> bool:
        return name in self.file.kinds

    def __iter__(self) -> Iterator[str]:
        return iter(self.file.kinds)

    def __len__(self) -> int:
        return len(self.file.kinds)


class SplitFile:
    """The sequence of a split's trajectories, and what the file says about all of them."""

    def __init__(self, path: Path) -> None:
        self._file = open_hdf5(path)
        fields = json.loads(self._file.attrs[FIELDS_ATTRIBUTE])
        self.kinds: dict[str, FieldKind] = {name: field["kind"] for name, field in fields.items()}
        self.declared_shapes: dict[str, list[int]] = {name: field["shape"] for name, field in fields.items()}
        self.parameters = {name for name, field in fields.items() if field.get("parameter")}
        """The fields that have one value for a whole run."""
        self.is_remeshed = "ragged" in (self.kinds.get(CELLS), self.kinds.get(MESH_POSITION))
        stated: str | None = self._file.attrs.get(CELL_TYPE_ATTRIBUTE)
        self.graph_field, self.graph_cell_type = (EDGES, "line") if stated == STORED_EDGES else (CELLS, stated)
        """The field whose rows join the nodes, and their cell type if the file states it. Stored edges are lines."""
        self._count = len(self._file)

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The content of the dataset's `meta.json`."""
        return dict(json.loads(self._file.attrs[METADATA_ATTRIBUTE]))

    def gather(self, offset: int, rows: NDArray[np.int64], out: NDArray[Any]) -> None:
        """Copy ascending rows of the array at `offset` into `out`. A few megabytes are mapped at a time."""
        row_bytes = out[:1].nbytes
        cuts = np.flatnonzero(np.diff(rows * row_bytes // MAPPED_BYTES)) + 1
        for own, piece in zip(np.split(rows, cuts), np.split(out, cuts), strict=True):
            start, stop = offset + int(own[0]) * row_bytes, offset + (int(own[-1]) + 1) * row_bytes
            skipped = start % mmap.ALLOCATIONGRANULARITY
            with mmap.mmap(
                self._file.id.get_vfd_handle(), stop - start + skipped, access=mmap.ACCESS_READ, offset=start - skipped
            ) as mapped:
                np.frombuffer(mapped, f"V{row_bytes}", offset=skipped).take(
                    own - own[0], out=piece.reshape(len(own), -1).view(f"V{row_bytes}")[:, 0], mode="clip"
                )

    def frames(self, index: int) -> int:
        """Return the number of frames of one trajectory."""
        return int(self._file[str(index)].attrs[FRAMES_ATTRIBUTE])

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: SupportsIndex) -> Trajectory:
        if not -self._count <= (number := operator.index(index)) < self._count:
            raise IndexError(f"There is no trajectory {number:,}: the split has {self._count:,}, numbered from 0.")
        return Trajectory(self._file[str(number % self._count)], self)

    def __iter__(self) -> Iterator[Trajectory]:
        return map(self.__getitem__, range(self._count))
