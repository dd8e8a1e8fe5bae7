"""The report's maps: one of each channel, and one of where each target has labels."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from matplotlib.ticker import LogFormatter
from numpy.typing import NDArray

from datakiln.core.description.report import Gallery, Picture, new_figure, picture_of
from datakiln.grid.channel import Channel
from datakiln.grid.describe.report_cubes import RecentMaps
from datakiln.grid.normalizer import Fit, denormalized
from datakiln.grid.read.split_files import unit_of_channel

MOST_CHANNELS = 48
NO_VALUE = "#d9dde1"
HELD_OUT = "#d62728"
# A channel that never has a value in this share of the cells most likely shows where the land is.
LEAST_LAND = 0.05


class SplitMaps:
    """Draws the last steps of one split."""

    def __init__(self, split: str, meta: Mapping[str, Any], recent: RecentMaps, fit: Fit) -> None:
        self._meta, self._recent, self._fit = meta, recent, fit
        self._thinned = (slice(None, None, recent.thinning),) * 2
        self._is_wide = len(meta["longitude"]) > 3 * len(meta["latitude"])
        self._period = f"{split}, {meta['times'][recent.steps[0]]} to {meta['times'][recent.steps[-1]]}"

    def channels(self, series: Collection[str]) -> Gallery:
        """Draw each measured channel. Those in `series` are the same in every cell, and are drawn over time."""
        names = self._fit.measured[-MOST_CHANNELS:]
        pictures = [self._over_time(name) if name in series else self._channel(name) for name in names]
        left_out = len(self._fit.measured) - len(names)
        note = f"From {self._period}. Grey has no value." + f" The first {left_out} are not drawn." * bool(left_out)
        return Gallery("The channels", pictures, "full" if self._is_wide else "half", note)

    def labels(self) -> Gallery:
        pictures = []
        for target in self._fit.targets[-MOST_CHANNELS:]:
            shares = 100 * self._recent.counts[..., self._fit.channels.index(target)] / len(self._recent.steps)
            shares[self._meta["land"][self._thinned]] = np.nan
            caption = f"How often a cell has a label of {target}."
            pictures.append(self._map(shares, "% of steps", caption, cmap="cividis", vmin=0, vmax=100))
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
            reach = float(np.nanmax(np.abs(values), initial=0)) or 1
            caption = f"The anomaly of {name} in {self._meta['times'][-1]}."
            return self._map(values, label, caption, cmap="bwr", vmin=-reach, vmax=reach)
        values = denormalized(fit, name, self._recent.means[..., position])
        caption = f"The mean of {name}, taken after {transform}." if transform else f"The mean of {name}."
        is_logarithmic = transform == "log10" and np.isfinite(values).any()
        return self._map(values, label, caption, norm="log" if is_logarithmic else None)

    def _over_time(self, name: str) -> Picture:
        position, times = self._fit.channels.index(name), self._meta["times"][self._recent.steps.start :]
        figure = new_figure(*self._figure_size)
        axes = figure.add_subplot(ylabel=label_of(self._meta, position))
        axes.plot(denormalized(self._fit, name, self._recent.series[:, position]), marker=".")
        ticks = np.unique(np.linspace(0, len(times) - 1, 3).astype(int))
        axes.set_xticks(ticks, times[ticks])
        return picture_of(figure, f"{name}, which is the same in every cell.")

    @property
    def _figure_size(self) -> tuple[float, float]:
        return (7.5, 1.9) if self._is_wide else (5, 3)

    def _map(self, values: NDArray[Any], label: str, caption: str, **style: Any) -> Picture:
        meta, thinning = self._meta, self._recent.thinning
        figure = new_figure(*self._figure_size)
        axes = figure.add_subplot(facecolor=NO_VALUE, xlabel="longitude", ylabel="latitude")
        longitude, latitude = meta["longitude"][::thinning], meta["latitude"][::thinning]
        mesh = axes.pcolormesh(longitude, latitude, values, shading="nearest", **style)
        bar = figure.colorbar(mesh, label=label, aspect=12, pad=0.02)
        if style.get("norm") == "log":  # Its usual labels are formulas, which a report does not typeset.
            bar.ax.yaxis.set_major_formatter("{x:g}")
            bar.ax.yaxis.set_minor_formatter(LogFormatter())
        if meta["holdout"] is not None:
            outline = _outline_of(meta["holdout"][self._thinned], np.asarray(mesh.get_coordinates()))
            axes.plot(*outline.T, color=HELD_OUT, linewidth=1.5, scalex=False, scaley=False)
        return picture_of(figure, caption)


def label_of(meta: Mapping[str, Any], position: int) -> str:
    """Return a channel's name and its unit, short enough for an axis."""
    name, unit = str(meta["channels"][position]), unit_of_channel(meta, position)
    return f"{name:.20} ({unit:.20})" if unit else f"{name:.30}"


def _outline_of(cells: NDArray[np.bool_], corners: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the edges around some cells as (point, 2), with NaN between one edge and the next.

    `corners` is (latitude + 1, longitude + 1, 2), and holds the longitude and the latitude of each cell's corners.
    """
    edges = []
    for axis, along in ((0, (0, 1)), (1, (1, 0))):
        rows, columns = np.nonzero(np.diff(cells, axis=axis, prepend=False, append=False))
        starts, ends = corners[rows, columns], corners[rows + along[0], columns + along[1]]
        edges.append(np.stack([starts, ends, np.full(starts.shape, np.nan)], axis=1).reshape(-1, 2))
    return np.concatenate(edges)
