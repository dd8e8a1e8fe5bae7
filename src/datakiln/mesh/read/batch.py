"""Joins samples into one graph, which is how meshes of different sizes make a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.mesh.format import CELL_TYPES, CELLS, CORNER_POSITION, EDGES, POSITION_FIELDS, TYPE_FIELDS, first_of

EDGE_INDICES = ("edge_index", "world_edge_index")
TIME_PREFIXES = ("next_", "prev_")


def collate(samples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Make one graph of several samples, as NumPy arrays. It serves as a DataLoader's `collate_fn`.

    The rows of nodes, cells and edges are joined, and the indices in cells and edges are shifted to match. `batch`
    is the (nodes,) number of each node's sample. A number or a vector of a whole sample gains an axis of samples.
    """
    if not samples:
        raise ValueError("`collate` needs at least one sample.")
    on_nodes = _node_field(samples[0])
    counts = [len(sample[on_nodes]) for sample in samples]
    batch = {key: _collate_key(samples, key, on_nodes, counts) for key in samples[0]}
    return batch | {"batch": np.repeat(np.arange(len(samples)), counts)}


def _node_field(sample: Mapping[str, Any]) -> str:
    """Name a field that has one row for each node."""
    tables = (key for key, value in sample.items() if np.ndim(value) == 2 and key not in (CELLS, *EDGE_INDICES))
    if name := first_of((*POSITION_FIELDS, *TYPE_FIELDS), sample) or next(tables, None):
        return name
    raise ValueError("`collate` finds no field of shape (nodes, components) in the samples.")


def _collate_key(samples: Sequence[Mapping[str, Any]], key: str, on_nodes: str, counts: list[int]) -> Any:
    """Join one key of all samples. `on_nodes` names a field with a row for each node, and `counts` are its rows."""
    values, first = [sample[key] for sample in samples], samples[0]
    if key in EDGE_INDICES:
        return _join_indices(values, counts, axis=1, padded=False)
    prefix = next((start for start in TIME_PREFIXES if key.startswith(start) and key.removeprefix(start) in first), "")
    field = key.removeprefix(prefix)
    holds_indices = field == CELLS or (field == EDGES and CELL_TYPES in first)
    if field == CELLS and CORNER_POSITION in first:  # With `location: cells`, the rows are not what cells refer to.
        on_nodes, counts = CORNER_POSITION, [len(sample[CORNER_POSITION]) for sample in samples]
    # On a remeshed trajectory another frame has other nodes, which its own cells count from.
    nodes = [sample.get(prefix + on_nodes, sample[on_nodes]) for sample in samples]
    if prefix and isinstance(first[key], list):
        steps = [[value[step] for value in values] for step in range(len(first[key]))]
        if not holds_indices:
            return [np.concatenate(frames) for frames in steps]
        return [_join_indices(frames, _counts_at(nodes, counts, step)) for step, frames in enumerate(steps)]
    axis = np.ndim(first[key]) - np.ndim(first[field])  # 1 where several frames are stacked, and otherwise 0
    if holds_indices:
        return _join_indices(values, counts if axis else [len(rows) for rows in nodes], axis)
    if field != CELL_TYPES and _describes_whole_sample(samples, field, counts):
        return np.stack(values, axis)
    return np.concatenate(values, axis)


def _counts_at(nodes: Sequence[Any], counts: list[int], step: int) -> list[int]:
    """Count each sample's nodes in one of several frames. Only a ragged field, which is a list, changes that."""
    return [len(frames[step]) for frames in nodes] if isinstance(nodes[0], list) else counts


def _describes_whole_sample(samples: Sequence[Mapping[str, Any]], field: str, counts: list[int]) -> bool:
    """Say whether a field is a number or a vector, such as the wind, and has no entry for each node or cell."""
    shapes = [np.shape(sample[field]) for sample in samples]
    if len(shapes[0]) != 1:
        return not shapes[0]
    lengths = [shape[0] for shape in shapes]
    cells = [len(sample.get(CELLS, ())) for sample in samples]
    return lengths not in (counts, cells) and len(set(lengths)) == 1


def _join_indices(arrays: Sequence[Any], counts: Sequence[int], axis: int = 0, padded: bool = True) -> NDArray[Any]:
    """Join arrays of node indices, each shifted by the nodes before it. If they may be `padded`, -1 stays -1."""
    joined = np.concatenate(arrays, axis, dtype=np.result_type(np.asarray(arrays[0]).dtype, np.int32))
    ends = np.cumsum([np.shape(array)[axis] for array in arrays])
    starts = np.cumsum([0, *counts[:-1]]).tolist()
    for part, start in zip(np.split(joined, ends[:-1], axis), starts, strict=True):
        if padded and part.min(initial=0) < 0:
            part[part >= 0] += start
        else:
            part += start
    return joined
