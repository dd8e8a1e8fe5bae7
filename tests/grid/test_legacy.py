"""`legacy: true` and `datakiln.compat` give the one-off script's numbers, bit for bit."""

import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from datakiln import compat
from datakiln.core.errors import DataError, DataWarning

ORIGINAL = Path(__file__).with_name("original")
OUTPUTS = dict(np.load(ORIGINAL / "outputs.npz"))
DRIVERS = ["sss", "ssh", "slp", "wind", "mld", "sst", "ice", "co2", "chl"]
CASES = {"6": (6, "pco2"), "12": (12, "pco2"), "13": (13, "pco2"), "24": (24, "pco2"), "tiny": (13, "flux")}
SPLITS = {"train": (1991, 1993), "valid": (1994, 1994)}

pytestmark = pytest.mark.filterwarnings("ignore:.*(no spread|capped|far from all others|Trying to unpickle)")


def settings_of(case):
    window, target = CASES[case]
    return {
        "columns": ["year", "month", "latitude", "longitude", *DRIVERS, target],
        "norm_columns": [*(["latitude", "year"] if case == "12" else []), *DRIVERS, target],
        "target": target,
        "window": window,
        "patch": 2,
    }


def config_of(case, folder=ORIGINAL):
    return settings_of(case) | {"preprocessed_data_dir": str(folder), "add_history_target": True}


def assert_same_bits(found, expected):
    np.testing.assert_array_equal(np.asarray(found).view("u4"), expected.view("u4"), strict=True)


@pytest.mark.parametrize("case", CASES)
def test_legacy_cubes_are_the_originals(sea, case):
    sea.build(ORIGINAL / "sea.feather", legacy=True, splits=SPLITS, **settings_of(case))
    for split in SPLITS:
        assert_same_bits(sea.cube(split), OUTPUTS[f"{case}-{split}"])
        assert tuple(sea.meta(split)["shape"]) == OUTPUTS[f"{case}-{split}"].shape


@pytest.mark.parametrize("case", CASES)
def test_compat_cubes_are_the_originals(tmp_path, case):
    train, scalers = compat.preprocess_to_npy(config_of(case), "sea", "train", *SPLITS["train"], str(tmp_path))
    valid = compat.get_preprocessed_npy_path(config_of(case), "sea", "valid", *SPLITS["valid"], str(tmp_path), scalers)
    assert_same_bits(np.load(train), OUTPUTS[f"{case}-train"])
    assert_same_bits(np.load(valid), OUTPUTS[f"{case}-valid"])
    assert len(list(tmp_path.iterdir())) == 6


@pytest.mark.parametrize("case", ["13", "tiny"])
def test_compat_reads_netcdf_that_has_the_name_of_the_table(tmp_path, case):
    table = pd.read_feather(ORIGINAL / "sea.feather")
    table["time"] = pd.to_datetime(table[["year", "month"]].assign(day=15))
    maps = table.drop(columns=["year", "month"]).set_index(["time", "latitude", "longitude"]).to_xarray()
    maps.to_netcdf(tmp_path / "sea.feather", engine="netcdf4")
    config, out = config_of(case, tmp_path), tmp_path / "out"
    train, scalers = compat.preprocess_to_npy(config, "sea", "train", *SPLITS["train"], str(out))
    valid = compat.get_preprocessed_npy_path(config, "sea", "valid", *SPLITS["valid"], str(out), scalers)
    assert_same_bits(np.load(train), OUTPUTS[f"{case}-train"])
    assert_same_bits(np.load(valid), OUTPUTS[f"{case}-valid"])
    assert len(list(out.iterdir())) == 6


def test_our_scalers_are_the_originals_and_its_own_give_its_cube(tmp_path):
    theirs = compat.load_normalizer(config_of("6"), "sea", "valid", 1994, 1994, str(ORIGINAL))
    _, ours = compat.preprocess_to_npy(config_of("6"), "sea", "train", *SPLITS["train"], str(tmp_path))
    values = np.linspace(0, 500, 999, dtype="f4")[:, None]
    for name, scaler in theirs.items():
        assert_same_bits(ours[name].transform(values), scaler.transform(values))
    path, _ = compat.preprocess_to_npy(config_of("6"), "sea", "valid", 1994, 1994, str(tmp_path), theirs)
    assert_same_bits(np.load(path), OUTPUTS["6-valid"])


def test_the_factor_of_1e8_is_trains_for_every_split(sea, tmp_path):
    table = pd.read_feather(ORIGINAL / "sea.feather")
    table["flux"] = table.flux.where(table.year < 1994, table.flux + 2e-6)
    sea.build(table, legacy=True, splits=SPLITS, **settings_of("tiny"))
    config = config_of("tiny", sea.project.folder)
    _, scalers = compat.preprocess_to_npy(config, "sea", "train", *SPLITS["train"], str(tmp_path))
    valid, _ = compat.preprocess_to_npy(config, "sea", "valid", *SPLITS["valid"], str(tmp_path), scalers)
    expected = OUTPUTS["tiny-valid"][:, :, 12:, -1] + 200 / scalers["flux"].scale_[0]
    for cube in (sea.cube("valid"), np.load(valid)):
        np.testing.assert_allclose(cube[:, :, 12:, -1], np.minimum(expected, 700), rtol=1e-5)


def test_legacy_still_refuses_a_damaged_table(sea):
    table = pd.read_feather(ORIGINAL / "sea.feather")
    twice = pd.concat([table, table.query("year == 1992")[:1]])
    assert "holds 2 rows for" in sea.refusal(twice, legacy=True, splits=SPLITS, **settings_of("6"))


@pytest.mark.parametrize("history", [True, False])
def test_compat_reuses_the_originals_files_with_a_warning_and_cuts_its_samples(history):
    config = config_of("6") | {"add_history_target": history}
    with pytest.warns(DataWarning, match="is reused"):
        path, _ = compat.preprocess_to_npy(config, "sea", "valid", 1994, 1994, str(ORIGINAL), {})
    dataset = pickle.loads(pickle.dumps(compat.OceanDatasetMmap(path, [[0, 0, 0], [0, 1, 6]], config, "valid")))
    for number, (x, y) in enumerate(dataset):
        assert_same_bits(x.numpy(), OUTPUTS[f"x-{history}"][number])
        assert_same_bits(y.numpy(), OUTPUTS[f"y-{history}"][number])
    assert number == 1
    for start in ([0, 2, 0], [0, 0, 7], [-1, 0, 0]):
        with pytest.raises(IndexError, match="reaches outside the cube"):
            compat.OceanDatasetMmap(path, [start], config, "valid")


def test_compat_percent_keeps_the_best_labelled():
    starts = [[0, column, time] for column in (0, 1) for time in range(7)]
    path = str(ORIGINAL / "preprocessed_valid_1994_1994_sea.npy")
    every, best = (compat.OceanDatasetMmap(path, starts, config_of("6"), "train", share) for share in (1, 0.5))
    assert sorted(int(y.isnan().sum()) for _, y in best) == sorted(int(y.isnan().sum()) for _, y in every)[:7]


def test_compat_rebuilds_its_own_files_when_the_source_or_the_config_changed(tmp_path):
    def made(case):
        path = compat.get_preprocessed_npy_path(config_of(case, tmp_path), "sea", "train", 1991, 1993, str(tmp_path))
        return os.stat(path).st_mtime_ns, np.load(path)

    source = shutil.copy(ORIGINAL / "sea.feather", tmp_path)
    assert made("6")[0] == made("6")[0]
    assert_same_bits(made("13")[1], OUTPUTS["13-train"])
    pd.read_feather(source).query("latitude > 0").reset_index(drop=True).to_feather(source)
    assert len(made("13")[1]) == 1


def test_fitting_outside_train_works_and_warns(tmp_path):
    with pytest.warns(DataWarning, match="a fit of its own"):
        path, _ = compat.preprocess_to_npy(config_of("6"), "sea", "test", *SPLITS["train"], str(tmp_path))
    assert_same_bits(np.load(path), OUTPUTS["6-train"])


@pytest.mark.parametrize(
    "content",
    [
        b"cos\nmkdir\n(Vran\ntR.",
        b"cnumpy\nndarray\n(I99999999999\ntR.",
        b"\x80\x04}r\xff\xff\xff\x7f.",
        pickle.dumps({"a": 1}),
        b"",
    ],
)
def test_a_pickle_may_hold_only_scalers(tmp_path, monkeypatch, content):
    monkeypatch.chdir(tmp_path)
    Path("preprocessed_train_1_2_x_normalizer.pkl").write_bytes(content)
    with pytest.raises(DataError, match="is refused"):
        compat.load_normalizer({}, "x", "train", 1, 2, ".")
    assert not Path("ran").exists()


def test_importing_the_readers_and_compat_loads_no_framework(project):
    names = ("compat", "grid", "mesh", "archive")
    program = "".join(f"from datakiln.{name} import *\n" for name in names) + "import sys; print(*sys.modules)"
    assert not {"torch", "tensorflow", "jax", "snakemake"} & set(
        project.run([sys.executable, "-c", program]).stdout.split()
    )
