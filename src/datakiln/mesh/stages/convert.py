"""Converts one split from TFRecords to HDF5. Threads read, check and decode ahead, and one writes in order."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol

import h5py
from numpy.typing import NDArray

from datakiln.core.disk import require_space
from datakiln.core.errors import DataError, prefixed, warn
from datakiln.core.progress import Progress
from datakiln.core.tfrecord import compression_of, records_in
from datakiln.core.threads import ordered_map
from datakiln.core.wording import counted
from datakiln.mesh.edges import check_corners, infer_cell_type
from datakiln.mesh.format import (
    CELLS,
    FRAMES_ATTRIBUTE,
    METADATA_FILE,
    POSITION_FIELDS,
    STORED_SPLIT,
    first_of,
    offsets_name,
)
from datakiln.mesh.stages import hdf5
from datakiln.mesh.tfrecords.convert_options import RecordOptions
from datakiln.mesh.tfrecords.decoding import DecodedRecord, FieldValues, decode, suspect_values
from datakiln.mesh.tfrecords.raw_features import RecordFeatures, WantedFeatures, parse_features, wanted_features


class AnyRecord(Protocol):
    """A record from either reader, with the attributes of `TFRecord` that converting uses."""

    @property
    def file(self) -> Path: ...
    @property
    def number(self) -> int: ...
    @property
    def span(self) -> int: ...
    def payload(self) -> bytes: ...


@dataclass(frozen=True)
class _PreparedRecord:
    """A record that is ready to be written."""

    file: Path
    number: int
    span: int
    trajectory: DecodedRecord
    chunks: dict[str, hdf5.CompressedChunks]
    """By field; empty without compression."""
    suspect_values: Counter[tuple[str, str]]


def convert_split(files: Sequence[Path], options: RecordOptions, out: Path, *, threads: int) -> None:
    """Write the split's HDF5 file and the metadata into the folder `out`."""
    total, exact = _bytes_to_read(files, options.limit)
    progress, findings = Progress("converting", total), _SplitFindings(options.cell_type)
    fields = {each.name: {"kind": each.kind, "shape": each.shape} for each in options.kept}
    with hdf5.create_split_file(out / STORED_SPLIT, options.metadata.text, fields, options.cell_type) as file:
        synced = 0
        for index, record in enumerate(_prepare_all(files, options, threads)):
            size = _stored_size(record, options.tiled)
            require_space(out, size * total // record.span if index == 0 and exact else size)
            with prefixed(f"{record.file}, record {record.number}"):
                findings.add(record)
            _write_record(file.create_group(str(index)), record, options.tiled)
            synced = hdf5.start_syncing(file, synced)
            progress.advance(record.span)
        if not len(file):
            raise DataError(f"{files[0]} holds no records.\nDownload it again, or leave its split out with `splits`.")
    findings.warn()
    (out / METADATA_FILE).write_text(options.metadata.text + "\n", encoding="ascii")


def _bytes_to_read(files: Sequence[Path], limit: int | None) -> tuple[int, bool]:
    """Return the bytes to read, and whether that is exact. Refuses an uncompressed download that was cut short."""
    plain = [path for path in files if not compression_of(path)]
    total = sum(record.span for record in islice(chain.from_iterable(map(records_in, plain)), limit))
    return total + sum(path.stat().st_size for path in files if path not in plain), len(plain) == len(files)


def _prepare_all(files: Sequence[Path], options: RecordOptions, threads: int) -> Iterator[_PreparedRecord]:
    """Yield a split's records in order, which threads have checked, decoded and, if asked, compressed."""
    read: Callable[[Path], Iterable[AnyRecord]] = records_in
    parse: Callable[[bytes, WantedFeatures], RecordFeatures] = parse_features
    if options.tensorflow:
        from datakiln.core import tfrecord_tensorflow
        from datakiln.mesh.tfrecords import tensorflow_reader

        read, parse = tfrecord_tensorflow.records_in, tensorflow_reader.parse_features
    wanted = wanted_features(options.kept, options.metadata.particles)

    def prepare(record: AnyRecord) -> _PreparedRecord:
        payload = record.payload()
        with prefixed(f"{record.file}, record {record.number}"):
            trajectory = decode(parse(payload, wanted), options.kept, options.metadata.frames)
        del payload
        to_compress = [each for each in trajectory.values.values() if options.gzip and each.array.size]
        chunks = {each.field.name: _compress(each, trajectory.frames) for each in to_compress}
        return _PreparedRecord(record.file, record.number, record.span, trajectory, chunks, suspect_values(trajectory))

    # Without compression, two threads keep the writer busy, and each one more would only hold another record.
    workers = threads if options.gzip else min(threads, 2)
    return ordered_map(prepare, islice(chain.from_iterable(map(read, files)), options.limit), workers)


def _compress(values: FieldValues, frames: int) -> hdf5.CompressedChunks:
    """Make one chunk of each frame; for a ragged field, of as many rows as an average frame has."""
    return hdf5.compress(values.array, 1 if values.offsets is None else math.ceil(len(values.array) / frames))


def _stored_size(record: _PreparedRecord, tiled: bool) -> int:
    """Return the bytes that a record's arrays will take in the file."""
    size = 0
    for name, each in record.trajectory.values.items():
        once = sum(map(len, record.chunks[name].pieces)) if name in record.chunks else each.array.nbytes
        size += once * (record.trajectory.frames if tiled and each.field.kind == "static" else 1)
    return size


def _write_record(group: h5py.Group, record: _PreparedRecord, tiled: bool) -> None:
    group.attrs[FRAMES_ATTRIBUTE] = frames = record.trajectory.frames
    for name, each in record.trajectory.values.items():
        if each.field.kind == "static":
            hdf5.write_static(group, name, each.array, record.chunks.get(name), frames, tiled=tiled)
        else:
            hdf5.write_array(group, name, each.array, record.chunks.get(name))
        if each.offsets is not None:
            group[offsets_name(name)] = each.offsets
    hdf5.link_position_alias(group)


class _SplitFindings:
    """What is learnt from all records of a split, for its warnings."""

    def __init__(self, stated_cell_type: str | None) -> None:
        self._stated_cell_type = stated_cell_type
        self._counts: Counter[tuple[str, str]] = Counter()
        self._first_seen: dict[tuple[str, str], str] = {}
        self._first_of_cell_type: dict[str, str] = {}
        self._widths: dict[str, tuple[int, int]] = {}
        """For each ragged field, the values in a row of the first record, and those that the metadata declares."""

    def add(self, record: _PreparedRecord) -> None:
        """Note one more record. Refuses a ragged field whose rows are not as wide as in the first."""
        place, values = f"{record.file.name}, record {record.number}", record.trajectory.values
        self._counts += record.suspect_values
        for finding in record.suspect_values:
            self._first_seen.setdefault(finding, place)
        for name, each in values.items():
            if each.field.kind == "ragged" and each.array.ndim == 2 and each.array.size:
                width, _ = self._widths.setdefault(name, (each.array.shape[1], each.field.shape[1]))
                if width != each.array.shape[1]:
                    raise DataError(
                        f"`{name}` is of the wrong size: its rows hold {each.array.shape[1]} values, and those of the "
                        f"first record {width}.\nWrite the record anew."
                    )
        if CELLS in values and (position := first_of(POSITION_FIELDS, values)):
            self._add_cells(_first_frame(values[CELLS]), _first_frame(values[position]), place)

    def warn(self) -> None:
        """Raise one warning for each kind of finding, once all records have been added."""
        for (name, what), count in self._counts.items():
            warn(f"`{name}` has {counted(count, 'value')} {what}, first in {self._first_seen[name, what]}.")
        for name, (width, declared) in self._widths.items():
            if declared not in (width, -1):
                warn(f"the rows of `{name}` hold {width} values, where the metadata says {declared}. They are kept so.")
        if len(self._first_of_cell_type) > 1:
            types = " and ".join(f"a {name} in {place}" for name, place in self._first_of_cell_type.items())
            warn(f"by its volume, a cell is taken for {types}. If all are of one type, set `cell_type`.")

    def _add_cells(self, cells: NDArray[Any], positions: NDArray[Any], place: str) -> None:
        if self._stated_cell_type:
            check_corners(cells, self._stated_cell_type)
        if len(cells) and (cell_type := self._stated_cell_type or infer_cell_type(cells, positions)):
            self._first_of_cell_type.setdefault(cell_type, place)


def _first_frame(values: FieldValues) -> NDArray[Any]:
    frame: NDArray[Any] = values.array[0] if values.offsets is None else values.array[: values.offsets[1]]
    return frame.reshape(frame.shape or 1)
