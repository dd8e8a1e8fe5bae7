"""Reads the formats that VTK has readers for: its own files, VTKHDF, EnSight and OpenFOAM.

VTK's readers are called directly. Through PyVista, a small frame takes 1.4 times as long, and a reader's error is
only logged.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from vtkmodules.vtkCommonCore import vtkLogger, vtkOutputWindow, vtkStringOutputWindow
from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline

from datakiln.core.errors import DataError, prefixed
from datakiln.mesh.solvers.ensight import check_variable_files
from datakiln.mesh.solvers.parts import Block, CellCache, SourceFrame
from datakiln.mesh.solvers.run_files import PIECEWISE_SUFFIXES, FrameFiles, RunFormat, pieces_of
from datakiln.mesh.solvers.vtk_datasets import blocks_of, stated_time

# Each reader's module and class. A job imports only the modules that its runs need.
_READERS = {
    ".vtu": ("vtkIOXML", "vtkXMLUnstructuredGridReader"),
    ".vtp": ("vtkIOXML", "vtkXMLPolyDataReader"),
    ".vts": ("vtkIOXML", "vtkXMLStructuredGridReader"),
    ".vtr": ("vtkIOXML", "vtkXMLRectilinearGridReader"),
    ".vti": ("vtkIOXML", "vtkXMLImageDataReader"),
    ".vtm": ("vtkIOXML", "vtkXMLMultiBlockDataReader"),
    ".vtk": ("vtkIOLegacy", "vtkDataSetReader"),
    "vtkhdf": ("vtkIOHDF", "vtkHDFReader"),
    "ensight": ("vtkIOEnSight", "vtkGenericEnSightReader"),
    "openfoam": ("vtkIOGeometry", "vtkOpenFOAMReader"),
}
# Without being told, the legacy reader takes only the first array of each of these kinds.
_LEGACY_KINDS = ("Scalars", "Vectors", "Normals", "Tensors", "ColorScalars", "TCoords", "Fields")


def read_frame_files(frames: Iterable[FrameFiles]) -> Iterator[SourceFrame]:
    """Yield the frames of a run that has its own VTK files for each."""
    cache = CellCache()
    for frame in frames:
        blocks: list[Block] = []
        time = frame.time
        for part, (name, path) in enumerate(frame.parts):
            for piece, file in enumerate(pieces_of(path) if path.suffix.lower() in PIECEWISE_SUFFIXES else [path]):
                with _failing_on_errors(file):
                    data = _read_file(file)
                with prefixed(file):
                    blocks += blocks_of(data, name, cache, (part, piece))
                time = stated_time(data) if time is None else time
        yield SourceFrame(frame.parts[0][1], blocks, time, frame.number)


def read_time_steps(file: Path, run_format: RunFormat) -> Iterator[SourceFrame]:
    """Yield the frames of a VTKHDF file, an EnSight case or an OpenFOAM case."""
    if run_format == "ensight":
        check_variable_files(file)
    reader, cache = _new_reader(run_format), CellCache()
    with _failing_on_errors(file):
        set_file_name = reader.SetCaseFileName if run_format == "ensight" else reader.SetFileName
        set_file_name(str(file.absolute()))
        reader.UpdateInformation()
        if run_format == "openfoam":
            _choose_patches(reader)
        times = reader.GetOutputInformation(0).Get(vtkStreamingDemandDrivenPipeline.TIME_STEPS())
    for time in times or [None]:
        with _failing_on_errors(file if time is None else f"{file} at time {time:g}"):
            if time is None:
                reader.Update()
            else:
                reader.UpdateTimeStep(time)
        with prefixed(file):
            blocks = list(blocks_of(reader.GetOutputDataObject(0), "", cache, ()))
        yield SourceFrame(file, blocks, time)


def _new_reader(key: str) -> Any:
    module, name = _READERS[key]
    return getattr(import_module(f"vtkmodules.{module}"), name)()


def _read_file(file: Path) -> Any:
    """Return the VTK dataset in a file of one frame, read by the reader for its suffix."""
    if (suffix := file.suffix.lower()) not in _READERS:
        raise DataError(f"{file} is not a VTK file of one frame.\nName such files only, as a .vtu is.")
    reader = _new_reader(suffix)
    if suffix == ".vtk":
        for kind in _LEGACY_KINDS:
            getattr(reader, f"ReadAll{kind}On")()
    reader.SetFileName(str(file))
    reader.Update()
    if (data := reader.GetOutputDataObject(0)) is None:
        raise DataError(f"{file} is damaged, or is no VTK file.\nWrite or copy it again, or leave the run out.")
    return data


def _choose_patches(reader: Any) -> None:
    """Read the cells and every patch, but no group of patches, which would repeat them."""
    for index in range(reader.GetNumberOfPatchArrays()):
        name = reader.GetPatchArrayName(index)
        reader.SetPatchArrayStatus(name, name.endswith("internalMesh") or "patch/" in name)
    reader.DisableAllLagrangianArrays()


@contextmanager
def _failing_on_errors(place: object) -> Iterator[None]:
    """Raise what VTK complains of. Left alone, it prints that and goes on with an empty or half-read dataset."""
    window, previous = vtkStringOutputWindow(), vtkOutputWindow.GetInstance()
    vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
    vtkOutputWindow.SetInstance(window)
    try:
        yield
    finally:
        vtkOutputWindow.SetInstance(previous)
    # A message is a line that names VTK's own source file, and then the text, after the reader's class and address.
    messages = re.split(r"^(ERROR|Warning|Generic Warning): In .*\n", _text_of(window), flags=re.MULTILINE)
    for level, text in zip(messages[1::2], messages[2::2], strict=True):
        failed = level == "ERROR" or re.search("error|size mismatch|unexpected", text, re.IGNORECASE)
        # An information key is a note beside an array, such as its range, which VTK cannot read back if it is NaN.
        if failed and "InformationKey" not in text:
            reason = " ".join(re.sub(r"^\w+ \(0x\w+\): ", "", text).split())[:300].rstrip(".!")
            raise DataError(f"{place} cannot be read: {reason}.\nWrite or copy it again, or leave the run out.")


def _text_of(window: Any) -> str:
    text = window.GetOutput()
    return text.decode(errors="replace") if isinstance(text, bytes) else str(text)
