"""The stages for a solver's runs: groups of runs are decoded, all are compared, and each split is assembled."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import xxhash

from datakiln.core.errors import DataError
from datakiln.core.stage import Cost, Dataset, Stage, StagePart, Workload
from datakiln.mesh.format import MESH_FIELDS, METADATA_FILE, NODE_TYPE, STORED_SPLIT
from datakiln.mesh.planning.run_splits import SplitRule, assign_splits
from datakiln.mesh.run_options import LAYOUT_FILE, AssembleOptions, CompareOptions, DecodeOptions
from datakiln.mesh.runs.finding import Run, find_runs, require_vtk
from datakiln.mesh.settings import MeshSettings

# Starting a job and importing VTK take as long as reading a hundred small frames, so a job decodes a group of runs.
GROUP_BYTES = 1e9
FEWEST_GROUPS = 4
MOST_GROUPS = 256
# Opening a file takes about as long as decoding so many bytes.
BYTES_PER_FILE = 50_000
# The most that decoding holds of a frame, over its size in a compressed file.
FRAME_EXPANSION = 20


def plan_runs(dataset: Dataset[MeshSettings]) -> tuple[list[Stage], Callable[[Workload], Cost]]:
    """Return the stages up to each split's HDF5 file, and the cost of a later stage that reads such a file."""
    settings = dataset.settings
    runs = find_runs(settings.source)
    rules, options = _split_rules(settings), _decode_options(settings)
    require_vtk(runs)
    splits = {split: members[: settings.limit] for split, members in assign_splits(runs, rules).items()}

    # One run stands for all, which spares planning a second look at every frame's file.
    example = next(iter(splits.values()))[0]
    sizes = [state.size for state in example.states()]
    run_bytes = sum(sizes) + BYTES_PER_FILE * len(sizes)
    cost = partial(_streaming_cost, _memory_to_decode(example, max(sizes)))
    libraries = ("h5py", "vtk") if any(run.needs_vtk for run in runs) else ("h5py",)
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
        CompareOptions(labels, tuple(settings.node_types or ()), memmap="memmap" in settings.exports),
        needs=every_decode,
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
            reads={compare.label: (LAYOUT_FILE,)},
            publishes={f"{split}.h5": STORED_SPLIT},
            cost=cost,
            product="HDF5 file",
        )
        for split, stages in decodes.items()
    ]
    return [*every_decode, compare, *assembles], cost


def _groups(split: str, runs: Sequence[Run], run_bytes: int, share: float) -> list[tuple[StagePart, tuple[Run, ...]]]:
    """Divide a split's runs by a hash of their names, so that a new or changed run touches one group alone.

    `share` is the split's share of all runs. The number of groups is a power of two, which seldom changes.
    """
    wanted = min(max(len(runs) * run_bytes / GROUP_BYTES, FEWEST_GROUPS * share, 1), MOST_GROUPS)
    count = 2 ** math.ceil(math.log2(wanted))
    groups = defaultdict(list)
    for run in runs:
        groups[xxhash.xxh32_intdigest(run.name.encode(errors="surrogateescape")) % count].append(run)
    return [(StagePart(split, f"{each + 1}of{count}", "group"), tuple(groups[each])) for each in sorted(groups)]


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
    for name in (*MESH_FIELDS, *([NODE_TYPE] if settings.node_types else [])):
        if fields.pop(name, (name,)) != (name,):
            origin = "`node_types`" if name == NODE_TYPE else "the mesh"
            raise DataError(f"`fields` gives the name `{name}` to a field, but that comes from {origin}.\nRename it.")
    return DecodeOptions(
        fields=tuple(fields.items()) if settings.fields else None,
        dimensions=settings.dimensions,
        node_types=tuple((settings.node_types or {}).items()),
        cell_type=settings.cell_type,
    )


def _memory_to_decode(run: Run, largest_file: int) -> float:
    """Estimate the bytes that decoding holds: one frame, or for an .npz, the whole run."""
    if run.entry.suffix.lower() == ".npz":
        return 4 * largest_file
    if run.format in ("arrays", "vtkhdf", "xdmf"):  # One file holds all frames, and a large one many of them.
        return min(FRAME_EXPANSION * largest_file, 2e9 + largest_file / 5)
    return FRAME_EXPANSION * largest_file


def _streaming_cost(memory: float, work: Workload) -> Cost:
    """Estimate for a stage that passes once over its runs, and holds a few frames at a time."""
    return Cost.of(memory=memory, traffic=4 * (work.size + BYTES_PER_FILE * work.files))
