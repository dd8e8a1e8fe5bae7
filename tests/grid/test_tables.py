"""Tables as people and programs save them give the clean cube, or a message that names the cause."""

import gzip
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather

from datakiln.grid import PatchDataset, Stitcher
from tests.grid.tables import assert_close, plain_cube, table_of

TYPED = Path(__file__).with_name("typed")
TYPED_SPLITS = {"train": [2000, 2000], "test": [2001, 2001]}
TABLE = table_of().round(3)
TABLE.loc[::7, "pco2"] = np.nan
CLEAN = plain_cube(TABLE, ("2000-01", "2001-12"))
MID_MONTH = pd.to_datetime(TABLE[["year", "month"]].assign(day=16))
TEXT = TABLE.to_csv(index=False)

pytestmark = pytest.mark.filterwarnings("ignore:Feather V1")


def dated(times):
    return TABLE.drop(columns=["year", "month"]).assign(time=times)


def saved(sea, text, name="sea.csv"):
    (sea.project.folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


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


def test_an_undeclared_sentinel_is_warned_of(sea):
    assert "set `missing_values: [-999]`" in sea.build(TYPED / "sentinel.feather", splits=TYPED_SPLITS).warnings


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


FRAMES = {
    "names": TABLE.rename(columns={"year": " YEAR", "latitude": "Lat (deg N)", "longitude": "LONG", "pco2": "pCO2 "}),
    "nullable": TABLE.convert_dtypes(),
    "small integers": TABLE.astype({"year": "uint16", "month": "int8", "longitude": "int16"}),
    "dictionaries": TABLE.astype("category"),
    "numbers as text": TABLE.astype(str),
    "text and flags beside": TABLE.assign(basin="Pacific", ok=True, tags=[[1]] * len(TABLE), saved=MID_MONTH),
    "a saved index": TABLE.sample(frac=1, random_state=0),
    "a named index": TABLE.sample(frac=1, random_state=0).rename_axis("row"),
    "a reset index": TABLE.reset_index(),
    "month names": TABLE.assign(month=MID_MONTH.dt.strftime("%b")),
    "dates": dated(MID_MONTH.dt.date),
    "periods": dated(MID_MONTH.dt.to_period("M")),
    "midnight in Tokyo": dated((MID_MONTH - pd.Timedelta(days=15)).dt.tz_localize("Asia/Tokyo")),
    "yyyymm": dated(TABLE.year * 100 + TABLE.month),
    "dates in a dictionary": dated(MID_MONTH.astype(str).astype("category")),
}


@pytest.mark.parametrize("name", FRAMES)
@pytest.mark.parametrize("suffix", ["feather", "parquet"])
def test_columns_of_any_type_give_the_clean_cube(sea, name, suffix):
    getattr(FRAMES[name], f"to_{suffix}")(sea.project.folder / f"t.{suffix}")
    assert_close(sea.build(f"t.{suffix}", target=" PCO2").cube(), CLEAN)


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%d.%m.%Y", "%m/%Y", "%YM%m", "%Y年%m月%d日"),
        *(
            "%d-%b-%Y",
            "%B %Y",
            "%a, %b %dth, %Y",
            "%Y-%m-01T00:30:00+09:00",
            "%Y-%m-%d %H:%M:%S.000 UTC",
            "%Y%m%dT120000Z",
        ),
    ],
)
def test_dates_in_any_spelling_give_the_clean_cube(sea, spelling):
    assert_close(sea.build(saved(sea, dated(MID_MONTH.dt.strftime(spelling)).to_csv(index=False))).cube(), CLEAN)


TEXTS = {
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "windows": ("\ufeff" + TEXT.replace("\n", "\r\n")),
    "decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "only decimal commas": TABLE.astype(float).to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "spaces": TEXT.replace(",", ", "),
    "an index": TABLE.to_csv(),
    "an index that readr named": TABLE.to_csv(index_label="...1"),
    "comments": "# Synthetic, monthly\n# lat and lon in degrees\n" + TEXT,
    "a padded title": "Monthly means,,,,,\n,,,,,\n" + TEXT,
    "empty rows": TEXT.replace("\n2001,1,", "\n\n,,,,,\n2001,1,") + ",,,,,\n\n  \n",
    "an empty column": TEXT.replace("\n", ",\n"),
    "text beside": TABLE.assign(basin='North, "east"').to_csv(index=False),
    "gzip": gzip.compress(TEXT.encode()),
    **{
        f"missing as {word}": TABLE.to_csv(index=False, na_rep=word)
        for word in ("NA", "NaN", "#N/A", "#NV", "#N/D", "#WERT!", "null", "-", ".", " ")
    },
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_in_any_dialect_gives_the_clean_cube(sea, name):
    assert_close(sea.build(saved(sea, TEXTS[name], "it's [1].csv" + ".gz" * (name == "gzip"))).cube(), CLEAN)
    assert sea.warnings == ""


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (dated(MID_MONTH.dt.strftime("03/%m/%Y")).to_csv(), ["'03/01/2000' is ambiguous", "2001-04-03"]),
        (dated(MID_MONTH.dt.strftime("%d/%m/%y")).to_csv(), ["data row 1", "'16/01/00'"]),
        (dated(TABLE.year + TABLE.month / 13).to_csv(), ["data row 1", "'2000.07"]),
        (TABLE.assign(sst="1,013.25").to_csv(), ["`sst`", "thousands separator"]),
        (TABLE.assign(sst="1,013").to_csv(), ["`sst`", "'1,013'"]),
        (TEXT[:-20], ["the row '2002 12 3.5", "of 6 fields"]),
        (TEXT.replace("\n2001,3,0.5,", "\n2001,3,0,5,", 1), ["the row '2001 3 0 5", "7 of 6 fields"]),
        (TABLE.to_csv(sep="\t", index_label=False), ["7 of 6 fields", "row.names = FALSE"]),
        (TABLE.to_csv(na_rep="####"), ["`pco2` holds the text '####'"]),
        (TEXT + "Source: synthetic\n", ["the row 'Source: synthetic'"]),
        (TEXT.replace("latitude", "y"), ["coordinates: {latitude: ...}"]),
        (TEXT.replace("sst", "pco2"), ["two columns are named `pco2`"]),
        (TEXT.partition("\n")[0], ["has no rows"]),
        (TEXT.partition("\n")[2], ["no header"]),
        ("", ["no header"]),
        (TEXT.encode("utf-16"), ["UTF-8"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_text_that_is_ambiguous_or_damaged_is_refused_with_its_cause(sea, text, words):
    message = sea.refusal(saved(sea, text))
    assert [word for word in ("sea.csv", *words) if word not in message] == []


def test_a_slip_far_down_is_named_with_its_row_and_matters_only_if_its_column_is_used(sea):
    table = table_of(range(50), range(50)).round(2).astype({"sst": object})
    table.loc[80_000, "sst"] = "n.d"
    name = saved(sea, table.to_csv(index=False))
    assert "data row 80,001: `sst` holds the text 'n.d'" in sea.refusal(name)
    assert sea.build(name, columns=[]).cube().shape == (50, 50, 24, 1)


def test_a_parquet_file_cut_short_is_named(sea):
    TABLE.to_parquet(sea.project.folder / "t.parquet")
    os.truncate(sea.project.folder / "t.parquet", 3000)
    assert "t.parquet is cut short" in sea.refusal("t.parquet")


def test_one_huge_batch_and_named_coordinates(sea):
    table = table_of(range(70), range(70))
    renamed = pa.Table.from_pandas(table.rename(columns={"latitude": "row y", "year": "jahr"}))
    feather.write_feather(renamed, sea.project.folder / "t.feather", chunksize=len(table))
    sea.build("t.feather", coordinates={"latitude": "Row_Y", "year": "Jahr"})
    assert_close(sea.cube("test"), plain_cube(table, ("2001-11", "2002-12")))


def test_files_may_divide_the_data_by_time_and_by_variable_in_any_formats(sea):
    folder = sea.project.folder
    for year, rows in TABLE.groupby("year"):
        rows.drop(columns="pco2").to_parquet(folder / f"sst_{year}.parquet")
    labels = dated(MID_MONTH).drop(columns="sst").dropna()
    labels[:200].to_csv(folder / "early.csv")
    labels[200:].to_feather(folder / "late.feather")
    assert_close(sea.build(["sst_*.parquet", "early.csv", "late.feather"]).cube(), CLEAN)
    TABLE[:20].drop(columns="pco2").assign(other=1).to_feather(folder / "again.feather")
    assert "sst_2000.parquet and again.feather hold 2 rows" in sea.refusal(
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
