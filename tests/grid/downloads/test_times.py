"""Which step a record goes to, and how the records of a step are combined, against pandas and xarray."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.grid.downloads.products import assert_same, maps, months, with_bounds

DAYS = pd.date_range("2000-01-01 12:00", "2000-03-31 12:00")
PACKED = {"v": {"dtype": "i2", "scale_factor": 0.01, "add_offset": 20.0, "_FillValue": -32768}}


def cloudy(times):
    dataset = maps(times)
    return dataset.where(dataset.v > 13.5)


@pytest.mark.parametrize("encoding", [None, PACKED])
@pytest.mark.parametrize("method", ["mean", "sum", "min", "max", "first"])
def test_days_become_months_as_xarray_resamples_them(downloads, method, encoding):
    path = downloads.save("a.nc", cloudy(DAYS), encoding=encoding)
    by_month = xr.load_dataset(downloads.project.folder / path).v.astype("f8").resample(time="MS")
    expected = getattr(by_month, method)(skipna=method not in ("sum", "first"))
    assert_same(downloads.build({"a": {"path": path, "aggregate": method}})["v"], expected)
    assert downloads.warnings.count("\n") == 0  # Only that of the years that `train` asks for.


def test_files_that_are_each_packed_in_their_own_way_average_to_one_month(downloads):
    hours = maps(pd.date_range("2000-01-01", "2000-01-31 23:00", freq="h"))
    for number, (scale, piece) in enumerate({0.01: slice(600), 0.002: slice(600, None)}.items()):
        downloads.save(f"{number}.nc", hours.isel(time=piece), encoding={"v": PACKED["v"] | {"scale_factor": scale}})
    stored = xr.concat([xr.load_dataset(downloads.project.folder / f"{each}.nc").v for each in (0, 1)], "time")
    assert_same(downloads.build({"a": {"path": "*.nc", "aggregate": "mean"}})["v"][0], stored.astype("f8").mean("time"))


def test_the_expression_comes_before_the_mean_and_the_mean_before_regridding(downloads):
    source = maps(DAYS[:31], [-0.5, 0.5], [0.5, 1.5], names=("u", "flag"))
    settings = {"variables": {"v": "u ** 2"}, "where": "flag > 20", "aggregate": "mean"}
    grid = {"resolution": 2, "latitude": [-1, 1], "longitude": [0, 2]}
    found = downloads.build({"a": {"path": downloads.save("a.nc", source), **settings}}, grid=grid)["v"]
    assert_same(found.item(), (source.u.where(source.flag > 20) ** 2).mean("time").mean().item())


@pytest.mark.parametrize("method", ["mean", "sum"])
def test_an_eight_day_composite_counts_in_each_month_by_its_overlap(downloads, method):
    starts = pd.date_range("2000-01-01", periods=8, freq="8D")
    source = with_bounds(maps(starts), starts, starts + pd.Timedelta(days=8))
    by_day = source.v.astype("f8").reindex(time=pd.date_range("2000-01-01", "2000-02-29"), method="ffill")
    expected = by_day.resample(time="MS").mean() if method == "mean" else by_day.resample(time="MS").sum() / 8
    assert_same(downloads.build({"a": {"path": downloads.save("a.nc", source), "aggregate": method}})["v"], expected)
    assert "of 1 month (2000-03), which count as absent" in downloads.warnings


def test_bounds_that_end_a_second_early_cover_their_step(downloads):
    starts = DAYS.floor("D")
    source = with_bounds(maps(DAYS), starts, starts + pd.Timedelta(seconds=86399))
    found = downloads.build({"a": {"path": downloads.save("a.nc", source), "aggregate": "sum"}})["v"]
    assert_same(found, source.v.astype("f8").resample(time="MS").sum())
    assert "cover" not in downloads.warnings


@pytest.mark.parametrize(
    ("chosen", "absent"),
    [({}, ["2000-02"]), ({"aggregate": "sum"}, ["2000-02", "2000-03"]), ({"min_time_coverage": 0.5}, [])],
)
def test_a_month_with_too_few_days_is_absent_and_any_incomplete_one_is_named(downloads, chosen, absent):
    days = pd.date_range("2000-01-01", "2000-04-30")
    source = maps(days[~(((days.month == 2) & (days.day > 20)) | ((days.month == 3) & (days.day == 9)))])
    found = downloads.build({"a": {"path": downloads.save("a.nc", source), "aggregate": "mean", **chosen}})["v"]
    assert found.time[found.isnull().all(("lat", "lon"))].values.tolist() == absent
    assert not set(absent) & set(downloads.label_times())
    assert all(month in downloads.warnings for month in ("2000-02", "2000-03"))


def test_a_year_of_months_is_complete_only_with_all_twelve(downloads):
    source = maps(months(count=36).delete(15))
    sources = {"a": {"path": downloads.save("a.nc", source), "aggregate": "sum"}}
    found = downloads.build(sources, time_step="year", splits={"train": [2000, 2002]})["v"]
    expected = source.v.astype("f8").resample(time="YS").sum()
    assert_same(found, expected.where(expected.time.dt.year != 2001))


def test_first_is_the_record_at_the_steps_start_and_no_later_one(downloads):
    hours = pd.date_range("2000-01-01", periods=24, freq="h")
    source = maps(hours.delete(6))
    found = downloads.build({"a": {"path": downloads.save("a.nc", source), "aggregate": "first"}}, time_step="6h")["v"]
    assert found.time.values.tolist() == [f"2000-01-01T{hour:02}" for hour in (0, 6, 12, 18)]
    assert_same(found, source.v.reindex(time=hours[::6]))
    assert downloads["hour"][:, 0, 0].values.tolist() == [0, 6, 12, 18]


def test_shift_moves_accumulations_into_the_day_that_they_end(downloads):
    source = maps(pd.date_range("2000-01-01 01:00", periods=48, freq="h"))
    sources = {"a": {"path": downloads.save("a.nc", source), "aggregate": "sum", "shift": "-1h"}}
    expected = source.v.astype("f8").coarsen(time=24).sum()
    assert_same(downloads.build(sources, time_step="day")["v"], expected)


def test_accumulations_with_bounds_need_no_shift_and_are_told_so(downloads):
    ends = pd.date_range("2000-01-01 01:00", periods=48, freq="h")
    source = with_bounds(maps(ends), ends - pd.Timedelta(hours=1), ends)
    chosen = {"path": downloads.save("a.nc", source), "aggregate": "sum"}
    assert_same(downloads.build({"a": chosen}, time_step="day")["v"], source.v.astype("f8").coarsen(time=24).sum())
    assert "`shift`" not in downloads.warnings
    assert "Remove `shift`" in downloads.refusal({"a": chosen | {"shift": "-1h"}}, time_step="day")


def test_a_record_holds_for_each_step_that_its_bounds_span_only_under_sources(downloads):
    starts = months(count=2)
    path = downloads.save("a.nc", source := with_bounds(maps(starts), starts, starts + pd.offsets.MonthBegin()))
    expected = source.v.reindex(time=pd.date_range("2000-01-01", "2000-02-29"), method="ffill")
    assert_same(downloads.build({"a": path}, time_step="day")["v"], expected)
    assert downloads.build(None, source=path, time_step="day").label_times() == ["2000-01-16", "2000-02-15"]


@pytest.mark.parametrize(
    ("role", "every", "step"), [("yearly", "YS", "month"), ("monthly", "MS", "day"), ("daily", "D", "6h")]
)
def test_a_record_holds_for_its_whole_year_month_or_day(downloads, role, every, step):
    starts = pd.date_range("2000-01-01", periods=3, freq=every)
    steps = pd.date_range(starts[0], starts[-1], freq={"month": "MS", "day": "D"}.get(step, step), inclusive="left")
    held = maps(starts[:2] + (starts[1] - starts[0]) / 2)
    found = downloads.build({"a": {"path": downloads.save("a.nc", held), "time": role}}, time_step=step)["v"]
    assert_same(found, held.v.assign_coords(time=starts[:2]).reindex(time=steps, method="ffill"))


def test_a_monthly_table_on_daily_steps_is_refused_with_advice_that_works(downloads):
    index = pd.DataFrame({"year": 2000, "month": [1, 2, 3], "soi": [4.0, 5, 6]})
    sources = {"a": downloads.save("a.nc", maps(DAYS)), "index": {"path": downloads.save("soi.csv", index)}}
    assert "set `time: monthly` on the source" in downloads.refusal(sources, time_step="day")
    sources["index"]["time"] = "monthly"
    assert_same(downloads.build(sources, time_step="day")["soi"][:, 1, 2], DAYS.month + 3)


@pytest.mark.parametrize(
    ("pattern", "spelled", "step"),
    [
        ("sst_{year}{month}.nc", "sst_%Y%m.nc", "month"),
        ("{year}/*_{month}-{year}.nc", "%Y/v2_%-m-%Y.nc", "month"),
        ("A{year}{day}.nc", "A%Y%j.nc", "day"),
        ("{year}{month}{day}T{hour}_[a-z].nc", "%Y%m%dT%H_x.nc", "12h"),
    ],
)
def test_a_files_name_dates_it_in_place_of_what_it_says(downloads, pattern, spelled, step):
    times = pd.date_range(
        "2000-10-01" if step == "month" else "2000-12-30", periods=5, freq={"month": "MS", "day": "D"}.get(step, step)
    )
    source = maps(times)
    for number, time in enumerate(times):
        record = source.isel(time=[number]).assign_coords(time=[pd.Timestamp("1970")])
        downloads.save(time.strftime(spelled), record.squeeze(drop=True) if number % 2 else record)
    found = downloads.build({"a": pattern}, time_step=step)["v"]
    assert pd.to_datetime(found.time.values).tolist() == times.tolist()
    assert_same(found, source.v)


def test_a_yearly_file_that_has_only_begun_keeps_its_own_time(downloads):
    source = maps(months(count=13))
    for year, each in source.groupby("time.year"):
        downloads.save(f"{year}.nc", each)
    assert_same(downloads.build({"a": "{year}.nc"})["v"], source.v)


@pytest.mark.parametrize("form", ["dated", "undecodable", "names", "many years"])
def test_a_monthly_climatology_repeats_every_year(downloads, form):
    cycle, source = maps(months("1985-01", 12) + pd.Timedelta(days=14), seed=1), {"path": "c.nc"}
    if form == "names":
        source["path"] = "c_{month}.nc"
        for number in range(12):
            downloads.save(f"c_{number + 1:02}.nc", cycle.isel(time=number, drop=True))
    elif form == "undecodable":
        axis = xr.DataArray(np.arange(1.0, 13), dims="time", attrs={"units": "Month"})
        downloads.save("c.nc", cycle.assign_coords(time=axis).roll(time=3, roll_coords=True))
    elif form == "many years":
        later = (cycle + 1).assign_coords(time=months("1986-01", 12))
        downloads.save("c.nc", xr.concat([cycle - 1, later], "time"))
        source["aggregate"] = "mean"
    else:
        downloads.save("c.nc", cycle)
    sources = {"a": downloads.save("a.nc", maps(months("2000-03", 20)))}
    downloads.build(sources | {"c": {**source, "time": "climatology", "variables": {"c": "v"}}})
    assert_same(downloads["c"], cycle.v[months("2000-03", 20).month - 1])


def test_a_daily_climatology_gives_a_leap_day_the_day_before_and_months_their_mean(downloads):
    cycle = maps(pd.date_range("1985-01-01", periods=365), names=("c",), seed=1)
    climatology = {"path": downloads.save("c.nc", cycle), "time": "climatology", "aggregate": "mean"}
    sources = {"a": {"path": downloads.save("a.nc", maps(DAYS)), "aggregate": "mean"}, "c": climatology}
    assert_same(downloads.build(sources, time_step="day")["c"], cycle.c[[*range(59), *range(58, 90)]])
    assert_same(downloads.build(sources)["c"], cycle.c.astype("f8").resample(time="MS").mean()[:3])


def test_a_climatology_that_lacks_a_month_is_refused_unless_optional(downloads):
    cycle = {"path": downloads.save("c.nc", maps(months(count=12).delete(6), names=("c",))), "time": "climatology"}
    sources = {"a": downloads.save("a.nc", maps(months())), "c": cycle}
    assert "c.nc: the climatology lacks 1 month (07)" in downloads.refusal(sources)
    cycle["optional"] = True
    assert downloads.build(sources)["c"].isnull().all(("lat", "lon")).values.nonzero()[0].tolist() == [6, 18]


def test_a_static_source_has_no_time_or_is_said_to_be(downloads):
    depth, nominal = maps(None, names=("depth",), seed=1), maps(months("1900-01", 2), names=("slope",), seed=2)
    sources = {
        "a": downloads.save("a.nc", maps(months())),
        "depth": downloads.save("depth.nc", depth),
        "slope": {"path": downloads.save("slope.nc", nominal.isel(time=[0])), "time": "static"},
        "mean": {
            "path": downloads.save("m.nc", nominal),
            "time": "static",
            "aggregate": "mean",
            "variables": {"m": "slope"},
        },
    }
    downloads.build(sources)
    for name, expected in {"depth": depth.depth, "slope": nominal.slope[0], "m": nominal.slope.mean("time")}.items():
        assert_same(downloads[name], np.broadcast_to(expected, (24, 4, 4)))
    assert downloads.warnings == ""


@pytest.mark.parametrize("days_apart", [0, 14])
def test_overlap_says_which_file_wins_in_the_order_of_the_path(downloads, days_apart):
    old, new = maps(months(count=13)), maps(months("2001-01", 12) + pd.Timedelta(days=days_apart), seed=1)
    source = {"path": [downloads.save("z_old.nc", old), downloads.save("a_new.nc", new)]}
    message = downloads.refusal({"a": source})
    assert all(part in message for part in ("source `a`", "z_old.nc", "a_new.nc", "2001-01", "overlap: last"))
    for choice, winner in {"first": old.v[12], "last": new.v[0]}.items():
        found = downloads.build({"a": {**source, "overlap": choice}})["v"]
        assert_same(found, np.concatenate([old.v[:12], [winner], new.v[1:]]))


def test_means_whose_bounds_were_dropped_get_a_refusal_whose_advice_works(downloads):
    source = maps(months("2000-02"))
    source.time.attrs["bounds"] = "time_bnds"
    sources = {"a": {"path": downloads.save("a.nc", source)}}
    assert "set `shift: -1h`" in downloads.refusal(sources)
    sources["a"]["shift"] = "-1h"
    assert_same(downloads.build(sources)["v"], source.v)
    assert downloads.warnings == ""


def test_local_midnights_stored_as_utc_get_a_refusal_whose_advice_works(downloads):
    source = maps(months() - pd.Timedelta(hours=9))
    sources = {"a": {"path": downloads.save("a.nc", source)}}
    assert "set `shift: 9h`" in downloads.refusal(sources)
    sources["a"]["shift"] = "9h"
    assert_same(downloads.build(sources)["v"], source.v)
    assert downloads.warnings == ""


def test_calendars_may_differ_by_the_month_but_not_by_the_day(downloads):
    model = maps(xr.date_range("2000-01-01", periods=90, calendar="360_day", use_cftime=True), names=("m",))
    paths = {"a": downloads.save("a.nc", maps(DAYS)), "model": downloads.save("m.nc", model)}
    sources = {name: {"path": path, "aggregate": "mean"} for name, path in paths.items()}
    assert "`model` has the calendar 360_day" in downloads.refusal(sources, time_step="day")
    assert_same(downloads.build(sources)["m"], model.m.astype("f8").coarsen(time=30).mean())
