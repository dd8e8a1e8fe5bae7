"""For each setting of the kind, another value than the lab's, for tests/pipeline/test_settings.py."""

OTHER_VALUES = {"source": "data/files/deep", "include": ["*.txt"], "exclude": ["*.txt"]}


def prepare(lab, name, key):
    """The lab's folder serves every setting as it is."""
