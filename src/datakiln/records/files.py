"""Which files hold which split, and what a `features.json` of TensorFlow Datasets beside them says."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from datakiln.core.errors import DataError
from datakiln.core.shards import in_order, is_shard, split_of
from datakiln.records.format import FeatureChoice

TFDS_FEATURES = "features.json"
MOST_FEATURES_BYTES = 1 << 24

_SPLIT_WORD = re.compile(r"(?<![a-z])(train(?:ing)?|valid(?:ation)?|val|eval|dev|test(?:ing)?)(?![a-z])")
_TFDS_SHARD = re.compile(r".+-([\w.]+)\.tfrecord-\d+-of-\d+")


def is_record_file(path: Path) -> bool:
    """Return whether a file is named as TFRecords are, or begins as one does."""
    from datakiln.core.tfrecord import begins_with_a_record

    return path.is_file() and not path.name.startswith(".") and bool(split_of(path.name) or begins_with_a_record(path))


def by_split(files: Iterable[Path]) -> dict[str, list[Path]]:
    """Sort files into splits by their names, with `train` first. One whose name tells none is in `train`."""
    splits = defaultdict(list)
    for path in sorted(files):
        tfds, words = _TFDS_SHARD.fullmatch(path.name), _SPLIT_WORD.findall(path.name.lower())
        splits[tfds[1] if tfds else words[-1].removesuffix("ing") if words else "train"].append(path)
    return dict(sorted(splits.items(), key=lambda split: (split[0] != "train", split[0] == "test")))


def splits_in(folder: Path) -> dict[str, list[Path]]:
    """Return each split's files in a folder. A numbered shard that is missing is refused."""
    splits = by_split(filter(is_record_file, folder.iterdir()))
    for split, files in splits.items():
        if all(is_shard(path.name) for path in files) and len(set(map(product_of, files))) == 1:
            in_order(split, files)
    return splits


def product_of(path: Path) -> str:
    """Return what the names of one dataset's files have in common, whatever their split and number."""
    tfds = _TFDS_SHARD.fullmatch(path.name)
    return path.name[: tfds.start(1)] if tfds else re.sub(r"\d+", "", _SPLIT_WORD.sub("", path.name.lower()))


def stated_features(path: Path) -> dict[str, FeatureChoice]:
    """Return the shapes, the raw types and the images that a `features.json` states. There may be no such file."""
    if not path.is_file():
        return {}
    try:
        if path.stat().st_size > MOST_FEATURES_BYTES:
            raise ValueError("it is too large")
        return dict(_stated(json.loads(path.read_bytes()), "", ()))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(
            f"{path} is not as TensorFlow Datasets writes it ({error!s:.80}).\nCopy it again, or remove it."
        ) from None


def _stated(feature: dict[str, Any], name: str, outer: tuple[int, ...]) -> Iterator[tuple[str, FeatureChoice]]:
    """`outer` has the length of each sequence that the feature lies in; -1 where that varies."""
    if "featuresDict" in feature:
        for key, inner in feature["featuresDict"].get("features", {}).items():
            yield from _stated(inner, f"{name}/{key}" if name else key, outer)
    elif "sequence" in feature:
        yield from _stated(
            feature["sequence"]["feature"], name, (*outer, int(feature["sequence"].get("length", -1)) or -1)
        )
    elif "image" in feature and feature["image"].get("dtype", "uint8") == "uint8" and len(outer) < 2:
        shape = _shape_of(feature["image"])
        yield name, FeatureChoice(shape=None if outer or -1 in shape else shape, is_image=True)
    elif kind := next((kind for kind in ("tensor", "classLabel", "boundingBox") if kind in feature), None):
        tensor = feature[kind]
        shape, encoding = (
            (*outer, *((4,) if kind == "boundingBox" else _shape_of(tensor))),
            tensor.get("encoding", "none"),
        )
        if shape.count(-1) < 2 and 0 not in shape and tensor.get("dtype") != "string" and encoding != "zlib":
            yield name, FeatureChoice(tensor["dtype"] if encoding == "bytes" else None, shape)


def _shape_of(tensor: dict[str, Any]) -> tuple[int, ...]:
    return tuple(map(int, tensor.get("shape", {}).get("dimensions", ())))
