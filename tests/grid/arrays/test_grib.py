"""GRIB files of both editions, written by ecCodes."""

import os

import eccodes
import numpy as np
import pandas as pd
import pytest

from datakiln.grid.formats import grib
from datakiln.grid.timeline import moment_text
from tests.grid.arrays.field import DAYS, MONTHS, field, field_in, right_values

RIGHT = right_values()
GRID = {
    "Ni": 6,
    "Nj": 4,
    "latitudeOfFirstGridPointInDegrees": 30,
    "latitudeOfLastGridPointInDegrees": 0,
    "longitudeOfFirstGridPointInDegrees": 0,
    "longitudeOfLastGridPointInDegrees": 300,
    "iDirectionIncrementInDegrees": 60,
    "jDirectionIncrementInDegrees": 10,
}
DAILY = {"time_step": "day"}


def handle_of(edition, date, values, **keys):
    handle = eccodes.codes_grib_new_from_samples(f"regular_ll_pl_grib{edition}")
    usual = {
        "shortName": "t",
        "dataDate": int(f"{date:%Y%m%d}"),
        "dataTime": 100 * date.hour,
        "bitmapPresent": 1,
        "bitsPerValue": 24,
    }
    for key, value in (GRID | usual | {"missingValue": 1e6} | keys).items():
        eccodes.codes_set(handle, key, value)
    eccodes.codes_set_values(handle, np.nan_to_num(values[::-1], nan=1e6).ravel())
    return handle


def message(*arguments, **keys):
    handle = handle_of(*arguments, **keys)
    content = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return content


def write(kiln, messages):
    (kiln.folder / "raw").mkdir(exist_ok=True)
    (kiln.folder / "raw" / "download").write_bytes(b"".join(messages))
    return "raw/download"


@pytest.mark.parametrize("edition", [1, 2])
def test_variables_whose_levels_clash_are_all_read_and_nothing_is_written_beside_them(kiln, edition):
    layers = [
        {"shortName": "t", "level": 850},
        {"shortName": "t", "level": 500},
        {"shortName": "u", "level": 300},
        {"typeOfLevel": "surface", "level": 0, "shortName": "sp"},
    ]
    steps = list(enumerate(MONTHS[:4]))[::-1]
    path = write(kiln, (message(edition, t, RIGHT[i] + n, **each) for i, t in steps for n, each in enumerate(layers)))
    sources = {
        "upper": {"path": path, "variables": ["t"], "select": {"isobaricInhPa": [850, 500]}},
        "others": {"path": path, "variables": {"u": "u", "v": "sp - 3"}},
    }
    kiln.build(sources=sources).assert_right(expected=RIGHT[:4])
    for position in range(3):
        np.testing.assert_allclose(kiln.channel(position - 4), RIGHT[:4] + position, atol=1e-5)
    assert os.listdir(kiln.folder / "raw") == ["download"]


def test_one_name_on_two_kinds_of_level_gives_two_variables(kiln):
    kinds = {"isobaricInhPa": 1, "hybrid": 0}
    steps = list(enumerate(MONTHS[:2]))
    path = write(
        kiln, (message(2, t, RIGHT[i] + n, typeOfLevel=k, level=5) for i, t in steps for k, n in kinds.items())
    )
    assert "t_hybrid" in kiln.refusal(sources={"a": {"path": path, "variables": {"v": "t"}}})
    kiln.build_with(path=path, variables={"v": "t_hybrid"}).assert_right(expected=RIGHT[:2])


@pytest.mark.parametrize("edition", [1, 2])
def test_forecasts_are_dated_by_their_valid_time_and_selected_by_step_where_they_overlap(kiln, edition):
    starts = list(enumerate(DAYS[:4] - pd.Timedelta(days=3)))
    path = write(kiln, (message(edition, start, RIGHT[i], step=72) for i, start in starts))
    kiln.build_with(path=path, variables={"v": "t"}, dataset_settings=DAILY).assert_right("2001-01-01", RIGHT[:4])
    write(kiln, (message(edition, start, RIGHT[i] + 72 - step, step=step) for i, start in starts for step in (48, 72)))
    kiln.build_with(path=path, variables={"v": "t"}, select={"step": 72}, dataset_settings=DAILY)
    kiln.assert_right("2001-01-01", RIGHT[:4])


@pytest.mark.parametrize("edition", [1, 2])
def test_a_sum_has_its_interval_for_bounds(kiln, edition):
    path = kiln.folder / write(kiln, [message(edition, DAYS[0], RIGHT[0], stepType="accum", stepRange="18-24")])
    [bounds] = field_in(path, "t").times.bounds
    assert [moment_text("standard", each) for each in bounds] == ["2001-01-01 18:00", "2001-01-02"]


def test_the_second_field_of_a_message_is_read_and_9999_is_a_value(kiln):
    path, expected = kiln.folder / "a.grib2", np.where(RIGHT[:2] > 10.5, 9999, np.rint(RIGHT[:2]))
    with path.open("wb") as file:
        for step, month in enumerate(MONTHS[:2]):
            both = eccodes.codes_grib_multi_new()
            for name, values in (("u", RIGHT[step]), ("v", expected[step])):
                eccodes.codes_grib_multi_append(handle_of(2, month, values, shortName=name), 4, both)
            eccodes.codes_grib_multi_write(both, file)
    kiln.build(source=path, allow=["repeated_values"]).assert_right(expected=expected, tolerance=0.01)


def test_a_file_cut_short_is_named_and_a_message_given_twice_needs_overlap(kiln):
    messages = [message(2, month, RIGHT[step], shortName="v") for step, month in enumerate(MONTHS[:3])]
    assert "cut short" in kiln.refusal(source=write(kiln, [*messages[:2], messages[2][:-20]]))
    path = write(kiln, [*messages, messages[0]])
    assert "overlap" in kiln.refusal(sources={"a": {"path": path}})
    kiln.build_with(path=path, overlap="first").assert_right(expected=RIGHT[:3])


def test_a_template_that_eccodes_lacks_builds_once_converted(kiln):
    content = bytearray(message(2, MONTHS[0], RIGHT[0]))
    start = 16  # Each section after the first begins with four bytes of length, and its number.
    while content[start + 4] != 4:
        start += int.from_bytes(content[start : start + 4])
    content[start + 7 : start + 9] = (50_123).to_bytes(2)  # The product's template, in the range for local use.
    assert "convert it to NetCDF" in kiln.refusal(source=write(kiln, [content]))
    kiln.build(field()).assert_right()


def test_spherical_harmonics_are_named(kiln):
    spectral = eccodes.codes_get_message(eccodes.codes_grib_new_from_samples("sh_pl_grib2"))
    assert "spherical harmonics" in kiln.refusal(source=write(kiln, [spectral]))
    gridded = [message(2, month, RIGHT[step], shortName="v") for step, month in enumerate(MONTHS[:2])]
    kiln.build(source=write(kiln, [spectral, *gridded])).assert_right(expected=RIGHT[:2])


def test_a_grid_that_cannot_be_placed_or_is_too_large_builds_once_downloaded_as_another(kiln, monkeypatch):
    monkeypatch.setattr(grib, "MAX_MESSAGE_POINTS", 24)
    large = eccodes.codes_get_message(eccodes.codes_grib_new_from_samples("regular_ll_pl_grib2"))
    assert "past the limit of 24" in kiln.refusal(source=write(kiln, [large]))
    assert "cannot place its grid" in kiln.refusal(source=write(kiln, [message(2, MONTHS[0], RIGHT[0], Nj=3)]))
    path = write(kiln, (message(2, month, RIGHT[step], shortName="v") for step, month in enumerate(MONTHS[:2])))
    kiln.build(source=path).assert_right(expected=RIGHT[:2])


def test_a_missing_extra_is_named_before_any_job(kiln, monkeypatch):
    path = write(kiln, (message(1, month, RIGHT[step], shortName="v") for step, month in enumerate(MONTHS[:2])))
    with monkeypatch.context() as patch:
        patch.setattr("datakiln.grid.formats.format.find_spec", lambda name: None)
        assert "pip install '.[grib]'" in kiln.refusal(source=path)
    assert not (kiln.folder / "logs").exists()
    kiln.build(source=path).assert_right(expected=RIGHT[:2])


@pytest.mark.parametrize("edition", [1, 2])
@pytest.mark.parametrize("increment", [2, 9.999])
def test_rows_lie_evenly_between_the_first_and_the_last_whatever_increment_is_stated(kiln, edition, increment):
    keys = {"jDirectionIncrementInDegrees": increment}
    path = kiln.folder / write(kiln, [message(edition, DAYS[0], RIGHT[0], **keys)])
    np.testing.assert_allclose(field_in(path, "t").place.latitude.centres, [0, 10, 20, 30], atol=1e-9)


def layer(top, bottom, **keys):
    ends = {"First": top, "Second": bottom}
    keys |= {f"typeOf{end}FixedSurface": 106 for end in ends} | {f"scaleFactorOf{end}FixedSurface": 0 for end in ends}
    return keys | {f"scaledValueOf{end}FixedSurface": depth for end, depth in ends.items()}


def test_a_layer_is_chosen_by_its_top_and_needs_its_bottom_only_where_tops_repeat(kiln):
    layers, steps = [layer(0, 1), layer(1, 2)], list(enumerate(MONTHS[:2]))
    path = write(kiln, (message(2, t, RIGHT[i] + n, **keys) for i, t in steps for n, keys in enumerate(layers)))
    source = {"path": path, "variables": {"v": "t"}}
    kiln.build_with(**source, select={"depthBelowLandLayer": 1}).assert_right(expected=RIGHT[:2] + 1)

    layers.append(layer(1, 4))
    write(kiln, (message(2, t, RIGHT[i] + n, **keys) for i, t in steps for n, keys in enumerate(layers)))
    refusal = kiln.refusal(sources={"a": source | {"select": {"depthBelowLandLayer": 1}}})
    assert "2 values of `bottomLevel` (2, 4)" in refusal
    kiln.build_with(**source, select={"depthBelowLandLayer": 1, "bottomLevel": 4}).assert_right(expected=RIGHT[:2] + 2)


def test_a_grid_that_a_message_only_names_is_refused_at_its_first_message(kiln, capfd):
    def without_grid(level):
        content = bytearray(message(1, DAYS[0], RIGHT[0], level=level))
        start = 8 + int.from_bytes(content[8:11])
        del content[start : start + int.from_bytes(content[start : start + 3])]
        content[4:7], content[14], content[15] = len(content).to_bytes(3), 6, content[15] & 0x7F
        return bytes(content)

    assert "only names" in kiln.refusal(sources={"a": write(kiln, map(without_grid, range(100, 130)))})
    assert len(capfd.readouterr().err.splitlines()) < 10
