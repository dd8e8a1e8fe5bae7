"""Combining the scattered observations that fall into one cell and time step."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from datakiln.grid.format import Aggregation

Method = Aggregation | Literal["commonest"]

Bins = NDArray[np.void]
"""Each bin is some observations of one cell and step: their `count`, the `second` of the first, and as `value` their
sum or what else is asked. Its `key` numbers the cell and step."""


def as_bins(keys: NDArray[np.int64], values: NDArray[Any], seconds: NDArray[np.int64]) -> Bins:
    """Return one bin for each observation. Directions come as complex unit vectors."""
    value_type = np.result_type(values, np.float64)
    bins = np.empty(len(keys), [("key", "<i8"), ("value", value_type), ("count", "<i8"), ("second", "<i8")])
    bins["key"], bins["value"], bins["count"], bins["second"] = keys, values, 1, seconds
    return bins


def merged(bins: Bins, method: Method) -> Bins:
    """Return one bin for each key, in ascending order. Bins that were merged may be merged again with others.

    For `commonest`, each of a key's values keeps a bin of its own.
    """
    bins = bins[np.lexsort((bins["value" if method == "commonest" else "second"], bins["key"]))]
    is_new = np.diff(bins["key"], prepend=-1) != 0
    if method == "commonest":
        is_new[1:] |= bins["value"][1:] != bins["value"][:-1]
    starts = np.flatnonzero(is_new)
    result = bins[starts]
    result["count"] = np.add.reduceat(bins["count"], starts)
    if combine := {"mean": np.add, "sum": np.add, "min": np.minimum, "max": np.maximum}.get(method):
        result["value"] = combine.reduceat(bins["value"], starts)
    return result


def results_of(bins: Bins, method: Method) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Return the ascending keys of merged bins, and each one's mean, sum, least, greatest, first or commonest value."""
    if method == "commonest":
        bins = bins[np.lexsort((-bins["count"], bins["key"]))]
        bins = bins[np.diff(bins["key"], prepend=-1) != 0]
    return bins["key"], bins["value"] / bins["count"] if method == "mean" else bins["value"]
