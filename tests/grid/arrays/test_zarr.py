"""Zarr stores of both versions, written by xarray."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import zarr

from tests.grid.arrays.field import MONTHS, field, right_values

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

PACKED = {"dtype": "int16", "scale_factor": 0.001, "add_offset": 10.0, "_FillValue": -5, "chunks": (5, 3, 4)}


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "encoding", [{}, PACKED, {"dtype": "float32", "_FillValue": -1.5}], ids=["plain", "packed", "fill"]
)
def test_a_store_is_a_source_and_is_left_as_it_is(kiln, version, encoding):
    store = kiln.folder / "a.zarr"
    field().to_zarr(store, zarr_format=version, encoding={"v": encoding})
    before = {path: path.stat().st_mtime_ns for path in store.rglob("*")}
    kiln.build(source="a.zarr").assert_right(tolerance=0.001)
    assert {path: path.stat().st_mtime_ns for path in store.rglob("*")} == before


@pytest.mark.parametrize("version", [2, 3])
def test_a_changed_chunk_and_appended_records_are_noticed(kiln, version):
    store, expected = kiln.folder / "a.zarr", right_values()
    field().isel(time=slice(20)).to_zarr(store, zarr_format=version)
    kiln.build(source="a.zarr").assert_right(expected=expected[:20])
    zarr.open_group(store)["v"][3, 0, 0] = expected[3, 0, 0] = 12.5
    kiln.build(source="a.zarr").assert_right(expected=expected[:20])
    field().isel(time=slice(20, None)).to_zarr(store, append_dim="time", consolidated=False)
    kiln.build(source="a.zarr").assert_right(expected=expected)


def test_a_zipped_store_with_shards_and_numpy_dates_is_read(kiln):
    group = zarr.open_group(kiln.folder / "a.zarr", mode="w")
    group.create_array("v", data=right_values(), chunks=(2, 2, 3), shards=(8, 4, 6), dimension_names=field().v.dims)
    for name in ("lat", "lon", "time"):
        group.create_array(name, data=MONTHS.values if name == "time" else field()[name].values, dimension_names=[name])
    shutil.make_archive(kiln.folder / "a", "zip", kiln.folder / "a.zarr")
    kiln.build(source="a.zip").assert_right()


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("folder", ["a.zarr", "order/2001/a.zarr"])
def test_a_store_that_was_zipped_with_its_folder_is_read(kiln, version, folder):
    field().to_zarr(kiln.folder / folder, zarr_format=version, consolidated=False)
    packed = shutil.make_archive(kiln.folder / "a", "zip", kiln.folder, folder)
    with zipfile.ZipFile(packed, "a") as archive:
        archive.writestr("__MACOSX/._a.zarr", "The Finder's attributes.")
    kiln.build(source="a.zip").assert_right()


def test_a_name_that_two_groups_hold_does_not_depend_on_the_folder_in_the_zip(kiln):
    field().to_zarr(kiln.folder / "a.zarr", consolidated=False)
    (field() + 1).to_zarr(kiln.folder / "a.zarr", group="inner", consolidated=False)
    shutil.make_archive(kiln.folder / "a", "zip", kiln.folder, "a.zarr")
    built = kiln.build(sources={"a": {"path": "a.zip", "variables": {"v": "`inner/v`"}}})
    built.assert_right(expected=right_values() + 1)


def test_a_zip_of_two_stores_builds(kiln):
    for year, part in field().groupby("time.year"):
        part.to_zarr(kiln.folder / "order" / f"{year}.zarr", consolidated=False)
    shutil.make_archive(kiln.folder / "a", "zip", kiln.folder, "order")
    kiln.build(source="a.zip").assert_right()


def test_a_single_array_a_damaged_chunk_and_nameless_dimensions_are_refused_and_build_once_mended(kiln):
    store = kiln.folder / "a.zarr"
    field().to_zarr(store, zarr_format=2, consolidated=False)
    assert "Name the store that holds it" in kiln.refusal(source="a.zarr/v")
    chunk = store / "v" / "0.0.0"
    whole = chunk.read_bytes()
    chunk.write_bytes(bytes(16) + whole[16:])
    assert "damaged" in kiln.refusal(source="a.zarr")
    chunk.write_bytes(whole)
    array = zarr.open_group(store)["v"]
    del array.attrs["_ARRAY_DIMENSIONS"]
    assert "`_ARRAY_DIMENSIONS`" in kiln.refusal(source="a.zarr")
    array.attrs["_ARRAY_DIMENSIONS"] = ["time", "lat", "lon"]
    kiln.build(source="a.zarr").assert_right()


def test_zero_is_a_value_in_version_3(kiln):
    field().fillna(0).astype("int32").to_zarr(kiln.folder / "a.zarr", zarr_format=3)
    kiln.build(source="a.zarr").assert_right(expected=np.nan_to_num(right_values()) // 1)


def test_a_missing_extra_is_named_before_any_job(kiln, monkeypatch):
    field().to_zarr(kiln.folder / "a.zarr")
    monkeypatch.setattr("datakiln.grid.formats.format.find_spec", lambda name: None)
    assert "pip install '.[zarr]'" in kiln.refusal(source="a.zarr")
    assert not (kiln.folder / "logs").exists()


@pytest.mark.parametrize(("version", "metadata"), [(2, ".zarray"), (3, "zarr.json")])
def test_several_damaged_arrays_give_one_message_and_no_traceback(tmp_path, version, metadata):
    field().to_zarr(tmp_path / "a.zarr", zarr_format=version, consolidated=False)
    for file in tmp_path.glob(f"a.zarr/*/{metadata}"):
        file.write_text("{")
    command = [Path(sys.executable).with_name("datakiln"), "inspect", "a.zarr"]
    problem, *rest = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr.splitlines()
    assert problem.startswith("a.zarr: it is cut short, damaged or not Zarr")
    assert rest == ["Download or copy it again."]
