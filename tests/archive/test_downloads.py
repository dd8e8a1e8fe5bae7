"""Zips and tars as sources. The result is what unpacking them with `unzip` or `tar` and then packing gives."""

import os
import random
import shutil
import struct
import subprocess
import tarfile
import tracemalloc
import zipfile
import zlib

import pytest

from datakiln.archive import PackedFolder, pack_folder
from datakiln.archive.describe.inspection import describe, suggest
from tests.archive.downloads import build, files_in, make_tar, make_zip, special
from tests.archive.trees import MANIFEST, MEMBERS, WRITTEN, make_folder

FFRECORDS_BYTES = (WRITTEN / "packed.ffr").read_bytes()
SHUFFLED = random.Random(0).sample(list(MEMBERS.items()), len(MEMBERS))
EMPTY_FOLDERS = MANIFEST["tree_empty_dirs"]


def run(command, folder):
    if not shutil.which(command.split()[0]):
        pytest.skip(f"needs {command.split()[0]}")
    subprocess.run(command, shell=True, cwd=folder, check=True, env={**os.environ, "LC_ALL": "C.UTF-8"})


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_gives_the_bytes_that_ffrecord_packed_from_the_folder(project, tmp_path, method):
    source = make_zip(tmp_path / "a.zip", [*SHUFFLED, *((f"{name}/", b"") for name in EMPTY_FOLDERS)], method)
    assert build(project, source).read_bytes() == FFRECORDS_BYTES


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz", ".tar.bz2", ".tar.xz"])
def test_a_tar_gives_them_too_whatever_it_is_called(project, tmp_path, suffix):
    folders = [special(name, kind=tarfile.DIRTYPE) for name in EMPTY_FOLDERS]
    source = make_tar(tmp_path / f"a{suffix}", [*SHUFFLED, *folders]).rename(tmp_path / "download?id=7")
    assert build(project, source).read_bytes() == FFRECORDS_BYTES


@pytest.mark.parametrize(
    "command",
    [
        "zip -qr ../made.zip .",
        "zip -qr -y ../made.zip .",
        "zip -qr -fz ../made.zip .",  # Zip64.
        "zip -qr -Z bzip2 ../made.zip .",
        "zip -qr - . | cat > ../made.zip",  # Each member's sizes follow its content.
        "tar -cf ../made.tar --format=gnu --sparse --label=label .",
        "tar -czf ../made.tgz --format=pax --sparse .",
        "tar -cf ../made.tar --format=v7 --exclude='long*' . && rm long*",
        "tar -cf ../made.tar . a.txt a",  # What is named again becomes a hard link to itself.
    ],
)
def test_what_info_zip_and_gnu_tar_wrote_packs_as_the_folder_does(project, tmp_path, command):
    folder = make_folder(tmp_path / "tree", MEMBERS | {"long" * 50: b"long", os.fsdecode(b"latin\xe9"): b"bytes"})
    (folder / "a" / "to_file").symlink_to("../a.txt")
    (folder / "to_folder").symlink_to("a/deep/")
    (folder / "through_both").symlink_to("to_folder/../to_file")
    (folder / "hard").hardlink_to(folder / "a.txt")
    with (folder / "sparse").open("wb") as file:
        for offset in (1_500_000, 3_000_000):
            file.seek(offset)
            file.write(b"data")
        file.truncate(4_000_000)
    run(command, folder)
    pack_folder(folder, tmp_path / "expected.ffr")
    assert build(project, tmp_path / "made.*").read_bytes() == (tmp_path / "expected.ffr").read_bytes()


def test_a_list_of_folders_zips_tars_and_globs_is_merged_and_may_repeat_a_file(project, tmp_path):
    for part in ("x", "y"):
        (tmp_path / part).mkdir()
    make_zip(tmp_path / "x" / "data.zip", SHUFFLED[:6])
    make_zip(tmp_path / "y" / "data.zip", SHUFFLED[5:10])
    tar = make_tar(tmp_path / "c.tar.gz", [*SHUFFLED[9:15], SHUFFLED[9]])
    folder = make_folder(tmp_path / "loose", dict(SHUFFLED[14:]))
    assert build(project, [tmp_path / "*/data.zip", tar, folder, tar]).read_bytes() == FFRECORDS_BYTES
    assert len(project.manifest("packed")["sources"]) == 4


def test_a_new_download_or_another_pattern_rebuilds_and_nothing_else_does(project):
    make_zip(project.folder / "1.zip", [("a.jpg", b"a"), ("a.txt", b"t")])
    build(project, "*.zip")
    assert project.build() == []
    make_zip(project.folder / "2.zip", [("b.jpg", b"b")])
    assert list(files_in(build(project, "*.zip"))) == ["a.jpg", "a.txt", "b.jpg"]
    assert list(files_in(build(project, "*.zip", exclude="*.txt"))) == ["a.jpg", "b.jpg"]


def test_patterns_act_on_a_links_own_path_and_what_they_leave_out_may_be_bad(project, tmp_path):
    members = [("blobs/1", b"cat"), special("train/cat.jpg", "../blobs/1"), ("train/notes", b"1"), ("train/notes", b"")]
    members += [special("dev/null", kind=tarfile.CHRTYPE), special("etc", "/etc"), ("train", b"a file")]
    archive = build(project, make_tar(tmp_path / "a.tar", members), include="*.jpg")
    assert PackedFolder(archive).list(recursive=True) == ["train", "train/cat.jpg"]
    assert files_in(archive) == {"train/cat.jpg": b"cat"}


def test_names_are_decoded_as_the_zip_declares(project, tmp_path):
    def member(name, system, extra=b""):
        info = zipfile.ZipInfo(name)
        info.create_system, info.extra = system, extra
        return info, b""

    unicode_path = struct.pack("<HHBI", 0x7075, 8, 1, zlib.crc32(b"??.txt")) + "猫".encode()
    members = [member("win\\caf#", 0), member("mac-##", 3), member("??.txt", 0, unicode_path), member("uni\\x", 3)]
    source = make_zip(tmp_path / "a.zip", members)
    source.write_bytes(source.read_bytes().replace(b"caf#", b"caf\x82").replace(b"mac-##", "mac-é".encode()))
    assert list(files_in(build(project, source))) == ["mac-é", "uni\\x", "win/café", "猫"]


@pytest.mark.parametrize("form", ["deflate", "bzip2", "tar.gz"])
def test_a_huge_member_takes_little_memory_and_is_written_nowhere_but_in_the_archive(project, tmp_path, form):
    members = [("huge", b"start".ljust(50_000_000, b"\0"))]
    if form == "tar.gz":
        source = make_tar(tmp_path / "a.tar.gz", members, compresslevel=1)
    else:
        source = make_zip(tmp_path / "a.zip", members, zipfile.ZIP_BZIP2 if form == "bzip2" else zipfile.ZIP_DEFLATED)
    build(project, make_zip(tmp_path / "imports.zip", [("a", b"")]))
    written_before = bytes_written()
    tracemalloc.start()
    archive = build(project, source)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10_000_000
    assert bytes_written() - written_before < 51_000_000
    assert files_in(archive) == dict(members)


def bytes_written():
    with open("/proc/self/io") as counters:
        return int(dict(line.split(": ") for line in counters)["wchar"])


@pytest.mark.parametrize("arguments", [["coco"], ["coco/train.zip", "coco/val.zip"], ["coco/*.zip"]])
def test_init_writes_a_config_that_packs_the_downloads_as_one_dataset(project, tmp_path, arguments):
    (tmp_path / "coco").mkdir()
    make_zip(tmp_path / "coco" / "train.zip", [("train/1.jpg", b"1")])
    make_zip(tmp_path / "coco" / "val.zip", [("val/2.jpg", b"2")])
    project.datakiln("init", ".", *(tmp_path / each for each in arguments))
    project.build()
    [archive] = project.results.glob("*/*.ffr")
    assert files_in(archive) == {"train/1.jpg": b"1", "val/2.jpg": b"2"}


def test_checksums_and_a_readme_beside_the_downloads_are_passed_over(project):
    downloads = project.folder / "downloads"
    downloads.mkdir()
    make_zip(downloads / "train.zip", [("train/1.jpg", b"1")])
    make_tar(downloads / "val.tar.gz", [("val/2.jpg", b"2")])
    for name in ("SHA256SUMS", "train.zip.md5", "ReadMe.txt"):
        (downloads / name).write_text("no data")
    project.datakiln("init", ".", downloads)
    project.build()
    assert files_in(project.results / "downloads" / "downloads.ffr") == {"train/1.jpg": b"1", "val/2.jpg": b"2"}


def test_init_and_inspect_know_zips_and_tars(tmp_path):
    zipped = make_zip(tmp_path / "a.zip", [("a/1.jpg", b"1"), ("__MACOSX/a/._1.jpg", b"22")])
    tar = make_tar(tmp_path / "a.tar.xz", [("a/1.jpg", b"1"), special("a/2.jpg", "1.jpg")])
    assert [suggest(path)[0].key for path in (zipped, tar)] == ["exclude", "exclude"]
    assert suggest(tmp_path)[0].value == ["*.tar.xz", "*.zip"]
    assert [describe(path)[0].rows for path in (zipped, tar)] == [[("files", "2"), ("size", f"{n} B")] for n in (3, 2)]
    (tmp_path / "notes.md").write_text("no download")
    assert (suggest(tmp_path / "notes.md"), suggest(tmp_path)[0].key) == (None, "exclude")
