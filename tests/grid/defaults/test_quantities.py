"""What a value means decides how it is aggregated and regridded: classes, directions, vectors, units and codes."""

import shutil
import subprocess

import eccodes
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pyproj import Geod, Proj
from sklearn.preprocessing import StandardScaler

from datakiln.grid import Normalizer
from tests.grid.arrays.test_places import EUROPE, rotated_grid
from tests.grid.downloads.products import assert_same, maps, months

COARSE = {"resolution": 2, "latitude": [0, 4], "longitude": [10, 14]}
DAYS = pd.date_range("2000-01-01", "2000-01-31")
LAMBERT = {"lat_1": 40, "lat_2": 40, "lat_0": 40, "lon_0": 0, "R": 6371229}


def classes(times, **options):
    source = maps(times, **options)
    source["v"] = source.v.copy(data=np.random.default_rng(0).choice(np.int8([1, 5, 9]), source.v.shape))
    return source


def test_a_cell_and_step_get_the_class_that_covers_most_of_them(downloads):
    source = classes(DAYS)
    source.v.attrs["flag_values"] = [1, 5, 9]
    downloads.build({"a": {"path": downloads.save("a.nc", source), "aggregate": "mean"}}, grid=COARSE)
    areas = np.cos(np.radians(source.lat))
    shares = [((source.v == name) * areas).sum("time").coarsen(lat=2, lon=2).sum() for name in (1, 5, 9)]
    assert_same(downloads["v"][0], np.array([1, 5, 9])[np.argmax(shares, axis=0)])


def test_classes_from_a_coarser_source_are_the_nearest(downloads):
    source = classes(months())
    chosen = {"path": downloads.save("a.nc", source), "quantities": {"v": "class"}}
    downloads.build({"a": chosen}, grid=COARSE | {"resolution": 0.5})
    assert_same(downloads["v"], source.v.values.repeat(2, 1).repeat(2, 2))


@pytest.mark.skipif(not shutil.which("cdo"), reason="needs cdo")
@pytest.mark.parametrize("is_rotated", [False, True])
def test_classes_agree_with_cdos_largest_area_fraction(downloads, is_rotated):
    source = rotated_grid()[0] if is_rotated else maps(months(count=2), np.arange(40, 60, 0.3), np.arange(5, 30, 0.3))
    rows, columns = np.indices(source.v.shape[1:])
    source["v"] = source.v.copy(data=np.stack([1.0 + (rows // 9 + 2 * (columns // 11)) % 4] * 2))
    source.v.attrs["flag_values"] = [1, 2, 3, 4]
    for name, units in {"lat": "degrees_north", "lon": "degrees_east", "rlat": "degrees", "rlon": "degrees"}.items():
        if name in source.coords:
            standard = {"rlat": "grid_latitude", "rlon": "grid_longitude", "lat": "latitude", "lon": "longitude"}[name]
            source[name].attrs |= {"units": units, "standard_name": standard}
    grid = EUROPE["grid"] | {"resolution": 1}
    downloads.build({"a": downloads.save("a.nc", source)}, grid=grid)
    found, folder = downloads["v"][0], downloads.project.folder
    axes = f"xsize={found.lon.size}\nysize={found.lat.size}\nxfirst={found.lon.item(0)}\nyfirst={found.lat.item(0)}"
    (folder / "grid.txt").write_text(f"gridtype=lonlat\n{axes}\nxinc=1\nyinc=1\n")
    subprocess.run(["cdo", "-s", "remaplaf,grid.txt", "a.nc", "cdo.nc"], cwd=folder, check=True)
    agreeing = found.values == xr.load_dataset(folder / "cdo.nc").v.values[0]
    # Where two classes cover nearly the same area, either may win.
    assert agreeing.mean() > (0.97 if is_rotated else 0.995)


def test_bare_integers_of_a_few_values_are_refused_only_if_they_would_be_averaged(downloads):
    source = classes(months())
    path = downloads.save("a.nc", source)
    assert_same(downloads.build({"a": path})["v"], source.v)
    assert "`quantities: {v: class}`" in downloads.refusal({"a": path}, grid=COARSE)
    assert set(downloads.build({"a": {"path": path, "quantities": {"v": "class"}}}, grid=COARSE)["v"].values.flat) <= {
        1,
        5,
        9,
    }
    downloads.build({"a": {"path": path, "quantities": {"v": "plain"}}}, grid=COARSE)
    assert_same(downloads["v"], source.v.coarsen(lat=2, lon=2).mean(), 0.01)
    downloads.build({"a": {"path": path, "variables": {"v": "v // 4 % 2"}}}, grid=COARSE)
    assert_same(downloads["v"], (source.v // 4 % 2).coarsen(lat=2, lon=2).mean(), 0.01)


def test_classes_are_not_added_up_and_have_no_climatology(downloads):
    chosen = {"path": downloads.save("a.nc", classes(DAYS)), "quantities": {"v": "class"}}
    assert "`aggregate: mean`" in downloads.refusal({"a": chosen | {"aggregate": "sum"}})
    assert "Remove it from `transform`" in downloads.refusal(
        {"a": chosen | {"aggregate": "mean"}}, transform={"v": "anomaly"}
    )
    assert set(downloads.build({"a": chosen | {"aggregate": "mean"}})["v"].values.flat) <= {1, 5, 9}


@pytest.mark.parametrize("attributes", [{"standard_name": "wind_from_direction"}, {"units": "degrees true"}])
def test_directions_are_averaged_as_unit_vectors(downloads, attributes):
    source = maps(DAYS[:30])
    source.v[::2], source.v[1::2] = 350, 20
    source.v.attrs |= attributes
    downloads.build({"a": {"path": downloads.save("a.nc", source), "aggregate": "mean"}}, grid=COARSE)
    assert_same(downloads["v"], np.full((1, 2, 2), 5), 1e-4)


def test_points_of_directions_and_of_classes(downloads):
    table = pd.DataFrame({"time": "2000-01-05", "lat": 1.0, "lon": 11.0, "v": [350, 20, 5], "kind": [7, 2, 7]})
    source = {"path": downloads.save("a.csv", table), "points": True, "quantities": {"v": "angle", "kind": "class"}}
    downloads.build({"a": source}, grid=COARSE)
    assert_same([downloads["v"][0, 0, 0], downloads["kind"][0, 0, 0]], [5, 7], 1e-4)


def along_axes(latitude, longitude, east=3.0, north=-4.0):
    """Return a steady wind's components along a grid's axes, from the geodesic bearing of each row of cells."""
    geod = Geod(a=6371229, b=6371229)
    onward = geod.inv(longitude[:, 1:-1], latitude[:, 1:-1], longitude[:, 2:], latitude[:, 2:])[0]
    bearing = np.radians(np.pad(onward, ((0, 0), (1, 1)), "edge"))
    return east * np.sin(bearing) + north * np.cos(bearing), north * np.sin(bearing) - east * np.cos(bearing)


def test_winds_on_a_rotated_grid_are_turned_to_east_and_north(downloads):
    source, places = rotated_grid()
    for name, standard, values in zip(
        "uv", ("grid_eastward_wind", "grid_northward_wind"), along_axes(places["lat"][1], places["lon"][1]), strict=True
    ):
        source[name] = source.v.copy(data=np.stack([values] * 2)).assign_attrs(standard_name=standard)
    assert np.ptp(source.u.values) > 1
    downloads.build({"a": downloads.save("a.nc", source)}, grid=EUROPE["grid"])
    np.testing.assert_allclose(downloads["u"], 3, atol=0.01)
    np.testing.assert_allclose(downloads["v"], -4, atol=0.01)
    alone = {"path": downloads.save("v.nc", source.drop_vars("u"))}
    assert "needs the other component" in downloads.refusal({"a": alone}, grid=EUROPE["grid"])
    downloads.build(
        {"a": {"path": [alone["path"], downloads.save("u.nc", source.drop_vars("v"))], "variables": ["v"]}},
        grid=EUROPE["grid"],
    )
    np.testing.assert_allclose(downloads["v"], -4, atol=0.01)


def lambert_message(name, values, *, first, is_southward=False):
    handle = eccodes.codes_grib_new_from_samples("GRIB2")
    keys = {
        "gridDefinitionTemplateNumber": 30,
        "shapeOfTheEarth": 6,
        "Nx": 60,
        "Ny": 40,
        "Dx": 50_000_000,
        "Dy": 50_000_000,
    }
    keys |= {"latitudeOfFirstGridPointInDegrees": first[0], "longitudeOfFirstGridPointInDegrees": first[1] % 360}
    keys |= {"LaDInDegrees": 40, "Latin1InDegrees": 40, "Latin2InDegrees": 40, "LoVInDegrees": 0}
    keys |= {
        "jScansPositively": int(not is_southward),
        "resolutionAndComponentFlags": 8,
        "dataDate": 20000101,
        "dataTime": 0,
    }
    for key, value in (
        keys | {"typeOfLevel": "isobaricInhPa", "level": 500, "shortName": name, "bitsPerValue": 24}
    ).items():
        eccodes.codes_set(handle, key, value)
    eccodes.codes_set_values(handle, (values[::-1] if is_southward else values).ravel())
    return eccodes.codes_get_message(handle)


@pytest.mark.parametrize("is_southward", [False, True])
def test_winds_on_a_lambert_grid_are_turned_however_it_is_scanned(downloads, is_southward):
    x, y = np.meshgrid(50e3 * np.arange(60) - 500e3, 50e3 * np.arange(40) - 800e3)
    longitude, latitude = Proj(proj="lcc", **LAMBERT)(x, y, inverse=True)
    first = (latitude[-is_southward, 0], longitude[-is_southward, 0])
    fields = zip("uvt", (*along_axes(latitude, longitude), latitude), strict=True)
    messages = [lambert_message(name, values, first=first, is_southward=is_southward) for name, values in fields]
    (downloads.project.folder / "a.grib2").write_bytes(b"".join(messages))
    downloads.build({"a": "a.grib2"}, grid={"resolution": 2, "latitude": [36, 46], "longitude": [0, 24]})
    np.testing.assert_allclose(downloads["u"], 3, atol=0.02)
    np.testing.assert_allclose(downloads["v"], -4, atol=0.02)
    np.testing.assert_allclose(downloads["t"][0, :, 5], np.arange(37, 46, 2), atol=0.03)


def test_files_in_other_units_are_refused_and_converted_as_advised(downloads):
    kelvin = maps(months()) + 273.15
    downloads.save("2000.nc", kelvin.v[:12].assign_attrs(units="K"))
    downloads.save("2001.nc", kelvin.v[12:].assign_attrs(units="kelvin"))
    assert_same(downloads.build({"a": "2*.nc"})["v"], kelvin.v)
    downloads.save("2001.nc", (kelvin.v[12:] - 273.15).assign_attrs(units="degrees_C"))
    assert 'units: {v: "K"}' in downloads.refusal({"a": "2*.nc"})
    assert_same(downloads.build({"a": {"path": "2*.nc", "units": {"v": "K"}}})["v"], kelvin.v)
    downloads.build({"a": {"path": "2*.nc", "units": {"v": "degC"}, "variables": {"v": "2 * v"}, "where": "v > 20"}})
    assert_same(downloads["v"], (2 * (kelvin.v - 273.15)).where(kelvin.v > 293.15), 1e-4)
    assert "cannot be converted to m" in downloads.refusal({"a": {"path": "2*.nc", "units": {"v": "m"}}})


def test_a_saved_normalizer_refuses_other_units_and_other_expressions(downloads):
    source = maps(months(), names=("t", "v"))
    downloads.build({"a": downloads.save("a.nc", source.assign(t=source.t.assign_attrs(units="K")))})
    saved = {"normalizer": shutil.copy(downloads.folder / "normalizer.json", downloads.project.folder / "fit.json")}
    path = downloads.save("b.nc", source.assign(t=(source.t - 273.15).assign_attrs(units="degC")))
    assert 'units: {t: "K"}' in downloads.refusal({"a": path}, **saved)
    assert_same(downloads.build({"a": {"path": path, "units": {"t": "K"}}}, **saved)["t"], source.t, 1e-4)
    message = downloads.refusal({"a": {"path": "a.nc", "variables": {"t": "t / 2", "v": "v"}}}, **saved)
    assert "is made as 't / 2'" in message
    assert "allow: [mixed_units]" in message


@pytest.mark.parametrize(
    ("name", "units", "low", "high"), [("siconc", "1", 0.9, 1), ("v", "%", 95, 100), ("tp", "m", 9, 10)]
)
def test_the_zeros_of_ice_and_rain_are_data(downloads, name, units, low, high):
    source = maps(months(), names=[name])
    source[name][:] = np.random.default_rng(0).uniform(low, high, source[name].shape)
    source[name][:, 0], source[name].attrs["units"] = 0, units
    assert_same(downloads.build({"a": downloads.save("a.nc", source)}, target=name)[name], source[name])


def test_every_code_is_named_and_one_real_extreme_is_not(downloads):
    source = maps(months())
    source.v[0, 0, 0] = 500
    assert_same(downloads.build({"a": downloads.save("a.nc", source)})["v"], source.v)
    source.v[0, 0, :], source.v[1, 0, :2] = [-999, -9999, 1e20, 32767], -77
    assert "missing_values: [-9999, -999, -77, 32767, 1e+20]" in downloads.refusal(
        {"a": downloads.save("a.nc", source)}
    )


def test_tiny_values_are_scaled_as_standard_scaler_does(downloads):
    source = maps(months()).astype("f8") * 1e-16
    downloads.build({"a": downloads.save("a.nc", source)}, norm_columns=None, scaler="standard")
    expected = StandardScaler().fit_transform(source.v.values.reshape(-1, 1))
    assert_same(Normalizer.load(downloads.folder).transform("v", source.v.values.reshape(-1, 1)), expected, 1e-5)


def test_float64_stays_exact_up_to_the_cube(downloads):
    source = maps(months()).astype("f8") / 6 + 101_325
    downloads.build({"a": downloads.save("a.nc", source)}, norm_columns=None, scaler="standard")
    assert_same(downloads["v"], (source.v - source.v.mean()) / source.v.std(), 1e-6)


def test_three_faults_are_told_in_one_run_and_nothing_is_published(downloads):
    source = maps(months(), names=("t", "v"))
    source.t[0, 0, 0] = -999
    sources = {"a": {"path": downloads.save("a.nc", source), "variables": {"t": "t", "twice": "2 * v", "v": "v"}}}
    message = downloads.refusal(sources, splits={"train": [2000, 2001], "test": [2001, 2001]})
    assert "allow: [overlapping_splits, repeated_values, target_in_input]" in message
    assert not list(downloads.folder.glob("*.npy"))
