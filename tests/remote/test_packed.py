"""A zip, a tar or a compressed file stands for what is in it."""

import gzip
import io
import shutil
import tarfile
import zipfile

import pytest

from datakiln.archive import PackedFolder
from datakiln.core.errors import DataError
from datakiln.mesh import Trajectories
from datakiln.pipeline.fetch import unpacking
from datakiln.records import RecordDataset
from tests.records.examples import write_shard
from tests.remote.weather import SETTINGS, assert_years, write_years


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return path


def tarred(members):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as file:
        for name, own in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.type, member.linkname = (
                (len(own), tarfile.REGTYPE, "") if isinstance(own, bytes) else (0, tarfile.SYMTYPE, own)
            )
            file.addfile(member, io.BytesIO(own) if isinstance(own, bytes) else None)
    return content.getvalue()


def year_of(project, year, offset=0):
    return (write_years(project.folder / "plain", [year], offset) / f"t{year}.nc").read_bytes()


def test_zips_tars_compressed_and_plain_files_make_one_source_that_follows_their_changes(project):
    (folder := project.folder / "in [1]").mkdir()
    zipped(folder / "2001", {"data_0.nc": year_of(project, 2001), "README.txt": "notes", "__MACOSX/._data_0.nc": "x"})
    (folder / "2002").write_bytes(gzip.compress(tarred({"deep/data_0.nc": year_of(project, 2002)})))
    (folder / "2003.nc.gz").write_bytes(gzip.compress(year_of(project, 2003)))
    (folder / "2004.nc").write_bytes(year_of(project, 2004))
    project.configure(a=SETTINGS | {"source": "in*/200*", "splits": {"train": [2001, 2004]}})
    project.build()
    assert_years(project, range(2001, 2005))
    assert project.build() == []

    zipped(folder / "2001", {"renamed.nc": year_of(project, 2001, offset=5)})
    (folder / "2003.nc.gz").unlink()
    assert project.datakiln("status", check=False).startswith("a: a run will first unpack")
    project.snakemake()
    assert_years(project, [2001], offset=5)
    assert "no record for 12 months" in project.warnings("a")[0]


def test_members_are_chosen_and_only_they_are_unpacked(project):
    members = {
        "data/a.nc": year_of(project, 2001),
        "data/b.nc": year_of(project, 2002),
        "old/a.nc": year_of(project, 2001, 9),
    }
    zipped(project.folder / "cds.zip", members)
    project.configure(a=SETTINGS | {"source": "zip://data/*.nc::cds.zip"})
    project.build()
    assert_years(project, [2001, 2002])
    assert not list(project.results.rglob("old"))
    project.configure(a=SETTINGS | {"source": "zip://new/*.nc::cds.zip"})
    with pytest.raises(DataError, match=r"cds.zip holds no `new/\*.nc`"):
        project.build()


@pytest.mark.parametrize("name", ["OpenFOAM.zip", "cavity_sweep.tar.gz"])
def test_a_solvers_download_builds_as_init_proposes(project, samples, name):
    shutil.unpack_archive(samples / "simulations" / name, project.folder / "plain")
    project.datakiln("init", ".", samples / "simulations" / name, "plain")
    assert ".unpacked" not in project.config_file.read_text()
    project.build()
    one, other = (Trajectories(folder, "train") for folder in project.results.glob("[!.]*"))
    assert len(one) == len(other)
    assert (one[0]["U"][-1] == other[0]["U"][-1]).all()


def test_zipped_records_and_zipped_maps_build_as_init_proposes(project):
    shard = write_shard(project.folder / "shard", [{"x": [4]}]).read_bytes()
    zipped(project.folder / "rows.zip", {"rows/train.tfrecord": shard, "rows/test.tfrecord": shard})
    zipped(project.folder / "maps.zip", {f"{year}.nc": year_of(project, year) for year in range(2001, 2005)})
    project.datakiln("init", ".", "rows.zip", "maps.zip")
    project.build()
    assert RecordDataset(project.results / "rows", "test")[0]["x"] == [4]
    assert project.manifest("maps")["kind"] == "grid"


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"../../../../../../escaped.nc": b"x"}, "could lead outside"),
        ({"a.nc": "/etc/hostname"}, "a link that leaves the tree"),
        ({"a.nc": bytes(9_000_000)}, "500 times its size"),
        (None, "500 times its size"),
    ],
)
def test_unpacking_writes_nothing_outside_the_store_and_is_bounded(project, monkeypatch, members, message):
    monkeypatch.setattr(unpacking, "GROWTH_ALWAYS_ALLOWED", 0)
    (project.folder / "in.gz").write_bytes(gzip.compress(tarred(members) if members else b"CDF\1" + bytes(9_000_000)))
    project.configure(a=SETTINGS | {"source": "in.gz"})
    with pytest.raises(DataError, match=message):
        project.build()
    assert not list(project.folder.parent.rglob("*.nc"))


@pytest.mark.parametrize("source", ["train.tar", "folder"])
def test_tars_inside_a_tar_become_folders_of_their_names(project, source):
    inner = {
        "n01.tar": tarred({"a.jpg": b"cat"}),
        "n02.zip": zipped(project.folder / "z", {"b.jpg": "dog", "c.txt": "no"}).read_bytes(),
    }
    (project.folder / "train.tar").write_bytes(tarred(inner))
    shutil.unpack_archive(project.folder / "train.tar", project.folder / "folder", filter="data")
    project.configure(a={"kind": "archive", "source": source, "unpack": ["*.tar", "*.zip"], "include": "*.jpg"})
    project.build()
    archive = PackedFolder(project.results / "a" / "a.ffr")
    assert len(archive) == 2
    assert {name: bytes(archive.read(name)) for name in ("n01/a.jpg", "n02/b.jpg")} == {
        "n01/a.jpg": b"cat",
        "n02/b.jpg": b"dog",
    }
