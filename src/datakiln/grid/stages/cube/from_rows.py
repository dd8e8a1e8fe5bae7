"""One split's cube from scanned tables: rows are normalized, and placed by their coordinates. Other cells are NaN."""

import math
import threading
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from datakiln.core.disk import require_space, start_writeback, write_at
from datakiln.core.errors import warn
from datakiln.core.progress import Progress
from datakiln.core.threads import ordered_map
from datakiln.grid.format import COVERAGE_FILE, CUBE_FILE, check_size
from datakiln.grid.normalizer import Fit
from datakiln.grid.normalizer import normalized
from datakiln.grid.stages.sentinels import SentinelDetector
from datakiln.grid.tables.table import TableFile
from datakiln.grid.stages.coordinates import coordinate_values
from datakiln.grid.stages.cube.absences import gaps_of, unit_of
from datakiln.grid.stages.cube.bands import Bands, DuplicateRowError
from datakiln.grid.stages.cube.duplicates import duplicate_error
from datakiln.grid.stages.cube.files import coverage_shape, cube_header, write_span
from datakiln.grid.stages.cube.findings import CubeFindings, fill_with_zeros
from datakiln.grid.stages.fit.from_rows import extent_of, without_sentinels
from datakiln.grid.stages.options import RowCubeOptions
from datakiln.grid.stages.scan.grid import GridTable, shares


def write_cube_from_rows(
    grid: GridTable, fit: Fit, options: RowCubeOptions, split: str, out: Path, *, threads: int
) -> None:
    """Write the files of `files.py` into `out`."""
    span = extent_of(grid).span_of(options.span, fit.conventions, split)
    shape = (len(grid.latitude), len(grid.longitude), len(span.steps), len(fit.channels))
    check_size(*shape)
    gaps = gaps_of(grid, span.steps, fit.measured, split)
    with (out / CUBE_FILE).open("w+b", buffering=0) as cube, (out / COVERAGE_FILE).open("wb") as coverage:
        end = cube.write(cube_header(shape))
        placer = _RowPlacer(grid, fit, span.steps, options.source.missing_values, shape, cube.fileno(), end)
        require_space(out, placer.bands.size + math.prod(coverage_shape(*shape[:3], fit.target_count)))
        try:
            placer.gather(split, threads)
            land, progress = [], Progress("ordering", 4 * math.prod(shape))
            for band, layers in ordered_map(placer.ordered, range(placer.bands.count), threads):
                write_at(cube.fileno(), band.data, end)
                start_writeback(cube.fileno(), end, band.nbytes)
                end += band.nbytes
                coverage.write(np.packbits(np.ascontiguousarray(layers.transpose(1, 0, 3, 2)), axis=-1).tobytes())
                land.append(~layers[-1].any(axis=-1))
                progress.advance(band.nbytes)
        except DuplicateRowError:
            raise duplicate_error(grid, span.steps, fit.measured) from None
        cube.truncate(end)
    axes, units = (grid.latitude.values, grid.longitude.values), {name: unit_of(grid, name) for name in fit.measured}
    write_span(out, fit, grid.timeline, span, axes=axes, units=units, gaps=gaps, land=np.concatenate(land))


class _RowPlacer:
    """Makes the cube in two passes: `gather` appends each row to its band, and `ordered` puts a band in order."""

    def __init__(
        self,
        grid: GridTable,
        fit: Fit,
        steps: range,
        missing_values: Sequence[float],
        shape: tuple[int, int, int, int],
        descriptor: int,
        start: int,
    ) -> None:
        """The cube's values begin at byte `start` of the file that is open as `descriptor`."""
        self._grid, self._fit, self._steps, self._missing_values, self._shape = grid, fit, steps, missing_values, shape
        self._columns: dict[TableFile, dict[str, str]] = defaultdict(dict)
        """For each file, the column that holds each of its channels."""
        for channel in fit.measured:
            for part, name in grid.table.holders(channel).items():
                self._columns[part][channel] = name
        self._row_layouts = list(dict.fromkeys(tuple(columns) for columns in self._columns.values()))
        """The channels in each kind of row. Files that have the same channels give the same kind."""
        self._detectors: dict[tuple[int, str], SentinelDetector] = defaultdict(SentinelDetector)
        """By thread and channel. A thread keeps its own for all runs, as a detector's first batch is its slowest."""
        self.bands = Bands(shape, list(map(len, self._row_layouts)), descriptor, start)

    def gather(self, split: str, threads: int) -> None:
        """Normalize every row of the cube's steps, append it to its band, and warn of what was seen."""
        contents = self._grid.contents
        runs = [(part, run) for part in self._columns for run in shares(contents[part].batches_in(self._steps))]
        findings, progress = CubeFindings(self._fit), Progress("reading", sum(len(run) for _, run in runs), "batches")
        for (_, run), found in zip(runs, ordered_map(self._gather_run, runs, threads), strict=True):
            findings.absorb(found)
            progress.advance(len(run))
        detectors: dict[str, SentinelDetector] = defaultdict(SentinelDetector)
        for (_, name), detector in self._detectors.items():
            detectors[name].merge(detector)
        for name, detector in detectors.items():
            for message in detector.warnings(name):
                warn(f"{split}: {message}")
        findings.warn(split)

    def ordered(self, number: int) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Return a finished band of the cube, and its coverage as (layer, latitude, longitude, time)."""
        fit, latitudes = self._fit, self.bands.latitudes(number)
        band = np.full((latitudes.stop - latitudes.start, *self._shape[1:]), np.nan, np.float32)
        cells = band.reshape(-1, len(fit.channels))
        layers = np.zeros((fit.target_count + 1, len(cells)), bool)
        layers[-1] = self._place_rows(number, cells)
        for position, name in enumerate(fit.channels):
            if name in fit.measured:
                fill_with_zeros(fit, name, cells[:, position])
            else:
                values = normalized(fit, name, coordinate_values(fit, name, self._grid.timeline, self._steps))
                values = np.moveaxis(values, 0, -1).astype(np.float32)
                band[..., position] = values[latitudes] if name == "latitude" else values
        layers[:-1] = ~np.isnan(cells[:, -fit.target_count :].T)
        return band, layers.reshape(-1, *band.shape[:3])

    def _place_rows(self, number: int, cells: NDArray[np.float32]) -> NDArray[np.bool_]:
        """Copy a band's rows into `cells`, which is (cell and step, channel). Return which got any value."""
        observed = np.zeros(len(cells), bool)
        earlier: list[tuple[set[str], NDArray[np.bool_]]] = []
        for channels, rows in zip(self._row_layouts, self.bands.rows(number), strict=True):
            has_row = np.zeros(len(cells), bool)
            has_row[rows.places] = True
            clashes = any(others.intersection(channels) and (has_row & theirs).any() for others, theirs in earlier)
            if clashes or np.count_nonzero(has_row) < len(rows.places):
                raise DuplicateRowError
            earlier.append((set(channels), has_row))
            positions = [self._fit.channels.index(name) for name in channels]
            if positions[-1] - positions[0] == len(positions) - 1:
                _as_records(cells[:, positions[0] : positions[-1] + 1])[rows.places] = _as_records(rows.values)
            else:
                cells[rows.places[:, None], positions] = rows.values
            observed[rows.places[rows.has_value]] = True
        return observed

    def _gather_run(self, run: tuple[TableFile, Sequence[int]]) -> CubeFindings:
        (part, batches), findings = run, CubeFindings(self._fit)
        names, thread = self._columns[part], threading.get_ident()
        for placed in self._grid.place(part, batches, self._steps, list(names.values())):
            columns = np.empty((1 + len(names), len(placed.time)), np.float32)
            for column, (channel, name) in zip(columns[1:], names.items(), strict=True):
                values = without_sentinels(placed.rows.numbers(name)[placed.chosen], self._missing_values)
                findings.normalize(channel, self._detectors[thread, channel].cleaned(values), column)
            within = placed.longitude * len(self._steps) + placed.time
            self.bands.append(self._row_layouts.index(tuple(names)), placed.latitude, within, columns)
        return findings


def _as_records(rows: NDArray[np.float32]) -> NDArray[np.void]:
    """View each row of a two-dimensional array as one opaque item. NumPy scatters those 1.7 times as fast as rows."""
    return rows.view(np.dtype((np.void, rows.itemsize * rows.shape[1])))[:, 0]
