"""tests/formats/v2/ holds synthetic grids as format version 2 wrote them. They are never rewritten, and must open.

Both have 3 x 4 cells around the globe, of which the north-east one is land. With `step` counted from 0,
`a` is 10 ** (step % 3), and `b` is 100 * step + latitude + longitude / 90.
"""

import numpy as np
import pytest

from datakiln.cli.verify import verify_path
from datakiln.grid import Normalizer, PatchDataset, Stitcher
from tests.project import REPOSITORY

V2 = REPOSITORY / "tests" / "formats" / "v2"
PLACES = np.array([[-10, -9, -8, -7], [0, 1, 2, 3], [10, 11, 12, np.nan]])


def own_labels(dataset):
    stitcher = Stitcher(dataset)
    stitcher.add(range(len(dataset)), dataset.batch(range(len(dataset)))[1])
    return stitcher.to_xarray()


def test_a_forecast_of_two_targets_with_patches_across_the_seam_opens():
    """Monthly from 2000-01, with `test` from 2001-01. The targets are `a` as log10 and `b`; the equator is held out."""
    dataset = PatchDataset(V2 / "forecast", "test", mask=True)
    x, y, observed = dataset[dataset.indexes.tolist().index([0, 3, 0])]
    assert (x.shape, y.shape) == ((2, 3, 2, 6), (2, 3, 2, 2))
    assert x[0, :, 1, :4].tolist() == [[2000, 12, -10, longitude] for longitude in (270, 0, 90)]
    np.testing.assert_allclose(Normalizer.load(V2 / "forecast").inverse("a", x[0, 0, :, 4]), [10, 100], rtol=1e-6)
    assert observed[..., 4:].any(axis=(1, 2, 3)).tolist() == [True, False]
    maps = own_labels(dataset).sel(time="2001-02-01", lead=2)
    np.testing.assert_allclose(maps.b, 1300 + PLACES, rtol=1e-6)
    assert (maps.b.units, maps.holdout.all("longitude").values.tolist()) == ("m", [False, True, False])


def test_whole_maps_of_six_hourly_anomalies_open():
    """From 2020-01-01T00, with two days of `train` and one of `test`. The target is `b`."""
    dataset = PatchDataset(V2 / "maps", "test")
    _, y = dataset[1]
    np.testing.assert_allclose(Normalizer.load(V2 / "maps").inverse("b", y[..., 0]), 600 + 0 * PLACES, rtol=1e-6)
    np.testing.assert_allclose(own_labels(dataset).sel(time="2020-01-03T06"), 900 + PLACES, rtol=1e-6)


@pytest.mark.parametrize("name", ["forecast", "maps"])
def test_they_verify(name):
    assert "all as the manifest says" in verify_path(V2 / name)
