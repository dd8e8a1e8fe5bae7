"""Lists the files behind a run, and which of them hold which frame, without reading a mesh or a field."""

import glob
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from datakiln.core.errors import DataError
from datakiln.core.sources import missing_source
from datakiln.core.wording import size_text

RunFormat = Literal["pvd", "xdmf", "vtkhdf", "ensight", "openfoam", "vtk", "series", "arrays"]

PIECEWISE_SUFFIXES = (".pvtu", ".pvtp", ".pvts", ".pvtr", ".pvti")
VTK_SUFFIXES = (".vtm", *PIECEWISE_SUFFIXES, ".vtu", ".vtp", ".vts", ".vtr", ".vti", ".vtk")
"""The files that hold one frame. Those that refer to other files come first."""
FORMATS: dict[str, RunFormat] = {
    ".pvd": "pvd",
    **dict.fromkeys((".xdmf", ".xmf"), "xdmf"),
    ".vtkhdf": "vtkhdf",
    **dict.fromkeys((".case", ".encas"), "ensight"),
    **dict.fromkeys((".foam", ".openfoam"), "openfoam"),
    **dict.fromkeys(VTK_SUFFIXES, "vtk"),
    **dict.fromkeys((".npz", ".h5", ".hdf5"), "arrays"),
}
MAX_INDEX_BYTES = 200_000_000
MAX_NESTING = 16


class FrameFiles(NamedTuple):
    """The VTK files of one frame."""

    parts: list[tuple[str, Path]]
    """Each file, after the name of the part of the mesh that it holds."""
    time: float | None = None
    number: float | None = None
    """The number in the file's name, in a folder of numbered files."""


def format_of(file: Path) -> RunFormat | None:
    """Tell a run's format by its file's name."""
    return "openfoam" if file.name == "controlDict" else FORMATS.get(file.suffix.lower())


def files_behind(entry: Path, run_format: RunFormat) -> Iterator[Path]:
    """Yield every file that reading the run depends on. Refuses a run that names a file that is not there."""
    if run_format == "openfoam":
        yield from _openfoam_files(_openfoam_case(entry))
    elif run_format == "ensight":
        yield entry
        yield from (file for _, files in ensight_file_sets(entry) for file in files)
    elif run_format == "series":
        for frame in numbered_frames(entry):
            yield from _with_references(frame.parts[0][1])
    else:
        yield from _with_references(entry)


def parse_xml(file: Path) -> ElementTree.Element:
    """Return the root of an index file such as a .pvd or an .xdmf."""
    if file.stat().st_size > MAX_INDEX_BYTES:
        raise DataError(
            f"{file} has over {size_text(MAX_INDEX_BYTES)} of XML.\nWrite its arrays to files of their own."
        )
    try:
        return ElementTree.parse(file).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DataError(
            f"{file} is not whole XML: {error}.\nIf the solver was stopped while writing it, add the closing tags."
        ) from None


def referenced(file: Path, reference: str) -> Path:
    """Return the file that another names, perhaps with the backslashes of Windows. It must exist."""
    path = file.parent / reference.strip().replace("\\", "/")
    if not path.is_file():
        raise missing_source(f"{path} is missing, and {file.name} names it.")
    return path


def collection_frames(file: Path) -> list[FrameFiles]:
    """Return the frames of a .pvd file in the order of their times. Without times, its files are one frame's parts."""
    parts: dict[float | None, list[tuple[str, Path]]] = defaultdict(list)
    for each in parse_xml(file).iter("DataSet"):
        path = referenced(file, each.get("file", ""))
        time = parse_time(file, each.attrib["timestep"]) if each.get("timestep") else None
        parts[time].append((each.get("name") or each.get("group") or path.stem, path))
    if not parts or (None in parts and len(parts) > 1):
        raise DataError(f"{file} lists no frames, or some without a `timestep`.\nWrite it anew, or leave the run out.")
    return [FrameFiles(parts[time], time) for time in sorted(parts, key=lambda time: time or 0)]


def parse_time(file: Path, text: str) -> float:
    """Return a frame's time from the text that `file` gives for it."""
    if not _is_number(text):
        raise DataError(f"{file} gives a frame the time {text[:40]!r}.\nWrite it as a number, with a decimal point.")
    return float(text)


def pieces_of(file: Path) -> list[Path]:
    """Return the files that a parallel solver's processes wrote for one .pvtu file or the like."""
    return [referenced(file, piece.get("Source", "")) for piece in parse_xml(file).iter("Piece")]


def numbered_frames(folder: Path) -> list[FrameFiles]:
    """Return a folder's VTK files in the order of the last number in their names."""
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    by_suffix = {suffix: [name for name in names if name.lower().endswith(suffix)] for suffix in VTK_SUFFIXES}
    present = [suffix for suffix, found in by_suffix.items() if found]
    # Beside a file such as a .pvtu lie the pieces that it names, which are no frames.
    has_index = present and present[0] in (".vtm", *PIECEWISE_SUFFIXES)
    files = [name for suffix in (present[:1] if has_index else present) for name in by_suffix[suffix]]
    if len(files) == 1:
        return [FrameFiles([("", folder / files[0])])]
    numbered = sorted(zip(_frame_numbers(folder, files), files, strict=True))
    for (number, name), (next_number, next_name) in pairwise(numbered):
        if number == next_number:
            raise DataError(f"{folder / name} and {next_name} have the same number.\nKeep one, and move the other.")
    return [FrameFiles([("", folder / name)], number=number) for number, name in numbered]


def ensight_file_sets(case: Path) -> Iterator[tuple[str, list[Path]]]:
    """Yield the key of each line of a case file, such as `model`, with the files that a word on it names."""
    with case.open(encoding="utf-8", errors="surrogateescape") as lines:
        entries = [line.split(":", 1) for line in lines if ":" in line and not line.startswith("#")]
    for key, value in entries:
        for word in re.findall(r'"[^"]+"|\S+', value):
            pattern = "[0-9]".join(map(glob.escape, word.strip('"').split("*")))  # A `*` is a digit of a step.
            matches = (case.parent / name for name in sorted(glob.glob(pattern, root_dir=case.parent)))
            if files := list(filter(Path.is_file, matches)):
                yield key.strip().lower(), files


def _openfoam_case(entry: Path) -> Path:
    """Return the folder of the case whose .foam file or controlDict is `entry`."""
    return entry.parent.parent if entry.name == "controlDict" else entry.parent


def _frame_numbers(folder: Path, files: Sequence[str]) -> list[float]:
    """Return the number in each name. It may be a time, as in `flow_0.25.vtu` or `flow_1e-3.vtu`."""
    if not files:
        raise missing_source(f"{folder} holds no VTK files.")
    matches = [re.fullmatch(r"(.*?)(\d+(?:\.\d+)?(?:[eE][-+]\d+)?)(\D*)", name) for name in files]
    forms = [match and (match[1], match[3].lower()) for match in matches]
    if odd := [name for name, form in zip(files, forms, strict=True) if not form or form != forms[0]]:
        other = odd[0] if odd[0] != files[0] else files[1]
        raise DataError(
            f"{folder} holds VTK files that are not one numbered series, such as {files[0]} and {other}.\n"
            "Move the others away. "
            f"If each file is a steady run, set `source` to '{folder}/*{Path(other).suffix}'."
        )
    texts = [match[2] for match in matches if match]
    wholes, _, fractions = zip(*(text.partition(".") for text in texts), strict=True)
    # In `case1.9` and `case1.10`, the point sets off a counter. A time would have been written `1.1`.
    differ_after_the_point = all(fractions) and len(set(wholes)) == 1 and len(set(map(len, fractions))) > 1
    is_counter = differ_after_the_point and any(re.fullmatch(r"[1-9]\d*0", each) for each in fractions)
    return list(map(float, fractions if is_counter else texts))


def _with_references(file: Path, depth: int = 0) -> Iterator[Path]:
    """Yield a file, and the files that it names, directly or not."""
    if depth > MAX_NESTING:
        raise DataError(f"{file} is named by a file that it names itself.\nRemove one of the references.")
    yield file
    suffix = file.suffix.lower()
    if suffix in (".pvd", ".vtm"):
        named = [each.attrib["file"] for each in parse_xml(file).iter("DataSet") if each.get("file")]
        for name in dict.fromkeys(named):
            yield from _with_references(referenced(file, name), depth + 1)
    elif suffix in PIECEWISE_SUFFIXES:
        yield from pieces_of(file)
    elif FORMATS.get(suffix) == "xdmf":
        yield from _xdmf_references(file, {file.resolve()})


def _xdmf_references(file: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield the array files and included files of an XDMF file. `seen` holds the XML files that were followed."""
    array_files, included = set(), set()
    for element in parse_xml(file).iter():
        storage = element.get("Format", "").upper()
        if element.tag.endswith("include") and element.get("href"):
            included.add(element.attrib["href"])
        elif storage in ("HDF", "BINARY") and (text := (element.text or "").strip()) and not element.get("Reference"):
            array_files.add(text.rpartition(":")[0] if storage == "HDF" else text)
    yield from (referenced(file, name) for name in sorted(array_files))
    for path in (referenced(file, name) for name in sorted(included)):
        if path.resolve() not in seen:
            seen.add(path.resolve())
            yield path
            yield from _xdmf_references(path, seen)


def _openfoam_files(case: Path) -> Iterator[Path]:
    """Yield the files of a case's mesh and times. Refuses a case with times that were not reconstructed."""
    times = _time_folders(case)
    for processor in [*case.glob("processor0"), *case.glob("processors[0-9]*")]:
        if unmerged := sorted(_time_folders(processor) - times, key=float):
            raise DataError(
                f"{processor / unmerged[0]} holds a time that was not reconstructed.\nRun `reconstructPar` in {case}."
            )
    if not times or not (case / "constant").is_dir():
        raise missing_source(f"{case} lacks the folder `constant`, or has no folder of a time such as `0`.")
    yield from case.glob("system/controlDict")
    for top in ("constant", *times):
        # Runs often share one mesh through a link.
        for folder, folders, files in os.walk(case / top, followlinks=True):
            if len(Path(folder).parts) > len(case.parts) + 3:
                folders.clear()
            yield from filter(Path.is_file, (Path(folder, name) for name in files if not name.startswith(".")))


def _time_folders(folder: Path) -> set[str]:
    return {each.name for each in folder.iterdir() if _is_number(each.name) and each.is_dir()}


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False
