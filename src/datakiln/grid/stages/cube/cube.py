"""One split's cube: rows placed by their coordinates, normalized on the way. Cells without a row stay NaN."""

import io
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from datakiln.core.disk import require_space, start_writeback, write_at
from datakiln.core.errors import warn
from datakiln.core.progress import Progress
from datakiln.core.threads import ordered_map
from datakiln.core.wording import counted
from datakiln.grid import legacy
from datakiln.grid.format import COORDINATES, COVERAGE_FILE, CUBE_FILE, SPAN_FILE, check_size
from datakiln.grid.normalizer_file import Fit
from datakiln.grid.read.normalizer import normalized
from datakiln.grid.sources.names import folded
from datakiln.grid.sources.tables.table import Part
from datakiln.grid.stages.cube.bands import Bands, CrowdedError
from datakiln.grid.stages.cube.duplicates import duplicate_error
from datakiln.grid.stages.cube.span import Span, span_of
from datakiln.grid.stages.fit.channels import Watch, coordinate_values, without_sentinels
from datakiln.grid.stages.options import CubeOptions
from datakiln.grid.stages.scan.grid import Grid, shares

# A trend seldom moves a whole channel so many of the fit's scales from its center. Another unit does.
FAR_SCALES = 5


def write_cube(grid: Grid, fit: Fit, options: CubeOptions, split: str, out: Path, *, threads: int) -> None:
    """Also write which cells have a label or any value, one bit each, so that an index need not read the cube."""
    span = span_of(grid, fit, options, split)
    shape = (len(grid.latitude), len(grid.longitude), len(span.steps), len(fit.channels))
    check_size(*shape)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with (out / CUBE_FILE).open("w+b", buffering=0) as cube, (out / COVERAGE_FILE).open("wb") as coverage:
        end = cube.write(header.getvalue())
        builder = _Builder(grid, fit, span, options.missing_values, shape, cube.fileno(), end)
        require_space(out, builder.bands.size + math.prod(shape[:3]) // 4)
        try:
            builder.gather(threads).warn(split, fit)
            land, progress = [], Progress("ordering", 4 * math.prod(shape))
            for band, flags in ordered_map(builder.order, range(builder.bands.count), threads):
                write_at(cube.fileno(), band.data, end)
                start_writeback(cube.fileno(), end, band.nbytes)
                end += band.nbytes
                coverage.write(np.packbits(np.ascontiguousarray(flags.transpose(1, 0, 3, 2)), axis=-1).tobytes())
                land.append(~flags[1].any(axis=-1))
                progress.advance(band.nbytes)
        except CrowdedError:
            raise duplicate_error(grid, span.steps, builder.measured) from None
        cube.truncate(end)
    np.savez(
        out / SPAN_FILE,
        shape=shape,
        channels=fit.channels,
        latitude=grid.latitude.values,
        longitude=grid.longitude.values,
        times=grid.timeline.texts(span.steps),
        time_step=grid.timeline.step,
        calendar=grid.timeline.calendar,
        first_label=span.first_label,
        absent=span.absent,
        land=np.concatenate(land),
    )


@dataclass
class _Findings:
    watches: dict[str, Watch] = field(default_factory=lambda: defaultdict(Watch))
    capped: Counter[str] = field(default_factory=Counter)

    def warn(self, split: str, fit: Fit) -> None:
        for name, watch in self.watches.items():
            if watch.infinite:
                warn(f"{split}: `{name}` has {counted(watch.infinite, 'infinite value')}, read as missing.")
            for value, count in watch.likely_sentinels().items():
                warn(
                    f"{split}: `{name}` has {counted(count, 'value')} of {value:.7g}, far from all others. "
                    f"If that stands for missing, set `missing_values: [{value:.8g}]`."
                )
            _warn_if_unlike_the_fit(split, fit, name, watch)
        for name, count in (+self.capped).items():
            warn(f"{split}: `target_upper` capped {counted(count, 'value')} of `{name}` at {fit.target_upper:g}.")


def _warn_if_unlike_the_fit(split: str, fit: Fit, name: str, watch: Watch) -> None:
    if watch.low > watch.high:
        if name != fit.target and not watch.suspects:
            warn(f"{split}: `{name}` has no value at all, so samples hold 0 for it.")
    elif name in fit.columns:
        low, high = normalized(fit, name, np.array([watch.low, watch.high]))
        if low > FAR_SCALES or high < -FAR_SCALES:
            warn(
                f"{split}: all values of `{name}`, {watch.low:.4g} to {watch.high:.4g}, lie far from those of the fit. "
                "Check its unit."
            )


class _Builder:
    def __init__(
        self,
        grid: Grid,
        fit: Fit,
        span: Span,
        sentinels: Sequence[float],
        shape: tuple[int, int, int, int],
        descriptor: int,
        start: int,
    ) -> None:
        self._grid, self._fit, self._period, self._sentinels, self._shape = grid, fit, span.steps, sentinels, shape
        self.measured = [name for name in fit.channels if name not in COORDINATES]
        self._names: dict[Part, dict[str, str]] = defaultdict(dict)
        for channel in self.measured:
            for part, name in grid.table.holders(channel).items():
                self._names[part][channel] = name
        # Files that have the same channels make one kind of row.
        self._kinds = list(dict.fromkeys(tuple(names) for names in self._names.values()))
        self.bands = Bands(shape, list(map(len, self._kinds)), descriptor, start)
        indices = fit.coordinate_channels == "indices"
        self._coordinates = {
            position: normalized(fit, name, coordinate_values(grid, name, span.steps, indices)).astype(np.float32)
            for position, name in enumerate(fit.channels)
            if name in COORDINATES
        }

    def gather(self, threads: int) -> _Findings:
        runs = [
            (part, run) for part in self._names for run in shares(self._grid.contents[part].batches_in(self._period))
        ]
        whole, progress = _Findings(), Progress("reading", sum(len(run) for _, run in runs), "batches")
        for (_, run), found in zip(runs, ordered_map(lambda each: self._gather_run(*each), runs, threads), strict=True):
            for name, watch in found.watches.items():
                whole.watches[name].absorb(watch)
            whole.capped += found.capped
            progress.advance(len(run))
        return whole

    def order(self, number: int) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """The finished band, and for each of its cells whether it has a label, and whether it has any value."""
        fit, latitudes = self._fit, self.bands.latitudes(number)
        band = np.full((latitudes.stop - latitudes.start, *self._shape[1:]), np.nan, np.float32)
        cells = band.reshape(-1, self._shape[3])
        flags = np.zeros((2, len(cells)), bool)
        taken: list[tuple[set[str], NDArray[np.bool_]]] = []
        for channels, (where, values) in zip(self._kinds, self.bands.rows(number), strict=True):
            held = np.zeros(len(cells), bool)
            held[where] = True
            clash = any(others.intersection(channels) and (held & theirs).any() for others, theirs in taken)
            if clash or np.count_nonzero(held) < len(where):
                raise CrowdedError
            taken.append((set(channels), held))
            positions = [fit.channels.index(name) for name in channels]
            if positions[-1] - positions[0] == len(positions) - 1:
                cells[where, positions[0] : positions[-1] + 1] = values
            else:
                cells[where[:, None], positions] = values
            flags[1, where[np.einsum("ij->i", (values == values).view(np.uint8), dtype=np.uint16) > 0]] = True
        for position, name in enumerate(fit.channels):
            if fit.legacy and folded(name) in legacy.ZERO_FILLED:
                np.copyto(cells[:, position], normalized(fit, name, np.zeros(1)), where=np.isnan(cells[:, position]))
        for position, coordinate in self._coordinates.items():
            band[..., position] = coordinate[latitudes] if len(coordinate) > 1 else coordinate
        flags[0] = ~np.isnan(cells[:, -1])
        return band, flags.reshape(2, *band.shape[:3])

    def _gather_run(self, part: Part, batches: Sequence[int]) -> _Findings:
        fit, names, found = self._fit, self._names[part], _Findings()
        for placed in self._grid.place(part, batches, self._period, list(names.values())):
            columns = np.empty((1 + len(names), len(placed.time)), np.float32)
            for column, (channel, name) in zip(columns[1:], names.items(), strict=True):
                watch = found.watches[channel]
                values = watch.cleaned(without_sentinels(placed.rows.numbers(name)[placed.chosen], self._sentinels))
                with np.errstate(over="ignore"):
                    column[:] = normalized(fit, channel, values)
                if (overflowed := np.isinf(column)).any():
                    column[overflowed] = np.nan
                    watch.infinite += int(np.count_nonzero(overflowed))
                if channel == fit.target and fit.target_upper is not None:
                    capped = (
                        column == fit.target_upper
                        if fit.legacy
                        else values * np.float64(fit.target_scale) > fit.target_upper
                    )
                    found.capped[channel] += int(np.count_nonzero(capped))
            within = placed.longitude * len(self._period) + placed.time
            self.bands.append(self._kinds.index(tuple(names)), placed.latitude, within, columns)
        return found
