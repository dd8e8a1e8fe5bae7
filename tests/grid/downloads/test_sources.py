"""Several sources in one dataset: variables, levels, series, points, gaps, and what planning refuses."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from datakiln.grid import Normalizer
from tests.grid.downloads.products import assert_same, maps, months

GRID = {"resolution": 1, "latitude": [0, 4], "longitude": [10, 14]}


def test_channels_come_in_the_order_of_the_sources_and_their_variables_with_the_target_last(downloads):
    one, other = maps(months(), names=("v", "b", "a")), maps(months(), names=("z", "y", "x"), seed=1)
    sources = {
        "two": {"path": downloads.save("2.nc", other), "variables": ["Y", "z"]},
        "one": downloads.save("1.nc", one),
    }
    channels = downloads.build(sources).meta()["channels"].tolist()
    assert channels == ["year", "month", "latitude", "longitude", "Y", "z", "b", "a", "v"]
    np.testing.assert_array_equal(downloads["Y"], other.y)


def test_an_expression_joins_variables_of_different_files_conventions_and_a_static_mask(downloads):
    longitudes = np.arange(45, 360, 90)
    u, w, sea = (
        maps(times, longitudes=longitudes, names=(name,), seed=ord(name))
        for name, times in {"u": months(), "w": months(), "s": None}.items()
    )
    downloads.save("u.nc", u)
    downloads.save("s.nc", sea)
    for year, each in w.assign_coords(lon=(w.lon + 180) % 360 - 180).groupby("time.year"):
        downloads.save(f"w{year}.nc", each)
    downloads.build({"a": {"path": "*.nc", "variables": {"v": "hypot(u, fill(w, 0))"}, "where": "s > 19"}})
    assert_same(downloads["v"], np.hypot(u.u, w.w).where(sea.s > 19))


def test_select_takes_the_nearest_level_or_makes_a_channel_of_each(downloads):
    source = maps(months(), names=("v", "t")).assign(t=lambda each: each.t * xr.DataArray([1, 2, 3], dims="depth"))
    source = source.assign(o3=source.t.rename(depth="plev")).assign_coords(
        depth=[0.494, 5.08, 9.57], plev=[85000, 70000, 50000]
    )
    chosen = {"path": downloads.save("a.nc", source), "select": {"depth": 0.5, "plev": [50000, 85000]}}
    assert downloads.build({"a": chosen}).meta()["channels"].tolist()[4:] == ["t", "o3_50000", "o3_85000", "v"]
    assert_same(downloads["t"], source.t.isel(depth=0))
    assert_same(downloads["o3_50000"], source.o3.sel(plev=50000))
    for select, listed in (
        ({"depth": 6, "plev": 85000}, "0.494, 5.08, 9.57"),
        ({"depth": 0.5, "plev": 85001}, "85000, 70000"),
    ):
        message = downloads.refusal({"a": {**chosen, "select": select}})
        assert all(part in message for part in ("source `a`", "a.nc", "Correct `select`", listed))


def test_each_level_may_have_a_file_of_its_own(downloads):
    levels = {level: maps(months(), seed=level) for level in (500, 850)}
    for level, each in levels.items():
        downloads.save(f"{level}.nc", each.expand_dims(level=[level]))
    assert "Set `select: {level: 500}`" in downloads.refusal({"a": "*.nc"})
    downloads.build({"a": {"path": "*.nc", "select": {"level": [850, 500]}}}, target="v_500")
    assert_same(downloads["v_850"], levels[850].v)
    assert_same(downloads["v_500"], levels[500].v)


def test_missing_values_and_coordinates_are_the_datasets_unless_the_source_has_its_own(downloads):
    source = maps(months())
    source.v[0, 0, :2] = [-1, -2]
    renamed = source.rename(v="w", lat="across", lon="along")
    own = {"missing_values": [-2], "coordinates": {"latitude": "across", "longitude": "along"}}
    sources = {"a": downloads.save("a.nc", source), "b": {"path": downloads.save("b.nc", renamed), **own}}
    downloads.build(sources, missing_values=[-1])
    assert_same(downloads["v"], source.v.where(source.v != -1))
    assert_same(downloads["w"], source.v.where(source.v != -2))


def test_values_outside_a_valid_range_are_counted_once_for_all_years_or_kept(downloads):
    source = maps(months())
    source.v.attrs["valid_max"] = np.float32(24)
    path = downloads.save("a.nc", source)
    assert_same(downloads.build({"a": path})["v"], source.v.where(source.v <= 24))
    [warning] = downloads.warnings.splitlines()
    assert warning.startswith(f"`a`: `v` has {int((source.v > 24).sum())} values outside its valid range")
    assert_same(downloads.build({"a": {"path": path, "valid_range": False}})["v"], source.v)
    assert downloads.warnings == ""


def test_a_sentinel_is_named_although_averaging_hides_it_and_a_division_by_zero_is_counted(downloads):
    source = maps(pd.date_range("2000-01-01", "2000-01-31"), names=("v", "n"))
    source.v[3:8, 0, 0], source.n[0, 0, :3] = -1000, 0
    chosen = {"path": downloads.save("a.nc", source), "aggregate": "mean", "variables": {"v": "v", "r": "1 / n"}}
    assert "`v` has 5 values of -1000" in downloads.refusal({"a": chosen})
    assert "`r` has 3 infinite values" in downloads.build({"a": chosen | {"missing_values": [-1000]}}).warnings
    assert_same(downloads["r"][0], (1 / source.n.where(source.n != 0)).mean("time"))


def test_a_series_is_the_same_in_every_cell_and_does_not_lengthen_the_cube(downloads):
    index = pd.DataFrame({"date": months("1990-01", 240), "soi": np.arange(240.0)})
    sources = {"index": downloads.save("soi.csv", index), "a": downloads.save("a.nc", maps(months(count=14)))}
    found = downloads.build(sources, splits={"train": [1999, 2003]})["soi"]
    assert_same(found, np.broadcast_to(np.arange(120, 134)[:, None, None], (14, 4, 4)))


def test_a_series_with_a_time_twice_is_taken_for_a_grid_whose_axes_were_not_found(downloads):
    table = maps(months(), names=("w",)).to_dataframe().reset_index().rename(columns={"lat": "phi", "lon": "lam"})
    sources = {"a": downloads.save("a.nc", maps(months())), "b": {"path": downloads.save("b.csv", table)}}
    assert "coordinates" in downloads.refusal(sources)
    sources["b"]["coordinates"] = {"latitude": "phi", "longitude": "lam"}
    assert_same(downloads.build(sources)["w"], maps(months()).v)


@pytest.mark.parametrize(
    ("name", "chosen", "is_gap"), [("w", {}, True), ("w", {"optional": True}, False), ("v", {}, False)]
)
def test_a_month_that_a_source_lacks_is_a_gap_unless_it_is_optional_or_has_only_labels(downloads, name, chosen, is_gap):
    whole = downloads.save("a.nc", maps(months(), names=("v" if name == "w" else "w",)))
    partial = downloads.save("b.nc", maps(months().delete([4, 5]), names=(name,)))
    downloads.build({"a": whole, "b": {"path": partial, **chosen}}, window=2, min_label_fraction=0)
    assert "`b` has no record for 2 months (2000-05 to 2000-06)" in downloads.warnings
    lost = set(months().strftime("%Y-%m")[1:]) - set(downloads.label_times())
    assert lost == ({"2000-05", "2000-06", "2000-07"} if is_gap else set())


def ships(count=600):
    random = np.random.default_rng(0)
    times = pd.Timestamp("2000-01-01") + pd.to_timedelta(random.choice(700 * 1440, count, replace=False), "min")
    places = {"lat": random.uniform(-0.5, 4, count).round(4), "lon": random.uniform(10, 14, count).round(4)}
    return pd.DataFrame(
        {"time": times, **places, "v": random.normal(380, 9, count), "qc": random.choice(["A", "E"], count)}
    )


def binned(table, method):
    cells = [table.time.dt.strftime("%Y-%m"), table.lat // 1 + 0.5, table.lon // 1 + 0.5]
    return table.sort_values("time").groupby(cells).v.agg(method).to_xarray()


@pytest.mark.parametrize("method", [None, "sum", "min", "max", "first"])
def test_points_go_to_the_cell_and_month_that_hold_them(downloads, method):
    table = ships()
    for number in range(3):
        downloads.save(f"cruise{number}.csv", table[number::3])
    source = {"path": "*.csv", "points": True, "variables": ["v"], "where": "qc == 'A'", "aggregate": method}
    found = downloads.build({"ships": source}, grid=GRID)["v"]
    assert_same(found, binned(table[table.qc == "A"], method or "mean").reindex_like(found))
    assert f"leaves out {(table.lat < 0).sum()} points" in downloads.warnings


def test_a_point_on_an_edge_goes_north_or_east_in_any_convention(downloads):
    places = {"lat": [0.1, 0.3, 0.4, 0.2], "lon": [359.9, 0.0, 0.1, -359.8]}
    table = pd.DataFrame({"time": "2000-01-31 23:59", **places, "v": [1, 2, 3, 4]})
    grid = {"resolution": 0.1, "latitude": [0, 0.4], "longitude": [-0.1, 0.3]}
    found = downloads.build({"ships": {"path": downloads.save("a.csv", table), "points": True}}, grid=grid)["v"]
    assert found.to_series().dropna().to_dict() == {
        ("2000-01", 0.15, -0.05): 1,
        ("2000-01", 0.35, 0.05): 2,
        ("2000-01", 0.25, 0.25): 4,
    }


def test_points_make_no_gaps_beside_a_grid_and_do_not_lengthen_the_cube(downloads):
    table = ships().query("time.dt.month != 3")
    points = {"path": downloads.save("a.csv", table), "points": True, "variables": ["v"]}
    sources = {"sst": downloads.save("a.nc", maps(months(count=6), names=("sst",))), "ships": points}
    assert downloads.build(sources, min_label_fraction=0).label_times() == months(count=6).strftime("%Y-%m").tolist()
    assert "2000-03" not in downloads.build({"ships": points}, grid=GRID, min_label_fraction=0).label_times()


@pytest.mark.parametrize(("role", "key"), [("climatology", "2000-%m"), ("static", "2000-01"), ("yearly", "%Y-01")])
def test_points_may_make_a_climatology_a_static_map_or_yearly_ones(downloads, role, key):
    table = ships()
    points = {"path": downloads.save("a.csv", table), "points": True, "variables": {"p": "v"}, "time": role}
    found = downloads.build({"a": downloads.save("a.nc", maps(months())), "ships": points})["p"]
    pooled = binned(table.assign(time=pd.to_datetime(table.time.dt.strftime(key))), "mean")
    assert_same(found, pooled.sel(time=months().strftime(key)).reindex(lat=found.lat))


def test_sources_that_share_a_grid_need_no_choice_and_a_region_stays_in_one_piece(downloads):
    atlantic = maps(months(), longitudes=[-15, -5, 5, 15], names=("v", "w"))
    cut = atlantic[["v"]].assign_coords(lon=atlantic.lon % 360).sortby("lon")
    downloads.build({"a": downloads.save("a.nc", cut), "b": downloads.save("b.nc", atlantic[["w"]])})
    assert downloads["v"].lon.values.tolist() == [-15, -5, 5, 15]
    assert all(np.array_equal(downloads[name], atlantic[name]) for name in ("v", "w"))
    assert len(downloads.build(None, source="a.nc")["v"].lon) == 36
    assert "set `grid: {like: source, longitude: [-15, 15]}`" in downloads.warnings
    assert_same(downloads.build(None, source="a.nc", grid={"like": "source", "longitude": [-15, 15]})["v"], atlantic.v)


def test_a_saved_normalizer_brings_new_sources_onto_its_grid_and_scale(downloads):
    source = maps(months(count=36), np.arange(8) / 2 + 0.25, np.arange(8) / 2 + 10.25, names=("w", "v"))
    sources = {"a": downloads.save("a.nc", source)}
    splits = {"train": [2000, 2001], "test": [2002, 2002]}
    downloads.build(sources, grid=GRID, splits=splits, norm_columns=None)
    expected, saved = downloads.channel("w", "test"), downloads.project.folder / "saved.json"
    saved.write_bytes((downloads.folder / "normalizer.json").read_bytes())
    new = {"a": downloads.save("new.nc", source[["w"]].sel(time="2002"))}
    downloads.build(new, normalizer=saved, splits={"new": 2002}, norm_columns=None, add_history_target=False)
    np.testing.assert_array_equal(downloads.channel("w", "new"), expected)
    coarse = source.w.sel(time="2002").coarsen(lat=2, lon=2).mean()
    assert_same(Normalizer.load(saved).inverse("w", expected), coarse, 1e-4)


@pytest.mark.parametrize(
    ("chosen", "said"),
    [
        ({"variables": ["sts"]}, ["has no variable `sts`", "Did you mean `sst`?"]),
        ({"variables": {"x": "sst - 273,15"}}, ["the expression 'sst - 273,15'", "Use numbers"]),
        ({"variables": {"x": "sqrt(sts)"}}, ["has no variable `sts`", "Did you mean `sst`?"]),
        ({"where": "sst >"}, ["`where`", "cannot be read"]),
        ({"select": {"depth": 0}}, ["`depth`, which is no dimension", "remove `select`"]),
        ({"aggregate": None}, ["31 records in the month 2000-01", "Set `aggregate: mean` on the source"]),
        ({"time": "static", "aggregate": None}, ["60 records", "Remove `time: static`"]),
        ({"shift": "20d"} | {"min_time_coverage": 1, "path": "few.nc"}, ["cover at most", "Lower that setting"]),
    ],
)
def test_a_mistake_names_the_source_the_file_and_the_remedy_before_any_job(downloads, chosen, said):
    daily = maps(pd.date_range("2000-01-01", periods=60), names=("sst",))
    downloads.save("few.nc", daily.isel(time=slice(9)))
    source = {"path": downloads.save("daily.nc", daily), "aggregate": "mean", **chosen}
    message = downloads.refusal({"a": downloads.save("a.nc", maps(months())), "oisst": source})
    assert [part for part in ("source `oisst`", source["path"], *said) if part not in message] == []


def test_sources_on_different_grids_are_refused_with_a_grid_that_works(downloads):
    coarse = maps(months(), [1, 3], [11, 13], names=("w",))
    sources = {"fine": downloads.save("a.nc", maps(months())), "coarse": downloads.save("b.nc", coarse)}
    message = downloads.refusal(sources)
    assert all(part in message for part in ("`fine` in a.nc", "`coarse` in b.nc", "`grid: {resolution: 2}`"))
    assert_same(downloads.build(sources, grid={"resolution": 2})["w"].sel(lat=[1, 3], lon=[11, 13]), coarse.w)


@pytest.mark.parametrize(
    ("grid", "said"),
    [
        ({"resolution": 7}, "do not fill the latitudes"),
        ({"resolution": 1e-6}, "past the limits"),
        ({"like": "b"}, "`b`, which is no source"),
        ({"like": "a", "latitude": [50, 60]}, "no cell of `a` lies in the region"),
        ({"resolution": 1, "longitude": [120, -70]}, "write [120, 290]"),
        ({"resolution": 1, "like": "a"}, "either `resolution`"),
    ],
)
def test_a_grid_that_cannot_be_is_refused(downloads, grid, said):
    assert said in downloads.refusal({"a": downloads.save("a.nc", maps(months()))}, grid=grid)


def test_two_channels_of_one_name_are_refused(downloads):
    path = downloads.save("a.nc", maps(months()))
    assert "two channels of `a` and `b` are called `v`" in downloads.refusal({"a": path, "b": path})
