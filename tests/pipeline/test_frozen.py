import json
import shutil

import pytest

from datakiln.core.errors import DataError
from tests.lab import INDEXES, flip_a_bit, revise, writable


def test_a_frozen_dataset_survives_runs_and_clean_without_its_source_while_the_others_build(lab):
    archive = (lab.results / "files" / "files.ffr").read_bytes()
    shutil.rmtree(lab.data / "files")
    with pytest.raises(DataError, match=r"(?s)files: .*data/files.*`frozen: true`"):
        lab.build()
    lab.change("files", frozen=True)
    lab.change("sea", patch=4)
    assert lab.rerun("--forcerun", "archive_pack") == INDEXES
    lab.datakiln("clean", "--force")
    assert "files: frozen" in lab.datakiln("status")
    assert (lab.results / "files" / "files.ffr").read_bytes() == archive
    lab.datakiln("verify", "results/files")


def test_a_config_of_only_frozen_datasets_has_nothing_to_do_and_thawing_rebuilds_nothing(lab):
    lab.keep_only("sea")
    for frozen in (True, False):
        lab.change("sea", frozen=frozen)
        lab.assert_idle()


def test_changing_a_setting_of_a_frozen_dataset_is_an_error(lab):
    lab.change("sea", frozen=True, patch=4)
    with pytest.raises(DataError, match=r"sea: it is frozen, but its settings changed \(patch 2 -> 4\)"):
        lab.build()


def test_a_frozen_dataset_is_restored_from_the_store_or_else_must_be_whole(lab):
    before = lab.published()
    lab.change("flow", frozen=True)
    shutil.rmtree(lab.data / "flow")
    shutil.rmtree(lab.results / "flow")
    lab.assert_idle()
    assert lab.published() == before
    shutil.rmtree(lab.results / ".store" / "flow")
    (lab.results / "flow" / "test.h5").unlink()
    with pytest.raises(DataError, match=r"flow: it is frozen, but results/flow/test\.h5 is missing"):
        lab.build()


def test_a_damaged_frozen_file_stops_status_and_a_run(lab):
    lab.change("files", frozen=True)
    lab.build()
    flip_a_bit(lab.results / "files" / "files.ffr")
    assert "results/files/files.ffr is damaged" in lab.datakiln("status", check=False)
    with pytest.raises(DataError, match=r"files: it is frozen, but results/files/files\.ffr is damaged"):
        lab.build()


def test_a_setting_that_is_newer_than_a_frozen_result_had_its_default(lab):
    manifest = lab.manifest("flow")
    del manifest["settings"]["static"]
    writable(lab.results / "flow" / "manifest.json").write_text(json.dumps(manifest))
    lab.change("flow", frozen=True)
    assert lab.build() == []


def test_a_dataset_that_was_never_built_cannot_be_frozen(unbuilt_lab):
    unbuilt_lab.change("flow", frozen=True)
    with pytest.raises(DataError, match="remove `frozen` and build the dataset first"):
        unbuilt_lab.build()


def test_a_published_split_whose_file_vanished_is_dropped_only_when_asked(lab):
    (lab.data / "flow" / "test.tfrecord").unlink()
    with pytest.raises(DataError, match=r"(?s)flow: .*test.*`frozen: true`"):
        lab.build()
    assert (lab.results / "flow" / "test.h5").exists()
    lab.change("flow", splits=["train", "valid"])
    lab.build()
    assert not (lab.results / "flow" / "test.h5").exists()


def test_status_says_what_the_source_of_a_frozen_dataset_holds_beyond_the_result(lab):
    lab.change("files", frozen=True)
    assert "files: frozen\n" in lab.datakiln("status")
    (lab.data / "files" / "a.txt").touch()
    assert "files: frozen\n" in lab.datakiln("status")
    revise(lab.data / "files" / "a.txt", b"a", b"A")
    assert "files: frozen, but the source changed." in lab.datakiln("status")
    (lab.data / "files" / "late.txt").touch()
    assert "files: frozen, but the source changed (3 -> 4 files)" in lab.datakiln("status")
