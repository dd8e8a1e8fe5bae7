"""v3/ holds synthetic results as format version 3 wrote them. They are never rewritten, and must always open."""

from pathlib import Path

import numpy as np
import pyproj
import pytest

from datakiln.cli.verify import verify_path
from datakiln.grid import Normalizer, PatchDataset, open_dataset, read_rows
from datakiln.mesh import FrameDataset
from datakiln.records import RecordDataset

V3 = Path(__file__).with_name("v3")


def test_a_projected_forecast_with_forcings_filled_values_and_two_ranges_opens():
    """2 x 3 cells of EPSG:3413, for January to April, July and August 2001.

    With `step` and `cell` counted from 0, `ice` and `air` are 10 * step + cell. `air` lacks its first column in March.
    """
    dataset, fit = PatchDataset(V3 / "polar", "train", mask=True), Normalizer.load(V3 / "polar")
    cells = np.arange(6).reshape(2, 3)
    labels = fit.inverse("ice", dataset.batch(range(len(dataset)))[1][:, 0, 0, 0, 0])
    np.testing.assert_allclose(labels, [10, 20, 30, 60, 70], atol=1e-4)
    x, _, observed, forcings = dataset[2]
    air = dataset.channels.index("air")
    np.testing.assert_allclose(fit.inverse("air", x[:, :, 0, air]), [[21, 21, 22], [24, 24, 25]], atol=1e-4)
    assert observed[0, :, 0, air].tolist() == [False, True, True]
    np.testing.assert_allclose(fit.inverse("season", forcings), 4 / 12, atol=1e-6)
    maps = open_dataset(V3 / "polar", "train")
    np.testing.assert_allclose(maps.ice.sel(time="2001-08-01"), 70 + cells, atol=1e-4)
    place = pyproj.Transformer.from_crs("EPSG:3413", "EPSG:4326").transform(100e3, 600e3)
    assert (float(maps.latitude[1, 2]), float(maps.longitude[1, 2])) == pytest.approx(place)


def test_points_with_a_kept_column_open():
    rows = read_rows(V3 / "ships", "train").read_pandas().sort_values("time")
    assert rows[["latitude", "longitude", "cruise"]].values.tolist() == [
        [0.5, 0.5, "north"],
        [1.5, 0.5, "south"],
        [0.5, 1.5, "north"],
    ]
    np.testing.assert_allclose(rows.fco2, [300, 310, 320], rtol=1e-6)


def test_a_sweep_with_values_on_cells_and_parameters_opens():
    """Design n is two boxes of n x 1 x 1, whose `p` is 10 n and 10 n + 1, with an `inflow` of 5 n."""
    sample = FrameDataset(V3 / "sweep", "train", future=0)[1]
    assert sample["mesh_pos"].tolist() == [[1, 0.5, 0.5], [3, 0.5, 0.5]]
    assert (sample["p"].ravel().tolist(), sample["size"].ravel().tolist()) == ([20, 21], [2, 2])
    assert (sample["design"].item(), sample["inflow"].item()) == (2, 10)
    assert sorted(sample["edge_index"].T.tolist()) == [[0, 1], [1, 0]]


def test_records_with_ragged_features_bytes_and_a_feature_list_open():
    first, _, last = RecordDataset(V3 / "rows", "train")
    assert (first["tags"], len(first["image/sizes"])) == ([], 0)
    assert (last["label"].item(), last["tags"], last["image/sizes"].tolist()) == (2, [b"a", b"bc"], [0.5, 0.5])
    assert last["path"].tolist() == [[2, 0], [2, 1], [2, 2]]


@pytest.mark.parametrize("name", ["polar", "ships", "sweep", "rows"])
def test_they_verify(name):
    assert "all as the manifest says" in verify_path(V3 / name)
