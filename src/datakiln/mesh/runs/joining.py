"""Joins the parts of a frame into one mesh, and carries the parts' values over to that mesh's nodes or cells."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.mesh.format import Location
from datakiln.mesh.runs.adjacency import facet_hashes, node_hashes, ring_hashes
from datakiln.mesh.runs.averaging import cells_to_nodes, nodes_to_cells, summed_at_nodes
from datakiln.mesh.runs.flattening import lower_faces, lower_nodes
from datakiln.mesh.runs.seams import Seams, joined_points
from datakiln.mesh.solvers.mesh_cells import MeshCells, closed_rings, digest_of, joined_cells
from datakiln.mesh.solvers.parts import MeshPart, Place, SourceField

# A boundary's node is the mesh's nearest, which may be this share of the mesh's size away.
BOUNDARY_TOLERANCE = 1e-5
# So many nodes may lie at one place, as where bodies touch.
MOST_AT_ONE_PLACE = 4


class JoinedMesh:
    """The parts of a body as one mesh, merged along its `seams`. It serves for later frames until their cells change.

    With `dimensions` 2, a mesh that is one cell thick becomes its lower face. The mesh before that is the full one.
    """

    def __init__(self, body: Sequence[MeshPart], seams: Seams, dimensions: int, location: Location) -> None:
        self._part_cells, self._part_nodes = [part.cells for part in body], [len(part.points) for part in body]
        self._location = location
        self._rows: slice | NDArray[np.intp]
        self._rows, numbers = seams.merged() or (slice(None), None)
        """For each node of the full mesh, its row among the nodes of all parts."""
        self._numbers: list[NDArray[np.intp]] = []
        """For each part, the full mesh's number for each of its nodes."""
        self._full_cells = body[0].cells
        if len(body) > 1 or numbers is not None:
            numbers = np.arange(sum(self._part_nodes)) if numbers is None else numbers
            self._numbers = np.split(numbers, np.cumsum(self._part_nodes)[:-1])
            self._full_cells = joined_cells(self._part_cells, self._numbers)
        self._placement = b""
        self._boundary_nodes: dict[MeshCells, NDArray[np.intp] | None] = {}
        self.move_to(body)
        self.cells = self._full_cells
        self._lower = lower_nodes(self._full_points, self.cells) if dimensions == 2 else None
        """Which of the full mesh's nodes are kept, if it is one cell thick."""
        if self._lower is not None:
            self.cells = lower_faces(self._full_points, self.cells, self._lower)
        self._full_shape = body[0].grid_shape if not self._numbers else None

    @property
    def points(self) -> NDArray[Any]:
        """The (nodes, 2 or 3) positions in the latest frame."""
        return self._kept(self._full_points, "nodes")

    @property
    def grid_shape(self) -> tuple[int, ...] | None:
        """The shape that the rows of a structured mesh take, without the axes that have one row."""
        if self._full_shape is None:
            return None
        shape = [size - (self._location == "cells") for size in self._full_shape]
        if self._lower is not None and self._location == "nodes":
            lower = self._lower.reshape(shape)
            shape = [int(lower.sum(axis=axis).max()) for axis in range(len(shape))]
        return tuple(size for size in shape if size > 1)

    def fits(self, body: Sequence[MeshPart]) -> bool:
        """Say whether another frame has the same cells, though its nodes may have moved."""
        same_nodes = [len(part.points) for part in body] == self._part_nodes
        return same_nodes and all(part.cells is cells for part, cells in zip(body, self._part_cells, strict=True))

    def move_to(self, body: Sequence[MeshPart]) -> bool:
        """Take the positions of a frame that fits, and say whether they differ from the last."""
        self._full_points = joined_points(body)[self._rows]
        earlier, self._placement = self._placement, digest_of(self._full_points)
        if earlier != self._placement:
            vars(self).pop("_tree", None)
        return earlier != self._placement

    def values(
        self, values: NDArray[Any], place: Place, boundaries: Sequence[tuple[MeshPart, SourceField]] = ()
    ) -> NDArray[Any]:
        """Turn the values of all parts, end to end, into the mesh's. Those of `boundaries` win on their nodes."""
        values = values[self._rows] if place == "nodes" else values
        if self._location == "cells":
            return self._kept(nodes_to_cells(values, self._full_cells.corners) if place == "nodes" else values, "cells")
        if place == "cells":
            values = cells_to_nodes(values, self._full_cells.corners, self._corner_counts)
        if boundaries and values.dtype.kind == "f":
            # The two sides of a thin model touch every node, and must not water down the walls' values.
            cells = len(self._full_cells)
            values = self._imposed(values, [pair for pair in boundaries if len(pair[0].cells) >= cells])
            values = self._imposed(values, [pair for pair in boundaries if len(pair[0].cells) < cells])
        return self._kept(values, "nodes")

    def rows_on(self, part: MeshPart) -> NDArray[np.bool_] | None:
        """Say which of the mesh's rows belong to a region or touch a boundary. None means that it lies elsewhere.

        The front and the back of a mesh that is one cell thick, which OpenFOAM calls `empty`, touch none.
        """
        marked = np.zeros(len(self._full_points if self._location == "nodes" else self._full_cells), bool)
        if part.cells in self._part_cells:
            index = self._part_cells.index(part.cells)
            if self._location == "nodes":
                marked[self._numbers[index] if self._numbers else slice(None)] = True
            else:
                marked[sum(map(len, self._part_cells[:index])) :][: len(part.cells)] = True
        elif (nodes := self._nodes_of(part)) is None:
            return None
        elif len(nodes):
            corners = closed_rings(part.cells.corners) if len(part.cells) else np.arange(len(nodes))[:, None]
            counting = np.ones(len(corners), bool)
            if self._lower is not None and part.cells.dimension == 2:
                is_lower = self._lower[nodes[corners, 0]]
                counting = is_lower.any(axis=1) & ~is_lower.all(axis=1)
            touched = nodes[corners[counting]]
            marked[touched if self._location == "nodes" else self._cells_beside(part, counting, touched)] = True
        return self._kept(marked, self._location)

    def _kept(self, values: NDArray[Any], location: Location) -> NDArray[Any]:
        """Return those of the full mesh's rows that remain in its lower face."""
        if self._lower is None:
            return values
        return np.asarray(values[self._lower if location == "nodes" else self._full_cells.dimensions == 3])

    def _imposed(self, values: NDArray[Any], boundaries: Sequence[tuple[MeshPart, SourceField]]) -> NDArray[Any]:
        """Give each node on the boundaries the mean over their faces or nodes there, where those have a value."""
        touched, given = [], []
        for part, field in boundaries:
            nodes, own = self._nodes_of(part), field.read()
            corners = part.cells.corners if field.place == "cells" else np.arange(len(part.points))[:, None]
            if nodes is not None and len(corners) and own.size == len(corners) * values[0].size:
                own = own.reshape(len(corners), -1)
                rows, columns = np.nonzero((corners >= 0) & np.isfinite(own).all(axis=1, keepdims=True))
                touched.append(nodes[corners[rows, columns], 0])
                given.append(own[rows])
        if not sum(map(len, touched)):
            return values
        nodes, which, counts = np.unique(np.concatenate(touched), return_inverse=True, return_counts=True)
        values = values.copy()
        values[nodes] = cells_to_nodes(np.concatenate(given), which[:, None], counts).reshape(-1, *values.shape[1:])
        return values

    def _cells_beside(self, boundary: MeshPart, counting: NDArray[np.bool_], touched: NDArray[np.intp]) -> NDArray[Any]:
        """Return the full mesh's cells that have one of a boundary's `counting` cells as a facet.

        `touched` is the (cells, corners, `MOST_AT_ONE_PLACE`) nodes of those. A boundary of a lower dimension than
        facets, such as a set of nodes, gives the cells that it touches.
        """
        is_touched = np.zeros(len(self._full_points) + 1, bool)  # The last stands for padding.
        is_touched[touched] = True
        touching = np.flatnonzero(is_touched[self._full_cells.corners].any(axis=1))
        if boundary.cells.dimension < self._full_cells.dimension - 1 or not len(boundary.cells):
            return touching
        hashes = node_hashes(len(self._full_points))
        hashes[touched] = hashes[touched.min(axis=2, keepdims=True)]
        sums, owners = facet_hashes(self._full_cells, touching, hashes)
        outlines = boundary.cells.outlines()[counting]
        rings = closed_rings(np.where(outlines < 0, -1, touched[:, : outlines.shape[1], 0]))
        return np.asarray(owners[np.isin(sums, ring_hashes(rings.T, hashes)[0])])

    def _nodes_of(self, boundary: MeshPart) -> NDArray[np.intp] | None:
        """Return the full mesh's (boundary's nodes, `MOST_AT_ONE_PLACE`) nodes there, or None if it lies elsewhere."""
        if boundary.cells not in self._boundary_nodes:
            nodes: NDArray[np.intp] | None = np.empty((0, MOST_AT_ONE_PLACE), np.intp)
            if len(boundary.points):
                distances, nearest = self._tree.query(boundary.points, MOST_AT_ONE_PLACE)
                used = boundary.cells.corners[boundary.cells.corners >= 0] if len(boundary.cells) else slice(None)
                is_on_the_mesh = (
                    distances[used, 0].max() <= BOUNDARY_TOLERANCE * (self._tree.maxes - self._tree.mins).max()
                )
                nodes = np.where(distances == distances[:, :1], nearest, nearest[:, :1]) if is_on_the_mesh else None
            self._boundary_nodes[boundary.cells] = nodes
        return self._boundary_nodes[boundary.cells]

    @cached_property
    def _corner_counts(self) -> NDArray[np.float64]:
        """For each node of the full mesh, the number of cells that it is a corner of."""
        return summed_at_nodes(np.ones(len(self._full_cells)), self._full_cells.corners, len(self._full_points))

    @cached_property
    def _tree(self) -> Any:
        """A k-d tree of the full mesh's nodes, in which a boundary's nodes are looked up."""
        from scipy.spatial import KDTree  # It takes 0.4 s to import, and only boundaries need it.

        if not np.isfinite(self._full_points).all():
            raise DataError("some of its positions are NaN or infinite.\nName the run in `exclude`.")
        return KDTree(self._full_points, balanced_tree=False)
