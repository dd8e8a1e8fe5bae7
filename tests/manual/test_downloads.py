"""The manual's configs for downloads that the example lacks, built on small synthetic products."""

import contextlib

import numpy as np
import pandas as pd
import xarray as xr
import yaml

from datakiln.grid import Normalizer
from tests.grid.arrays.test_grib import message
from tests.grid.downloads.products import Downloads, assert_same, maps, months
from tests.project import snippets

AXIS = np.arange(18.0)


def first_batch(project, page):
    """Build the config that opens a page, as it stands, and run the page's Python. Returns its `batch`."""
    project.configure(**yaml.safe_load(snippets(page, "yaml")[0])["datasets"])
    project.build()
    with contextlib.chdir(project.folder):
        exec(snippets(page, "python")[0], names := {})
    return [tensor.numpy() for tensor in names["batch"]]


def test_the_page_on_array_files_goes_from_grib_to_a_batch(project):
    corner = {"latitudeOfFirstGridPointInDegrees": 17, "longitudeOfLastGridPointInDegrees": 17}
    grid = {"Ni": 18, "Nj": 18, "iDirectionIncrementInDegrees": 1, "jDirectionIncrementInDegrees": 1, **corner}
    times = pd.date_range("2019-11-20", "2020-01-05 12:00", freq="12h")
    (project.folder / "raw").mkdir()
    with (project.folder / "raw" / "era5_1.grib").open("wb") as file:
        for number, time in enumerate(times):
            for name, level in [("t", 850), ("t", 500), ("u", 850), ("u", 500)]:
                file.write(message(2, time, np.full((18, 18), level + number), shortName=name, level=level, **grid))
    x, y = first_batch(project, "grid-files.md")
    assert x.shape[:4] == (32, 16, 16, 4)
    # The first label is on the fourth day, whose two maps are the numbers 6 and 7.
    np.testing.assert_allclose(Normalizer.load(project.results / "weather").inverse("t_850", y[0]), 856.5, atol=1e-3)


def test_the_page_on_tables_goes_from_three_tables_to_a_batch(project):
    downloads, times = Downloads(project), months("2015-01", 54)
    air = pd.DataFrame({"year": times.year, "month": times.month, "average": np.linspace(400, 410, len(times))})
    downloads.save("raw/co2_mm_mlo.csv", air)
    drivers = maps(times, AXIS, AXIS, names=("sst", "sss")).to_dataframe().reset_index()
    drivers.to_parquet(project.folder / "raw" / "drivers_1.parquet")
    ships = pd.DataFrame({"time": times, "lat": 1.2, "lon": 11.7, "fCO2rec": 300.0 + np.arange(len(times))})
    ships.assign(QC_Flag="A").to_csv(project.folder / "raw" / "socat.tsv.gz", sep="\t", index=False)
    x, y = first_batch(project, "grid-sources.md")
    assert x.shape[:4] == (32, 18, 18, 6)
    labels = Normalizer.load(project.results / "fco2").inverse("fco2", y[:, 1, 12].ravel())
    np.testing.assert_allclose(labels, 305 + np.arange(32), atol=1e-3)


def test_the_config_with_one_line_for_each_kind_of_product_builds(project):
    settings = yaml.safe_load(snippets("downloads.md", "yaml")[1])["datasets"]["fco2"]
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
