"""Tells scientific files by their names, so that `datakiln init` unpacks them, and never proposes to pack them."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from datakiln.archive.sources.find import download_patterns
from datakiln.archive.sources.listing import ListedRegularFile
from datakiln.archive.sources.merge import list_source
from datakiln.archive.sources.tars import lone_compressed_file
from datakiln.archive.sources.walk import FolderSource
from datakiln.core.errors import DataError
from datakiln.core.shards import split_of
from datakiln.core.sources import Source, find_sources
from datakiln.pipeline.fetch.unpacking import is_packed
from datakiln.pipeline.kinds import KINDS, inspector

_KIND_BY_SUFFIX = {
    **dict.fromkeys((".nc", ".nc3", ".nc4", ".cdf", ".grib", ".grib1", ".grib2", ".grb", ".grb1", ".grb2"), "grid"),
    **dict.fromkeys((".he5", ".feather", ".parquet"), "grid"),
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".vtk", ".vtu", ".vtp", ".vts", ".vtr", ".vti", ".vtm", ".pvd"), "mesh"),
    **dict.fromkeys((".vtkhdf", ".xdmf", ".xmf", ".exo", ".cgns"), "mesh"),
}
# Each of these makes its folder, whose other files have no telling names, a Zarr store or a solver's case.
_KIND_BY_MARKER = {
    "zarr.json": "grid",
    ".zgroup": "grid",
    ".zarray": "grid",
    "system/controlDict": "mesh",
    ".case": "mesh",
}
# Listing a compressed tar means decompressing it, so only the start of a source is looked at.
MOST_FILES = 5000
MOST_BYTES = 200_000_000

_OR_PACK = "To pack the files as they are, write a dataset with `kind: archive` by hand."


def refuse_scientific_files(arguments: Sequence[Path]) -> None:
    """Raise if the folders, zips or tars of a proposed archive hold mostly scientific data, and say what is amiss."""
    [first, *_] = find_sources(arguments)
    if first.path.is_dir() and (patterns := download_patterns(first.path)):
        first = Source(min(first.path.glob(patterns[0])), "")
    if (name := _scientific_file(FolderSource(first.path, "") if first.path.is_dir() else first)) is None:
        return
    raise DataError(
        f"{first.path} holds scientific data, but makes no dataset. {_reason(first.path / name)}\n{_OR_PACK}"
    )


def kind_packed_in(file: Path) -> str | None:
    """Return the kind that reads what a zip, a tar or a compressed file holds, if that is mostly scientific data."""
    if not is_packed(file):
        return None
    if lone_compressed_file(file) is not None:
        kind = _kind_of(file.stem)
        return None if kind == "records" else kind  # That kind reads them as they are.
    return _kind_of(_scientific_file(Source(file, "")) or "")


def _kind_of(name: str) -> str | None:
    marked = (kind for marker, kind in _KIND_BY_MARKER.items() if name.endswith(marker))
    return next(marked, "records" if split_of(Path(name).name) else _KIND_BY_SUFFIX.get(Path(name).suffix.lower()))


def _scientific_file(source: Source) -> str | None:
    """Return the name of a scientific file in the source, if such files have most of its bytes."""
    sizes: Counter[bool] = Counter()
    example = None
    for file in islice(list_source(source), MOST_FILES):
        if isinstance(file, ListedRegularFile) and not posixpath.basename(file.name).startswith("._"):
            if file.name.endswith(tuple(_KIND_BY_MARKER)):
                return file.name
            is_scientific = bool(_kind_of(file.name))
            sizes[is_scientific] += file.size + 1
            example = example or (file.name if is_scientific else None)
            if sizes.total() > MOST_BYTES:
                break
    return example if sizes[True] > sizes[False] else None


def _reason(file: Path) -> str:
    """Return what the kinds say against one of the files, or else how to name the files so that they are read."""
    place = file.parent if file.name in _KIND_BY_MARKER else file
    for kind in KINDS[:-1]:
        try:
            if inspector(kind).describe(place) is not None:
                return f"Name the files that belong together, with a glob such as '{place.parent}/*{place.suffix}'."
        except DataError as error:
            return str(error)
    return f"{place} is in no format that datakiln reads."
