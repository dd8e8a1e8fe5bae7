"""Kinds of table that are easily misread give the right values or a message, as a `source` and under `sources`."""

import csv
import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from datakiln.grid.describe import inspection
from datakiln.grid.tables.snapping import Tally
from tests.grid.tables import plain_cube, table_of
from tests.grid.tabular.files import assert_close, save

TABLE = table_of().round(3)
CLEAN = plain_cube(TABLE, ("2000-01", "2001-12"))
TEXT = TABLE.to_csv(index=False)
STARTS = pd.to_datetime(TABLE[["year", "month"]].assign(day=1))


@pytest.fixture(params=["source", "sources"])
def naming(request):
    """Return the settings that name some files, in each of the two ways."""
    return lambda path: {"source": path} if request.param == "source" else {"source": None, "sources": {"sea": path}}


def dated(times):
    return TABLE.drop(columns=["year", "month"]).assign(time=times)


def with_a_changed_digit(text):
    """Return an uncompressed gzip stream in which one digit is another, so that only the CRC can tell."""
    return gzip.compress(text.encode(), compresslevel=0).replace(b"2002,12,3.5,14", b"2002,12,3.5,15")


@pytest.mark.parametrize(
    "content",
    [with_a_changed_digit(TEXT), gzip.compress(TEXT.encode())[:-4], gzip.compress(TEXT.encode())[:3000]],
    ids=["bad CRC", "no length", "half"],
)
def test_a_damaged_gzip_file_is_refused(sea, naming, content):
    assert "t.csv.gz: it is cut short or damaged" in sea.refusal(**naming(save(sea, content, "t.csv.gz")))


def test_damage_to_a_gzip_file_far_below_its_header_is_refused(sea):
    noted = TABLE.assign(note="x" * 30_000).to_csv(index=False)
    assert "damaged" in sea.refusal(save(sea, with_a_changed_digit(noted), "t.csv.gz"))


LINES = TEXT.splitlines()
TEXTS = {
    "unix, then windows": "\n".join(LINES[:300]) + "\n" + "\r\n".join(LINES[300:]),
    "three line ends": "".join(line + ("\n", "\r\n", "\r")[number % 3] for number, line in enumerate(LINES)),
    "gzip files joined": gzip.compress(TEXT[:5000].encode()) + gzip.compress(TEXT[5000:].encode()),
    "a note over two lines": TABLE.assign(note='one,\n"two"').to_csv(index=False),
    "names that begin as comments do": TABLE.assign(station="#12").set_index("station").to_csv(),
    "rows that end in a separator": LINES[0] + "\n" + ",\n".join(LINES[1:]) + ",\n",
    "a header that ends in one": TEXT.replace("\n", ",\n", 1),
    "single quotes": TABLE.assign(note="a, b").to_csv(index=False, quotechar="'", quoting=csv.QUOTE_NONNUMERIC),
    "single quotes below a plain header": TABLE.assign(note="a, b").to_csv(index=False, quotechar="'"),
    "single quotes before the coordinates": TABLE.set_index(pd.Index(["a, b"] * len(TABLE))).to_csv(quotechar="'"),
    "quotes marked by a backslash": "".join(
        line + (',"a \\"b\\", c"\n' if number else ",note\n") for number, line in enumerate(LINES)
    ),
    "apostrophes and a folder": TABLE.assign(ship="'t Hoen", folder="C:\\a, b\\").to_csv(index=False),
    "quoted between spaces": TABLE.assign(note="a").to_csv(index=False, sep=" ", quoting=csv.QUOTE_NONNUMERIC),
    "aligned columns": TABLE.to_string(index=False),
    "comments among the rows": TEXT.replace("\n2001,1,0.5,10", "\n# year 2, a, b, c, d, e\n% more\n2001,1,0.5,10"),
    "a header that repeats": TEXT.replace("\n2001,1,0.5,10", f"\n{LINES[0]}\n2001,1,0.5,10"),
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_that_changes_its_habits_gives_the_clean_cube(sea, name):
    assert_close(sea.build(save(sea, TEXTS[name])).cube(), CLEAN)


@pytest.mark.parametrize("late", ['"a, b"', '"a ""b"""', '"a\nb"'])
def test_a_first_quoted_field_far_down_is_read(sea, late):
    table = table_of(range(30), range(30)).round(2)
    lines = table.assign(note="x").to_csv(index=False).splitlines()
    lines[30_000] = lines[30_000].removesuffix("x") + late
    cube = sea.build(save(sea, "\n".join(lines)), norm_columns=[], window=1).cube("test")
    assert_close(cube[..., -1].transpose(2, 0, 1).ravel(), table.query("year == 2002").pco2.to_numpy("f4"))


@pytest.mark.parametrize("first_year", [1500, 2261, 2400])
def test_int96_timestamps_outside_the_range_of_nanoseconds_keep_their_dates(sea, naming, first_year):
    months = np.datetime64(f"{first_year}-01") + (12 * (TABLE.year - 2000) + TABLE.month - 1).to_numpy()
    table = pa.Table.from_pandas(dated(months.astype("datetime64[s]")))
    parquet.write_table(
        table, sea.project.folder / "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    cube = sea.build(**naming("t.parquet"), splits={"train": [first_year, first_year + 1]}).cube()
    assert_close(cube[..., 1:], CLEAN[..., 1:])
    assert cube[0, 0, [0, -1], 0].tolist() == [first_year, first_year + 1]


@pytest.mark.parametrize("form", ["file", "dictionary", "stream"])
def test_the_string_views_of_polars_are_read_and_described(sea, naming, form):
    columns = {name: pa.array(column) for name, column in dated(STARTS).assign(basin="North").items()}
    for name, texts in {"time": STARTS.astype(str), "basin": ["North"] * len(TABLE)}.items():
        columns[name] = pa.array(list(texts), pa.string_view())
        columns[name] = columns[name].dictionary_encode() if form == "dictionary" else columns[name]
    table, path = pa.table(columns), sea.project.folder / "t.arrow"
    with (pa.ipc.new_stream if form == "stream" else pa.ipc.new_file)(path, table.schema) as writer:
        writer.write_table(table)
    assert_close(sea.build(**naming(path.name)).cube(), CLEAN)
    assert ("times", "36 from 2000-01-01 to 2002-12-01, every month") in inspection.describe(path)[0].rows
    assert {each.key: each.value for each in inspection.suggest(path)}["time_step"] == "month"


@pytest.mark.parametrize(("name", "compression"), [("t.arrows", None), ("t.feather", "zstd")])
def test_an_arrow_stream_is_read_unless_it_is_cut_short(sea, naming, name, compression):
    table, path = pa.Table.from_pandas(TABLE), sea.project.folder / name
    with pa.ipc.new_stream(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, max_chunksize=100)
    assert_close(sea.build(**naming(name)).cube(), CLEAN)
    path.write_bytes(path.read_bytes()[:-8])
    assert "Check that its writer finished" in sea.build(**naming(name)).warnings
    path.write_bytes(path.read_bytes()[:-100])
    assert "cut short" in sea.refusal(**naming(name))


@pytest.mark.parametrize(
    "spelling", [lambda year: year + 0.5, "{}.5".format, "{},10".format], ids=["number", "point", "comma"]
)
def test_a_decimal_year_is_no_date(sea, naming, spelling):
    feather.write_feather(dated(TABLE.year.map(spelling))[:20], sea.project.folder / "t.feather")
    assert "which is not a date" in sea.refusal(**naming("t.feather"))


@pytest.mark.parametrize("names", [("pco2 (uatm)", "pco2"), ("PCO2", "pco2 [uatm]"), ("pco2 (uatm)", "pco2 (µatm)")])
def test_a_column_with_and_without_its_unit_is_one_channel(sea, naming, names):
    for number, rows in enumerate((TABLE[:200], TABLE[200:])):
        save(sea, rows.rename(columns={"pco2": names[number]}).to_csv(index=False), f"{number}.csv")
    assert_close(sea.build(**naming("[01].csv")).cube(), CLEAN)


def test_brackets_that_tell_columns_apart_are_no_unit(sea):
    save(sea, TABLE[:200].assign(**{"sst (max)": 40}).to_csv(index=False), "0.csv")
    save(sea, TABLE[200:].to_csv(index=False), "1.csv")
    highest = sea.build("[01].csv", norm_columns=[]).cube()[..., 5]
    assert (highest[:, :, :10] == 40).all()
    assert np.isnan(highest[:, :, 10:]).all()


@pytest.mark.parametrize("years", [[1957], [1850, 1921, 1970]])
def test_a_few_real_old_rows_are_kept(sea, naming, years):
    old = TABLE[: len(years)].assign(year=years)
    save(sea, pd.concat([old, TABLE]).to_csv(index=False))
    cube = sea.build(**naming("t.csv"), splits={"train": [years[0], 2001]}, window=1, norm_columns=[]).cube()
    assert [cube[0, cell, 12 * (year - years[0]), -1] for cell, year in enumerate(years)] == old.pco2.astype(
        "f4"
    ).tolist()


@pytest.mark.parametrize(
    ("zone", "shift", "as_text"),
    [("Europe/Berlin", "2h", False), ("Asia/Kolkata", "6h", True), ("Asia/Tokyo", "9h", False)],
)
def test_local_midnights_stored_as_utc_are_warned_of_and_a_shift_mends_them(sea, naming, zone, shift, as_text):
    times = STARTS.dt.tz_localize(zone).dt.tz_convert("UTC")
    dated(times.astype(str) if as_text else times).to_parquet(sea.project.folder / "t.parquet")
    warnings = sea.build(**naming("t.parquet")).warnings
    assert [word for word in ("time zone", "UTC", f"`shift: {shift}`") if word not in warnings] == []
    assert_close(sea.build(None, sources={"sea": {"path": "t.parquet", "shift": shift}}).cube(), CLEAN)


@pytest.mark.parametrize("before", ["1s", "24h", "15D"])
def test_stamps_at_the_end_or_in_the_middle_of_a_month_are_no_lost_zone(sea, before):
    assert_close(sea.build(dated(STARTS + pd.DateOffset(months=1) - pd.Timedelta(before))).cube(), CLEAN)
    assert sea.warnings == ""


def test_the_sample_with_a_lost_zone_is_warned_of(sea, samples):
    sea.build(samples / "cases/zone_lost/in.parquet", target="v", splits={"train": [2000, 2003]})
    assert "2000-12-31 23:00 UTC does. If these are local midnights" in sea.warnings


@pytest.mark.parametrize("west", [0, -180, 20])
def test_a_meridian_given_at_both_ends_counts_once(sea, naming, west):
    table = table_of(longitudes=range(west, west + 360, 60))
    closing = table[table.longitude == west].assign(longitude=west + 360)
    save(sea, pd.concat([table, closing]).sample(frac=1, random_state=0).to_csv(index=False))
    assert_close(sea.build(**naming("t.csv")).cube(), plain_cube(table, ("2000-01", "2001-12")))


def test_a_plain_source_keeps_both_ends_with_a_warning_where_they_differ(sea):
    assert sea.build(table_of(longitudes=range(0, 361, 60))).cube().shape[1] == 7
    assert "0 and 360 are one meridian" in sea.warnings


@pytest.mark.parametrize(
    "values", [np.tile(np.arange(7.0), 20)[3:-1], np.repeat([3.0, 1, 3], 50), np.array([1.0, 2, 1, 3]), np.ones(1)]
)
def test_coordinates_in_runs_or_cycles_are_counted_as_any_others(values):
    tally = Tally.of(values)
    assert dict(zip(tally.values, tally.counts, strict=True)) == pd.Series(values).value_counts().to_dict()
