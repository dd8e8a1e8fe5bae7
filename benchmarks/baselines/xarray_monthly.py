"""The monthly one-degree means of sst/*.nc, by xarray with dask and xarray-regrid, into xarray.nc."""

import numpy as np
import xarray as xr
import xarray_regrid  # noqa: F401  (It adds the `regrid` accessor.)

days = xr.open_mfdataset("sst/*.nc", combine="nested", concat_dim="time", coords="minimal", compat="override")
grid = xr.Dataset(coords={"lat": np.arange(180) - 89.5, "lon": np.arange(360) - 179.5})
months = days.resample(time="MS").mean()
months.regrid.conservative(grid, latitude_coord="lat", skipna=True, nan_threshold=1).to_netcdf("xarray.nc")
