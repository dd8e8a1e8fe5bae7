"""`FrameDataset`, which gives one training sample for each step of each trajectory."""

import itertools
import operator
import os
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, NDArray

from datakiln.core.errors import DataError
from datakiln.core.manifest import split_file
from datakiln.core.readers import PinnedFile, Reader
from datakiln.mesh.format import CELL_TYPES, CELLS, CORNER_POSITION, EDGES, POSITION_FIELDS, first_of
from datakiln.mesh.read.graphs import EdgeArrays, GraphBuilder, resolve_radius
from datakiln.mesh.read.noise import SharedEpoch, TrainingNoise
from datakiln.mesh.read.split_file import SplitFile, Trajectory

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
        seed: makes the noise and the points follow from itself, the sample's index and `set_epoch`.
        points: draws so many nodes anew for each sample, and lists them as `point_index`. It then has no cells.
        neighbours: gives each node an edge from so many nearest ones, in place of the mesh's edges.
        edges: False leaves out all edges.
        remeshed: allows `next_*` and `prev_*` that lie on other meshes than time t.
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
        points: int | None = None,
        neighbours: int | None = None,
        edges: bool = True,
        remeshed: bool = False,
    ) -> None:
        for name, count in (("history", history), ("future", future)):
            if operator.index(count) < 0:
                raise ValueError(f"`{name}` is a number of frames, and cannot be {count}.")
        for name, number, least in (("seed", seed, 0), ("points", points, 1), ("neighbours", neighbours, 1)):
            if number is not None and operator.index(number) < least:
                raise ValueError(f"`{name}` cannot be {'negative' if number < 0 else 'zero'}, as {number} is.")
        if (neighbours and radius) or ((neighbours or radius) and not edges):
            raise ValueError("Choose one of `neighbours`, `radius` and `edges=False`.")
        self._points, self._neighbours, self._has_edges = points, neighbours, edges
        self._seed, self._epoch = seed, None if seed is None else SharedEpoch()
        self._pinned = PinnedFile(split_file(Path(folder), split, "mesh"))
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
        if self._file.is_remeshed and (history or future) and (points or not remeshed):
            raise DataError(
                f"`{split}` is remeshed, so `next_*` and `prev_*` lie on the meshes of their "
                "own frames. Their rows are "
                "not the nodes of time t, and a difference between them is not a motion.\n"
                f"Set `future=0` and `history=0`{'' if points else ', or say that you mean it with `remeshed=True`'}."
            )
        if points and not first_of(POSITION_FIELDS, self._file.kinds):
            raise DataError(f"`points` needs positions, and the dataset has none of {', '.join(POSITION_FIELDS)}.")
        self._noise = TrainingNoise(noise, self._file, gamma=gamma, history=history) if noise else None

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: SupportsIndex) -> Sample:
        number, time = self.locate(index)
        history, future = self._history, self._future
        window = range(time - history, time + 1 + future)
        random = self._generator(operator.index(index) % len(self)) if self._points or self._noise else None
        if self._points and random:
            sample, changing = _drawn_points(self._file[number], window, self._points, random)
            lasting_edges = {}
        else:
            trajectory = self._trajectories.get(number) or self._open_trajectory(number)
            sample, lasting_edges = (
                {name: frame.copy() for name, frame in trajectory.static.items()},
                trajectory.lasting_edges,
            )
            changing = {name: field[window.start : window.stop] for name, field in trajectory.changing.items()}
        for name, frames in changing.items():
            sample[name] = frames[history]
            if future:
                sample[f"next_{name}"] = frames[-1] if future == 1 else frames[history + 1 :]
            if history:
                sample[f"prev_{name}"] = frames[:history]
        if self._noise and random:
            self._noise.add_to(sample, random)
        return sample | self._graphs.edges(sample, lasting_edges)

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
        """With `seed`, draw other noise and points from here on. Call it before each pass over the DataLoader."""
        if operator.index(epoch) < 0:
            raise ValueError(f"An epoch cannot be negative, as {epoch} is.")
        if self._epoch:
            self._epoch.shared.value = operator.index(epoch)

    def _generator(self, index: int) -> np.random.Generator:
        """Without a seed, each sample draws from the system, as workers would repeat an inherited generator."""
        return np.random.default_rng([self._seed or 0, self._epoch.shared.value, index] if self._epoch else None)

    def _open(self) -> None:
        self._file = self._pinned.open(SplitFile)
        radius, has_cells = resolve_radius(self._radius, self._file), self._has_edges and not self._points
        self._graphs = GraphBuilder(self._file, radius, self._neighbours, has_cells=has_cells)
        self._trajectories: dict[int, _OpenTrajectory] = {}

    def _open_trajectory(self, number: int) -> _OpenTrajectory:
        fields, kinds = dict(self._file[number]), self._file.kinds
        if not self._has_edges and self._file.graph_field == EDGES:
            del fields[EDGES]
        static = {name: field[0] for name, field in fields.items() if kinds[name] == "static"}
        changing = {name: field for name, field in fields.items() if name not in static}
        edges = self._graphs.lasting_edges(fields, noisy=self._noise_stds)
        return self._trajectories.setdefault(number, _OpenTrajectory(static, changing, edges))


def _drawn_points(
    trajectory: Trajectory, window: range, count: int, random: np.random.Generator
) -> tuple[Sample, Sample]:
    """Draw nodes, and return each static field at those, and each other field's frames.

    What describes cells is left out.
    """
    file, fields = trajectory.file, dict(trajectory)

    def shape_of(name: str) -> tuple[int, ...]:
        return tuple(fields[name][window[0]].shape if file.kinds[name] == "ragged" else fields[name].shape[1:])

    nodes = shape_of(str(first_of(POSITION_FIELDS, fields)))[0]
    rows = np.sort(random.choice(nodes, min(count, nodes), replace=False, shuffle=False))
    static, changing = {"point_index": rows}, {}
    for name in (name for name in fields if name not in (CELLS, CELL_TYPES, EDGES, CORNER_POSITION)):
        if shape_of(name)[:1] == (nodes,) and name not in file.parameters:
            frames = trajectory.rows_of(name, window, rows)
        elif len(shape_of(name)) < 2:
            frames = fields[name][window.start : window.stop]
        else:
            continue
        if file.kinds[name] == "static":
            static[name] = frames[0]
        else:
            changing[name] = frames
    return static, changing
