"""Decodes a solver's runs into the store, one frame at a time."""

import os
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
from datakiln.mesh.edges import infer_cell_type, version_1_cell_type
from datakiln.mesh.format import CELL_TYPES, CELLS, MESH_POSITION, NODE_TYPE
from datakiln.mesh.run_options import DecodeOptions
from datakiln.mesh.runs.finding import Run
from datakiln.mesh.runs.joining import blocks_named
from datakiln.mesh.runs.reading import RunFrame, read_run
from datakiln.mesh.stages.decoded import ArrayPlace, DecodedRun, FieldSummary, RunSummary, decoded_files
from datakiln.mesh.stages.health import RunHistory, problems_of, time_step


def decode_runs(runs: Sequence[Run], options: DecodeOptions, out: Path, reuse: Reuse) -> None:
    """Decode each run into the folder `out`, unless `reuse` can put its files there from an earlier job."""
    progress = Progress("decoding", len(runs), "runs")
    for run in runs:
        reuse(decoded_files(run.name, options), partial(_write_run, run, options, out), made_from=[run], recipe=options)
        progress.advance(1)


def _write_run(run: Run, options: DecodeOptions, out: Path) -> None:
    arrays_name, description_name = decoded_files(run.name, options)
    logger.debug("decoding %s", run.name)
    with prefixed(f"run {run.name}"), (out / arrays_name).open("wb") as file:
        _decode(run, options, file).write(out / description_name)


class _FieldWriter:
    """Appends the frames of one field to a run's file, except those that equal the frame before."""

    def __init__(self) -> None:
        self.stored: list[ArrayPlace] = []
        self.peaks: list[float] = []
        """For floats, the largest magnitude in each frame, which is NaN if any value is."""
        self.digest = xxhash.xxh3_128()
        self._last: NDArray[Any] | None = None
        self._last_content = b""

    def add(self, file: BinaryIO, frame: int, array: NDArray[Any]) -> bool:
        """Take the next frame's values, and say whether they differ from the last."""
        content = self._last_content if array is self._last else array.tobytes()
        changed = self._last is None or array.shape != self._last.shape or content != self._last_content
        self._last, self._last_content = array, content
        if changed:
            self.stored.append(ArrayPlace(frame, file.tell(), array.dtype.name, list(array.shape)))
            self.digest.update(content)
            file.write(content)
        if array.dtype.kind == "f":
            self.peaks.append(float(np.abs(array).max(initial=0)) if changed else self.peaks[-1])
        return changed

    def summary(self) -> FieldSummary:
        shapes, dtype = [each.shape for each in self.stored], np.result_type(*{each.dtype for each in self.stored})
        finite = [peak for peak in self.peaks if np.isfinite(peak)]
        return FieldSummary(
            dtype="float32" if dtype.kind == "f" else dtype.name,
            shape=np.max(shapes, axis=0).tolist(),
            changes=len(self.stored) > 1,
            changes_rows=len({shape[0] for shape in shapes}) > 1,
            typical_size=float(np.median(finite)) if finite else None,
        )


def _decode(run: Run, options: DecodeOptions, file: BinaryIO) -> DecodedRun:
    """Write a run's arrays to `file`, and return the description that goes beside them."""
    writers: dict[str, _FieldWriter] = defaultdict(_FieldWriter)
    history, cell_types, boundaries = RunHistory(), set(), set()
    for number, frame in enumerate(read_run(run, options)):
        changed = [name for name, array in frame.arrays.items() if writers[name].add(file, number, array)]
        if CELLS in changed or CELL_TYPES in changed:
            cell_types.add(_plain_cell_type(frame))
        if NODE_TYPE in changed:
            boundaries |= {pattern for pattern, _ in options.node_types if blocks_named(pattern, frame.source.blocks)}
        history.add(frame, os.path.relpath(frame.source.file, run.path), changed)
    if not history.files:
        raise DataError(f"{run.entry} holds no frames.\nWrite it anew, or leave the run out.")
    summary = RunSummary(
        name=run.name,
        first_file=history.files[0],
        frames=len(history.files),
        fields={name: writer.summary() for name, writer in writers.items()},
        plain_cell_type=cell_types.pop() if len(cell_types) == 1 else None,
        boundaries=sorted(boundaries),
        time_step=time_step(history.known_times),
        digest=xxhash.xxh3_128_hexdigest(b"".join(writers[name].digest.digest() for name in sorted(writers))),
        problems=problems_of(history, {name: writer.peaks for name, writer in writers.items() if writer.peaks}),
    )
    return DecodedRun(summary, history.known_times, {name: writer.stored for name, writer in writers.items()})


def _plain_cell_type(frame: RunFrame) -> str | None:
    """Name the type of a frame's cells if they have only one, and no reader would take it for another."""
    cells, positions = frame.arrays[CELLS], frame.arrays[MESH_POSITION]
    first, *others = np.unique(frame.arrays[CELL_TYPES]).tolist()
    if others or (name := NAME_OF_NUMBER.get(first)) != infer_cell_type(cells, positions):
        return None
    return name if version_1_cell_type(cells, positions) in (name, None) else None
