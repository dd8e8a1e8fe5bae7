"""A dataset whose `normalizer` is published by another."""

import shutil

import pytest
from pyarrow import feather

from datakiln.core.errors import DataError
from tests.lab import sea_table

NEW_STAGES = {"new/fit", "new/cube-new", "new/index-new"}


@pytest.fixture
def pair(unbuilt_lab):
    """`new` takes the normalizer of `sea`, which the config lists after it. Neither is built."""
    lab, sea = unbuilt_lab, unbuilt_lab.datasets["sea"] | {"splits": {"train": [2000, 2002]}}
    lab.datasets = {"new": sea | {"normalizer": "results/sea", "splits": {"new": [2005, 2005]}}, "sea": sea}
    lab.save()
    return lab


def normalizers(lab):
    return [(lab.results / name / "normalizer.json").read_bytes() for name in ("sea", "new")]


def test_one_run_follows_a_normalizer_that_it_replaces(pair):
    pair.build()
    first, _ = normalizers(pair)
    pair.change("sea", splits={"train": [2000, 2001]})
    assert "new: results/sea/normalizer.json may change: the " in pair.datakiln("status", check=False)
    assert {"new/fit", "new/cube-new"} <= pair.rerun()
    lent, borrowed = normalizers(pair)
    assert first != lent == borrowed


def test_a_run_for_the_borrower_alone_builds_only_what_it_borrows_of_the_other(pair):
    built = pair.rerun("results/new/manifest.json")
    assert built >= NEW_STAGES
    assert {stage for stage in built if stage.startswith("sea/")} == {"sea/load-source-2000", "sea/fit"}


def test_a_refit_to_the_same_numbers_computes_nothing_of_the_borrower(pair):
    shutil.copy(pair.data / "sea.feather", pair.data / "own.feather")
    pair.change("new", source="data/own.feather")
    pair.build()
    feather.write_feather(sea_table(), pair.data / "sea.feather", compression="zstd")
    assert {stage.partition("/")[0] for stage in pair.build()} == {"sea"}


def test_a_normalizer_of_no_dataset_is_followed_by_its_content(pair):
    pair.build()
    saved = pair.folder / "saved.json"
    shutil.copyfile(pair.results / "sea" / "normalizer.json", saved)
    pair.change("new", normalizer="saved.json")
    pair.change("sea", splits={"train": [2000, 2001]})
    assert not NEW_STAGES & set(pair.build())
    shutil.copyfile(pair.results / "sea" / "normalizer.json", saved)
    assert "new/cube-new" in pair.build()
    assert normalizers(pair)[1] == saved.read_bytes()


def test_columns_that_name_the_coordinates_fit_the_datasets_own_normalizer(pair):
    table = feather.read_table(pair.data / "sea.feather").rename_columns({"latitude": "lat", "longitude": "lon"})
    feather.write_feather(table, pair.data / "short.feather")
    pair.keep_only("sea")
    pair.change("sea", source="data/short.feather", columns=["lat", "lon", "sst"])
    pair.build()
    cube = pair.results / "sea" / "preprocessed_train_2000_2002_sea.npy"
    fitted = cube.read_bytes()
    pair.change("sea", normalizer=str(shutil.copy(pair.results / "sea" / "normalizer.json", pair.folder)))
    assert "sea/fit" in pair.build()
    assert cube.read_bytes() == fitted


def test_a_dataset_keeps_the_fit_that_it_published_and_lends_it(pair):
    pair.build()
    first, _ = normalizers(pair)
    pair.change("sea", normalizer="results/sea")
    pair.write_sea(seed=1)
    assert "sea/cube-train" in pair.build()
    assert normalizers(pair) == [first, first]


@pytest.mark.parametrize("is_built", [False, True])
def test_two_datasets_that_borrow_from_each_other_are_refused(pair, is_built):
    if is_built:
        pair.build()
    pair.change("sea", normalizer="results/new")
    with pytest.raises(DataError, match="fit its own `normalizer`"):
        pair.build()
