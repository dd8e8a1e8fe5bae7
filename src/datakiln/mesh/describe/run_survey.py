"""Describes a solver's runs, and suggests their settings, from a look at a few of their frames."""

import re
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count, islice, product
from pathlib import Path

import numpy as np

from datakiln.core.description import Suggestion, TextTable
from datakiln.core.errors import DataError, collected_warnings, prefixed, warn
from datakiln.core.wording import counted, size_text
from datakiln.mesh.cell_types import cell_type_name
from datakiln.mesh.describe.discovery import SURFACE_SUFFIXES, patterns_beside, with_placeholders
from datakiln.mesh.format import MESH_FIELDS, NODE_TYPE, storable_name
from datakiln.mesh.planning.run_splits import assign_splits
from datakiln.mesh.run_options import DecodeOptions, FrameChoice, ParameterFiles, ParameterOptions
from datakiln.mesh.runs.finding import Run, find_runs, require_simulations_extra
from datakiln.mesh.runs.joining import JoinedMesh
from datakiln.mesh.runs.reading import RunReader, source_frames
from datakiln.mesh.runs.seams import Seams
from datakiln.mesh.runs.selection import FrameParts, select_parts
from datakiln.mesh.solvers.parts import SourceField
from datakiln.mesh.stages.parameters import gather_parameters, read_table
from datakiln.mesh.wording import first_few

FRAMES_TO_READ = 3
RUNS_TO_TRY = 8
"""The last frames of so many runs are read, to see whether `dimensions: 2` would lose anything."""
LARGEST_TABLE = 1 << 26
USUAL_SHARES = {"train": 0.8, "valid": 0.1, "test": 0.1}
# MeshGraphNets' numbers for the boundaries whose names hold these words. Later ones win at a corner.
KNOWN_BOUNDARIES = {"inlet": 4, "inflow": 4, "outlet": 5, "outflow": 5, "wall": 6}
FIRST_OTHER_BOUNDARY = 7
UNREADABLE = "cannot be read"


@dataclass(frozen=True)
class _FirstLook:
    """What the first frames of a run show."""

    nodes: int
    cells: dict[str, int]
    """How many cells there are of each type."""
    times: list[float]
    fields: Mapping[str, tuple[str, str]]
    """For each field that all of these frames have, what it lies on, and its dtype and components."""
    passing_fields: list[str]
    """Those that only some have."""
    parts: FrameParts
    """Of the last frame that was read."""
    is_steady: bool


def suggest_for_runs(
    runs: Sequence[Run], pattern: Path | None, tables: Sequence[Path]
) -> tuple[list[Suggestion], list[Path]]:
    """Return the settings that build these runs, and those of the `tables` that hold their parameters.

    `pattern` finds the runs, unless they were named one by one. The settings have no `source` if no pattern is known.
    """
    look, keys = _look_at(runs[0]), {table: key for table in tables if (key := _key_column(table, runs))}
    named = with_placeholders(
        runs, next((key for key in keys.values() if key.isidentifier()), "")
    ) or with_placeholders(runs)
    suggestions = [Suggestion("source", source, counted(len(runs), "run")) for source in [named or pattern] if source]
    runs = find_runs(named) if named else runs
    dimensions, fields = _dimensions_and_fields(runs, look)
    suggestions.append(Suggestion("dimensions", dimensions, "2 drops z; 3 keeps it"))
    if fields:
        suggestions.append(Suggestion("fields", fields, "new name: the solver's; remove those that you do not need"))
    if unused := [*look.passing_fields, *(name for name, (_, values) in look.fields.items() if values == UNREADABLE)]:
        warn(
            f"{runs[0].name}: the config leaves out {first_few(unused, 8)}, which some frames "
            "lack or which cannot be read."
        )
    if (boundaries := _boundaries(look.parts, dimensions)) and NODE_TYPE not in fields:
        comment = "a guess from the names; other nodes are 0. Number apart what a model must tell apart"
        suggestions.append(Suggestion("node_types", _suggested_types(boundaries), comment))
    places = {place for place, _ in look.fields.values()} - {"run"}
    if named and look.is_steady and places == {"cells"}:
        suggestions.append(Suggestion("location", "cells", "values stay as solved; `nodes` averages them"))
    if surfaces := patterns_beside(runs, SURFACE_SUFFIXES) if named else []:
        suggestions += [Suggestion("geometry", surfaces[0]), Suggestion("derived", ["size", "distance"])]
    parameters: list[dict[str, object]] = [{"table": table, "key": key} for table, key in keys.items()]
    parameters += [
        {"file": file}
        for file in (patterns_beside(runs, (".csv", ".json")) if named else ())
        if _has_parameters(file, runs)
    ]
    if parameters:
        comment = "each sample has these; leave out of a model's input those that it is to predict"
        suggestions.append(Suggestion("parameters", parameters if len(parameters) > 1 else parameters[0], comment))
    try:
        assign_splits(runs, USUAL_SHARES)
    except DataError:
        comment = "shares go by a hash of the names, which leaves a split of these few runs empty; name runs with globs"
        return [*suggestions, Suggestion("splits", {"train": 1}, comment)], list(keys)
    return [*suggestions, Suggestion("splits", USUAL_SHARES)], list(keys)


def describe_runs(runs: Sequence[Run]) -> list[TextTable]:
    """Describe the runs' files, and the mesh and the fields of the first."""
    look, sizes = _look_at(runs[0]), [state.size for run in runs for state in run.states()]
    names = first_few([run.name for run in runs], 3)
    overview = [("runs", f"{len(runs):,}: {names}"), ("files", f"{len(sizes):,}, {size_text(sum(sizes))}")]
    mesh = [
        ("nodes", f"{look.nodes:,}"),
        ("cells", ", ".join(f"{number:,} x {name}" for name, number in look.cells.items()) or "none"),
        ("first times", ", ".join(f"{time:g}" for time in look.times) or "none"),
        ("boundaries", ", ".join(dict.fromkeys(part.name for part in look.parts.boundaries if part.name)) or "none"),
    ]
    fields = [(name, *details) for name, details in look.fields.items()]
    return [
        TextTable("Runs", overview),
        TextTable(f"The mesh of {runs[0].name}", mesh),
        TextTable("Its fields", fields, ("field", "on", "values")),
    ]


def _look_at(run: Run) -> _FirstLook:
    """Read a run's first frames and its last, and return the mesh of that and the fields that all have."""
    require_simulations_extra([run])
    found, times = [], []
    with prefixed(f"run {run.name}"):
        first_frames = islice(source_frames(run, DecodeOptions()), FRAMES_TO_READ)
        for frame in chain(first_frames, source_frames(run, DecodeOptions(times=FrameChoice(only_last=True)))):
            with prefixed(frame.place):
                parts = select_parts(frame.parts)
            shared = {
                name: field
                for name, field in parts.body[0].fields.items()
                if all(name in part.fields for part in parts.body)
            }
            found.append({name: (field.place, _values_text(field)) for name, field in shared.items()})
            times.append(frame.time)
        if not found:
            raise DataError(f"{run.entry} holds no frames.\nWrite it anew.")
    lasting = {name: about for name, about in found[-1].items() if all(name in fields for fields in found)}
    mesh = JoinedMesh(parts.body, Seams(parts.body), 3, "nodes")
    numbers, counts = np.unique(mesh.cells.types, return_counts=True)
    return _FirstLook(
        nodes=len(mesh.points),
        cells=dict(zip(map(cell_type_name, numbers.tolist()), counts.tolist(), strict=True)),
        times=[time for time in times[:-1] if time is not None],
        fields=lasting,
        passing_fields=sorted({name for fields in found for name in fields} - lasting.keys()),
        parts=parts,
        is_steady=len(found) == 2,
    )


def _dimensions_and_fields(runs: Sequence[Run], look: _FirstLook) -> tuple[int, dict[str, str | list[str]]]:
    """Return 2 if the build's own reader takes the runs so, with the fields written so as to keep any z."""
    fields = _suggested_fields(look, 2)
    chosen = tuple((name, (source,) if isinstance(source, str) else tuple(source)) for name, source in fields.items())
    trials = [(runs[0], None), *((run, FrameChoice(only_last=True)) for run in runs[:: -(-len(runs) // RUNS_TO_TRY)])]
    for run, times in trials:
        reader = RunReader(run, DecodeOptions(chosen, dimensions=2, times=times))
        try:
            with collected_warnings():
                deque(islice(reader.frames(), FRAMES_TO_READ), 0)
        except DataError:
            return 3, _suggested_fields(look, 3)
        fields |= {
            name: kept for (name, _), kept in reader.lost_components().items() if not isinstance(fields[name], list)
        }
    return 2, fields


def _key_column(table: Path, runs: Sequence[Run]) -> str | None:
    """Return the column of a table that names every run, if it has one."""
    with suppress(DataError, StopIteration):
        rows = read_table(table) if table.stat().st_size <= LARGEST_TABLE else []
        labels = [
            *([run.label for run in find_runs(named)] for named in [with_placeholders(runs)] if named),
            [run.label for run in runs],
        ]
        for column, own in product(next(iter(rows)), labels):
            with suppress(DataError):
                gather_parameters([table], ParameterOptions(tuple(own), (ParameterFiles((column,), None, (0,)),)))
                return column
    return None


def _has_parameters(pattern: Path, runs: Sequence[Run]) -> bool:
    """Say whether the first run's file of that pattern has one row of numbers."""
    file = Path(str(pattern).format_map(dict(runs[0].placeholders)))
    with suppress(DataError):
        return file.stat().st_size <= LARGEST_TABLE and bool(
            gather_parameters([file], ParameterOptions((runs[0].label,), (ParameterFiles(None, None, (0,)),)))
        )
    return False


def _values_text(field: SourceField) -> str:
    """Describe a field's values, as in "3 components of float64", or return `UNREADABLE`."""
    try:
        values = field.read()
    except DataError:
        return UNREADABLE
    components = values.size if field.place == "run" else int(np.prod(values.shape[1:]))
    return f"{counted(components, 'component')} of {values.dtype.name}"


def _boundaries(parts: FrameParts, dimensions: int) -> list[str]:
    """Return the boundaries that `node_types` can name. A wedge's side or a plane of symmetry fixes no values."""
    mesh = JoinedMesh(parts.body, Seams(parts.body), dimensions, "nodes")
    named = (part for part in parts.boundaries if part.name and not part.is_constraint)
    return list(dict.fromkeys(part.name for part in named if (rows := mesh.rows_on(part)) is not None and rows.any()))


def _suggested_fields(look: _FirstLook, dimensions: int) -> dict[str, str | list[str]]:
    """Keep each field under its name, but join components such as `velocity_x` and `velocity_y`."""
    names = [name for name, (_, values) in look.fields.items() if name not in MESH_FIELDS and values != UNREADABLE]
    fields: dict[str, str | list[str]] = {}
    for name in names:
        stem, axis = name[:-1], name[-1:]
        axes = "xyz" if axis.islower() else "XYZ"
        components = [stem + letter for letter in axes[:dimensions] if stem + letter in names]
        is_component = name in components and len(components) > 1 and stem.rstrip("_-. ") not in ("", *names)
        if is_component:
            fields[_stored_name(stem.rstrip("_-. "))] = components
        else:
            fields[_stored_name(name)] = name
    return fields


def _stored_name(name: str) -> str:
    """Return the name to store a field under: its own, unless it spells `node_type` or HDF5 refuses it."""
    if re.fullmatch(r"node[_ ]?type", name, re.IGNORECASE):
        return NODE_TYPE
    return storable_name(name)


def _suggested_types(boundaries: Sequence[str]) -> dict[str, int]:
    """Number the boundaries: inlets, outlets and walls as MeshGraphNets does, and the others from 7 on."""
    others = count(FIRST_OTHER_BOUNDARY)
    known = {name: number for word, number in KNOWN_BOUNDARIES.items() for name in boundaries if word in name.lower()}
    return {name: next(others) for name in boundaries if name not in known} | known
