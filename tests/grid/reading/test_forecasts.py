"""The settings for real forecasts, and the names and coordinates of a sample."""

import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import RobustScaler, StandardScaler

from datakiln.grid import PatchDataset, Stitcher, open_dataset, read_rows
from tests.grid.downloads.products import assert_same, maps, months

WORLD = maps(months(count=36), names=("u", "v"))
SPLITS = {"train": [2000, 2001], "test": [2002, 2002]}


def label_months(folder, split):
    dataset = PatchDataset(folder, split)
    return sorted(
        {str(time)[:7] for position in range(len(dataset)) for time in dataset.coordinates(position).label_times}
    )


def test_splits_may_be_lists_of_ranges_or_every_so_many_steps(downloads):
    splits = {
        "train": [["2000-01", "2000-03"], ["2001-11", "2001-12"]],
        "test": {"from": 2002, "to": 2002, "every": 5, "offset": [0, 3]},
    }
    downloads.build({"a": downloads.save("a.nc", WORLD)}, splits=splits, norm_columns=None, scaler="standard")
    assert label_months(downloads.folder, "train") == ["2000-01", "2000-02", "2000-03", "2001-11", "2001-12"]
    assert label_months(downloads.folder, "test") == ["2002-01", "2002-04", "2002-06", "2002-09", "2002-11"]
    fit = json.loads((downloads.folder / "normalizer.json").read_text())
    assert fit["columns"]["u"]["center"] == pytest.approx(WORLD.u[[0, 1, 2, 22, 23]].mean().item())
    assert read_rows(downloads.folder, "test").read_all().num_rows == 5 * 16


def test_the_steps_after_the_last_record_can_be_forecast(downloads):
    splits = {"train": [2000, 2001], "next": ["2003-01", "2003-02"]}
    downloads.build(
        {"a": downloads.save("a.nc", WORLD)}, splits=splits, lead=[1, 2], window=2, patch="whole", norm_columns=None
    )
    future = PatchDataset(downloads.folder, "next")
    x, y = future.batch([0])
    assert (len(future), np.isnan(y).all(), downloads.warnings) == (1, True, "")
    stitcher = Stitcher(future)
    stitcher.add([0], x[:, :, :, -1:, -1].repeat(2, axis=-1))
    forecast = stitcher.to_xarray()
    assert_same(forecast.sel(time="2003-02-01", lead=2), WORLD.v[-1], 1e-5)
    assert (forecast.lead.standard_name, forecast.lead.units) == ("forecast_period", "months")


@pytest.mark.parametrize("is_saved", [False, True])
def test_forcings_lags_and_filled_values_with_a_new_and_a_saved_normalizer(downloads, is_saved):
    world, relief = WORLD.copy(deep=True), maps(None, names=["z"])
    world.u[30, 1, 1] = world.u[:, 3, 3] = world.u[:, 0, 0] = world.v[:, 0, 0] = np.nan
    sources = {"a": downloads.save("a.nc", world), "b": downloads.save("b.nc", relief)}
    decided = {
        "derived": {"before": "lag(u, 2)", "season": "month / 2"},
        "fill": {"u": ["climatology", "nearest"]},
        "mask": "v",
    }
    sampling = {"lead": [1, 3], "forcings": ["season", "z"], "window": 2, "patch": "whole", "splits": SPLITS}
    downloads.build(sources, **decided, **sampling, coordinate_channels="none")
    if is_saved:
        shutil.copytree(downloads.folder, downloads.project.folder / "model")
        downloads.build(sources, **sampling | {"splits": {"test": [2002, 2002]}}, normalizer="model/normalizer.json")
    test = PatchDataset(downloads.folder, "test", mask=True)
    assert (test.channels, test.targets) == (["u", "z", "before", "season", "v"], ["v"])
    x, _, observed, forcings = test[7]
    assert str(test.coordinates(7).times[-1])[:7] == "2002-07"
    assert_same(forcings[2, 2], [[4, relief.z[2, 2]], [5, relief.z[2, 2]]])
    assert_same(x[2, 2, :, 2], world.u[27:29, 2, 2])
    expected = [world.u[[6, 18], 1, 1].mean(), world.u[30, 3, 2], 0]
    assert_same(x[[1, 3, 0], [1, 3, 0], -1, 0], expected)
    assert_same(observed[:, :, -1, 0], world.u[30].notnull())
    assert_same(open_dataset(downloads.folder, "test").u.sel(time="2002-07-01")[1, 1], expected[0])


def test_a_target_is_never_filled(downloads):
    assert "which is a target" in downloads.refusal({"a": downloads.save("a.nc", WORLD)}, fill={"v": "nearest"})


def test_each_channel_may_have_its_own_scaler_and_huge_values_name_it(downloads):
    world = WORLD.copy(deep=True)
    world["u"] = np.exp(world.u - 20)
    sources = {"a": downloads.save("a.nc", world)}
    assert "`scaler`" in downloads.build(sources, norm_columns=None).warnings
    assert downloads.build(sources, norm_columns=None, scaler={"default": "robust", "u": "standard"}).warnings == ""
    scalers = pickle.loads(next(downloads.folder.glob("*.pkl")).read_bytes())
    for name, scaler in (("u", StandardScaler()), ("v", RobustScaler())):
        values = world[name].values[:24].reshape(-1, 1).astype("f8")
        assert_same(downloads[name].values.reshape(-1, 1), scaler.fit_transform(values), 1e-5)
        assert_same(scalers[name].transform(values), scaler.transform(values))


def test_tendencies_describe_the_change_over_one_step(downloads):
    downloads.build({"a": downloads.save("a.nc", WORLD)}, lead=2, norm_columns=None)
    changes = downloads["v"].astype("f8").diff("time")
    found = json.loads((downloads.folder / "normalizer.json").read_text())["tendencies"]
    assert found == {
        "v": {"mean": pytest.approx(changes.mean().item(), abs=1e-6), "std": pytest.approx(changes.std().item())}
    }


@pytest.mark.parametrize(("step", "frequency"), [("3h", "3h"), ("day", "D"), ("month", "MS")])
def test_insolation_is_the_mean_of_a_formula_by_the_minute(downloads, step, frequency):
    edges = pd.date_range("2001-05-01", periods=9, freq=frequency)
    source = maps(edges[:-1], np.arange(-75, 76, 30), np.arange(0, 360, 60))
    downloads.build({"a": downloads.save("a.nc", source)}, derived={"sun": "insolation"}, time_step=step)
    minutes = pd.date_range(edges[0] + pd.Timedelta(minutes=2), edges[-1], freq="4min")
    hours = (minutes.hour + minutes.minute / 60).to_numpy()
    # Meeus, Astronomical Algorithms, chapters 25 and 28.
    centuries = ((minutes.to_julian_date() - 2451545) / 36525).to_numpy()[:, None, None]
    mean_longitude, anomaly = (
        np.radians(280.46646 + 36000.76983 * centuries),
        np.radians(357.52911 + 35999.05029 * centuries),
    )
    eccentricity, tilt = 0.016708634, np.radians(23.43929)
    centre = 2 * eccentricity * np.sin(anomaly) + 1.25 * eccentricity**2 * np.sin(2 * anomaly)
    declination = np.arcsin(np.sin(tilt) * np.sin(mean_longitude + centre))
    nearness = ((1 + eccentricity * np.cos(anomaly + centre)) / (1 - eccentricity**2)) ** 2
    angle = np.pi * (hours[:, None, None] / 12 - 1) + np.tan(tilt / 2) ** 2 * np.sin(2 * mean_longitude) - centre
    north = np.radians(source.lat.values)[:, None]
    height = np.sin(north) * np.sin(declination) + np.cos(north) * np.cos(declination) * np.cos(
        angle + np.radians(source.lon.values)
    )
    flux, steps = 1361 * nearness * height.clip(min=0), edges.searchsorted(minutes) - 1
    expected = np.stack([flux[steps == number].mean(axis=0) for number in range(8)])
    assert np.abs(downloads["sun"].values - expected).max() < 0.003 * expected.max()


@pytest.mark.parametrize(("lead", "patch"), [(None, 2), ([1, 2], [2, 3]), (1, "whole")])
def test_channels_first_moves_the_cells_last_and_stitches_to_the_same_maps(downloads, monkeypatch, lead, patch):
    monkeypatch.setattr("datakiln.grid.read.patches.CHUNK_BYTES", 500)
    world = WORLD.where(WORLD.u > 16)
    downloads.build(
        {"a": downloads.save("a.nc", world)},
        splits=SPLITS,
        window=3,
        lead=lead,
        patch=patch,
        forcings=["month"] if lead else [],
    )
    last, first = (PatchDataset(downloads.folder, "test", mask=True, channels_first=flag) for flag in (False, True))
    positions = range(len(last))
    for one, other in zip(last.batch(positions), first.batch(positions), strict=True):
        np.testing.assert_array_equal(np.moveaxis(one, (1, 2), (-2, -1)), other)
        assert other.flags.c_contiguous
    stitcher = Stitcher(first)
    stitcher.add(positions, first.batch(positions)[1])
    found = stitcher.to_xarray()
    assert_same((found.isel(lead=0) if lead else found)[:-1], world.v[24:-1])


def test_a_sample_knows_its_place_its_times_and_its_areas(downloads):
    source = maps(months(), [-60, 0, 60], np.arange(0, 360, 60))
    downloads.build({"a": downloads.save("a.nc", source)}, window=2, lead=3, patch=[3, 2], wrap=True)
    dataset = PatchDataset(downloads.folder, "train")
    found = dataset.coordinates(np.flatnonzero((dataset.indexes == [0, 5, 4]).all(axis=1))[0])
    assert (found.latitude.tolist(), found["longitude"].tolist()) == ([-60, 0, 60], [300, 0])
    assert [*found.times, *found.label_times] == list(months()[[4, 5, 8]])
    assert_same(found.area_weights, [[0.75] * 2, [1.5] * 2, [0.75] * 2])
