"""No setting is accepted and ignored, and none can change a result without changing its stage's key."""

import shutil

import pytest

from datakiln.pipeline.kinds import KINDS, planner
from tests.lab import DATASETS, sea_table

# For each setting, another value than the lab's. A new setting fails the first test until it is listed here.
OTHER_VALUES = {
    "mesh": {
        "source": "data/other-flow",
        "splits": ["train"],
        "fields": ["velocity"],
        "limit": 1,
        "static": "tiled",
        "compression": "gzip",
        "reader": "tensorflow",
        "statistics": False,
        "exports": ["memmap"],
    },
    "grid": {
        "source": "data/other.feather",
        "target": "sst",
        "splits": {"train": [2000, 2001]},
        "window": 2,
        "patch": 3,
        "columns": ["sst"],
        "norm_columns": ["sst"],
        "scaler": "minmax",
        "stride": 2,
        "add_history_target": False,
        "target_scale": 2,
        "target_upper": 400,
        "missing_values": [sea_table()["sst"][0].as_py()],
        "min_label_fraction": 1,
        "normalizer": "data/normalizer.json",
        "coordinates": {"latitude": "longitude", "longitude": "latitude"},
        "coordinate_channels": "indices",
        "time_step": "year",
        "legacy": True,
    },
    "archive": {"source": "data/files/deep", "include": ["*.txt"], "exclude": ["*.txt"]},
}
NAMES = {settings["kind"]: name for name, settings in DATASETS.items()}
CASES = [(kind, key) for kind in KINDS for key in planner(kind).SETTINGS.model_fields if key not in ("kind", "frozen")]


def test_every_setting_has_another_value_to_try():
    assert set(CASES) == {(kind, key) for kind, values in OTHER_VALUES.items() for key in values}


@pytest.mark.parametrize(("kind", "key"), CASES)
def test_a_changed_setting_changes_the_result_and_leaves_what_a_fresh_build_would(unbuilt_lab, kind, key):
    lab, name = unbuilt_lab, NAMES[kind]
    lab.keep_only(name)
    shutil.copytree(lab.data / "flow", lab.data / "other-flow")
    shutil.copy(lab.data / "flow" / "valid.tfrecord", lab.data / "other-flow" / "train.tfrecord")
    sea_table(seed=1).to_pandas().to_feather(lab.data / "other.feather")
    if key == "time_step":  # Januaries alone, which can be read by month or by year.
        sea_table().to_pandas().query("month == 1").to_feather(lab.data / "sea.feather")
        lab.change(name, window=1)
    lab.build()
    before = lab.manifest(name)["files"]
    if key == "normalizer":
        text = (lab.results / name / "normalizer.json").read_text()
        (lab.data / "normalizer.json").write_text(text.replace('"center": ', '"center": 1'))

    lab.change(name, **{key: OTHER_VALUES[kind][key]})
    rebuilt = lab.build()
    lab.assert_fresh()
    if key == "reader":
        assert "flow/convert-train" in rebuilt
    else:
        assert lab.manifest(name)["files"] != before
