"""Which variable is the time, what its numbers mean, and which step a record goes to."""

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from datakiln.grid.timeline import moment_text
from tests.grid.arrays.field import DAYS, MONTHS, days_since_2001, field, field_in, right_values

SINCE_2001 = "days since 2001-01-01"
EDGES = days_since_2001(pd.date_range("2001-01-01", periods=25, freq="MS"))
BOUNDS = ("time", "two"), np.column_stack([EDGES[:-1], EDGES[1:]])


def stamps_of(path, dataset):
    dataset.to_netcdf(path)
    times = field_in(path).times
    return [moment_text(times.calendar, stamp) for stamp in times.stamps]


@pytest.mark.parametrize(("error", "name"), [(0, "bounds"), (1e-7, "bounds"), (0, "time_bnds")])
def test_a_mean_stamped_with_the_end_of_its_month_counts_for_that_month(kiln, error, name):
    linked = {"bounds": name} if name == "bounds" else {}
    kiln.build(field(EDGES[1:] + error, units=SINCE_2001, **linked).assign({name: BOUNDS})).assert_right()


def test_bounds_are_read_in_their_own_units_and_ignored_where_they_lie_far_from_their_stamps(kiln):
    dataset = field(EDGES[1:], units=SINCE_2001, bounds="b").assign(b=(BOUNDS[0], BOUNDS[1] * 24 + 24))
    dataset.b.attrs["units"] = "hours since 2000-12-31"
    kiln.build(dataset).assert_right()
    kiln.build(field(EDGES[:-1], units=SINCE_2001, bounds="b").assign(b=(BOUNDS[0], BOUNDS[1] + 9000))).assert_right()


@pytest.mark.parametrize("origin", ["2001-01-01 00:00:00 +09:00", "2001-01-01T00:00:00+0530", "2001-1-1 0:0:0 -6"])
def test_an_offset_in_the_units_keeps_the_local_date(kiln, origin):
    kiln.build(field(EDGES[:-1], units=f"days since {origin}")).assert_right()


@pytest.mark.parametrize(
    ("stated", "calendar"),
    [
        ("360", "360_day"),
        ("365_days", "noleap"),
        ("NOLEAP", "noleap"),
        ("366_day", "all_leap"),
        ("Gregorian", "standard"),
        ("julian", "julian"),
        ("proleptic_gregorian", "proleptic_gregorian"),
    ],
)
@pytest.mark.parametrize("origin", ["0000-01-01", "1-1-1 00:00:0.0"])
@pytest.mark.filterwarnings("ignore::cftime.CFWarning")
def test_calendars_their_aliases_and_early_origins(kiln, stated, calendar, origin):
    zero = {"has_year_zero": True} if origin.startswith("0") else {}
    dates = [cftime.datetime(day.year, day.month, day.day, calendar=calendar, **zero) for day in DAYS]
    counts = cftime.date2num(dates, f"hours since {origin}", calendar, **zero)
    kiln.build(field(counts, units=f"hours since {origin}", calendar=stated), time_step="day")
    kiln.assert_right("2001-01-01")


@pytest.mark.parametrize(
    ("values", "attributes", "expected"),
    [
        ([480.5, 481.5], {"units": "months since 1960-01-01"}, ["2000-01-01", "2000-02-01"]),
        ([0, 0.5], {"units": "months since 2000-1", "calendar": "360"}, ["2000-01-01", "2000-01-16"]),
        ([1, 2], {"units": "years since 1999-07-01"}, ["2000-07-01", "2001-07-01"]),
        ([0, 13], {"units": "months since Jan 1899"}, ["1899-01-01", "1900-02-01"]),
        ([0, 36], {"units": "HOURS since 01-MAR-1970 06:00"}, ["1970-03-01 06:00", "1970-03-02 18:00"]),
        ([10**18], {"units": "nanoseconds since 1970-01-01"}, ["2001-09-09 01:46"]),
        (np.float32([40000 + 1 / 24]), {"units": "days since 1900-01-01"}, ["2009-07-08 01:00"]),
        ([0, 1], {"units": "days since 1582-10-04"}, ["1582-10-04", "1582-10-15"]),
        ([6113], {"units": "days since 0000-00-00 00:00:00", "calendar": "365_days"}, ["0016-10-01"]),
        ([20010403.25], {"units": "day as %Y%m%d.%f"}, ["2001-04-03 06:00"]),
        ([20010403, 20010501], {}, ["2001-04-03", "2001-05-01"]),
        (["03/04/2001", "13/04/2001"], {}, ["2001-04-03", "2001-04-13"]),
        (["04/03/2001 1:00 PM", "04/13/2001"], {}, ["2001-04-03 13:00", "2001-04-13"]),
        ([200112], {"units": "yyyymm"}, ["2001-12-01"]),
        (["2001-04-03_12:00:00", "2001-04-04T00:30Z"], {}, ["2001-04-03 12:00", "2001-04-04 00:30"]),
    ],
)
def test_other_spellings_of_time(tmp_path, values, attributes, expected):
    assert stamps_of(tmp_path / "a.nc", field(np.array(values), **attributes)) == expected


def test_year_and_month_may_be_variables_or_dimensions(kiln):
    dataset = field().drop_vars("time").assign(year=("time", MONTHS.year), month=("time", MONTHS.month))
    kiln.build(dataset).assert_right()
    by_year = (("year", "month", "lat", "lon"), right_values().reshape(2, 12, 4, 6))
    axes = {"year": [2001, 2002], "month": range(1, 13), "lat": dataset.lat, "lon": dataset.lon}
    kiln.build(xr.Dataset({"v": by_year}, axes)).assert_right()


def test_the_standard_name_beats_the_name(kiln):
    dataset = field(MONTHS - pd.Timedelta(days=40))
    kiln.build(dataset.assign(when=("time", MONTHS, {"standard_name": "time"}))).assert_right()


def forecasts(starts, leads, values, with_valid_time):
    """Return forecasts as cfgrib saves them. `leads` are in days."""
    dataset = field().drop_dims("time").assign(v=(("time", "step", "lat", "lon"), values))
    dataset["time"] = "time", starts, {"units": SINCE_2001, "standard_name": "forecast_reference_time"}
    dataset["step"] = "step", np.multiply(leads, 24), {"units": "hours", "standard_name": "forecast_period"}
    valid = ("time", "step"), np.add.outer(starts, leads), {"units": SINCE_2001, "standard_name": "time"}
    return dataset.assign_coords(valid_time=valid) if with_valid_time else dataset


@pytest.mark.parametrize("with_valid_time", [True, False])
@pytest.mark.parametrize("runs", [1, 6])
def test_forecasts_that_follow_each_other_are_dated_along_their_steps(kiln, runs, with_valid_time):
    steps, values = 24 // runs, right_values().reshape(runs, -1, 4, 6)
    dataset = forecasts(np.arange(0, 24, steps) - 1, np.arange(steps) + 1, values, with_valid_time)
    kiln.build(dataset.squeeze(), time_step="day").assert_right("2001-01-01")


@pytest.mark.parametrize("with_valid_time", [True, False])
def test_of_forecasts_that_overlap_one_lead_time_is_selected(kiln, with_valid_time):
    values = np.stack([right_values() + 50, right_values()], axis=1)
    dataset = forecasts(np.arange(24) - 3, [1, 3], values, with_valid_time)
    message = kiln.refusal(dataset, time_step="day")
    assert "`step`" in message
    assert "select" in message
    kiln.build_with(select={"step": 72}, dataset_settings={"time_step": "day"}).assert_right("2001-01-01")


def test_the_months_of_a_seasonal_forecast_count_from_its_start(tmp_path):
    dataset = field(np.arange(1, 4)).rename(time="forecastMonth")
    dataset["forecast_reference_time"] = (), 304, {"units": SINCE_2001}
    assert stamps_of(tmp_path / "a.nc", dataset) == ["2001-11-01", "2001-12-01", "2002-01-01"]


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        ("2001-04-02T22:10:00Z", "2001-04-04T02:55:00.000Z", "2001-04-03 12:00"),
        ("20010403T000000Z", "20010403T235959Z", "2001-04-03 12:00"),
        ("2001-04-03", "2001-04-04", "2001-04-03 12:00"),
        ("2001-04-03", "2001-04-03", "2001-04-03 12:00"),
        ("2001-04-01", "2001-04-30", "2001-04-16"),
        ("2001-04-01", "2001-05-01", "2001-04-16"),
        ("2001-04-03T06:00Z", "2001-04-03T07:00Z", "2001-04-03 06:30"),
    ],
)
def test_a_file_without_a_time_is_dated_by_the_middle_of_what_it_covers(tmp_path, start, end, expected):
    dataset = field().isel(time=0, drop=True).assign_attrs(time_coverage_start=start, time_coverage_end=end)
    assert stamps_of(tmp_path / "a.nc", dataset) == [expected]


@pytest.mark.parametrize("form", ["scalar", "unused dimension", "coverage"])
def test_files_of_one_map_each_are_dated_by_their_one_time(kiln, form):
    for step, month in enumerate(MONTHS[:4]):
        dataset = field().isel(time=step, drop=form != "scalar")
        if form == "unused dimension":
            dataset = dataset.assign_coords(time=[month])
        if form == "coverage":
            ends = {"start": month - pd.Timedelta(hours=1), "end": MONTHS[step + 1]}
            dataset.attrs = {f"time_coverage_{key}": f"{end:%FT%T}Z" for key, end in ends.items()}
        dataset.to_netcdf(kiln.folder / f"{step}.nc")
    kiln.build(source="*.nc").assert_right(expected=right_values(4))


def test_a_map_without_time_in_a_dated_file_holds_for_every_step(kiln):
    dataset = field()
    kiln.build(dataset.assign(depth=dataset.v.isel(time=5, drop=True), trend=("time", np.arange(24.0))))
    np.testing.assert_allclose(kiln.channel(-2), right_values()[[5] * 24], atol=1e-5)
