"""Writes a trajectory, with predictions beside its fields, as an XDMF time series for ParaView."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import h5py
import numpy as np
import xxhash
from numpy.typing import NDArray

from datakiln.core.disk import replacing
from datakiln.core.errors import DataError
from datakiln.mesh.cell_types import LINEAR_CELLS
from datakiln.mesh.edges import infer_cell_type
from datakiln.mesh.format import CELL_TYPES, CELLS, CORNER_POSITION, EDGES, POSITION_FIELDS, WORLD_POSITION, first_of
from datakiln.mesh.read.split_file import Trajectory
from datakiln.mesh.xdmf_types import POLYLINE, POLYVERTEX, XDMF_CELL_TYPES

# XDMF has no type for a single line, which it writes as a polyline of two nodes.
_BY_VTK_NUMBER = {kind.vtk_number: kind for kind in XDMF_CELL_TYPES} | {LINEAR_CELLS["line"].number: POLYLINE}
_ATTRIBUTE_TYPES = {1: "Scalar", 3: "Vector", 9: "Tensor"}


def write_xdmf(path: str | os.PathLike[str], trajectory: Mapping[str, Any], **fields: Any) -> None:
    """Write `path`, and its arrays into `<path>.h5` beside it.

    `trajectory` is an item of `Trajectories`, or any mapping of time-first arrays. Its mesh is drawn at `world_pos`
    if it has that. `fields` are further (frames, nodes, ...) arrays, such as a model's predictions.
    With `location: cells`, their rows are cells, and are drawn so.
    """
    path = Path(path)
    if ":" in path.name:
        raise ValueError(f"XDMF cannot refer to a file with a colon in its name, as {path.name} has.")
    if (position := first_of((CORNER_POSITION, WORLD_POSITION, *POSITION_FIELDS), trajectory)) is None:
        raise DataError(f"The trajectory has no positions to draw: it has none of {', '.join(POSITION_FIELDS)}.")
    frames = len(trajectory[position])
    for name, values in fields.items():
        if len(values) != frames:
            raise DataError(
                f"`{name}` has {len(values):,} frames, and the trajectory {frames:,}.\nGive one for each, or cut the "
                f"trajectory: {{name: values[:{len(values)}] for name, values in trajectory.items()}}."
            )
    root = Element("Xdmf", Version="3.0")
    series = SubElement(SubElement(root, "Domain"), "Grid", GridType="Collection", CollectionType="Temporal")
    arrays_path, columns = path.with_name(f"{path.name}.h5"), dict(trajectory) | fields
    stated = trajectory.file.graph_cell_type if isinstance(trajectory, Trajectory) else None
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as xml_draft, replacing(arrays_path) as draft, h5py.File(draft, "w", locking=False) as file:
        arrays = _HeavyDataFile(file, arrays_path.name)
        for step, time in enumerate(_times(trajectory, frames)):
            frame = {name: _as_array(values[step]) for name, values in columns.items()}
            grid = SubElement(series, "Grid", Name="mesh", GridType="Uniform")
            SubElement(grid, "Time", Value=repr(float(time)))
            cells = _add_topology(grid, frame, stated, arrays)
            arrays.add(SubElement(grid, "Geometry", GeometryType="XYZ"), _in_three_dimensions(frame[position]))
            _add_attributes(grid, frame, position, cells, fields, arrays)
        indent(root)
        ElementTree(root).write(xml_draft, encoding="utf-8", xml_declaration=True)


class _HeavyDataFile:
    """The HDF5 file behind the XML. Equal arrays, such as the frames of a static mesh, are stored once."""

    def __init__(self, file: h5py.File, name: str) -> None:
        self._file, self._name = file, name

    def add(self, parent: Element, array: NDArray[Any]) -> None:
        """Store `array`, and add the element that refers to it to `parent`."""
        # ParaView's XDMF readers know neither booleans, half floats nor unsigned 64-bit integers.
        array = array.astype(np.result_type(array.dtype, np.float32 if array.dtype.kind == "f" else np.int32))
        dimensions = " ".join(map(str, array.shape))
        key = xxhash.xxh3_128_hexdigest(f"{array.dtype} {dimensions}".encode() + array.tobytes())
        if key not in self._file:
            self._file[key] = array
        number_type = "Float" if array.dtype.kind == "f" else "Int"
        details = {"Dimensions": dimensions, "NumberType": number_type, "Precision": str(array.itemsize)}
        SubElement(parent, "DataItem", details, Format="HDF").text = f"{self._name}:/{key}"


def _times(trajectory: Mapping[str, Any], frames: int) -> NDArray[Any]:
    """Return the run's own times; or else multiples of the metadata's `dt`; or else the frames' numbers."""
    if not isinstance(trajectory, Trajectory):
        return np.arange(frames)
    if (times := trajectory.times) is not None:
        return times
    step = trajectory.file.metadata.get("dt")
    return np.arange(frames) * (step if isinstance(step, int | float) and step > 0 else 1)


def _as_array(values: Any) -> NDArray[Any]:
    """Return a NumPy array of anything that resembles one, a PyTorch tensor on any device included."""
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def _in_three_dimensions(vectors: NDArray[Any]) -> NDArray[Any]:
    """Pad (rows, 1 to 3) vectors with zeros to (rows, 3)."""
    return np.pad(vectors, [(0, 0), (0, 3 - vectors.shape[1])])


def _add_topology(grid: Element, frame: Mapping[str, NDArray[Any]], stated: str | None, arrays: _HeavyDataFile) -> int:
    """Add the frame's cells, and return their number. Particles become points.

    `stated` is the cells' type if the dataset names one. Otherwise their corners tell it.
    """
    positions = frame[str(first_of((CORNER_POSITION, *POSITION_FIELDS), frame))]
    if CELLS not in frame:
        cells, numbers = np.arange(len(positions))[:, None], np.full(len(positions), POLYVERTEX.vtk_number)
    elif CELL_TYPES in frame and EDGES in frame:
        cells, numbers = frame[CELLS], frame[CELL_TYPES].ravel()
        is_drawable = np.isin(numbers, list(_BY_VTK_NUMBER))
        if not is_drawable.all() and CORNER_POSITION in frame:  # Such as polyhedra: their corners take their values.
            numbers = np.where(is_drawable, numbers, POLYVERTEX.vtk_number)
        elif not is_drawable.all():  # Values on nodes are drawn along the edges.
            cells, numbers = frame[EDGES], np.full(len(frame[EDGES]), POLYLINE.vtk_number)
    elif cell_type := stated or infer_cell_type(frame[CELLS], positions):
        cells, numbers = frame[CELLS], np.full(len(frame[CELLS]), LINEAR_CELLS[cell_type].number)
    else:
        raise DataError(f"The type of cells of shape {frame[CELLS].shape} is unclear.\nSet `cell_type`, and rebuild.")
    topology = SubElement(grid, "Topology", NumberOfElements=str(len(cells)))
    distinct, which = np.unique(numbers, return_inverse=True)
    types = [_BY_VTK_NUMBER[number] for number in distinct.tolist()]
    if len(types) == 1 and (cells >= 0).all():
        topology.attrib |= {"TopologyType": types[0].name, "NodesPerElement": str(cells.shape[1])}
        arrays.add(topology, cells)
    else:
        # Each cell is its type's code, then its number of nodes if the type does not fix that, then the nodes.
        codes = np.array([kind.code for kind in types])[which]
        counts = np.where(np.array([kind.nodes is None for kind in types])[which], (cells >= 0).sum(axis=1), -1)
        rows = np.column_stack([codes, counts, cells])
        topology.set("TopologyType", "Mixed")
        arrays.add(topology, rows[rows >= 0])
    return len(cells)


def _add_attributes(
    grid: Element,
    frame: Mapping[str, NDArray[Any]],
    position: str,
    cells: int,
    required: Mapping[str, Any],
    arrays: _HeavyDataFile,
) -> None:
    """Add each field that has a row for each node or cell. Any other is left out, unless it is `required`."""
    nodes = len(frame[position])
    for name, values in frame.items():
        if name in (position, CELLS, CELL_TYPES, EDGES) and name not in required:
            continue
        if values.shape[:1] not in ((nodes,), (cells,)):
            if name in required:
                raise DataError(f"A frame of `{name}` has shape {values.shape}, and the mesh has {nodes:,} nodes.")
            continue
        table = values.reshape(len(values), -1)
        table = _in_three_dimensions(table) if table.shape[1] == 2 else table  # ParaView's vectors have a z.
        center = "Cell" if len(table) == cells and (position == CORNER_POSITION or cells != nodes) else "Node"
        if attribute_type := _ATTRIBUTE_TYPES.get(table.shape[1]):
            arrays.add(SubElement(grid, "Attribute", Name=name, AttributeType=attribute_type, Center=center), table)
            continue
        for number, column in enumerate(table.T):
            details = {"Name": f"{name}_{number}", "AttributeType": "Scalar", "Center": center}
            arrays.add(SubElement(grid, "Attribute", details), column)
