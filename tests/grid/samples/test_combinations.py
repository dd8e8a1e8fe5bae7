"""Any combination of the settings gives the samples that plain NumPy gives, and stitches back to the source."""

import shutil

import numpy as np
import pytest

from datakiln.grid import PatchDataset, Stitcher
from tests.grid.samples.world import FORMULAS, UNITS, PlainSamples, all_samples, build, settings_for, world_of

BOXES = [{"latitude": [0, 20], "longitude": [-50, 50]}, {"latitude": [-45, -35]}, {"longitude": [180, 180]}]
DECIDED_BY_THE_NORMALIZER = ("time_step", "mask", "derived", "transform", "scaler", "target_scale")


def random_settings(random, has_maps):
    """Without `has_maps`, only the settings under which a table is read directly."""

    def one_of(*choices):
        return choices[random.integers(len(choices))]

    settings = {
        "target": one_of("pco2", ["pco2"], ["pco2", "chl"], ["chl", "sst", "pco2"]),
        "lead": one_of(None, None, 1, [2], [3, 1]),
        "window": one_of(1, 2, 4),
        "patch": one_of(1, 3, [2, 5], [5, 8], *["whole"] * has_maps),
        "stride": one_of(None, None, 1, 3),
        "wrap": one_of(False, True),
        "add_history_target": one_of(True, True, False),
        "min_label_fraction": one_of(None, None, 0.4),
        "scaler": one_of("robust", "standard", "minmax"),
        "target_scale": one_of(1, 4),
    }
    if not has_maps:
        return settings
    formulas = [text for text in FORMULAS if settings["lead"] or not ("pco2" in text or "sst" in settings["target"])]
    holdout = one_of(None, BOXES[:1], BOXES[1:])
    transform = {name: one_of(None, "log10", "log1p", "anomaly") for name in ("wind", "chl", "pco2")}
    refused = {(name, "anomaly") for name in transform if holdout and name in settings["target"]}
    return settings | {
        "mask": one_of(None, "sst"),
        "derived": {f"d{number}": text for number, text in enumerate(formulas) if one_of(False, True)},
        "transform": {name: how for name, how in transform.items() if how and (name, how) not in refused},
        "holdout": holdout,
    }


@pytest.mark.parametrize("seed", range(32))
def test_random_settings_give_plain_numpys_samples_and_stitch_back(project, seed):
    random, form = np.random.default_rng(seed), ["table", "table", "netcdf", "sources"][seed % 4]
    step = "6h" if seed % 4 and seed % 3 == 0 else "month"
    world = world_of(step, seed)
    settings = settings_for(world, project.folder, form, step) | random_settings(random, has_maps=seed % 4 > 0)
    folder, plain = build(project, settings), PlainSamples(world, settings)
    for split in ("train", "test"):
        dataset = PatchDataset(folder, split, mask=True)
        starts, *expected = map(np.array, zip(*plain.samples(split), strict=True))
        np.testing.assert_array_equal(dataset.indexes, starts)
        for found, wanted in zip(all_samples(dataset), expected, strict=True):
            assert found.shape == wanted.shape
            np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-6)
    assert_labels_stitch_back(dataset, plain, world, has_units=form != "table")

    if seed % 2 == 0 or seed % 8 > 4:
        first = all_samples(dataset)
        saved = shutil.copytree(folder, project.folder / "model")
        own = {key: value for key, value in settings.items() if key not in DECIDED_BY_THE_NORMALIZER}
        build(project, own, normalizer=saved, splits={"new": settings["splits"]["test"]})
        again = PatchDataset(folder, "new", mask=True)
        np.testing.assert_equal(all_samples(again), first)
        assert_labels_stitch_back(again, plain, world, has_units=form != "table")


def assert_labels_stitch_back(dataset, plain, world, has_units):
    stitcher, settings = Stitcher(dataset), plain.settings
    stitcher.add(range(len(dataset)), all_samples(dataset)[1])
    maps, own = stitcher.to_xarray(), plain.steps_of("test")
    maps = maps.to_dataset() if isinstance(settings["target"], str) else maps
    assert list(maps.data_vars) == plain.targets
    np.testing.assert_array_equal(maps.time, world.time[own])
    if settings.get("holdout"):
        np.testing.assert_array_equal(maps.holdout, plain.held_out, strict=True)
    for position, target in enumerate(plain.targets):
        assert maps[target].attrs == ({"units": UNITS[target]} if has_units else {})
        expected = np.where(np.isnan(plain.labels[own, ..., position]), np.nan, world[target][own])
        for lead in plain.leads:
            found = (maps[target].sel(lead=lead) if lead else maps[target]).to_numpy()
            # All of a sample's labels lie in the split, so a lead does not reach every step.
            covered = slice(lead - min(plain.leads), len(own) - (max(plain.leads) - lead))
            assert np.isnan(np.delete(found, covered, axis=0)).all()
            if settings["stride"] == 3:  # Small patches then leave cells between them.
                assert np.isfinite(found).any()
                expected = np.where(np.isnan(found), np.nan, world[target][own])
            np.testing.assert_allclose(found[covered], expected[covered], rtol=2e-6, atol=1e-5)
