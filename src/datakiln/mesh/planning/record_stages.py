"""Plans the stages that convert a folder of TFRecords, one for each split."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from datakiln.core.errors import DataError, did_you_mean
from datakiln.core.settings import check_name
from datakiln.core.shards import find_splits, in_order, split_of
from datakiln.core.sources import Source, missing_source
from datakiln.core.stage import Cost, Dataset, Stage, Workload
from datakiln.mesh.format import METADATA_FILE, STORED_SPLIT, fits_memmap
from datakiln.mesh.runs.finding import entry_of_folder
from datakiln.mesh.settings import MeshSettings
from datakiln.mesh.tfrecords.convert_options import VITALS_FILE, RecordOptions, TrajectoryCheckOptions
from datakiln.mesh.tfrecords.metadata import DeclaredField, RecordMetadata, metadata_file, read_metadata


def record_folder(source: Path | Sequence[Path]) -> Path | None:
    """Return the folder of TFRecords that `source` names, or None if it names a solver's runs."""
    path, *others = [source] if isinstance(source, Path) else source
    if others:
        return None
    if path.is_file() and split_of(path.name):
        raise DataError(f"{path} is not a folder.\nSet `source` to the folder with the TFRecords and their meta.json.")
    # A solver's folder may hold a metadata.json of its own.
    holds_records = path.is_dir() and (find_splits(path) or (metadata_file(path) and not entry_of_folder(path)))
    return path if holds_records else None


def plan_records(dataset: Dataset[MeshSettings], folder: Path) -> tuple[list[Stage], Callable[[Workload], Cost]]:
    """Return a stage for each split and one that checks them, and the cost of later reading a split's file."""
    settings = dataset.settings
    _check_settings(settings)
    if (meta_file := metadata_file(folder)) is None:
        raise missing_source(f"{folder} holds neither meta.json nor metadata.json.")
    metadata = read_metadata(meta_file)
    kept = _kept_fields(metadata, list(settings.fields or ()))
    _check_exports(settings.exports, metadata, kept)
    options = RecordOptions(
        metadata,
        kept,
        settings.limit,
        tiled=settings.static == "tiled",
        gzip=settings.compression == "gzip",
        tensorflow=settings.reader == "tensorflow",
        cell_type=settings.cell_type,
    )
    excluded = settings.exclude if isinstance(settings.exclude, dict) else {}
    if unknown := sorted(excluded.keys() - (found := find_splits(folder)).keys()):
        raise DataError(
            f"`exclude` names the split `{unknown[0]}`, which is not there. {did_you_mean(unknown[0], found)}"
        )
    stages: list[Stage] = []
    for split, files in _chosen_splits(dataset, folder).items():
        sources = tuple(Source(path, path.name) for path in (meta_file, *files))
        publishes = {f"{split}.h5": STORED_SPLIT}
        cost = partial(_convert_cost, files[0], options)
        own = replace(options, excluded=tuple(sorted(set(excluded.get(split, ())))))
        stages.append(Stage("convert", own, split, sources, publishes=publishes, cost=cost, product="HDF5 file"))
    check = Stage(
        "check",
        TrajectoryCheckOptions(
            tuple((str(stage.split), stage.label) for stage in stages), metadata.text, settings.allow
        ),
        needs=tuple(stages),
        reads={stage.label: (VITALS_FILE,) for stage in stages},
        publishes={METADATA_FILE: METADATA_FILE},
        product="check of the trajectories",
    )
    return [*stages, check], partial(_reading_cost, stages[0].sources[1].path)


def _check_settings(settings: MeshSettings) -> None:
    """Refuse the settings that fit only a solver's runs, and a reader that is not installed."""
    for key in ("splits", "fields"):
        if isinstance(getattr(settings, key), dict):
            raise DataError(f"TFRecords come with their own {key}.\nMake `{key}` a list of those to keep.")
    for key in ("node_types", "dimensions", "times", "location", "regions", "parameters", "geometry", "derived"):
        if getattr(settings, key) != MeshSettings.model_fields[key].default:
            raise DataError(f"`{key}` is for a solver's runs, and TFRecords are converted as they are.\nRemove it.")
    if settings.exclude and not isinstance(settings.exclude, dict):
        raise DataError(
            "for TFRecords, `exclude` gives numbers of trajectories by split.\nWrite it as `{train: [3, 17]}`."
        )
    if settings.reader == "tensorflow" and not find_spec("tensorflow"):
        raise DataError("`reader: tensorflow` needs TensorFlow.\nInstall datakiln[tensorflow], or remove `reader`.")


def _chosen_splits(dataset: Dataset[MeshSettings], folder: Path) -> dict[str, list[Path]]:
    """Return the files of each split to convert. A split that was published may not vanish unless it is dropped."""
    asked, found = dataset.settings.splits, find_splits(folder)
    if not found:
        raise missing_source(f"{folder} holds no file named <split>.tfrecord.")
    published = sorted(name.removesuffix(".h5") for name in dataset.published if name.endswith(".h5"))
    for split in asked or published:
        if split not in found and split not in published:
            raise DataError(f"{folder} holds no {split}.tfrecord. {did_you_mean(split, found)}")
        if split not in found:
            hint = f"To drop that split, set `splits: [{', '.join(found)}]`."
            raise missing_source(f"{folder} holds no {split}.tfrecord. {hint}")
    chosen = {split: in_order(split, files) for split, files in found.items() if not asked or split in asked}
    for split, files in chosen.items():
        try:
            check_name(split)
        except ValueError as error:
            raise DataError(f"{files[0]}: {error}.\nRename the file, or leave it out with `splits`.") from None
    return chosen


def _kept_fields(metadata: RecordMetadata, asked: Sequence[str]) -> tuple[DeclaredField, ...]:
    """Return the declared fields that the setting `fields` names, or all if it names none."""
    names = [field.name for field in metadata.fields]
    for name in asked:
        if name not in names:
            raise DataError(f"`fields` names `{name}`, which the metadata lacks. {did_you_mean(name, names)}")
    return tuple(field for field in metadata.fields if not asked or field.name in asked)


def _check_exports(exports: Sequence[str], metadata: RecordMetadata, kept: Sequence[DeclaredField]) -> None:
    """Refuse an export whose fields the dataset will not have."""
    shapes = {field.name: (field.kind, field.shape) for field in kept}
    if "memmap" in exports and not fits_memmap(shapes):
        raise DataError(
            "the `memmap` export needs a 2-D `velocity`, and static `mesh_pos`, `node_type` and `cells`.\n"
            "Remove it from `exports`, or keep those in `fields`."
        )
    if "gns" in exports and not (metadata.particles and shapes.keys() >= {"position", "particle_type"}):
        raise DataError(
            "the `gns` export needs particles, with `position` and `particle_type`.\n"
            "Remove it from `exports`, or keep those in `fields`."
        )


def _convert_cost(file: Path, options: RecordOptions, work: Workload) -> Cost:
    """Estimate the cost of converting a split, from the size of the first record in `file`."""
    # Each thread holds several copies of a record, and records may be twice the first one's size.
    copies = 5 * work.threads if options.gzip else 8
    memory = 2 * _first_record_size(file) * copies + (1.5e9 if options.tensorflow else 0)
    return Cost.of(memory=memory, traffic=work.size * (5 if options.tiled else 2))


def _reading_cost(file: Path, work: Workload) -> Cost:
    """Estimate the cost of a stage that reads a split's HDF5 file one trajectory at a time."""
    return Cost.of(memory=8 * _first_record_size(file) + work.size / 100, traffic=2 * work.size)


def _first_record_size(file: Path) -> int:
    # Imported here, as only a run that has work to do needs its libraries.
    from datakiln.core.tfrecord import records_in

    with suppress(DataError, StopIteration):  # The job will say what is wrong.
        return next(records_in(file)).size
    return 0
