"""The linear cell types, with the numbers and the order of corners that VTK gives them."""

from itertools import combinations
from typing import NamedTuple


class CellType(NamedTuple):
    """A kind of cell with a fixed number of corners."""

    number: int
    """VTK's number for it."""
    corners: int
    dimension: int
    edges: tuple[tuple[int, int], ...]
    """The pairs of corners that an edge joins."""


def _ring(*corners: int) -> tuple[tuple[int, int], ...]:
    """Return the edges that join the corners in turn, and the last to the first."""
    return tuple(zip(corners, (*corners[1:], corners[0]), strict=True))


LINEAR_CELLS = {
    "line": CellType(3, 2, 1, ((0, 1),)),
    "triangle": CellType(5, 3, 2, _ring(0, 1, 2)),
    "quadrilateral": CellType(9, 4, 2, _ring(0, 1, 2, 3)),
    "tetrahedron": CellType(10, 4, 3, tuple(combinations(range(4), 2))),
    "pyramid": CellType(14, 5, 3, (*_ring(0, 1, 2, 3), (0, 4), (1, 4), (2, 4), (3, 4))),
    "wedge": CellType(13, 6, 3, (*_ring(0, 1, 2), *_ring(3, 4, 5), (0, 3), (1, 4), (2, 5))),
    "hexahedron": CellType(12, 8, 3, (*_ring(0, 1, 2, 3), *_ring(4, 5, 6, 7), (0, 4), (1, 5), (2, 6), (3, 7))),
}
NAME_OF_NUMBER = {cell.number: name for name, cell in LINEAR_CELLS.items()}

# VTK's numbers for two more types: a lone point, and a ring of any number of corners.
VERTEX = 1
POLYGON = 7


def cell_type_name(number: int) -> str:
    """Return the name of the type that VTK gives this number, or a text such as "VTK type 22" if it has none here."""
    return NAME_OF_NUMBER.get(number, f"VTK type {number}")
