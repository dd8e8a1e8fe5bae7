"""NetCDF, GRIB and Zarr, read as maps."""
