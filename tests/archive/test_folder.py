"""PackedFolder and pack_folder."""

import os
import pickle
import tempfile
import tracemalloc
from collections import OrderedDict
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from datakiln.archive import PackedFolder, pack_folder
from datakiln.archive.read.archive import Archive
from datakiln.archive.read.extract import extract
from datakiln.archive.stages import pack
from datakiln.core.errors import DataError
from tests.archive.trees import MANIFEST, MEMBERS, WRITTEN, contents_of, forge, make_folder


@pytest.fixture
def packed():
    return PackedFolder(WRITTEN / "packed.ffr")


@pytest.mark.parametrize("name", ["packed.ffr", "packed_proto3.ffr"])
def test_reads_what_ffrecord_packed(name):
    with PackedFolder(WRITTEN / name) as folder:
        assert folder.structure == MANIFEST["packed_structure"]
        assert folder.num_files() == len(folder) == len(MEMBERS)
        assert [record.tobytes() for record in folder.read(list(MEMBERS))] == list(MEMBERS.values())


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("mapping", [OrderedDict, dict])
def test_a_tree_in_any_pickle_protocol_reads(tmp_path, protocol, mapping):
    tree = mapping(é=mapping({f"{number}.txt": number for number in range(300)}), empty=mapping())
    records = [b"%d" % number for number in range(300)]
    folder = PackedFolder(forge(tmp_path / "a.ffr", [*records, b"piouhjgbr" + pickle.dumps(tree, protocol)]))
    assert (folder.read_one("é/299.txt").tobytes(), folder.list()) == (b"299", ["é", "empty"])


def test_packs_the_bytes_that_ffrecord_packed_also_over_an_older_output_inside_the_folder(tmp_path):
    folder = make_folder(tmp_path / "tree")
    for _ in range(2):
        pack_folder(folder, folder / "out.ffr")
        assert (folder / "out.ffr").read_bytes() == (WRITTEN / "packed.ffr").read_bytes()


def test_packs_and_reads_the_empty_folder_as_ffrecord_did(tmp_path):
    pack_folder(make_folder(tmp_path / "tree", {}, []), tmp_path / "out.ffr")
    assert (tmp_path / "out.ffr").read_bytes() == (WRITTEN / "packed_empty.ffr").read_bytes()
    assert PackedFolder(WRITTEN / "packed_empty.ffr").list() == []


def test_lists_are_text_in_stored_order(packed):
    assert packed.list("a", recursive=True) == ["deep", "deep/er", "deep/er/x.json", "z.bin"]
    assert packed.list(Path("a"), list_dir=False) == ["z.bin"]
    assert packed.list(list_file=False) == ["a", "a-b", "empty_dir", "train", "val", "数据"]


def test_paths_are_taken_as_ffrecord_takes_them(packed):
    assert all(map(packed.is_dir, ["", ".", "./a//deep/"]))
    assert packed.is_file("./a.txt")
    assert not any(map(packed.exists, ["/a.txt", "a/../a.txt", "a.txt/below", "absent"]))
    assert packed.read("a.txt").tobytes() == b"alpha\n"


def test_in_asks_for_a_path(packed):
    assert [name in packed for name in ("a.txt", Path("a/deep"), "absent", 0)] == [True, True, False, False]


def test_a_wrong_path_is_an_ordinary_exception(packed, tmp_path):
    for call, path, error in (
        (packed.read_one, "absent", FileNotFoundError),
        (packed.read_one, "a.txt/below", FileNotFoundError),
        (packed.read_one, "a", IsADirectoryError),
        (packed.list, "a.txt", NotADirectoryError),
        (PackedFolder, WRITTEN / "plain.ffr", ValueError),
        (PackedFolder, WRITTEN / "zero_records.ffr", ValueError),
        (lambda path: pack_folder(path, tmp_path / "a.ffr"), WRITTEN / "plain.ffr", NotADirectoryError),
    ):
        with pytest.raises(error):
            call(path)


def test_two_archives_are_not_read_as_one():
    with pytest.raises(DataError, match="several archives"):
        PackedFolder([WRITTEN / "packed.ffr", WRITTEN / "packed_proto3.ffr"])


names = st.text("ab.- é数😀\udcff\n", min_size=1, max_size=3).filter(lambda name: name not in (".", ".."))
trees = st.dictionaries(
    names, st.recursive(st.binary(max_size=9), lambda inner: st.dictionaries(names, inner, max_size=4))
)


def plant(folder, tree):
    folder.mkdir()
    for name, entry in tree.items():
        plant(folder / name, entry) if isinstance(entry, dict) else (folder / name).write_bytes(entry)


@given(trees)
def test_a_random_tree_comes_back_as_it_was(tree):
    with tempfile.TemporaryDirectory() as name:
        source, out, back = (Path(name) / part for part in ("source", "a.ffr", "back"))
        plant(source, tree)
        pack_folder(source, out)
        folder = PackedFolder(out)
        read = {path: folder.is_file(path) and folder.read_one(path).tobytes() for path in folder.list(recursive=True)}
        extract(Archive(out), [""], back)
        assert read == contents_of(back) == contents_of(source)


@pytest.mark.parametrize(
    ("target", "message"), [("absent", "is a broken link"), ("..", "is a link loop"), ("link", "is a link loop")]
)
def test_a_bad_link_is_named(tmp_path, target, message):
    folder = make_folder(tmp_path / "tree")
    (folder / "a" / "link").symlink_to(target)
    with pytest.raises(DataError, match=f"a/link {message}"):
        pack_folder(folder, tmp_path / "out.ffr")
    assert not (tmp_path / "out.ffr").exists()


def test_good_links_are_followed_and_a_pipe_is_named(tmp_path):
    folder = make_folder(tmp_path / "tree")
    (folder / "link").symlink_to("a/deep")
    pack_folder(folder, tmp_path / "out.ffr")
    assert PackedFolder(tmp_path / "out.ffr").read_one("link/er/x.json").tobytes() == b'{"k": 1}'
    os.mkfifo(folder / "pipe")
    with pytest.raises(DataError, match="pipe is a pipe"):
        pack_folder(folder, tmp_path / "out.ffr")


@pytest.mark.parametrize(
    ("upset", "message"),
    [
        (Path.unlink, "vanished"),
        (lambda file: file.write_bytes(b""), "changed"),
        (lambda file: file.write_bytes(b"longer than before"), "changed"),
        (lambda file: os.utime(file, (1, 1)), "changed"),
    ],
)
def test_a_file_that_changes_after_it_was_listed_is_named(tmp_path, monkeypatch, upset, message):
    folder = make_folder(tmp_path / "tree")
    monkeypatch.setattr(pack, "require_space", lambda *_: upset(folder / "a.txt"))
    with pytest.raises(DataError, match=f"a.txt {message}"):
        pack_folder(folder, tmp_path / "out.ffr")
    assert list(tmp_path.iterdir()) == [folder]


def test_a_huge_member_is_streamed_in_and_out(tmp_path):
    folder = make_folder(tmp_path / "tree", {"a": b"x", "huge": b"start"}, [])
    os.truncate(folder / "huge", 100_000_000)
    tracemalloc.start()
    pack_folder(folder, tmp_path / "out.ffr")
    extract(Archive(tmp_path / "out.ffr"), ["huge"], tmp_path / "back")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20_000_000
    assert (tmp_path / "back" / "huge").read_bytes() == b"start".ljust(100_000_000, b"\0")
