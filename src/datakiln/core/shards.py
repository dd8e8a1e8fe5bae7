"""Tells by their names which TFRecord files of a source folder hold which split."""

import re
from collections import defaultdict
from pathlib import Path

from datakiln.core.errors import DataError
from datakiln.core.sources import missing_source

_SHARD = re.compile(r"[-_.](\d+)-of-(\d+)", re.IGNORECASE)
_NAME = re.compile(r"([^.].*?)\.tfrecords?(\.gz|\.gzip|\.z|\.zz|\.zlib)?", re.IGNORECASE)


def split_of(name: str) -> str | None:
    """Return the split that a file of this name belongs to, if it is named as TFRecords are."""
    match = _NAME.fullmatch(_SHARD.sub("", name))
    return match[1] if match else None


def is_shard(name: str) -> bool:
    """Return whether a file's name says which of how many it is, as in `train-00003-of-00016`."""
    return bool(_SHARD.search(name))


def find_splits(folder: Path) -> dict[str, list[Path]]:
    """Return each split's files, with `train` first and `test` last."""
    splits = defaultdict(list)
    for path in sorted(folder.iterdir()):
        if split := split_of(path.name):
            splits[split].append(path)
    return dict(sorted(splits.items(), key=lambda item: (item[0] != "train", item[0] == "test")))


def in_order(split: str, files: list[Path]) -> list[Path]:
    """Return a split's one file, or its shards by number. Refuses a shard that is missing or there twice."""
    shards = [(int(match[1]), int(match[2]), path) for path in files if (match := _SHARD.search(path.name))]
    numbers, totals = {number for number, _, _ in shards}, {total for _, total, _ in shards}
    if len(files) > 1 and (len(numbers) < len(files) or len(totals) > 1):
        names = ", ".join(path.name for path in files[:4])
        raise DataError(f"{files[0].parent} holds `{split}` more than once: {names}.\nKeep one, and move the rest.")
    if not shards:
        return files
    [total] = totals
    first = 1 if total in numbers and 0 not in numbers else 0
    if len(numbers) < total or max(numbers) >= first + total:
        absent = next(number for number in range(first, first + total + 1) if number not in numbers)
        name = _SHARD.sub(lambda match: match[0].replace(match[1], str(absent).zfill(len(match[1])), 1), files[0].name)
        raise missing_source(f"{files[0].with_name(name)} is missing: `{split}` has {len(numbers)} of {total} shards.")
    return [path for _, _, path in sorted(shards)]
