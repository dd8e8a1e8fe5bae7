"""Finds the runs that the setting `source` stands for, and names them."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path

from datakiln.core.errors import DataError, prefixed, warn
from datakiln.core.sources import FileState, Source, missing_source
from datakiln.mesh.solvers.run_files import FORMATS, VTK_SUFFIXES, RunFormat, files_behind, format_of
from datakiln.mesh.wording import first_few

INDEX_FORMATS = ("pvd", "xdmf", "vtkhdf", "ensight", "openfoam")
"""The formats in which one file stands for a whole run, and which hold nothing but simulations."""

_ESCAPED = re.compile(r"\[[*?[]\]")  # As `glob.escape` writes a wildcard that is meant literally.
_WHAT_A_RUN_IS = "A run is a .pvd, .xdmf, .vtkhdf, .case, .foam, .npz, .h5 or VTK file, or a folder of VTK files."


@dataclass(frozen=True)
class Run(Source):
    """One simulation, which becomes one trajectory. `path` is the folder that its files are named from."""

    location: Path
    """The file or folder that `source` matched."""
    entry: Path
    """The file to open, or the folder of numbered VTK files."""
    format: RunFormat
    lasting_name: str
    """What decides its split. Unlike `name`, it does not grow when another run of the same name is listed."""

    @property
    def needs_vtk(self) -> bool:
        return self.format != "arrays"

    def states(self) -> Iterator[FileState]:
        """Yield the state of every file that holds a part of the run, named relative to `path`."""
        with prefixed(f"run {self.name}"):
            for file in sorted(set(map(str, files_behind(self.entry, self.format)))):
                yield FileState.of(os.path.relpath(file, self.path), os.stat(file))


def find_runs(source: Path | Sequence[Path]) -> list[Run]:
    """Return the runs in the order of their names. A run that is matched twice counts once."""
    runs: dict[str, Run] = {}
    for pattern in [source] if isinstance(source, Path) else source:
        for run in _runs_matching(pattern):
            runs.setdefault(os.path.abspath(run.entry), run)
    return sorted(_with_distinct_names(list(runs.values())), key=lambda run: run.name)


def run_at(location: Path, name: str, lasting_name: str) -> Run | None:
    """Return the run that a file or a folder is, judging by names alone, or None if it is no run."""
    entry = entry_of_folder(location) if location.is_dir() else location
    if entry is None or (run_format := "series" if entry.is_dir() else format_of(entry)) is None:
        return None
    return Run(location if location.is_dir() else location.parent, name, location, entry, run_format, lasting_name)


def entry_of_folder(folder: Path) -> Path | None:
    """Return what to open if a folder is one run: its one file such as a .pvd, or itself if it holds VTK files."""
    if (folder / "system" / "controlDict").is_file():
        return folder / "system" / "controlDict"
    suffixes = {name: os.path.splitext(name)[1].lower() for name in os.listdir(folder) if not name.startswith(".")}
    indexes = [name for name, suffix in suffixes.items() if FORMATS.get(suffix) in INDEX_FORMATS]
    if indexes:
        return folder / indexes[0] if len(indexes) == 1 else None
    return folder if set(suffixes.values()) & set(VTK_SUFFIXES) else None


def require_vtk(runs: Sequence[Run]) -> None:
    """Refuse runs whose reader is not installed."""
    if (run := next((run for run in runs if run.needs_vtk), None)) and not find_spec("vtkmodules"):
        raise DataError(
            f"reading {run.location} needs the extra `simulations`.\n"
            "In datakiln's folder, run: pip install '.[simulations]'"
        )


def _runs_matching(pattern: Path) -> list[Run]:
    """Return the runs of one path or glob, each named by its path below the folders that hold no wildcard."""
    if pattern.exists():  # A name that exists is taken as it is, even if it holds `[` or `*`.
        place = Path(os.path.abspath(pattern))
        if run := run_at(pattern, place.name, f"{place.parent.name}/{place.name}"):
            return [run]
        raise _no_run(pattern)
    if not (matches := sorted(map(Path, glob.glob(str(pattern), recursive=True)))):
        problem = "matches nothing" if glob.has_magic(str(pattern)) else "does not exist"
        raise missing_source(f"the source {pattern} {problem}.")
    fixed = len(list(takewhile(lambda part: not glob.has_magic(_ESCAPED.sub("", part)), pattern.parts[:-1])))
    names = ["/".join(match.parts[fixed:]) for match in matches]
    found = [run_at(match, name, name) for match, name in zip(matches, names, strict=True)]
    if not any(found):
        raise _no_run(matches[0])
    if others := [name for name, run in zip(names, found, strict=True) if not run]:
        warn(f"`source` also matches what is not one run, and so is left out: {first_few(others, 5)}.")
    return [run for run in found if run]


def _no_run(path: Path) -> DataError:
    """Return the error for a source that exists, but is neither TFRecords nor a run."""
    if not path.is_dir():
        return DataError(f"{path} is neither a folder of TFRecords nor a run.\n{_WHAT_A_RUN_IS}")
    return missing_source(
        f"{path} holds neither meta.json with TFRecords, nor exactly one run. {_WHAT_A_RUN_IS} "
        f"Name several with a glob, such as '{path}/*/*.pvd'; `datakiln init` finds one that fits."
    )


def _with_distinct_names(runs: list[Run]) -> list[Run]:
    """Put folders before the names that several entries of a list give to different runs, until all differ."""
    while repeated := {name for name, count in Counter(run.name for run in runs).items() if count > 1}:
        runs = [_with_longer_name(run) if run.name in repeated else run for run in runs]
    return runs


def _with_longer_name(run: Run) -> Run:
    """Put one more of the folders above a run before its name."""
    parts = Path(os.path.abspath(run.location)).parts
    return replace(run, name=Path(*parts[-len(Path(run.name).parts) - 1 :]).as_posix())
