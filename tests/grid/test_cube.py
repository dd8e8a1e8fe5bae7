"""Cubes equal a plain computation, and none of the one-off script's faults remains."""

import json
import pickle
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datakiln.grid import Normalizer
from datakiln.grid.tables import maps
from tests.grid.tables import SCALERS, Sea, assert_close, plain_cube, table_of
from tests.project import Project

TRAIN, TEST = ("2000-01", "2001-12"), ("2001-11", "2002-12")


@given(
    shape=st.tuples(st.integers(2, 6), st.integers(2, 6)),
    seed=st.integers(0, 999),
    order=st.sampled_from([None, ["latitude", "longitude"], ["year", "month"]]),
    batch=st.sampled_from([7, 64, 10_000]),
    band_bytes=st.sampled_from([1, 10_000, 1 << 23]),
    threads=st.integers(1, 2),
    scaler=st.sampled_from(list(SCALERS)),
    window=st.integers(1, 14),
)
def test_a_random_table_gives_what_pandas_and_scikit_learn_give(
    shape, seed, order, batch, band_bytes, threads, scaler, window
):
    random = np.random.default_rng(seed)
    table = table_of(np.arange(shape[0]) * 0.25, np.arange(shape[1]) * 2.5 - 5, range(1999, 2004), seed)
    table = table.assign(sst=table.sst.astype("f4"), pco2=table.pco2.mask(random.random(len(table)) < 0.5))
    table = table[(table.year != 1999) | (table.month != random.integers(2, 12))]
    table = table.sample(frac=1, random_state=seed)
    table = table[(random.random(len(table)) < 0.8) | (table.longitude == -5) | (table.latitude == 0)]
    table = table.sort_values(order or [], kind="stable").reset_index(drop=True)
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(maps, "BAND_BYTES", band_bytes):
        sea = Sea(Project(Path(folder)))
        table.to_feather(Path(folder) / "t.feather", chunksize=batch)
        sea.build("t.feather", threads, scaler=scaler, window=window)
        first = max(
            pd.Period("2000-01", "M") - window + 1, pd.Period(f"1999-{table[table.year == 1999].month.min()}", "M")
        )
        assert_close(sea.cube("train"), plain_cube(table, (first, "2001-12"), scaler=scaler))
        assert_close(
            sea.cube("test"), plain_cube(table, (pd.Period("2002-01", "M") - window + 1, "2002-12"), scaler=scaler)
        )
        assert {time[:4] for time in sea.label_times("train")} <= {"2000", "2001"}
        assert sea.label_times("test") == [f"2002-{month:02}" for month in range(1, 13)]

        fit = (sea.folder / "normalizer.json").read_bytes()
        table.loc[~table.year.between(2000, 2001), ["sst", "pco2"]] *= 50
        sea.build(table, scaler=scaler, window=window)
        assert (sea.folder / "normalizer.json").read_bytes() == fit


def test_absent_rows_are_nan_with_their_coordinates_filled(sea):
    table = table_of().query("not (latitude == 1.5 and longitude == 11)").drop(index=[0, 333])
    cube = sea.build(table).cube()
    np.testing.assert_array_equal(cube[1, 1, 14], [2001, 3, 1.5, 11, np.nan, np.nan])
    assert_close(cube, plain_cube(table, TRAIN))
    assert sea.warnings == ""


def test_absent_meridians_and_parallels_are_filled_in(sea):
    table = table_of().query("longitude not in (11, 12) and latitude != 2.5")
    assert_close(sea.build(table).cube(), plain_cube(table, TRAIN, axes=([0.5, 1.5, 2.5, 3.5], range(10, 15))))


def test_a_region_that_its_convention_cuts_in_two_is_warned_of(sea):
    assert sea.build(table_of(longitudes=(0, 1, 358, 359))).cube().shape[1] == 360
    assert "no longitude between 1 and 358" in sea.warnings


def test_a_duplicate_row_is_named_with_the_count(sea):
    table = table_of()
    for source in (
        pd.concat([table, table.iloc[[26, 26, 27]]]),
        pd.concat([table[1:], table.iloc[[26, 26, 27]]])[200:].pipe(
            lambda rest: pd.concat([table.iloc[[26, 27]], rest])
        ),
    ):
        assert "sea.feather holds 3 rows for latitude 1.5, longitude 11, 2000-02 (2 such cells" in sea.refusal(source)


def test_an_absent_month_stays_in_the_calendar_and_no_window_touches_it(sea):
    table = table_of().query("not (year == 2002 and month == 5)")
    assert_close(sea.build(table).cube("test"), plain_cube(table, TEST))
    assert sea.label_times("test") == [f"2002-{month:02}" for month in (1, 2, 3, 4, 8, 9, 10, 11, 12)]
    assert "test: the source has no record for 1 month (2002-05)" in sea.warnings


def test_jitter_is_snapped_and_two_conventions_become_0_to_360(sea):
    clean = table_of(longitudes=(178, 179, 180, 181, 182))
    noise = np.random.default_rng(1).uniform(-1e-5, 1e-5, (2, len(clean)))
    west = (clean.longitude >= 180) & (clean.year == 2001)
    table = clean.assign(latitude=clean.latitude + noise[0], longitude=clean.longitude - 360 * west + noise[1])
    np.testing.assert_allclose(sea.build(table).cube(), plain_cube(clean, TRAIN), atol=2e-5)


@pytest.mark.parametrize(
    "latitudes",
    [
        np.degrees(np.arcsin(np.polynomial.legendre.leggauss(8)[0])),
        np.float32(np.arange(7) / 12 + 80),
        [0, 0.3, 0.7, 1.5, 4],
    ],
    ids=["gaussian", "float32", "stretched"],
)
def test_uneven_axes_are_kept(sea, latitudes):
    table = table_of(latitudes, (-20, -10, 0))
    assert_close(sea.build(table).cube(), plain_cube(table, TRAIN))


@pytest.mark.parametrize("decimals", [2, 9])
def test_scattered_points_are_refused(sea, decimals):
    table, random = table_of(), np.random.default_rng(0)
    places = {name: random.uniform(0, 60, len(table)).round(decimals) for name in ("latitude", "longitude")}
    assert "the points are not on a grid" in sea.refusal(table.assign(**places))


def test_a_table_with_few_rows_for_each_month_is_still_a_grid(sea):
    table = table_of(range(30), range(40)).sample(frac=0.01, random_state=0)
    assert_close(sea.build(table).cube(), plain_cube(table, TRAIN, axes=(range(30), range(40))))


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("year", 2201, "2201-01 is in only 1 row"),
        ("year", 201, "0201-01 is in only 1 row"),
        ("year", 20001, "data row 8: `year` holds 20001"),
        ("month", 13, "data row 8: `month` holds 13"),
        ("longitude", 120, "longitude 120 is in only 1 row"),
        ("longitude", 12.1, "longitude 12.1 is in only 1 row"),
        ("latitude", 1500000.5, "latitude 1.5e+06 is in only 1 row"),
        ("latitude", np.nan, "data row 8: the latitude is missing"),
    ],
)
def test_one_mistyped_year_or_coordinate_is_named(sea, column, value, message):
    table = table_of()
    table.loc[7, column] = value
    assert message in sea.refusal(table)


def test_the_fit_sees_only_observed_values_of_the_train_years(sea):
    table = table_of().assign(sst=np.nan)
    table.loc[[0, 30, 100, 250, 400], "sst"] = [21, 22, 23, 25, 29]
    table.loc[table.year == 2002, "sst"] = 1000
    fit = json.loads((sea.build(table).folder / "normalizer.json").read_text())
    assert (fit["columns"]["sst"], fit["counts"]["sst"], fit["period"]) == ({"center": 23, "scale": 3}, 5, list(TRAIN))
    assert (sea.cube("test")[:, :, 2:, 4] == np.float32(977 / 3)).all()
    assert sea.file("train", "_normalizer.pkl").read_bytes() == sea.file("test", "_normalizer.pkl").read_bytes()


def test_the_factor_and_the_cap_act_in_physical_units_before_the_fit(sea):
    table = table_of()
    sea.build(table.assign(pco2=table.pco2 * 1e-8), target_scale=1e8, target_upper=390)
    np.testing.assert_allclose(
        sea.cube("test"), plain_cube(table.assign(pco2=table.pco2.clip(upper=390)), TEST), atol=1e-6
    )
    assert f"train: `target_upper` capped {(table.query('year < 2002').pco2 > 390).sum()} values" in sea.warnings
    normalizer = Normalizer.load(sea.folder)
    np.testing.assert_allclose(
        normalizer.inverse("PCO2", normalizer.transform("pco2", [3.7e-6, 5e-6])), [3.7e-6, 3.9e-6], rtol=1e-7
    )


@pytest.mark.parametrize("scaler", SCALERS)
def test_the_pickle_holds_the_scalers_that_scikit_learn_would_fit(sea, scaler):
    table = table_of()
    scalers = pickle.loads(sea.build(table, scaler=scaler).file("test", "_normalizer.pkl").read_bytes())
    assert list(scalers) == ["sst", "pco2"]
    for name, found in scalers.items():
        expected = SCALERS[scaler]().fit(table.query("year < 2002")[[name]].to_numpy())
        assert (type(found), vars(found).keys()) == (type(expected), vars(expected).keys())
        for key in (key for key in vars(expected) if key.endswith("_")):
            np.testing.assert_allclose(getattr(found, key), getattr(expected, key), rtol=1e-12)


@pytest.mark.parametrize("window", [6, 12, 13])
def test_every_month_of_a_split_is_a_label_there_and_nowhere_else(sea, window):
    sea.build(table_of(years=range(1998, 2003)), window=window)
    assert sea.label_times("train") == [f"{year}-{month:02}" for year in (2000, 2001) for month in range(1, 13)]
    assert sea.label_times("test") == [f"2002-{month:02}" for month in range(1, 13)]
    assert sea.cube("test").shape[2] == 11 + window


def test_the_target_is_moved_last_and_columns_choose_the_rest(sea):
    table = table_of()
    expected = plain_cube(table, TRAIN)
    assert_close(sea.build(table[["pco2", "sst", "longitude", "latitude", "month", "year"]]).cube(), expected)
    assert_close(sea.build(table, columns=["pco2", "SST", "Lon"]).cube(), expected[..., [4, 3, 5]])
    assert_close(
        sea.build(table.assign(u=table.sst), columns=["sst", "month", "u"]).cube(), expected[..., [4, 1, 4, 5]]
    )
    assert_close(sea.build(table, columns=[]).cube(), expected[..., 5:])


def test_norm_columns_and_index_channels(sea):
    table = table_of()
    cube = sea.build(table, norm_columns=["month"], coordinate_channels="indices").cube()
    row = table.query("year == 2000 and month == 12 and latitude == 2.5 and longitude == 11").iloc[0]
    assert_close(cube[2, 1, 11], np.float32([2000, (12 - 6.5) / 5.5, 2, 1, row.sst, row.pco2]))


def test_infinity_is_missing_and_counted_and_a_likely_sentinel_is_refused(sea):
    table = table_of()
    table.loc[[1, 2], "sst"], table.loc[[3], "pco2"] = [np.inf, -np.inf], np.float32(-1e34)
    assert "`pco2` has 1 value of -1e+34" in sea.refusal(table)
    clean = table.mask(table.abs() > 1e30)
    assert_close(sea.build(table, missing_values=[-1e34]).cube(), plain_cube(clean, TRAIN))
    assert sea.warnings == "`sst` has 2 infinite values, read as missing."


def test_a_round_value_among_its_like_is_no_sentinel(sea):
    table = table_of()
    assert sea.build(table.assign(sst=(table.sst + 990).clip(lower=999))).warnings.count("missing_values") == 0


def test_a_column_without_spread_is_only_shifted_with_a_warning(sea):
    table = table_of().assign(sst=lambda each: np.where(each.index % 10, 0, 0.8))
    assert_close(sea.build(table).cube(), plain_cube(table, TRAIN))
    assert "`sst` has no spread in train, so it is only shifted. Set `scaler: standard`" in sea.warnings


def test_overlapping_splits_build_only_where_they_are_allowed(sea):
    splits = {"train": [2000, 2001], "all": [2000, 2002]}
    assert "allow: [overlapping_splits]" in sea.refusal(table_of(), splits=splits)
    sea.build(table_of(), splits=splits, allow=["overlapping_splits"])
    assert "allowed as `overlapping_splits`: the splits `train` and `all` overlap in 24 months" in sea.warnings
    assert "all: the first step with a whole `window` is 2000-03" in sea.warnings
    assert_close(sea.cube("all")[:, :, :24], sea.cube("train"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": ["late"]}, "`late` has no value from 2000-01 to 2001-12"),
        ({"target": "pc02"}, "has no channel `pc02`. Did you mean `pco2`?"),
        ({"target": "latitude"}, "is a coordinate"),
        ({"columns": ["sst", "SST"]}, "names `sst` twice"),
        ({"columns": ["day"]}, "`time_step`"),
        ({"columns": ["sst"], "norm_columns": ["late"]}, "`late`, which is no channel"),
        ({"columns": ["sst"], "splits": {"train": [1990, 1995]}}, "runs from 2000-01 to 2002-12"),
        ({"columns": ["sst"], "patch": 5}, "the grid is 4 x 5 cells"),
        ({"columns": ["sst"], "window": 10**15}, "in a row"),
        ({"coordinates": {"latitude": "lattitude"}}, "Did you mean `latitude`?"),
        ({"time_step": "day"}, "there is a year, but no day"),
    ],
)
def test_settings_that_do_not_fit_the_table_are_named(sea, settings, message):
    table = table_of()
    assert message in sea.refusal(table.assign(late=table.sst.where(table.year == 2002)), **settings)


def test_a_target_that_files_spell_with_different_units_is_no_input(sea):
    table = table_of()
    for name, unit, part in (("a", "uatm", table.query("year < 2001")), ("b", "µatm", table.query("year >= 2001"))):
        part.rename(columns={"pco2": f"pco2 ({unit})"}).reset_index(drop=True).to_feather(
            sea.project.folder / f"{name}.feather"
        )
    assert_close(sea.build("[ab].feather").cube(), plain_cube(table, TRAIN))
