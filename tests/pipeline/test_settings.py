"""No setting is accepted and ignored, and none can change a result without changing its stage's key."""

import copy
from importlib import import_module

import pytest

from datakiln.pipeline.kinds import KINDS, planner
from tests.lab import DATASETS, RECORDS

# A new setting fails the first test until its kind's other_values.py lists it.
VARIATIONS = {kind: import_module(f"tests.{kind}.other_values") for kind in KINDS}
OTHER_VALUES = {kind: module.OTHER_VALUES for kind, module in VARIATIONS.items()}
NAMES = {settings["kind"]: name for name, settings in (DATASETS | RECORDS).items()}
# `allow` and `storage_options` change no number. The tests of refusals and of buckets cover them.
UNTRIED = ("kind", "frozen", "allow", "storage_options")
CASES = [(kind, key) for kind in KINDS for key in planner(kind).SETTINGS.model_fields if key not in UNTRIED]


def test_every_setting_has_another_value_to_try():
    assert set(CASES) == {(kind, key) for kind, values in OTHER_VALUES.items() for key in values}


@pytest.mark.parametrize(("kind", "key"), CASES)
def test_a_changed_setting_changes_the_result_and_leaves_what_a_fresh_build_would(unbuilt_lab, kind, key):
    lab, name = unbuilt_lab, NAMES[kind]
    lab.datasets |= copy.deepcopy(RECORDS)
    lab.keep_only(name)
    VARIATIONS[kind].prepare(lab, name, key)
    lab.build()
    before = lab.manifest(name)["files"]

    lab.change(name, **{key: OTHER_VALUES[kind][key]})
    rebuilt = lab.build()
    lab.assert_fresh()
    if key == "reader":
        assert {"flow/convert-train", "rows/decode-train-1of1"} & set(rebuilt)
    else:
        assert lab.manifest(name)["files"] != before
