"""Real downloads build to the values that netCDF4 and cfgrib read from them."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

EVERY_YEAR = {"splits": {"train": [1800, 2200]}, "window": 1, "patch": 1}


def read_by_netcdf4(paths, name, latitude="lat", longitude="lon", level=()):
    """Return the files' maps as (time, latitude, longitude), with both axes ascending."""
    maps = []
    for path in paths:
        with netCDF4.Dataset(path) as file:
            values = file[name][(slice(None), *level)].astype("f8").filled(np.nan)
            values = values.reshape(-1, *values.shape[-2:])
            maps.append(values[:, np.argsort(file[latitude][:])][:, :, np.argsort(file[longitude][:])])
    return np.concatenate(maps)


def built_beside_a_year(kiln, source):
    """Build an undated source on its own grid, beside a series that gives the cube the months of 2001."""
    kiln.folder.joinpath("year.csv").write_text("time,count\n" + "".join(f"2001-{n:02},{n}\n" for n in range(1, 13)))
    return kiln.build(sources={"year": {"path": "year.csv"}, "product": source}, **EVERY_YEAR).channel()


@pytest.mark.parametrize(
    ("pattern", "name", "axes"),
    [
        ("sst/*.nc", "sst_mean", {}),
        ("sst/*.nc", "ice", {}),
        ("wind/uas*.nc", "uas", {}),
        ("wind/vas*.nc", "vas", {}),
        ("N2O_*.nc", "SST", {"latitude": "latitude", "longitude": "longitude"}),
    ],
)
def test_dated_maps(kiln, samples, pattern, name, axes):
    kiln.build(source=samples / "raw" / pattern, target=name, columns=[], **EVERY_YEAR)
    expected = read_by_netcdf4(sorted((samples / "raw").glob(pattern)), name, **axes)
    np.testing.assert_array_equal(kiln.channel(), expected.astype("f4"))


def test_a_pressure_level_on_a_365_day_calendar(kiln, samples):
    [path] = (samples / "raw").glob("o3_*.nc")
    kiln.build_with(path=path, variables={"v": "o3"}, select={"plev": 50000}, dataset_settings=EVERY_YEAR)
    kiln.assert_right("1850-01", read_by_netcdf4([path], "o3", level=[5]), tolerance=0)


def test_files_that_share_a_month(kiln, samples):
    paths = sorted((samples / "raw" / "overlap").iterdir())
    kiln.build_with(path=paths, variables={"v": "tas"}, overlap="last", dataset_settings=EVERY_YEAR)
    kiln.assert_right("2080-12", np.delete(read_by_netcdf4(paths, "tas"), 228, axis=0), tolerance=0)


def test_climatologies_and_a_static_map(kiln, samples):
    raw = samples / "raw"
    path = raw / "salinity" / "surface_woa18_A5B7_s{month}_01.nc"
    found = built_beside_a_year(kiln, {"path": path, "variables": {"v": "salinity_mean"}, "time": "climatology"})
    np.testing.assert_array_equal(found, read_by_netcdf4(sorted(path.parent.iterdir()), "salinity_mean").astype("f4"))
    found = built_beside_a_year(
        kiln, {"path": raw / "sstdata_netcdf.nc", "variables": {"v": "sst"}, "time": "climatology"}
    )
    np.testing.assert_array_equal(found, read_by_netcdf4([raw / "sstdata_netcdf.nc"], "sst")[..., :-1])
    found = built_beside_a_year(kiln, {"path": raw / "etopo120.cdf", "variables": {"v": "ROSE"}})
    np.testing.assert_array_equal(found, read_by_netcdf4([raw / "etopo120.cdf"] * 12, "ROSE", "ETOPO120Y", "ETOPO120X"))


def test_hourly_grib(kiln, samples):
    path = samples / "raw" / "era5-2mt-2019-03-uk.grib"
    kiln.build(source=path, target="t2m", time_step="1h", **EVERY_YEAR)
    expected = xr.load_dataset(path, engine="cfgrib", indexpath="").t2m.sortby("latitude")
    kiln.assert_right("2019-03-01T00", expected, tolerance=0)


def test_trajectories(kiln, samples):
    path, name = samples / "raw" / "dsg_trajectory_example.nc", "fCO2_recommended"
    kiln.build_with(
        path=path, variables={"v": name}, points=True, dataset_settings={"grid": {"resolution": 5}, **EVERY_YEAR}
    )
    with netCDF4.Dataset(path) as file:
        table = pd.DataFrame({each: file[each][:].filled(np.nan) for each in ("time", "latitude", "longitude", name)})
    cells = [pd.to_datetime(table.time, unit="s").dt.month - 6, table.latitude // 5 + 18, table.longitude // 5 + 36]
    means = table[name].astype(float).groupby([each.astype(int) for each in cells]).mean()
    expected = np.full((6, 36, 72), np.nan)
    expected[tuple(np.transpose(means.index.tolist()))] = means
    kiln.assert_right("2015-06", expected, tolerance=1e-4)


def test_a_rotated_grid_has_its_origin_where_its_pole_puts_it(kiln, samples):
    path = samples / "raw" / "tas_rotated_grid_EUR11.nc"
    grid = {"resolution": 1, "latitude": [50.25, 51.25], "longitude": [17.5, 18.5]}
    kiln.build_with(path=path, variables={"v": "tas"}, dataset_settings={"grid": grid, **EVERY_YEAR})
    around_origin = xr.load_dataset(path).tas.sel(rlat=slice(-0.5, 0.5), rlon=slice(-0.32, 0.32))
    kiln.assert_right("2006-01", [[[around_origin.mean()]]], tolerance=0.05)
