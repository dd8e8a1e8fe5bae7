"""`open_dataset` and `read_rows` give the sources' values back, by name."""

import os
import pickle
import shutil
import subprocess
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from datakiln.grid import open_dataset, read_rows
from datakiln.grid.read.backend import ResultBackend
from tests.grid.downloads.products import assert_same, maps, months
from tests.grid.samples.test_readers import bytes_read_from_disk
from tests.project import EXAMPLE

SPLITS = {"train": [2000, 2001], "test": [2002, 2002]}
WORLD = maps(months(count=36), names=("a", "b", "v"))
WORLD.v.attrs["units"] = "uatm"
WORLD["v"] = WORLD.v.where(WORLD.a > 19)
WORLD = WORLD.where((WORLD.lat > 1) | (WORLD.lon > 11))


@pytest.fixture(params=[2, "whole"])
def folder(downloads, request):
    changes = {"transform": {"a": "anomaly", "b": "log10", "v": "log1p"}, "target_scale": 3, "norm_columns": None}
    return downloads.build(
        {"a": downloads.save("a.nc", WORLD)}, splits=SPLITS, window=3, patch=request.param, **changes
    ).folder


def test_a_dataset_equals_its_sources_however_it_is_indexed(folder):
    test, expected = (
        open_dataset(folder, "test"),
        WORLD.rename(lat="latitude", lon="longitude").isel(time=slice(22, None)),
    )
    xr.testing.assert_allclose(test, expected.astype("f8"), rtol=1e-5)
    for chosen in (
        {"time": 3},
        {"latitude": 1, "longitude": [3, 0]},
        {"time": slice(None, None, -4)},
        {"time": slice(0, 0)},
    ):
        assert_same(open_dataset(folder, "test").a.isel(chosen), expected.a.isel(chosen), 1e-5)
    assert test.v.units == "uatm"
    assert abs(open_dataset(folder, "train", physical=False).b.median()) < 1e-6
    xr.testing.assert_identical(xr.open_dataset(folder, engine=ResultBackend, split="test").load(), test.load())
    xr.testing.assert_identical(pickle.loads(pickle.dumps(open_dataset(folder, "test"))), test)


def test_its_files_open_without_datakiln(folder, tmp_path):
    open_dataset(folder, "test").to_zarr(tmp_path / "a.zarr", consolidated=False)
    assert_same(xr.open_zarr(tmp_path / "a.zarr", chunks=None, consolidated=False).v, WORLD.v[22:], 1e-5)
    open_dataset(folder, "test").to_netcdf(tmp_path / "a.nc")
    if not shutil.which("cdo"):
        pytest.skip("needs cdo")
    done = subprocess.run(
        [
            "cdo",
            "-s",
            "outputf,%.6f",
            "-selname,b",
            "-seldate,2002-03-01",
            "-remapnn,lon=12.5_lat=2.5",
            tmp_path / "a.nc",
        ],
        capture_output=True,
        text=True,
    )
    assert (float(done.stdout), done.stderr) == (pytest.approx(WORLD.b[26, 2, 2].item(), 1e-5), "")


@pytest.mark.parametrize("patch", [8, "whole"])
def test_one_map_or_one_series_reads_little_more_than_its_pages(downloads, patch):
    source = maps(pd.date_range("2000-01-01", periods=700), np.arange(40), np.arange(80))
    downloads.build({"a": downloads.save("a.nc", source)}, time_step="day", patch=patch)
    [path] = downloads.folder.glob("*_sea.npy")
    map_pages, series_pages = (20, 700) if patch == "whole" else (3200, 6)
    for chosen, pages in (({"time": 300}, map_pages), ({"latitude": 20, "longitude": 30}, series_pages)):
        dataset = open_dataset(downloads.folder, "train")
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        before = bytes_read_from_disk()
        assert_same(dataset.v.isel(chosen), source.v.rename(lat="latitude", lon="longitude").isel(chosen))
        assert bytes_read_from_disk() - before <= 3 * 4096 * pages


@pytest.mark.parametrize("labelled", [True, False])
def test_rows_equal_those_of_pandas(folder, labelled):
    keys = ["time", "latitude", "longitude"]
    found = read_rows(folder, "test", labelled=labelled).read_all()
    expected = WORLD.sel(time="2002").rename(lat="latitude", lon="longitude").to_dataframe().dropna(how="all")
    expected = (expected.dropna(subset="v") if labelled else expected).reset_index()
    assert found.column_names == [*keys, "year", "month", "a", "b", "v"]
    assert found["v"].null_count == expected.v.isna().sum()
    rows = found.to_pandas().sort_values(keys, ignore_index=True)
    pd.testing.assert_frame_equal(rows[expected.columns], expected, check_dtype=False, rtol=1e-5)


def test_rows_carry_kept_columns_and_train_has_no_held_out_label(downloads):
    rows = [
        ("2000-01-03", 0.4, "A", 1, 1.0),
        ("2000-01-04", 2.4, "B", 2, 2.0),
        ("2000-01-05", 2.5, "C", 3, 4.0),
        ("2000-01-06", 2.6, "C", 3, 6.0),
    ]
    rows += [("2000-01-07", 2.7, "B", 2, np.nan)] * 3 + [
        ("2001-02-01", 3.5, "", 9, 8.0),
        ("2002-01-01", 0.4, "D", 4, 9.0),
    ]
    table = pd.DataFrame(rows, columns=["time", "lat", "cruise", "leg", "v"]).assign(lon=12.2)
    ships = {"path": downloads.save("ships.csv", table), "points": True, "keep": ["cruise", "leg"]}
    downloads.build(
        {"sea": downloads.save("a.nc", WORLD[["a"]]), "ships": ships}, splits=SPLITS, holdout={"latitude": [0, 1]}
    )
    train, test = (
        read_rows(downloads.folder, split).read_all().select(["v", "cruise", "leg"]).to_pylist() for split in SPLITS
    )
    assert train == [{"v": 4, "cruise": "C", "leg": 3}, {"v": 8, "cruise": None, "leg": 9}]
    assert test == [{"v": 9, "cruise": "D", "leg": 4}]


def test_rows_of_a_real_product_equal_those_of_pandas(downloads):
    path = EXAMPLE / "downloads" / "ostia_monthly.nc"
    sources = {"a": {"path": path, "variables": {"v": "surface_temperature"}}}
    downloads.build(sources, splits={"train": [2007, 2008]}, norm_columns=None)
    expected = xr.load_dataset(path).surface_temperature.sel(time=slice("2007", "2008")).to_series().dropna()
    found = read_rows(downloads.folder, "train").read_pandas().sort_values(["time", "latitude", "longitude"])
    assert_same(found.v, expected)
    assert_same(found.longitude, expected.index.get_level_values("longitude"), 1e-4)


def test_rows_stream_in_flat_memory(downloads, monkeypatch):
    monkeypatch.setattr("datakiln.grid.read.rows.VALUES_AT_ONCE", 10_000)
    downloads.build({"a": downloads.save("a.nc", maps(months(), np.arange(80), np.arange(200)))})
    rows = read_rows(downloads.folder, "train")
    tracemalloc.start()
    count = sum(map(len, rows))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 24 * 80 * 200
    assert peak < 4 * count
