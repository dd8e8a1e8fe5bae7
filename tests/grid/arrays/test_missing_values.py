"""Fill values, valid ranges, packing, and sentinels that nothing declares."""

from collections import Counter

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from datakiln.grid.field import StoredMap
from datakiln.grid.stages.check import likely_codes
from datakiln.grid.stages.value_counts import KEPT, Extremes
from tests.grid.arrays.field import field, opened, right_values, write_stored

RIGHT = right_values()
PACKING = {"scale_factor": 0.01, "add_offset": 5.0}


def packed(dtype, fill):
    return np.where(np.isnan(RIGHT), fill, np.rint((RIGHT - 5) * 100)).astype(dtype)


@pytest.mark.parametrize("dtype", ["i2", "u2", "i4", "f8"])
def test_the_default_fill_of_the_type_is_missing(kiln, dtype):
    write_stored(kiln.file, packed(dtype, netCDF4.default_fillvals[dtype]), **PACKING)
    kiln.build().assert_right(tolerance=0.006)


@pytest.mark.parametrize(("dtype", "value", "fill"), [("u1", 255, None), ("i1", -127, None), ("i2", -32767, 0)])
def test_the_default_fill_is_a_value_in_bytes_and_beside_a_stated_fill(kiln, dtype, value, fill):
    write_stored(kiln.file, np.full(RIGHT.shape, value, dtype), fill)
    assert (kiln.build(allow=["repeated_values"]).channel() == value).all()


@pytest.mark.parametrize("stated", [np.float64(1e20), np.float32([-1, 1e20]), "1.e20"])
def test_a_missing_value_of_another_type_than_the_variable_is_missing(kiln, stated):
    write_stored(kiln.file, np.nan_to_num(RIGHT, nan=1e20).astype("f4"), missing_value=stated)
    kiln.build().assert_right()


@pytest.mark.parametrize(
    "limits",
    [
        {"valid_range": np.int16([600, 1000])},
        {"valid_range": np.float32([11, 15])},
        {"valid_min": 11.0, "valid_max": 15.0},
        {"valid_range": np.int32([600, 1000])},
        {"valid_range": np.int32([11, 15])},
    ],
    ids=["packed", "floats", "two floats", "packed in another type", "physical in another type"],
)
def test_limits_are_read_in_the_units_that_they_are_meant_in_and_what_they_remove_is_counted(kiln, limits):
    stored = packed("i2", -1)
    write_stored(kiln.file, stored, -1, **PACKING, **limits)
    outside = (stored != -1) & ((stored < 600) | (stored > 1000))
    kiln.build().assert_right(expected=np.where(outside, np.nan, RIGHT), tolerance=0.006)
    assert f"{outside.sum()} values" in kiln.warnings
    assert "11 to 15" in kiln.warnings


def test_limits_of_the_stored_type_are_packed_even_if_they_remove_most_values_and_can_be_ignored(kiln):
    write_stored(kiln.file, packed("i2", -1), -1, **PACKING, valid_range=np.int16([0, 600]))
    assert np.nanmax(kiln.build().channel()) == 11
    assert "valid_range: false" in kiln.warnings
    kiln.build_with(valid_range=False).assert_right(tolerance=0.006)


@pytest.mark.parametrize("limits", [{"valid_range": np.int8([0, -6])}, {"valid_max": np.int8(-6)}])
def test_the_valid_range_of_unsigned_bytes_is_unsigned_too(kiln, limits):
    stored = np.random.default_rng(0).integers(0, 256, RIGHT.shape, np.uint8)
    write_stored(kiln.file, stored.view("i1"), None, "NETCDF3_CLASSIC", _Unsigned="true", scale_factor=0.5, **limits)
    kiln.build().assert_right(expected=np.where(stored <= 250, stored * 0.5, np.nan))


def test_a_value_at_a_limit_that_is_stated_more_precisely_is_kept(kiln):
    write_stored(kiln.file, np.full(RIGHT.shape, 0.1, "f4"), valid_max=np.float64(0.1))
    assert (kiln.build().channel() == np.float32(0.1)).all()


@pytest.mark.parametrize("dtype", ["i2", "i4", "f4"])
@pytest.mark.parametrize("fill", [None, -1])
@pytest.mark.parametrize(
    "types", [("f4", "f4"), ("f8", "f8"), ("f4", "f8"), ("f4", None), ("f8", None), (None, "f4")], ids=str
)
def test_unpacked_values_equal_those_of_xarray_to_the_last_bit(tmp_path, dtype, fill, types):
    attributes = {name: np.array(0.0123, each) for name, each in zip(PACKING, types, strict=True) if each}
    write_stored(tmp_path / "a.nc", packed(dtype, -1), fill, **attributes)
    with opened(tmp_path / "a.nc") as (reader, variable):
        found = reader.read(variable, 3).physical()
    np.testing.assert_array_equal(found, xr.load_dataset(tmp_path / "a.nc").v.values[3], strict=True)


@pytest.mark.parametrize("sentinel", [0, -77.5, 4242])
def test_any_value_that_repeats_far_from_the_others_is_refused(kiln, sentinel):
    assert f"`missing_values: [{sentinel}]`" in kiln.refusal((field() + 273).fillna(sentinel))
    kiln.build(missing_values=[sentinel]).assert_right(expected=RIGHT + 273, tolerance=1e-4)


RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([*RANDOM.uniform(30, 37, 500), 0, 0, 0], {0: 3}),
        ([*RANDOM.normal(15, 5, 500), -1000, -1000, -3000, -3000, 777, 777], {-3000: 2, -1000: 2, 777: 2}),
        ([*RANDOM.normal(15, 5, 500), -999], {-999: 1}),
        ([*RANDOM.normal(15, 5, 500), 4321], {}),
        (np.maximum(RANDOM.normal(10, 10, 500), -1.8), {}),
        (np.maximum(RANDOM.lognormal(0, 2, 500) - 1, 0), {}),
        (RANDOM.choice([0, 1, 2, 50], 500), {}),
    ],
    ids=["zero salinity", "both ends", "one -999", "one outlier", "freezing point", "dry days", "classes"],
)
def test_sentinels_are_told_from_real_extremes_however_the_values_are_divided(values, expected):
    values, merged = np.random.default_rng(1).permutation(np.array(values, float)), Extremes()
    for half in np.array_split(values, 2):
        detector = Extremes()
        for batch in np.array_split(half, 7):
            detector.see(StoredMap.of(batch))
        merged.merge(detector)
    assert likely_codes(merged, is_bounded=False) == expected
    counts = sorted(Counter(values.tolist()).items())
    assert merged.counts == dict(counts[:KEPT] + counts[-KEPT:])


def test_the_detector_unpacks_passes_over_fills_and_counts_infinities():
    detector, stored = Extremes(), np.int16([*range(100), -9000, -9000, -32768])
    for _ in range(2):
        assert not detector.see(StoredMap(stored, stored != -32768, -0.5, 1))
    assert detector.see(StoredMap.of(np.array([0, np.inf, -1e300, np.nan])))
    assert (likely_codes(detector, is_bounded=False), detector.infinite) == ({4501: 4}, 2)


def test_the_extremes_of_a_large_map_are_counted_exactly_though_they_are_bounded_by_a_sample():
    stored = np.random.default_rng(0).normal(0, 300, (400, 500)).astype(np.int16)
    stored[7, 1:4], stored[::3, ::5] = -9000, -32768
    detector = Extremes()
    detector.see(StoredMap(stored, stored != -32768, scale=-0.5))
    counts = pd.Series(stored[stored != -32768] * -0.5).value_counts().sort_index()
    assert detector.counts == {**counts.iloc[:KEPT], **counts.iloc[-KEPT:]}
