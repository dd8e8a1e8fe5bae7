"""v1/ holds synthetic results as format version 1 wrote them. They are never rewritten, and must always open."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from datakiln.archive import PackedFolder
from datakiln.cli.verify import verify_path
from datakiln.grid import Normalizer, PatchDataset, Stitcher
from datakiln.mesh import FrameDataset, Trajectories

V1 = Path(__file__).with_name("v1")


@pytest.mark.parametrize("name", ["flow", "tiled"])
def test_a_mesh_opens(name):
    """One triangle with sides 3, 4 and 5. `velocity` counts up, and so does `sparks`, in frames of 1 and 2 rows."""
    [trajectory] = Trajectories(V1 / name, "train")
    assert trajectory["mesh_pos"][19].tolist() == [[0, 0], [3, 0], [0, 4]]
    assert trajectory["sparks"][3].tolist() == [[4], [5]]
    sample = FrameDataset(V1 / name, "train")[18]
    assert sample["next_velocity"].ravel().tolist() == list(range(114, 120))
    assert sorted(sample["edge_attr"][:, 2]) == [3, 3, 4, 4, 5, 5]


def test_a_grid_opens():
    """2 x 2 cells, one of them land, for 2000 and 2001. `sst` is the month, and `pco2` is year - 1700 + latitude."""
    dataset = PatchDataset(V1 / "sea", "train", percent=0.99)
    x, _ = dataset[0]
    np.testing.assert_allclose(Normalizer.load(V1 / "sea").inverse("sst", x[0, 0, :, 4]), x[0, 0, :, 1], rtol=1e-6)
    dataset = PatchDataset(V1 / "sea", "train")
    stitcher = Stitcher(dataset)
    stitcher.add(range(23), dataset.batch(range(23))[1])
    np.testing.assert_array_equal(stitcher.to_xarray().sel(time="2001-12-01"), [[301, 301], [302, np.nan]])


def test_an_archive_opens():
    assert PackedFolder(V1 / "files").read_one("deep/b.txt").tobytes() == b"beta"


def test_results_verify_and_can_stay_frozen(project):
    shutil.copytree(V1, project.results)
    folders = sorted(project.results.iterdir())
    project.configure(**{each.name: project.manifest(each.name)["settings"] | {"frozen": True} for each in folders})
    assert project.build() == []
    assert ["all as the manifest says" in verify_path(each) for each in folders] == [True] * 4


@pytest.mark.parametrize(
    ("name", "file", "read"),
    [
        ("flow", "manifest.json", lambda folder: Trajectories(folder, "train")),
        ("flow", "manifest.json", lambda folder: FrameDataset(folder, "train")),
        ("sea", "manifest.json", lambda folder: PatchDataset(folder, "train")),
        ("sea", "normalizer.json", lambda folder: Normalizer.load(folder / "normalizer.json")),
        ("files", "manifest.json", verify_path),
        ("files", "manifest.json", PackedFolder),
        ("files", "manifest.json", lambda folder: PackedFolder(folder / "files.ffr")),
    ],
)
def test_a_newer_format_version_is_refused(tmp_path, name, file, read):
    folder = shutil.copytree(V1 / name, tmp_path / name)
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | {"format_version": 99}))
    with pytest.raises(ValueError, match=r"has format version 99, and this datakiln reads up to \d\. Upgrade"):
        read(folder)
