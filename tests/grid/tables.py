"""Synthetic tables, a dataset built from one, and the plain pandas and scikit-learn way to the same cube."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from datakiln.core.errors import DataError

KEYS = ["latitude", "longitude", "year", "month"]
SCALERS = {"robust": RobustScaler, "standard": StandardScaler, "minmax": MinMaxScaler}
SETTINGS = {"target": "pco2", "splits": {"train": [2000, 2001], "test": [2002, 2002]}, "window": 3, "patch": 2}


def table_of(latitudes=(0.5, 1.5, 2.5, 3.5), longitudes=(10, 11, 12, 13, 14), years=(2000, 2001, 2002), seed=0):
    axes = [years, range(1, 13), np.array(latitudes, float), np.array(longitudes, float)]
    table = pd.MultiIndex.from_product(axes, names=["year", "month", "latitude", "longitude"]).to_frame(index=False)
    random = np.random.default_rng(seed)
    return table.assign(sst=random.normal(15, 5, len(table)), pco2=random.normal(380, 30, len(table)))


def plain_cube(table, months, train=(2000, 2001), scaler="robust", axes=None):
    """`months` is the cube's first and last, such as "2001-11"."""
    table = table.copy()
    measured = [name for name in table if name not in KEYS]
    for name in measured:
        fitted = SCALERS[scaler]().fit(table.loc[table.year.between(*train), [name]].to_numpy("f8"))
        table[name] = fitted.transform(table[[name]].to_numpy("f8"))[:, 0]
    latitudes, longitudes = axes or (sorted(set(table.latitude)), sorted(set(table.longitude)))
    periods = pd.period_range(*months, freq="M")
    keys = [(lat, lon, each.year, each.month) for lat in latitudes for lon in longitudes for each in periods]
    full = pd.DataFrame(keys, columns=KEYS).merge(table, how="left", on=KEYS)
    values = full[["year", "month", "latitude", "longitude", *measured]].to_numpy("f4")
    return values.reshape(len(latitudes), len(longitudes), len(periods), -1)


class Sea:
    """One grid dataset, named `sea`, in a project."""

    def __init__(self, project):
        self.project, self.folder = project, project.results / "sea"

    def build(self, source, threads=2, **settings):
        """`source` is a table, or the `source` setting."""
        if isinstance(source, pd.DataFrame):
            source.reset_index(drop=True).to_feather(self.project.folder / "sea.feather")
            source = "sea.feather"
        self.project.configure(sea={"kind": "grid", "source": source, **SETTINGS, **settings})
        self.project.build(threads)
        return self

    def refusal(self, source, **settings):
        with pytest.raises(DataError) as refusal:
            self.build(source, **settings)
        return str(refusal.value)

    def file(self, split, suffix):
        [path] = self.folder.glob(f"preprocessed_{split}_*_sea{suffix}")
        return path

    def cube(self, split="train"):
        return np.load(self.file(split, ".npy"))

    def index(self, split="train"):
        return np.load(self.file(split, "_index.npy"))

    def meta(self, split="train"):
        return dict(np.load(self.file(split, "_meta.npz")))

    def label_times(self, split):
        meta = self.meta(split)
        return sorted(set(meta["times"][self.index(split)[:, 2] + meta["window"] - 1].tolist()))

    @property
    def warnings(self):
        return "\n".join(self.project.warnings("sea"))


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=2e-7, atol=1e-12, strict=True)
