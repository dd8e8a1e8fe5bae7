"""The center and the spread that each of scikit-learn's scalers would find, from values that come in pieces.

The scalers' own `fit` needs a whole column in memory, and copies it several times.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from datakiln.grid.align.selection import Pieces, order_statistics
from datakiln.grid.format import Scaler

CHUNK_VALUES = 1 << 18


@dataclass(frozen=True)
class ChannelStatistics:
    """The number of a channel's values, and what a scaler subtracts from them and divides them by."""

    count: int
    center: float = math.nan
    spread: float = math.nan


def statistics_of(pieces: Pieces, scaler: Scaler, *, held_as: DTypeLike, precision: DTypeLike) -> ChannelStatistics:
    """Measure one channel. Its values fit the type `held_as`, and scikit-learn would be given them as `precision`."""
    if scaler == "robust":
        return _median_and_quartiles(pieces, held_as, precision)
    count, mean, squares, low, high = 0, 0.0, 0.0, math.inf, -math.inf
    for chunk in _in_even_chunks(pieces()):
        low, high = min(low, float(chunk.min())), max(high, float(chunk.max()))
        if scaler == "standard":
            # Chan's formula merges the chunk's mean and its sum of squared deviations into the running ones.
            chunk_mean, share = float(chunk.mean()), len(chunk) / (count + len(chunk))
            squares += float(np.square(chunk - chunk_mean).sum()) + (chunk_mean - mean) ** 2 * count * share
            mean += (chunk_mean - mean) * share
        count += len(chunk)
    if not count:
        return ChannelStatistics(0)
    if scaler == "minmax" or low == high:
        return ChannelStatistics(count, low, float(np.ptp(np.array([low, high], precision))))
    return ChannelStatistics(count, mean, math.sqrt(squares / count))


def _median_and_quartiles(pieces: Pieces, held_as: DTypeLike, precision: DTypeLike) -> ChannelStatistics:
    def around(count: int, quartile: int) -> range:
        """The one or two ranks between which a quartile is interpolated."""
        below, remainder = divmod((count - 1) * quartile, 4)
        return range(below, below + 1 + bool(remainder))

    count, at_rank = order_statistics(
        pieces, lambda count: (rank for quartile in (1, 2, 3) for rank in around(count, quartile)), held_as
    )
    if not count:
        return ChannelStatistics(0)
    lower, middle, upper = (
        np.array([at_rank[rank] for rank in around(count, quartile)], precision) for quartile in (1, 2, 3)
    )
    first, third = (
        np.quantile(ends, [(count - 1) * quartile % 4 / 4])[0] for ends, quartile in ((lower, 1), (upper, 3))
    )
    # Adding 0 turns -0.0 into 0.0. The two are equal, so chance decides which of them is selected.
    return ChannelStatistics(count, float(middle.mean()) + 0.0, float(third) - float(first))


def _in_even_chunks(pieces: Iterable[NDArray[Any]]) -> Iterator[NDArray[np.float64]]:
    """Regroup the values, so that the rounding of their sums does not depend on how a file is divided into batches."""
    chunk, filled = np.empty(CHUNK_VALUES), 0
    for piece in pieces:
        while len(piece):
            taken, piece = piece[: CHUNK_VALUES - filled], piece[CHUNK_VALUES - filled :]
            chunk[filled : filled + len(taken)] = taken
            filled = (filled + len(taken)) % CHUNK_VALUES
            if not filled:
                yield chunk
    if filled:
        yield chunk[:filled]
