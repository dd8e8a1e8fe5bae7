"""For each setting of the kind, another value than the lab's, for tests/pipeline/test_settings.py."""

import shutil
from pathlib import Path

from tests.mesh.solvers import velocity, write_ensight

OTHER_VALUES = {
    "source": "data/other-flow",
    "splits": ["train"],
    "fields": ["velocity"],
    "dimensions": 2,
    "node_types": {"inlet": 4},
    "cell_type": "tetrahedron",
    "limit": 1,
    "static": "tiled",
    "compression": "gzip",
    "reader": "tensorflow",
    "statistics": False,
    "exports": ["memmap"],
    "times": "last",
    "exclude": {"train": [0]},
    "location": "cells",
    "regions": ["inlet"],
    "parameters": {"file": "data/parameters.json"},
    "geometry": ["outlet"],
    "derived": ["size"],
}


def prepare(lab, name, key):
    """Make what trying `key` needs, before the first build. `name` is the lab's dataset of this kind."""
    if key in ("dimensions", "node_types", "times", "location", "regions", "parameters", "geometry", "derived"):
        lab.change(name, source=str(write_ensight(lab.data / "run", velocity())))
    if key == "cell_type":
        lab.change(name, source=str(Path(__file__).parent / "cases" / "quads_3d" / "in"))
    if key == "geometry":
        lab.change(name, geometry=["inlet"], derived=["distance"])
    (lab.data / "parameters.json").write_text('{"Re": 100}')
    shutil.copytree(lab.data / "flow", lab.data / "other-flow")
    for name, other in (("train", "valid"), ("valid", "train")):
        shutil.copy(lab.data / "flow" / f"{name}.tfrecord", lab.data / "other-flow" / f"{other}.tfrecord")
