"""Converting CSV and NetCDF, at about 1 GB and a tenth of that."""

from pathlib import Path

import netCDF4
import numpy as np
from pyarrow import csv

from benchmarks.measure import heading, is_quick, medians, memory_rows, ratio_row, row, run_stage, scratch
from benchmarks.synthetic import DRIVERS, FIRST_YEAR, ocean_batches, ocean_settings
from datakiln.core.wording import size_text


def write_csv(path: Path, months: int) -> None:
    with csv.CSVWriter(path, next(ocean_batches(1)).schema) as writer:
        for batch in ocean_batches(months):
            writer.write_batch(batch)


def write_netcdf(path: Path, months: int) -> None:
    with netCDF4.Dataset(path, "w") as file:
        for name, values in {
            "time": 15 + 30 * np.arange(months),
            "lat": np.arange(180) - 89.5,
            "lon": np.arange(360) + 0.5,
        }.items():
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", name)[:] = values
        file["time"].setncatts({"units": f"days since {FIRST_YEAR}-01-01", "calendar": "360_day"})
        variables = {name: file.createVariable(name, "f4", ("time", "lat", "lon")) for name in (*DRIVERS, "pco2")}
        for step, batch in enumerate(ocean_batches(months)):
            for name, variable in variables.items():
                variable[step] = batch[name].to_numpy().reshape(180, 360)


def main(shrink: int) -> None:
    heading("Converting a grid's source")
    stages = {}
    for name, suffix, write, months in (("CSV", "csv", write_csv, 10), ("NetCDF", "nc", write_netcdf, 40)):
        with scratch() as folder:
            paths = {times: Path(folder, f"{times}.{suffix}") for times in (1, 10)}
            for times, path in paths.items():
                write(path, times * months // shrink)
            runs = medians(
                {
                    times: lambda path=path: run_stage(path.parent, ocean_settings(path, 1), "convert")
                    for times, path in paths.items()
                }
            )
            sizes = {times: f"{name} of {size_text(path.stat().st_size)}" for times, path in paths.items()}
        ratio_row(sizes[10], runs[10], runs[1], "a tenth of the rows", at_most=12)
        row("Its peak memory", f"{runs[10].peak_mb:,.0f} MB", "under 1 GB", runs[10].peak_mb < 1000)
        stages |= {sizes[times]: {"convert": each} for times, each in runs.items()}
    memory_rows(stages)


if __name__ == "__main__":
    main(10 if is_quick(__doc__) else 1)
