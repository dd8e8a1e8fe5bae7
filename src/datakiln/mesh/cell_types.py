"""The types of cells, with the numbers and the order of corners that VTK gives them."""

from itertools import combinations
from typing import NamedTuple


class CellType(NamedTuple):
    """A linear cell with a fixed number of corners."""

    number: int
    """VTK's number for it."""
    corners: int
    dimension: int
    edges: tuple[tuple[int, ...], ...]
    """The pairs of corners that an edge joins."""
    facets: tuple[tuple[int, ...], ...]
    """What it can share with a neighbour: a volume's faces, as rings of corners; a face's edges; a line's ends."""


def _ring(*corners: int) -> tuple[tuple[int, ...], ...]:
    """Return the edges that join the corners in turn, and the last to the first."""
    return tuple(zip(corners, (*corners[1:], corners[0]), strict=True))


def _prism(number: int, sides: int) -> CellType:
    """Describe a cell whose corners are a ring below, and then the same ring above."""
    below, above = tuple(range(sides)), tuple(range(sides, 2 * sides))
    edges = (*_ring(*below), *_ring(*above), *zip(below, above, strict=True))
    walls = ((start, end, end + sides, start + sides) for start, end in _ring(*below))
    return CellType(number, 2 * sides, 3, edges, (below, above, *walls))


_TRIANGLE, _SQUARE = _ring(0, 1, 2), _ring(0, 1, 2, 3)
LINEAR_CELLS = {
    "line": CellType(3, 2, 1, ((0, 1),), ((0,), (1,))),
    "triangle": CellType(5, 3, 2, _TRIANGLE, _TRIANGLE),
    "quadrilateral": CellType(9, 4, 2, _SQUARE, _SQUARE),
    "tetrahedron": CellType(10, 4, 3, tuple(combinations(range(4), 2)), tuple(combinations(range(4), 3))),
    "pyramid": CellType(
        14, 5, 3, (*_SQUARE, (0, 4), (1, 4), (2, 4), (3, 4)), ((0, 1, 2, 3), *((*edge, 4) for edge in _SQUARE))
    ),
    "wedge": _prism(13, 3),
    "hexahedron": _prism(12, 4),
}
NAME_OF_NUMBER = {cell.number: name for name, cell in LINEAR_CELLS.items()}

# VTK's numbers for the types that have any number of corners.
VERTICES = (1, 2)
POLYLINE = 4
TRIANGLE_STRIP = 6
POLYGON = 7
POLYHEDRON = 42

# The quadratic, cubic, Lagrange and Bezier types, which list the corners of a linear type before their other nodes.
CURVES = (21, 35, 68, 75)
_HIGHER_ORDERS = {
    "line": CURVES,
    "triangle": (22, 34, 69, 76),
    "quadrilateral": (23, 28, 30, 70, 77),
    "tetrahedron": (24, 71, 78),
    "pyramid": (27, 37, 74, 81),
    "wedge": (26, 31, 32, 73, 80),
    "hexahedron": (25, 29, 33, 72, 79),
}
SHAPE_OF_NUMBER = {
    **{number: cell for name, cell in LINEAR_CELLS.items() for number in (cell.number, *_HIGHER_ORDERS[name])},
    15: _prism(15, 5),
    16: _prism(16, 6),
}
"""For each of VTK's numbers that has one, the linear cell that its first corners make."""


def cell_type_name(number: int) -> str:
    """Return the name of the type that VTK gives this number, or a text such as "VTK type 22" if it has none here."""
    return NAME_OF_NUMBER.get(number, f"VTK type {number}")
