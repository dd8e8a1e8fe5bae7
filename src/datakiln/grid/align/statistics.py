"""The center and the spread that each of scikit-learn's scalers would find, from values that come in pieces.

The scalers' own `fit` needs a whole column in memory, and copies it several times.

For exact quantiles, a first pass draws a random sample of the values. The sample says between which two numbers a
wanted value most likely lies, and the next pass keeps only the values between those. Chance decides how many passes it
takes, nearly always two, but never the result. Values that fit in memory are read only once, and both passes go over
the copy, which is twice as fast as `numpy.partition`.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from datakiln.grid.format import Scaler

HELD_BYTES = 1 << 26
"""Values are kept in memory if they take no more than this."""
SAMPLE_BYTES = 1 << 25
"""The most that a sample takes. After the first pass there is one for each interval, and usually three intervals."""
STANDARD_ERRORS = 4

Pieces = Callable[[], Iterable[NDArray[Any]]]
"""Starts a pass over finite values, which come as one-dimensional arrays."""

CHUNK_VALUES = 1 << 18


class _Sample:
    """All values that were added or, once they have been too many, a uniform random sample of them."""

    def __init__(self, dtype: DTypeLike, most_bytes: int) -> None:
        self._buffer = np.empty(most_bytes // np.dtype(dtype).itemsize, dtype)
        self._filled, self._share, self._random = 0, 1.0, np.random.default_rng()
        self.count = 0

    @property
    def values(self) -> NDArray[Any]:
        return self._buffer[: self._filled]

    @property
    def is_complete(self) -> bool:
        return self._share == 1

    def add(self, values: NDArray[Any]) -> None:
        self.count += len(values)
        drawn = values if self.is_complete else self._drawn(values, self._share)
        while self._filled + len(drawn) > len(self._buffer):
            kept, drawn = self._drawn(self.values, 1 / 8), self._drawn(drawn, 1 / 8)
            self._buffer[: len(kept)], self._filled, self._share = kept, len(kept), self._share / 8
        self._buffer[self._filled : self._filled + len(drawn)] = drawn
        self._filled += len(drawn)

    def _drawn(self, values: NDArray[Any], share: float) -> NDArray[Any]:
        return values[self._random.integers(max(len(values), 1), size=self._random.binomial(len(values), share))]


class _Interval:
    """Counts the values below two bounds and at each, and keeps those strictly between them."""

    def __init__(self, low: float, high: float, dtype: DTypeLike, most_bytes: int) -> None:
        self._low, self._high = np.array([low, high], dtype)
        self._below = self._at_low = self._at_high = 0
        self.inside = _Sample(dtype, most_bytes)

    def add(self, values: NDArray[Any]) -> None:
        reached = values >= self._low
        self._below += len(values) - int(np.count_nonzero(reached))
        near = values.compress(reached & (values <= self._high))
        self._at_low += int(np.count_nonzero(near == self._low))
        self._at_high += int(np.count_nonzero(near == self._high)) if self._high > self._low else 0
        self.inside.add(near[(near > self._low) & (near < self._high)])

    def search(self, ranks: Sequence[int], found: dict[int, float]) -> dict[int, tuple[float, float]]:
        """Enter the values of these ascending ranks in `found`. Return bounds for those that need another pass."""
        low, high = float(self._low), float(self._high)
        first = self._below + self._at_low
        stop = first + self.inside.count
        found |= {rank: low for rank in ranks if self._below <= rank < first}
        found |= {rank: high for rank in ranks if stop <= rank < stop + self._at_high}
        bounds = {rank: (-math.inf, low) for rank in ranks if rank < self._below}
        bounds |= {rank: (high, math.inf) for rank in ranks if rank >= stop + self._at_high}
        inside = [rank for rank in ranks if first <= rank < stop]
        if inside and self.inside.is_complete:
            self.inside.values.partition([rank - first for rank in inside])
            found |= {rank: float(self.inside.values[rank - first]) for rank in inside}
        elif inside:
            self.inside.values.sort()
            bounds |= {rank: self._likely_bounds((rank - first) / self.inside.count) for rank in inside}
        return bounds

    def _likely_bounds(self, share: float) -> tuple[float, float]:
        """Return two of the sorted sample's values, between which that quantile of all values most likely lies."""
        sample = self.inside.values
        margin = math.ceil(STANDARD_ERRORS * math.sqrt(len(sample)) / 2)
        # Rounding to whole margins lets neighbouring ranks share one interval.
        margins = int(share * len(sample)) // margin
        lower, upper = (margins - 1) * margin, (margins + 2) * margin
        low = sample[lower] if lower >= 0 else self._low
        high = sample[upper] if upper < len(sample) else self._high
        return float(low), float(high)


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


def order_statistics(
    pieces: Pieces, ranks_of: Callable[[int], Iterable[int]], dtype: DTypeLike
) -> tuple[int, dict[int, float]]:
    """Return the number of values, and the value at each wanted rank. Rank 0 is the smallest value.

    `ranks_of` gives the wanted ranks for a number of values. `dtype` must hold every value exactly.
    """
    unread = iter(pieces())
    held, is_all = _first_pieces(unread)
    # Sorting a large sample takes time, and pays only where it can spare reading the values a third time.
    everything = _Interval(-math.inf, math.inf, dtype, SAMPLE_BYTES // 64 if is_all else SAMPLE_BYTES)
    for piece in itertools.chain(held, unread):
        everything.inside.add(piece)
    if not is_all:
        held.clear()
    count = everything.inside.count
    found: dict[int, float] = {}
    next_bounds = everything.search(sorted(set(ranks_of(count))) if count else [], found)
    del everything
    while next_bounds:
        ranks_in = defaultdict(list)
        for rank, bounds in sorted(next_bounds.items()):
            ranks_in[bounds].append(rank)
        intervals = {_Interval(*bounds, dtype, SAMPLE_BYTES): ranks for bounds, ranks in ranks_in.items()}
        for piece in held if is_all else pieces():
            for interval in intervals:
                interval.add(piece)
        next_bounds = {}
        for interval, ranks in intervals.items():
            next_bounds |= interval.search(ranks, found)
    return count, found


def _first_pieces(pieces: Iterator[NDArray[Any]]) -> tuple[list[NDArray[Any]], bool]:
    """Take pieces until they fill `HELD_BYTES`. Return them, and whether they are all that there are."""
    held, size = [], 0
    for piece in pieces:
        held.append(piece)
        if (size := size + piece.nbytes) > HELD_BYTES:
            return held, False
    return held, True
