"""The protobuf messages in TFRecords: `tf.Example` and `tf.SequenceExample`, without TensorFlow."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


@cache
def sequence_example() -> Any:
    """Return the class that parses a `tf.SequenceExample`, and so a `tf.Example`, which is one without lists."""
    return message_factory.GetMessageClass(_messages().FindMessageTypeByName("datakiln.SequenceExample"))


@cache
def bytes_list() -> Any:
    """Return the message class of a `tf.train.BytesList`, whose one field is `values`."""
    return message_factory.GetMessageClass(_messages().FindMessageTypeByName("datakiln.Strings"))


@cache
def _messages() -> Any:
    """Describe the messages in a pool of their own, so that importing TensorFlow beside them cannot clash."""
    # For each message, its fields in the order of their numbers.
    messages = {
        "Strings": {"values": "bytes"},
        "Floats": {"values": "float"},
        "Integers": {"values": "int64"},
        "Feature": {"strings": "Strings", "floats": "Floats", "integers": "Integers"},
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
            added = message.field.add(name=field, number=number, label=label, **of_type)
            if kind in ("float", "int64"):
                added.options.packed = True
            if name == "Feature":
                added.oneof_index = 0
        if name == "Feature":
            message.oneof_decl.add(name="kind")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool
