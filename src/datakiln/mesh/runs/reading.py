"""Reads a run of any format as the frames of a trajectory: one mesh, and the chosen fields at its nodes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError, did_you_mean, prefixed
from datakiln.mesh.edges import unique_pairs
from datakiln.mesh.format import CELL_TYPES, CELLS, EDGES, MESH_FIELDS, MESH_POSITION, NODE_TYPE, can_name_a_field
from datakiln.mesh.run_options import DecodeOptions
from datakiln.mesh.runs.finding import Run
from datakiln.mesh.runs.joining import JoinedMesh, body_of
from datakiln.mesh.solvers.parts import Block, SourceFrame
from datakiln.mesh.solvers.run_files import FrameFiles, collection_frames, numbered_frames

_OR_LEAVE_OUT = "or leave the field out with `fields`."


@dataclass(frozen=True)
class RunFrame:
    """One frame, ready to be stored."""

    source: SourceFrame
    arrays: dict[str, NDArray[Any]]
    """The mesh's fields, then the chosen ones as (nodes, components), or as one vector if they are the whole run's.

    Floats are float32. The arrays of the cells are the same objects for as long as the cells do not change.
    """


def read_run(run: Run, options: DecodeOptions) -> Iterator[RunFrame]:
    """Yield a run's frames in order. A frame's arrays are valid until the next is asked for."""
    mesh: JoinedMesh | None = None
    first: RunFrame | None = None  # Only the names of its arrays and the shapes of their rows are kept.
    for frame in source_frames(run, options):
        with prefixed(_place(frame)), np.errstate(over="ignore", invalid="ignore"):
            body = body_of(frame.blocks)
            if mesh is None or not mesh.fits(body):
                mesh = JoinedMesh(body, options.dimensions)
                of_the_cells = _cell_arrays(mesh, body, frame.blocks, options)
            arrays = {MESH_POSITION: mesh.positions(body).astype(np.float32), **of_the_cells}
            for name, components in options.fields if options.fields is not None else _every_field(body, arrays):
                arrays[name] = _field(name, components, body, mesh, options.dimensions)
            first = first or RunFrame(frame, {name: array[:0] for name, array in arrays.items()})
            _check_like_first(arrays, first)
        yield RunFrame(frame, arrays)


def source_frames(run: Run, options: DecodeOptions) -> Iterator[SourceFrame]:
    """Yield a run's frames as its files hold them. Only the libraries that its format needs are imported."""
    if run.format == "arrays":
        from datakiln.mesh.solvers.array_files import read_array_file

        wanted = None if options.fields is None else [each for _, names in options.fields for each in names]
        return read_array_file(run.entry, options.cell_type, wanted)
    if run.format == "xdmf":
        from datakiln.mesh.solvers.xdmf import read_xdmf

        return read_xdmf(run.entry)
    from datakiln.mesh.solvers.vtk_readers import read_frame_files, read_time_steps

    if run.format == "vtk":
        return read_frame_files([FrameFiles([("", run.entry)])])
    if run.format in ("pvd", "series"):
        return read_frame_files((collection_frames if run.format == "pvd" else numbered_frames)(run.entry))
    return read_time_steps(run.entry, run.format)


def field_names(body: Sequence[Block]) -> list[str]:
    """Return the names of the fields that any block has."""
    return list(dict.fromkeys(name for block in body for name in block.fields))


def _place(frame: SourceFrame) -> Path | str:
    """Say where a frame is, for a message: its file, and its time if it has one."""
    return frame.file if frame.time is None else f"{frame.file} at time {frame.time:g}"


def _cell_arrays(
    mesh: JoinedMesh, body: Sequence[Block], blocks: Sequence[Block], options: DecodeOptions
) -> dict[str, NDArray[Any]]:
    """Return the fields that change only when the cells do. A cloud of points has no cells."""
    arrays: dict[str, NDArray[Any]] = {}
    nodes = len(mesh.positions(body))
    if mesh.cells.dimension:
        edges = unique_pairs(mesh.cells.edge_pairs(), nodes).astype(np.int32)
        arrays = {CELLS: mesh.cells.corners, CELL_TYPES: mesh.cells.types, EDGES: edges}
    if options.node_types:
        arrays[NODE_TYPE] = mesh.node_types(blocks, options.node_types)
    return arrays


def _every_field(body: Sequence[Block], made: Mapping[str, Any]) -> list[tuple[str, tuple[str, ...]]]:
    """Choose all fields under their own names, but for those whose names the mesh or `node_types` take."""
    names = sorted(name for name in field_names(body) if name not in made and name not in MESH_FIELDS)
    if unfit := [name for name in names if not can_name_a_field(name)]:
        raise DataError(f"{unfit[0]!r} cannot name a field in HDF5.\nRename it: `fields: {{new_name: {unfit[0]!r}}}`.")
    return [(name, (name,)) for name in names]


def _field(
    name: str, components: Sequence[str], body: Sequence[Block], mesh: JoinedMesh, dimensions: int
) -> NDArray[Any]:
    """Return the field `name` of one frame, joined from the source's fields `components`, as it is stored."""
    parts = [_at_nodes(source, body, mesh) for source in components]
    parts = [part[:, :2] if dimensions == 2 and part.shape[1:] == (3,) else part for part in parts]
    if len({part.ndim == 1 for part in parts}) > 1:
        raise DataError(f"`{name}` joins values at the nodes with values of the whole run.\nKeep them apart.")
    flat = [part if part.ndim == 1 else part.reshape(len(part), -1) for part in parts]
    values = parts[0] if len(parts) == 1 else np.concatenate(flat, axis=-1)
    if name == NODE_TYPE:
        if not np.array_equal(values, whole := values.astype(np.int32)):
            raise DataError(
                f"`{components[0]}` holds fractions, so it cannot be `{NODE_TYPE}`.\nRename it in `fields`."
            )
        return whole
    return values.astype(np.float32 if values.dtype.kind == "f" else values.dtype.newbyteorder("="), order="C")


def _at_nodes(name: str, body: Sequence[Block], mesh: JoinedMesh) -> NDArray[Any]:
    """Return one of the source's fields as (nodes, components), or as a vector if it belongs to the whole run."""
    if lacking := [block for block in body if name not in block.fields]:
        if name in (names := field_names(body)):
            raise DataError(f"`{name}` is missing from the part `{lacking[0].name}`.\nWrite it there, {_OR_LEAVE_OUT}")
        choices = did_you_mean(name, names) if names else "It has no fields."
        raise DataError(f"`{name}` is missing. {choices}\nCorrect `fields`, or leave the run out.")
    place = body[0].fields[name].place
    parts = [block.fields[name].read() for block in body]
    if parts[0].dtype.kind == "c":
        raise DataError(f"`{name}` is complex.\nSave its real and imaginary parts apart, {_OR_LEAVE_OUT}")
    if place == "run":
        return parts[0].ravel()
    for block, part in zip(body, parts, strict=True):
        rows = len(block.points) if place == "nodes" else len(block.cells.types)
        if part.shape[:1] != (rows,) or part.size * len(parts[0]) != parts[0].size * rows or not part.size:
            raise DataError(
                f"`{name}` is of the wrong size: its shape is {part.shape}, and the mesh has {rows:,} {place}.\n"
                f"Write the run anew, {_OR_LEAVE_OUT}"
            )
    values = parts[0] if len(parts) == 1 else np.concatenate(parts)
    values = values[:, None] if values.ndim == 1 else values
    return mesh.from_nodes(values) if place == "nodes" else mesh.from_cells(values)


def _check_like_first(arrays: Mapping[str, NDArray[Any]], first: RunFrame) -> None:
    """Refuse a frame that has other fields than the run's first, or other components."""
    if unshared := sorted(arrays.keys() ^ first.arrays.keys()):
        here, there = ("has", "lacks") if unshared[0] in arrays else ("lacks", "has")
        raise DataError(
            f"it {here} `{unshared[0]}`, which {_place(first.source)} {there}.\n"
            f"Write it in every frame, {_OR_LEAVE_OUT}"
        )
    for name, array in arrays.items():
        if name != CELLS and array.shape[1:] != first.arrays[name].shape[1:]:
            raise DataError(
                f"`{name}` is of the wrong size: a row has shape {array.shape[1:]}, and in {_place(first.source)} "
                f"{first.arrays[name].shape[1:]}.\nWrite the run anew, {_OR_LEAVE_OUT}"
            )
