"""What a run shows from frame to frame: whether it diverged or froze, and whether its steps are even."""

import os
import statistics
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import pairwise

from datakiln.mesh.format import MESH_POSITION
from datakiln.mesh.runs.finding import Run
from datakiln.mesh.runs.reading import RunFrame
from datakiln.mesh.stages.health import DIVERGED, DIVERGED_FACTOR, STEP_TOLERANCE, UNEVEN_STEPS, Vitals, peak_of

# A run has frozen if it ends with so many copies of one frame, or consists of nothing else.
FROZEN_COPIES = 2


class RunHistory:
    """Notes each frame of a run while it is decoded."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.files: list[str] = []
        """Each frame's file, relative to the run's folder."""
        self._times: list[float] = []
        self._file_numbers: list[float] = []
        self._peaks: dict[str, list[float]] = defaultdict(list)
        """The largest finite magnitude of each float field in each frame."""
        self._not_finite: str | None = None
        self._last_change: int | None = None
        """The last frame in which floats changed. None if the run has none besides its mesh."""

    @property
    def times(self) -> list[float] | None:
        """The time of each frame, if all have one."""
        return self._times if len(self._times) == len(self.files) else None

    def add(self, frame: RunFrame, changed: Collection[str]) -> None:
        """Note the next frame, in which the fields `changed` differ from the one before."""
        number, source = len(self.files), frame.source
        self.files.append(os.path.relpath(source.file, self._run.path))
        self._times += [] if source.time is None else [source.time]
        self._file_numbers += [] if source.number is None else [source.number]
        for name, values in frame.arrays.items():
            if values.dtype.kind != "f" or values.ndim < 2 or name in frame.measured:
                continue
            peak, is_finite = peak_of(values) if name in changed else (self._peaks[name][-1], True)
            self._peaks[name].append(peak)
            if not is_finite and not self._not_finite:
                self._not_finite = f"`{name}` is NaN or infinite in {self._place(number)}"
            if name in changed and (number or name != MESH_POSITION):
                self._last_change = number

    def vitals(self, digest: str) -> Vitals:
        """Sum up the frames so far. `digest` is a hash of their values."""
        symptoms = {
            DIVERGED: self._not_finite,
            UNEVEN_STEPS: self._uneven_step(),
            "grows steeply": self._growth(),
            "froze": self._freezing(),
        }
        return Vitals(
            self._run.name,
            digest,
            {name: max(peaks) for name, peaks in self._peaks.items()},
            {symptom: text for symptom, text in symptoms.items() if text},
            _usual_step(self.times or []),
        )

    def _place(self, frame: int) -> str:
        """Say where a frame is, as in "frame 3 (flow_3.vtu, time 0.3)"."""
        time = f", time {self._times[frame]:g}" if self.times else ""
        return f"frame {frame} ({self.files[frame]}{time})"

    def _growth(self) -> str | None:
        """Describe a field that ends far above its usual size. A stress that is nil until contact does so too."""
        for name, peaks in self._peaks.items():
            usual = statistics.median_low([peak for peak in peaks if peak] or [0])
            if peaks[-1] > DIVERGED_FACTOR * usual:
                start = next(frame for frame, peak in enumerate(peaks) if peak > DIVERGED_FACTOR * usual)
                return f"`{name}` reaches {peaks[start]:.3g} in {self._place(start)}, and is mostly near {usual:.3g}"
        return None

    def _freezing(self) -> str | None:
        if self._last_change is None:
            return None
        copies = len(self.files) - 1 - self._last_change
        if copies >= FROZEN_COPIES or (copies and not self._last_change):
            return f"nothing changes after {self._place(self._last_change)}, of {len(self.files):,} frames"
        return None

    def _uneven_step(self) -> str | None:
        """Describe the first step that is not the usual one, by the times or else by the files' numbers."""
        marks = self.times or self._file_numbers
        usual = _usual_step(marks) or 0
        for frame, (mark, later) in enumerate(pairwise(marks), 1):
            if later <= mark or abs(later - mark - usual) > STEP_TOLERANCE * usual:
                return f"{self._place(frame)} comes {later - mark:g} after the one before, and most {usual:g} after"
        return None


def _usual_step(times: Sequence[float]) -> float | None:
    steps = [later - time for time, later in pairwise(times)]
    return statistics.median_low(steps) if steps else None
