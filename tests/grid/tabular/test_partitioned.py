"""Parquet that is partitioned into folders is one table, with the folders' names among its columns."""

import numpy as np
import pandas as pd
import pytest

from datakiln.core.errors import DataError
from datakiln.grid.formats.detection import UnknownFormatError, format_of
from tests.grid.tables import table_of
from tests.grid.tabular.files import Described

TABLE = table_of()
SST = TABLE.sst.to_numpy().reshape(36, 4, 5)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "sea [1]"


@pytest.mark.parametrize("keys", [["year"], ["year", "month"], ["latitude"], ["longitude", "year"], ["basin"]])
def test_any_partitioning_gives_the_maps_of_the_whole_table(folder, tmp_path, keys):
    TABLE.assign(basin=np.where(TABLE.sst > 15, "North sea", None)).to_parquet(folder, partition_cols=keys)
    (folder / "_SUCCESS").touch()
    table = Described(folder, tmp_path, row_step="month")
    assert [name for name, field in table.fields.items() if not field.is_text] == ["sst", "pco2"]
    np.testing.assert_array_equal(table.maps("sst"), SST)
    np.testing.assert_array_equal(table.maps("sst", range(12, 24)), SST[12:24])


def test_dates_in_the_folders_names_date_the_rows(folder, tmp_path):
    dates = pd.to_datetime(TABLE[["year", "month"]].assign(day=1)).dt.date
    TABLE.drop(columns=["year", "month"]).assign(date=dates).to_parquet(folder, partition_cols=["date"])
    np.testing.assert_array_equal(Described(folder, tmp_path).maps("sst"), SST)


def test_the_parts_that_spark_writes_without_partitions_are_one_table(folder, tmp_path):
    folder.mkdir()
    for number in range(3):
        TABLE[number::3].to_parquet(folder / f"part-{number:05}.snappy.parquet", index=False)
    np.testing.assert_array_equal(Described(folder, tmp_path).maps("sst"), SST)


@pytest.mark.parametrize(("pattern", "months"), [("year=2001", slice(12, 24)), ("year=2001/month=2/*", slice(13, 14))])
def test_one_partition_takes_only_its_coordinates_from_the_folders_around_it(folder, tmp_path, pattern, months):
    TABLE.assign(run=3).to_parquet(folder, partition_cols=["run", "year", "month"])
    [path] = folder.glob(f"run=3/{pattern}")
    table = Described(path, tmp_path, row_step="month")
    assert list(table.fields) == ["sst", "pco2"]
    np.testing.assert_array_equal(table.maps("sst"), SST[months])


def test_a_column_that_only_later_files_have_is_kept(folder, tmp_path):
    TABLE.query("year == 2000").drop(columns="sst").to_parquet(folder, partition_cols=["year"], index=False)
    TABLE.query("year > 2000").to_parquet(folder, partition_cols=["year"], index=False)
    found = Described(folder, tmp_path).maps("sst")
    assert np.isnan(found[:12]).all()
    np.testing.assert_array_equal(found[12:], SST[12:])


def test_a_cut_part_and_a_table_with_deleted_rows_are_refused(folder, tmp_path):
    TABLE.to_parquet(folder, partition_cols=["year"])
    [part] = folder.glob("year=2002/*")
    part.write_bytes(part.read_bytes()[:-50])
    with pytest.raises(DataError, match=r"cut short.*year=2002"):
        Described(folder, tmp_path)
    (folder / "_delta_log").mkdir()
    with pytest.raises(DataError, match="Export it as plain Parquet"):
        Described(folder, tmp_path)


def test_pictures_in_such_folders_are_no_table(folder):
    (folder / "label=cat").mkdir(parents=True)
    (folder / "label=cat" / "1.png").write_bytes(b"\x89PNG")
    with pytest.raises(UnknownFormatError):
        format_of(folder)
