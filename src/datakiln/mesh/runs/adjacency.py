"""Which cells share a facet: a face between volumes, an edge between faces, or an end between lines.

A facet is known by the sum of its nodes' 64-bit hashes, which does not depend on where its ring of corners starts.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.mesh.edges import unique_pairs
from datakiln.mesh.runs.seams import scrambled
from datakiln.mesh.solvers.mesh_cells import MeshCells


def node_hashes(nodes: int) -> NDArray[np.uint64]:
    """Return a hash for each of so many nodes."""
    return scrambled(np.arange(nodes, dtype=np.uint64))


def ring_hashes(rings: NDArray[Any], hashes: NDArray[np.uint64]) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]:
    """Hash (corners, facets) rings of nodes, and say which have not collapsed, as those on a wedge's axis have."""
    values = hashes.take(rings)
    if len(rings) == 1:
        return values[0], np.ones(rings.shape[1], bool)
    is_new = rings != np.roll(rings, 1, axis=0)
    if is_new.all():
        return values.sum(axis=0), is_new[0]
    return (values * is_new).sum(axis=0), is_new.sum(axis=0) >= min(len(rings), 3)


def facet_hashes(
    cells: MeshCells, chosen: NDArray[np.intp], hashes: NDArray[np.uint64]
) -> tuple[NDArray[np.uint64], NDArray[np.int32]]:
    """Return the hash and the cell of each facet of the `chosen` cells, given the (nodes,) `hashes`."""
    sums, owners = [np.empty(0, np.uint64)], [np.empty(0, np.intp)]
    for facet_cells, rings in cells.facets(chosen):
        facet_sums, is_whole = ring_hashes(rings, hashes)
        kept = slice(None) if is_whole.all() else is_whole
        sums.append(facet_sums[kept])
        owners.append(facet_cells[kept])
    return np.concatenate(sums), np.concatenate(owners, dtype=np.int32)


def equal_pairs(hashes: NDArray[np.uint64]) -> NDArray[np.intp]:
    """Return the (pairs, 2) places of every two hashes that are equal."""
    order = _sorting_order(hashes)
    ordered = hashes[order]
    pairs, first, apart = [], np.flatnonzero(ordered[1:] == ordered[:-1]), 1
    while True:
        pairs.append(np.column_stack([order[first], order[first + apart]]))
        apart += 1
        first = first[: np.searchsorted(first, len(order) - apart)]
        if not len(first := first[ordered[first] == ordered[first + apart]]):
            return np.concatenate(pairs)


def cells_that_share_a_facet(cells: MeshCells, nodes: int) -> NDArray[np.int32]:
    """Return the (pairs, 2) numbers of neighbouring cells in order, each pair once."""
    return unique_pairs(_neighbours(cells, node_hashes(nodes)), len(cells))


def _neighbours(cells: MeshCells, hashes: NDArray[np.uint64]) -> Iterator[NDArray[np.int32]]:
    # A face has at most two volumes, so one that is matched within a batch is done with. An edge may have more faces.
    open_sums, open_owners = [], []
    for batch in cells.batches():
        sums, owners = facet_hashes(cells, batch, hashes)
        is_open = np.ones(len(sums), bool)
        if cells.dimension == 3:
            pairs = equal_pairs(sums)
            is_open[pairs] = False
            yield owners[pairs]
        open_sums.append(sums[is_open])
        open_owners.append(owners[is_open])
    sums, owners = np.concatenate(open_sums), np.concatenate(open_owners)
    del open_sums, open_owners
    yield owners[equal_pairs(sums)]


def _sorting_order(hashes: NDArray[np.uint64]) -> NDArray[np.intp]:
    """Do as `np.argsort`, in a third of the time: sort the hashes with their places in their lowest bits."""
    low_bits = np.uint64((1 << len(hashes).bit_length()) - 1)
    keys = hashes & ~low_bits
    keys |= np.arange(len(hashes), dtype=np.uint64)
    keys.sort()
    keys &= low_bits
    order = keys.view(np.intp)
    ordered = hashes[order]
    # Hashes that differ only in those bits are rare, and a stable sort passes quickly over what is in order.
    return order[np.argsort(ordered, kind="stable")] if (ordered[1:] < ordered[:-1]).any() else order
