"""Reads every format that VTK has a sound reader for.

VTK's readers are called directly. Through PyVista, a small frame takes 1.4 times as long, and a reader's error is
only logged.
"""

import math
import mmap
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline

from datakiln.core.errors import DataError, prefixed
from datakiln.mesh.run_options import DecodeOptions, FrameChoice
from datakiln.mesh.solvers.ensight import check_variable_files
from datakiln.mesh.solvers.openfoam import CONSTRAINT_TYPES, FoamCase, patch_types
from datakiln.mesh.solvers.parts import MeshPart, Place, SourceFrame
from datakiln.mesh.solvers.run_files import PIECEWISE_SUFFIXES, FrameFiles, format_of, pieces_of
from datakiln.mesh.solvers.vtk_datasets import PartMaker, stated_time
from datakiln.mesh.solvers.vtk_messages import failing_on_complaints


class _VtkReader(NamedTuple):
    """One of VTK's readers. A job imports only the modules that its runs need."""

    module: str
    name: str
    switches: tuple[str, ...] = ()
    """The methods that make it read everything. They are called once it has seen what the file holds."""


_LEGACY_KINDS = ("Scalars", "Vectors", "Normals", "Tensors", "ColorScalars", "TCoords", "Fields")
_CGNS_KINDS = ("Bases", "Families", "PointArrays", "CellArrays")
# By suffix for VTK's own files, and otherwise by format.
_READERS = {
    ".vtu": _VtkReader("vtkIOXML", "vtkXMLUnstructuredGridReader"),
    ".vtp": _VtkReader("vtkIOXML", "vtkXMLPolyDataReader"),
    ".vts": _VtkReader("vtkIOXML", "vtkXMLStructuredGridReader"),
    ".vtr": _VtkReader("vtkIOXML", "vtkXMLRectilinearGridReader"),
    ".vti": _VtkReader("vtkIOXML", "vtkXMLImageDataReader"),
    ".vtm": _VtkReader("vtkIOXML", "vtkXMLMultiBlockDataReader"),
    ".vtk": _VtkReader("vtkIOLegacy", "vtkDataSetReader", tuple(f"ReadAll{kind}On" for kind in _LEGACY_KINDS)),
    "vtkhdf": _VtkReader("vtkIOHDF", "vtkHDFReader"),
    "ensight": _VtkReader("vtkIOEnSight", "vtkGenericEnSightReader"),
    "exodus": _VtkReader("vtkIOIOSS", "vtkIOSSReader"),
    "cgns": _VtkReader(
        "vtkIOCGNSReader", "vtkCGNSReader", ("LoadBndPatchOn", *(f"EnableAll{kind}" for kind in _CGNS_KINDS))
    ),
    "fluent": _VtkReader("vtkIOGeometry", "vtkFLUENTReader", ("EnableAllCellArrays",)),
    "fluent_cff": _VtkReader("vtkIOFLUENTCFF", "vtkFLUENTCFFReader", ("EnableAllCellArrays",)),
    "tecplot": _VtkReader("vtkIOGeometry", "vtkTecplotReader"),
    "stl": _VtkReader("vtkIOGeometry", "vtkSTLReader"),
    "ply": _VtkReader("vtkIOPLY", "vtkPLYReader"),
}
# The arrays that the reader of Exodus adds to the solver's.
_EXODUS_BOOKKEEPING = ("ids", "object_id", "file_id", "element_side")


def read_frame_files(frames: Sequence[FrameFiles], options: DecodeOptions) -> Iterator[SourceFrame]:
    """Yield the chosen frames of a run that has its own files for each."""
    maker = PartMaker(options.location)
    times = [frame.time for frame in frames]
    if options.frames.has_bounds and None in times:  # Only the files themselves can tell their times.
        stated = [_read_frame(frame, maker).time for frame in frames]
        times = stated if None not in stated else [frame.number for frame in frames]
    for number in options.frames.among(times):
        yield _read_frame(frames[number], maker)


def read_time_steps(file: Path, options: DecodeOptions) -> Iterator[SourceFrame]:
    """Yield the chosen frames of a run that one of VTK's readers steps through."""
    run_format, maker = format_of(file), PartMaker(options.location)
    with failing_on_complaints(file):
        reader = _open(file)
        times = reader.GetOutputInformation(0).Get(vtkStreamingDemandDrivenPipeline.TIME_STEPS()) or [None]
    boundaries_win_over: tuple[Place, ...] = ("nodes", "cells") if run_format == "ensight" else ()
    for number in options.frames.among(times):
        frame = SourceFrame(file, [], times[number], boundaries_win_over=boundaries_win_over)
        with failing_on_complaints(frame.place):
            data = _read_at(reader, frame.time)
        with prefixed(file):
            parts = list(maker.parts_of(data, (), ()))
        for part in parts if run_format == "exodus" else ():
            for name in _EXODUS_BOOKKEEPING:
                part.fields.pop(name, None)
        yield replace(frame, parts=parts)


def read_openfoam(entry: Path, options: DecodeOptions) -> Iterator[SourceFrame]:
    """Yield the chosen frames of an OpenFOAM case. Each processor of one that was not reconstructed is a part."""
    case, maker = FoamCase(entry), PartMaker(options.location)
    times = case.times()
    chosen = [times[number] for number in (options.times or FrameChoice(only_last=case.is_steady)).among(times)]
    pieces = [_FoamPiece(folder, chosen[0], options, case.is_decomposed) for folder in case.pieces]
    for time in chosen:
        frame = SourceFrame(entry, [], time, boundaries_win_over=("cells",))
        with failing_on_complaints(frame.place):
            parts = [part for piece in pieces for part in piece.parts_at(time, maker)]
        yield replace(frame, parts=parts)


class _FoamPiece:
    """VTK's reader of a case, or of one of its processors."""

    def __init__(self, folder: Path, first_time: float, options: DecodeOptions, is_processor: bool) -> None:
        self._folder, self._patch_types = folder, patch_types(folder)
        self._reader = reader = import_module("vtkmodules.vtkIOGeometry").vtkOpenFOAMReader()
        reader.SetFileName(str(folder.absolute() / "case.foam"))  # It need not exist.
        reader.SetSkipZeroTime(first_time > 0)
        # VTK would work out the values at a processor's outer nodes from that processor's cells alone.
        reader.SetCreateCellToPoint(options.location == "nodes" and not is_processor)
        # Here VTK looks at the first time, which may not be kept. What is wrong in a kept one, it says again.
        with suppress(DataError), failing_on_complaints(folder):
            reader.UpdateInformation()
        for index in range(reader.GetNumberOfPatchArrays()):
            name = reader.GetPatchArrayName(index)
            is_seam = self._patch_types.get(name.rpartition("/")[2]) == "processor"
            # A group of patches would repeat them.
            reader.SetPatchArrayStatus(name, name.endswith("internalMesh") or ("patch/" in name and not is_seam))
        reader.DisableAllLagrangianArrays()
        names = [reader.GetCellArrayName(index) for index in range(reader.GetNumberOfCellArrays())]
        # If a name in `fields` is unknown, all are read, so that the error can list them.
        if (wanted := options.wanted) and all({name, name.rpartition(".")[0]} & set(names) for name in wanted):
            for name in names:
                reader.SetCellArrayStatus(name, name in wanted)

    def parts_at(self, time: float, maker: PartMaker) -> Iterator[MeshPart]:
        """Yield the cells and the patches at one time."""
        known = self._reader.GetOutputInformation(0).Get(vtkStreamingDemandDrivenPipeline.TIME_STEPS()) or ()
        if not any(math.isclose(time, step) for step in known):  # VTK would read the nearest.
            raise DataError(
                f"{self._folder} has no mesh, or lacks the time {time:g}.\n"
                "Copy it again, or leave that time out with `times`."
            )
        for part in maker.parts_of(_read_at(self._reader, time), (), (self._folder,)):
            yield replace(part, is_constraint=self._patch_types.get(part.name) in CONSTRAINT_TYPES)


def _read_frame(frame: FrameFiles, maker: PartMaker) -> SourceFrame:
    parts: list[MeshPart] = []
    time = frame.time
    for number, (name, path, repeated_in) in enumerate(frame.parts):
        for piece, file in enumerate(pieces_of(path) if path.suffix.lower() in PIECEWISE_SUFFIXES else [path]):
            with failing_on_complaints(file):
                data = _read_at(_open(file), None)
            if data is None:
                raise DataError(f"{file} is damaged, or is not what its name says.\nWrite or copy it again.")
            with prefixed(file):
                found = maker.parts_of(data, (name,) if name else (), (number, piece))
                parts += [replace(part, repeated_in=repeated_in) for part in found]
            time = stated_time(data) if time is None else time
    return SourceFrame(frame.parts[0].file, parts, time, frame.number, boundaries_win_over=("cells",))


def _open(file: Path) -> Any:
    """Return the reader for a file, set to read all that it holds."""
    run_format = format_of(file)
    if (chosen := _READERS.get(file.suffix.lower()) or _READERS.get(str(run_format))) is None:
        raise DataError(f"{file} is not a file of one frame.\nName such files only, as a .vtu is.")
    reader = getattr(import_module(f"vtkmodules.{chosen.module}"), chosen.name)()
    if run_format == "ensight":
        check_variable_files(file)
        reader.SetCaseFileName(str(file.absolute()))
    else:
        reader.SetFileName(str(file))
    if run_format == "tecplot":
        _check_one_time(file)
    if run_format == "exodus":
        _check_exodus_layout(file)
    if run_format != "vtk":
        reader.UpdateInformation()
    for switch in chosen.switches:
        getattr(reader, switch)()
    if run_format == "exodus":
        reader.GetSideSetSelection().EnableAllArrays()
        reader.GetNodeSetSelection().EnableAllArrays()
    return reader


def _read_at(reader: Any, time: float | None) -> Any:
    if time is None:
        reader.Update()
    else:
        reader.UpdateTimeStep(time)
    return reader.GetOutputDataObject(0)


def _check_exodus_layout(file: Path) -> None:
    """Refuse a file that does not say how it stores values on nodes. VTK would give whatever its memory held."""
    import netCDF4

    with suppress(OSError), netCDF4.Dataset(file) as content:
        if "vals_nod_var1" in content.variables and not getattr(content, "file_size", 0):
            raise DataError(
                f"{file} lacks the attribute `file_size`, as meshio's Exodus files do, so its values cannot be read.\n"
                "Convert it with `meshio convert FILE.exo FILE.vtu`."
            )


def _check_one_time(file: Path) -> None:
    """Refuse a Tecplot file whose zones are different times, which VTK would give as the parts of one frame."""
    if not file.stat().st_size:
        return
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as text:
        times = set(re.findall(rb"(?i)SOLUTIONTIME\s*=\s*([^\s,]+)", text))
    if len(times) > 1:
        raise DataError(f"{file} holds {len(times):,} times.\nSave each in a numbered file of its own, in one folder.")
