"""A grid's report: a time line, maps and histograms, drawn from a sample that does not grow with the cube."""

import math
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.description import TextTable
from datakiln.core.description.charts import COLORS, Chart, Limits, histogram, limits_of, round_ticks
from datakiln.core.description.report import Gallery, Picture
from datakiln.core.wording import counted
from datakiln.grid.channel import Channel
from datakiln.grid.cube import CELLS_FIRST, TIME_FIRST
from datakiln.grid.format import CUBE_FILE, META_FILE, NORMALIZER_FILE
from datakiln.grid.names import find_name
from datakiln.grid.normalizer import Fit, denormalized, read_stored_fit
from datakiln.grid.projection import is_in_degrees, metres_in_unit
from datakiln.grid.read.split_files import date_of, labels_per_sample, read_meta, sample_shape, unit_of_channel
from datakiln.grid.stages.options import ReportDetails
from datakiln.grid.timeline import HOUR, Timeline, seconds_of

MAP_CELLS = 70_000
MAP_STEPS = 60
SAMPLED_VALUES = 30_000
# With many channels, fewer cells and steps are read, so that a report takes the same time.
MOST_VALUES_IN_A_STEP = 2_000_000
MOST_VALUES = 30_000_000

MOST_CHANNELS = 48
PERCENT_OFF_SCALE = 1
"""At each end of a colour scale, so that an outlier does not flatten a map."""
BAR_WIDTH = 80
HELD_OUT = "#d62728"
# A channel that never has a value in this share of the cells most likely shows where the land is.
LEAST_LAND = 0.05

SOURCE = "#5b6770"
BAR = 0.7
MOST_TICKS = 6
ROUND_INTERVALS = (1, 2, 3, 5, 10, 20, 50, 100, 200, 500, 1000)

MOST_HISTOGRAMS = 36


@dataclass(frozen=True)
class RecentMaps:
    """A summary of a cube's last steps, on every n-th parallel and meridian. Values are normalized."""

    steps: range
    thinning: int
    means: NDArray[np.float64]
    """(latitude, longitude, channel), with NaN where a channel has no value in those steps."""
    latest: NDArray[np.float32]
    """The last step alone, in the same shape."""
    counts: NDArray[np.int64]
    """How many of the steps have a value, in the same shape."""
    series: NDArray[np.float64]
    """The mean over the cells, as (step, channel)."""


class SplitCube:
    """Reads short runs of a split's cube. A memory map would read far around each."""

    def __init__(self, path: Path, meta: dict[str, Any]) -> None:
        self._path, self.meta = path, meta
        self._is_time_first = tuple(meta["dimensions"]) == TIME_FIRST
        sizes = dict(zip(meta["dimensions"], meta["shape"].tolist(), strict=True))
        self._latitudes, self._longitudes, self._steps, self._channels = (sizes[name] for name in CELLS_FIRST)
        self._header = path.stat().st_size - 4 * math.prod(sizes.values())

    def random_values(self) -> NDArray[np.float32]:
        """Return all channels at random cells and steps of the split's own dates, as (value, channel)."""
        first = self.meta["first_label"]
        own = (self._latitudes, self._longitudes, self._steps - first)
        count = min(SAMPLED_VALUES, math.prod(own), 1 + MOST_VALUES_IN_A_STEP // self._channels)
        chosen = np.random.default_rng(0).choice(math.prod(own), count, replace=False)
        rows, columns, steps = np.unravel_index(chosen, own)
        return self._runs(np.sort(self._positions(rows, columns, steps + first)), 1)[:, 0]

    def recent_maps(self) -> RecentMaps:
        """Sum up the last steps."""
        cells = self._latitudes * self._longitudes
        thinning = math.ceil(math.sqrt(max(cells / MAP_CELLS, cells * self._channels / MOST_VALUES_IN_A_STEP)))
        count = min(MAP_STEPS, self._steps, math.ceil(MOST_VALUES * thinning**2 / (cells * self._channels)))
        steps = range(self._steps - count, self._steps)
        sums, counts, latest = [], [], []
        series_sums, series_counts = np.zeros((2, len(steps), self._channels))
        for row in range(0, self._latitudes, thinning):
            values = self._parallel(row, thinning, steps)
            observed = np.isfinite(values)
            filled = np.where(observed, values, 0)
            sums.append(filled.sum(axis=1, dtype=np.float64))
            counts.append(observed.sum(axis=1))
            latest.append(values[:, -1].copy())
            series_sums += filled.sum(axis=0, dtype=np.float64)
            series_counts += observed.sum(axis=0)
        with np.errstate(invalid="ignore"):
            means, series = np.array(sums) / np.array(counts), series_sums / series_counts
        return RecentMaps(steps, thinning, means, np.array(latest), np.array(counts), series)

    def _parallel(self, row: int, thinning: int, steps: range) -> NDArray[np.float32]:
        """Return some steps of every n-th cell of one latitude, as (longitude, step, channel)."""
        if self._is_time_first:
            return self._runs(self._positions(row, 0, np.array(steps)), self._longitudes)[:, ::thinning].swapaxes(0, 1)
        return self._runs(self._positions(row, np.arange(0, self._longitudes, thinning), steps.start), len(steps))

    def _positions(self, rows: Any, columns: Any, steps: Any) -> NDArray[np.intp]:
        """Return where cells and steps lie in the file, counted in whole sets of channels."""
        place = (steps, rows, columns) if self._is_time_first else (rows, columns, steps)
        return np.asarray(np.ravel_multi_index(place, self.meta["shape"][:3]))

    def _runs(self, positions: NDArray[np.intp], length: int) -> NDArray[np.float32]:
        """Return the values from each position on, as (run, position in it, channel)."""
        size = 4 * self._channels
        with self._path.open("rb", buffering=0) as file:
            runs = [
                os.pread(file.fileno(), size * length, self._header + size * position)
                for position in positions.tolist()
            ]
        return np.frombuffer(b"".join(runs), np.float32).reshape(len(positions), length, self._channels)


class SplitMaps:
    """Draws the last steps of one split."""

    def __init__(self, split: str, meta: Mapping[str, Any], recent: RecentMaps, fit: Fit) -> None:
        self._meta, self._recent, self._fit = meta, recent, fit
        self._thinned = (slice(None, None, recent.thinning),) * 2
        rows, columns = (meta[name][:: recent.thinning] for name in fit.grid.dimensions)
        self._axes_text = " and ".join(fit.grid.dimensions[::-1])
        if fit.crs and not is_in_degrees(fit.crs):
            rows, columns = (axis * metres_in_unit(fit.crs) / 1000 for axis in (rows, columns))
            self._axes_text += ", in km"
        self._upright = np.ix_(np.argsort(rows), np.argsort(columns))
        self._rows, self._columns = np.sort(rows), np.sort(columns)
        height, width = (np.ptp(axis) * len(axis) / (len(axis) - 1) if len(axis) > 1 else 1 for axis in (rows, columns))
        self._is_wide, shape = width > 3 * height, np.clip(height / width, 0.1, 2)
        self._size = (760, 760 * shape) if self._is_wide else (340, 340 * shape)
        self._period = f"{split}, {meta['times'][recent.steps[0]]} to {meta['times'][recent.steps[-1]]}"

    def channels(self, series: Collection[str]) -> Gallery:
        """Draw each measured channel. Those in `series` are the same in every cell, and are drawn over time."""
        names = self._fit.measured[-MOST_CHANNELS:]
        pictures = [self._over_time(name) if name in series else self._channel(name) for name in names]
        left_out = len(self._fit.measured) - len(names)
        note = (
            f"From {self._period}. Grey has no value. Colours span the percentiles {PERCENT_OFF_SCALE} to "
            f"{100 - PERCENT_OFF_SCALE}." + f" The first {left_out} are not drawn." * bool(left_out)
        )
        return Gallery("The channels", pictures, "full" if self._is_wide else "half", note)

    def labels(self) -> Gallery:
        """Draw how often each cell has a label, for each target."""
        pictures = []
        for target in self._fit.targets[-MOST_CHANNELS:]:
            shares = 100 * self._recent.counts[..., self._fit.channels.index(target)] / len(self._recent.steps)
            shares[self._meta["land"][self._thinned]] = np.nan
            caption = f"How often a cell has a label of {target}."
            pictures.append(self._map(shares, (0, 100), "cividis", "% of steps").picture(caption))
        held_out = (
            "" if self._meta["holdout"] is None else " Red encloses the held-out cells, which train does not see."
        )
        note = f"From {self._period}. Grey is land.{held_out}"
        return Gallery("The labels", pictures, "full" if self._is_wide else "half", note)

    def warnings_of_no_land(self, loaded: Mapping[str, Channel]) -> list[str]:
        """Warn if a channel such as bathymetry fills the cells that another shows to be land."""
        gridded = [name for name, channel in loaded.items() if channel.timing != "points" and not channel.is_series]
        empty = {name: np.mean(self._recent.counts[..., self._fit.channels.index(name)] == 0) for name in gridded}
        coastal = [name for name in gridded if LEAST_LAND <= empty[name] < 1 and name not in self._fit.targets]
        coastal += [name for name in gridded if LEAST_LAND <= empty[name] < 1 and self._meta["holdout"] is None]
        everywhere = [name for name in gridded if empty[name] == 0]
        if self._fit.mask or not coastal or not everywhere:
            return []
        return [
            f"`{everywhere[0]}` has a value in every cell, so no cell counts as land, although `{coastal[0]}` has none "
            f"in {empty[coastal[0]]:.0%} of them. If those are land, set `mask: {coastal[0]}` to keep them out of the "
            "fit, the index and stitched maps."
        ]

    def _channel(self, name: str) -> Picture:
        fit, position = self._fit, self._fit.channels.index(name)
        label, transform = label_of(self._meta, position), fit.transform.get(name)
        if transform == "anomaly":
            values = denormalized(fit, name, self._recent.latest[..., position].astype(np.float64))
            reach = max(map(abs, limits_of(values, PERCENT_OFF_SCALE)))
            return self._map(values, (-reach, reach), "bwr", label).picture(
                f"The anomaly of {name} in {self._meta['times'][-1]}."
            )
        values = denormalized(fit, name, self._recent.means[..., position])
        values = np.log10(values) if transform == "log10" else values
        chart = self._map(values, limits_of(values, PERCENT_OFF_SCALE), "viridis", label, is_log=transform == "log10")
        return chart.picture(f"The mean of {name}, taken after {transform}." if transform else f"The mean of {name}.")

    def _over_time(self, name: str) -> Picture:
        position, times = self._fit.channels.index(name), self._meta["times"][self._recent.steps.start :]
        values = denormalized(self._fit, name, self._recent.series[:, position])
        chart = Chart(self._size, (-1, len(times)), limits_of(values), right=BAR_WIDTH)
        chart.line(range(len(times)), values, COLORS[0])
        chart.x_axis({step: str(times[step]) for step in np.linspace(0, len(times) - 1, 3).astype(int)})
        chart.y_axis(round_ticks(*limits_of(values)))
        chart.legend({label_of(self._meta, position): COLORS[0]})
        return chart.picture(f"{name}, which is the same in every cell.")

    def _map(self, values: NDArray[Any], limits: Limits, colors: str, label: str, *, is_log: bool = False) -> Chart:
        chart = Chart(self._size, (0, values.shape[1]), (0, values.shape[0]), right=BAR_WIDTH)
        chart.raster(values[self._upright], limits, colors, label, is_log=is_log)
        if self._meta["holdout"] is not None:
            columns, rows = _outline_of(self._meta["holdout"][self._thinned][self._upright])
            chart.line(columns, rows, HELD_OUT)
        chart.x_axis(_ticks_along(self._columns), self._axes_text)
        chart.y_axis(_ticks_along(self._rows))
        return chart


def report_content(inputs: Mapping[str, Path], details: object) -> tuple[list[str], list[TextTable | Gallery]]:
    """Return the warnings that only the report gives, and its sections. `inputs` are the stages' folders, by label."""
    fit = read_stored_fit(inputs["fit"] / NORMALIZER_FILE)
    of_blocks = details if isinstance(details, ReportDetails) else None
    splits = [label.removeprefix("cube-") for label in inputs if label.startswith("cube-")]
    metas = {split: read_meta(inputs[f"index-{split}"] / META_FILE) for split in splits}
    cubes = {split: SplitCube(inputs[f"cube-{split}"] / CUBE_FILE, metas[split]) for split in splits}
    mapped = "train" if "train" in splits else splits[0]
    maps = SplitMaps(mapped, metas[mapped], cubes[mapped].recent_maps(), fit)
    in_layout = {channel.name: channel for channel in of_blocks.channels} if of_blocks else {}
    loaded = {name: in_layout[found] for name in fit.measured if (found := find_name(name, in_layout))}
    return maps.warnings_of_no_land(loaded), [
        maps.channels(series=[name for name, channel in loaded.items() if channel.is_series]),
        maps.labels(),
        Gallery(
            f"The {'sources and the ' * bool(of_blocks)}splits in time", [timeline_picture(metas, of_blocks)], "full"
        ),
        splits_table(metas),
        _samples_table(metas[mapped], fit),
        _histograms(cubes, fit),
        normalizer_table(fit),
    ]


def _samples_table(meta: Mapping[str, Any], fit: Fit) -> TextTable:
    shape, unit = sample_shape(meta), Timeline(fit.time_step).unit
    channels = len(fit.channels) - (0 if shape.has_target_history else shape.targets)
    x, y = (
        " x ".join(map(str, sizes)) for sizes in ((shape.rows, shape.columns, shape.window, channels), shape.labels)
    )
    rows = [
        ("x", f"{x}, for rows, columns, window and channel"),
        ("y", f"{y}, for rows, columns{', lead' * bool(shape.leads)} and target"),
        ("targets", ", ".join(fit.targets)),
    ]
    if shape.leads:
        rows.append(
            ("leads", f"{', '.join(map(str, shape.leads))} {unit}{'s' * (shape.leads != (1,))} after the window")
        )
    if meta["holdout"] is not None:
        cells = int(np.count_nonzero(meta["holdout"] & ~meta["land"]))
        rows.append(
            ("held out", f"{counted(cells, 'cell')}, {cells / max(1, (~meta['land']).sum()):.0%} of those off land")
        )
    if shape.wraps:
        rows.append(("seam", "patches cross it"))
    if fit.mask:
        rows.append(("land", f"where {fit.mask} has no value in train"))
    rows += [(name, f"derived as {expression}") for name, expression in fit.derived.items()]
    rows += [(name, f"transformed by {transform}") for name, transform in fit.transform.items()]
    return TextTable("A sample", rows)


def _histograms(cubes: Mapping[str, SplitCube], fit: Fit) -> Gallery:
    values = {split: cube.random_values().astype(np.float64) for split, cube in cubes.items()}
    pictures = []
    for name in fit.measured[-MOST_HISTOGRAMS:]:
        position = fit.channels.index(name)
        label = "anomaly of " * (name in fit.anomalies) + label_of(next(iter(cubes.values())).meta, position)
        physical = {split: denormalized(fit, name, sample[:, position]) for split, sample in values.items()}
        missing = ", ".join(f"{split} {np.isnan(sample).mean():.0%}" for split, sample in physical.items())
        pictures.append(histogram(label, physical, f"Missing: {missing}"))
    note = f"In the source's units, from up to {SAMPLED_VALUES:,} random cells and steps of each split."
    return Gallery("Each channel, by split", pictures, "third", note)


def timeline_picture(metas: Mapping[str, Mapping[str, Any]], details: ReportDetails | None) -> Picture:
    """Draw a bar for each source, if they are known, and for each split. `metas` are the splits' metas."""
    some = next(iter(metas.values()))
    timeline = Timeline(some["time_step"], some["calendar"])
    starts = {split: _step_of(timeline, meta["times"][0]) for split, meta in metas.items()}
    coverage = details.coverage if details else {}
    timings = {channel.source or "source": channel.timing for channel in details.channels} if details else {}
    first, stop = min(starts.values()), max(starts[split] + len(meta["times"]) for split, meta in metas.items())
    # A source may run on for decades beside the splits, so only so much of it is shown.
    reach, ends = (stop - first) // 2 + 1, [step for runs in coverage.values() for run in runs for step in run]
    first, stop = max(first - reach, min([first, *ends])), min(stop + reach, max([stop, *ends]))

    names = [*(source or "source" for source in timings), *metas]
    margin = (stop - first) / 50
    chart = Chart((640, 24 * len(names)), (first - margin, stop + margin), (len(names) - 0.5, -0.5), left=130, right=36)
    chart.y_axis({row: f"{name:.18}" for row, name in enumerate(names)})

    def draw(row: int, runs: Any, color: str, alpha: float = 1) -> None:
        for begin, end in runs:
            if max(begin, first) < min(end, stop):
                chart.box((begin, end), (row - BAR / 2, row + BAR / 2), color, alpha)

    for row, (source, timing) in enumerate(timings.items()):
        if source in coverage:
            draw(row, coverage[source], SOURCE)
        else:
            draw(row, [(first, stop)], SOURCE, alpha=0.2)
            chart.text((first + stop) / 2, row, timing)
    for number, (split, meta) in enumerate(metas.items()):
        row, start, color = len(timings) + number, starts[split], COLORS[number % len(COLORS)]
        draw(row, [(start, start + meta["first_label"])], color, alpha=0.3)
        draw(row, [(start + meta["first_label"], start + len(meta["times"]))], color)
        draw(row, start + np.flatnonzero(np.diff(meta["absent"], prepend=False, append=False)).reshape(-1, 2), "black")
    chart.x_axis(dict(zip(*_ticks(timeline, first, stop), strict=True)))
    of_sources = "A source's bar is where it has records. " * bool(timings)
    return chart.picture(f"{of_sources}A split's pale steps are inputs only, and its black ones are gaps.")


def _step_of(timeline: Timeline, text: str) -> int:
    year, month, day, hour = date_of(text)
    return int(timeline.steps_at(seconds_of(timeline.calendar, year, month, day, hour * HOUR)))


def _ticks(timeline: Timeline, first: int, stop: int) -> tuple[list[int], list[str]]:
    """Return a few steps and their labels: starts of years or, on a shorter line, of months, days or steps."""
    for length in ("year", "month", "day", timeline.step):
        unit = Timeline(length, timeline.calendar)
        low, high = unit.steps_at([timeline.starts(first) - 1, timeline.starts(stop)]).tolist()
        if high - low >= 2 or length == timeline.step:
            break
    every = next((interval for interval in ROUND_INTERVALS if (high - low) / interval <= MOST_TICKS), high - low)
    chosen = np.arange(low + 1, high + 1)
    chosen = chosen[chosen % every == 0]
    return timeline.steps_at(unit.starts(chosen)).tolist(), unit.texts(chosen)


def label_of(meta: Mapping[str, Any], position: int) -> str:
    """Return a channel's name and its unit, short enough for an axis."""
    name, unit = str(meta["channels"][position]), unit_of_channel(meta, position)
    return f"{name:.20} ({unit:.20})" if unit else f"{name:.30}"


def _ticks_along(centres: NDArray[np.float64]) -> dict[float, str]:
    """Return round coordinates by their place among cells with these centres, counted from the lowest one's edge."""
    ticks = round_ticks(centres[0], centres[-1]) if len(centres) > 1 else {centres[0]: f"{centres[0]:g}"}
    return {float(np.interp(value, centres, np.arange(len(centres)))) + 0.5: text for value, text in ticks.items()}


def _outline_of(cells: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return the edges around some cells as (column and row, point), with NaN between one edge and the next."""
    edges = []
    for axis, along in ((0, (1, 0)), (1, (0, 1))):
        starts = np.argwhere(np.diff(cells, axis=axis, prepend=False, append=False))[:, ::-1]
        edges.append(np.stack([starts, starts + along, np.full(starts.shape, np.nan)], axis=1).reshape(-1, 2))
    return np.concatenate(edges).T


def splits_table(metas: Mapping[str, Mapping[str, Any]]) -> TextTable:
    """Return each split's labelled period, patches and shape, from the contents of its `_meta.npz`."""
    rows = []
    for split, meta in metas.items():
        counts, labels = meta["label_counts"], f"{meta['times'][meta['first_label']]} to {meta['times'][-1]}"
        share = f"{counts.mean() / labels_per_sample(meta):.0%}" if len(counts) else ""
        rows.append((split, labels, f"{len(counts):,}", share, " x ".join(map(str, meta["shape"]))))
    return TextTable("Splits", rows, ("split", "labels", "patches", "labelled", "cube"))


def normalizer_table(fit: Fit) -> TextTable:
    """Return each channel's center and scale, and the number of values that they were fitted on."""
    rows = []
    for name in fit.channels:
        scaling = fit.columns.get(name)
        center, scale = (f"{scaling.center:.6g}", f"{scaling.scale:.6g}") if scaling else ("as it is", "")
        rows.append((name, center, scale, f"{fit.counts[name]:,}" if name in fit.counts else ""))
    title = f"The {fit.scaler} fit, on {fit.period[0]} to {fit.period[1]}"
    return TextTable(title, rows, ("channel", "center", "scale", "values"))
