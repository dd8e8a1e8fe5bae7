"""Scalers that a user hands over, as objects or as a pickle."""

import io
import pickle
import pickletools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from datakiln.core.errors import DataError
from datakiln.grid.normalizer import Scaling

MAX_PICKLE_BYTES = 2_000_000

_SCALERS = ("RobustScaler", "StandardScaler", "MinMaxScaler")
_ALLOWED = {
    *(("sklearn.preprocessing._data", name) for name in _SCALERS),
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    *((f"numpy.{core}.multiarray", name) for core in ("core", "_core") for name in ("_reconstruct", "scalar")),
    *((f"numpy.{core}.numeric", "_frombuffer") for core in ("core", "_core")),
}


class _ScalerUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it holds a {module}.{name}")
        # An array's pickle only names its class, and starts empty. Neither may be called to take memory.
        if name == "ndarray":
            return None
        return (lambda *_: np.empty(0)) if name == "_reconstruct" else super().find_class(module, name)


def load_scalers(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_PICKLE_BYTES:
            raise pickle.UnpicklingError(f"it is over {MAX_PICKLE_BYTES:,} bytes long")
        content = path.read_bytes()
        if any(
            "PUT" in opcode.name and int(place or 0) > len(content) for opcode, place, _ in pickletools.genops(content)
        ):
            raise pickle.UnpicklingError("it is damaged")
        scalers = _ScalerUnpickler(io.BytesIO(content)).load()
        if not isinstance(scalers, dict) or any(type(each).__name__ not in _SCALERS for each in scalers.values()):
            raise pickle.UnpicklingError("it is no dict of scalers")
    except (pickle.UnpicklingError, ValueError, TypeError, EOFError, AttributeError) as error:
        raise DataError(
            f"{path} is refused: {error}, and a normalizer may hold only scikit-learn's scalers and arrays.\n"
            "Delete the split's files, and make them again."
        ) from None
    return scalers


def scalings_of(scalers: Mapping[str, Any], columns: Iterable[str]) -> dict[str, Scaling]:
    scalings = {}
    for name in columns:
        scaler = scalers.get(name)
        if scaler is None or type(scaler).__name__ != "RobustScaler" or not hasattr(scaler, "center_"):
            raise DataError(
                f"the normalizer has no fitted RobustScaler for `{name}`.\nPass the one that `train` returned."
            )
        center, scale = (
            default if each is None else float(each[0])
            for each, default in ((scaler.center_, 0.0), (scaler.scale_, 1.0))
        )
        scalings[name] = Scaling(center, scale)
    return scalings
