"""Describes a source of TFRecords, and suggests its settings."""

from collections.abc import Mapping
from pathlib import Path

from datakiln.core.description import Suggestion, TextTable
from datakiln.core.errors import DataError
from datakiln.core.shards import find_splits, split_of
from datakiln.core.tfrecord import compression_of, records_in
from datakiln.core.wording import size_text
from datakiln.mesh.describe.results import shape_text
from datakiln.mesh.tfrecords.metadata import METADATA_NAMES, metadata_file, read_metadata


def suggest_for_records(source: Path) -> list[Suggestion] | None:
    """Return the settings for a folder of TFRecords, or None if `source` is none."""
    if source.is_file() and split_of(source.name) and _trajectory_metadata(source.parent):
        raise DataError(f"{source} is one split.\nName its folder, {source.parent}, which also holds the metadata.")
    if not source.is_dir() or not (splits := find_splits(source)) or (path := _trajectory_metadata(source)) is None:
        return None
    return [
        Suggestion("splits", list(splits)),
        Suggestion("fields", [field.name for field in read_metadata(path).fields], "remove those that you do not need"),
    ]


def describe_records(path: Path) -> list[TextTable] | None:
    """Describe a folder of TFRecords with its metadata, or a file of it. Return None for any other path."""
    folder = path if path.is_dir() else path.parent
    if not path.exists() or (meta := _trajectory_metadata(folder)) is None:
        return None
    if path.is_dir() and (splits := find_splits(path)):
        return [_splits_table(splits), _declared_table(meta)]
    if path.is_file() and (split := split_of(path.name)):
        return [_splits_table({split: [path]})]
    return [_declared_table(path)] if path.name.lower() in METADATA_NAMES else None


def _trajectory_metadata(folder: Path) -> Path | None:
    """Return the metadata of MeshGraphNets or GNS in a folder.

    TensorFlow Datasets writes a metadata.json of its own.
    """
    return None if (folder / "dataset_info.json").exists() else metadata_file(folder)


def _splits_table(splits: Mapping[str, list[Path]]) -> TextTable:
    rows = []
    for split, files in splits.items():
        compression = next(filter(None, map(compression_of, files)), None)
        records = (record for path in files for record in records_in(path))
        count = f"not counted ({compression})" if compression else f"{sum(1 for _ in records):,}"
        rows.append((split, f"{len(files):,}", size_text(sum(path.stat().st_size for path in files)), count))
    return TextTable("Splits", rows, ("split", "files", "size", "trajectories"))


def _declared_table(path: Path) -> TextTable:
    rows = [(field.name, field.kind, field.dtype, shape_text(field.shape)) for field in read_metadata(path).fields]
    return TextTable("Fields", rows, ("field", "kind", "dtype", "shape"))
