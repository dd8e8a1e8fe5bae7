"""Four years of daily, compressed, quarter-degree files to monthly one-degree maps, and keeping that current."""

import datetime
import json
import shutil
import sys
from pathlib import Path

import netCDF4
import numpy as np

from benchmarks.measure import (
    BASELINES,
    Run,
    empty_workflow,
    heading,
    is_quick,
    median,
    medians,
    ratio_row,
    rerun_snakemake,
    row,
    run,
    run_snakemake,
    scratch,
)
from datakiln.core.wording import size_text

FIRST_DAY = datetime.date(2000, 1, 1)
# Compressing a map takes several times as long as reading it, so the days are copies of this many different files.
TEMPLATES = 37
CDO_GRID = "gridtype = lonlat\nxsize = 360\nysize = 180\nxfirst = -179.5\nxinc = 1\nyfirst = -89.5\nyinc = 1\n"


def write_day(path: Path, seed: int, resolution: float, day: int = 0) -> None:
    """Write a synthetic map as NOAA's OISST is stored: packed in int16, shuffled, and compressed in one chunk."""
    latitudes, longitudes = (
        np.arange(-90, 90, resolution) + resolution / 2,
        np.arange(0, 360, resolution) + resolution / 2,
    )
    north, east = np.radians(latitudes)[:, None], np.radians(longitudes)
    sst = 28 * np.cos(north) ** 2 + np.sin(9 * east + seed) * np.sin(11 * north)
    sst += np.random.default_rng(seed).normal(0, 0.05, sst.shape)
    land = np.sin(3 * east) * np.cos(2 * north) + 0.3 * np.sin(17 * east + 13 * north) > 0.35
    with netCDF4.Dataset(path, "w") as file:
        axes = {"time": [day + 0.5], "lat": latitudes, "lon": longitudes}
        for (name, values), units in zip(
            axes.items(), (f"days since {FIRST_DAY}", "degrees_north", "degrees_east"), strict=True
        ):
            file.createDimension(name, len(values))
            file.createVariable(name, "f4", name)[:] = values
            file[name].units = units
        variable = file.createVariable("sst", "i2", list(axes), zlib=True, fill_value=-999, chunksizes=(1, *sst.shape))
        variable.setncatts({"scale_factor": np.float32(0.01), "add_offset": np.float32(0), "units": "degC"})
        variable[0] = np.ma.masked_array(sst, land)


def write_days(folder: Path, days: range, resolution: float, shift: int = 0) -> None:
    """Another `shift` gives the same days other values."""
    for name in ("sst", "templates"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for day in days:
        template = folder / "templates" / f"{(day + shift) % TEMPLATES}.nc"
        if not template.exists():
            write_day(template, int(template.stem), resolution)
        path = shutil.copyfile(template, folder / "sst" / f"{FIRST_DAY + datetime.timedelta(day):%Y%m%d}.nc")
        with netCDF4.Dataset(path, "a") as file:
            file["time"][0] = day + 0.5


def write_series(folder: Path, months: int) -> None:
    lines = (f"{2000 + month // 12}-{month % 12 + 1:02},{np.sin(month):.3f}\n" for month in range(months))
    (folder / "index.csv").write_text("date,soi\n" + "".join(lines))


def dataset(splits: dict[str, list[int]], resolution: float, **sources: object) -> dict[str, object]:
    sst = {"path": "sst/*.nc", "aggregate": "mean"}
    settings = {"grid": {"resolution": resolution}, "target": "sst", "splits": splits, "window": 3, "patch": 2}
    return {"a": {"kind": "grid", "sources": {**sources, "oisst": sst}, **settings}}


def our_maps(folder: Path) -> np.ndarray:
    """Return the train cube's temperatures in degrees, as (time, latitude, longitude)."""
    [cube] = (folder / "results" / "a").glob("preprocessed_train_*_a.npy")
    fit = json.loads((cube.parent / "normalizer.json").read_text())["columns"]["sst"]
    return (np.load(cube)[..., -1].astype(float) * fit["scale"] + fit["center"]).transpose(2, 0, 1)


def largest_difference(ours: np.ndarray, path: Path) -> float:
    with netCDF4.Dataset(path) as file:
        theirs = file["sst"][:].filled(np.nan)
    if (np.isnan(ours) != np.isnan(theirs)).any() or (difference := np.nanmax(np.abs(ours - theirs))) > 0.01:
        sys.exit(f"{path.name} does not hold the maps that datakiln made.")
    return float(difference)


def first_build(folder: Path, years: int, days: int) -> None:
    (folder / "grid.txt").write_text(CDO_GRID)
    datasets = dataset({"train": [2000, 1999 + years]}, 1)
    datasets["a"]["patch"] = 18
    cdo = ["cdo", "-s", "-P", 2, "-b", "F32", "remapcon,grid.txt", "-monmean", "-select,name=sst", "sst/*.nc", "cdo.nc"]
    runs = medians(
        {
            "ours": lambda: run_snakemake(folder, datasets),
            "limit": lambda: run([sys.executable, BASELINES / "netcdf4_reading.py"], folder),
            "cdo": lambda: run(cdo, folder),
            "xarray": lambda: run([sys.executable, BASELINES / "xarray_monthly.py"], folder),
        }
    )
    size, ours = sum(path.stat().st_size for path in folder.glob("sst/*")), our_maps(folder)
    heading(f"{days:,} daily quarter-degree files, {size_text(size)}, to monthly one-degree")
    ratio_row("The whole command", runs["ours"], runs["limit"], "netCDF4 reading the raw values", at_most=1.5)
    for name, goal in {"cdo": 2, "xarray": 3}.items():
        ratio_row("The same", runs["ours"], runs[name], f"{name} ({runs[name]})", at_least=goal)
        row(f"The largest difference from {name}", f"{largest_difference(ours, folder / f'{name}.nc'):.1g} K")
    row("The largest process", f"{runs['ours'].peak_mb:,.0f} MB", "at most 300", runs["ours"].peak_mb <= 300)


def new_month(folder: Path, years: int, days: int) -> None:
    """A month's files arrive, and a series in one CSV is replaced by a longer one."""
    last = 1999 + years
    splits = {"train": [2000, last - 2], "valid": [last - 1] * 2, "test": [last, last + 1]}
    datasets = dataset(splits, 1, index="index.csv")
    datasets["a"]["patch"] = 18
    write_series(folder, 12 * years)
    run_snakemake(folder, datasets)
    runs: dict[str, list[Run]] = {"idle": [], "January": [], "December": []}
    for attempt in (1, 2, 3):
        # Each is written with other values than before, so it is as new as if it had not been there.
        for name, month in {"January": range(days, days + 31), "December": range(days - 31, days)}.items():
            write_days(folder, month, 0.25, shift=attempt)
            write_series(folder, 12 * years + 2 * attempt + (name == "December"))
            runs[name].append(rerun_snakemake(folder))
        runs["idle"].append(rerun_snakemake(folder))
    heading("Keeping it current")
    idle = median(runs["idle"])
    ratio_row("A new January", median(runs["January"]), idle, "a run with nothing to do", at_most=2.5)
    ratio_row("A new December, in a part with eleven other months", median(runs["December"]), idle, "that", at_most=2.5)


def nothing_to_do(folder: Path, days: int) -> None:
    write_days(folder, range(days), 30)
    run_snakemake(folder, dataset({"train": [2000, 2000 + days // 366]}, 60))
    runs = medians({"ours": lambda: rerun_snakemake(folder), "empty": lambda: empty_workflow(folder / "empty")}, 7)
    ratio_row(f"Nothing to do, with {days:,} files", runs["ours"], runs["empty"], "an empty workflow", at_most=1.5)


def main(years: int, small_files: int) -> None:
    days = (FIRST_DAY.replace(year=2000 + years) - FIRST_DAY).days
    with scratch() as name:
        write_days(Path(name), range(days), 0.25)
        first_build(Path(name), years, days)
        new_month(Path(name), years, days)
        nothing_to_do(Path(name) / "many", small_files)


if __name__ == "__main__":
    main(*((3, 400) if is_quick(__doc__) else (4, 15_000)))
