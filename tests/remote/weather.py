"""Synthetic maps, whose value says where and when they are."""

import numpy as np
import pandas as pd
import xarray as xr

from datakiln.grid import open_dataset

SETTINGS = {
    "kind": "grid",
    "target": "t",
    "window": 1,
    "patch": "whole",
    "splits": {"train": [2001, 2002]},
    "norm_columns": [],
}


def maps_of(year, offset=0):
    times = pd.date_range(f"{year}-01-01", periods=12, freq="MS")
    values = offset + year - 2000 + np.arange(12)[:, None, None] / 16 + np.arange(20 * 30).reshape(20, 30) / 1024
    coordinates = {"time": times, "lat": np.arange(20.0), "lon": np.arange(30.0)}
    return xr.Dataset({"t": (("time", "lat", "lon"), values.astype("f4"))}, coordinates)


def write_years(folder, years, offset=0):
    folder.mkdir(parents=True, exist_ok=True)
    for year in years:
        maps_of(year, offset).to_netcdf(folder / f"t{year}.nc")
    return folder


def assert_years(project, years, offset=0):
    expected = xr.concat([maps_of(year, offset) for year in years], "time").t
    np.testing.assert_array_equal(open_dataset(project.results / "a", "train").t.sel(time=expected.time), expected)
