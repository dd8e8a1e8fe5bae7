"""Six real products in one config, against a computation that shares no code with datakiln."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.interpolate import RegularGridInterpolator
from torch.utils.data import DataLoader

from datakiln.grid import Normalizer, PatchDataset, Stitcher
from tests.project import Project

CONFIG = """
kind: grid
grid: {resolution: 2, latitude: [-60, 60], longitude: [-80, 20]}
sources:
  reynolds: {path: raw/sst/*.nc, variables: {sst: sst_mean}}
  woa: {path: "raw/salinity/surface_woa18_A5B7_s{month}_01.nc", variables: {sss: salinity_mean}, time: climatology}
  winds: {path: raw/wind/*.nc, variables: {wind: sqrt(uas**2 + vas**2)}, time: climatology}
  relief: {path: raw/etopo120.cdf, variables: {depth: -ROSE}}
  enso: {path: raw/enso_data.csv, variables: {nino34: Nino34anom}}
  cruise: {path: raw/kitidis_consistent.tsv, points: true, variables: {fco2: fCO2water}, where: salinity > 34.5}
mask: sst
target: fco2
splits: {train: [2013, 2013]}
window: 2
patch: 8
"""
LATITUDE_EDGES, LONGITUDE_EDGES, MONTHS = np.arange(-60, 61, 2), np.arange(-80, 21, 2), range(9, 13)


def read(path, *names):
    with netCDF4.Dataset(path) as file:
        return [np.ma.filled(file[name][:].astype(float), np.nan) for name in names]


def by_area(values, latitude_bounds, longitude_bounds):
    """The mean over the observed part of each cell, from dense matrices of overlaps."""

    def overlaps(bounds, edges):
        low, high = np.sort(bounds).T
        return (np.minimum(high, edges[1:, None]) - np.maximum(low, edges[:-1, None])).clip(min=0)

    rows = overlaps(np.sin(np.radians(latitude_bounds)), np.sin(np.radians(LATITUDE_EDGES)))
    columns = sum(overlaps(longitude_bounds + turn, LONGITUDE_EDGES) for turn in (-360, 0))
    with np.errstate(invalid="ignore"):
        return rows @ np.nan_to_num(values) @ columns.T / (rows @ ~np.isnan(values) @ columns.T)


def from_one_degree(path, name):
    values, latitudes, longitudes = read(path, name, "lat", "lon")
    return by_area(values.squeeze(), latitudes[:, None] + [-0.5, 0.5], longitudes[:, None] + [-0.5, 0.5])


def ship_means(raw):
    table = pd.read_csv(raw / "kitidis_consistent.tsv", sep="\t").query("salinity > 34.5").dropna(subset="fCO2water")
    sample, bins = table[["month", "lat", "lon"]].to_numpy(), (np.arange(9, 14), LATITUDE_EDGES, LONGITUDE_EDGES)
    with np.errstate(invalid="ignore"):
        return np.histogramdd(sample, bins, weights=table.fCO2water)[0] / np.histogramdd(sample, bins)[0]


@pytest.fixture(scope="module")
def expected(samples):
    """By channel: (month, latitude, longitude), before land is masked."""
    raw = samples / "raw"
    uas, *bounds = read(raw / "wind" / "uas_rectilinear_grid_2D.nc", "uas", "lat_bnds", "lon_bnds")
    [vas] = read(raw / "wind" / "vas_rectilinear_grid_2D.nc", "vas")
    relief, y, x = read(raw / "etopo120.cdf", "ROSE", "ETOPO120Y", "ETOPO120X")
    centres = np.meshgrid(LATITUDE_EDGES[1:] - 1, LONGITUDE_EDGES[1:] + 359, indexing="ij")
    enso = pd.read_csv(raw / "enso_data.csv", index_col="datetime").Nino34anom
    channels = {
        "sst": [from_one_degree(path, "sst_mean") for path in sorted(raw.glob("sst/*.nc"))],
        "sss": [
            from_one_degree(raw / f"salinity/surface_woa18_A5B7_s{each:02}_01.nc", "salinity_mean") for each in MONTHS
        ],
        "wind": [by_area(np.hypot(uas, vas)[each - 1], *bounds) for each in MONTHS],
        "depth": -RegularGridInterpolator((y, x), relief, "nearest")(tuple(centres)),
        "nino34": np.array([enso[f"2013-{each:02}-01"] for each in MONTHS])[:, None, None],
        "fco2": ship_means(raw),
    }
    sea = ~np.isnan(channels["sst"]).all(axis=0)
    return {name: np.where(sea, np.broadcast_to(each, (4, 60, 50)), np.nan) for name, each in channels.items()}


@pytest.fixture(scope="module")
def folder(samples, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("real"))
    (project.folder / "raw").symlink_to(samples / "raw")
    project.configure(fco2=yaml.safe_load(CONFIG))
    project.snakemake()
    return project.results / "fco2"


def test_every_channel_is_what_plain_numpy_and_pandas_give(folder, expected):
    cube, normalizer = np.load(folder / "preprocessed_train_2013_2013_fco2.npy"), Normalizer.load(folder)
    assert cube.shape == (60, 50, 4, 4 + len(expected))
    for position, (name, values) in enumerate(expected.items(), 4):
        found = normalizer.inverse(name, cube[..., position]).transpose(2, 0, 1)
        np.testing.assert_allclose(found, values, rtol=1e-6, atol=1e-6 * np.nanmax(np.abs(values)), err_msg=name)


def test_the_labels_of_the_stock_loaders_batches_stitch_back_to_the_ships_means(folder, expected):
    dataset = PatchDataset(folder, "train")
    stitcher, done = Stitcher(dataset), 0
    for x, y in DataLoader(dataset, batch_size=16):
        assert x.shape[1:] == (8, 8, 2, 10)
        stitcher.add(range(done, done := done + len(y)), y.numpy())
    assert np.isfinite(expected["fco2"][1:]).sum() > 50
    np.testing.assert_allclose(stitcher.to_xarray(), expected["fco2"][1:], rtol=1e-6)
