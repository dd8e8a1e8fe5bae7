"""Works out a sample's edge arrays: the mesh's edges, the edges within a radius, and the features of both."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.mesh.edges import edge_features, infer_cell_type, two_way_edges
from datakiln.mesh.format import POSITION_FIELDS, WORLD_POSITION, first_of
from datakiln.mesh.read.neighbours import nearest_edges, particle_edges, world_edges
from datakiln.mesh.read.split_file import SplitFile

EdgeArrays = dict[str, NDArray[Any]]

RADIUS_KEYS = ("collision_radius", "default_connectivity_radius")


def resolve_radius(radius: float | bool | None, file: SplitFile) -> float | None:
    """Turn `FrameDataset`'s argument into a distance. True stands for the one in the dataset's metadata."""
    if radius is None or radius is False:
        return None
    if not first_of(POSITION_FIELDS, file.kinds):
        raise DataError(f"`radius` needs positions, and the dataset has none of {', '.join(POSITION_FIELDS)}.")
    if radius is True:
        stated = [file.metadata[key] for key in RADIUS_KEYS if file.metadata.get(key)]
        if not stated:
            raise DataError(f"The metadata has neither {' nor '.join(RADIUS_KEYS)}. Give `radius` as a number.")
        radius = stated[0]
    if not 0 < float(radius) < math.inf:
        raise ValueError(f"`radius` is a distance above 0, and cannot be {radius}.")
    return float(radius)


class GraphBuilder:
    """Works out the edges of one split's samples, from their cells and, given a radius, from their positions."""

    def __init__(self, file: SplitFile, radius: float | None, neighbours: int | None, *, has_cells: bool) -> None:
        """`neighbours` take the place of the mesh's edges. Without `has_cells`, samples are clouds of points."""
        if neighbours and not first_of(POSITION_FIELDS, file.kinds):
            raise DataError(f"`neighbours` needs positions, and the dataset has none of {', '.join(POSITION_FIELDS)}.")
        self._cells = file.graph_field if file.graph_field in file.kinds and has_cells and not neighbours else None
        self._cell_type, self._radius, self._neighbours = file.graph_cell_type, radius, neighbours
        self._position = first_of(POSITION_FIELDS, file.kinds)
        self._world_position = first_of((WORLD_POSITION, *POSITION_FIELDS), file.kinds)
        self._kinds = file.kinds
        self._by_mesh: dict[bytes, EdgeArrays] = {}

    def lasting_edges(self, fields: Mapping[str, Any], *, noisy: Mapping[str, Any]) -> EdgeArrays:
        """Return the edge arrays that do not change between a trajectory's frames; none if it is remeshed.

        Trajectories on one mesh share them. Indices are kept in 32 bits, since every worker keeps every mesh's.
        """
        if not self._cells or not self._position:
            return {}
        if self._kinds[self._cells] != "static" or self._kinds[self._position] == "ragged":
            return {}
        cells, positions = fields[self._cells][0], fields[self._position][0]
        key = xxhash.xxh3_128_digest(cells.tobytes()) + xxhash.xxh3_128_digest(positions.tobytes())
        if key not in self._by_mesh:
            edges = self._mesh_edges(cells, positions)
            at_rest = self._kinds[self._position] == "static" and self._position not in noisy
            features = {"edge_attr": edge_features(edges, positions)} if at_rest else {}
            self._by_mesh[key] = {"edge_index": edges.astype(np.int32), **features}
        return self._by_mesh[key]

    def edges(self, sample: Mapping[str, Any], lasting: EdgeArrays, batch: NDArray[Any] | None = None) -> EdgeArrays:
        """Return a sample's edge arrays. Those in `lasting` are copied, and the others are worked out.

        If the sample was made by `collate`, `batch` is the (nodes,) number of each node's own sample.
        """
        if not self._position or not self._world_position:
            return {}
        positions, world = np.asarray(sample[self._position]), np.asarray(sample[self._world_position])
        if not self._cells:
            if self._neighbours:
                edges = nearest_edges(world, self._neighbours, batch)
            elif self._radius:
                edges = particle_edges(world, self._radius, batch)
            else:
                return {}
            return {"edge_index": edges, "edge_attr": edge_features(edges, world)}
        if lasting:
            edges = lasting["edge_index"].astype(np.int64)
        else:
            edges = self._mesh_edges(np.asarray(sample[self._cells]), positions)
        features = lasting["edge_attr"].copy() if "edge_attr" in lasting else edge_features(edges, positions)
        arrays = {"edge_index": edges, "edge_attr": features}
        if self._radius:
            near = world_edges(world, self._radius, edges, batch)
            arrays |= {"world_edge_index": near, "world_edge_attr": edge_features(near, world)}
        return arrays

    def _mesh_edges(self, cells: NDArray[Any], positions: NDArray[Any]) -> NDArray[np.int64]:
        """Return (2, edges) senders and receivers, from (cells, corners) indices and (nodes, dimensions) positions."""
        if (cell_type := self._cell_type or infer_cell_type(cells, positions)) is None:
            raise DataError(
                f"The type of cells of shape {cells.shape} cannot be told from their corners.\n"
                "Set `cell_type` and run `snakemake` again, or read them with `Trajectories` and build their edges."
            )
        return two_way_edges(cells, cell_type, len(positions))
