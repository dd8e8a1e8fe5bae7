import shutil

from tests.lab import backdate, flip_a_bit


def test_status_of_a_built_folder_is_up_to_date(lab):
    assert lab.datakiln("status") == "flow: up to date\nsea: up to date\nfiles: up to date\n"


def test_status_names_the_change_and_the_work_in_the_users_terms(lab):
    lab.change("sea", patch=4)
    flip_a_bit(lab.data / "flow" / "test.tfrecord")
    backdate(lab.data / "flow" / "valid.tfrecord")
    (lab.data / "files" / "new.txt").touch()
    lab.datasets["more"] = {"kind": "archive", "source": "data/files/deep"}
    lab.save()
    before = lab.records(), lab.published()
    assert lab.datakiln("status", check=False).splitlines() == [
        "flow: source test.tfrecord changed: the test HDF5 file will be rebuilt, "
        "and the check of the trajectories where the input differs",
        "sea: patch 2 -> 4: 3 indexes will be rebuilt",
        "files: the source changed (3 -> 4 files): the archive will be rebuilt",
        "more: not built yet: the archive will be built",
    ]
    assert (lab.records(), lab.published()) == before


def test_status_tells_republishing_from_rebuilding_and_what_clean_would_free(lab):
    for patch in (4, 3):
        lab.change("sea", patch=patch)
        lab.build()
    lab.change("sea", patch=2)
    (lab.results / "flow" / "test.h5").unlink()
    lines = lab.datakiln("status", check=False).splitlines()
    assert lines[0] == "flow: test.h5 is missing: stored files will be published, with no rebuild"
    assert lines[1] == "sea: patch 3 -> 2: stored files will be published, with no rebuild"
    size = lab.datakiln("clean").splitlines()[-1].removeprefix("Freed ")
    assert lines[3] == f"`datakiln clean` would free {size}"


def test_a_dataset_that_cannot_be_planned_does_not_hide_the_others(lab):
    shutil.rmtree(lab.data / "flow")
    output = lab.datakiln("status", check=False)
    assert "frozen: true" in output
    assert "sea: up to date" in output


def test_configfile_and_directory_are_taken_as_snakemake_takes_them(lab, tmp_path):
    lab.keep_only("files")
    lab.config_file.rename(tmp_path / "mine.yaml")
    folder, lab.folder = lab.folder, tmp_path
    assert lab.datakiln("status", "--configfile", "mine.yaml", "--directory", folder).startswith("files: up to date\n")
