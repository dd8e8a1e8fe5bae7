"""`report.html`: one page, with its pictures inside it."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Literal

import jinja2

from datakiln.core.description import REPORT, TextTable


@dataclass(frozen=True)
class Picture:
    """An encoded image and its caption."""

    caption: str
    content: bytes
    format: Literal["png", "jpeg", "svg+xml"] = "png"


@dataclass(frozen=True)
class Gallery:
    """Pictures side by side, which wrap on a narrow screen. Several small ones read better there than one wide one."""

    title: str
    pictures: Sequence[Picture]
    size: Literal["full", "half", "third", "thumbnail"] = "half"
    note: str = ""


def write_report(folder: Path, dataset: str, warnings: Sequence[str], sections: Sequence[TextTable | Gallery]) -> None:
    """Write the page: the warnings, then each section. All text is escaped."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.tests["table"] = lambda section: isinstance(section, TextTable)
    template = environment.from_string(files(__package__).joinpath("report.html.j2").read_text(encoding="utf-8"))
    page = template.render(dataset=dataset, warnings=warnings, sections=sections)
    (folder / REPORT).write_text(page, encoding="utf-8", errors="backslashreplace")
