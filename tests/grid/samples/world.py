"""A small synthetic globe, the ways to hand it to a dataset, and its samples as plain NumPy gives them."""

import itertools
import warnings

import numpy as np
import pandas as pd
import xarray as xr

from tests.grid.tables import SCALERS

LATITUDE, LONGITUDE = np.arange(-40.0, 41, 20), np.arange(0.0, 360, 45)
TIMES = {
    "month": pd.date_range("2000-01", "2002-12", freq="MS"),
    "6h": pd.date_range("2019-02-25", "2019-03-07T18", freq="6h"),
}
SPLITS = {
    "month": {"train": ["2000-02", 2001], "test": [2002, "2002-11"]},
    "6h": {"train": ["2019-02-26", "2019-03-03"], "test": ["2019-03-04", "2019-03-06"]},
}
UNITS = {"wind": "m s-1", "sst": "degC", "chl": "mg m-3", "pco2": "uatm"}
FORMULAS = {
    "wind * sst + latitude": lambda maps, at: maps["wind"] * maps["sst"] + at["latitude"],
    "sin(2 * pi * day_of_year / 365) + hour": lambda maps, at: np.sin(2 * np.pi * at["day_of_year"] / 365) + at["hour"],
    "fill(pco2, 0) - month": lambda maps, at: np.nan_to_num(maps["pco2"]) - at["month"],
}


def world_of(step="month", seed=0):
    """`wind` is everywhere. The others lack five cells of land, and `chl` and `pco2` also lack some values at sea."""
    random, shape = np.random.default_rng(seed), (len(TIMES[step]), len(LATITUDE), len(LONGITUDE))
    maps = {
        "wind": random.gamma(4, 2, shape),
        "sst": random.normal(15, 5, shape),
        "chl": np.where(random.random(shape) < 0.2, np.nan, random.lognormal(0, 1, shape) - 0.1),
        "pco2": np.where(random.random(shape) < 0.3, np.nan, random.normal(380, 30, shape)),
    }
    for name in ("sst", "chl", "pco2"):
        maps[name][:, :2, 1:3] = maps[name][:, 4, 7] = np.nan
    axes = {"time": TIMES[step], "latitude": LATITUDE, "longitude": LONGITUDE}
    return xr.Dataset(
        {name: (list(axes), each.astype("f4"), {"units": UNITS[name]}) for name, each in maps.items()}, axes
    )


def settings_for(world, folder, form="sources", step="month"):
    """Save the world as a "table", as one "netcdf" file or as two "sources", and return a dataset's first settings."""
    settings = {"kind": "grid", "time_step": step, "splits": SPLITS[step], "target": "pco2", "window": 2, "patch": 2}
    if form == "table":
        world.to_dataframe().reset_index().to_feather(folder / "world.feather")
        return settings | {"source": "world.feather"}
    if form == "netcdf":
        world.to_netcdf(folder / "world.nc")
        return settings | {"source": "world.nc"}
    world[["wind"]].to_netcdf(folder / "air.nc")
    world.drop_vars("wind").to_netcdf(folder / "water.nc")
    return settings | {"sources": {"air": "air.nc", "water": "water.nc"}}


def build(project, settings, **changes):
    """Build the dataset `sea`, and return its folder."""
    project.configure(sea=settings | changes)
    project.build()
    return project.results / "sea"


def all_samples(dataset):
    return dataset.batch(range(len(dataset)))


class PlainSamples:
    """What the manual promises for some settings, worked out on whole arrays and one sample at a time."""

    def __init__(self, world, settings):
        self.settings, self.times = settings, world.indexes["time"]
        self.targets = np.atleast_1d(settings["target"]).tolist()
        self.leads = np.atleast_1d(settings.get("lead") or 0).tolist()
        self.held_out = np.zeros((len(LATITUDE), len(LONGITUDE)), bool)
        for box in settings.get("holdout") or ():
            (south, north), (west, east) = box.get("latitude", (-90, 90)), box.get("longitude", (0, 360))
            along = [any(west <= each + turn <= east for turn in (-360, 0)) for each in LONGITUDE]
            self.held_out |= np.outer([south <= each <= north for each in LATITUDE], along)
        self.train = self.steps_of("train")
        self.source = {name: world[name].to_numpy().astype("f8") for name in world}
        self.land = np.zeros_like(self.held_out)
        if settings.get("mask"):
            self.land = np.isnan(self.source[settings["mask"]][self.train]).all(axis=0)
        self.source = {name: np.where(self.land, np.nan, each) for name, each in self.source.items()}
        self._normalize()

    def steps_of(self, split):
        first, last = map(str, self.settings["splits"][split])
        return np.arange(len(self.times))[self.times.slice_indexer(first, last)]

    def samples(self, split):
        """Yield each indexed sample's start, `x`, `y`, and which of `x` were observed."""
        settings, own = self.settings, self.steps_of(split)
        window, patch = settings["window"], settings["patch"]
        height, width = self.land.shape if patch == "whole" else np.broadcast_to(patch, 2)
        down, across = (settings.get("stride") or max(1, side // 2) for side in (height, width))
        rows = sorted({*range(0, len(LATITUDE) - height, down), len(LATITUDE) - height})
        columns = sorted({*range(0, len(LONGITUDE) - width, across), len(LONGITUDE) - width})
        if settings.get("wrap") and patch != "whole":
            columns = range(0, len(LONGITUDE), across)
        ends = [end for end in range(window - 1, len(self.times)) if all(end + lead in own for lead in self.leads)]
        cube_start = max(0, own[0] - min(self.leads) - window + 1)
        labels = self.seen[..., -len(self.targets) :] if split == "train" else self.labels
        observed = np.isfinite(list(self.source.values())).any(axis=0)
        for row, column, end in itertools.product(rows, columns, ends):
            cells = np.arange(row, row + height)[:, None], np.arange(column, column + width) % len(LONGITUDE)
            x = self.seen[end - window + 1 : end + 1, *cells].transpose(1, 2, 0, 3).copy()
            y = np.stack([labels[end + lead, *cells] for lead in self.leads], axis=2)
            if not settings.get("lead"):
                x[:, :, -1, -len(self.targets) :], y = np.nan, y[:, :, 0]
            if not settings.get("add_history_target", True):
                x = x[..., : -len(self.targets)]
            if split == "train":
                is_kept = np.isfinite(y).mean() >= (settings.get("min_label_fraction") or 1e-9)
            else:
                is_kept = np.isfinite(y).any() or observed[end - window + 1 : end + 1, *cells].any()
            if is_kept:
                yield [row, column, end - window + 1 - cube_start], np.nan_to_num(x), y, ~np.isnan(x)

    def _normalize(self):
        """Make `seen`, which is every channel as a model may see it, and `labels`, which has the held-out cells too."""
        shape, times = self.source["sst"].shape, self.times
        at = {name: getattr(times, name).to_numpy()[:, None, None] for name in ("year", "month", "day", "hour")}
        at |= {"day_of_year": times.day_of_year.to_numpy()[:, None, None]}
        at |= {"latitude": LATITUDE[:, None], "longitude": LONGITUDE}
        hidden = {
            name: np.where(self.held_out & (name in self.targets), np.nan, each) for name, each in self.source.items()
        }
        for name, text in self.settings.get("derived", {}).items():
            hidden[name] = np.where(self.land, np.nan, np.broadcast_to(FORMULAS[text](hidden, at), shape))
        dates = ["year", "month", "day", "hour"][: 4 if self.settings["time_step"] == "6h" else 2]
        seen = [np.broadcast_to(at[name], shape) for name in (*dates, "latitude", "longitude")]
        labels = []
        for name in [*(name for name in hidden if name not in self.targets), *self.targets]:
            transform = self._transform_of(name, hidden[name])
            fitted = SCALERS[self.settings.get("scaler", "robust")]()
            fitted.fit(transform(hidden[name])[self.train].reshape(-1, 1))
            seen.append(fitted.transform(transform(hidden[name]).reshape(-1, 1)).reshape(shape))
            if name in self.targets:
                labels.append(fitted.transform(transform(self.source[name]).reshape(-1, 1)).reshape(shape))
        self.seen, self.labels = np.stack(seen, axis=-1), np.stack(labels, axis=-1)

    def _transform_of(self, name, values):
        factor = self.settings.get("target_scale", 1) if name in self.targets else 1
        match self.settings.get("transform", {}).get(name):
            case "log10":
                return lambda each: np.log10(np.where(each > 0, factor * each, np.nan))
            case "log1p":
                return lambda each: np.log1p(np.where(factor * each > -1, factor * each, np.nan))
            case "anomaly":
                slots = self.times.month * 24 + self.times.hour
                with warnings.catch_warnings(action="ignore"):  # Of means over no value.
                    means = [np.nanmean(values[self.train[slots[self.train] == slot]], axis=0) for slot in slots]
                return lambda each: factor * (each - np.array(means))
        return lambda each: factor * each
