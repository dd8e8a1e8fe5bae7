"""The config of docs/downloads.md that has one source of each kind, built on small synthetic products."""

import re

import numpy as np
import pandas as pd
import xarray as xr
import yaml

from tests.grid.downloads.products import Downloads, assert_same, maps
from tests.project import REPOSITORY


def test_the_config_with_one_line_for_each_kind_of_product_builds(project):
    page = (REPOSITORY / "docs" / "downloads.md").read_text("utf-8")
    settings = yaml.safe_load(re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[1])["datasets"]["fco2"]
    downloads = Downloads(project)
    days, hours = pd.date_range("2018-07-01", "2019-01-31"), pd.date_range("2018-07-01", "2019-02-01", freq="h")
    month_starts = days[days.is_month_start]

    satellite = maps(days, names=("analysed_sst", "quality_level"))
    satellite["quality_level"] = (satellite.quality_level > 18) * 5
    downloads.save("sst/2018/a.nc", satellite)
    # GRIB has tests of its own. A format is told by a file's content, so NetCDF can stand in under this name.
    downloads.save("era5/wind_1.grib", maps(hours[:-1], names=("u10", "v10")), engine="netcdf4")
    downloads.save("era5/tp_1.nc", rain := maps(hours[1:], names=("tp",)))
    model = maps(month_starts, names=("so",)) * xr.DataArray([1, 2], {"depth": [0.494, 109.73]})
    model.to_zarr(project.folder / "model.zarr", consolidated=False)
    downloads.save("chl/a.nc", maps(days[31:], names=("chlor_a",)))
    for month in range(1, 13):
        downloads.save(f"woa/n{month:02}_01.nc", maps(None, names=("n_an",), seed=month).expand_dims(depth=[0.0, 5]))
    downloads.save("etopo.nc", maps(None, names=("z",)))
    downloads.save("co2_annual.csv", pd.DataFrame({"year": [2018, 2019], "mean": [408.7, 411.7]}))
    ships = pd.DataFrame({"time": month_starts, "lat": 1.2, "lon": 11.7, "fCO2rec": np.arange(380.0, 387)})
    ships.assign(QC_Flag=list("AEBBCDA")).to_csv(project.folder / "socat.tsv", sep="\t", index=False)

    downloads.build(**settings | {"norm_columns": [], "splits": {"train": [2018, 2019]}})
    region = {"lat": slice(0, 4), "lon": slice(10, 14)}
    screened = satellite.analysed_sst.where(satellite.quality_level >= 4)
    assert_same(downloads["sst"].sel(region), screened.astype("f8").resample(time="MS").mean())
    assert_same(
        downloads["tp"].sel(region), rain.tp.astype("f8").assign_coords(time=hours[:-1]).resample(time="MS").sum()
    )
    assert_same(downloads["so_110"].sel(region), model.so.isel(depth=1))
    assert_same(downloads["co2"].sel(lat=1.5, lon=11.5), [408.7] * 6 + [411.7])
    assert_same(downloads["fco2"].sel(lat=1.5, lon=11.5), [380, np.nan, 382, 383, 384, 385, 386])
