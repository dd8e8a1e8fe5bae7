import shutil

from tests.lab import Lab, wait_for


def stored(lab):
    return {str(path.relative_to(lab.results / ".store")) for path in lab.results.glob(".store/*/*-*/")}


def test_clean_keeps_what_is_published_and_what_the_config_needs(lab):
    needed = stored(lab)
    lab.change("sea", patch=3)
    lab.build()
    unwanted = stored(lab) - needed
    lab.change("sea", patch=4)
    lab.build()
    lab.change("sea", patch=2)
    lab.keep_only("sea")
    (lab.results / ".store/sea/grid_cube-train-0123456789abcdef.0badf00d.partial").mkdir()
    everything, published = stored(lab), lab.published()

    assert lab.datakiln("clean", "--dry-run").count("would remove") == 4
    assert stored(lab) == everything
    lab.datakiln("clean")
    assert stored(lab) == {name for name in everything - unwanted if not name.endswith(".partial")}
    assert len(unwanted) == 3
    assert lab.published() == published
    assert lab.build() == []


def test_clean_removes_no_file_that_datakiln_did_not_make(lab):
    [entry] = lab.results.glob(".store/sea/grid_index-test-*")
    lab.change("sea", patch=3)
    lab.build()
    store = lab.results / ".store"
    mine = [entry / "notes.txt", store / "sea/notes.txt", store / "notes.txt", store / "sea/my_run-0123456789abcdef/x"]
    for file in mine:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    for _ in range(2):
        lab.datakiln("clean", "--force")
    assert all(file.read_text() == "mine" for file in mine)
    assert list(entry.iterdir()) == [entry / "notes.txt"]


def test_a_result_whose_source_files_are_gone_goes_only_with_force(lab):
    first = stored(lab)
    (lab.data / "files" / "deep" / "er" / "c.txt").unlink()
    (lab.data / "sea.feather").rename(lab.data / "other.feather")
    lab.change("sea", source="data/other.feather")
    lab.build()
    output = lab.datakiln("clean")
    assert "data/files/deep/er/c.txt is gone" in output
    assert first <= stored(lab)
    lab.datakiln("clean", "--force")
    assert {name.partition("/")[0] for name in first & stored(lab)} == {"flow"}


def test_a_dataset_that_left_both_the_config_and_the_results_leaves_the_store(lab):
    lab.keep_only("sea")
    shutil.rmtree(lab.results / "flow")
    lab.datakiln("clean")
    assert {name.partition("/")[0] for name in stored(lab)} == {"sea", "files"}


def test_clean_refuses_while_a_run_is_live_even_from_another_working_folder(lab, tmp_path):
    (lab.data / "files" / "new.txt").touch()
    lab.inject("hold", lab.folder / "go")
    elsewhere = Lab(tmp_path / "elsewhere")
    elsewhere.config_file.write_text(lab.config_file.read_text() + f"output_dir: {lab.results}\n")
    elsewhere.data.symlink_to(lab.data)
    run = lab.start("--persistence-backend", "db")
    try:
        wait_for((lab.folder / "faults").exists)
        assert "A run is working on" in elsewhere.datakiln("clean", check=False)
    finally:
        (lab.folder / "go").touch()
    assert run.wait() == 0
    assert "removed" in lab.datakiln("clean")
