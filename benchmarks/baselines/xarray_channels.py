"""Every variable and level of a GRIB file or a Zarr store as standardized channels, with xarray."""

import sys

import numpy as np
import xarray as xr

source = sys.argv[1]
data = (
    xr.open_dataset(source, engine="cfgrib", indexpath="")
    if source.endswith(".grib")
    else xr.open_zarr(source, chunks=None)
)
level = "isobaricInhPa" if source.endswith(".grib") else "level"
values = (
    data.load()
    .to_dataarray()
    .stack(channel=["variable", level])
    .transpose("time", "latitude", "longitude", "channel")
    .values
)
np.save(
    "peer.npy",
    np.ascontiguousarray(
        (values - values.mean((0, 1, 2), np.float64).astype("f4")) / values.std((0, 1, 2), np.float64).astype("f4")
    ),
)
