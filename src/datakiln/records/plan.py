"""The stages of a dataset of records: groups of shards are decoded, one schema is found, and each split is written."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from datakiln.core.errors import DataError
from datakiln.core.file_habits import FileHabits
from datakiln.core.findings import Findings
from datakiln.core.sources import Source, find_sources, missing_source
from datakiln.core.stage import Cost, Dataset, Stage, StagePart, Workload
from datakiln.records.files import TFDS_FEATURES, splits_in, stated_features
from datakiln.records.format import FORMAT_VERSION, SCHEMA_FILE, STATISTICS_FILE, STORED_SPLIT, FeatureChoice
from datakiln.records.options import SchemaOptions, ShardOptions, WriteOptions
from datakiln.records.settings import RecordSettings

__all__ = ["FILES", "FORMAT_VERSION", "SETTINGS", "plan"]

SETTINGS = RecordSettings
FILES = FileHabits(stays_packed=r"(?!.*\.(zip|tgz|tar|tar\.\w+)$).*")

GROUP_BYTES = 1 << 28
"""Starting a job takes about a tenth as long as decoding so many bytes of small records."""
MOST_GROUPS = 256


def plan(dataset: Dataset[RecordSettings]) -> list[Stage]:
    """Return the dataset's stages, each after those that it needs."""
    settings = dataset.settings
    if settings.reader == "tensorflow" and not find_spec("tensorflow"):
        raise DataError("`reader: tensorflow` needs TensorFlow.\nInstall datakiln[tensorflow], or remove `reader`.")
    splits = _shards_by_split(settings)
    _check_apart(splits, settings)
    features = _feature_choices(settings, next(iter(splits.values()))[0].path.parent)
    options = ShardOptions(features, settings.features is None, settings.limit, settings.reader == "tensorflow")
    modules = ("datakiln.records.stages.tensorflow_columns",) * options.tensorflow
    decodes = {
        split: [
            Stage(
                "decode",
                options,
                sources=group,
                modules=modules,
                cost=_decode_cost,
                product="group of shards",
                part=part,
            )
            for part, group in _groups(split, shards, in_one_job=settings.limit is not None)
        ]
        for split, shards in splits.items()
    }
    every_decode = tuple(stage for stages in decodes.values() for stage in stages)
    schema = Stage(
        "schema",
        SchemaOptions(features, tuple(settings.features or ())),
        needs=every_decode,
        reads={stage.label: ("*.json",) for stage in every_decode},
        publishes={SCHEMA_FILE: SCHEMA_FILE},
    )
    writes = {
        split: Stage(
            "write",
            WriteOptions(settings.compression == "gzip"),
            split,
            sources=tuple(shards),
            needs=(schema, *decodes[split]),
            publishes={f"{split}.h5": STORED_SPLIT},
            libraries=("h5py",),
            cost=_decode_cost,
            product="HDF5 file",
        )
        for split, shards in splits.items()
    }
    stages = [*every_decode, schema, *writes.values()]
    if settings.statistics and "train" in writes:
        stages.append(
            Stage(
                "statistics", needs=(writes["train"],), publishes={STATISTICS_FILE: STATISTICS_FILE}, cost=_decode_cost
            )
        )
    return stages


def _shards_by_split(settings: RecordSettings) -> dict[str, list[Source]]:
    source = settings.source
    if isinstance(source, Path) and source.is_dir():
        if not (found := splits_in(source)):
            raise missing_source(f"{source} holds no TFRecord file.")
        return {split: [Source(path, f"{split}/{path.name}") for path in paths] for split, paths in found.items()}
    splits = {}
    for split, patterns in (source if isinstance(source, dict) else {"train": source}).items():
        shards = find_sources(patterns, group=split)
        if folder := next((shard.path for shard in shards if shard.path.is_dir()), None):
            raise DataError(
                f"{folder} is a folder.\nName the files of `{split}`, with a glob such as '{folder}/*.tfrecord'."
            )
        # Files of one name in several folders are told apart by their place in the list.
        names = Counter(shard.name for shard in shards)
        splits[split] = [
            replace(shard, name=f"{shard.name}#{number}") if names[shard.name] > 1 else shard
            for number, shard in enumerate(shards)
        ]
    return splits


def _check_apart(splits: Mapping[str, Sequence[Source]], settings: RecordSettings) -> None:
    findings, homes = Findings(settings.allow), dict[str, str]()
    for split, shards in splits.items():
        shared = [shard for shard in shards if homes.setdefault(os.path.realpath(shard.path), split) != split]
        if shared:
            other = homes[os.path.realpath(shared[0].path)]
            findings.add(
                f"{shared[0].path.name} lies in both `{other}` and `{split}`.\nNarrow their globs in `source`.",
                allow="overlapping_splits",
            )
    findings.refuse()


def _feature_choices(settings: RecordSettings, folder: Path) -> dict[str, FeatureChoice]:
    """Return what is said of each feature: by the config, or else by the `features.json` in `folder`."""
    stated = stated_features(folder / TFDS_FEATURES)
    if settings.features is None:
        return stated
    choices = {}
    for name, said in settings.features.items():
        default = stated.get(name, FeatureChoice())
        is_image = said.decode is not None if "decode" in said.model_fields_set or said.dtype else default.is_image
        shape = said.shape if said.shape is not None or is_image != default.is_image else default.shape
        choices[name] = FeatureChoice(None if is_image else said.dtype or default.dtype, shape, is_image)
    return choices


def _groups(split: str, shards: Sequence[Source], *, in_one_job: bool) -> list[tuple[StagePart, tuple[Source, ...]]]:
    """Divide a split's shards among jobs of about one size. A job links the shards that any earlier one decoded."""
    size = sum(shard.path.stat().st_size for shard in shards)
    count = (
        1 if in_one_job else min(len(shards), MOST_GROUPS, 2 ** math.ceil(math.log2(max(1, 2 * size / GROUP_BYTES))))
    )
    return [
        (StagePart(split, f"{number + 1}of{count}", "group"), tuple(shards[number::count])) for number in range(count)
    ]


def _decode_cost(work: Workload) -> Cost:
    return Cost.of(memory=3e8, traffic=4 * work.size)
