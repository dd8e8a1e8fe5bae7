"""Finds EnSight text files that were cut short, which VTK reads without a word and fills up with zeros."""

import re
from pathlib import Path

from datakiln.core.errors import DataError
from datakiln.mesh.solvers.run_files import ensight_file_sets

_WHOLE_ENDING = re.compile(rb"(\n|[eE][-+]\d{2,3}) *$")


def check_variable_files(case: Path) -> None:
    """Refuse a variable's file that ends within a number, or has fewer lines than another step's on the same mesh."""
    file_sets = list(ensight_file_sets(case))
    meshes = next((files for key, files in file_sets if key == "model"), None)
    if not meshes:
        return  # VTK names the file that is missing.
    with meshes[0].open("rb") as geometry:
        if b"binary" in geometry.read(80).lower():
            return  # VTK notices a binary file that is too short.
    for files in (files for key, files in file_sets if re.search(r"per (node|element)", key)):
        lines = {}
        for file in files:
            text = file.read_bytes()
            lines[file] = text.rstrip().count(b"\n") if _WHOLE_ENDING.search(text[-40:]) else 0
        expected = max(lines.values()) if len(meshes) == 1 else 1
        if short := next((file for file in files if lines[file] < max(expected, 1)), None):
            raise DataError(f"{short} is cut short.\nWrite or copy it again, or leave the run out.")
