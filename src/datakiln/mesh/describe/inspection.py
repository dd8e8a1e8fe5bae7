"""Describing and verifying TFRecords and their results."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from datakiln.core.description import Suggestion, Table
from datakiln.core.errors import DataError
from datakiln.core.wording import counted, size_text
from datakiln.mesh.format import STATISTICS_FILE
from datakiln.mesh.read.split_file import SplitFile
from datakiln.mesh.read.trajectories import open_split, published_splits
from datakiln.mesh.sources.metadata import METADATA_NAMES, metadata_file, read_metadata
from datakiln.mesh.sources.splits import find_splits, split_of
from datakiln.mesh.sources.tfrecord import is_gzip, records_in


def suggest(source: Path) -> list[Suggestion] | None:
    if source.is_file() and split_of(source.name):
        raise DataError(f"{source} is one split.\nName its folder, {source.parent}, which also holds the metadata.")
    if not source.is_dir() or not (splits := find_splits(source)):
        return None
    if (path := metadata_file(source)) is None:
        raise DataError(f"{source} holds TFRecords, but no meta.json to say what is in them.\nPut it beside them.")
    return [
        Suggestion("splits", list(splits)),
        Suggestion("fields", [field.name for field in read_metadata(path).fields], "remove those that you do not need"),
    ]


def describe(path: Path) -> list[Table] | None:
    if path.is_dir():
        if not (splits := find_splits(path)):
            return None
        meta = metadata_file(path)
        return [_source_table(splits), *([_declared_table(meta)] if meta else [])]
    if not path.is_file():
        return None
    if split := split_of(path.name):
        return [_source_table({split: [path]})]
    if path.name.lower() in METADATA_NAMES:
        return [_declared_table(path)]
    return _describe_hdf5(path) if path.suffix == ".h5" else None


def describe_result(folder: Path) -> list[Table]:
    splits = {split: open_split(folder, split) for split in published_splits(folder)}
    statistics = folder / STATISTICS_FILE
    return [*split_tables(splits), *(statistics_tables(statistics) if statistics.exists() else [])]


def verify(file: Path) -> str | None:
    if not split_of(file.name):
        return None
    sizes = [len(record.payload()) for record in records_in(file)]
    return f"{file}: {counted(len(sizes), 'record')}, {size_text(sum(sizes))}, all match their checksums."


def split_tables(splits: Mapping[str, SplitFile]) -> list[Table]:
    name, file = next(iter(splits.items()))
    sizes = [(split, f"{len(each):,}", f"{each.frames(0):,}") for split, each in splits.items()]
    fields = [(field, file.kinds[field], str(each.dtype), _shape_text(each.shape)) for field, each in file[0].items()]
    return [
        Table("Splits", sizes, ("split", "trajectories", "frames of the first")),
        Table(f"Fields of the first trajectory of {name}", fields, ("field", "kind", "dtype", "shape")),
    ]


def statistics_tables(path: Path) -> list[Table]:
    statistics = json.loads(path.read_bytes())
    sizes = [
        (name, " to ".join(dict.fromkeys(f"{size:,}" for size in each.values())))
        for name, each in statistics["sizes"].items()
    ]
    if "cell_type" in statistics:
        sizes.append(("cell type", statistics["cell_type"]))
    if "node_types" in statistics:
        sizes.append(
            ("node types", ", ".join(f"{count:,} of type {kind}" for kind, count in statistics["node_types"].items()))
        )
    moments = {
        (name, order): each
        for name, orders in statistics.get("fields", {}).items()
        for order, each in orders.items()
        if order == "value" or any(each["std"]) or any(each["mean"])
    }
    if "edges" in statistics:
        moments["edges", "offset, length"] = statistics["edges"]
    rows = [(*key, _numbers_text(each["mean"]), _numbers_text(each["std"])) for key, each in moments.items()]
    return [Table("Sizes in train", sizes), Table("Statistics of train", rows, ("field", "of", "mean", "std"))]


def _describe_hdf5(path: Path) -> list[Table] | None:
    try:
        return split_tables({path.stem: SplitFile(path)})
    except KeyError:
        return None


def _source_table(splits: Mapping[str, list[Path]]) -> Table:
    rows = []
    for split, files in splits.items():
        packed = any(map(is_gzip, files))
        count = "not counted (gzip)" if packed else f"{sum(1 for path in files for _ in records_in(path)):,}"
        rows.append((split, f"{len(files):,}", size_text(sum(path.stat().st_size for path in files)), count))
    return Table("Splits", rows, ("split", "files", "size", "trajectories"))


def _declared_table(path: Path) -> Table:
    rows = [(each.name, each.kind, each.dtype, _shape_text(each.shape)) for each in read_metadata(path).fields]
    return Table("Fields", rows, ("field", "kind", "dtype", "shape"))


def _shape_text(shape: tuple[int | None, ...]) -> str:
    return " x ".join("any" if size in (None, -1) else str(size) for size in shape)


def _numbers_text(values: list[Any]) -> str:
    return ", ".join("none" if value is None else f"{value:.4g}" for value in values[:6]) + ", ..." * (len(values) > 6)
