"""Takes the features out of a record with protobuf. Their values stay raw bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError

from datakiln.core.errors import DataError
from datakiln.core.examples import sequence_example
from datakiln.mesh.tfrecords.metadata import DeclaredField


@dataclass(frozen=True)
class RecordFeatures:
    """The raw bytes of the wanted features that a record has. Several values of one feature are joined."""

    whole: dict[str, bytes]
    """Features that hold a whole trajectory: all of a `tf.Example`, or the context of a `tf.SequenceExample`."""
    by_frame: dict[str, list[bytes]]
    """The feature lists of a `tf.SequenceExample`, with one item for each frame."""


@dataclass(frozen=True)
class WantedFeatures:
    """The names of the features to take from a record, grouped as in `RecordFeatures`."""

    whole: tuple[str, ...]
    by_frame: tuple[str, ...] = ()
    key: bool = False
    """Whether to take GNS's `key`, which alone is a list of integers. It is given as their bytes; 0 if absent."""


def wanted_features(fields: Sequence[DeclaredField], particles: bool) -> WantedFeatures:
    """Name the features that are needed to decode `fields`."""
    names = [field.name for field in fields]
    if particles:
        return WantedFeatures(("particle_type",), ("position", *({"step_context"} & set(names))), key=True)
    return WantedFeatures((*names, *(lengths_name(field) for field in fields if field.kind == "ragged")))


def lengths_name(field: DeclaredField) -> str:
    """Name the feature that counts a ragged field's rows in each frame."""
    return f"length_{field.name}"


def parse_features(payload: bytes, wanted: WantedFeatures) -> RecordFeatures:
    """Take the wanted features from one record's payload."""
    try:
        message = sequence_example().FromString(payload)
    except DecodeError:
        raise not_an_example() from None
    context = {entry.key: entry.value for entry in message.context.entries}
    lists = {entry.key: entry.value.features for entry in message.lists.entries}
    whole = {name: _joined(name, context[name]) for name in wanted.whole if name in context}
    if wanted.key:
        keys = context["key"].integers.values if "key" in context else []
        whole["key"] = b"".join(key.to_bytes(8, "little", signed=True) for key in keys or [0])
    by_frame = {name: [_joined(name, frame) for frame in lists[name]] for name in wanted.by_frame if name in lists}
    return RecordFeatures(whole, by_frame)


def not_an_example() -> DataError:
    """Return the error for a payload that protobuf cannot parse."""
    return DataError("it is no `tf.Example` of raw bytes.\nWrite each field as `array.tobytes()`, in a `BytesList`.")


def _joined(name: str, feature: Any) -> bytes:
    if feature.HasField("integers") or feature.HasField("floats"):
        raise DataError(f"`{name}` is a list of numbers.\nWrite each field as `array.tobytes()`, in a `BytesList`.")
    return b"".join(feature.strings.values)
