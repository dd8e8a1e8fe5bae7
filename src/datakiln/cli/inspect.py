"""`datakiln inspect`, which describes a source or a result."""

import json
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import rich.box
import rich.console
import rich.table

from datakiln.cli.arguments import Arguments
from datakiln.core.description import TextTable
from datakiln.core.errors import DataError
from datakiln.core.locations import STORE
from datakiln.core.manifest import NoManifestError, read_manifest
from datakiln.core.wording import printable, size_text
from datakiln.pipeline.kinds import KINDS, inspector, unknown_source

MOST_DOWNLOADED_BYTES = 500e6
PIPED_WIDTH = 400
"""Columns for a file or a pipe, in which a name that is folded onto two lines could not be searched for."""


def show_description(address: str, options: Mapping[str, Any]) -> None:
    """Print what the first kind that knows a source or a result says about it."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = Arguments([address], Path(scratch), options, MOST_DOWNLOADED_BYTES).paths
        tables = [table for path in paths for table in _describe_result(path) or _describe_source(path)]
    width = None if sys.stdout.isatty() else PIPED_WIDTH
    console = rich.console.Console(markup=False, emoji=False, highlight=False, width=width)
    for table in tables:
        shown = rich.table.Table(box=rich.box.SIMPLE_HEAD if table.columns else None, show_edge=False, pad_edge=False)
        shown.show_header = bool(table.columns)
        for column in table.columns or [""] * max(map(len, table.rows), default=0):
            shown.add_column(printable(column), overflow="fold")
        for row in table.rows:
            shown.add_row(*map(printable, row))
        console.print(printable(table.title), style="bold")
        console.print(shown, "")


def _describe_source(path: Path) -> Sequence[TextTable]:
    if (path / STORE).is_dir():
        raise DataError(f"{path} holds the results of all datasets.\nName the folder of one: {path / '<name>'}.")
    for kind in KINDS:
        if (tables := inspector(kind).describe(path)) is not None:
            return tables
    raise unknown_source(path)


def _describe_result(folder: Path) -> Sequence[TextTable]:
    """Return the tables for a result folder, and none for any other path."""
    try:
        manifest = read_manifest(folder)
    except NoManifestError:
        return []
    if manifest.kind not in KINDS:
        raise DataError(f"{folder} holds a dataset of the unknown kind {manifest.kind!r}.\nUpgrade datakiln.")
    warnings = [TextTable("Warnings", [(warning,) for warning in manifest.warnings])] if manifest.warnings else []
    return [
        *warnings,
        *inspector(manifest.kind).describe_result(folder),
        TextTable("Files", [(name, size_text(file.size)) for name, file in manifest.files.items()]),
        TextTable(f"Settings of {manifest.dataset}", list(_setting_rows(manifest.settings))),
    ]


def _setting_rows(settings: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted name and the value of each setting that is not empty."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _setting_rows(value, f"{prefix}{key}.")
        elif value not in (None, []):
            yield prefix + key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
