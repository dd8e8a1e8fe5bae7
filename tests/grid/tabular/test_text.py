"""Text tables as people and programs save them give the clean values, or a message that names the cause."""

import csv
import gzip

import numpy as np
import pandas as pd
import pytest

from datakiln.core.errors import DataError
from datakiln.grid.formats import csv_rows
from datakiln.grid.tables import file as table_file
from tests.grid.tables import table_of
from tests.grid.tabular.files import MID_MONTH, TABLE, TEXT, assert_is_the_table, dated

pytestmark = pytest.mark.filterwarnings("error::datakiln.core.errors.DataWarning")

LINES = TEXT.splitlines()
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
    "no end to the last line": TEXT.rstrip(),
    **{
        f"missing as {word}": TABLE.to_csv(index=False, na_rep=word)
        for word in ("NA", "NaN", "#N/A", "#NV", "#N/D", "#WERT!", "null", "-", ".", " ")
    },
}


@pytest.mark.parametrize("block", [1000, 1 << 20], ids=["many blocks", "one block"])
@pytest.mark.parametrize("name", TEXTS)
def test_any_dialect_gives_the_clean_values(described, monkeypatch, name, block):
    monkeypatch.setattr(csv_rows, "BLOCK_BYTES", block)
    assert_is_the_table(described(TEXTS[name], "it's [1].csv" + ".gz" * ("gzip" in name), row_step="month"))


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
def test_dates_in_any_spelling_give_the_clean_values(described, spelling):
    assert_is_the_table(described(dated(MID_MONTH.dt.strftime(spelling)), row_step="month"))


def with_a_changed_digit(text):
    """Return an uncompressed gzip stream in which one digit is another, so that only the CRC can tell."""
    return gzip.compress(text.encode(), compresslevel=0).replace(b"2002,12,3.5,14", b"2002,12,3.5,15")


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
        (with_a_changed_digit(TEXT), ["it is cut short or damaged"]),
        (gzip.compress(TEXT.encode())[:-4], ["it is cut short or damaged"]),
        (gzip.compress(TEXT.encode())[:3000], ["it is cut short or damaged"]),
        ("\n".join(LINES[:-7]), ["seems cut short", "last map has fewer rows"]),
        (TABLE.fillna(1).to_csv(index=False, float_format="%.3f")[:-3], ["seems cut short", "fewer digits"]),
        (TABLE.sort_values(["latitude", "longitude"]).to_csv(index=False).rsplit("\n", 4)[0], ["seems cut short"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_text_that_is_ambiguous_or_damaged_is_refused_with_its_cause(described, text, words):
    try:
        message = "".join(field.problem or "" for field in described(text, row_step="month").fields.values())
    except DataError as error:
        message = str(error)
    assert [word for word in ("t.csv", *words) if word not in message] == []


@pytest.mark.parametrize("late", ['"a, b"', '"a ""b"""', '"a\nb"'])
def test_a_first_quoted_field_far_down_is_read(described, late):
    table = table_of(range(30), range(30)).round(2)
    lines = table.assign(note="x").to_csv(index=False).splitlines()
    lines[30_000] = lines[30_000].removesuffix("x") + late
    np.testing.assert_array_equal(described("\n".join(lines) + "\n").maps("pco2").ravel(), table.pco2)


def test_a_slip_far_down_is_named_with_its_row_and_spoils_only_its_column(described):
    table = table_of(range(50), range(50)).round(2).astype({"sst": object})
    table.loc[80_000, "sst"] = "n.d"
    fields = described(table).fields
    assert "data row 80,001: `sst` holds the text 'n.d'" in fields["sst"].problem
    assert fields["pco2"].problem is None


def test_text_is_parsed_once_and_only_in_the_wanted_columns_while_it_is_cached(described, monkeypatch, tmp_path):
    parsed = []

    def parse_text(path, layout, out):
        parsed.append(layout.names)
        return csv_rows.parse_text(path, layout, out)

    monkeypatch.setattr(table_file, "parse_text", parse_text)
    file = described(TEXT, cache=tmp_path / "cache", wanted=frozenset({"SST"}))
    np.testing.assert_array_equal(file.maps("sst").ravel(), TABLE.sst)
    assert parsed == [("year", "month", "latitude", "longitude", "sst")]
    [kept] = (tmp_path / "cache").iterdir()
    kept.unlink()
    np.testing.assert_array_equal(file.maps("sst").ravel(), TABLE.sst)


def test_the_cache_keeps_no_parse_of_a_file_that_has_changed(described, tmp_path):
    described(TABLE.assign(sst=0), cache=tmp_path / "cache")
    assert_is_the_table(described(TEXT, cache=tmp_path / "cache"))
    assert len(list((tmp_path / "cache").iterdir())) == 1
