"""The files that `source` stands for, and their formats."""

import glob
import os
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from datakiln.core.errors import DataError
from datakiln.core.sources import Source, missing_source

Format = Literal["arrow", "arrow_stream", "feather1", "parquet", "netcdf", "grib", "zarr", "csv"]

ARRAY_FORMATS: tuple[Format, ...] = ("netcdf", "grib", "zarr")

_MARKS: dict[bytes, Format] = {
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow_stream",
    b"FEA1": "feather1",
    b"PAR1": "parquet",
    b"CDF\x01": "netcdf",
    b"CDF\x02": "netcdf",
    b"CDF\x05": "netcdf",
    b"\x89HDF": "netcdf",
}
_SUFFIXES: dict[str, Format] = {
    **dict.fromkeys((".feather", ".arrow", ".arrows", ".ipc", ".ftr"), "arrow"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".nc", ".nc3", ".nc4", ".cdf", ".netcdf"), "netcdf"),
    **dict.fromkeys((".grib", ".grib1", ".grib2", ".grb", ".grb1", ".grb2"), "grib"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat", ".asc", ".csvp", ".tsvp"), "csv"),
}
_UNPACK = "Unpack it with `{}`, and name what comes out as the source."
# These programs refuse a file whose name lacks their suffix, but take any on their standard input.
_DECOMPRESS = _UNPACK.format("{} < FILE > UNPACKED")
_CONVERT = "Convert it to NetCDF, as with `{}`."
_DOWNLOAD_AGAIN = "The server probably asked for a login, or reported an error. Download the file again."
# By their first bytes: what a sound file that cannot be read as it stands is, and what to do about it.
_OTHER_FORMATS = {
    b"PK\x03\x04": ("a ZIP archive", _UNPACK.format("unzip")),
    b"\x1f\x9d": ("compressed with `compress`", _DECOMPRESS.format("gunzip")),
    **dict.fromkeys(
        (b"BZh%d1AY" % level for level in range(1, 10)), ("compressed with bzip2", _DECOMPRESS.format("bunzip2"))
    ),
    b"\xfd7zXZ\x00": ("compressed with xz", _DECOMPRESS.format("unxz")),
    b"\x28\xb5\x2f\xfd": ("compressed with Zstandard", _DECOMPRESS.format("unzstd")),
    b"7z\xbc\xaf": ("a 7-Zip archive", _UNPACK.format("7z x")),
    b"Rar!\x1a": ("a RAR archive", _UNPACK.format("unrar x")),
    b"\x0e\x03\x13\x01": ("an HDF4 file", _CONVERT.format("h4tonccf")),
    **dict.fromkeys((b"II*\0", b"MM\0*", b"II+\0"), ("a TIFF image", _CONVERT.format("gdal_translate -of netCDF"))),
    b"\xd0\xcf\x11\xe0": ("an Excel workbook", "Save the sheet as CSV."),
    b"version https://git-lfs": ("a Git LFS pointer, without the data", "Fetch the data with `git lfs pull`."),
    **dict.fromkeys(
        (b"<!DOCTYPE html", b"<!DOCTYPE HTML", b"<!doctype html", b"<html"), ("a web page", _DOWNLOAD_AGAIN)
    ),
}
_ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray")
_EXTRAS: dict[Format | None, tuple[str, str]] = {"grib": ("GRIB", "eccodes"), "zarr": ("Zarr", "zarr")}
_DISTRIBUTIONS: dict[Format | None, tuple[str, ...]] = {
    "netcdf": ("netCDF4", "h5py", "cftime"),
    "grib": ("eccodes", "cftime"),
    "zarr": ("zarr", "numcodecs", "cftime"),
}


def format_of(path: Path) -> Format | None:
    """Return a file's format by its first bytes, and else by its name, so that a damaged file fails as what it claims.

    A sound file that must first be unpacked or converted is refused, with the way to do that.
    """
    try:
        with path.open("rb", buffering=0) as file:
            start = file.read(512)
    except IsADirectoryError:
        return "zarr" if any((path / name).is_file() for name in _ZARR_METADATA) else None
    if marked := next((name for mark, name in _MARKS.items() if start.startswith(mark)), None):
        return marked
    named = _SUFFIXES.get(Path(path.name.lower().removesuffix(".gz")).suffix)
    if start.startswith(b"PK\x03\x04") and zarr_folder_in_zip(path) is not None:
        return "zarr"
    if other := _other_format(path, start, named):
        raise DataError(f"{path} is {other[0]}.\n{other[1]}")
    # A bulletin's heading may come before the first message, whose eighth byte is its edition.
    at = start.find(b"GRIB")
    return "grib" if at >= 0 and start[at + 7 : at + 8] in (b"\x01", b"\x02") else named


def zarr_folder_in_zip(path: Path) -> str | None:
    """Return the folder inside a ZIP archive that is a Zarr store, or the empty string if the archive's root is one.

    Return `None` if there is no store, or if files lie outside its folder, since reading it would pass them over.
    """
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            # The Finder adds `__MACOSX` beside whatever it compresses.
            names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    except zipfile.BadZipFile:
        return None
    metadata = [name for name in names if name.rpartition("/")[2] in _ZARR_METADATA]
    if not metadata:
        return None
    folder = min(metadata, key=lambda name: name.count("/")).rpartition("/")[0]
    return folder if not folder or all(name.startswith(f"{folder}/") for name in names) else None


def require_readers(formats: Iterable[Format | None]) -> None:
    """Raise a `DataError` that names the extra to install, if one of the formats needs one that is missing."""
    for extra in sorted(each for each in set(formats) if each and each in _EXTRAS):
        title, module = _EXTRAS[extra]
        if not find_spec(module):
            raise DataError(
                f"reading {title} needs the `{extra}` extra.\nIn datakiln's folder, run: pip install '.[{extra}]'"
            )


def decoding_libraries(formats: Iterable[Format | None]) -> tuple[str, ...]:
    """Return the names of the distributions whose code decodes these formats, for `Stage.libraries`."""
    return tuple(sorted({name for each in formats for name in _DISTRIBUTIONS.get(each, ("pyarrow",))}))


def source_at(path: Path, name: str) -> Source:
    """Return the `Source` for a file or a Zarr store. Anything of another format is refused."""
    file_format = format_of(path)
    if path.is_dir():
        if file_format is None:
            raise DataError(f"{path} is a folder.\nName its files with a glob, such as '{path}/*.nc'.")
    elif file_format is None:
        raise DataError(f"{path} is not feather, Parquet, NetCDF, GRIB, Zarr, CSV or TSV.\nSave it as one of them.")
    return Source(path, name)


def matches(pattern: Path) -> list[Path]:
    """Return the files that a glob names. A name that exists is taken as it is, even if it holds `[` or `*`."""
    return [pattern] if pattern.exists() else sorted(map(Path, glob.glob(str(pattern), recursive=True)))


def pattern_inside(folder: Path) -> str | None:
    """Return a glob such as `*.nc` for a folder that holds nothing but one kind of binary table."""
    suffixes = {path.suffix for path in folder.iterdir() if not path.name.startswith(".")}
    return f"*{suffixes.pop()}" if len(suffixes) == 1 and _SUFFIXES.get(min(suffixes).lower(), "csv") != "csv" else None


def find_sources(source: Path | Sequence[Path]) -> tuple[Source, ...]:
    """Return each file that a path, a glob or a list of them names, once, named from the folder that holds them all."""
    files: dict[str, Path] = {}
    for pattern in [source] if isinstance(source, Path) else source:
        if not (found := matches(pattern)):
            raise missing_source(
                f"the source {pattern} {'matches no file' if glob.has_magic(str(pattern)) else 'does not exist'}."
            )
        files |= {os.path.abspath(path): path for path in found}
    if not files:
        raise DataError("`source` is an empty list.\nName a file, a glob or several.")
    common = os.path.commonpath([os.path.dirname(place) for place in files])
    return tuple(source_at(path, os.path.relpath(place, common)) for place, path in files.items())


def _other_format(path: Path, start: bytes, named: Format | None) -> tuple[str, str] | None:
    """Return what a file is and what to do with it, if its first bytes are those of a format that is not read."""
    if start.startswith(b"\x1f\x8b") and named != "csv":
        is_tar = path.name.lower().endswith((".tar.gz", ".tgz"))
        return "compressed with gzip", _UNPACK.format("tar -xf") if is_tar else _DECOMPRESS.format("gunzip")
    if start[257:262] == b"ustar":
        return "a tar archive", _UNPACK.format("tar -xf")
    if path.suffix.lower() in (".xlsx", ".ods") and start.startswith(b"PK"):
        return "a spreadsheet", "Save the sheet as CSV."
    start = start.lstrip()
    return next((other for mark, other in _OTHER_FORMATS.items() if start.startswith(mark)), None)
