"""Tells whether a path is a solver's runs, which pattern finds those in a folder, and what lies beside them."""

import glob
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from datakiln.core.description.globs import shared_ends
from datakiln.core.errors import DataError
from datakiln.core.keys import key_of
from datakiln.mesh.run_options import DecodeOptions
from datakiln.mesh.runs.finding import INDEX_FORMATS, Run, find_runs, require_simulations_extra, run_at
from datakiln.mesh.runs.reading import source_frames
from datakiln.mesh.solvers.array_files import holds_a_mesh
from datakiln.mesh.solvers.run_files import FrameFiles, format_of, frame_file_names, numbered_frames

# A folder to pack may hold millions of files, so only this much of it is looked at.
FOLDERS_TO_TRY = 12
DEEPEST_RUN = 3
# A folder of runs' folders may also hold a log for each run, and this many other files.
STRAY_FILES = 5
SURFACE_SUFFIXES = (".stl", ".ply")
_WORDS_FOR_A_RUN = ("", "run", "case", "sim", "simulation", "design", "sample", "traj", "trajectory")


class FoundRuns(NamedTuple):
    """The runs at or below a path."""

    runs: list[Run]
    pattern: Path | None
    """The pattern that finds them, or None if the path stands for them as it is."""


def discover_runs(source: Path) -> FoundRuns | None:
    """Find the runs that a file, a folder or a glob stands for. Return None if it is something else."""
    if not source.exists():
        matches = islice(glob.iglob(str(source), recursive=True), FOLDERS_TO_TRY)
        return FoundRuns(find_runs(source), None) if _mostly([is_run(Path(path)) for path in matches]) else None
    if is_run(source) and not _holds_steady_runs(source):
        return FoundRuns(find_runs(source), None)
    if inside := source.is_dir() and _pattern_inside(source, DEEPEST_RUN):
        pattern = Path(glob.escape(os.path.abspath(source)), inside)
        return FoundRuns(find_runs(pattern), pattern)
    return None


def with_placeholders(runs: Sequence[Run], key: str = "") -> Path | None:
    """Return a pattern with a placeholder for what tells these runs apart, if one finds them and no others.

    With a `key`, the first folder or file that differs is that placeholder as a whole.
    """
    paths = [Path(os.path.abspath(run.location)).parts for run in runs]
    if len(runs) < 2 or len(set(map(len, paths))) > 1 or any("{" in part for parts in paths for part in parts):
        return None
    names: dict[tuple[str, ...], str] = {}
    pattern = []
    for spellings in zip(*paths, strict=True):
        if len(set(spellings)) == 1:
            pattern.append(glob.escape(spellings[0]))
            continue
        start, end = shared_ends(spellings)
        start, end = start.rstrip("0123456789.-"), re.sub(r"^[\d.]*\d", "", end)
        values = tuple(name[len(start) : len(name) - len(end)] for name in spellings)
        word = "".join(re.findall(r"[A-Za-z]+", start)[-1:])
        name = "id" if word.lower() in _WORDS_FOR_A_RUN else word
        if (key and not names) or not all(re.fullmatch(r"-?\d+\.?\d*([eE]-?\d+)?", value) for value in values):
            start, end = (
                "",
                Path(f"_{end}").suffix if runs[0].location.is_file() and len(pattern) == len(paths[0]) - 1 else "",
            )
            values, name = tuple(own[: len(own) - len(end)] for own in spellings), key or "run"
        name = names.setdefault(values, f"{name}_{len(names) + 1}" if name in names.values() else name)
        pattern.append(f"{glob.escape(start)}{{{name}}}{glob.escape(end)}")
    with suppress(DataError):
        found = find_runs(Path(*pattern))
        if {os.path.abspath(run.entry) for run in found} == {os.path.abspath(run.entry) for run in runs}:
            return Path(*pattern)
    return None


def patterns_beside(runs: Sequence[Run], suffixes: Sequence[str]) -> list[Path]:
    """Return a pattern for each file of those suffixes that every run has in its own folder. They have placeholders."""
    patterns = []
    for file in sorted(runs[0].path.iterdir()):
        if file.suffix.lower() in suffixes and file != runs[0].entry:
            spelled = str(file)
            for name, value in runs[0].placeholders:
                spelled = _with_placeholder(spelled, [str(run.path) for run in runs], name, value)
            files = (
                {Path(spelled.format_map(dict(run.placeholders))) for run in runs} if "{" not in str(file) else set()
            )
            if len(files) == len(runs) and all(path.is_file() for path in files):
                patterns.append(Path(spelled))
    return patterns


def is_run(path: Path) -> bool:
    """Say whether a file or a folder is one run. A few VTK files among many others do not make a folder one."""
    if not path.exists() or (run := run_at(path)) is None:
        return False
    if run.format == "series":
        return _mostly([format_of(path / name) is not None for name in _entries(path)[0]])
    if run.format == "ensight":  # Other programs use its suffix too.
        with run.entry.open("rb") as file:
            return b"ensight" in file.read(1 << 16).lower()
    return run.format != "arrays" or holds_a_mesh(path)


def _with_placeholder(path: str, folders: Sequence[str], name: str, value: str) -> str:
    """Put a placeholder wherever its value stands in a path, below the folder that all runs share."""
    shared = os.path.commonpath(folders)
    return shared + re.sub(rf"(?<![0-9{{]){re.escape(value)}(?![0-9])", f"{{{name}}}", path[len(shared) :])


def _pattern_inside(folder: Path, depth: int) -> str | None:
    """Return a glob of the runs among a folder's files, or else of those that most of its subfolders hold."""
    files, folders = _entries(folder)
    runs = [name for name in files if format_of(folder / name)]
    indexes = [name for name in runs if format_of(folder / name) in INDEX_FORMATS]
    # Of the files of one design, the volume comes before its boundary, and that before the bare geometry.
    runs.sort(key=lambda name: (name.lower().endswith(SURFACE_SUFFIXES), name.lower().endswith(".vtp")))
    strays = len(runs) + (STRAY_FILES if depth < DEEPEST_RUN else 0)
    for names in (indexes, runs if len(files) - len(runs) <= strays else []):
        if names and is_run(folder / names[0]):
            suffix = Path(names[0]).suffix
            is_one_of_a_kind = (
                _are_of_several_kinds([name for name in names if name.endswith(suffix)]) and depth < DEEPEST_RUN
            )
            return re.sub(r"\d+", "*", glob.escape(names[0])) if is_one_of_a_kind else f"*{suffix}"
    if not depth or len(files) > len(folders) + STRAY_FILES:
        return None
    found = [_place_of_run(folder / name, depth - 1) for name in folders[:FOLDERS_TO_TRY]]
    if not _mostly([place is not None for place in found]):
        return None
    [(commonest, _)] = Counter(place for place in found if place is not None).most_common(1)
    return f"*/{commonest}".rstrip("/")


def _are_of_several_kinds(names: Sequence[str]) -> bool:
    """Say whether files differ in more than the numbers in their names."""
    return len({re.sub(r"\d+", "", name) for name in names}) > 1


def _place_of_run(folder: Path, depth: int) -> str | None:
    """Return a glob of the run in one subfolder: empty if that is the run itself, and None if it holds none."""
    has_index = any(format_of(folder / name) in INDEX_FORMATS for name in _entries(folder)[0])
    if is_run(folder) and not has_index and not _holds_steady_runs(folder) and len(frame_file_names(folder)) != 1:
        return ""
    return _pattern_inside(folder, depth)


def _holds_steady_runs(folder: Path) -> bool:
    """Say whether a folder's VTK files are each a run: they are no series, or have other meshes and no times."""
    if (run := run_at(folder)) is None or run.format != "series":
        return False
    try:
        frames = numbered_frames(folder)
    except DataError:
        return True
    require_simulations_extra([run])
    (first_mesh, first_time), *others = (
        _mesh_and_time(frames[number]) for number in {0, len(frames) // 2, len(frames) - 1}
    )
    return first_time is None and any(mesh != first_mesh for mesh, _ in others)


def _mesh_and_time(frame: FrameFiles) -> tuple[list[str], float | None]:
    """Read one VTK file, and return hashes of its nodes and cells, and the time that it states, if any."""
    [run] = find_runs(frame.parts[0].file)
    [read] = source_frames(run, DecodeOptions())
    return [key_of(nodes=part.points, cells=part.cells.corners) for part in read.parts], read.time


def _entries(folder: Path) -> tuple[list[str], list[str]]:
    """Return the names of a folder's files and of its subfolders, less hidden ones."""
    with os.scandir(folder) as entries:
        listed = sorted((entry.name, entry.is_dir()) for entry in entries if not entry.name.startswith("."))
    return [name for name, is_dir in listed if not is_dir], [name for name, is_dir in listed if is_dir]


def _mostly(answers: list[bool]) -> bool:
    """Say whether at least half of the answers are yes. No answers make a no."""
    return any(answers) and 2 * sum(answers) >= len(answers)
