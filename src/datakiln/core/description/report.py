"""`report.html`: one page, with its pictures inside it."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Literal

import jinja2
import matplotlib
from matplotlib.figure import Figure

from datakiln.core.description import REPORT, TextTable

DOTS_PER_INCH = 130

# Users' names go into titles and labels, where `$` must not start a formula.
matplotlib.rcParams.update({"text.parse_math": False, "font.size": 10, "axes.titlesize": 10})


@dataclass(frozen=True)
class Picture:
    """An encoded image and its caption."""

    caption: str
    content: bytes
    format: Literal["png", "jpeg"] = "png"


@dataclass(frozen=True)
class Gallery:
    """Pictures side by side, which wrap on a narrow screen. Several small ones read better there than one wide one."""

    title: str
    pictures: Sequence[Picture]
    size: Literal["full", "half", "third", "thumbnail"] = "half"
    note: str = ""


def new_figure(width: float, height: float) -> Figure:
    """Return an empty figure of that many inches. The page is about 8 inches wide."""
    return Figure(figsize=(width, height), dpi=DOTS_PER_INCH, layout="constrained")


def picture_of(figure: Figure, caption: str) -> Picture:
    """Render a figure as a PNG whose bytes do not name Matplotlib's version."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", bbox_inches="tight", pad_inches=0.04, metadata={"Software": None})
    return Picture(caption, buffer.getvalue())


def write_report(folder: Path, dataset: str, warnings: Sequence[str], sections: Sequence[TextTable | Gallery]) -> None:
    """Write the page: the warnings, then each section. All text is escaped."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.tests["table"] = lambda section: isinstance(section, TextTable)
    template = environment.from_string(files(__package__).joinpath("report.html.j2").read_text(encoding="utf-8"))
    page = template.render(dataset=dataset, warnings=warnings, sections=sections)
    (folder / REPORT).write_text(page, encoding="utf-8", errors="backslashreplace")
