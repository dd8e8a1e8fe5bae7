"""Reading a result by name: all its cells as rows, and one map or one series of a cube of 20 GB."""

import os
import resource
from pathlib import Path

import numpy as np

from benchmarks.measure import chosen, heading, medians, ratio_row, row, run_snakemake, timed
from benchmarks.synthetic import ocean_settings, write_ocean_feather
from datakiln.grid import open_dataset, read_rows

PAGE_BYTES = 4096


def rows(folder: Path, shrink: int) -> None:
    years = 2 if shrink > 1 else 5
    run_snakemake(folder, {"a": ocean_settings(write_ocean_feather(folder / "sea.feather", years), years)})
    result = folder / "results" / "a"
    runs = medians(
        {
            "rows": lambda: timed(lambda: sum(map(len, read_rows(result, "train", labelled=False)))),
            "xarray": lambda: timed(lambda: open_dataset(result, "train").to_dataframe()),
        }
    )
    ratio_row(
        f"All cells of {years} years from `read_rows`", runs["rows"], runs["xarray"], "`to_dataframe`", at_least=2
    )


def large_cube(folder: Path, shrink: int) -> None:
    """A few labels on a fine grid make a large cube from a small source."""
    years = 80 // shrink
    (folder / "ships.csv").write_text(
        "time,lat,lon,t\n"
        + "".join(f"{1920 + year}-{month}-15,1,1,{year}\n" for year in range(years) for month in ("01", "12"))
    )
    settings = {
        "kind": "grid",
        "sources": {"ships": {"path": "ships.csv", "points": True}},
        "grid": {"resolution": 0.25},
    }
    run_snakemake(
        folder,
        {"a": settings | {"target": "t", "splits": {"train": [1920, 1919 + years]}, "window": 1, "patch": 90}},
        report=False,
    )
    [cube] = (folder / "results" / "a").glob("*_a.npy")
    open_dataset(cube.parent, "train")
    opening = timed(lambda: open_dataset(cube.parent, "train"))
    row(f"Opening a cube of {cube.stat().st_size / 1e9:.0f} GB", str(opening))
    cells, series_bytes = 720 * 1440, 4 * 5 * 12 * years
    pages = {
        "One cell's series": np.ceil(series_bytes / PAGE_BYTES),
        "One map": cells * min(1, series_bytes / PAGE_BYTES),
    }
    for (name, own), key in zip(pages.items(), (np.s_[:, 364, 724], np.s_[5]), strict=True):
        with cube.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        values, before = open_dataset(cube.parent, "train").t, resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        reading = timed(values[key].load)
        ratio = (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before) * 512 / (own * PAGE_BYTES)
        row(f"{name}, from the disk", f"{reading}, reading {ratio:.1f} times its pages", "at most 10", ratio <= 10)


if __name__ == "__main__":
    heading("Results by name")
    chosen(__doc__, {"rows": rows, "large_cube": large_cube})
