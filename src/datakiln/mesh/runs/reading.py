"""Reads a run of any format as the frames of a trajectory: one mesh, and the chosen fields on it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError, did_you_mean, prefixed, warn
from datakiln.mesh.format import (
    CELLS,
    CORNER_POSITION,
    EDGES,
    MESH_FIELDS,
    MESH_POSITION,
    NODE_TYPE,
    POSITION_FIELDS,
    can_name_a_field,
    storable_name,
)
from datakiln.mesh.run_options import DecodeOptions, FrameChoice
from datakiln.mesh.runs.finding import Run
from datakiln.mesh.runs.joining import JoinedMesh
from datakiln.mesh.runs.mesh_fields import Arrays, geometry_among, lasting_fields, moving_fields, stored_positions
from datakiln.mesh.runs.seams import Seams, joined_points
from datakiln.mesh.runs.selection import FrameParts, select_parts
from datakiln.mesh.solvers.parts import MeshPart, Place, SourceFrame
from datakiln.mesh.solvers.run_files import FrameFiles, PartFile, collection_frames, numbered_frames

AXES = ("x", "y", "z")
# `dimensions: 2` drops a third component only if it stays below this share of its field's largest value.
NEGLIGIBLE_Z = 1e-6
# Longer arrays in VTK's field data are tables or histories, not parameters.
LONGEST_PARAMETER = 16
_OR_LEAVE_OUT = "or leave the field out with `fields`."


@dataclass(frozen=True)
class RunFrame:
    """One frame, ready to be stored."""

    source: SourceFrame
    parts: FrameParts
    arrays: Arrays
    """The mesh's fields, then the chosen ones as (rows, components), or as one vector if they are the whole run's.

    Floats are float32, but for positions that need more. An array that has not changed may be the same object.
    """
    measured: set[str]
    """The fields, other than `mesh_pos`, that are worked out from the nodes' positions."""
    field_data: Arrays
    """The numbers in VTK's field data that `fields` does not name. They are kept if all frames and runs have them."""
    grid_shape: tuple[int, ...] | None


class RunReader:
    """Reads one run. If `must_repeat` is set after a pass, its frames were wrong, and a second pass gives them right.

    That happens where nodes that were taken for one differ in a later frame, as when two bodies part.
    """

    def __init__(self, run: Run, options: DecodeOptions) -> None:
        self._run, self._options = run, options
        self._seams: list[Seams] = []
        """One for each mesh that the run has in turn."""
        self._peaks_of_vectors: dict[tuple[str, str], NDArray[Any]] = {}
        """The largest magnitude of each component, by the name and the source of each field that lost its z."""
        self.must_repeat = False

    def frames(self) -> Iterator[RunFrame]:
        """Yield the frames in order. A frame's arrays are valid until the next is asked for."""
        options, self.must_repeat = self._options, False
        mesh: JoinedMesh | None = None
        meshes, first, geometry = 0, None, self._geometry_from_file()
        for frame in source_frames(self._run, options):
            with prefixed(frame.place), np.errstate(over="ignore", invalid="ignore"):
                parts = select_parts(frame.parts, options.regions)
                chosen = self._chosen_fields(parts)
                if mesh is None or not mesh.fits(parts.body):
                    if meshes == len(self._seams):
                        self._seams.append(Seams(parts.body))
                    seams, meshes = self._seams[meshes], meshes + 1
                    self._open_seams(seams, parts, chosen)
                    mesh, has_moved = JoinedMesh(parts.body, seams, options.dimensions, options.location), True
                    lasting = lasting_fields(mesh, parts, options)
                else:
                    self.must_repeat |= self._open_seams(seams, parts, chosen)
                    has_moved = mesh.move_to(parts.body)
                if has_moved or _geometry_moved(geometry, parts, options.geometry_parts):
                    geometry = geometry_among(parts, options.geometry_parts) or geometry
                    moving = moving_fields(mesh, geometry, lasting.get(EDGES), options)
                arrays = moving | lasting
                for name, components in chosen.items():
                    values = [self._component(name, source, frame, parts, mesh) for source in components]
                    arrays[name] = _as_stored(name, components, values, lasting.get(EDGES))
                first = first or (frame.place, {name: array.shape[1:] for name, array in arrays.items()})
                _check_like_first(arrays, *first)
                field_data = _field_data(parts.body, taken={*arrays, *(options.wanted or ())})
            yield RunFrame(frame, parts, arrays, moving.keys() - {MESH_POSITION}, field_data, mesh.grid_shape)

    def lost_components(self) -> dict[tuple[str, str], str | list[str]]:
        """Return the fields, by name and source, whose z was not negligible, with the components that hold values."""
        lost: dict[tuple[str, str], str | list[str]] = {}
        for (name, source), peaks in self._peaks_of_vectors.items():
            if peaks[2] > NEGLIGIBLE_Z * peaks.max():
                is_planar = peaks[:2].max() > NEGLIGIBLE_Z * peaks[2]
                lost[name, source] = [f"{source}.{axis}" for axis in AXES] if is_planar else f"{source}.z"
        return lost

    def check_nothing_lost(self) -> None:
        """Refuse a run of which `dimensions: 2` dropped a component that holds values."""
        if not (lost := self.lost_components()):
            return
        sources = ", ".join(dict.fromkeys(f"`{source}`" for _, source in lost))
        entries = ", ".join(f"{json.dumps(name)}: {json.dumps(kept)}" for (name, _), kept in lost.items())
        raise DataError(
            f"`dimensions: 2` would drop the z of {sources}, which is not 0.\n"
            f"To keep it, list the components, beside the other fields that you want: `fields: {{{entries}}}`. "
            "Or leave the field out, or set `dimensions: 3`."
        )

    def _geometry_from_file(self) -> list[MeshPart]:
        if self._run.geometry is None:
            return []
        [frame] = source_frames(self._run.geometry, DecodeOptions(times=FrameChoice(only_last=True)))
        with prefixed(frame.file):
            return select_parts(frame.parts).body

    def _chosen_fields(self, parts: FrameParts) -> Mapping[str, Sequence[str]]:
        """Return each field's components. Without `fields`, all are kept whose names the mesh's fields do not take."""
        options = self._options
        if options.fields is not None:
            return dict(options.fields)
        made = {*MESH_FIELDS, *options.derived, *([NODE_TYPE] if options.node_types else [])}
        made |= {CORNER_POSITION} if options.location == "cells" else set()
        for name in made.intersection(parts.field_names):
            warn(f"the solver's `{name}` is left out, as datakiln makes a field of that name. `fields` can rename it.")
        names = sorted(set(parts.field_names) - made)
        if unfit := [name for name in names if not can_name_a_field(name)]:
            raise DataError(
                f"{unfit[0]!r} cannot name a field in HDF5.\nRename it: `fields: {{new_name: {unfit[0]!r}}}`."
            )
        return {name: (name,) for name in names}

    def _open_seams(self, seams: Seams, parts: FrameParts, chosen: Mapping[str, Sequence[str]]) -> bool:
        """Take apart the nodes that differ in their position or in a kept value, and say whether there were any."""
        if not seams:
            return False
        opened = seams.compare(joined_points(parts.body))
        for source in (source for components in chosen.values() for source in components):
            place, values = _source_values(source, parts)
            if place == "nodes" and seams.compare(values):
                warn(f"nodes at one place stay apart where they differ in `{source}`, so no edge joins them.")
                opened = True
        return opened

    def _component(
        self, name: str, source: str, frame: SourceFrame, parts: FrameParts, mesh: JoinedMesh
    ) -> NDArray[Any]:
        """Return one of the source's fields on the mesh's rows, or as a vector if it belongs to the whole run."""
        whole, axis = _split_axis(source, parts)
        place, values = _source_values(whole, parts)
        if place == "run":
            return values if axis is None else _along_axis(source, values[None], axis)[0]
        boundaries = parts.boundaries if place in frame.boundaries_win_over else []
        imposing = [
            (part, part.fields[whole]) for part in boundaries if whole in part.fields and not part.is_constraint
        ]
        values = mesh.values(values, place, imposing)
        if axis is not None:
            return _along_axis(source, values, axis)
        if self._options.dimensions == 2 and values.shape[1:] == (3,):
            peaks = [np.abs(column[np.isfinite(column)], dtype=np.float64).max(initial=0) for column in values.T]
            self._peaks_of_vectors[name, source] = np.maximum(peaks, self._peaks_of_vectors.get((name, source), 0))
            return values[:, :2]
        return values


def source_frames(run: Run, options: DecodeOptions) -> Iterator[SourceFrame]:
    """Yield a run's chosen frames as its files hold them. Only the libraries that its format needs are imported."""
    if run.format == "arrays":
        from datakiln.mesh.solvers.array_files import read_array_file

        return read_array_file(run.entry, options)
    if run.format == "xdmf":
        from datakiln.mesh.solvers.xdmf import read_xdmf

        return read_xdmf(run.entry, options)
    from datakiln.mesh.solvers.vtk_readers import read_frame_files, read_openfoam, read_time_steps

    if run.format == "vtk":
        return read_frame_files([FrameFiles([PartFile("", run.entry)])], options)
    if run.format in ("pvd", "series"):
        return read_frame_files((collection_frames if run.format == "pvd" else numbered_frames)(run.entry), options)
    return (read_openfoam if run.format == "openfoam" else read_time_steps)(run.entry, options)


def _geometry_moved(geometry: Sequence[MeshPart], parts: FrameParts, patterns: tuple[str, ...]) -> bool:
    """Say whether the boundaries of `geometry` have moved, as a body may through a mesh that stays."""
    return bool(patterns) and not np.array_equal(
        joined_points(geometry), joined_points(geometry_among(parts, patterns))
    )


def _split_axis(source: str, parts: FrameParts) -> tuple[str, int | None]:
    """Split `U.z` into the field and the number of the component, unless the solver has a field of that very name."""
    whole, _, axis = source.rpartition(".")
    if axis.lower() in AXES and source not in parts.field_names and whole in parts.field_names:
        return whole, AXES.index(axis.lower())
    return source, None


def _along_axis(source: str, values: NDArray[Any], axis: int) -> NDArray[Any]:
    if values.ndim != 2 or not axis < values.shape[1] <= len(AXES):
        raise DataError(
            f"there is no `{source}`, as a row of that field has shape {values.shape[1:]}.\nCorrect `fields`."
        )
    return values[:, axis : axis + 1]


def _source_values(source: str, parts: FrameParts) -> tuple[Place, NDArray[Any]]:
    """Return where a source's field lies, and its (rows, components) in all parts end to end, or its one vector."""
    name, axis = _split_axis(source, parts)
    body = parts.body
    if name not in parts.field_names and name in body[0].field_data:
        return "run", body[0].field_data[name]
    if lacking := [part for part in body if name not in part.fields]:
        raise _missing(name, lacking[0], parts)
    place, arrays = body[0].fields[name].place, [part.fields[name].read() for part in body]
    if arrays[0].dtype.kind == "c":
        raise DataError(f"`{name}` is complex.\nSave its real and imaginary parts apart, {_OR_LEAVE_OUT}")
    if place == "run":
        return place, arrays[0].ravel()
    for part, array in zip(body, arrays, strict=True):
        rows = len(part.points) if place == "nodes" else len(part.cells)
        if array.shape[:1] != (rows,) or array.size * len(arrays[0]) != arrays[0].size * rows or not array.size:
            raise DataError(
                f"`{name}` is of the wrong size: its shape is {array.shape}, and the mesh has {rows:,} {place}.\n"
                f"Write the run anew, {_OR_LEAVE_OUT}"
            )
    values = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
    values = values[:, None] if values.ndim == 1 else values
    return place, values if axis is None else _along_axis(source, values, axis)


def _missing(name: str, lacking: MeshPart, parts: FrameParts) -> DataError:
    if name in parts.field_names:
        return DataError(
            f"`{name}` is missing from the part `{'/'.join(lacking.path)}`.\n"
            f"Choose the parts that have it with `regions`, {_OR_LEAVE_OUT}"
        )
    choices = did_you_mean(name, parts.field_names) if parts.field_names else "It has no fields."
    return DataError(
        f"`{name}` is missing. {choices}\n"
        "Correct `fields`, which need not list parameters. Or leave the frame out with `times`, "
        "or the run with `exclude`."
    )


def _as_stored(
    name: str, sources: Sequence[str], components: Sequence[NDArray[Any]], edges: NDArray[Any] | None
) -> NDArray[Any]:
    """Join the components of the field `name`, and give them the type that is stored."""
    if len({values.ndim == 1 for values in components}) > 1:
        raise DataError(f"`{name}` joins values at the nodes with values of the whole run.\nKeep them apart.")
    flat = [values if values.ndim == 1 else values.reshape(len(values), -1) for values in components]
    values = components[0] if len(components) == 1 else np.concatenate(flat, axis=-1)
    if name == NODE_TYPE:
        if not np.array_equal(values, whole := values.astype(np.int32)):
            raise DataError(f"`{sources[0]}` holds fractions, so it cannot be `{NODE_TYPE}`.\nRename it in `fields`.")
        return whole
    if values.dtype.kind != "f":
        return values.astype(values.dtype.newbyteorder("="), order="C", copy=False)
    if name in POSITION_FIELDS and values.ndim == 2:
        return stored_positions(values, edges)
    return values.astype(np.float32, order="C", copy=False)


def _field_data(body: Sequence[MeshPart], taken: set[str]) -> Arrays:
    """Return the numbers in field data that are parameters: few, the same in all parts, and under a free name."""
    parameters = {}
    for name in sorted({name for part in body for name in part.field_data} - taken):
        first, *others = (part.field_data[name] for part in body if name in part.field_data)
        if len(first) <= LONGEST_PARAMETER and all(np.array_equal(first, other) for other in others):
            parameters[storable_name(name)] = first.astype(np.float32)
        else:
            warn(f"the field data `{name}` is left out, as it is long or differs between parts. `fields` can name it.")
    return {name: values for name, values in parameters.items() if name not in taken and name not in MESH_FIELDS}


def _check_like_first(arrays: Arrays, first_place: str, first_rows: Mapping[str, tuple[int, ...]]) -> None:
    """Refuse a frame that has other fields than the run's first, or rows of another shape."""
    if unshared := sorted(arrays.keys() ^ first_rows.keys()):
        here, there = ("has", "lacks") if unshared[0] in arrays else ("lacks", "has")
        raise DataError(
            f"it {here} `{unshared[0]}`, which {first_place} {there}.\n"
            f"Choose the frames that have it with `times`, {_OR_LEAVE_OUT}"
        )
    for name, array in arrays.items():
        if name != CELLS and array.shape[1:] != first_rows[name]:
            raise DataError(
                f"`{name}` is of the wrong size: a row has shape {array.shape[1:]}, and in {first_place} "
                f"{first_rows[name]}.\nWrite the run anew, {_OR_LEAVE_OUT}"
            )
