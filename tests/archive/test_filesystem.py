"""The fsspec file system, beside fsspec's own `zip` over the same tree."""

import io
import os
import pickle
import random

import fsspec
import pandas as pd
import pytest
from PIL import Image

from datakiln.archive import pack_folder
from datakiln.core.errors import DataError
from tests.archive.downloads import make_zip
from tests.archive.trees import MANIFEST, MEMBERS, WRITTEN, contents_of, make_folder

PACKED = WRITTEN / "packed.ffr"
LARGE = random.Random(0).randbytes(5_000_000)


@pytest.fixture
def system():
    return fsspec.filesystem("ffrecord", fo=PACKED)


def pack(tmp_path, members):
    pack_folder(make_folder(tmp_path / "tree", members, []), tmp_path / "a.ffr")
    return tmp_path / "a.ffr"


def essentials(details):
    return details["name"], details["type"], details["size"]


QUESTIONS = {
    "ls": lambda system: [system.ls(path, detail=False) for path in ("", "a", "a/deep/", "empty_dir", "a.txt")],
    "ls in detail": lambda system: list(map(essentials, system.ls("a"))),
    "info": lambda system: [essentials(system.info(path)) for path in ("", "/a", "a/z.bin", "数据/图像.txt")],
    "glob": lambda system: [system.glob(pattern) for pattern in ("*", "**/*.jpg", "a/**", "*/000?.jpg", "none*")],
    "find": lambda system: [system.find(""), system.find("a", withdirs=True), system.find("a.txt"), system.du("a")],
    "walk": lambda system: list(system.walk("a")),
    "exists": lambda system: [(system.exists(p), system.isfile(p), system.isdir(p)) for p in ("a", "a.txt", "no")],
    "cat": lambda system: [system.cat("/a.txt"), system.cat("*.txt"), system.cat(["a.txt", "a/z.bin"])],
    "ranges": lambda system: [system.cat_file("a/z.bin", *ends) for ends in ((3, 9), (-4, None), (None, -250))],
    "text": lambda system: [system.read_text("数据/图像.txt", encoding="utf-8"), system.head("a.txt", 2)],
    "mapper": lambda system: dict(system.get_mapper("a")),
}


@pytest.mark.parametrize("question", QUESTIONS)
def test_answers_as_fsspecs_zip_does(system, tmp_path, question):
    zipped = make_zip(tmp_path / "a.zip", [*MEMBERS.items(), *((f"{n}/", b"") for n in MANIFEST["tree_empty_dirs"])])
    assert QUESTIONS[question](system) == QUESTIONS[question](fsspec.filesystem("zip", fo=zipped))


def test_get_copies_a_folder_out(system, tmp_path):
    system.get("a", str(tmp_path / "out"), recursive=True)
    assert contents_of(tmp_path / "out") == contents_of(make_folder(tmp_path / "tree") / "a")


def test_pandas_and_pillow_read_members_by_url(tmp_path):
    picture, table, parquet = io.BytesIO(), pd.DataFrame({"id": [1, 2], "label": ["cat", "dog"]}), io.BytesIO()
    Image.new("RGB", (3, 2), (10, 20, 30)).save(picture, "PNG")
    table.to_parquet(parquet)
    members = {"a/b.png": picture.getvalue(), "t.csv": b"id,label\n1,cat\n2,dog\n", "t.parquet": parquet.getvalue()}
    archive = pack(tmp_path, members)
    assert pd.read_csv(f"ffrecord://t.csv::{archive}").equals(table)
    assert pd.read_parquet(f"ffrecord://t.parquet::{archive}").equals(table)
    with fsspec.open(f"ffrecord://a/b.png::{archive}") as file:
        assert Image.open(file).getpixel((2, 1)) == (10, 20, 30)
    assert [file.path for file in fsspec.open_files(f"ffrecord://t.*::file://{archive}")] == ["t.csv", "t.parquet"]


@pytest.mark.parametrize("content", [LARGE[:1000], LARGE], ids=["small", "large"])
def test_a_file_seeks_and_reads_as_one_on_disk(tmp_path, content):
    system = fsspec.filesystem("ffrecord", fo=pack(tmp_path, {"a": b"before", "b": content, "c": b"after"}))
    steps = [(5, os.SEEK_SET, 10), (100, os.SEEK_CUR, 3), (-7, os.SEEK_END, 99), (9, os.SEEK_END, 1), (0, 0, -1)]
    with system.open("b") as ours, (tmp_path / "tree" / "b").open("rb") as real:
        assert (ours.name, ours.size, ours.seekable(), ours.writable()) == ("b", len(content), True, False)
        for offset, whence, count in steps:
            assert len({(file.seek(offset, whence), file.read(count), file.tell()) for file in (ours, real)}) == 1


@pytest.mark.parametrize("content", [LARGE[:1000], LARGE], ids=["small", "large"])
def test_a_damaged_member_is_refused(tmp_path, content):
    archive = pack(tmp_path, {"b": content})
    archive.write_bytes(archive.read_bytes().replace(content[500:520], bytes(20)))
    system = fsspec.filesystem("ffrecord", fo=archive)
    for read in (system.cat, lambda name: list(system.open(name))):
        with pytest.raises(DataError, match="record 0 is damaged"):
            read("b")


def test_wrong_paths_and_changes_are_ordinary_errors(system):
    for call in (system.ls, system.info, system.cat, system.open):
        with pytest.raises(FileNotFoundError, match="absent"):
            call("absent")
    for change in (system.rm, system.mkdir, system.touch, lambda path: system.open(path).write(b"x")):
        with pytest.raises(OSError, match="read-only"):
            change("a.txt")
    with pytest.raises(ValueError, match="No archive is named"):
        fsspec.open("ffrecord://a.txt")


def test_a_replaced_archive_is_opened_anew(tmp_path):
    for content in (b"old", b"new"):
        with fsspec.open(f"ffrecord://a::{pack(tmp_path, {'a': content})}") as file:
            assert file.read() == content


def test_the_archive_may_be_an_open_file_or_lie_in_another_file_system(tmp_path):
    assert fsspec.filesystem("ffrecord", fo=io.BytesIO(PACKED.read_bytes())).cat(list(MEMBERS)) == MEMBERS
    memory, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}/a.ffr"
    memory.pipe(url, pack(tmp_path, {"large": LARGE}).read_bytes())
    pickled = pickle.dumps(fsspec.open(f"ffrecord://large::{url}"))
    with pickle.loads(pickled) as file:
        assert file.read() == LARGE
    memory.pipe(url, PACKED.read_bytes())
    with pytest.raises(DataError, match="was changed after"):
        pickle.loads(pickled)
    memory.rm(url)
