"""Every refusal of a table gives advice, and following that advice builds the right cube."""

import gzip
import io
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from datakiln.grid.tables import layout
from tests.grid.tables import plain_cube, table_of
from tests.grid.tabular.files import assert_close, save

TABLE = table_of().round(3)
CLEAN = plain_cube(TABLE, ("2000-01", "2001-12"))
TEXT = TABLE.to_csv(index=False)
DATES = pd.to_datetime(TABLE[["year", "month"]].assign(day=3))
DATED = TABLE.drop(columns=["year", "month"]).assign(time=DATES)
ON_THE_GRID = {"resolution": 1, "latitude": [0, 4], "longitude": [9.5, 14.5]}
PLACES_ONLY = TABLE[:20][["latitude", "longitude"]].assign(depth=range(20))


def changed(table, row, **values):
    table = table.astype(dict.fromkeys(values, object))
    table.loc[row, list(values)] = list(values.values())
    return table


def as_source(**settings):
    """Return the settings of a dataset that lists the file under `sources`."""
    grid = {"grid": ON_THE_GRID} if settings.get("points") else {}
    return {"source": None, "sources": {"sea": {"path": "t.csv", **settings}}, **grid}


def feather_bytes(table):
    table.to_feather(buffer := io.BytesIO())
    return buffer.getvalue()


class Case(NamedTuple):
    bad: object
    advice: str
    mended: object = None
    """The file after following the advice; None where only the settings change."""
    then: dict = {}  # noqa: RUF012
    first: dict = {}  # noqa: RUF012


SCATTERED = TABLE.assign(
    latitude=TABLE.latitude + np.random.default_rng(0).uniform(-0.4, 0.4, len(TABLE)).round(3),
    longitude=TABLE.longitude + np.random.default_rng(1).uniform(-0.4, 0.4, len(TABLE)).round(3),
)
NOTED = TABLE.assign(note="ok").to_csv(index=False)
HOURLY = TABLE.assign(day=1, hour=6, minute=0)
CASES = {
    "utf-16": Case(TEXT.encode("utf-16"), "Save it as UTF-8", TEXT),
    "latin-1 header": Case(TEXT.replace("sst", "sst (°C)").encode("latin-1"), "UTF-8", TEXT.replace("sst", "sst (°C)")),
    "latin-1 text": Case(NOTED.replace("ok", "ök").encode("latin-1"), "Save it as UTF-8", NOTED.replace("ok", "ök")),
    "no header": Case(TEXT.partition("\n")[2], "Name the columns in a row above", TEXT),
    "no rows": Case(TEXT.partition("\n")[0], "Save it again", TEXT),
    "a note below": Case(TEXT + "Source: synthetic\n", "note below the table with `#`", TEXT + "# Source: synthetic\n"),
    "R's row names": Case(TABLE.to_csv(index_label=False), "row.names = FALSE", TEXT),
    "a lone quote": Case(NOTED.replace("ok", '"ok', 1), 'remove any lone `"`', NOTED),
    "a huge row": Case(NOTED.replace("ok", "x" * 3_000_000, 1), "1 MB at most", NOTED),
    "gzip cut short": Case(gzip.compress(TEXT.encode())[:-9], "cut short", gzip.compress(TEXT.encode())),
    "feather cut short": Case(feather_bytes(TABLE)[:-9], "Copy or save it again", feather_bytes(TABLE)),
    "one name twice": Case(TEXT.replace("sst", "pco2"), "Rename or remove one", TEXT),
    "one name in two cases": Case(TABLE.assign(SST=1), "with `columns`", then={"columns": list(TABLE)}),
    "two latitudes": Case(TEXT.replace("latitude", "Lat").replace("sst", "LAT"), "Rename all but one", TEXT),
    "an unusual latitude": Case(
        TEXT.replace("latitude", "y"), "`coordinates: {latitude: ...}`", then={"coordinates": {"latitude": "y"}}
    ),
    "misspelt coordinates": Case(
        TEXT,
        "Did you mean `latitude`?",
        first={"coordinates": {"latitude": "lattitude"}},
        then={"coordinates": {"latitude": "latitude"}},
    ),
    "an unusual month": Case(
        TEXT.replace("month", "mois"), "`coordinates: {month: ...}`", then={"coordinates": {"month": "mois"}}
    ),
    "an unusual time": Case(
        DATED.rename(columns={"time": "when"}), "`coordinates: {time: ...}`", then={"coordinates": {"time": "when"}}
    ),
    "an unusual time of a source": Case(
        DATED.rename(columns={"time": "when"}).assign(month=DATES.dt.month, an=DATES.dt.year),
        "`coordinates: {year: ...}`",
        first=as_source(),
        then=as_source(coordinates={"year": "an"}, variables=["sst", "pco2"]),
    ),
    "durations for dates": Case(
        feather_bytes(DATED.assign(time=DATES - DATES[0], when=DATES)),
        "name another column with `coordinates: {time: ...}`",
        then={"coordinates": {"time": "when"}},
    ),
    "dates for a channel": Case(
        feather_bytes(TABLE.assign(saved=DATES)), "Name another column", first={"target": "saved"}
    ),
    "a misspelt target": Case(TEXT, "Did you mean `pco2`?", first={"target": "pcO3"}),
    "a slip": Case(changed(TABLE.assign(x=1), 9, x="1.2.3"), "out with `columns`", then={"columns": list(TABLE)}),
    "a slip in a source": Case(
        changed(TABLE.assign(x=1), 9, x="1.2.3"),
        "or a source's `variables`",
        first=as_source(),
        then=as_source(variables=["sst", "pco2"]),
    ),
    "ambiguous dates": Case(DATED.assign(time=DATES.dt.strftime("%d/%m/%Y")), "Write dates as 2001-04-03", DATED),
    "short years": Case(DATED.assign(time=DATES.dt.strftime("%d/%m/%y")), "give `year` and `month` as numbers", TEXT),
    "a decimal year": Case(TABLE.assign(year=TABLE.year + 0.5), "Give a whole `year`", TEXT),
    "a thirteenth month": Case(pd.concat([TABLE, TABLE[:1].assign(month=13)]), "remove the row", TEXT),
    "a day that is none": Case(changed(HOURLY, 25, day=30), "2000-02-30 is no date", HOURLY, as_source(), as_source()),
    "an hour that is none": Case(changed(HOURLY, 3, hour=31), "Correct it", HOURLY, as_source(), as_source()),
    "a minute that is none": Case(changed(HOURLY, 3, minute=75), "data row 4", HOURLY, as_source(), as_source()),
    "a row without a place": Case(changed(TABLE, 5, latitude=None), "Fill it in", TEXT),
    "a mistyped year": Case(changed(TABLE, 5, year=2200), "Correct the year", TEXT),
    "a late year that is right": Case(
        pd.concat([TABLE, TABLE[:1].assign(year=2200)]), "list the file under `sources`", then=as_source()
    ),
    "a mistyped latitude": Case(changed(TABLE, 5, latitude=1.57), "Correct or remove it", TEXT),
    "an endless axis": Case(
        TABLE.assign(longitude=TABLE.longitude.replace({11: 10.001, 14: 140})), "Correct a mistyped one", TEXT
    ),
    "swapped places": Case(
        TABLE.assign(longitude=TABLE.longitude + 100).rename(
            columns={"latitude": "longitude", "longitude": "latitude"}
        ),
        "set `coordinates` if they are swapped",
        TABLE.rename(columns={"latitude": "longitude", "longitude": "latitude"}),
        as_source(coordinates={"latitude": "longitude", "longitude": "latitude"}),
        as_source(),
    ),
    "points off the Earth": Case(
        TABLE.assign(latitude=TABLE.latitude * 111_000), "in degrees", TEXT, *[as_source(points=True)] * 2
    ),
    "scattered points": Case(SCATTERED, "`points: true`, and set `grid`", then=as_source(points=True)),
    "scattered points in a source": Case(SCATTERED, "`points: true`", first=as_source(), then=as_source(points=True)),
    "repeated rows in a source": Case(
        pd.concat([TABLE.assign(run="new"), TABLE.assign(run="old", sst=0)]),
        "set `points: true`, which averages them. There `where` can choose",
        first=as_source(),
        then=as_source(points=True, where="run == 'new'"),
    ),
    "a row without a depth": Case(
        pd.concat([changed(TABLE.assign(depth=0), 30, depth=None), TABLE.assign(depth=50, sst=0)]),
        "`depth` is missing.\nFill it in",
        pd.concat([TABLE.assign(depth=0), TABLE.assign(depth=50, sst=0)]),
        *[as_source(select={"depth": 0})] * 2,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_following_the_advice_gives_the_clean_cube(sea, name):
    case = CASES[name]
    assert case.advice in sea.refusal(**{"source": save(sea, case.bad), **case.first})
    sea.build(**{"source": save(sea, case.bad if case.mended is None else case.mended), **case.then})
    assert_close(sea.cube(), CLEAN)


@pytest.mark.parametrize("role", ["static", "climatology"])
def test_a_table_without_dates_builds_beside_one_that_has_them(sea, role):
    months = [{"month": month} for month in range(1, 13)] if role == "climatology" else [{}]
    table = pd.concat(PLACES_ONLY.assign(**month) for month in months).rename(columns={"depth": "relief"})
    paths = [save(sea, table, "relief.csv"), save(sea, TEXT)]
    assert f"under `sources`, with `time: {role}`" in sea.refusal(paths)
    sea.build(None, sources={"relief": {"path": paths[0], "time": role}, "sea": paths[1]}, norm_columns=[])
    assert (sea.cube()[..., 4] == np.arange(20).reshape(4, 5, 1)).all()


def test_years_in_a_time_column_build_with_a_longer_step(sea):
    table = TABLE.query("month == 1").drop(columns="month").rename(columns={"year": "time"})
    assert "set a longer `time_step`" in sea.refusal(save(sea, table))
    cube = sea.build("t.csv", time_step="year", window=1, norm_columns=[]).cube("test")
    assert_close(cube[..., -1].ravel(), table.query("time == 2002").pco2.to_numpy("f4"))


def test_files_on_different_grids_build_as_separate_sources(sea):
    coarse = table_of([1, 3], [10, 12, 14]).drop(columns="pco2").assign(sst=7.0)
    paths = [save(sea, coarse, "coarse.csv"), save(sea, TABLE.drop(columns="sst"))]
    assert "Make them separate `sources`, and set `grid`" in sea.refusal(paths)
    sea.build(None, sources={"coarse": paths[0], "fine": paths[1]}, grid={"like": "fine"}, norm_columns=["pco2"])
    assert_close(sea.cube()[..., -1], CLEAN[..., -1])
    assert (sea.cube()[..., 4] == 7).all()


def test_a_table_off_a_saved_normalizers_grid_builds_once_it_is_regridded(sea):
    saved = sea.project.folder / "saved.json"
    saved.write_bytes((sea.build(TABLE).folder / "normalizer.json").read_bytes())
    fine = pd.concat(TABLE.assign(longitude=TABLE.longitude + shift) for shift in (-0.25, 0.25))
    assert "set `grid`" in sea.refusal(save(sea, fine), normalizer=saved)
    np.testing.assert_allclose(sea.build("t.csv", normalizer=saved, grid=ON_THE_GRID).cube(), CLEAN, atol=1e-5)


def test_a_long_table_without_places_builds_once_they_are_named(sea, monkeypatch):
    monkeypatch.setattr(layout, "MAX_RECORDS", 100)
    save(sea, TABLE.rename(columns={"latitude": "y", "longitude": "x"}))
    assert "Name its latitude and longitude with `coordinates`" in sea.refusal(**as_source())
    assert_close(sea.build(**as_source(coordinates={"latitude": "y", "longitude": "x"})).cube(), CLEAN)


def test_a_series_with_an_unusual_time_builds_once_that_is_named(sea):
    series = {"path": save(sea, pd.DataFrame({"when": DATES.unique(), "soi": range(36)}), "soi.csv")}
    sources = {"soi": series, "sea": save(sea, TEXT)}
    assert "If it is a series, set `coordinates: {time: ...}`" in sea.refusal(None, sources=sources)
    series["coordinates"] = {"time": "when"}
    assert (sea.build(None, sources=sources, norm_columns=[]).cube()[..., 4] == np.arange(24)).all()


@pytest.mark.parametrize("form", ["parquet", "arrows"])
def test_a_cut_file_builds_once_it_is_saved_again(sea, form):
    table, buffer = pa.Table.from_pandas(TABLE), io.BytesIO()
    with (parquet.ParquetWriter if form == "parquet" else pa.ipc.new_stream)(buffer, table.schema) as writer:
        writer.write_table(table)
    assert "Copy or save it again" in sea.refusal(save(sea, buffer.getvalue()[:-100], f"t.{form}"))
    assert_close(sea.build(save(sea, buffer.getvalue(), f"t.{form}")).cube(), CLEAN)


def test_a_meridian_with_two_different_values_builds_in_one_convention(sea):
    table = table_of(longitudes=range(0, 361, 90))
    save(sea, table)
    assert "Give each meridian in one convention only" in sea.refusal(**as_source())
    save(sea, table := table.query("longitude < 360"))
    assert_close(sea.build(**as_source()).cube(), plain_cube(table, ("2000-01", "2001-12")))


def test_repeated_places_build_once_their_time_is_named(sea):
    sources = {"a": save(sea, TABLE.drop(columns="pco2"), "a.csv"), "b": {"path": "t.csv"}}
    save(sea, DATED.drop(columns="sst").rename(columns={"time": "when"}))
    assert "name it with `coordinates: {time: ...}`" in sea.refusal(None, sources=sources)
    sources["b"]["coordinates"] = {"time": "when"}
    assert_close(sea.build(None, sources=sources).cube(), CLEAN)
