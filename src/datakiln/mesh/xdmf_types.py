"""The cell types of XDMF that VTK has too. Both order a cell's nodes alike."""

from typing import NamedTuple


class XdmfCellType(NamedTuple):
    """One value of a topology's `TopologyType`."""

    name: str
    code: int
    """The number that comes before such a cell in a topology of type `Mixed`."""
    vtk_number: int
    nodes: int | None
    """None where a topology states how many nodes its cells have."""
    dimension: int


POLYVERTEX = XdmfCellType("Polyvertex", 1, 1, None, 0)
POLYLINE = XdmfCellType("Polyline", 2, 4, None, 1)
XDMF_CELL_TYPES = (
    POLYVERTEX,
    POLYLINE,
    XdmfCellType("Polygon", 3, 7, None, 2),
    XdmfCellType("Triangle", 4, 5, 3, 2),
    XdmfCellType("Quadrilateral", 5, 9, 4, 2),
    XdmfCellType("Tetrahedron", 6, 10, 4, 3),
    XdmfCellType("Pyramid", 7, 14, 5, 3),
    XdmfCellType("Wedge", 8, 13, 6, 3),
    XdmfCellType("Hexahedron", 9, 12, 8, 3),
    XdmfCellType("Edge_3", 34, 21, 3, 1),
    XdmfCellType("Quadrilateral_9", 35, 28, 9, 2),
    XdmfCellType("Triangle_6", 36, 22, 6, 2),
    XdmfCellType("Quadrilateral_8", 37, 23, 8, 2),
    XdmfCellType("Tetrahedron_10", 38, 24, 10, 3),
    XdmfCellType("Pyramid_13", 39, 27, 13, 3),
    XdmfCellType("Wedge_15", 40, 26, 15, 3),
    XdmfCellType("Wedge_18", 41, 32, 18, 3),
    XdmfCellType("Hexahedron_20", 48, 25, 20, 3),
    XdmfCellType("Hexahedron_24", 49, 33, 24, 3),
    XdmfCellType("Hexahedron_27", 50, 29, 27, 3),
)
