"""Small charts, written as SVG. A report may hold a hundred, and a Matplotlib figure takes a tenth of a second."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

import numpy as np
from matplotlib import colormaps
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from datakiln.core.description.report import Picture
from datakiln.core.wording import printable

COLORS = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f")
NO_VALUE = "#d9dde1"
TOP, BOTTOM = 18, 38
HISTOGRAM_BINS = 40

Limits = tuple[float, float]


class Chart:
    """A frame of `size` pixels, in which x runs from left to right between its limits, and y from bottom to top."""

    def __init__(self, size: tuple[float, float], x: Limits, y: Limits, *, left: int = 48, right: int = 16) -> None:
        self._width, self._height = size
        self._x, self._y, self._left = x, y, left
        view = f"0 0 {left + self._width + right:.0f} {TOP + self._height + BOTTOM:.0f}"
        style = "font: 12px system-ui, sans-serif; fill: #1d232a"
        self._root = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=view, style=style)

    def line(self, x: ArrayLike, y: ArrayLike, color: str) -> None:
        """Join the points. The line is broken where one is NaN."""
        path, is_joined = [], False
        for across, down in zip(*self._pixels(x, y), strict=True):
            if is_known := bool(np.isfinite(across + down)):
                path.append(f"{'L' if is_joined else 'M'}{across:.1f} {down:.1f}{'' if is_joined else 'h0'}")
            is_joined = is_known
        self._add("path", d="".join(path), fill="none", stroke=color, stroke_width=1.5, stroke_linecap="round")

    def box(self, x: Limits, y: Limits, color: str, opacity: float = 1) -> None:
        """Fill a rectangle, cut at the frame. It is at least a pixel wide, so that one step in thousands is seen."""
        (left, right), (bottom, top) = self._pixels(np.clip(x, *self._x), y)
        size = {"width": max(right - left, 1), "height": abs(bottom - top)}
        self._add("rect", x=left, y=min(top, bottom), fill=color, opacity=opacity, **size)

    def text(self, x: float, y: float, text: str) -> None:
        """Write a text, centred on a point."""
        across, down = self._pixels(x, y)
        self._add("text", text, x=across, y=down + 4, text_anchor="middle")

    def raster(self, values: NDArray[Any], limits: Limits, colors: str, label: str, *, is_log: bool = False) -> None:
        """Fill the frame with (rows from the bottom, columns), and put a colour bar in the right margin."""
        shares = (values - limits[0]) / (limits[1] - limits[0])
        self._image(shares, colors, x=self._left, width=self._width)
        bar = self._left + self._width + 8
        self._image(np.linspace(0, 1, 64)[:, None], colors, x=bar, width=12)
        for value in round_values(*limits):
            down = TOP + 4 + self._height * (limits[1] - value) / (limits[1] - limits[0])
            self._add("text", f"{10**value:.3g}" if is_log else f"{value:.6g}", x=bar + 16, y=down)
        self.legend({label: "#1d232a"})

    def legend(self, colors: Mapping[str, str]) -> None:
        """Write some names above the frame, each in its colour."""
        line = self._add("text", x=self._left, y=TOP - 6)
        for name, color in colors.items():
            ElementTree.SubElement(line, "tspan", fill=color).text = printable(name) + "\N{EN SPACE}"

    def x_axis(self, ticks: Mapping[float, str], label: str = "") -> None:
        """Mark places below the frame."""
        for across, text in zip(self._pixels(list(ticks), 0)[0], ticks.values(), strict=True):
            self._add("path", d=f"M{across:.1f} {TOP + self._height:.1f}v4", stroke="#525c66")
            self._add("text", text, x=across, y=TOP + self._height + 17, text_anchor="middle")
        self._add("text", label, x=self._left + self._width / 2, y=TOP + self._height + 33, text_anchor="middle")

    def y_axis(self, ticks: Mapping[float, str]) -> None:
        """Mark places left of the frame."""
        for down, text in zip(self._pixels(0, list(ticks))[1], ticks.values(), strict=True):
            self._add("path", d=f"M{self._left} {down:.1f}h-4", stroke="#525c66")
            self._add("text", text, x=self._left - 7, y=down + 4, text_anchor="end")

    def picture(self, caption: str) -> Picture:
        """Draw the frame, and return the finished chart."""
        self._add("rect", x=self._left, y=TOP, width=self._width, height=self._height, fill="none", stroke="#525c66")
        return Picture(caption, ElementTree.tostring(self._root), "svg+xml")

    def _pixels(self, x: ArrayLike, y: ArrayLike) -> tuple[Any, Any]:
        across = (np.asarray(x, float) - self._x[0]) / (self._x[1] - self._x[0])
        up = (np.asarray(y, float) - self._y[0]) / (self._y[1] - self._y[0])
        return self._left + self._width * across, TOP + self._height * (1 - up)

    def _image(self, shares: NDArray[Any], colors: str, *, x: float, width: float) -> None:
        pixels, png = colormaps[colors].with_extremes(bad=NO_VALUE)(shares[::-1], bytes=True), io.BytesIO()
        Image.fromarray(pixels[..., :3]).save(png, "png", compress_level=1)
        href = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
        stretched = {"preserveAspectRatio": "none", "style": "image-rendering: pixelated"}
        self._add("image", href=href, y=TOP, height=self._height, x=x, width=width, **stretched)

    def _add(self, tag: str, /, text: str = "", **attributes: object) -> ElementTree.Element:
        spelled = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        element = ElementTree.SubElement(self._root, tag, spelled)
        element.text = printable(text)
        return element


def round_values(low: float, high: float) -> list[float]:
    """Return a few round numbers between two limits."""
    return [
        float(value) + 0 for value in MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high) if low <= value <= high
    ]


def round_ticks(low: float, high: float) -> dict[float, str]:
    """Return those numbers, each with its text."""
    return {value: f"{value:.6g}" for value in round_values(low, high)}


def limits_of(values: NDArray[Any], percent_left_out: float = 0) -> Limits:
    """Return the range of the finite values, without a share of them at each end. It is never empty."""
    finite = values[np.isfinite(values)]
    for percent in (
        percent_left_out,
        0,
    ):  # Where nearly all values are equal, as with rain, the others are what matters.
        low, high = np.percentile(finite, [percent, 100 - percent]).tolist() if finite.size else (0, 1)
        if high - low > 1e-6 * abs(low):
            return low, high
    margin = max(abs(low) / 100, 0.5)
    return low - margin, high + margin


def histogram(label: str, samples: Mapping[str, Sequence[float] | NDArray[Any]], caption: str) -> Picture:
    """Draw the distribution of each sample's finite values, by the sample's name."""
    observed = {name: np.compress(np.isfinite(values), values).astype(float) for name, values in samples.items()}
    low, high = limits_of(np.concatenate(list(observed.values())), 0.1)
    edges = np.linspace(low, high, HISTOGRAM_BINS + 1)
    shares = [np.histogram(values.clip(low, high), edges)[0] / max(len(values), 1) for values in observed.values()]
    chart = Chart((260, 130), (low, high), (0, 1.05 * np.max(shares) or 1), left=20, right=20)
    colors = {f"{name:.12}": COLORS[number % len(COLORS)] for number, name in enumerate(observed)}
    for number, heights in enumerate(shares):
        chart.line(edges.repeat(2), np.pad(heights.repeat(2), 1), COLORS[number % len(COLORS)])
    chart.legend(colors)
    chart.x_axis(round_ticks(low, high), f"{label:.44}")
    return chart.picture(caption)
