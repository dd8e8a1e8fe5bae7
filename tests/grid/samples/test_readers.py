"""A worker reads the version that was opened, with all of the reader's state, and a cold cube is read sparingly."""

import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from datakiln import compat
from datakiln.core.errors import DataError
from datakiln.grid import PatchDataset, Stitcher
from datakiln.grid.cube import CELLS_FIRST, TIME_FIRST
from datakiln.grid.read.patches import PatchCutter, SampleShape
from tests.grid.samples.world import all_samples
from tests.grid.tables import table_of

CONFIG = {"patch": 2, "window": 3, "add_history_target": True}


class Flipped(PatchDataset):
    def __init__(self, folder, sign):
        super().__init__(folder, "train")
        self.sign = sign

    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x, self.sign * y


class FlippedOcean(compat.OceanDatasetMmap):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x, -y


def test_a_worker_gets_the_version_that_was_opened_or_an_error(sea):
    table = table_of()
    dataset = PatchDataset(sea.build(table).folder, "test")
    ocean = compat.OceanDatasetMmap(str(sea.file("test", ".npy")), [[1, 2, 3]], CONFIG, "test")
    pickles = pickle.dumps(dataset), pickle.dumps(ocean)
    assert len(pickles[0]) < dataset.indexes.nbytes
    sea.build(table.assign(pco2=table.pco2 + 128 * (table.year - 2000)))
    worker, ocean_worker = map(pickle.loads, pickles)
    np.testing.assert_equal(all_samples(worker), all_samples(dataset))
    assert ocean_worker[0][1].equal(ocean[0][1])
    stitcher = Stitcher(worker)
    stitcher.add(range(len(worker)), all_samples(worker)[1])
    np.testing.assert_allclose(stitcher.to_xarray().values.ravel(), table.query("year == 2002").pco2, rtol=1e-6)
    shutil.rmtree(sea.project.results / ".store")
    for each in pickles:
        with pytest.raises(DataError, match="was changed or removed after this reader was opened"):
            pickle.loads(each)


def test_pickling_keeps_filtered_indexes_and_a_subclasss_attributes(sea):
    dataset = Flipped(sea.build(table_of()).folder, -2)
    dataset.indexes = dataset.indexes[dataset.indexes[:, 2] == 5]
    worker = pickle.loads(pickle.dumps(dataset))
    assert (len(worker), worker.sign) == (3 * 4, -2)
    np.testing.assert_array_equal(worker[0][1], -2 * sea.cube()[:2, :2, 7, -1:])


def test_the_stock_loader_goes_through_a_subclasss_getitem(sea):
    from torch.utils.data import DataLoader

    sea.build(table_of())
    for dataset in (
        Flipped(sea.folder, -1),
        FlippedOcean(str(sea.file("train", ".npy")), [[0, 0, 0]], CONFIG, "train"),
    ):
        _, y = next(iter(DataLoader(dataset, batch_size=4)))
        np.testing.assert_array_equal(y[0], -sea.cube()[:2, :2, 2, -1:])


def bytes_read_from_disk():
    return int(Path("/proc/self/io").read_text().partition("\nread_bytes:")[2].split()[0])


@pytest.mark.skipif(sys.platform != "linux", reason="counts reads as Linux does")
@pytest.mark.parametrize(
    ("shape", "is_time_first", "most"),
    [(SampleShape(6, 6, 13, True, leads=(2,), wraps=True), False, 10), (SampleShape(20, 40, 2, True), True, 3)],
)
def test_a_cube_that_is_not_in_memory_is_read_little_beyond_the_samples(tmp_path, shape, is_time_first, most):
    path, cube = tmp_path / "cube.npy", np.random.default_rng(0).random((20, 40, 600, 14), np.float32)
    np.save(path, np.ascontiguousarray(np.moveaxis(cube, 2, 0)) if is_time_first else cube)
    dimensions = TIME_FIRST if is_time_first else CELLS_FIRST
    starts = np.array([[0, 0, 300]] if is_time_first else [[9, 37, 300], [14, 3, 500]])
    PatchCutter(path, shape, dimensions=dimensions).cut(starts)  # The code that it needs may be on the disk too.
    with path.open("rb") as file:
        os.fsync(file.fileno())
        cutter = PatchCutter(path, shape, dimensions=dimensions)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    before = bytes_read_from_disk()
    x, _ = cutter.cut(starts)
    if not (read := bytes_read_from_disk() - before):
        pytest.skip("this file system has no disk behind it")
    assert read <= most * x.nbytes
    rows = slice(None) if is_time_first else slice(9, 15)
    expected = cube if is_time_first else np.roll(cube, -37, axis=1)[:, :6]
    np.testing.assert_array_equal(x[0, ..., :-1], expected[rows, :, 300 : 300 + shape.window, :-1])
