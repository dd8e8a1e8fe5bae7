"""The fields of a table are series, scattered points, or maps, whatever way it was saved."""

import datetime
import gzip

import numpy as np
import pandas as pd
import pytest

from datakiln.core.errors import DataError, DataWarning
from datakiln.grid.tables import maps
from tests.grid.tabular.files import Described

TIMES = pd.date_range("2003-12-30 06:30:15", periods=40, freq="7h")
LATITUDES, LONGITUDES = [0.5, 1.5, 2.5], [10.0, 12.0, 14.0, 16.0]
VALUES = np.random.default_rng(0).normal(size=(len(TIMES), 3, 4)).round(4)
GRID = (
    pd.MultiIndex.from_product([TIMES, LATITUDES, LONGITUDES], names=["time", "lat", "lon"])
    .to_frame(index=False)
    .assign(sst=VALUES.ravel())
)
TRACK = pd.DataFrame(
    {"time": TIMES, "lat": np.linspace(-3, 20, 40).round(3), "lon": np.geomspace(5, 50, 40).round(3)}
).assign(fco2=VALUES[:, 0, 0], flag=list("AB") * 20)


def seconds(times):
    """Python counts days from 1 January of the year 1, and the year 0 has 366."""
    return [86400 * (t.toordinal() + 365) + 3600 * t.hour + 60 * t.minute + t.second for t in times]


def assert_is_the_track(file, value="fco2", flag="flag", turn=0):
    assert file.points(value, flag) == {
        "seconds": seconds(TIMES),
        "latitude": TRACK.lat.tolist(),
        "longitude": (TRACK.lon + turn).tolist(),
        value: TRACK.fco2.tolist(),
        flag: TRACK.flag.tolist(),
    }


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.feather"])
def test_shuffled_rows_become_one_map_for_each_time_through_several_bands(described, name, monkeypatch, tmp_path):
    monkeypatch.setattr(maps, "BAND_BYTES", 700)
    expected = VALUES.copy()
    expected[:, :, 1] = np.nan
    file = described(GRID.query("lon != 12").sample(frac=1, random_state=0), name)
    assert (list(file.place.latitude.centres), list(file.place.longitude.centres)) == (LATITUDES, LONGITUDES)
    assert list(file.times.stamps) == seconds(TIMES)
    np.testing.assert_array_equal(file.maps("sst", range(5, 30)), expected[5:30])
    assert [path.name for path in tmp_path.iterdir()] == [name]


CLOCKS = {
    "iso with a zone": {"time": TIMES.strftime("%Y-%m-%dT%H:%M:%S+09:00")},
    "american": {"time": TIMES.strftime("%m/%d/%Y %I:%M:%S %p")},
    "ctime": {"Date/Time": TIMES.strftime("%a %b %d %H:%M:%S %Y")},
    "digits": {"datetime": TIMES.strftime("%Y%m%d%H%M%S")},
    "date and time": {"Date": TIMES.strftime("%d.%m.%Y"), "Time": TIMES.strftime("%H:%M:%S")},
    "typed date and time": {"date": TIMES.date, "time": TIMES.time},
    "date and hhmmss": {"DATE": TIMES.strftime("%Y%m%d").astype(int), "TIME": TIMES.strftime("%H%M%S").astype(int)},
    "parts": {part: getattr(TIMES, part) for part in ("year", "month", "day", "hour", "minute", "second")},
    "parts and a clock": {"yr": TIMES.year, "mon": TIMES.month, "day": TIMES.day, "time": TIMES.strftime("%X")},
    "a buoy's parts": {
        name: TIMES.strftime(f"%{code}")
        for name, code in zip(["YY", "MM", "DD", "hh", "mm", "ss"], "YmdHMS", strict=True)
    },
    "timestamps beside their hour": {"time": TIMES, "hour": TIMES.hour},
}


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
@pytest.mark.parametrize("clock", CLOCKS)
def test_times_of_day_count_however_they_are_given(described, clock, name):
    file = described(TRACK.drop(columns="time").assign(**CLOCKS[clock]), name, points=True)
    assert [field.name for field in file.fields.values()] == ["fco2", "flag"]
    assert_is_the_track(file)


def test_a_cruise_database_is_read_below_thousands_of_lines_that_describe_it(described):
    preamble = (
        "Synthetic data report created: 2024-05-30 19:10 +0000\n\n"
        "Expocode\tversion\tDataset Name\tWestmost Longitude\tSouthmost Latitude\tStart Time\n"
        + '06AQ2003\t2.0U\tthe "first\t5.00E\t3.00S\t2003-12-30\n' * 7000
        + "\nExplanation of data columns:\nyr: 4-digit year of the time (UTC)\nlongitude: measurement longitude\n\n"
    )
    header = ["Expocode", "QC_Flag", "yr", "mon", "day", "hh", "mm", "ss"]
    header += ["longitude [dec.deg.E]", "latitude [dec.deg.N]", "fCO2rec [uatm]"]
    rows = [
        ["06AQ2003", row.flag, *row.time.strftime("%Y %m %d %H %M %S.").split(), row.lon + 300, row.lat, row.fco2]
        for row in TRACK.itertuples()
    ]
    text = preamble + "".join("\t".join(map(str, row)) + "\n" for row in [header, *rows])
    file = described(gzip.compress(text.encode()), "t.tsv.gz", points=True)
    found = [(field.name, field.units, field.is_text) for field in file.fields.values()]
    assert found == [("Expocode", "", True), ("QC_Flag", "", True), ("fCO2rec", "uatm", False)]
    assert_is_the_track(file, "fCO2rec", "QC_Flag", turn=300)


SERIES = {
    "comments": "# Synthetic monthly means, by year and month\n#\nyear,month,co2\n2001,1,370.5\n2001,2,371.5\n",
    "a header in a comment": "# Synthetic\n# year  month   co2\n  2001   1  370.5\n  2001   2  371.5\n# The end\n",
    "aligned": " YR   MON  co2\n2001  Jan  370.5\n\n2001  Feb  371.5\n",
    "a row of units": "time,co2\nUTC,ppm\n2001-01-01T00:00:00Z,370.5\n2001-02-01T00:00:00Z,371.5\n",
    "units in the header": "time (UTC),co2 (ppm)\n2001-01-01T00:00:00Z,370.5\n2001-02-01T00:00:00Z,371.5\n",
    "pairs above": "Date,2024-01-05\nLatitude,19.5\nLongitude,-155.6\n\ndate,co2\nJan 2001,370.5\nFeb 2001,371.5\n",
}


@pytest.mark.parametrize("name", SERIES)
def test_a_series_is_read_in_the_forms_that_agencies_publish(described, name):
    file = described(SERIES[name], "t.txt")
    assert file.place is None
    assert list(file.times.stamps) == seconds(datetime.datetime(2001, month, 1) for month in (1, 2))
    assert file.maps("co2").tolist() == [[[370.5]], [[371.5]]]


def test_a_series_keeps_its_rows_order_and_a_repeated_time(described):
    file = described("year,v\n2002,1\n2001,2\n2002,3\n")
    times = file.times
    assert list(times.stamps) == seconds(datetime.datetime(year, 1, 1) for year in (2002, 2001, 2002))
    assert times.precision == "year"
    assert file.maps("v").ravel().tolist() == [1, 2, 3]


def test_a_table_without_time_is_one_map_and_its_depth_a_variable(described):
    file = described(GRID[:12].drop(columns="time").rename(columns={"sst": "depth"}))
    assert file.times is None
    np.testing.assert_array_equal(file.maps("depth"), VALUES[:1])


def test_months_without_years_are_a_climatology(described):
    table = GRID[:144].assign(time=np.repeat(range(1, 13), 12)).rename(columns={"time": "month"})
    file = described(table[::-1])
    times = file.times
    assert times.cycle == tuple(range(1, 13))
    assert "time: climatology" in times.problem
    np.testing.assert_array_equal(file.maps("sst"), VALUES[:12])


def test_a_depth_that_tells_rows_apart_is_a_dimension(described):
    table = pd.concat([GRID.assign(depth=np.float32(depth), sst=GRID.sst - n) for n, depth in enumerate([0.1, 5])])
    file = described(table.reset_index(drop=True), "t.parquet")
    [variable] = file.fields.values()
    assert variable.levels == {"depth": (0.1, 5)}
    np.testing.assert_array_equal(file.maps("sst", depth=5), VALUES - 1)


def test_text_is_a_variable_even_where_it_begins_far_down_the_file(described):
    cells = pd.MultiIndex.from_product([range(2001, 2021), range(70), range(70)], names=["year", "lat", "lon"])
    table = cells.to_frame(index=False).eval("late = year == 2020")
    file = described(table.assign(flag=table.late.map({True: "ice", False: ""})).drop(columns="late"))
    assert file.fields["flag"].is_text
    flags = file.maps("flag")
    assert (flags[19] == "ice").all()
    assert (flags[:19] == "").all()


def test_a_meridian_that_repeats_counts_once_if_its_values_agree(described):
    table = GRID.assign(lon=(GRID.lon - 10) * 45)
    closing = table.query("lon == 0").assign(lon=360)
    file = described(pd.concat([table, closing]))
    assert file.place.longitude.centres.tolist() == [0, 90, 180, 270]
    np.testing.assert_array_equal(file.maps("sst"), VALUES)
    with pytest.raises(DataError, match="one convention"):
        described(pd.concat([table, closing.assign(sst=1)])).maps("sst")


def test_a_region_across_both_conventions_stays_in_one_piece(described):
    file = described(GRID.assign(lon=(GRID.lon - 10) * 40 - 30))
    assert file.place.longitude.centres.tolist() == [-30, 50, 130, 210]


def test_a_repeated_row_is_named(described):
    words = "2 rows for latitude 1.5, longitude 12, 2003-12-30 13:30"
    with pytest.raises(DataError, match=words):
        described(pd.concat([GRID, GRID[17:18]])).maps("sst")


def test_points_without_a_real_place_are_counted_and_left_out(described):
    lost = TRACK[:3].assign(lon=[-999, np.nan, 5], lat=[1, 1, -99])
    file = described(pd.concat([TRACK, lost]), points=True)
    assert (file.place.count, file.place.longitude_range) == (40, (5, 50))
    by_day = TIMES.to_series().groupby(TIMES.date)
    assert list(file.times.stamps) == seconds(sorted({*by_day.min(), *by_day.max()}))
    with pytest.warns(DataWarning, match="3 rows without"):
        assert_is_the_track(file)


def test_the_real_series_and_track_equal_pandas_reading(samples, tmp_path):
    series = pd.read_csv(samples / "raw/enso_data.csv", parse_dates=["datetime"])
    file = Described(samples / "raw/enso_data.csv", tmp_path)
    assert list(file.times.stamps) == seconds(series.datetime)
    np.testing.assert_array_equal(file.maps("Nino34anom").ravel(), series.Nino34anom)
    path = samples / "raw/kitidis_consistent.tsv"
    track = pd.read_csv(path, sep="\t", parse_dates=["datetime"])
    file = Described(path, tmp_path, points=True)
    found = file.points("fCO2water")
    assert found["seconds"] == seconds(track.datetime)
    np.testing.assert_array_equal([found["longitude"], found["fCO2water"]], [track.lon, track.fCO2water])
    with pytest.raises(DataError, match="`points: true`"):
        Described(path, tmp_path)


@pytest.mark.parametrize("stations", [3, 4, 12])
def test_fixed_stations_are_no_grid(described, stations):
    places = TRACK[:stations].drop(columns="time")
    table = pd.concat(places.assign(time=time) for time in TIMES)
    with pytest.raises(DataError, match="`points: true`"):
        described(table)
