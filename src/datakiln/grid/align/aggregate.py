"""Combining the records of one time step into one map, and the scattered observations of one cell into one value."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from datakiln.grid.align.regrid import Map, Regridder
from datakiln.grid.field import StoredMap
from datakiln.grid.format import Aggregation

Method = Aggregation | Literal["commonest"]

Bins = NDArray[np.void]
"""Each bin is some observations of one cell and step: their `count`, the `second` of the first, and as `value` their
sum or what else is asked. Its `key` numbers the cell and step."""

# So many 16-bit integers are sure to fit an int32 when they are added up, and their number a uint8.
MOST_PACKED_RECORDS = 255


class Aggregator(Protocol):
    """Combines the records of one time step, which it is given one at a time, into a map on the dataset's grid."""

    def add(self, record: StoredMap, weight: float) -> None:
        """Take in a record. For `mean` the weight is relative; for `sum` it is the record's share in the step."""

    def result(self, regridder: Regridder) -> Map:
        """Return the step's map in physical units, with NaN for what is missing. At least one record was added."""


def new_aggregator(method: Aggregation | None, *, is_class: bool = False, full_turn: float = 0) -> Aggregator:
    """Return an aggregator that passes over missing values, except that they make a `sum` missing.

    With None or `first`, it is given just one record. For angles, `full_turn` is 360 or its like in their unit.
    """
    extreme = _Extreme(np.fmin if method == "min" else np.fmax)
    if is_class:
        return _Classes(None if method == "mean" else extreme)
    if full_turn:
        return _Angles(None if method == "mean" else extreme, full_turn)
    return _Total(averaged=method == "mean") if method in ("mean", "sum") else extreme


class _Extreme:
    """Keeps the least or the greatest value of each cell."""

    def __init__(self, choose: np.ufunc) -> None:
        self._choose = choose
        self.values: Map = np.empty(0)

    def add(self, record: StoredMap, weight: float) -> None:
        self.values = self._choose(self.values, record.physical()) if self.values.size else record.physical()

    def result(self, regridder: Regridder) -> Map:
        return regridder.amounts(self.values)


class _Classes:
    """Finds the class that covers most of a cell and step. With an `extreme`, that chooses in time instead."""

    def __init__(self, extreme: _Extreme | None) -> None:
        self._extreme = extreme
        self._shares: dict[float, Any] = defaultdict(float)
        self._observed: Any = False

    def add(self, record: StoredMap, weight: float) -> None:
        self._observed = self._observed | record.observed
        if self._extreme:
            self._extreme.add(record, weight)
            return
        for name, share in _each_class(record.physical()):
            self._shares[name] += weight * share

    def result(self, regridder: Regridder) -> Map:
        if not self._observed.any():
            return regridder.amounts(np.full(self._observed.shape, np.nan))
        if self._extreme and regridder.method == "nearest":
            return self._extreme.result(regridder)
        shares = _each_class(self._extreme.values) if self._extreme else iter(sorted(self._shares.items()))
        return regridder.classes(shares, self._observed)


def _each_class(values: Map) -> Iterator[tuple[float, Map]]:
    """Yield each class in ascending order, with a map that is 1 where it is and 0 elsewhere."""
    for name in np.unique(values[~np.isnan(values)]).tolist():
        yield name, (values == name).astype(np.float32)


class _Angles:
    """Averages directions as unit vectors. With an `extreme`, that chooses in time instead."""

    def __init__(self, extreme: _Extreme | None, full_turn: float) -> None:
        self._extreme, self._full_turn = extreme, full_turn
        self._sines, self._cosines = _Total(averaged=True), _Total(averaged=True)

    def add(self, record: StoredMap, weight: float) -> None:
        if self._extreme:
            self._extreme.add(record, weight)
        else:
            self._add_vectors(record.physical(), weight)

    def result(self, regridder: Regridder) -> Map:
        if self._extreme and regridder.method == "nearest":
            return self._extreme.result(regridder)
        if self._extreme:
            self._add_vectors(self._extreme.values, 1)
        return angles_of(self._cosines.result(regridder) + 1j * self._sines.result(regridder), self._full_turn)

    def _add_vectors(self, angles: Map, weight: float) -> None:
        vectors = unit_vectors_of(angles, self._full_turn)
        self._sines.add(StoredMap.of(vectors.imag), weight)
        self._cosines.add(StoredMap.of(vectors.real), weight)


def unit_vectors_of(angles: Map, full_turn: float) -> NDArray[Any]:
    """Return directions as complex numbers of length 1."""
    return np.asarray(np.exp(2j * np.pi / full_turn * angles.astype(np.float64)))


def angles_of(vectors: NDArray[Any], full_turn: float) -> Map:
    """Return the direction of each mean of unit vectors, from 0 up to a full turn; NaN where they cancel."""
    turns = (np.angle(vectors) / (2 * np.pi)).round(12) % 1
    return np.where(np.abs(vectors) > 1e-9, turns * full_turn, np.nan)


class _Total:
    """Adds up weighted values, and the weights of those that were observed.

    Records that are packed alike in short integers are first added up as they are, and unpacked together. On
    quarter-degree maps that takes a sixth of the time of unpacking each.
    """

    def __init__(self, *, averaged: bool) -> None:
        self._averaged = averaged
        self._total: Any = 0.0
        self._observed_weight: Any = 0.0
        self._weight = 0.0
        self._packed: _PackedTotal | None = None

    def add(self, record: StoredMap, weight: float) -> None:
        if record.values.dtype.kind not in "iu" or record.values.dtype.itemsize > 2:
            values = record.values if (record.scale, record.offset) == (1, 0) else record.physical()
            self._include(np.where(record.observed, values, 0), record.observed, 1, weight)
            return
        if self._packed is None or not self._packed.takes(record, weight):
            self._unpack()
            self._packed = _PackedTotal(record, weight)
        self._packed.add(record)

    def result(self, regridder: Regridder) -> Map:
        self._unpack()
        if not self._averaged:
            is_complete = np.isclose(self._observed_weight, self._weight, rtol=1e-9, atol=0)
            return regridder.amounts(np.where(is_complete, self._total, np.nan))
        means: Map = np.full(self._total.shape, np.nan)
        np.divide(self._total, self._observed_weight, out=means, where=self._observed_weight > 0)
        return regridder.amounts(means)

    def _unpack(self) -> None:
        if packed := self._packed:
            scale, offset, weight = packed.packing
            self._include(packed.total * scale + packed.counts * offset, packed.counts, packed.records, weight)
            self._packed = None

    def _include(self, total: NDArray[Any], counts: NDArray[Any], records: int, weight: float) -> None:
        """Take in the `total` of some `records` of one weight, and the `counts` of those that observe each cell."""
        self._total += total if weight == 1 and np.ndim(self._total) else np.multiply(total, weight, dtype=np.float64)
        self._observed_weight += counts if weight == 1 else np.multiply(counts, weight, dtype=np.float64)
        self._weight += records * weight


class _PackedTotal:
    """The sum of records that share their packing and their weight, in the integers that they are stored as."""

    def __init__(self, first: StoredMap, weight: float) -> None:
        self.packing = self._packing_of(first, weight)
        self.total = np.zeros(first.values.shape, np.int32)
        self.counts = np.zeros(first.values.shape, np.uint8)
        self.records = 0

    def takes(self, record: StoredMap, weight: float) -> bool:
        return self.packing == self._packing_of(record, weight) and self.records < MOST_PACKED_RECORDS

    def add(self, record: StoredMap) -> None:
        self.total += record.values * record.observed.view(np.int8)
        self.counts += record.observed.view(np.uint8)
        self.records += 1

    @staticmethod
    def _packing_of(record: StoredMap, weight: float) -> tuple[float, float, float]:
        return float(record.scale), float(record.offset), weight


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
