"""What every reader of a solver's files gives: for each frame, the parts of the mesh with the values on them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from datakiln.mesh.format import Location
from datakiln.mesh.solvers.mesh_cells import MeshCells

Place = Literal["nodes", "cells", "run"]
"""What a field has one row for. A field of the whole run, such as the Reynolds number, is one vector."""


class SourceField(NamedTuple):
    """One of a part's fields, which is read only if it is wanted."""

    place: Place
    read: Callable[[], NDArray[Any]]


@dataclass(frozen=True, eq=False)
class MeshPart:
    """A part of one frame's mesh, with nodes of its own: a region, one process's piece, or a boundary."""

    path: tuple[str, ...]
    """The names of the blocks that hold it, from the outermost to its own."""
    points: NDArray[Any]
    """(nodes, 2 or 3) positions."""
    cells: MeshCells
    fields: dict[str, SourceField] = field(default_factory=dict)
    field_data: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """The numbers that VTK keeps beside the mesh, each as a vector."""
    node_ids: NDArray[Any] | None = None
    """(nodes,) numbers that are the same for a node in every part that has it, if the file gives such."""
    grid_shape: tuple[int, ...] | None = None
    """For a structured grid, its nodes along each axis, with the one that varies fastest last."""
    is_constraint: bool = False
    """Whether it is a boundary that only closes a reduced model, as a wedge's side or a plane of symmetry does."""
    repeated_in: Path | None = None
    """The file that lists this part a second time for one time, if one does. It must then equal the first."""

    @property
    def name(self) -> str:
        """Its own name, which is empty if it has none."""
        return self.path[-1] if self.path else ""


@dataclass(frozen=True)
class SourceFrame:
    """One frame as its file holds it."""

    file: Path
    parts: list[MeshPart]
    time: float | None = None
    number: float | None = None
    """The number in the file's name, in a folder of numbered files."""
    boundaries_win_over: tuple[Place, ...] = ()
    """Where the mesh's values must lie for those of a boundary to replace them at the boundary's nodes."""

    @property
    def place(self) -> str:
        """Where it is, for a message: its file, and its time if it has one."""
        return str(self.file) if self.time is None else f"{self.file} at time {self.time:g}"


def fields_by_name(fields: Iterable[tuple[str, SourceField]], location: Location) -> dict[str, SourceField]:
    """Index a part's fields. Where a name has values on both nodes and cells, those at `location` are taken."""
    return dict(sorted(fields, key=lambda named: named[1].place == location))
