"""The least that any tool must do with some files: decode them with their format's own library, and keep nothing."""

import glob
import sys
from pathlib import Path


def netcdf(path):
    import netCDF4

    with netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        for variable in file.variables.values():
            variable[:]


def zarr(path):
    import zarr

    for _, array in zarr.open_group(path, mode="r").arrays():
        array[:]


def grib(path):
    import eccodes

    with open(path, "rb") as file:
        while message := eccodes.codes_grib_new_from_file(file):
            eccodes.codes_get_values(message)
            eccodes.codes_release(message)


def table(path):
    from pyarrow import csv, feather, parquet

    {".csv": csv.read_csv, ".feather": feather.read_table, ".parquet": parquet.read_table}[Path(path).suffix](path)


def geotiff(path):
    import rasterio

    with rasterio.open(path) as raster:
        raster.read()


def vtk(path):
    import pyvista

    reader = pyvista.get_reader(path)
    for time in getattr(reader, "time_values", [None]):
        if time is not None:
            reader.set_active_time_value(time)
        reader.read()


def tfrecord(path):
    from tfrecord.reader import tfrecord_loader

    for _ in tfrecord_loader(path, None):
        pass


def zipped(path):
    import zipfile

    with zipfile.ZipFile(path) as file:
        for name in file.namelist():
            file.read(name)


def plain(path):
    Path(path).read_bytes()


if __name__ == "__main__":
    for path in glob.glob(sys.argv[2]):
        globals()[sys.argv[1]](path)
