"""How a source is divided among jobs, and what a new month costs."""

import contextlib
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from datakiln.core.reuse import never_reuse
from datakiln.grid.cf import file as arrays
from datakiln.grid.plan import catalog, periods
from datakiln.grid.stages.load import load_maps
from tests.grid.downloads.products import assert_same, maps, months

SPLITS = {"train": [2000, 2001], "valid": [2002, 2002], "test": [2003, 2003]}


def loads(downloads):
    return [stage for stage in downloads.stages() if stage.name == "load"]


def save_months(downloads, times):
    for time in times:
        days = pd.date_range(time, periods=time.days_in_month)
        downloads.save(f"sst/{time:%Y/%m}.nc", maps(days, seed=time.toordinal()))


def save_series(downloads, count):
    return downloads.save("soi.csv", pd.DataFrame({"date": months(count=count), "soi": np.sin(np.arange(count))}))


def test_a_new_month_decodes_its_year_and_the_series_and_leaves_the_other_splits_files(downloads):
    save_months(downloads, months(count=38))
    sources = {"sst": {"path": "sst/*/*.nc", "aggregate": "mean"}, "index": save_series(downloads, 38)}
    downloads.build(sources, splits=SPLITS, window=3, norm_columns=None)
    inodes = {path.name: path.stat().st_ino for path in downloads.folder.iterdir()}

    save_months(downloads, months("2003-03", 1))
    save_series(downloads, 39)
    with (downloads.folder / "manifest.json").open():  # Or the next one might get its inode.
        downloads.build(sources, splits=SPLITS, window=3, norm_columns=None)
    assert set(downloads.ran) == {"load-sst-2000", "load-index-2000", "cube-test", "index-test", "check"}
    changed = {path.name for path in downloads.folder.iterdir() if path.stat().st_ino != inodes[path.name]}
    assert {name for name in changed if "_test_" not in name} == {"manifest.json"}
    assert downloads.label_times("test") == ["2003-01", "2003-02", "2003-03"]


def test_a_large_sources_year_decodes_only_the_months_whose_files_changed(downloads, monkeypatch):
    monkeypatch.setattr(periods, "MOST_VALUES_IN_A_BLOCK", 1000)
    opened, open_source = [], arrays.open_fields
    monkeypatch.setattr(arrays, "open_fields", lambda path, *rest: opened.append(path.stem) or open_source(path, *rest))
    source = {"path": "sst/*/*.nc", "aggregate": "mean"}

    def decoded_after_saving(month, seed, **settings):
        opened.clear()
        if month:
            days = pd.date_range(month, periods=pd.Timestamp(month).days_in_month)
            content = maps(days, longitudes=(0, 120, 240), seed=seed)
            content.v[0, 0, 0] = np.inf if month == "2000-02" else 20
            downloads.save(f"sst/2000/{month[-2:]}.nc", content)
        downloads.build({"sst": source | settings}, splits={"train": [2000, 2000]})
        files = sorted(downloads.project.folder.glob("sst/2000/*.nc"))
        method = settings.get("aggregate", "mean")
        assert_same(
            downloads["v"], [getattr(xr.load_dataset(path).v.where(np.isfinite), method)("time") for path in files]
        )
        assert "1 infinite value" in downloads.warnings
        return opened

    assert decoded_after_saving("2000-02", 1) == ["02"]
    assert decoded_after_saving("2000-03", 2) == ["03"]
    assert decoded_after_saving("2000-01", 3) == ["01"]
    assert decoded_after_saving("2000-03", 4) == ["03"]
    assert decoded_after_saving(None, 0, aggregate="max") == ["01", "02", "03"]


def test_planning_opens_a_file_once_and_gives_the_same_keys_from_its_cache(downloads, monkeypatch):
    opened, describe = [], catalog._describe_all
    monkeypatch.setattr(
        catalog,
        "_describe_all",
        lambda files, **rest: opened.extend(file.path.name for file in files) or describe(files, **rest),
    )
    save_months(downloads, months(count=2))
    sources = {"sst": {"path": "sst/*/*.nc", "aggregate": "mean"}, "index": save_series(downloads, 38)}
    downloads.build(sources, grid={"resolution": 2})
    assert downloads.build(sources, grid={"resolution": 2}).ran == []
    save_months(downloads, months("2000-03", 1))
    downloads.build(sources, grid={"resolution": 3})
    assert opened == ["01.nc", "02.nc", "soi.csv", "03.nc"]


def test_many_files_are_described_by_several_processes_in_their_order(downloads, monkeypatch):
    monkeypatch.setattr(catalog, "FILES_PER_TASK", 2)
    source = maps(months(count=12))
    for number in range(12):
        downloads.save(f"{11 - number:02}.nc", source.isel(time=[number]))
    assert_same(downloads.build({"a": "*.nc"})["v"], source.v)
    (downloads.project.folder / "07.nc").write_bytes(b"CDF\x01" + b"\xff" * 9)
    for path in downloads.project.folder.glob("*.nc"):
        path.touch()
    assert "07.nc" in downloads.refusal({"a": "*.nc"})


@pytest.mark.parametrize(("side", "jobs"), [(2, 10), (400, 40)])
def test_small_years_share_a_job_and_large_ones_have_their_own(downloads, side, jobs):
    path = downloads.save("a.nc", maps(pd.date_range("1980-01-01", "2019-12-31"), [0, 1], [0, 1]))
    grid = {"resolution": 2 / side, "latitude": [0, 2], "longitude": [0, 2]}
    downloads.configure({"a": {"path": path, "aggregate": "mean"}}, grid=grid, splits={"train": [1980, 2019]})
    assert len(loads(downloads)) == jobs
    assert not any(stage.needs for stage in loads(downloads))


def test_a_large_source_has_a_part_for_each_month_and_gives_the_same_cube(downloads, monkeypatch):
    monkeypatch.setattr(periods, "MOST_VALUES_IN_A_JOB", 1000)
    source = maps(pd.date_range("2000-11-01", "2001-02-28"))
    downloads.build({"a": downloads.save("a.nc", source)}, time_step="day", splits={"train": ["2000-12", "2001-01"]})
    assert [label for label in downloads.ran if "load" in label] == ["load-a-2000-12", "load-a-2001-01"]
    assert_same(downloads["v"], source.v.sel(time=slice("2000-12", "2001-01")))


@pytest.mark.parametrize("one_file", [True, False])
def test_a_jobs_memory_does_not_grow_with_the_records_or_the_files(downloads, tmp_path, one_file):
    """NumPy reports its arrays to tracemalloc. A map has 1 MB."""
    peaks = []
    for days in (24, 96):
        source = maps(pd.date_range("2000-01-01", periods=days), np.arange(360) / 2 - 89.75, np.arange(720) / 2)
        for start in [0] if one_file else range(0, days, 4):
            downloads.save(f"{days}/{start}.nc", source.isel(time=slice(start, None if one_file else start + 4)))
        downloads.configure({"a": f"{days}/*.nc"}, time_step="day")
        [stage] = loads(downloads)
        (out := tmp_path / f"out{days}").mkdir()
        with contextlib.chdir(downloads.project.folder):
            tracemalloc.start()
            load_maps(stage.sources, stage.options, {}, out, None, never_reuse)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[1] < peaks[0] + 15e6 < 60e6
