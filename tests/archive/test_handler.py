"""`ffrecord://` through a real iopath. `make test` runs this on 0.1.9 and on 0.1.10."""

import io
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from unittest import mock

import iopath
import pytest
from iopath.common.file_io import PathManager, g_pathmgr

from datakiln.archive import pack_folder, register_ffrecord_handler
from datakiln.archive.detectron2_env import setup_environment
from datakiln.core.errors import DataError, DataWarning
from tests.archive.trees import MEMBERS, WRITTEN, contents_of, make_folder


@pytest.fixture(autouse=True)
def surroundings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(os.environ, DATAKILN_CACHE=str(tmp_path / "cache")):
        os.environ.pop("DETECTRON2_DATASETS", None)
        yield


@pytest.fixture
def manager(surroundings):
    manager = PathManager()
    register_ffrecord_handler(WRITTEN / "packed.ffr", "coco", path_manager=manager)
    return manager


def test_open_takes_the_arguments_of_the_builtin_and_prints_nothing(manager, capfd):
    def read(name, *arguments, **options):
        with manager.open(f"ffrecord://coco/{name}", *arguments, **options) as file:
            return file.read()

    assert read("a/z.bin", "rb") == bytes(range(256))
    assert read("数据/图像.txt") == "你好"
    assert (read("crlf.txt", "rt"), read("crlf.txt", "r", newline="")) == ("l1\nl2\n", "l1\r\nl2\r\n")
    assert read("数据/图像.txt", encoding="ascii", errors="replace") == "\ufffd" * 6
    assert capfd.readouterr() == ("", "")


def test_writing_is_refused(manager):
    for mode in ("w", "ab", "r+"):
        with pytest.raises(OSError, match="read-only"):
            manager.open("ffrecord://coco/a.txt", mode)
    with pytest.raises(io.UnsupportedOperation):
        manager.open("ffrecord://coco/a.txt", "rb").write(b"x")
    with pytest.raises(OSError, match="read-only"):
        manager.mkdirs("ffrecord://coco/new")
    with pytest.raises(OSError, match="read-only"):
        manager.copy("ffrecord://coco/a.txt", "ffrecord://coco/b.txt")


def test_listing_and_asking(manager):
    assert (manager.ls("ffrecord://"), manager.ls("ffrecord://coco/a/")) == (["coco"], ["deep", "z.bin"])
    kinds = {
        "": "dir",
        "coco": "dir",
        "coco/empty_dir": "dir",
        "coco/a.txt": "file",
        "coco/no": None,
        "cocoa.txt": None,
    }
    for name, kind in kinds.items():
        answers = [ask(f"ffrecord://{name}") for ask in (manager.exists, manager.isfile, manager.isdir)]
        assert answers == [kind is not None, kind == "file", kind == "dir"]


def test_a_path_survives_pathlib_and_normpath(manager):
    for path in (Path("ffrecord://") / "coco/a.txt", os.path.normpath("ffrecord://coco/a/../a.txt")):
        assert manager.open(path).read() == "alpha\n"


@pytest.mark.skipif(iopath.__version__ == "0.1.9", reason="it refuses every copy from one handler to another")
def test_copy_out_overwrites_only_when_asked(manager):
    manager.copy("ffrecord://coco/a.txt", "copy.txt")
    with suppress(AssertionError):  # How iopath itself refuses.
        manager.copy("ffrecord://coco/B.txt", "copy.txt")
    assert Path("copy.txt").read_text() == "alpha\n"
    manager.copy("ffrecord://coco/B.txt", "copy.txt", overwrite=True)
    assert Path("copy.txt").read_text() == "upper\n"


def test_local_paths_are_real_files_and_folders_and_come_back_if_removed(manager, tmp_path):
    file = Path(manager.get_local_path("ffrecord://coco/a/deep/er/x.json"))
    assert (file.name, file.read_bytes()) == ("x.json", b'{"k": 1}')
    file.unlink()
    assert contents_of(Path(manager.get_local_path("ffrecord://coco/"))) == contents_of(make_folder(tmp_path / "tree"))


def test_the_cache_follows_the_archives_content(tmp_path):
    for content in (b"old", b"new"):
        pack_folder(make_folder(tmp_path / "tree", {"a": content}), "a.ffr")
        register_ffrecord_handler("a.ffr", path_manager=(manager := PathManager()))
        assert Path(manager.get_local_path("ffrecord://a")).read_bytes() == content


def test_the_default_cache_is_private(manager, tmp_path, monkeypatch):
    del os.environ["DATAKILN_CACHE"]
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    cache = Path(manager.get_local_path("ffrecord://coco/a.txt")).parents[1]
    assert (cache.parent, cache.stat().st_mode & 0o777) == (tmp_path, 0o700)
    cache.chmod(0o777)
    with pytest.raises(DataError, match="not a folder private to you"):
        manager.get_local_path("ffrecord://coco/a.txt")


def test_what_the_archive_lacks_falls_back_to_the_local_prefix_or_raises(manager):
    make_folder(Path("datasets"), {"coco/extra.json": b"{}"}, [])
    assert manager.get_local_path("ffrecord://coco/extra.json") == "datasets/coco/extra.json"
    assert manager.open("ffrecord://coco/extra.json").read() == "{}"
    for call in (manager.get_local_path, manager.open, manager.ls):
        with pytest.raises(FileNotFoundError, match="coco/absent"):
            call("ffrecord://coco/absent")


def test_a_second_archive_does_not_hide_the_first(manager, tmp_path):
    pack_folder(make_folder(tmp_path / "tree", {"a.txt": b"second"}), "second.ffr")
    register_ffrecord_handler("second.ffr", "voc/2007", path_manager=manager)
    assert [manager.open(f"ffrecord://{name}/a.txt").read() for name in ("coco", "voc/2007")] == ["alpha\n", "second"]
    with pytest.raises(ValueError, match="another `ffr_prefix`"):
        register_ffrecord_handler("second.ffr", "coco", path_manager=manager)


def test_detectron2_is_redirected_on_registering_and_warned_if_that_is_too_late(monkeypatch):
    program = "import os, datakiln.archive.detectron2_env; print(os.environ.get('DETECTRON2_DATASETS'))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "None\n"
    monkeypatch.setitem(sys.modules, "detectron2.data", mock.Mock())
    with pytest.warns(DataWarning, match="imported first"):
        register_ffrecord_handler(WRITTEN / "packed.ffr", path_manager=PathManager())
    assert os.environ["DETECTRON2_DATASETS"] == "ffrecord://"


def read_both_ways(name):
    local = Path(g_pathmgr.get_local_path("ffrecord://env")) / name
    return g_pathmgr.open(f"ffrecord://env/{name}", "rb").read(), local.read_bytes()


@pytest.mark.parametrize("start", ["threads", "fork", "spawn"])
def test_workers_read_and_fill_the_cache_at_once(start, tmp_path, monkeypatch):
    os.environ["DATAKILN_ARCHIVES"] = f"env={WRITTEN / 'packed.ffr'}, other = {WRITTEN / 'packed_empty.ffr'}"
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    setup_environment()
    read_both_ways("a.txt")
    shutil.rmtree(tmp_path / "cache")
    if start == "threads":
        pool = ThreadPoolExecutor(4)
    else:
        pool = ProcessPoolExecutor(
            2, multiprocessing.get_context(start), setup_environment if start == "spawn" else None
        )
    with pool:
        assert list(pool.map(read_both_ways, MEMBERS)) == [(content, content) for content in MEMBERS.values()]
