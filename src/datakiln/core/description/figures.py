"""Matplotlib's figures as pictures of a report, for what `charts` cannot draw."""

import io

import matplotlib
from matplotlib.figure import Figure

from datakiln.core.description.report import Picture

DOTS_PER_INCH = 130

# Users' names go into titles and labels, where `$` must not start a formula.
matplotlib.rcParams.update({"text.parse_math": False, "font.size": 10, "axes.titlesize": 10})


def new_figure(width: float, height: float) -> Figure:
    """Return an empty figure of that many inches. The page is about 8 inches wide."""
    return Figure(figsize=(width, height), dpi=DOTS_PER_INCH, layout="constrained")


def picture_of(figure: Figure, caption: str) -> Picture:
    """Render a figure as a PNG whose bytes do not name Matplotlib's version."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", metadata={"Software": None}, pil_kwargs={"compress_level": 2})
    return Picture(caption, buffer.getvalue())
