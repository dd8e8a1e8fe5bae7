"""Reads `meta.json`, or GNS's `metadata.json`, which says what fields the records hold."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datakiln.core.errors import DataError, did_you_mean
from datakiln.core.wording import size_text
from datakiln.mesh.format import FieldKind, can_name_a_field, offsets_name

METADATA_NAMES = ("meta.json", "metadata.json")
MAX_METADATA_BYTES = 2_000_000
MAX_FRAMES = 1_000_000
MAX_RANK = 16

DTYPES = ("bool", "float16", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))
_TENSORFLOW_ALIASES = {"half": "float16", "double": "float64"}
_KINDS: dict[str, FieldKind] = {"static": "static", "dynamic": "dynamic", "dynamic_varlen": "ragged"}


@dataclass(frozen=True)
class DeclaredField:
    """One field of the records, as the metadata describes it."""

    name: str
    kind: FieldKind
    dtype: str
    shape: tuple[int, ...]
    """The shape in a record, in which one size may be -1. The first axis is time; for a ragged field, all its rows."""


@dataclass(frozen=True)
class RecordMetadata:
    """What every record of a source holds."""

    text: str
    """The whole file, as JSON."""
    fields: tuple[DeclaredField, ...]
    frames: int | None
    """The length of every trajectory. It is None for particles, whose records say how long they are."""

    @property
    def particles(self) -> bool:
        """Whether the records are GNS's particles, and not MeshGraphNets' meshes."""
        return self.frames is None


def metadata_file(folder: Path) -> Path | None:
    """Return the folder's metadata file, in whatever letter case it is named, if it has one."""
    files = {path.name.lower(): path for path in sorted(folder.iterdir()) if path.name.lower() in METADATA_NAMES}
    return next((files[name] for name in METADATA_NAMES if name in files), None)


def read_metadata(path: Path) -> RecordMetadata:
    """Read and check a metadata file of either format."""
    if path.stat().st_size > MAX_METADATA_BYTES:
        raise DataError(
            f"{path} is larger than metadata may be ({size_text(MAX_METADATA_BYTES)}). Is it the right file?"
        )
    try:
        content = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
        if not isinstance(content, dict) or not {"features", "dim"} & content.keys():
            raise DataError("it has neither MeshGraphNets' `features` nor GNS's `dim`")
        return _mesh_metadata(content) if "features" in content else _particle_metadata(content)
    except DataError as error:
        raise DataError(f"{path}: {str(error).rstrip('.')}.\nCorrect the file, or download it again.") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not JSON: {error}.\nCorrect the file, or download it again.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object, but refuse a key with two values, of which `json` would keep the last."""
    content: dict[str, Any] = {}
    for key, value in pairs:
        if content.setdefault(key, value) != value:
            raise DataError(f"`{key}` is written twice, with different values")
    return content


def _particle_metadata(content: dict[str, Any]) -> RecordMetadata:
    fields = [
        DeclaredField("key", "static", "int64", (1, 1)),
        DeclaredField("particle_type", "static", "int64", (1, -1)),
        DeclaredField("position", "dynamic", "float32", (-1, -1, _count(content["dim"], "`dim`", 3))),
    ]
    if "context_mean" in content:
        mean = content["context_mean"]
        fields.append(
            DeclaredField("step_context", "dynamic", "float32", (-1, len(mean) if isinstance(mean, list) else 1))
        )
    return RecordMetadata(json.dumps(content, indent=2), tuple(fields), None)


def _mesh_metadata(content: dict[str, Any]) -> RecordMetadata:
    features = content["features"]
    if not isinstance(features, dict) or not features:
        raise DataError("`features` must give each field's type, shape and dtype, by its name")
    declared = [_declared_field(name, feature) for name, feature in features.items()]
    lengths = (field.shape[0] for field in declared if field.kind == "dynamic" and field.shape[0] > 0)
    frames = _count(content.get("trajectory_length", next(lengths, None)), "`trajectory_length`", MAX_FRAMES)
    for field in declared:
        if field.kind == "ragged" and offsets_name(field.name) in features:
            raise DataError(
                f"`{offsets_name(field.name)}` cannot be a field, as the offsets of `{field.name}` go there"
            )
    return RecordMetadata(json.dumps(content, indent=2), tuple(_with_time(field, frames) for field in declared), frames)


def _declared_field(name: str, feature: Any) -> DeclaredField:
    if not can_name_a_field(name):
        raise DataError(f"{name!r} cannot name a field in HDF5")
    if not isinstance(feature, dict) or not feature.keys() >= {"type", "shape", "dtype"}:
        raise DataError(f"`features.{name}` needs `type`, `shape` and `dtype`")
    kind = str(feature["type"]).strip().lower()
    if kind not in _KINDS:
        raise DataError(f"`features.{name}.type` cannot be {feature['type']!r}. {did_you_mean(kind, _KINDS)}")
    # Some datasets hold the printed form of TensorFlow's type, `<dtype: 'float32'>`.
    dtype = "".join(re.findall(r"\w+", str(feature["dtype"]).lower())[-1:])
    if (dtype := _TENSORFLOW_ALIASES.get(dtype, dtype)) not in DTYPES:
        raise DataError(f"`features.{name}.dtype` cannot be {feature['dtype']!r}. {did_you_mean(dtype, DTYPES)}")
    shape = feature["shape"]
    if not isinstance(shape, list) or not 0 < len(shape) <= MAX_RANK:
        raise DataError(f"`features.{name}.shape` must list 1 to {MAX_RANK} sizes, such as [600, -1, 2]")
    sizes = (-1 if size in (-1, None) else _count(size, f"a size in `features.{name}.shape`", 2**31) for size in shape)
    return DeclaredField(name, _KINDS[kind], dtype, tuple(sizes))


def _with_time(field: DeclaredField, frames: int) -> DeclaredField:
    """Give a static field's shape a time axis if it lacks one, and settle the length of a dynamic field's."""
    first, *rest = shape = field.shape
    if field.kind == "static" and (first not in (1, frames) or not rest):
        shape = (1, *shape)
    elif field.kind == "dynamic":
        if first not in (frames, -1):
            raise DataError(f"`features.{field.name}.shape` begins with {first}, but `trajectory_length` is {frames}")
        shape = (frames, *rest)
    if shape.count(-1) > 1:
        raise DataError(f"`features.{field.name}.shape` may hold only one -1")
    return DeclaredField(field.name, field.kind, field.dtype, shape)


def _count(value: Any, what: str, most: int) -> int:
    """Return `value` as a whole number from 1 to `most`. `what` names it in the error."""
    if not re.fullmatch(r"\d{1,10}(\.0)?", str(value)) or not 0 < float(value) <= most:
        raise DataError(f"{what} must be a whole number from 1 to {most:,}, not {json.dumps(value):.40}")
    return int(float(value))
