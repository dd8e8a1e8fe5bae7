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
    if source.is_file() and split_of(source.name) and metadata_file(source.parent):
        raise DataError(f"{source} is one split.\nName its folder, {source.parent}, which also holds the metadata.")
    if not source.is_dir() or not (splits := find_splits(source)) or (path := metadata_file(source)) is None:
        return None
    if (source / "dataset_info.json").exists():  # TensorFlow Datasets writes a metadata.json of its own.
        return None
    return [
        Suggestion("splits", list(splits)),
        Suggestion("fields", [field.name for field in read_metadata(path).fields], "remove those that you do not need"),
    ]


def describe_records(path: Path) -> list[TextTable] | None:
    """Describe a folder of TFRecords, one of its splits or its metadata. Return None for any other path."""
    if path.is_dir() and (splits := find_splits(path)):
        meta = metadata_file(path)
        return [_splits_table(splits), *([_declared_table(meta)] if meta else [])]
    if path.is_file() and (split := split_of(path.name)):
        return [_splits_table({split: [path]})]
    return [_declared_table(path)] if path.is_file() and path.name.lower() in METADATA_NAMES else None


def _splits_table(splits: Mapping[str, list[Path]]) -> TextTable:
    rows = []
    for split, files in splits.items():
        compression = next(filter(None, map(compression_of, files)), None)
        records = (record for path in files for record in records_in(path))
        count = f"not counted ({compression})" if compression else f"{sum(1 for _ in records):,}"
        rows.append((split, f"{len(files):,}", size_text(sum(path.stat().st_size for path in files)), count))
    return TextTable("Splits", rows, ("split", "files", "size", "trajectories"))


def _declared_table(path: Path) -> TextTable:
    rows = [(each.name, each.kind, each.dtype, shape_text(each.shape)) for each in read_metadata(path).fields]
    return TextTable("Fields", rows, ("field", "kind", "dtype", "shape"))
