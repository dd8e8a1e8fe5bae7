"""Stations and trajectories, in each of CF's layouts, and series."""

import numpy as np
import pytest
import xarray as xr

from datakiln.grid.cf import points
from tests.grid.arrays.field import MONTHS, days_since_2001, field, right_values

GRID = {"grid": {"resolution": 10, "latitude": [0, 20], "longitude": [0, 20]}}
TIME = {"units": "days since 2001-01-01"}
STATIONS = {"lat": ("station", [5.0, 15.0]), "lon": ("station", [15.0, 5.0])}
NAMES = {"name": ("station", np.array(["buoy", "ship"], "S"), {"cf_role": "timeseries_id"})}


def observations(layout):
    """Return the same five observations: 1, 2 and 4 at the first station, and 10 and 20 at the second."""
    days, values = [3.0, 40, 45, 3, 40], [1.0, 2, 4, 10, 20]
    owners = np.array([0, 0, 0, 1, 1])
    if layout == "orthogonal":
        variables = {"v": (("time", "station"), [[1, 10], [2, 20], [4, np.nan]]), "time": ("time", days[:3], TIME)}
        return xr.Dataset(variables | NAMES, STATIONS)
    if layout == "padded trajectories":
        padded = {"v": values, "time": days, "lat": 5.0 + 10 * owners, "lon": 15.0 - 10 * owners}
        variables = {name: (("station", "obs"), np.append(each, np.nan).reshape(2, 3)) for name, each in padded.items()}
        variables["time"] += (TIME,)
        return xr.Dataset(variables | NAMES, attrs={"featureType": "trajectory"})
    dataset = xr.Dataset({"v": ("obs", values), "time": ("obs", days, TIME), **NAMES}, STATIONS)
    if layout == "contiguous":
        return dataset.assign(size=("station", [3, 2], {"sample_dimension": "obs"}))
    return dataset.assign(owner=("obs", owners, {"instance_dimension": "station"})).isel(obs=[3, 0, 2, 4, 1])


@pytest.mark.parametrize("layout", ["orthogonal", "padded trajectories", "contiguous", "indexed"])
def test_each_layout_gives_the_mean_of_each_cell_and_month(kiln, layout, monkeypatch):
    monkeypatch.setattr(points, "BATCH_POINTS", 2)
    expected = np.full((2, 2, 2), np.nan)
    expected[:, 0, 1], expected[:, 1, 0] = [1, 3], [10, 20]
    assert "points: true" in kiln.refusal(observations(layout))
    kiln.build_with(points=True, dataset_settings=GRID).assert_right(expected=expected)
    expected[:, 0, 1] = np.nan
    kiln.build_with(points=True, where="name == 'ship'", dataset_settings=GRID).assert_right(expected=expected)


def test_the_samples_of_a_ragged_profile_take_the_time_of_the_profile_and_the_place_of_its_station(kiln):
    variables = {
        "v": ("obs", [1.0, 99, 10, 2, 99]),
        "z": ("obs", [0.0, 50, 0, 0, 50]),
        "time": ("profile", [3.0, 3, 40], TIME),
        "size": ("profile", [2, 1, 2], {"sample_dimension": "obs"}),
        "owner": ("profile", [0, 1, 0], {"instance_dimension": "station"}),
    }
    dataset = xr.Dataset(variables, STATIONS).set_coords("z")
    kiln.build_with(dataset, points=True, variables=["v"], where="z < 5", dataset_settings=GRID)
    kiln.assert_right(expected=[[[np.nan, 1], [10, np.nan]], [[np.nan, 2], [np.nan, np.nan]]])


def test_variables_at_different_points_need_a_source_each(kiln):
    other = xr.Dataset({"w": ("cast", [7.0]), "cast_time": ("cast", [3.0], TIME | {"standard_name": "time"})})
    other = other.assign(y=("cast", [5.0], {"units": "degrees_north"}), x=("cast", [5.0], {"units": "degrees_east"}))
    source = {"path": "a.nc", "points": True}
    both = {"sources": {"both": source | {"variables": ["w", "v"]}}, **GRID}
    assert "a source of its own" in kiln.refusal(observations("contiguous").merge(other), **both)
    kiln.build(sources={name: source | {"variables": [name]} for name in "wv"}, **GRID)
    assert (kiln.channel(-2)[0, 0, 0], kiln.channel()[0, 0, 1]) == (7, 1)


def test_a_variable_with_times_and_no_places_is_a_series(kiln):
    field().to_netcdf(kiln.file)
    index = xr.Dataset({"index": ("t", np.arange(24.0))}, {"t": ("t", days_since_2001(MONTHS), TIME)})
    index.to_netcdf(kiln.folder / "index.nc")
    kiln.build(sources={"maps": {"path": "a.nc"}, "index": {"path": "index.nc"}}).assert_right()
    sea = ~np.isnan(right_values()[0])
    np.testing.assert_array_equal(kiln.channel(-2)[:, sea], np.repeat(np.arange(24.0)[:, None], sea.sum(), 1))
