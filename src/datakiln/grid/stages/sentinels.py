"""Finding infinities, and numbers that stand for missing values although nothing declares them."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.wording import counted

FLOAT32_MAX = float(np.finfo(np.float32).max)

_KEPT = 8
"""How many of the lowest distinct values are counted, and how many of the highest."""
_MOST_AT_ONE_END = 3
_FAR = 2
"""A value is far from the others if the gap to them is so many times their whole range."""
_SAMPLED = 5000
_NINES = (99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 9999999)
_CUSTOMARY = {float(np.float32(each)) for each in (*_NINES, 32767, 32768, 65535, 1e9, 1e10)}


@dataclass
class SentinelDetector:
    """Counts the lowest and the highest distinct values of a channel, one map or batch at a time.

    The result does not depend on how the values are divided among calls, or among detectors that are then merged.
    """

    infinite: int = 0
    """How many values were infinite, or would be in float32."""
    extremes: Counter[float] = field(default_factory=Counter)
    """How often each of the `_KEPT` lowest and `_KEPT` highest finite values was seen."""

    def cleaned(self, values: NDArray[Any]) -> NDArray[Any]:
        """Look at floats with NaN for missing, and return them with NaN for infinities too. They are not changed."""
        if self.see(values):
            return np.where(np.abs(values) > FLOAT32_MAX, np.nan, values)
        return values

    def see(
        self, values: NDArray[Any], observed: NDArray[np.bool_] | None = None, scale: float = 1, offset: float = 0
    ) -> bool:
        """Look at `values * scale + offset` where `observed`, and return whether any of them is infinite.

        Only the few values that are as extreme as those already counted are unpacked and sorted.
        """
        known = self
        if len(self.extremes) < 2 * _KEPT and values.size > 10 * _SAMPLED:
            # The extremes of a few values bound those of all. Sorting a whole quarter-degree map takes 25 ms.
            known, some = SentinelDetector(), slice(None, None, values.size // _SAMPLED)
            seen = None if observed is None else np.broadcast_to(observed, values.shape).flat[some]
            known.see(values.flat[some], seen, scale, offset)
        if len(known.extremes) == 2 * _KEPT and scale:
            inner = sorted(known.extremes)[_KEPT - 1 : _KEPT + 1]
            low, high = _stored_limits(values.dtype, *sorted((each - offset) / scale for each in inner))
            chosen = values <= low
            chosen |= values >= high
        else:
            chosen = ~np.isnan(values)
        if observed is not None:
            chosen &= observed
        if not chosen.any():
            return False
        distinct, counts = np.unique(values[chosen], return_counts=True)
        physical = distinct.astype(np.float64) * scale + offset
        finite = np.abs(physical) <= FLOAT32_MAX
        self.infinite += int(counts[~finite].sum())
        kept = np.flatnonzero(finite)
        kept = np.union1d(kept[:_KEPT], kept[-_KEPT:])
        self._count(Counter(dict(zip(physical[kept].tolist(), counts[kept].tolist(), strict=True))))
        return not finite.all()

    def merge(self, other: "SentinelDetector") -> None:
        """Add what another detector has seen."""
        self.infinite += other.infinite
        self._count(other.extremes)

    def usual_range(self) -> tuple[float, float]:
        """Return the lowest and the highest value besides the likely sentinels; infinity and its negative if none."""
        others = self.extremes.keys() - self.likely_sentinels().keys()
        return min(others, default=math.inf), max(others, default=-math.inf)

    def likely_sentinels(self) -> dict[float, int]:
        """Return up to three values that lie far from all others, with how often each was seen.

        One such as -999 or 1e20 counts even if it is there once, and nearer by. Any other number must repeat.
        """
        rest, customary = sorted(self.extremes), []
        for end in (0, -1):
            while rest and (abs(rest[end]) >= 1e20 or float(np.float32(abs(rest[end]))) in _CUSTOMARY):
                customary.append(rest.pop(end))
        margin = (rest[-1] - rest[0]) / 2 if rest else 0
        found = [each for each in customary if not rest or not rest[0] - margin <= each <= rest[-1] + margin]
        found += [each for each in _far_ends(rest) if self.extremes[each] > 1]
        return {each: self.extremes[each] for each in sorted(found)[:3]}

    def warnings(self, channel: str) -> list[str]:
        """Return a message about the channel's infinities, if it has any, and one for each likely sentinel."""
        messages = [
            f"`{channel}` has {counted(count, 'value')} of {value:.7g}, far from all others. "
            f"If that stands for missing, set `missing_values: [{value:.8g}]`."
            for value, count in self.likely_sentinels().items()
        ]
        infinite = f"`{channel}` has {counted(self.infinite, 'infinite value')}, read as missing."
        return [infinite, *messages] if self.infinite else messages

    def _count(self, seen: Counter[float]) -> None:
        self.extremes.update(seen)
        for value in sorted(self.extremes)[_KEPT:-_KEPT]:
            del self.extremes[value]


def _stored_limits(dtype: np.dtype[Any], low: float, high: float) -> tuple[float, float]:
    """Return limits that are no stricter, and in the values' own type, so that comparing converts nothing."""
    if dtype.kind != "f":
        return math.ceil(low), math.floor(high)
    return np.nextafter(dtype.type(low), np.inf), np.nextafter(dtype.type(high), -np.inf)


def _far_ends(ordered: list[float]) -> list[float]:
    """Return the values at either end that a wide gap parts from the others. A few classes or flags have none."""
    most = range(_MOST_AT_ONE_END, -1, -1)
    for below, above in sorted(itertools.product(most, most), key=sum, reverse=True):
        others = ordered[below : len(ordered) - above]
        if len(others) < _KEPT:
            continue
        reach = _FAR * (others[-1] - others[0])
        ends = ordered[:below] + ordered[len(ordered) - above :]
        if all(not others[0] - reach <= each <= others[-1] + reach for each in ends):
            return ends
    return []
