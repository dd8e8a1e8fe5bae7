"""Turns a record's raw bytes into arrays, and checks their sizes. The caller adds file and record to an error."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.mesh.format import CELLS, POSITION_FIELDS, first_of
from datakiln.mesh.tfrecords.metadata import DeclaredField
from datakiln.mesh.tfrecords.raw_features import RecordFeatures, lengths_name

# These always have a row for each node or cell.
_OVER_THE_MESH = ("node_type", "world_pos", "velocity", "pressure", "density", "stress")
# A wrong dtype or number of components multiplies or divides the rows by one of these.
_MISTAKEN_FACTORS = (2, 3, 4, 8)
_OR_LEAVE_OUT = "or leave the field out with `fields`."


@dataclass(frozen=True)
class FieldValues:
    """One field of one record."""

    field: DeclaredField
    array: NDArray[Any]
    """Time first, and one frame long for a static field. For a ragged field, the rows end to end."""
    offsets: NDArray[np.int64] | None = None
    """For a ragged field, the (frames + 1,) rows at which the frames start and end."""

    @property
    def rows(self) -> NDArray[np.int64] | int:
        """The number of rows in a frame; for a ragged field, (frames,) such numbers."""
        return np.diff(self.offsets) if self.offsets is not None else int(math.prod(self.array.shape[1:2]))


@dataclass(frozen=True)
class DecodedRecord:
    """The trajectory that one record holds."""

    frames: int
    values: dict[str, FieldValues]


def decode(features: RecordFeatures, fields: Sequence[DeclaredField], frames: int | None) -> DecodedRecord:
    """Make the arrays of `fields` from a record's features. `frames` is None for particles."""
    if frames is None:
        return _decode_particles(features, fields)
    values = {
        field.name: _ragged(features, field, frames) if field.kind == "ragged" else _regular(features, field)
        for field in fields
    }
    trajectory = DecodedRecord(frames, values)
    if CELLS in values:
        _check_index_size(values[CELLS].array)
    _check_against_mesh(trajectory)
    if CELLS in values:
        _check_indices(trajectory)
    return trajectory


def fields_on_the_mesh(trajectory: DecodedRecord) -> list[FieldValues]:
    """Return the fields that have a row for each node or cell. Without positions, those are all that have rows."""
    sizes = _mesh_sizes(trajectory.values)
    tables = [values for values in trajectory.values.values() if values.offsets is not None or values.array.ndim > 2]
    columns = [values for values in trajectory.values.values() if values.field.shape[1:] == (-1,)]
    return [values for values in tables + columns if not sizes or any(np.all(values.rows == size) for size in sizes)]


def fields_off_the_mesh(trajectory: DecodedRecord) -> list[FieldValues]:
    """Return the fields whose number of rows is left free by the metadata, and is not that of the nodes or cells."""
    sizes = _mesh_sizes(trajectory.values)
    fields = trajectory.values.values()
    free = [values for values in fields if values.offsets is not None or values.field.shape[1:2] == (-1,)]
    return [values for values in free if sizes and not any(np.all(values.rows == size) for size in sizes)]


def _regular(features: RecordFeatures, field: DeclaredField) -> FieldValues:
    """Decode a static or a dynamic field."""
    array = _shaped(field.name, _feature(features, field.name), field.dtype, field.shape)
    if field.kind == "static" and len(array) > 1:
        frame_bytes = array.view(np.uint8).reshape(len(array), -1)  # As bytes, NaN equals itself.
        if (frame_bytes != frame_bytes[0]).any():
            raise DataError(
                f"`{field.name}` is static, but the {len(array)} frames of its shape differ.\n"
                'In the metadata, make it "dynamic", or begin its shape with 1 if the record holds one frame.'
            )
        array = array[:1].copy()
    return FieldValues(field, array)


def _ragged(features: RecordFeatures, field: DeclaredField, frames: int) -> FieldValues:
    """Decode a field whose rows differ in number between the `frames`, with the feature that counts them."""
    lengths = _shaped(lengths_name(field), _feature(features, lengths_name(field)), "int32", (frames,))
    if (lengths < 0).any():
        raise DataError(f"`{lengths_name(field)}` holds a negative length.\nWrite the record anew, {_OR_LEAVE_OUT}")
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    rows, content = int(offsets[-1]), _feature(features, field.name)
    # The *_dynamic_sizing datasets declare a width that their rows do not have, so the lengths decide.
    row_shape = (-1,) if len(field.shape) == 2 and rows and content else field.shape[1:]
    array = _shaped(field.name, content, field.dtype, (rows, *row_shape))
    if array.ndim == 2 and array.dtype.kind == "f" and array.shape[1] == 2 * field.shape[1]:
        raise DataError(
            f"`{field.name}` is of the wrong size: its rows hold twice the {field.shape[1]} values of {field.dtype} "
            f"that are declared.\nCorrect its shape or dtype in the metadata, {_OR_LEAVE_OUT}"
        )
    return FieldValues(field, array, offsets)


def _decode_particles(features: RecordFeatures, fields: Sequence[DeclaredField]) -> DecodedRecord:
    """Decode a record of GNS, whose own features say how many particles and frames it has."""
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
        values[field.name] = FieldValues(field, np.stack(arrays))
    return DecodedRecord(frames, values)


def _check_index_size(cells: NDArray[Any]) -> None:
    """Refuse int64 indices that are declared as int32. They would pass as twice the cells, all joined to node 0."""
    first = cells.reshape(-1)[:1024]
    if cells.dtype.kind in "iu" and cells.shape[-1] >= 3 and len(first) >= 6 and first.any() and not first[1::2].any():
        raise DataError(
            f"every second index of `{CELLS}` is 0, so they were written wider than {cells.dtype}.\n"
            "Correct its dtype in the metadata. NumPy's integers are int64 unless you say otherwise."
        )


def _check_indices(trajectory: DecodedRecord) -> None:
    """Refuse cells that name a node which is not there. A cell of nothing but -1 is padding."""
    cells, position = trajectory.values[CELLS], first_of(POSITION_FIELDS, trajectory.values)
    if not position or not cells.array.size:
        return
    nodes = np.broadcast_to(trajectory.values[position].rows, trajectory.frames)
    if cells.offsets is not None:
        limits = np.repeat(nodes, cells.rows)
    else:
        limits = nodes if len(cells.array) == trajectory.frames else nodes.min(keepdims=True)
    indices = cells.array.reshape(len(limits), -1, cells.array.shape[-1] if cells.array.ndim > 1 else 1)
    is_outside = (indices < 0) | (indices >= limits[:, None, None])
    if is_outside.any() and len(outside := indices[is_outside & (indices != -1).any(axis=2, keepdims=True)]):
        raise DataError(
            f"`{CELLS}` names the node {outside[0]}, and the mesh has nodes 0 to {nodes.max() - 1:,}.\n"
            f"Count nodes from 0, name the trajectory in `exclude`, {_OR_LEAVE_OUT}"
        )


def _mesh_sizes(values: dict[str, FieldValues]) -> list[NDArray[np.int64] | int]:
    """Return the number of nodes and, if there are cells, theirs; nothing if there are no positions."""
    position = first_of(POSITION_FIELDS, values)
    if not position or values[position].array.ndim < 2 + (values[position].offsets is None):
        return []
    return [values[name].rows for name in (position, CELLS) if name in values]


def _check_against_mesh(trajectory: DecodedRecord) -> None:
    """Refuse a field whose size betrays a mistake. One of any other size may lie on edges or a boundary."""
    sizes = _mesh_sizes(trajectory.values)
    for values in fields_off_the_mesh(trajectory):
        mistaken = any(
            np.all(values.rows == size * factor) or np.all(values.rows * factor == size)
            for size in sizes
            for factor in _MISTAKEN_FACTORS
        )
        if mistaken or values.field.name in _OVER_THE_MESH:
            raise DataError(
                f"`{values.field.name}` is of the wrong size: its rows in a frame (up to "
                f"{np.max(values.rows):,}) are not "
                f"the nodes of `{first_of(POSITION_FIELDS, trajectory.values)}` (up to {np.max(sizes[0]):,}).\n"
                f"Correct the shape and dtype of either in the metadata, {_OR_LEAVE_OUT}"
            )


def _feature(features: RecordFeatures, name: str) -> bytes:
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
