"""`datakiln inspect`."""

import json
from collections.abc import Sequence
from pathlib import Path

import rich.box
import rich.console
import rich.table

from datakiln.core.description import Table
from datakiln.core.errors import DataError
from datakiln.core.manifest import NoManifestError, read_manifest
from datakiln.core.wording import size_text
from datakiln.pipeline.kinds import KINDS, surveyor, unknown_source
from datakiln.pipeline.store.entries import STORE


def show_description(path: Path) -> None:
    console = rich.console.Console(markup=False, emoji=False, highlight=False)
    for table in _describe_result(path) or _describe_source(path):
        shown = rich.table.Table(box=rich.box.SIMPLE_HEAD if table.columns else None, show_edge=False, pad_edge=False)
        shown.show_header = bool(table.columns)
        for column in table.columns or [""] * max(map(len, table.rows), default=0):
            shown.add_column(column, overflow="fold")
        for row in table.rows:
            shown.add_row(*row)
        console.print(table.title, style="bold")
        console.print(shown, "")


def _describe_source(path: Path) -> Sequence[Table]:
    if (path / STORE).is_dir():
        raise DataError(f"{path} holds the results of all datasets.\nName the folder of one: {path / '<name>'}.")
    for kind in KINDS:
        if (tables := surveyor(kind).describe(path)) is not None:
            return tables
    raise unknown_source(path)


def _describe_result(folder: Path) -> Sequence[Table]:
    """Nothing, for a path that is not a result folder."""
    try:
        manifest = read_manifest(folder)
    except NoManifestError:
        return []
    settings = [
        (key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for key, value in manifest.settings.items()
    ]
    warnings = [Table("Warnings", [(warning,) for warning in manifest.warnings])] if manifest.warnings else []
    return [
        *warnings,
        Table(f"Settings of {manifest.dataset}", settings),
        Table("Files", [(name, size_text(file.size)) for name, file in manifest.files.items()]),
        *surveyor(manifest.kind).describe_result(folder),
    ]
