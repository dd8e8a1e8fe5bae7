"""For each setting of the kind, another value than the lab's, for tests/pipeline/test_settings.py."""

import shutil

OTHER_VALUES = {"source": "data/files/deep", "include": ["*.txt"], "exclude": ["*.txt"], "unpack": ["*.zip"]}


def prepare(lab, name, key):
    shutil.make_archive(str(lab.data / "files" / "inner"), "zip", lab.data / "files" / "deep")
