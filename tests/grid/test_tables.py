"""Datasets of tables give the cube that pandas and scikit-learn give, or a message that names the cause."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from datakiln.grid import PatchDataset, Stitcher
from tests.grid.tables import plain_cube, table_of
from tests.grid.tabular.files import MID_MONTH, TABLE, assert_close, dated, save

TYPED = Path(__file__).with_name("typed")
TYPED_SPLITS = {"train": [2000, 2000], "test": [2001, 2001]}
CLEAN = plain_cube(TABLE, ("2000-01", "2001-12"))
STARTS = MID_MONTH - pd.Timedelta(days=15)

pytestmark = pytest.mark.filterwarnings("ignore:Feather V1")


@pytest.fixture(params=["source", "sources"])
def naming(request):
    """Return the settings that name some files, in each of the two ways."""
    return lambda path: {"source": path} if request.param == "source" else {"source": None, "sources": {"sea": path}}


@pytest.mark.parametrize(
    "path", sorted(set(TYPED.glob("*")) - {TYPED / "README.md", *TYPED.glob("bad-*")}), ids=lambda path: path.name
)
def test_each_way_of_saving_one_table_gives_its_cubes(sea, path):
    sea.build(path, splits=TYPED_SPLITS, missing_values=[-999] * (path.stem == "sentinel"))
    clean = pd.read_feather(TYPED / "clean.feather")
    for split, months in (("train", ("2000-01", "2000-12")), ("test", ("2000-11", "2001-12"))):
        found, expected = sea.cube(split), plain_cube(clean, months, (2000, 2000))
        if path.stem == "jitter":
            np.testing.assert_allclose(found[..., 2], expected[..., 2], atol=1.1e-5)
            found[..., 2] = expected[..., 2]
        np.testing.assert_array_equal(found, expected)
    assert sea.warnings == ""


def test_an_undeclared_sentinel_is_refused(sea):
    assert "set `missing_values: [-999]`" in sea.refusal(TYPED / "sentinel.feather", splits=TYPED_SPLITS)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("bad-duplicate.feather", ["latitude 1.5, longitude 179.5, 2000-05"]),
        ("bad-daily.feather", ["several times in one month", "time_step"]),
        ("bad-scattered.feather", ["not on a grid"]),
        ("bad-text.csv", ["`sst`", "'27.5?'"]),
        ("bad-truncated.feather", ["cut short, damaged or not feather"]),
    ],
)
def test_each_bad_table_is_refused_with_its_cause(sea, name, words):
    message = sea.refusal(TYPED / name, splits=TYPED_SPLITS)
    assert [word for word in (name, *words) if word not in message] == []


def test_files_may_divide_the_data_by_time_and_by_variable_in_any_formats(sea):
    folder = sea.project.folder
    for year, rows in TABLE.groupby("year"):
        rows.drop(columns="pco2").to_parquet(folder / f"sst_{year}.parquet")
    labels = dated(MID_MONTH).drop(columns="sst").dropna()
    labels[:200].to_csv(folder / "early.csv")
    labels[200:].to_feather(folder / "late.feather")
    assert_close(sea.build(["sst_*.parquet", "early.csv", "late.feather"]).cube(), CLEAN)
    TABLE[:20].drop(columns="pco2").assign(other=1).to_feather(folder / "again.feather")
    assert "sst_2000.parquet and again.feather hold several rows" in sea.refusal(
        ["sst_*", "early.csv", "late.feather", "again.feather"]
    )


def test_daily_steps_follow_the_calendar(sea):
    days = pd.date_range("2003-12-01", "2004-12-31")
    table = pd.MultiIndex.from_product([days, [0, 1], [0, 1]], names=["date", "lat", "lon"]).to_frame(index=False)
    table["pco2"] = table.date.dt.day_of_year
    sea.build(table, time_step="day", splits={"train": [2004, 2004]}, norm_columns=[])
    expected = [[day.year, day.month, day.day, 1, 0, day.day_of_year] for day in days[29:]]
    assert sea.cube()[1, 0].tolist() == expected
    assert (Stitcher(PatchDataset(sea.folder, "train")).to_xarray().time == days[31:]).all()
    wrong = table.assign(date=table.date.astype(str).replace("2004-03-01", "2004-02-30"))
    assert "2004-02-30 is no date" in sea.refusal(wrong, time_step="day", splits={"train": [2004, 2004]})


def test_annual_steps_have_no_month(sea):
    table = TABLE.query("month == 1").drop(columns="month")
    assert "Set `time_step: year`" in sea.refusal(table)
    cube = sea.build(table, time_step="year", window=2, norm_columns=[]).cube("test")
    assert_close(cube[0, 1], table.query("year > 2000 and latitude == 0.5 and longitude == 11").to_numpy("f4"))


@pytest.mark.parametrize("names", [("pco2 (uatm)", "pco2"), ("PCO2", "pco2 [uatm]"), ("pco2 (uatm)", "pco2 (µatm)")])
def test_a_column_with_and_without_its_unit_is_one_channel(sea, naming, names):
    for number, rows in enumerate((TABLE[:200], TABLE[200:])):
        save(sea, rows.rename(columns={"pco2": names[number]}).to_csv(index=False), f"{number}.csv")
    assert_close(sea.build(**naming("[01].csv")).cube(), CLEAN)


def test_brackets_that_tell_columns_apart_are_no_unit(sea):
    save(sea, TABLE[:200].assign(**{"sst (max)": 40}).to_csv(index=False), "0.csv")
    save(sea, TABLE[200:].to_csv(index=False), "1.csv")
    highest = sea.build("[01].csv", norm_columns=[], allow=["absent_channels"]).cube()[..., 5]
    assert (highest[:, :, :10] == 40).all()
    assert np.isnan(highest[:, :, 10:]).all()


@pytest.mark.parametrize("years", [[1957], [1850, 1921, 1970]])
def test_a_few_real_old_rows_are_kept(sea, naming, years):
    old = TABLE[: len(years)].assign(year=years, pco2=400.5)
    save(sea, pd.concat([old, TABLE]).to_csv(index=False))
    cube = sea.build(**naming("t.csv"), splits={"train": [years[0], 2001]}, window=1, norm_columns=[]).cube()
    assert [cube[0, cell, 12 * (year - years[0]), -1] for cell, year in enumerate(years)] == old.pco2.astype(
        "f4"
    ).tolist()


@pytest.mark.parametrize(
    ("zone", "shift", "as_text"),
    [("Europe/Berlin", "2h", False), ("Asia/Kolkata", "6h", True), ("Asia/Tokyo", "9h", False)],
)
def test_local_midnights_stored_as_utc_are_refused_and_a_shift_mends_them(sea, naming, zone, shift, as_text):
    times = STARTS.dt.tz_localize(zone).dt.tz_convert("UTC")
    dated(times.astype(str) if as_text else times).to_parquet(sea.project.folder / "t.parquet")
    message = sea.refusal(**naming("t.parquet"))
    assert [word for word in ("time zone", f"shift: {shift}") if word not in message] == []
    assert_close(sea.build(None, sources={"sea": {"path": "t.parquet", "shift": shift}}).cube(), CLEAN)


@pytest.mark.parametrize("before", ["1s", "24h", "15D"])
def test_stamps_at_the_end_or_in_the_middle_of_a_month_are_no_lost_zone(sea, before):
    assert_close(sea.build(dated(STARTS + pd.DateOffset(months=1) - pd.Timedelta(before))).cube(), CLEAN)
    assert sea.warnings == ""


def test_the_sample_with_a_lost_zone_is_refused(sea, samples):
    message = sea.refusal(samples / "cases/zone_lost/in.parquet", target="v", splits={"train": [2000, 2003]})
    assert "as 2000-12-31 23:00 does" in message


@pytest.mark.parametrize("west", [0, -180, 20])
def test_a_meridian_given_at_both_ends_counts_once(sea, naming, west):
    table = table_of(longitudes=range(west, west + 360, 60))
    closing = table[table.longitude == west].assign(longitude=west + 360)
    save(sea, pd.concat([table, closing]).sample(frac=1, random_state=0).to_csv(index=False))
    assert_close(sea.build(**naming("t.csv")).cube(), plain_cube(table, ("2000-01", "2001-12")))


def test_a_meridian_that_comes_twice_with_other_values_is_refused(sea):
    assert "whose longitudes are one meridian" in sea.refusal(table_of(longitudes=range(0, 361, 60)))
