"""`Normalizer`, which scales fields by the statistics of the train split."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from datakiln.core.errors import DataError, did_you_mean
from datakiln.core.manifest import published_file, read_manifest
from datakiln.mesh.format import STATISTICS_FILE

Order = Literal["value", "delta", "delta2"]


class Normalizer:
    """Centres and scales a field's values, or their first or second differences in time, component by component.

    Values are (..., components) NumPy arrays or PyTorch tensors. `edges` is a field too, and stands for `edge_attr`.
    """

    def __init__(self, statistics: Mapping[str, Any]) -> None:
        """`statistics` is the content of a `stats.json`."""
        edges = {"edges": {"value": statistics["edges"]}} if "edges" in statistics else {}
        self._fields: dict[str, Any] = edges | statistics.get("fields", {})

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Read the statistics of a result folder."""
        if STATISTICS_FILE not in read_manifest(Path(folder), "mesh").files:
            raise DataError(
                f"{folder} has no {STATISTICS_FILE}.\nBuild it with a `train` split and with `statistics: true`."
            )
        return cls(json.loads(published_file(Path(folder), STATISTICS_FILE).read_bytes()))

    def transform(self, field: str, values: Any, of: Order = "value", noise: ArrayLike = 0.0) -> Any:
        """Return `(values - mean) / sqrt(std**2 + noise**2)`. `noise` is the std of the noise that they carry."""
        values, mean, scale = self._operands(field, values, of, noise)
        return (values - mean) / scale

    def inverse(self, field: str, values: Any, of: Order = "value", noise: ArrayLike = 0.0) -> Any:
        """Undo `transform` with the same arguments, which gives the source's units."""
        values, mean, scale = self._operands(field, values, of, noise)
        return values * scale + mean

    def _operands(self, field: str, values: Any, of: str, noise: ArrayLike) -> tuple[Any, Any, Any]:
        """Return the values as floats, and the (components,) mean and scale in their type and on their device."""
        if field not in self._fields:
            raise DataError(f"There are no statistics of `{field}`. {did_you_mean(field, self._fields)}")
        if of not in (orders := self._fields[field]):
            raise DataError(f"There are no statistics of the `{of}` of `{field}`. Choose from: {', '.join(orders)}.")
        # A component with no finite value has null for both.
        mean, std = (np.array([number or 0.0 for number in orders[of][key]]) for key in ("mean", "std"))
        if len(mean) > 1 and tuple(np.shape(values)[-1:]) != mean.shape:
            raise DataError(f"`{field}` has {len(mean)} components, and the values have shape {np.shape(values)}.")
        scale = np.hypot(std, noise)
        scale[scale == 0] = 1
        if hasattr(values, "new_tensor"):  # A PyTorch tensor, which keeps its device and its gradient.
            values = values if values.is_floating_point() else values.float()
            return values, values.new_tensor(mean), values.new_tensor(scale)
        values = np.asarray(values)
        dtype = np.result_type(values.dtype, np.float32)
        return values, mean.astype(dtype), scale.astype(dtype)
