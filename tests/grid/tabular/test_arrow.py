"""Feather, Parquet and Arrow streams give the clean values, whatever types their writer chose."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from datakiln.core.errors import DataError
from tests.grid.tables import table_of
from tests.grid.tabular.files import MID_MONTH, TABLE, Described, assert_is_the_table, dated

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
def test_columns_of_any_type_give_the_clean_values(described, name, suffix):
    assert_is_the_table(described(FRAMES[name], f"t.{suffix}", row_step="month"))


@pytest.mark.parametrize("first_year", [1500, 2261, 2400])
def test_int96_timestamps_outside_the_range_of_nanoseconds_keep_their_dates(tmp_path, first_year):
    months = np.datetime64(f"{first_year}-01") + (12 * (TABLE.year - 2000) + TABLE.month - 1).to_numpy()
    table, path = pa.Table.from_pandas(dated(months.astype("datetime64[s]"))), tmp_path / "part-0.parquet"
    parquet.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert_is_the_table(Described(path, tmp_path), first_year)
    assert_is_the_table(Described(tmp_path, tmp_path), first_year)


@pytest.mark.parametrize("form", ["file", "dictionary", "stream"])
def test_the_string_views_of_polars_are_read(tmp_path, form):
    columns = {name: pa.array(column) for name, column in dated(MID_MONTH).items()}
    for name, texts in {"time": MID_MONTH.astype(str), "basin": ["North"] * len(TABLE)}.items():
        columns[name] = pa.array(list(texts), pa.string_view())
        columns[name] = columns[name].dictionary_encode() if form == "dictionary" else columns[name]
    table, path = pa.table(columns), tmp_path / "t.arrow"
    with (pa.ipc.new_stream if form == "stream" else pa.ipc.new_file)(path, table.schema) as writer:
        writer.write_table(table)
    assert_is_the_table(Described(path, tmp_path))


@pytest.mark.parametrize(("name", "compression"), [("t.arrows", None), ("t.feather", "zstd")])
def test_an_arrow_stream_is_read_unless_it_is_cut_even_between_two_batches(described, name, compression):
    table, sink = pa.Table.from_pandas(TABLE), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, max_chunksize=100)
    content = sink.getvalue().to_pybytes()
    assert_is_the_table(described(content, name))
    with pytest.raises(DataError, match="cut short"):
        described(content[:-8], name)


@pytest.mark.parametrize(
    "spelling", [lambda year: year + 0.5, "{}.5".format, "{},10".format], ids=["number", "point", "comma"]
)
def test_a_decimal_year_is_no_date(described, spelling):
    with pytest.raises(DataError, match="which is not a date"):
        described(dated(TABLE.year.map(spelling))[:20], "t.feather")


def test_one_huge_batch_and_named_coordinates(tmp_path):
    table, path = table_of(range(70), range(70)), tmp_path / "t.feather"
    feather.write_feather(table.rename(columns={"latitude": "row y", "year": "jahr"}), path, chunksize=len(table))
    file = Described(path, tmp_path, coordinates={"latitude": "Row_Y", "year": "Jahr"})
    np.testing.assert_array_equal(file.maps("sst").ravel(), table.sst)
