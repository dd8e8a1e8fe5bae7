"""Projected and unstructured grids lie where pyproj puts them, and other sources are brought onto them."""

import json
import subprocess
from pathlib import Path

import eccodes
import iris_sample_data
import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import rasterio.warp
import xarray as xr

from datakiln.core.errors import DataError
from datakiln.grid import PatchDataset, Stitcher, open_dataset, read_rows

IRIS = Path(iris_sample_data.path)
TIMES = pd.date_range("2001-01-01", periods=2, freq="MS")
SETTINGS = {"kind": "grid", "window": 1, "patch": "whole", "splits": {"train": 2001}, "norm_columns": []}
POLAR = pyproj.CRS("EPSG:3413")
X, Y = np.arange(-1_950_000, 2e6, 100_000), np.arange(1_450_000, -1.5e6, -100_000)


def places_in(crs, x, y):
    longitude, latitude = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform(*np.meshgrid(x, y))
    return latitude, longitude


def smooth(latitude, longitude):
    north, east = np.radians(latitude), np.radians(longitude)
    return 2 + np.cos(north) * (np.sin(east) + np.cos(east) / 2)


def write_polar(path, values, y=Y):
    """Synthetic, and laid out as sea ice products are: in kilometres, north up, with no latitudes."""
    axes = {
        name: (name, axis / 1000, {"standard_name": f"projection_{name}_coordinate", "units": "km"})
        for name, axis in (("y", y), ("x", X))
    }
    mapping = {key: value for key, value in POLAR.to_cf().items() if key != "crs_wkt"}
    ice = (("time", "y", "x"), np.broadcast_to(values, (2, len(y), len(X))).astype("f4"), {"grid_mapping": "polar"})
    xr.Dataset({"ice": ice, "polar": ((), 0, mapping)}, {"time": TIMES, **axes}).to_netcdf(path)
    return path


def write_global(path, step, **variables):
    latitude, longitude = np.arange(-90 + step / 2, 90, step), np.arange(step / 2, 360, step)
    places = np.meshgrid(latitude, longitude, indexing="ij")
    arrays = {
        name: (("time", "lat", "lon"), np.stack([make(*places)] * 2), about)
        for name, (make, about) in variables.items()
    }
    xr.Dataset(arrays, {"time": TIMES, "lat": latitude, "lon": longitude}).to_netcdf(path)
    return path


def built(project, **settings):
    project.configure(a=SETTINGS | settings)
    project.build()
    return open_dataset(project.results / "a", "train")


def assert_placed(result, latitude, longitude):
    """Within a hundredth of a cell."""
    distance = pyproj.Geod(ellps="WGS84").inv
    side = distance(longitude[:, 1:], latitude[:, 1:], longitude[:, :-1], latitude[:, :-1])[2].min()
    assert distance(result.longitude.values, result.latitude.values, longitude, latitude)[2].max() < side / 100


def test_a_polar_dataset_joins_a_projected_product_a_global_grid_and_points(project):
    latitude, longitude = places_in(POLAR, X, Y)
    ice = np.random.default_rng(0).random(latitude.shape, "f4")
    east, north = {"standard_name": "eastward_wind"}, {"standard_name": "northward_wind"}
    pd.DataFrame({"time": TIMES[:1], "lat": latitude[3, 7] + 0.1, "lon": longitude[3, 7], "buoy": 5.0}).to_csv(
        project.folder / "buoys.csv", index=False
    )
    sources = {
        "ice": write_polar(project.folder / "ice.nc", ice),
        "upside": {"path": write_polar(project.folder / "up.nc", ice[::-1], Y[::-1]), "variables": {"same": "ice"}},
        "air": write_global(
            project.folder / "air.nc",
            2,
            t=(smooth, {}),
            u=(lambda north, _: 0 * north, east),
            v=(lambda north, _: 0 * north + 10, north),
        ),
        "buoys": {"path": "buoys.csv", "points": True},
    }
    settings = SETTINGS | {
        "sources": sources,
        "grid": {"like": "ice"},
        "target": "ice",
        "holdout": {"latitude": [89, 90]},
        "allow": ["target_in_input"],
    }
    project.configure(report=True, a=settings, b=settings | {"normalizer": "results/a", "splits": {"new": 2001}})
    project.build()
    result = open_dataset(project.results / "b", "new").isel(time=0)
    assert_placed(result, latitude, longitude)
    np.testing.assert_array_equal(result.ice, ice)
    np.testing.assert_array_equal(result.same, ice)
    np.testing.assert_array_equal(result.holdout, latitude >= 89)
    np.testing.assert_allclose(result.t, smooth(latitude, longitude), atol=0.01)
    assert np.argwhere(result.buoy.notnull().values).tolist() == [[3, 7]]
    # A wind from the south blows towards the origin of the plane.
    x, y = np.meshgrid(X, Y)
    far = latitude < 86
    np.testing.assert_allclose(result.u.values[far], (-10 * x / np.hypot(x, y))[far], atol=0.02)
    np.testing.assert_allclose(result.v.values[far], (-10 * y / np.hypot(x, y))[far], atol=0.02)
    assert set(read_rows(project.results / "b", "new").read_all()["latitude"].to_numpy().round(3)) == set(
        latitude.round(3).ravel()
    )

    dataset = PatchDataset(project.results / "b", "new")
    stitcher = Stitcher(dataset)
    stitcher.add([0, 1], dataset.batch([0, 1])[1])
    stitcher.to_xarray().drop_vars("holdout").to_netcdf(project.folder / "map.nc")
    with rasterio.open(f"netcdf:{project.folder / 'map.nc'}:ice") as raster:
        [[east], [north]] = rasterio.warp.transform("EPSG:4326", raster.crs, [longitude[3, 7]], [latitude[3, 7]])
        assert raster.read(1)[raster.index(east, north)] == pytest.approx(ice[3, 7])
    nearest = f"-remapnn,lon={longitude[3, 7]}_lat={latitude[3, 7]}"
    assert float(
        subprocess.check_output(["cdo", "-s", "output", nearest, "-seltimestep,1", project.folder / "map.nc"])
    ) == pytest.approx(ice[3, 7], rel=1e-4)


@pytest.mark.parametrize("step", [0.5, 3])
def test_conservative_regridding_keeps_the_area_weighted_sum_both_ways(project, step):
    random = np.random.default_rng(0)

    def blob(latitude, _):
        return (latitude > 81) * random.random(latitude.shape)

    latitude, longitude = places_in(POLAR, X, Y)
    polar_areas = 1e10 / pyproj.Proj(POLAR).get_factors(longitude, latitude).areal_scale
    # Near the pole, WGS 84 is curved as a sphere of this radius is.
    cell_areas = 6_399_000**2 * np.radians(step) * 2 * np.sin(np.radians(step / 2))
    source = write_global(project.folder / "air.nc", step, t=(blob, {}))
    grid = {"crs": "EPSG:3413", "resolution": 100_000, "x": [-2e6, 2e6], "y": [-1.5e6, 1.5e6]}
    onto = built(project, sources={"air": {"path": source, "regrid": "conservative"}}, grid=grid, target="t").t[0]
    given = xr.load_dataset(source).t[0]
    assert (onto.values * polar_areas).sum() == pytest.approx(
        float((given * np.cos(np.radians(given.lat))).sum()) * cell_areas, rel=2e-3
    )

    ice = blob(latitude, longitude)
    sources = {"ice": {"path": write_polar(project.folder / "ice.nc", ice), "regrid": "conservative"}}
    back = built(project, sources=sources, grid={"resolution": step, "latitude": [78, 90]}, target="ice").ice[0]
    assert float((back * np.cos(np.radians(back.latitude))).sum()) * cell_areas == pytest.approx(
        (ice * polar_areas).sum(), rel=2e-3
    )


def like_a_static_map(project, path, variable):
    """Put a file's first map beside a series, on its own grid."""
    (project.folder / "series.csv").write_text("time,index\n2001-01-01,1\n2001-02-01,2\n")
    sources = {"map": {"path": path, "time": "static", "variables": {"v": variable}}, "series": "series.csv"}
    return built(project, sources=sources, target="index").isel(time=0)


@pytest.mark.parametrize(
    ("name", "variable"),
    [
        ("toa_brightness_stereographic.nc", "data"),
        ("rotated_pole.nc", "air_pressure_at_sea_level"),
        ("tas_rotated_grid_EUR11.nc", "tas"),
    ],
)
def test_a_real_file_with_a_grid_mapping_keeps_its_cells(project, request, name, variable):
    path = IRIS / name if (IRIS / name).exists() else request.getfixturevalue("samples") / "raw" / name
    with xr.open_dataset(path) as file:
        values = file[variable].squeeze().load()
        crs = pyproj.CRS.from_cf(file[values.attrs["grid_mapping"]].attrs)
    result = like_a_static_map(project, path, variable)
    assert_placed(result, *places_in(crs, *(values[axis].astype(float) for axis in values.dims[::-1])))
    np.testing.assert_array_equal(result.v, values)


def write_grib(path, sample, **keys):
    message = eccodes.codes_grib_new_from_samples(sample)
    for key, value in keys.items():
        eccodes.codes_set(message, key, value)
    eccodes.codes_set_values(
        message, np.ones(keys.get("numberOfDataPoints") or eccodes.codes_get(message, "numberOfDataPoints"))
    )
    places = [eccodes.codes_get_array(message, key) for key in ("latitudes", "longitudes")]
    eccodes.codes_set(message, "bitsPerValue", 24)
    eccodes.codes_set_values(message, smooth(*places))
    path.write_bytes(eccodes.codes_get_message(message))
    return path


LAMBERT = {
    "gridType": "lambert", "Nx": 30, "Ny": 20, "numberOfDataPoints": 600, "DxInMetres": 40e3, "DyInMetres": 40e3,
    "latitudeOfFirstGridPointInDegrees": 21.1, "longitudeOfFirstGridPointInDegrees": 237.3, "jScansPositively": 1,
    "LaDInDegrees": 38.5, "Latin1InDegrees": 38.5, "Latin2InDegrees": 38.5, "LoVInDegrees": 262.5, "shapeOfTheEarth": 6,
}  # fmt: skip
ROTATED = {"latitudeOfSouthernPoleInDegrees": -40, "longitudeOfSouthernPoleInDegrees": 10}


@pytest.mark.parametrize(("sample", "keys"), [(None, {}), ("GRIB2", LAMBERT), ("rotated_ll_sfc_grib2", ROTATED)])
def test_a_grib_projection_keeps_its_cells(project, sample, keys):
    path = write_grib(project.folder / "in.grib", sample, **keys) if sample else IRIS / "polar_stereo.grib2"
    with xr.open_dataset(path, engine="cfgrib", indexpath="") as file:
        [values] = file.load().data_vars.values()
    result = like_a_static_map(project, path, values.attrs["GRIB_shortName"] if values.name != "t2m" else "t2m")
    assert result.v.dims == ("y", "x")
    assert_placed(result, values.latitude.values, values.longitude.values)
    np.testing.assert_array_equal(result.v, values)


@pytest.mark.parametrize("crs", ["EPSG:32633", "EPSG:27700", "EPSG:2263"])
def test_a_geotiff_keeps_its_cells_and_its_missing_values(project, crs):
    values, transform = (
        np.arange(48, dtype="i2").reshape(6, 8),
        rasterio.transform.from_origin(500_000, 400_000, 30, 30),
    )
    with rasterio.open(project.folder / "in.tif", "w", "GTiff", 8, 6, 1, crs, transform, "int16", nodata=5) as raster:
        raster.write(values, 1)
        raster.scales = [0.5]
    result = like_a_static_map(project, "in.tif", "band_1")
    assert_placed(result, *places_in(crs, 500_015 + 30 * np.arange(8.0), 399_985 - 30 * np.arange(6.0)))
    np.testing.assert_array_equal(result.v, np.where(values == 5, np.nan, values / 2))


@pytest.mark.parametrize("resolution", [1, 10])
def test_a_reduced_gaussian_grid_fills_every_cell(project, resolution):
    path = write_grib(project.folder / "in.grib", "reduced_gg_pl_32_grib2", dataDate=20010101)
    result = built(
        project, sources={"air": {"path": path, "variables": {"v": "t"}}}, grid={"resolution": resolution}, target="v"
    ).v[0]
    np.testing.assert_allclose(
        result, smooth(*np.meshgrid(result.latitude, result.longitude, indexing="ij")), atol=0.03
    )


def test_an_unstructured_grid_fills_the_region_that_it_covers_and_no_more(project):
    latitude, longitude = (degrees.ravel() for degrees in np.meshgrid(np.arange(0.0, 21), np.arange(0.0, 31)))
    values = (("time", "cell"), [smooth(latitude, longitude)] * 2, {"CDI_grid_type": "unstructured"})
    xr.Dataset({"v": values}, {"time": TIMES, "lat": ("cell", latitude), "lon": ("cell", longitude)}).to_netcdf(
        project.folder / "in.nc"
    )
    result = built(
        project, source="in.nc", grid={"resolution": 0.5, "latitude": [-5, 25], "longitude": [-5, 35]}, target="v"
    ).v[0]
    inside = result.sel(latitude=slice(0, 20), longitude=slice(0, 30))
    np.testing.assert_allclose(
        inside, smooth(*np.meshgrid(inside.latitude, inside.longitude, indexing="ij")), atol=0.01
    )
    assert result.count() == result.sel(latitude=slice(-1, 21), longitude=slice(-1, 31)).count()


def test_a_region_of_a_projection_is_chosen_by_x_and_y(project):
    ice = np.random.default_rng(0).random((len(Y), len(X)), "f4")
    settings = {"source": write_polar(project.folder / "ice.nc", ice), "target": "ice"}
    with pytest.raises(DataError, match="Choose its region with `x` and `y`"):
        built(project, **settings, grid={"like": "source", "latitude": [80, 90]})
    np.testing.assert_array_equal(
        built(project, **settings, grid={"like": "source", "x": [0, 1e6], "y": [1e6, 2e6]}).ice[0], ice[:5, 20:30]
    )
    assert json.loads((project.results / "a" / "normalizer.json").read_text())["x"] == list(X[20:30])
