"""Lists the files behind a run, and which of them hold which frame, without reading a mesh or a field."""

import glob
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple

from datakiln.core.errors import DataError
from datakiln.core.sources import missing_source
from datakiln.core.wording import size_text
from datakiln.mesh.solvers.openfoam import FoamCase

RunFormat = Literal[
    "pvd", "xdmf", "vtkhdf", "ensight", "openfoam", "vtk", "series", "arrays",
    "exodus", "cgns", "fluent", "fluent_cff", "tecplot", "stl", "ply",
]  # fmt: skip

PIECEWISE_SUFFIXES = (".pvtu", ".pvtp", ".pvts", ".pvtr", ".pvti")
VTK_SUFFIXES = (".vtm", *PIECEWISE_SUFFIXES, ".vtu", ".vtp", ".vts", ".vtr", ".vti", ".vtk")
"""The files that hold one frame. Those that refer to other files come first."""
FORMATS: dict[str, RunFormat] = {
    ".pvd": "pvd",
    **dict.fromkeys((".xdmf", ".xmf"), "xdmf"),
    **dict.fromkeys((".vtkhdf", ".hdf"), "vtkhdf"),
    **dict.fromkeys((".case", ".encas"), "ensight"),
    **dict.fromkeys((".foam", ".openfoam"), "openfoam"),
    **dict.fromkeys(VTK_SUFFIXES, "vtk"),
    **dict.fromkeys((".npz", ".h5", ".hdf5"), "arrays"),
    **dict.fromkeys((".e", ".exo", ".ex2", ".exii"), "exodus"),
    ".cgns": "cgns",
    **dict.fromkeys((".cas", ".msh"), "fluent"),
    ".cas.h5": "fluent_cff",
    **dict.fromkeys((".tec", ".dat"), "tecplot"),
    ".stl": "stl",
    ".ply": "ply",
}
WHAT_A_RUN_IS = (
    "A run is an OpenFOAM case, a VTK file or a folder of numbered ones, a .pvd, a file of XDMF, VTKHDF, EnSight, "
    "Exodus, CGNS, Fluent, Tecplot's text, STL or PLY, or an .npz or .h5 with `mesh_pos` and `cells`."
)
# Other programs use these suffixes too, so the start of the file must fit.
_SIGNATURES = {
    ".hdf": re.compile(rb"\A\x89HDF.*VTKHDF", re.DOTALL),
    ".e": re.compile(rb"\A(CDF|\x89HDF)"),
    ".msh": re.compile(rb"\A\s*\("),
    ".dat": re.compile(rb"^\s*VARIABLES\s*=.*^\s*ZONE\b", re.IGNORECASE | re.MULTILINE | re.DOTALL),
}
_SIGNATURE_BYTES = 1 << 14
MAX_INDEX_BYTES = 200_000_000
MAX_NESTING = 16


class PartFile(NamedTuple):
    """The file that holds one part of a frame."""

    name: str
    file: Path
    repeated_in: Path | None = None
    """The .pvd that lists this part a second time for one time, if one does."""


class FrameFiles(NamedTuple):
    """The files of one frame."""

    parts: list[PartFile]
    time: float | None = None
    number: float | None = None
    """The number in the file's name, in a folder of numbered files."""


def format_of(file: Path) -> RunFormat | None:
    """Tell a run's format by its file's name and, where that is not enough, by its first bytes."""
    name, suffix = file.name.lower(), file.suffix.lower()
    if file.name == "controlDict":
        return "openfoam"
    if name.endswith((".cas.h5", ".dat.h5")):  # Fluent's values are read through their case.
        return FORMATS.get(name[-7:])
    if suffix in _SIGNATURES:
        with suppress(FileNotFoundError, IsADirectoryError), file.open("rb") as stream:
            return FORMATS[suffix] if _SIGNATURES[suffix].search(stream.read(_SIGNATURE_BYTES)) else None
        return None
    return FORMATS.get(suffix)


def files_behind(entry: Path, run_format: RunFormat) -> Iterator[Path]:
    """Yield every file that reading the run depends on. Refuses a run that names a file that is not there."""
    if run_format == "openfoam":
        yield from FoamCase(entry).files()
    elif run_format == "series":
        for frame in numbered_frames(entry):
            yield from _with_references(frame.parts[0].file)
    else:
        yield from _with_references(entry)
    if run_format == "ensight":
        yield from (file for _, files in ensight_file_sets(entry) for file in files)
    elif run_format == "exodus":  # A restart goes on in `out.e-s002`.
        yield from entry.parent.glob(f"{glob.escape(entry.name)}-s*")
    elif run_format in ("fluent", "fluent_cff"):
        values = (
            entry.with_name(entry.name[:-7] + ".dat.h5") if run_format == "fluent_cff" else entry.with_suffix(".dat")
        )
        yield from filter(Path.is_file, [values])


def parse_xml(file: Path) -> Any:
    """Return the root of an index file such as a .pvd or an .xdmf. Nothing outside the file is read for it."""
    from lxml import etree  # It comes with the extra `simulations`, which other sources do without.

    if file.stat().st_size > MAX_INDEX_BYTES:
        raise DataError(
            f"{file} has over {size_text(MAX_INDEX_BYTES)} of XML.\nWrite its arrays to files of their own."
        )
    # PETSc names its HDF5 file by an entity of the document's own. `huge_tree` admits long arrays in the text.
    options: dict[str, Any] = {"resolve_entities": "internal", "no_network": True, "huge_tree": True}
    try:
        return etree.fromstring(file.read_bytes(), etree.XMLParser(remove_comments=True, remove_pis=True, **options))
    except etree.XMLSyntaxError as error:
        raise DataError(
            f"{file} is not whole XML: {error.msg}.\nIf the solver was stopped while writing it, add the closing tags."
        ) from None


def referenced(file: Path, reference: str) -> Path:
    """Return the file that another names, perhaps with the backslashes of Windows. It must exist."""
    path = file.parent / reference.strip().replace("\\", "/")
    if not path.is_file():
        raise missing_source(f"{path} is missing, and {file.name} names it.")
    return path


def collection_frames(file: Path) -> list[FrameFiles]:
    """Return the frames of a .pvd file in the order of their times. Without times, its files are one frame's parts."""
    listed: dict[float | None, list[Any]] = defaultdict(list)
    for entry in parse_xml(file).iter("DataSet"):
        listed[parse_time(file, entry.get("timestep")) if entry.get("timestep") else None].append(entry)
    if not listed or (None in listed and len(listed) > 1):
        raise DataError(f"{file} lists no frames, or some without a `timestep`.\nWrite it anew, or leave the run out.")
    # Some writers tell no part from another, so a part is repeated only if other times have fewer of its like.
    fewest: dict[tuple[str, ...], int] = {}
    for entries in listed.values():
        for label, count in Counter(map(_part_label, entries)).items():
            fewest[label] = min(count, fewest.get(label, count))
    frames = []
    for time in sorted(listed, key=lambda time: time or 0):
        parts, seen = [], Counter[tuple[str, ...]]()
        for entry in listed[time]:
            path, label = referenced(file, entry.get("file", "")), _part_label(entry)
            seen[label] += 1
            name = entry.get("name") or entry.get("group") or path.stem
            parts.append(PartFile(name, path, file if seen[label] > fewest[label] else None))
        frames.append(FrameFiles(parts, time))
    return frames


def parse_time(file: Path, text: str) -> float:
    """Return a frame's time from the text that `file` gives for it."""
    with suppress(ValueError):
        if math.isfinite(float(text)):
            return float(text)
    raise DataError(f"{file} gives a frame the time {text[:40]!r}.\nWrite it as a number, with a decimal point.")


def pieces_of(file: Path) -> list[Path]:
    """Return the files that a parallel solver's processes wrote for one .pvtu file or the like."""
    return [referenced(file, piece.get("Source", "")) for piece in parse_xml(file).iter("Piece")]


def frame_file_names(folder: Path) -> list[str]:
    """Return the names of those files of a folder that each hold a frame: VTK's, or else Tecplot's."""
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    by_suffix = {suffix: [name for name in names if name.lower().endswith(suffix)] for suffix in VTK_SUFFIXES}
    if not (present := [suffix for suffix, found in by_suffix.items() if found]):
        return [name for name in names if format_of(folder / name) == "tecplot"]
    # Beside a file such as a .pvtu lie the pieces that it names, which are no frames.
    has_index = present[0] in (".vtm", *PIECEWISE_SUFFIXES)
    return [name for suffix in (present[:1] if has_index else present) for name in by_suffix[suffix]]


def numbered_frames(folder: Path) -> list[FrameFiles]:
    """Return a folder's frames in the order of the last number in their names."""
    files = frame_file_names(folder)
    if len(files) == 1:
        return [FrameFiles([PartFile("", folder / files[0])])]
    numbered = sorted(zip(_frame_numbers(folder, files), files, strict=True))
    for (number, name), (next_number, next_name) in pairwise(numbered):
        if number == next_number:
            raise DataError(f"{folder / name} and {next_name} have the same number.\nKeep one, and move the other.")
    return [FrameFiles([PartFile("", folder / name)], number=number) for number, name in numbered]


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


def _part_label(entry: Any) -> tuple[str, ...]:
    """Return what a .pvd's entry says of which part it is."""
    return entry.get("part", "0"), entry.get("group", ""), entry.get("name", "")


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
    is_counter = differ_after_the_point and any(re.fullmatch(r"[1-9]\d*0", digits) for digits in fractions)
    return list(map(float, fractions if is_counter else texts))


def _with_references(file: Path, depth: int = 0) -> Iterator[Path]:
    """Yield a file, and the files that it names, directly or not."""
    if depth > MAX_NESTING:
        raise DataError(f"{file} is named by a file that it names itself.\nRemove one of the references.")
    yield file
    suffix = file.suffix.lower()
    if suffix in (".pvd", ".vtm"):
        named = [entry.get("file") for entry in parse_xml(file).iter("DataSet") if entry.get("file")]
        for name in dict.fromkeys(named):
            yield from _with_references(referenced(file, name), depth + 1)
    elif suffix in PIECEWISE_SUFFIXES:
        yield from pieces_of(file)
    elif FORMATS.get(suffix) == "xdmf":
        yield from _xdmf_references(file, {file.resolve()})


def _xdmf_references(file: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield the array files and included files of an XDMF file. `seen` holds the XML files that were followed."""
    array_files, included = set(), set()
    for element in parse_xml(file).iter("*"):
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
