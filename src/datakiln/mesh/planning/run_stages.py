"""The stages for a solver's runs: groups of runs are decoded, all are compared, and each split is assembled."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import xxhash

from datakiln.core.errors import DataError, warn
from datakiln.core.sources import Source, missing_source
from datakiln.core.stage import Cost, Dataset, Stage, StagePart, Workload
from datakiln.mesh.format import CORNER_POSITION, MESH_FIELDS, METADATA_FILE, NODE_TYPE, STORED_SPLIT
from datakiln.mesh.planning.run_splits import SplitRule, assign_splits
from datakiln.mesh.run_options import (
    LAYOUT_FILE,
    AssembleOptions,
    CompareOptions,
    DecodeOptions,
    FrameChoice,
    ParameterFiles,
    ParameterOptions,
    parameters_of_split,
)
from datakiln.mesh.runs.finding import Run, find_runs, require_simulations_extra, run_at
from datakiln.mesh.runs.placeholders import filled_in
from datakiln.mesh.settings import MeshSettings, ParameterSource, TimeRange
from datakiln.mesh.solvers.run_files import FORMATS

# Starting a job and importing VTK take as long as reading a hundred small frames, so a job decodes a group of runs.
GROUP_BYTES = 1e9
FEWEST_GROUPS = 4
MOST_GROUPS = 256
# A run of this size takes seconds, and gets its own job. Among a few such runs, a hash would leave cores idle.
LARGE_RUN_BYTES = 1e8
# Opening a file takes about as long as decoding so many bytes.
BYTES_PER_FILE = 50_000
# The most that decoding holds of a frame, over its size in a compressed file.
FRAME_EXPANSION = 20


def plan_runs(dataset: Dataset[MeshSettings]) -> tuple[list[Stage], Callable[[Workload], Cost]]:
    """Return the stages up to each split's HDF5 file, and the cost of a later stage that reads such a file."""
    settings = dataset.settings
    rules, options, geometry = _split_rules(settings), _decode_options(settings), _geometry_file(settings)
    runs = _without_excluded(find_runs(settings.source), settings)
    needs_vtk = require_simulations_extra(runs, measures_cells=settings.location == "cells" or bool(settings.derived))
    if geometry:
        runs = [replace(run, geometry=_geometry_of(run, geometry)) for run in runs]
    splits = {split: members[: settings.limit] for split, members in assign_splits(runs, rules).items()}
    parameters = _parameter_stages([run for members in splits.values() for run in members], settings.parameters)

    # One run stands for all, which spares planning a second look at every frame's file.
    example = next(iter(splits.values()))[0]
    sizes = [state.size for state in example.states()]
    run_bytes = sum(sizes) + BYTES_PER_FILE * len(sizes)
    cost = partial(_streaming_cost, _memory_to_decode(example, max(sizes)))
    libraries = ("h5py", "vtk") if needs_vtk else ("h5py",)
    total_runs = sum(map(len, splits.values()))
    decodes = {
        split: tuple(
            Stage("decode", options, sources=group, libraries=libraries, cost=cost, product="group of runs", part=part)
            for part, group in _groups(split, members, run_bytes, share=len(members) / total_runs)
        )
        for split, members in splits.items()
    }
    every_decode = tuple(stage for stages in decodes.values() for stage in stages)
    labels = tuple((split, tuple(stage.label for stage in stages)) for split, stages in decodes.items())
    compare = Stage(
        "compare",
        CompareOptions(labels, tuple(settings.node_types or ()), "memmap" in settings.exports, settings.allow),
        needs=(*parameters, *every_decode),
        reads={stage.label: ("*.json",) for stage in every_decode},
        publishes={METADATA_FILE: METADATA_FILE},
        product="comparison of the runs",
    )
    assembles = [
        Stage(
            "assemble",
            AssembleOptions(tiled=settings.static == "tiled", gzip=settings.compression == "gzip"),
            split,
            needs=(compare, *stages),
            reads={compare.label: (LAYOUT_FILE, parameters_of_split(split))},
            publishes={f"{split}.h5": STORED_SPLIT},
            cost=cost,
            product="HDF5 file",
        )
        for split, stages in decodes.items()
    ]
    return [*parameters, *every_decode, compare, *assembles], cost


def _groups(split: str, runs: Sequence[Run], run_bytes: int, share: float) -> list[tuple[StagePart, tuple[Run, ...]]]:
    """Divide a split's runs by a hash of their names, so that a new or changed run touches one group alone.

    `share` is the split's share of all runs. The number of groups is a power of two, which seldom changes.
    """
    wanted = min(max(len(runs) * run_bytes / GROUP_BYTES, FEWEST_GROUPS * share, 1), MOST_GROUPS)
    count = 2 ** math.ceil(math.log2(wanted))
    if run_bytes >= LARGE_RUN_BYTES and len(runs) <= MOST_GROUPS:
        count = MOST_GROUPS**2  # So many that two runs hardly ever share one. Empty groups make no job.
    groups = defaultdict(list)
    for run in runs:
        groups[xxhash.xxh32_intdigest(run.name.encode(errors="surrogateescape")) % count].append(run)
    return [(StagePart(split, f"{number + 1}of{count}", "group"), tuple(groups[number])) for number in sorted(groups)]


def _split_rules(settings: MeshSettings) -> Mapping[str, SplitRule]:
    """Return each split's share or globs. Without `splits`, or with one name, that split takes every run."""
    if isinstance(settings.splits, dict):
        return settings.splits
    if settings.splits and len(settings.splits) > 1:
        raise DataError(
            "`splits` lists names, but does not say which runs belong to each.\n"
            "Give shares, as in `{train: 0.8, valid: 0.1, test: 0.1}`, or a glob of runs for each."
        )
    return dict.fromkeys(settings.splits or ["train"], 1.0)


def _decode_options(settings: MeshSettings) -> DecodeOptions:
    """Return what decoding needs of the settings, and refuse those that do not fit a solver's runs."""
    if settings.reader == "tensorflow":
        raise DataError("`reader: tensorflow` reads TFRecords, and the source is a solver's runs.\nRemove `reader`.")
    if "gns" in settings.exports:
        raise DataError("the `gns` export needs particles from GNS's TFRecords.\nRemove it from `exports`.")
    chosen = settings.fields if isinstance(settings.fields, dict) else {name: name for name in settings.fields or ()}
    fields = {name: (source,) if isinstance(source, str) else source for name, source in chosen.items()}
    origins = dict.fromkeys(MESH_FIELDS, "the mesh") | dict.fromkeys(settings.derived, "`derived`")
    origins |= {NODE_TYPE: "`node_types`"} if settings.node_types else {}
    origins |= {CORNER_POSITION: "the mesh"} if settings.location == "cells" else {}
    for name, origin in origins.items():
        if fields.pop(name, (name,)) != (name,):
            raise DataError(f"`fields` gives the name `{name}` to a field, but that comes from {origin}.\nRename it.")
    if ("distance" in settings.derived) != bool(settings.geometry):
        raise DataError(
            "`derived: [distance]` and `geometry` go together: the distance is measured to that surface.\n"
            "Set both, or neither."
        )
    geometry = _geometry_file(settings)
    return DecodeOptions(
        fields=tuple(fields.items()) if settings.fields else None,
        dimensions=settings.dimensions,
        node_types=tuple((settings.node_types or {}).items()),
        cell_type=settings.cell_type,
        times=_frame_choice(settings.times),
        location=settings.location,
        regions=settings.regions or (),
        derived=tuple(sorted(set(settings.derived))),
        geometry_parts=() if geometry else settings.geometry or (),
        geometry_file=geometry.name if geometry else "",
    )


def _frame_choice(times: str | TimeRange | None) -> FrameChoice | None:
    if not isinstance(times, TimeRange):
        return None if times is None else FrameChoice(only_last=times == "last")
    start, end = -math.inf if times.start is None else times.start, math.inf if times.to is None else times.to
    return FrameChoice(start=start, end=end, every=times.every)


def _without_excluded(runs: Sequence[Run], settings: MeshSettings) -> list[Run]:
    if isinstance(settings.exclude, dict):
        raise DataError(f"for a solver's runs, `exclude` is a list of globs.\nWrite it as in `[{runs[0].name!r}]`.")
    excluded: set[str] = set()
    for pattern in settings.exclude:
        if not (matching := {run.name for run in runs if run.matches(pattern)}):
            warn(f"`exclude` names `{pattern}`, which matches no run. They are named like {runs[0].name}.")
        excluded |= matching
    if len(excluded) == len(runs):
        raise DataError("`exclude` leaves out every run.\nNarrow it.")
    return [run for run in runs if run.name not in excluded]


def _geometry_file(settings: MeshSettings) -> Path | None:
    """Return the pattern of the file that `geometry` names, or None if it names boundaries."""
    files = [Path(text) for text in settings.geometry or () if "/" in str(text) or Path(text).suffix.lower() in FORMATS]
    if files and len(settings.geometry or ()) > 1:
        raise DataError("`geometry` is either one file for each run, or names of boundaries.\nName one file.")
    return files[0].expanduser() if files else None


def _geometry_of(run: Run, pattern: Path) -> Run:
    file = _file_of(run, pattern, "geometry")
    if (surface := run_at(file)) is None:
        raise DataError(f"{file} is in no format that `geometry` reads.\nSave the surface as an .stl, .ply or .vtp.")
    return surface


def _file_of(run: Run, pattern: Path, setting: str) -> Path:
    """Return the file that the pattern of a `setting` stands for in a run. It must exist."""
    if not (file := filled_in(pattern, dict(run.placeholders), setting)).exists():
        raise missing_source(f"{file} is missing, which `{setting}` names for run {run.name}.")
    return file


def _parameter_stages(runs: Sequence[Run], settings: Sequence[ParameterSource]) -> list[Stage]:
    """Return the stage that gathers the runs' parameters, if they can have any. Decoding does not wait for it."""
    if not settings and not all(run.placeholders for run in runs):
        return []
    sources: dict[Path, Source] = {}
    places, entries = {}, []
    for number, entry in enumerate(settings):
        pattern = entry.table or entry.file or Path()
        files = [_file_of(run, pattern, "parameters") for run in (runs[:1] if entry.table else runs)]
        for file, run in zip(files, runs, strict=False):
            if file not in sources:
                name = f"parameters/{number}/{file.name if entry.table else f'{run.name}/{file.name}'}"
                places[file], sources[file] = len(sources), Source(file, name)
        entries.append(ParameterFiles(entry.key, entry.columns, tuple(places[file] for file in files)))
    options = ParameterOptions(tuple(run.label for run in runs), tuple(entries))
    return [Stage("parameters", options, sources=tuple(sources.values()), product="table of parameters")]


def _memory_to_decode(run: Run, largest_file: int) -> float:
    """Estimate the bytes that decoding holds: one frame, or for an .npz, the whole run."""
    if run.entry.suffix.lower() == ".npz":
        return 4 * largest_file
    if run.format in (
        "arrays",
        "vtkhdf",
        "xdmf",
        "exodus",
        "cgns",
    ):  # One file holds all frames, and a large one many of them.
        return min(FRAME_EXPANSION * largest_file, 2e9 + largest_file / 5)
    return FRAME_EXPANSION * largest_file


def _streaming_cost(memory: float, work: Workload) -> Cost:
    """Estimate for a stage that passes once over its runs, and holds a few frames at a time."""
    return Cost.of(memory=memory, traffic=4 * (work.size + BYTES_PER_FILE * work.files))
