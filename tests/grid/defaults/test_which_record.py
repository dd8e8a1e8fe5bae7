"""Which record counts for a step, a place and a variable, where files make that hard to tell."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.grid.arrays.field import DAYS, right_values
from tests.grid.arrays.test_grib import message
from tests.grid.downloads.products import assert_same, maps, months, with_bounds

RIGHT, DAILY = right_values(4), {"time_step": "day"}
CELL = {"resolution": 2, "latitude": [0, 2], "longitude": [10, 12]}


def write(downloads, messages, *, one_file):
    for number, content in enumerate([b"".join(messages)] if one_file else messages):
        (downloads.project.folder / f"{number:02}.grib2").write_bytes(content)
    return "*.grib2"


@pytest.mark.parametrize("one_file", [True, False])
@pytest.mark.parametrize(
    ("template", "key", "dimension"),
    [
        (1, "perturbationNumber", "number"),
        (2, "derivedForecast", "derivedForecast"),
        (40, "constituentType", "constituentType"),
    ],
)
def test_any_key_that_tells_messages_apart_is_an_axis_however_they_are_filed(
    downloads, one_file, template, key, dimension
):
    keys = {"productDefinitionTemplateNumber": template}
    messages = [
        message(2, day, RIGHT[step] + value, **keys, **{key: value})
        for value in (0, 4)
        for step, day in enumerate(DAYS[:4])
    ]
    path = write(downloads, messages, one_file=one_file)
    source = {"path": path, "variables": {"v": "t"}}
    refusal = downloads.refusal({"a": source}, **DAILY)
    assert "overlap" not in refusal
    assert f"select: {{{dimension}: 0}}" in refusal
    assert_same(downloads.build({"a": source | {"select": {dimension: 0}}}, **DAILY)["v"], RIGHT, 1e-5)


def test_a_map_without_any_value_wins_no_overlap(downloads):
    final, interim = maps(months()), maps(months(), seed=1)
    interim.v[12:] = np.nan
    source = {"path": [downloads.save("final.nc", final), downloads.save("interim.nc", interim)], "overlap": "last"}
    assert_same(downloads.build({"a": source})["v"], interim.v.fillna(final.v))


def test_a_mean_whose_middle_is_on_a_boundary_goes_where_its_timestamp_is(downloads):
    starts = pd.date_range("2000-01-01 12:00", periods=4)
    source = with_bounds(maps(starts), starts, starts + pd.Timedelta(days=1))
    found = downloads.build({"a": downloads.save("a.nc", source)}, **DAILY)["v"]
    assert_same(found, source.v)
    assert found.time.item(0) == "2000-01-01"


def test_a_gaussian_grid_reaches_the_poles(downloads):
    latitudes = np.degrees(np.arcsin(np.polynomial.legendre.leggauss(16)[0]))
    path = downloads.save("a.nc", maps(months(count=1), latitudes, np.arange(0, 360, 11.25)))
    assert np.isfinite(downloads.build({"a": path}, grid={"resolution": 2})["v"]).all()


def test_a_group_takes_the_time_and_the_bounds_of_its_parent(downloads):
    source = with_bounds(maps(months("2000-02", 3)), months(count=3), months("2000-02", 3))
    path = downloads.save("a.nc", source.drop_vars("v").assign_coords(lat=source.lat, lon=source.lon))
    with netCDF4.Dataset(downloads.project.folder / path, "a") as file:
        file.createGroup("sea").createVariable("v", "f4", ("time", "lat", "lon"))[:] = source.v.values
    assert downloads.build({"a": path})["v"].time.values.tolist() == ["2000-01", "2000-02", "2000-03"]
    assert_same(downloads["v"], source.v)


@pytest.mark.parametrize("is_ragged", [True, False])
def test_profiles_are_not_averaged_over_their_depths(downloads, is_ragged):
    pressure, values = np.tile([5.0, 100, 500], (2, 1)), np.array([[20.0, 12, 4], [22, 13, 5]])
    flags = np.array([["1"] * 3, ["4"] * 3], "S1")
    columns = {
        "PRES": (pressure, {"standard_name": "sea_water_pressure", "axis": "Z"}),
        "v": (values, {}),
        "QC": (flags.astype(str), {}),
    }
    dimensions = ("obs",) if is_ragged else ("profile", "level")
    source = xr.Dataset(
        {name: (dimensions, own.ravel() if is_ragged else own, about) for name, (own, about) in columns.items()}
    )
    source = source.assign_coords(
        time=("profile", months(count=1).repeat(2)), lat=("profile", [1.0, 1.2]), lon=("profile", [11.0, 11.3])
    )
    if is_ragged:
        source["row_size"] = ("profile", [3, 3], {"sample_dimension": "obs"})
    chosen = {
        "path": downloads.save("a.nc", source.assign_attrs(featureType="profile")),
        "points": True,
        "variables": ["v"],
    }
    assert "where: PRES < 10" in downloads.refusal({"a": chosen}, grid=CELL)
    assert downloads.build({"a": chosen | {"where": "PRES < 10"}}, grid=CELL)["v"].item() == 21
    assert downloads.build({"a": chosen | {"where": 'PRES < 10 & QC == "1"'}}, grid=CELL)["v"].item() == 20


def test_latitudes_past_the_pole_are_refused_until_the_axes_are_named(downloads):
    source = maps(months(), latitudes=[110, 120, 130])
    assert "`coordinates`" in downloads.refusal({"a": downloads.save("a.nc", source)})
    downloads.build({"a": "a.nc"}, coordinates={"latitude": "lon", "longitude": "lat"})
    assert_same(downloads["v"], source.v.transpose("time", "lon", "lat"))


def test_a_column_named_index_is_a_channel_unless_it_numbers_the_rows(downloads):
    series = pd.DataFrame({"time": months(), "index": np.sin(np.arange(24))})
    downloads.build({"a": downloads.save("a.nc", maps(months())), "b": downloads.save("b.csv", series)})
    assert_same(downloads["index"][:, 0, 0], series["index"])


def test_a_table_that_was_cut_inside_its_last_map_is_refused(downloads):
    source = maps(months())
    text = source.to_dataframe().to_csv()
    (downloads.project.folder / "a.csv").write_text(text[: text.rindex("\n", 0, -100) - 3])
    assert "cut short" in downloads.refusal(None, source="a.csv")
    (downloads.project.folder / "a.csv").write_text(text.rstrip())
    assert_same(downloads.build(None, source="a.csv")["v"], source.v)


def test_an_input_without_any_value_in_a_split_is_refused_unless_it_is_optional(downloads):
    sources = {"a": downloads.save("a.nc", maps(months()))}
    late = maps(months(), names=["w"])
    sources["b"] = {"path": downloads.save("b.nc", late.where(late.time.dt.year == 2000))}
    splits = {"train": [2000, 2000], "test": [2001, 2001]}
    assert "allow: [absent_channels]" in downloads.refusal(sources, splits=splits)
    sources["b"]["optional"] = True
    assert "test: `w` has no value at all" in downloads.build(sources, splits=splits).warnings


@pytest.mark.parametrize("patch", [2, "whole"])
def test_legacy_keeps_the_axes_as_found_with_any_patch(downloads, patch):
    table = maps(months(), longitudes=[10, 11, 13, 14]).to_dataframe().reset_index()
    downloads.build(None, source=downloads.save("a.csv", table), legacy=True, patch=patch)
    assert downloads.meta()["longitude"].tolist() == [10, 11, 13, 14]
