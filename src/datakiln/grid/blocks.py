"""Blocks: what a load writes and what the fit and the cubes read, whatever the format of the source was.

A block holds one channel for one period, on the dataset's grid, in physical units. A period is `2013` or `2013-07`, or
`undated` for what is static or repeats every year. Its files are:

    <period>.json         a `BlockIndex` for each channel
    <period>.<n>.block    the source's n-th channel: (row, latitude, longitude), or (row, 1, 1) for a series
    <period>.texts        for the columns of text that `keep` names, the text behind each number in their blocks
    <period>.counts       what the load noticed about the values, which only the `check` stage reads

Points fill few cells, so their blocks hold just the observed ones, by their ascending positions in that same array.
Nothing in a block depends on other periods, so it stays the same, byte for byte, when its source grows.
"""

import json
import mmap
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.grid.channel import Channel
from datakiln.grid.format import TimeStep
from datakiln.grid.timeline import Integers, Timeline

UNDATED = "undated"


@dataclass(frozen=True)
class BlockIndex:
    """Says which row of a block holds which step."""

    channel: str
    file: str
    is_sparse: bool
    time_step: TimeStep
    """The dataset's, or a longer one whose values hold for each of the dataset's steps inside it."""
    calendar: str
    first_step: int
    """A climatology's steps are those of the year 0."""
    rows: list[int]
    """The row of each step from `first_step` on; -1 for a step without records."""


def index_name(period: str) -> str:
    """Return the name of the file that lists a period's blocks."""
    return f"{period}.json"


def block_name(period: str, number: int) -> str:
    """Return the name of the block of a source's channel."""
    return f"{period}.{number}.block"


def texts_name(period: str) -> str:
    """Return the name of the file that gives the text for each code in a period's kept columns."""
    return f"{period}.texts"


def counts_name(period: str) -> str:
    """Return the name of the file that holds what a load noticed in a period."""
    return f"{period}.counts"


def periods_of(timeline: Timeline) -> set[str]:
    """Return the name of each period that holds any of a timeline's steps, be it a year or a month."""
    months = Timeline("month", timeline.calendar)
    first, last = months.steps_at(timeline.starts([timeline.start, timeline.stop]) - [0, 1]).tolist()
    return {UNDATED, *(name[:length] for name in months.texts(range(first, last + 1)) for length in (4, 7))}


def dtype_of(channel: Channel) -> np.dtype[Any]:
    """Return the type of a channel's values."""
    return np.dtype("<f8" if channel.is_double else "<f4")


class BlockWriter:
    """Writes one block."""

    def __init__(self, path: Path, channel: Channel, timeline: Timeline) -> None:
        self._path, self._channel, self._timeline = path, channel, timeline
        self._rows: dict[int, int] = {}
        self._row_count, self._is_sparse = 0, False

    def append(self, steps: Sequence[int], values: NDArray[Any]) -> None:
        """Add the map that holds for these steps."""
        self._rows |= dict.fromkeys(steps, self._row_count)
        self._row_count += 1
        with self._path.open("ab") as file:
            file.write(np.ascontiguousarray(values, dtype_of(self._channel)).data)

    def write_cells(self, places: Integers, values: NDArray[Any], cells: int) -> None:
        """Write a whole block of points. `places` ascend, and count the steps and then the `cells` of a map."""
        steps, rows = np.unique(places // cells, return_inverse=True)
        self._rows, self._is_sparse = {step: row for row, step in enumerate(steps.tolist())}, True
        observed = np.empty(len(places), _sparse_dtype(self._channel))
        observed["place"], observed["value"] = rows * cells + places % cells, values
        observed.tofile(self._path)

    def index(self) -> BlockIndex:
        """Return the index of what was written."""
        first, timeline = min(self._rows), self._timeline
        rows = [self._rows.get(step, -1) for step in range(first, max(self._rows) + 1)]
        return BlockIndex(
            self._channel.name, self._path.name, self._is_sparse, timeline.step, timeline.calendar, first, rows
        )


def write_indexes(folder: Path, period: str, writers: Iterable[BlockWriter]) -> None:
    """List the blocks that were written for a period."""
    (folder / index_name(period)).write_text(json.dumps([asdict(writer.index()) for writer in writers]), "ascii")


class Blocks:
    """Reads the loaded channels of a dataset over the steps of a timeline. Threads may share one."""

    def __init__(self, inputs: Mapping[str, Path], shape: tuple[int, int], timeline: Timeline) -> None:
        """`inputs` are the folders of a job's needs, by label. `shape` is that of a map."""
        self._shape, self._timeline = shape, timeline
        self._blocks: dict[str, list[tuple[Path, BlockIndex]]] = {}
        for path in files_of_loads(inputs, timeline, index_name("*")):
            for content in json.loads(path.read_bytes()):
                index = BlockIndex(**content)
                self._blocks.setdefault(index.channel, []).append((path.with_name(index.file), index))

    def read(self, channel: Channel, steps: range, latitudes: slice) -> NDArray[Any]:
        """Return a new (step, latitude, longitude) array with NaN for what is missing; (step, 1, 1) for a series."""
        shape, latitudes = ((1, 1), slice(None)) if channel.is_series else (self._shape, latitudes)
        band = range(shape[0])[latitudes]
        values = np.empty((len(steps), len(band), shape[1]), dtype_of(channel))
        is_absent = np.ones(len(steps), bool)
        # Each memory map is dropped at once, so its pages do not pile up in the job's memory.
        for path, index, positions, rows in self._rows(channel, steps):
            is_absent[positions] = False
            if index.is_sparse:
                values[positions] = np.nan
                cells = _mapped(path, _sparse_dtype(channel))
                for position, row in zip(positions.tolist(), rows.tolist(), strict=True):
                    _scatter(cells, (row * shape[0] + band.start) * shape[1], values[position].reshape(-1))
            else:
                maps = _mapped(path, values.dtype).reshape(-1, *shape)
                values[_as_slice(positions)] = maps[_as_slice(rows), latitudes]
        values[is_absent] = np.nan
        return values

    def has_records(self, channel: Channel, steps: range) -> NDArray[np.bool_]:
        """Return, for each step, whether the channel has a record there, be it all missing values."""
        found = np.zeros(len(steps), bool)
        for _, _, positions, _ in self._rows(channel, steps):
            found[positions] = True
        return found

    def _rows(self, channel: Channel, steps: range) -> Iterator[tuple[Path, BlockIndex, Integers, Integers]]:
        """Yield each block that holds some of the steps, with their positions in `steps` and their rows in it."""
        if not (blocks := self._blocks.get(channel.name)):
            return
        own_steps = self._as_steps_of(blocks[0][1], np.arange(steps.start, steps.stop), channel)
        first, last = int(own_steps.min()), int(own_steps.max())
        for path, index in blocks:
            if index.first_step <= last and index.first_step + len(index.rows) > first:
                offsets = own_steps - index.first_step
                inside = np.flatnonzero((offsets >= 0) & (offsets < len(index.rows)))
                rows = np.array([index.rows[offset] for offset in offsets[inside].tolist()], np.int64)
                if (rows >= 0).any():
                    yield path, index, inside[rows >= 0], rows[rows >= 0]

    def _as_steps_of(self, index: BlockIndex, steps: Integers, channel: Channel) -> Integers:
        """Return the block's own step for each of the dataset's."""
        if channel.timing == "static":
            return np.zeros_like(steps)
        if channel.timing != "climatology" and index.time_step == self._timeline.step:
            return steps
        dates, own = self._timeline.dates_of(steps), Timeline(index.time_step, index.calendar)
        year = np.zeros_like(steps) if channel.timing == "climatology" else dates["year"]
        return own.steps_of(year, dates["month"], np.minimum(dates["day"], own.days_in(year, dates["month"])))


def files_of_loads(inputs: Mapping[str, Path], timeline: Timeline, pattern: str) -> list[Path]:
    """Return the files of a job's loads that match the pattern, and whose periods cover the timeline's steps."""
    periods = periods_of(timeline)
    loads = (folder for label, folder in inputs.items() if label.startswith("load-"))
    return sorted(path for folder in loads for path in folder.glob(pattern) if path.name.partition(".")[0] in periods)


def _mapped(path: Path, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Map a file, in a fifth of the time that `numpy.memmap` takes."""
    with path.open("rb", buffering=0) as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), dtype)


def _sparse_dtype(channel: Channel) -> np.dtype[Any]:
    return np.dtype([("place", "<i8"), ("value", dtype_of(channel))])


def _scatter(cells: NDArray[Any], first_place: int, out: NDArray[Any]) -> None:
    """Put the observed cells from `first_place` on into the flat array `out`, as far as it reaches."""
    # NumPy's own search would first copy the whole column of places.
    first, stop = (bisect_left(cells["place"], place) for place in (first_place, first_place + len(out)))
    out[cells["place"][first:stop] - first_place] = cells["value"][first:stop]


def _as_slice(positions: Integers) -> slice | Integers:
    """Return consecutive positions as a slice, which spares NumPy a copy."""
    return slice(positions[0], positions[-1] + 1) if (np.diff(positions) == 1).all() else positions
