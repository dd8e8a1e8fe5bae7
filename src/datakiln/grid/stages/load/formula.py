"""From the records of a channel's variables to one record of the channel: `missing_values`, `where`, the expression."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.grid.expression import Expression
from datakiln.grid.stages.sentinels import FLOAT32_MAX
from datakiln.grid.sources.source_file import StoredMap
from datakiln.grid.stages.load.findings import LoadFindings
from datakiln.grid.stages.load.options import ChannelRecipe, SourceRecipe


class ChannelFormula:
    """Works out one channel, on maps and on lists of points alike. A channel that is one variable stays packed."""

    def __init__(self, channel: ChannelRecipe, source: SourceRecipe) -> None:
        self._name, self._expression = channel.name, Expression(channel.expression)
        self._where = Expression(source.where) if source.where else None
        with np.errstate(over="ignore"):
            self._missing_values = np.array(source.missing_values, np.float32)

    def apply(self, operands: Mapping[str, StoredMap], findings: LoadFindings) -> StoredMap:
        """Return the channel's record, from those of its variables, which broadcast against each other.

        What looks odd in them, such as a likely sentinel, is added to `findings`.
        """
        operands = {name: self._without_missing_values(each) for name, each in operands.items()}
        if self._where:
            kept = np.abs(self._where.evaluate(_physical(operands, self._where))) > 0
            operands = {name: _only(each, kept) for name, each in operands.items()}
        for name in self._expression.names:
            operands[name] = _finite(operands[name], name, findings)
        if self._expression.is_variable:
            return operands[self._expression.names[0]]
        values = self._expression.evaluate(_physical(operands, self._expression))
        if self._where:  # `fill` must not bring back what `where` left out.
            values = np.where(kept, values, np.nan)
        if infinite := int(np.count_nonzero(np.abs(values) > FLOAT32_MAX)):
            findings.values[self._name].infinite += infinite
        return StoredMap(values, np.abs(values) <= FLOAT32_MAX, unpacked_type=np.float64)

    def _without_missing_values(self, record: StoredMap) -> StoredMap:
        """Leave out the `missing_values`. They are compared in float32, where -1e34 is not quite -1e34."""
        if not len(self._missing_values) or _is_text(record):
            return record
        with np.errstate(over="ignore"):
            values = record.physical().astype(np.float32, copy=False)
        # Unpacking rounds, so a packed -999 may come out as -998.99994.
        tolerance = abs(record.scale) / 2 if record.values.dtype.kind in "iu" and record.scale != 1 else 0
        declared = [np.abs(values - each) <= tolerance for each in self._missing_values]
        return _only(record, ~np.logical_or.reduce(declared))


def _is_text(record: StoredMap) -> bool:
    return record.values.dtype.kind in "OSTU"


def _physical(operands: Mapping[str, StoredMap], expression: Expression) -> dict[str, NDArray[Any]]:
    records = {name: operands[name] for name in expression.names}
    return {name: each.values if _is_text(each) else each.physical() for name, each in records.items()}


def _only(record: StoredMap, kept: NDArray[np.bool_]) -> StoredMap:
    observed = record.observed & kept
    return replace(record, values=np.broadcast_to(record.values, observed.shape), observed=observed)


def _finite(record: StoredMap, name: str, findings: LoadFindings) -> StoredMap:
    if _is_text(record) or not findings.values[name].see(record.values, record.observed, record.scale, record.offset):
        return record
    return _only(record, np.abs(record.physical()) <= FLOAT32_MAX)
