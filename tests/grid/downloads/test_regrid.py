"""Regridding, against cdo's answers, against geometry, and by its properties."""

from itertools import pairwise
from pathlib import Path

import iris_sample_data
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from datakiln.grid.align.curvilinear import GridPair
from datakiln.grid.align.regrid import Regridder, Weights, rectilinear_weights
from datakiln.grid.grid import Grid
from tests.grid.downloads.products import Downloads, assert_same, maps, months
from tests.project import Project

CDO = Path(__file__).with_name("cdo")


@pytest.mark.parametrize(
    ("answer", "resolution", "chosen"),
    [("con_of_mean", 12, {}), ("con_of_mean_half", 12, {"min_cell_coverage": 0.5}), ("bil_of_mean", 4, {})],
)
def test_the_monthly_mean_on_another_grid_is_cdos(downloads, answer, resolution, chosen):
    source = {"path": CDO / "input.nc", "aggregate": "mean", "min_time_coverage": 0, **chosen}
    found = downloads.build({"a": source}, target="sst", grid={"resolution": resolution}, splits={"train": 2021})["sst"]
    expected = xr.load_dataset(CDO / f"{answer}.nc").sst
    assert_same(found.lon, expected.lon)
    if answer == "bil_of_mean":  # cdo drops a cell that has any missing corner.
        found = found.where(expected.notnull().values)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)


def test_the_curvilinear_ocean_model_is_within_a_twentieth_of_a_kelvin_of_cdo(downloads):
    nemo = Path(iris_sample_data.path) / "NEMO" / "nemo_1m_20150101-20150201_grid-T.nc"
    found = downloads.build({"nemo": nemo}, target="tos", grid={"resolution": 2}, splits={"train": 2015})["tos"][0]
    expected = xr.load_dataset(CDO / "con_of_nemo.nc").tos.values
    assert np.sqrt(np.nanmean((found.values - expected) ** 2)) < 0.05
    assert (np.isnan(found.values) != np.isnan(expected)).mean() < 0.01


def edges(low, high):
    widths = st.lists(st.integers(1, 9), min_size=2, max_size=14)
    return widths.map(lambda each: low + (high - low) * np.cumsum([0, *each]) / sum(each))


def cells_of(latitude_edges, longitude_edges):
    centres = [tuple((each[1:] + each[:-1]) / 2) for each in (latitude_edges, longitude_edges)]
    bounds = [tuple(pairwise(each)) for each in (latitude_edges, longitude_edges)]
    return Grid.of(*centres, *bounds)


def conservative(values, source, target):
    return Regridder(rectilinear_weights(cells_of(*source), cells_of(*target)), "conservative").amounts(values)


def areas(latitude_edges, longitude_edges):
    return np.outer(np.diff(np.sin(np.radians(latitude_edges))), np.diff(longitude_edges))


GLOBE = st.tuples(edges(-90, 90), st.integers(-360, 180).flatmap(lambda west: edges(west, west + 360)))


@settings(max_examples=100)
@given(GLOBE, GLOBE, st.integers(0, 99))
def test_conservative_keeps_the_area_weighted_sum_and_a_constant(source, target, seed):
    random = np.random.default_rng(seed)
    values = random.normal(10, 3, areas(*source).shape)
    total = (conservative(values, source, target) * areas(*target)).sum()
    assert total == pytest.approx((values * areas(*source)).sum(), rel=1e-6)
    cloudy = conservative(np.where(random.random(values.shape) < 0.3, np.nan, 7.0), source, target)
    np.testing.assert_allclose(cloudy[~np.isnan(cloudy)], 7)


@settings(max_examples=8)
@given(st.sampled_from([5, 8, 9, 12]), st.sampled_from([6, 8, 15, 24]), st.integers(0, 359), st.sampled_from([20, 36]))
def test_conservative_does_not_depend_on_the_convention_or_the_order(tmp_path_factory, rows, columns, west, resolution):

    downloads = Downloads(Project(tmp_path_factory.mktemp("conventions")))
    plain = maps(months(count=1), np.linspace(-90, 90, rows), np.arange(columns) * 360 / columns + 0.25)
    plain["v"] = plain.v.where(plain.v > 18)
    relabelled = plain.assign_coords(lon=(plain.lon - west) % 360 + west - 360).sortby("lon").sortby("lat", False)
    sources = {
        name: {"path": downloads.save(f"{name}.nc", each), "variables": {name: "v"}, "regrid": "conservative"}
        for name, each in {"v": plain, "w": relabelled}.items()
    }
    downloads.build(sources, grid={"resolution": resolution})
    assert_same(downloads["w"], downloads["v"])


def test_bilinear_follows_a_plane_stops_at_a_regions_edges_and_leaves_land_missing(downloads):
    source = maps(months(count=1), [0, 4, 8], [350, 354, 358, 2, 6]).sortby("lon")
    source["v"] = source.v * 0 + 2 * source.lat + (source.lon + 180) % 360 - 180
    source.v.loc[{"lat": 8, "lon": 6}] = np.nan
    grid = {"resolution": 1, "latitude": [-4, 12], "longitude": [-14, 10]}
    found = downloads.build({"a": downloads.save("a.nc", source)}, grid=grid)["v"][0]
    inner = found.sel(lat=slice(0, 4), lon=slice(-10, 6))
    assert_same(inner, 2 * inner.lat + inner.lon)
    observed = (abs(found.lat - 4) < 6) & (abs(found.lon + 2) < 10) & ~((found.lat > 6) & (found.lon > 4))
    assert (found.notnull() == observed).all()
    # At (5.5, 3.5) the weights are 25, 15, 15 and 9 sixty-fourths, and the last is that of the land.
    assert found.sel(lat=5.5, lon=3.5) == pytest.approx((25 * 10 + 15 * 14 + 15 * 18) / 55)


def test_bilinear_wraps_on_a_global_source(downloads):
    source = maps(months(count=1), [-45, 45], [45, 135, 225, 315])
    source["v"] = source.v * 0 + xr.DataArray([1, 2, 3, 9], dims="lon")
    found = downloads.build({"a": downloads.save("a.nc", source)}, grid={"resolution": 30})["v"]
    assert_same(found[0, 2].sel(lon=[-15, 15]), [9 - 8 / 3, 9 - 16 / 3])


def test_nearest_keeps_classes(downloads):
    source = maps(months(count=1), [1, 3], [11, 13]).round()
    grid = {"resolution": 1, "latitude": [0, 4], "longitude": [10, 14]}
    found = downloads.build({"a": {"path": downloads.save("a.nc", source), "regrid": "nearest"}}, grid=grid)["v"]
    assert_same(found[0], np.kron(source.v[0], np.ones((2, 2))))


def test_a_finer_source_is_averaged_even_where_its_centres_include_the_grids(downloads):
    source = maps(months(count=1), [-1, 0, 1], np.arange(6) + 0.5)
    grid = {"resolution": 3, "latitude": [-1.5, 1.5], "longitude": [0, 6]}
    found = downloads.build({"a": downloads.save("a.nc", source)}, grid=grid)["v"]
    expected = source.v.weighted(np.cos(np.radians(source.lat))).mean("lat").coarsen(lon=3).mean()
    assert_same(found[:, 0], expected)


def test_a_source_on_the_grid_is_copied_exactly_in_any_convention_and_cropped(downloads):
    source = maps(months(count=2), np.arange(-85, 90, 10), np.arange(25, 385, 10))
    sources = {"a": downloads.save("a.nc", source)}
    for grid in ({"resolution": 10}, {"like": "a"}):
        found = downloads.build(sources, grid={**grid, "latitude": [-20, 30], "longitude": [-80, 40]})["v"]
        assert found.lon.values.tolist() == list(range(-75, 40, 10))
        expected = source.v.sel(lat=slice(-20, 30), lon=(found.lon.values - 20) % 360 + 20)
        np.testing.assert_array_equal(found, expected)


def test_edges_come_from_the_bounds_that_a_file_states(downloads):
    source = maps(months(count=1), [-1, 1], [0.5, 2.5])
    source["lon_bnds"] = ("lon", "two"), [[0, 1], [1, 4]]
    source.lon.attrs["bounds"] = "lon_bnds"
    grid = {"resolution": 4, "latitude": [-2, 2], "longitude": [0, 4]}
    found = downloads.build({"a": downloads.save("a.nc", source)}, grid=grid)["v"]
    assert_same(found.item(), (source.v.mean("lat") @ xr.DataArray([0.25, 0.75], dims="lon")).item())


def test_float32_coordinates_do_not_spread_the_sea_over_land(downloads):
    source = maps(months(count=1), np.arange(4) * 0.1 + 60.05, np.arange(8) * 0.1 + 300.05)
    source = source.assign_coords(lat=source.lat.astype("f4"), lon=source.lon.astype("f4"))
    source["v"] = source.v.where((source.lon < 300.2) | (source.lon > 300.6))
    grid = {"resolution": 0.2, "latitude": [60, 60.4], "longitude": [300, 300.8]}
    found = downloads.build({"a": downloads.save("a.nc", source)}, grid=grid)["v"]
    assert found[0].notnull().values.tolist() == [[True, False, False, True]] * 2


@pytest.mark.parametrize("method", ["conservative", "bilinear", "nearest"])
def test_a_sheared_grid_across_the_seam_gives_the_field_that_it_samples(method):
    def place(row, column):
        return row + 0.2 * column, 170 + column + 0.3 * row

    def field(latitude, longitude):
        return latitude + longitude / 2

    rows, columns = np.meshgrid(np.arange(20.0), np.arange(20.0), indexing="ij")
    around = np.array([(-0.5, -0.5), (-0.5, 0.5), (0.5, 0.5), (0.5, -0.5)])
    latitudes, longitudes = place(rows[..., None] + around[:, 0], columns[..., None] + around[:, 1])
    target = cells_of(np.arange(7, 15.1, 0.5), np.arange(150, 186.1, 0.5))
    pair = GridPair(Grid.curvilinear(*place(rows, columns), ""), latitudes, (longitudes + 180) % 360 - 180, target)
    weights = Weights(
        lambda values: (pair.area_shares @ values.ravel()).reshape(target.shape),
        lambda values: (pair.bilinear @ values.ravel()).reshape(target.shape),
        lambda values: np.where(pair.holders >= 0, values.ravel()[pair.holders], np.nan).reshape(target.shape),
    )
    found = Regridder(weights, method).amounts(field(*place(rows, columns)))
    expected = field(target.latitude.centres[:, None], target.longitude.centres)
    inside = target.longitude.centres > 176
    np.testing.assert_allclose(found[:, inside], expected[:, inside], atol=0.01 if method == "bilinear" else 1.2)
    assert abs(np.mean((found - expected)[:, inside])) < 0.05
    assert np.isnan(found[:, target.longitude.centres < 170]).all()


@pytest.mark.parametrize("spacing", [1 / 12000, 1 / 3600], ids=["10 m", "30 m"])
def test_the_finest_grids_keep_their_cells_and_half_a_cell_is_a_shift(downloads, spacing):
    rows, columns = 47 + spacing * np.arange(6), 8 + spacing * np.arange(8)
    fine = maps(months(), rows, columns)
    assert_same(downloads.build(None, source=downloads.save("fine.nc", fine))["v"], fine.v)

    shifted = maps(months(), rows, columns + spacing / 2, names=("w",), seed=1)
    sources = {"a": "fine.nc", "b": {"path": downloads.save("shifted.nc", shifted), "regrid": "bilinear"}}
    found = downloads.build(sources, grid={"like": "a"})["w"]
    assert_same(found[..., 1:], (shifted.w.values[..., 1:] + shifted.w.values[..., :-1]) / 2, 1e-5)
