"""`kind: archive` in the workflow, and `datakiln archive`."""

import shutil

import pytest

from datakiln.archive import PackedFolder
from datakiln.core.errors import DataError
from tests.archive.downloads import build
from tests.archive.trees import WRITTEN, contents_of, make_folder


def test_the_workflow_packs_the_bytes_that_ffrecord_packed(project):
    project.configure(tree={"kind": "archive", "source": make_folder(project.folder / "tree")})
    project.snakemake()
    assert (project.results / "tree" / "tree.ffr").read_bytes() == (WRITTEN / "packed.ffr").read_bytes()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"include": "*.jpg"}, "train train/0001.jpg val val/0001.jpg"),
        ({"include": ["./train", "empty_dir/"]}, "empty_dir train train/0001.jpg train/x"),
        ({"include": ["a/", "val"], "exclude": ["deep/", "x"]}, "a a/z.bin val val/0001.jpg"),
        ({"include": "/a-b", "exclude": ["1*", "!10"]}, "a-b a-b/10 a-b/2"),
    ],
)
def test_patterns_work_as_in_gitignore_on_a_folder_and_on_a_tar(project, settings, expected):
    folder = make_folder(project.folder / "tree")
    (folder / "a" / "deep" / "broken").symlink_to("absent")
    for source in (folder, shutil.make_archive(folder, "tar", folder)):
        assert PackedFolder(build(project, source, **settings)).list(recursive=True) == expected.split()


@pytest.mark.parametrize("form", ["folder", "zip", "gztar"])
def test_patterns_that_leave_nothing_are_refused_with_the_names_that_are_there(project, form):
    folder = project.folder / "pictures"
    (folder / "train").mkdir(parents=True)
    (folder / "train" / "a.JPG").write_text("x")
    source = folder if form == "folder" else shutil.make_archive(folder, form, folder)
    with pytest.raises(DataError, match=r"`include` and `exclude` leave no file.*train/a\.JPG"):
        build(project, source, include="*.jpg")
    assert not (project.results / "packed").exists()
    assert PackedFolder(build(project, source, include="*.JPG")).list("train") == ["a.JPG"]


def test_a_source_of_empty_folders_is_refused(project):
    (project.folder / "pictures" / "train").mkdir(parents=True)
    with pytest.raises(DataError, match="pictures holds no files"):
        build(project, "pictures")


def test_what_a_run_writes_inside_the_source_is_not_packed(project):
    (project.folder / "a.txt").touch()
    project.config_file.write_text("output_dir: out/deep\ndatasets: {all: {kind: archive, source: .}}")
    project.snakemake()
    assert "Nothing to be done" in project.snakemake().stdout
    members = PackedFolder(project.folder / "out/deep/all/all.ffr").list(recursive=True)
    assert members == ["a.txt", "config", "config/config.yaml"]


@pytest.mark.parametrize("source", ["data/tree", ["config", "data/tree"], "data/tr*", "link", "data/.store"])
def test_an_archive_that_would_pack_its_own_output_is_refused_before_anything_is_written(project, source):
    make_folder(project.folder / "data" / "tree")
    (project.folder / "data" / ".store").mkdir()
    (project.folder / "link").symlink_to("data/tree")
    before = contents_of(project.folder / "data")
    project.config_file.write_text(f"output_dir: data\ndatasets: {{tree: {{kind: archive, source: {source}}}}}")
    with pytest.raises(DataError, match="would pack itself"):
        project.build()
    assert contents_of(project.folder / "data") == before


def test_links_that_reach_the_output_do_not_pack_it(project):
    folder = make_folder(project.folder / "tree", {"a.txt": b"a"}, [])
    project.configure(tree={"kind": "archive", "source": "tree"})
    project.build()
    (folder / "to_folder").symlink_to("../results/tree")
    (folder / "to_file").symlink_to("../results/tree/tree.ffr")
    assert project.build() == []
    assert PackedFolder(project.results / "tree").list() == ["a.txt"]


def test_ls_cat_and_extract(project):
    archive = WRITTEN / "packed.ffr"
    assert project.datakiln("archive", "ls", archive, "a/deep") == "a/deep/\na/deep/er/\na/deep/er/x.json\n"
    assert project.datakiln("archive", "cat", archive, "数据/图像.txt") == "你好"
    assert project.datakiln("archive", "cat", archive, "absent", check=False).startswith("absent: Not in the archive")
    assert "2 files" in project.datakiln("archive", "extract", archive, "out", "a")
    assert "19 files" in project.datakiln("archive", "extract", archive, "out")
    assert contents_of(project.folder / "out") == contents_of(make_folder(project.folder / "expected"))


def test_extract_replaces_nothing_and_follows_no_link(project):
    out, outside = project.folder / "out", project.folder / "outside"
    make_folder(out, {"a.txt": b"mine"}, [])
    outside.mkdir()
    assert "a.txt exists" in project.datakiln("archive", "extract", WRITTEN / "packed.ffr", "out", check=False)
    (out / "a").symlink_to(outside)
    output = project.datakiln("archive", "extract", WRITTEN / "packed.ffr", "out", "a/deep/er/x.json", check=False)
    assert "out/a is a link" in output
    assert (contents_of(out), contents_of(outside)) == ({"a": False, "a.txt": b"mine"}, {})
