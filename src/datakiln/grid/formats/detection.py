"""Which format a file has."""

import glob
import posixpath
import re
import struct
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path

from datakiln.core.errors import DataError
from datakiln.core.locations import ZARR_STAND_IN
from datakiln.grid.formats.format import Format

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
        Format(
            "geotiff", "GeoTIFF", False, (_ARRAYS, "datakiln.grid.formats.geotiff"), ("pyproj", "rasterio"), "rasterio"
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
    "geotiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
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
    **dict.fromkeys((".tif", ".tiff"), "geotiff"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat", ".asc", ".csvp", ".tsvp"), "csv"),
}
_BESIDE_DATA = re.compile(r"^\.|^readme|\.(idx|md5|sha\d+|aux\.xml)$", re.IGNORECASE)
"""Names of what servers and tools leave beside the data, such as cfgrib's indexes."""
_ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray")
_GEO_KEY_DIRECTORY = 34735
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
        if start.startswith(marks) and (name != "geotiff" or _is_georeferenced(path)):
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
        f"{path} is not NetCDF, GRIB, Zarr, GeoTIFF, feather, Parquet, CSV or TSV.\n"
        "If it is damaged, download it again. Otherwise convert it to one of these formats, or leave it out."
    )


def pattern_inside(folder: Path) -> str | None:
    """Return a glob such as `*.nc` for a folder whose data is all of one binary format."""
    suffixes = {path.suffix for path in folder.iterdir() if not _BESIDE_DATA.search(path.name)}
    if len(suffixes) != 1:
        return None
    [suffix] = suffixes
    return f"*{suffix}" if _BY_SUFFIX.get(suffix.lower(), "csv") != "csv" else None


def patterns_of_data_in(folder: Path) -> list[str]:
    """Return patterns for the data in an unpacked download, without its notes, pictures and checksums."""
    stores = sorted({path.parent for name in _ZARR_METADATA for path in folder.rglob(name)})
    if outermost := [store for store in stores if store.parent not in stores]:
        return [glob.escape(str(store.relative_to(folder))) for store in outermost]
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    suffixes = sorted({path.suffix for path in files if path.suffix.lower() in _BY_SUFFIX})
    binary = [suffix for suffix in suffixes if _BY_SUFFIX[suffix.lower()] != "csv"]
    if chosen := binary or [suffix for suffix in suffixes if suffix.lower() != ".txt"]:
        return [f"**/*{suffix}" for suffix in chosen]
    unnamed = [
        glob.escape(str(path.relative_to(folder))) for path in files if path.suffix not in suffixes and is_source(path)
    ]
    return unnamed or [f"**/*{suffix}" for suffix in suffixes]


def is_source(path: Path) -> bool:
    """Return whether a file or a folder is of a format that a grid is read from."""
    try:
        return bool(format_of(path))
    except UnknownFormatError:
        return False


def _format_of_folder(folder: Path) -> Format:
    if any((folder / name).is_file() for name in (*_ZARR_METADATA, ZARR_STAND_IN)):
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


def _is_georeferenced(path: Path) -> bool:
    """Return whether a TIFF has GeoTIFF's directory of keys. Any other is a picture."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"), suppress(SyntaxError, struct.error):
        start = file.read(16)
        tags = ImageFileDirectory_v2(start if b"+" in start[2:4] else start[:8])
        file.seek(tags.next or 0)
        tags.load(file)
        return _GEO_KEY_DIRECTORY in tags
    return False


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
