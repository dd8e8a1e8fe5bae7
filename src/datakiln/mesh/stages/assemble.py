"""Writes one split's decoded runs into its HDF5 file, a few frames at a time."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np
from numpy.typing import NDArray

from datakiln.core.disk import require_space
from datakiln.core.hdf5 import start_syncing
from datakiln.core.progress import Progress
from datakiln.mesh.format import (
    CELL_TYPE_ATTRIBUTE,
    CELLS,
    FRAMES_ATTRIBUTE,
    GRID_SHAPE_ATTRIBUTE,
    NAME_ATTRIBUTE,
    STORED_SPLIT,
    TIMES_ATTRIBUTE,
    offsets_name,
)
from datakiln.mesh.run_options import LAYOUT_FILE, AssembleOptions, parameters_of_split
from datakiln.mesh.solvers.mesh_cells import widened
from datakiln.mesh.stages import hdf5
from datakiln.mesh.stages.decoded import DecodedRun, descriptions_in

BLOCK_BYTES = 1 << 23


def assemble_split(compared: Path, decoded: Sequence[Path], split: str, options: AssembleOptions, out: Path) -> None:
    """Write the split's file into `out`, from the folders of the stages that compared and that decoded its runs."""
    layout = json.loads((compared / LAYOUT_FILE).read_bytes())
    paths = sorted(
        (path for folder in decoded for path in descriptions_in(folder)),
        key=lambda path: DecodedRun.read(path).summary.name,
    )
    sizes = [path.with_suffix(".bin").stat().st_size for path in paths]
    require_space(out, max(sizes) if options.gzip else sum(sizes))
    progress, synced = Progress("assembling", sum(sizes)), 0
    parameters = json.loads((compared / parameters_of_split(split)).read_bytes())
    with hdf5.create_split_file(out / STORED_SPLIT, layout["metadata"], layout["fields"]) as file:
        if layout["cell_type"]:
            file.attrs[CELL_TYPE_ATTRIBUTE] = layout["cell_type"]
        for index, path in enumerate(paths):
            run = DecodedRun.read(path)
            group, own = _new_group(file, str(index), run), parameters[run.summary.name]
            with path.with_suffix(".bin").open("rb") as arrays:
                for name, field in layout["fields"].items():
                    if name in own:
                        _write_static(group, name, np.array(own[name], field["dtype"]), options)
                    else:
                        _WRITERS[field["kind"]](group, name, _DecodedField(arrays, run, name, field), options)
            hdf5.link_position_alias(group)
            synced = start_syncing(file, synced)
            progress.advance(sizes[index])


def _new_group(file: h5py.File, name: str, run: DecodedRun) -> h5py.Group:
    """Make a run's group, whose attributes may exceed 64 kB, as the times of 8,000 frames do."""
    properties = h5py.h5p.create(h5py.h5p.GROUP_CREATE)
    properties.set_attr_creation_order(h5py.h5p.CRT_ORDER_TRACKED)
    properties.set_obj_track_times(False)
    group = h5py.Group(h5py.h5g.create(file.id, name.encode(), gcpl=properties))
    group.attrs[FRAMES_ATTRIBUTE] = run.summary.frames
    group.attrs[NAME_ATTRIBUTE] = run.summary.name.encode(errors="replace").decode()
    if run.times is not None:
        group.attrs[TIMES_ATTRIBUTE] = np.array(run.times, np.float64)
    if run.grid_shape:
        group.attrs[GRID_SHAPE_ATTRIBUTE] = run.grid_shape
    return group


class _DecodedField:
    """The frames of one field of a decoded run, in the dtype and, for cells, the width that its `layout` gives."""

    def __init__(self, file: BinaryIO, run: DecodedRun, name: str, layout: Mapping[str, Any]) -> None:
        self._file, self._places, self._dtype = file, run.by_frame(name), layout["dtype"]
        self._width = layout["shape"][-1] if name == CELLS else None
        self.rows = [place.shape[0] for place in self._places]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, frame: int) -> NDArray[Any]:
        _, offset, dtype, shape = self._places[frame]
        self._file.seek(offset)
        array = np.frombuffer(self._file.read(math.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)
        array = array.astype(self._dtype, copy=False)
        return widened(array, self._width) if self._width else array


def _write_static(group: h5py.Group, name: str, frame: NDArray[Any], options: AssembleOptions) -> None:
    """Write one frame that stands for all."""
    chunks = hdf5.compress(frame[None]) if options.gzip and frame.size else None
    hdf5.write_static(group, name, frame[None], chunks, int(group.attrs[FRAMES_ATTRIBUTE]), tiled=options.tiled)


def _write_first_frame(group: h5py.Group, name: str, field: _DecodedField, options: AssembleOptions) -> None:
    _write_static(group, name, field[0], options)


def _write_dynamic(group: h5py.Group, name: str, field: _DecodedField, options: AssembleOptions) -> None:
    """Write a field as one (frames, rows, ...) array, in blocks of frames."""
    first = field[0]
    storage = {"chunks": (1, *first.shape), "compression": "gzip", "shuffle": True} if options.gzip else {}
    dataset = group.create_dataset(name, (len(field), *first.shape), first.dtype, **storage)
    step = BLOCK_BYTES // first.nbytes + 1
    for start in range(0, len(field), step):
        block = np.stack([field[frame] for frame in range(start, min(start + step, len(field)))])
        if not options.gzip:
            dataset[start : start + len(block)] = block
            continue
        for frame, piece in enumerate(hdf5.compress(block).pieces, start):
            dataset.id.write_direct_chunk((frame, *[0] * first.ndim), piece)


def _write_ragged(group: h5py.Group, name: str, field: _DecodedField, options: AssembleOptions) -> None:
    """Write a field as all its frames' rows end to end, and beside it the row at which each frame starts."""
    first, offsets = field[0], np.cumsum([0, *field.rows], dtype=np.int64)
    chunk = (math.ceil(offsets[-1] / len(field)), *first.shape[1:])
    storage = {"chunks": chunk, "compression": 1, "shuffle": True} if options.gzip and offsets[-1] else {}
    dataset = group.create_dataset(name, (offsets[-1], *first.shape[1:]), first.dtype, **storage)
    for frame in range(len(field)):
        dataset[offsets[frame] : offsets[frame + 1]] = field[frame]
    group[offsets_name(name)] = offsets


_WRITERS = {"static": _write_first_frame, "dynamic": _write_dynamic, "ragged": _write_ragged}
