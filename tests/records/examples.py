"""Synthetic records, written and parsed by TensorFlow alone."""

import numpy as np

from tests.mesh.records import tensorflow


def feature_of(values):
    train = tensorflow().train
    if all(isinstance(value, bytes) for value in values) and values:
        return train.Feature(bytes_list=train.BytesList(value=values))
    if all(isinstance(value, int) for value in values) and values:
        return train.Feature(int64_list=train.Int64List(value=values))
    return train.Feature(float_list=train.FloatList(value=values)) if values else train.Feature()


def message_of(context, lists=None):
    """`context` maps names to lists of values, and `lists` to lists of those."""
    train = tensorflow().train
    features = train.Features(feature={name: feature_of(values) for name, values in context.items()})
    if lists is None:
        return train.Example(features=features)
    steps = {name: train.FeatureList(feature=list(map(feature_of, own))) for name, own in lists.items()}
    return train.SequenceExample(context=features, feature_lists=train.FeatureLists(feature_list=steps))


def write_shard(path, messages, compression=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tensorflow().io.TFRecordWriter(str(path), compression) as writer:
        for message in messages:
            writer.write((message_of(message) if isinstance(message, dict) else message).SerializeToString())
    return path


def parsed_by_tensorflow(path):
    """Yield each record as {name: values}. A feature list is a list of those."""

    def values_of(feature):
        return list(getattr(feature, kind).value) if (kind := feature.WhichOneof("kind")) else []

    for record in tensorflow().data.TFRecordDataset(str(path), "GZIP" if path.read_bytes()[:2] == b"\x1f\x8b" else ""):
        message = tensorflow().train.SequenceExample.FromString(record.numpy())
        lists = message.feature_lists.feature_list
        yield {name: values_of(feature) for name, feature in message.context.feature.items()} | {
            name: [values_of(step) for step in steps.feature] for name, steps in lists.items()
        }


def as_lists(value):
    return (
        value.tolist()
        if isinstance(value, np.ndarray)
        else list(map(as_lists, value))
        if isinstance(value, list)
        else value
    )


def assert_samples_equal(dataset, expected):
    """An absent feature is an empty one."""
    assert len(dataset) == len(expected)
    names = {name for record in expected for name in record}
    for number, record in enumerate(expected):
        found = {name: as_lists(value) for name, value in dataset[number].items()}
        np.testing.assert_equal(found, {name: record.get(name, []) for name in names})
