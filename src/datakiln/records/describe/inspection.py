"""Answers `datakiln init`, `inspect` and `verify` about records. A function returns None for a path of another kind."""

import glob
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from datakiln.core.description import Suggestion, TextTable
from datakiln.core.description.globs import glob_for
from datakiln.core.manifest import published_splits, split_file
from datakiln.core.tfrecord import batches_in
from datakiln.core.wording import counted, size_text
from datakiln.records.files import TFDS_FEATURES, by_split, is_record_file, product_of, stated_features
from datakiln.records.format import BYTES, Feature
from datakiln.records.options import ShardOptions
from datakiln.records.read.stored_split import FeatureReader, StoredSplit
from datakiln.records.stages.decode import ColumnSummary, ShardSummary, parsed_batches
from datakiln.records.stages.schema import schema_of

FILES_TO_TRY = 20
BATCHES_TO_INSPECT = 8
OFFSETS_AT_ONCE = 1 << 20


def suggest_together(sources: Sequence[Path]) -> list[tuple[list[Path], list[Suggestion]]]:
    """Make one dataset of the files whose names differ only in a split and in numbers."""
    products: dict[tuple[Path, str], dict[Path, Path]] = defaultdict(dict)
    for source in sources:
        for file in _files_of(source):
            products[source if source.is_dir() else Path(), product_of(file)][file] = source
    datasets = []
    for (folder, _), files in products.items():
        splits = {
            split: paths[0] if len(paths) == 1 else glob_for(paths) or paths for split, paths in by_split(files).items()
        }
        is_whole_folder = folder in sources and [own for own, _ in products].count(folder) == 1 and len(splits) > 1
        value = folder if is_whole_folder else splits if len(splits) > 1 else next(iter(splits.values()))
        comment = f"{counted(len(files), 'file')}{', as `train`' * (len(splits) == 1)}; all features are kept"
        datasets.append((list(dict.fromkeys(files.values())), [Suggestion("source", value, comment)]))
    return datasets


def suggest(source: Path) -> list[Suggestion] | None:
    """Return the settings of the first dataset that a file, a glob or a folder makes."""
    return next((settings for _, settings in suggest_together([source])), None)


def describe(path: Path) -> list[TextTable] | None:
    """Describe the schema of the first records of a file, a glob or a folder."""
    if not (files := _files_of(path)):
        return None
    choices, summary = stated_features(files[0].with_name(TFDS_FEATURES)), ShardSummary()
    batches = (
        (file, batch) for file in files for batch in parsed_batches(file, ShardOptions(choices, keeps_others=True))
    )
    for file, (records, columns) in islice(batches, BATCHES_TO_INSPECT):
        summary.absorb(records, (ColumnSummary.of(column, file.name) for column in columns))
    splits = [
        (split, f"{len(paths):,}", size_text(sum(file.stat().st_size for file in paths)))
        for split, paths in by_split(files).items()
    ]
    rows = [
        (*_about(feature), f"{1 - summary.columns[feature.key, feature.is_list].present / summary.records:.1%}")
        for feature in schema_of(summary, choices)
    ]
    title = f"The schema of the first {counted(summary.records, 'record')}"
    return [
        TextTable("TFRecords", splits, ("split by name", "files", "size")),
        TextTable(title, rows, ("feature", "type", "a sample holds", "absent")),
    ]


def describe_result(folder: Path) -> list[TextTable]:
    """Describe the splits and the schema of a result folder."""
    return split_tables(
        {split: StoredSplit(split_file(folder, split, "records")) for split in published_splits(folder, "records")}
    )


def verify(file: Path) -> str | None:
    """Check every record of a TFRecord file against its checksums, and say what was checked."""
    if not is_record_file(file):
        return None
    counts, sizes = np.sum(
        [(0, 0), *((len(batch), (batch.stops - batch.starts).sum()) for batch in batches_in(file))], axis=0
    )
    return f"{file}: {counted(int(counts), 'record')}, {size_text(sizes)}, all match their checksums."


def split_tables(splits: Mapping[str, StoredSplit]) -> list[TextTable]:
    """Return each split's number of records, and the schema with how often each feature is absent in each split."""
    rows = [
        (*_about(feature), *(f"{_absent_share(file.readers[feature.name]):.1%}" for file in splits.values()))
        for feature in next(iter(splits.values())).features
    ]
    return [
        TextTable("Splits", [(split, f"{len(file):,}") for split, file in splits.items()], ("split", "records")),
        TextTable(
            "The schema", rows, ("feature", "type", "a sample holds", *(f"absent in {split}" for split in splits))
        ),
    ]


def _about(feature: Feature) -> tuple[str, str, str]:
    """Return a feature's name, its type, and what a sample holds of it."""
    if feature.dtype == BYTES:
        one = (
            "an image"
            if feature.is_image
            else f"up to {feature.most_values:,} values"
            if feature.most_values > 1
            else "1 value"
        )
    else:
        sizes = (
            "n" if size == -1 else f"{size:,}"
            for size in (feature.shape or (-1,) if "values" in feature.offsets else feature.row_shape)
        )
        one = " x ".join(sizes) or "a number"
    return feature.name, feature.dtype, f"steps of {one}" if "steps" in feature.offsets else one


def _absent_share(reader: FeatureReader) -> float:
    if not reader.offsets:
        return 0
    offsets, records = reader.offsets[0], len(reader.offsets[0]) - 1
    pieces = (offsets[start : start + OFFSETS_AT_ONCE + 1] for start in range(0, records, OFFSETS_AT_ONCE))
    return sum(int(np.count_nonzero(np.diff(piece) == 0)) for piece in pieces) / records


def _files_of(source: Path) -> list[Path]:
    """Return the TFRecord files that a file, a glob or a folder stands for. A few among many others do not count."""
    candidates = sorted(
        source.iterdir() if source.is_dir() else [source] if source.exists() else map(Path, glob.glob(str(source)))
    )
    tried = [path for path in candidates[:FILES_TO_TRY] if path.suffix not in (".json", ".txt", ".md")]
    return (
        list(filter(is_record_file, candidates)) if tried and 2 * sum(map(is_record_file, tried)) >= len(tried) else []
    )
