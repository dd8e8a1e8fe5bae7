"""What the real workflow rebuilds after each kind of change."""

import os
import random
import shutil
import subprocess

import numpy as np
import pytest

from tests.lab import CUBES, INDEXES, backdate, revise


def test_a_moved_folder_with_a_reinstalled_and_reworded_datakiln_has_nothing_to_do(lab, tmp_path):
    package = lab.install_copy(tmp_path / "another install")
    for module in package.rglob("*.py"):
        module.write_text(f'"""Another docstring."""\n\n# A comment.\n{module.read_text()}')
    with (package / "pipeline" / "run" / "stage_job.py").open("a") as frame:
        frame.write("\nREWORDED = 'another message'\n")
    lab.folder.rename(tmp_path / "moved")
    lab.folder = tmp_path / "moved"
    lab.assert_idle()


def test_respelling_the_config_or_changing_threads_has_nothing_to_do(lab):
    sea = dict(reversed(lab.datasets["sea"].items()))
    sea |= {"splits": dict(reversed(sea["splits"].items())), "target_scale": 1, "window": 3.0, "patch": "2"}
    lab.datasets = {"sea": sea, "files": lab.datasets["files"], "flow": lab.datasets["flow"] | {"static": "Virtual"}}
    lab.save()
    assert lab.rerun("--set-threads", "mesh_convert=1", "grid_cube=3") == set()
    assert "Nothing to be done" in lab.output


def test_sampling_settings_rebuild_only_indexes_and_going_back_only_republishes(lab):
    first = lab.published()
    lab.change("sea", patch=4)
    assert lab.rerun() == INDEXES
    lab.assert_fresh()
    assert lab.rerun("--config", "datasets={sea: {stride: 3}}") == INDEXES
    lab.change("sea", patch=2)
    assert lab.rerun() == set()
    assert lab.published() == first


def test_two_settings_that_swap_values_and_one_flipped_boolean_are_caught(lab):
    lab.change("sea", patch=3, window=2)
    assert lab.rerun() == CUBES | INDEXES
    lab.change("sea", add_history_target=False)
    assert lab.rerun() == INDEXES
    lab.assert_fresh()


def test_the_valid_years_rebuild_that_split_and_the_train_years_every_split(lab):
    splits = lab.datasets["sea"]["splits"]
    lab.change("sea", splits=splits | {"valid": [2003, 2004]})
    assert lab.rerun() == {"sea/cube-valid", "sea/index-valid"}
    assert not list(lab.results.glob("sea/*valid_2003_2003*"))
    lab.assert_fresh()
    lab.change("sea", splits=splits | {"train": [2000, 2001]})
    assert lab.rerun() == {"sea/fit", "sea/scalers", "sea/check", "sea/index-train"} | CUBES
    lab.assert_fresh()


def test_sources_replaced_by_older_files_rebuild_only_what_reads_them(lab):
    for name, other in (("valid", "spare"), ("test", "valid"), ("spare", "test")):
        (lab.data / f"flow/{name}.tfrecord").rename(lab.data / f"flow/{other}.tfrecord")
    (lab.data / "files/deep/er/c.txt").write_text("DEEP/ER/C.TXT")
    backdate(lab.data / "flow/test.tfrecord")
    backdate(lab.data / "files/deep/er/c.txt")
    assert lab.rerun() == {"flow/convert-valid", "flow/convert-test", "flow/check", "files/pack"}
    lab.assert_fresh()


def test_a_new_dataset_touches_no_other(lab):
    times = {file: file.stat().st_mtime_ns for file in lab.results.glob("[!.]*/*")}
    lab.datasets["more"] = {"kind": "archive", "source": "data/files/deep"}
    lab.save()
    assert lab.rerun() == {"more/pack"}
    assert {file: file.stat().st_mtime_ns for file in times} == times
    assert "more: 1 stage built, 0 reused" in lab.output


def test_an_edit_to_a_module_that_builds_meshes_rebuilds_only_meshes(lab, tmp_path):
    module = lab.install_copy(tmp_path / "install") / "mesh" / "format.py"
    module.write_text(module.read_text() + "\nEDITED = True\n")
    assert "flow: the code of datakiln changed" in lab.datakiln("status", check=False)
    rebuilt = lab.rerun()
    assert {"flow/convert-train", "flow/convert-valid", "flow/convert-test"} <= rebuilt
    assert {stage.partition("/")[0] for stage in rebuilt} == {"flow"}


def test_changes_are_caught_after_snakemake_lost_its_state(lab):
    shutil.rmtree(lab.folder / ".snakemake")
    lab.change("sea", patch=4)
    assert lab.rerun() == INDEXES
    lab.assert_fresh()


def test_a_file_named_as_the_target_is_brought_up_to_date(lab):
    index = "results/sea/preprocessed_test_2005_2005_sea_index.npy"
    for patch, last_start in ((4, [2, 4]), (2, [4, 6])):
        lab.change("sea", patch=patch)
        lab.rerun(index)
        assert np.load(lab.folder / index).max(axis=0)[:2].tolist() == last_start


@pytest.mark.parametrize("accident", ["new file names", "no state", "an edited file"])
def test_a_target_is_brought_up_to_date_where_snakemake_itself_sees_no_change(lab, accident):
    target = "results/sea/normalizer.json"
    if accident == "new file names":
        lab.change("sea", splits={"train": [2000, 2001]})
    elif accident == "no state":
        shutil.rmtree(lab.folder / ".snakemake")
        lab.change("sea", scaler="standard")
    else:
        (lab.folder / target).chmod(0o644)
        (lab.folder / target).write_text("{}")
    lab.snakemake(target)
    assert (lab.folder / target).read_bytes() == lab.from_nothing()["sea/normalizer.json"]


def test_a_source_that_moved_is_not_converted_again(lab):
    (lab.data / "flow").rename(lab.data / "moved")
    lab.change("flow", source="data/moved")
    assert lab.rerun() == set()
    assert lab.manifest("flow")["settings"]["source"] == "data/moved"


def test_a_random_walk_matches_a_build_from_nothing_at_every_step(lab):
    dice = random.Random(7)
    splits = lab.datasets["sea"]["splits"]

    def edit_member():
        member = lab.data / "files" / dice.choice(["a.txt", "new.txt", "deep/er/c.txt"])
        member.write_text(str(dice.randrange(10)))
        os.utime(member, (1e9, 1e9 + dice.randrange(10**6)))

    def revise_member():
        member = lab.data / "files" / "b.json"
        revise(member, member.read_bytes(), b"%6d" % dice.randrange(100))

    def revise_table():
        status = (lab.data / "sea.feather").stat()
        lab.write_sea(seed=dice.randrange(100))
        os.utime(lab.data / "sea.feather", ns=(status.st_atime_ns, status.st_mtime_ns))

    def move_flow():
        source = lab.datasets["flow"]["source"]
        (lab.folder / source).rename(lab.folder / f"{source}-moved")
        lab.change("flow", source=f"{source}-moved")

    def copy_split():
        source = lab.folder / lab.datasets["flow"]["source"]
        shutil.copy(source / "valid.tfrecord", source / "test.tfrecord")

    def shell(command):
        return lambda: subprocess.run(command, shell=True, cwd=lab.folder, check=True)

    edits = [
        revise_member,
        revise_table,
        move_flow,
        shell("find data -type f -exec touch {} +"),
        shell("cp -r data copy && rm -r data && mv copy data"),
        lambda: lab.change("sea", patch=dice.choice([2, 3]), window=dice.choice([2, 3])),
        lambda: lab.change("sea", scaler=dice.choice(["robust", "minmax"])),
        lambda: lab.change("sea", splits=splits | {"valid": dice.choice([[2003, 2003], [2004, 2004]])}),
        lambda: lab.change("sea", splits={name: splits[name] for name in ("train", dice.choice(["valid", "test"]))}),
        lambda: lab.write_sea(seed=dice.randrange(100)),
        lambda: lab.change("flow", splits=dice.choice([["train"], ["valid", "test"], ["train", "test"]])),
        lambda: lab.change("flow", limit=dice.choice([1, None]), exports=dice.choice([[], ["memmap"]])),
        copy_split,
        lambda: lab.change("files", exclude=dice.choice([[], ["*.json"], ["deep/"]])),
        lambda: (lab.data / "files" / "new.txt").unlink(missing_ok=True),
        edit_member,
        lambda: shutil.rmtree(lab.folder / ".snakemake", ignore_errors=True),
    ]
    walk = dice.sample(edits, len(edits)) + dice.sample(edits, len(edits))
    for start in range(0, len(walk), 6):
        for edit in walk[start : start + 6]:
            edit()
        lab.rerun()
        lab.assert_fresh()
    lab.assert_idle()
