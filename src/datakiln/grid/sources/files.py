"""The files that `source` stands for, and their formats."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from datakiln.core.errors import DataError
from datakiln.core.sources import Source, missing_source

Format = Literal["arrow", "feather1", "parquet", "netcdf", "csv"]

NO_NETCDF = "reading NetCDF needs the `netcdf` extra.\nIn datakiln's folder, run: pip install '.[netcdf]'"

_MAGIC: dict[bytes, Format] = {
    b"ARROW1": "arrow",
    b"FEA1": "feather1",
    b"PAR1": "parquet",
    b"CDF\x01": "netcdf",
    b"CDF\x02": "netcdf",
    b"CDF\x05": "netcdf",
    b"\x89HDF": "netcdf",
}
_SUFFIXES: dict[str, Format] = {
    **dict.fromkeys((".feather", ".arrow", ".ipc", ".ftr"), "arrow"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".nc", ".nc4", ".cdf"), "netcdf"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), "csv"),
}


def format_of(path: Path) -> Format | None:
    """By content where the format has a mark, and else by name, so that a damaged file fails as what it claims."""
    with path.open("rb") as file:
        start = file.read(8)
    marked = next((name for magic, name in _MAGIC.items() if start.startswith(magic)), None)
    named = _SUFFIXES.get(Path(path.name.lower().removesuffix(".gz")).suffix)
    if start.startswith(b"\x1f\x8b") and named not in (None, "csv"):
        raise DataError(f"{path} is compressed with gzip.\nUnpack it with `gunzip` first.")
    return marked or named


def matches(pattern: Path) -> list[Path]:
    """A name that exists is taken as it is, even if it holds `[` or `*`."""
    return [pattern] if pattern.exists() else sorted(map(Path, glob.glob(str(pattern), recursive=True)))


def pattern_inside(folder: Path) -> str | None:
    """Such as `*.nc`, for a folder that holds nothing but one kind of binary table."""
    suffixes = {path.suffix for path in folder.iterdir() if not path.name.startswith(".")}
    return f"*{suffixes.pop()}" if len(suffixes) == 1 and _SUFFIXES.get(min(suffixes).lower(), "csv") != "csv" else None


def find_sources(source: Path | Sequence[Path]) -> tuple[Source, ...]:
    files: dict[str, Path] = {}
    for pattern in [source] if isinstance(source, Path) else source:
        if not (found := matches(pattern)):
            raise missing_source(
                f"the source {pattern} {'matches no file' if glob.has_magic(str(pattern)) else 'does not exist'}."
            )
        for path in found:
            if path.is_dir():
                raise DataError(f"{path} is a folder.\nName its files with a glob, such as '{path}/*.nc'.")
            if format_of(path) is None:
                raise DataError(f"{path} is not feather, Parquet, NetCDF, CSV or TSV.\nSave it as one of them.")
            files[os.path.abspath(path)] = path
    if not files:
        raise DataError("`source` is an empty list.\nName a file, a glob or several.")
    common = os.path.commonpath([os.path.dirname(place) for place in files])
    return tuple(Source(path, os.path.relpath(place, common)) for place, path in files.items())
