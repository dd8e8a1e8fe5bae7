"""The sections of a mesh dataset's report. The pictures show the first trajectory of the first split."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from datakiln.core.description import TextTable
from datakiln.core.description.figures import new_figure, picture_of
from datakiln.core.description.report import Gallery, Picture
from datakiln.mesh.cell_types import LINEAR_CELLS, POLYGON
from datakiln.mesh.describe.results import split_tables, statistics_tables
from datakiln.mesh.edges import infer_cell_type, two_way_edges
from datakiln.mesh.format import CELL_TYPES, CELLS, EDGES, POSITION_FIELDS, STATISTICS_FILE, TYPE_FIELDS, first_of
from datakiln.mesh.read.split_file import SplitFile, Trajectory

# A picture shows at most this many nodes, and the edges of at most this many cells.
MOST_MARKS = 40_000
MOST_TYPES = 10
SHOWN_FIRST = ("velocity", "stress", "pressure", "density")
_POLYGONS = (LINEAR_CELLS["triangle"].number, LINEAR_CELLS["quadrilateral"].number, POLYGON)


def report_sections(published: Mapping[str, Path]) -> list[TextTable | Gallery]:
    """Return the report's pictures and tables, given the dataset's files by their published names."""
    splits = {name.removesuffix(".h5"): SplitFile(path) for name, path in published.items() if name.endswith(".h5")}
    name, file = next(iter(splits.items()))
    statistics = statistics_tables(published[STATISTICS_FILE]) if STATISTICS_FILE in published else []
    return [*_galleries(file, f"The first trajectory of {name}."), *split_tables(splits), *statistics]


def _galleries(file: SplitFile, note: str) -> list[Gallery]:
    """Draw the mesh by node type, and one field at the first, middle and last frame."""
    trajectory = file[0]
    position = first_of(("world_pos", *POSITION_FIELDS), trajectory)
    if position is None or trajectory[position].shape[2:] not in ((2,), (3,)):
        return []
    frames = {time: _DrawnFrame(trajectory, position, time) for time in (0, file.frames(0) // 2, file.frames(0) - 1)}
    if not all(len(frame.points) for frame in frames.values()):
        return []
    scene = _SharedAxes(np.concatenate([frame.points for frame in frames.values()]))
    title = "The mesh by node type" if CELLS in trajectory else "The particles by type"
    galleries = [Gallery(title, [_types_picture(scene, frames[0])], "full" if scene.wide else "half", note)]
    steady = len(frames) == 1
    floats = [name for name in trajectory if trajectory[name].dtype.kind == "f"]
    changing = [name for name in floats if file.kinds[name] != "static"]
    on_nodes = [name for name in (floats if steady else changing) if all(each.has(name) for each in frames.values())]
    shown = [name for name in on_nodes if name != position and not (steady and name in POSITION_FIELDS)]
    if name := first_of((*SHOWN_FIRST, *shown), shown):
        values = {time: frame.magnitude(name) for time, frame in frames.items()}
        label = name if trajectory[name].shape[2:] in ((), (1,)) else f"length of {name}"
    elif position in changing:
        name, label = position, f"last component of {position}"
        values = {time: frame.points[:, -1] for time, frame in frames.items()}
    else:
        return galleries
    pooled = np.concatenate(list(values.values()))
    finite = pooled[np.isfinite(pooled)]
    limits = np.percentile(finite, [0.5, 99.5]) if finite.size else (0, 1)
    pictures = [_field_picture(scene, frames[time], values[time], label, limits) for time in frames]
    title = name if steady else f"{name} over time"
    if scene.wide:
        return [*galleries, Gallery(title, pictures, "full")]
    return [*galleries, Gallery(title, pictures, "half" if steady else "third")]


class _DrawnFrame:
    """One frame's nodes with a finite position, thinned to what a picture can show."""

    def __init__(self, trajectory: Trajectory, position: str, time: int) -> None:
        self.time, self._trajectory = time, trajectory
        self._all_points = trajectory[position][time].astype(np.float64)
        finite = np.flatnonzero(np.isfinite(self._all_points).all(axis=1))
        self._shown = finite[:: len(self._all_points) // MOST_MARKS + 1]
        self.points = self._all_points[self._shown]

    def has(self, name: str) -> bool:
        """Say whether a field has a row for each node."""
        shape = self._trajectory[name].shape
        return len(shape) > 1 and len(self._trajectory[name][self.time]) == len(self._all_points)

    def magnitude(self, name: str) -> NDArray[np.float64]:
        """Return a field's value, or the length of its vector, at each node that is shown."""
        values = self._trajectory[name][self.time].reshape(len(self._all_points), -1)[self._shown].astype(np.float64)
        return np.asarray(values[:, 0] if values.shape[1] == 1 else np.linalg.norm(values, axis=1))

    def types(self) -> NDArray[np.float64]:
        """Return the type of each node that is shown, or 0 if there are no types."""
        name = first_of(TYPE_FIELDS, self._trajectory)
        return self.magnitude(name) if name and self.has(name) else np.zeros(len(self.points))

    def edge_path(self) -> NDArray[np.float64] | None:
        """Return all edges as the (points, dimensions) of one line, with a NaN after each to lift the pen."""
        if CELLS not in self._trajectory:
            return None
        if len(np.atleast_1d(self._trajectory[CELLS][self.time])) > MOST_MARKS:
            return None
        file = self._trajectory.file
        joins = self._trajectory[file.graph_field][self.time]
        rest_shape = self._trajectory[str(first_of(POSITION_FIELDS, self._trajectory))][self.time]
        if (cell_type := file.graph_cell_type or infer_cell_type(joins, rest_shape)) is None:
            return None
        edges = two_way_edges(joins, cell_type, len(self._all_points))
        ends = self._all_points[edges[:, : edges.shape[1] // 2].T]
        return np.concatenate([ends, np.full_like(ends[:, :1], np.nan)], axis=1).reshape(-1, ends.shape[-1])

    def triangles(self) -> NDArray[Any] | None:
        """Return the (triangles, 3) corners that fill the cells, if those are 2-D polygons and all nodes are shown."""
        if CELLS not in self._trajectory or self.points.shape != (len(self._all_points), 2):
            return None
        cells = self._trajectory[CELLS][self.time]
        if self._trajectory.file.graph_field == EDGES:
            polygons = bool(np.isin(self._trajectory[CELL_TYPES][self.time], _POLYGONS).all())
        else:
            polygons = cells.shape[1:] in ((3,), (4,))
        if not polygons or not cells.size or cells.max() >= len(self.points):
            return None
        fans = np.concatenate([cells[:, [0, corner, corner + 1]] for corner in range(1, cells.shape[1] - 1)])
        fans = fans[(fans >= 0).all(axis=1)]
        return fans if len(fans) and len(self.points) >= 3 else None


class _SharedAxes:
    """Makes figures whose axes have the same limits: those of all the (nodes, 2 or 3) `points` that will be drawn."""

    def __init__(self, points: NDArray[np.float64]) -> None:
        low, high = points.min(axis=0), points.max(axis=0)
        margin = 0.02 * ((high - low).max() or 1)
        self._limits = dict(zip(("xlim", "ylim", "zlim"), zip(low - margin, high + margin, strict=True), strict=False))
        self._extent = high - low + 2 * margin
        self.wide = len(low) == 2 and self._extent[0] > 2 * self._extent[1]

    def figure(self) -> tuple[Figure, Any]:
        """Return a new figure and its axes, in 2-D or 3-D."""
        figure = new_figure(7.5, 0.7 + 6 * self._extent[1] / self._extent[0]) if self.wide else new_figure(4.2, 3.6)
        if len(self._extent) == 2:
            return figure, figure.add_subplot(aspect="equal", **self._limits)
        axes: Any = figure.add_subplot(projection="3d", **self._limits)
        axes.set_box_aspect(np.maximum(self._extent, self._extent.max() / 4), zoom=0.85)
        axes.locator_params(nbins=3)
        return figure, axes


def _types_picture(scene: _SharedAxes, frame: _DrawnFrame) -> Picture:
    """Draw a frame's edges, and its nodes in one colour for each node type."""
    figure, axes = scene.figure()
    if (path := frame.edge_path()) is not None:
        axes.plot(*path.T, color="#b4bcc4", linewidth=0.4, zorder=0)
    types = frame.types()
    kinds = np.unique(types)
    for kind in kinds[:MOST_TYPES]:
        points = frame.points[types == kind]
        axes.plot(*points.T, ".", markersize=_mark_size(frame), label=f"{kind:g}")
    figure.legend(loc="outside right center", title="type", frameon=False, markerscale=10 / _mark_size(frame))
    caption = f"Frame 0; {MOST_TYPES} of {len(kinds):,} types" if len(kinds) > MOST_TYPES else "Frame 0"
    return picture_of(figure, caption)


def _field_picture(
    scene: _SharedAxes, frame: _DrawnFrame, values: NDArray[np.float64], label: str, limits: Any
) -> Picture:
    """Colour a frame by (shown nodes,) values, on a scale between the two `limits`."""
    figure, axes = scene.figure()
    if (triangles := frame.triangles()) is not None and np.isfinite(values).all():
        marks = axes.tripcolor(*frame.points.T, triangles, values, shading="gouraud", vmin=limits[0], vmax=limits[1])
    else:
        size = _mark_size(frame) ** 2 / 2
        marks = axes.scatter(*frame.points.T, c=values, s=size, linewidths=0, vmin=limits[0], vmax=limits[1])
    figure.colorbar(marks, ax=axes, label=label, shrink=0.9, aspect=12 if scene.wide else 25)
    return picture_of(figure, f"Frame {frame.time}")


def _mark_size(frame: _DrawnFrame) -> float:
    """Return the diameter of a node's dot in points, which shrinks as the nodes grow in number."""
    return float(np.clip(130 / np.sqrt(len(frame.points)), 1.5, 8))
