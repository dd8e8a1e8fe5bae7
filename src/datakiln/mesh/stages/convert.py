"""One split, from TFRecords to HDF5: threads read, check and decode ahead, and one writes in order."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Protocol

from datakiln.core.disk import require_space, start_writeback
from datakiln.core.errors import DataError, prefixed, warn
from datakiln.core.progress import Progress
from datakiln.core.threads import ordered_map
from datakiln.core.wording import counted
from datakiln.mesh.format import METADATA_FILE, STORED_SPLIT
from datakiln.mesh.sources.decode import Trajectory, decode, oddities
from datakiln.mesh.sources.features import Features, Wanted, parse_features, wanted_features
from datakiln.mesh.sources.tfrecord import is_gzip, records_in
from datakiln.mesh.stages.hdf5 import Chunks, compress, create_split_file, stored_size, write_trajectory
from datakiln.mesh.stages.options import ConvertOptions


class AnyRecord(Protocol):
    @property
    def file(self) -> Path: ...
    @property
    def number(self) -> int: ...
    @property
    def span(self) -> int: ...
    def payload(self) -> bytes: ...


@dataclass(frozen=True)
class _Prepared:
    file: Path
    number: int
    span: int
    trajectory: Trajectory
    chunks: dict[str, Chunks]
    oddities: Counter[tuple[str, str]]


def convert_split(files: Sequence[Path], options: ConvertOptions, out: Path, *, threads: int) -> None:
    """Write the split's HDF5 file and the metadata into the folder `out`."""
    total, exact = _look_ahead(files, options.limit)
    progress, notes = Progress("converting", total), _Notes()
    with create_split_file(out / STORED_SPLIT, options.metadata.text, options.kept) as file:
        descriptor, written = file.id.get_vfd_handle(), 0
        for index, each in enumerate(_prepare_all(files, options, threads)):
            size = stored_size(each.trajectory, each.chunks, options.tiled)
            require_space(out, size * total // each.span if index == 0 and exact else size)
            notes.add(each)
            write_trajectory(file.create_group(str(index)), each.trajectory, each.chunks, options.tiled)
            end = os.fstat(descriptor).st_size
            start_writeback(descriptor, written, end - written)
            written = end
            progress.advance(each.span)
        if not len(file):
            raise DataError(f"{files[0]} holds no records.\nDownload it again, or leave its split out with `splits`.")
    notes.warn()
    (out / METADATA_FILE).write_text(options.metadata.text + "\n", encoding="ascii")


def _look_ahead(files: Sequence[Path], limit: int | None) -> tuple[int, bool]:
    """The bytes to read, and whether that is known exactly. Finds a download that was cut short, unless it is gzip."""
    plain = [path for path in files if not is_gzip(path)]
    total = sum(record.span for record in islice(chain.from_iterable(map(records_in, plain)), limit))
    return total + sum(path.stat().st_size for path in files if path not in plain), len(plain) == len(files)


def _prepare_all(files: Sequence[Path], options: ConvertOptions, threads: int) -> Iterator[_Prepared]:
    read: Callable[[Path], Iterable[AnyRecord]] = records_in
    parse: Callable[[bytes, Wanted], Features] = parse_features
    if options.tensorflow:
        from datakiln.mesh.sources import tensorflow_reader

        read, parse = tensorflow_reader.records_in, tensorflow_reader.parse_features
    wanted = wanted_features(options.kept, options.metadata.particles)

    def prepare(record: AnyRecord) -> _Prepared:
        payload = record.payload()
        with prefixed(f"{record.file}, record {record.number}"):
            trajectory = decode(parse(payload, wanted), options.kept, options.metadata.frames)
        del payload
        to_compress = [each for each in trajectory.values.values() if options.gzip and each.array.size]
        chunks = {each.field.name: compress(each, trajectory.frames) for each in to_compress}
        return _Prepared(record.file, record.number, record.span, trajectory, chunks, oddities(trajectory))

    # Without compression, two threads keep the writer busy, and each one more would only hold another record.
    workers = threads if options.gzip else min(threads, 2)
    return ordered_map(prepare, islice(chain.from_iterable(map(read, files)), options.limit), workers)


class _Notes:
    """What is worth a warning, gathered over the split."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()
        self._first_seen: dict[tuple[str, str], str] = {}
        self._widths: dict[str, tuple[int, int]] = {}

    def add(self, prepared: _Prepared) -> None:
        self._counts += prepared.oddities
        for oddity in prepared.oddities:
            self._first_seen.setdefault(oddity, f"{prepared.file.name}, record {prepared.number}")
        for name, each in prepared.trajectory.values.items():
            if each.field.kind == "ragged" and each.array.ndim == 2 and each.array.size:
                width, _ = self._widths.setdefault(name, (each.array.shape[1], each.field.shape[1]))
                if width != each.array.shape[1]:
                    raise DataError(
                        f"{prepared.file}, record {prepared.number}: `{name}` is of the wrong size: its rows hold "
                        f"{each.array.shape[1]} values, and those of the first record {width}.\nWrite the record anew."
                    )

    def warn(self) -> None:
        for (name, what), count in self._counts.items():
            warn(f"`{name}` has {counted(count, 'value')} {what}, first in {self._first_seen[name, what]}.")
        for name, (width, declared) in self._widths.items():
            if declared not in (width, -1):
                warn(f"the rows of `{name}` hold {width} values, where the metadata says {declared}. They are kept so.")
