"""The files that an argument of `init` or `inspect` names, and what each holds. No map is decoded."""

import glob
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from datakiln.core.errors import DataError
from datakiln.grid.format import COORDINATES
from datakiln.grid.formats.detection import ARRAY_FORMATS, format_of, matches, pattern_inside, require_readers
from datakiln.grid.names import folded
from datakiln.grid.sources.contents import FileContents, Places, RecordTimes, RectilinearGrid, Variable
from datakiln.grid.sources.source_file import ReadOptions, open_source
from datakiln.grid.tables.snapping import NotOnAGridError

_ARCHIVE_SUFFIXES = {".zip", ".tar", ".tgz", ".tbz2", ".txz"}


@dataclass(frozen=True, eq=False)
class FileOutline:
    """One file, with the places and times of its main variables, which are the first that it has."""

    path: Path
    argument: Path
    """The file, glob or folder by which the user named it."""
    is_table: bool
    contents: FileContents
    places: Places
    times: RecordTimes | None

    @property
    def variables(self) -> list[Variable]:
        """The variables of numbers at the main places, with the main times or with none."""
        groups = (each for each in self.contents.groups if each.places == self.places)
        return [
            variable
            for group in groups
            for variable in (group.variables if group.times in (None, self.times) else ())
            if not variable.is_text and folded(variable.name) not in COORDINATES
        ]


def pattern_of(argument: Path) -> Path | None:
    """Return the file or glob that an argument stands for, or None if it names anything but sources of a grid."""
    if argument.is_dir() and format_of(argument) is None:
        if (inside := pattern_inside(argument)) is None:
            return None
        argument = Path(glob.escape(os.path.abspath(argument)), inside)
    files = matches(argument)
    return argument if files and all(map(_is_source, files)) else None


def outlines_of(pattern: Path, argument: Path, *, stations_as_points: bool = False) -> list[FileOutline]:
    """Look at each file that matches. Files on one grid share one copy of it, since there may be thousands.

    With `stations_as_points`, a table of one or two moorings, or of a line of them, is taken for points, not a grid.
    """
    files = matches(pattern)
    require_readers(map(format_of, files))
    outlines: list[FileOutline] = []
    for path in files:
        contents = _contents_of(path, stations_as_points)
        if not contents.groups:
            raise DataError(f"{path} holds no variable.\nLeave it out.")
        if outlines:
            contents = _sharing_places(contents, outlines[-1].places)
        with_places = [group for group in contents.groups if group.places] or contents.groups
        main = next((group for group in with_places if group.times), with_places[0])
        is_table = format_of(path) not in ARRAY_FORMATS
        outlines.append(FileOutline(path, argument, is_table, contents, main.places, main.times))
    return outlines


def files_text(files: Sequence[FileOutline]) -> str:
    """Name some files in a message, by the first of them."""
    return f"{files[0].path}" + (f" (with {len(files) - 1:,} more)" if len(files) > 1 else "")


def _is_source(path: Path) -> bool:
    """A file that must first be unpacked or converted is refused, unless it is an archive that can be packed."""
    try:
        return (path.is_file() or path.is_dir()) and format_of(path) is not None
    except DataError:
        if _ARCHIVE_SUFFIXES.isdisjoint(suffix.lower() for suffix in path.suffixes):
            raise
        return False


def _contents_of(path: Path, stations_as_points: bool) -> FileContents:
    """Describe a file as maps or a series, or else as points."""
    with suppress(NotOnAGridError), open_source(path, ReadOptions()) as file:
        grids = [group.places for group in file.contents.groups if isinstance(group.places, RectilinearGrid)]
        # Any two places fit a grid of 2 x 2 cells, and a line of moorings fits one that is one cell wide.
        are_stations = any(1 in grid.shape or grid.shape == (2, 2) for grid in grids)
        if not (stations_as_points and are_stations and format_of(path) not in ARRAY_FORMATS):
            return file.contents
    with open_source(path, ReadOptions(points=True)) as file:
        return file.contents


def _sharing_places(contents: FileContents, places: Places) -> FileContents:
    groups = (replace(group, places=places) if group.places == places else group for group in contents.groups)
    return replace(contents, groups=tuple(groups))
