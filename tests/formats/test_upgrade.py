"""A working folder as release 0.1.0 left it must open and run in every later release.

The tarball is never rewritten. It holds what that release's `datakiln init` and `snakemake` made of three synthetic
sources: the Snakefile, the default profile, the results, the store and Snakemake's own state.
"""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml

from datakiln.archive import PackedFolder
from datakiln.grid import PatchDataset
from datakiln.mesh import Trajectories
from tests.lab import Lab


@pytest.fixture
def old(tmp_path):
    subprocess.run(["tar", "-xf", Path(__file__).with_name("working-folder-0.1.0.tar.gz"), "-C", tmp_path], check=True)
    lab = Lab(tmp_path)
    lab.snakefile, lab.datasets = tmp_path / "Snakefile", yaml.safe_load(lab.config_file.read_text())["datasets"]
    return lab


def contents(lab):
    dataset = PatchDataset(lab.results / "sea", "train")
    return (
        np.concatenate([part.ravel() for part in dataset.batch(range(len(dataset)))]),
        Trajectories(lab.results / "flow", "train")[1]["velocity"][...],
        PackedFolder(lab.results / "files").read_one("a.txt"),
    )


def test_it_is_rebuilt_to_the_same_samples_and_clean_frees_the_old_entries(old):
    before, entries = contents(old), set(old.records())
    assert before[2].tobytes() == b"alpha"
    assert old.datakiln("status", check=False).count("the code of datakiln") == 3
    old.rerun()
    assert "files: 1 stage built" in old.output
    for now, then in zip(contents(old), before, strict=True):
        np.testing.assert_array_equal(now, then)
    old.assert_fresh()
    old.datakiln("clean")
    assert not entries & set(old.records())
    old.assert_idle()


def test_frozen_it_keeps_its_files_without_its_sources_and_restores_them_from_its_store(old):
    before = old.published()
    for name in old.datasets:
        old.change(name, frozen=True)
    assert old.datakiln("status").startswith("flow: frozen\nsea: frozen\nfiles: frozen\n")
    shutil.rmtree(old.data)
    old.datakiln("clean", "--force")
    shutil.rmtree(old.results / "sea")
    old.assert_idle()
    assert old.published() == before
