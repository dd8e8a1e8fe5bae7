"""Two variables, a level and a year of a remote Zarr store as a standardized array, with xarray and dask."""

import sys

import dask
import numpy as np
import xarray as xr

with dask.config.set(num_workers=int(sys.argv[2])):
    values = xr.open_zarr(sys.argv[1])[["u", "t"]].sel(level=850, time="2001").to_dataarray().values
np.save("peer.npy", (values - values.mean((1, 2, 3), keepdims=True)) / values.std((1, 2, 3), keepdims=True))
