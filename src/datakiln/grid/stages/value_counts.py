"""What a load counts of the values that pass through it, before they are averaged. The `check` stage judges it."""

import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from datakiln.grid.field import StoredMap

FLOAT32_MAX = float(np.finfo(np.float32).max)

MOST_CLASSES = 32
KEPT = MOST_CLASSES // 2 + 1
"""So many of the lowest distinct values are counted, and so many of the highest."""
SAMPLED = 5000


@dataclass
class Extremes:
    """How often a variable has each of its lowest and highest values.

    The result does not depend on how the values are divided among records, or among objects that are then merged.
    """

    counts: Counter[float] = field(default_factory=Counter)
    infinite: int = 0
    """How many values were infinite, or would be in float32."""

    def see(self, record: StoredMap) -> bool:
        """Count a record's observed values, and return whether any is infinite.

        Only the few that are as extreme as those already counted are unpacked and sorted.
        """
        values, known = record.values, self
        if len(self.counts) < 2 * KEPT and values.size > 10 * SAMPLED:
            # The extremes of a few values bound those of all. Sorting a whole quarter-degree map takes 25 ms.
            known, some = Extremes(), slice(None, None, values.size // SAMPLED)
            known.see(StoredMap(values.flat[some], record.observed.flat[some], record.scale, record.offset))
        chosen = record.observed
        if len(known.counts) == 2 * KEPT and record.scale:
            inner = sorted(known.counts)[KEPT - 1 : KEPT + 1]
            low, high = _as_stored(values.dtype, *sorted((limit - record.offset) / record.scale for limit in inner))
            chosen = chosen & ((values <= low) | (values >= high))
        if not chosen.any():
            return False
        distinct, counts = np.unique(values[chosen], return_counts=True)
        physical = distinct.astype(np.float64) * record.scale + record.offset
        is_finite = np.abs(physical) <= FLOAT32_MAX
        self.infinite += int(counts[~is_finite].sum())
        ends = np.flatnonzero(is_finite)
        ends = np.union1d(ends[:KEPT], ends[-KEPT:])
        self._keep(self.counts + Counter(dict(zip(physical[ends].tolist(), counts[ends].tolist(), strict=True))))
        return not is_finite.all()

    def merge(self, other: "Extremes", *, is_repeat: bool = False) -> None:
        """Add what another has seen. With `is_repeat`, that may be the very values that were seen here."""
        self.infinite = max(self.infinite, other.infinite) if is_repeat else self.infinite + other.infinite
        self._keep(self.counts | other.counts if is_repeat else self.counts + other.counts)

    def _keep(self, counts: Counter[float]) -> None:
        ordered = sorted(counts)
        del ordered[KEPT:-KEPT]
        self.counts = Counter({value: counts[value] for value in ordered})


@dataclass
class PeriodCounts:
    """What was odd, or was left out, in one period of one source."""

    extremes: dict[str, Extremes] = field(default_factory=lambda: defaultdict(Extremes))
    """By a variable's label, or by a channel's name for the results of an expression."""
    timeless: set[str] = field(default_factory=set)
    """The variables whose one map other periods have counted too."""
    outside_valid_range: Counter[tuple[str, float, float]] = field(default_factory=Counter)
    """By a variable's name and its limits, how many values those removed."""
    points_outside_grid: int = 0

    def write(self, path: Path) -> None:
        """Keep the counts in a file."""
        content = {
            "extremes": {name: [list(seen.counts.items()), seen.infinite] for name, seen in self.extremes.items()},
            "timeless": sorted(self.timeless),
            "outside_valid_range": sorted((+self.outside_valid_range).items()),
            "points_outside_grid": self.points_outside_grid,
        }
        path.write_text(json.dumps(content, sort_keys=True), "ascii")

    def add_file(self, path: Path) -> None:
        """Add the counts that `write` kept of another period."""
        content = json.loads(path.read_bytes())
        for name, (counts, infinite) in content["extremes"].items():
            self.extremes[name].merge(Extremes(Counter(dict(counts)), infinite), is_repeat=name in content["timeless"])
        self.outside_valid_range.update({tuple(key): count for key, count in content["outside_valid_range"]})
        self.points_outside_grid += content["points_outside_grid"]


def _as_stored(dtype: np.dtype[Any], low: float, high: float) -> tuple[float, float]:
    """Return limits that are no stricter, and in the values' own type, so that comparing converts nothing."""
    if dtype.kind != "f":
        return math.ceil(low), math.floor(high)
    return np.nextafter(dtype.type(low), np.inf), np.nextafter(dtype.type(high), -np.inf)
