"""Finds the trajectories that would spoil training, each by itself and beside the others.

A solver's runs and TFRecords are judged alike, from the `Vitals` that reading them leaves.
"""

import glob
import json
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import warn
from datakiln.core.findings import Findings
from datakiln.mesh.wording import first_few

# A trajectory has diverged if a field peaks so many times above the median of the others' peaks.
DIVERGED_FACTOR = 1e3
# So many times above or below that median is still worth a warning.
OTHER_SCALE_FACTOR = 30
# Time steps differ if they are further apart than this share, which allows for times written with few digits.
STEP_TOLERANCE = 0.02
# So many trajectories with one symptom are described. The rest are only named.
MOST_DESCRIBED = 10

DIVERGED = "diverged"
UNEVEN_STEPS = "has uneven time steps"
OTHER_STEP = "has a different time step"
DUPLICATE = "also lies in another split"
_ALLOWED_AS = {
    DIVERGED: "diverged_runs",
    UNEVEN_STEPS: "mixed_time_steps",
    OTHER_STEP: "mixed_time_steps",
    DUPLICATE: "duplicate_runs",
}
"""The symptoms that are refused. Any other leaves every number right, and is a warning."""


@dataclass(frozen=True)
class Vitals:
    """What is known of one trajectory's health. Its size does not grow with the number of frames."""

    name: str | int
    """A run's name, or a record's number in its split. This is what `exclude` takes."""
    digest: str
    """A hash of all its values."""
    peaks: dict[str, float]
    """The largest finite magnitude of each float field on its nodes or cells."""
    symptoms: dict[str, str]
    """What is wrong with it by itself, such as `DIVERGED`, each with a description."""
    time_step: float | None = None
    """Its usual step, in the solver's unit of time. None if it has no times, or only one."""


@dataclass(frozen=True, eq=False)
class _PlacedTrajectory:
    """A trajectory in its split."""

    split: str
    vitals: Vitals

    def __str__(self) -> str:
        name = self.vitals.name
        return f"run {name}" if isinstance(name, str) else f"trajectory {name} of `{self.split}`"


def peak_of(values: NDArray[Any]) -> tuple[float, bool]:
    """Return the largest finite magnitude among floats, and whether all of them are finite."""
    peak = float(np.maximum(values.max(initial=0), -values.min(initial=0)))
    return (peak, True) if np.isfinite(peak) else (peak_of(values[np.isfinite(values)])[0], False)


def check_health(splits: Mapping[str, Sequence[Vitals]], findings: Findings) -> None:
    """Add a finding for each symptom that spoils training, with all who have it, and warn of the other symptoms."""
    members = [_PlacedTrajectory(split, vitals) for split in splits for vitals in splits[split]]
    by_symptom: dict[str, dict[_PlacedTrajectory, str]] = defaultdict(dict)
    own = ((symptom, member, text) for member in members for symptom, text in member.vitals.symptoms.items())
    for symptom, member, text in (*own, *_odd_peaks(members), *_odd_steps(members), *_duplicates(members)):
        by_symptom[symptom].setdefault(member, text)
    diverged = by_symptom.get(DIVERGED, {})
    for symptom, texts in by_symptom.items():
        affected = [member for member in texts if symptom in _ALLOWED_AS or member not in diverged]
        lines = [f"{member} {symptom}: {texts[member]}." for member in affected[:MOST_DESCRIBED]]
        if rest := affected[MOST_DESCRIBED:]:
            lines.append(f"each of {len(rest):,} more {symptom}: {first_few(list(map(str, rest)), 100)}.")
        if symptom in _ALLOWED_AS:
            findings.add("\n".join([*lines, _remedy(symptom, affected)]), allow=_ALLOWED_AS[symptom])
        else:
            for line in lines:
                warn(line)


def _remedy(symptom: str, members: Sequence[_PlacedTrajectory]) -> str:
    runs = [glob.escape(name) for member in members if isinstance(name := member.vitals.name, str)]
    records = defaultdict(list)
    for member in members:
        records[member.split].append(member.vitals.name)
    advice = f"To leave them out, add them to `exclude: {json.dumps(runs or records, ensure_ascii=False)}`."
    return f"{advice} Or choose evenly spaced frames with `times`." if symptom == UNEVEN_STEPS else advice


def _odd_peaks(members: Sequence[_PlacedTrajectory]) -> Iterator[tuple[str, _PlacedTrajectory, str]]:
    """Yield those in which a field peaks far above or below its peak in the others."""
    for name in dict.fromkeys(name for member in members for name in member.vitals.peaks):
        peaks = {member: member.vitals.peaks[name] for member in members if name in member.vitals.peaks}
        # For any peak above the median, the others have the median of all but the highest.
        usual = statistics.median(sorted(peaks.values())[:-1] or [0])
        for member, peak in peaks.items() if usual else ():
            text = f"`{name}` peaks at {peak:.3g}, and in the others typically at {usual:.3g}"
            if peak >= DIVERGED_FACTOR * usual:
                yield DIVERGED, member, text
            elif len(peaks) > 2 and not usual / OTHER_SCALE_FACTOR <= peak <= usual * OTHER_SCALE_FACTOR:
                yield "has another scale than the rest", member, text


def _odd_steps(members: Sequence[_PlacedTrajectory]) -> Iterator[tuple[str, _PlacedTrajectory, str]]:
    """Yield those whose usual time step is not the median one."""
    steps = {member: member.vitals.time_step for member in members if member.vitals.time_step}
    usual = statistics.median_low(steps.values()) if steps else 0
    for member, step in steps.items():
        if abs(step - usual) > STEP_TOLERANCE * abs(usual):
            yield OTHER_STEP, member, f"it is {step:g}, and in other runs {usual:g}"


def _duplicates(members: Sequence[_PlacedTrajectory]) -> Iterator[tuple[str, _PlacedTrajectory, str]]:
    """Yield those whose values equal one's in an earlier split."""
    first_seen: dict[str, _PlacedTrajectory] = {}
    for member in members:
        if (twin := first_seen.setdefault(member.vitals.digest, member)).split != member.split:
            yield DUPLICATE, member, f"it is in `{member.split}`, and equals {twin}, which is in `{twin.split}`"
