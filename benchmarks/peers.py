"""The whole default command on six kinds of gridded work, each beside what a user would run instead."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from torch.utils.data import DataLoader

from benchmarks.downloads import CDO_GRID
from benchmarks.measure import (
    baseline,
    chosen,
    heading,
    medians,
    memory_row,
    ratio_row,
    rerun_snakemake,
    row,
    run,
    run_snakemake,
    run_stage,
    timed,
)
from benchmarks.products import LEVELS, globe, write_grib, write_ocean_year, write_ship_records
from datakiln.grid import PatchDataset, open_dataset

GRID = {"kind": "grid", "target": "t", "window": 1, "patch": 18, "coordinate_channels": "none"}
WHOLE_MAPS = GRID | {
    "target": "t_850",
    "time_step": "6h",
    "lead": 1,
    "window": 2,
    "patch": "whole",
    "scaler": "standard",
    "coordinate_channels": "values",
}


def result_in(folder: Path, physical: bool = True) -> xr.Dataset:
    return open_dataset(folder / "results" / "a", "train", physical=physical)


def curvilinear(folder: Path, shrink: int) -> None:
    (folder / "grid.txt").write_text(CDO_GRID)
    cdo = ["cdo", "-s", "-P", 2, "remapcon,grid.txt", "-select,name=t", "t*.nc", "peer.nc"]
    for years, goal in ((60 // shrink, {"at_most": 2}), (600 // shrink, {"at_least": 1.5})):
        for year in range(1680, 1680 + years):
            write_ocean_year(folder / f"t{year}.nc", year)
        settings = GRID | {
            "sources": {"ocean": {"path": "t*.nc", "regrid": "conservative"}},
            "grid": {"resolution": 1},
            "splits": {"train": [1680, 1679 + years]},
        }
        runs = medians(
            {"ours": lambda settings=settings: run_snakemake(folder, {"a": settings}), "cdo": lambda: run(cdo, folder)}
        )
        with xr.open_dataset(folder / "peer.nc", decode_times=False) as peer:
            assert np.nanmean(np.abs(result_in(folder).t[:12].values - peer.t[:12].values)) < 0.03
        ratio_row(
            f"{years} yearly curvilinear files to one degree", runs["ours"], runs["cdo"], "cdo's `remapcon`", **goal
        )
        memory_row("The same", runs["ours"])


def small_files(folder: Path, shrink: int) -> None:
    maps = globe(pd.date_range("1980-01-01", periods=480, freq="MS"), 5)
    maps.to_netcdf(folder / "t.nc")
    maps.rename(t="s").to_netcdf(folder / "s.nc")
    splits = {"train": [1980, 2011], "valid": [2012, 2015], "test": [2016, 2019]}
    settings = GRID | {"sources": {"t": "t.nc", "s": "s.nc"}, "splits": splits, "lead": 1}
    runs = medians({"ours": lambda: run_snakemake(folder, {"a": settings}), "idle": lambda: rerun_snakemake(folder)})
    np.testing.assert_allclose(result_in(folder).t, maps.t[:384], rtol=1e-6)
    ratio_row("Two 5 MB files of 40 years", runs["ours"], runs["idle"], "a run with nothing to do", at_most=3.5)


def ships(folder: Path, shrink: int) -> None:
    source = {"path": "ships.tsv", "points": True, "variables": {"t": "fco2"}, "where": "flag == 2"}
    settings = GRID | {
        "sources": {"ships": source},
        "grid": {"resolution": 1, "longitude": [0, 360]},
        "splits": {"train": [2000, 2019]},
    }
    for rows, goal in ((2_500_000 // shrink, 2), (20_000_000 // shrink, 1)):
        write_ship_records(folder / "ships.tsv", rows)
        runs = medians(
            {"ours": lambda: run_snakemake(folder, {"a": settings}), "pandas": lambda: baseline("pandas_ships", folder)}
        )
        np.testing.assert_allclose(result_in(folder).t[:24], np.load(folder / "peer.npy")[:24], rtol=1e-5)
        ratio_row(
            f"A TSV of {rows:,} ship records", runs["ours"], runs["pandas"], f"pandas ({runs['pandas']})", at_most=goal
        )
        memory_row("The same", runs["ours"])


def channels(folder: Path, name: str, level: str, goal: float) -> dict[str, object]:
    settings = WHOLE_MAPS | {
        "sources": {"air": {"path": str(folder / name), "select": {level: LEVELS}}},
        "splits": {"train": 2001},
    }
    runs = medians(
        {
            "ours": lambda: run_snakemake(folder, {"a": settings}),
            "xarray": lambda: baseline("xarray_channels", folder, name),
        }
    )
    ours, theirs = result_in(folder, physical=False).t_850[0].values, np.load(folder / "peer.npy", mmap_mode="r")[0]
    assert min(np.abs(theirs[::order, :, channel] - ours).max() for order in (1, -1) for channel in range(65)) < 1e-3
    is_grib = name.endswith(".grib")
    pair = (runs["ours"], runs["xarray"]) if is_grib else (runs["ours"].on_cpu, runs["xarray"].on_cpu)
    ratio_row(
        "10,000 GRIB messages, 65 channels" if is_grib else "470 MB of Zarr, 65 channels, in CPU time",
        *pair,
        f"xarray ({runs['xarray']})",
        at_most=goal,
    )
    memory_row("The same", runs["ours"])
    report = run_stage(folder, settings, "report")
    row("Its report, in CPU time", f"{report.cpu_seconds:.2g} s", "at most 2", report.cpu_seconds <= 2)
    return settings


def grib(folder: Path, shrink: int) -> None:
    write_grib(folder / "air.grib", pd.date_range("2001-01-01", periods=154 // shrink, freq="6h"))
    channels(folder, "air.grib", "isobaricInhPa", 0.6)


def zarr(folder: Path, shrink: int) -> None:
    maps = globe(pd.date_range("2001-01-01", periods=63 // shrink, freq="6h"), 1.5, levels=True)
    maps.to_zarr(folder / "air.zarr", zarr_format=2, encoding={name: {"chunks": (8, 13, 120, 240)} for name in maps})
    channels(folder, "air.zarr", "level", 2)
    whole_maps(folder / "results" / "a")


def whole_maps(result: Path) -> None:
    last, first = (PatchDataset(result, "train", channels_first=choice) for choice in (False, True))
    order = np.random.default_rng(0).integers(len(last), size=(10, 4)).tolist()
    [cube] = (np.load(path, mmap_mode="r") for path in result.glob("*_a.npy"))

    def drained(batches):
        return timed(lambda: sum(1 for _ in batches)).on_cpu

    runs = medians(
        {
            "copy": lambda: drained(np.stack([cube[step : step + 2] for step in steps]) for steps in order),
            "batch": lambda: drained(map(last.batch, order)),
            "loader": lambda: drained(DataLoader(last, batch_sampler=order)),
            "first": lambda: drained(map(first.batch, order)),
        },
        rounds=7,
    )
    ratio_row("Whole maps of 70 channels from `batch`, in CPU time", runs["batch"], runs["copy"], "a copy", at_most=1.5)
    ratio_row("The same from the stock `DataLoader`", runs["loader"], runs["copy"], "a copy", at_most=3)
    ratio_row("The same with `channels_first`", runs["first"], runs["batch"], "without", at_most=1.5)


if __name__ == "__main__":
    heading("Gridded work beside its peers")
    chosen(__doc__, {case.__name__: case for case in (curvilinear, small_files, ships, grib, zarr)})
