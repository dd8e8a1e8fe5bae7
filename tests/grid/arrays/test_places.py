"""Which variables are the place, plain grids in disguise, and curvilinear grids."""

from pathlib import Path

import iris_sample_data
import numpy as np
import pytest
import xarray as xr

from datakiln.grid.grid import Grid, Points
from tests.grid.arrays.field import LATITUDES, LONGITUDES, MONTHS, field, field_in, opened, right_values

IRIS = Path(iris_sample_data.path)
EUROPE = {"grid": {"resolution": 2, "latitude": [44, 56], "longitude": [8, 28]}}


@pytest.mark.parametrize(
    "marks",
    [
        ({"units": "degree_N"}, {"units": "degrees East"}),
        ({"standard_name": "latitude"}, {"standard_name": "longitude"}),
    ],
)
@pytest.mark.parametrize("names", [("Y", "X"), ("lon", "lat")], ids=["unusual", "swapped"])
def test_attributes_beat_names(kiln, marks, names):
    dataset = field().rename(lat=names[0], lon=names[1])
    for name, attributes in zip(names, marks, strict=True):
        dataset[name].attrs = attributes
    kiln.build(dataset).assert_right()


@pytest.mark.parametrize(("name", "order"), [("expver", 1), ("expver", -1)])
def test_slices_that_never_overlap_are_merged(kiln, name, order):
    v = field().v
    halves = [v.where(v.time < MONTHS[20]), v.where(v.time >= MONTHS[20])][::order]
    kiln.build(xr.concat(halves, name).assign_coords({name: [1, 5]}).transpose("time", ...)).assert_right()


def test_slices_that_overlap_must_be_selected(kiln):
    dataset = xr.concat([field() + 1, field()], "expver").assign_coords(expver=[1, 5])
    assert "`expver`" in kiln.refusal(dataset)
    kiln.build_with(select={"expver": 5}).assert_right()


@pytest.mark.parametrize("form", ["rows", "columns", "repeated in time"])
def test_two_dimensional_coordinates_that_are_constant_along_one_axis_collapse(kiln, form):
    dataset = field().rename(lat="y", lon="x")
    latitude, longitude = xr.broadcast(dataset.y, dataset.x, *([dataset.time] if form == "repeated in time" else []))[
        :2
    ]
    order = ("x", "y") if form == "columns" else ("y", "x")
    placed = {"nav_lat": latitude.transpose(..., *order).variable, "nav_lon": longitude.transpose(..., *order).variable}
    kiln.build(dataset.drop_vars(["y", "x"]).assign_coords(placed)).assert_right()


@pytest.mark.parametrize("extra", [[360], [360, 420], [0]])
def test_a_meridian_that_repeats_counts_once(kiln, extra):
    dataset = field()
    again = dataset.sel(lon=np.mod(extra, 360)).assign_coords(lon=np.array(extra, float))
    kiln.build(xr.concat([dataset, again], "lon")).assert_right()
    assert "meridian" not in kiln.warnings
    assert "`v` has a meridian twice" in kiln.refusal(xr.concat([dataset, again + 1], "lon"))


def test_longitudes_that_are_labelled_past_a_whole_turn_are_the_same_grid(kiln):
    field().isel(time=slice(12)).to_netcdf(kiln.folder / "a.nc")
    turned = field().isel(time=slice(12, None)).roll(lon=-1, roll_coords=True)
    turned.assign_coords(lon=LONGITUDES + 60).to_netcdf(kiln.folder / "b.nc")
    kiln.build_with(path="*.nc").assert_right()


def test_a_region_across_both_seams_stays_in_one_piece(kiln):
    kiln.build_with(field().assign_coords(lon=np.linspace(-30, 200, 6))).assert_right()


def smooth(latitude, longitude):
    return 10 + latitude / 10 + longitude / 20


def rotated_grid():
    """Return a smooth field on a grid whose origin is at 50.75 N, 18 E, and the true place of each cell."""
    rlat, rlon = np.arange(-10, 10.1, 0.25), np.arange(-12, 12.1, 0.25)
    north, east, tilt = *np.radians(np.meshgrid(rlat, rlon, indexing="ij")), np.radians(50.75)
    # By the spherical law of cosines, which the code under test does not use.
    latitude = np.arcsin(np.sin(north) * np.cos(tilt) + np.cos(north) * np.cos(east) * np.sin(tilt))
    longitude = 18 + np.degrees(np.arcsin(np.cos(north) * np.sin(east) / np.cos(latitude)))
    values = np.stack([smooth(np.degrees(latitude), longitude)] * 2)
    pole = {"grid_north_pole_latitude": 39.25, "grid_north_pole_longitude": -162.0}
    variables = {
        "v": (("time", "rlat", "rlon"), values, {"grid_mapping": "pole"}),
        "pole": ((), 0, {"grid_mapping_name": "rotated_latitude_longitude", **pole}),
    }
    places = {"lat": (("rlat", "rlon"), np.degrees(latitude)), "lon": (("rlat", "rlon"), longitude)}
    return xr.Dataset(variables, {"time": MONTHS[:2], "rlat": rlat, "rlon": rlon}), places


def assert_smooth(kiln):
    expected = smooth(np.arange(45, 56, 2)[:, None], np.arange(9, 28, 2))
    kiln.assert_right(expected=np.stack([expected] * 2), tolerance=0.01)


@pytest.mark.parametrize("form", ["pole", "named as degrees", "chosen", "centres", "transposed centres"])
def test_a_rotated_grid_is_placed_truly(kiln, form):
    dataset, places = rotated_grid()
    chosen = {"coordinates": {"latitude": "rlat", "longitude": "rlon"}} if form == "chosen" else {}
    if form == "named as degrees":
        dataset = dataset.rename(rlat="lat", rlon="lon")
    if "centres" in form:
        dataset = dataset.drop_vars("pole").assign_coords(places)
        dataset["v"] = dataset.v.transpose("rlon", "time", "rlat") if "transposed" in form else dataset.v
    assert_smooth(kiln.build_with(dataset, dataset_settings=EUROPE, **chosen))


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"standard_name": "projection_y_coordinate"}, "map projection"),
        ({"units": "km"}, "map projection"),
        ({"standard_name": "grid_latitude"}, "rotated"),
    ],
)
def test_other_axes_are_never_taken_for_degrees_and_build_with_true_coordinates(kiln, attributes, words):
    dataset, places = rotated_grid()
    dataset = dataset.drop_vars("pole")
    dataset.rlat.attrs, dataset.rlon.attrs = attributes, {"units": "km"} if "units" in attributes else {}
    assert words in kiln.refusal(dataset, coordinates={"latitude": "rlat", "longitude": "rlon"})
    assert_smooth(kiln.build_with(dataset.assign_coords(places), dataset_settings=EUROPE))


def corners_of(path, dataset):
    dataset.to_netcdf(path)
    with opened(path) as (reader, found):
        return reader.cell_corners(found)


def sheared(latitude=LATITUDES / 10, longitude=LONGITUDES / 60):
    latitude, longitude = np.meshgrid(latitude, longitude, indexing="ij")
    places = {"lat": (("y", "x"), latitude), "lon": (("y", "x"), longitude + latitude / 4)}
    return xr.Dataset({"v": (("y", "x"), latitude)}, places)


def test_corners_lie_between_the_centres_also_at_the_border_and_across_the_date_line(tmp_path):
    dataset = sheared(longitude=np.arange(177.0, 183))
    north, east = corners_of(tmp_path / "a.nc", dataset.assign_coords(lon=(dataset.lon + 180) % 360 - 180))
    np.testing.assert_allclose(
        north - dataset.lat.values[..., None], np.tile([-0.5, -0.5, 0.5, 0.5], (4, 6, 1)), atol=0.01
    )
    offsets = np.tile([-0.625, 0.375, 0.625, -0.375], (4, 6, 1))
    np.testing.assert_allclose(east % 360 - dataset.lon.values[..., None], offsets, atol=0.01)


def test_stated_corners_are_used_and_put_in_order_around_their_cell(tmp_path):
    dataset = sheared()
    for name, crosswise in (("lat", [-1, -1, 1, 1]), ("lon", [-1, 1, -1, 1])):
        dataset[f"{name}_corners"] = dataset[name] + xr.DataArray(crosswise, dims="vertex") / 10
        dataset[name].attrs["bounds"] = f"{name}_corners"
    north, east = corners_of(tmp_path / "a.nc", dataset)
    sides = np.hypot(north - np.roll(north, 1, -1), east - np.roll(east, 1, -1))
    np.testing.assert_allclose(sides, 0.2)


def test_a_halo_and_cells_whose_place_is_a_filler_have_no_corners(tmp_path):
    dataset = sheared(np.arange(10.0, 18), np.arange(0.0, 360, 10)).isel(x=[35, *range(36), 0])
    for name in ("lat", "lon"):
        dataset[name].values[3:6, 10:13] = -1
    north, _ = corners_of(tmp_path / "a.nc", dataset)
    left_out = np.zeros((8, 38), bool)
    left_out[:, [0, -1]] = left_out[3:6, 10:13] = True
    np.testing.assert_array_equal(np.isnan(north).any(-1)[:-1], left_out[:-1])
    assert np.isnan(north[-1]).any(-1).sum() == 2


def test_the_corners_between_the_centres_of_a_real_ocean_grid_are_near_those_that_it_states(tmp_path):
    file = min((IRIS / "NEMO").glob("*.nc"))
    dataset = xr.load_dataset(file, decode_times=False).rename(tos="v")
    north, _ = corners_of(tmp_path / "a.nc", dataset.drop_vars(["bounds_lat", "bounds_lon"]))
    error = np.abs(np.sort(north) - np.sort(dataset.bounds_lat.values))[dataset.v[0].notnull()]
    assert np.quantile(error, 0.99) < 0.02


def test_a_depth_axis_is_selected_by_its_value(kiln):
    dataset = xr.concat([field() + 1, field()], "depth").assign_coords(depth=np.float32([0.494, 10.5]))
    message = kiln.refusal(dataset)
    assert "`depth`" in message
    assert "select" in message
    kiln.build_with(select={"depth": 10.5}).assert_right()


def test_variables_in_a_group_and_on_a_second_grid_are_found(kiln):
    field().isel(lat=[0, 1]).rename(v="other").to_netcdf(kiln.file)
    field().to_netcdf(kiln.file, "a", group="Grid")
    kiln.build_with(variables=["v"]).assert_right()
    kiln.build_with(variables={"v": "other"}).assert_right(expected=right_values()[:, :2])


@pytest.mark.parametrize(("feature_type", "place"), [("GRID", Grid), ("trajectory", Points)])
def test_the_feature_type_that_thredds_gives_a_grid_does_not_scatter_it(tmp_path, feature_type, place):
    dataset = field().rename(lat="y", lon="x")
    places = {"lat": dataset.y + dataset.x / 50, "lon": dataset.x + dataset.y / 50}
    dataset = dataset.assign_coords({name: own.transpose("y", "x") for name, own in places.items()})
    dataset.drop_vars(["y", "x"]).assign_attrs(featureType=feature_type).to_netcdf(tmp_path / "a.nc")
    assert isinstance(field_in(tmp_path / "a.nc").place, place)
