"""Small synthetic files with the traits of public bug reports. Each holds the field of `field.py`."""

from pathlib import Path

import numpy as np
import pytest

from tests.grid.arrays.field import right_values

CASES = Path(__file__).parent / "cases"


@pytest.mark.parametrize("case", ["fill_float", "era5_expver", "cyclic_longitude"])
def test_monthly_cases_give_the_field(kiln, case):
    kiln.build(source=CASES / case / "in.nc").assert_right()


@pytest.mark.parametrize("case", ["cesm_step0", "grib_runs"])
def test_daily_cases_give_the_field_on_its_own_days(kiln, case):
    kiln.build(source=CASES / case / "in.nc", time_step="day").assert_right("2001-01-01")


def test_means_whose_bounds_were_dropped_are_refused_and_can_be_shifted(kiln):
    file = CASES / "cesm_subset" / "in.nc"
    message = kiln.refusal(source=file)
    assert "time_bnds" in message
    assert "shift" in message
    kiln.build_with(path=file, shift="-1d").assert_right()


def test_an_undeclared_sentinel_is_named_and_can_be_declared(kiln):
    file = CASES / "hadisst_ice" / "in.nc"
    assert "`missing_values: [-1000]`" in kiln.refusal(source=file)
    ice = kiln.build(source=file, allow=["repeated_values"]).channel() == -1000
    kiln.build(source=file, missing_values=[-1000]).assert_right(expected=np.where(ice, np.nan, right_values()))


def test_a_file_without_time_holds_for_every_step(kiln):
    kiln.build(source=[CASES / "static_no_time" / name for name in ("in.nc", "static.nc")]).assert_right()
    np.testing.assert_allclose(kiln.channel(-2), right_values()[[0] * 24], atol=1e-5)


def test_a_static_field_with_a_nominal_time_is_warned_of_and_can_be_declared(kiln):
    dated, static = (CASES / "static_one_time" / name for name in ("in.nc", "static.nc"))
    assert "time: static" in kiln.build(source=[dated, static]).warnings
    kiln.build(sources={"dated": {"path": dated}, "relief": {"path": static, "time": "static"}}).assert_right()
    np.testing.assert_allclose(kiln.channel(-2), right_values()[[0] * 24], atol=1e-5)


def test_a_zip_named_as_netcdf_builds_as_it_is(kiln):
    kiln.build(source=CASES / "era5_zip" / "in.nc").assert_right()
