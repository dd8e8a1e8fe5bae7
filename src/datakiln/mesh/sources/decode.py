"""From a record's features to arrays. Errors say what is wrong; the caller adds the file and the record."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.mesh.format import CELLS, POSITION_FIELDS, first_of
from datakiln.mesh.sources.features import Features, lengths_name
from datakiln.mesh.sources.metadata import Field

# A -1 in a shape takes any size, so these are held against the mesh.
_OVER_THE_MESH = ("node_type", "world_pos", "velocity", "pressure", "density", "stress")
_OR_LEAVE_OUT = "or leave the field out with `fields`."


@dataclass(frozen=True)
class Values:
    field: Field
    array: NDArray[Any]
    """Time first, and one frame long for a static field. For a ragged field, the rows end to end."""
    offsets: NDArray[np.int64] | None = None

    @property
    def rows(self) -> NDArray[np.int64] | int:
        """In each frame."""
        return np.diff(self.offsets) if self.offsets is not None else int(math.prod(self.array.shape[1:2]))


@dataclass(frozen=True)
class Trajectory:
    frames: int
    values: dict[str, Values]


def decode(features: Features, fields: Sequence[Field], frames: int | None) -> Trajectory:
    """`frames` is None for particles."""
    if frames is None:
        return _decode_particles(features, fields)
    values = {
        field.name: _ragged(features, field, frames) if field.kind == "ragged" else _regular(features, field)
        for field in fields
    }
    if CELLS in values:
        _check_index_size(values[CELLS].array)
    if "mesh_pos" in values:
        _check_against_mesh(values)
    return Trajectory(frames, values)


def oddities(trajectory: Trajectory) -> Counter[tuple[str, str]]:
    """Counts of what is kept as it is, but is likely to spoil training, by the field and what it is."""
    found: Counter[tuple[str, str]] = Counter()
    for name, each in trajectory.values.items():
        if each.array.dtype.kind == "f":
            found[name, "NaN or infinite"] = each.array.size - int(np.count_nonzero(np.isfinite(each.array)))
    cells, position = trajectory.values.get(CELLS), first_of(POSITION_FIELDS, trajectory.values)
    if cells and position and cells.array.size:
        nodes = np.broadcast_to(trajectory.values[position].rows, trajectory.frames)
        if cells.offsets is not None:
            limits = np.repeat(nodes, cells.rows)
        else:
            limits = nodes if len(cells.array) == trajectory.frames else nodes.min(keepdims=True)
        indices = cells.array.reshape(len(limits), -1)
        found[CELLS, "outside the mesh's nodes"] = int(np.count_nonzero((indices < 0) | (indices >= limits[:, None])))
    return +found


def _regular(features: Features, field: Field) -> Values:
    array = _shaped(field.name, _feature(features, field.name), field.dtype, field.shape)
    if field.kind == "static" and len(array) > 1:
        if (array.view(np.uint8).reshape(len(array), -1) != array[:1].view(np.uint8).ravel()).any():
            raise DataError(
                f"`{field.name}` is static, but the {len(array)} frames of its shape differ.\n"
                'In the metadata, make it "dynamic", or begin its shape with 1 if the record holds one frame.'
            )
        array = array[:1].copy()
    return Values(field, array)


def _ragged(features: Features, field: Field, frames: int) -> Values:
    lengths = _shaped(lengths_name(field), _feature(features, lengths_name(field)), "int32", (frames,))
    if (lengths < 0).any():
        raise DataError(f"`{lengths_name(field)}` holds a negative length.\nWrite the record anew, {_OR_LEAVE_OUT}")
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    rows, content = int(offsets[-1]), _feature(features, field.name)
    # The *_dynamic_sizing datasets declare a width that their rows do not have, so the lengths decide.
    row_shape = (-1,) if len(field.shape) == 2 and rows and content else field.shape[1:]
    return Values(field, _shaped(field.name, content, field.dtype, (rows, *row_shape)), offsets)


def _decode_particles(features: Features, fields: Sequence[Field]) -> Trajectory:
    particles = len(_shaped("particle_type", _feature(features, "particle_type"), "int64", (-1,)))
    if not (frames := len(features.by_frame.get("position", ()))):
        raise _missing("position")
    values = {}
    for field in fields:
        if field.kind == "static":
            values[field.name] = _regular(features, field)
            continue
        parts = features.by_frame.get(field.name, [])
        if len(parts) != frames:
            raise DataError(f"`{field.name}` has {len(parts)} of {frames} frames.\nWrite it anew, {_OR_LEAVE_OUT}")
        shape = tuple(particles if size == -1 else size for size in field.shape[1:])
        arrays = [_shaped(f"{field.name}[{time}]", part, field.dtype, shape) for time, part in enumerate(parts)]
        values[field.name] = Values(field, np.stack(arrays))
    return Trajectory(frames, values)


def _check_index_size(cells: NDArray[Any]) -> None:
    """Indices of twice the declared size fit a shape with -1, as twice the cells, all joined to node 0."""
    first = cells.reshape(-1)[:1024]
    if cells.dtype.kind in "iu" and cells.shape[-1] >= 3 and len(first) >= 6 and first.any() and not first[1::2].any():
        raise DataError(
            f"every second index of `{CELLS}` is 0, so they were written wider than {cells.dtype}.\n"
            "Correct its dtype in the metadata. NumPy's integers are int64 unless you say otherwise."
        )


def _check_against_mesh(values: dict[str, Values]) -> None:
    sizes = [values[name].rows for name in ("mesh_pos", CELLS) if name in values]
    for name in _OVER_THE_MESH:
        each = values.get(name)
        free = each and (each.offsets is not None or each.field.shape[1:2] == (-1,))
        if each and free and not any(np.all(each.rows == size) for size in sizes):
            raise DataError(
                f"`{name}` is of the wrong size: its rows in a frame (up to {np.max(each.rows):,}) are not the nodes "
                f"of `mesh_pos` (up to {np.max(sizes[0]):,}).\n"
                f"Correct the shape and dtype of either in the metadata, {_OR_LEAVE_OUT}"
            )


def _feature(features: Features, name: str) -> bytes:
    if name not in features.whole:
        raise _missing(name)
    return features.whole[name]


def _missing(name: str) -> DataError:
    return DataError(f"`{name}` is missing.\nUse the metadata that came with these records, {_OR_LEAVE_OUT}")


def _shaped(name: str, content: bytes, dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
    try:
        return np.frombuffer(content, dtype).reshape(shape)
    except ValueError:
        raise DataError(
            f"`{name}` is of the wrong size: {len(content):,} bytes do not make {dtype} of shape {list(shape)}.\n"
            f"Correct its shape and dtype in the metadata, {_OR_LEAVE_OUT}"
        ) from None
