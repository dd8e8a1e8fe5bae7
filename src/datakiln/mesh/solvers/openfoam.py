"""What an OpenFOAM case's folders and dictionaries say, and VTK does not: which times were solved, and how."""

import gzip
import math
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from datakiln.core.errors import DataError
from datakiln.core.sources import missing_source

CONSTRAINT_TYPES = ("empty", "wedge", "symmetry", "symmetryPlane")
"""The types of patch that close a reduced model, and impose no values of their own."""

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_TIME_SCHEMES = re.compile(r"\bddtSchemes\s*\{([^}]*)\}")
_PATCH_TYPE = re.compile(r"([^\s{}();]+)\s*\{[^{}]*?\btype\s+(\w+)\s*;")
# A field's header and the start of its values lie within so many bytes, and a dictionary within the second number.
_HEAD_BYTES = 1 << 14
_DICTIONARY_BYTES = 1 << 24


class FoamCase:
    """The case whose .foam file or controlDict is `entry`."""

    def __init__(self, entry: Path) -> None:
        self.folder = entry.parent.parent if entry.name == "controlDict" else entry.parent
        if not (self.folder / "constant").is_dir():
            raise missing_source(f"{self.folder} lacks the folder `constant`.")
        self.pieces = self._pieces()
        """The folders to read: the case's own, or those of its processors if it was not reconstructed."""

    @property
    def is_decomposed(self) -> bool:
        """Whether the results lie in the processors' folders."""
        return self.pieces != [self.folder]

    @property
    def is_steady(self) -> bool:
        """Whether its times are a steady solver's iterations, by the time schemes of all its regions."""
        blocks = [block for file in self._scheme_files() for block in _TIME_SCHEMES.findall(_dictionary_text(file))]
        schemes = set(re.findall(r"\w+", " ".join(blocks)))
        return bool(schemes & {"steadyState", "localEuler"}) and not schemes & {"Euler", "backward", "CrankNicolson"}

    def times(self) -> list[float]:
        """Return the times that the solver wrote fields for. Refuses a case that holds only its initial conditions."""
        if solved := _solved_times(self.pieces[0]):
            return solved
        # A program such as potentialFoam or a converter puts its result where the initial conditions were.
        initial = _time_folders(self.folder)
        files = [file for folder in initial.values() for file in _field_files(folder)]
        computed = [
            bool(re.search(r"internalField\s+nonuniform", _dictionary_text(file, _HEAD_BYTES))) for file in files
        ]
        if not any(computed) or 2 * sum(computed) < len(computed):
            raise DataError(
                f"{self.folder} holds no time that a solver wrote, only initial conditions.\n"
                "Run the solver, or name the run in `exclude`."
            )
        return list(initial)

    def files(self) -> Iterator[Path]:
        """Yield the files that reading the case depends on."""
        yield from self.folder.glob("system/controlDict")
        yield from self._scheme_files()
        for piece in self.pieces:
            for top in (piece / "constant", *_time_folders(piece, with_fields=False).values()):
                # Runs often share one mesh through a link.
                for folder, folders, names in os.walk(top, followlinks=True):
                    if len(Path(folder).parts) > len(top.parts) + 2:
                        folders.clear()
                    yield from filter(Path.is_file, (Path(folder, name) for name in names if not name.startswith(".")))

    def _scheme_files(self) -> list[Path]:
        return [*self.folder.glob("system/fvSchemes"), *self.folder.glob("system/*/fvSchemes")]

    def _pieces(self) -> list[Path]:
        reconstructed = set(_solved_times(self.folder))
        numbered = {int(path.name[9:]): path for path in self.folder.glob("processor*") if path.name[9:].isdecimal()}
        for first in [*self.folder.glob("processor0"), *self.folder.glob("processors[0-9]*")]:
            decomposed = set(_solved_times(first))
            if decomposed <= reconstructed:
                continue
            # VTK does not read collated files, and the two forms of a mesh number their nodes differently.
            if first.name != "processor0" or not reconstructed <= decomposed:
                raise DataError(
                    f"{first} holds the time {min(decomposed - reconstructed):g}, which was not reconstructed.\n"
                    f"Run `reconstructPar` in {self.folder}."
                )
            pieces = [numbered[number] for number in sorted(numbered)]
            names = (name for piece in pieces for name in patch_types(piece))
            neighbours = {int(match[1]) for name in names if (match := re.match(r"procBoundary\d+to(\d+)", name))}
            if absent := neighbours - numbered.keys():
                raise missing_source(f"{self.folder / f'processor{min(absent)}'} is missing.")
            return pieces
        return [self.folder]


def patch_types(piece: Path) -> dict[str, str]:
    """Return the type of each patch of a case or a processor, such as `wall` or `wedge`, by the patch's name."""
    files = [*piece.glob("constant/polyMesh/boundary*"), *piece.glob("constant/*/polyMesh/boundary*")]
    texts = (_dictionary_text(file) for file in files if file.name in ("boundary", "boundary.gz"))
    return {name: kind for text in texts for name, kind in _PATCH_TYPE.findall(text)}


def _solved_times(piece: Path) -> list[float]:
    """Return the times that have fields, less the first if a person wrote it. A solver notes `uniform/time`."""
    folders = _time_folders(piece)
    times = list(folders)
    noted = [any(folders[time].glob("uniform/time*")) for time in times[:2]]
    return times[1:] if times[:1] == [0] or noted == [False, True] else times


def _time_folders(piece: Path, *, with_fields: bool = True) -> dict[float, Path]:
    """Return the folders that are named as times, in the order of those."""
    folders = {}
    for path in piece.iterdir():
        try:
            time = float(path.name)
        except ValueError:
            continue
        if math.isfinite(time) and path.is_dir() and (not with_fields or any(_field_files(path))):
            folders[time] = path
    return dict(sorted(folders.items()))


def _field_files(time_folder: Path) -> Iterator[Path]:
    """Yield the files of a time's fields, those of its regions included."""
    for path in time_folder.iterdir():
        if path.is_file() and not path.name.startswith("."):
            yield path
        elif (time_folder.parent / "constant" / path.name / "polyMesh").is_dir():
            yield from filter(Path.is_file, path.iterdir())


def _dictionary_text(file: Path, most_bytes: int = _DICTIONARY_BYTES) -> str:
    """Return the start of one of OpenFOAM's files, which may be compressed, without its comments."""
    try:
        with gzip.open(file) if file.suffix == ".gz" else file.open("rb") as stream:
            return _COMMENT.sub("", stream.read(most_bytes).decode(errors="replace"))
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise DataError(f"{file} is damaged.\nWrite or copy it again.") from None
