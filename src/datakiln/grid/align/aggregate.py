"""Combining the records of one time step into one map, in memory that does not grow with their number."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from datakiln.grid.format import Aggregation
from datakiln.grid.align.regrid import Map
from datakiln.grid.sources.source_file import StoredMap

# So many 16-bit integers are sure to fit an int32 when they are added up, and their number a uint8.
MOST_PACKED_RECORDS = 255


class Aggregator(Protocol):
    """Combines the (latitude, longitude) records of one time step, which it is given one at a time."""

    def add(self, record: StoredMap, weight: float) -> None:
        """Take in a record. For `mean` the weight is relative; for `sum` it is the record's share in the step."""

    def result(self) -> Map:
        """Return the step's map in physical units, with NaN for what is missing. At least one record was added."""


def new_aggregator(method: Aggregation | None) -> Aggregator:
    """Return an aggregator that passes over missing values, except that they make a `sum` missing.

    With None or `first`, it is given just one record, and returns that.
    """
    if method in ("mean", "sum"):
        return _Total(averaged=method == "mean")
    return _Extreme(np.fmin if method == "min" else np.fmax)


class _Extreme:
    """Keeps the least or the greatest value of each cell."""

    def __init__(self, choose: np.ufunc) -> None:
        self._choose = choose
        self._kept: list[Map] = []

    def add(self, record: StoredMap, weight: float) -> None:
        values = record.physical()
        self._kept = [self._choose(self._kept[0], values) if self._kept else values]

    def result(self) -> Map:
        return self._kept[0]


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

    def result(self) -> Map:
        self._unpack()
        if not self._averaged:
            return np.where(np.isclose(self._observed_weight, self._weight, rtol=1e-9, atol=0), self._total, np.nan)
        means: Map = np.full(self._total.shape, np.nan)
        np.divide(self._total, self._observed_weight, out=means, where=self._observed_weight > 0)
        return means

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
