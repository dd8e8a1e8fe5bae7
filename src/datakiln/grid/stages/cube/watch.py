"""Looking for sentinels in a table's values."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

FLOAT32_MAX = float(np.finfo(np.float32).max)
_NINES = (99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 9999999)
_USUAL_SENTINELS = {np.float32(each) for each in (*_NINES, 32767, 32768, 65535, 1e9, 1e10)}


@dataclass
class Watch:
    """Looks at a channel's extremes, batch by batch, for infinities and for sentinels that nobody declared."""

    infinite: int = 0
    suspects: Counter[float] = field(default_factory=Counter)
    low: float = np.inf
    high: float = -np.inf

    def cleaned(self, values: NDArray[Any]) -> NDArray[Any]:
        """With NaN for what is infinite, or would be in float32."""
        rest = values
        while not np.isnan(low := np.fmin.reduce(rest, initial=np.nan)):
            high = np.fmax.reduce(rest)
            if max(-low, high) > FLOAT32_MAX:
                infinite = np.abs(values) > FLOAT32_MAX
                self.infinite += int(np.count_nonzero(infinite))
                values = rest = np.where(infinite, np.nan, values)
            elif suspects := [each for each in (low, high) if np.float32(abs(each)) in _USUAL_SENTINELS]:
                self.suspects[float(suspects[0])] += int(np.count_nonzero(rest == suspects[0]))
                rest = rest[rest != suspects[0]]
            elif max(-low, high) >= 1e20:
                for huge in {low, high}:
                    if abs(huge) >= 1e20 and len(self.suspects) < 100:
                        self.suspects[float(huge)] += int(np.count_nonzero(rest == huge))
                rest = rest[np.abs(rest) < 1e20]
            else:
                self.low, self.high = min(self.low, float(low)), max(self.high, float(high))
                break
        return values

    def absorb(self, other: "Watch") -> None:
        self.infinite += other.infinite
        self.suspects += other.suspects
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)

    def likely_sentinels(self) -> dict[float, int]:
        """The suspects that lie well outside all other values."""
        margin = (self.high - self.low) / 2
        outside = (each for each in sorted(self.suspects) if not self.low - margin <= each <= self.high + margin)
        return {each: self.suspects[each] for each in list(outside)[:3]}
