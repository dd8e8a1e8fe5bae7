"""A source counts as changed when its bytes have, whatever its times say."""

import contextlib
import os
import random
import subprocess

import pytest

from datakiln.core import source_checksums
from datakiln.core.source_checksums import PIECE_BYTES, Share, checksum_of
from datakiln.core.sources import Source
from datakiln.pipeline.run import checksumming
from datakiln.pipeline.store import known_sources
from datakiln.pipeline.store.audit import audit
from tests.archive.downloads import make_zip
from tests.lab import revise
from tests.pipeline.downloads import stock_downloads, write_month
from tests.pipeline.test_trust import write_member

SAME_BYTES = [
    "find data -type f -exec touch {} +",
    "cp -r data copy && rm -r data && mv copy data",
    "chmod -R g+w data && cp -al data links",
]


def is_up_to_date(lab):
    with contextlib.chdir(lab.folder):
        return all(audit(plan).up_to_date for plan in lab.plans().values())


def test_touching_copying_and_linking_sources_leaves_nothing_to_do_and_is_read_once(unbuilt_lab, monkeypatch):
    lab = unbuilt_lab
    write_member(lab.data / "member", 1)
    make_zip(lab.data / "a.zip", [("a.txt", b"one")])
    lab.datasets |= {
        "arrays": lab.datasets["sea"] | {"source": "data/member/sea.nc"},
        "run": {"kind": "mesh", "source": "data/member/flow.npz"},
        "merged": {"kind": "archive", "source": ["data/a.zip", "data/files/deep"]},
    }
    lab.save()
    lab.build()
    for command in SAME_BYTES:
        subprocess.run(command, shell=True, cwd=lab.folder, check=True)
        assert is_up_to_date(lab), command
    lab.assert_fresh()
    monkeypatch.setattr(known_sources, "checksum_of", pytest.fail)
    assert is_up_to_date(lab)


@pytest.mark.parametrize("file", ["sea.feather", "sea.nc", "flow.npz"])
def test_a_revision_that_keeps_size_time_and_inode_is_rebuilt_and_undoing_it_is_not(unbuilt_lab, file):
    lab = unbuilt_lab
    write_member(lab.data / "now", 1)
    write_member(lab.data / "next", 2)
    settings = {"kind": "mesh"} if file == "flow.npz" else lab.datasets["sea"]
    lab.datasets = {"a": settings | {"source": f"data/now/{file}"}}
    lab.save()
    lab.build()
    first, old, new = lab.published(), *((lab.data / folder / file).read_bytes() for folder in ("now", "next"))
    revise(lab.data / "now" / file, old, new)
    assert lab.build()
    assert lab.published() != first
    lab.assert_fresh()
    revise(lab.data / "now" / file, new, old)
    assert lab.build() == []
    assert lab.published() == first


def test_one_of_many_files_that_was_revised_in_place_is_seen(unbuilt_lab):
    stock_downloads(unbuilt_lab)
    unbuilt_lab.build()
    path = unbuilt_lab.data / "sst" / "2000-02.nc"
    status = path.stat()
    write_month(unbuilt_lab, 1, seed=5)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert unbuilt_lab.build()
    unbuilt_lab.assert_fresh()


@pytest.fixture
def large_folder(tmp_path):
    (tmp_path / "large").mkdir()
    for name, size in {"a": PIECE_BYTES + 5, "b": 0, "c": 7, "d": 2 * PIECE_BYTES}.items():
        (tmp_path / "large" / name).write_bytes(random.Random(0).randbytes(size))
    return tmp_path / "large"


@pytest.mark.parametrize("total", [1, 2, 3, 7])
def test_shares_add_up_to_the_checksum_and_read_each_byte_once(large_folder, total):
    content = memoryview(b"".join(path.read_bytes() for path in sorted(large_folder.iterdir())))
    pieces = [content[start : start + PIECE_BYTES] for start in range(0, len(content), PIECE_BYTES)]
    reads = []
    spans = [Share(position, total).of(len(content)) for position in range(total)]
    checksum = sum(checksum_of(Source(large_folder, ""), span, reads.append) for span in spans)
    assert checksum == sum(source_checksums.piece_hash(number, piece) for number, piece in enumerate(pieces))
    assert sum(reads) == len(content)


def test_the_checksum_that_packing_works_out_is_the_one_that_planning_reads(project, large_folder):
    project.configure(a={"kind": "archive", "source": large_folder})
    project.build()
    (large_folder / "d").touch()
    assert project.build() == []


def test_a_source_that_a_job_gave_up_on_is_never_read_again_and_is_rebuilt_when_touched(unbuilt_lab, monkeypatch):
    lab, attempts = unbuilt_lab, []

    def endless(source, span, on_read):
        attempts.append(source.name)
        while True:
            on_read(1 << 20)

    monkeypatch.setattr(checksumming, "checksum_of", endless)
    lab.datasets = {"flow": lab.datasets["flow"] | {"splits": ["test"]}}
    for limit in (None, 1):
        lab.change("flow", limit=limit)
        lab.build()
    assert len(attempts) == 1
    (lab.data / "flow" / "test.tfrecord").touch()
    assert lab.build() == ["flow/convert-test"]
