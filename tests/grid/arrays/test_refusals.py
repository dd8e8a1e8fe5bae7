"""Each refusal of an array file names its cause, and following its advice makes the dataset build."""

import os
import re
import shutil
import subprocess
import tarfile

import netCDF4
import numpy as np
import pytest
import xarray as xr
import yaml

from tests.grid.arrays.field import LATITUDES, LONGITUDES, MONTHS, days_since_2001, field, right_values, write_stored
from tests.grid.arrays.test_places import EUROPE, assert_smooth, rotated_grid


def proposed_setting(message):
    return yaml.safe_load(re.search(r"`(coordinates: .*?)`", message)[1])


def shell(kiln, command):
    if not shutil.which(program := command.split()[0]):
        pytest.skip(f"needs {program}")
    subprocess.run(command, shell=True, cwd=kiln.folder, check=True, capture_output=True)


@pytest.mark.parametrize("program", ["bzip2", "xz"])
def test_a_compressed_file_of_any_name_builds(kiln, program):
    field().to_netcdf(kiln.folder / "plain")
    shell(kiln, f"{program} < plain > a.nc")
    kiln.build().assert_right()


def test_a_geotiff_that_gdal_wrote_is_a_static_map(kiln):
    relief = field().isel(time=0, drop=True)
    relief.lat.attrs["units"], relief.lon.attrs["units"] = "degrees_north", "degrees_east"
    relief.to_netcdf(kiln.folder / "relief.nc")
    shell(kiln, "gdal_translate -a_srs EPSG:4326 --config GDAL_NETCDF_CENTERLONG_180 NO relief.nc relief.tif")
    kiln.build(
        field(), sources={"dated": {"path": "a.nc"}, "relief": {"path": "relief.tif", "variables": {"z": "band_1"}}}
    )
    np.testing.assert_allclose(kiln.channel(-2)[5], right_values()[0], atol=1e-5)


def test_a_tar_of_any_name_builds_and_a_folder_is_said_to_be_one(kiln):
    field().to_netcdf(kiln.file)
    with tarfile.open(kiln.folder / "order.nc", "w") as archive:
        archive.add(kiln.file, "order/a.nc")
    kiln.build(source="order.nc").assert_right()
    shutil.unpack_archive(kiln.folder / "order.nc", kiln.folder, "tar", filter="data")
    assert "'order/*.nc'" in kiln.refusal(source="order")
    kiln.build(source="order/*.nc").assert_right()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\n<!DOCTYPE html><title>Log in</title>", "is a web page"),
        (b"\x0e\x03\x13\x01" + bytes(99), "is not NetCDF, GRIB, Zarr, GeoTIFF, feather, Parquet, CSV or TSV"),
        (b"", "cut short"),
    ],
)
def test_what_came_in_place_of_the_data_is_named(kiln, content, words):
    kiln.file.write_bytes(content)
    assert words in kiln.refusal()
    kiln.build(field()).assert_right()


@pytest.mark.parametrize("version", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT"])
@pytest.mark.parametrize("lost", [8, 3000])
def test_a_file_cut_short_is_named(kiln, version, lost):
    field().to_netcdf(kiln.file, format=version, unlimited_dims=["time"])
    whole = kiln.file.read_bytes()
    os.truncate(kiln.file, len(whole) - lost)
    assert "a.nc: it is cut short" in kiln.refusal()
    kiln.file.write_bytes(whole)
    kiln.build().assert_right()


@pytest.mark.parametrize("form", ["axes", "x first", "two-dimensional"])
def test_unmarked_coordinates_are_proposed_by_name(kiln, form):
    dataset = field().rename(lat="y", lon="x")
    if form == "two-dimensional":
        latitude, longitude = xr.broadcast(dataset.y, dataset.x)
        dataset = dataset.drop_vars(["y", "x"]).assign(lat2d=latitude.variable, lon2d=longitude.variable)
    message = kiln.refusal(dataset.transpose("time", "x", "y") if form == "x first" else dataset)
    kiln.build(**proposed_setting(message)).assert_right()


def test_coordinates_is_not_proposed_where_no_variable_could_be_named(kiln):
    bare = field().rename(lat="y", lon="x").drop_vars(["y", "x"])
    message = kiln.refusal(bare)
    assert "holds no latitudes and longitudes" in message
    assert "`coordinates" not in message
    kiln.build(bare.assign_coords(lat=("y", LATITUDES), lon=("x", LONGITUDES))).assert_right()


def test_a_section_and_a_file_without_variables_can_be_left_out(kiln):
    field().to_netcdf(kiln.file)
    field().isel(time=0, drop=True).rename(lon="depth").to_netcdf(kiln.folder / "b.nc")
    assert "b.nc: `v` lies along `lat` and `depth`, so it has latitudes alone" in kiln.refusal(source="*.nc")
    field().expand_dims(depth=[]).to_netcdf(kiln.folder / "b.nc")
    assert "b.nc: `v` holds no values, as `depth` has length 0" in kiln.refusal(source="*.nc")
    field().drop_vars("v").to_netcdf(kiln.folder / "b.nc")
    assert "b.nc: it has no variable of numbers" in kiln.refusal(source="*.nc")
    kiln.build().assert_right()


def test_a_misspelt_coordinate_gets_the_nearest_name(kiln):
    dataset = field().rename(time="epoch")
    assert "Did you mean `epoch`?" in kiln.refusal(dataset, coordinates={"time": "epock"})
    kiln.build(coordinates={"time": "epoch"}).assert_right()


def test_swapped_axes_can_be_named(kiln):
    assert "are swapped" in kiln.refusal(field().rename(lat="lon", lon="lat"))
    kiln.build(coordinates={"latitude": "lon", "longitude": "lat"}).assert_right()


@pytest.mark.parametrize(("faulty", "words"), [([0, np.nan, 20, 30], "missing values"), ([0, 0, 20, 30], "0 twice")])
def test_a_faulty_axis_can_be_replaced_by_another_variable(kiln, faulty, words):
    assert words in kiln.refusal(field().assign_coords(lat=np.array(faulty, float)).assign(centre=("lat", LATITUDES)))
    kiln.build(coordinates={"latitude": "centre"}).assert_right()


def test_two_dimensional_coordinates_in_metres_can_be_replaced_by_other_variables(kiln):
    dataset, places = rotated_grid()
    dataset = dataset.drop_vars("pole").assign(north=places["lat"], east=places["lon"])
    dataset = dataset.assign_coords(lat=dataset.north * 1e5, lon=dataset.east * 1e5)
    assert "hold no latitudes and longitudes in degrees" in kiln.refusal(dataset)
    assert_smooth(kiln.build_with(coordinates={"latitude": "north", "longitude": "east"}, dataset_settings=EUROPE))


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"units": "days"}, "its units name no origin"),
        ({"units": "days since launch"}, "'launch' is no date"),
        ({"units": "days since 01/02/2001"}, "the day or the month may come first"),
        ({"units": "fortnights since 2001-01-01"}, "no unit of time"),
        ({"units": "days since 2001-01-01", "calendar": "lunar"}, "the calendar 'lunar'"),
        ({"units": "days since 9999-01-01"}, "outside the years 0 to 9999"),
    ],
)
def test_times_that_give_no_dates_build_once_their_attributes_are_corrected(kiln, attributes, words):
    assert words in kiln.refusal(field(days_since_2001(MONTHS), **attributes))
    with netCDF4.Dataset(kiln.file, "a") as file:
        file["time"].setncatts({"units": "days since 2001-01-01", "calendar": "standard"})
    kiln.build().assert_right()


@pytest.mark.parametrize("form", ["units of months", "month", "no variable"])
def test_twelve_undated_records_build_as_a_climatology(kiln, form):
    year = field(np.arange(1, 13), units="Month").rename(v="mean")
    year = {"month": year.rename(time="month"), "no variable": year.drop_vars("time")}.get(form, year)
    year.to_netcdf(kiln.folder / "b.nc")
    sources = {"dated": {"path": "a.nc"}, "usual": {"path": "b.nc"}}
    assert "`time: climatology`" in kiln.refusal(field(), sources=sources)
    kiln.build(sources=sources | {"usual": {"path": "b.nc", "time": "climatology"}})
    np.testing.assert_allclose(kiln.channel(-2), np.tile(right_values(12), (2, 1, 1)), atol=1e-5)


def test_files_of_one_undated_record_build_by_their_names(kiln):
    for step in range(3):
        field(np.zeros(24), units="days").isel(time=[step]).to_netcdf(kiln.folder / f"2001_{step + 1:02}.nc")
    assert "`{year}`" in kiln.refusal(source="*.nc")
    kiln.build_with(path="{year}_{month}.nc").assert_right(expected=right_values(3))


def test_a_scale_that_is_no_number_builds_once_corrected(kiln):
    write_stored(kiln.file, right_values() * 2, scale_factor="half")
    assert "the `scale_factor` of `v` is 'half'" in kiln.refusal()
    write_stored(kiln.file, right_values() * 2, scale_factor=0.5)
    kiln.build().assert_right()


def test_a_grid_past_the_limits_is_refused_before_it_is_read(kiln):
    with netCDF4.Dataset(kiln.file, "w") as file:
        for name in ("time", "lat", "lon"):
            file.createDimension(name, 40_000)
            file.createVariable(name, "f4", name)[:] = np.linspace(0, 80, 40_000)
        file.createVariable("v", "f4", ("time", "lat", "lon"), chunksizes=(1, 100, 100))
    assert "256.0 TB, is past the limits" in kiln.refusal()
    kiln.build(field()).assert_right()


def test_too_many_records_build_once_the_file_is_divided(kiln, monkeypatch):
    monkeypatch.setattr("datakiln.grid.cf.times.MAX_RECORDS", 12)
    assert "24 records, which is past the limit of 12" in kiln.refusal(field())
    for year, part in field().groupby("time.year"):
        part.to_netcdf(kiln.folder / f"{year}.nc")
    kiln.build(source="2*.nc").assert_right()


def test_too_many_curvilinear_cells_build_once_a_region_is_cut_out(kiln, monkeypatch):
    monkeypatch.setattr("datakiln.grid.cf.geometry.MAX_CURVILINEAR_CELLS", 7000)
    dataset, _ = rotated_grid()
    assert "81 x 97 cells is past the limit" in kiln.refusal(dataset)
    assert_smooth(kiln.build_with(dataset.sel(rlon=slice(-9, 9)), dataset_settings=EUROPE))
