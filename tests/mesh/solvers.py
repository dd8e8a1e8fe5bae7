"""Synthetic runs in every format, written by PyVista, by meshio, or by hand after each format's specification.

The mesh is four unit squares. Node n lies at (n % 3, n // 3), and the velocity is
100 run + 10 frame + node + axis / 10 along x and y, with the pressure as minus its first component.
"""

import h5py
import numpy as np

POINTS = np.array([[n % 3, n // 3, 0] for n in range(9)], float)
QUADS = np.array([[0, 1, 4, 3], [1, 2, 5, 4], [3, 4, 7, 6], [4, 5, 8, 7]])
EDGES = {(a, b) for a in range(9) for b in range(9) if np.linalg.norm(POINTS[a] - POINTS[b]) == 1}
TIMES = (0.0, 0.5, 1.0)
SIDES = {"inlet": [0, 3, 6], "outlet": [2, 5, 8], "wall_low": [0, 1, 2], "wall_high": [6, 7, 8]}


def pyvista():
    import pyvista

    return pyvista


def velocity(run=0, frames=3):
    return (100 * run + 10 * np.arange(frames)[:, None, None] + np.arange(9)[:, None] + np.arange(3) / 10) * [1, 1, 0]


def grid_of(values, points=POINTS, cells=QUADS, cell_type=9):
    grid = pyvista().UnstructuredGrid({cell_type: np.asarray(cells)}, np.asarray(points, float))
    grid["U"], grid["p"] = values, -values[:, 0]
    return grid


def write_collection(path, files, times):
    rows = "".join(f'<DataSet timestep="{time}" file="{file}"/>\n' for file, time in zip(files, times, strict=True))
    path.write_text(f'<VTKFile type="Collection">\n<Collection>\n{rows}</Collection>\n</VTKFile>\n')
    return path


def write_grids(folder, grids, times=None, suffix=".vtu"):
    """A .pvd of any datasets."""
    (folder / "frames").mkdir(parents=True, exist_ok=True)
    files = [f"frames/flow_{number}{suffix}" for number in range(len(grids))]
    for grid, file in zip(grids, files, strict=True):
        grid.save(folder / file)
    return write_collection(folder / "case.pvd", files, times or [number / 2 for number in range(len(grids))])


def write_pvd(folder, values, times=None):
    return write_grids(folder, list(map(grid_of, values)), times)


def write_series(folder, values, names=("flow_2.vtu", "flow_6.vtu", "flow_10.vtu"), **options):
    folder.mkdir(parents=True, exist_ok=True)
    for frame, name in zip(values, names, strict=True):
        grid_of(frame).save(folder / name, **options)
    return folder


def write_legacy(folder, values):
    """Binary legacy files are big-endian."""
    return write_series(folder, values, ("t0.5.vtk", "t0.75.vtk", "t1.vtk"), binary=True)


def write_image(folder, values):
    images = [pyvista().ImageData(dimensions=(3, 3, 1)) for _ in values]
    for image, frame in zip(images, values, strict=True):
        image["U"], image["p"] = frame, -frame[:, 0]
    return write_grids(folder, images, suffix=".vti")


def write_pieces(folder, values):
    """Two processes, which share some nodes. The second has the last square, and a ghost of one of the first's."""
    folder.mkdir(parents=True, exist_ok=True)
    for step, frame in enumerate(values):
        grid_of(frame[:8], POINTS[:8], QUADS[:3]).save(folder / f"flow_{step}_0.vtu")
        nodes = [1, 2, 4, 5, 7, 8]
        second = grid_of(frame[nodes], POINTS[nodes], [[0, 1, 3, 2], [2, 3, 5, 4]])
        second.cell_data["vtkGhostType"] = np.uint8([1, 0])
        second.save(folder / f"flow_{step}_1.vtu")
        pieces = "".join(f'<Piece Source="flow_{step}_{rank}.vtu"/>' for rank in (0, 1))
        text = f'<VTKFile type="PUnstructuredGrid"><PUnstructuredGrid>{pieces}</PUnstructuredGrid></VTKFile>'
        (folder / f"flow_{step}.pvtu").write_text(text)
    return folder


def write_multiblock(folder, values):
    sides = {name: pyvista().lines_from_points(POINTS[nodes]) for name, nodes in SIDES.items()}
    blocks = [{"fluid": grid_of(frame), "boundary": pyvista().MultiBlock(sides)} for frame in values]
    return write_grids(folder, list(map(pyvista().MultiBlock, blocks)), suffix=".vtm")


def write_meshio_xdmf(folder, values, storage="HDF"):
    import contextlib

    import meshio

    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(folder), meshio.xdmf.TimeSeriesWriter("case.xdmf", storage) as writer:
        writer.write_points_cells(POINTS, [("quad", QUADS)])
        for time, frame in zip(TIMES, values, strict=True):
            writer.write_data(time, point_data={"U": frame, "p": -frame[:, 0]})
    return folder / "case.xdmf"


def write_fenics_xdmf(folder, values):
    """As FEniCSx writes: the mesh once, then one collection for each field. The arrays are big-endian."""

    def item(name, array):
        file[name] = array.astype(array.dtype.newbyteorder(">"))
        return f'<DataItem Dimensions="{" ".join(map(str, array.shape))}" Format="HDF">case.h5:/{name}</DataItem>'

    folder.mkdir(parents=True, exist_ok=True)
    pointer = "xpointer(/Xdmf/Domain/Grid[@GridType='Uniform'][1]/*[self::Topology or self::Geometry])"
    with h5py.File(folder / "case.h5", "w") as file:
        text = f'<Grid Name="mesh" GridType="Uniform"><Topology TopologyType="Quadrilateral">{item("cells", QUADS)}'
        text += f'</Topology><Geometry GeometryType="XYZ">{item("points", POINTS)}</Geometry></Grid>\n'
        for name, frames in {"U": values, "p": -values[..., :1]}.items():
            text += f'<Grid Name="{name}" GridType="Collection" CollectionType="Temporal">\n'
            for step, frame in enumerate(frames):
                text += f'<Grid Name="{name}"><xi:include xpointer="{pointer}"/><Time Value="{TIMES[step]}"/>'
                text += f'<Attribute Name="{name}" Center="Node">{item(f"{name}/{step}", frame)}</Attribute></Grid>\n'
            text += "</Grid>\n"
    head = '<Xdmf Version="3.0" xmlns:xi="https://www.w3.org/2001/XInclude">'
    (folder / "case.xdmf").write_text(f"{head}<Domain>\n{text}</Domain></Xdmf>\n")
    return folder / "case.xdmf"


def write_vtkhdf(folder, values):
    folder.mkdir(parents=True, exist_ok=True)
    steps = np.arange(len(values))
    with h5py.File(folder / "case.vtkhdf", "w") as file:
        root = file.create_group("VTKHDF")
        root.attrs["Version"], root.attrs["Type"] = [2, 0], np.bytes_("UnstructuredGrid")
        root.update(NumberOfPoints=[9], NumberOfCells=[4], NumberOfConnectivityIds=[16], Points=POINTS)
        root.update(Connectivity=QUADS.ravel(), Offsets=4 * np.arange(5), Types=np.full(4, 9, "u1"))
        root["PointData/U"], root["PointData/p"] = values.reshape(-1, 3), -values[..., 0].ravel()
        group = root.create_group("Steps")
        group.attrs["NSteps"] = len(values)
        group.update(Values=TIMES, NumberOfParts=0 * steps + 1, PartOffsets=0 * steps, PointOffsets=0 * steps)
        group.update(CellOffsets=0 * steps[:, None], ConnectivityIdOffsets=0 * steps[:, None])
        group["PointDataOffsets/U"] = group["PointDataOffsets/p"] = 9 * steps
    return folder / "case.vtkhdf"


def write_ensight(folder, values):
    """EnSight Gold in ASCII, with a part for the fluid and one for each side."""

    def floats(array):
        return "".join(f"{value:12.5e}\n" for value in array.T.ravel())

    folder.mkdir(parents=True, exist_ok=True)
    parts = [("fluid", list(range(9)), "quad4", QUADS)]
    parts += [(name, nodes, "bar2", np.array([[0, 1], [1, 2]])) for name, nodes in SIDES.items()]
    geometry = "synthetic\nmesh\nnode id off\nelement id off\n"
    for number, (name, nodes, kind, cells) in enumerate(parts, 1):
        geometry += f"part\n{number:10}\n{name}\ncoordinates\n{len(nodes):10}\n{floats(POINTS[nodes])}"
        geometry += f"{kind}\n{len(cells):10}\n" + "".join("".join(f"{n + 1:10}" for n in row) + "\n" for row in cells)
    (folder / "mesh.geo").write_text(geometry)
    for step, frame in enumerate(values):
        for name, array in {"U": frame, "p": -frame[:, :1]}.items():
            text = "".join(f"part\n{n:10}\ncoordinates\n{floats(array[part[1]])}" for n, part in enumerate(parts, 1))
            (folder / f"{name}.{step:03}").write_text(f"{name}\n{text}")
    (folder / "flow.case").write_text(
        "FORMAT\ntype: ensight gold\nGEOMETRY\nmodel: mesh.geo\nVARIABLE\nvector per node: 1 U U.***\n"
        "scalar per node: 1 p p.***\nTIME\ntime set: 1\nnumber of steps: 3\nfilename start number: 0\n"
        "filename increment: 1\ntime values: 0 0.5 1\n"
    )
    return folder / "flow.case"


def write_openfoam(folder, speeds=(1, 2, 3)):
    """The four squares, one cell thick. U is (speed, 0, 0) in the cells, and the walls hold it at 0."""

    def write(name, kind, body):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        head = f"FoamFile\n{{\nversion 2.0;\nformat ascii;\nclass {kind};\nobject {name.split('/')[-1]};\n}}\n"
        (folder / name).write_text(head + body + "\n")

    def listed(items):
        return f"{len(items)}\n(\n" + "\n".join(map(str, items)) + "\n)"

    def upright(a, b):
        return [a, b, b + 9, a + 9]

    inner = [(upright(1, 4), 0, 1), (upright(4, 3), 0, 2), (upright(5, 4), 1, 3), (upright(4, 7), 2, 3)]
    patches = {
        "inlet": ("patch", [(upright(3, 0), 0), (upright(6, 3), 2)]),
        "outlet": ("patch", [(upright(2, 5), 1), (upright(5, 8), 3)]),
        "wall_low": ("wall", [(upright(0, 1), 0), (upright(1, 2), 1)]),
        "wall_high": ("wall", [(upright(7, 6), 2), (upright(8, 7), 3)]),
        "frontAndBack": ("empty", [(face, n) for n, quad in enumerate(QUADS) for face in (quad[::-1], quad + 9)]),
    }
    faces, boundary = [each[:2] for each in inner], []
    for name, (kind, members) in patches.items():
        boundary.append(f"{name}\n{{\ntype {kind};\nnFaces {len(members)};\nstartFace {len(faces)};\n}}")
        faces += members
    mesh = "constant/polyMesh"
    write(f"{mesh}/points", "vectorField", listed([f"({x} {y} {z})" for z in (0, 0.1) for x, y, _ in POINTS]))
    write(f"{mesh}/faces", "faceList", listed([f"4({' '.join(map(str, face))})" for face, _ in faces]))
    write(f"{mesh}/owner", "labelList", listed([owner for _, owner in faces]))
    write(f"{mesh}/neighbour", "labelList", listed([each[2] for each in inner]))
    write(f"{mesh}/boundary", "polyBoundaryMesh", listed(boundary))
    write("system/controlDict", "dictionary", "startTime 0;\nendTime 1;\ndeltaT 0.5;")
    conditions = {
        "patch": "type zeroGradient;",
        "wall": "type fixedValue; value uniform (0 0 0);",
        "empty": "type empty;",
    }
    sides = "\n".join(f"{name} {{ {conditions[kind]} }}" for name, (kind, _) in patches.items())
    for time, speed in zip(TIMES, speeds, strict=True):
        body = f"dimensions [0 1 -1 0 0 0 0];\ninternalField uniform ({speed} 0 0);\nboundaryField\n{{\n{sides}\n}}"
        write(f"{time:g}/U", "volVectorField", body)
    (folder / "case.foam").touch()
    return folder / "case.foam"


def arrays_of(values, **others):
    return {"mesh_pos": POINTS, "cells": QUADS, "U": values, "p": -values[..., 0]} | others


def write_npz(path, values, **others):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **{name: each for name, each in arrays_of(values, **others).items() if each is not None})
    return path


def write_h5(folder, values):
    folder.mkdir(parents=True, exist_ok=True)
    with h5py.File(folder / "run.h5", "w") as file:
        file.update(arrays_of(values.astype(">f8"), times=TIMES))
    return folder / "run.h5"


WRITERS = {
    "pvd": write_pvd,
    "numbered": write_series,
    "legacy": write_legacy,
    "image": write_image,
    "pieces": write_pieces,
    "multiblock": write_multiblock,
    "meshio_xdmf": write_meshio_xdmf,
    "inline_xdmf": lambda folder, values: write_meshio_xdmf(folder, values, "XML"),
    "fenics_xdmf": write_fenics_xdmf,
    "vtkhdf": write_vtkhdf,
    "ensight": write_ensight,
    "npz": lambda folder, values: write_npz(folder / "run.npz", values, times=TIMES),
    "h5": write_h5,
}


def build(project, source, **settings):
    """Build the dataset `a`, and return its result folder."""
    project.configure(a={"kind": "mesh", "source": source, **settings})
    project.build()
    return project.results / "a"


def edges_of(sample, key="edge_index"):
    pairs = list(zip(*sample[key].tolist(), strict=True))
    assert len(pairs) == len(set(pairs))
    return set(pairs)


def edges_by_vtk(grid):
    lines = grid.extract_all_edges().lines.reshape(-1, 3)[:, 1:].tolist()
    return {pair for a, b in lines for pair in ((a, b), (b, a))}
