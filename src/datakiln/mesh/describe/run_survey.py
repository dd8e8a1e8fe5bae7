"""Describes a solver's runs, and suggests their settings, from a look at the first run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, islice

import numpy as np

from datakiln.core.description import Suggestion, TextTable
from datakiln.core.errors import DataError, prefixed
from datakiln.core.wording import counted, size_text
from datakiln.mesh.cell_types import cell_type_name
from datakiln.mesh.format import MESH_FIELDS, NODE_TYPE, can_name_a_field
from datakiln.mesh.planning.run_splits import assign_splits
from datakiln.mesh.run_options import DecodeOptions
from datakiln.mesh.runs.finding import Run, require_vtk
from datakiln.mesh.runs.flattening import is_flat
from datakiln.mesh.runs.joining import JoinedMesh, body_of
from datakiln.mesh.runs.reading import source_frames
from datakiln.mesh.solvers.parts import Block, SourceField
from datakiln.mesh.wording import first_few

# A solver's first frame is often the initial condition, with fewer fields than it writes later.
FRAMES_TO_READ = 3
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
    dimensions: int
    times: list[float]
    fields: dict[str, tuple[str, str]]
    """For each field that all of these frames have, what it lies on, and its dtype and components."""
    boundaries: list[str]


def suggest_for_runs(runs: Sequence[Run]) -> list[Suggestion]:
    """Return the settings, other than `source`, that build these runs."""
    look = _look_at(runs[0])
    suggestions = [Suggestion("dimensions", look.dimensions, "2 drops z; 3 keeps it")]
    if fields := _suggested_fields(look):
        suggestions.append(Suggestion("fields", fields, "new name: the solver's; remove those that you do not need"))
    if look.boundaries and NODE_TYPE not in fields:
        suggestions.append(Suggestion("node_types", _suggested_types(look.boundaries), "other nodes are 0"))
    try:
        assign_splits(runs, USUAL_SHARES)
    except DataError:
        return [*suggestions, Suggestion("splits", {"train": 1}, "too few runs for shares; name some with globs")]
    return [*suggestions, Suggestion("splits", USUAL_SHARES)]


def describe_runs(runs: Sequence[Run]) -> list[TextTable]:
    """Describe the runs' files, and the mesh and the fields of the first."""
    look, sizes = _look_at(runs[0]), [state.size for run in runs for state in run.states()]
    names = first_few([run.name for run in runs], 3)
    overview = [("runs", f"{len(runs):,}: {names}"), ("files", f"{len(sizes):,}, {size_text(sum(sizes))}")]
    mesh = [
        ("nodes", f"{look.nodes:,}"),
        ("cells", ", ".join(f"{number:,} x {name}" for name, number in look.cells.items()) or "none"),
        ("dimensions", str(look.dimensions)),
        ("first times", ", ".join(f"{time:g}" for time in look.times) or "none"),
        ("boundaries", ", ".join(look.boundaries) or "none"),
    ]
    fields = [(name, *details) for name, details in look.fields.items()]
    return [
        TextTable("Runs", overview),
        TextTable(f"The mesh of {runs[0].name}", mesh),
        TextTable("Its fields", fields, ("field", "on", "values")),
    ]


def _look_at(run: Run) -> _FirstLook:
    """Read a run's first frames, and return the mesh of the last of them and the fields that all have."""
    require_vtk([run])
    fields: dict[str, tuple[str, str]] | None = None
    times = []
    with prefixed(f"run {run.name}"):
        for frame in islice(source_frames(run, DecodeOptions()), FRAMES_TO_READ):
            with prefixed(frame.file):
                body = body_of(frame.blocks)
            shared = {name: each for name, each in body[0].fields.items() if all(name in b.fields for b in body)}
            present = {name: (each.place, _values_text(each)) for name, each in shared.items()}
            fields = {name: each for name, each in present.items() if fields is None or name in fields}
            times += [] if frame.time is None else [frame.time]
    whole, flattened = JoinedMesh(body, 3), JoinedMesh(body, 2)
    points = whole.positions(body)
    is_planar = flattened.was_one_cell_thick or is_flat(points)
    mesh = flattened if is_planar else whole
    outside = [block for block in frame.blocks if block.name and block.cells.dimension < body[0].cells.dimension]
    numbers, counts = np.unique(whole.cells.types, return_counts=True)
    return _FirstLook(
        nodes=len(points),
        cells=dict(zip(map(cell_type_name, numbers.tolist()), counts.tolist(), strict=True)),
        dimensions=2 if is_planar else 3,
        times=times,
        fields=fields or {},
        boundaries=list(dict.fromkeys(block.name for block in outside if _touches(mesh, block))),
    )


def _values_text(field: SourceField) -> str:
    """Describe a field's values, as in "3 components of float64", or return `UNREADABLE`."""
    try:
        values = field.read()
    except DataError:
        return UNREADABLE
    components = values.size if field.place == "run" else int(np.prod(values.shape[1:]))
    return f"{counted(components, 'component')} of {values.dtype.name}"


def _touches(mesh: JoinedMesh, block: Block) -> bool:
    """Say whether a block is a boundary of the mesh that `node_types` could name."""
    try:
        return len(mesh.boundary_nodes(block)) > 0
    except DataError:
        return False


def _suggested_fields(look: _FirstLook) -> dict[str, str | list[str]]:
    """Keep each field under its name, but join components such as `velocity_x` and `velocity_y`."""
    names = [name for name, (_, values) in look.fields.items() if name not in MESH_FIELDS and values != UNREADABLE]
    fields: dict[str, str | list[str]] = {}
    for name in names:
        stem, axis = name[:-1], name[-1:]
        axes = "xyz" if axis.islower() else "XYZ"
        components = [stem + each for each in axes[: look.dimensions] if stem + each in names]
        is_component = axis in axes and len(components) > 1 and stem.rstrip("_-. ") not in ("", *names)
        if is_component:
            fields[_stored_name(stem.rstrip("_-. "))] = components
        else:
            fields[_stored_name(name)] = name
    return fields


def _stored_name(name: str) -> str:
    """Return the name to store a field under: its own, unless it spells `node_type` or HDF5 refuses it."""
    if re.fullmatch(r"node[_ ]?type", name, re.IGNORECASE):
        return NODE_TYPE
    return name if can_name_a_field(name) else re.sub(r"\W", "_", name) or "field"


def _suggested_types(boundaries: Sequence[str]) -> dict[str, int]:
    """Number the boundaries: inlets, outlets and walls as MeshGraphNets does, and the others from 7 on."""
    others = count(FIRST_OTHER_BOUNDARY)
    known = {name: number for word, number in KNOWN_BOUNDARIES.items() for name in boundaries if word in name.lower()}
    return {name: next(others) for name in boundaries if name not in known} | known
