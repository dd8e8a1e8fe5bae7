"""One field, written in random encodings, always gives the same cube."""

import cftime
import netCDF4
import numpy as np
import pytest

from tests.grid.arrays.field import LATITUDES, LONGITUDES, right_values

GRID = {"like": "product", "longitude": [-30, 330]}
CALENDARS = {
    "standard": ["standard", "gregorian", None],
    "proleptic_gregorian": ["proleptic_gregorian"],
    "noleap": ["noleap", "365_day", "365_days"],
    "360_day": ["360_day", "360"],
    "all_leap": ["all_leap", "366_day"],
    "julian": ["julian"],
}


class Encoding:
    """Random choices of how to store the field, which all files of one product share."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.version = self.pick("NETCDF4", "NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET")
        self.calendar = self.pick(*CALENDARS)
        self.order = [str(name) for name in self.random.permutation(["time", "lat", "lon"])]
        self.rows = np.arange(4)[:: self.pick(1, -1)]
        longitudes = (LONGITUDES - (west := self.pick(0, -180, 20, -360))) % 360 + west
        self.columns = np.argsort(longitudes)[:: self.pick(1, 1, -1)]
        self.longitudes = longitudes[self.columns]

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def write(self, path, steps):
        steps = steps[:: self.pick(1, 1, -1)]
        with netCDF4.Dataset(path, "w", format=self.version) as file:
            for name, values in (("lat", LATITUDES[self.rows]), ("lon", self.longitudes)):
                file.createDimension(name, len(values))
                file.createVariable(name, self.pick("f4", "f8"), name)[:] = values
            self._write_time(file, steps)
            values = right_values()[np.ix_(steps, self.rows, self.columns)]
            self._write_values(file, values.transpose([("time", "lat", "lon").index(name) for name in self.order]))

    def _write_time(self, file, steps):
        origin = self.pick("2001-01-01", "1850-01-01 12:00:00", "1-1-1", "2010-06-15T06:00:00Z")
        units = f"{self.pick('days', 'hours', 'minutes', 'seconds')} since {origin}"
        months = np.add.outer(steps, [0, 1])
        dates = [cftime.datetime(2001 + each // 12, each % 12 + 1, 1, calendar=self.calendar) for each in months.flat]
        edges = cftime.date2num(dates, units, self.calendar).reshape(-1, 2).astype(float)
        file.createDimension("time", len(steps))
        time = file.createVariable("time", "f8", "time")
        time.units = units
        if stated := self.pick(*CALENDARS[self.calendar]):
            time.calendar = stated
        form = self.pick("start", "middle", "start in bounds", "end in bounds", "months")
        time[:] = {"middle": edges.mean(axis=1), "end in bounds": edges[:, 1]}.get(form, edges[:, 0])
        if "bounds" in form:
            file.createDimension("ends", 2)
            file.createVariable("edges", "f8", ("time", "ends"))[:] = edges
            time.bounds = "edges"
        if form == "months":
            time[:], time.units = steps + 12.5, "months since 2000-01-01"

    def _write_values(self, file, values):
        dtype, marking = (
            self.pick("f4", "f8", "i2", "i4"),
            self.pick("_FillValue", "missing_value", "default", "limits"),
        )
        attributes, land = {}, netCDF4.default_fillvals[dtype] if marking == "default" else -30000
        if dtype[0] == "i":
            kind = self.pick(np.float32, np.float64)
            attributes = {"scale_factor": kind(self.pick(0.001, -0.0005)), "add_offset": kind(self.pick(10, 13))}
            values = np.rint((values - attributes["add_offset"]) / attributes["scale_factor"])
        if marking == "missing_value":
            attributes["missing_value"] = np.array(land, dtype)
        if marking == "limits":
            packed = np.array([np.nanmin(values), np.nanmax(values)], dtype)
            attributes["valid_range"] = self.pick(packed, np.float32([9, 17]), np.float64([9, 17]))
        storage = {"fill_value": land} if marking == "_FillValue" else {}
        if self.version == "NETCDF4":
            storage |= {"zlib": self.pick(True, False), "chunksizes": self.random.integers(1, np.add(values.shape, 1))}
        variable = file.createVariable("v", dtype, self.order, **storage)
        variable.set_auto_maskandscale(False)
        variable.setncatts(attributes)
        variable[:] = np.nan_to_num(values, nan=land).astype(dtype)


@pytest.mark.parametrize("seed", range(40))
def test_every_encoding_gives_the_same_cube(kiln, seed):
    encoding = Encoding(seed)
    cuts = np.sort(encoding.random.choice(range(1, 24), encoding.pick(0, 1, 4), replace=False))
    for name, steps in zip(encoding.random.permutation(5), np.split(np.arange(24), cuts), strict=False):
        encoding.write(kiln.folder / f"{name}.nc", steps)
    kiln.build_with(path="*.nc", dataset_settings={"grid": GRID}).assert_right(tolerance=6e-4)
