"""Tells whether a path is a solver's runs, and which glob finds those in a folder."""

import glob
import os
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from datakiln.core.errors import DataError
from datakiln.mesh.run_options import DecodeOptions
from datakiln.mesh.runs.finding import INDEX_FORMATS, Run, find_runs, require_vtk, run_at
from datakiln.mesh.runs.reading import source_frames
from datakiln.mesh.solvers.array_files import holds_a_mesh
from datakiln.mesh.solvers.run_files import VTK_SUFFIXES, FrameFiles, format_of, numbered_frames

# A folder to pack may hold millions of files, so only this much of it is looked at.
FOLDERS_TO_TRY = 12
DEEPEST_RUN = 3
# A folder of runs' folders may also hold a log for each run, and this many other files.
STRAY_FILES = 5


class FoundRuns(NamedTuple):
    """The runs at or below a path."""

    runs: list[Run]
    pattern: str | None
    """The glob that finds them inside the folder, or None if the path stands for them as it is."""


def discover_runs(source: Path) -> FoundRuns | None:
    """Find the runs that a file, a folder or a glob stands for. Return None if it is something else."""
    if not source.exists():
        matches = islice(glob.iglob(str(source), recursive=True), FOLDERS_TO_TRY)
        return FoundRuns(find_runs(source), None) if _mostly([is_run(Path(each)) for each in matches]) else None
    if is_run(source) and not _holds_steady_runs(source):
        return FoundRuns(find_runs(source), None)
    if pattern := source.is_dir() and _pattern_inside(source, DEEPEST_RUN):
        return FoundRuns(find_runs(Path(glob.escape(str(source))) / pattern), pattern)
    return None


def is_run(path: Path) -> bool:
    """Say whether a file or a folder is one run. A few VTK files among many others do not make a folder one."""
    if not path.exists() or (run := run_at(path, "", "")) is None:
        return False
    if run.format == "series":
        return _mostly([name.lower().endswith(VTK_SUFFIXES) for name in _entries(path)[0]])
    if run.format == "ensight":  # Other programs use its suffix too.
        with run.entry.open("rb") as file:
            return b"ensight" in file.read(1 << 16).lower()
    return run.format != "arrays" or holds_a_mesh(path)


def _pattern_inside(folder: Path, depth: int) -> str | None:
    """Return a glob of the runs among a folder's files, or else of those that most of its subfolders hold."""
    files, folders = _entries(folder)
    runs = [name for name in files if format_of(Path(name))]
    indexes = [name for name in runs if format_of(Path(name)) in INDEX_FORMATS]
    for names in (indexes, runs if 2 * len(runs) >= len(files) else []):
        if names and is_run(folder / names[0]):
            return f"*{Path(names[0]).suffix}"
    if not depth or len(files) > len(folders) + STRAY_FILES:
        return None
    found = [_place_of_run(folder / name, depth - 1) for name in folders[:FOLDERS_TO_TRY]]
    if not _mostly([each is not None for each in found]):
        return None
    [(commonest, _)] = Counter(each for each in found if each is not None).most_common(1)
    return f"*/{commonest}".rstrip("/")


def _place_of_run(folder: Path, depth: int) -> str | None:
    """Return a glob of the run in one subfolder: empty if that is the run itself, and None if it holds none."""
    if is_run(folder) and not any(format_of(Path(name)) in INDEX_FORMATS for name in _entries(folder)[0]):
        return ""
    return _pattern_inside(folder, depth)


def _holds_steady_runs(folder: Path) -> bool:
    """Say whether a folder's VTK files are each a run: they are no series, or have other meshes and no times."""
    if (run := run_at(folder, "", "")) is None or run.format != "series":
        return False
    try:
        frames = numbered_frames(folder)
    except DataError:
        return True
    require_vtk([run])
    (first_nodes, first_time), (last_nodes, _) = _nodes_and_time(frames[0]), _nodes_and_time(frames[-1])
    return first_nodes != last_nodes and first_time is None


def _nodes_and_time(frame: FrameFiles) -> tuple[int, float | None]:
    """Read one VTK file, and return its number of nodes and the time that it states, if any."""
    [run] = find_runs(frame.parts[0][1])
    [read] = source_frames(run, DecodeOptions())
    return sum(len(block.points) for block in read.blocks), read.time


def _entries(folder: Path) -> tuple[list[str], list[str]]:
    """Return the names of a folder's files and of its subfolders, less hidden ones."""
    with os.scandir(folder) as entries:
        listed = sorted((each.name, each.is_dir()) for each in entries if not each.name.startswith("."))
    return [name for name, is_dir in listed if not is_dir], [name for name, is_dir in listed if is_dir]


def _mostly(answers: list[bool]) -> bool:
    """Say whether at least half of the answers are yes. No answers make a no."""
    return any(answers) and 2 * sum(answers) >= len(answers)
