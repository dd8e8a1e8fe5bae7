"""Reads a run from an `.npz` or `.h5` file of time-first arrays, among which are `mesh_pos` and `cells`."""

import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError, prefixed
from datakiln.core.hdf5 import open_hdf5
from datakiln.core.wording import size_text
from datakiln.mesh.cell_types import LINEAR_CELLS
from datakiln.mesh.edges import check_corners, settle_cell_type
from datakiln.mesh.format import CELLS, MESH_POSITION, first_of
from datakiln.mesh.run_options import DecodeOptions
from datakiln.mesh.solvers.mesh_cells import CellCache, MeshCells, padded_corners
from datakiln.mesh.solvers.parts import MeshPart, Place, SourceField, SourceFrame

TIME_NAMES = ("times", "time", "t")
# An .npz is unpacked into memory, while an .h5 is read frame by frame.
MAX_NPZ_BYTES = 16e9


class _Axes(NamedTuple):
    """What the first axes of an array run over."""

    place: Place
    has_time: bool


def holds_a_mesh(file: Path) -> bool:
    """Say whether a file is a run, and not some other collection of arrays."""
    try:
        with _arrays_in(file, wanted=()) as arrays:
            return MESH_POSITION in arrays and CELLS in arrays
    except DataError:
        return False


def read_array_file(file: Path, options: DecodeOptions) -> Iterator[SourceFrame]:
    """Yield the chosen frames of a run. Arrays that `fields` does not name are not looked at."""
    wanted = options.wanted
    needed = None if wanted is None else {*wanted, MESH_POSITION, CELLS, *TIME_NAMES}
    with prefixed(file), _arrays_in(file, needed) as arrays:
        points, cells = _mesh_array(arrays, MESH_POSITION), _mesh_array(arrays, CELLS)
        time_name = first_of(TIME_NAMES, [name for name, array in arrays.items() if np.ndim(array) == 1])
        axes = {name: _Axes("nodes", arrays[name].ndim == 3) for name in (MESH_POSITION, CELLS)}
        for name, array in arrays.items():
            if name not in axes and array is not None:
                axes[name] = _Axes("run", True) if name == time_name else _axes(name, array.shape, points, cells)
        cache = CellCache()
        steps = range(_frame_count(arrays, axes))
        times = [float(_frame_of(arrays[time_name], True, step)) if time_name else None for step in steps]
        for step in options.frames.among(times):
            read = {name: partial(_frame_of, arrays[name], axes[name].has_time, step) for name in axes}
            positions, corners = read.pop(MESH_POSITION)(), read.pop(CELLS)()
            fields = {name: SourceField(axes[name].place, reader) for name, reader in read.items() if name != time_name}
            # An array that is not wanted is listed all the same, so that an error can name it.
            fields |= {name: SourceField("run", partial(np.empty, 0)) for name in arrays if name not in axes}
            made = cache.get(0, [corners], partial(_cells, corners, positions, options.cell_type))
            yield SourceFrame(file, [MeshPart((), positions, made, fields)], times[step])


@contextmanager
def _arrays_in(file: Path, wanted: Collection[str] | None) -> Iterator[dict[str, Any]]:
    """Yield the file's arrays of numbers by name. Those that are not `wanted` are None."""
    try:
        with np.load(file, allow_pickle=False) if file.suffix.lower() == ".npz" else open_hdf5(file) as content:
            names = _stored_names(content, wanted)
            arrays = {name: content[name] if wanted is None or name in wanted else None for name in names}
            yield {name: array for name, array in arrays.items() if array is None or _holds_numbers(array)}
    except (DataError, PermissionError):
        raise
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error) and zipfile.is_zipfile(file):
            raise DataError("it holds Python objects.\nSave plain arrays, or name the others in `fields`.") from None
        raise DataError("it is damaged, or is not what its name says.\nWrite or copy it again.") from None


def _stored_names(content: Any, wanted: Collection[str] | None) -> list[str]:
    if not isinstance(content, h5py.File):
        members = [member for member in content.zip.infolist() if wanted is None or member.filename[:-4] in wanted]
        if sum(member.file_size for member in members) > MAX_NPZ_BYTES:
            raise DataError(f"its arrays take over {size_text(MAX_NPZ_BYTES)}.\nSave the run as an .h5 file.")
        return list(content)
    for name in content:
        if (wanted is None or name in wanted) and isinstance(content.get(name, getlink=True), h5py.ExternalLink):
            raise DataError(f"`{name}` lies in another file, whose changes would go unseen.\nCopy it into this one.")
    return list(content)


def _holds_numbers(array: Any) -> bool:
    return hasattr(array, "shape") and array.dtype.kind in "biufc"


def _mesh_array(arrays: Mapping[str, Any], name: str) -> Any:
    """Return the array `mesh_pos` or `cells`, which must be there and have a fitting shape."""
    if name not in arrays:
        raise DataError(
            f"it has no array `{name}`, only: {', '.join(arrays) or 'none'}.\n"
            "A run needs `mesh_pos` (nodes, dimensions) and `cells` (cells, corners). If it is none, narrow `source`."
        )
    array = arrays[name]
    if array.ndim not in (2, 3) or not array.size or (name == MESH_POSITION and array.shape[-1] > 3):
        expected = "(nodes, dimensions)" if name == MESH_POSITION else "(cells, corners)"
        raise DataError(f"`{name}` has shape {array.shape}.\nSave it as {expected}, or with time before that.")
    return array


def _axes(name: str, shape: tuple[int, ...], points: Any, cells: Any) -> _Axes:
    """Tell from an array's shape what it lies on. Time comes first, unless only a static field fits."""
    nodes, count = points.shape[-2], cells.shape[-2]
    if shape[1:2] == (nodes,):
        return _Axes("nodes", True)
    if shape[1:2] == (count,) and len(shape) > 2:
        return _Axes("cells", True)
    # With three axes, a first one as long as the nodes is more likely time by chance, unless a tensor follows.
    could_be_static = len(shape) < 3 or shape[1] == shape[2]
    if shape[:1] == (nodes,) and could_be_static:
        return _Axes("nodes", False)
    if shape[1:2] == (count,):
        return _Axes("cells", True)
    if shape[:1] == (count,) and could_be_static:
        return _Axes("cells", False)
    if len(shape) < 2:
        return _Axes("run", bool(shape))
    raise DataError(
        f"`{name}` is of the wrong size: its shape is {shape}, and the mesh has {nodes:,} nodes and {count:,} cells.\n"
        "Save it as (frames, nodes, components), or leave it out with `fields`."
    )


def _frame_count(arrays: Mapping[str, Any], axes: Mapping[str, _Axes]) -> int:
    """Return the length that all time axes share. One of length 1 stands for every frame."""
    lengths = {name: len(arrays[name]) for name in axes if axes[name].has_time and len(arrays[name]) != 1}
    on_the_mesh = [name for name in lengths if axes[name].place != "run"]
    first = next(iter(on_the_mesh), None)
    frames = lengths[first] if first else 1
    for name, length in lengths.items():
        if length != frames or not length:
            other = f"`{first}` has {frames:,}" if first else "no field has more than one"
            raise DataError(
                f"`{name}` is of the wrong size: it has {length:,} frames, and {other}.\n"
                "Save every frame of every array, or leave one out with `fields`."
            )
    return frames


def _frame_of(array: Any, has_time: bool, step: int) -> NDArray[Any]:
    """Read frame number `step` of an array. One without time, or with a single frame, is the same in all."""
    try:
        return np.asarray(array[min(step, len(array) - 1)] if has_time else array[()])
    except OSError:
        raise DataError("it is damaged.\nWrite or copy it again.") from None


def _cells(corners: NDArray[Any], positions: NDArray[Any], stated: str | None) -> MeshCells:
    """Make the cells of (cells, corners) indices. `stated` is the setting `cell_type`, if it is set."""
    if (corners != np.round(corners)).any():
        raise DataError(f"`{CELLS}` holds fractions.\nSave each cell's corners as indices into `{MESH_POSITION}`.")
    corners = padded_corners(corners, np.full(len(corners), corners.shape[1]), len(positions))
    if (name := stated or settle_cell_type(corners, positions)) is None:
        raise DataError(f"the type of cells with {corners.shape[1]} corners is unclear.\nSet `cell_type`.")
    check_corners(corners, name)
    cell_type = LINEAR_CELLS[name]
    types = np.full(len(corners), cell_type.number, np.uint8)
    return MeshCells(corners, types, np.full_like(types, cell_type.dimension))
