"""Compares all decoded runs: refuses those that make no sound dataset, and settles the layout of its fields."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from datakiln.core.errors import DataError, warn
from datakiln.core.findings import Findings
from datakiln.mesh.format import (
    CELL_TYPES,
    CELLS,
    CORNER_POSITION,
    EDGES,
    MESH_POSITION,
    METADATA_FILE,
    STORED_EDGES,
    FieldKind,
    fits_memmap,
)
from datakiln.mesh.run_options import LAYOUT_FILE, PARAMETERS_FILE, CompareOptions, parameters_of_split
from datakiln.mesh.stages.decoded import DecodedRun, FieldSummary, RunSummary, descriptions_in
from datakiln.mesh.stages.health import STEP_TOLERANCE, check_health
from datakiln.mesh.stages.parameters import Parameters, agree
from datakiln.mesh.wording import first_few

# MeshGraphNets' words for the kinds of field.
_DECLARED_TYPES = {"static": "static", "dynamic": "dynamic", "ragged": "dynamic_varlen"}


def compare_runs(folders: Mapping[str, Path], options: CompareOptions, out: Path) -> None:
    """Write the layout, each split's parameters and `meta.json` into `out`.

    `folders` are those of the stages that decoded the runs and that gathered their parameters, by label.
    """
    splits = {split: _summaries([folders[label] for label in labels]) for split, labels in options.splits}
    runs = [run for members in splits.values() for run in members]
    parameters = json.loads((folders["parameters"] / PARAMETERS_FILE).read_bytes()) if "parameters" in folders else {}
    findings = Findings(options.allow)
    _settle_field_data(runs)
    with findings.collecting():
        _add_parameters(runs, parameters)
        _check_alike(runs)
    for pattern in options.boundaries:
        if not any(pattern in run.boundaries for run in runs):
            findings.add(
                f"`node_types` names `{pattern}`, which matches no boundary of {runs[0].name} or of any other run.\n"
                "`datakiln inspect` lists the boundaries of a run."
            )
    check_health({split: [run.vitals for run in members] for split, members in splits.items()}, findings)
    findings.refuse()

    cell_type = _cell_type(runs)
    fields = _field_layouts(runs, cell_type)
    if options.memmap:
        _check_memmap(splits, fields, cell_type)
    metadata = json.dumps(_metadata(runs, fields), indent=2)
    (out / METADATA_FILE).write_text(metadata + "\n", encoding="ascii")
    layout = {"fields": fields, "cell_type": cell_type, "metadata": metadata}
    (out / LAYOUT_FILE).write_text(json.dumps(layout), encoding="ascii")
    for split, members in splits.items():
        own = {run.name: parameters.get(run.name, {}) for run in members}
        (out / parameters_of_split(split)).write_text(json.dumps(own), encoding="ascii")


def _summaries(folders: Sequence[Path]) -> list[RunSummary]:
    runs = (DecodedRun.read(path).summary for folder in folders for path in descriptions_in(folder))
    return sorted(runs, key=lambda run: run.name)


def _settle_field_data(runs: Sequence[RunSummary]) -> None:
    """Take out of the runs' fields the field data that is not in every frame of every run, with one length."""
    for name in sorted({name for run in runs for name in run.field_data}):
        shapes = {run.name: run.fields[name].shape if name in run.fields else None for run in runs}
        usual = next(filter(None, shapes.values()), [])
        if odd := [run_name for run_name, shape in shapes.items() if shape != usual]:
            warn(f"the field data `{name}` is left out, as some or all frames of these lack it: {first_few(odd, 5)}.")
            for run in runs:
                if name in run.field_data:
                    run.fields.pop(name, None)


def _add_parameters(runs: Sequence[RunSummary], parameters: Parameters) -> None:
    """Add the parameters to the runs' fields. One may share its name only with field data of the same value."""
    for run in runs:
        for name, values in parameters.get(run.name, {}).items():
            if name in run.fields and not agree(run.constants.get(name, []), values):
                raise DataError(
                    f"run {run.name}: the parameter `{name}` is {values[0]:g}, and {run.first_file} has another "
                    f"`{name}`.\nRename the placeholder, the column or the field, or list the others in `columns`."
                )
            run.fields[name] = FieldSummary(["float32"], [len(values)], changes=False, changes_rows=False)


def _check_alike(runs: Sequence[RunSummary]) -> None:
    """Refuse a field that some run lacks, or that has other components there."""
    remedy = "Leave the field out with `fields`, or the run with `exclude`."
    for name in dict.fromkeys(name for run in runs for name in run.fields):
        having = next(run for run in runs if name in run.fields)
        for run in runs:
            if name not in run.fields:
                raise DataError(
                    f"run {run.name}: {run.first_file} lacks `{name}`, which run {having.name} has.\n{remedy}"
                )
            if name != CELLS and (own := _row_shape(run, name)) != (other := _row_shape(having, name)):
                raise DataError(
                    f"run {run.name}: in {run.first_file}, `{name}` is of the wrong size: it is {tuple(own)}, and in "
                    f"run {having.name} {tuple(other)}.\n{remedy}"
                )


def _row_shape(run: RunSummary, name: str) -> list[int]:
    """Return the shape of a frame, with -1 for the number of nodes, cells or edges."""
    shape = run.fields[name].shape
    return shape if len(shape) == 1 and name != CELL_TYPES else [-1, *shape[1:]]


def _cell_type(runs: Sequence[RunSummary]) -> str | None:
    """Return the one plain type of all cells, or `STORED_EDGES` if they have none such. None means no cells."""
    if CELLS not in runs[0].fields:
        return None
    first, *others = {run.plain_cell_type for run in runs}
    return first if first and not others else STORED_EDGES


def _is_remeshed(run: RunSummary) -> bool:
    """Say whether a run's cells, or its number of nodes, change between frames."""
    nodes = run.fields.get(CORNER_POSITION, run.fields[MESH_POSITION])
    return nodes.changes_rows or (CELLS in run.fields and run.fields[CELLS].changes)


def _field_layouts(runs: Sequence[RunSummary], cell_type: str | None) -> dict[str, dict[str, Any]]:
    """Give each field its kind, its dtype, and its shape as MeshGraphNets' metadata would declare it."""
    remeshed, lengths = any(map(_is_remeshed, runs)), {run.frames for run in runs}
    frames = lengths.pop() if len(lengths) == 1 else -1
    layouts = {}
    for name in runs[0].fields:
        if name in (CELL_TYPES, EDGES) and cell_type != STORED_EDGES:
            continue
        summaries = [run.fields[name] for run in runs]
        shape = [-1, max(field.shape[1] for field in summaries)] if name == CELLS else _row_shape(runs[0], name)
        kind: FieldKind = "static"
        if any(field.changes for field in summaries):
            kind = "ragged" if remeshed and shape[0] == -1 else "dynamic"
        dtypes = {dtype for field in summaries for dtype in field.dtypes}
        dtype = np.result_type(*dtypes).name  # Integers beside float32 would make float64.
        layouts[name] = {
            "kind": kind,
            "dtype": "float32" if dtype == "float64" and dtype not in dtypes else dtype,
            "shape": {"static": [1, *shape], "dynamic": [frames, *shape], "ragged": shape}[kind],
            "parameter": kind == "static" and shape[0] != -1,
        }
    return layouts


def _metadata(runs: Sequence[RunSummary], fields: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Describe the dataset as MeshGraphNets does. The length and the time step are given where all runs share them."""
    features = {
        name: {"type": _DECLARED_TYPES[field["kind"]], "shape": field["shape"], "dtype": field["dtype"]}
        for name, field in fields.items()
    }
    metadata: dict[str, Any] = {"features": features, "field_names": list(fields)}
    if len({run.frames for run in runs}) == 1:
        metadata["trajectory_length"] = runs[0].frames
    step = runs[0].vitals.time_step
    if step and all(math.isclose(run.vitals.time_step or 0, step, rel_tol=STEP_TOLERANCE) for run in runs):
        metadata["dt"] = float(f"{step:.6g}")
    return metadata


def _check_memmap(
    splits: Mapping[str, Sequence[RunSummary]], fields: Mapping[str, Mapping[str, Any]], cell_type: str | None
) -> None:
    """Refuse runs that do not fit the layout of the `memmap` export."""
    shapes = {name: (field["kind"], field["shape"]) for name, field in fields.items()}
    one_length = all(len({run.frames for run in runs}) == 1 for runs in splits.values())
    if not (fits_memmap(shapes) and one_length) or cell_type == STORED_EDGES:
        raise DataError(
            "the `memmap` export needs runs of one length with a 2-D `velocity`, a `node_type`, and a static mesh of "
            "one type of cell.\nRemove it from `exports`, or set `fields`, `dimensions` and `node_types` to match."
        )
