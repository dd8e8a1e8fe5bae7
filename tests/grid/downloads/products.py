"""Synthetic products as xarray writes them, and a dataset built from several."""

import contextlib

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from datakiln.core.errors import DataError


def maps(times, latitudes=(0.5, 1.5, 2.5, 3.5), longitudes=(10.5, 11.5, 12.5, 13.5), names=("v",), seed=0):
    """Random maps at those times, or without time for None."""
    axes = {"lat": np.array(latitudes, float), "lon": np.array(longitudes, float)}
    axes = axes if times is None else {"time": times, **axes}
    random, shape = np.random.default_rng(seed), [len(axis) for axis in axes.values()]
    return xr.Dataset({name: (list(axes), random.normal(20, 3, shape).astype("f4")) for name in names}, axes)


def months(first="2000-01", count=24):
    return pd.date_range(first, periods=count, freq="MS")


def with_bounds(dataset, starts, ends):
    bounded = dataset.assign(time_bnds=(("time", "two"), np.column_stack([starts, ends])))
    bounded.time.attrs["bounds"] = "time_bnds"
    bounded.time.encoding.update(units="seconds since 1990-01-01", dtype="f8")
    return bounded


class Downloads:
    """One dataset, `sea`, whose channels are not normalized, so that its cube shows what was loaded."""

    def __init__(self, project):
        self.project, self.folder = project, project.results / "sea"

    def save(self, name, content, **options):
        """Write a dataset as NetCDF or a table as CSV, and return the name."""
        path = self.project.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content.to_csv(path, index=False) if isinstance(content, pd.DataFrame) else content.to_netcdf(path, **options)
        return name

    def configure(self, sources, **settings):
        defaults = {"target": "v", "splits": {"train": [2000, 2001]}, "window": 1, "patch": 1, "norm_columns": []}
        self.project.configure(
            sea={"kind": "grid", **defaults, **({"sources": sources} if sources else {}), **settings}
        )

    def build(self, sources, **settings):
        self.configure(sources, **settings)
        self.ran = [label.removeprefix("sea/") for label in self.project.build()]
        return self

    def plan(self):
        with contextlib.chdir(self.project.folder):
            return self.project.plans()["sea"]

    def stages(self):
        return self.plan().stages

    def refusal(self, sources, **settings):
        self.configure(sources, **settings)
        with pytest.raises(DataError) as refusal:
            self.project.build()
        return str(refusal.value)

    def meta(self, split="train"):
        [path] = self.folder.glob(f"preprocessed_{split}_*_meta.npz")
        return dict(np.load(path))

    def __getitem__(self, channel):
        return self.channel(channel)

    def channel(self, name, split="train"):
        """(time, lat, lon), with times as the meta spells them."""
        [path], meta = self.folder.glob(f"preprocessed_{split}_*_sea.npy"), self.meta(split)
        values = np.load(path)[..., meta["channels"].tolist().index(name)].transpose(2, 0, 1)
        return xr.DataArray(values, {"time": meta["times"], "lat": meta["latitude"], "lon": meta["longitude"]})

    def label_times(self, split="train"):
        [path], meta = self.folder.glob(f"preprocessed_{split}_*_index.npy"), self.meta(split)
        return sorted(set(meta["times"][np.load(path)[:, 2] + meta["window"] - 1].tolist()))

    @property
    def warnings(self):
        return "\n".join(self.project.warnings("sea"))


def assert_same(found, expected, tolerance=2e-6):
    """Compare by position, with NaN in the same places."""
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(np.asarray(found, float), np.asarray(expected, float), rtol=tolerance, atol=tolerance)
