"""The one schema of all records of all splits."""

import itertools
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from urllib.parse import quote

from datakiln.core.errors import DataError
from datakiln.records.format import BYTES, SCHEMA_FILE, Feature, FeatureChoice, Level
from datakiln.records.options import SchemaOptions
from datakiln.records.stages.decode import ColumnSummary, ShardSummary

_OFFSETS: dict[Level, str] = {"steps": "_offsets", "values": "_step_offsets", "bytes": "_value_offsets"}
"""What is added to a feature's name for the offsets of each level. The outermost has `_offsets` in any case."""


def write_schema(decoded: Iterable[Path], options: SchemaOptions, out: Path) -> None:
    """Write `schema.json` into `out`, from the folders of the stages that decoded the shards."""
    summary = ShardSummary()
    for path in (path for folder in decoded for path in sorted(folder.glob("[!.]*.json"))):
        summary.absorb_file(path)
    keys = {key for key, _ in summary.columns}
    if summary.records and (absent := [name for name in options.required if name not in keys]):
        raise DataError(
            f"`features` names `{absent[0]}`, which no record has.\n`datakiln inspect` lists a file's features."
        )
    if not keys:
        raise DataError("the files hold no record with a feature.\nCheck the source, or download it again.")
    (out / SCHEMA_FILE).write_text(
        json.dumps(list(map(asdict, schema_of(summary, options.features))), indent=2) + "\n", "ascii"
    )


def schema_of(summary: ShardSummary, choices: dict[str, FeatureChoice]) -> list[Feature]:
    """Return the features of the records that were summed up, in the order of their names."""
    features = []
    for (key, is_list), column in sorted(summary.columns.items()):
        feature = _feature(column, summary.records, choices.get(key, FeatureChoice()))
        features.append(
            replace(feature, name=f"feature_lists/{key}") if is_list and (key, False) in summary.columns else feature
        )
    return _with_stored_names(features)


def _feature(column: ColumnSummary, records: int, choice: FeatureChoice) -> Feature:
    """Return a feature without its names in the file. The innermost counts that never vary become a row's shape."""
    dtype = choice.dtype or next(iter(column.first_of_type), BYTES if choice.is_image else "float32")
    levels: list[Level] = ["steps", "values"] if column.is_list else ["values"]
    row_shape: tuple[int, ...] = ()
    if dtype == BYTES:
        levels.append("bytes")
    while levels and dtype != BYTES:
        least, most = column.ranges.get(levels[-1], (0, 0))
        if not 0 < least == most or (len(levels) == 1 and column.present < records):
            break
        shape = choice.shape if levels.pop() == "values" and choice.shape is not None else (most,)
        row_shape = (*(most // -math.prod(shape) if size == -1 else size for size in shape), *row_shape)
    least, most = column.ranges.get("values", (0, 0))
    # Images are stacked only if every sample has just one.
    has_one_image = least == most == 1 and column.present == records and not column.is_list
    shape_in_sample = choice.shape if has_one_image or not choice.is_image else None
    offsets = {level: _OFFSETS[level if position else "steps"] for position, level in enumerate(levels)}
    return Feature(
        column.key, column.key, column.is_list, dtype, "", row_shape, offsets, shape_in_sample, choice.is_image, most
    )


def _with_stored_names(features: Sequence[Feature]) -> list[Feature]:
    """Store each feature under its own name, unless HDF5 would refuse that or a shorter name has taken it."""
    datasets: set[str] = set()
    groups: set[str] = set()

    def groups_of(name: str) -> set[str]:
        return {name[:position] for position, letter in enumerate(name) if letter == "/"}

    def is_free(names: set[str]) -> bool:
        is_valid = all(name.isprintable() and not {"", "."} & set(name.split("/")) for name in names)
        return is_valid and not names & (datasets | groups) and not any(groups_of(name) & datasets for name in names)

    stored = {}
    for feature in sorted(features, key=lambda feature: len(feature.name)):
        escaped = quote(feature.name, safe="").replace("_", "%5F").replace(".", "%2E")
        names = itertools.chain([feature.name], (escaped + "%" * count for count in itertools.count()))
        name = next(name for name in names if is_free({name, *(name + suffix for suffix in feature.offsets.values())}))
        offsets = {level: name + suffix for level, suffix in feature.offsets.items()}
        datasets |= {name, *offsets.values()}
        groups |= groups_of(name)
        stored[feature.name] = replace(feature, stored_as=name, offsets=offsets)
    return [stored[feature.name] for feature in features]
