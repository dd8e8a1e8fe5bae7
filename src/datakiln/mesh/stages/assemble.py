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
from datakiln.core.progress import Progress
from datakiln.mesh.format import (
    CELLS,
    FRAMES_ATTRIBUTE,
    NAME_ATTRIBUTE,
    STORED_EDGES,
    STORED_SPLIT,
    TIMES_ATTRIBUTE,
    offsets_name,
)
from datakiln.mesh.run_options import LAYOUT_FILE, AssembleOptions
from datakiln.mesh.solvers.parts import widened
from datakiln.mesh.stages import hdf5
from datakiln.mesh.stages.decoded import ArrayPlace, DecodedRun, descriptions_in, read_array

BLOCK_BYTES = 1 << 23


def assemble_split(compared: Path, decoded: Sequence[Path], options: AssembleOptions, out: Path) -> None:
    """Write the split's file into `out`, from the folders of the stages that compared and that decoded its runs."""
    layout = json.loads((compared / LAYOUT_FILE).read_bytes())
    paths = sorted(
        (path for folder in decoded for path in descriptions_in(folder)),
        key=lambda path: DecodedRun.read(path).summary.name,
    )
    sizes = [path.with_suffix(".bin").stat().st_size for path in paths]
    require_space(out, max(sizes) if options.gzip else sum(sizes))
    progress, synced = Progress("assembling", sum(sizes)), 0
    declared = {name: {"kind": each["kind"], "shape": each["shape"]} for name, each in layout["fields"].items()}
    cell_type = STORED_EDGES if layout["stores_edges"] else None
    with hdf5.create_split_file(out / STORED_SPLIT, layout["metadata"], declared, cell_type) as file:
        for index, path in enumerate(paths):
            with path.with_suffix(".bin").open("rb") as arrays:
                _write_run(_new_group(file, str(index)), DecodedRun.read(path), arrays, layout["fields"], options)
            synced = hdf5.start_syncing(file, synced)
            progress.advance(sizes[index])


def _new_group(file: h5py.File, name: str) -> h5py.Group:
    """Make a group whose attributes may exceed 64 kB, as the times of 8,000 frames do."""
    properties = h5py.h5p.create(h5py.h5p.GROUP_CREATE)
    properties.set_attr_creation_order(h5py.h5p.CRT_ORDER_TRACKED)
    properties.set_obj_track_times(False)
    return h5py.Group(h5py.h5g.create(file.id, name.encode(), gcpl=properties))


def _write_run(
    group: h5py.Group, run: DecodedRun, arrays: BinaryIO, fields: Mapping[str, Any], options: AssembleOptions
) -> None:
    """Copy one run from its open `.bin` file into its group. `fields` gives each field's kind, dtype and shape."""
    group.attrs[FRAMES_ATTRIBUTE] = run.summary.frames
    group.attrs[NAME_ATTRIBUTE] = run.summary.name.encode(errors="replace").decode()
    if run.times is not None:
        group.attrs[TIMES_ATTRIBUTE] = np.array(run.times, np.float64)
    for name, layout in fields.items():
        field = _DecodedField(
            arrays, run.by_frame(name), layout["dtype"], layout["shape"][-1] if name == CELLS else None
        )
        if layout["kind"] == "static":
            frame = field[0][None]
            chunks = hdf5.compress(frame) if options.gzip and frame.size else None
            hdf5.write_static(group, name, frame, chunks, run.summary.frames, tiled=options.tiled)
        elif layout["kind"] == "dynamic":
            _write_dynamic(group, name, field, options.gzip)
        else:
            _write_ragged(group, name, field, options.gzip)
    hdf5.link_position_alias(group)


class _DecodedField:
    """The frames of one field of a decoded run, in the dtype that all runs share. Cells are padded to `width`."""

    def __init__(self, file: BinaryIO, stored: Sequence[ArrayPlace], dtype: str, width: int | None) -> None:
        self._file, self._stored, self._dtype, self._width = file, stored, dtype, width
        self.rows = [each.shape[0] for each in stored]

    def __len__(self) -> int:
        return len(self._stored)

    def __getitem__(self, frame: int) -> NDArray[Any]:
        array = read_array(self._file, self._stored[frame]).astype(self._dtype, copy=False)
        return widened(array, self._width) if self._width else array


def _write_dynamic(group: h5py.Group, name: str, field: _DecodedField, gzip: bool) -> None:
    """Write a field as one (frames, rows, ...) array, in blocks of frames."""
    first = field[0]
    storage = {"chunks": (1, *first.shape), "compression": "gzip", "shuffle": True} if gzip else {}
    dataset = group.create_dataset(name, (len(field), *first.shape), first.dtype, **storage)
    step = BLOCK_BYTES // first.nbytes + 1
    for start in range(0, len(field), step):
        block = np.stack([field[frame] for frame in range(start, min(start + step, len(field)))])
        if not gzip:
            dataset[start : start + len(block)] = block
            continue
        for frame, piece in enumerate(hdf5.compress(block).pieces, start):
            dataset.id.write_direct_chunk((frame, *[0] * first.ndim), piece)


def _write_ragged(group: h5py.Group, name: str, field: _DecodedField, gzip: bool) -> None:
    """Write a field as all its frames' rows end to end, and beside it the row at which each frame starts."""
    first, offsets = field[0], np.cumsum([0, *field.rows], dtype=np.int64)
    chunk = (math.ceil(offsets[-1] / len(field)), *first.shape[1:])
    storage = {"chunks": chunk, "compression": 1, "shuffle": True} if gzip and offsets[-1] else {}
    dataset = group.create_dataset(name, (offsets[-1], *first.shape[1:]), first.dtype, **storage)
    for frame in range(len(field)):
        dataset[offsets[frame] : offsets[frame + 1]] = field[frame]
    group[offsets_name(name)] = offsets
