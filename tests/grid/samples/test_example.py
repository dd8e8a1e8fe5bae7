"""The example that forecasts the real sea-surface temperatures at three leads."""

import runpy

import numpy as np
import pandas as pd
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
