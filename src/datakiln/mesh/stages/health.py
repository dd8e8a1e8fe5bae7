"""Signs that a run went wrong, in the run by itself and beside the others. Each is a warning; the run is kept."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from datakiln.mesh.format import MESH_POSITION
from datakiln.mesh.stages.decoded import RunSummary
from datakiln.mesh.wording import first_few

if TYPE_CHECKING:
    from datakiln.mesh.runs.reading import RunFrame

# A field has diverged if it ends this many times larger than it mostly is, or than it began.
DIVERGED_OVER_MEDIAN = 1e3
DIVERGED_OVER_START = 1e9
# A run has frozen if it ends with so many copies of one frame, or consists of nothing else.
FROZEN_COPIES = 2
# A field is on another scale if it is this many times larger or smaller than in the median run.
OTHER_SCALE = 30
# Time steps differ if they are further apart than this share, which allows for times written with few digits.
STEP_TOLERANCE = 0.02


@dataclass
class RunHistory:
    """What is noted of each frame while a run is decoded."""

    files: list[str] = field(default_factory=list)
    times: list[float | None] = field(default_factory=list)
    numbers: list[float | None] = field(default_factory=list)
    """The numbers in the files' names."""
    last_change: int | None = None
    """The last frame in which floats at the nodes changed. None if the run has no such field besides its mesh."""

    @property
    def known_times(self) -> list[float] | None:
        """The time of each frame, if all have one."""
        return None if None in self.times else [time for time in self.times if time is not None]

    def add(self, frame: "RunFrame", file: str, changed: Sequence[str]) -> None:
        """Note the next frame, which lies in `file`, and in which the fields `changed` differ from the one before."""
        moved = [name for name in changed if frame.arrays[name].dtype.kind == "f" and frame.arrays[name].ndim > 1]
        if moved and (self.files or moved != [MESH_POSITION]):
            self.last_change = len(self.files)
        self.files.append(file)
        self.times.append(frame.source.time)
        self.numbers.append(frame.source.number)

    def place(self, frame: int) -> str:
        """Say where a frame is, as in "frame 3 (flow_3.vtu, time 0.3)"."""
        time = "" if self.times[frame] is None else f", time {self.times[frame]:g}"
        return f"frame {frame} ({self.files[frame]}{time})"


def time_step(times: Sequence[float] | None) -> float | None:
    """Return the usual step between the times, if there are several."""
    steps = [later - time for time, later in pairwise(times or ())]
    return statistics.median_low(steps) if steps else None


def problems_of(history: RunHistory, peaks: Mapping[str, Sequence[float]]) -> dict[str, str]:
    """Describe what is wrong with one run, by kind. `peaks` is each float field's largest magnitude in each frame."""
    found = {
        "diverged": next(filter(None, (_divergence(history, name, each) for name, each in peaks.items())), None),
        "froze": _freezing(history),
        "has uneven time steps": _uneven_steps(history),
    }
    return {kind: text for kind, text in found.items() if text}


def problems_among(splits: Mapping[str, Sequence[RunSummary]]) -> Iterator[tuple[str, RunSummary, str]]:
    """Yield the kind, the run and the description of each problem, those of single runs included."""
    runs = list({run.name: run for members in splits.values() for run in members}.values())
    for run in runs:
        yield from ((kind, run, text) for kind, text in run.problems.items())
    yield from _other_scales([run for run in runs if "diverged" not in run.problems])
    yield from _other_time_steps(runs)
    yield from _repeats(splits)


def _divergence(history: RunHistory, name: str, peaks: Sequence[float]) -> str | None:
    """Describe where a field diverged, if it did. `peaks` is its largest magnitude in each frame."""
    sizes = np.array(peaks)
    if not (finite := np.isfinite(sizes)).all():
        return f"`{name}` is NaN or infinite in {history.place(int(finite.argmin()))}"
    if not len(nonzero := sizes[sizes > 0]):
        return None
    limit = min(DIVERGED_OVER_MEDIAN * statistics.median_low(nonzero), DIVERGED_OVER_START * max(nonzero[0], 1))
    if sizes[-1] <= limit:
        return None
    start = int((sizes > limit).argmax())
    return f"`{name}` reaches {sizes[start]:.3g} in {history.place(start)}, from {nonzero[0]:.3g} at first"


def _freezing(history: RunHistory) -> str | None:
    """Describe where a run stopped changing, if it did."""
    if history.last_change is None:
        return None
    copies = len(history.files) - 1 - history.last_change
    if copies >= FROZEN_COPIES or (copies and not history.last_change):
        return f"nothing changes after {history.place(history.last_change)}, of {len(history.files):,} frames"
    return None


def _uneven_steps(history: RunHistory) -> str | None:
    """Describe the first step that is not the run's usual one, by its times or else by its files' numbers."""
    marks = history.known_times or [number for number in history.numbers if number is not None]
    if (usual := time_step(marks)) is None:
        return None
    for frame, (mark, later) in enumerate(pairwise(marks), 1):
        if later <= mark or abs(later - mark - usual) > STEP_TOLERANCE * usual:
            return f"{history.place(frame)} comes {later - mark:g} after the one before, and most come {usual:g} after"
    return None


def _other_scales(runs: Sequence[RunSummary]) -> Iterator[tuple[str, RunSummary, str]]:
    """Yield the runs in which a field is far larger or smaller than in most. It takes three runs to tell which."""
    if len(runs) < 3:
        return
    for name in runs[0].fields:
        sizes = [(run, size) for run in runs if (size := run.fields[name].typical_size) is not None]
        usual = statistics.median(size for _, size in sizes) if sizes else 0
        for run, size in sizes:
            if usual and not usual / OTHER_SCALE <= size <= usual * OTHER_SCALE:
                text = f"from {run.first_file} on, `{name}` reaches about {size:.3g}, and in most runs {usual:.3g}"
                yield "has another scale than the rest", run, text


def _other_time_steps(runs: Sequence[RunSummary]) -> Iterator[tuple[str, RunSummary, str]]:
    """Yield the runs whose usual time step is not that of the median run."""
    steps = [(run, run.time_step) for run in runs if run.time_step]
    usual = statistics.median_low(step for _, step in steps) if steps else 0
    for run, step in steps:
        if abs(step - usual) > STEP_TOLERANCE * abs(usual):
            text = f"from {run.first_file} on, it is {step:g}, and in other runs {usual:g}"
            yield "has a different time step", run, text


def _repeats(splits: Mapping[str, Sequence[RunSummary]]) -> Iterator[tuple[str, RunSummary, str]]:
    """Yield the runs whose values equal those of a run in an earlier split."""
    first_seen: dict[str, tuple[str, RunSummary]] = {}
    for split, runs in splits.items():
        for run in runs:
            other_split, other = first_seen.setdefault(run.digest, (split, run))
            if other_split != split:
                text = f"it is in `{split}`, and from {run.first_file} on equals {other.name} in `{other_split}`"
                yield "also lies in another split", run, text


def warning_texts(splits: Mapping[str, Sequence[RunSummary]], most: int = 10) -> Iterator[str]:
    """Yield one warning for each problem of each run. Past `most` of one kind, the rest are named in one line."""
    by_kind: dict[str, dict[str, str]] = defaultdict(dict)
    for kind, run, text in problems_among(splits):
        by_kind[kind].setdefault(run.name, text)
    for kind, texts in by_kind.items():
        names = sorted(texts)
        yield from (f"run {name} {kind}: {texts[name]}." for name in names[:most])
        if rest := names[most:]:
            yield f"each of {len(rest):,} more runs {kind}: {first_few(rest, 100)}."
