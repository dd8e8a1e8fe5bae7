"""Plans the stages of a mesh dataset, whether its source is TFRecords or a solver's runs."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from datakiln.core.file_habits import FileHabits
from datakiln.core.stage import Cost, Dataset, Stage, Workload
from datakiln.mesh.format import STATISTICS_FILE
from datakiln.mesh.planning.record_stages import plan_records, record_folder
from datakiln.mesh.planning.run_stages import plan_runs
from datakiln.mesh.runs.finding import run_at
from datakiln.mesh.settings import MeshSettings

SETTINGS = MeshSettings
FORMAT_VERSION = 3
MOST_FOLDERS_ABOVE_A_RUN = 6


def _sources_inside(folder: Path) -> list[str]:
    """Return a pattern for the outermost runs, or folder of TFRecords, of an unpacked zip or tar."""
    for pattern in ("/".join("*" * depth) for depth in range(MOST_FOLDERS_ABOVE_A_RUN)):
        if any(
            run_at(path) or (path.is_dir() and record_folder(path))
            for path in (folder.glob(pattern) if pattern else [folder])
        ):
            return [pattern]
    return []


FILES = FileHabits(
    stays_packed=r".*\.npz|.*\.tfrecord.*",
    inside=_sources_inside,
    index_suffixes=(".pvd", ".series", ".vtm", ".pvtu", ".pvtp", ".xdmf", ".xmf", ".case", ".encas", ".foam"),
)


def plan(dataset: Dataset[MeshSettings]) -> list[Stage]:
    """Return the stages that write each split's HDF5 file, and then those that read these files."""
    folder = record_folder(dataset.settings.source)
    stages, reading_cost = plan_records(dataset, folder) if folder else plan_runs(dataset)
    splits = {stage.split: stage for stage in stages if stage.split and f"{stage.split}.h5" in stage.publishes}
    return [*stages, *_derived_stages(dataset.settings, splits, reading_cost)]


def _derived_stages(
    settings: MeshSettings, splits: Mapping[str, Stage], cost: Callable[[Workload], Cost]
) -> Iterator[Stage]:
    """Yield the statistics and the exports. `splits` gives the stage that writes each split's file."""
    for split, writer in splits.items():
        needs = (writer,)
        if split == "train" and settings.statistics:
            yield Stage("statistics", needs=needs, publishes={STATISTICS_FILE: STATISTICS_FILE}, cost=cost)
        if "memmap" in settings.exports:
            files = {f"{split}.dat": "split.dat", f"{split}.npz": "split.npz"}
            yield Stage("memmap", split=split, needs=needs, publishes=files, cost=cost, product="memmap export")
        if "gns" in settings.exports:
            files = {f"gns/{split}.npz": "split.npz"}
            yield Stage("gns", split=split, needs=needs, publishes=files, cost=cost, product="gns export")
    if "gns" in settings.exports:
        files = {"gns/metadata.json": "metadata.json"}
        yield Stage("gns_metadata", needs=tuple(splits.values()), publishes=files, product="gns metadata")
