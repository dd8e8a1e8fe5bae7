"""Finds the runs that the setting `source` stands for, and names them."""

import glob
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path

from datakiln.core.errors import DataError, prefixed, warn
from datakiln.core.sources import FileState, Source, find_sources, missing_source
from datakiln.mesh.run_options import RunLabel
from datakiln.mesh.runs.placeholders import as_expression, as_glob, placeholders_in
from datakiln.mesh.solvers.run_files import WHAT_A_RUN_IS, RunFormat, files_behind, format_of, frame_file_names
from datakiln.mesh.wording import first_few

INDEX_FORMATS = ("pvd", "xdmf", "vtkhdf", "ensight", "openfoam")
"""The formats in which one file stands for a whole run, whatever VTK files lie beside it."""
RESULT_FORMATS = ("exodus", "cgns", "fluent", "fluent_cff")
"""The formats in which one file is a whole run, but which may also hold just the mesh that a solver was given."""


@dataclass(frozen=True)
class Run(Source):
    """One simulation, which becomes one trajectory. `path` is the folder that its files are named from."""

    location: Path
    """The file or folder that `source` matched."""
    entry: Path
    """The file to open, or the folder of numbered files."""
    format: RunFormat
    design: str
    """What decides its split. Unlike `name`, it does not grow when another run of the same name is listed."""
    matched: str
    """The part of its path from the first folder that has a wildcard or a placeholder in `source`."""
    placeholders: tuple[tuple[str, str], ...] = ()
    """What each `{name}` in `source` stands for."""
    geometry: "Run | None" = None
    """The surface that `distance` is measured to, if that is a file."""

    def states(self) -> Iterator[FileState]:
        """Yield the state of every file that holds a part of the run, named relative to `path`."""
        with prefixed(f"run {self.name}"):
            files = (file for run in (self, self.geometry) if run for file in files_behind(run.entry, run.format))
            for file in sorted(set(map(str, files))):
                yield FileState.of(os.path.relpath(file, self.path), os.stat(file))

    @property
    def label(self) -> RunLabel:
        """What its row in a table of parameters is found by."""
        return RunLabel(self.name, self.placeholders, Path(self.matched).parts)

    def matches(self, pattern: str) -> bool:
        """Say whether a glob fits the run's name, its path as `source` spells it, or a folder or the file in either."""
        pattern = str(Path(pattern).expanduser())
        paths = (Path(self.name), Path(self.matched), self.location)
        places = [str(place) for path in paths for place in (path, *path.parents[:-1])]
        return any(place == pattern or fnmatchcase(place, pattern) for place in places)


def find_runs(source: Path | Sequence[Path]) -> list[Run]:
    """Return the runs in the order of their names. A run that is matched twice counts once."""
    runs: dict[str, Run] = {}
    for pattern in [source] if isinstance(source, Path) else source:
        for run in _runs_matching(pattern):
            runs.setdefault(os.path.abspath(run.entry), run)
    return sorted(_with_distinct_names(list(runs.values())), key=lambda run: run.name)


def run_at(location: Path, name: str = "", design: str = "") -> Run | None:
    """Return the run that a file or a folder is, or None if it is no run. No mesh is read."""
    entry = entry_of_folder(location) if location.is_dir() else location
    if entry is None or (run_format := "series" if entry.is_dir() else format_of(entry)) is None:
        return None
    return Run(location if location.is_dir() else location.parent, name, location, entry, run_format, design, name)


def entry_of_folder(folder: Path) -> Path | None:
    """Return what to open if a folder is one run: its one file such as a .pvd, or itself if it holds frames."""
    if (folder / "system" / "controlDict").is_file():
        return folder / "system" / "controlDict"
    formats = {path: format_of(path) for path in folder.iterdir() if not path.name.startswith(".")}
    files = [path for path in formats if formats[path] in INDEX_FORMATS]
    if not files and frame_file_names(folder):
        return folder
    files = files or [path for path in formats if formats[path] in RESULT_FORMATS]
    return files[0] if len(files) == 1 else None


def require_simulations_extra(runs: Sequence[Run], *, measures_cells: bool = False) -> bool:
    """Say whether the runs need VTK, and refuse them if it is not installed. Plain arrays need it only to measure."""
    run = next((run for run in runs if measures_cells or run.format != "arrays"), None)
    if run and not (find_spec("vtkmodules") and find_spec("lxml")):
        raise DataError(
            f"reading {run.location} needs the extra `simulations`.\n"
            "In datakiln's folder, run: pip install '.[simulations]'"
        )
    return run is not None


def _runs_matching(pattern: Path) -> list[Run]:
    """Return the runs of one path or pattern, named by their placeholders, or else by their paths below its start."""
    if pattern.exists():
        place = Path(os.path.abspath(pattern))
        if run := run_at(pattern, place.name, f"{place.parent.name}/{place.name}"):
            return [run]
        raise _no_run(pattern)
    names, expression = placeholders_in(pattern), as_expression(pattern)
    matches = [(found, expression.fullmatch(str(found.path))) for found in find_sources(as_glob(pattern))]
    matches = [(found, match) for found, match in matches if match or not names]
    if not matches:
        raise missing_source(
            f"the source {pattern} matches no file: a placeholder must be the same wherever it stands."
        )
    runs, others = [], []
    for found, match in matches:
        if (run := run_at(found.path, found.name, found.name)) is None:
            others.append(found)
        elif match and names:
            values = {name: match[name] for name in names}
            # The design is the same in another dataset whose path has the placeholders in another order.
            design = "/".join(values[name] for name in sorted(values))
            name = found.name if glob.has_magic(str(pattern)) else "/".join(values.values())
            runs.append(replace(run, name=name, design=design, placeholders=tuple(values.items())))
        else:
            runs.append(run)
    if not runs:
        raise _no_run(others[0].path)
    if others:
        listed = first_few([found.name for found in others], 5)
        warn(f"`source` also matches what is not one run, and so is left out: {listed}.")
    return runs


def _no_run(path: Path) -> DataError:
    """Return the error for a source that exists, but is neither TFRecords nor a run."""
    if not path.is_dir():
        return DataError(f"{path} is in no format that `kind: mesh` reads.\n{WHAT_A_RUN_IS}")
    return missing_source(
        f"{path} holds neither meta.json with TFRecords, nor exactly one run. {WHAT_A_RUN_IS} "
        f"Name several with a pattern, such as '{path}/{{run}}/case.pvd'; `datakiln init` finds one that fits."
    )


def _with_distinct_names(runs: list[Run]) -> list[Run]:
    """Put folders before the names that several entries of a list give to different runs, until all differ."""
    while repeated := {name for name, count in Counter(run.name for run in runs).items() if count > 1}:
        runs = [_with_longer_name(run) if run.name in repeated else run for run in runs]
    return runs


def _with_longer_name(run: Run) -> Run:
    """Name a run by one more of the folders above it."""
    parts = Path(os.path.abspath(run.location)).parts
    return replace(run, name=Path(*parts[-len(Path(run.name).parts) - 1 :]).as_posix())
