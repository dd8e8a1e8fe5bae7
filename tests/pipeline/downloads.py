"""A synthetic download that grows: a NetCDF file for each month, and a monthly series in one CSV."""

import netCDF4
import numpy as np

SETTINGS = {
    "kind": "grid",
    "sources": {"sst": {"path": "data/sst/{year}-{month}.nc"}, "co2": {"path": "data/co2.csv"}},
    "target": "sst",
    "splits": {"train": [2000, 2001], "valid": [2002, 2002], "test": [2003, 2003]},
    "window": 2,
    "patch": 2,
}


def write_month(lab, month, seed=0, file_format="NETCDF3_CLASSIC"):
    """Write the map of a month, counted from January 2000."""
    path = lab.data / "sst" / f"{2000 + month // 12}-{month % 12 + 1:02}.nc"
    path.parent.mkdir(exist_ok=True)
    with netCDF4.Dataset(path, "w", format=file_format) as file:
        for axis in ("lat", "lon"):
            file.createDimension(axis, 4)
            file.createVariable(axis, "f4", (axis,))[:] = np.arange(4) + 0.5
        file.createVariable("sst", "f4", ("lat", "lon"))[:] = np.random.default_rng([month + 100, seed]).random((4, 4))
    return path


def write_series(lab, months):
    """Write the series from 1999 up to, but without, that month."""
    rows = (f"{2000 + month // 12},{month % 12 + 1},{370 + month / 8}\n" for month in range(-12, months))
    (lab.data / "co2.csv").write_text("year,month,co2\n" + "".join(rows))


def stock_downloads(lab, months=42):
    """Make `ocean` the lab's only dataset."""
    for month in range(months):
        write_month(lab, month)
    write_series(lab, months)
    lab.datasets = {"ocean": dict(SETTINGS)}
    lab.save()
    return lab
