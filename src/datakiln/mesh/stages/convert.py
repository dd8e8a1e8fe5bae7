"""Converts one split from TFRecords to HDF5. Threads read, check and decode ahead, and one writes in order."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol, TypeVar

import h5py
import xxhash
from numpy.typing import NDArray

from datakiln.core.disk import require_space
from datakiln.core.errors import DataError, prefixed, warn
from datakiln.core.hdf5 import start_syncing
from datakiln.core.progress import Progress
from datakiln.core.tfrecord import compression_of, records_in
from datakiln.core.threads import ordered_map
from datakiln.mesh.edges import check_corners, settle_cell_type
from datakiln.mesh.format import (
    CELL_TYPE_ATTRIBUTE,
    CELLS,
    FRAMES_ATTRIBUTE,
    POSITION_FIELDS,
    STORED_SPLIT,
    first_of,
    offsets_name,
)
from datakiln.mesh.stages import hdf5
from datakiln.mesh.stages.health import DIVERGED, Vitals, peak_of
from datakiln.mesh.tfrecords.convert_options import VITALS_FILE, RecordOptions
from datakiln.mesh.tfrecords.decoding import DecodedRecord, FieldValues, decode, fields_off_the_mesh, fields_on_the_mesh
from datakiln.mesh.tfrecords.raw_features import RecordFeatures, WantedFeatures, parse_features, wanted_features

R = TypeVar("R")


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
    """Its number in that file."""
    span: int
    trajectory: DecodedRecord
    chunks: dict[str, hdf5.CompressedChunks]
    """By field; empty without compression."""
    vitals: Vitals
    cell_type: str | None


def convert_split(files: Sequence[Path], options: RecordOptions, out: Path, *, threads: int) -> None:
    """Write the split's HDF5 file, and what checking needs to know of it, into the folder `out`."""
    total, exact = _bytes_to_read(files, options)
    progress, notes = Progress("converting", total), _SplitNotes()
    fields = {field.name: {"kind": field.kind, "shape": field.shape} for field in options.kept}
    with hdf5.create_split_file(out / STORED_SPLIT, options.metadata.text, fields) as file:
        synced = 0
        for index, record in enumerate(_prepare_all(files, options, threads)):
            size = _stored_size(record, options.tiled)
            require_space(out, size * total // record.span if index == 0 and exact else size)
            with prefixed(f"{record.file}, record {record.number}"):
                notes.add(record)
            _write_record(file.create_group(str(index)), record, options.tiled)
            synced = start_syncing(file, synced)
            progress.advance(record.span)
        if not len(file):
            raise DataError(f"{files[0]} holds no records.\nDownload it again, or leave its split out with `splits`.")
        if notes.cell_types:
            file.attrs[CELL_TYPE_ATTRIBUTE] = min(notes.cell_types)
    content = {"vitals": list(map(asdict, notes.vitals)), "cell_types": notes.cell_types}
    (out / VITALS_FILE).write_text(json.dumps(content), encoding="ascii")


def _chosen(records: Iterable[R], options: RecordOptions) -> Iterator[tuple[int, R]]:
    """Yield the records to convert, each with its number in the split."""
    excluded = set(options.excluded)
    return islice(((number, record) for number, record in enumerate(records) if number not in excluded), options.limit)


def _bytes_to_read(files: Sequence[Path], options: RecordOptions) -> tuple[int, bool]:
    """Return the bytes to read, and whether that is exact. Refuses an uncompressed download that was cut short."""
    plain = [path for path in files if not compression_of(path)]
    total = sum(record.span for _, record in _chosen(chain.from_iterable(map(records_in, plain)), options))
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

    def prepare(numbered: tuple[int, AnyRecord]) -> _PreparedRecord:
        number, record = numbered
        payload = record.payload()
        with prefixed(f"{record.file}, record {record.number}"):
            trajectory = decode(parse(payload, wanted), options.kept, options.metadata.frames)
            cell_type = _cell_type(trajectory, options.cell_type)
        del payload
        to_compress = [values for values in trajectory.values.values() if options.gzip and values.array.size]
        chunks = {values.field.name: _compress(values, trajectory.frames) for values in to_compress}
        vitals = _vitals(trajectory, number, f"{record.file.name}, record {record.number}")
        return _PreparedRecord(record.file, record.number, record.span, trajectory, chunks, vitals, cell_type)

    # Without compression, two threads keep the writer busy, and each one more would only hold another record.
    workers = threads if options.gzip else min(threads, 2)
    return ordered_map(prepare, _chosen(chain.from_iterable(map(read, files)), options), workers)


def _cell_type(trajectory: DecodedRecord, stated: str | None) -> str | None:
    """Return the type of a record's cells, if it has any. `stated` is the setting `cell_type`."""
    position = first_of(POSITION_FIELDS, trajectory.values)
    if CELLS not in trajectory.values or not position:
        return None
    cells, positions = (_first_frame(trajectory.values[name]) for name in (CELLS, position))
    if stated:
        check_corners(cells, stated)
    return stated or (settle_cell_type(cells, positions) if len(cells) else None)


def _vitals(trajectory: DecodedRecord, number: int, place: str) -> Vitals:
    """Measure the split's trajectory of this number, which lies at `place`."""
    digest, peaks, symptoms = xxhash.xxh3_128(), {}, {}
    for name, values in trajectory.values.items():
        digest.update(b"" if name == "key" else values.array.data)  # GNS's `key` only numbers the records.
    for values in fields_on_the_mesh(trajectory):
        if values.array.dtype.kind == "f":
            peaks[values.field.name], is_finite = peak_of(values.array)
            if not is_finite:
                symptoms[DIVERGED] = f"`{values.field.name}` is NaN or infinite in {place}"
    return Vitals(number, digest.hexdigest(), peaks, symptoms)


def _compress(values: FieldValues, frames: int) -> hdf5.CompressedChunks:
    """Make one chunk of each frame; for a ragged field, of as many rows as an average frame has."""
    return hdf5.compress(values.array, 1 if values.offsets is None else math.ceil(len(values.array) / frames))


def _stored_size(record: _PreparedRecord, tiled: bool) -> int:
    """Return the bytes that a record's arrays will take in the file."""
    size = 0
    for name, values in record.trajectory.values.items():
        once = sum(map(len, record.chunks[name].pieces)) if name in record.chunks else values.array.nbytes
        size += once * (record.trajectory.frames if tiled and values.field.kind == "static" else 1)
    return size


def _write_record(group: h5py.Group, record: _PreparedRecord, tiled: bool) -> None:
    group.attrs[FRAMES_ATTRIBUTE] = frames = record.trajectory.frames
    for name, values in record.trajectory.values.items():
        if values.field.kind == "static":
            hdf5.write_static(group, name, values.array, record.chunks.get(name), frames, tiled=tiled)
        else:
            hdf5.write_array(group, name, values.array, record.chunks.get(name))
        if values.offsets is not None:
            group[offsets_name(name)] = values.offsets
    hdf5.link_position_alias(group)


class _SplitNotes:
    """What is learnt from the records of a split, as they are written."""

    def __init__(self) -> None:
        self.vitals: list[Vitals] = []
        self.cell_types: dict[str, str] = {}
        """The record in which each type was first seen."""
        self._widths: dict[str, int] = {}
        """For each ragged field, the values in a row of the first record."""
        self._off_the_mesh: set[str] = set()

    def add(self, record: _PreparedRecord) -> None:
        """Note one more record. Refuses a ragged field whose rows are not as wide as in the first."""
        place = f"{record.file.name}, record {record.number}"
        self.vitals.append(record.vitals)
        if record.cell_type:
            self.cell_types.setdefault(record.cell_type, place)
        for name in {values.field.name for values in fields_off_the_mesh(record.trajectory)} - self._off_the_mesh:
            warn(f"the rows of `{name}` are as many as neither the nodes nor the cells, first in {place}.")
            self._off_the_mesh.add(name)
        for name, values in record.trajectory.values.items():
            if values.field.kind == "ragged" and values.array.ndim == 2 and values.array.size:
                self._check_width(name, values.array.shape[1], values.field.shape[1])

    def _check_width(self, name: str, width: int, declared: int) -> None:
        if name not in self._widths and declared not in (width, -1):
            warn(f"the rows of `{name}` hold {width} values, where the metadata says {declared}. They are kept so.")
        if self._widths.setdefault(name, width) != width:
            raise DataError(
                f"`{name}` is of the wrong size: its rows hold {width} values, and those of the first record "
                f"{self._widths[name]}.\nWrite the record anew."
            )


def _first_frame(values: FieldValues) -> NDArray[Any]:
    frame: NDArray[Any] = values.array[0] if values.offsets is None else values.array[: values.offsets[1]]
    return frame.reshape(frame.shape or 1)
