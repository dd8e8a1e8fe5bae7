"""However a variable is chunked and compressed, each chunk is decoded once, and memory stays flat."""

import math
import shutil
import subprocess
import sys
import tracemalloc

import netCDF4
import numpy as np
import pandas as pd
import pytest

from datakiln.grid.cf import file, maps
from datakiln.grid.formats import netcdf
from tests.grid.arrays.field import field, opened, right_values

SHAPE = {"time": 60, "depth": 2, "lat": 90, "lon": 200}
VALUES = np.random.default_rng(0).integers(-3000, 3000, list(SHAPE.values()), np.int16)
DEPTHS = [{"depth": 0}, {"depth": 1}]


def write(path, chunk_shape, written=slice(None), **storage):
    with netCDF4.Dataset(path, "w") as dataset:
        for name, size in SHAPE.items():
            dataset.createDimension(name, size)
            dataset.createVariable(name, "f8", name)[:] = np.arange(size)
        dataset["time"].units, dataset["depth"].units = "days since 2001-01-01", "m"
        dtype = ">i2" if storage.get("endian") == "big" else "i2"
        variable = dataset.createVariable("v", dtype, SHAPE, "zlib", complevel=1, chunksizes=chunk_shape, **storage)
        variable[written] = VALUES[written]
    return path


def assert_reads_right(path, records):
    with opened(path, records, DEPTHS) as (source, *layers):
        for record in records:
            for depth, layer in enumerate(layers):
                assert np.array_equal(source.read(layer, record).values, VALUES[record, depth])


@pytest.mark.parametrize("shape", [(1, 2, 90, 200), (7, 1, 50, 150), (60, 2, 20, 30), (60, 1, 25, 25)], ids=str)
def test_each_chunk_is_inflated_once_in_little_memory(tmp_path, monkeypatch, shape):
    path, inflate, inflated = write(tmp_path / "a.nc", shape), netcdf._inflated, []
    monkeypatch.setattr(netcdf, "_inflated", lambda *a, **k: inflated.append(1) or inflate(*a, **k))
    for module, name in ((file, "HELD_BYTES"), (maps, "TILE_BYTES"), (maps, "READ_AHEAD_BYTES")):
        monkeypatch.setattr(module, name, 200_000)
    assert_reads_right(path, range(1))
    inflated.clear()
    tracemalloc.start()
    assert_reads_right(path, range(60))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(inflated) == math.prod(math.ceil(size / each) for size, each in zip(VALUES.shape, shape, strict=True))
    assert peak < VALUES.nbytes / 3
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("storage", [{"shuffle": False}, {"fletcher32": True}, {"endian": "big"}], ids=str)
def test_other_filters_and_byte_orders_give_the_same_values(tmp_path, storage):
    assert_reads_right(write(tmp_path / "a.nc", (7, 1, 50, 150), **storage), range(5, 20))


def test_a_chunk_that_was_never_written_is_missing(tmp_path):
    path = write(tmp_path / "a.nc", (2, 1, 90, 200), written=slice(10))
    assert_reads_right(path, range(10))
    with opened(path, range(10, 11), DEPTHS[:1]) as (source, layer):
        assert not source.read(layer, 10).observed.any()


@pytest.mark.parametrize(("months_in_a_chunk", "jobs"), [(12, 4), (48, 1)])
def test_years_that_share_their_chunks_are_loaded_by_one_job(kiln, monkeypatch, months_in_a_chunk, jobs):
    monkeypatch.setattr(file, "FEW_VALUES", 0)
    monkeypatch.setattr("datakiln.grid.plan.periods.MOST_YEARS_IN_A_JOB", 1)
    dataset = field(pd.date_range("2000-01-01", periods=48, freq="MS"))
    dataset.to_netcdf(kiln.file, encoding={"v": {"zlib": True, "chunksizes": (months_in_a_chunk, 2, 2)}})
    kiln.build().assert_right("2000-01", right_values(48))
    assert sum("load" in stage for stage in kiln.stages_run) == jobs


def test_a_damaged_chunk_is_named(kiln):
    content = bytearray(write(kiln.file, (2, 1, 90, 200)).read_bytes())
    content[len(content) // 2 : len(content) // 2 + 50] = bytes(50)
    kiln.file.write_bytes(content)
    sources = {"a": {"path": "a.nc", "select": {"depth": [0, 1]}}}
    assert "a.nc: it is cut short, damaged" in kiln.refusal(sources=sources, target="v_1", time_step="day")


READ_ONE_MAP = """
import sys
from pathlib import Path
from datakiln.grid.cf.file import ReadOptions, describe, open_fields
[field] = describe(Path(sys.argv[1]), ReadOptions())
with open_fields(Path(sys.argv[1]), ReadOptions(), {field: range(1)}, None) as reader:
    print(field.times.count, reader.read(field, 0).physical()[0, 0])
print(*sorted({"xarray", "pandas", "pyarrow"} & set(sys.modules)))
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("errno", [37, 524])
def test_a_file_opens_without_locks_and_without_slow_imports(tmp_path, errno):
    source = f"#include <errno.h>\nint flock(int file, int operation) {{ errno = {errno}; return -1; }}"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "no_locks.so"], input=source.encode(), check=True
    )
    field().to_netcdf(tmp_path / "a.nc")
    command = ["env", "-u", "HDF5_USE_FILE_LOCKING", f"LD_PRELOAD={tmp_path / 'no_locks.so'}", sys.executable, "-c"]
    done = subprocess.run([*command, READ_ONE_MAP, tmp_path / "a.nc"], capture_output=True, text=True)
    assert done.stdout.split() == ["24", "10.0"], done.stderr
