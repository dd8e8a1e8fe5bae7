"""Edges between nodes that lie near each other, found with a k-d tree."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.mesh.edges import both_ways


def particle_edges(positions: NDArray[Any], radius: float, batch: NDArray[Any] | None = None) -> NDArray[np.int64]:
    """Return (2, edges) senders and receivers that join each particle to all within `radius`, itself included.

    `positions` is (particles, dimensions). With `batch`, the (particles,) number of each one's sample, only
    particles of one sample are joined.
    """
    codes = _pair_codes(positions, radius, batch)
    themselves = np.arange(len(positions))
    return np.concatenate([both_ways(_pairs_of(codes, len(positions))), [themselves, themselves]], axis=1)


def world_edges(
    positions: NDArray[Any], radius: float, mesh_edges: NDArray[np.int64], batch: NDArray[Any] | None = None
) -> NDArray[np.int64]:
    """Return (2, edges) senders and receivers that join nodes nearer than `radius`, but no neighbours on the mesh.

    `mesh_edges` is as `two_way_edges` gives it, so its first half lists each pair once, in order.
    """
    nodes = len(positions)
    codes = _pair_codes(positions, np.nextafter(radius, 0), batch)
    low, high = mesh_edges[:, : mesh_edges.shape[1] // 2]
    if len(mesh_codes := low * nodes + high):
        codes = codes[mesh_codes.take(mesh_codes.searchsorted(codes), mode="clip") != codes]
    return both_ways(_pairs_of(codes, nodes))


def _pair_codes(positions: NDArray[Any], radius: float, batch: NDArray[Any] | None) -> NDArray[np.int64]:
    """Return `low * nodes + high` for each pair of distinct nodes that are at most `radius` apart, in order."""
    # One more coordinate sets the samples of a batch further apart than the radius.
    points = positions if batch is None else np.column_stack([positions, 2.0 * radius * np.asarray(batch)])
    pairs = _tree_of(points).query_pairs(radius, output_type="ndarray")
    return np.sort(pairs[:, 0].astype(np.int64) * len(positions) + pairs[:, 1])


def _pairs_of(codes: NDArray[np.int64], nodes: int) -> NDArray[np.int64]:
    """Turn the numbers that `_pair_codes` gives back into (pairs, 2) node indices."""
    low = codes // max(nodes, 1)
    return np.stack([low, codes - low * nodes]).T


def nearest_edges(positions: NDArray[Any], count: int, batch: NDArray[Any] | None = None) -> NDArray[np.int64]:
    """Return (2, edges) senders and receivers that give each node an edge from each of its `count` nearest others."""
    if batch is not None:
        members = (np.flatnonzero(batch == sample) for sample in np.unique(batch))
        return np.concatenate([nodes[nearest_edges(positions[nodes], count)] for nodes in members], axis=1)
    tree, nodes = _tree_of(positions), np.arange(len(positions))
    count = max(0, min(count, len(nodes) - 1))
    nearest = np.empty((len(nodes), count + 1), np.int64)
    # In the tree's own order, each search finds its leaves in the processor's cache, and takes half the time.
    nearest[tree.indices] = tree.query(tree.data[tree.indices], np.arange(count + 1) + 1)[1]
    # A node is its own nearest, unless others lie at the very same place.
    for node in np.flatnonzero(nearest[:, 0] != nodes):
        nearest[node, 1:] = nearest[node, nearest[node] != node][:count]
    return np.stack([nearest[:, 1:].ravel(), nodes.repeat(count)])


def _tree_of(positions: NDArray[Any]) -> Any:
    from scipy.spatial import KDTree  # It takes 0.4 s to import, and most datasets need none.

    if not np.isfinite(positions).all():
        raise DataError("Some positions are NaN or infinite, so their neighbours cannot be found. Did a run diverge?")
    # The tree is used once, so the search is an eighth faster without balancing it.
    return KDTree(positions, balanced_tree=False, compact_nodes=False)
