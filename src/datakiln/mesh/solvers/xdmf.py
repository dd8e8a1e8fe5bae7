"""Reads a run from XDMF, as FEniCS, meshio and many other programs write it.

Neither library at hand is safe here. meshio's series reader keeps only the first frame's mesh and the last
collection's fields, and FEniCSx writes one collection for each field. VTK's reader gives a mesh that is included
elsewhere the fields of some other grid.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError, prefixed
from datakiln.mesh.cell_types import LINEAR_CELLS
from datakiln.mesh.format import Location
from datakiln.mesh.run_options import DecodeOptions
from datakiln.mesh.solvers.mesh_cells import TYPES_WITH_KNOWN_EDGES, CellCache, MeshCells, padded_corners, types_among
from datakiln.mesh.solvers.parts import MeshPart, SourceField, SourceFrame, fields_by_name
from datakiln.mesh.solvers.run_files import MAX_NESTING, parse_time
from datakiln.mesh.solvers.xdmf_document import SAVE_AS_PVD, Element, XdmfDocument
from datakiln.mesh.xdmf_types import XDMF_CELL_TYPES, XdmfCellType

_SHORT_NAMES = {"tri": "triangle", "quad": "quadrilateral", "tet": "tetrahedron", "hex": "hexahedron"}
_BY_NAME = {cell_type.name.lower(): cell_type for cell_type in XDMF_CELL_TYPES}
_BY_CODE = {cell_type.code: cell_type for cell_type in XDMF_CELL_TYPES}


class _Step(float):
    """A frame's place in a temporal collection that gives it no time."""


class _UniformGrid(NamedTuple):
    """A grid that has a mesh."""

    element: Element
    time: float | None
    repeated_in: Path | None
    """The file, if its temporal collection has had a grid of this time and name before."""


def read_xdmf(file: Path, options: DecodeOptions) -> Iterator[SourceFrame]:
    """Yield the chosen frames in the order of their times. Grids that have the same time make one frame."""
    with prefixed(file), _failing_if_malformed(), XdmfDocument(file) as document:
        grids: dict[float | None, list[_UniformGrid]] = defaultdict(list)
        for domain in document.children(document.root, "Domain"):
            for grid in _uniform_grids(document, file, domain, None, 0):
                grids[grid.time].append(grid)
        if not grids:
            raise DataError("it holds no grid.\nWrite the run anew, or leave it out.")
        part_of = partial(_part, document, CellCache(), options.location)
        timeless = [part_of(grid, grid.element) for grid in grids.pop(None, [])]
        if not grids:
            yield SourceFrame(file, timeless)
        times = sorted(time for time in grids if time is not None)
        for time in (times[number] for number in options.frames.among(times)):
            parts = [part_of(grid, number) for number, grid in enumerate(grids[time])]
            # A timeless grid may hold lasting fields or a boundary. Otherwise it is there only to be included.
            dimension = max(part.cells.dimension for part in parts)
            parts += [part for part in timeless if part.fields or part.cells.dimension < dimension]
            yield SourceFrame(file, parts, None if isinstance(time, _Step) else time)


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
) -> Iterator[_UniformGrid]:
    """Yield each grid below `parent` that has a mesh. Its time may be that of a collection above it."""
    if depth > MAX_NESTING:
        raise DataError(f"its grids are nested over {MAX_NESTING} deep.\nDoes one include itself?")
    grids = document.children(parent, "Grid")
    listed, seen = _listed_times(document, parent, len(grids)), set()
    for number, grid in enumerate(grids):
        stated = [element.get("Value") for element in document.children(grid, "Time") if "Value" in element.attrib]
        inherited = listed[number] if listed else time
        own = parse_time(file, stated[0]) if stated else inherited
        repeated_in = file if listed and (own, grid.get("Name")) in seen else None
        seen.add((own, grid.get("Name")))
        if grid.get("GridType", "Uniform").lower() == "uniform":
            yield _UniformGrid(grid, own, repeated_in)
        else:
            for inner in _uniform_grids(document, file, grid, own, depth + 1):
                yield inner._replace(repeated_in=inner.repeated_in or repeated_in)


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


def _part(document: XdmfDocument, cache: CellCache, location: Location, found: _UniformGrid, key: Any) -> MeshPart:
    """Make the part of a uniform grid. Its cells come from the `cache`, under `key`, if they are unchanged."""
    grid = found.element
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
    attributes = document.children(grid, "Attribute")
    fields = [
        (attribute.get("Name", ""), _field(document, attribute, len(points), len(cells))) for attribute in attributes
    ]
    path = (grid.get("Name", ""),)
    return MeshPart(path, points, cells, fields_by_name(fields, location), repeated_in=found.repeated_in)


def _points(document: XdmfDocument, geometry: Element) -> NDArray[Any]:
    """Return the (nodes, 2 or 3) positions of a `Geometry` element."""
    layout = (geometry.get("GeometryType") or geometry.get("Type", "XYZ")).upper()
    arrays = [document.array(item) for item in document.children(geometry, "DataItem")]
    if layout in ("XYZ", "XY"):
        return arrays[0].reshape(-1, len(layout))
    if layout in ("X_Y_Z", "X_Y"):
        return np.column_stack([array.ravel() for array in arrays])
    raise DataError(f"it has a geometry of type {layout}, which datakiln does not read.\n{SAVE_AS_PVD}")


def _field(document: XdmfDocument, attribute: Element, nodes: int, cells: int) -> SourceField:
    """Return the field of an `Attribute` element. One that cannot be read is refused only if it is wanted."""
    center = attribute.get("Center", "Node").lower()

    def read() -> NDArray[Any]:
        if center not in ("node", "cell", "grid") or attribute.get("ItemType") == "FiniteElementFunction":
            raise DataError(
                f"`{attribute.get('Name')}` lies on neither nodes nor cells, as in a FEniCS checkpoint.\n"
                "Write it as values at the nodes, or leave it out with `fields`."
            )
        with _failing_if_malformed():
            values = document.array(document.children(attribute, "DataItem")[0])
        # A slice of a time series may keep its axis of time.
        rows = nodes if center == "node" else cells
        return np.asarray(values[0]) if values.shape[:2] == (1, rows) and rows > 1 else values

    if center == "grid":
        return SourceField("run", read)
    return SourceField("cells" if center == "cell" else "nodes", read)


def _cells(topology: Element, cell_type: XdmfCellType | None, indices: NDArray[Any], points: NDArray[Any]) -> MeshCells:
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
    cells = MeshCells(corners, types, dimensions)
    if TYPES_WITH_KNOWN_EDGES.issuperset(types_among(types)):
        return cells
    from datakiln.mesh.solvers.vtk_datasets import extract_edges, vtk_grid  # Linear cells do without VTK's import.

    return replace(cells, extracted_edges=extract_edges(vtk_grid(np.zeros((len(points), 3)), cells)))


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
