"""A zip or tar that cannot be packed gets a message that names the file and the member, and nothing is published."""

import gzip
import random
import shutil
import stat
import struct
import tarfile
import zipfile
from types import SimpleNamespace

import pytest

from datakiln.archive.sources.find import sources_to_pack
from datakiln.archive.sources.patterns import Patterns
from datakiln.archive.stages.pack import pack_sources
from datakiln.core.errors import DataError
from tests.archive.downloads import build, files_in, make_tar, make_zip, special

DICE = random.Random(0)
THREE = [(name, DICE.randbytes(300_000)) for name in ("first", "second", "third")]


def assert_refused(project, source, *words, **settings):
    with pytest.raises(DataError) as refusal:
        build(project, source, **settings)
    names = [path.name for path in (source if isinstance(source, list) else [source])]
    assert [word for word in (*names, *words) if word not in str(refusal.value)] == [], refusal.value
    assert not list(project.results.rglob("*.ffr"))


def rewrite(path, change):
    path.write_bytes(change(path.read_bytes()))
    return path


def flip(position):
    return lambda content: content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"])
def test_a_download_cut_short(project, tmp_path, name):
    options = {"compresslevel": 1} if name.endswith("bz2") else {}  # In blocks of 100 kB.
    source = (make_zip if name == "a.zip" else make_tar)(tmp_path / name, THREE, **options)
    assert_refused(project, rewrite(source, lambda content: content[:500_000]), "cut short", "'second'")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda tar: tar[:1024], "cut short"),
        (lambda tar: tar[:1100], "cut short"),
        (flip(1030), "damaged"),
        (lambda tar: tar[:1024] + bytes(1024) + tar[2048:], "more members after an end mark"),
    ],
)
def test_a_tar_that_tarfile_would_take_for_a_shorter_one(project, tmp_path, change, words):
    source = make_tar(tmp_path / "a.tar", [("one", b"1"), ("two", b"2"), ("three", b"3")])
    assert_refused(project, rewrite(source, change), words, "'one'")


def test_a_zip_cut_short_after_an_inner_zip_is_not_taken_for_that_one(project, tmp_path):
    inner = make_zip(tmp_path / "inner.npz", [("x.npy", b"x")]).read_bytes()
    source = make_zip(tmp_path / "a.zip", [("0.npz", inner), THREE[0]], zipfile.ZIP_STORED)
    assert_refused(project, rewrite(source, lambda content: content[:5000]), "cut short", "'first'")


def test_a_bad_crc(project, tmp_path):
    assert_refused(project, rewrite(make_zip(tmp_path / "a.zip", THREE), flip(450_000)), "'second'", "CRC")
    assert_refused(project, rewrite(make_tar(tmp_path / "a.tar.gz", THREE), flip(750_000)), "'third'", "damaged")


@pytest.mark.parametrize("other", [b"same", b"longer"], ids=["of one size", "of two sizes"])
def test_one_name_twice_with_different_content(project, tmp_path, other):
    twice = [("a/x", b"size"), ("./a//x", other)]
    assert_refused(project, make_zip(tmp_path / "a.zip", twice), "x' occurs twice, with different content")
    sources = [make_zip(tmp_path / "1.zip", twice[:1]), make_tar(tmp_path / "2.tar", twice[1:])]
    assert_refused(project, sources, "x' is also in", "different content")


@pytest.mark.parametrize("make", [make_zip, make_tar])
@pytest.mark.parametrize(
    ("name", "words"),
    [("/etc/x", "absolute"), ("C:/x", "absolute"), ("../x", "`..`"), ("a/../x", "`..`"), ("a/" * 101 + "x", "deep")],
    ids=lambda value: value[:8],
)
def test_a_name_outside_the_tree(project, tmp_path, make, name, words):
    assert_refused(project, make(tmp_path / "a.tar", [(name, b"x")]), repr(name), words)


@pytest.mark.parametrize(
    ("offset", "value", "words"),
    [
        (8, struct.pack("<H", 1), "is encrypted"),
        (10, struct.pack("<H", 9), "is compressed with Deflate64"),
        (24, struct.pack("<I", 1), "is damaged: it does not match its size"),
        (38, struct.pack("<I", stat.S_IFCHR << 16), "is a device"),
    ],
)
def test_a_zips_member_that_cannot_be_read(project, tmp_path, offset, value, words):
    """`offset` is that of a field in the member's entry in the zip's central directory."""
    content = bytearray(make_zip(tmp_path / "a.zip", [("odd", b"content")]).read_bytes())
    start = content.index(b"PK\1\2") + offset
    content[start : start + len(value)] = value
    assert_refused(project, rewrite(tmp_path / "a.zip", lambda _: content), f"'odd' {words}")


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ([special("odd", kind=tarfile.BLKTYPE)], "a device"),
        ([special("odd", kind=tarfile.FIFOTYPE)], "a pipe"),
        ([special("odd", "/etc/hostname")], "leaves the tree"),
        ([special("a/odd", "../../x")], "leaves the tree"),
        ([special("odd", "../x", tarfile.LNKTYPE)], "outside the tar"),
        ([special("odd", "absent")], "broken link"),
        ([special("odd", "odd")], "link loop"),
        ([special("a/odd", "..")], "link loop"),
        ([("odd", b""), ("odd/x", b"")], "name of a folder"),
        ([("odd/x", b""), special("odd", "x")], "name of a folder"),
        ([("x", b""), ("odd", b""), special("odd", "x")], "different content"),
        ([("40/x", b""), *(special(f"{n}/{m}odd", f"../{n + 1}") for n in range(40) for m in "ab")], "multiply"),
    ],
)
def test_a_tars_member_that_cannot_be_packed(project, tmp_path, members, words):
    assert_refused(project, make_tar(tmp_path / "a.tar", members), "odd'", words)


def test_contents_that_would_not_fit_are_refused_before_they_are_decompressed(project, tmp_path, monkeypatch):
    claim = tarfile.TarInfo("endless")
    claim.size = 1 << 60
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(claim.tobuf()))
    assert_refused(project, tmp_path / "a.tar.gz", "'endless'", "of disk")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2_000_000))
    large = bytes(1_500_000)
    assert_refused(project, make_zip(tmp_path / "a.zip", [("a", large), ("b", large)]), "'b' need 3.0 MB", "2.0 MB is")
    assert_refused(project, make_tar(tmp_path / "a.tar", [("a", large), special("b", "a")]), "need 3.0 MB")


def test_an_incremental_backup_is_refused(project, tmp_path):
    assert_refused(project, make_tar(tmp_path / "a.tar", [special("./", kind=b"D")]), "incremental backup")


def test_a_header_that_claims_gigabytes_is_not_read(project, tmp_path):
    claim = special("header", kind=tarfile.XHDTYPE)
    claim.size = 4_000_000_000
    (tmp_path / "a.tar").write_bytes(claim.tobuf())
    assert_refused(project, tmp_path / "a.tar", "header claims over 16.0 MB")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"<!doctype html><title>Sign in</title>", "is not a folder, a zip or a tar"),
        (b"", "is not a folder, a zip or a tar"),
        (gzip.compress(b"a,b\n" * 500), "holds no tar"),
        (b"PK\7\x08PK\3\4", "split zip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_zip_or_tar(project, tmp_path, content, words):
    (tmp_path / "a.zip").write_bytes(content)
    assert_refused(project, tmp_path / "a.zip", words)


def test_the_last_part_of_a_split_zip(project, tmp_path):
    (tmp_path / "a.z01").write_bytes(b"PK\7\x08")
    assert_refused(project, rewrite(make_zip(tmp_path / "a.zip", THREE), lambda zipped: zipped[9000:]), "split zip")


@pytest.mark.parametrize(
    ("source", "words"), [("*.zip", "matches no file"), ([], "list of files is empty"), ([""], "empty entry")]
)
def test_a_source_that_names_nothing(project, source, words):
    with pytest.raises(DataError, match=words):
        build(project, source)


@pytest.mark.parametrize("name", ["8.zip", "12.zip", "14.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"])
def test_a_mutated_download_gives_the_right_contents_or_our_error(tmp_path, name):
    members, source = [(f"a/{number}", b"%d" % number * 50) for number in range(4)], tmp_path / name
    whole = (make_zip(source, members, int(source.stem)) if "zip" in name else make_tar(source, members)).read_bytes()
    dice, refusals = random.Random(3), []
    for _ in range(300):
        # A plain tar has no checksum of its contents, so only its first header is mutated.
        position = dice.randrange(512 if name == "a.tar" else len(whole))
        source.write_bytes(whole[:position] + dice.choice([b"", dice.randbytes(1) + whole[position + 1 :]]))
        try:
            pack_sources(sources_to_pack(source, Patterns(), ()), Patterns(), tmp_path / "a.ffr", pytest.fail)
        except DataError as error:
            refusals.append(str(error))
        else:
            assert files_in(tmp_path / "a.ffr") == dict(members)
    assert len(refusals) > 150
    assert all(name in message for message in refusals)
