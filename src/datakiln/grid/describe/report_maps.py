"""The report's maps: one of each channel, and one of where each target has labels."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.description.charts import COLORS, Chart, Limits, limits_of, round_ticks
from datakiln.core.description.report import Gallery, Picture
from datakiln.grid.channel import Channel
from datakiln.grid.describe.report_cubes import RecentMaps
from datakiln.grid.normalizer import Fit, denormalized
from datakiln.grid.projection import is_in_degrees, metres_in_unit
from datakiln.grid.read.split_files import unit_of_channel

MOST_CHANNELS = 48
PERCENT_OFF_SCALE = 1
"""At each end of a colour scale, so that an outlier does not flatten a map."""
BAR_WIDTH = 80
HELD_OUT = "#d62728"
# A channel that never has a value in this share of the cells most likely shows where the land is.
LEAST_LAND = 0.05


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
