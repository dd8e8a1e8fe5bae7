"""Carries values between cells and nodes.

Floats are averaged, and integers are classes, of which the commonest wins.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def cells_to_nodes(values: NDArray[Any], corners: NDArray[Any], counts: NDArray[Any]) -> NDArray[Any]:
    """Give each node a value from the cells that it is a corner of, whose (nodes,) number is `counts`; 0 if none."""
    columns = values.reshape(len(values), -1).T
    if values.dtype.kind == "f":
        at_nodes = np.empty((len(counts), len(columns)), np.result_type(values.dtype, np.float32))
        for number, column in enumerate(columns):
            at_nodes[:, number] = summed_at_nodes(column, corners, len(counts)) / np.maximum(counts, 1)
    else:
        cells, nodes = np.nonzero(corners >= 0)[0], corners[corners >= 0]
        at_nodes = np.column_stack([_commonest(column, cells, nodes, len(counts)) for column in columns])
    return at_nodes.reshape(len(counts), *values.shape[1:])


def nodes_to_cells(values: NDArray[Any], corners: NDArray[np.int32]) -> NDArray[Any]:
    """Give each cell a value from the (nodes, ...) values at its corners."""
    table = values.reshape(len(values), -1)
    if values.dtype.kind == "f":
        padded, at_cells = np.pad(table, [(0, 1), (0, 0)]), np.zeros((len(corners), table.shape[1]))  # -1 gives 0.
        for nodes in corners.T:
            at_cells += padded.take(nodes, axis=0)
        at_cells /= (corners >= 0).sum(axis=1, keepdims=True)
    else:
        cells, nodes = np.nonzero(corners >= 0)[0], corners[corners >= 0]
        at_cells = np.column_stack([_commonest(column, nodes, cells, len(corners)) for column in table.T])
    return at_cells.reshape(len(corners), *values.shape[1:])


def summed_at_nodes(values: NDArray[Any], corners: NDArray[np.int32], nodes: int) -> NDArray[np.float64]:
    """Give each node the sum of (cells,) values over the cells that it is a corner of."""
    sums, values = np.zeros(nodes + 1), np.ascontiguousarray(values, np.float64)  # The last takes the padding's.
    for corner in corners.T:
        np.add.at(sums, corner, values)
    return sums[:-1]


def _commonest(values: NDArray[Any], givers: NDArray[Any], takers: NDArray[Any], count: int) -> NDArray[Any]:
    """Give each of `count` rows the commonest of the values that it is paired with; the lowest, of several such."""
    classes, which = np.unique(values, return_inverse=True)
    codes, votes = np.unique(takers.astype(np.int64) * len(classes) + which[givers], return_counts=True)
    rows, choices = np.divmod(codes, len(classes))
    most = np.zeros(count, votes.dtype)
    np.maximum.at(most, rows, votes)
    winners = np.flatnonzero(votes == most[rows])
    winners = winners[np.diff(rows[winners], prepend=-1) > 0]
    result = np.zeros(count, values.dtype)
    result[rows[winners]] = classes[choices[winners]]
    return result
