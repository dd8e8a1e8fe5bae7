"""`stats.json`: the means and spreads that a model's inputs and targets are scaled by, and the sizes of the meshes."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.moments import ComponentMoments
from datakiln.core.progress import Progress
from datakiln.core.threads import ordered_map
from datakiln.mesh.cell_types import cell_type_name
from datakiln.mesh.edges import infer_cell_type, mesh_pairs
from datakiln.mesh.format import CELL_TYPES, CELLS, EDGES, POSITION_FIELDS, TYPE_FIELDS, first_of
from datakiln.mesh.read.split_file import SplitFile, Trajectory

ORDERS = ("value", "delta", "delta2")
# A block in float64, with its differences, stays in the processor's cache. Whole fields take 15 times as long.
BLOCK_VALUES = 1 << 16
LEAST_BLOCK_FRAMES = 8


@dataclass
class _Measurements:
    """What was measured of one trajectory, or of several."""

    fields: dict[tuple[str, str], list[ComponentMoments]] = field(default_factory=lambda: defaultdict(list))
    """By a field's name and one of `ORDERS`."""
    edges: list[ComponentMoments] = field(default_factory=list)
    node_types: Counter[int] = field(default_factory=Counter)
    sizes: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    cell_types: set[str] = field(default_factory=set)

    def absorb(self, other: "_Measurements") -> None:
        """Add the measurements of one more trajectory."""
        for key, parts in other.fields.items():
            self.fields[key].append(ComponentMoments.pooled(parts))
        if other.edges:
            self.edges.append(ComponentMoments.pooled(other.edges))
        self.node_types += other.node_types
        for name, sizes in other.sizes.items():
            self.sizes[name] |= sizes
        self.cell_types |= other.cell_types


def write_statistics(split: Path, out: Path, *, threads: int) -> None:
    """Measure every trajectory of a split's HDF5 file, and write the result as JSON to `out`."""
    file = SplitFile(split)
    total, progress = _Measurements(), Progress("measuring", len(file), "trajectories")
    for found in ordered_map(lambda index: _measure(file, index), range(len(file)), threads):
        total.absorb(found)
        progress.advance(1)
    fields: dict[str, dict[str, Any]] = defaultdict(dict)
    for (name, order), parts in total.fields.items():
        fields[name][order] = ComponentMoments.pooled(parts).to_json()
    content = {
        "fields": fields,
        "edges": total.edges and ComponentMoments.pooled(total.edges).to_json(),
        "node_types": {str(kind): count for kind, count in sorted(total.node_types.items())},
        "cell_type": "mixed" if len(total.cell_types) > 1 else min(total.cell_types, default=None),
        "trajectories": len(file),
        "sizes": {name: {"min": min(sizes), "max": max(sizes)} for name, sizes in total.sizes.items()},
    }
    out.write_text(json.dumps({key: value for key, value in content.items() if value}, indent=2) + "\n", "ascii")


def _measure(file: SplitFile, index: int) -> _Measurements:
    """Measure the float fields and the mesh of the split's trajectory number `index`."""
    found, trajectory, frames = _Measurements(), file[index], file.frames(index)
    found.sizes["frames"].add(frames)
    with np.errstate(all="ignore"):
        for name, values in trajectory.items():
            if values.dtype.kind == "f":
                # A last axis whose size is free runs over nodes, not over components.
                declared = file.declared_shapes[name]
                components = values.shape[-1] if len(declared) > 1 and declared[-1] != -1 else 1
                # A parameter counts once for each run, however long that is.
                for order, moments in _MEASURES[file.kinds[name]](
                    values[:1] if name in file.parameters else values, components
                ):
                    found.fields[name, order].append(moments)
        _measure_mesh(file, trajectory, frames, found)
    return found


def _static_moments(values: Any, components: int) -> Iterator[tuple[str, ComponentMoments]]:
    """Yield each of `ORDERS` with its moments, for a field whose frames are all equal. Only one is read."""
    rows = values[0].reshape(-1, components)
    blocks = np.array_split(rows, len(rows) // BLOCK_VALUES + 1)
    moments = ComponentMoments.pooled([ComponentMoments.of(_by_component(block, components)) for block in blocks])
    yield "value", moments.times(len(values))
    no_change = ComponentMoments(moments.count, np.zeros(components), np.zeros(components))
    for differences, order in enumerate(ORDERS[1 : len(values)], 1):
        yield order, no_change.times(len(values) - differences)


def _dynamic_moments(values: Any, components: int) -> Iterator[tuple[str, ComponentMoments]]:
    """Measure blocks of frames, each as (components, frames x nodes), so that one frame later is `nodes` further."""
    nodes = math.prod(values.shape[1:]) // components
    step = max(LEAST_BLOCK_FRAMES, BLOCK_VALUES // max(nodes * components, 1))
    for start in range(0, len(values) if nodes else 0, step):
        # Two more frames give the differences that begin in this block.
        block = _by_component(values[start : start + step + 2], components)
        for order in ORDERS:
            if order != "value":
                block = block[:, nodes:] - block[:, :-nodes]
            if block.size:
                yield order, ComponentMoments.of(block[:, : step * nodes])


def _ragged_moments(values: Any, components: int) -> Iterator[tuple[str, ComponentMoments]]:
    """Measure the values alone, as a row of one frame is not that row of the next."""
    for start in range(0, len(values), LEAST_BLOCK_FRAMES):
        if (rows := np.concatenate(values[start : start + LEAST_BLOCK_FRAMES])).size:
            yield "value", ComponentMoments.of(_by_component(rows, components))


_MEASURES = {"static": _static_moments, "dynamic": _dynamic_moments, "ragged": _ragged_moments}


def _by_component(values: NDArray[Any], components: int) -> NDArray[np.float64]:
    """Turn (..., components) values into (components, samples)."""
    return np.ascontiguousarray(values.reshape(-1, components).T, np.float64)


def _edge_moments(pairs: NDArray[Any], positions: NDArray[Any]) -> Iterator[ComponentMoments]:
    """Measure the features of (edges, 2) ends, in both directions. The way back has the opposite offset."""
    for start in range(0, len(pairs), BLOCK_VALUES):
        ends = pairs[start : start + BLOCK_VALUES]
        offsets = np.subtract(*(positions.take(end, axis=0).T for end in ends.T), dtype=np.float64, order="C")
        onward = ComponentMoments.of(np.concatenate([offsets, np.sqrt(np.einsum("ij,ij->j", offsets, offsets))[None]]))
        yield from (onward, replace(onward, mean=np.append(-onward.mean[:-1], onward.mean[-1])))


def _measure_mesh(file: SplitFile, trajectory: Trajectory, frames: int, found: _Measurements) -> None:
    """Count node types and measure edges: once for a static mesh, and in each frame for one that changes."""

    def states(*names: str) -> Iterator[list[NDArray[Any]]]:
        """Yield the named fields' arrays for each frame, or only for the first if all of them are static."""
        fields = [trajectory[name] for name in names]
        for time in range(frames if any(file.kinds[name] != "static" for name in names) else 1):
            yield [np.atleast_1d(values[time]) for values in fields]

    types, position = first_of(TYPE_FIELDS, trajectory), first_of(POSITION_FIELDS, trajectory)
    for [frame] in states(types) if types else ():
        kinds, counts = np.unique(frame, return_counts=True)
        found.node_types.update(dict(zip(kinds.tolist(), counts.tolist(), strict=True)))
        found.sizes["nodes"].add(len(frame))
    if position and not types:
        found.sizes["nodes"].update(len(frame) for [frame] in states(position))
    if not position or CELLS not in trajectory:
        return
    cells = trajectory[CELLS]
    found.sizes["cells"].update([cells.shape[1]] if cells.shape[1] else (len(cells[time]) for time in range(frames)))
    for joins, positions in states(file.graph_field, position):
        if cell_type := file.graph_cell_type or infer_cell_type(joins, positions):
            pairs = joins if file.graph_field == EDGES else mesh_pairs(joins, cell_type, len(positions))
            found.cell_types.add(cell_type)
            found.sizes["edges"].add(2 * len(pairs))
            found.edges += _edge_moments(pairs, positions)
    if file.graph_field == EDGES:
        numbers = {number for [frame] in states(CELL_TYPES) for number in np.unique(frame).tolist()}
        found.cell_types = set(map(cell_type_name, numbers))
