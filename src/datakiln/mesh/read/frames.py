"""One training sample for each step of each trajectory."""

import itertools
import operator
import os
from bisect import bisect_right
from dataclasses import dataclass
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np
import xxhash
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.mesh.edges import cell_type, edge_features, two_way_edges
from datakiln.mesh.format import CELLS, POSITION_FIELDS, first_of
from datakiln.mesh.read.trajectories import open_split

Sample = dict[str, Any]


@dataclass(frozen=True)
class _OpenTrajectory:
    static: dict[str, NDArray[Any]]
    changing: dict[str, Any]
    graph: dict[str, NDArray[Any]]
    """As much of it as is the same in every frame."""


class FrameDataset:
    """A sample is a dict of NumPy arrays.

    It holds each field at time t, each field that changes at t + 1 as `next_<field>`, and, for a mesh, `edge_index`
    and `edge_attr`. With `history`, t starts there, and `prev_<field>` holds that many frames before t, oldest first.
    """

    def __init__(self, folder: str | os.PathLike[str], split: str, *, history: int = 0) -> None:
        if operator.index(history) < 0:
            raise ValueError(f"`history` is a number of frames, and cannot be {history}.")
        self._file = open_split(Path(folder), split)
        self._place, self._history = (Path(folder).absolute(), split), history
        frames = [self._file.frames(index) for index in range(len(self._file))]
        self._starts = [0, *itertools.accumulate(max(0, count - 1 - history) for count in frames)]
        if not self._starts[-1]:
            raise DataError(
                f"A sample spans {history + 2} frames, and no trajectory of `{split}` has over {max(frames)}."
            )
        self._position = first_of(POSITION_FIELDS, self._file.kinds) if CELLS in self._file.kinds else None
        self._open: dict[int, _OpenTrajectory] = {}
        self._graphs: dict[bytes, dict[str, NDArray[Any]]] = {}

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: SupportsIndex) -> Sample:
        if not -len(self) <= (step := operator.index(index)) < len(self):
            raise IndexError(f"There is no sample {step:,}: the split has {len(self):,}, numbered from 0.")
        number = bisect_right(self._starts, step % len(self)) - 1
        first = step % len(self) - self._starts[number]
        trajectory = self._open.get(number) or self._open_trajectory(number)
        sample: Sample = {name: frame.copy() for name, frame in trajectory.static.items()}
        for name, field in trajectory.changing.items():
            frames = field[first : first + self._history + 2]
            sample[name], sample[f"next_{name}"] = frames[-2], frames[-1]
            if self._history:
                sample[f"prev_{name}"] = frames[:-2]
        if self._position:
            graph, positions = trajectory.graph, sample[self._position]
            edges = graph["edge_index"].astype(np.int64) if graph else _edges(sample[CELLS], positions)
            features = graph["edge_attr"].copy() if "edge_attr" in graph else edge_features(edges, positions)
            sample["edge_index"], sample["edge_attr"] = edges, features
        return sample

    def __getstate__(self) -> tuple[tuple[Path, str], int]:
        return self._place, self._history

    def __setstate__(self, state: tuple[tuple[Path, str], int]) -> None:
        FrameDataset.__init__(self, *state[0], history=state[1])

    def _open_trajectory(self, number: int) -> _OpenTrajectory:
        fields, kinds = dict(self._file[number]), self._file.kinds
        static = {name: field[0] for name, field in fields.items() if kinds[name] == "static"}
        changing = {name: field for name, field in fields.items() if name not in static}
        graph = {}
        if self._position and CELLS in static and kinds[self._position] != "ragged":
            graph = self._graph(static[CELLS], fields[self._position][0], moves=self._position not in static)
        return self._open.setdefault(number, _OpenTrajectory(static, changing, graph))

    def _graph(self, cells: NDArray[Any], positions: NDArray[Any], *, moves: bool) -> dict[str, NDArray[Any]]:
        """Trajectories on one mesh share it. Its indices are kept in 32 bits, since every worker keeps every graph."""
        key = xxhash.xxh3_128_digest(cells.tobytes()) + xxhash.xxh3_128_digest(positions.tobytes())
        if key not in self._graphs:
            edges = _edges(cells, positions)
            features = {} if moves else {"edge_attr": edge_features(edges, positions)}
            self._graphs[key] = {"edge_index": edges.astype(np.int32), **features}
        return self._graphs[key]


def _edges(cells: NDArray[Any], positions: NDArray[Any]) -> NDArray[np.int64]:
    if (kind := cell_type(cells, positions)) is None:
        raise DataError(
            f"Cells of shape {cells.shape} are not lines, triangles, quadrilaterals or tetrahedra.\n"
            "Read them with `Trajectories`, and build their edges yourself."
        )
    return two_way_edges(cells, kind, len(positions))
