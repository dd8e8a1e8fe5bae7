"""From the records of a channel's variables to one record of the channel, on maps and on lists of points alike.

The order is: `missing_values`, `units`, differences of running totals, turning vectors, `where`, the expression.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.expression import Expression
from datakiln.grid.field import Field, StoredMap
from datakiln.grid.grid import Floats
from datakiln.grid.stages.recipes import BlockRecipe, SourceRecipe, Variable
from datakiln.grid.stages.value_counts import FLOAT32_MAX, PeriodCounts
from datakiln.grid.units import conversion


class Formula:
    """Works out one channel. A channel that is just a variable stays packed."""

    def __init__(self, block: BlockRecipe, source: SourceRecipe, counts: PeriodCounts) -> None:
        self._name, self._variables, self._counts = block.channel.name, block.variables, counts
        self._expression = Expression(block.channel.expression)
        self._where = Expression(source.where) if source.where else None
        counts.timeless |= {variable.label for variable in block.variables if variable.is_timeless}

    def result(
        self, records: Mapping[str, StoredMap], uncounted: Mapping[str, StoredMap], angles: Floats | None = None
    ) -> StoredMap:
        """Return the channel's record from those of its variables, by name. They broadcast against each other.

        `uncounted` are those records, as their files hold them, whose values are still to be counted. `angles` say by
        how much to turn the components of vectors, in radians and anticlockwise.
        """
        if angles is not None:
            components = {variable.name: variable.turned_from for variable in self._variables if variable.turned_from}
            records = {**records, **{name: _turned(records, *pair, angles) for name, pair in components.items()}}
        kept = np.abs(self._where.evaluate(_physical(records, self._where))) > 0 if self._where else None
        has_infinities = False
        for variable in self._variables:
            record = uncounted.get(variable.name)
            if variable.name in self._expression.names and record and not record.is_text:
                has_infinities |= self._counts.extremes[variable.label].see(only(record, kept))
        if self._expression.is_variable:
            record = only(records[self._expression.names[0]], kept)
            return _finite(record) if has_infinities or not uncounted else record
        finite = {name: _finite(records[name]) for name in self._expression.names}
        values = self._expression.evaluate(_physical(finite, self._expression))
        result = only(StoredMap.of(values), kept)
        if infinite := int(np.count_nonzero(result.observed & (np.abs(result.values) > FLOAT32_MAX))):
            self._counts.extremes[self._name].infinite += infinite
        return _finite(result)


def without_missing_values(record: StoredMap, missing_values: tuple[float, ...]) -> StoredMap:
    """Leave out the numbers that stand for missing. They are compared in float32, where -1e34 is not quite -1e34."""
    if not missing_values or record.is_text:
        return record
    with np.errstate(over="ignore", invalid="ignore"):
        values, codes = record.physical().astype(np.float32, copy=False), np.array(missing_values, np.float32)
        # Unpacking rounds, so a packed -999 may come out as -998.99994.
        tolerance = abs(record.scale) / 2 if record.values.dtype.kind in "iu" and record.scale != 1 else 0
        return only(record, ~np.logical_or.reduce([np.abs(values - code) <= tolerance for code in codes]))


def in_unit(record: StoredMap, field: Field, variable: Variable) -> StoredMap:
    """Return the record in the unit that the config asks for, by changing how it is unpacked."""
    if not variable.unit or (factors := conversion(field.units, variable.unit)) == (1, 0):
        return record
    factor, offset = factors
    return replace(
        record, scale=record.scale * factor, offset=record.offset * factor + offset, unpacked_type=np.float64
    )


def difference(record: StoredMap, factor: float, base: StoredMap, base_factor: float, variable: Variable) -> StoredMap:
    """Return what a running total or mean has gained since its earlier record, `base`."""
    later, earlier = (np.asarray(stored.physical(), np.float64) for stored in (record, base))
    if variable.stated_reset and _has_begun_anew(later, earlier):
        raise DataError(
            f"`{variable.label}` falls from one record to the next, where `running_total: {variable.stated_reset}` "
            f"says that it goes on.\nCorrect the reset in `quantities`. If each record holds the amount of its own "
            f"interval, as in ERA5, write `{{{variable.name}: {{total: 1h}}}}` with that interval."
        )
    return StoredMap.of(factor * later + base_factor * earlier)


def only(record: StoredMap, kept: NDArray[np.bool_] | None) -> StoredMap:
    """Return the record with all but the `kept` values missing. None keeps all."""
    if kept is None:
        return record
    observed = record.observed & kept
    return replace(record, values=np.broadcast_to(record.values, observed.shape), observed=observed)


def _has_begun_anew(later: Floats, earlier: Floats) -> bool:
    """Return whether an amount that is nowhere negative has lost half of itself where it was large."""
    largest = np.fmax.reduce(earlier, None, initial=0)
    if largest <= 0 or min(np.fmin.reduce(values, None, initial=0) for values in (later, earlier)) < -1e-3 * largest:
        return False
    return bool(((earlier > largest / 10) & (later < earlier / 2)).any())


def _turned(records: Mapping[str, StoredMap], x_name: str, y_name: str, axis: int, angles: Floats) -> StoredMap:
    x, y = records[x_name].physical(), records[y_name].physical()
    cosine, sine = np.cos(angles), np.sin(angles)
    return StoredMap.of(x * sine + y * cosine if axis else x * cosine - y * sine)


def _physical(records: Mapping[str, StoredMap], expression: Expression) -> dict[str, NDArray[Any]]:
    return {name: records[name].physical() for name in expression.names}


def _finite(record: StoredMap) -> StoredMap:
    if record.is_text or record.values.dtype.kind != "f":
        return record
    return only(record, np.abs(record.values) <= FLOAT32_MAX / max(1, abs(record.scale)))
