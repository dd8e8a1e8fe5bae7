"""The fit as scikit-learn's scalers, for code that expects those. datakiln itself reads only `normalizer.json`."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from datakiln.grid.format import NORMALIZER_FILE, SCALERS_FILE
from datakiln.grid.normalizer import Fit, read_stored_fit


def write_scalers(fit_folder: Path, out: Path) -> None:
    """Write the pickle of `{channel: fitted scaler}` into `out`."""
    (out / SCALERS_FILE).write_bytes(pickle.dumps(scalers_of(read_stored_fit(fit_folder / NORMALIZER_FILE))))


def scalers_of(fit: Fit) -> dict[str, Any]:
    """Return a fitted scaler for each channel that is normalized."""
    return {name: _scaler(fit, name) for name in fit.columns}


def _scaler(fit: Fit, name: str) -> Any:
    center, scale = np.array([fit.columns[name].center]), np.array([fit.columns[name].scale])
    if fit.scaler_of(name) == "robust":
        scaler = RobustScaler().fit([[0.0]])
        scaler.center_, scaler.scale_ = center.astype(fit.conventions.precision), scale
        return scaler
    if fit.scaler_of(name) == "minmax":
        scaler = MinMaxScaler().fit([center, center + scale])
    else:
        scaler = StandardScaler().fit([[0.0]])
        scaler.mean_, scaler.var_, scaler.scale_ = center, scale**2, scale
    scaler.n_samples_seen_ = np.int64(fit.counts.get(name, 0))
    return scaler
