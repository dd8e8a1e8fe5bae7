"""One synthetic field whose right values are known by arithmetic, and a dataset built from files that hold it."""

from contextlib import contextmanager
from dataclasses import replace

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from datakiln.core.errors import DataError
from datakiln.grid.field import ReadOptions
from datakiln.grid.formats.detection import format_of

LATITUDES = np.arange(0.0, 31, 10)
LONGITUDES = np.arange(0.0, 301, 60)
MONTHS = pd.date_range("2001-01-01", periods=24, freq="MS")
DAYS = pd.date_range("2001-01-01", periods=24, freq="D")
SETTINGS = {"kind": "grid", "target": "v", "splits": {"train": [2000, 2003]}, "window": 2, "patch": 2}


def right_values(steps=24):
    """Return the field as (time, latitude, longitude). Longitudes 0 and 60 at latitude 30 are land."""
    values = 10 + np.arange(steps)[:, None, None] / 4 + LATITUDES[:, None] / 100 + LONGITUDES / 6000
    values[:, -1, :2] = np.nan
    return values


def field(times=MONTHS, **time_attributes):
    """Return the field as the variable `v`."""
    coordinates = {"time": ("time", times, time_attributes), "lat": LATITUDES, "lon": LONGITUDES}
    return xr.Dataset({"v": (("time", "lat", "lon"), right_values(len(times)))}, coordinates)


def days_since_2001(times):
    return ((times - pd.Timestamp("2001")) / pd.Timedelta(days=1)).to_numpy()


def write_stored(path, stored, fill_value=None, version="NETCDF4", **attributes):
    """Write `stored` as `v` exactly as it is, with these attributes."""
    field().drop_vars("v").to_netcdf(path, format=version)
    with netCDF4.Dataset(path, "a") as file:
        variable = file.createVariable("v", stored.dtype, ("time", "lat", "lon"), fill_value=fill_value)
        variable.set_auto_maskandscale(False)
        variable.setncatts(attributes)
        variable[:] = stored


def field_in(path, name="v"):
    """Return the field of that name, as planning finds it."""
    return next(found for found in format_of(path).reader().describe(path, ReadOptions(), None) if found.name == name)


@contextmanager
def opened(path, records=range(24), levels=({},), name="v"):
    """Yield the file's reader, and the field at each of those levels."""
    fields = [replace(field_in(path, name), times=None).at(level) for level in levels]
    wanted = dict.fromkeys(fields, records)
    with format_of(path).reader().open_fields(path, ReadOptions(), wanted, path.parent, None) as reader:
        yield reader, *fields


class Kiln:
    """Builds one dataset, without normalizing it, from the files in a project's folder."""

    def __init__(self, project):
        self.project, self.folder = project, project.folder
        self.file = self.folder / "a.nc"

    def build(self, dataset=None, **settings):
        """`dataset` is first saved as a.nc, which is the source unless the settings name another."""
        if dataset is not None:
            dataset.to_netcdf(self.file)
        source = {} if "sources" in settings else {"source": "a.nc"}
        self.project.configure(sea={**SETTINGS, "norm_columns": [], **source, **settings})
        self.stages_run = self.project.build(1)
        return self

    def build_with(self, dataset=None, path="a.nc", dataset_settings=None, **source):
        """Build from one entry of `sources`, which has these settings."""
        return self.build(dataset, sources={"product": {"path": path, **source}}, **(dataset_settings or {}))

    def refusal(self, dataset=None, **settings):
        with pytest.raises(DataError) as refusal:
            self.build(dataset, **settings)
        return str(refusal.value)

    def _result(self, suffix):
        [path] = (self.project.results / "sea").glob(f"preprocessed_train_*_sea{suffix}")
        return np.load(path)

    def channel(self, position=-1):
        """Return a channel, by default the target, as (time, latitude, longitude)."""
        return self._result(".npy")[..., position].transpose(2, 0, 1)

    @property
    def meta(self):
        return dict(self._result("_meta.npz"))

    @property
    def warnings(self):
        return "\n".join(self.project.warnings("sea"))

    def assert_right(self, first="2001-01", expected=None, tolerance=1e-5):
        """Check that the target is the field, and when it begins."""
        np.testing.assert_allclose(self.channel(), right_values() if expected is None else expected, atol=tolerance)
        assert self.meta["times"][0] == first
