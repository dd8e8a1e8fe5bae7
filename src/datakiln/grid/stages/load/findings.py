"""What a load notices about a source's values. It is kept beside the blocks, so that forty years make one warning."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from datakiln.core.errors import warn
from datakiln.core.wording import counted
from datakiln.grid.stages.sentinels import SentinelDetector


@dataclass
class LoadFindings:
    """Counts what was odd or left out in one period of one source."""

    source: str
    period: str
    values: dict[str, SentinelDetector] = field(default_factory=lambda: defaultdict(SentinelDetector))
    """By variable, or by channel for the results of an expression."""
    outside_valid_range: Counter[tuple[str, float, float]] = field(default_factory=Counter)
    """By a variable's name and its limits, how many values they removed."""
    points_outside_grid: int = 0

    def write(self, folder: Path) -> None:
        content = {
            "source": self.source,
            "period": self.period,
            "values": {name: (each.infinite, sorted(each.extremes.items())) for name, each in self.values.items()},
            "outside_valid_range": sorted((+self.outside_valid_range).items()),
            "points_outside_grid": self.points_outside_grid,
        }
        (folder / f"{self.period}.findings").write_text(json.dumps(content), encoding="ascii")

    @classmethod
    def read(cls, path: Path) -> Self:
        content = json.loads(path.read_bytes())
        content["values"] = {
            name: SentinelDetector(infinite, Counter(dict(extremes)))
            for name, (infinite, extremes) in content["values"].items()
        }
        content["outside_valid_range"] = Counter({tuple(key): count for key, count in content["outside_valid_range"]})
        return cls(**content)

    def add(self, other: "LoadFindings") -> None:
        for name, detector in other.values.items():
            self.values[name].merge(detector)
        self.outside_valid_range += other.outside_valid_range
        self.points_outside_grid += other.points_outside_grid

    def messages(self) -> list[str]:
        """Return a warning's text for each thing that was noticed."""
        messages = [message for name, each in self.values.items() for message in each.warnings(name)]
        ignore = "set `valid_range: false` on the source" + ("" if self.source else ", under `sources`")
        # Files that are packed each in their own way have limits of their own, so the widest are named.
        for name in dict.fromkeys(name for name, _, _ in +self.outside_valid_range):
            own = {limits: count for limits, count in self.outside_valid_range.items() if limits[0] == name}
            low, high = min(limits[1] for limits in own), max(limits[2] for limits in own)
            messages.append(
                f"`{name}` has {counted(sum(own.values()), 'value')} outside its valid range, {low:g} to {high:g}, "
                f"read as missing. If the range is wrong, {ignore}."
            )
        if self.points_outside_grid:
            messages.append(f"the grid leaves out {counted(self.points_outside_grid, 'point')} beyond its edges.")
        return messages


def warn_of_findings(findings: Iterable[LoadFindings]) -> None:
    """Add up the findings of each source, and warn of them with the years that they cover."""
    groups: dict[tuple[str, bool], list[LoadFindings]] = defaultdict(list)
    for each in findings:
        groups[each.source, each.period[0].isdecimal()].append(each)
    for (source, is_dated), group in groups.items():
        total = LoadFindings(source, "")
        for each in group:
            total.add(each)
        periods = sorted(each.period for each in group)
        place = [f"`{source}`"] if source else []
        if is_dated:
            place.append(" to ".join(dict.fromkeys([periods[0], periods[-1]])))
        for message in total.messages():
            warn(f"{', '.join(place)}: {message}" if place else message)
