"""Nothing that a model must not know reaches its inputs, its training labels or the normalizer."""

import itertools
import shutil

import numpy as np
import pytest

from datakiln.grid import PatchDataset
from tests.grid.samples.world import all_samples, build, settings_for, world_of

EVERYTHING = {
    "target": ["chl", "pco2"],
    "lead": [1, 3],
    "window": 3,
    "patch": [2, 3],
    "wrap": True,
    "mask": "sst",
    "derived": {"filled": "fill(pco2, 0) + wind", "twice": "2 * filled"},
    "transform": {"sst": "anomaly", "filled": "anomaly", "chl": "log1p"},
    "holdout": {"latitude": [0, 20], "longitude": [-50, 50]},
    "min_label_fraction": 0,
}
IN_THE_BOX = {"latitude": [0, 20], "longitude": [0, 45, 315]}


def normalizer_bytes(folder):
    return [(folder / name).read_bytes() for name in ("normalizer.json", "normalizer.npz")]


def test_no_value_after_a_windows_end_changes_a_forecasts_input(project):
    world = world_of()
    folder = build(project, settings_for(world, project.folder), **EVERYTHING)
    before = PatchDataset(folder, "test")
    x, y = all_samples(before)
    saved = shutil.copytree(folder, project.folder / "model")
    changed = world.where(world.time <= np.datetime64("2002-04-01"), world_of(seed=1).fillna(7))
    after = PatchDataset(build(project, settings_for(changed, project.folder), **EVERYTHING, normalizer=saved), "test")
    np.testing.assert_array_equal(after.indexes, before.indexes)
    # The cube begins in 2001-10, so the window that starts at its step 4 ends in 2002-04.
    is_same = (all_samples(after)[0] == x).all(axis=(1, 2, 3, 4))
    np.testing.assert_array_equal(is_same, before.indexes[:, 2] <= 4)
    assert not np.array_equal(all_samples(after)[1][is_same], y[is_same], equal_nan=True)


def test_values_outside_train_change_neither_the_normalizer_nor_its_maps(project):
    world = world_of()
    expected = normalizer_bytes(build(project, settings_for(world, project.folder), **EVERYTHING))
    in_train = (world.time >= np.datetime64("2000-02-01")) & (world.time.dt.year <= 2001)
    changed = world.where(in_train, 3 * world_of(seed=1).fillna(7))
    assert normalizer_bytes(build(project, settings_for(changed, project.folder), **EVERYTHING)) == expected
    changed["sst"][1, 3, 3] += 50
    found = normalizer_bytes(build(project, settings_for(changed, project.folder), **EVERYTHING))
    assert [one == other for one, other in zip(found, expected, strict=True)] == [False, False]


@pytest.mark.parametrize("changes", [{}, {"lead": None, "derived": {}, "transform": {}, "patch": "whole"}])
def test_held_out_targets_reach_only_the_labels_outside_train(project, changes):
    def built(world):
        folder = build(project, settings_for(world, project.folder), **EVERYTHING | changes)
        samples = (all_samples(PatchDataset(folder, split, mask=True)) for split in ("train", "test"))
        return normalizer_bytes(folder), *samples

    world = world_of()
    normalizer, train, (x, y, observed) = built(world)
    world["pco2"].loc[IN_THE_BOX], world["chl"].loc[IN_THE_BOX] = 500, 3
    new_normalizer, new_train, (new_x, new_y, new_observed) = built(world)
    assert new_normalizer == normalizer
    np.testing.assert_equal((new_train, new_x, new_observed), (train, x, observed))
    assert not np.array_equal(new_y, y, equal_nan=True)


def test_the_mask_is_worked_out_before_the_holdout(project):
    settings = settings_for(world_of(), project.folder) | {"holdout": EVERYTHING["holdout"]}
    with np.load(build(project, settings, mask="pco2") / "normalizer.npz") as maps:
        assert np.argwhere(maps["land"]).tolist() == [[0, 1], [0, 2], [1, 1], [1, 2], [4, 7]]


@pytest.mark.parametrize("form", ["table", "sources"])
def test_no_label_lies_in_two_splits(project, form):
    world = world_of()
    world["pco2"][:] = np.arange(36)[:, None, None]
    splits = {"train": [2000, "2001-04"], "valid": ["2001-05-01", "2001-12-31"], "test": "2002-01, 2002-7"}
    folder = build(project, settings_for(world, project.folder, form), splits=splits, lead=[2, 4], norm_columns=[])
    labels = [set(all_samples(PatchDataset(folder, split))[1].ravel().tolist()) for split in splits]
    assert labels == [set(range(*ends)) for ends in itertools.pairwise([3, 16, 24, 31])]
    assert (folder / "preprocessed_test_2002-01_2002-7_sea.npy").exists()
    assert project.warnings("sea") == []
