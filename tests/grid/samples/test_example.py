"""The examples on the real sea-surface temperatures."""

import contextlib
import io
import re
import runpy

import numpy as np
import pandas as pd
import torch
import xarray as xr
import yaml

from tests.project import EXAMPLE, REPOSITORY


def test_the_example_prints_each_leads_error_beside_the_baselines_that_pandas_gives(project, capsys):
    (project.folder / "resources").symlink_to(REPOSITORY / "resources")
    project.configure(**yaml.safe_load((REPOSITORY / "examples" / "forecast_anomalies.yaml").read_text())["datasets"])
    project.build()
    runpy.run_path(str(REPOSITORY / "examples" / "forecast_anomalies.py"))["main"](project.results / "sst_ahead")
    _, header, *rows = capsys.readouterr().out.splitlines()
    assert header.split()[2:] == ["forecast", "persistence", "climatology"]
    leads, forecast, persistence, climatology = np.array([row.split() for row in rows], float).T

    sst = pd.read_feather(EXAMPLE / "sst.feather").pivot(
        index=["year", "month"], columns=["latitude", "longitude"], values="sst"
    )
    anomalies = sst.sub(sst[:36].groupby("month").mean(), level="month").dropna(axis=1)
    weights = np.cos(np.deg2rad(anomalies.columns.get_level_values("latitude")))

    def rmse(errors):
        return np.average((errors**2).mean(axis=0), weights=weights) ** 0.5

    # `test` is the months 36 to 53, so a window can end at the months 35 to 50.
    values = anomalies.to_numpy()
    assert leads.tolist() == [1, 2, 3]
    np.testing.assert_allclose(climatology, [rmse(values[35 + lead : 51 + lead]) for lead in (1, 2, 3)], atol=1e-3)
    np.testing.assert_allclose(
        persistence, [rmse(values[35 + lead : 51 + lead] - values[35:51]) for lead in (1, 2, 3)], atol=1e-3
    )
    assert (forecast < 1.2 * np.maximum(persistence, climatology)).all()


def run_example(project, name):
    (project.folder / "resources").symlink_to(REPOSITORY / "resources")
    project.configure(**yaml.safe_load((REPOSITORY / "examples" / f"{name}.yaml").read_text())["datasets"])
    project.build()
    with contextlib.chdir(project.folder), contextlib.redirect_stdout(io.StringIO()) as output, torch.enable_grad():
        runpy.run_path(str(REPOSITORY / "examples" / f"{name}.py"))
    return output.getvalue()


def test_the_reconstruction_finds_the_synthetic_law_and_random_folds_flatter_it(project):
    by_cruise, at_random = map(float, re.findall(r"([\d.]+) uatm", run_example(project, "reconstruct_from_ships")))
    assert at_random < 0.7 * by_cruise < 9
    found = xr.load_dataarray(project.folder / "pco2.nc").sel(time="2008-01", longitude=slice(180, 250))
    sst = xr.load_dataset(EXAMPLE / "downloads" / "ostia_monthly.nc").surface_temperature
    truth = 400 + 12 * (302 - sst.sel(time="2008-01", latitude=slice(-4, 4), longitude=slice(180, 250)))
    assert abs(found.mean() - truth.mean()) < 10


def test_the_rollout_beats_persistence_and_writes_the_month_after_the_data(project):
    _, forecast, persistence = np.loadtxt(run_example(project, "forecast_rollout").splitlines()[2:]).T
    sst = xr.load_dataset(EXAMPLE / "downloads" / "ostia_monthly.nc").surface_temperature
    # The rollouts start from September 2009 to June 2010, the months 41 to 50.
    errors = [(sst.shift(time=-ahead) - sst)[41:51] for ahead in (1, 2, 3)]
    np.testing.assert_allclose(persistence, [(error**2).mean() ** 0.5 for error in errors], atol=2e-3)
    assert (forecast < persistence).all()
    ahead = xr.load_dataarray(project.folder / "forecast.nc")
    assert str(ahead.time.values[0]).startswith("2010-10")
    assert np.nanmean(np.abs(ahead.values - sst.values[-1])) < 1
