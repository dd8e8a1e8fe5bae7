"""Each guide's config and program, as they stand, on small synthetic data.

The guides to archives, simulations, updating and clusters are run beside the tests of those.
"""

import contextlib
import io
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml
from PIL import Image

from datakiln.cli.init import SNAKEFILE_TEXT
from datakiln.grid import Normalizer, PatchDataset, open_dataset
from tests.grid.downloads.products import Downloads, assert_same, maps, months
from tests.mesh.test_sweeps import write_designs
from tests.project import snippets
from tests.records.examples import write_shard
from tests.remote.conftest import WebServer
from tests.remote.weather import write_years


def datasets_of(guide):
    return yaml.safe_load(snippets(f"guides/{guide}.md", "yaml")[0])["datasets"]


def followed(project, guide, datasets=None):
    """Build a guide's config, run its program, and return that program's variables."""
    project.configure(**datasets or datasets_of(guide))
    project.build()
    with contextlib.chdir(project.folder):
        exec(snippets(f"guides/{guide}.md", "python")[0], names := {})
    return names


def test_a_forecast_from_a_url(project, capsys):
    """The temperature rises by 1 with each step, so that persistence misses by the lead."""
    times = pd.date_range("2019-12-25", "2020-02-02", freq="6h")
    rising = xr.DataArray(np.arange(len(times)), {"time": times}) * xr.DataArray([2, 1], {"level": [500, 850]})
    store = maps(None, names=("temperature", "geopotential")) + rising
    store.to_zarr(project.folder / "era5.zarr", zarr_format=2)
    datasets, server = datasets_of("forecast"), WebServer(project.folder)
    datasets["weather"]["sources"]["era5"] |= {"path": f"{server.url}/era5.zarr", "storage_options": {}}
    names = followed(project, "forecast", datasets)
    server.stop()
    assert (names["x"].shape[1:3], names["forcings"].shape[1:3]) == ((2, 3), (2, 1))
    assert np.array(capsys.readouterr().out.strip("[]\n").split(), float) == pytest.approx([1, 2], abs=1e-3)


def test_a_sweep(project):
    write_designs(project.folder, 8)
    for old, new in (("ahmed", "body"), ("force_mom", "forces")):
        for path in list(project.folder.glob(f"wings/*/{old}_*")):
            path.rename(path.with_name(path.name.replace(old, new)))
    names = followed(project, "sweeps")
    assert len(names["pressure"]) == len(names["drag"]) == names["batch"]["edge_index"].shape[1] // 8
    assert len(np.unique(names["drag"])) == 2


def test_records(project):
    for split in ("train", "eval"):
        write_shard(project.folder / "data" / f"{split}-0.gz", [{"fare": [4.5]}], "GZIP")
    Image.new("RGB", (3, 2), "red").save(photo := io.BytesIO(), "png")
    rows = [{"image": [bytes([row]) * 3675], "photo": [photo.getvalue()], "label": [row]} for row in range(4)]
    write_shard(project.folder / "data" / "shapes.tfrecords", rows)
    batch = followed(project, "records")["batch"]
    assert batch["image"][:, 7, 7, 0].tolist() == batch["label"][:, 0].tolist()
    assert batch["photo"][0].tolist() == [[[255, 0, 0]] * 3] * 2


def test_new_data_for_a_trained_model(project):
    downloads, [settings] = Downloads(project), datasets_of("new-data").values()
    for year in (2022, 2023, 2024):
        names = ("sst", "pco2") if year < 2024 else ("sst",)
        downloads.save(
            f"data/{year}.nc", maps(months(f"{year}-01", 12), np.arange(18.0), np.arange(18.0), names=names, seed=year)
        )
    project.configure(
        a=settings | {"source": ["data/2022.nc", "data/2023.nc"], "normalizer": None, "splits": {"train": [2022, 2023]}}
    )
    project.build()
    shutil.copytree(project.results / "a", project.folder / "model")
    project.configure(latest=settings)
    project.build()
    dataset = PatchDataset(project.results / "latest", "new")
    sst = Normalizer.load(project.folder / "model").inverse(
        "sst", dataset[11][0][:, :, -1, dataset.channels.index("sst")]
    )
    np.testing.assert_allclose(sst, xr.load_dataset(project.folder / "data/2024.nc").sst[-1], atol=1e-4)


def test_a_rule_of_the_users_own(project):
    write_years(project.folder / "service", [2001, 2002])
    (project.folder / "request.py").write_text(
        "import shutil, sys\nshutil.copy(f'service/t{sys.argv[1]}.nc', sys.argv[2])"
    )
    project.snakefile = project.folder / "Snakefile"
    project.snakefile.write_text(
        SNAKEFILE_TEXT + snippets("guides/own-rules.md", "snakemake")[0].replace("python", sys.executable)
    )
    project.configure(**datasets_of("own-rules"))
    project.snakemake()
    assert open_dataset(project.results / "era5", "train").t[12, 0, 0] == pytest.approx(2)


def test_ship_tracks_and_their_drivers(project):
    settings = datasets_of("downloads")["fco2"]
    downloads = Downloads(project)
    days, hours = pd.date_range("2018-07-01", "2019-01-31"), pd.date_range("2018-07-01", "2019-02-01", freq="h")
    month_starts = days[days.is_month_start]

    satellite = maps(days, names=("analysed_sst", "quality_level"))
    satellite["quality_level"] = (satellite.quality_level > 18) * 5
    downloads.save("sst/2018/a.nc", satellite)
    # GRIB has tests of its own. A format is told by a file's content, so NetCDF can stand in under this name.
    downloads.save("era5/wind_1.grib", maps(hours[:-1], names=("u10", "v10")), engine="netcdf4")
    downloads.save("era5/tp_1.nc", rain := maps(hours[1:], names=("tp",)))
    model = maps(month_starts, names=("so",)) * xr.DataArray([1, 2], {"depth": [0.494, 109.73]})
    model.to_zarr(project.folder / "model.zarr", consolidated=False)
    downloads.save("chl/a.nc", maps(days[31:], names=("chlor_a",)))
    for month in range(1, 13):
        downloads.save(f"woa/n{month:02}_01.nc", maps(None, names=("n_an",), seed=month).expand_dims(depth=[0.0, 5]))
    downloads.save("etopo.nc", maps(None, names=("z",)))
    downloads.save("co2_annual.csv", pd.DataFrame({"year": [2018, 2019], "mean": [408.7, 411.7]}))
    ships = pd.DataFrame({"time": month_starts, "lat": 1.2, "lon": 11.7, "fCO2rec": np.arange(380.0, 387)})
    ships.assign(QC_Flag=list("AEBBCDA"), cruise="one").to_csv(project.folder / "socat.tsv", sep="\t", index=False)

    downloads.build(**settings | {"norm_columns": [], "splits": {"train": [2018, 2019]}})
    region = {"lat": slice(0, 4), "lon": slice(10, 14)}
    screened = satellite.analysed_sst.where(satellite.quality_level >= 4)
    assert_same(downloads["sst"].sel(region), screened.astype("f8").resample(time="MS").mean())
    assert_same(
        downloads["tp"].sel(region), rain.tp.astype("f8").assign_coords(time=hours[:-1]).resample(time="MS").sum()
    )
    assert_same(downloads["so_110"].sel(region), model.so.isel(depth=1))
    assert_same(downloads["co2"].sel(lat=1.5, lon=11.5), [408.7] * 6 + [411.7])
    assert_same(downloads["fco2"].sel(lat=1.5, lon=11.5), [380, np.nan, 382, 383, 384, 385, 386])
    next(project.results.glob("[!.]*")).rename(project.results / "fco2")
    with contextlib.chdir(project.folder):
        exec(snippets("guides/downloads.md", "python")[0], names := {})
    assert names["rows"].fco2.tolist() == [380, 382, 383, 384, 385, 386]
    assert (set(names["rows"].cruise), names["y"].shape[1:]) == ({"one"}, (18, 18, 1))
