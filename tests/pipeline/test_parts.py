"""A dataset in parts: a new month costs a month, and what comes out the same is linked."""

import fcntl
import os
import random
import re

import numpy as np
import pytest

from datakiln.pipeline.plan import Plan
from datakiln.pipeline.run.commands import stage_command
from datakiln.pipeline.store import code
from tests.lab import writable
from tests.pipeline.downloads import SETTINGS, stock_downloads, write_month, write_series
from tests.project import run_script, snippets

TRAIN_CUBE = "preprocessed_train_2000_2001_ocean.npy"


@pytest.fixture
def ocean(unbuilt_lab):
    stock_downloads(unbuilt_lab).build()
    return unbuilt_lab


def inodes(lab):
    return {file.name: file.stat().st_ino for file in (lab.results / "ocean").iterdir()}


def grow(lab):
    write_month(lab, 42)
    write_series(lab, 43)


def without_figures(line):
    return re.sub(r"[\d,.:]*\d( [kMG]?B)?", "N", " ".join(line.split()))


def test_a_new_month_computes_its_own_parts_and_split_and_links_the_rest_as_the_manual_shows(ocean):
    before = inodes(ocean)
    grow(ocean)
    [line] = ocean.datakiln("status", check=False).splitlines()
    assert line.startswith("ocean: source co2 changed, source sst changed (42 -> 43 files): 2 loads")
    assert "and the fit, 2 cubes, 3 indexes and the scikit-learn scalers where the input differs" in line

    with (ocean.results / "ocean" / "manifest.json").open():  # Or the next one might get its inode.
        computed = {label for label in ocean.rerun() if not label.startswith("ocean/load-co2")}
    assert computed == {"ocean/load-sst-2000", "ocean/cube-test", "ocean/index-test", "ocean/check"}
    assert "ocean: 5 stages built, 6 reused" in ocean.output
    assert "ocean  load sst  1/1 part" in ocean.output
    replaced = {name for name, inode in inodes(ocean).items() if before[name] != inode}
    assert {name for name in replaced if "_test_" not in name} == {"manifest.json"}
    ocean.assert_fresh()

    [session] = snippets("guides/updating.md", "console")
    commands = re.findall(r"^\$ (.*)", session, re.MULTILINE)
    assert commands == ["datakiln status", "snakemake --cores 16", "datakiln clean"]
    shown = {without_figures(each) for each in session.splitlines() if not each.startswith("$")}
    assert shown <= set(map(without_figures, [line, *ocean.output.splitlines()]))

    assert ocean.datakiln("clean").count("removed ") == 11
    assert (ocean.results / "ocean" / TRAIN_CUBE).stat().st_nlink == 2
    ocean.assert_idle()
    assert ocean.rerun("--forcerun", "grid_fit") == {"ocean/fit"}


def test_a_job_that_only_links_imports_nothing_heavy(ocean, monkeypatch):
    write_series(ocean, 43)
    monkeypatch.chdir(ocean.folder)
    plan = ocean.plans()["ocean"]
    for need in plan.by_label["fit"].needs:
        run_script(stage_command(plan, need))
    python, *command = stage_command(plan, plan.by_label["fit"])
    imports = ocean.run([python, "-X", "importtime", *command, "--log", "job.log"]).stdout.split()
    assert plan.entry(plan.by_label["fit"]).record().linked
    assert "xxhash" in imports
    assert not {"numpy", "pydantic", "yaml", "datakiln.grid"} & set(imports)


def test_the_fit_does_not_import_scikit_learn(ocean, monkeypatch):
    monkeypatch.chdir(ocean.folder)
    plan = ocean.plans()["ocean"]
    python, *command = stage_command(plan, plan.by_label["fit"], is_forced=True)
    imports = ocean.run([python, "-X", "importtime", *command, "--log", "job.log"]).stdout.split()
    assert "datakiln.grid.stages.fit" in imports
    assert not {"sklearn", "scipy", "pandas"} & set(imports)


def test_a_file_edited_in_place_is_not_linked_from_any_entry_that_shares_it(ocean):
    grow(ocean)
    ocean.build()
    with writable(ocean.results / "ocean" / TRAIN_CUBE).open("r+b") as file:
        file.seek(500)
        file.write(b"edited")
    write_series(ocean, 44)
    assert "ocean/cube-train" in ocean.build()
    (ocean.results / "ocean" / f"{TRAIN_CUBE}.kept").unlink()
    ocean.assert_fresh()


def test_the_order_of_sources_counts_in_the_result_in_status_and_when_frozen(ocean):
    ocean.change("ocean", sources=SETTINGS["sources"] | {"more": {"path": "data/co2.csv", "variables": {"x": "-co2"}}})
    ocean.build()
    before = ocean.published()
    ocean.change("ocean", sources=dict(reversed(ocean.datasets["ocean"]["sources"].items())), frozen=True)
    with pytest.raises(ValueError, match=r"frozen, but its settings changed \(the order of sources changed\)"):
        ocean.build()
    ocean.change("ocean", frozen=False)
    assert "ocean: the order of sources changed: " in ocean.datakiln("status", check=False)
    ocean.build()
    assert ocean.published()[f"ocean/{TRAIN_CUBE}"] != before[f"ocean/{TRAIN_CUBE}"]
    ocean.assert_fresh()


@pytest.mark.parametrize("setting", ["variables", "derived"])
def test_the_order_of_variables_and_of_derived_channels_is_that_of_the_rebuilt_cube(ocean, setting):
    def build_with(channels):
        if setting == "derived":
            ocean.change("ocean", derived=channels)
        else:
            ocean.change("ocean", sources=SETTINGS["sources"] | {"co2": {"path": "data/co2.csv", setting: channels}})
        ocean.build()
        return np.load(ocean.results / "ocean" / TRAIN_CUBE)[..., -3:-1]

    up_then_down = build_with({"up": "2 * co2", "down": "-co2"})
    assert up_then_down[0, 0, -1, 0] > 0 > up_then_down[0, 0, -1, 1]
    np.testing.assert_array_equal(build_with({"down": "-co2", "up": "2 * co2"}), up_then_down[..., ::-1])


def test_another_version_of_a_decoder_changes_the_keys_of_the_loads_that_use_it(ocean, monkeypatch):
    monkeypatch.chdir(ocean.folder)
    before, version = ocean.plans()["ocean"], code._version
    keys = {stage.label: before.key(stage) for stage in before.stages if stage.part}
    monkeypatch.setattr(code, "_version", lambda name: "99" if name.lower() == "netcdf4" else version(name))
    after = Plan(before.config, "ocean")
    changed = {label for label, key in keys.items() if after.key(after.by_label[label]) != key}
    assert changed == {"load-sst-2000"}


def test_hdf5_takes_no_lock_at_planning_or_in_a_job(ocean):
    """A file that another process has locked makes `flock` fail, as some file systems always do."""
    with write_month(ocean, 42, file_format="NETCDF4").open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        ocean.env = {name: value for name, value in os.environ.items() if name != "HDF5_USE_FILE_LOCKING"}
        assert "ocean/load-sst-2000" in ocean.rerun()


def test_clean_drops_the_planning_cache_only_with_its_dataset(ocean):
    cache = ocean.results / ".store" / "ocean" / "planning"
    ocean.datakiln("clean")
    assert list(cache.iterdir())
    ocean.change("ocean", frozen=True)
    ocean.datakiln("clean")
    assert not cache.exists()


def test_a_random_walk_of_downloads_matches_a_build_from_nothing_at_every_step(ocean):
    dice, newest, oldest, rows = random.Random(3), iter(range(42, 48)), iter(range(-1, -12, -1)), iter(range(44, 99, 2))
    ocean.change("ocean", splits=SETTINGS["splits"] | {"train": [1999, 2001]})
    edits = [
        lambda: write_month(ocean, next(newest)),
        lambda: write_month(ocean, next(oldest)),
        lambda: write_month(ocean, dice.randrange(36), seed=dice.randrange(1, 100)),
        lambda: dice.choice(sorted((ocean.data / "sst").iterdir())).unlink(),
        lambda: write_series(ocean, next(rows)),
    ]
    steps = [[edit] for edit in edits] + [dice.sample(edits, 3) for _ in range(3)]
    for step in dice.sample(steps, len(steps)):
        for edit in step:
            edit()
        assert ocean.build()
        ocean.assert_fresh()
