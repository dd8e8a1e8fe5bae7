"""For each setting of the kind, another value than the lab's, for tests/pipeline/test_settings.py."""

from tests.records.examples import write_shard

OTHER_VALUES = {
    "source": "data/rows/other.tfrecord",
    "features": ["label"],
    "limit": 2,
    "compression": "gzip",
    "reader": "tensorflow",
    "statistics": False,
}


def prepare(lab, name, key):
    for file, count in (("train", 5), ("other", 3)):
        write_shard(lab.data / "rows" / f"{file}.tfrecord", [{"label": [row], "x": [row / 2]} for row in range(count)])
