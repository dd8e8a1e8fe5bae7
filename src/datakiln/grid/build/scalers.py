"""The fit as scikit-learn's scalers, for code that expects those."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from datakiln.grid.build.fit import check_saved_fit, fit_table
from datakiln.grid.build.grid import Grid
from datakiln.grid.layout import NORMALIZER_FILE, SCALERS_FILE
from datakiln.grid.options import FitOptions
from datakiln.grid.saved import Fit, write_fit


def write_normalizer(grid: Grid, how: FitOptions | Fit, out: Path, *, threads: int) -> None:
    """Importing scikit-learn takes as long as fitting ten million rows, so the two go on at once."""
    with ThreadPoolExecutor(1) as pool:
        fitted = (
            pool.submit(check_saved_fit, grid, how)
            if isinstance(how, Fit)
            else pool.submit(fit_table, grid, how, threads=threads)
        )
        import_module("sklearn.preprocessing")
        fit = fitted.result()
    write_fit(fit, out / NORMALIZER_FILE)
    (out / SCALERS_FILE).write_bytes(pickle.dumps(scalers_of(fit), protocol=4))


def scalers_of(fit: Fit) -> dict[str, Any]:
    from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

    scalers = {}
    for name, scaling in fit.columns.items():
        center, scale = np.array([scaling.center]), np.array([scaling.scale])
        kind, state = {
            "robust": (
                RobustScaler,
                {"center_": center.astype(np.float32 if fit.legacy else np.float64), "scale_": scale},
            ),
            "standard": (StandardScaler, {"mean_": center, "scale_": scale, "var_": scale**2}),
            "minmax": (
                MinMaxScaler,
                {
                    "data_min_": center,
                    "data_max_": center + scale,
                    "data_range_": scale,
                    "scale_": 1 / scale,
                    "min_": -center / scale,
                },
            ),
        }[fit.scaler]
        scalers[name] = kind().fit([[0.0], [1.0]])
        vars(scalers[name]).update(state)
        if hasattr(scalers[name], "n_samples_seen_"):
            scalers[name].n_samples_seen_ = np.int64(fit.counts.get(name, 0))
    return scalers
