"""The stages of a mesh dataset."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from datakiln.core.errors import DataError, did_you_mean
from datakiln.core.settings import check_name
from datakiln.core.sources import Source, missing_source
from datakiln.core.stage import Cost, Dataset, Stage, Workload
from datakiln.mesh.format import METADATA_FILE, STATISTICS_FILE, STORED_SPLIT
from datakiln.mesh.settings import MeshSettings
from datakiln.mesh.sources.metadata import Field, Metadata, metadata_file, read_metadata
from datakiln.mesh.sources.splits import find_splits, in_order
from datakiln.mesh.stages.options import ConvertOptions

SETTINGS = MeshSettings


def plan(dataset: Dataset[MeshSettings]) -> list[Stage]:
    settings = dataset.settings
    meta_file = _metadata_file(settings.source)
    metadata = read_metadata(meta_file)
    kept = _kept_fields(metadata, settings.fields)
    _check_exports(settings.exports, metadata, kept)
    if settings.reader == "tensorflow" and not find_spec("tensorflow"):
        raise DataError("`reader: tensorflow` needs TensorFlow.\nInstall datakiln[tensorflow], or remove `reader`.")
    options = ConvertOptions(
        metadata,
        kept,
        settings.limit,
        tiled=settings.static == "tiled",
        gzip=settings.compression == "gzip",
        tensorflow=settings.reader == "tensorflow",
    )
    converts: list[Stage] = []
    for split, files in _chosen_splits(dataset).items():
        sources = tuple(Source(path, path.name) for path in (meta_file, *files))
        publishes = {f"{split}.h5": STORED_SPLIT} | ({} if converts else {METADATA_FILE: METADATA_FILE})
        cost = partial(_convert_cost, files[0], options)
        converts.append(Stage("convert", options, split, sources, publishes=publishes, cost=cost, product="HDF5 file"))
    return [*converts, *_derived_stages(settings, converts)]


def _derived_stages(settings: MeshSettings, converts: Sequence[Stage]) -> Iterator[Stage]:
    for convert in converts:
        split, needs = convert.split, (convert,)
        cost = partial(_reading_cost, convert.sources[1].path)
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
        yield Stage("gns_metadata", needs=tuple(converts), publishes=files, product="gns metadata")


def _metadata_file(folder: Path) -> Path:
    if not folder.exists():
        raise missing_source(f"the source {folder} does not exist.")
    if not folder.is_dir():
        raise DataError(
            f"{folder} is not a folder.\nSet `source` to the folder with the TFRecords and their meta.json."
        )
    if (path := metadata_file(folder)) is None:
        raise missing_source(f"{folder} holds neither meta.json nor metadata.json.")
    return path


def _chosen_splits(dataset: Dataset[MeshSettings]) -> dict[str, list[Path]]:
    folder, asked = dataset.settings.source, dataset.settings.splits
    found = find_splits(folder)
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


def _kept_fields(metadata: Metadata, asked: Sequence[str] | None) -> tuple[Field, ...]:
    names = [field.name for field in metadata.fields]
    for name in asked or ():
        if name not in names:
            raise DataError(f"`fields` names `{name}`, which the metadata lacks. {did_you_mean(name, names)}")
    return tuple(field for field in metadata.fields if not asked or field.name in asked)


def _check_exports(exports: Sequence[str], metadata: Metadata, kept: Sequence[Field]) -> None:
    kinds = {field.name: field.kind for field in kept}
    planar = any(field.name == "velocity" and field.kind == "dynamic" and field.shape[2:] == (2,) for field in kept)
    if "memmap" in exports and not (
        planar and all(kinds.get(name) == "static" for name in ("mesh_pos", "node_type", "cells"))
    ):
        raise DataError(
            "the `memmap` export needs a 2-D `velocity`, and static `mesh_pos`, `node_type` and `cells`.\n"
            "Remove it from `exports`, or keep those in `fields`."
        )
    if "gns" in exports and not (metadata.particles and kinds.keys() >= {"position", "particle_type"}):
        raise DataError(
            "the `gns` export needs particles, with `position` and `particle_type`.\n"
            "Remove it from `exports`, or keep those in `fields`."
        )


def _convert_cost(file: Path, options: ConvertOptions, work: Workload) -> Cost:
    # Each thread holds several copies of a record, and records may be twice the first one's size.
    copies = 5 * work.threads if options.gzip else 8
    memory = 2 * _first_record_size(file) * copies + (1.5e9 if options.tensorflow else 0)
    return Cost.of(memory=memory, traffic=work.size * (5 if options.tiled else 2))


def _reading_cost(file: Path, work: Workload) -> Cost:
    return Cost.of(memory=8 * _first_record_size(file) + work.size / 100, traffic=2 * work.size)


def _first_record_size(file: Path) -> int:
    from datakiln.mesh.sources.tfrecord import records_in  # Only a run that has work to do needs its libraries.

    with suppress(DataError, StopIteration):  # The job will say what is wrong.
        return next(records_in(file)).size
    return 0
