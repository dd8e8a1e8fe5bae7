"""NetCDF sources, and the real temperatures of the example, against xarray."""

from pathlib import Path

import iris_sample_data
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.preprocessing import RobustScaler

from datakiln.grid import PatchDataset, Stitcher
from tests.grid.tables import Sea, assert_close
from tests.project import EXAMPLE

IRIS = Path(iris_sample_data.path)


def product(times=None, latitudes=(3.0, 2.0, 1.0, 0.0)):
    times = pd.date_range("2000-01-01", periods=36, freq="MS") if times is None else times
    random, shape = np.random.default_rng(0), (len(times), len(latitudes), 5)
    maps = {name: (("time", "lat", "lon"), random.normal(20, 3, shape).round(2)) for name in ("sst", "pco2")}
    return xr.Dataset(maps, {"time": times, "lat": list(latitudes), "lon": np.arange(5.0)})


def as_channel(variable):
    return variable.sortby("lat").transpose("lat", "lon", "time").values.astype("f4")


def built(sea, dataset, encoding=None, **settings):
    dataset.to_netcdf(sea.project.folder / "a.nc", encoding=encoding)
    return sea.build("a.nc", norm_columns=[], **settings)


@pytest.mark.parametrize("source", ["feather", "without land", "netcdf"])
def test_the_workflow_gives_the_real_temperatures_as_xarray_and_robust_scaler_do(project, source):
    pd.read_feather(EXAMPLE / "sst.feather").dropna().to_feather(project.folder / "ocean.feather")
    path = {"feather": EXAMPLE / "sst.feather", "without land": "ocean.feather", "netcdf": IRIS / "ostia_monthly.nc"}[
        source
    ]
    target = "surface_temperature" if source == "netcdf" else "sst"
    splits = {"train": [2006, 2008], "test": [2009, 2010]}
    project.configure(sea={"kind": "grid", "source": path, "target": target, "splits": splits, "window": 4, "patch": 6})
    project.snakemake()
    sst = xr.load_dataset(IRIS / "ostia_monthly.nc").surface_temperature.transpose("latitude", "longitude", "time")
    scaler = RobustScaler().fit(sst.sel(time=slice("2006", "2008")).values.astype("f8").reshape(-1, 1))
    for split, months in (("train", slice("2006", "2008")), ("test", slice("2008-10", "2010"))):
        cube, part = Sea(project).cube(split), sst.sel(time=months)
        expected = scaler.transform(part.values.astype("f8").reshape(-1, 1)).reshape(part.shape)
        np.testing.assert_array_equal(cube[..., 4], expected.astype("f4"))
        for position, values in enumerate((part.time.dt.year, part.time.dt.month, part.latitude, part.longitude)):
            np.testing.assert_allclose(
                cube[..., position], values.broadcast_like(part).transpose(*part.dims), rtol=2e-7
            )
    assert project.warnings("sea") == []


@pytest.mark.parametrize("name", ["A1B_north_america.nc", "E1_north_america.nc"])
def test_annual_means_on_a_360_day_calendar_build_as_they_are(sea, name):
    sea.build(IRIS / name, target="air_temperature", time_step="year", splits={"train": [1860, 2099]}, norm_columns=[])
    air = xr.load_dataset(IRIS / name).air_temperature
    np.testing.assert_array_equal(sea.cube()[..., 3], air.transpose("latitude", "longitude", "time"))
    assert sea.cube()[0, 0, :, 0].tolist() == air.time.dt.year.values.tolist()


@pytest.mark.parametrize("calendar", ["noleap", "360_day", "all_leap", "julian", "standard"])
def test_days_run_on_without_a_gap_in_any_calendar(sea, calendar):
    dataset = product(xr.date_range("2099-12-20", "2100-03-10", calendar=calendar, use_cftime=True))
    built(sea, dataset, time_step="day", splits={"train": [2099, 2100]})
    assert_close(sea.cube()[..., -1], as_channel(dataset.pco2))
    stitched = Stitcher(PatchDataset(sea.folder, "train")).to_xarray()
    assert stitched.time.dt.strftime("%F").values.tolist() == dataset.time.dt.strftime("%F").values.tolist()[2:]
    assert sea.warnings == ""


def test_packing_chunks_axis_order_and_a_map_without_time(sea):
    dataset = product()
    dataset["sst"] = dataset.sst.where(dataset.sst > 18).transpose("lon", "time", "lat")
    dataset["depth"] = dataset.pco2.isel(time=0, drop=True)
    packing = {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -32768, "chunksizes": (2, 36, 3), "zlib": True}
    cube = built(sea, dataset, {"sst": packing}, splits={"train": [2000, 2002]}).cube()
    for position, name in enumerate(("sst", "depth", "pco2"), 4):
        assert_close(cube[..., position], as_channel(dataset[name].broadcast_like(dataset.pco2)))


def test_axes_are_found_by_their_attributes_and_months_may_be_counted(sea):
    dataset = product(np.arange(36) + 480.5)
    renamed = dataset.rename(lat="Y", lon="X", time="T")
    for name, units in {"Y": "degree_north", "X": "degrees_east", "T": "months since 1960-01-01"}.items():
        renamed[name].attrs["units"] = units
    assert_close(built(sea, renamed).cube()[..., -1], as_channel(dataset.pco2[:24]))


def test_a_mean_stamped_with_the_end_of_its_month_counts_for_that_month(sea):
    edges = (pd.date_range("2000-01-01", periods=37, freq="MS") - pd.Timestamp("2000")).days.to_numpy()
    dataset = product(edges[1:]).assign(bounds=(("time", "two"), np.column_stack([edges[:-1], edges[1:]])))
    dataset.time.attrs.update(units="days since 2000-01-01", bounds="bounds")
    assert_close(built(sea, dataset).cube()[..., -1], as_channel(dataset.pco2[:24]))


@pytest.mark.parametrize(
    ("attributes", "encoding"),
    [
        ({"valid_range": [17.0, 22.0]}, {}),
        ({"valid_min": 17.0}, {}),
        (
            {"valid_range": np.int16([-300, 200])},
            {"dtype": "i2", "scale_factor": 0.01, "add_offset": 20, "_FillValue": -9999},
        ),
    ],
)
def test_values_outside_the_valid_range_are_missing_as_netcdf4_reads_them(sea, attributes, encoding):
    dataset = product(latitudes=(0.0, 1.0, 2.0))
    dataset.pco2.attrs.update(attributes)
    cube = built(sea, dataset, {"pco2": encoding}).cube()
    with netCDF4.Dataset(sea.project.folder / "a.nc") as file:
        assert_close(cube[..., -1], file["pco2"][:24].filled(np.nan).transpose(1, 2, 0).astype("f4"))
    assert "values outside its valid range, 17 to" in sea.warnings


def test_one_file_for_each_variable_and_year_or_month(sea):
    dataset = product()
    for year, each in dataset.sst.groupby("time.year"):
        each.to_netcdf(sea.project.folder / f"a_sst_{year}.nc")
    for step in range(35):
        dataset.pco2[step].to_netcdf(sea.project.folder / f"b_{step}.nc")
    cube = sea.build("*.nc", norm_columns=[]).cube()
    assert_close(cube[..., 4:], np.stack([as_channel(dataset.sst[:24]), as_channel(dataset.pco2[:24])], axis=-1))
    assert sea.warnings == "test: no file has `pco2` for 1 month (2002-12). It is missing there."


@pytest.mark.parametrize("latitudes", [(0.5, 1.5, 2.5, 3.5), (0.0, 2.0), (0.0, 1.0, 2.0)])
def test_files_on_different_grids_are_refused_with_both_named(sea, latitudes):
    product().sst.to_netcdf(sea.project.folder / "a.nc")
    product(latitudes=latitudes).pco2.to_netcdf(sea.project.folder / "b.nc")
    message = sea.refusal("*.nc")
    assert "a.nc has latitudes 4 from 0 to 3" in message
    assert f"b.nc has latitudes {len(latitudes)} from {latitudes[0]:g} to {latitudes[-1]:g}" in message


def test_a_variable_with_several_depths_is_named_with_the_way_out(sea):
    dataset = product()
    dataset.assign(sst=dataset.sst.expand_dims(depth=[0, 10, 50])).to_netcdf(sea.project.folder / "a.nc")
    assert "a.nc: `sst` has 3 values of `depth`" in sea.refusal("a.nc")
    assert sea.build("a.nc", columns=["month"]).cube().shape == (4, 5, 24, 2)


def test_a_curvilinear_grid_is_refused(sea):
    assert "curvilinear" in sea.refusal(IRIS / "orca2_votemper.nc")
