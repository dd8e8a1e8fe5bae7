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
    from scipy.spatial import KDTree  # It takes 0.4 s to import, and most datasets have no radius.

    if not np.isfinite(positions).all():
        raise DataError("Some positions are NaN or infinite, so their neighbours cannot be found. Did a run diverge?")
    # One more coordinate sets the samples of a batch further apart than the radius.
    points = positions if batch is None else np.column_stack([positions, 2.0 * radius * np.asarray(batch)])
    # The tree is used once, so the search is an eighth faster without balancing it.
    pairs = KDTree(points, balanced_tree=False, compact_nodes=False).query_pairs(radius, output_type="ndarray")
    return np.sort(pairs[:, 0].astype(np.int64) * len(positions) + pairs[:, 1])


def _pairs_of(codes: NDArray[np.int64], nodes: int) -> NDArray[np.int64]:
    """Turn the numbers that `_pair_codes` gives back into (pairs, 2) node indices."""
    low = codes // max(nodes, 1)
    return np.stack([low, codes - low * nodes]).T
