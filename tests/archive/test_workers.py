"""A worker reads the version of an archive that its parent opened, with all of the parent's state."""

import os
import pickle
import subprocess
import sys
from unittest import mock

import fsspec
import pytest
from iopath.common.file_io import PathManager

from datakiln.archive import FFRecordHandler, FileReader, PackedFolder, pack_folder, register_ffrecord_handler
from datakiln.core.errors import DataError
from tests.archive.downloads import build
from tests.archive.trees import WRITTEN, make_folder

# How to open an archive, and how to read cat.txt from what was opened.
READERS = {
    "PackedFolder": (PackedFolder, lambda folder: folder.read_one("cat.txt").tobytes()),
    "FileReader": (FileReader, lambda reader: reader[0].tobytes()),
    "handler": (FFRecordHandler, lambda handler: handler._open("ffrecord://cat.txt", "rb").read()),
    "fsspec": (lambda path: fsspec.filesystem("ffrecord", fo=path), lambda system: system.cat("cat.txt")),
}
OLD, NEW = {"cat.txt": b"old cat"}, {"ant.txt": b"ant", "cat.txt": b"new cat"}


@pytest.mark.parametrize("reader", READERS)
def test_a_pickled_reader_keeps_its_version_through_a_republish(project, reader):
    open_archive, read = READERS[reader]
    opened = open_archive(build(project, make_folder(project.folder / "tree", OLD, [])))
    build(project, make_folder(project.folder / "tree", NEW, []))
    assert read(opened) == read(pickle.loads(pickle.dumps(opened))) == b"old cat"


@pytest.mark.parametrize("reader", READERS)
def test_a_pickled_reader_whose_version_is_gone_says_so(tmp_path, reader):
    pack_folder(make_folder(tmp_path / "tree", OLD, []), tmp_path / "a.ffr")
    opened = READERS[reader][0](tmp_path / "a.ffr")
    pack_folder(make_folder(tmp_path / "tree", NEW, []), tmp_path / "a.ffr")
    with pytest.raises(DataError, match=r"a\.ffr was changed"):
        pickle.loads(pickle.dumps(opened))


@mock.patch.dict(os.environ)
def test_a_worker_that_registers_by_path_refuses_another_version_than_its_parents(tmp_path):
    archive = tmp_path / "a.ffr"
    os.environ["DATAKILN_ARCHIVES"] = str(archive)
    worker = [sys.executable, "-c", "import datakiln.archive.detectron2_env as module; module.setup_environment()"]
    pack_folder(make_folder(tmp_path / "tree", OLD, []), archive)
    register_ffrecord_handler(archive, path_manager=PathManager())
    pack_folder(make_folder(tmp_path / "tree", NEW, []), archive)
    assert "a.ffr was replaced after" in subprocess.run(worker, capture_output=True, text=True).stderr
    register_ffrecord_handler(archive, path_manager=PathManager())
    subprocess.run(worker, check=True)


class Labelled(PackedFolder):
    def __init__(self, path, label):
        super().__init__(path)
        self.label = label

    def __getitem__(self, index):
        return self.label


def test_a_subclass_keeps_its_attributes_and_its_items():
    copy = pickle.loads(pickle.dumps(Labelled(WRITTEN / "packed.ffr", "cat")))
    assert (copy.__getitems__([0, 1]), copy.read_one("a.txt").tobytes()) == (["cat", "cat"], b"alpha\n")


def test_a_pickle_holds_neither_the_tree_nor_the_tables(tmp_path):
    pack_folder(make_folder(tmp_path / "tree", {str(number): b"" for number in range(1000)}, []), tmp_path / "a.ffr")
    for open_archive, _ in READERS.values():
        assert len(pickle.dumps(open_archive(tmp_path / "a.ffr"))) < 2000
