"""The fit as a pickle of scikit-learn's scalers, for code that expects those.

Importing scikit-learn takes 1.4 s, as long as fitting ten million rows, so the pickle is put together without it. A
pickled scaler is only its class's name and its attributes, and the tests compare those with a really fitted one's.
"""

import pickle
from importlib.metadata import version
from typing import Any

import numpy as np

from datakiln.grid.normalizer import Fit

_MODULE = "sklearn.preprocessing._data"
_CLASSES = {"robust": "RobustScaler", "standard": "StandardScaler", "minmax": "MinMaxScaler"}
# The last protocol in which a pickle has no frames, and so can stand inside another.
_PROTOCOL = 3


def pickled_scalers(fit: Fit) -> bytes:
    """Return the pickle of `{channel: fitted scaler}`."""
    new_scaler = pickle.GLOBAL + f"{_MODULE}\n{_CLASSES[fit.scaler]}\n".encode() + pickle.EMPTY_TUPLE + pickle.NEWOBJ
    common = {"copy": True, "n_features_in_": 1, "_sklearn_version": version("scikit-learn")}
    items = (
        _opcodes_of(name) + new_scaler + _opcodes_of(common | _attributes_of(fit, name)) + pickle.BUILD + pickle.SETITEM
        for name in fit.columns
    )
    return pickle.PROTO + bytes([_PROTOCOL]) + pickle.EMPTY_DICT + b"".join(items) + pickle.STOP


def _opcodes_of(value: object) -> bytes:
    """Return a value's pickle without the two bytes that open it and the one that ends it."""
    return pickle.dumps(value, _PROTOCOL)[2:-1]


def _attributes_of(fit: Fit, channel: str) -> dict[str, Any]:
    center, scale = np.array([fit.columns[channel].center]), np.array([fit.columns[channel].scale])
    if fit.scaler == "robust":
        return {
            "with_centering": True,
            "with_scaling": True,
            "quantile_range": (25.0, 75.0),
            "unit_variance": False,
            "center_": center.astype(fit.conventions.precision),
            "scale_": scale,
        }
    seen = {"n_samples_seen_": np.int64(fit.counts.get(channel, 0))}
    if fit.scaler == "standard":
        return seen | {"with_mean": True, "with_std": True, "mean_": center, "var_": scale**2, "scale_": scale}
    return seen | {
        "feature_range": (0, 1),
        "clip": False,
        "scale_": 1 / scale,
        "min_": -center / scale,
        "data_min_": center,
        "data_max_": center + scale,
        "data_range_": scale,
    }
