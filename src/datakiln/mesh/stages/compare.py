"""Compares all decoded runs: refuses those that differ in their fields, settles the layout, and warns of odd ones."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from datakiln.core.errors import DataError, warn
from datakiln.mesh.format import CELL_TYPES, CELLS, EDGES, MESH_POSITION, METADATA_FILE, NODE_TYPE, FieldKind
from datakiln.mesh.run_options import LAYOUT_FILE, CompareOptions
from datakiln.mesh.stages.decoded import DecodedRun, RunSummary, descriptions_in
from datakiln.mesh.stages.health import STEP_TOLERANCE, warning_texts

# MeshGraphNets' words for the kinds of field.
_DECLARED_TYPES = {"static": "static", "dynamic": "dynamic", "ragged": "dynamic_varlen"}


def compare_runs(folders: Mapping[str, Path], options: CompareOptions, out: Path) -> None:
    """Write the layout and `meta.json` into `out`.

    `folders` are those of the stages that decoded the runs, by label.
    """
    splits = {
        split: sorted(
            (DecodedRun.read(path).summary for label in labels for path in descriptions_in(folders[label])),
            key=lambda run: run.name,
        )
        for split, labels in options.splits
    }
    runs = [run for members in splits.values() for run in members]
    _check_alike(runs)
    for pattern in options.boundaries:
        if not any(pattern in run.boundaries for run in runs):
            raise DataError(
                f"`node_types` names `{pattern}`, which matches no boundary of {runs[0].name} or of any other run.\n"
                "`datakiln inspect` lists the boundaries of a run."
            )
    plain_types = {run.plain_cell_type for run in runs}
    stores_edges = CELLS in runs[0].fields and (None in plain_types or len(plain_types) > 1)
    fields = _field_layouts(runs, stores_edges)
    if options.memmap:
        _check_memmap(splits, fields, stores_edges)
    for text in warning_texts(splits):
        warn(text)
    if remeshed := next((run for run in runs if _is_remeshed(run)), None):
        warn(
            f"run {remeshed.name} is remeshed, so fields that change are ragged. In a sample, `next_*` lies on the "
            "next frame's mesh, and its difference from the present frame is not a motion."
        )
    metadata = json.dumps(_metadata(runs, fields), indent=2)
    (out / METADATA_FILE).write_text(metadata + "\n", encoding="ascii")
    layout = {"fields": fields, "stores_edges": stores_edges, "metadata": metadata}
    (out / LAYOUT_FILE).write_text(json.dumps(layout), encoding="ascii")


def _check_alike(runs: Sequence[RunSummary]) -> None:
    """Refuse a field that some run lacks, or that has other components there."""
    for name in dict.fromkeys(name for run in runs for name in run.fields):
        having = next(run for run in runs if name in run.fields)
        for run in runs:
            if name not in run.fields:
                raise DataError(
                    f"run {run.name}: {run.first_file} lacks `{name}`, which run {having.name} has.\n"
                    "Leave the field out with `fields`, or the run with `source`."
                )
            if name != CELLS and (own := _row_shape(run, name)) != (other := _row_shape(having, name)):
                raise DataError(
                    f"run {run.name}: in {run.first_file}, `{name}` is of the wrong size: it is {tuple(own)}, and in "
                    f"run {having.name} {tuple(other)}.\nLeave the field out with `fields`, or the run with `source`."
                )


def _row_shape(run: RunSummary, name: str) -> list[int]:
    """Return the shape of a frame, with -1 for the number of nodes, cells or edges."""
    shape = run.fields[name].shape
    return shape if len(shape) == 1 and name != CELL_TYPES else [-1, *shape[1:]]


def _is_remeshed(run: RunSummary) -> bool:
    """Say whether a run's cells, or its number of nodes, change between frames."""
    return run.fields[MESH_POSITION].changes_rows or (CELLS in run.fields and run.fields[CELLS].changes)


def _field_layouts(runs: Sequence[RunSummary], stores_edges: bool) -> dict[str, dict[str, Any]]:
    """Give each field its kind, its dtype, and its shape as MeshGraphNets' metadata would declare it."""
    remeshed, lengths = any(map(_is_remeshed, runs)), {run.frames for run in runs}
    frames = lengths.pop() if len(lengths) == 1 else -1
    layouts = {}
    for name in runs[0].fields:
        if name in (CELL_TYPES, EDGES) and not stores_edges:
            continue
        summaries = [run.fields[name] for run in runs]
        shape = [-1, max(each.shape[1] for each in summaries)] if name == CELLS else _row_shape(runs[0], name)
        kind: FieldKind = "static"
        if any(each.changes for each in summaries):
            kind = "ragged" if remeshed and shape[0] == -1 else "dynamic"
        dtype = np.result_type(*{each.dtype for each in summaries})
        layouts[name] = {
            "kind": kind,
            "dtype": "float32" if dtype.kind == "f" else dtype.name,
            "shape": {"static": [1, *shape], "dynamic": [frames, *shape], "ragged": shape}[kind],
        }
    return layouts


def _metadata(runs: Sequence[RunSummary], fields: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Describe the dataset as MeshGraphNets does. The length and the time step are given where all runs share them."""
    features = {
        name: {"type": _DECLARED_TYPES[each["kind"]], "shape": each["shape"], "dtype": each["dtype"]}
        for name, each in fields.items()
    }
    metadata: dict[str, Any] = {"features": features, "field_names": list(fields)}
    if len({run.frames for run in runs}) == 1:
        metadata["trajectory_length"] = runs[0].frames
    step = runs[0].time_step
    if step and all(math.isclose(run.time_step or 0, step, rel_tol=STEP_TOLERANCE) for run in runs):
        metadata["dt"] = float(f"{step:.6g}")
    return metadata


def _check_memmap(
    splits: Mapping[str, Sequence[RunSummary]], fields: Mapping[str, Mapping[str, Any]], stores_edges: bool
) -> None:
    """Refuse runs that do not fit the layout of the `memmap` export."""
    kinds = {name: each["kind"] for name, each in fields.items()}
    planar = kinds.get("velocity") == "dynamic" and fields["velocity"]["shape"][2:] == [2]
    static = all(kinds.get(name) == "static" for name in (MESH_POSITION, NODE_TYPE, CELLS))
    one_length = all(len({run.frames for run in runs}) == 1 for runs in splits.values())
    if not (planar and static and one_length) or stores_edges:
        raise DataError(
            "the `memmap` export needs runs of one length with a 2-D `velocity`, a `node_type`, and a static mesh of "
            "one type of cell.\nRemove it from `exports`, or set `fields`, `dimensions` and `node_types` to match."
        )
