"""Decodes a solver's runs into the store, one frame at a time."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash
from numpy.typing import NDArray

from datakiln.core.errors import DataError, prefixed
from datakiln.core.progress import Progress, logger
from datakiln.core.reuse import Reuse
from datakiln.mesh.cell_types import NAME_OF_NUMBER
from datakiln.mesh.format import CELL_TYPES, CORNER_POSITION, MESH_POSITION, NODE_TYPE
from datakiln.mesh.run_options import DecodeOptions
from datakiln.mesh.runs.finding import Run
from datakiln.mesh.runs.reading import RunFrame, RunReader
from datakiln.mesh.solvers.mesh_cells import digest_of, types_among
from datakiln.mesh.stages.decoded import ArrayPlace, DecodedRun, FieldSummary, RunSummary, decoded_files
from datakiln.mesh.stages.history import RunHistory


def decode_runs(runs: Sequence[Run], options: DecodeOptions, out: Path, reuse: Reuse) -> None:
    """Decode each run into the folder `out`, unless `reuse` can put its files there from an earlier job."""
    progress = Progress("decoding", len(runs), "runs")
    for run in runs:
        reuse(decoded_files(run.name, options), partial(_write_run, run, options, out), made_from=[run], recipe=options)
        progress.advance(1)


def _write_run(run: Run, options: DecodeOptions, out: Path) -> None:
    arrays_name, description_name = decoded_files(run.name, options)
    logger.debug("decoding %s", run.name)
    reader, decoded = RunReader(run, options), None
    with prefixed(f"run {run.name}"):
        while decoded is None or reader.must_repeat:
            with (out / arrays_name).open("wb") as file:
                decoded = _decode(run, reader, options, file)
        reader.check_nothing_lost()
    decoded.write(out / description_name)


class _FieldWriter:
    """Appends the frames of one field to a run's file, except those that equal the frame before."""

    def __init__(self) -> None:
        self.places: list[ArrayPlace] = []
        self.digests: list[bytes] = []
        """A hash of each frame, stored or not."""
        self._last: NDArray[Any] | None = None

    def add(self, file: BinaryIO, array: NDArray[Any]) -> bool:
        """Take the next frame's values, and say whether they differ from the last."""
        digest = self.digests[-1] if array is self._last else digest_of(array)
        if changed := [digest] != self.digests[-1:]:
            self.places.append(ArrayPlace(len(self.digests), file.tell(), array.dtype.name, list(array.shape)))
            file.write(np.ascontiguousarray(array).data)
        self.digests.append(digest)
        self._last = array
        return changed

    def summary(self) -> FieldSummary:
        """Sum up the frames so far."""
        shapes = [place.shape for place in self.places]
        return FieldSummary(
            dtypes=sorted({place.dtype for place in self.places}),
            shape=np.max(shapes, axis=0).tolist(),
            changes=len(self.places) > 1,
            changes_rows=len({shape[0] for shape in shapes}) > 1,
        )


def _decode(run: Run, reader: RunReader, options: DecodeOptions, file: BinaryIO) -> DecodedRun:
    """Write a run's arrays to `file`, and return the description that goes beside them."""
    fields: dict[str, _FieldWriter] = defaultdict(_FieldWriter)
    field_data: dict[str, _FieldWriter] = defaultdict(_FieldWriter)
    history, cell_types, boundaries = RunHistory(run), set(), set()
    for frame in reader.frames():
        changed = [name for name, array in frame.arrays.items() if fields[name].add(file, array)]
        for name, array in frame.field_data.items():
            field_data[name].add(file, array)
        if CELL_TYPES in changed:
            cell_types.add(_plain_cell_type(frame))
        if NODE_TYPE in changed:
            boundaries |= {pattern for pattern, _ in options.node_types if frame.parts.named(pattern)}
        history.add(frame, changed)
    if not (frames := len(history.files)):
        raise DataError(f"{run.entry} holds no frames.\nWrite it anew, or name the run in `exclude`.")
    whole = {name: writer for name, writer in field_data.items() if len(writer.digests) == frames}
    digest = xxhash.xxh3_128_hexdigest(b"".join(digest for name in sorted(fields) for digest in fields[name].digests))
    summary = RunSummary(
        name=run.name,
        first_file=history.files[0],
        frames=frames,
        fields={name: writer.summary() for name, writer in (fields | whole).items()},
        field_data=sorted(field_data),
        constants={name: frame.field_data[name].tolist() for name in whole if len(whole[name].places) == 1},
        plain_cell_type=cell_types.pop() if len(cell_types) == 1 else None,
        boundaries=sorted(boundaries),
        vitals=history.vitals(digest),
    )
    places = {name: writer.places for name, writer in (fields | whole).items()}
    return DecodedRun(summary, history.times, frame.grid_shape, places)


def _plain_cell_type(frame: RunFrame) -> str | None:
    """Name the type of a frame's cells if they have only one, and their number of corners tells which."""
    first, *others = types_among(frame.arrays[CELL_TYPES])
    in_a_plane = frame.arrays[MESH_POSITION].shape[1] < 3
    plain = ("line", "triangle", "tetrahedron", "hexahedron", *(["quadrilateral"] if in_a_plane else []))
    name = NAME_OF_NUMBER.get(first)
    return name if name in plain and not others and CORNER_POSITION not in frame.measured else None
