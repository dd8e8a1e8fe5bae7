"""Every format and kind, small and large, through each command, as a multiple of the least that it could take.

The limit of `init`, `inspect`, the first run and an update is a script that only decodes the source; that of the first
run also copies and syncs as many bytes as the result has. A run with nothing to do is compared with an empty workflow,
and the DataLoader with copying its batches. An update writes one of the source's files again, with other values.
"""

import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import rasterio
from pyarrow import csv, feather, parquet
from torch.utils.data import DataLoader

from benchmarks import downloads, products, simulations, synthetic
from benchmarks.measure import (
    Run,
    baseline,
    chosen,
    empty_workflow,
    medians,
    rerun_snakemake,
    run,
    run_snakemake,
    timed,
)
from datakiln import archive, grid, mesh, records

GRID = {
    "kind": "grid",
    "target": "t",
    "window": 2,
    "patch": 32,
    "coordinate_channels": "none",
    "splits": {"train": [2000, 2099]},
}
SMALL = 20
"""A small source has this many times fewer files."""


@dataclass(frozen=True)
class Case:
    """`write` makes the source's file of some number from a seed, in a folder `in`."""

    write: Callable[[Path, int, int], object]
    files: int
    pattern: str
    decoder: str
    settings: dict[str, Any]
    argument: str = ""
    """What `init` is given, if that is not the pattern."""


def month(number: int, frequency: str) -> pd.DatetimeIndex:
    start = pd.Timestamp("2000-01-01") + pd.DateOffset(months=number)
    return pd.date_range(start, start + pd.DateOffset(months=1), freq=frequency, inclusive="left")


def write_hourly(folder: Path, number: int, seed: int) -> None:
    """In the chunks of the Climate Data Store, which span many hours and a part of the map."""
    maps = products.globe(month(number, "h"), 2, seed)
    maps.to_netcdf(folder / f"{number}.nc", encoding={"t": {"zlib": True, "complevel": 1, "chunksizes": (248, 30, 60)}})


def write_zarr(folder: Path, number: int, seed: int) -> None:
    products.globe(month(number, "6h"), 1, seed).to_zarr(
        folder / f"{number}.zarr", mode="w", zarr_format=2, encoding={"t": {"chunks": (8, 180, 360)}}
    )


def write_table(suffix: str, folder: Path, number: int, seed: int) -> None:
    table = pa.table(next(synthetic.ocean_batches(1))).to_pandas()
    rows = pd.concat(
        [table.assign(year=2000 + number, month=1 + month, sst=table.sst + seed + month) for month in range(12)],
        ignore_index=True,
    )
    writers = {"csv": csv.write_csv, "feather": feather.write_feather, "parquet": parquet.write_table}
    writers[suffix](pa.table(rows.rename(columns={"pco2": "t"}).round(3)), folder / f"{number}.{suffix}")


def write_geotiff(folder: Path, number: int, seed: int) -> None:
    placing = {"crs": "EPSG:3413", "transform": rasterio.transform.from_origin(-3e6, 3e6, 6000, 6000)}
    with rasterio.open(
        folder / f"{month(number, 'D')[0]:%Y%m}.tif",
        "w",
        "GTiff",
        1000,
        1000,
        1,
        dtype="float32",
        compress="deflate",
        **placing,
    ) as raster:
        raster.write(products.weather((1000, 1000), seed), 1)
        raster.descriptions = ["t"]


def write_openfoam(folder: Path, number: int, seed: int) -> None:
    products.write_foam_case(folder / str(number), 24, 10, seed)


def write_vtu(folder: Path, number: int, seed: int) -> None:
    shutil.rmtree(folder / f"{number:03}", ignore_errors=True)
    simulations.write_runs(folder, range(number, number + 1), 40, seed)


def write_trajectories(folder: Path, number: int, seed: int) -> None:
    written = synthetic.write_cylinder_split(folder / "new", 3, seed)
    (written / "meta.json").replace(folder / "meta.json")
    (written / "train.tfrecord").replace(folder / ("train.tfrecord" if not number else f"split{number}.tfrecord"))
    written.rmdir()


def write_examples(folder: Path, number: int, seed: int) -> None:
    synthetic.write_examples(folder.parent, "table", 25_000 + seed, 1)
    (folder.parent / "0.tfrecord").replace(folder / f"{number}.tfrecord")


def write_pictures(folder: Path, number: int, seed: int) -> None:
    synthetic.write_files(folder / str(number), 1000, 20_000 + seed)


def write_zip(folder: Path, number: int, seed: int) -> None:
    write_pictures(folder.parent / "loose", number, seed)
    shutil.make_archive(str(folder / str(number)), "zip", folder.parent / "loose", str(number))


def gridded(pattern: str, source: dict[str, Any], **settings: Any) -> dict[str, Any]:
    return GRID | {"sources": {"data": {"path": f"in/{pattern}", **source}}} | settings


CASES = {
    "daily NetCDF": Case(
        lambda folder, number, seed: downloads.write_day(folder / f"{number}.nc", seed, 2, number),
        5000,
        "*.nc",
        "netcdf",
        gridded("*.nc", {"variables": {"t": "sst"}}, time_step="day"),
    ),
    "hourly NetCDF": Case(write_hourly, 20, "*.nc", "netcdf", gridded("*.nc", {"aggregate": "mean"}, time_step="day")),
    "NetCDF, bilinear to a finer grid": Case(
        lambda folder, number, seed: products.globe(month(number, "D"), 2, seed).to_netcdf(folder / f"{number}.nc"),
        40,
        "*.nc",
        "netcdf",
        gridded("*.nc", {}, time_step="day", grid={"resolution": 0.5}),
    ),
    "Zarr": Case(write_zarr, 20, "*.zarr", "zarr", gridded("*.zarr", {}, time_step="6h")),
    "GRIB": Case(
        lambda folder, number, seed: products.write_grib(
            folder / f"{number}.grib", pd.date_range("2000-01-01", periods=8 * number + 8, freq="6h")[-8:], seed
        ),
        20,
        "*.grib",
        "grib",
        gridded(
            "*.grib",
            {"select": {"isobaricInhPa": products.LEVELS}},
            time_step="6h",
            target="t_850",
            patch="whole",
            lead=1,
        ),
    ),
    "GeoTIFF": Case(write_geotiff, 300, "*.tif", "geotiff", gridded("{year}{month}.tif", {}, patch=64)),
    **{
        name: Case(partial(write_table, suffix), 30, f"*.{suffix}", "table", gridded(f"*.{suffix}", {}))
        for name, suffix in {"CSV": "csv", "Parquet": "parquet", "feather": "feather"}.items()
    },
    "VTU": Case(write_vtu, 60, "*/*.vtu", "vtk", {"kind": "mesh", "source": "in/*/case.pvd", "dimensions": 2}, "in"),
    "OpenFOAM": Case(write_openfoam, 40, "*/case.foam", "vtk", {"kind": "mesh", "source": "in/*"}, "in"),
    "MeshGraphNets TFRecords": Case(
        write_trajectories, 20, "*.tfrecord", "tfrecord", {"kind": "mesh", "source": "in"}, "in"
    ),
    "TFRecords": Case(write_examples, 20, "*.tfrecord", "tfrecord", {"kind": "records", "source": "in/*.tfrecord"}),
    "a folder": Case(write_pictures, 40, "*/*/*.jpg", "plain", {"kind": "archive", "source": "in"}, "in"),
    "zips": Case(write_zip, 40, "*.zip", "zipped", {"kind": "archive", "source": "in/*.zip"}),
}


def loader_of(result: Path, kind: str) -> DataLoader:
    if kind == "grid":
        return DataLoader(grid.PatchDataset(result, "train"), 16)
    if kind == "archive":
        return DataLoader(archive.PackedFolder(result / "a.ffr"), 64, collate_fn=list)
    if kind == "mesh":
        return DataLoader(mesh.FrameDataset(result, "train"), 8, collate_fn=mesh.collate)
    return DataLoader(records.RecordDataset(result, "train"), 64, collate_fn=records.collate)


def batches_over_copies(loader: DataLoader) -> float:
    """The limit is the same DataLoader over samples that are in memory already, and are only copied."""
    count = min(20, len(loader))
    held = [loader.dataset[number] for number in range(min(len(loader.dataset), count * loader.batch_size))]
    copying = loader.collate_fn if loader.collate_fn is not list else lambda samples: list(map(bytearray, samples))
    # Shuffling all of millions of patches would take PyTorch longer than reading these few.
    order = np.random.default_rng(0).integers(len(loader.dataset), size=len(held)).tolist()
    loaders = {
        "ours": DataLoader(loader.dataset, loader.batch_size, sampler=order, collate_fn=loader.collate_fn),
        "limit": DataLoader(held, loader.batch_size, collate_fn=copying),
    }
    runs = medians(
        {name: partial(timed, lambda own=own: sum(1 for _ in islice(own, count))) for name, own in loaders.items()}
    )
    return runs["ours"].seconds / runs["limit"].seconds


def copying(folder: Path) -> Run:
    def copy() -> None:
        shutil.copytree(folder / "results" / "a", folder / "copy")
        os.sync()

    done = timed(copy)
    shutil.rmtree(folder / "copy")
    return done


def measure(name: str, root: Path, shrink: int) -> None:
    case, datakiln = CASES[name], Path(sys.executable).with_name("datakiln")
    for files in dict.fromkeys((max(1, case.files // SMALL), max(1, case.files // shrink))):
        folder = root / str(files)
        (folder / "in").mkdir(parents=True)
        for number in range(files):
            case.write(folder / "in", number, number)
        os.sync()
        argument = case.argument or f"in/{case.pattern}"
        decoding = baseline("only_decoding", folder, case.decoder, f"in/{case.pattern}").seconds
        init = run([datakiln, "init", "work", argument], folder)
        inspect = run([datakiln, "inspect", case.argument or min(folder.glob(argument))], folder)
        first = run_snakemake(folder, {"a": case.settings})
        idle = medians({"ours": partial(rerun_snakemake, folder), "empty": partial(empty_workflow, folder / "empty")})
        limit = decoding + copying(folder).seconds
        case.write(folder / "in", files - 1, files)
        update = rerun_snakemake(folder)
        ratios = [
            init.seconds / decoding,
            inspect.seconds / decoding,
            first.seconds / limit,
            idle["ours"].seconds / idle["empty"].seconds,
        ]
        ratios += [
            update.seconds / limit,
            batches_over_copies(loader_of(folder / "results" / "a", case.settings["kind"])),
        ]
        size = sum(path.stat().st_size for path in folder.glob("in/**/*") if path.is_file())
        cells = [
            name,
            f"{size / 1e6:,.0f} MB",
            f"{first.seconds:.1f} s",
            *(f"{ratio:.1f}" for ratio in ratios),
            f"{max(first.peak_mb, init.peak_mb):.0f} MB",
        ]
        print("|", " | ".join(cells), "|", flush=True)
        shutil.rmtree(folder)


if __name__ == "__main__":
    print(
        "\n| Source | Size | First run | `init` | `inspect` | First run | Nothing to do | Update | Batches | Memory |\n"
        + "|---" * 10
        + "|"
    )
    chosen(__doc__, {name: partial(measure, name) for name in CASES})
