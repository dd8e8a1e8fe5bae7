"""Takes the features out of a record with protobuf. Their values stay raw bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from datakiln.core.errors import DataError
from datakiln.mesh.sources.records.metadata import DeclaredField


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
        message = _sequence_example().FromString(payload)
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


@cache
def _sequence_example() -> Any:
    """Build a message class that parses a `tf.SequenceExample`, and so a `tf.Example`, which is one without lists.

    It lives in a pool of its own, so that importing TensorFlow beside it cannot clash.
    """
    # For each message, its fields in the order of their numbers.
    messages = {
        "Strings": {"values": "bytes"},
        "Integers": {"values": "int64"},
        "Feature": {"strings": "Strings", "floats": "bytes", "integers": "Integers"},
        "FeatureEntry": {"key": "string", "value": "Feature"},
        "Context": {"entries": "FeatureEntry"},
        "List": {"features": "Feature"},
        "ListEntry": {"key": "string", "value": "List"},
        "Lists": {"entries": "ListEntry"},
        "SequenceExample": {"context": "Context", "lists": "Lists"},
    }
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", package="datakiln", syntax="proto2")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, (field, kind) in enumerate(fields.items(), 1):
            label = "LABEL_REPEATED" if field in ("values", "entries", "features") else "LABEL_OPTIONAL"
            of_type = (
                {"type": "TYPE_MESSAGE", "type_name": kind} if kind in messages else {"type": f"TYPE_{kind.upper()}"}
            )
            message.field.add(name=field, number=number, label=label, **of_type)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("datakiln.SequenceExample"))
