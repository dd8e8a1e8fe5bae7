"""Write sst.feather from the OSTIA monthly means in iris-sample-data. Needs that package, xarray and netCDF4."""

from pathlib import Path

import iris_sample_data
import pandas as pd
import xarray as xr

with xr.open_dataset(Path(iris_sample_data.path) / "ostia_monthly.nc") as ostia:
    rows = ostia["surface_temperature"].to_series().reset_index()

table = pd.DataFrame(
    {
        "year": rows["time"].dt.year.astype("int16"),
        "month": rows["time"].dt.month.astype("int8"),
        "latitude": rows["latitude"].astype("float32"),
        "longitude": rows["longitude"].astype("float32"),
        "sst": rows["surface_temperature"],
    }
)
table.to_feather(Path(__file__).with_name("sst.feather"), compression="zstd", compression_level=19)
