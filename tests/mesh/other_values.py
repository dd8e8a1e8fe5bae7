"""For each setting of the kind, another value than the lab's, for tests/pipeline/test_settings.py."""

import shutil

OTHER_VALUES = {
    "source": "data/other-flow",
    "splits": ["train"],
    "fields": ["velocity"],
    "limit": 1,
    "static": "tiled",
    "compression": "gzip",
    "reader": "tensorflow",
    "statistics": False,
    "exports": ["memmap"],
}


def prepare(lab, name, key):
    """Make what trying `key` needs, before the first build. `name` is the lab's dataset of this kind."""
    shutil.copytree(lab.data / "flow", lab.data / "other-flow")
    shutil.copy(lab.data / "flow" / "valid.tfrecord", lab.data / "other-flow" / "train.tfrecord")
