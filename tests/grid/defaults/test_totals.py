"""However rain is written down, the cube holds the amount that fell in each step."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.grid.arrays.field import LATITUDES, LONGITUDES
from tests.grid.arrays.test_grib import message
from tests.grid.downloads.products import Downloads, assert_same, maps, months, with_bounds
from tests.project import Project

START, HOUR = pd.Timestamp("2000-01-01"), pd.Timedelta(hours=1)
RAIN = np.random.default_rng(0).integers(0, 9, (16, 4, 6)).astype(float)
"""The amounts of sixteen intervals of three hours."""
ENDS = 3 * np.arange(1, 17)
SO_FAR = np.concatenate([np.zeros((1, 4, 6)), RAIN.cumsum(axis=0)])
STARTS = {
    "totals": [ENDS - 3],
    "buckets": [(ENDS - 1) // 6 * 6],
    "daily": [(ENDS - 1) // 24 * 24],
    "running": [0 * ENDS],
    "buckets beside running": [(ENDS - 1) // 6 * 6, 0 * ENDS],
}


def amount(start, end):
    return SO_FAR[end // 3] - SO_FAR[start // 3]


def rain_message(start, end, edition=2, run=0):
    keys = {
        "typeOfLevel": "surface",
        "level": 0,
        "stepType": "accum",
        "shortName": "tp",
        "stepRange": f"{start - run}-{end - run}",
    }
    return message(edition, START + run * HOUR, amount(start, end), **keys)


def rain_dataset(intervals, *, has_bounds):
    starts, ends = np.array(intervals).T
    source = maps(START + pd.to_timedelta(ends, "h"), LATITUDES, LONGITUDES, names=["tp"])
    source.tp[:] = [amount(*interval) for interval in intervals]
    source.tp.attrs |= {"cell_methods": "time: sum"} if has_bounds else {"GRIB_stepType": "accum"}
    return with_bounds(source, START + pd.to_timedelta(starts, "h"), source.time.values) if has_bounds else source


def write_messages(downloads, messages, name="a.grib"):
    (downloads.project.folder / name).write_bytes(b"".join(messages))
    return name


@given(
    form=st.sampled_from(list(STARTS)),
    written=st.sampled_from(["grib 1", "grib 2", "bounds", "no bounds"]),
    step=st.sampled_from([3, 6, 24]),
    seed=st.integers(0, 99),
    files=st.integers(1, 32),
)
def test_one_series_of_rain_always_gives_the_same_cube(form, written, step, seed, files):
    intervals = [pair for starts in STARTS[form] for pair in zip(starts.tolist(), ENDS.tolist(), strict=True)]
    stated = {"totals": {"total": "3h"}, "daily": {"running_total": "daily"}}.get(form)
    if "grib" not in written and (len(STARTS[form]) > 1 or (written == "no bounds" and not stated)):
        written = "grib 2"
    owners = np.random.default_rng(seed).integers(files, size=len(intervals))
    with tempfile.TemporaryDirectory() as folder:
        downloads = Downloads(Project(Path(folder)))
        for owner in set(owners.tolist()):
            own = [interval for interval, file in zip(intervals, owners, strict=True) if file == owner]
            if "grib" in written:
                write_messages(downloads, (rain_message(*pair, int(written[-1])) for pair in own), f"rain{owner}")
            else:
                downloads.save(f"rain{owner}", rain_dataset(own, has_bounds=written == "bounds"))
        source = {"path": "rain*", "aggregate": "sum", "quantities": {"tp": stated} if written == "no bounds" else {}}
        downloads.build({"a": source}, target="tp", time_step=f"{step}h")
        assert_same(downloads["tp"], RAIN.reshape(-1, step // 3, 4, 6).sum(axis=1), 1e-4)
        assert downloads["tp"].time.item(0).startswith("2000-01-01")


@pytest.mark.parametrize(("form", "stated"), [("totals", {"total": "3h"}), ("daily", {"running_total": "daily"})])
def test_an_accumulation_without_bounds_is_refused_until_it_is_stated(downloads, form, stated):
    path = downloads.save("a.nc", rain_dataset(list(zip(STARTS[form][0], ENDS, strict=True)), has_bounds=False))
    source, settings = {"path": path, "variables": {"v": "1000 * tp"}}, {"time_step": "day"}
    refusal = downloads.refusal({"a": source}, **settings)
    assert "quantities: {tp: {total: 1h}}" in refusal
    assert "{running_total: daily}" in refusal
    assert "`quantities" in downloads.refusal({"a": source | {"quantities": {"tp": "running_total"}}}, **settings)
    source["quantities"] = {"tp": stated}
    assert "Remove `shift`" in downloads.refusal({"a": source | {"shift": "-3h"}}, **settings)
    assert_same(downloads.build({"a": source}, **settings)["v"], 1000 * RAIN.reshape(2, 8, 4, 6).sum(axis=1))


def test_a_reset_that_was_not_stated_is_refused(downloads):
    path = downloads.save("a.nc", rain_dataset(list(zip(STARTS["daily"][0], ENDS, strict=True)), has_bounds=False))
    source = {"path": path, "quantities": {"tp": {"running_total": "never"}}}
    assert "Correct the reset in `quantities`" in downloads.refusal({"a": source}, target="tp", time_step="3h")
    downloads.save("a.nc", rain_dataset([(0, end) for end in (0, *ENDS)], has_bounds=False))
    assert_same(downloads.build({"a": source}, target="tp", time_step="3h")["tp"], RAIN)


def test_an_absent_message_makes_a_gap_unless_its_amount_lies_within_a_step(downloads):
    path = write_messages(downloads, (rain_message(0, end) for end in ENDS if end != 9))
    expected = RAIN.copy()
    expected[2:4] = np.nan
    assert_same(downloads.build({"a": path}, target="tp", time_step="3h")["tp"], expected, 1e-4)
    assert_same(downloads.build({"a": path}, target="tp", time_step="6h")["tp"], RAIN[::2] + RAIN[1::2], 1e-4)


def test_runs_that_overlap_are_differenced_before_a_lead_is_selected(downloads):
    path = write_messages(
        downloads, (rain_message(run, run + lead, run=run) for run in range(0, 42, 6) for lead in (6, 12))
    )
    assert "select: {step: 6}" in downloads.refusal({"a": path}, target="tp", time_step="6h")
    downloads.build({"a": {"path": path, "select": {"step": 12}}}, target="tp", time_step="6h")
    assert_same(downloads["tp"], (RAIN[::2] + RAIN[1::2])[1:], 1e-4)
    assert downloads["tp"].time.item(0) == "2000-01-01T06"


def test_means_that_share_a_start_are_taken_apart_by_their_lengths(downloads):
    keys = [{"shortName": "v", "stepType": "avg", "stepRange": f"0-{end}"} for end in ENDS]
    path = write_messages(
        downloads, (message(2, START, amount(0, end) * 3 / end, **own) for end, own in zip(ENDS, keys, strict=True))
    )
    assert_same(downloads.build({"a": path}, target="avg_v", time_step="3h")["avg_v"], RAIN, 1e-3)


def test_monthly_means_in_grib_keep_their_months(downloads):
    messages = []
    for number, month in enumerate(months(count=12)):
        keys = {"shortName": "v", "stepType": "avg", "indicatorOfUnitForTimeRange": 3, "lengthOfTimeRange": 1}
        end = month + pd.offsets.MonthBegin()
        keys |= {
            "yearOfEndOfOverallTimeInterval": end.year,
            "monthOfEndOfOverallTimeInterval": end.month,
            "dayOfEndOfOverallTimeInterval": 1,
        }
        messages.append(message(2, month, RAIN[number], **keys))
    assert_same(downloads.build({"a": write_messages(downloads, messages)}, target="avg_v")["avg_v"], RAIN[:12], 1e-4)
