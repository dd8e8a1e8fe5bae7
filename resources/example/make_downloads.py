"""Copy two NetCDF files of iris-sample-data into downloads/, compressed without loss. Needs NetCDF's `nccopy`."""

import subprocess
from pathlib import Path

import iris_sample_data

CHUNKS = {"ostia_monthly.nc": "time/54,latitude/18,longitude/432", "SOI_Darwin.nc": "time/1776"}

for name, chunks in CHUNKS.items():
    original, copy = Path(iris_sample_data.path) / name, Path(__file__).with_name("downloads") / name
    subprocess.run(["nccopy", "-k", "nc4", "-d", "9", "-s", "-c", chunks, original, copy], check=True)
