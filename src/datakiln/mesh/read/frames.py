"""`FrameDataset`, which gives one training sample for each step of each trajectory."""

import itertools
import operator
import os
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, SupportsIndex

from numpy.typing import ArrayLike, NDArray

from datakiln.core.errors import DataError, warn
from datakiln.core.readers import PinnedFile, Reader
from datakiln.mesh.format import CELLS
from datakiln.mesh.read.graphs import EdgeArrays, GraphBuilder, resolve_radius
from datakiln.mesh.read.noise import TrainingNoise
from datakiln.mesh.read.split_file import SplitFile
from datakiln.mesh.read.trajectories import split_path

Sample = dict[str, Any]


@dataclass(frozen=True)
class _OpenTrajectory:
    """What is kept of a trajectory between samples."""

    static: dict[str, NDArray[Any]]
    """The one frame of each static field."""
    changing: dict[str, Any]
    """The other fields, still on disk."""
    lasting_edges: EdgeArrays


class FrameDataset(Reader):
    """A map-style dataset whose sample is a dict of NumPy arrays: each field at time t, its target, and the edges.

    Args:
        history: how many frames before t each changing field also has, oldest first, as `prev_<field>`.
        future: how many frames after t it has as `next_<field>`. Above 1, they are stacked on a leading axis.
        noise: for some fields, the standard deviation of the Gaussian noise that is added at time t.
        gamma: `next_<field>` gains `1 - gamma` times that noise.
        radius: nodes this near each other are joined too. True takes the distance from the metadata.
        seed: makes the noise follow from itself, the sample's index and `set_epoch`.
    """

    _unpickled = ("_file", "_graphs", "_trajectories")

    def __init__(
        self,
        folder: str | os.PathLike[str],
        split: str,
        *,
        history: int = 0,
        future: int = 1,
        noise: Mapping[str, ArrayLike] | None = None,
        gamma: float = 1.0,
        radius: float | bool | None = None,
        seed: int | None = None,
    ) -> None:
        for name, count in (("history", history), ("future", future)):
            if operator.index(count) < 0:
                raise ValueError(f"`{name}` is a number of frames, and cannot be {count}.")
        self._pinned = PinnedFile(split_path(Path(folder), split))
        self._history, self._future, self._radius, self._noise_stds = history, future, radius, noise or {}
        self._open()
        frames = [self._file.frames(index) for index in range(len(self._file))]
        self._starts = [0, *itertools.accumulate(max(0, count - history - future) for count in frames)]
        if not self._starts[-1]:
            hint = " For steady runs, set `future=0`." if max(frames) == 1 else ""
            raise DataError(
                f"A sample spans {history + 1 + future} frames, and no trajectory of `{split}` has over {max(frames)}."
                + hint
            )
        self._noise = TrainingNoise(noise, self._file[0], gamma=gamma, history=history, seed=seed) if noise else None
        if self._file.kinds.get(CELLS) == "ragged" and (history or future):
            warn(
                f"`{split}` is remeshed, so `next_*` and `prev_*` lie on the meshes of their own frames. "
                "Their rows are not the nodes of time t, and a difference between them is not a motion."
            )

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: SupportsIndex) -> Sample:
        number, time = self.locate(index)
        trajectory = self._trajectories.get(number) or self._open_trajectory(number)
        history, future = self._history, self._future
        sample: Sample = {name: frame.copy() for name, frame in trajectory.static.items()}
        for name, field in trajectory.changing.items():
            frames = field[time - history : time + 1 + future]
            sample[name] = frames[history]
            if future:
                sample[f"next_{name}"] = frames[-1] if future == 1 else frames[history + 1 :]
            if history:
                sample[f"prev_{name}"] = frames[:history]
        if self._noise:
            self._noise.add_to(sample, operator.index(index) % len(self))
        return sample | self._graphs.edges(sample, trajectory.lasting_edges)

    def locate(self, index: SupportsIndex) -> tuple[int, int]:
        """Return the number of a sample's trajectory, and that of its frame t."""
        if not -len(self) <= (step := operator.index(index)) < len(self):
            raise IndexError(f"There is no sample {step:,}: the split has {len(self):,}, numbered from 0.")
        step %= len(self)
        number = bisect_right(self._starts, step) - 1
        return number, step - self._starts[number] + self._history

    def with_edges(self, sample: Mapping[str, Any]) -> Sample:
        """Return a sample, or a batch from `collate`, with the edges that its present cells and positions give."""
        return {**sample, **self._graphs.edges(sample, {}, sample.get("batch"))}

    def set_epoch(self, epoch: int) -> None:
        """With `seed`, draw other noise from here on. Call it before each pass over the DataLoader."""
        if operator.index(epoch) < 0:
            raise ValueError(f"An epoch cannot be negative, as {epoch} is.")
        if self._noise:
            self._noise.set_epoch(operator.index(epoch))

    def _open(self) -> None:
        self._file = self._pinned.open(SplitFile)
        self._graphs = GraphBuilder(self._file, resolve_radius(self._radius, self._file))
        self._trajectories: dict[int, _OpenTrajectory] = {}

    def _open_trajectory(self, number: int) -> _OpenTrajectory:
        fields, kinds = dict(self._file[number]), self._file.kinds
        static = {name: field[0] for name, field in fields.items() if kinds[name] == "static"}
        changing = {name: field for name, field in fields.items() if name not in static}
        edges = self._graphs.lasting_edges(fields, noisy=self._noise_stds)
        return self._trajectories.setdefault(number, _OpenTrajectory(static, changing, edges))
