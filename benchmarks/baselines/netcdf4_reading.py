"""The limit for one process: netCDF4 reads the raw values of sst/*.nc, and nothing is done with them."""

from pathlib import Path

import netCDF4

for path in sorted(Path("sst").glob("*.nc")):
    with netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        file["sst"][:]
