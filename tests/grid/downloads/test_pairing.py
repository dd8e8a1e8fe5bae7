"""Records that could be counted twice, dropped or paired wrongly, and sources that never meet."""

import numpy as np
import pandas as pd
import pytest

from datakiln.grid.grid import Grid
from tests.grid.downloads.products import assert_same, maps, months

MONTHLY = maps(months())


def test_a_climatology_is_made_from_files_named_by_year_and_month(downloads):
    for time in months():
        downloads.save(f"c{time:%Y%m}.nc", MONTHLY.sel(time=time, drop=True))
    normal = {"path": "c{year}{month}.nc", "variables": {"c": "v"}, "time": "climatology", "aggregate": "mean"}
    downloads.build({"a": downloads.save("a.nc", MONTHLY), "normal": normal})
    assert_same(downloads["c"][12:], MONTHLY.v.groupby("time.month").mean())


def test_a_climatology_does_not_add_up_years(downloads):
    daily = maps(pd.date_range("2000-01-01", "2001-12-31"), names=["rain"])
    rain = {"path": downloads.save("rain.nc", daily), "time": "climatology", "aggregate": "sum"}
    sources = {"a": downloads.save("a.nc", MONTHLY), "rain": rain}
    assert "Set `aggregate: mean`" in downloads.refusal(sources)
    downloads.save("rain.nc", daily.sel(time="2001"))
    assert_same(downloads.build(sources)["rain"][:12], daily.rain.sel(time="2001").groupby("time.month").sum())


@pytest.mark.parametrize(
    ("name", "path"), [("%Y/%m/%d.nc", "{year}/{month}/*.nc"), ("%Y/%j.nc", "{year}/*.nc"), ("%Y%m%d.nc", "{year}*.nc")]
)
def test_files_that_share_the_date_in_their_path_keep_their_own_times(downloads, name, path):
    daily = maps(pd.date_range("2000-01-30", periods=4))
    for time in daily.time.to_index():
        downloads.save(time.strftime(name), daily.sel(time=[time]))
    assert_same(downloads.build({"a": path}, time_step="day")["v"], daily.v)


def test_overlap_settles_days_that_two_files_stamp_differently(downloads):
    final = maps(pd.date_range("2000-01-01", "2000-02-20"))
    interim = maps(pd.date_range("2000-02-10 12:00", "2000-02-29 12:00"), seed=1)
    source = {"path": [downloads.save("final.nc", final), downloads.save("interim.nc", interim)], "aggregate": "sum"}
    assert "2000-02-10 12:00 in interim.nc lie in one day" in downloads.refusal({"a": source})
    both = final.v.sel(time="2000-02").sum("time") + interim.v.sum("time")
    assert_same(downloads.build({"a": {**source, "overlap": "both"}})["v"][1], both)
    downloads.build({"a": {**source, "overlap": "first"}})
    february = final.v.sel(time="2000-02").sum("time") + interim.v.sel(time=slice("2000-02-21", None)).sum("time")
    assert_same(downloads["v"][1], february)


def test_tables_that_each_hold_a_part_of_the_map_are_told_to_be_points(downloads):
    table = MONTHLY.to_dataframe().reset_index()
    source = {"path": [downloads.save(f"{west}.csv", table[(table.lon < 12) == west]) for west in (True, False)]}
    grid = {"resolution": 1, "latitude": [0, 4], "longitude": [10, 14]}
    downloads.save("all.csv", table[table.time == table.time.max()].assign(time="2002-01-01"))
    assert "`points: true`" in downloads.refusal({"a": {"path": [*source["path"], "all.csv"]}}, grid=grid)
    assert_same(downloads.build({"a": {**source, "points": True}}, grid=grid)["v"], MONTHLY.v)


def static_mean(downloads, files, **settings):
    path = [downloads.save(f"s{number}.nc", each) for number, each in enumerate(files)]
    mean = {"path": path, "variables": {"s": "v"}, "time": "static", "aggregate": "mean", **settings}
    return {"a": downloads.save("a.nc", MONTHLY), "mean": mean}


def test_a_static_mean_pairs_variables_by_their_times(downloads):
    u, w = maps(months(), names="u", seed=1), maps(months("2001-01"), names="w", seed=2)
    downloads.build(static_mean(downloads, [u, w], variables={"s": "u * w"}))
    assert_same(downloads["s"][0], (u.u * w.w).mean("time"))


def test_a_static_mean_counts_a_repeated_record_once(downloads):
    files = [MONTHLY, MONTHLY.isel(time=slice(12, None))]
    assert "`overlap: last`" in downloads.refusal(static_mean(downloads, files))
    assert_same(downloads.build(static_mean(downloads, files, overlap="last"))["s"][0], MONTHLY.v.mean("time"))


def test_a_static_mean_takes_a_mask_that_each_file_repeats(downloads):
    masked = MONTHLY.assign(sea=maps(None, seed=3).v)
    downloads.build(static_mean(downloads, [masked.sel(time="2000"), masked.sel(time="2001")], where="sea > 20"))
    assert_same(downloads["s"][0], MONTHLY.v.mean("time").where(masked.sea > 20))


def test_a_range_of_longitudes_may_not_cut_a_region_in_two(downloads):
    pacific = maps(months(), longitudes=np.arange(125, 290, 10))
    sources = {"a": downloads.save("a.nc", pacific)}
    assert "within [120, 290]" in downloads.refusal(sources, grid={"like": "a", "longitude": [-180, 180]})
    assert_same(downloads.build(sources, grid={"like": "a", "longitude": [120, 290]})["v"], pacific.v)


def test_points_find_their_cells_on_an_axis_whose_region_lies_at_both_ends():
    axis = Grid.of((0.0, 10.0), (5.0, 15.0, 345.0, 355.0)).longitude
    assert axis.containing(np.array([4.0, 16, -14, 356, 180])).tolist() == [0, 1, 2, 3, -1]


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (maps(months(), longitudes=(100.5, 101.5), names="w"), "`b`: b.nc lies outside the dataset's grid"),
        (maps(months("2010-01"), names="w"), "`a` covers 2000-01 to 2001-12, and `b` covers 2010-01 to 2011-12"),
    ],
)
def test_sources_that_never_meet_are_named_before_any_job(downloads, other, cause):
    downloads.configure({"a": downloads.save("a.nc", MONTHLY), "b": downloads.save("b.nc", other)}, grid={"like": "a"})
    assert cause in "\n".join(downloads.plan().warnings)
