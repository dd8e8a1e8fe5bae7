"""Whatever a source's format, a second run does nothing, and a change costs only what reads it."""

import shutil

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from pyarrow import compute, feather

from tests.grid.arrays.field import MONTHS, field, right_values
from tests.grid.arrays.test_grib import message
from tests.lab import RECORDS, sea_table
from tests.mesh.solvers import velocity, write_openfoam, write_pvd
from tests.pipeline.downloads import stock_downloads
from tests.records.examples import write_shard

GRID = {"kind": "grid", "target": "v", "splits": {"train": [2001, 2002]}, "window": 2, "patch": 2}


def write_grid_sources(data):
    """Write one synthetic field in each format, and return the sources by name."""
    maps, rows = field(), field().to_dataframe().reset_index()
    maps.to_netcdf(data / "maps.nc")
    maps.to_zarr(data / "maps.zarr", consolidated=False)
    xr.concat([maps, maps + 1], pd.Index([500, 850], name="level")).to_netcdf(data / "levels.nc")
    (data / "maps.grib").write_bytes(b"".join(map(message, [2] * 24, MONTHS, right_values())))
    rows.to_csv(data / "rows.csv", index=False)
    rows.to_parquet(data / "rows.parquet")
    shutil.make_archive(data / "download", "zip", data, "maps.nc")
    corner = rasterio.Affine(60, 0, -30, 0, -10, 35)
    for month, values in zip(MONTHS, right_values(), strict=True):
        with rasterio.open(data / f"{month:%Y-%m}.tif", "w", "GTiff", 6, 4, 1, "EPSG:4326", corner, "float32") as image:
            image.write(values[::-1], 1)
            image.set_band_description(1, "v")
    return {
        "netcdf": {"path": "data/maps.nc"},
        "zarr": {"path": "data/maps.zarr"},
        "levels": {"path": "data/levels.nc", "select": {"level": [500, 850]}},
        "grib": {"path": "data/maps.grib", "variables": {"v": "t"}},
        "csv": {"path": "data/rows.csv"},
        "parquet": {"path": "data/rows.parquet"},
        "points": {"path": "data/rows.csv", "points": True},
        "zipped": {"path": "data/download.zip"},
        "geotiff": {"path": "data/{year}-{month}.tif"},
    }


def test_a_second_run_does_nothing(unbuilt_lab):
    lab = unbuilt_lab
    for name, source in write_grid_sources(lab.data).items():
        lab.datasets[name] = GRID | {"sources": {name: source}}
    lab.datasets["levels"]["target"] = "v_850"
    lab.datasets["points"]["grid"] = {"resolution": 10}
    write_shard(lab.data / "rows" / "train.tfrecord", [{"label": [1]}])
    write_pvd(lab.data / "vtk", velocity())
    write_openfoam(lab.data / "foam")
    lab.datasets |= RECORDS | {name: {"kind": "mesh", "source": f"data/{name}"} for name in ("vtk", "foam")}
    lab.save()
    assert {stage.partition("/")[0] for stage in lab.build()} == set(lab.datasets)
    assert lab.build() == []
    lab.assert_idle()


@pytest.mark.parametrize("compression", ["uncompressed", "lz4"])
def test_a_table_that_grew_by_a_month_leaves_the_fit_and_the_train_files_alone(unbuilt_lab, compression):
    lab, table = unbuilt_lab, sea_table()
    lab.keep_only("sea")
    last_month = (compute.field("year") == 2005) & (compute.field("month") == 12)
    feather.write_feather(table.filter(~last_month), lab.data / "sea.feather", compression=compression)
    lab.build()
    kept = {file: file.stat().st_ino for file in (lab.results / "sea").glob("*train*")}
    feather.write_feather(table, lab.data / "sea.feather", compression=compression)
    assert {stage for stage in lab.build() if "/load" not in stage} == {"sea/cube-test", "sea/index-test", "sea/check"}
    assert len(kept) == 4
    assert kept == {file: file.stat().st_ino for file in kept}
    assert np.load(lab.results / "sea" / "preprocessed_test_2005_2005_sea_meta.npz")["times"][-1] == "2005-12"


def test_a_change_to_the_csv_reader_decodes_no_netcdf_again(unbuilt_lab, tmp_path):
    lab = stock_downloads(unbuilt_lab)
    reader = lab.install_copy(tmp_path / "install") / "grid" / "formats" / "csv_rows.py"
    lab.rerun()
    reader.write_text(reader.read_text() + "\nEDITED = True\n")
    assert {stage.rpartition("-")[0] for stage in lab.rerun()} == {"ocean/load-co2"}
