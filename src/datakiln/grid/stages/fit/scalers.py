"""The fit as scikit-learn's scalers, for code that expects those."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from datakiln.grid.format import NORMALIZER_FILE, SCALERS_FILE
from datakiln.grid.normalizer_file import Fit, write_fit
from datakiln.grid.stages.fit.fit import check_saved_fit, fit_table
from datakiln.grid.stages.options import FitOptions
from datakiln.grid.stages.scan.grid import Grid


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
    return {name: _scaler(fit, name) for name in fit.columns}


def _scaler(fit: Fit, column: str) -> Any:
    """A scaler is fitted on two numbers, to get whatever else scikit-learn sets, and then takes the fit's values."""
    from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

    center, scale = np.array([fit.columns[column].center]), np.array([fit.columns[column].scale])
    kinds = {"robust": RobustScaler, "standard": StandardScaler, "minmax": MinMaxScaler}
    scaler = kinds[fit.scaler]().fit([[0.0], [1.0]])
    if fit.scaler == "robust":
        scaler.center_, scaler.scale_ = center.astype(np.float32 if fit.legacy else np.float64), scale
        return scaler
    if fit.scaler == "standard":
        scaler.mean_, scaler.scale_, scaler.var_ = center, scale, scale**2
    else:
        scaler.data_min_, scaler.data_max_, scaler.data_range_ = center, center + scale, scale
        scaler.scale_, scaler.min_ = 1 / scale, -center / scale
    scaler.n_samples_seen_ = np.int64(fit.counts.get(column, 0))
    return scaler
