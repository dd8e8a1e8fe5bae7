"""NetCDF, GRIB and Zarr files, read by the CF conventions as maps, series or points."""
