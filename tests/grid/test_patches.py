"""Indexes, samples, and maps stitched from them."""

import itertools
import pickle
import shutil

import numpy as np
import pytest

from datakiln.core.errors import DataError
from datakiln.grid import PatchDataset, Stitcher
from tests.grid.tables import SETTINGS, table_of
from tests.project import REPOSITORY


def sparse_table():
    """7 x 11 cells. The south-west corner is land, and few cells have a label."""
    table = table_of(range(7), range(11)).query("latitude > 2 or longitude > 3")
    return table.assign(pco2=table.pco2.where(np.random.default_rng(3).random(len(table)) < 0.15))


@pytest.mark.parametrize(
    ("patch", "stride", "fraction"), [(3, None, None), (3, 3, 0), (4, 3, 0.25), (1, 1, 1), (2, 99, None)]
)
def test_the_index_is_what_looking_at_each_patch_gives(sea, patch, stride, fraction):
    sea.build(sparse_table(), patch=patch, stride=stride, min_label_fraction=fraction)
    starts = [sorted({*range(0, size - patch + 1, stride or 1), size - patch}) for size in (7, 11)]
    for split in ("train", "test"):
        cube, expected = sea.cube(split), []
        for row, column, time in itertools.product(*starts, range(cube.shape[2] - 2)):
            known = ~np.isnan(cube[row : row + patch, column : column + patch, time : time + 3, 4:])
            labelled = known[:, :, -1, -1].mean()
            if known.any() if split == "test" else labelled > 0 if fraction is None else labelled >= fraction:
                expected.append([row, column, time])
        assert (sea.index(split).tolist(), sea.index(split).dtype) == (expected, np.int64)


@pytest.mark.parametrize("history", [True, False])
def test_a_sample_is_its_slice_of_the_cube_without_the_label(sea, history):
    cube = sea.build(sparse_table(), add_history_target=history).cube()
    dataset = PatchDataset(sea.folder, "train", mask=True)
    order = np.random.default_rng(0).permutation(len(dataset))
    for position, *batched in zip(order, *dataset.batch(order), strict=True):
        row, column, time = dataset.indexes[position]
        x = cube[row : row + 2, column : column + 2, time : time + 3].copy()
        y, x[:, :, -1, -1] = x[:, :, -1, -1:].copy(), np.nan
        x = x if history else x[..., :-1]
        for one, stacked, expected in zip(dataset[position], batched, (np.nan_to_num(x), y, ~np.isnan(x)), strict=True):
            np.testing.assert_array_equal(one, expected, strict=True)
            np.testing.assert_array_equal(stacked, expected, strict=True)


def test_percent_keeps_the_best_labelled_and_breaks_ties_all_over_the_grid(sea):
    def label_counts(dataset):
        return sorted(np.isfinite(dataset.batch(range(len(dataset)))[1]).sum(axis=(1, 2, 3)).tolist(), reverse=True)

    sea.build(sparse_table())
    every, best = PatchDataset(sea.folder, "train"), PatchDataset(sea.folder, "train", percent=0.3)
    assert label_counts(best) == label_counts(every)[: int(0.3 * len(every))]
    sea.build(table_of())
    tied = PatchDataset(sea.folder, "train", percent=0.25).indexes
    assert len({(row, column) for row, column, _ in tied.tolist()}) == 3 * 4
    assert len(set(tied[:, 2].tolist())) > 22 / 2
    assert tied.tolist() == sorted(tied.tolist())
    with pytest.raises(ValueError, match="a share"):
        PatchDataset(sea.folder, "train", percent=25)


def test_percent_breaks_ties_as_the_first_release_did():
    """All 23 patches of this stored result have three labels. The first release chose these five."""
    chosen = PatchDataset(REPOSITORY / "tests" / "formats" / "v1" / "sea", "train", percent=0.25).indexes
    assert chosen[:, 2].tolist() == [4, 7, 12, 15, 20]


def test_an_index_out_of_range_is_an_error_and_npy_in_a_folders_name_is_not(sea, tmp_path):
    folder = shutil.copytree(sea.build(table_of()).folder, tmp_path / "a.npy.d" / "renamed")
    dataset = PatchDataset(folder, "test")
    assert len(list(dataset)) == len(dataset) == 3 * 4 * 12
    with pytest.raises(IndexError):
        dataset.batch([0, len(dataset)])
    with pytest.raises(DataError, match="Did you mean `train`"):
        PatchDataset(folder, "trian")


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_the_stock_loader_gives_every_sample_with_two_workers(sea, start):
    from torch.utils.data import DataLoader

    dataset = PatchDataset(sea.build(sparse_table()).folder, "train", percent=0.5)
    batches = list(DataLoader(dataset, batch_size=32, num_workers=2, multiprocessing_context=start))
    for found, expected in zip(zip(*batches, strict=True), dataset.batch(range(len(dataset))), strict=True):
        np.testing.assert_array_equal(np.concatenate(found), expected)


@pytest.mark.parametrize("chosen", [slice(None), slice(None, None, -1), slice(1, 3)])
def test_pytorch_stacks_the_very_samples_that_a_collate_function_hands_it(sea, chosen):
    from torch.utils.data import DataLoader, default_collate

    dataset = PatchDataset(sea.build(sparse_table()).folder, "train", mask=True, channels_first=True)
    loader = DataLoader(dataset, batch_size=4, collate_fn=lambda samples: default_collate(samples[chosen]))
    one_by_one = [dataset[position] for position in range(4)[chosen]]
    for found, expected in zip(next(iter(loader)), default_collate(one_by_one), strict=True):
        assert (found.dtype, found.is_contiguous()) == (expected.dtype, True)
        np.testing.assert_array_equal(found, expected)


def test_a_sample_of_a_batch_is_pickled_without_the_others(sea):
    dataset = PatchDataset(sea.build(sparse_table()).folder, "train")
    assert len(pickle.dumps(dataset.__getitems__(range(30))[0])) < 2 * len(pickle.dumps(dataset[0]))


def stitched(dataset, predict):
    stitcher = Stitcher(dataset)
    for positions in np.array_split(np.random.default_rng(0).permutation(len(dataset)), 5):
        stitcher.add(positions, predict(*dataset.batch(positions)))
    return stitcher.to_xarray()


def test_stitching_a_splits_own_labels_gives_back_the_source_to_the_edges(sea):
    table = table_of(range(7), range(11)).query("latitude > 2 or longitude > 3")
    sea.build(table, patch=4, stride=4, target_scale=10)
    found = stitched(PatchDataset(sea.folder, "test"), lambda x, y: y)
    expected = table.query("year == 2002").set_index(["month", "latitude", "longitude"]).pco2.to_xarray()
    np.testing.assert_allclose(found, expected, rtol=1e-7)
    assert (found.name, found.dims) == ("pco2", ("time", "latitude", "longitude"))
    assert found.time.dt.strftime("%Y-%m").values.tolist() == [f"2002-{month:02}" for month in range(1, 13)]


def test_overlaps_are_averaged_and_what_no_patch_covered_is_nan(sea):
    dataset = PatchDataset(sea.build(table_of(), norm_columns=[]).folder, "test")
    first, second = (dataset.indexes.tolist().index(start) for start in ([0, 0, 0], [0, 1, 0]))
    stitcher = Stitcher(dataset)
    stitcher.add([first, second], [np.full((2, 2), 1), np.full((2, 2), 4)])
    np.testing.assert_array_equal(stitcher.to_xarray()[0, 0], [1, 2.5, 4, np.nan, np.nan])
    with pytest.raises(ValueError, match="Expected predictions of shape"):
        stitcher.add([0], np.zeros((1, 1, 2, 2)))


@pytest.fixture
def saved(sea):
    """The settings that prepare `new.feather` with the fit of `sparse_table`."""
    sea.build(sparse_table(), add_history_target=False, scaler="standard", coordinate_channels="indices")
    old = shutil.copytree(sea.folder, sea.project.folder / "old")
    return {"normalizer": old / "normalizer.json", "add_history_target": False, "splits": {"new": [2002, 2002]}}


def test_new_data_without_a_target_gets_the_same_inputs_and_a_full_map(sea, saved):
    table = sparse_table().query("year > 2000").drop(columns="pco2")
    sea.build(table.assign(extra=1.0, longitude=table.longitude - 360).sample(frac=1, random_state=0), **saved)
    old, new = PatchDataset(saved["normalizer"].parent, "test"), PatchDataset(sea.folder, "new")
    np.testing.assert_array_equal(new.batch(range(len(new)))[0], old.batch(range(len(old)))[0])
    ocean = table.groupby(["latitude", "longitude"]).size().to_xarray().notnull().values
    assert (stitched(new, lambda x, y: x[:, :, :, -1, -1]).notnull().values == ocean).all()
    assert (sea.folder / "normalizer.json").read_bytes() == saved["normalizer"].read_bytes()


def test_new_data_that_does_not_fit_the_saved_normalizer_is_refused(sea, saved):
    table = sparse_table()
    assert "no channel `sst`, which the saved normalizer has" in sea.refusal(table.drop(columns="sst"), **saved)
    assert "latitude 0.5 is off the axis" in sea.refusal(table.assign(latitude=table.latitude + 0.5), **saved)
    assert "longitude 11 is off the axis" in sea.refusal(table.assign(longitude=table.longitude + 1), **saved)
    assert "fitted with another `scaler`" in sea.refusal(table, scaler="robust", **saved)
    saved["normalizer"].chmod(0o644)
    saved["normalizer"].write_text(str(SETTINGS))
    assert "is not a normalizer.json" in sea.refusal(table, **saved)
