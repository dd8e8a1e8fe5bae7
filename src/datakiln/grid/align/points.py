"""Combining the scattered observations that fall into one cell and time step."""

import numpy as np
from numpy.typing import NDArray

from datakiln.grid.format import Aggregation

BIN = np.dtype([("key", "<i8"), ("value", "<f8"), ("count", "<i8"), ("second", "<i8")])
"""Some observations of one cell and step: their number, the time of the first, and their sum or what else is asked."""

Bins = NDArray[np.void]


def as_bins(keys: NDArray[np.int64], values: NDArray[np.floating], seconds: NDArray[np.int64]) -> Bins:
    """Return one bin for each observation. `keys` number the cells and steps."""
    bins = np.empty(len(keys), BIN)
    bins["key"], bins["value"], bins["count"], bins["second"] = keys, values, 1, seconds
    return bins


def merged(bins: Bins, method: Aggregation) -> Bins:
    """Return one bin for each key, in ascending order. Bins that were merged may be merged again with others."""
    bins = bins[np.lexsort((bins["second"], bins["key"]))]
    starts = np.flatnonzero(np.diff(bins["key"], prepend=-1))
    result = bins[starts]
    if len(bins) and method != "first":
        combine = {"mean": np.add, "sum": np.add, "min": np.minimum, "max": np.maximum}[method]
        result["value"] = combine.reduceat(bins["value"], starts)
        result["count"] = np.add.reduceat(bins["count"], starts)
    return result


def values_of(bins: Bins, method: Aggregation) -> NDArray[np.float64]:
    """Return each merged bin's mean, sum, least, greatest or first value."""
    values: NDArray[np.float64] = bins["value"] / bins["count"] if method == "mean" else bins["value"]
    return values
