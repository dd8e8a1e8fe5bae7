"""Which format a file has."""

import posixpath
import zipfile
from pathlib import Path

from datakiln.core.errors import DataError
from datakiln.grid.formats.format import Format

__all__ = ["FORMATS", "Format", "UnknownFormatError", "format_of", "pattern_inside"]

_ARRAYS = "datakiln.grid.cf.file"
_TABLES = "datakiln.grid.tables.file"

FORMATS = {
    known.name: known
    for known in (
        Format(
            "netcdf",
            "NetCDF",
            False,
            (_ARRAYS, "datakiln.grid.formats.netcdf"),
            ("cftime", "h5py", "netCDF4", "pyproj"),
        ),
        Format(
            "zarr",
            "Zarr",
            False,
            (_ARRAYS, "datakiln.grid.formats.zarr"),
            ("cftime", "numcodecs", "pyproj", "zarr"),
            "zarr",
        ),
        Format("grib", "GRIB", False, ("datakiln.grid.cf.grib",), ("eccodes", "pyproj"), "eccodes"),
        Format("csv", "CSV", True, (_TABLES,), ("pyarrow",)),
        Format("parquet", "Parquet", True, (_TABLES,), ("pyarrow",)),
        Format("arrow", "feather", True, (_TABLES,), ("pyarrow",)),
        Format("arrow_stream", "an Arrow stream", True, (_TABLES,), ("pyarrow",)),
        Format("feather1", "feather 1", True, (_TABLES,), ("pyarrow",)),
    )
}

_BY_FIRST_BYTES = {
    "netcdf": (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF"),
    "arrow": (b"ARROW1",),
    "arrow_stream": (b"\xff\xff\xff\xff",),
    "feather1": (b"FEA1",),
    "parquet": (b"PAR1",),
}
_BY_SUFFIX = {
    **dict.fromkeys((".feather", ".arrow", ".arrows", ".ipc", ".ftr"), "arrow"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".nc", ".nc3", ".nc4", ".cdf", ".netcdf"), "netcdf"),
    **dict.fromkeys((".grib", ".grib1", ".grib2", ".grb", ".grb1", ".grb2"), "grib"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat", ".asc", ".csvp", ".tsvp"), "csv"),
}
_ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray")
_ZIP = b"PK\x03\x04"
_GZIP = b"\x1f\x8b"


class UnknownFormatError(DataError):
    """A file or a folder is of no format that a grid is read from."""


def format_of(path: Path) -> Format:
    """Return a file's format by its first bytes, or raise a `DataError` that says what is read.

    Text has no such mark, so it is told by its name. So is a file that was cut before its mark ends.
    """
    try:
        with path.open("rb", buffering=0) as file:
            start = file.read(512)
    except IsADirectoryError:
        return _format_of_folder(path)
    for name, marks in _BY_FIRST_BYTES.items():
        if start.startswith(marks):
            return FORMATS[name]
    if start.startswith(_ZIP) and _is_zipped_zarr(path):
        return FORMATS["zarr"]
    # A bulletin's heading may come before the first message, whose eighth byte is its edition.
    heading, _, message = start.partition(b"GRIB")
    is_archive = heading.startswith((_ZIP, _GZIP)) or start[257:262] == b"ustar"
    if message[3:4] in (b"\x01", b"\x02") and not is_archive:
        return FORMATS["grib"]
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise DataError(
            f"{path} is a web page.\nThe server probably asked for a login, or reported an error. "
            "Download the file again."
        )
    named = _BY_SUFFIX.get(Path(path.name.lower().removesuffix(".gz")).suffix)
    if named == "csv" and (start.startswith(_GZIP) or not is_archive):
        return FORMATS["csv"]
    if named and not is_archive and (len(start) < 8 or not any(start)):
        raise DataError(f"{path} is empty, or cut short.\nDownload or copy it again.")
    if named == "grib" and not is_archive:
        return FORMATS["grib"]  # ecCodes passes over whatever comes before the first message.
    raise UnknownFormatError(
        f"{path} is not NetCDF, GRIB, Zarr, feather, Parquet, CSV or TSV.\n"
        "If it is an archive or a compressed file, whatever its name, unpack it first. "
        "If it is damaged, download it again. Otherwise convert it to one of these formats."
    )


def pattern_inside(folder: Path) -> str | None:
    """Return a glob such as `*.nc` for a folder that holds nothing but files of one binary format."""
    suffixes = {path.suffix for path in folder.iterdir() if not path.name.startswith(".")}
    if len(suffixes) != 1:
        return None
    [suffix] = suffixes
    return f"*{suffix}" if _BY_SUFFIX.get(suffix.lower(), "csv") != "csv" else None


def _format_of_folder(folder: Path) -> Format:
    if any((folder / name).is_file() for name in _ZARR_METADATA):
        return FORMATS["zarr"]
    if _is_one_parquet_table(folder):
        return FORMATS["parquet"]
    raise UnknownFormatError(f"{folder} is a folder.\nName its files with a glob, such as '{folder}/*.nc'.")


def _is_one_parquet_table(folder: Path) -> bool:
    """Return whether a folder's files are the parts of one table, as Spark, Dask, DuckDB and Arrow write them."""
    first = min((path for path in folder.iterdir() if not path.name.startswith((".", "_"))), default=None)
    if first is None or first.is_dir():
        return first is not None and "=" in first.name and _is_one_parquet_table(first)
    if "=" not in folder.name and folder.suffix != ".parquet" and not first.name.startswith(("part-", "part.")):
        return False
    with first.open("rb") as file:
        return file.read(4) == b"PAR1"


def _is_zipped_zarr(path: Path) -> bool:
    """Return whether a ZIP archive holds one Zarr store, and no file beside it that reading would pass over."""
    try:
        with zipfile.ZipFile(path) as archive:
            # The Finder adds `__MACOSX` beside whatever it compresses.
            files = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    except zipfile.BadZipFile:
        return False
    folder = posixpath.commonpath([posixpath.dirname(name).lstrip("/") for name in files] or [""])
    return any(f"{folder}/{name}".lstrip("/") in files for name in _ZARR_METADATA)
