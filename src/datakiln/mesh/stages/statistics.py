"""`stats.json`."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.progress import Progress
from datakiln.core.threads import ordered_map
from datakiln.mesh.edges import cell_type, edge_features, two_way_edges
from datakiln.mesh.format import CELLS, POSITION_FIELDS, TYPE_FIELDS, first_of
from datakiln.mesh.read.split_file import SplitFile, Trajectory
from datakiln.mesh.stages.moments import Moments

ORDERS = ("value", "delta", "delta2")
# A block in float64, with its differences, stays in the processor's cache.
BLOCK_VALUES = 1 << 16
LEAST_BLOCK_FRAMES = 8


@dataclass
class _Tally:
    fields: dict[tuple[str, str], list[Moments]] = field(default_factory=lambda: defaultdict(list))
    edges: list[Moments] = field(default_factory=list)
    node_types: Counter[int] = field(default_factory=Counter)
    sizes: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    cell_type: str | None = None

    def absorb(self, other: "_Tally") -> None:
        for key, parts in other.fields.items():
            self.fields[key].append(Moments.pooled(parts))
        self.edges += [Moments.pooled(other.edges)] if other.edges else []
        self.node_types += other.node_types
        for name, sizes in other.sizes.items():
            self.sizes[name] |= sizes
        self.cell_type = other.cell_type


def write_statistics(split: Path, out: Path, *, threads: int) -> None:
    file = SplitFile(split)
    total, progress = _Tally(), Progress("measuring", len(file), "trajectories")
    for tally in ordered_map(lambda index: _measure(file, index), range(len(file)), threads):
        total.absorb(tally)
        progress.advance(1)
    fields: dict[str, dict[str, Any]] = defaultdict(dict)
    for (name, order), parts in total.fields.items():
        fields[name][order] = Moments.pooled(parts).to_json()
    content = {
        "fields": fields,
        "edges": total.edges and Moments.pooled(total.edges).to_json(),
        "node_types": {str(kind): count for kind, count in sorted(total.node_types.items())},
        "cell_type": total.cell_type,
        "trajectories": len(file),
        "sizes": {name: {"min": min(sizes), "max": max(sizes)} for name, sizes in total.sizes.items()},
    }
    out.write_text(json.dumps({key: value for key, value in content.items() if value}, indent=2) + "\n", "ascii")


def _measure(file: SplitFile, index: int) -> _Tally:
    tally, trajectory, frames = _Tally(), file[index], file.frames(index)
    tally.sizes["frames"].add(frames)
    with np.errstate(all="ignore"):
        for name, values in trajectory.items():
            if values.dtype.kind == "f":
                # A last axis whose size is free runs over nodes, not over components.
                declared = file.declared_shapes[name]
                components = values.shape[-1] if len(declared) > 1 and declared[-1] != -1 else 1
                for order, moments in _MEASURES[file.kinds[name]](values, components):
                    tally.fields[name, order].append(moments)
        _measure_mesh(file, trajectory, frames, tally)
    return tally


def _static_moments(values: Any, components: int) -> Iterator[tuple[str, Moments]]:
    frame = _by_component(values[0], components)
    for lost, order in enumerate(ORDERS[: len(values)]):
        yield order, Moments.of(frame - frame if lost else frame).times(len(values) - lost)


def _dynamic_moments(values: Any, components: int) -> Iterator[tuple[str, Moments]]:
    nodes = math.prod(values.shape[1:]) // components
    step = max(LEAST_BLOCK_FRAMES, BLOCK_VALUES // max(nodes * components, 1))
    for start in range(0, len(values) if nodes else 0, step):
        # Two more frames give the differences that begin in this block.
        block = _by_component(values[start : start + step + 2], components)
        for order in ORDERS:
            if block.size:
                yield order, Moments.of(block[:, : step * nodes])
                block = block[:, nodes:] - block[:, :-nodes] if order != ORDERS[-1] else block


def _ragged_moments(values: Any, components: int) -> Iterator[tuple[str, Moments]]:
    """No differences: a row of one frame is not that row of the next."""
    for start in range(0, len(values), LEAST_BLOCK_FRAMES):
        if (rows := np.concatenate(values[start : start + LEAST_BLOCK_FRAMES])).size:
            yield "value", Moments.of(_by_component(rows, components))


_MEASURES = {"static": _static_moments, "dynamic": _dynamic_moments, "ragged": _ragged_moments}


def _by_component(values: NDArray[Any], components: int) -> NDArray[np.float64]:
    return np.ascontiguousarray(values.reshape(-1, components).T, np.float64)


def _measure_mesh(file: SplitFile, trajectory: Trajectory, frames: int, tally: _Tally) -> None:
    """A static mesh counts once for its trajectory, and one that changes counts once for each frame."""

    def states(*names: str) -> Iterator[list[NDArray[Any]]]:
        fields = [trajectory[name] for name in names]
        for time in range(frames if any(file.kinds[name] != "static" for name in names) else 1):
            yield [np.atleast_1d(each[time]) for each in fields]

    types, position = first_of(TYPE_FIELDS, trajectory), first_of(POSITION_FIELDS, trajectory)
    for [frame] in states(types) if types else ():
        kinds, counts = np.unique(frame, return_counts=True)
        tally.node_types.update(dict(zip(kinds.tolist(), counts.tolist(), strict=True)))
        tally.sizes["nodes"].add(len(frame))
    if position and not types:
        tally.sizes["nodes"].update(len(frame) for [frame] in states(position))
    for cells, positions in states(CELLS, position) if position and CELLS in trajectory else ():
        tally.sizes["cells"].add(len(cells))
        tally.cell_type = cell_type(cells, positions)
        if tally.cell_type:
            edges = two_way_edges(cells, tally.cell_type, len(positions))
            tally.sizes["edges"].add(edges.shape[1])
            tally.edges.append(Moments.of(edge_features(edges, positions.astype(np.float64)).T.copy()))
