"""Reads a run from XDMF, as FEniCS, meshio and many other programs write it.

Neither library at hand is safe here. meshio's series reader keeps only the first frame's mesh and the last
collection's fields, and FEniCSx writes one collection for each field. VTK's reader gives a mesh that is included
elsewhere the fields of some other grid.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError, prefixed
from datakiln.mesh.cell_types import LINEAR_CELLS
from datakiln.mesh.solvers.parts import (
    TYPES_WITH_KNOWN_EDGES,
    Block,
    BlockCells,
    CellCache,
    SourceField,
    SourceFrame,
    padded_corners,
)
from datakiln.mesh.solvers.run_files import MAX_NESTING, parse_time
from datakiln.mesh.solvers.xdmf_document import SAVE_AS_PVD, XdmfDocument
from datakiln.mesh.xdmf_types import XDMF_CELL_TYPES, XdmfCellType

_SHORT_NAMES = {"tri": "triangle", "quad": "quadrilateral", "tet": "tetrahedron", "hex": "hexahedron"}
_BY_NAME = {each.name.lower(): each for each in XDMF_CELL_TYPES}
_BY_CODE = {each.code: each for each in XDMF_CELL_TYPES}


class _Step(float):
    """A frame's place in a temporal collection that gives it no time."""


def read_xdmf(file: Path) -> Iterator[SourceFrame]:
    """Yield the frames in the order of their times. Grids that have the same time make one frame."""
    with prefixed(file), _failing_if_malformed(), XdmfDocument(file) as document:
        grids: dict[float | None, list[Element]] = defaultdict(list)
        for domain in document.children(document.root, "Domain"):
            for time, grid in _uniform_grids(document, file, domain, None, 0):
                grids[time].append(grid)
        if not grids:
            raise DataError("it holds no grid.\nWrite the run anew, or leave it out.")
        cache = CellCache()
        timeless = [_block(document, grid, cache, grid) for grid in grids.pop(None, [])]
        if not grids:
            yield SourceFrame(file, timeless)
        for time in sorted(each for each in grids if each is not None):
            blocks = [_block(document, grid, cache, number) for number, grid in enumerate(grids[time])]
            # A timeless grid may hold lasting fields or a boundary. Otherwise it is there only to be included.
            dimension = max(block.cells.dimension for block in blocks)
            blocks += [block for block in timeless if block.fields or block.cells.dimension < dimension]
            yield SourceFrame(file, blocks, None if isinstance(time, _Step) else time)


@contextmanager
def _failing_if_malformed() -> Iterator[None]:
    """Turn what Python raises on a missing element or a misspelt number into an error about the file."""
    try:
        yield
    except DataError:
        raise
    except (ValueError, TypeError, LookupError, OSError) as error:
        raise DataError(f"it or its arrays are damaged: {str(error)[:200]}.\nWrite or copy the run again.") from None


def _uniform_grids(
    document: XdmfDocument, file: Path, parent: Element, time: float | None, depth: int
) -> Iterator[tuple[float | None, Element]]:
    """Yield each grid below `parent` that has a mesh, after its time, which may be that of a collection above it."""
    if depth > MAX_NESTING:
        raise DataError(f"its grids are nested over {MAX_NESTING} deep.\nDoes one include itself?")
    grids = document.children(parent, "Grid")
    listed = _listed_times(document, parent, len(grids))
    for number, grid in enumerate(grids):
        stated = [each.attrib["Value"] for each in document.children(grid, "Time") if "Value" in each.attrib]
        inherited = listed[number] if listed else time
        own = parse_time(file, stated[0]) if stated else inherited
        if grid.get("GridType", "Uniform").lower() == "uniform":
            yield own, grid
        else:
            yield from _uniform_grids(document, file, grid, own, depth + 1)


def _listed_times(document: XdmfDocument, collection: Element, count: int) -> list[float]:
    """Return the times that a temporal collection gives its `count` grids; none for any other element."""
    if collection.get("CollectionType", "").lower() != "temporal":
        return []
    for element in document.children(collection, "Time"):
        for item in document.children(element, "DataItem"):
            values = document.array(item).ravel().tolist()
            if element.get("TimeType", "").lower() == "hyperslab":  # A start, a step and a count.
                values = [values[0] + values[1] * number for number in range(count)]
            if len(values) != count:
                raise DataError(f"it lists {len(values):,} times for {count:,} frames.\nWrite the run anew.")
            return [float(value) for value in values]
    return [_Step(number) for number in range(count)]


def _block(document: XdmfDocument, grid: Element, cache: CellCache, key: Any) -> Block:
    """Make the block of a uniform grid. Its cells come from the `cache`, under `key`, if they are unchanged."""
    topologies, geometries = document.children(grid, "Topology"), document.children(grid, "Geometry")
    if not topologies or not geometries:
        raise DataError(f"its grid `{grid.get('Name', '')}` lacks a topology or a geometry.\nWrite the run anew.")
    topology, geometry = topologies[0], geometries[0]
    name = (topology.get("TopologyType") or topology.get("Type", "")).lower()
    shape, underscore, nodes = name.partition("_")
    cell_type = _BY_NAME.get(_SHORT_NAMES.get(shape, shape) + underscore + nodes)
    if cell_type is None and name != "mixed":
        raise DataError(f"it has a topology of type {name}, which datakiln does not read.\n{SAVE_AS_PVD}")
    points = _points(document, geometry)
    items = document.children(topology, "DataItem")
    indices = document.array(items[0]) if items else np.arange(len(points))  # Particles need not be listed.
    cells = cache.get(
        key, [np.array([name, len(points)]), indices], partial(_cells, topology, cell_type, indices, points)
    )
    fields = {each.get("Name", ""): _field(document, each) for each in document.children(grid, "Attribute")}
    return Block(grid.get("Name", ""), points, cells, fields)


def _points(document: XdmfDocument, geometry: Element) -> NDArray[Any]:
    """Return the (nodes, 2 or 3) positions of a `Geometry` element."""
    layout = (geometry.get("GeometryType") or geometry.get("Type", "XYZ")).upper()
    arrays = [document.array(item) for item in document.children(geometry, "DataItem")]
    if layout in ("XYZ", "XY"):
        return arrays[0].reshape(-1, len(layout))
    if layout in ("X_Y_Z", "X_Y"):
        return np.column_stack([array.ravel() for array in arrays])
    raise DataError(f"it has a geometry of type {layout}, which datakiln does not read.\n{SAVE_AS_PVD}")


def _field(document: XdmfDocument, attribute: Element) -> SourceField:
    """Return the field of an `Attribute` element. One that cannot be read is refused only if it is wanted."""
    center = attribute.get("Center", "Node").lower()

    def read() -> NDArray[Any]:
        if center not in ("node", "cell", "grid") or attribute.get("ItemType") == "FiniteElementFunction":
            raise DataError(
                f"`{attribute.get('Name')}` lies on neither nodes nor cells, as in a FEniCS checkpoint.\n"
                "Write it as values at the nodes, or leave it out with `fields`."
            )
        with _failing_if_malformed():
            return document.array(document.children(attribute, "DataItem")[0])

    if center == "grid":
        return SourceField("run", read)
    return SourceField("cells" if center == "cell" else "nodes", read)


def _cells(
    topology: Element, cell_type: XdmfCellType | None, indices: NDArray[Any], points: NDArray[Any]
) -> BlockCells:
    """Make the cells of a topology. `cell_type` is None for a mixed one."""
    if cell_type:
        stated = topology.get("NodesPerElement", indices.shape[1] if indices.ndim > 1 else 1 + cell_type.dimension)
        width = cell_type.nodes or int(stated)
        codes, counts = np.full(indices.size // width, cell_type.code), np.full(indices.size // width, width)
    else:
        codes, counts, indices = _split_mixed(indices.ravel())
    corners = padded_corners(indices.astype(np.int64) - int(topology.get("BaseOffset", "0")), counts, len(points))
    distinct, which = np.unique(codes, return_inverse=True)
    types = np.array([_BY_CODE[code].vtk_number for code in distinct.tolist()], np.uint8)[which]
    dimensions = np.array([_BY_CODE[code].dimension for code in distinct.tolist()], np.uint8)[which]
    types[(dimensions == 1) & (counts == 2)] = LINEAR_CELLS["line"].number
    if TYPES_WITH_KNOWN_EDGES.issuperset(np.unique(types).tolist()):
        return BlockCells(corners, types, dimensions)
    from datakiln.mesh.solvers.vtk_datasets import edges_by_vtk  # Linear cells do without VTK's import.

    return BlockCells(corners, types, dimensions, edges_by_vtk(corners, types, len(points)))


def _split_mixed(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return the cells' codes, their numbers of nodes, and all their nodes end to end.

    Each cell is its type's code, then its number of nodes if the type does not fix that, then the nodes.
    """
    numbers, is_node = values.tolist(), np.zeros(len(values), bool)
    codes, counts, place = [], [], 0
    while place < len(numbers):
        if (cell_type := _BY_CODE.get(numbers[place])) is None:
            raise DataError(f"it has cells of type {numbers[place]}, which datakiln does not read.\n{SAVE_AS_PVD}")
        start = place + (1 if cell_type.nodes else 2)
        place = start + (cell_type.nodes or max(numbers[place + 1], 0))
        is_node[start:place] = True
        codes.append(cell_type.code)
        counts.append(place - start)
    return np.array(codes, np.int64), np.array(counts, np.int64), values[is_node]
